//! One API server with a namespace for each contender.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::ByteString;
use lab::objects::{self, Edit, container, deployment, named, text, utilization};
use lab::{Api, Lab, Operator, Options, Replica, eventually};
use serde_json::{Value, json};

use crate::idle_webhook::{CAPTURED, CERTIFICATE, KEY};

pub const GUARDED: &str = lab::NAMESPACE;
pub const CROWDED: &str = "crowded";
pub const UNGUARDED: &str = "unguarded";
pub const IDLE: &str = "idle";
pub const FIXED_COUNT: &str = "fixed-count";
pub const FIXED_PATCH: &str = "fixed-patch";
const CAPTURE: &str = "capture";
pub const HPAS: &str = "/apis/autoscaling/v2/horizontalpodautoscalers";
/// Environment variables that make a review of about 17 KB.
pub const USUAL_SIZE: usize = 17;

/// One replica, reached with no forwarder, with every option that costs anything switched on.
const FLAGS: &str = r#"--set replicaCount=1,metrics.namespaceLabel=true
    --set-string podLabels.lab/direct=true --set-json 'followUp.owners=[
    {"group": "example.com", "resource": "caches", "kind": "Cache",
    "replicasPath": ".spec.size"}]'"#;

pub struct Stage {
    pub lab: Lab,
    pub idle_webhook: SocketAddr,
}

/// The Deployment `app-0`, made larger by environment variables.
pub fn manifest(namespace: &str, replicas: i64, variables: usize) -> Value {
    let value = "https://service.example/".repeat(13);
    let variable = |number| json!({"name": format!("SETTING_{number:05}"), "value": value});
    let app =
        container("app").with(json!({"env": (0..variables).map(variable).collect::<Value>()}));
    deployment("app-0", replicas)
        .in_namespace(namespace)
        .with_spec(json!({"template": {"spec": {"containers": [app]}}}))
}

pub fn hpa(namespace: &str, name: &str) -> Value {
    objects::hpa(name, &deployment(name, 1), 1, 10)
        .in_namespace(namespace)
        .with_spec(json!({"metrics": [utilization("cpu", 50), utilization("memory", 80)]}))
}

/// With the status that a controller would give it, which is most of its size.
pub async fn create_hpa(api: &Api, hpa: &Value) -> Result<()> {
    let condition = |kind, status, reason| {
        let message = "the HPA was able to successfully calculate a replica count from cpu \
                       resource utilization";
        json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        })
    };
    let current = json!({"averageUtilization": 50, "averageValue": "50m"});
    let metric = |name| {
        json!({
            "type": "Resource",
            "resource": {"name": name, "current": current},
        })
    };
    let conditions = [
        condition("AbleToScale", "True", "ReadyForNewScale"),
        condition("ScalingActive", "True", "ValidMetricFound"),
        condition("ScalingLimited", "False", "DesiredWithinRange"),
    ];
    let status = json!({
        "currentReplicas": 3,
        "desiredReplicas": 3,
        "currentMetrics": [metric("cpu"), metric("memory")],
        "conditions": conditions,
    });
    api.create(hpa).await?;
    api.merge(hpa, "/status?fieldManager=kube-controller-manager", &json!({"status": status}))
        .await?
        .ok()
        .map(drop)
}

impl Stage {
    pub async fn set_up(binary: &Path) -> Result<Self> {
        let api_server_flags = &[
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ];
        // The HPA controller would compete for the cores, and is not what is measured.
        let options = Options {
            controllers: "deployment,replicaset",
            api_server_flags,
            ..Options::new(binary)
        };
        let lab = Lab::start(options).await?;
        lab.install(FLAGS).await?;
        lab.control_plane.stop_controllers().await?;

        let service = named("v1", "Service", IDLE).with_spec(json!({"ports": [{"port": 9443}]}));
        let idle_webhook = SocketAddr::new(
            text(&lab.api.create(&service).await?.body, "/spec/clusterIP").parse()?,
            9443,
        );
        let identity = lab.control_plane.authority.issue("idle.shop.svc")?;
        lab.file(CERTIFICATE, identity.certificate)?;
        lab.file(KEY, identity.key)?;
        let mut command = lab.processes().command(&std::env::current_exe()?);
        lab.processes()
            .spawn("idle-webhook", command.arg(format!("--idle-webhook={idle_webhook}")))?;

        let stage = Self { lab, idle_webhook };
        stage.register_idle_webhook().await?;
        stage.lab.api.create(&objects::namespace(CROWDED)).await?;
        stage.add_unguarded_namespace(UNGUARDED).await?;
        stage.add_hpas(GUARDED, 0..1).await?;
        Ok(stage)
    }

    /// Exactly as the guard's webhook is, but for the address.
    async fn register_idle_webhook(&self) -> Result<()> {
        let all = self.lab.api.read(&self.lab.guard().webhooks()).await?;
        let is_for_updates = |webhook: &&Value| webhook["name"] == "updates.hpa-guard.io";
        let guards = objects::items(&all, "/webhooks").iter().find(is_for_updates);
        let guards = guards.context("the chart has no webhook for updates")?;
        let authority = ByteString(self.lab.control_plane.authority.pem().into());
        let mut webhooks = Vec::new();
        for namespace in [IDLE, FIXED_COUNT, FIXED_PATCH, CAPTURE] {
            self.add_unguarded_namespace(namespace).await?;
            let path = format!("/{namespace}");
            let service = json!({"namespace": GUARDED, "name": IDLE, "port": 9443, "path": path});
            let only = json!({"kubernetes.io/metadata.name": namespace});
            webhooks.push(guards.with(json!({
                "name": format!("{namespace}.bench.example"),
                "failurePolicy": "Fail",
                "clientConfig": {"service": service, "caBundle": authority},
                "namespaceSelector": {"matchExpressions": null, "matchLabels": only},
            })));
        }
        self.lab
            .api
            .create(
                &self
                    .lab
                    .guard()
                    .webhooks()
                    .with(json!({"metadata": {"name": IDLE}, "webhooks": webhooks})),
            )
            .await
            .map(drop)
    }

    pub async fn add_unguarded_namespace(&self, name: &str) -> Result<()> {
        self.lab
            .api
            .create(
                &objects::namespace(name)
                    .with(json!({"metadata": {"labels": {"hpa-guard.io/ignore": "true"}}})),
            )
            .await
            .map(drop)
    }

    pub async fn add_hpas(&self, namespace: &str, numbers: Range<usize>) -> Result<()> {
        eprintln!("creating {} HPAs in {namespace}", numbers.len());
        let create = async |number| {
            create_hpa(&self.lab.api, &hpa(namespace, &format!("app-{number}"))).await
        };
        futures::stream::iter(numbers).map(Ok).try_for_each_concurrent(8, create).await?;
        self.lab.guard().wait_for_index(self.hpa_count().await?).await
    }

    pub async fn hpa_count(&self) -> Result<usize> {
        let page = self.lab.api.get(&format!("{HPAS}?limit=1")).await?;
        Ok(objects::items(&page, "/items").len()
            + usize::try_from(page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0))?)
    }

    /// Leaves `app-0` as an operator made it and an autoscaler then took it to 3.
    pub async fn add_workload(&self, namespace: &str, variables: usize) -> Result<()> {
        // A constant patch can add a note only to annotations that exist.
        let manifest = manifest(namespace, 1, variables).with_annotation("serial", "first");
        self.lab.api.apply(&manifest, Operator::MANAGER).await?.ok()?;
        self.lab
            .api
            .ask(&manifest, "/scale?fieldManager=kube-controller-manager", 3)
            .await?
            .ok()
            .map(drop)
    }

    /// The review that the real API server sends for the operator's next apply, readdressed to the
    /// guarded namespace.
    pub async fn capture_review(&self, variables: usize) -> Result<String> {
        let (manifest, captured) =
            (manifest(CAPTURE, 1, variables), self.lab.processes().path(CAPTURED));
        self.add_workload(CAPTURE, variables).await?;
        let operator = self.lab.control_plane.api("operator")?;
        let query = format!("{}&dryRun=All", Operator::MANAGER);
        eventually("the webhook is called", async || {
            operator.apply(&manifest, &query).await?.ok().map(|_| captured.exists())
        })
        .await?;
        operator.apply(&manifest, Operator::MANAGER).await?.ok()?;
        self.lab.api.delete(&manifest).await?;
        Ok(std::fs::read_to_string(captured)?.replace(
            &format!("\"namespace\":\"{CAPTURE}\""),
            &format!("\"namespace\":\"{GUARDED}\""),
        ))
    }

    /// What the guard stores of one step would otherwise be timed with the next.
    pub async fn wait_for_records(&self, namespace: &str) -> Result<()> {
        let audits = format!("/apis/hpa-guard.io/v1/namespaces/{namespace}/replicaaudits");
        let is_stored = async || {
            let mut records = self.lab.guard().records();
            records.retain(|record| record["namespace"] == namespace);
            let stored = self.lab.api.list(&audits).await?;
            let stored: u64 = stored.iter().filter_map(|audit| audit["total"].as_u64()).sum();
            Ok(stored >= records.len() as u64)
        };
        eventually("the guard has stored its records", is_stored).await.map(drop)
    }

    pub fn replica(&self) -> Arc<Replica> {
        self.lab.guard().replicas().remove(0)
    }

    /// Starts the guard afresh, and returns the seconds from its start until it is ready.
    pub async fn restart_guard(&self) -> Result<f64> {
        let (replica, tick) = (self.replica(), std::time::Duration::from_millis(2));
        replica.kill().await?;
        replica.revive();
        let timed = async {
            while replica.pid().is_err() {
                tokio::time::sleep(tick).await;
            }
            let started = std::time::Instant::now();
            while replica.status("/readyz").await.is_err() {
                tokio::time::sleep(tick * 5).await;
            }
            started.elapsed().as_secs_f64()
        };
        Ok(tokio::time::timeout(std::time::Duration::from_mins(3), timed).await?)
    }
}
