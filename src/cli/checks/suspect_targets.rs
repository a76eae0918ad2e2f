//! Targets that keep an autoscaler at one end of its range, whatever the load.

use super::Severity::Warning;
use super::fixes::on_hpa;
use super::{Code, Finding};
use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::{Direction, Hpa, Metric, MetricSource, MetricTarget};
use crate::cli::objects::pods::Pod;
use crate::cli::objects::workload::Workload;

/// No container runs in less, and no pod is meant to average more.
const LEAST_MEMORY: Quantity = Quantity(1_000_000 * 1000);
const MOST_CPU: Quantity = Quantity(100 * 1000);
/// The default of the controller's flag.
const USUAL_TOLERANCE: f64 = 0.1;
/// Each is compared with every container, and a file may have any number of both.
const MAX_METRICS: usize = 20;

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

    pub(super) fn advice(self) -> String {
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

pub(super) fn suspect(hpa: &Hpa, index: usize, message: &str, advice: &str) -> Finding {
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
        (!is_variable(hpa, index)).then(|| suspect(hpa, index, &message, &advice))
    })
}

fn is_variable(hpa: &Hpa, index: usize) -> bool {
    let pointer = hpa.metric_pointer(index) + "/";
    hpa.variables.iter().any(|variable| variable.starts_with(&pointer))
}

/// A metric that never asks for more pods, since the limits keep it too near its target or below.
pub struct OutOfReach {
    pub cause: String,
    /// A target that leaves room, as a manifest would give it.
    reachable: String,
}

impl OutOfReach {
    /// By the running pods, which may have more containers than the template, or else by that.
    #[expect(clippy::cast_precision_loss, reason = "the controller converts the same way")]
    pub fn of(hpa: &Hpa, metric: &Metric, workload: &Workload, pods: &[&Pod]) -> Option<Self> {
        let MetricSource::Resource { container } = &metric.source else { return None };
        let (resource, only) = (metric.name.as_str(), container.as_deref());
        let mut running: Vec<_> = pods.iter().copied().filter(|pod| !pod.is_ignored()).collect();
        if running.is_empty() {
            running.extend(workload.template.as_deref().filter(|_| !workload.has_variable_amounts));
        }
        let (target, is_percent) = match metric.target {
            MetricTarget::Utilization(percent) => (i64::from(percent), true),
            // That one lacks its unit, and has a finding of its own.
            MetricTarget::Average(cores) if resource == "cpu" && cores.0 >= MOST_CPU.0 => {
                return None;
            }
            MetricTarget::Average(amount) | MetricTarget::Value(amount) => (amount.0, false),
        };
        let ceiling_of = |pod: &&Pod| match pod.spec.limit(resource, only)? {
            limit if is_percent => {
                limit.saturating_mul(100).checked_div(pod.spec.request(resource, only).ok()?)
            }
            limit => Some(limit),
        };
        let ceilings: Option<Vec<_>> = running.iter().map(ceiling_of).collect();
        let ceiling = ceilings?.into_iter().max()?;
        let tolerance = hpa.tolerance(Direction::Up).unwrap_or(USUAL_TOLERANCE);
        if target <= 0 || ceiling as f64 / target as f64 > 1.0 + tolerance {
            return None;
        }

        let show = |figure: i64| match figure {
            _ if is_percent => format!("{figure}%"),
            _ if resource == "memory" => format!("{}Mi", figure / 1000 / (1 << 20)),
            _ => Quantity(figure).to_string(),
        };
        let effect = if ceiling < target {
            "is never reached".to_owned()
        } else {
            format!("is never passed by more than the tolerance of {:.0}%", tolerance * 100.0)
        };
        let cause = format!(
            "the {resource} limit is {}{}, so the target of {} {effect}",
            show(ceiling),
            if is_percent { " of the request" } else { "" },
            show(target)
        );
        #[expect(clippy::cast_possible_truncation, reason = "it is below the ceiling")]
        let reachable = (ceiling as f64 / (1.15 + tolerance)).round() as i64;
        Some(Self { cause, reachable: show(reachable) })
    }
}

pub fn out_of_reach(hpa: &Hpa, workload: &Workload, pods: &[&Pod]) -> Vec<Finding> {
    let has_variable_tolerance = hpa.variables.iter().any(|one| one.ends_with("/tolerance"));
    let metrics = hpa.spec.metrics.iter().enumerate().take(MAX_METRICS);
    let found = metrics.filter_map(|(index, metric)| {
        let OutOfReach { cause, reachable } = OutOfReach::of(hpa, metric, workload, pods)?;
        let message = format!("{cause}, and {} never asks for more pods", metric.name);
        let advice = format!("# lower the target to {reachable} or less, or raise the limit");
        let is_known = !has_variable_tolerance && !is_variable(hpa, index);
        is_known.then(|| suspect(hpa, index, &message, &advice))
    });
    found.collect()
}
