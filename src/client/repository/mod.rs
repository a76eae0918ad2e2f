//! Checks files and folders as they are in a repository.

mod layout;
mod render;
mod sandbox;
mod trace;

use std::collections::HashMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};
use jiff::Timestamp;

use self::layout::{PlainFile, Renderable, Renderer};
pub use self::sandbox::Rendering;
use self::sandbox::Sandbox;
use super::autoscalers::Progress;
use super::manifests::{TextFile, has_extension, may_be_manifest};
use super::yaml;
use crate::api;
use crate::diagnosis::Severity::{Info, Warning};
use crate::diagnosis::manifests::{self, DeployUnit, units};
use crate::diagnosis::report::Report;
use crate::diagnosis::{self, Code, Finding, Severity};
use crate::model::document::{Document, Origin};

/// Of languages that manifests are made from, by tools that are not run here.
const TEMPLATE_EXTENSIONS: [&str; 15] = [
    "cue",
    "dhall",
    "erb",
    "gotmpl",
    "in",
    "j2",
    "jinja",
    "jinja2",
    "jsonnet",
    "libsonnet",
    "template",
    "tf",
    "tftpl",
    "tmpl",
    "tpl",
];
const TEMPLATE_MARKS: [&str; 5] = ["{{", "{%", "${", "<%", "#@"];
const AUTOSCALER_WORDS: [&str; 4] = [
    "HorizontalPodAutoscaler",
    "horizontalPodAutoscaler",
    "horizontal_pod_autoscaler",
    "ScaledObject",
];

pub struct Repository<'a> {
    pub paths: &'a [PathBuf],
    /// Of the objects that name none.
    pub namespace: Option<&'a str>,
    /// Nothing, if kustomize and Helm may not be run.
    pub rendering: Option<Rendering>,
    pub progress: Progress<'a>,
}

impl Repository<'_> {
    pub async fn check(&self) -> Report {
        let mut report = Report::default();
        let layout = layout::find(self.paths, &mut report);
        let (mut units, mut rendered) = (Vec::new(), HashMap::new());
        for (renderable, outcome) in
            layout.renderables.iter().zip(self.render_all(&layout.renderables).await)
        {
            if let Some((file, documents)) = note_rendering(renderable, outcome, &mut report) {
                let name = renderable.folder().display().to_string();
                rendered.insert(Arc::<str>::from(&*file.name), (renderable, file, units.len()));
                units.push(DeployUnit { name, documents, is_rendered: true });
            }
        }
        let (mut texts, mut documents, mut values) = (HashMap::new(), Vec::new(), Vec::new());
        for (done, plain) in layout.plain.iter().enumerate() {
            if let Some((file, read)) = read_plain(plain, &mut report) {
                documents.extend(read);
                texts.insert(Arc::<str>::from(file.name), file.text);
            } else if layout::is_values(&plain.path) {
                values.push(&*plain.path);
            }
            if (done + 1) % (10 * api::PAGE_SIZE as usize) == 0 {
                (self.progress)("files", done + 1);
            }
        }
        units.extend(units::of_plain_files(documents));
        if units.is_empty() && report.errors.is_empty() && report.findings.is_empty() {
            // A pipe from a command that failed must not pass for a clean bill.
            report.errors.push(anyhow!("the input holds no Kubernetes object"));
        }
        let all = units.iter().flat_map(|unit| &unit.documents);
        report.tally.releases = all.filter(|document| manifests::is_release(document)).count();

        manifests::check(&units, self.namespace, Timestamp::now(), &mut report);
        for finding in &mut report.findings {
            allow_for_absent_chart(finding, &values);
        }
        let mut by_file: HashMap<_, Vec<_>> = HashMap::new();
        let sources = report.findings.iter_mut().filter_map(|finding| finding.source.as_mut());
        for origin in sources.filter(|origin| origin.line.is_some()) {
            by_file.entry(Arc::clone(&origin.file)).or_default().push(origin);
        }
        for (file, mut origins) in by_file {
            if let Some((renderable, text, place)) = rendered.get(&file) {
                trace::trace(renderable, text, &units[*place].documents, &mut origins);
            } else if let Some(text) = texts.get(&file) {
                yaml::find_lines(text, &mut origins);
            }
        }
        diagnosis::sort(&mut report.findings);
        report
    }

    /// Nothing for a unit that is not to be rendered.
    async fn render_all(&self, units: &[Renderable]) -> Vec<Option<Result<TextFile>>> {
        let sandbox = self.rendering.filter(|_| !units.is_empty()).map(Sandbox::new);
        let render = async |unit: &Renderable| match sandbox.as_ref()? {
            _ if unit.is_component => None,
            Ok(sandbox) => Some(render::render(sandbox, unit, self.namespace).await),
            Err(error) => Some(Err(anyhow!("{error:#}"))),
        };
        let at_once = std::thread::available_parallelism().map_or(1, NonZero::get);
        stream::iter(units).map(render).buffered(at_once).collect().await
    }
}

fn not_checked(
    severity: Severity,
    file: &Path,
    object: &Path,
    message: &str,
    fix: &str,
) -> Finding {
    let (object, file) = (object.display().to_string(), file.to_string_lossy().into());
    let finding = Finding::new(Code::NotChecked, severity, "", &object, message, fix);
    Finding { unit: Some(object), ..finding.at(Some(&Origin { file, ..Origin::default() }), "") }
}

/// Values near an autoscaler and with no chart are for someone else's, which may make its target.
fn allow_for_absent_chart(finding: &mut Finding, values: &[&Path]) {
    let source = finding.source.as_ref().filter(|_| finding.code == Code::MissingTarget);
    let around = source.and_then(|source| Path::new(&*source.file).ancestors().take(3).last());
    let is_near = |file: &&&Path| file.ancestors().take(3).any(|folder| Some(folder) == around);
    if let Some(file) = values.iter().find(is_near) {
        let more = format!(", and may come from the chart that {} is for", file.display());
        finding.message.push_str(&more);
        finding.severity = Info;
    }
}

fn mentions_autoscaler(text: &str) -> bool {
    AUTOSCALER_WORDS.iter().any(|word| text.contains(word))
}

/// Whether some line starts an object, as `kind: Deployment` does, of a kind that `is_wanted`.
fn declares(text: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
    text.match_indices("kind").any(|(start, word)| {
        let before = text[..start].trim_end_matches([' ', '\t', '"', '\'']).chars().next_back();
        let after = text[start + word.len()..].trim_start_matches(['"', '\'', ' ']);
        let value = after.strip_prefix(':').map(|rest| rest.trim_start_matches(['"', '\'', ' ']));
        matches!(before, None | Some('\n' | '\r' | '-' | '{' | ',' | '\u{feff}'))
            && value.is_some_and(&is_wanted)
    })
}

fn declares_autoscaler(text: &str) -> bool {
    declares(text, |kind| AUTOSCALER_WORDS.iter().any(|word| kind.starts_with(word)))
}

/// Counts the unit, and reports it if it gave nothing to check.
fn note_rendering(
    unit: &Renderable,
    outcome: Option<Result<TextFile>>,
    report: &mut Report,
) -> Option<(TextFile, Vec<Document>)> {
    let tally = &mut report.tally;
    let (checked, unchecked) = match unit.renderer {
        Renderer::Kustomize => (&mut tally.kustomizations, &mut tally.unrendered_kustomizations),
        Renderer::Helm => (&mut tally.charts, &mut tally.unrendered_charts),
    };
    let finding = |severity, message: &str, fix: &str| {
        not_checked(severity, &unit.file, unit.folder(), message, fix)
    };
    let has_autoscaler = || {
        let mut files = unit.sources.iter().filter_map(|path| TextFile::read(path).ok());
        files.any(|file| declares_autoscaler(&file.text))
    };
    let parsed = outcome.map(|outcome| outcome.and_then(|file| Ok((file.parse()?, file))));
    let by_hand = render::by_hand(unit, "");
    let problem = match parsed {
        Some(Ok((documents, file))) => {
            *checked += 1;
            let is_rendered = documents.iter().any(manifests::is_autoscaler);
            if unit.renderer == Renderer::Helm && !is_rendered && has_autoscaler() {
                tally.switched_off += 1;
                let message = "its autoscaler is switched off by the default values";
                let fix = render::by_hand(unit, " -f YOUR-VALUES.yaml");
                report.findings.push(finding(Info, message, &fix));
            }
            return Some((file, documents));
        }
        Some(Err(error)) if error.is::<render::NeedsRemote>() => {
            Some(finding(Warning, &error.to_string(), &render::with_remote(unit)))
        }
        Some(Err(error)) => Some(finding(Warning, &api::describe(&error), &by_hand)),
        None if unit.is_component => has_autoscaler().then(|| {
            let message = "it is a Component with an autoscaler, and no kustomization includes it";
            finding(Info, message, "# check a kustomization that includes it")
        }),
        None => Some(finding(Info, "it is not rendered, because of --no-render", &by_hand)),
    };
    *unchecked += 1;
    report.findings.extend(problem);
    None
}

/// Counts the file, and reports it if it should have held objects and gave none.
fn read_plain(plain: &PlainFile, report: &mut Report) -> Option<(TextFile, Vec<Document>)> {
    let PlainFile { path, is_named } = plain;
    let is_manifest = *is_named || may_be_manifest(path);
    if !is_manifest && !has_extension(path, &TEMPLATE_EXTENSIONS) {
        return None;
    }
    let file = TextFile::read(path).map_err(|error| report.errors.push(error)).ok()?;
    let text = &file.text;
    let may_hold_object = *is_named || declares(text, |kind| kind.starts_with(char::is_uppercase));
    let is_template = || TEMPLATE_MARKS.iter().any(|mark| text.contains(mark));
    let has_autoscaler = match (is_manifest && may_hold_object).then(|| file.parse()) {
        Some(Ok(documents)) if !documents.is_empty() => {
            report.tally.plain_files += 1;
            return Some((file, documents));
        }
        Some(Err(error)) if *is_named || !is_template() => {
            report.errors.push(error);
            return None;
        }
        Some(Err(_)) => declares_autoscaler(text),
        // An Ansible task or a chart's values may have one within them.
        Some(Ok(_)) if declares_autoscaler(text) => true,
        None if !is_manifest && mentions_autoscaler(text) => true,
        _ => {
            report.tally.other_files += usize::from(is_manifest);
            return None;
        }
    };
    report.tally.templates += 1;
    if has_autoscaler {
        let message = "it has an autoscaler, but is a template for a tool that is not run here";
        let fix = "# render it, and pipe the result into hpa-guard doctor -f -";
        report.findings.push(not_checked(Warning, path, path, message, fix));
    }
    None
}
