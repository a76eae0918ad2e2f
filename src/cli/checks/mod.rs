//! What can be wrong with an autoscaler, its target, or several together: a file for each family.

mod annotations;
pub mod capacity;
mod code;
mod controller;
mod finding;
pub mod fixes;
#[cfg(test)]
pub mod fixtures;
mod freezes;
pub mod guard;
pub mod holds;
mod installation;
mod inventory;
pub mod leaving;
mod likeness;
pub mod operators;
mod ownership;
mod requests;
pub mod rivals;
mod selectors;
pub mod suspect_targets;
mod targets;
#[cfg(test)]
mod tests;
mod vertical;
mod zero;

use jiff::Timestamp;

pub use self::code::Code;
pub use self::controller::api_object;
pub use self::finding::{Finding, Severity, sort};
pub use self::inventory::{DefaultedRequests, Inventory, ScaledWorkload, TargetLookup};
use self::selectors::SelectorIndex;
use crate::cli::objects::pods::Pod;

/// Each takes a kilobyte or two, and nobody reads this many.
pub const MAX_FINDINGS: usize = 50_000;

pub fn check(inventory: &Inventory, now: Timestamp) -> Vec<Finding> {
    let selections = SelectorIndex::of(inventory);
    let mut findings = selections.overlaps();
    findings.extend(controller::silent_apis(inventory));
    for (place, autoscaled) in inventory.autoscaled.iter().enumerate() {
        let foreign = selections.foreign_pods(place);
        let found = check_one(inventory, autoscaled, selections.own_pods(place), foreign, now);
        findings.extend(found.take(MAX_FINDINGS.saturating_sub(findings.len())));
        if findings.len() >= MAX_FINDINGS {
            findings.push(too_many());
            break;
        }
    }
    findings
}

pub fn too_many() -> Finding {
    let message = format!("stopped after {MAX_FINDINGS} findings");
    let fix = "# mend these, or check fewer objects at a time";
    Finding::new(Code::NotChecked, Severity::Warning, "", "the rest", message, fix)
}

fn check_one<'a>(
    inventory: &'a Inventory,
    autoscaled: &'a ScaledWorkload,
    pods: &'a [&'a Pod],
    foreign: Option<Finding>,
    now: Timestamp,
) -> impl Iterator<Item = Finding> + 'a {
    let is_live = autoscaled.first().origin.is_none();
    let is_spoilt = foreign.as_ref().is_some_and(|foreign| foreign.severity == Severity::Error);
    let mut of_workload: Vec<_> =
        targets::duplicates(autoscaled).into_iter().chain(foreign).collect();
    if let Some(workload) = autoscaled.workload() {
        of_workload.extend(annotations::misplaced(autoscaled, workload));
        if is_live {
            let coverage = inventory.installation.coverage(&autoscaled.autoscalers);
            let freeze = freezes::check(autoscaled, workload, &coverage, now);
            of_workload.extend(freeze.findings);
            of_workload.extend(ownership::apply_conflict(autoscaled, workload, &coverage));
            of_workload.extend(guard::kind(autoscaled, workload, inventory, &coverage));
            of_workload.extend(capacity::pods_not_running(autoscaled, workload, pods, now));
            if !freeze.explains_count {
                of_workload.extend(zero::check(autoscaled, workload, inventory));
                of_workload.extend(capacity::check(autoscaled, workload, pods));
            }
        } else {
            of_workload.extend(ownership::count_in_manifest(autoscaled, workload));
        }
    }

    let of_each = autoscaled.scaling().flat_map(move |hpa| {
        let mut findings: Vec<_> = targets::api_version(hpa).into_iter().collect();
        findings.extend(targets::reference(hpa, autoscaled, inventory));
        findings.extend(suspect_targets::missing_units(hpa));
        if let Some(workload) = autoscaled.workload() {
            let pods = if is_live { pods } else { &[] };
            findings.extend(requests::check(hpa, workload, pods, inventory));
            findings.extend(suspect_targets::out_of_reach(hpa, workload, pods));
            findings.extend(vertical::check(hpa, workload, inventory));
        }
        let is_explained = is_spoilt || findings.iter().any(|one| one.severity == Severity::Error);
        if is_live {
            findings.extend(controller::check(hpa, autoscaled, pods, inventory, is_explained));
        }
        findings
    });
    of_workload.into_iter().chain(annotations::unreadable(autoscaled)).chain(of_each)
}
