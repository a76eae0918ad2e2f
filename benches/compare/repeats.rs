//! What etcd is made to write for operators that ask again on a timer, and are held each time.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use lab::objects::{Edit, deployment, items, named};
use lab::{Api, Lab, Operator, Options, RELEASE, eventually};
use serde_json::{Value, json};

use crate::report::Target::AtMost;
use crate::report::{Report, Target};
use crate::stage::{GUARDED, create_hpa, hpa};

/// Each has its own ReplicaAudit and its own waits, so the cost of more is in proportion.
const WORKLOADS: u32 = 20;
const TIMER: Duration = Duration::from_secs(6);
/// Of each half of the run. The waits have stopped growing in the first.
const ROUNDS: u32 = 100;
const FULL_HISTORY: i64 = 50;
const AUDITS: &str = "/apis/hpa-guard.io/v1/replicaaudits";

/// The keys and values of every put, whoever made it.
async fn bytes_put(lab: &Lab) -> Result<f64> {
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    let metrics =
        client.get(lab.control_plane.etcd_url() + "/metrics").send().await?.text().await?;
    lab::sum_of(&metrics, "etcd_debugging_mvcc_total_put_size_in_bytes", "")
        .context("etcd does not count its puts")
}

async fn hold(operator: &Api, name: &str, count: i64) -> Result<()> {
    let stored = operator.apply(&deployment(name, count), Operator::MANAGER).await?.ok()?;
    ensure!(stored.count() == 3, "a write was not held");
    Ok(())
}

async fn stored_records(lab: &Lab) -> Result<u64> {
    Ok(lab.api.list(AUDITS).await?.iter().filter_map(|audit| audit["total"].as_u64()).sum())
}

async fn fill_histories(lab: &Lab, operator: &Api, names: &[String]) -> Result<u64> {
    for name in names {
        operator.apply(&deployment(name, 3), Operator::MANAGER).await?.ok()?;
        create_hpa(&lab.api, &hpa(GUARDED, name)).await?;
    }
    lab.guard().wait_for_index(names.len()).await?;
    for count in 4..4 + FULL_HISTORY {
        try_join_all(names.iter().map(|name| hold(operator, name, count))).await?;
    }
    let is_full = |audit: &Value| items(audit, "/history").len().try_into() == Ok(FULL_HISTORY);
    eventually("every history is full", async || {
        let audits = lab.api.list(AUDITS).await?;
        let queued = lab.guard().metric("hpa_guard_audit_records_queued", "").await?;
        Ok(audits.len() == names.len() && audits.iter().all(is_full) && queued < 1.0)
    })
    .await?;
    stored_records(lab).await
}

/// With the chart's two guard pods, each of which stores its own share of the repeats.
pub async fn run(binary: &Path, report: &mut Report) -> Result<()> {
    let options = Options { controllers: "deployment,replicaset", ..Options::new(binary) };
    let lab = Lab::start(options).await?;
    lab.install("").await?;
    lab.control_plane.stop_controllers().await?;
    let operator = lab.control_plane.api("operator")?;
    let names: Vec<_> = (0..WORKLOADS).map(|number| format!("app-{number}")).collect();
    let earlier = fill_histories(&lab, &operator, &names).await?;
    let size = lab.api.list(AUDITS).await?[0].to_string().len() as f64 / 1e3;

    let mut timer = tokio::time::interval(TIMER);
    let mut readings = vec![bytes_put(&lab).await?];
    for _half in 0..2 {
        for _ in 0..ROUNDS {
            timer.tick().await;
            try_join_all(names.iter().map(|name| hold(&operator, name, 1))).await?;
        }
        readings.push(bytes_put(&lab).await?);
    }
    let seconds = changed_ask(&lab, &operator, &names).await?;
    let shares = stop_guard(&lab).await?;
    let repeats = u64::from(2 * ROUNDS * WORKLOADS);
    let stored = stored_records(&lab).await? - earlier;
    ensure!(stored == repeats + 1, "{stored} of {repeats} repeats and a change were stored");

    let in_all = (bytes_put(&lab).await? - readings[0]) / 1e3 / repeats as f64;
    let later = (readings[2] - readings[1]) / 1e3 / f64::from(ROUNDS * WORKLOADS);
    let basis =
        format!("{repeats} repeats, ReplicaAudits of {size:.0} kB, the pods held {shares:?}");
    let measure = "kB put into etcd for a repeat";
    report.add(&format!("{measure}, from the first to a stop"), in_all, AtMost(4.0), &basis);
    report.add(&format!("{measure}, after ten minutes"), later, AtMost(4.0), "the second half");
    let for_1000 = later * 1e3 / TIMER.as_secs_f64();
    let basis = format!("in proportion to {WORKLOADS}");
    report.add("kB a second for 1,000 such workloads", for_1000, Target::None, &basis);
    report.add("Seconds until a changed ask is stored", seconds, AtMost(10.0), "one reading");
    Ok(())
}

/// First makes sure that the readers of the records still see every loop.
async fn changed_ask(lab: &Lab, operator: &Api, names: &[String]) -> Result<f64> {
    let findings = lab.hpa_guard("doctor -o json").await?.json()?;
    let is_stuck = |finding: &&Value| finding["code"] == "stuck-operator";
    let stuck = items(&findings, "").iter().filter(is_stuck).count();
    ensure!(stuck == names.len(), "doctor finds {stuck} stuck operators");

    let started = Instant::now();
    hold(operator, &names[0], 2).await?;
    let audit = named("hpa-guard.io/v1", "ReplicaAudit", &format!("deployment-{}", names[0]));
    let is_stored = async || Ok(lab.api.read(&audit).await?["history"][0]["asked"] == json!(2));
    eventually("the changed ask is stored", is_stored).await?;
    Ok(started.elapsed().as_secs_f64())
}

/// Returns how many writes each guard pod has held.
async fn stop_guard(lab: &Lab) -> Result<Vec<f64>> {
    let (replicas, mut shares) = (lab.guard().replicas(), Vec::new());
    for replica in &replicas {
        shares.push(replica.metric("hpa_guard_decisions_total", "action=\"held\"").await?);
        lab.api.delete(&named("v1", "Pod", &replica.name).in_namespace(RELEASE)).await?;
    }
    let have_stopped = async || Ok(replicas.iter().all(|one| one.exit_code() == Some(0)));
    eventually("the guard pods have stopped", have_stopped).await?;
    Ok(shares)
}
