//! What an autoscaler aims at, and who else aims there.

use std::collections::HashSet;

use serde_json::json;

use super::Severity::{Error, Info, Warning};
use super::fixes::{NAMED, change_spec, listed, on_hpa};
use super::likeness::Candidate;
use super::{Code, Finding, Inventory, ScaledWorkload, TargetLookup};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::kubectl_name;
use crate::text::shell_word;

const ADOPTS_HPA: &str = "scaledobject.keda.sh/transfer-hpa-ownership";

pub fn api_version(hpa: &Hpa) -> Option<Finding> {
    let (state, hint) = match hpa.api_version.as_str() {
        _ if hpa.is_scaled_object() => return None,
        "autoscaling/v1" | "autoscaling/v2" | "" => return None,
        "autoscaling/v2beta1" => {
            ("was removed in Kubernetes 1.25", "and move each metric's figure under target:")
        }
        "autoscaling/v2beta2" => ("was removed in Kubernetes 1.26", "nothing else changes"),
        _ => ("is not served by Kubernetes", "the current version"),
    };
    let message = format!("{} {state}", hpa.api_version);
    let fix = format!("apiVersion: autoscaling/v2  # {hint}");
    let finding = Finding::on(hpa, Code::RemovedApiVersion, Error, message, fix);
    Some(finding.at_field("/apiVersion"))
}

pub fn reference(hpa: &Hpa, autoscaled: &ScaledWorkload, inventory: &Inventory) -> Option<Finding> {
    let (finding, unscaled) = (unmet(hpa, &autoscaled.target)?, &inventory.unscaled);
    let meant = match autoscaled.target {
        TargetLookup::Missing => unscaled.namesake(hpa).or_else(|| unscaled.lookalike(hpa)),
        TargetLookup::Unresolvable(None) => unscaled.namesake(hpa),
        _ => None,
    };
    let Some(meant @ Candidate { reference, .. }) = meant else { return Some(finding) };
    let (kind, name) = (&reference.kind, &reference.name);
    let message = format!("{}, but there is {kind} {name}, with no autoscaler", finding.message);
    // KEDA would undo a change to its HPA.
    let settings = autoscaled.scaled_object().filter(|_| hpa.autoscaler.keda).unwrap_or(hpa);
    let named = Finding::on(hpa, finding.code, finding.severity, message, aim_at(settings, meant));
    Some(Finding { source: finding.source, others: vec![kubectl_name(kind, name)], ..named })
}

fn aim_at(hpa: &Hpa, meant: &Candidate) -> String {
    let (kind, name) = (&meant.reference.kind, &meant.reference.name);
    let target = json!({"apiVersion": meant.api_version(), "kind": kind, "name": name});
    let aim = change_spec(hpa, &json!({"scaleTargetRef": target}));
    match meant.replicas.filter(|&count| count > hpa.min()) {
        _ if hpa.origin.is_some() => aim,
        Some(count) => {
            format!("# if that is meant, and may fall from {count} as far as {}: {aim}", hpa.min())
        }
        None if *name == hpa.target().name => aim,
        None => format!("# if that is meant: {aim}"),
    }
}

fn unmet(hpa: &Hpa, target: &TargetLookup) -> Option<Finding> {
    let (reference, is_live) = (hpa.target(), hpa.origin.is_none());
    let its_target = format!("its target, {} {},", reference.kind, reference.name);
    let edit = if is_live { format!("{}  ", on_hpa("edit", hpa)) } else { String::new() };
    let (code, severity, message, fix) = match target {
        TargetLookup::Found(_) | TargetLookup::Unknown => return None,
        TargetLookup::Missing if is_live => (
            Code::MissingTarget,
            Error,
            format!("{its_target} does not exist"),
            format!("{edit}# correct spec.scaleTargetRef, or delete it"),
        ),
        TargetLookup::Missing => (
            Code::MissingTarget,
            Warning,
            format!("{its_target} is not among these manifests in namespace {}", hpa.namespace()),
            "# correct spec.scaleTargetRef, or pass the target's file with -f too".to_owned(),
        ),
        TargetLookup::Elsewhere(place) => (
            Code::NotChecked,
            Info,
            format!("{its_target} is not in this unit, and may come from {place}"),
            "# to check the two together, pipe both into hpa-guard doctor -f -".to_owned(),
        ),
        TargetLookup::Unresolvable(meant) => {
            let message = format!(
                "the controller knows no kind {} in apiVersion \"{}\" that it can scale",
                reference.kind, reference.api_version
            );
            let fix = match meant {
                Some((api_version, kind)) => change_spec(
                    hpa,
                    &json!({"scaleTargetRef": {"apiVersion": api_version, "kind": kind}}),
                ),
                None => format!(
                    "{edit}# correct spec.scaleTargetRef, or give the kind a scale subresource"
                ),
            };
            (Code::WrongTarget, Error, message, fix)
        }
    };
    let finding = Finding::on(hpa, code, severity, message, fix);
    Some(finding.at_field("/spec/scaleTargetRef"))
}

/// Nothing here can tell which of them is wanted, so the fix only shows them.
pub fn duplicates(autoscaled: &ScaledWorkload) -> Option<Finding> {
    let adopts = |hpa: &Hpa| hpa.metadata.annotations.get(ADOPTS_HPA).is_some_and(|v| v == "true");
    let may_be_adopted = autoscaled.scaling().any(adopts);
    // A second definition of one name replaces the first.
    let mut seen = HashSet::new();
    let hpas: Vec<_> = autoscaled.scaling().filter(|hpa| seen.insert(hpa.object())).collect();
    if hpas.len() < 2 + usize::from(may_be_adopted)
        || matches!(autoscaled.target, TargetLookup::Unresolvable(_))
    {
        return None;
    }
    let (first, target) = (hpas[0], hpas[0].target());
    let message = format!(
        "{} target the same {} {}, and each enforces its own range",
        listed(hpas.iter().copied().map(describe), hpas.len()),
        target.kind,
        target.name
    );
    let advice = "# keep one: move any metric that you need to it, then remove the others";
    let fix = if first.origin.is_some() {
        advice.to_owned()
    } else {
        let objects: Vec<_> =
            hpas.iter().take(NAMED).map(|hpa| shell_word(&hpa.object())).collect();
        format!("kubectl get -n {} {}  {advice}", shell_word(first.namespace()), objects.join(" "))
    };
    let others = hpas[1..].iter().map(|hpa| hpa.object()).collect();
    Some(Finding { others, ..Finding::on(first, Code::DuplicateHpa, Error, message, fix) })
}

/// Names an autoscaler with whatever helps to tell the wanted one from the forgotten one.
fn describe(hpa: &Hpa) -> String {
    let owner = hpa.metadata.owner_references.first();
    let owner = owner.map(|owner| format!(" of {} {}", owner.kind, owner.name));
    let manager = hpa.metadata.labels.get("app.kubernetes.io/managed-by");
    let manager = manager.and_then(|name| Some(format!(" managed by {}", name.as_str()?)));
    let origin = hpa.origin.as_ref().map(|origin| format!(" in {}", origin.file));
    let created = || format!(" from {}", hpa.autoscaler.created.strftime("%F"));
    let is_variable = hpa.variables.iter().any(|pointer| pointer.contains("Replica"));
    let range =
        if is_variable { String::new() } else { format!(" ({}..{})", hpa.min(), hpa.max()) };
    format!("{}{range}{}", hpa.title(), origin.or(owner).or(manager).unwrap_or_else(created))
}
