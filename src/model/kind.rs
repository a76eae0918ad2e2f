//! The kinds that can be guarded, and where each keeps its count.

use std::str::FromStr;
use std::sync::LazyLock;

use super::{ObjectRef, may_be_custom};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub group: String,
    pub resource: String,
    pub name: String,
    /// The fields that lead to the count; the first is always `spec`.
    pub replicas_path: Vec<String>,
}

pub const USUAL_PATH: [&str; 2] = ["spec", "replicas"];

/// The built-in kinds are the first four, and those that are always guarded the last five.
static KNOWN: LazyLock<[Kind; 6]> = LazyLock::new(|| {
    [
        ("apps", "replicasets", "ReplicaSet"),
        ("apps", "deployments", "Deployment"),
        ("apps", "statefulsets", "StatefulSet"),
        ("", "replicationcontrollers", "ReplicationController"),
        ("argoproj.io", "rollouts", "Rollout"),
        ("apps.openshift.io", "deploymentconfigs", "DeploymentConfig"),
    ]
    .map(|(group, resource, name)| Kind {
        group: group.to_owned(),
        resource: resource.to_owned(),
        name: name.to_owned(),
        replicas_path: USUAL_PATH.map(String::from).into(),
    })
});

impl Kind {
    /// The scalable kinds that Kubernetes itself has.
    pub fn built_in() -> &'static [Self] {
        &KNOWN[..4]
    }

    /// The kinds that the chart always sends. It sends ReplicaSets only if it is asked to.
    pub fn always_guarded() -> &'static [Self] {
        &KNOWN[1..]
    }

    pub fn built_in_named_by(reference: &ObjectRef) -> Option<&'static Self> {
        Self::built_in().iter().find(|kind| kind.is_named_by(reference))
    }

    /// The built-in kind that a reference aims at and misses.
    pub fn misspelt_by(reference: &ObjectRef) -> Option<&'static Self> {
        let is_meant = |kind: &&Self| {
            [&kind.name, &kind.resource]
                .iter()
                .any(|name| reference.kind.eq_ignore_ascii_case(name))
        };
        let meant = Self::built_in().iter().find(is_meant)?;
        (!may_be_custom(reference.group()) && !meant.is_named_by(reference)).then_some(meant)
    }

    /// Holding a Deployment's own ReplicaSet would stall its rollout.
    pub fn is_left_to_its_controller(&self) -> bool {
        self.name == "ReplicaSet"
    }

    pub fn is_deployment(&self) -> bool {
        (&*self.group, &*self.name) == ("apps", "Deployment")
    }

    /// Its controller is known to run one pod if the count is absent.
    pub fn takes_no_count_for_one(&self) -> bool {
        (&*self.group, &*self.name) == ("argoproj.io", "Rollout")
    }

    pub fn is_named_by(&self, reference: &ObjectRef) -> bool {
        reference.resolves_to(&self.group, &self.name)
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group.is_empty() { version.to_owned() } else { format!("{}/{version}", self.group) }
    }

    /// `deployments.apps`
    pub fn qualified_resource(&self) -> String {
        qualified_resource(&self.resource, &self.group)
    }
}

pub fn qualified_resource(resource: &str, group: &str) -> String {
    if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") }
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [resource, name, path] = text.split(':').collect::<Vec<_>>()[..] else {
            return Err("expected RESOURCE.GROUP:KIND:PATH, such as \
                        rollouts.argoproj.io:Rollout:.spec.replicas");
        };
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        if resource.is_empty() || name.is_empty() {
            return Err("the resource and the kind must not be empty");
        }
        let replicas_path: Vec<_> = path.split('.').skip(1).map(String::from).collect();
        if !path.starts_with(".spec.")
            || path.contains('[')
            || replicas_path.iter().any(String::is_empty)
        {
            return Err("the path must name a field under .spec, such as .spec.replicas");
        }
        Ok(Self {
            group: group.to_owned(),
            resource: resource.to_owned(),
            name: name.to_owned(),
            replicas_path,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_reference_leads_to_the_kind_that_was_meant() {
        for (api_version, kind, expected) in [
            ("apps/v1", "Deployment", None),
            ("apps/v1", "deployment", None),
            ("apps/v1", "Deployments", Some("Deployment")),
            ("apps/v1", "STATEFULSET", Some("StatefulSet")),
            ("extensions/v1beta1", "Deployment", Some("Deployment")),
            ("apps/v1", "ReplicationController", Some("ReplicationController")),
            ("apps.kruise.io/v1", "StatefulSet", None),
            ("apps/v1", "Rollout", None),
        ] {
            let reference = ObjectRef {
                api_version: api_version.into(),
                kind: kind.into(),
                name: "web".into(),
            };
            let meant = Kind::misspelt_by(&reference).map(|kind| kind.name.as_str());
            assert_eq!(meant, expected, "{api_version} {kind}");
        }
    }
}
