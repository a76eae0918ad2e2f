//! What becomes of the count next, in the controller's order.

use std::collections::BTreeMap;

use super::{MetricReport, Observed};
use crate::cli::checks::Code;
use crate::cli::checks::suspect_targets::{OutOfReach, SuspectTarget};
use crate::cli::commands::explain::arithmetic::constraints::{Constraints, Course};
use crate::cli::objects::hpa::{Direction, Metric};
use crate::cli::objects::pods::Pod;
use crate::model::annotations::Freeze;
use crate::text::counted;

const PAUSED: &str = "autoscaling.keda.sh/paused";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";

/// Who is in charge of the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// The arithmetic gives the next count, which may be only a step towards this one.
    Decided {
        goal: i32,
    },
    /// The autoscaler wants only this many, and a floor gives the next count.
    Floor {
        goal: i32,
    },
    TargetNotFound,
    CannotScale,
    Frozen {
        at: i32,
    },
    Paused,
    Parked,
    NoAutoscaler,
    /// A ScaledObject that KEDA has made no HPA for.
    NoHpa,
    /// Something that bears on it could not be read.
    Unknown,
}

/// Adds a step for each thing that bears on the count.
pub fn decide(
    observed: &Observed,
    metrics: &[MetricReport],
    steps: &mut Vec<String>,
) -> (Outlook, Option<i32>) {
    if let Some((outlook, count, step)) = standstill(observed) {
        steps.push(step);
        return (outlook, count);
    }
    let Course { next, goal } = match without_metrics(observed) {
        Some((count, step)) => {
            steps.push(step);
            Course::straight_to(count)
        }
        None => by_metrics(observed, metrics, steps),
    };
    let floor = freeze_in_force(observed);
    steps.extend(floor.map(|floor| floor_step(floor.replicas, goal, observed.hpa.max())));
    let least = floor.map_or(0, |floor| floor.replicas);
    steps.extend(way_up(observed));
    if has_finding(observed, Code::CannotScale) {
        steps.push("But the controller reports that it cannot scale the workload.".to_owned());
        return (Outlook::CannotScale, observed.replicas());
    }
    if goal < least && next <= least {
        return (Outlook::Floor { goal }, Some(least));
    }
    (Outlook::Decided { goal: goal.max(least) }, Some(next.max(least)))
}

pub fn freeze_in_force<'a>(observed: &'a Observed) -> Option<&'a Freeze> {
    let Observed { coverage, now, .. } = observed;
    coverage.autoscalers.freeze(*now).filter(|_| coverage.freeze_obstacle().is_none())
}

fn floor_step(floor: i32, count: i32, max: i32) -> String {
    if floor > max {
        format!(
            "But it has a floor of {floor}, above its maximum, so the guard keeps it at {floor}."
        )
    } else if floor > count {
        format!("But it has a floor of {floor}, so the guard lets it go no lower.")
    } else {
        format!("It has a floor of {floor}, which the guard would not let it go below.")
    }
}

/// How to add pods where the autoscaler cannot.
fn way_up(observed: &Observed) -> Option<String> {
    let set = &observed.coverage.autoscalers;
    let max = set.range().max;
    (observed.coverage.is_enforced() && set.is_blind() && observed.state().current < max).then(
        || format!("While the autoscaler cannot add pods, a deploy may add them, up to {max}."),
    )
}

fn has_finding(observed: &Observed, code: Code) -> bool {
    observed.findings.iter().any(|finding| finding.code == code)
}

/// Whatever keeps the controller's arithmetic from mattering, or from being known.
fn standstill(observed: &Observed) -> Option<(Outlook, Option<i32>, String)> {
    let Observed { hpa, autoscaled, .. } = observed;
    let current = observed.replicas();
    if autoscaled.lacks_target() {
        let step = "It cannot find its target, so it reads no count and scales nothing.";
        return Some((Outlook::TargetNotFound, None, step.to_owned()));
    }
    if autoscaled.lacks_count() {
        let step = "Its target's count is not set, so the controller has nothing to start from.";
        return Some((Outlook::CannotScale, None, step.to_owned()));
    }
    if let Some(freeze) = freeze_in_force(observed).filter(|freeze| !freeze.is_floor) {
        let step =
            format!("It is frozen at {}, so the guard refuses any other count.", freeze.replicas);
        return Some((Outlook::Frozen { at: freeze.replicas }, current, step));
    }
    // Flagger and the downscalers pause a ScaledObject, and resume it themselves.
    if let Some(parking) = autoscaled.parking() {
        let step = format!("It is at 0 on purpose: {}.", parking.cause());
        return Some((Outlook::Parked, current, step));
    }
    if let Some(paused) = autoscaled.all().find(|one| one.autoscaler.paused) {
        let count = paused.metadata.annotations.get(PAUSED_REPLICAS);
        let at = count.and_then(|count| Some(format!(" at {}", count.as_str()?)));
        let keys = [(PAUSED, paused.is_annotated(PAUSED)), (PAUSED_REPLICAS, count.is_some())];
        let keys: Vec<_> = keys.iter().filter_map(|&(key, is_set)| is_set.then_some(key)).collect();
        let step = format!(
            "{} is paused{}, so no metric moves the count. To resume, remove {} from its \
             annotations.",
            paused.title(),
            at.unwrap_or_default(),
            keys.join(" and ")
        );
        return Some((Outlook::Paused, current, step));
    }
    if hpa.is_scaled_object() {
        let step = "KEDA has made no HPA for it, so nothing scales it above its minimum.";
        return Some((Outlook::NoHpa, None, step.to_owned()));
    }
    observed.is_partial.then(|| {
        let wanted = Some(hpa.status.desired_replicas).filter(|_| hpa.reports("ValidMetricFound"));
        let verdict = wanted.map_or("reports no count".to_owned(), |n| format!("last wanted {n}"));
        (
            Outlook::Unknown,
            wanted,
            format!("Not every input could be read. The controller {verdict}."),
        )
    })
}

fn without_metrics(observed: &Observed) -> Option<(i32, String)> {
    let (hpa, current) = (observed.hpa, observed.state().current);
    let out_of_range = |side, count| {
        format!("{current} is {side}, so the controller sets {count} whatever the metrics say.")
    };
    let is_shared = [Code::DuplicateHpa, Code::OverlappingPods]
        .into_iter()
        .any(|code| has_finding(observed, code));
    Some(if current == 0 && !hpa.autoscaler.holds_zero {
        (0, at_zero(observed))
    } else if current > hpa.max() {
        (hpa.max(), out_of_range("above the maximum", hpa.max()))
    } else if current < hpa.min() {
        (hpa.min(), out_of_range("below the minimum", hpa.min()))
    } else if is_shared && !observed.pods.is_empty() {
        let step =
            "Another HPA selects the same pods, so the controller does not scale on metrics.";
        (current, step.to_owned())
    } else {
        return None;
    })
}

/// At a zero that the HPA will not leave.
fn at_zero(observed: &Observed) -> String {
    let Observed { hpa, autoscaled, .. } = observed;
    if !autoscaled.autoscalers.is_kedas() {
        let rule = if hpa.min() == 0 { "a 0 that it did not set itself" } else { "0" };
        return format!("An HPA switches itself off at {rule}, until someone starts the workload.");
    }
    let pause = Direction::Up.kedas_pause();
    if autoscaled.scaled_object().unwrap_or(hpa).is_annotated(pause) {
        return format!("KEDA leaves it at 0 while its ScaledObject has {pause}.");
    }
    "The HPA is off at 0, and KEDA wakes it when a trigger fires.".to_owned()
}

fn by_metrics(observed: &Observed, reports: &[MetricReport], steps: &mut Vec<String>) -> Course {
    let (hpa, current, pods) = (observed.hpa, observed.state().current, observed.pods);
    let counts_pods = hpa.spec.metrics.iter().any(Metric::counts_pods);
    steps.extend(surplus_pods(observed, current).filter(|_| counts_pods));

    let proposals = reports.iter().zip(&hpa.spec.metrics);
    let proposals = proposals.filter_map(|(report, metric)| Some((report.proposal?, metric)));
    let best = proposals.rev().max_by_key(|(proposal, _)| *proposal);
    let is_none_ready = counts_pods
        && !pods.is_empty()
        && !pods.iter().any(Pod::is_ready)
        && best.is_none_or(|(proposal, _)| proposal == 0);
    if is_none_ready {
        steps.push("No pod is ready, so the HPA cannot scale up.".to_owned());
    }
    let Some((proposal, metric)) = best else {
        steps.push(format!("No metric can be computed, so it stays at {current}."));
        return Course::straight_to(current);
    };
    let asks = format!("{} asks for {proposal}", metric.name);
    if proposal < current && reports.iter().any(|report| report.error.is_some()) {
        steps.push(format!(
            "{asks}, but the controller never scales down while another metric fails."
        ));
        return Course::straight_to(current);
    }
    steps.push(
        asks + if reports.len() > 1 {
            ", and the metric that asks for the most wins."
        } else {
            "."
        },
    );

    let direction = Direction::of(current, proposal);
    if proposal != current && hpa.has_disabled(direction) {
        let cause = observed.autoscaled.why_disabled(direction);
        steps.push(format!("It stays at {current}, because {cause}."));
    }

    let doubt = SuspectTarget::about(metric).filter(|_| proposal > current);
    let doubt = doubt.map(|doubt| doubt.cause(&metric.name));
    let doubt = doubt.or_else(|| is_none_ready.then(|| "no pod is ready".to_owned()));
    let short = observed.readiness().filter(|readiness| readiness.is_short());
    let doubt = doubt.or(short.map(|short| format!("it {}", short.predicate())));
    let capped = out_of_reach(observed).filter(|_| proposal <= current);
    steps.extend(capped.iter().map(|cause| format!("But {cause}, however busy the pods are.")));
    let doubt = doubt.or(capped.map(|_| "that target hides the load".to_owned()));
    let floor =
        freeze_in_force(observed).filter(|it| (proposal..=it.replicas).contains(&hpa.min()));
    let doubt = doubt.or(floor.map(|_| "it has a floor".to_owned()));
    let (downscale_window, now) = (observed.flags.downscale_window, observed.now);
    Constraints { hpa, current, downscale_window, now, doubt }.apply(proposal, steps)
}

/// Why one of the metrics never asks for more pods, if that is so.
fn out_of_reach(observed: &Observed) -> Option<String> {
    let (hpa, workload) = (observed.hpa, observed.autoscaled.workload()?);
    let pods: Vec<_> = observed.pods.iter().collect();
    let mut metrics = hpa.spec.metrics.iter();
    Some(metrics.find_map(|metric| OutOfReach::of(hpa, metric, workload, &pods))?.cause)
}

/// Why the arithmetic has more pods in it than the workload has replicas.
fn surplus_pods(observed: &Observed, replicas: i32) -> Option<String> {
    let state = observed.state();
    let running = || observed.pods.iter().filter(|pod| !state.ignores(pod));
    let total = running().count();
    let workload = observed.autoscaled.workload().filter(|workload| workload.has_known_pods());
    let mut others: BTreeMap<_, usize> = BTreeMap::new();
    for owner in running().map(|pod| pod.owner()) {
        if workload.is_some_and(|own| own.as_owner() != owner && !own.takes_over(owner)) {
            *others.entry(owner).or_default() += 1;
        }
    }
    let selects = format!("The selector matches {}", counted(total, "pod", "pods"));
    if others.is_empty() {
        let is_more = usize::try_from(replicas).is_ok_and(|replicas| total > replicas);
        return is_more.then(|| {
            format!("{selects} for {replicas} replicas, as in a rollout, and all of them count.")
        });
    }
    let shares = others.iter().take(4).map(|(owner, pods)| format!("{pods} of {owner}"));
    let shares = shares.collect::<Vec<_>>().join(", ");
    Some(format!("{selects}, among them {shares}; the controller counts them as its own."))
}
