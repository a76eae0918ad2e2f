//! etcd, the API server and the controller manager.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Child;
use tokio::sync::Mutex;

use crate::etcd::{self, Etcd};
use crate::pki::Authority;
use crate::{Api, NAMESPACE, Options, Processes, Tools, eventually};

pub const OPERATOR_USER: &str = "system:serviceaccount:rhdh-operator:rhdh-controller-manager";
pub const HOSTILE_USER: &str = "=cmd|'x'\n\x1b[31m\"eve\"\u{202e}";
/// By the short name that `ControlPlane::api` takes. Only `guest` has no rights.
const USERS: [(&str, &str, &str); 4] = [
    ("admin", "admin", "system:masters"),
    ("operator", OPERATOR_USER, "system:masters"),
    ("hostile", HOSTILE_USER, "system:masters"),
    ("guest", "guest", "guests"),
];

/// The minor versions in which an HPA's own tolerance needs a feature gate.
const TOLERANCE_IS_ALPHA: [u32; 2] = [33, 34];

/// The addresses of a real node, in a network namespace of its own.
#[derive(Clone, Copy)]
pub struct NodeNetwork {
    /// The node's and the API server's, on the pods' bridge.
    pub address: Ipv4Addr,
    /// The API server's Service, at the start of a /24.
    pub first_service: Ipv4Addr,
}

impl NodeNetwork {
    pub fn service_range(&self) -> String {
        format!("{}/24", self.first_service & Ipv4Addr::new(255, 255, 255, 0))
    }
}

pub struct ControlPlane {
    pub processes: Arc<Processes>,
    pub authority: Authority,
    /// Each lab has its own 127.x.y.0/24, so labs run side by side on fixed ports.
    pub address: SocketAddr,
    secret: String,
    etcd: Mutex<Etcd>,
    api_server: Mutex<Option<Child>>,
    controllers: parking_lot::Mutex<Option<Child>>,
    api_server_command: (PathBuf, Vec<String>),
    _claim: TcpListener,
}

impl ControlPlane {
    pub(crate) async fn start(tools: &Tools, options: &Options) -> Result<Self> {
        let on_loopback = || Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), 1);
        let mut addresses =
            (0..100).map(|_| options.real_node.map_or_else(on_loopback, |node| node.address));
        let claim = addresses.find_map(|ip| TcpListener::bind((ip, 26_000)).ok());
        let claim = claim.context("cannot listen anywhere in 127.0.0.0/8; the lab needs Linux")?;
        let ip = claim.local_addr()?.ip();
        let client_url = etcd::url(ip);
        let processes = Arc::new(Processes::new()?);
        let etcd = Etcd::start(tools, &processes, ip).await?;

        let mut names = vec![ip.to_string()];
        let network = if let Some(node) = options.real_node {
            names.push(node.first_service.to_string());
            format!(
                "--advertise-address={ip} --service-cluster-ip-range={} \
                 --kubelet-preferred-address-types=InternalIP",
                node.service_range()
            )
        } else {
            format!(
                "--advertise-address=127.0.0.1 --service-cluster-ip-range={}128/25 \
                 --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount",
                ip.to_string().trim_end_matches('1')
            )
        };
        let mut flags = format!(
            "--etcd-servers={client_url} --bind-address={ip} --secure-port=26443 {network} \
             --tls-cert-file=serving.crt --tls-private-key-file=serving.key \
             --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-issuer=https://lab.invalid --service-account-key-file=serving.crt \
             --service-account-signing-key-file=serving.key \
             --admission-control-config-file=admission.json {}",
            options.api_server_flags.join(" ")
        );
        if options.audit_log {
            flags += " --audit-policy-file=audit-policy.json --audit-log-path=audit.jsonl";
        }
        if TOLERANCE_IS_ALPHA.contains(&tools.minor()?) {
            flags += " --feature-gates=HPAConfigurableTolerance=true";
        }
        let plane = Self {
            processes,
            authority: Authority::new()?,
            address: (ip, 26_443).into(),
            secret: rcgen::KeyPair::generate()?
                .public_key_raw()
                .iter()
                .map(u8::to_string)
                .collect(),
            etcd: Mutex::new(etcd),
            api_server: Mutex::default(),
            controllers: parking_lot::Mutex::default(),
            api_server_command: (
                tools.api_server.clone(),
                flags.split_whitespace().map(String::from).collect(),
            ),
            _claim: claim,
        };
        plane.write_files(names)?;
        plane.start_api_server().await?;
        Ok(plane)
    }

    fn write_files(&self, server_names: Vec<String>) -> Result<()> {
        let files = &self.processes;
        let serving = self.authority.issue_for(server_names)?;
        files.write("ca.crt", self.authority.pem())?;
        files.write("serving.crt", serving.certificate)?;
        files.write("serving.key", serving.key)?;
        let line = |(short, name, group): (&str, &str, &str)| {
            format!("{},\"{}\",{short},{group}\n", self.token(short), name.replace('"', "\"\""))
        };
        files.write("tokens.csv", USERS.map(line).concat())?;
        for (user, ..) in USERS {
            files.write(
                &format!("{user}.kubeconfig"),
                kubeconfig(self.address, files, &self.token(user)),
            )?;
        }

        // The client certificate that the API server shows to a webhook that asks for one.
        let client = self.authority.issue("kube-apiserver")?;
        let user = json!({
            "client-certificate": files.write("client.crt", client.certificate)?,
            "client-key": files.write("client.key", client.key)?,
        });
        let users =
            json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]});
        let version = "apiserver.config.k8s.io/v1";
        let webhooks = json!({
            "apiVersion": version,
            "kind": "WebhookAdmissionConfiguration",
            "kubeConfigFile": files.write("webhooks.json", users.to_string())?,
        });
        let plugins = json!([{"name": "MutatingAdmissionWebhook", "configuration": webhooks}]);
        files.write(
            "admission.json",
            json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins})
                .to_string(),
        )?;

        let rules =
            json!([{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}]);
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": rules,
        });
        files.write("audit-policy.json", policy.to_string())?;
        Ok(())
    }

    pub fn etcd_url(&self) -> String {
        etcd::url(self.address.ip())
    }

    fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    /// A client for `admin`, `operator`, `hostile` or `guest`.
    pub fn api(&self, user: &str) -> Result<Api> {
        Api::new(self.address, &self.authority.pem(), &self.token(user))
    }

    pub async fn start_api_server(&self) -> Result<()> {
        let (program, flags) = &self.api_server_command;
        let mut child =
            self.processes.spawn("kube-apiserver", self.processes.command(program).args(flags))?;
        let api = self.api("admin")?;
        let is_ready = async || api.text("/readyz").await.map(|_| true);
        tokio::select! {
            ready = eventually("the API server is ready", is_ready) => ready?,
            _ = child.wait() => {
                anyhow::bail!("the API server ended:\n{}", self.processes.log("kube-apiserver"))
            }
        };
        *self.api_server.lock().await = Some(child);
        Ok(())
    }

    pub async fn kill_api_server(&self) -> Result<()> {
        Ok(self
            .api_server
            .lock()
            .await
            .take()
            .context("the API server is not running")?
            .kill()
            .await?)
    }

    pub async fn back_up(&self, tools: &Tools) -> Result<()> {
        self.etcd.lock().await.back_up(tools, &self.processes).await
    }

    /// Takes the cluster back to its backup, with the API server stopped meanwhile.
    pub async fn restore(&self, tools: &Tools) -> Result<()> {
        self.kill_api_server().await?;
        self.etcd.lock().await.restore(tools, &self.processes).await?;
        self.start_api_server().await
    }

    pub fn start_controllers(&self, tools: &Tools, options: &Options) -> Result<()> {
        if options.controllers.is_empty() {
            return Ok(());
        }
        let mut command = self.processes.command(&tools.controller_manager);
        command.args([
            "--kubeconfig=admin.kubeconfig",
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        command.args([
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--horizontal-pod-autoscaler-downscale-stabilization=2s",
        ]);
        command
            .args([
                "--kube-api-qps=500",
                "--kube-api-burst=500",
                "--controllers",
                options.controllers,
            ])
            .args(options.controller_flags);
        if TOLERANCE_IS_ALPHA.contains(&tools.minor()?) {
            command.arg("--feature-gates=HPAConfigurableTolerance=true");
        }
        *self.controllers.lock() =
            Some(self.processes.spawn("kube-controller-manager", &mut command)?);
        Ok(())
    }

    pub async fn stop_controllers(&self) -> Result<()> {
        let mut controllers = self.controllers.lock().take().context("no controller is running")?;
        Ok(controllers.kill().await?)
    }

    /// The entries of the API server's audit log, given `Options::audit_log`.
    pub fn audit_log(&self) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.processes.path("audit.jsonl"))?;
        // The last line may be half written.
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        if std::thread::current().name().is_some_and(|name| name != "main") {
            self.processes.print_log_ends();
        }
        self.processes.end_all();
    }
}

pub(crate) fn kubeconfig(server: SocketAddr, files: &Processes, token: &str) -> String {
    let (server, authority) = (format!("https://{server}"), files.path("ca.crt"));
    let cluster = json!({"server": server, "certificate-authority": authority});
    let context = json!({"cluster": "lab", "user": "lab", "namespace": NAMESPACE});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": context}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
    });
    config.to_string()
}
