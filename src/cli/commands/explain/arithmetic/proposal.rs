//! The count that one metric asks for, by the arithmetic of the controller's replica calculator.
//!
//! The order of the float operations is the controller's, since it decides how a result rounds.
#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    reason = "the controller converts the same way"
)]

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;

use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::{Metric, MetricSource, MetricTarget};
use crate::cli::objects::pods::{Participation, Pod, Sample, WarmUp};
use crate::text;

/// What a metrics API answered.
#[derive(Debug)]
pub enum Reading {
    PerPod(HashMap<String, Sample>),
    Total(Quantity),
}

#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    pub down: f64,
    pub up: f64,
    /// Before 1.33 the test was `|1 - ratio| <= tolerance`, by which 1.1 is outside 0.1.
    pub by_distance: bool,
}

impl Tolerance {
    fn covers(self, ratio: f64) -> bool {
        if self.by_distance {
            (1.0 - ratio).abs() <= self.up
        } else {
            1.0 - self.down <= ratio && ratio <= 1.0 + self.up
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct WorkloadState<'a> {
    pub current: i32,
    pub status_replicas: i32,
    pub pods: &'a [Pod],
    pub tolerance: Tolerance,
    pub warm_up: WarmUp,
    /// The version of Kubernetes. If it is not known, the newest behaviour is assumed.
    pub minor_version: Option<u32>,
    pub now: Timestamp,
}

impl WorkloadState<'_> {
    fn is_at_least(&self, minor: u32) -> bool {
        self.minor_version.is_none_or(|own| own >= minor)
    }

    /// From 1.38 a pod that has succeeded is left out too, where it used to lack a measurement.
    pub fn ignores(&self, pod: &Pod) -> bool {
        pod.is_ignored() || (self.is_at_least(38) && pod.has_ended())
    }
}

/// Pods that the controller treats alike.
#[derive(Clone, Copy, Debug, Default)]
struct PodTotals {
    pods: i128,
    usage: i128,
    /// For a utilization, the sum of their requests. Otherwise 100 each, which gives a mean.
    weight: i128,
}

impl PodTotals {
    fn with(self, other: Self) -> Self {
        Self {
            pods: self.pods + other.pods,
            usage: self.usage + other.usage,
            weight: self.weight + other.weight,
        }
    }

    fn figure(self) -> i128 {
        self.usage * 100 / self.weight
    }
}

#[derive(Clone, Copy, Debug)]
enum Measurement {
    /// `missing.usage` is what those are taken to use on the way down. `strays` are samples of
    /// unknown pods.
    PerPod {
        counted: PodTotals,
        unready: PodTotals,
        missing: PodTotals,
        strays: PodTotals,
    },
    Value {
        total: i128,
        ready: i128,
    },
    Average {
        total: i128,
    },
}

/// A metric's figure and target are percents for a utilization, and otherwise thousandths.
#[derive(Debug)]
pub struct Calculation<'a> {
    state: WorkloadState<'a>,
    pub target: i128,
    measured: Measurement,
}

#[derive(Debug)]
pub struct Proposal {
    pub count: i32,
    /// The arithmetic, a step a line.
    pub steps: Vec<String>,
}

/// Writes a figure for people.
pub type FormatFigure<'a> = &'a dyn Fn(i128) -> String;

impl<'a> Calculation<'a> {
    pub fn new(metric: &Metric, reading: &Reading, state: WorkloadState<'a>) -> Result<Self> {
        let target = match metric.target {
            MetricTarget::Utilization(percent) => percent.into(),
            MetricTarget::Average(amount) | MetricTarget::Value(amount) => amount.0.into(),
        };
        ensure!(target > 0, "the target is not above zero");
        let measured = match (reading, metric.target) {
            (Reading::PerPod(samples), _) => group_pods(metric, target, samples, state)?,
            (Reading::Total(total), MetricTarget::Average(_)) => {
                Measurement::Average { total: total.0.into() }
            }
            (Reading::Total(total), _) => {
                ensure!(
                    state.current == 0 || !state.pods.is_empty(),
                    "the selector matches no pod"
                );
                Measurement::Value {
                    total: total.0.into(),
                    ready: state.pods.iter().filter(|pod| pod.is_ready()).count() as i128,
                }
            }
        };
        Ok(Self { state, target, measured })
    }

    /// The figure that the HPA's status shows.
    pub fn figure(&self) -> i128 {
        match self.measured {
            Measurement::PerPod { counted, .. } => counted.figure(),
            Measurement::Value { total, .. } => total,
            Measurement::Average { total } => {
                (total as f64 / f64::from(self.state.status_replicas.max(1))).ceil() as i128
            }
        }
    }

    /// The highest figure that proposes fewer replicas than now.
    pub fn scale_down_at(&self) -> Option<i128> {
        let first_to_hold =
            first_where(0, self.target, |figure| self.count_at(figure) >= self.state.current);
        Some(first_to_hold.unwrap_or(self.target) - 1).filter(|&figure| figure >= 0)
    }

    /// The lowest figure that proposes more.
    pub fn scale_up_at(&self) -> Option<i128> {
        let lowest = if self.state.current == 0 { 0 } else { self.target };
        first_where(lowest, self.target * 10_000, |figure| {
            self.count_at(figure) > self.state.current
        })
    }

    fn count_at(&self, figure: i128) -> i32 {
        let mut measured = self.measured;
        match &mut measured {
            Measurement::PerPod { counted, .. } => {
                counted.usage = (figure * counted.weight + 99) / 100;
            }
            Measurement::Value { total, .. } => *total = figure,
            Measurement::Average { total } => {
                *total = figure * i128::from(self.state.status_replicas.max(1));
            }
        }
        Self { measured, ..*self }.propose(&|_| String::new()).count
    }

    pub fn propose(&self, show: FormatFigure) -> Proposal {
        let WorkloadState { current, status_replicas, tolerance, .. } = self.state;
        let target = self.target as f64;
        let one_step = |count, step| Proposal { count, steps: vec![step] };
        match self.measured {
            Measurement::PerPod { counted, unready, missing, strays } => {
                let ratio = counted.figure() as f64 / target;
                if missing.pods == 0 && (unready.pods == 0 || ratio <= 1.0) {
                    let mut proposal = self.scale(counted.figure(), counted.pods, show);
                    if unready.pods > 0 {
                        let left_out = text::counted(
                            unready.pods,
                            "pod that is not ready",
                            "pods that are not ready",
                        );
                        proposal.steps.insert(0, format!("the controller leaves out {left_out}"));
                    }
                    return proposal;
                }
                self.second_pass(ratio, counted.with(strays), unready, missing, show)
            }
            Measurement::Value { total, .. } if current == 0 => {
                let count = (total as f64 / target).ceil() as i32;
                one_step(
                    count,
                    format!("from zero: ceil({} / {}) = {count}", show(total), show(self.target)),
                )
            }
            Measurement::Value { total, ready: 0 } => {
                let mut proposal = self.scale(total, 0, show);
                proposal.steps.insert(
                    0,
                    "the controller multiplies by the number of ready pods, and none is ready"
                        .to_owned(),
                );
                proposal
            }
            Measurement::Value { total, ready } => self.scale(total, ready, show),
            Measurement::Average { total } => {
                let ratio = total as f64 / (target * f64::from(status_replicas));
                if tolerance.covers(ratio) {
                    return one_step(status_replicas, self.within(ratio, status_replicas));
                }
                let count = (total as f64 / target).ceil() as i32;
                one_step(
                    count,
                    format!(
                        "ceil({} in all / {} per pod) = {count}",
                        show(total),
                        show(self.target)
                    ),
                )
            }
        }
    }

    fn within(&self, ratio: f64, count: i32) -> String {
        let Tolerance { down, up, .. } = self.state.tolerance;
        format!(
            "the metric is {ratio:.3} times its target, and the controller ignores {:.3} to \
             {:.3}, so the count stays at {count}",
            1.0 - down,
            1.0 + up
        )
    }

    fn scale(&self, figure: i128, pods: i128, show: FormatFigure) -> Proposal {
        let WorkloadState { current, tolerance, .. } = self.state;
        let ratio = figure as f64 / self.target as f64;
        let exact = ratio * pods as f64;
        let count = exact.ceil() as i32;
        // Enough digits to show why 7.000000000000001 becomes 8.
        let shown = if exact.fract() > 0.0 && exact.fract() < 0.005 {
            exact.to_string()
        } else {
            format!("{exact:.2}")
        };
        let mut steps = vec![format!(
            "ceil({pods} × {} / {}) = ceil({shown}) = {count}",
            show(figure),
            show(self.target)
        )];
        if !tolerance.covers(ratio) {
            return Proposal { count, steps };
        }
        steps.push(self.within(ratio, current));
        Proposal { count: current, steps }
    }

    /// Repeats the sum with the most cautious guess for the pods that have no usable sample.
    fn second_pass(
        &self,
        ratio: f64,
        mut all: PodTotals,
        unready: PodTotals,
        missing: PodTotals,
        show: FormatFigure,
    ) -> Proposal {
        let current = self.state.current;
        let mut steps = Vec::new();
        if ratio < 1.0 {
            all = all.with(missing);
            let guess = missing.usage * 100 / missing.weight.max(1);
            steps.push(format!(
                "{} no measurement, so the controller assumes {} before it scales down",
                text::counted(missing.pods, "pod has", "pods have"),
                show(guess)
            ));
        } else if ratio > 1.0 {
            let idle = PodTotals { usage: 0, ..missing.with(unready) };
            all = all.with(idle);
            steps.push(format!(
                "{} not ready or not measured, so the controller assumes no load there before it \
                 scales up",
                text::counted(idle.pods, "pod is", "pods are")
            ));
        }
        let second = self.scale(all.figure(), all.pods, show);
        steps.extend(second.steps);

        let new_ratio = all.figure() as f64 / self.target as f64;
        let has_crossed = (ratio < 1.0 && new_ratio > 1.0) || (ratio > 1.0 && new_ratio < 1.0);
        let is_contrary = (new_ratio < 1.0 && second.count > current)
            || (new_ratio > 1.0 && second.count < current);
        if second.count != current && (has_crossed || is_contrary) {
            steps.push(format!(
                "that assumption would reverse the direction, so the count stays at {current}"
            ));
            return Proposal { count: current, steps };
        }
        Proposal { count: second.count, steps }
    }
}

/// The first figure for which a test holds, if it holds for all that follow.
fn first_where(mut low: i128, mut high: i128, holds: impl Fn(i128) -> bool) -> Option<i128> {
    if !holds(high) {
        return None;
    }
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    Some(low)
}

fn group_pods(
    metric: &Metric,
    target: i128,
    samples: &HashMap<String, Sample>,
    state: WorkloadState,
) -> Result<Measurement> {
    ensure!(!state.pods.is_empty(), "the selector matches no pod");
    let (only, warm_up) = match &metric.source {
        MetricSource::Resource { container } => {
            (container.as_deref(), (metric.name == "cpu").then_some(state.warm_up))
        }
        _ => (None, None),
    };
    let is_utilization = matches!(metric.target, MetricTarget::Utilization(_));
    let [mut counted, mut unready, mut missing, mut strays] = [PodTotals::default(); 4];

    // Before 1.35, a pod without the container counted as one that requests nothing.
    let required = only.filter(|_| is_utilization && state.is_at_least(35));

    for pod in state.pods {
        if let Some(name) = required {
            let is_there = pod.spec.running().any(|container| container.name == name);
            ensure!(is_there, "pod {} has no container {name}", pod.metadata.name);
        }
        // Even an ignored pod must have the request.
        let weight = match pod.spec.request(&metric.name, only) {
            _ if !is_utilization => 100,
            Ok(request) if state.is_at_least(38) => i128::from(request),
            Ok(request) => i128::from(request) + i128::from(pod.spec.overhead(&metric.name, only)),
            Err(lacking) => {
                let container = lacking.first().map_or("", |container| &container.name);
                return Err(anyhow!(
                    "container {container} of pod {} has no {} request",
                    pod.metadata.name,
                    metric.name
                ));
            }
        };
        if state.ignores(pod) {
            continue;
        }
        let (group, usage) =
            match pod.participation(samples.get(&pod.metadata.name), warm_up, state.now) {
                Participation::Unready => (&mut unready, 0),
                Participation::Missing if is_utilization => {
                    (&mut missing, weight * target.max(100) / 100)
                }
                Participation::Missing => (&mut missing, target),
                Participation::Counted(usage) => (&mut counted, usage.0.into()),
            };
        *group = group.with(PodTotals { pods: 1, usage, weight });
    }
    // A stray sample is in a mean but not in a utilization, and is a pod only in the second pass.
    let known: HashSet<_> = state.pods.iter().map(|pod| &pod.metadata.name).collect();
    for (_, sample) in samples.iter().filter(|(name, _)| !known.contains(name)) {
        strays.pods += 1;
        if !is_utilization {
            counted =
                counted.with(PodTotals { pods: 0, usage: sample.value.0.into(), weight: 100 });
        }
    }
    ensure!(counted.pods > 0 || counted.weight > 0, "no ready pod has been measured");
    ensure!(counted.weight > 0, "the pods request 0 {}", metric.name);
    Ok(Measurement::PerPod { counted, unready, missing, strays })
}
