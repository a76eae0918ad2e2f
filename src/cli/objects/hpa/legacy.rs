//! Rewrites the metrics of `autoscaling/v1` and `v2beta1` in the form of `v2` and `v2beta2`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::metric::source_field;
use crate::model::document::drop_nulls;

/// Where `autoscaling/v1` keeps the metrics that it has no fields for, in the form of `v2beta1`.
const V1_METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
/// The API server's limit for all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn cpu_metric(percent: &Value) -> Value {
    let target = json!({"averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

pub fn upgrade(hpa: &mut Value) -> Result<()> {
    let metrics: Vec<_> = match hpa["apiVersion"].as_str() {
        Some("autoscaling/v1") => {
            let annotated = hpa["metadata"]["annotations"][V1_METRICS].as_str().unwrap_or("[]");
            ensure!(annotated.len() <= MAX_ANNOTATION_BYTES, "{V1_METRICS} is too long");
            let annotated: Vec<Value> = serde_json::from_str(annotated).context(V1_METRICS)?;
            let cpu = hpa["spec"].get("targetCPUUtilizationPercentage").map(cpu_metric);
            annotated.iter().map(from_v2beta1).chain(cpu).collect()
        }
        Some("autoscaling/v2beta1") => {
            hpa["spec"]["metrics"].as_array().into_iter().flatten().map(from_v2beta1).collect()
        }
        _ => return Ok(()),
    };
    if let Some(spec) = hpa.get_mut("spec").and_then(Value::as_object_mut) {
        spec.insert("metrics".to_owned(), metrics.into());
    }
    Ok(())
}

fn from_v2beta1(metric: &Value) -> Value {
    let Some(field) = source_field(metric) else {
        return metric.clone();
    };
    let old = &metric[field];
    let either = |first, second| old.get(first).or(old.get(second));
    let mut new = json!({
        "type": metric["type"],
        field: {
            "name": old["name"],
            "container": old["container"],
            "describedObject": old["target"],
            "metric": {"name": old["metricName"], "selector": either("selector", "metricSelector")},
            "target": {
                "averageUtilization": old["targetAverageUtilization"],
                "averageValue": either("targetAverageValue", "averageValue"),
                "value": old["targetValue"],
            },
        },
    });
    drop_nulls(&mut new);
    new
}
