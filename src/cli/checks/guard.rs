//! What the guard leaves unprotected, and what other admission steps make of its holds.

use serde_json::json;

use super::Severity::{Error, Info, Warning};
use super::{Code, Finding, Inventory, ScaledWorkload};
use crate::cli::coverage::{Coverage, GuardState};
use crate::cli::objects::workload::Workload;
use crate::model::WorkloadRef;
use crate::text;

pub(super) fn kind(
    autoscaled: &ScaledWorkload,
    workload: &Workload,
    inventory: &Inventory,
    coverage: &Coverage,
) -> Option<Finding> {
    let WorkloadRef { group, kind, .. } = &workload.reference;
    let resource = inventory.installation.resources.get(&(group.clone(), kind.clone()));
    let resource = resource.filter(|_| coverage.guard_state == GuardState::KindNotGuarded)?;
    let (plural, path) = (resource.split('.').next()?, &workload.replicas_path);
    let message = format!(
        "the guard does not cover kind {kind}, so an apply resets the count of {}",
        workload.title()
    );
    let entry = format!(
        "{{group: {}, resource: {plural}, kind: {kind}, replicasPath: {path}}}",
        json!(group)
    );
    let fix = format!("extraKinds: [{entry}]  # add it to the chart's values");
    Some(Finding::on(autoscaled.first(), Code::KindNotGuarded, Warning, message, fix))
}

/// A choice where the chart has `audit.replicaAudits=false`, which only the guard knows.
pub fn no_audit_crd() -> Finding {
    let message = "the cluster has no ReplicaAudit resource, so hpa-guard audit has nothing to \
                   read, and stranded counts and stuck operators go unnoticed";
    let fix =
        "--reuse-values --set audit.replicaAudits=true  # add it to a helm upgrade of the guard";
    Finding::new(Code::NoAuditCrd, Info, "", "crd/replicaaudits.hpa-guard.io", message, fix)
}

/// `name` is that of the release's cluster-wide objects.
pub fn unconfined(name: &str) -> Finding {
    let message = format!(
        "ValidatingAdmissionPolicy {name} is missing, or no binding of that name makes it deny, \
         so nothing limits what the guard's account may patch"
    );
    let fix = "--reuse-values  # a helm upgrade of the guard with this flag installs both";
    let object = text::object("clusterrole", name);
    Finding::new(Code::GuardUnconfined, Warning, "", &object, message, fix)
}

/// What a dry run of an update that keeps the count came to, if it did not simply pass.
#[derive(Debug)]
pub enum UpdateTrouble {
    /// Because of the count; with the API server's words.
    Denied(String),
    ChangedTo(i32),
}

pub fn troubled_update(
    autoscaled: &ScaledWorkload,
    count: i32,
    trouble: &UpdateTrouble,
) -> Finding {
    let hpa = autoscaled.first();
    let title = format!("{} {}", hpa.target().kind, hpa.target().name);
    let (code, message, fix) = match trouble {
        UpdateTrouble::Denied(cause) => (
            Code::HeldCountDenied,
            format!(
                "deploys of {title} fail: the guard keeps its count of {count}, and a policy \
                 denies that many: {cause}"
            ),
            format!(
                "# have the policy allow {} replicas, or a count that does not change; or lower \
                 the maximum of {}",
                hpa.max(),
                hpa.title()
            ),
        ),
        UpdateTrouble::ChangedTo(other) => (
            Code::CountChangedLater,
            format!(
                "another webhook changes the count where the guard cannot see it: a dry run that \
                 left {title} at {count} came back with {other}"
            ),
            "kubectl get mutatingwebhookconfigurations  # have the one that sets the count skip \
             autoscaled workloads, or give it a name that sorts before the guard's"
                .to_owned(),
        ),
    };
    Finding::on(hpa, code, Error, message, fix)
}
