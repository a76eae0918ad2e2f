//! The guard, installed by its real chart.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::flood::Target;
use crate::objects::{self, Edit, text};
use crate::{Helm, Lab, Replica, eventually};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/hpa-guard");
pub const RELEASED_VERSIONS: [&str; 2] = ["0.1.0", "0.2.0"];
/// Flags that a released chart may pass, and today's binary does not know.
pub const RETIRED_FLAGS: [&str; 3] =
    ["--keep-dropped-count-for", "--helm-client-side", "--hand-back-for"];
/// The chart of the first release.
pub const RELEASED_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/released/chart");
/// The name of the release, its namespace and its objects.
pub const RELEASE: &str = "hpa-guard";

pub struct Guard<'a>(&'a Lab);

impl Lab {
    pub fn guard(&self) -> Guard<'_> {
        Guard(self)
    }

    /// Installs or upgrades with Helm 4, and waits until the API server calls the guard.
    pub async fn install(&self, flags: &str) -> Result<Guard<'_>> {
        self.install_with(Helm::V4, CHART, flags).await
    }

    pub async fn create_restricted_namespace(&self) -> Result<()> {
        let restricted =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        self.api.apply(&objects::namespace(RELEASE).with(restricted), "lab").await?.ok().map(drop)
    }

    pub async fn install_with(&self, helm: Helm, chart: &str, flags: &str) -> Result<Guard<'_>> {
        self.create_restricted_namespace().await?;
        // A developer's machine often has something on 8080, and a debug build on a busy one may
        // take more than the default second to answer.
        let values = "statusPort=28080,timeoutSeconds=2";
        let upgrade = format!("upgrade --install {RELEASE} -n {RELEASE} --set {values}");
        self.helm(helm, &format!("{upgrade} '{chart}' {flags}")).await?.ok()?;
        let guard = self.guard();
        guard.wait_for_rollout().await?;
        guard.wait_for_answer().await?;
        Ok(guard)
    }
}

impl Guard<'_> {
    /// The replicas whose pods exist.
    pub fn replicas(&self) -> Vec<Arc<Replica>> {
        self.all_replicas().into_iter().filter(|replica| !replica.is_terminating()).collect()
    }

    pub fn all_replicas(&self) -> Vec<Arc<Replica>> {
        self.0.node.replicas.lock().clone()
    }

    pub fn log(&self) -> String {
        self.all_replicas().iter().map(|replica| replica.log()).collect()
    }

    /// Waits for each text. The log is written after the answer, so it lags behind all else.
    pub async fn logs(&self, parts: &[&str]) -> Result<()> {
        let has_all = async || Ok(parts.iter().all(|part| self.log().contains(part)));
        eventually(&format!("the guard has logged {parts:?}"), has_all).await.map(drop)
    }

    /// The audit records in the log so far.
    pub fn records(&self) -> Vec<Value> {
        let lines = self.log();
        lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line["schema"].is_string())
            .collect()
    }

    /// Summed over the replicas.
    pub async fn metric(&self, name: &str, labels: &str) -> Result<f64> {
        let replicas = self.replicas();
        Ok(futures::future::try_join_all(
            replicas.iter().map(|replica| replica.metric(name, labels)),
        )
        .await?
        .iter()
        .sum())
    }

    /// Drops every packet between the guard and the API server, but not the other way round.
    pub fn cut_off(&self, is_cut: bool) {
        self.0.node.is_api_cut.send_replace(is_cut);
    }

    pub fn object(&self, api_version: &str, kind: &str, suffix: &str) -> Value {
        objects::named(api_version, kind, &format!("{RELEASE}{suffix}")).in_namespace(RELEASE)
    }

    pub fn webhooks(&self) -> Value {
        objects::cluster_scoped(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            RELEASE,
        )
    }

    pub async fn ca_bundle(&self) -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD.decode(text(
            &self.0.api.read(&self.webhooks()).await?,
            "/webhooks/0/clientConfig/caBundle",
        ))?)
    }

    /// The secret path, once the guard has published it.
    pub async fn path(&self) -> Result<String> {
        let webhooks = self.0.api.read(&self.webhooks()).await?;
        let path = text(&webhooks, "/webhooks/0/clientConfig/service/path");
        ensure!(!path.is_empty(), "the webhook has no path");
        Ok(path.to_owned())
    }

    /// A client that calls one replica as the API server would, but without its certificate.
    pub async fn direct(&self, replica: &Replica) -> Result<Target> {
        self.target_at(replica.address).await
    }

    pub async fn target_at(&self, address: SocketAddr) -> Result<Target> {
        let (host, roots) = (
            format!("{RELEASE}.{RELEASE}.svc"),
            reqwest::Certificate::from_pem_bundle(&self.ca_bundle().await?)?,
        );
        let client = reqwest::Client::builder()
            .tls_certs_only(roots)
            .tls_info(true)
            .no_proxy()
            .resolve(&host, address)
            .build()?;
        Ok((client, format!("https://{host}:{}{}", address.port(), self.path().await?)))
    }

    /// Also waits for the old replicas to stop.
    pub async fn wait_for_rollout(&self) -> Result<()> {
        let is_done = async || {
            let stored = self.0.api.read(&self.object("apps/v1", "Deployment", "")).await?;
            let (wanted, status) = (&stored["spec"]["replicas"], &stored["status"]);
            ensure!(
                status["observedGeneration"] == stored["metadata"]["generation"],
                "the controller has not seen it"
            );
            ensure!(
                ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|field| status[field] == *wanted),
                "{status}"
            );
            let running =
                self.all_replicas().iter().filter(|replica| replica.pid().is_ok()).count();
            Ok(*wanted == running
                && *wanted == self.replicas().len()
                && self.replicas().iter().all(|replica| replica.is_ready()))
        };
        eventually("the guard has rolled out", is_done).await.map(drop)
    }

    pub async fn wait_for_answer(&self) -> Result<()> {
        let probe = marker().with_annotation("probe.hpa-guard.io/ping", "");
        let answers = async || {
            Ok(!self.0.api.apply(&probe, "lab&dryRun=All").await?.ok()?.warnings.is_empty())
        };
        eventually("the API server calls the guard", answers).await.map(drop)
    }

    /// Waits until every replica has seen every change to an HPA so far, by a marker after them.
    pub async fn catch_up(&self) -> Result<()> {
        let api = &self.0.api;
        let others = api.list("/apis/autoscaling/v2/horizontalpodautoscalers").await?.len();
        api.create(&marker()).await?;
        self.wait_for_index(others + 1).await?;
        api.delete(&marker()).await?;
        self.wait_for_index(others).await
    }

    pub async fn wait_for_index(&self, hpas: usize) -> Result<()> {
        for replica in self.replicas() {
            let has_all = async || {
                Ok(replica
                    .status("/metrics")
                    .await?
                    .contains(&format!("\nhpa_guard_index_hpas {hpas}\n")))
            };
            eventually(&format!("{} knows {hpas} HPAs", replica.name), has_all).await?;
        }
        Ok(())
    }
}

fn marker() -> Value {
    objects::hpa("marker", &objects::deployment("marker", 1), 1, 1)
}
