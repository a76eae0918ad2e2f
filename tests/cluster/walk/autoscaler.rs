//! An HPA, whose controller the episode plays so that the seed decides when it acts.

use lab::objects::{self, Edit, external};
use serde_json::{Value, json};

use super::moves::MAXIMUM;
use super::writers::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freeze {
    At(i64),
    AtLeast(i64),
}

impl Freeze {
    pub fn fit(self, count: i64) -> i64 {
        match self {
            Self::At(frozen) => frozen,
            Self::AtLeast(floor) => count.max(floor),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eyes {
    Open,
    MetricBroken,
    ScaleUpDisabled,
}

#[derive(Clone, Debug)]
pub struct Hpa {
    pub name: String,
    pub by: Writer,
    pub minimum: i64,
    pub eyes: Eyes,
    /// The `ScaledToZero` condition, which only a rescale sets.
    pub went_to_zero: Option<bool>,
    pub freeze: Option<Freeze>,
    pub mode: Option<&'static str>,
}

impl Hpa {
    pub fn new(name: String, by: Writer, minimum: i64) -> Self {
        Self { name, by, minimum, eyes: Eyes::Open, went_to_zero: None, freeze: None, mode: None }
    }

    pub fn is_enforced(&self) -> bool {
        self.mode.is_none_or(|mode| mode == "enforce")
    }

    /// Any zero but its own switches it off.
    pub fn is_on_at(&self, live: i64) -> bool {
        live > 0 || self.went_to_zero == Some(true)
    }

    pub fn can_add_pods_at(&self, live: i64) -> bool {
        self.eyes == Eyes::Open && self.is_on_at(live)
    }

    pub fn manifest(&self, workload: &Value) -> Value {
        objects::hpa(&self.name, workload, self.minimum, MAXIMUM)
            .with_spec(json!({"metrics": [external("queue")]}))
            .in_namespace(objects::text(workload, "/metadata/namespace"))
    }

    /// A merge patch of all that a person sets after the HPA was created.
    pub fn settings(&self) -> Value {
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
        json!({"metadata": {"annotations": annotations}, "spec": {"behavior": behavior}})
    }

    /// What the controller reports after a pass at this count, and the refusal that it met.
    pub fn status(&self, current: i64, desired: i64, refusal: Option<&str>) -> Value {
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
        let active = match self.eyes {
            _ if !self.is_on_at(current.max(desired)) => (false, "ScalingDisabled"),
            Eyes::MetricBroken => (false, "FailedGetExternalMetric"),
            Eyes::Open | Eyes::ScaleUpDisabled => (true, "ValidMetricFound"),
        };
        let mut conditions = vec![able, condition("ScalingActive", active.0, active.1)];
        conditions.extend(self.went_to_zero.map(|has| {
            condition("ScaledToZero", has, if has { "ScaledToZero" } else { "NotScaledToZero" })
        }));
        json!({"currentReplicas": current, "desiredReplicas": desired, "conditions": conditions})
    }
}
