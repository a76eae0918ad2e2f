//! What a deploy does to the count of a workload that is already there.

use fast_glob::glob_match;
use serde_json::Value;

use super::{Tool, text};
use crate::cli::objects::workload::Workload;
use crate::model::WorkloadRef;

const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// The labels or annotations with which Flux leaves an object as it is.
const FLUX_SKIPS: [(&str, &str); 3] = [
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
    ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
];

#[derive(Debug, Default, Hash)]
pub struct Applying {
    /// If it is not known, an annotation for a tool is taken to show that tool.
    pub tool: Option<Tool>,
    pub ignored: Vec<Ignored>,
    /// The setting that has objects replaced, and not patched.
    pub replaces: Option<String>,
}

/// Fields that keep their live values.
#[derive(Debug, Hash)]
pub struct Ignored {
    /// Globs.
    pub group_version_kind: [String; 3],
    /// An empty one stands for all.
    pub namespace_and_name: [String; 2],
    pub pointers: Vec<String>,
}

impl Applying {
    fn may_be(&self, tool: Tool) -> bool {
        self.tool.is_none_or(|own| own == tool)
    }

    pub fn keeps_count(&self, workload: &Workload, object: &Value) -> bool {
        let WorkloadRef { group, kind, namespace, name } = &workload.reference;
        let version = text(&object["apiVersion"]).rsplit('/').next().unwrap_or_default();
        let count = workload.replicas_path.replace('.', "/") + "/";
        let is_ignored = |rule: &Ignored| {
            let mut globs = rule.group_version_kind.iter().zip([group.as_str(), version, kind]);
            let mut names = rule.namespace_and_name.iter().zip([namespace, name]);
            globs.all(|(glob, own)| glob_match(glob, own))
                && names.all(|(only, own)| only.is_empty() || own == only)
                && rule.pointers.iter().any(|pointer| count.starts_with(&format!("{pointer}/")))
        };
        let is_skipped = |(key, value): &(&str, &str)| {
            let marks = ["labels", "annotations"].map(|marks| &object["metadata"][marks][key]);
            marks.iter().any(|mark| text(mark).eq_ignore_ascii_case(value))
        };
        self.ignored.iter().any(is_ignored)
            || (self.may_be(Tool::FluxKustomize) && FLUX_SKIPS.iter().any(is_skipped))
    }

    /// The setting that has this object replaced.
    pub fn replacing(&self, object: &Value) -> Option<String> {
        let mut options = text(&object["metadata"]["annotations"][ARGO_OPTIONS]).split(',');
        let is_marked = self.may_be(Tool::Argo) && options.any(|one| one.trim() == "Replace=true");
        let own = is_marked.then(|| format!("Replace=true in the annotation {ARGO_OPTIONS}"));
        self.replaces.clone().or(own)
    }
}
