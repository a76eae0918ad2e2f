//! The stand-in for a node. It runs the guard's pods as processes, and only marks others ready.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::control_plane::ControlPlane;
use crate::guard::{RELEASED_VERSIONS, RETIRED_FLAGS};
use crate::objects::{self, Edit, text};
use crate::{Api, Options, Processes, Replica, network};

pub struct Node {
    pub api: Api,
    pub processes: Arc<Processes>,
    pub binary: PathBuf,
    /// Beside a real node it only lists them, for the metrics.
    runs_pods: bool,
    /// The way by which the guard reaches the API server.
    pub api_proxy: SocketAddr,
    pub is_api_cut: watch::Sender<bool>,
    pub pods: Mutex<BTreeMap<String, Value>>,
    /// Every replica that has run, oldest first.
    pub replicas: Mutex<Vec<Arc<Replica>>>,
    services: Mutex<HashSet<Ipv4Addr>>,
    next_host: AtomicU8,
}

impl Node {
    pub async fn start(
        plane: &ControlPlane,
        options: &Options,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Arc<Self>> {
        let (api_server, proxy) =
            (plane.address, TcpListener::bind((plane.address.ip(), 0)).await?);
        let node = Arc::new(Self {
            api: plane.api("admin")?,
            processes: Arc::clone(&plane.processes),
            binary: options.binary.clone(),
            runs_pods: options.real_node.is_none(),
            api_proxy: proxy.local_addr()?,
            is_api_cut: watch::Sender::new(false),
            pods: Mutex::default(),
            replicas: Mutex::default(),
            services: Mutex::default(),
            next_host: AtomicU8::new(2),
        });
        tasks.spawn(network::forward(proxy, move || Some(api_server), node.is_api_cut.subscribe()));
        let watcher = Arc::clone(&node);
        tasks.spawn(async move {
            loop {
                let _ = watcher
                    .api
                    .watch("/api/v1/pods", "", |pod, is_deleted| watcher.notice(&pod, is_deleted))
                    .await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Ok(node)
    }

    /// Today's binary stands in for a released one, with the flags that it still knows.
    pub fn command_for(&self, image: &str, mut arguments: Vec<String>) -> Command {
        let is_released = RELEASED_VERSIONS.iter().any(|tag| image.ends_with(&format!(":{tag}")));
        if is_released {
            arguments.retain(|it| !RETIRED_FLAGS.iter().any(|flag| it.starts_with(flag)));
        }
        let mut command = self.processes.command(&self.binary);
        command.args(arguments);
        command
    }

    fn notice(self: &Arc<Self>, pod: &Value, is_deleted: bool) {
        let pod = pod
            .with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"managedFields": null}}));
        let (uid, name) = (text(&pod, "/metadata/uid").to_owned(), text(&pod, "/metadata/name"));
        if is_deleted {
            self.pods.lock().remove(&uid);
            self.replicas
                .lock()
                .iter()
                .filter(|replica| replica.name == name)
                .for_each(|replica| replica.terminate());
        } else if self.pods.lock().insert(uid, pod.clone()).is_none() && self.runs_pods {
            tokio::spawn(Arc::clone(self).start_pod(pod));
        }
    }

    async fn start_pod(self: Arc<Self>, pod: Value) {
        if text(&pod, "/spec/containers/0/name") == "hpa-guard" {
            if let Err(error) = self.run_guard(pod).await {
                eprintln!("a pod of the guard could not run: {error:#}");
            }
        // A pod that no controller made is one whose status a test sets itself.
        } else if !objects::items(&pod, "/metadata/ownerReferences").is_empty() {
            // Long ago, so that its CPU counts at once.
            let _ = self.api.merge(&pod, "/status", &objects::running(900, 800, true)).await;
        }
    }

    async fn run_guard(self: Arc<Self>, pod: Value) -> Result<()> {
        let service = objects::named("v1", "Service", text(&pod, "/spec/serviceAccountName"));
        let service =
            self.api.read(&service.in_namespace(text(&pod, "/metadata/namespace"))).await?;
        let cluster_ip: Ipv4Addr = text(&service, "/spec/clusterIP").parse()?;
        let [a, b, c, _] = cluster_ip.octets();
        let ip = if pod["metadata"]["labels"]["lab/direct"].is_string() {
            // For the benchmark, which must not measure a forwarder.
            cluster_ip
        } else {
            let port = serde_json::from_value(service["spec"]["ports"][0]["port"].clone())?;
            if self.services.lock().insert(cluster_ip) {
                self.serve_service((cluster_ip, port).into()).await?;
            }
            Ipv4Addr::new(a, b, c, self.next_host.fetch_add(1, Ordering::Relaxed))
        };
        let replica = Arc::new(Replica::new(&pod, IpAddr::V4(ip), Arc::clone(&self.processes))?);
        self.replicas.lock().push(Arc::clone(&replica));
        if !self.pods.lock().contains_key(text(&pod, "/metadata/uid")) {
            replica.terminate();
        }
        replica.run(&self, &pod).await
    }

    async fn serve_service(self: &Arc<Self>, address: SocketAddr) -> Result<()> {
        let (node, turn) = (Arc::clone(self), AtomicUsize::new(0));
        let pick = move || {
            let endpoints: Vec<_> = node
                .replicas
                .lock()
                .iter()
                .filter(|replica| replica.is_endpoint())
                .map(|replica| replica.address)
                .collect();
            endpoints.get(turn.fetch_add(1, Ordering::Relaxed) % endpoints.len().max(1)).copied()
        };
        let listener = TcpListener::bind(address).await?;
        tokio::spawn(async move {
            let never_cut = watch::Sender::new(false);
            network::forward(listener, pick, never_cut.subscribe()).await
        });
        Ok(())
    }
}
