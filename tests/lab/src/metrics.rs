//! The stand-in for metrics-server and for the custom and external metrics adapters.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::control_plane::ControlPlane;
use crate::kubelet::Node;
use crate::objects::{self, Edit, items, text};
use crate::{eventually, network};

/// Group, version and the kind of its lists.
const APIS: [(&str, &str, &str); 3] = [
    ("metrics.k8s.io", "v1beta1", "PodMetricsList"),
    ("custom.metrics.k8s.io", "v1beta2", "MetricValueList"),
    ("external.metrics.k8s.io", "v1beta1", "ExternalMetricValueList"),
];

#[derive(Clone, Debug)]
pub enum Load {
    /// Millicores, shared evenly among the pods, and 65Mi of memory in each container.
    Cpu(usize),
    /// These very items.
    Items(Vec<Value>),
    /// The value of an External metric.
    Total(i64),
    /// The adapter answers with an error.
    Broken,
}

#[derive(Clone)]
pub struct Metrics {
    loads: Arc<Mutex<HashMap<String, Load>>>,
    node: Arc<Node>,
}

impl Metrics {
    pub(crate) async fn start(
        plane: &ControlPlane,
        node: Arc<Node>,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Self> {
        let (api, listener) = (node.api.clone(), TcpListener::bind("127.0.0.1:0").await?);
        let service = json!({
            "namespace": objects::text(&Self::service(), "/metadata/namespace"),
            "name": "metrics",
            "port": listener.local_addr()?.port(),
        });
        let metrics = Self { loads: Arc::default(), node };
        let router = Router::new().fallback(answer).with_state(metrics.clone());
        tasks.spawn(network::serve_https(
            listener,
            plane.authority.issue("localhost")?.acceptor()?,
            router,
        ));

        api.create(&Self::service()).await?;
        for (group, version, _) in APIS {
            let spec = json!({
                "group": group,
                "version": version,
                "service": service,
                "insecureSkipTLSVerify": true,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            });
            api.create(
                &objects::cluster_scoped(
                    "apiregistration.k8s.io/v1",
                    "APIService",
                    &format!("{version}.{group}"),
                )
                .with_spec(spec),
            )
            .await?;
        }
        for (group, version, _) in APIS {
            eventually(&format!("{group} is served"), async || {
                api.get(&format!("/apis/{group}/{version}")).await.map(|_| true)
            })
            .await?;
        }
        Ok(metrics)
    }

    fn service() -> Value {
        objects::named("v1", "Service", "metrics")
            .with_spec(json!({"type": "ExternalName", "externalName": "localhost"}))
    }

    /// The key is the metric's name or, for resource metrics, the pods' `app` label or release.
    pub fn set(&self, key: &str, load: Load) {
        self.loads.lock().insert(key.to_owned(), load);
    }

    pub fn clear(&self, key: &str) {
        self.loads.lock().remove(key);
    }

    /// A pod's sample as metrics-server gives it, from each container's name and usage.
    pub fn sample(pod: &str, containers: impl IntoIterator<Item = (String, Value)>) -> Value {
        let containers: Vec<_> = containers
            .into_iter()
            .map(|(name, usage)| json!({"name": name, "usage": usage}))
            .collect();
        json!({
            "metadata": {"name": pod},
            "timestamp": format!("{:.0}", jiff::Timestamp::now()),
            "window": "30s",
            "containers": containers,
        })
    }

    fn share_out(&self, namespace: &str, labels: &Value, millicores: usize) -> Vec<Value> {
        let pods = self.node.pods.lock();
        let is_ours = |pod: &&Value| {
            pod["metadata"]["namespace"] == namespace
                && pod["metadata"]["labels"] == pod["metadata"]["labels"].with(labels.clone())
        };
        let pods: Vec<_> = pods.values().filter(is_ours).collect();
        let sample = |pod: &&Value| {
            let containers = items(pod, "/spec/containers");
            let share = millicores / pods.len() / containers.len();
            let usage = json!({"cpu": format!("{share}m"), "memory": "65Mi"});
            Self::sample(
                text(pod, "/metadata/name"),
                containers
                    .iter()
                    .map(|container| (text(container, "/name").to_owned(), usage.clone())),
            )
        };
        pods.iter().map(sample).collect()
    }
}

async fn answer(
    State(metrics): State<Metrics>,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, StatusCode> {
    let parts: Vec<_> = uri.path().split('/').skip(2).collect();
    let (group, version, kind) = APIS
        .into_iter()
        .find(|(group, ..)| parts.first() == Some(group))
        .ok_or(StatusCode::NOT_FOUND)?;
    let asked_version = parts.get(1).copied().unwrap_or(version);
    let api_version = format!("{group}/{asked_version}");
    let [_, _, _, namespace, .., last] = parts[..] else {
        let resource = json!({
            "name": "pods",
            "singularName": "",
            "namespaced": true,
            "kind": kind.trim_end_matches("List"),
            "verbs": ["get"],
        });
        return Ok(Json(json!({
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": api_version,
            "resources": [resource],
        })));
    };
    let terms = query.get("labelSelector").into_iter().flat_map(|selector| selector.split(','));
    let labels: Value = terms.filter_map(|term| term.split_once('=')).collect();
    let app = labels["app"]
        .as_str()
        .or(labels["app.kubernetes.io/instance"].as_str())
        .unwrap_or_default();
    let key = if last == "pods" { app } else { last };
    // Any other version that a test registers is served, and has no samples.
    let load = metrics.loads.lock().get(key).filter(|_| asked_version == version).cloned();
    let mut items = match load {
        Some(Load::Cpu(millicores)) => metrics.share_out(namespace, &labels, millicores),
        Some(Load::Items(items)) => items,
        Some(Load::Total(value)) => {
            let now = format!("{:.0}", jiff::Timestamp::now());
            vec![json!({"metricName": key, "timestamp": now, "value": value.to_string()})]
        }
        Some(Load::Broken) => return Err(StatusCode::INTERNAL_SERVER_ERROR),
        None => Vec::new(),
    };
    if last == "pods" {
        // The controller's client filters by label once more.
        for item in &mut items {
            item["metadata"]["labels"] = labels.clone();
        }
    }
    Ok(Json(json!({"apiVersion": api_version, "kind": kind, "metadata": {}, "items": items})))
}

/// In a Prometheus exposition, the sum of a metric's series whose labels contain this text.
pub fn sum_of(exposition: &str, name: &str, labels: &str) -> Option<f64> {
    let series = exposition
        .lines()
        .filter_map(|line| line.strip_prefix(name))
        .filter(|rest| rest.starts_with([' ', '{']));
    series
        .filter(|rest| rest.contains(labels))
        .filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok())
        .reduce(|a, b| a + b)
}
