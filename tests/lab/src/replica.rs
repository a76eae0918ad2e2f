//! One pod of the guard: the real binary, with the pod's arguments, volumes and service account.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::control_plane::kubeconfig;
use crate::kubelet::Node;
use crate::objects::{self, items, text};
use crate::volumes::Volume;
use crate::{Processes, eventually};

/// How long the Service goes on sending to a pod that is going or gone.
const ENDPOINT_LAG: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

pub struct Replica {
    pub name: String,
    pub address: SocketAddr,
    status_address: SocketAddr,
    processes: Arc<Processes>,
    http: reqwest::Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pid: Option<u32>,
    is_held_down: bool,
    is_terminating: bool,
    is_ready: bool,
    was_ready: Option<Instant>,
    exit_code: Option<i32>,
}

impl Replica {
    pub(crate) fn new(pod: &Value, ip: IpAddr, processes: Arc<Processes>) -> Result<Self> {
        let port = |place: usize| {
            serde_json::from_value(
                pod["spec"]["containers"][0]["ports"][place]["containerPort"].clone(),
            )
        };
        Ok(Self {
            name: text(pod, "/metadata/name").to_owned(),
            address: SocketAddr::new(ip, port(0)?),
            status_address: SocketAddr::new(ip, port(1)?),
            processes,
            http: reqwest::Client::builder()
                .tls_certs_only([])
                .no_proxy()
                .timeout(Duration::from_secs(2))
                .build()?,
            state: Mutex::default(),
        })
    }

    pub(crate) async fn run(&self, node: &Node, pod: &Value) -> Result<()> {
        let volumes = Volume::all_of(pod, &self.processes);
        for volume in &volumes {
            while volume.sync(&node.api).await.is_err() {
                tokio::time::sleep(TICK).await;
            }
        }
        let mut command = self.command(node, pod, &volumes).await?;
        let readiness_path = text(pod, "/spec/containers/0/readinessProbe/httpGet/path");
        let mut reported = false;

        while !self.state.lock().is_terminating {
            if self.state.lock().is_held_down {
                tokio::time::sleep(TICK).await;
                continue;
            }
            let mut child = self.processes.spawn(&self.name, &mut command)?;
            self.state.lock().pid = child.id();
            let exit = loop {
                if let Ok(exit) = tokio::time::timeout(TICK, child.wait()).await {
                    break exit?;
                }
                let is_ready = self.status(readiness_path).await.is_ok();
                self.note_readiness(is_ready);
                if is_ready != reported
                    && node
                        .api
                        .merge(pod, "/status", &objects::running(0, 0, is_ready))
                        .await
                        .is_ok()
                {
                    reported = is_ready;
                }
                for volume in &volumes {
                    let _ = volume.sync(&node.api).await;
                }
            };
            self.note_readiness(false);
            self.state.lock().exit_code = exit.code();
            self.state.lock().pid = None;
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }

    fn note_readiness(&self, is_ready: bool) {
        let mut state = self.state.lock();
        if state.is_ready {
            state.was_ready = Some(Instant::now());
        }
        state.is_ready = is_ready;
    }

    async fn command(&self, node: &Node, pod: &Value, volumes: &[Volume]) -> Result<Command> {
        let (namespace, account) =
            (text(pod, "/metadata/namespace"), text(pod, "/spec/serviceAccountName"));
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let token = node
            .api
            .send(
                Method::POST,
                &path,
                "application/json",
                &json!({"spec": {"expirationSeconds": 604_800}}),
            )
            .await?
            .ok()?;
        let config =
            kubeconfig(node.api_proxy, &self.processes, text(&token.body, "/status/token"));

        let mount = |argument: String, volume: &Volume| {
            let folder = volume.folder.display();
            argument.replace(&format!("={}/", volume.mount_path), &format!("={folder}/"))
        };
        let arguments = items(pod, "/spec/containers/0/args").iter().filter_map(Value::as_str);
        let arguments = arguments.map(|it| volumes.iter().fold(it.to_owned(), mount)).collect();
        let mut command = node.command_for(text(pod, "/spec/containers/0/image"), arguments);
        command
            .env("KUBECONFIG", self.processes.write(&format!("{}.kubeconfig", self.name), config)?)
            .env("HOSTNAME", &self.name);
        for variable in items(pod, "/spec/containers/0/env") {
            anyhow::ensure!(
                text(variable, "/valueFrom/fieldRef/fieldPath") == "status.podIP",
                "the lab cannot fill {variable}"
            );
            command.env(text(variable, "/name"), self.address.ip().to_string());
        }
        Ok(command)
    }

    /// Whether the Service sends to it.
    pub fn is_endpoint(&self) -> bool {
        let state = self.state.lock();
        state.is_ready || state.was_ready.is_some_and(|then| then.elapsed() < ENDPOINT_LAG)
    }

    pub(crate) fn terminate(&self) {
        self.state.lock().is_terminating = true;
        let _ = self.signal(Signal::TERM);
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.state.lock().is_terminating
    }

    pub fn is_ready(&self) -> bool {
        self.state.lock().is_ready
    }

    pub fn pid(&self) -> Result<u32> {
        self.state.lock().pid.context("the replica is not running")
    }

    /// Present once it has ended by itself.
    pub fn exit_code(&self) -> Option<i32> {
        self.state.lock().exit_code
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(
            Pid::from_raw(self.pid()?.cast_signed()).context("no such process")?,
            signal,
        )?)
    }

    /// It stays dead until `revive`.
    pub async fn kill(&self) -> Result<()> {
        self.state.lock().is_held_down = true;
        self.signal(Signal::KILL)?;
        eventually("the replica is dead", async || Ok(self.pid().is_err())).await.map(drop)
    }

    /// It accepts connections and answers nothing until `revive`.
    pub fn hang(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn revive(&self) {
        self.state.lock().is_held_down = false;
        let _ = self.signal(Signal::CONT);
    }

    pub fn log(&self) -> String {
        self.processes.log(&self.name)
    }

    /// A page of the status port.
    pub async fn status(&self, path: &str) -> Result<String> {
        let page = self.http.get(format!("http://{}{path}", self.status_address)).send().await?;
        let (status, text) = (page.status(), page.text().await?);
        anyhow::ensure!(status.is_success(), "{status}: {text}");
        Ok(text)
    }

    /// The sum of a metric's series whose labels contain this text.
    pub async fn metric(&self, name: &str, labels: &str) -> Result<f64> {
        crate::metrics::sum_of(&self.status("/metrics").await?, name, labels)
            .with_context(|| format!("there is no {name}{{{labels}}}"))
    }
}
