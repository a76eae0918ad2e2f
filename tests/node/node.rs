//! containerd, the kubelet, kube-proxy and the scheduler, on the lab's control plane.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use anyhow::{Context, Result};
use lab::{Lab, NodeNetwork, Options, eventually, tools};
use serde_json::json;

pub const NETWORK: NodeNetwork = NodeNetwork {
    address: Ipv4Addr::new(10, 88, 0, 1),
    first_service: Ipv4Addr::new(10, 96, 0, 1),
};
/// The image of the lab's workloads, and the sandbox image in containerd.toml.
pub const SLEEPER_IMAGE: &str = "docker.io/library/app:1";
const CONFIGURATION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node");

pub struct Node {
    pub lab: Lab,
}

impl Node {
    pub async fn start() -> Result<Self> {
        let options = Options {
            controllers: "*",
            controller_flags: &["--root-ca-file=ca.crt", "--flex-volume-plugin-dir=/var/lib/flex"],
            real_node: Some(NETWORK),
            ..Options::new(env!("CARGO_BIN_EXE_hpa-guard"))
        };
        let node = Self { lab: Lab::start(options).await? };
        let address = NETWORK.address;

        let addresses = json!({
            "type": "host-local",
            "subnet": format!("{}/24", address & Ipv4Addr::new(255, 255, 255, 0)),
            "routes": [{"dst": "0.0.0.0/0"}],
        });
        let bridge =
            json!({"type": "bridge", "bridge": "pods", "isGateway": true, "ipam": addresses});
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
        std::fs::create_dir("/run/cni-config")?;
        std::fs::write("/run/cni-config/pods.conflist", network.to_string())?;

        node.spawn("containerd".as_ref(), &[&format!("--config={CONFIGURATION}/containerd.toml")])?;
        eventually("containerd answers", async || node.ctr("version").await.map(|_| true)).await?;
        node.ctr("images import /run/sleeper.tar").await?;

        let kubeconfig = "--kubeconfig=admin.kubeconfig";
        let kubelet = format!("--config={CONFIGURATION}/kubelet.yaml");
        let node_ip = format!("--node-ip={address}");
        node.spawn(&tools::kubernetes("kubelet")?, &[kubeconfig, &kubelet, &node_ip])?;
        node.spawn(
            &tools::kubernetes("kube-scheduler")?,
            &[kubeconfig, "--leader-elect=false", "--secure-port=0"],
        )?;
        node.spawn(
            &tools::kubernetes("kube-proxy")?,
            &[
                kubeconfig,
                "--proxy-mode=nftables",
                // Zero leaves each of these as the machine has it.
                "--oom-score-adj=0",
                "--conntrack-max-per-core=0",
                "--conntrack-tcp-timeout-established=0",
                "--conntrack-tcp-timeout-close-wait=0",
            ],
        )?;
        eventually("the node is ready", async || {
            node.lab.kubectl("wait --for=condition=Ready node/node").await?.ok().map(|_| true)
        })
        .await
        .inspect_err(|_| node.lab.processes().print_log_ends())?;
        Ok(node)
    }

    fn spawn(&self, program: &Path, arguments: &[&str]) -> Result<()> {
        let name = program.file_name().context("no program")?.to_string_lossy();
        let processes = self.lab.processes();
        processes.spawn(&name, processes.command(program).args(arguments)).map(drop)
    }

    /// Runs containerd's client on the kubelet's containers and images.
    pub async fn ctr(&self, arguments: &str) -> Result<String> {
        Ok(self.lab.run("ctr".as_ref(), &format!("-n k8s.io {arguments}")).await?.ok()?.stdout)
    }

    /// Drops every packet between the node and this address.
    pub async fn cut_off(&self, address: IpAddr) -> Result<()> {
        let chain = |hook, side| {
            let kind = format!("type filter hook {hook} priority 0");
            format!("chain {hook} {{ {kind}; ip {side} {address} drop; }}")
        };
        let (from, to) = (chain("input", "saddr"), chain("postrouting", "daddr"));
        self.nft(&format!("table ip cut {{ {from}; {to}; }}")).await
    }

    /// Ends every `cut_off`.
    pub async fn reconnect(&self) -> Result<()> {
        self.nft("delete table ip cut").await
    }

    async fn nft(&self, commands: &str) -> Result<()> {
        self.lab.run("nft".as_ref(), &format!("'{commands}'")).await?.ok().map(drop)
    }

    /// Returns the chart's flags for the archive's image.
    pub async fn import(&self, archive: &Path) -> Result<String> {
        let before = self.ctr("images list --quiet").await?;
        self.ctr(&format!("images import '{}'", archive.display())).await?;
        let after = self.ctr("images list --quiet").await?;
        let is_new = |name: &&str| !name.contains("sha256:") && !before.lines().any(|b| b == *name);
        let (repository, tag) = (after.lines().find(is_new))
            .and_then(|name| name.rsplit_once(':'))
            .with_context(|| format!("{} has no tag of its own", archive.display()))?;
        Ok(format!("--set-string image.repository={repository},image.tag={tag}"))
    }

    pub async fn print_state(&self) -> Result<()> {
        self.lab.processes().print_log_ends();
        for arguments in [
            "get pods -A -o wide",
            "events -n hpa-guard",
            "logs -n hpa-guard -l app.kubernetes.io/name=hpa-guard --prefix",
        ] {
            println!("--- kubectl {arguments}\n{}", self.lab.kubectl(arguments).await?.stdout);
        }
        Ok(())
    }
}
