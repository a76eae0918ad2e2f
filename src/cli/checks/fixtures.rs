//! Small objects for the table tests, as a cluster would give them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Inventory, ScaledWorkload, TargetLookup};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::pods::Pod;
use crate::cli::objects::workload::{ScalePaths, Workload};
use crate::model::WorkloadRef;
use crate::model::document::typed;

pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub fn now() -> Timestamp {
    "2026-01-01T00:00:00Z".parse().unwrap()
}

pub fn merged(mut object: Value, change: &Value) -> Value {
    json_patch::merge(&mut object, change);
    object
}

/// On Deployment `web`, from 1 to 6, at 50% CPU.
pub fn hpa(change: &Value) -> Hpa {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let hpa = json!({
        "apiVersion": "autoscaling/v2",
        "metadata": {"namespace": "shop", "name": "web", "creationTimestamp": LONG_AGO},
        "spec": {"scaleTargetRef": target, "maxReplicas": 6, "metrics": [utilization("cpu", 50)]},
    });
    Hpa::read(merged(hpa, change)).unwrap()
}

pub fn scaled_object(annotations: &Value) -> Hpa {
    Hpa::of_scaled_object(json!({
        "metadata": {"namespace": "shop", "name": "queue", "annotations": annotations},
        "spec": {"scaleTargetRef": {"name": "web"}, "maxReplicaCount": 6},
    }))
    .unwrap()
}

pub fn utilization(resource: &str, percent: i32) -> Value {
    let target = json!({"averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": resource, "target": target}})
}

pub fn external(target: &Value) -> Value {
    json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": target}})
}

/// A running pod of a Deployment, which requests one core and is labelled `app=web`.
pub fn pod(deployment: &str, number: usize, change: &Value) -> Pod {
    let owner =
        json!({"kind": "ReplicaSet", "name": format!("{deployment}-f0"), "controller": true});
    let requests = json!({"cpu": "1", "memory": "1"});
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO});
    let pod = json!({
        "metadata": {
            "namespace": "shop",
            "name": format!("{deployment}-{number}"),
            "labels": {"app": "web", "pod-template-hash": "f0"},
            "ownerReferences": [owner],
        },
        "spec": {"containers": [{"name": "app", "resources": {"requests": requests}}]},
        "status": {"phase": "Running", "startTime": LONG_AGO, "conditions": [ready]},
    });
    typed(&merged(pod, change)).unwrap()
}

pub fn never_ready() -> Value {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": LONG_AGO});
    json!({"status": {"conditions": [ready]}})
}

pub fn workload(replicas: i32) -> Workload {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}});
    let reference = WorkloadRef::new("shop", "apps", "Deployment", "web");
    let object = json!({"spec": spec, "status": {"replicas": replicas, "readyReplicas": replicas}});
    Workload::read(reference, &object, &ScalePaths::default()).unwrap()
}

pub fn inventory(replicas: i32, hpas: Vec<Hpa>, pods: &[Pod]) -> Inventory {
    let target = TargetLookup::Found(workload(replicas).into());
    let autoscaled = vec![ScaledWorkload::new(target, hpas.into_iter().map(Arc::new).collect())];
    let rollouts = Some(HashMap::new());
    let mut inventory = Inventory { autoscaled, rollouts, ..Inventory::default() };
    for pod in pods {
        inventory.pods.add(pod.clone().into());
    }
    inventory
}
