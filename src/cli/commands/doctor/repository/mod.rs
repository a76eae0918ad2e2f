//! Checks files and folders as they are in a repository.

mod boundary;
mod checkout;
mod layout;
pub mod manifests;
pub mod options;
pub mod plain;
mod render;
mod resolve;
mod sandbox;
pub mod signs;
mod survey;
mod trace;
mod unchecked;
mod units;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use jiff::Timestamp;

use self::boundary::Boundary;
use self::manifests::{Reach, repeats};
pub use self::sandbox::Rendering;
use self::survey::Survey;
use self::units::Assembly;
use super::report::Report;
use crate::cli::checks::Severity::Info;
use crate::cli::checks::{self, Code};
use crate::cli::cluster::autoscalers::Progress;
use crate::text::shell_word;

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
        let boundary = Boundary::around(self.paths);
        let layout = layout::find(self.paths, &boundary, &mut report);
        let values = layout.plain.iter().map(|file| &file.path);
        let mut values: Vec<_> = values.filter(|path| layout::is_values(path)).cloned().collect();
        let found = Survey::take(self, &boundary, layout, &mut report).await;
        values.retain(|path| !found.taken.contains(&layout::identity(path)));
        let has_found_nothing = found.units.is_empty() && report.tally.releases == 0;

        let paths = self.paths.iter().map(|path| shell_word(&path.to_string_lossy()));
        let arguments = format!("-f {}", paths.collect::<Vec<_>>().join(" "));
        let Assembly { units, texts, unread } =
            Assembly::of(found, &boundary, &arguments, &mut report);
        unchecked::note_links(&boundary, &mut report);
        if has_found_nothing
            && units.is_empty()
            && report.errors.is_empty()
            && report.findings.is_empty()
        {
            // A pipe from a command that failed must not pass for a clean bill.
            report.errors.push(anyhow!("the input holds no Kubernetes object"));
        }
        manifests::check(&units, &unread, self.namespace, Timestamp::now(), &mut report);

        let described = units.iter().filter(|unit| unit.reach == Reach::Described);
        let described: std::collections::HashSet<_> = described.map(|unit| &unit.name).collect();
        let values = by_surroundings(&values);
        for finding in report.findings.iter_mut().filter(|one| one.code == Code::MissingTarget) {
            // Values near an autoscaler and with no chart are for someone else's.
            let around = finding.source.as_ref().and_then(|source| {
                surroundings(Path::new(&*source.file)).last().and_then(|one| values.get(one))
            });
            let is_described = finding.unit.as_ref().is_some_and(|unit| described.contains(unit));
            if let Some(file) = around.filter(|_| !is_described) {
                let more = format!(", and may come from the chart that {} is for", file.display());
                finding.message.push_str(&more);
                finding.severity = Info;
            }
        }
        texts.locate(&mut report.findings);
        checks::sort(&mut report.findings);
        repeats::merge(&mut report.findings);
        report
    }
}

/// A file, its folder and the one above.
fn surroundings(file: &Path) -> impl Iterator<Item = &Path> {
    file.ancestors().take(3)
}

fn by_surroundings(files: &[PathBuf]) -> HashMap<&Path, &PathBuf> {
    files.iter().rev().flat_map(|file| surroundings(file).map(move |one| (one, file))).collect()
}
