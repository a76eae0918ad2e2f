//! A VerticalPodAutoscaler, as far as it bears on an HPA.

use serde_json::{Value, json};

use crate::model::document::typed;
use crate::model::{ObjectRef, WorkloadRef};

const ANY_CONTAINER: &str = "*";

#[derive(Clone, Debug)]
pub struct VerticalAutoscaler {
    pub name: String,
    /// As stored, since a patch must give the whole list. One is for any container.
    policies: Vec<Value>,
}

fn controlled(policy: &Value) -> Vec<String> {
    if policy["mode"] == "Off" {
        return Vec::new();
    }
    let listed = policy.get("controlledResources").and_then(|listed| typed(listed).ok());
    listed.unwrap_or_else(|| ["cpu", "memory"].map(String::from).into())
}

impl VerticalAutoscaler {
    /// With its target. Nothing for one that only recommends.
    pub fn read(object: &Value) -> Option<(WorkloadRef, Self)> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let target: ObjectRef = typed(&spec["targetRef"]).ok()?;
        let namespace = metadata["namespace"].as_str()?;
        let workload = WorkloadRef::new(namespace, target.group(), &target.kind, &target.name);
        let listed = spec["resourcePolicy"]["containerPolicies"].as_array().into_iter().flatten();
        let mut policies: Vec<_> = listed.filter(|policy| policy.is_object()).cloned().collect();
        if !policies.iter().any(|policy| policy["containerName"] == ANY_CONTAINER) {
            policies.push(json!({"containerName": ANY_CONTAINER}));
        }
        let name = metadata["name"].as_str()?.to_owned();
        (spec["updatePolicy"]["updateMode"] != "Off").then_some((workload, Self { name, policies }))
    }

    pub fn sets(&self, resource: &str, container: &str) -> bool {
        let of = |name: &str| self.policies.iter().find(|policy| policy["containerName"] == name);
        let policy = of(container).or_else(|| of(ANY_CONTAINER));
        policy.is_some_and(|policy| controlled(policy).iter().any(|one| one == resource))
    }

    /// The merge patch that has it leave these resources alone, and keeps its other settings.
    pub fn patch_without(&self, resources: &[&str]) -> Value {
        let mut policies = self.policies.clone();
        for policy in &mut policies {
            let mut left = controlled(policy);
            left.retain(|one| !resources.contains(&one.as_str()));
            if left.is_empty() {
                policy["mode"] = "Off".into();
            } else {
                policy["controlledResources"] = left.into();
            }
        }
        json!({"spec": {"resourcePolicy": {"containerPolicies": policies}}})
    }
}
