//! Autoscalers that can add no pods, and pods that are wanted and do not run.

use jiff::Timestamp;
use serde_json::json;

use super::Severity::{Info, Warning};
use super::fixes::{change_spec, on_hpa};
use super::suspect_targets::{SuspectTarget, suspect};
use super::{Code, Finding, ScaledWorkload, controller};
use crate::cli::objects::hpa::{Direction, Hpa};
use crate::cli::objects::pods::Pod;
use crate::cli::objects::readiness::{Obstacle, Readiness};
use crate::cli::objects::workload::Workload;
use crate::text;

/// Pods that are merely starting are reported only where they put a higher maximum in doubt.
pub fn pods_not_running(
    autoscaled: &ScaledWorkload,
    workload: &Workload,
    pods: &[&Pod],
    now: Timestamp,
) -> Option<Finding> {
    let readiness = Readiness::of(workload, pods).filter(|readiness| readiness.is_short())?;
    let Obstacle { cause, pod, is_lasting } = readiness.obstacle(workload, pods, now);
    let wants_more = full(autoscaled, workload).is_some_and(|hpa| hpa.reports("TooManyReplicas"));
    let is_reported =
        autoscaled.scaling().any(|hpa| controller::no_ready_pods(hpa, autoscaled, pods).is_some());
    if !wants_more && (!is_lasting || is_reported) {
        return None;
    }
    let (reference, hpa) = (&workload.reference, autoscaled.first());
    let command = pod.map_or_else(
        || reference.kubectl("describe"),
        |pod| text::kubectl("describe", hpa.namespace(), &text::object("pod", &pod.metadata.name)),
    );
    let message = format!("{} {}, and {cause}", workload.title(), readiness.predicate());
    let fix = format!("{command}  # mend what it shows before you ask for more pods");
    Some(Finding::on(hpa, Code::PodsNotRunning, Warning, message, fix))
}

/// The autoscaler with the highest maximum, if the workload is there.
fn full<'a>(autoscaled: &'a ScaledWorkload, workload: &Workload) -> Option<&'a Hpa> {
    let range = autoscaled.autoscalers.range();
    let widest = autoscaled.scaling().find(|hpa| hpa.max() == range.max);
    (workload.replicas >= Some(range.max) && range.min < range.max)
        .then(|| widest.unwrap_or(autoscaled.first()))
}

pub fn check(autoscaled: &ScaledWorkload, workload: &Workload, pods: &[&Pod]) -> Vec<Finding> {
    if autoscaled.autoscalers.is_paused() {
        return Vec::new();
    }
    // A higher maximum would change nothing.
    if let Some(disabled) = autoscaled.scaling().find(|hpa| hpa.has_disabled(Direction::Up)) {
        return vec![scale_up_disabled(autoscaled, disabled)];
    }
    let full = full(autoscaled, workload);
    full.map(|hpa| at_maximum(autoscaled, hpa, Readiness::of(workload, pods))).unwrap_or_default()
}

fn scale_up_disabled(autoscaled: &ScaledWorkload, hpa: &Hpa) -> Finding {
    let message = format!("it never adds pods, because {}", autoscaled.why_disabled(Direction::Up));
    let behavior = json!({"behavior": {"scaleUp": {"selectPolicy": "Max"}}});
    let pause = Direction::Up.kedas_pause();
    let fix = match autoscaled.scaled_object() {
        Some(keda) if keda.is_annotated(pause) => format!("{} {pause}-", on_hpa("annotate", keda)),
        Some(keda) => {
            change_spec(keda, &json!({"advanced": {"horizontalPodAutoscalerConfig": behavior}}))
        }
        None if hpa.autoscaler.keda => "# change that in its ScaledObject".to_owned(),
        None => change_spec(hpa, &behavior),
    };
    Finding::on(hpa, Code::ScaleUpDisabled, Warning, message, fix)
}

fn at_maximum(
    autoscaled: &ScaledWorkload,
    hpa: &Hpa,
    readiness: Option<Readiness>,
) -> Vec<Finding> {
    let finding = |severity, wish: &str, fix: &str| {
        let message = format!("it is at its maximum of {}, and {wish}", hpa.max());
        Finding::on(hpa, Code::AtMaximum, severity, message, fix)
    };
    if !hpa.reports("TooManyReplicas") {
        return vec![finding(
            Info,
            "it has no room if the load grows",
            "# none, while that is enough",
        )];
    }
    let doubts: Option<Vec<_>> = hpa
        .metrics_above_target()
        .map(|(index, metric)| Some((index, metric, SuspectTarget::about(metric)?)))
        .collect();
    let Some(doubts) = doubts.filter(|doubts| !doubts.is_empty()) else {
        let fix = match readiness.map(Readiness::is_short) {
            Some(false) => raise(autoscaled, hpa),
            Some(true) => "# see pods-not-running: it lacks pods that it already wants".to_owned(),
            None => format!(
                "# if all of its pods run, which nothing here shows: {}",
                raise(autoscaled, hpa).trim_start_matches("# ")
            ),
        };
        return vec![finding(Warning, "its metrics ask for more", &fix)];
    };
    let fix = "# see suspect-target: more pods may not satisfy it";
    let unreported =
        doubts.iter().filter(|(.., doubt)| !matches!(doubt, SuspectTarget::MemoryWithoutUnit(_)));
    unreported
        .map(|(index, metric, doubt)| {
            suspect(hpa, *index, &doubt.cause(&metric.name), &doubt.advice())
        })
        .chain([finding(Warning, "its metrics ask for more", fix)])
        .collect()
}

/// KEDA would undo a change to its HPA.
fn raise(autoscaled: &ScaledWorkload, hpa: &Hpa) -> String {
    let doubled = hpa.max().saturating_mul(2);
    if !hpa.autoscaler.keda {
        return change_spec(hpa, &json!({"maxReplicas": doubled}));
    }
    match autoscaled.scaled_object() {
        Some(scaled_object) => change_spec(scaled_object, &json!({"maxReplicaCount": doubled})),
        None => "# raise maxReplicaCount in its ScaledObject".to_owned(),
    }
}
