//! A workload at 0: one that nothing will start, and one that is meant to be there.

use serde_json::json;

use super::Severity::{Info, Warning};
use super::fixes::{change_spec, on_hpa};
use super::{Code, Finding, Inventory, ScaledWorkload};
use crate::cli::objects::workload::Workload;

pub fn check(
    autoscaled: &ScaledWorkload,
    workload: &Workload,
    inventory: &Inventory,
) -> Option<Finding> {
    let (set, hpa) = (&autoscaled.autoscalers, autoscaled.first());
    let (title, min) = (workload.title(), set.range().min);
    if let Some(parking) = autoscaled.parking() {
        let message = format!("{title} is at 0 on purpose: {}", parking.cause());
        return Some(Finding::on(hpa, Code::Parked, Info, message, "# none; leave it at 0"));
    }
    if workload.replicas != Some(0) || set.is_empty() || set.is_paused() || set.holds_zero() {
        return None;
    }
    let start = format!(
        "{} --current-replicas=0 --replicas={}",
        workload.reference.kubectl("scale"),
        min.max(1)
    );
    let (message, fix) = match inventory.rollouts.as_ref().map(|all| all.get(&workload.reference)) {
        Some(Some(rollout)) => (
            format!(
                "{title} is at 0 because {} runs its pods now, so this HPA scales nothing",
                rollout.title()
            ),
            follow_rollout(autoscaled, rollout, inventory),
        ),
        known => {
            let message = if min == 0 {
                format!(
                    "{title} is at 0 replicas, and its HPA is off: an HPA wakes a workload only \
                     from a 0 that it set itself"
                )
            } else {
                format!("{title} is at 0 replicas, which switches its HPA off")
            };
            // Any program or person may have had a reason to stop it.
            let owner = workload.writers.iter().find(|one| one.owns_count);
            let owner = owner.map(|one| format!(". Field manager {} set that", one.manager));
            let doubt = if known.is_some() { "" } else { ", and no Argo Rollout runs its pods" };
            (message + &owner.unwrap_or_default(), format!("# if it should run{doubt}: {start}"))
        }
    };
    Some(Finding::on(hpa, Code::ScaledToZero, Warning, message, fix))
}

fn follow_rollout(
    autoscaled: &ScaledWorkload,
    rollout: &Workload,
    inventory: &Inventory,
) -> String {
    let hpa = autoscaled.first();
    let mut workloads = inventory.autoscaled.iter().filter_map(ScaledWorkload::workload);
    if workloads.any(|other| other.reference == rollout.reference) {
        return format!(
            "# the Rollout has its own HPA, so this one can go: {}",
            on_hpa("delete", hpa)
        );
    }
    let name = &rollout.reference.name;
    let target = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": name});
    let aim = change_spec(hpa, &json!({"scaleTargetRef": target}));
    match rollout.replicas.filter(|&count| count > hpa.max()) {
        Some(count) => format!("# if the Rollout may fall from {count} to {}: {aim}", hpa.max()),
        None => format!("{aim}  # aims the HPA at the Rollout"),
    }
}
