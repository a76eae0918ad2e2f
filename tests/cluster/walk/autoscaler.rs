//! What is true of an episode's HPA, and the objects that say so.

use lab::objects::{self, Edit, external, items};
use serde_json::{Value, json};

use super::moves::MAXIMUM;
use super::writers::Writer;
use crate::support::name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freeze {
    At(i64),
    AtLeast(i64),
}

impl Freeze {
    pub fn fit(self, count: i64) -> i64 {
        match self {
            Self::AtLeast(floor) if floor <= MAXIMUM => count.max(floor),
            Self::At(exactly) | Self::AtLeast(exactly) => exactly,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eyes {
    Open,
    MetricBroken,
    /// The first goes on working, so the HPA still calls itself active.
    SecondMetricBroken,
    ScaleUpDisabled,
}

#[derive(Clone, Debug)]
pub struct Hpa {
    pub name: String,
    pub by: Writer,
    pub minimum: i64,
    pub eyes: Eyes,
    pub freeze: Option<Freeze>,
    pub mode: Option<&'static str>,
    /// Its `desiredReplicas`, where that is known.
    pub wanted: Option<i64>,
    /// Its `ScaledToZero` condition, which only a rescale sets.
    pub went_to_zero: bool,
    /// Its status is from when it was switched off, and so says nothing of its metrics.
    pub is_status_stale: bool,
}

impl Hpa {
    pub fn new(name: String, by: Writer, minimum: i64) -> Self {
        Self {
            name,
            by,
            minimum,
            eyes: Eyes::Open,
            freeze: None,
            mode: None,
            wanted: None,
            went_to_zero: false,
            is_status_stale: false,
        }
    }

    pub fn is_enforced(&self) -> bool {
        self.mode.is_none_or(|mode| mode == "enforce")
    }

    pub fn freeze_in_force(&self) -> Option<Freeze> {
        self.freeze.filter(|_| self.is_enforced())
    }

    /// Any zero but its own switches it off.
    pub fn is_on_at(&self, live: i64) -> bool {
        live > 0 || self.went_to_zero
    }

    pub fn works_at(&self, live: i64) -> bool {
        self.eyes == Eyes::Open && self.is_on_at(live)
    }

    /// Where the controller takes this count, when the load calls for that many pods.
    pub fn desires(&self, live: i64, load: i64) -> i64 {
        let proposal = match self.eyes {
            _ if !self.is_on_at(live) => return live,
            Eyes::Open => load,
            Eyes::MetricBroken => live,
            Eyes::SecondMetricBroken => load.max(live),
            Eyes::ScaleUpDisabled => load.min(live),
        };
        proposal.clamp(self.minimum, MAXIMUM)
    }

    /// Its metric has the name of the workload.
    pub fn manifest(&self, workload: &Value) -> Value {
        objects::hpa(&self.name, workload, self.minimum, MAXIMUM)
            .with_spec(json!({"metrics": [external(name(workload))]}))
            .in_namespace(objects::text(workload, "/metadata/namespace"))
    }

    /// A merge patch of all that a person sets after the HPA was created.
    pub fn settings(&self, workload: &Value) -> Value {
        let (frozen, floor) = match self.freeze {
            Some(Freeze::At(count)) => (Some(count.to_string()), None),
            Some(Freeze::AtLeast(count)) => (None, Some(count.to_string())),
            None => (None, None),
        };
        let annotations = json!({
            "hpa-guard.io/frozen-replicas": frozen,
            "hpa-guard.io/floor-replicas": floor,
            "hpa-guard.io/mode": self.mode,
        });
        let behavior = (self.eyes == Eyes::ScaleUpDisabled)
            .then(|| json!({"scaleUp": {"selectPolicy": "Disabled"}}));
        let names = [name(workload), "missing"].into_iter().take(self.working_metrics().len());
        let metrics: Vec<_> = names.map(external).collect();
        let spec = json!({"minReplicas": self.minimum, "behavior": behavior, "metrics": metrics});
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }

    fn working_metrics(&self) -> &'static [bool] {
        match self.eyes {
            Eyes::Open | Eyes::ScaleUpDisabled => &[true],
            Eyes::MetricBroken => &[false],
            Eyes::SecondMetricBroken => &[true, false],
        }
    }

    /// Whether the real controller has said all that it will of this state.
    pub fn is_shown_by(&self, stored: &Value, live: i64) -> bool {
        let says = |reason| items(stored, CONDITIONS).iter().any(|it| it["reason"] == reason);
        let slots = items(stored, "/status/currentMetrics").iter();
        let slots: Vec<_> = slots.map(|slot| slot["type"] == "External").collect();
        // Outside its range it asks for no metric, and a freeze may keep it there.
        let is_kept_out = self.freeze_in_force().is_some()
            && !(self.minimum..=MAXIMUM).contains(&live)
            && says("FailedUpdateScale");
        let is_off = live == 0 && says("ScalingDisabled");
        is_kept_out || is_off || (slots == self.working_metrics() && !says("ScalingDisabled"))
    }

    /// What the controller reports after a pass at this count, and the refusal that it met.
    pub fn status(&self, metric: &str, current: i64, refusal: Option<&str>) -> Value {
        let condition = |kind, is_true, reason| {
            json!({
                "type": kind,
                "status": if is_true { "True" } else { "False" },
                "reason": reason,
                "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
            })
        };
        let able = refusal.map_or(condition("AbleToScale", true, "ReadyForNewScale"), |refusal| {
            let message =
                format!("the HPA controller was unable to update the target scale: {refusal}");
            condition("AbleToScale", false, "FailedUpdateScale").with(json!({"message": message}))
        });
        let (active, metrics) = match self.eyes {
            _ if !self.is_on_at(current) => ((false, "ScalingDisabled"), &[][..]),
            Eyes::MetricBroken => ((false, "FailedGetExternalMetric"), self.working_metrics()),
            _ => ((true, "ValidMetricFound"), self.working_metrics()),
        };
        let mut conditions = vec![able, condition("ScalingActive", active.0, active.1)];
        conditions.extend(self.went_to_zero.then(|| condition(AT_ZERO, true, AT_ZERO)));
        let reading = json!({"metric": {"name": metric}, "current": {"averageValue": "1"}});
        let slots = [json!({"type": ""}), json!({"type": "External", "external": reading})];
        let slots: Vec<_> = metrics.iter().map(|&works| &slots[usize::from(works)]).collect();
        json!({
            "currentReplicas": current,
            "desiredReplicas": self.wanted,
            "conditions": conditions,
            "currentMetrics": slots,
        })
    }
}

const CONDITIONS: &str = "/status/conditions";
const AT_ZERO: &str = "ScaledToZero";

pub fn says_it_went_to_zero(stored: &Value) -> bool {
    items(stored, CONDITIONS).iter().any(|it| it["type"] == AT_ZERO && it["status"] == "True")
}
