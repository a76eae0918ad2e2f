//! The guard's pods, as the API server and the node see them.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use lab::eventually;
use lab::objects::text;
use serde_json::Value;

use crate::node::Node;

pub const REPLICAS: usize = 2;

pub struct Pod {
    pub name: String,
    /// Where it takes reviews.
    pub address: SocketAddr,
    pub restarts: u64,
    container: String,
}

impl Pod {
    fn read(pod: &Value) -> Result<Self> {
        let (name, status) = (text(pod, "/metadata/name"), &pod["status"]["containerStatuses"][0]);
        ensure!(pod["metadata"]["deletionTimestamp"].is_null(), "{name} is stopping");
        ensure!(status["ready"] == true, "{name} is not ready: {status}");
        let port = pod["spec"]["containers"][0]["ports"][0]["containerPort"].clone();
        Ok(Self {
            name: name.to_owned(),
            address: SocketAddr::new(
                text(pod, "/status/podIP").parse()?,
                serde_json::from_value(port)?,
            ),
            restarts: status["restartCount"].as_u64().context("no restart count")?,
            container: text(status, "/containerID").trim_start_matches("containerd://").to_owned(),
        })
    }

    /// Waits until the rollout is over, every replica is ready and no other pod is left.
    pub async fn all_at_rest(node: &Node) -> Result<Vec<Self>> {
        Self::at_rest(node, REPLICAS).await
    }

    pub async fn scale_to(node: &Node, replicas: usize) -> Result<Vec<Self>> {
        let scale = format!("scale -n hpa-guard deploy/hpa-guard --replicas={replicas}");
        node.lab.kubectl(&scale).await?.ok()?;
        Self::at_rest(node, replicas).await
    }

    async fn at_rest(node: &Node, replicas: usize) -> Result<Vec<Self>> {
        let status = "rollout status -n hpa-guard deploy/hpa-guard --timeout=3m";
        node.lab.kubectl(status).await?.ok()?;
        let mut pods = Vec::new();
        eventually("the guard's pods are at rest", async || {
            let stored = node.lab.api.list("/api/v1/namespaces/hpa-guard/pods").await?;
            pods = stored.iter().map(Self::read).collect::<Result<_>>()?;
            Ok(pods.len() == replicas)
        })
        .await?;
        Ok(pods)
    }

    /// Signals the process behind the kubelet's back.
    pub async fn signal(&self, node: &Node, signal: &str) -> Result<()> {
        node.ctr(&format!("tasks kill --signal {signal} {}", self.container)).await.map(drop)
    }

    pub async fn kill(&self, node: &Node, signal: &str) -> Result<()> {
        self.signal(node, signal).await?;
        self.wait_for_restart(node).await
    }

    pub async fn wait_for_restart(&self, node: &Node) -> Result<()> {
        let path = format!("/api/v1/namespaces/hpa-guard/pods/{}", self.name);
        let is_back =
            async || Ok(Self::read(&node.lab.api.get(&path).await?)?.restarts > self.restarts);
        eventually("the kubelet has restarted it", is_back).await.map(drop)
    }

    pub async fn pid(&self, node: &Node) -> Result<u32> {
        let tasks = node.ctr("tasks list").await?;
        let task = tasks.lines().find(|line| line.starts_with(&self.container));
        Ok(task.and_then(|task| task.split_whitespace().nth(1)).context("no task")?.parse()?)
    }

    /// How many are open to its port for reviews.
    pub async fn connections(&self, node: &Node) -> Result<usize> {
        let (pid, port) = (self.pid(node).await?, self.address.port());
        let list = format!("--target {pid} --net ss -Htn state established sport = {port}");
        Ok(node.lab.run("nsenter".as_ref(), &list).await?.ok()?.stdout.lines().count())
    }

    /// The container's memory limit as the kernel has it, and the most that it has used.
    pub async fn memory_limit_and_peak(&self, node: &Node) -> Result<[u64; 2]> {
        let cgroups = format!("/proc/{}/root/sys/fs/cgroup", self.pid(node).await?);
        let read = |version_1: &str, version_2: &str| {
            let bytes = fs::read_to_string(format!("{cgroups}/memory/{version_1}"))
                .or_else(|_| fs::read_to_string(format!("{cgroups}/{version_2}")))?;
            anyhow::Ok(bytes.trim().parse()?)
        };
        Ok([
            read("memory.limit_in_bytes", "memory.max")?,
            read("memory.max_usage_in_bytes", "memory.peak")?,
        ])
    }
}
