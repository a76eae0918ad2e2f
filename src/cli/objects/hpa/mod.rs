//! An HPA of any API version, as the controller sees it.

mod legacy;
mod metric;
pub mod validation;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::metric::{Metric, MetricSource, MetricTarget};
use super::{Quantity, kubectl_name};
use crate::model::annotations::Problem;
use crate::model::document::{Origin, drop_nulls, typed};
use crate::model::{Autoscaler, AutoscalerKind, Condition, HpaObject, ObjectRef, ScaledObject};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hpa {
    /// What the rules make of it, read by the server's own code.
    #[serde(skip)]
    pub autoscaler: Arc<Autoscaler>,
    #[serde(skip)]
    pub ignored_annotations: Vec<Problem>,
    #[serde(default)]
    pub api_version: String,
    pub metadata: HpaMetadata,
    pub spec: HpaSpec,
    #[serde(default)]
    pub status: HpaStatus,
    /// Present if it came from a file.
    #[serde(skip)]
    pub origin: Option<Origin>,
    /// The JSON pointers of the figures that are still variables, and so only stand-ins here.
    #[serde(skip)]
    pub variables: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HpaMetadata {
    /// Not yet strings, since YAML makes a boolean of an unquoted `off`.
    pub annotations: BTreeMap<String, Value>,
    pub owner_references: Vec<ObjectRef>,
    pub labels: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HpaSpec {
    pub metrics: Vec<Metric>,
    pub behavior: Option<Behavior>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    pub scale_up: ScalingRules,
    pub scale_down: ScalingRules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

impl Direction {
    pub fn of(from: i32, to: i32) -> Self {
        if to > from { Self::Up } else { Self::Down }
    }

    pub fn section(self) -> &'static str {
        match self {
            Self::Up => "behavior.scaleUp",
            Self::Down => "behavior.scaleDown",
        }
    }

    /// The annotation on a ScaledObject for which KEDA disables this direction in its HPA.
    pub fn kedas_pause(self) -> &'static str {
        match self {
            Self::Up => "autoscaling.keda.sh/paused-scale-out",
            Self::Down => "autoscaling.keda.sh/paused-scale-in",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingRules {
    pub stabilization_window_seconds: Option<u64>,
    pub select_policy: SelectPolicy,
    pub policies: Vec<RatePolicy>,
    pub tolerance: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum SelectPolicy {
    #[default]
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RatePolicy {
    #[serde(rename = "type")]
    pub unit: RateUnit,
    pub value: i32,
    pub period_seconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum RateUnit {
    Pods,
    Percent,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HpaStatus {
    pub current_replicas: i32,
    pub desired_replicas: i32,
    pub last_scale_time: Option<Timestamp>,
    pub conditions: Vec<Condition>,
    current_metrics: Vec<Value>,
}

impl Hpa {
    pub fn read(mut object: Value) -> Result<Self> {
        drop_nulls(&mut object);
        legacy::upgrade(&mut object)?;
        if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut)
            && spec.get("metrics").is_none_or(|metrics| *metrics == json!([]))
        {
            spec.insert("metrics".to_owned(), json!([legacy::cpu_metric(&json!(80))]));
        }
        let read = typed::<HpaObject>(&object)?.into_autoscaler();
        Self::with_autoscaler(&object, read)
    }

    /// The HPA that KEDA makes of a ScaledObject, as far as the ScaledObject alone tells.
    pub fn of_scaled_object(mut object: Value) -> Result<Self> {
        drop_nulls(&mut object);
        let read = typed::<ScaledObject>(&object)?.into_autoscaler();
        let triggers = object["spec"]["triggers"].as_array().into_iter().flatten();
        let metrics: Vec<_> = triggers.map(metric_of_trigger).collect();
        object["spec"] = json!({"metrics": metrics});
        Self::with_autoscaler(&object, read)
    }

    fn with_autoscaler(object: &Value, read: (Autoscaler, Vec<Problem>)) -> Result<Self> {
        Ok(Self { autoscaler: read.0.into(), ignored_annotations: read.1, ..typed(object)? })
    }

    pub fn is_scaled_object(&self) -> bool {
        self.autoscaler.kind == AutoscalerKind::ScaledObject
    }

    /// `HPA web`
    pub fn title(&self) -> String {
        self.autoscaler.label()
    }

    /// `hpa/web`
    pub fn object(&self) -> String {
        kubectl_name(self.autoscaler.kind.noun(), self.name())
    }

    /// Where a manifest gives one of its metrics.
    pub fn metric_pointer(&self, index: usize) -> String {
        format!("/spec/{}/{index}", if self.is_scaled_object() { "triggers" } else { "metrics" })
    }

    /// Those that the controller last saw above their targets, or all if it does not say.
    pub fn metrics_above_target(&self) -> impl Iterator<Item = (usize, &Metric)> {
        self.spec.metrics.iter().enumerate().filter(|(index, metric)| {
            let slots = &self.status.current_metrics;
            slots.is_empty()
                || slots.get(*index).and_then(|slot| metric.ratio_to_target(slot)) > Some(1.0)
        })
    }

    /// The count that its metrics last asked for, before windows and rate limits. A refused write
    /// leaves no count in the status, so this works it out from the figures there.
    #[expect(clippy::cast_possible_truncation, reason = "the conversion saturates")]
    pub fn estimated_need(&self) -> Option<i32> {
        let slots = self.spec.metrics.iter().zip(&self.status.current_metrics);
        let ratios = slots.filter_map(|(metric, slot)| metric.ratio_to_target(slot));
        let need = ratios.reduce(f64::max)? * f64::from(self.status.current_replicas);
        Some((need.ceil() as i32).min(self.max()))
    }

    pub fn rules(&self, direction: Direction) -> Option<&ScalingRules> {
        let Behavior { scale_up, scale_down } = self.spec.behavior.as_ref()?;
        Some(if direction == Direction::Up { scale_up } else { scale_down })
    }

    /// The HPA's own tolerance, which overrules the controller's flag.
    pub fn tolerance(&self, direction: Direction) -> Option<f64> {
        let amount = self.rules(direction)?.tolerance?;
        Some(f64::from(i32::try_from(amount.0).unwrap_or(i32::MAX)) * 0.001)
    }

    pub fn has_disabled(&self, direction: Direction) -> bool {
        self.rules(direction).is_some_and(|rules| rules.select_policy == SelectPolicy::Disabled)
    }

    /// Whether one of KEDA's switches is on.
    pub fn is_annotated(&self, key: &str) -> bool {
        let value = self.metadata.annotations.get(key).and_then(Value::as_str);
        value.is_some_and(|value| !["false", "f", "0"].contains(&&*value.to_ascii_lowercase()))
    }

    pub fn name(&self) -> &str {
        &self.autoscaler.name
    }

    pub fn namespace(&self) -> &str {
        &self.autoscaler.namespace
    }

    pub fn target(&self) -> &ObjectRef {
        &self.autoscaler.target
    }

    pub fn min(&self) -> i32 {
        self.autoscaler.min
    }

    pub fn max(&self) -> i32 {
        self.autoscaler.max
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    pub fn reports(&self, reason: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition.reason == reason)
    }
}

fn metric_of_trigger(trigger: &Value) -> Value {
    let (name, settings) = (&trigger["type"], &trigger["metadata"]);
    let figure = settings["value"].as_str().map_or(settings["value"].to_string(), String::from);
    let target = match trigger.get("metricType").unwrap_or(&settings["type"]).as_str() {
        Some("Utilization") => figure.parse::<i32>().ok().map(|n| json!({"averageUtilization": n})),
        _ => figure.parse::<Quantity>().ok().map(|_| json!({"averageValue": figure})),
    };
    if let Some(target) = target.filter(|_| *name == "cpu" || *name == "memory") {
        let container = settings["containerName"].as_str().filter(|name| !name.is_empty());
        let resource = json!({"name": name, "container": container, "target": target});
        return json!({"type": "Resource", "resource": resource});
    }
    // Each scaler keeps its figure under a name of its own, and no check reads it.
    let metric = json!({"name": name.as_str().unwrap_or_default()});
    json!({"type": "External", "external": {"metric": metric, "target": {"averageValue": 1}}})
}
