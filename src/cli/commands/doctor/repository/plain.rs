//! Reads the files that no tool renders.

use std::path::Path;

use super::manifests::descriptions::{Description, helmfile};
use super::{signs, unchecked};
use crate::cli::checks::Severity::Warning;
use crate::cli::commands::doctor::report::Report;
use crate::cli::files::{TextFile, has_extension, may_be_manifest, yaml};
use crate::model::document::{Document, Origin, tree};

/// The extensions of languages that manifests are made from, by tools that are not run here.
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

pub enum Content {
    Objects(TextFile, Vec<Document>),
    Helmfile(Vec<Description>),
    /// It is broken or a template, and may define a target.
    Unread(TextFile),
    Other,
}

/// Counts the file, and reports it if it should have held objects and gave none. A file that
/// `is_named` by the user is meant as a manifest.
pub fn read(path: &Path, is_named: bool, report: &mut Report) -> Content {
    let is_manifest = is_named || may_be_manifest(path);
    if !is_manifest && !has_extension(path, &TEMPLATE_EXTENSIONS) {
        return Content::Other;
    }
    let Ok(file) = TextFile::read(path).map_err(|error| report.errors.push(error)) else {
        return Content::Other;
    };
    let text = &file.text;
    let may_be_helmfile = is_manifest || has_extension(path, &["gotmpl"]);
    if let Some(releases) = may_be_helmfile.then(|| read_helmfile(&file, report)).flatten() {
        return Content::Helmfile(releases);
    }
    let parsed = (is_named || is_manifest && signs::may_hold_object(text)).then(|| {
        let mut documents = file.parse()?;
        documents.retain(|one| is_named || is_object(one));
        anyhow::Ok(documents)
    });
    let has_autoscaler = match parsed {
        Some(Ok(documents)) if !documents.is_empty() => {
            report.tally.plain_files += 1;
            return Content::Objects(file, documents);
        }
        Some(Err(error)) if is_named || !signs::is_template(text) => {
            report.errors.push(error);
            return Content::Unread(file);
        }
        Some(Err(_)) => signs::declares_autoscaler(text),
        // An Ansible task or a chart's values may have one within them.
        Some(Ok(_)) if signs::holds_autoscaler(text) => true,
        None if !is_manifest && signs::builds_autoscaler(text) => true,
        _ if is_manifest && signs::configures_kustomize(text) => {
            report.tally.kustomize_settings += 1;
            return Content::Other;
        }
        _ => {
            report.tally.other_files += usize::from(is_manifest);
            return Content::Other;
        }
    };
    report.tally.templates += 1;
    if has_autoscaler {
        let message = "it has an autoscaler, but is a template for a tool that is not run here";
        let fix = "# render it, and pipe the result into hpa-guard doctor -f -";
        let origin = Origin::of_file(path);
        report.findings.push(unchecked::finding(Warning, &origin.file, &origin, message, fix));
    }
    Content::Unread(file)
}

fn is_object(document: &Document) -> bool {
    !document.name.is_empty() || document.json.contains("\"spec\":")
}

/// A helmfile's releases, or `None` for any other file.
pub fn read_helmfile(file: &TextFile, report: &mut Report) -> Option<Vec<Description>> {
    if !helmfile::is_helmfile(&file.text) || file.is_cut_short {
        return None;
    }
    let helmfile::Plain { text, directive } = helmfile::without_templates(&file.text);
    let documents = match yaml::to_json(&file.name, &text) {
        Ok(documents) => documents,
        Err(error) if !signs::is_template(&file.text) => {
            report.errors.push(error);
            Vec::new()
        }
        Err(_) => {
            report.tally.templates += 1;
            Vec::new()
        }
    };
    let (start, mut parts) = (Origin::of_file(Path::new(&file.name)), Vec::new());
    for (line, json) in documents {
        let start = Origin { line: Some(line), ..start.clone() };
        match tree(&String::from_utf8_lossy(&json)) {
            Ok(document) => parts.push((start, document)),
            Err(error) => report.errors.push(error.context(start.to_string())),
        }
    }
    let mut releases = helmfile::releases(&parts, directive);
    yaml::find_lines(
        &text,
        &mut releases.iter_mut().map(|one| &mut one.origin).collect::<Vec<_>>(),
    );
    Some(releases)
}
