//! How one object names another, and the workload that is meant.

use std::fmt;

use serde::Deserialize;

use super::Name;
use crate::text;

/// The longest name that an object can have, and more than any group or kind.
const MAX_NAME_BYTES: usize = 253;

/// The group part of an `apiVersion`; without a slash it is the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// A custom kind may share a built-in kind's name, but its group always has a dot.
pub fn may_be_custom(group: &str) -> bool {
    group.contains('.')
}

/// A reference as its author spelled it, such as an HPA's `scaleTargetRef` or an owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    #[serde(default)]
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
}

impl ObjectRef {
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Whether the HPA controller would find this kind by it, as it does one all in lower case.
    pub fn resolves_to(&self, group: &str, kind: &str) -> bool {
        let in_lower_case = kind.bytes().map(|byte| byte.to_ascii_lowercase());
        self.group() == group && (self.kind == kind || self.kind.bytes().eq(in_lower_case))
    }

    /// The API server does not limit these. What is cut still matches nothing.
    pub(super) fn bounded(mut self) -> Self {
        for part in [&mut self.api_version, &mut self.kind, &mut self.name] {
            if part.len() > MAX_NAME_BYTES {
                *part = text::clip(part, MAX_NAME_BYTES).into();
            }
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadRef {
    pub namespace: Name,
    pub group: Name,
    pub kind: Name,
    pub name: Name,
}

impl WorkloadRef {
    pub fn new(namespace: &str, group: &str, kind: &str, name: &str) -> Self {
        let [namespace, group, kind, name] = [namespace, group, kind, name].map(Name::from);
        Self { namespace, group, kind, name }
    }

    /// A review may come before its name is validated, and what it names is remembered.
    pub fn is_plausible(&self) -> bool {
        self.namespace.len().max(self.name.len()) <= MAX_NAME_BYTES
    }

    /// A kubectl command on it, such as `kubectl scale -n shop deployment.apps/web`.
    pub fn kubectl(&self, verb: &str) -> String {
        let object = text::resource_name(&self.group, &self.kind, &self.name);
        text::kubectl(verb, &self.namespace, &object)
    }
}

/// `Deployment/web`
impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_resolves_exactly_as_in_the_controller() {
        for (api_version, kind, expected) in [
            ("apps/v99", "Deployment", true),
            ("apps/", "deployment", true),
            ("apps/v1", "DEPLOYMENT", false),
            ("apps/v1", "deployments", false),
            ("Apps/v1", "Deployment", false),
            ("extensions/v1beta1", "Deployment", false),
            ("apps", "Deployment", false),
        ] {
            let target = ObjectRef {
                api_version: api_version.into(),
                kind: kind.into(),
                name: "web".into(),
            };
            assert_eq!(target.resolves_to("apps", "Deployment"), expected, "{api_version} {kind}");
        }
    }
}
