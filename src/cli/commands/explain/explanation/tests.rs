use jiff::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::cli::checks::fixtures::*;
use crate::cli::checks::{self, TargetLookup};
use crate::cli::coverage::Installation;
use crate::cli::objects::Quantity;

/// With an external metric at 60, and the target's `/scale` read if `replicas` is given.
fn explained(hpas: Vec<Hpa>, replicas: Option<i32>, pods: &[Pod], is_found: bool) -> Explanation {
    let mut inventory = inventory(replicas.unwrap_or(3), hpas, pods);
    if !is_found {
        inventory.autoscaled[0].target = TargetLookup::Unresolvable(None);
    }
    let autoscaled = &inventory.autoscaled[0];
    let warm_up =
        WarmUp { initialization: SignedDuration::ZERO, readiness_delay: SignedDuration::ZERO };
    explain(Observed {
        hpa: autoscaled.first(),
        autoscaled,
        coverage: Installation::default().coverage(&autoscaled.autoscalers),
        counts: replicas.map(|replicas| (replicas, replicas)),
        pods,
        readings: vec![Ok(Reading::Total(Quantity(60_000)))],
        is_partial: replicas.is_none(),
        flags: ControllerFlags { tolerance: 0.1, downscale_window: Duration::ZERO, warm_up },
        minor_version: None,
        findings: checks::check(&inventory, now()),
        history: Vec::new(),
        now: now(),
    })
}

fn aiming_at(target: &Value) -> Vec<Hpa> {
    vec![hpa(&json!({"spec": {"metrics": [external(target)]}}))]
}

#[test]
fn no_count_is_stated_that_was_not_read() {
    let paused = json!({"autoscaling.keda.sh/paused": "true"});
    for (autoscaler, replicas, is_found, expected) in [
        (hpa(&json!({})), None, false, (Outlook::TargetNotFound, None, None)),
        (hpa(&json!({})), None, true, (Outlook::Unknown, Some(3), None)),
        (scaled_object(&paused), Some(0), true, (Outlook::Paused, Some(0), Some(0))),
        (scaled_object(&json!({})), Some(2), true, (Outlook::NoHpa, Some(2), None)),
    ] {
        let found = explained(vec![autoscaler], replicas, &[], is_found);
        assert_eq!((found.outlook, found.current_replicas, found.desired_replicas), expected);
    }
}

#[test]
fn the_decision_names_the_real_cause() {
    let (by_value, by_average) = (json!({"value": 6}), json!({"averageValue": 6}));
    let [ready, unready] = [json!({}), never_ready()].map(|state| pod("web", 0, &state));
    let foreign = pod("worker", 0, &json!({}));
    for (target, pods, said, unsaid) in [
        (&by_average, vec![ready.clone()], "raise it", "may not help"),
        (&by_value, vec![ready.clone()], "multiplies the count on each sync", "raise it"),
        (&by_value, vec![unready], "No pod is ready, so the HPA cannot scale up", "lower it"),
        (&by_value, vec![ready, foreign], "2 pods, among them 1 of Deployment worker", "rollout"),
    ] {
        let steps = explained(aiming_at(target), Some(1), &pods, true).steps.join(" ");
        assert!(steps.contains(said) && !steps.contains(unsaid), "{steps}");
    }
}

#[test]
fn keda_is_known_by_its_label_too() {
    let labels = json!({"app.kubernetes.io/managed-by": "keda-operator"});
    let found = explained(vec![hpa(&json!({"metadata": {"labels": labels}}))], Some(0), &[], true);
    assert!(found.steps[0].contains("KEDA wakes it"), "{found:?}");
}

#[test]
fn advice_names_the_setting_that_stands_in_the_way() {
    let kedas = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}}});
    let off = |section: &str| json!({"behavior": {section: {"selectPolicy": "Disabled"}}});
    let [pause_in, pause_out] = [Direction::Down, Direction::Up].map(Direction::kedas_pause);
    // The metric is at 60, so a target of 6 asks for 10 pods and one of 60 for one.
    for (pause, replicas, target, spec, said) in [
        (None, 3, 6, off("scaleUp"), "because behavior.scaleUp.selectPolicy is Disabled"),
        (None, 3, 60, off("scaleDown"), "because behavior.scaleDown.selectPolicy is Disabled"),
        (
            Some(pause_out),
            3,
            6,
            off("scaleUp"),
            "ScaledObject has autoscaling.keda.sh/paused-scale-out",
        ),
        (
            Some(pause_in),
            3,
            60,
            off("scaleDown"),
            "ScaledObject has autoscaling.keda.sh/paused-scale-in",
        ),
        (Some(pause_out), 0, 6, off("scaleUp"), "KEDA leaves it at 0"),
        (Some("other"), 3, 6, off("scaleUp"), "its ScaledObject sets behavior.scaleUp"),
        (Some("other"), 3, 60, json!({"minReplicas": 2}), "minReplicaCount holds that at 2"),
        (Some("other"), 6, 6, json!({}), "maxReplicaCount caps that at 6"),
    ] {
        let spec = merged(spec, &json!({"metrics": [external(&json!({"averageValue": target}))]}));
        let change = json!({"spec": spec});
        let hpas = match pause {
            Some(key) => vec![hpa(&merged(change, &kedas)), scaled_object(&json!({key: "true"}))],
            None => vec![hpa(&change)],
        };
        let steps = explained(hpas, Some(replicas), &[], true).steps.join(" ");
        assert!(steps.contains(said), "{steps}");
        assert!(!steps.contains("minReplicas") && !steps.contains("maxReplicas"), "{steps}");
    }
}

#[test]
fn an_hpa_wakes_a_workload_only_from_its_own_zero() {
    for (status, desired, is_found) in [("True", 2, false), ("False", 0, true)] {
        let change = json!({
            "spec": {"minReplicas": 0, "metrics": [external(&json!({"value": 30}))]},
            "status": {"conditions": [{"type": "ScaledToZero", "status": status}]},
        });
        let found = explained(vec![hpa(&change)], Some(0), &[], true);
        assert_eq!((found.desired_replicas, !found.findings.is_empty()), (Some(desired), is_found));
        assert_eq!(found.steps[0].contains("a 0 that it did not set itself"), is_found);
    }
}
