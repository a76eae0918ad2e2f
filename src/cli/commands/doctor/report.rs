//! What `doctor` found, and how much it did and did not look at.

use crate::cli::checks::Finding;
use crate::text::counted;

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What could not be read at all.
    pub errors: Vec<anyhow::Error>,
    pub tally: Tally,
    pub guard_answered_in: Option<String>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub hpas: usize,
    pub scaled_objects: usize,
    pub kustomizations: usize,
    pub charts: usize,
    pub plain_files: usize,
    // The rest were not checked.
    pub unrendered_kustomizations: usize,
    pub unrendered_charts: usize,
    pub partly_rendered: usize,
    pub switched_off: usize,
    pub templates: usize,
    pub releases: usize,
    pub application_sets: usize,
    pub apps_of_apps: usize,
    pub patches: usize,
    pub kustomize_settings: usize,
    pub triggers: usize,
    pub variables: usize,
    pub dependency_folders: usize,
    pub other_files: usize,
    pub cluster_parts: usize,
}

/// `1 a, 2 bs and 3 cs`, without those of which there are none.
fn enumerate(things: &[(usize, &str, &str)]) -> Option<String> {
    let some = things.iter().filter(|(number, ..)| *number > 0);
    let mut words: Vec<_> = some.map(|&(number, one, many)| counted(number, one, many)).collect();
    let last = words.pop()?;
    Some(if words.is_empty() { last } else { format!("{} and {last}", words.join(", ")) })
}

impl Report {
    /// The last line, which says what was checked and what was not.
    pub fn summary(&self) -> String {
        let tally = &self.tally;
        let autoscalers = enumerate(&[
            (tally.hpas, "HPA", "HPAs"),
            (tally.scaled_objects, "ScaledObject", "ScaledObjects"),
        ]);
        let units = enumerate(&[
            (tally.kustomizations, "kustomization", "kustomizations"),
            (tally.charts, "chart", "charts"),
            (tally.plain_files, "plain file", "plain files"),
        ]);
        let left_out = enumerate(&[
            (self.errors.len(), "input that could not be read", "inputs that could not be read"),
            (tally.cluster_parts, "part of the cluster", "parts of the cluster"),
            (tally.unrendered_kustomizations, "kustomization", "kustomizations"),
            (tally.unrendered_charts, "chart", "charts"),
            (tally.switched_off, "chart's optional autoscalers", "charts' optional autoscalers"),
            (tally.partly_rendered, "unit's unknown settings", "units' unknown settings"),
            (
                tally.apps_of_apps,
                "app-of-apps chart's other values",
                "app-of-apps charts' other values",
            ),
            (tally.application_sets, "ApplicationSet", "ApplicationSets"),
            (tally.templates, "template for another tool", "templates for other tools"),
            (
                tally.releases,
                "release that a controller renders",
                "releases that a controller renders",
            ),
            (tally.patches, "patch", "patches"),
            (
                tally.kustomize_settings,
                "file that configures kustomize",
                "files that configure kustomize",
            ),
            (tally.triggers, "trigger's own settings", "triggers' own settings"),
            (tally.variables, "value that is a variable", "values that are variables"),
            (tally.dependency_folders, "folder of dependencies", "folders of dependencies"),
            (
                tally.other_files,
                "file with no Kubernetes object",
                "files with no Kubernetes object",
            ),
        ]);
        format!(
            "Checked {}{}: {}.{}",
            autoscalers.as_deref().unwrap_or("0 HPAs"),
            units.map(|units| format!(" in {units}")).unwrap_or_default(),
            counted(self.findings.len(), "finding", "findings"),
            left_out.map(|left_out| format!(" Not checked: {left_out}.")).unwrap_or_default()
        )
    }
}
