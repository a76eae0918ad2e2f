//! What a freeze should say, and where its end leaves a workload.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;

use crate::cli::coverage::Installation;
use crate::cli::objects::pods::Pod;
use crate::cli::objects::workload;
use crate::model::annotations::Freeze;
use crate::model::{AutoscalerKind, AutoscalerSet, WorkloadRef};
use crate::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    /// That of the freeze in force, if there is one.
    #[default]
    Unchanged,
    Never,
    At(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Count {
    #[default]
    Present,
    Exactly(i32),
    AtLeast(i32),
    AtLeastPresent,
}

#[derive(Clone, Debug, Default)]
pub struct FreezeRequest {
    pub count: Count,
    /// The command names its workloads.
    pub is_named: bool,
    pub expiry: Expiry,
    pub reason: Option<String>,
    pub by: Option<String>,
}

/// A workload's own pods that have not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodCount {
    pub replicas: i32,
    pub ready: usize,
    /// Starting, failing their probe, or shutting down.
    pub others: usize,
}

/// What `--wait` waits for.
#[derive(Clone, Copy, Debug)]
pub enum PodGoal {
    Exactly(i32),
    AtLeast(i32),
    /// As many ready pods as the workload has replicas by then.
    CurrentCount,
}

impl PodCount {
    pub fn of(workload: &WorkloadRef, replicas: i32, selected: &[Pod]) -> Self {
        let own =
            selected.iter().filter(|pod| !pod.has_ended() && workload::may_own(workload, pod));
        let ready = own.clone().filter(|pod| pod.is_ready() && !pod.is_ignored()).count();
        Self { replicas, ready, others: own.count() - ready }
    }

    pub fn meets(self, goal: PodGoal) -> bool {
        let ready = i32::try_from(self.ready).unwrap_or(i32::MAX);
        match goal {
            PodGoal::Exactly(count) => ready == count && self.others == 0,
            PodGoal::AtLeast(count) => ready >= count,
            PodGoal::CurrentCount => ready >= self.replicas,
        }
    }
}

impl std::fmt::Display for PodCount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ready = text::counted(self.ready, "ready pod", "ready pods");
        match (self.ready, self.others) {
            (0, 0) => f.write_str("no pods"),
            (_, 0) => f.write_str(&ready),
            (_, others) => write!(f, "{ready}, and {others} starting, unready or stopping"),
        }
    }
}

/// Why a freeze of the workload with these autoscalers would not hold, or not last.
pub fn obstacle(
    installation: &Installation,
    autoscalers: &AutoscalerSet,
    misses_scaled_objects: bool,
) -> Option<String> {
    let is_unlisted = autoscalers.is_kedas() && misses_scaled_objects;
    let is_listed = autoscalers.all().iter().any(|one| one.kind == AutoscalerKind::ScaledObject);
    let is_read = installation.reads_scaled_objects(&autoscalers.all().first()?.namespace);
    let obstacle = if (is_listed || is_unlisted) && !is_read {
        "this guard does not read ScaledObjects, and KEDA wipes a freeze from its HPA; set \
         watch.scaledObjects, or use autoscaling.keda.sh/paused-replicas"
    } else if is_unlisted {
        "it has to go on KEDA's ScaledObject, and ScaledObjects cannot be listed"
    } else {
        return installation.coverage(autoscalers).freeze_obstacle();
    };
    Some(obstacle.to_owned())
}

/// Why nothing will start the workload when this freeze runs out, if it is a stop that will.
pub fn stays_stopped(
    freeze: &Freeze,
    autoscalers: &AutoscalerSet,
    follows_up: bool,
) -> Option<&'static str> {
    let cause = match freeze.from {
        _ if autoscalers.is_paused() => "its ScaledObject is paused",
        _ if autoscalers.holds_zero() => return None,
        None | Some(0) => "nothing shows that it ran before",
        _ if !follows_up => "the guard's follow-ups are off; hpa-guard unfreeze starts it",
        _ => return None,
    };
    (freeze.is_stop() && freeze.until.is_some()).then_some(cause)
}

impl FreezeRequest {
    pub fn plan(&self, live: i32, earlier: Option<&Freeze>, now: Timestamp) -> Freeze {
        let in_force = earlier.filter(|earlier| earlier.holds_at(now));
        // A freeze at 0 is not over until the workload runs again.
        let continued = in_force.or(earlier.filter(|earlier| earlier.is_stop() && live == 0));
        // Under a floor the count was still the autoscaler's.
        let continued = continued.filter(|earlier| !earlier.is_floor);
        // A stop must not end with a freeze that was set for something else.
        let stops = self.count == Count::Exactly(0);
        let in_force = in_force.filter(|earlier| earlier.is_stop() || !stops);
        Freeze {
            replicas: match self.count {
                Count::Present | Count::AtLeastPresent => live,
                Count::Exactly(count) | Count::AtLeast(count) => count,
            },
            is_floor: matches!(self.count, Count::AtLeast(_) | Count::AtLeastPresent),
            by: self.by.clone(),
            until: match self.expiry {
                Expiry::Unchanged => in_force.and_then(|earlier| earlier.until).filter(|_| !stops),
                Expiry::Never => None,
                Expiry::At(time) => Some(time),
            },
            reason: (self.reason.clone().or_else(|| in_force?.reason.clone()))
                .filter(|reason| !reason.is_empty()),
            from: continued
                .map_or(Some(live), |earlier| earlier.from.or((live > 0).then_some(live))),
        }
    }
}

/// Whether an HPA was still at work when `manager` last wrote to it. It is all that shows that a
/// workload ran before a freeze by release 0.1.0, which stored no count and left no record.
pub fn was_active_when_written(hpa: &HorizontalPodAutoscaler, manager: &str) -> bool {
    let mut entries = hpa.metadata.managed_fields.iter().flatten();
    let written = entries.find(|entry| entry.manager.as_deref() == Some(manager));
    let mut conditions = hpa.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let active = conditions.find(|condition| condition.type_ == "ScalingActive");
    written.and_then(|entry| entry.time.as_ref()).zip(active).is_some_and(|(written, active)| {
        active.status == "True" || active.last_transition_time.as_ref() >= Some(written)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::checks::fixtures::{LONG_AGO, never_ready, pod};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn freezing_again_keeps_what_is_not_given_anew_while_the_freeze_holds() {
        let earlier = Freeze {
            replicas: 3,
            until: Some(at(100)),
            reason: Some("db".into()),
            from: Some(5),
            ..Freeze::default()
        };
        let to = |count| FreezeRequest { count: Count::Exactly(count), ..FreezeRequest::default() };
        assert_eq!(
            to(1).plan(3, Some(&earlier), at(50)),
            Freeze { replicas: 1, ..earlier.clone() }
        );
        let fresh = Freeze { replicas: 1, from: Some(3), ..Freeze::default() };
        assert_eq!(to(1).plan(3, Some(&earlier), at(200)), fresh);

        // Either would let something other than the stop start the workload.
        let bare = Freeze { from: Some(5), ..Freeze::default() };
        assert_eq!(to(0).plan(3, Some(&earlier), at(50)), bare);
        let stop = Freeze { replicas: 0, ..earlier.clone() };
        assert_eq!(to(0).plan(0, Some(&stop), at(50)), Freeze { until: None, ..stop });
        for (expiry, until) in [(Expiry::Never, None), (Expiry::At(at(70)), Some(at(70)))] {
            let request =
                FreezeRequest { expiry, reason: Some(String::new()), ..FreezeRequest::default() };
            let expected = Freeze { until, reason: None, ..earlier.clone() };
            assert_eq!(request.plan(3, Some(&earlier), at(50)), expected);
        }
    }

    #[test]
    fn the_count_to_return_to_is_that_before_the_first_freeze() {
        let freeze = |replicas, until: Option<i64>, from| {
            Some(Freeze { replicas, until: until.map(at), from, ..Freeze::default() })
        };
        for (live, earlier, expected) in [
            (5, None, Some(5)),
            (0, None, Some(0)),
            (0, freeze(0, Some(1), Some(5)), Some(5)),
            (2, freeze(0, Some(1), Some(5)), Some(2)),
            (0, freeze(3, Some(1), Some(5)), Some(0)),
            (4, freeze(4, None, None), Some(4)),
            (0, freeze(0, None, None), None),
            (9, freeze(6, None, Some(2)).map(|it| Freeze { is_floor: true, ..it }), Some(9)),
        ] {
            let planned = FreezeRequest::default().plan(live, earlier.as_ref(), at(50));
            assert_eq!(planned.from, expected, "{live} {earlier:?}");
        }
    }

    #[test]
    fn a_wait_counts_pods_that_are_stopping_but_not_ended_or_foreign_ones() {
        let stopping = json!({"metadata": {"deletionTimestamp": LONG_AGO}});
        let failed = json!({"status": {"phase": "Failed"}});
        let pods = [
            pod("web", 0, &json!({})),
            pod("web", 1, &stopping),
            pod("web", 2, &never_ready()),
            pod("web", 3, &failed),
            pod("worker", 0, &json!({})),
        ];
        let count = PodCount::of(&WorkloadRef::new("shop", "apps", "Deployment", "web"), 1, &pods);
        assert_eq!(count, PodCount { replicas: 1, ready: 1, others: 2 });
        assert!(count.meets(PodGoal::AtLeast(1)) && !count.meets(PodGoal::Exactly(1)));
    }

    #[test]
    fn an_hpa_that_was_off_before_the_freeze_was_not_active() {
        let was_active = |manager, status, since| {
            let kind = "ScalingActive";
            let active = json!({"type": kind, "status": status, "lastTransitionTime": since});
            let hpa = json!({
                "metadata": {"managedFields": [{"manager": manager, "time": at(10)}]},
                "status": {"conditions": [active]},
            });
            was_active_when_written(&serde_json::from_value(hpa).unwrap(), "freeze")
        };
        assert!(was_active("freeze", "False", at(20)) && was_active("freeze", "True", at(0)));
        assert!(!was_active("freeze", "False", at(0)) && !was_active("other", "False", at(20)));
    }
}
