//! Finds the files of values that lie beside a chart, where autoscaling is often switched on.

use std::path::Path;

use serde_json::Value;

use super::layout::{CHART_FILE, Layout, Recipe, Release, Renderable, is_values, json_of};
use super::manifests::descriptions::{Description, variable_in};
use crate::cli::files::{TextFile, has_extension};
use crate::model::document::Origin;

/// Each chart with each such file, and a description that stands for that file.
pub fn beside_charts(layout: &Layout) -> Vec<(Description, Renderable)> {
    let mut trials = Vec::new();
    for chart in &layout.renderables {
        let Some(beside) = layout.beside_charts.get(&chart.file) else { continue };
        let own = chart.file.with_file_name("values.yaml");
        let defaults = beside.contains(&own).then(|| super::layout::first_document(&own));
        let others = beside.iter().filter(|it| **it != own && !it.ends_with(CHART_FILE));
        for path in others.filter(|path| has_extension(path, &["yaml", "yml"])) {
            let Ok(TextFile { name, text, .. }) = TextFile::read(path) else { continue };
            if !is_values(path) && !fits(&json_of(&name, &text), defaults.as_ref()) {
                continue;
            }
            let within = chart.file.parent().and_then(|it| path.strip_prefix(it).ok());
            let description = Description {
                title: format!(
                    "{} with {}",
                    chart.folder().display(),
                    within.unwrap_or(path).display()
                ),
                origin: Origin::of_file(Path::new(&name)),
                // A pipeline fills in the one, and SOPS decrypts the other.
                gaps: ["${", "ENC["].iter().filter_map(|mark| variable_in(&text, mark)).collect(),
                ..Description::default()
            };
            let recipe = Recipe::Chart(Release { values: vec![text], ..Release::default() });
            let (file, sources) = (chart.file.clone(), chart.sources.clone());
            trials.push((description, Renderable { file, sources, recipe }));
        }
    }
    trials
}

/// A file of any name holds values if half of its keys are among the chart's own.
fn fits(file: &Value, defaults: Option<&Value>) -> bool {
    let (Some(file), Some(defaults)) = (file.as_object(), defaults) else { return false };
    let shared = file.keys().filter(|key| defaults.get(key).is_some()).count();
    shared > 0 && 2 * shared >= file.len()
}
