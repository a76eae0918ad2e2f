//! Says what was not checked, where an autoscaler may be at stake.

use std::collections::HashSet;
use std::path::Path;

use super::boundary::{Boundary, Outside, checkout_around};
use super::layout::{Recipe, Renderable, first_document, identity, json_of, tidy};
use super::manifests::descriptions::{Description, Source};
use super::render::{LACKS_DEPENDENCY, NeedsRemote, Rendered};
use super::sandbox::Stopped;
use super::signs;
use crate::api;
use crate::cli::checks::Severity::{self, Info, Warning};
use crate::cli::checks::{Code, Finding};
use crate::cli::commands::doctor::report::Report;
use crate::cli::files::{TextFile, may_be_manifest};
use crate::model::document::Origin;
use crate::text::{self, shell_word};

const BY_ITS_OWN_TOOL: &str =
    "# render it with its own tool, and pipe that into hpa-guard doctor -f -";
const BRING_IT_IN: &str =
    "# move it into the repository; or, if you trust it, give -f its folder too";

#[derive(Debug, thiserror::Error)]
#[error("it is not rendered, because of --no-render")]
pub struct RenderingOff;

pub fn finding(severity: Severity, unit: &str, at: &Origin, message: &str, fix: &str) -> Finding {
    let finding = Finding::new(Code::NotChecked, severity, "", unit, message, fix);
    Finding { unit: Some(unit.to_owned()), ..finding.at(Some(at), "") }
}

pub fn no_such_path(description: &Description, source: &Source) -> Finding {
    let message = format!("it deploys {}, which is not wholly in this repository", source.path);
    let fix = "# correct the path, or check the repository that has it";
    finding(Info, &description.title, &description.origin, &message, fix)
}

pub fn too_far(description: &Description, depth: usize, units: usize) -> Finding {
    let message = format!(
        "it and those after it are not followed, since the limit is {depth} descriptions deep \
         and {units} units"
    );
    let fix = "# check fewer folders at a time";
    finding(Warning, &description.title, &description.origin, &message, fix)
}

/// For a unit that was rendered as far as it is followed.
pub fn gaps(unit: &Description) -> Finding {
    let message = format!("it is rendered without {}", unit.gaps.join(" and "));
    finding(Info, &unit.title, &unit.origin, &message, BY_ITS_OWN_TOOL)
}

/// For an `ApplicationSet` or an app-of-apps chart.
pub fn generator(title: &str, at: &Origin) -> Finding {
    let message =
        "not all the Applications that it makes are known, and one may have an autoscaler";
    finding(Info, title, at, message, BY_ITS_OWN_TOOL)
}

/// Reports each link that was not followed, unless it has already stopped a unit.
pub fn note_links(boundary: &Boundary, report: &mut Report) {
    let said: HashSet<_> = report.findings.iter().map(|one| one.message.clone()).collect();
    for link in boundary.refused_links() {
        // Build tools leave links to their output, which hide no manifest.
        let severity = if may_be_manifest(&link) { Warning } else { Info };
        let (origin, message) = (Origin::of_file(&link), Outside::Link(link).to_string());
        if !said.contains(&*text::plain(&message)) {
            report.findings.push(finding(severity, &origin.file, &origin, &message, BRING_IT_IN));
        }
    }
}

/// One kustomization or chart of a unit.
pub struct Subject<'a> {
    pub unit: &'a Description,
    pub is_described: bool,
    pub is_trial: bool,
    /// Whether any unit rendered this folder and, if so, whether any had an autoscaler of it.
    pub best_render: Option<bool>,
    pub renderable: &'a Renderable,
    pub boundary: &'a Boundary,
    /// `-f` and the paths that the user gave.
    pub arguments: &'a str,
}

impl Subject<'_> {
    fn finding(&self, severity: Severity, message: &str, fix: &str) -> Finding {
        finding(severity, &self.unit.title, &self.unit.origin, message, fix)
    }

    /// So that no folder's name is taken for a flag, an address, or a chart in a repository.
    fn folder(&self) -> String {
        let folder = self.renderable.folder();
        let start = if folder.starts_with(".") { Path::new("") } else { Path::new(".") };
        shell_word(&start.join(folder).to_string_lossy())
    }

    fn again(&self) -> String {
        // In no checkout, a folder that is named alone could not reach its bases.
        let folder = identity(self.renderable.folder());
        let is_whole = checkout_around(&folder).is_some()
            || self.renderable.sources.iter().all(|file| identity(file).starts_with(&folder));
        if self.is_described || !is_whole {
            return format!("hpa-guard doctor {}", self.arguments);
        }
        format!("hpa-guard doctor -f {}", self.folder())
    }

    fn by_hand(&self, flags: &str) -> String {
        let is_chart = matches!(self.renderable.recipe, Recipe::Chart(_));
        let command = if is_chart { "helm template" } else { "kubectl kustomize" };
        format!("{command} {}{flags} | hpa-guard doctor -f -", self.folder())
    }

    fn has_autoscaler(&self) -> bool {
        self.renderable.sources.iter().any(|path| {
            TextFile::read(path).is_ok_and(|file| signs::declares_autoscaler(&file.text))
        })
    }

    /// A dependency may be what makes one, so the values and the templates' names count too.
    pub fn may_have_autoscaler(&self) -> bool {
        let Renderable { file, sources, recipe } = self.renderable;
        let Recipe::Chart(release) = recipe else {
            // A chart that kustomize is to render has its values in the kustomization.
            let charts = first_document(file)["helmCharts"].as_array().cloned().unwrap_or_default();
            return self.has_autoscaler() || charts.iter().any(signs::switches_autoscaler_on);
        };
        let own = tidy(&file.with_file_name("values.yaml"));
        let own = self.boundary.admits_file(&own).then(|| first_document(&own));
        let mut values = release.values.iter().map(|text| json_of("", text)).chain(own);
        sources.iter().any(|path| signs::is_autoscaler_template(path))
            || values.any(|values| signs::switches_autoscaler_on(&values))
            || self.has_autoscaler()
    }

    pub fn note_rendered(&self, rendered: &Rendered, report: &mut Report) {
        let is_chart = matches!(self.renderable.recipe, Recipe::Chart(_));
        *(if is_chart { &mut report.tally.charts } else { &mut report.tally.kustomizations }) += 1;
        let is_off = is_chart && self.best_render == Some(false);
        let problem = if let Some(guess) = rendered.guess.as_ref().filter(|guess| guess.is_needed) {
            let message = format!("its autoscaler has its target under {}", guess.words);
            let fix = "# if it is released under another name, correct spec.scaleTargetRef";
            Some(self.finding(Info, &format!("{message}, and not under the chart's own"), fix))
        } else if is_off && !self.is_described && !self.is_trial && self.has_autoscaler() {
            report.tally.switched_off += 1;
            let message = "its autoscaler is switched off by the default values";
            Some(self.finding(Info, message, &self.by_hand(" -f YOUR-VALUES.yaml")))
        } else {
            None
        };
        report.findings.extend(problem);
    }

    pub fn note_failure(&self, error: &anyhow::Error, report: &mut Report) {
        let (tally, gaps) = (&mut report.tally, &self.unit.gaps);
        match self.renderable.recipe {
            Recipe::Chart(_) => tally.unrendered_charts += 1,
            _ => tally.unrendered_kustomizations += 1,
        }
        let (message, is_at_stake) = (api::describe(error), self.may_have_autoscaler());
        let problem = if self.is_trial && self.best_render.is_none() {
            // The chart's own failure has been told.
            return;
        } else if error.is::<NeedsRemote>() {
            // What is remote may have an autoscaler, but nothing here says so.
            let fix = format!("{} --allow-remote # only if you trust the repository", self.again());
            self.finding(if is_at_stake { Warning } else { Info }, &message, &fix)
        } else if error.is::<Outside>() {
            self.finding(Warning, &message, BRING_IT_IN)
        } else if error.is::<Stopped>() {
            self.finding(Warning, &message, "# look for a loop, or raise --render-timeout")
        } else if !is_at_stake {
            return;
        } else if matches!(self.renderable.recipe, Recipe::Component) {
            let message = "it is a Component with an autoscaler, and no kustomization includes it";
            self.finding(Info, message, "# check a kustomization that includes it")
        } else if error.is::<RenderingOff>() {
            self.finding(Info, &message, &self.again())
        } else if !gaps.is_empty() {
            let message = format!("it was tried without {}, and {message}", gaps.join(" and "));
            self.finding(Info, &message, BY_ITS_OWN_TOOL)
        } else if !self.is_described && self.best_render.is_some() {
            // It needs other values than these, and was checked with those.
            self.finding(Info, &message, &self.cure(&message))
        } else {
            self.finding(Warning, &message, &self.cure(&message))
        };
        report.findings.push(problem);
    }

    fn cure(&self, complaint: &str) -> String {
        if complaint.contains(LACKS_DEPENDENCY) {
            // With a lock file, `build` knows only the chart repositories that the user has added.
            let is_locked = self.renderable.file.with_file_name("Chart.lock").exists();
            let verb = if is_locked { "update" } else { "build" };
            format!("helm dependency {verb} {} && {}", self.folder(), self.again())
        } else if complaint.ends_with("is not on the PATH") {
            format!("{}  # once it is installed", self.again())
        } else if complaint.contains("--skip-schema-validation") {
            format!("{}  # once Helm 3.16 or later is installed", self.again())
        } else if complaint.contains("--enable-helm") {
            format!("{}  # this fetches its charts", self.by_hand(" --enable-helm"))
        } else if self.is_described {
            format!("{}  # once that is mended", self.again())
        } else if complaint.contains("is not in or below") {
            self.by_hand(" --load-restrictor LoadRestrictionsNone")
        } else if matches!(self.renderable.recipe, Recipe::Chart(_)) {
            self.by_hand(" -f YOUR-VALUES.yaml")
        } else {
            format!("{}  # once that is mended", self.by_hand(""))
        }
    }
}
