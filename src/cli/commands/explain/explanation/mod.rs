//! Follows one pass of the controller over an HPA, and says what it does at each step.

mod decision;
mod metric;
#[cfg(test)]
mod tests;

use std::time::Duration;

use humantime::format_duration;
use jiff::Timestamp;
use serde::Serialize;

pub use self::decision::Outlook;
pub use self::metric::{Figure, MetricReport};
use super::arithmetic::proposal::{Reading, Tolerance, WorkloadState};
use crate::cli::checks::{Finding, ScaledWorkload};
use crate::cli::coverage::Coverage;
use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::last_write::LastWrite;
use crate::cli::objects::pods::{Pod, WarmUp};
use crate::model::{Mode, Run};
use crate::text;

const RECENT_RUNS: usize = 3;

/// The flags of the controller manager, which no API shows.
#[derive(Clone, Copy, Debug)]
pub struct ControllerFlags {
    pub tolerance: f64,
    pub downscale_window: Duration,
    pub warm_up: WarmUp,
}

pub struct Observed<'a> {
    pub hpa: &'a Hpa,
    pub autoscaled: &'a ScaledWorkload,
    pub coverage: Coverage,
    /// The wanted and the present count in the target's `/scale`, if that could be read.
    pub counts: Option<(i32, i32)>,
    pub pods: &'a [Pod],
    /// One for each of the HPA's metrics.
    pub readings: Vec<Result<Reading, String>>,
    /// The user was refused something that the controller reads.
    pub is_partial: bool,
    pub flags: ControllerFlags,
    pub minor_version: Option<u32>,
    pub findings: Vec<Finding>,
    /// Newest first.
    pub history: Vec<Run>,
    pub now: Timestamp,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub hpa: String,
    /// `HPA` or `ScaledObject`: what `hpa` names.
    pub autoscaler_kind: &'static str,
    pub target: String,
    pub min_replicas: i32,
    pub max_replicas: i32,
    /// Absent if it could not be read.
    pub current_replicas: Option<i32>,
    /// What the controller makes of the count next; absent if that cannot be told.
    pub desired_replicas: Option<i32>,
    #[serde(skip)]
    pub outlook: Outlook,
    /// The guard's mode; absent where none is in force, or it could not be asked.
    pub mode: Option<Mode>,
    /// Why the guard does not cover the workload.
    pub unguarded_because: Option<&'static str>,
    pub last_write: Option<LastWrite>,
    pub metrics: Vec<MetricReport>,
    pub steps: Vec<String>,
    pub assumptions: Vec<String>,
    pub recent_writes: Vec<Run>,
    pub findings: Vec<Finding>,
}

impl Observed<'_> {
    fn state(&self) -> WorkloadState<'_> {
        let (current, status_replicas) = self.counts.unwrap_or_default();
        let behavior = self.hpa.spec.behavior.clone().unwrap_or_default();
        let fraction =
            |amount: Quantity| f64::from(i32::try_from(amount.0).unwrap_or(i32::MAX)) * 0.001;
        let tolerance = Tolerance {
            down: behavior.scale_down.tolerance.map_or(self.flags.tolerance, fraction),
            up: behavior.scale_up.tolerance.map_or(self.flags.tolerance, fraction),
            by_distance: self.minor_version.is_some_and(|minor| minor < 33),
        };
        let (pods, warm_up, now) = (self.pods, self.flags.warm_up, self.now);
        let minor_version = self.minor_version;
        WorkloadState { current, status_replicas, pods, tolerance, warm_up, minor_version, now }
    }

    /// The count in the target's `/scale`, or else in the target itself.
    fn replicas(&self) -> Option<i32> {
        let listed = || self.autoscaled.workload()?.replicas;
        self.counts.map(|(replicas, _)| replicas).or_else(listed)
    }

    fn last_write(&self) -> Option<LastWrite> {
        let (hpa, writers) = (self.hpa, &self.autoscaled.workload()?.writers);
        let scaled = hpa.status.last_scale_time;
        LastWrite::find(self.replicas()?, writers, &hpa.autoscaler, scaled, &self.history)
    }
}

pub fn explain(observed: Observed) -> Explanation {
    let (hpa, state) = (observed.hpa, observed.state());
    let readings = hpa.spec.metrics.iter().zip(&observed.readings);
    let metrics: Vec<_> =
        readings.map(|(metric, reading)| metric::report(metric, reading, state)).collect();
    let mut steps = Vec::new();
    let (outlook, desired_replicas) = decision::decide(&observed, &metrics, &mut steps);
    let is_computed = metrics.iter().any(|metric| metric.proposal.is_some());
    Explanation {
        namespace: hpa.namespace().to_owned(),
        hpa: hpa.name().to_owned(),
        autoscaler_kind: hpa.autoscaler.kind.noun(),
        target: text::object(&hpa.target().kind, &hpa.target().name),
        min_replicas: hpa.min(),
        max_replicas: hpa.max(),
        current_replicas: observed.replicas(),
        desired_replicas,
        outlook,
        mode: observed.coverage.mode,
        unguarded_because: observed.coverage.guard_state.obstacle(),
        last_write: observed.last_write(),
        assumptions: if is_computed { assumptions(hpa, observed.flags) } else { Vec::new() },
        metrics,
        steps,
        recent_writes: observed.history.into_iter().take(RECENT_RUNS).collect(),
        findings: observed.findings,
    }
}

fn assumptions(hpa: &Hpa, flags: ControllerFlags) -> Vec<String> {
    let ControllerFlags { tolerance, downscale_window, warm_up } = flags;
    let behavior = hpa.spec.behavior.clone().unwrap_or_default();
    let mut assumed = Vec::new();
    if behavior.scale_up.tolerance.is_none() || behavior.scale_down.tolerance.is_none() {
        assumed.push(format!("a tolerance of {tolerance} (--tolerance)"));
    }
    if behavior.scale_down.stabilization_window_seconds.is_none() {
        let window = format_duration(downscale_window);
        assumed.push(format!("a scale-down window of {window} (--downscale-stabilization)"));
    }
    if hpa.spec.metrics.iter().any(|metric| metric.is_resource("cpu")) {
        let [initialization, delay] = [warm_up.initialization, warm_up.readiness_delay]
            .map(|span| format_duration(span.unsigned_abs()));
        assumed.push(format!(
            "that a pod is new for {initialization} (--cpu-initialization-period), and has {delay} \
             to get ready (--initial-readiness-delay)"
        ));
    }
    let memory = "no wait for earlier counts, unless the HPA's conditions report one";
    assumed.push(memory.to_owned());
    assumed
}
