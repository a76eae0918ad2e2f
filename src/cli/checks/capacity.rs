//! Autoscalers that can add no pods, and targets that keep them there.

use serde_json::json;

use super::Severity::{Info, Warning};
use super::fixes::{change_spec, on_hpa};
use super::{Code, Finding, ScaledWorkload};
use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::{Direction, Hpa, Metric, MetricTarget};
use crate::cli::objects::workload::Workload;

/// No container runs in less, and no pod is meant to average more.
const LEAST_MEMORY: Quantity = Quantity(1_000_000 * 1000);
const MOST_CPU: Quantity = Quantity(100 * 1000);

/// Why more pods may never bring a metric down to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SuspectTarget {
    MemoryWithoutUnit(Quantity),
    ValueTarget,
    IdleMemory,
}

impl SuspectTarget {
    pub fn about(metric: &Metric) -> Option<Self> {
        let is_memory = metric.is_resource("memory");
        match metric.target {
            MetricTarget::Average(bytes) if is_memory && bytes.0 < LEAST_MEMORY.0 => {
                Some(Self::MemoryWithoutUnit(bytes))
            }
            MetricTarget::Value(_) => Some(Self::ValueTarget),
            _ => is_memory.then_some(Self::IdleMemory),
        }
    }

    pub fn cause(self, metric: &str) -> String {
        match self {
            Self::MemoryWithoutUnit(amount) => format!(
                "the memory target {amount} is {} bytes, which every pod is above",
                amount.in_units()
            ),
            Self::ValueTarget => format!(
                "the Value target of {metric} multiplies the count on each sync, unless more pods \
                 lower the metric"
            ),
            Self::IdleMemory => "memory per pod may not fall with more pods, because many \
                                 programs use as much when idle"
                .to_owned(),
        }
    }

    fn advice(self) -> String {
        match self {
            Self::MemoryWithoutUnit(amount) => {
                let meant = if amount.0 % 1000 == 0 { amount.0 / 1000 } else { amount.0 };
                format!("# give the target a unit, such as {meant}Mi")
            }
            Self::ValueTarget => {
                "# if the figure is meant for each pod, make it an AverageValue target".to_owned()
            }
            Self::IdleMemory => "# if an idle pod is above the target, raise the memory request \
                                 or the target, or scale on another metric"
                .to_owned(),
        }
    }
}

fn suspect(hpa: &Hpa, index: usize, message: &str, advice: &str) -> Finding {
    let fix = match (&hpa.origin, hpa.autoscaler.keda) {
        (None, false) => format!("{}  {advice}", on_hpa("edit", hpa)),
        _ => advice.to_owned(),
    };
    Finding::on(hpa, Code::SuspectTarget, Warning, message, fix)
        .at_field(&hpa.metric_pointer(index))
}

/// Targets that lack a unit, and so are wrong whatever the load.
pub fn missing_units(hpa: &Hpa) -> impl Iterator<Item = Finding> {
    hpa.spec.metrics.iter().enumerate().filter_map(move |(index, metric)| {
        let pointer = hpa.metric_pointer(index) + "/";
        let (message, advice) = match (SuspectTarget::about(metric), metric.target) {
            (Some(doubt @ SuspectTarget::MemoryWithoutUnit(_)), _) => {
                (doubt.cause(&metric.name) + ", so it always asks for more", doubt.advice())
            }
            (_, MetricTarget::Average(cores))
                if metric.is_resource("cpu") && cores.0 >= MOST_CPU.0 =>
            {
                (
                    format!(
                        "the cpu target {cores} is {cores} cores a pod, so it never asks for more"
                    ),
                    format!("# give the target a unit, such as {cores}m"),
                )
            }
            _ => return None,
        };
        let is_variable = hpa.variables.iter().any(|variable| variable.starts_with(&pointer));
        (!is_variable).then(|| suspect(hpa, index, &message, &advice))
    })
}

pub fn check(autoscaled: &ScaledWorkload, workload: &Workload) -> Vec<Finding> {
    let (set, hpa) = (&autoscaled.autoscalers, autoscaled.first());
    let range = set.range();
    // A higher maximum would change nothing.
    if let Some(disabled) = autoscaled.scaling().find(|hpa| hpa.has_disabled(Direction::Up)) {
        return vec![scale_up_disabled(autoscaled, disabled)];
    }
    match workload.replicas {
        Some(replicas) if replicas >= range.max && range.min < range.max => {
            let widest = autoscaled.scaling().find(|hpa| hpa.max() == range.max);
            at_maximum(autoscaled, widest.unwrap_or(hpa))
        }
        _ => Vec::new(),
    }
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

fn at_maximum(autoscaled: &ScaledWorkload, hpa: &Hpa) -> Vec<Finding> {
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
        return vec![finding(Warning, "its metrics ask for more", &raise(autoscaled, hpa))];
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
