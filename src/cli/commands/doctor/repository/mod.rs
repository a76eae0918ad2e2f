//! Checks files and folders as they are in a repository.

mod boundary;
mod checkout;
mod layout;
mod locate;
pub mod manifests;
pub mod plain;
mod render;
mod resolve;
mod sandbox;
pub mod signs;
mod survey;
mod unchecked;
mod units;
mod values;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use clap::Args;
use jiff::Timestamp;

use self::boundary::Boundary;
use self::manifests::{UnitKind, repeats, twice};
use self::sandbox::Rendering;
use self::survey::Survey;
use self::units::Assembly;
use super::report::Report;
use crate::cli::checks::Severity::Info;
use crate::cli::checks::{self, Code, Finding};
use crate::cli::cluster::listing::Progress;
use crate::text::shell_word;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Check manifests instead: a file, a folder, a whole repository, or - for standard input
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    pub filename: Vec<PathBuf>,
    /// Run neither kustomize nor Helm
    #[arg(long, requires = "filename")]
    no_render: bool,
    /// Let kustomize and Helm use the network and git. Only for a repository that you trust
    #[arg(long, requires = "filename", conflicts_with = "no_render")]
    allow_remote: bool,
    /// How long kustomize or Helm may take for one unit
    #[arg(long, requires = "filename", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = humantime::parse_duration)]
    render_timeout: Duration,
}

impl Options {
    /// `None` if kustomize and Helm may not be run.
    fn rendering(&self) -> Option<Rendering> {
        let rendering = Rendering { allow_remote: self.allow_remote, timeout: self.render_timeout };
        (!self.no_render).then_some(rendering)
    }

    /// `namespace` is for the objects that name none.
    pub async fn check(&self, namespace: Option<&str>, progress: Progress<'_>) -> Report {
        let mut report = Report::default();
        let boundary = Boundary::around(&self.filename);
        let layout = layout::find(&self.filename, &boundary, &mut report);
        let values = layout.plain.iter().map(|file| &file.path);
        let mut values: Vec<_> = values.filter(|path| layout::is_values(path)).cloned().collect();
        let found = Survey::take(self, namespace, &boundary, layout, progress, &mut report).await;
        values.retain(|path| !found.taken.contains(&layout::identity(path)));
        let has_found_nothing =
            found.units.is_empty() && report.tally.releases + report.tally.kustomize_settings == 0;

        let paths = self.filename.iter().map(|path| shell_word(&path.to_string_lossy()));
        let arguments = format!("-f {}", paths.collect::<Vec<_>>().join(" "));
        let Assembly { mut units, texts, unread, ignoring_set, .. } =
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
        let mut repeated = twice::keep_last(&mut units, namespace);
        texts.lead_to_sources(repeated.iter_mut().flat_map(|one| &mut one.places));
        report.findings.extend(repeated.into_iter().map(twice::Repeated::finding));
        manifests::check(&units, &unread, namespace, Timestamp::now(), &mut report);

        let described = units.iter().filter(|unit| unit.kind == UnitKind::Described);
        let described: std::collections::HashSet<_> = described.map(|unit| &unit.name).collect();
        let values = by_surroundings(&values);
        let is_undescribed =
            |one: &&mut Finding| one.unit.as_ref().is_none_or(|unit| !described.contains(unit));
        for finding in report.findings.iter_mut().filter(is_undescribed) {
            // Values near an autoscaler and with no chart are for someone else's.
            let around = finding.source.as_ref().and_then(|source| {
                surroundings(Path::new(&*source.file)).last().and_then(|one| values.get(one))
            });
            let doubt = match finding.code {
                Code::MissingTarget => around.map(|file| {
                    format!(", and may come from the chart that {} is for", file.display())
                }),
                Code::ReplicasInManifest => {
                    ignoring_set.as_ref().map(|set| format!(", unless {set} has the count ignored"))
                }
                _ => None,
            };
            if let Some(doubt) = doubt {
                finding.message.push_str(&doubt);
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
