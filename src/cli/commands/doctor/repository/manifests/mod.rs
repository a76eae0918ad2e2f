//! Checks manifests, each unit that is deployed by itself.

mod autoscaler;
mod custom_kinds;
mod definitions;
pub mod descriptions;
mod inventory;
pub mod release_names;
pub mod repeats;
mod scaled_object;
pub mod twice;
pub mod units;
pub mod variables;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use self::custom_kinds::CustomKinds;
use self::definitions::Definitions;
use self::descriptions::Applying;
use self::inventory::UnitReader;
use crate::cli::checks::{self, DefaultedRequests, MAX_FINDINGS};
use crate::cli::commands::doctor::report::Report;
use crate::model::document::{Document, Origin};

/// The kinds whose pods another workload's selector may take in.
pub const WORKLOAD_KINDS: [&str; 10] = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "ReplicationController",
    "Job",
    "CronJob",
    "Pod",
    "Rollout",
    "DeploymentConfig",
];

/// Objects that are deployed together.
#[derive(Debug, Default)]
pub struct DeployUnit {
    pub name: String,
    pub documents: Vec<Document>,
    pub kind: UnitKind,
    /// The place of the unit that holds this one's description, and may hold its autoscaler.
    pub parent: Option<usize>,
    /// A part of it that could not be rendered.
    pub absent_part: Option<String>,
    pub applying: Applying,
}

/// Where a unit's autoscalers may have their targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnitKind {
    /// In another folder, or in a described unit.
    #[default]
    PlainFiles,
    /// Nowhere else. Nothing says where this kustomization or chart is deployed.
    ByItself,
    /// In another described unit or in plain files, if just one of them is nearest.
    Described,
}

/// For each name that an input mentions, the input. It could not be read or rendered.
pub type UnreadInputs = HashMap<String, String>;

pub fn is_autoscaler(document: &Document) -> bool {
    document.is_hpa() || document.is_scaled_object()
}

fn is_workload(document: &Document) -> bool {
    WORKLOAD_KINDS.contains(&document.kind())
}

/// It has a controller fetch and render manifests that are not here.
pub fn is_release(document: &Document) -> bool {
    matches!(
        (document.group(), document.kind()),
        ("helm.toolkit.fluxcd.io" | "helm.fluxcd.io", "HelmRelease")
            | ("helm.cattle.io", "HelmChart")
            | ("argoproj.io", "Application" | "ApplicationSet")
    ) || (document.group() == "kustomize.toolkit.fluxcd.io"
        && document.json.contains("\"sourceRef\":"))
}

fn defaulted_requests<'a>(units: impl Iterator<Item = &'a DeployUnit>) -> Arc<DefaultedRequests> {
    let mut defaulted = DefaultedRequests::default();
    let ranges = units.flat_map(|unit| &unit.documents).filter(|one| one.kind == "LimitRange");
    ranges.filter_map(|range| range.object().ok()).for_each(|range| defaulted.add(&range));
    Arc::new(defaulted)
}

/// An object with no namespace goes to `namespace`; without one, it fits any.
pub fn check(
    units: &[DeployUnit],
    unread: &UnreadInputs,
    namespace: Option<&str>,
    now: Timestamp,
    report: &mut Report,
) {
    let definitions = &Definitions::new(units, namespace);
    let kinds = &CustomKinds::among(units.iter().flat_map(|unit| &unit.documents));
    // A namespace's defaults are often deployed apart from its workloads.
    let defaulted = defaulted_requests(units.iter());
    for (place, unit) in units.iter().enumerate() {
        let first = report.findings.len();
        if first >= MAX_FINDINGS {
            report.findings.push(checks::too_many());
            break;
        }
        let reader = UnitReader { place, unit, definitions, kinds, unread, namespace };
        let (mut inventory, lenders) = reader.inventory(report);
        inventory.defaulted_requests = Arc::clone(&defaulted);
        report.findings.extend(checks::check(&inventory, now));

        let mut found = report.findings.split_off(first);
        for source in found.iter_mut().filter_map(|one| one.source.as_mut()) {
            lenders.lead_to_template(source);
        }
        let mut seen = HashSet::new();
        found.retain(|one| {
            seen.insert((one.source.as_ref().map(Origin::as_written), one.message.clone()))
        });
        for finding in &mut found {
            finding.unit = Some(unit.name.clone());
        }
        report.findings.extend(found);
    }
}
