//! A metric of an HPA: where its figure comes from, and what it aims at.

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::objects::Quantity;
use crate::model::ObjectRef;
use crate::model::document::typed;

/// Each `type` of metric, and the field that then describes it.
pub(super) const TYPES: [(&str, &str); 5] = [
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
    ("Pods", "pods"),
    ("Object", "object"),
    ("External", "external"),
];

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Metric {
    pub name: String,
    pub source: MetricSource,
    pub selector: Option<LabelSelector>,
    pub target: MetricTarget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MetricSource {
    Resource { container: Option<String> },
    Pods,
    Object(ObjectRef),
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricTarget {
    /// In percent of the requests.
    Utilization(i32),
    Average(Quantity),
    Value(Quantity),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetricFields {
    name: String,
    container: Option<String>,
    metric: MetricName,
    described_object: Option<ObjectRef>,
    target: TargetFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetricName {
    name: String,
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TargetFields {
    r#type: String,
    value: Option<Quantity>,
    average_value: Option<Quantity>,
    average_utilization: Option<i32>,
}

/// The field of a metric that its `type` names.
pub(super) fn source_field(metric: &Value) -> Option<&'static str> {
    let kind = metric["type"].as_str()?;
    TYPES.into_iter().map(|(_, field)| field).find(|field| field.eq_ignore_ascii_case(kind))
}

impl TryFrom<Value> for Metric {
    type Error = anyhow::Error;

    fn try_from(metric: Value) -> Result<Self> {
        let field = source_field(&metric)
            .context("type must be Resource, ContainerResource, Pods, Object or External")?;
        let found = metric.get(field).with_context(|| format!("{field} is missing"))?;
        let MetricFields { name, container, metric, described_object, target } = typed(found)?;
        let (source, name) = match field {
            "pods" => (MetricSource::Pods, metric.name),
            "object" => (
                MetricSource::Object(described_object.context("describedObject is missing")?),
                metric.name,
            ),
            "external" => (MetricSource::External, metric.name),
            _ => (MetricSource::Resource { container }, name),
        };
        // Except for an Object metric, the controller goes by which field is set, not by the type.
        let target = match (&source, target.average_value, target.value, target.average_utilization)
        {
            (MetricSource::Object(_), _, Some(value), _) if target.r#type == "Value" => {
                MetricTarget::Value(value)
            }
            (_, Some(average), ..) => MetricTarget::Average(average),
            (MetricSource::Object(_) | MetricSource::External, _, Some(value), _) => {
                MetricTarget::Value(value)
            }
            (MetricSource::Resource { .. }, .., Some(percent)) => {
                MetricTarget::Utilization(percent)
            }
            _ => bail!("{field}.target sets no figure that this kind of metric takes"),
        };
        Ok(Self { name, source, selector: metric.selector, target })
    }
}

impl MetricSource {
    /// The API that serves the metric.
    pub fn api_group(&self) -> &'static str {
        match self {
            Self::Resource { .. } => "metrics.k8s.io",
            Self::Pods | Self::Object(_) => "custom.metrics.k8s.io",
            Self::External => "external.metrics.k8s.io",
        }
    }
}

impl Metric {
    /// Whether the pods under the selector bear on what it proposes.
    pub fn counts_pods(&self) -> bool {
        matches!(self.source, MetricSource::Resource { .. } | MetricSource::Pods)
            || matches!(self.target, MetricTarget::Value(_))
    }

    pub fn is_resource(&self, name: &str) -> bool {
        matches!(self.source, MetricSource::Resource { .. }) && self.name == name
    }

    /// The figure over the target, by this metric's slot in `status.currentMetrics`.
    #[expect(clippy::cast_precision_loss, reason = "the controller converts the same way")]
    pub(super) fn ratio_to_target(&self, status: &Value) -> Option<f64> {
        let current: TargetFields = typed(&status[source_field(status)?]["current"]).ok()?;
        let (current, target) = match self.target {
            MetricTarget::Utilization(target) => {
                (current.average_utilization?.into(), target.into())
            }
            MetricTarget::Average(target) => (current.average_value?.0, target.0),
            MetricTarget::Value(target) => (current.value?.0, target.0),
        };
        Some(current as f64 / target as f64)
    }
}
