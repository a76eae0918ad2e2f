//! Cases that the cluster tests also put to the real controller.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::constraints::Constraints;
use super::proposal::{Calculation, Reading, Tolerance, WorkloadState};
use crate::cli::checks::fixtures::*;
use crate::cli::objects::Quantity;
use crate::cli::objects::pods::{Pod, Sample, WarmUp};

/// The figure and the count that it proposes.
fn propose(metric: &Value, current: i32, pods: &[Pod], reading: &Reading) -> (i128, i32) {
    propose_in(None, metric, current, pods, reading)
}

fn propose_in(
    minor_version: Option<u32>,
    metric: &Value,
    current: i32,
    pods: &[Pod],
    reading: &Reading,
) -> (i128, i32) {
    let warm_up = WarmUp {
        initialization: SignedDuration::from_mins(5),
        readiness_delay: SignedDuration::from_secs(30),
    };
    let tolerance = Tolerance { down: 0.1, up: 0.1, by_distance: false };
    let state = WorkloadState {
        current,
        status_replicas: current,
        pods,
        tolerance,
        warm_up,
        minor_version,
        now: now(),
    };
    let hpa = hpa(&json!({"spec": {"metrics": [metric]}}));
    let calculation = Calculation::new(&hpa.spec.metrics[0], reading, state).unwrap();
    (calculation.figure(), calculation.propose(&|_| String::new()).count)
}

#[test]
fn a_utilization_proposes_what_the_controller_does() {
    // Each pod's millicores; `u` is never ready, `-` has no sample, `p` is pending, `f` failed.
    for (current, usage, target, expected) in [
        (3, "300 500 700", 30, (50, 5)),
        (3, "300u 500 700", 30, (60, 4)),
        (3, "400 500u 700u", 30, (40, 3)),
        (2, "500 700 f f", 30, (60, 4)),
        (5, "100 300 500 250 250", 50, (28, 3)),
        (5, "100 p p p p", 50, (10, 1)),
        (4, "4000 9500 3000 7000", 100, (587, 24)),
        (2, "1900 -", 100, (190, 2)),
        (2, "600 -", 100, (60, 2)),
        (1, "559", 50, (55, 1)),
        (1, "560", 50, (56, 2)),
        (25, &"140 ".repeat(25), 50, (14, 8)),
    ] {
        let (mut pods, mut samples) = (Vec::new(), std::collections::HashMap::new());
        for (number, word) in usage.split_whitespace().enumerate() {
            let change = match word.chars().last() {
                Some('u') => never_ready(),
                Some('p') => json!({"status": {"phase": "Pending"}}),
                Some('f') => json!({"status": {"phase": "Failed"}}),
                _ => json!({}),
            };
            pods.push(pod("web", number, &change));
            if let Ok(millicores) = word.trim_end_matches('u').parse() {
                let (value, window) = (Quantity(millicores), SignedDuration::from_secs(30));
                samples.insert(format!("web-{number}"), Sample { value, taken: now(), window });
            }
        }
        let proposed =
            propose(&utilization("cpu", target), current, &pods, &Reading::PerPod(samples));
        assert_eq!(proposed, expected, "{usage}");
    }
}

#[test]
fn from_1_38_a_succeeded_pod_and_a_pods_overhead_are_left_out() {
    let (taken, window) = (now(), SignedDuration::from_secs(30));
    let using = |millicores| {
        let sample = Sample { value: Quantity(millicores), taken, window };
        Reading::PerPod([0, 1].map(|number| (format!("web-{number}"), sample)).into())
    };
    let both = |change: Value| vec![pod("web", 0, &change), pod("web", 1, &change)];
    let succeeded = pod("web", 2, &json!({"status": {"phase": "Succeeded"}}));
    let overhead = json!({"spec": {"overhead": {"cpu": "1"}}});
    let own_request = json!({"spec": {"resources": {"requests": {"cpu": "1"}}}});
    for (pods, usage, before, after) in [
        ([both(json!({})), vec![succeeded]].concat(), 200, (20, 2), (20, 1)),
        (both(merged(overhead.clone(), &own_request)), 1000, (50, 2), (100, 4)),
        (both(overhead), 1000, (100, 4), (100, 4)),
    ] {
        let proposed = [Some(37), Some(38), None]
            .map(|minor| propose_in(minor, &utilization("cpu", 50), 2, &pods, &using(usage)));
        assert_eq!(proposed, [before, after, after]);
    }
}

#[test]
fn a_total_is_multiplied_by_the_ready_pods_or_divided_by_the_target() {
    for (target, current, ready, total, expected) in [
        (json!({"value": 15}), 3, 3, 20_000, 4),
        (json!({"value": 10}), 3, 1, 50_000, 5),
        (json!({"value": 6}), 2, 0, 60_000, 0),
        (json!({"value": 6}), 0, 0, 60_000, 10),
        (json!({"averageValue": "2150m"}), 3, 3, 8600, 4),
        (json!({"averageValue": "2867m"}), 5, 5, 8600, 3),
        (json!({"averageValue": "2900m"}), 3, 3, 8600, 3),
    ] {
        let state = |number| if number < ready { json!({}) } else { never_ready() };
        let pods: Vec<_> = (0..current).map(|number| pod("web", number, &state(number))).collect();
        let (current, reading) = (current.try_into().unwrap(), Reading::Total(Quantity(total)));
        assert_eq!(propose(&external(&target), current, &pods, &reading).1, expected, "{target}");
    }
}

#[test]
fn a_step_is_limited_by_the_range_and_by_the_rate() {
    let policy = |unit, value| json!({"type": unit, "value": value, "periodSeconds": 60});
    let two = json!([policy("Pods", 1), policy("Percent", 50)]);
    for (behavior, current, proposal, expected) in [
        (Value::Null, 1, 20, 4),
        (Value::Null, 3, 20, 6),
        (Value::Null, 20, 50, 30),
        (Value::Null, 5, 0, 1),
        (json!({}), 1, 20, 5),
        (json!({}), 3, 20, 7),
        (json!({"scaleUp": {"policies": two}}), 9, 20, 14),
        (json!({"scaleUp": {"policies": two, "selectPolicy": "Min"}}), 9, 20, 10),
        (json!({"scaleDown": {"policies": two}}), 9, 1, 4),
        (json!({"scaleDown": {"selectPolicy": "Disabled"}}), 9, 1, 9),
    ] {
        let hpa = &hpa(&json!({"spec": {"maxReplicas": 30, "behavior": behavior}}));
        let constraints =
            Constraints { hpa, current, downscale_window: Duration::ZERO, now: now(), doubt: None };
        assert_eq!(
            constraints.apply(proposal, &mut Vec::new()).next,
            expected,
            "{behavior} {current}"
        );
    }
}
