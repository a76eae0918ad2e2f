//! Finds a guard whose rights to write have lost the admission policy that limits them.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{Api, Client, ResourceExt};

use crate::cli::checks::{self, Finding};
use crate::cli::cluster::guard::configurations;

/// What the user may not read gives no finding.
pub async fn check(client: &Client) -> Vec<Finding> {
    let mut findings = Vec::new();
    for configuration in configurations(client).await.unwrap_or_default() {
        // The chart gives all of a release's cluster-wide objects one name.
        let name = configuration.name_any();
        if is_unconfined(client, &name).await.unwrap_or(false) {
            findings.push(checks::guard::unconfined(&name));
        }
    }
    findings
}

async fn is_unconfined(client: &Client, name: &str) -> kube::Result<bool> {
    let roles = Api::<ClusterRole>::all(client.clone());
    let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    let (role, policy, binding) =
        tokio::try_join!(roles.get(name), policies.get_opt(name), bindings.get_opt(name))?;
    let may_patch = role.rules.iter().flatten().any(|rule| rule.verbs.contains(&"patch".into()));
    let denies = binding.map(|binding| binding.spec).is_some_and(|spec| {
        spec.policy_name == name && spec.validation_actions.iter().any(|action| action == "Deny")
    });
    Ok(may_patch && !(policy.is_some() && denies))
}
