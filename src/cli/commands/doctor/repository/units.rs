//! Makes units to check of what the survey found, and accounts for the rest.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::boundary::Boundary;
use super::layout::{Recipe, identity};
use super::locate::{Text, Texts};
use super::manifests::{self, DeployUnit, UnitKind, UnreadInputs, is_autoscaler, units};
use super::plain::Content;
use super::resolve::Input;
use super::signs;
use super::survey::{Found, Part, Unit, describes};
use super::unchecked::{self, Subject};
use crate::cli::checks::Finding;
use crate::cli::commands::doctor::report::{Report, Tally};
use crate::cli::files::TextFile;

#[derive(Default)]
pub struct Assembly {
    pub units: Vec<DeployUnit>,
    pub texts: Texts,
    pub unread: UnreadInputs,
    /// An `ApplicationSet` whose Applications may leave counts alone.
    pub ignoring_set: Option<String>,
    /// For each kustomization or chart that was rendered, whether that ever gave an autoscaler.
    best_renders: HashMap<PathBuf, bool>,
    /// Of what makes Applications. They are told only if the repository `may_scale` anything.
    generators: Vec<Finding>,
    may_scale: bool,
}

impl Assembly {
    pub fn of(mut found: Found, boundary: &Boundary, arguments: &str, report: &mut Report) -> Self {
        tell_apart(&mut found.units);
        let Found { units: all, plain, taken, followed, unread } = found;
        let is_whole = |unit: &Unit| unit.parts.iter().all(|part| part.outcome.is_ok());
        let is_known = |unit: &Unit| !unit.has_remote_part && unit.description.gaps.is_empty();
        let is_whole: Vec<_> = all.iter().map(|one| is_whole(one) && is_known(one)).collect();

        let mut assembly = Self::default();
        for Part { resolved, outcome } in all.iter().flat_map(|unit| &unit.parts) {
            if let (Input::Renderable(one), Ok(outputs)) = (&resolved.input, outcome) {
                let is_on = outputs.iter().flat_map(|one| &one.documents).any(is_autoscaler);
                *assembly.best_renders.entry(identity(&one.file)).or_default() |= is_on;
            }
        }
        for unit in all {
            let own = identity(Path::new(&*unit.description.origin.file));
            if unit.is_described || !taken.contains(&own) {
                assembly.add(unit, boundary, arguments, report);
            } else {
                // It was rendered only to find the description that deploys it. Places must hold.
                assembly.units.push(DeployUnit::default());
            }
        }
        let mut documents = Vec::new();
        for file in plain {
            match file.content {
                Content::Objects(text, own) if !taken.contains(&file.identity) => {
                    assembly.texts.add(&own, Text::plain(text, None));
                    documents.extend(own);
                }
                Content::Unread(text) => assembly.note_unread(&text, &text.name),
                _ => {}
            }
        }
        for text in &unread {
            assembly.note_unread(text, &text.name);
        }
        assembly.units.extend(units::of_plain_files(documents));

        // A description that is left in a unit stands for manifests that were not seen.
        for unit in &mut assembly.units {
            unit.documents.retain(|one| {
                let place = followed.get(&one.origin);
                assembly.may_scale |= is_autoscaler(one);
                let is_set = (one.group(), one.kind()) == ("argoproj.io", "ApplicationSet");
                let Tally { application_sets, releases, .. } = &mut report.tally;
                *(if is_set { application_sets } else { releases }) +=
                    usize::from(place.is_none() && manifests::is_release(one));
                // One with no path deploys only charts from elsewhere.
                if is_set && one.json.contains("\"path\":") {
                    let title = format!("ApplicationSet {}", one.name);
                    assembly.generators.push(unchecked::generator(&title, &one.origin));
                    if one.json.contains("RespectIgnoreDifferences=true") {
                        assembly.ignoring_set.get_or_insert(title);
                    }
                }
                !place.copied().flatten().is_some_and(|place| is_whole[place])
            });
        }
        report.findings.extend(assembly.generators.drain(..).filter(|_| assembly.may_scale));
        assembly
    }

    fn add(&mut self, unit: Unit, boundary: &Boundary, arguments: &str, report: &mut Report) {
        let Unit { description, is_described, is_trial, parent, has_remote_part, parts } = unit;
        let (mut documents, mut is_whole) = (Vec::new(), true);
        let (gap, mut may_scale) = (description.gaps.first(), false);
        report.tally.releases += usize::from(has_remote_part);
        for Part { resolved, outcome } in parts {
            let Input::Renderable(renderable) = resolved.input else {
                for output in outcome.into_iter().flatten() {
                    self.texts.add(&output.documents, Text::plain(output.file, gap.cloned()));
                    documents.extend(output.documents);
                }
                continue;
            };
            let subject = Subject {
                unit: &description,
                is_described,
                is_trial,
                best_render: self.best_renders.get(&identity(&renderable.file)).copied(),
                renderable: &renderable,
                boundary,
                arguments,
            };
            may_scale |= (gap.is_some() || !self.may_scale) && subject.may_have_autoscaler();
            let is_chart = matches!(renderable.recipe, Recipe::Chart(_));
            if is_chart && !is_described && !is_trial && describes(&renderable) {
                report.tally.apps_of_apps += 1;
                self.generators.push(unchecked::generator(&description.title, &description.origin));
            }
            match outcome.map(|outputs| outputs.into_iter().next()) {
                Ok(None) => {}
                Ok(Some(output)) => {
                    subject.note_rendered(&output, report);
                    let text = Text {
                        file: output.file,
                        renderable: Some(renderable),
                        description: is_described.then(|| description.origin.clone()),
                        guess: output.guess.map(|guess| guess.words),
                        gap: gap.cloned(),
                    };
                    self.texts.add(&output.documents, text);
                    documents.extend(output.documents);
                }
                Err(error) => {
                    subject.note_failure(&error, report);
                    is_whole = false;
                    for text in renderable.sources.iter().flat_map(|path| TextFile::read(path)) {
                        self.note_unread(&text, &description.title);
                    }
                }
            }
        }
        self.may_scale |= may_scale;
        if gap.is_some() && is_whole {
            report.tally.partly_rendered += 1;
            let is_at_stake = may_scale || documents.iter().any(is_autoscaler);
            report.findings.extend(is_at_stake.then(|| unchecked::gaps(&description)));
        }
        self.units.push(DeployUnit {
            absent_part: (!is_whole || has_remote_part)
                .then(|| format!("another source of {}", description.title)),
            name: description.title,
            documents,
            kind: if is_described { UnitKind::Described } else { UnitKind::ByItself },
            parent,
            applying: description.applying,
        });
    }

    fn note_unread(&mut self, file: &TextFile, input: &str) {
        for name in signs::workload_names(&file.text) {
            let place = || format!("{input}, which was not checked");
            self.unread.entry(name.to_owned()).or_insert_with(place);
        }
    }
}

/// Each cluster may have a description of the same name. Those get the unit that deploys them, or
/// else their file. So does one that only a file of values brings.
fn tell_apart(units: &mut [Unit]) {
    let mut uses = HashMap::<_, usize>::new();
    for unit in &*units {
        *uses.entry(unit.description.title.clone()).or_default() += 1;
    }
    for place in 0..units.len() {
        let Unit { description, is_described, parent, .. } = &units[place];
        let is_tried = parent.is_some_and(|parent| units[parent].is_trial);
        if *is_described && (is_tried || uses[&description.title] > 1) {
            let parent = parent.map(|parent| units[parent].description.title.clone());
            let from = parent.unwrap_or_else(|| description.origin.file.to_string());
            units[place].description.title.extend([" from ", &from]);
        }
    }
}
