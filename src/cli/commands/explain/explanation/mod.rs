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
use crate::cli::objects::hpa::{Direction, Hpa};
use crate::cli::objects::last_write::LastWrite;
use crate::cli::objects::pods::{Pod, WarmUp};
use crate::cli::objects::readiness::Readiness;
use crate::cli::objects::workload::Workload;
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
    #[serde(flatten)]
    pub autoscaler: Option<AutoscalerSummary>,
    pub target: String,
    /// Absent if it could not be read.
    pub current_replicas: Option<i32>,
    /// Absent if nothing shows how many there are.
    pub pods: Option<Readiness>,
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

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AutoscalerSummary {
    pub hpa: String,
    /// `HPA` or `ScaledObject`: what `hpa` names.
    pub autoscaler_kind: &'static str,
    pub min_replicas: i32,
    pub max_replicas: i32,
}

impl Observed<'_> {
    fn state(&self) -> WorkloadState<'_> {
        let (current, status_replicas) = self.counts.unwrap_or_default();
        let tolerance = Tolerance {
            down: self.hpa.tolerance(Direction::Down).unwrap_or(self.flags.tolerance),
            up: self.hpa.tolerance(Direction::Up).unwrap_or(self.flags.tolerance),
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

    fn readiness(&self) -> Option<Readiness> {
        let pods: Vec<_> = self.pods.iter().collect();
        let readiness = Readiness::of(self.autoscaled.workload()?, &pods)?;
        Some(Readiness { wanted: self.replicas()?, ..readiness })
    }

    fn last_write(&self) -> Option<LastWrite> {
        // The HPA takes a write that a floor has raised for its own, and so would get the credit.
        let freeze = decision::freeze_in_force(self);
        if let Some(freeze) = freeze.filter(|freeze| Some(freeze.replicas) == self.replicas()) {
            return Some(LastWrite::Freeze { at_least: freeze.is_floor, by: freeze.by.clone() });
        }
        let (hpa, writers) = (self.hpa, &self.autoscaled.workload()?.writers);
        let scaled = hpa.status.last_scale_time;
        LastWrite::find(self.replicas()?, writers, Some(&hpa.autoscaler), scaled, &self.history)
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
        autoscaler: Some(AutoscalerSummary {
            hpa: hpa.name().to_owned(),
            autoscaler_kind: hpa.autoscaler.kind.noun(),
            min_replicas: hpa.min(),
            max_replicas: hpa.max(),
        }),
        target: text::object(&hpa.target().kind, &hpa.target().name),
        current_replicas: observed.replicas(),
        pods: observed.readiness(),
        desired_replicas,
        outlook,
        mode: observed.coverage.mode,
        unguarded_because: observed.coverage.guard_state.obstacle(),
        last_write: observed.last_write(),
        assumptions: if is_computed { assumptions(&observed) } else { Vec::new() },
        metrics,
        steps,
        recent_writes: observed.history.into_iter().take(RECENT_RUNS).collect(),
        findings: observed.findings,
    }
}

/// For a workload that no autoscaler targets. `history` is newest first.
pub fn without_autoscaler(
    workload: &Workload,
    history: Vec<Run>,
    findings: Vec<Finding>,
) -> Explanation {
    let (reference, replicas) = (&workload.reference, workload.replicas);
    let last_write = |count| LastWrite::find(count, &workload.writers, None, None, &history);
    let step = match &workload.parking {
        Some(parking) => format!("It is at 0 on purpose: {}.", parking.cause()),
        None => "With no autoscaler, the count stays until someone writes another.".to_owned(),
    };
    Explanation {
        namespace: reference.namespace.to_string(),
        autoscaler: None,
        target: text::object(&reference.kind, &reference.name),
        current_replicas: replicas,
        pods: Readiness::of(workload, &[]),
        desired_replicas: replicas,
        outlook: Outlook::NoAutoscaler,
        mode: None,
        unguarded_because: Some("it has no autoscaler"),
        last_write: replicas.and_then(last_write),
        assumptions: Vec::new(),
        metrics: Vec::new(),
        steps: vec![step],
        recent_writes: history.into_iter().take(RECENT_RUNS).collect(),
        findings,
    }
}

fn assumptions(&Observed { hpa, flags, minor_version, .. }: &Observed) -> Vec<String> {
    let ControllerFlags { tolerance, downscale_window, warm_up } = flags;
    let behavior = hpa.spec.behavior.clone().unwrap_or_default();
    let mut assumed = vec![match minor_version {
        Some(minor) => format!("the arithmetic of Kubernetes 1.{minor}, the API server's version"),
        None => "the arithmetic of the newest Kubernetes".to_owned(),
    }];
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
