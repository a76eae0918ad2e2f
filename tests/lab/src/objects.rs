//! Builders for the objects that tests use, and their paths.

use serde_json::{Value, json};

use crate::NAMESPACE;

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn plural(kind: &str) -> String {
    let plain = format!("{}s", kind.to_lowercase());
    plain.replace("policys", "policies").replace("arys", "aries").replace("sss", "sses")
}

pub fn collection_of(object: &Value) -> String {
    let version = text(object, "/apiVersion");
    let namespace = match text(object, "/metadata/namespace") {
        "" => String::new(),
        namespace => format!("/namespaces/{namespace}"),
    };
    let plural = plural(text(object, "/kind"));
    format!("/{}/{version}{namespace}/{plural}", if version.contains('/') { "apis" } else { "api" })
}

pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), text(object, "/metadata/name"))
}

pub trait Edit {
    /// A copy with this JSON merge patch applied.
    #[must_use]
    fn with(&self, change: Value) -> Value;

    #[must_use]
    fn with_spec(&self, change: Value) -> Value {
        self.with(json!({"spec": change}))
    }

    #[must_use]
    fn with_annotation(&self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    #[must_use]
    fn in_namespace(&self, namespace: &str) -> Value {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }
}

impl Edit for Value {
    fn with(&self, change: Value) -> Value {
        let mut copy = self.clone();
        json_patch::merge(&mut copy, &change);
        copy
    }
}

/// An object in the lab's namespace, with nothing but its identity.
pub fn named(api_version: &str, kind: &str, name: &str) -> Value {
    cluster_scoped(api_version, kind, name).in_namespace(NAMESPACE)
}

pub fn cluster_scoped(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    cluster_scoped("v1", "Namespace", name)
}

pub fn crd(name: &str) -> Value {
    cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
}

pub fn container(name: &str) -> Value {
    let requests = json!({"cpu": "100m", "memory": "100Mi"});
    json!({"name": name, "image": "app:1", "resources": {"requests": requests}})
}

pub fn template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container("app")]}})
}

/// A workload of a built-in kind, whose pods are labelled `app=NAME`.
pub fn workload(kind: &str, name: &str, replicas: i64) -> Value {
    let (api_version, selector) = match kind {
        "ReplicationController" => ("v1", json!({"app": name})),
        _ => ("apps/v1", json!({"matchLabels": {"app": name}})),
    };
    named(api_version, kind, name)
        .with_spec(json!({"replicas": replicas, "selector": selector, "template": template(name)}))
}

pub fn deployment(name: &str, replicas: i64) -> Value {
    workload("Deployment", name, replicas)
}

pub fn utilization(resource: &str, percent: i64) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": resource, "target": target}})
}

/// An External metric, with a lower-case name. `Load::Total(N)` under that name asks for N pods.
pub fn external(name: &str) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": "1"});
    json!({"type": "External", "external": {"metric": {"name": name}, "target": target}})
}

/// Aims at 50% CPU, so a load of 50m keeps one pod busy.
pub fn hpa(name: &str, target: &Value, min: i64, max: i64) -> Value {
    let spec = json!({
        "scaleTargetRef": {
            "apiVersion": target["apiVersion"],
            "kind": target["kind"],
            "name": target["metadata"]["name"],
        },
        "minReplicas": min,
        "maxReplicas": max,
        "metrics": [utilization("cpu", 50)],
    });
    named("autoscaling/v2", "HorizontalPodAutoscaler", name).with_spec(spec)
}

/// The status of a pod that started, and turned ready or unready, so many seconds ago.
pub fn running(started: i64, changed: i64, is_ready: bool) -> Value {
    let ago = |seconds| {
        format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds))
    };
    let status = if is_ready { "True" } else { "False" };
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": ago(changed)});
    json!({"status": {"phase": "Running", "startTime": ago(started), "conditions": [ready]}})
}
