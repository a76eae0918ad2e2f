//! What a guard in production goes through, with writers that ask for another count all the while.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::objects::{Edit, deployment, hpa, utilization};
use lab::{BusyWriters, CHART, Counts, Helm, Lab, Load, RELEASED_CHART, eventually, flood};
use serde_json::{Value, json};

use crate::hangs::{self, Hang};
use crate::node::Node;
use crate::pods::{Pod, REPLICAS};

const COUNT: i64 = 3;

pub async fn run(node: &Node, image: &str) -> Result<()> {
    let lab = &node.lab;
    let web = autoscaled_workload(lab).await?;
    lab.create_restricted_namespace().await?;

    let began = Instant::now();
    helm(lab, &format!("install hpa-guard '{CHART}' {image}")).await?;
    println!("ready {:.0?} after helm install", began.elapsed());
    for pod in Pod::all_at_rest(node).await? {
        let user = std::fs::metadata(format!("/proc/{}", pod.pid(node).await?))?.uid();
        ensure!(user == 65532, "it runs as user {user}");
    }
    port_forward_reaches_the_status_port(lab).await?;

    let mut writes = Writes::start(lab, &web).await?;
    lab.kubectl("rollout restart -n hpa-guard deploy/hpa-guard").await?.ok()?;
    let pods = Pod::all_at_rest(node).await?;
    writes.were_unharmed_by("a rolling restart").await?;

    lab.kubectl(&format!("delete pod -n hpa-guard {}", pods[0].name)).await?.ok()?;
    let pods = Pod::all_at_rest(node).await?;
    writes.were_unharmed_by("a deleted pod").await?;

    pods[0].kill(node, "SIGTERM").await?;
    writes.were_unharmed_by("a process killed by SIGTERM").await?;

    // The API server does not repeat a call that was under way or was refused. It fails open.
    pods[1].kill(node, "SIGKILL").await?;
    writes.outlasted_the_gap_of("a process killed by SIGKILL", lab, &web).await?;
    drop(writes);

    it_outlasts_a_flood_under_its_memory_limit(node).await?;
    for (hang, victims) in [(Hang::Stopped, 1), (Hang::CutOff, 1), (Hang::CutOff, REPLICAS)] {
        hangs::no_write_fails(node, &web, hang, victims).await?;
    }
    helm(lab, "uninstall hpa-guard").await?;
    upgrades_fail_no_write(node, &web, image).await?;

    // `--reuse-values` keeps an earlier release's timeout. The liveness probe then ends the wait.
    helm(lab, &format!("upgrade hpa-guard '{CHART}' --set timeoutSeconds=2 {image}")).await?;
    hangs::no_write_fails(node, &web, Hang::Stopped, REPLICAS).await
}

async fn helm(lab: &Lab, arguments: &str) -> Result<()> {
    lab.helm(Helm::V4, &format!("{arguments} -n hpa-guard --wait")).await?.ok().map(drop)
}

async fn autoscaled_workload(lab: &Lab) -> Result<Value> {
    let stops_at_once = json!({"template": {"spec": {"terminationGracePeriodSeconds": 0}}});
    let web = deployment("web", COUNT).with_spec(stops_at_once);
    let content = json!({"metrics": [utilization("memory", 65)]});
    let hpa = hpa("web", &web, COUNT, 6).with_spec(content);
    lab.metrics.set("web", Load::Cpu(0));
    lab.api.create(&web).await?;
    lab.api.create(&hpa).await?;
    lab.api.reports(&hpa, "ValidMetricFound").await?;
    Ok(web)
}

/// The writers, and a witness that does not go by their replies.
struct Writes {
    busy: BusyWriters,
    counts: Counts,
}

impl Writes {
    async fn start(lab: &Lab, web: &Value) -> Result<Self> {
        lab.guard().wait_for_answer().await?;
        Ok(Self {
            counts: Counts::watch(&lab.api, web).await?,
            busy: BusyWriters::start(&lab.api, web, 4, Duration::from_millis(100)),
        })
    }

    async fn were_unharmed_by(&mut self, event: &str) -> Result<()> {
        self.busy.were_unharmed_by(event).await?;
        let counts = self.counts.seen()?;
        ensure!(counts == [COUNT], "{event}: the count went through {counts:?}");
        Ok(())
    }

    /// Writes may have got past the guard, but none may have failed, and none gets past it now.
    async fn outlasted_the_gap_of(&mut self, event: &str, lab: &Lab, web: &Value) -> Result<()> {
        let tally = self.busy.take_once_held().await?;
        println!("{event}: {tally}; the count went through {:?}", self.counts.seen()?);
        ensure!(tally.failures.is_empty(), "{event}: {:?}", tally.failures);
        self.counts = Counts::watch(&lab.api, web).await?;
        self.were_unharmed_by("the time after it").await
    }
}

async fn port_forward_reaches_the_status_port(lab: &Lab) -> Result<()> {
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    let mut kubectl = lab.processes().command(&lab.tools.kubectl);
    kubectl.args(["--kubeconfig=admin.kubeconfig", "port-forward", "--namespace=hpa-guard"]);
    kubectl.args(["service/hpa-guard", "8080:status"]).kill_on_drop(true);
    let _forwarder = lab.processes().spawn("port-forward", &mut kubectl)?;
    let shows_metrics = async || {
        let metrics = client.get("http://127.0.0.1:8080/metrics").send().await?.text().await?;
        Ok(metrics.contains("hpa_guard_ready 1"))
    };
    eventually("port-forward shows the metrics", shows_metrics).await.map(drop)
}

async fn it_outlasts_a_flood_under_its_memory_limit(node: &Node) -> Result<()> {
    let pod = Pod::all_at_rest(node).await?.remove(0);
    let (pid, target) = (pod.pid(node).await?, node.lab.guard().target_at(pod.address).await?);
    let answered = flood::with_largest_reviews(&target).await?;
    let [limit, peak] = pod.memory_limit_and_peak(node).await?.map(|bytes| bytes >> 20);
    println!("a flood: {answered} of the largest reviews answered, at {peak} of {limit} MiB");
    ensure!(limit == 256, "the chart's limit is not the one in force");
    ensure!(pod.pid(node).await? == pid, "the flood ended the process");
    Ok(())
}

async fn upgrades_fail_no_write(node: &Node, web: &Value, image: &str) -> Result<()> {
    let lab = &node.lab;
    helm(lab, &format!("install hpa-guard '{RELEASED_CHART}' {image}")).await?;
    Pod::all_at_rest(node).await?;
    let mut writes = Writes::start(lab, web).await?;

    // With this API the cluster looks like EKS, where the default port is another.
    lab.define("vpcresources.k8s.aws/v1beta1", "SecurityGroupPolicy", json!({})).await?;
    let upgrade = async |values: &str, port: u16| {
        helm(lab, &format!("upgrade hpa-guard '{CHART}' {values} {image}")).await?;
        let pods = Pod::all_at_rest(node).await?;
        ensure!(pods.iter().all(|pod| pod.address.port() == port), "the port is not {port}");
        Ok(())
    };
    // The released chart's pods do not serve the secret path. Later upgrades keep that path.
    upgrade("--reuse-values", 10250).await?;
    writes.outlasted_the_gap_of("an upgrade with --reuse-values", lab, web).await?;
    upgrade("--reset-values", 9443).await?;
    writes.were_unharmed_by("a second upgrade, with --reset-values").await
}
