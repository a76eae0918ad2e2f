//! Leads a finding in rendered manifests back to the file that a person would edit.

use std::collections::HashMap;

use serde_json::Value;

use super::layout::{Recipe, Renderable};
use crate::cli::checks::{Finding, Severity};
use crate::cli::files::{TextFile, may_be_manifest, yaml};
use crate::model::document::{Document, Origin};

/// What objects were read from.
pub struct Text {
    pub file: TextFile,
    /// What it was rendered from.
    pub renderable: Option<Renderable>,
    pub description: Option<Origin>,
    /// The release name that it was rendered under, if nothing gave one.
    pub guess: Option<String>,
    /// The first thing that was not followed in its unit.
    pub gap: Option<String>,
}

impl Text {
    pub fn plain(file: TextFile, gap: Option<String>) -> Self {
        Self { file, renderable: None, description: None, guess: None, gap }
    }
}

/// By the `text_number` of the origins in each.
#[derive(Default)]
pub struct Texts(HashMap<u64, Text>);

impl Texts {
    pub fn add(&mut self, documents: &[Document], text: Text) {
        if let Some(Document { origin, .. }) = documents.first() {
            self.0.insert(origin.text_number, text);
        }
    }

    /// Points each finding at its source, and adds what its rendering took for granted.
    pub fn locate(&self, findings: &mut [Finding]) {
        for Finding { source, message, severity, .. } in &mut *findings {
            let Some(text) = source.as_ref().and_then(|origin| self.around(origin)) else {
                continue;
            };
            message.extend(text.guess.iter().map(|guess| format!(" (under {guess})")));
            if let Some(gap) = &text.gap {
                message.extend([", unless that is changed by ", gap]);
                *severity = Severity::Info;
            }
        }
        self.lead_to_sources(findings.iter_mut().filter_map(|one| one.source.as_mut()));
    }

    fn around(&self, origin: &Origin) -> Option<&Text> {
        self.0.get(&origin.text_number).filter(|_| origin.line.is_some())
    }

    pub fn lead_to_sources<'a>(&self, origins: impl Iterator<Item = &'a mut Origin>) {
        let mut by_text: HashMap<_, Vec<_>> = HashMap::new();
        for origin in origins.filter(|origin| self.around(origin).is_some()) {
            by_text.entry(origin.text_number).or_default().push(origin);
        }
        for (key, mut origins) in by_text {
            let Text { file, renderable, description, .. } = &self.0[&key];
            match renderable {
                Some(renderable) => {
                    to_sources(renderable, file, description.as_ref(), &mut origins);
                }
                None => yaml::find_lines(&file.text, &mut origins),
            }
        }
    }
}

/// `origins` point into `rendered`. What no file has leads to the description, if there is one.
pub fn to_sources(
    unit: &Renderable,
    rendered: &TextFile,
    description: Option<&Origin>,
    origins: &mut [&mut Origin],
) {
    let fallback = description.cloned().unwrap_or_else(|| Origin::of_file(&unit.file));
    match unit.recipe {
        Recipe::Chart(_) => to_templates(unit, &rendered.text, &fallback, origins),
        _ => to_layers(unit, &rendered.parse().unwrap_or_default(), &fallback, origins),
    }
}

/// Helm names each object's template, from the chart's name on. A line in it cannot be told.
fn to_templates(unit: &Renderable, rendered: &str, fallback: &Origin, origins: &mut [&mut Origin]) {
    let comments = rendered.lines().zip(1..).filter_map(|(line, number)| {
        Some((number, line.strip_prefix("# Source: ")?.split_once('/')?.1))
    });
    let comments: Vec<(u64, _)> = comments.collect();
    for origin in origins {
        let before = comments.partition_point(|(number, _)| Some(*number) <= origin.line);
        let template = comments[..before].last().map(|(_, path)| unit.file.with_file_name(path));
        let template = template.filter(|path| path.is_file());
        **origin = template.map_or_else(|| fallback.clone(), |path| Origin::of_file(&path));
    }
}

/// The last layer that has the value as it was rendered.
fn to_layers(
    unit: &Renderable,
    rendered: &[Document],
    fallback: &Origin,
    origins: &mut [&mut Origin],
) {
    let readable = unit.sources.iter().filter(|path| may_be_manifest(path));
    let files: Vec<_> = readable.filter_map(|path| TextFile::read(path).ok()).collect();
    let sources: Vec<_> = files.iter().filter_map(|file| file.parse().ok()).flatten().collect();
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    for source in sources.iter().filter(|source| !source.name.is_empty()) {
        by_name.entry((source.kind(), Some(&source.name))).or_default().push(source);
        by_name.entry((source.kind(), None)).or_default().push(source);
    }
    let by_line: HashMap<_, _> = rendered.iter().map(|one| (one.origin.line, one)).collect();

    for origin in origins.iter_mut() {
        let found = by_line.get(&origin.line).and_then(|document| {
            // A layer may have added a prefix or a suffix.
            let named = |name| by_name.get(&(document.kind(), name));
            let candidates = named(Some(&document.name)).or_else(|| named(None))?.iter();
            let named = candidates.filter(|source| document.name.contains(source.name.as_str()));
            let longest = named.clone().map(|source| source.name.len()).max()?;
            let mut named = named.filter(|source| source.name.len() == longest);
            let wanted = document.object().ok()?.pointer(&origin.pointer).cloned();
            let Some(wanted) = wanted.filter(|_| !origin.pointer.is_empty()) else {
                return named.next_back();
            };
            named.find(|source| {
                let object = source.object().unwrap_or_default();
                object.pointer(&origin.pointer).is_some_and(|value| is_same(value, &wanted))
            })
        });
        **origin = found.map_or_else(|| fallback.clone(), |one| one.origin.at(&origin.pointer));
    }
    let mut by_file: HashMap<_, Vec<_>> = HashMap::new();
    for origin in origins.iter_mut().filter(|origin| ***origin != *fallback) {
        by_file.entry(origin.file.to_string()).or_default().push(&mut **origin);
    }
    for file in &files {
        if let Some(mut own) = by_file.remove(&file.name) {
            yaml::find_lines(&file.text, &mut own);
        }
    }
}

/// Layers change a container's image or a target's name, and it is still the one that they patch.
fn is_same(source: &Value, rendered: &Value) -> bool {
    match (source["name"].as_str(), rendered["name"].as_str()) {
        (Some(source), Some(rendered)) => rendered.contains(source),
        _ => source.is_object() || source == rendered,
    }
}
