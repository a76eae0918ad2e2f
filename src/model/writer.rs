//! The one table of writers. The rules, `status`, `audit` and `doctor` all read it.
//!
//! A writer that has no row gets the usual rules, so a row only makes an exception or improves
//! advice. A client picks its own field manager, so no row gets a writer past a freeze.

/// Where `kubectl apply` and Argo CD store the manifest that they applied.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// kapp stores its own in a second write, just after the update.
pub const KAPP_ORIGINAL: &str = "kapp.k14s.io/original";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Tool {
    /// Also Flux's helm-controller, nelm and werf.
    Helm,
    /// In both forms. `kubectl scale` shares the name of the server-side one.
    KubectlApply,
    ArgoCd,
    /// Its kustomize-controller.
    Flux,
    Kapp,
    TerraformManifest,
    TerraformResource,
    /// `kubectl edit`, `patch`, `create` and the like, which no pipeline does again.
    KubectlOneOff,
    Flagger,
    ArgoRollouts,
    Keda,
    HpaController,
    /// An operator, most likely.
    #[default]
    Other,
}

/// Where the manifest that a writer last sent can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManifestStore {
    Nowhere,
    /// On the workload, unless the writer applies on the server.
    Annotation(&'static str),
    /// In a Secret of the release.
    HelmRelease,
}

#[derive(Debug)]
pub struct Row {
    pub tool: Tool,
    /// Its usual field managers.
    pub managers: &'static [&'static str],
    /// Any other field manager with one of these in its name is this tool too.
    marks: &'static [&'static str],
    /// It would show the guard's note as drift.
    pub shuns_notes: bool,
    /// Its dry run is for a person to read, and never takes the place of a write.
    pub only_previews: bool,
    pub manifest: ManifestStore,
    /// How to stop it from sending a count.
    pub fix: &'static str,
}

static OTHER: Row = Row {
    tool: Tool::Other,
    managers: &[],
    marks: &[],
    shuns_notes: false,
    only_previews: false,
    manifest: ManifestStore::Nowhere,
    fix: "Remove spec.replicas from the manifest. To change capacity, change the autoscaler's \
          range or use hpa-guard freeze.",
};

static TABLE: [Row; 13] = [
    Row {
        tool: Tool::Helm,
        // Helm's field manager is the name of its program.
        managers: &["helm", "helm3", "helm4", "helm.exe", "helm-controller"],
        marks: &["helm", "nelm", "werf"],
        manifest: ManifestStore::HelmRelease,
        fix: "Make the chart leave spec.replicas out. If a value such as autoscaling.enabled does \
              that, see that the workload does not get a second HPA from it.",
        ..OTHER
    },
    Row {
        tool: Tool::KubectlApply,
        managers: &["kubectl", "kubectl-client-side-apply"],
        only_previews: true,
        manifest: ManifestStore::Annotation(LAST_APPLIED),
        ..OTHER
    },
    Row {
        tool: Tool::ArgoCd,
        managers: &["argocd-controller"],
        marks: &["argocd"],
        manifest: ManifestStore::Annotation(LAST_APPLIED),
        fix: "Remove spec.replicas from the manifest in Git, or list /spec/replicas under the \
              Application's ignoreDifferences, with RespectIgnoreDifferences=true.",
        ..OTHER
    },
    Row {
        tool: Tool::Flux,
        managers: &["kustomize-controller"],
        marks: &["kustomize-controller"],
        fix: "Remove spec.replicas from the manifest in Git, or drop it with a patch in the Flux \
              Kustomization.",
        ..OTHER
    },
    Row {
        tool: Tool::Kapp,
        managers: &["kapp"],
        manifest: ManifestStore::Annotation(KAPP_ORIGINAL),
        fix: "Remove spec.replicas from the manifest, and give kapp a rebase rule that copies it \
              from the existing object.",
        ..OTHER
    },
    Row {
        tool: Tool::TerraformManifest,
        managers: &["Terraform"],
        shuns_notes: true,
        only_previews: true,
        fix: "Remove replicas from the kubernetes_manifest, or add spec.replicas to its \
              computed_fields beside metadata.labels and metadata.annotations.",
        ..OTHER
    },
    Row {
        tool: Tool::TerraformResource,
        managers: &["HashiCorp"],
        marks: &["terraform-provider-"],
        shuns_notes: true,
        fix: "Add spec[0].replicas to ignore_changes in the Terraform resource's lifecycle block.",
        ..OTHER
    },
    // Some pipelines deploy with it, so it is no one-off.
    Row { managers: &["kubectl-replace"], ..OTHER },
    Row { tool: Tool::KubectlOneOff, managers: &["oc"], marks: &["kubectl-"], ..OTHER },
    Row { tool: Tool::Flagger, managers: &["flagger"], ..OTHER },
    Row { tool: Tool::ArgoRollouts, managers: &["rollouts-controller"], ..OTHER },
    Row { tool: Tool::Keda, managers: &["keda", "keda-operator"], ..OTHER },
    Row {
        tool: Tool::HpaController,
        managers: &["kube-controller-manager", "k3s", "vpa-recommender"],
        ..OTHER
    },
];

impl Tool {
    pub fn of(manager: &str) -> Self {
        let is_named = |row: &&Row| row.managers.iter().any(|it| it.eq_ignore_ascii_case(manager));
        let is_marked = |row: &&Row| row.marks.iter().any(|mark| manager.contains(mark));
        let row = TABLE.iter().find(is_named).or_else(|| TABLE.iter().find(is_marked));
        row.map_or(Self::Other, |row| row.tool)
    }

    pub fn row(self) -> &'static Row {
        TABLE.iter().find(|row| row.tool == self).unwrap_or(&OTHER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_goes_before_a_part_of_one() {
        for (manager, expected) in [
            ("helm-v3.19", Tool::Helm),
            ("kubectl", Tool::KubectlApply),
            ("kubectl-client-side-apply", Tool::KubectlApply),
            ("kubectl-edit", Tool::KubectlOneOff),
            ("argocd-application-controller", Tool::ArgoCd),
            ("terraform", Tool::TerraformManifest),
            ("terraform-provider-kubernetes_v3", Tool::TerraformResource),
            ("kapp-like-operator", Tool::Other),
            ("", Tool::Other),
        ] {
            assert_eq!(Tool::of(manager).row().tool, expected, "{manager}");
        }
    }
}
