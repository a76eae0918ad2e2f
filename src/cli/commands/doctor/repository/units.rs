//! Makes units to check of what the survey found, and accounts for the rest.

use std::collections::HashMap;
use std::path::Path;

use super::boundary::Boundary;
use super::layout::identity;
use super::locate::{Text, Texts};
use super::manifests::{self, DeployUnit, UnitKind, UnreadInputs, units};
use super::plain::Content;
use super::resolve::Input;
use super::signs;
use super::survey::{Found, Part, Unit};
use super::unchecked::Subject;
use crate::cli::commands::doctor::report::Report;
use crate::cli::files::TextFile;

#[derive(Default)]
pub struct Assembly {
    pub units: Vec<DeployUnit>,
    pub texts: Texts,
    pub unread: UnreadInputs,
}

impl Assembly {
    pub fn of(mut found: Found, boundary: &Boundary, arguments: &str, report: &mut Report) -> Self {
        tell_apart(&mut found.units);
        let Found { units: all, plain, taken, followed, unread } = found;
        let is_whole = |unit: &Unit| unit.parts.iter().all(|part| part.outcome.is_ok());
        let is_whole: Vec<_> =
            all.iter().map(|one| is_whole(one) && !one.has_remote_part).collect();

        let mut assembly = Self::default();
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
                    assembly.texts.add(&own, Text::plain(text));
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
                report.tally.releases += usize::from(place.is_none() && manifests::is_release(one));
                !place.copied().flatten().is_some_and(|place| is_whole[place])
            });
        }
        assembly
    }

    fn add(&mut self, unit: Unit, boundary: &Boundary, arguments: &str, report: &mut Report) {
        let Unit { description, is_described, parent, has_remote_part, parts } = unit;
        let (mut documents, mut is_whole) = (Vec::new(), !has_remote_part);
        report.tally.releases += usize::from(has_remote_part);
        for Part { resolved, outcome } in parts {
            let Input::Renderable(renderable) = resolved.input else {
                for output in outcome.into_iter().flatten() {
                    self.texts.add(&output.documents, Text::plain(output.file));
                    documents.extend(output.documents);
                }
                continue;
            };
            let subject = Subject {
                unit: &description,
                is_described,
                renderable: &renderable,
                boundary,
                arguments,
            };
            match outcome.map(|outputs| outputs.into_iter().next()) {
                Ok(None) => {}
                Ok(Some(output)) => {
                    subject.note_rendered(&output, &resolved.gaps, report);
                    let text = Text {
                        file: output.file,
                        renderable: Some(renderable),
                        description: is_described.then(|| description.origin.clone()),
                        guess: output.guess.map(|guess| guess.words),
                        gaps: resolved.gaps,
                    };
                    self.texts.add(&output.documents, text);
                    documents.extend(output.documents);
                }
                Err(error) => {
                    subject.note_failure(&error, &resolved.gaps, report);
                    is_whole = false;
                    for text in renderable.sources.iter().flat_map(|path| TextFile::read(path)) {
                        self.note_unread(&text, &description.title);
                    }
                }
            }
        }
        self.units.push(DeployUnit {
            absent_part: (!is_whole).then(|| format!("another source of {}", description.title)),
            name: description.title,
            documents,
            kind: if is_described { UnitKind::Described } else { UnitKind::ByItself },
            parent,
            ignored_counts: description.ignored_counts,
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
/// else their file.
fn tell_apart(units: &mut [Unit]) {
    let mut uses = HashMap::<_, usize>::new();
    for unit in &*units {
        *uses.entry(unit.description.title.clone()).or_default() += 1;
    }
    for place in 0..units.len() {
        let Unit { description, is_described, parent, .. } = &units[place];
        if *is_described && uses[&description.title] > 1 {
            let parent = parent.map(|parent| units[parent].description.title.clone());
            let from = parent.unwrap_or_else(|| description.origin.file.to_string());
            units[place].description.title.extend([" from ", &from]);
        }
    }
}
