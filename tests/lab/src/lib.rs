//! A real Kubernetes control plane on loopback: etcd, the API server and the HPA controller.
//!
//! Stand-ins take the place of the kubelet, kube-proxy and the metrics APIs.
#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "a library for tests, not an API"
)]

mod api;
mod assertions;
mod busy_writers;
mod control_plane;
mod etcd;
pub mod flood;
mod go_build;
mod guard;
mod kubelet;
mod metrics;
pub mod network;
pub mod objects;
pub mod pki;
mod process;
mod replica;
mod shop;
pub mod tools;
mod volumes;
mod writers;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use api::{Api, Reply};
pub use assertions::{assert_has, column};
pub use busy_writers::{BusyWriters, Tally};
pub use control_plane::{HOSTILE_USER, NodeNetwork, OPERATOR_USER};
pub use guard::{CHART, Guard, RELEASE, RELEASED_CHART, RETIRED_FLAGS};
pub use metrics::{Load, Metrics, sum_of};
pub use process::{Output, Processes, memory_bytes};
pub use replica::Replica;
pub use tools::{Helm, Tools};
pub use writers::{Counts, Operator};

use self::control_plane::ControlPlane;
use self::kubelet::Node;
use self::objects::Edit;

/// Where the workloads go; the kubeconfig's default.
pub const NAMESPACE: &str = "shop";
/// Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Options {
    /// What the chart's pods run.
    pub binary: PathBuf,
    /// With none, no controller manager is started.
    pub controllers: &'static str,
    pub api_server_flags: &'static [&'static str],
    pub controller_flags: &'static [&'static str],
    /// Have the API server keep an audit log.
    pub audit_log: bool,
    /// Leave the pods and Services to a real node, which the caller starts on this network.
    pub real_node: Option<NodeNetwork>,
}

impl Options {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            controllers: "horizontalpodautoscaling,deployment,replicaset,replicationcontroller,\
                          statefulset,garbagecollector",
            api_server_flags: &[],
            controller_flags: &[],
            audit_log: false,
            real_node: None,
        }
    }
}

/// Dropping it ends every process that it started.
pub struct Lab {
    pub api: Api,
    pub metrics: Metrics,
    pub tools: Tools,
    pub control_plane: ControlPlane,
    node: Arc<Node>,
    _tasks: JoinSet<Result<()>>,
}

impl Lab {
    pub async fn start(options: Options) -> Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        // A test opens thousands of connections, and a desktop allows 1,024 unless asked.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        let tools = Tools::find()?;
        let control_plane = ControlPlane::start(&tools, &options).await?;
        let api = control_plane.api("admin")?;
        api.create(&objects::namespace(NAMESPACE)).await?;

        let mut tasks = JoinSet::new();
        let node = Node::start(&control_plane, &options, &mut tasks).await?;
        // The controller must find the metrics APIs in its first discovery.
        let metrics = Metrics::start(&control_plane, Arc::clone(&node), &mut tasks).await?;
        control_plane.start_controllers(&tools, &options)?;
        Ok(Self { api, metrics, tools, control_plane, node, _tasks: tasks })
    }

    pub fn processes(&self) -> &Processes {
        &self.control_plane.processes
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.processes().path("admin.kubeconfig")
    }

    /// Writes a file that lasts as long as the lab.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        Ok(self.processes().write(name, contents)?.display().to_string())
    }

    /// Runs a program as the cluster's admin. The arguments are split as a shell would.
    pub async fn run(&self, program: &Path, arguments: &str) -> Result<Output> {
        let mut command = self.processes().command(program);
        command.env("KUBECONFIG", self.kubeconfig());
        Output::of(command, arguments).await
    }

    pub async fn kubectl(&self, arguments: &str) -> Result<Output> {
        self.run(&self.tools.kubectl, arguments).await
    }

    pub async fn helm(&self, helm: Helm, arguments: &str) -> Result<Output> {
        self.run(self.tools.helm(helm), arguments).await
    }

    /// Defines a namespaced kind that takes any field, and waits until it is served.
    pub async fn define(&self, api_version: &str, kind: &str, subresources: Value) -> Result<()> {
        let (group, version) = api_version.split_once('/').context("a CRD needs a group")?;
        let plural = objects::plural(kind);
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": anything},
                "subresources": subresources,
            }],
        });
        // Kubernetes' own groups need this.
        let crd = objects::crd(&format!("{plural}.{group}"))
            .with_annotation("api-approved.kubernetes.io", "unapproved");
        self.api.create(&crd.with_spec(spec)).await?;
        let discovery = format!("/apis/{api_version}");
        let is_served = async || Ok(self.api.text(&discovery).await?.contains(&plural));
        eventually("the CRD is served", is_served).await.map(drop)
    }

    pub async fn hpa_guard(&self, arguments: &str) -> Result<Output> {
        self.run(&self.node.binary, arguments).await
    }
}

/// Polls until the check passes; an error counts as "not yet".
pub async fn eventually(
    what: &str,
    mut check: impl AsyncFnMut() -> Result<bool>,
) -> Result<Duration> {
    let started = Instant::now();
    loop {
        match check().await {
            Ok(true) => return Ok(started.elapsed()),
            last if started.elapsed() > PATIENCE => {
                let last = last.map_err(|error| format!("{error:#}"));
                bail!("gave up waiting until {what}; the last check gave {last:?}")
            }
            _ => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
