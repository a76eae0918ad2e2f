//! What the guard does for a freeze when no command runs: it ends a timed stop, and mends a count.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use lab::objects::{Edit, deployment, text};
use lab::{CHART, Counts, Helm, Lab, eventually};
use serde_json::{Value, json};

use super::{autoscaled, quiet, run};
use crate::support::{annotate, assert_has, at_rest, content_hpa, guarded, later_webhook};

const SWITCH_OFF: &str = "delete mutatingwebhookconfiguration hpa-guard";

/// The way back that the on-call page gives, with this Helm.
async fn switch_on(lab: &Lab, helm: Helm) -> Result<()> {
    let ask = "get all hpa-guard -n hpa-guard --template '{{.Release.Version}}'";
    let revision = lab.helm(helm, ask).await?.ok()?.stdout;
    lab.helm(helm, &format!("rollback hpa-guard -n hpa-guard {revision}")).await?.ok().map(drop)
}

async fn switch_off(lab: &Lab, frozen: &Value) -> Result<()> {
    lab.kubectl(SWITCH_OFF).await?.ok()?;
    let passes = async || Ok(lab.api.ask(frozen, "/scale?dryRun=All", 9).await?.ok().is_ok());
    eventually("the guard is not called", passes).await.map(drop)
}

async fn restart_guard(lab: &Lab) -> Result<()> {
    lab.kubectl("rollout restart deploy/hpa-guard -n hpa-guard").await?.ok()?;
    lab.guard().wait_for_rollout().await
}

fn records(lab: &Lab, reason: &str) -> Vec<Value> {
    lab.guard().records().into_iter().filter(|record| record["reason"] == reason).collect()
}

fn in_seconds(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(seconds))
}

#[tokio::test]
async fn a_timed_stop_is_ended_once_and_a_later_stop_is_left_alone() -> Result<()> {
    let lab = guarded("--set shutdownDelay=1s").await?;
    let [web, unseen, late] = ["web", "unseen", "late"].map(|name| deployment(name, 4));
    for workload in [&web, &unseen, &late] {
        at_rest(&lab, workload, &content_hpa(workload)).await?;
    }
    let mut counts = Counts::watch(&lab.api, &web).await?;
    let stopped = lab.hpa_guard("freeze deploy/web --replicas 0 --for 6s").await?.ok()?;
    assert_eq!(stopped.stderr, "");
    assert_has(stopped.stdout, &["when it starts again"]);
    lab.api.reaches(&web, 4).await?;
    lab.api.ask(&web, "/scale", 0).await?.ok()?;

    // While the webhook is away, someone starts one whose stop has ended, and stops it again.
    run(&lab, "freeze deploy/unseen deploy/late --replicas 0").await?;
    for workload in [&unseen, &late] {
        lab.api.reports(&content_hpa(workload), "ScalingDisabled").await?;
    }
    switch_off(&lab, &late).await?;
    let end = in_seconds(1);
    for workload in [&unseen, &late] {
        annotate(&lab, &content_hpa(workload), "frozen-until", Some(&end)).await?;
    }
    let end: Timestamp = end.parse()?;
    let has_ended = async || Ok(Timestamp::now().as_second() > end.as_second());
    eventually("the stops have run out", has_ended).await?;
    for (count, state) in [(3, "ValidMetricFound"), (0, "ScalingDisabled")] {
        lab.api.ask(&unseen, "/scale", count).await?.ok()?;
        lab.api.reports(&content_hpa(&unseen), state).await?;
    }
    // The guard pods that replace these remember nothing.
    stop_guard_pods(&lab).await?;
    switch_on(&lab, Helm::V4).await?;
    lab.api.reaches(&late, 4).await?;
    lab.api.reports(&content_hpa(&late), "ValidMetricFound").await?;

    assert_eq!((counts.seen()?, lab.api.count(&unseen).await?), (vec![4, 0, 4, 0], 0));
    let started = || records(&lab, "stop-ended").len();
    eventually("each start is recorded once", async || Ok(started() == 2)).await?;
    let spared = lab.hpa_guard("unfreeze --all").await?.ok()?.stderr;
    assert_has(spared, &["unseen is left as it was: it was stopped after its freeze ran out"]);
    let again = lab.hpa_guard("freeze deploy/unseen --for 1h").await?.ok()?.stderr;
    assert_has(again, &["stays at 0 when the freeze runs out"]);
    assert_eq!(lab.api.count(&unseen).await?, 0);
    Ok(())
}

async fn stop_guard_pods(lab: &Lab) -> Result<()> {
    let old = lab.guard().replicas();
    lab.kubectl("delete pods --all -n hpa-guard --wait=false").await?.ok()?;
    let are_gone = async || Ok(old.iter().all(|replica| replica.pid().is_err()));
    eventually("the old guard pods have stopped", are_gone).await.map(drop)
}

#[tokio::test]
async fn a_count_that_left_its_freeze_returns_and_a_stop_that_ended_long_ago_is_reported()
-> Result<()> {
    let lab = Lab::start(quiet()).await?;
    lab.install_with(Helm::V3, CHART, "--set replicaCount=1,shutdownDelay=1s").await?;
    let [web, by_hand, forgotten] =
        [("web", 4), ("by-hand", 5), ("forgotten", 0)].map(|(name, count)| deployment(name, count));
    autoscaled(&lab, &web).await?;
    run(&lab, "freeze deploy/web --replicas 0").await?;

    switch_off(&lab, &web).await?;
    lab.api.ask(&web, "/scale", 3).await?.ok()?;
    switch_on(&lab, Helm::V3).await?;
    lab.api.reaches(&web, 0).await?;

    // Nothing tells the guard of this one: it has no say in it, and no HPA controller runs.
    let raise = json!([{"op": "add", "path": "/spec/replicas", "value": 2}]);
    later_webhook(&lab, "later", "has(object.metadata.annotations.up)", raise).await?;
    let raises = async || {
        Ok(lab.api.merge(&web, "", &json!({}).with_annotation("up", "")).await?.count() == 2)
    };
    eventually("the later webhook raises it", raises).await?;
    lab.kubectl("delete mutatingwebhookconfiguration later").await?.ok()?;
    lab.api.reaches(&web, 0).await?;

    // A stop that is made by annotating has its earlier count only in the guard's own record.
    let hpa = autoscaled(&lab, &by_hand).await?;
    annotate(&lab, &hpa, "frozen-replicas", Some("0")).await?;
    let knows =
        async || Ok(run(&lab, "unfreeze deploy/by-hand --dry-run").await?.contains("scaled to 5"));
    eventually("the fall to 0 is recorded", knows).await?;
    annotate(&lab, &hpa, "frozen-until", Some(&in_seconds(2))).await?;
    lab.api.reaches(&by_hand, 5).await?;

    let hpa = autoscaled(&lab, &forgotten).await?;
    let ended = [("replicas", "0"), ("from", "4"), ("until", &in_seconds(-301))]
        .iter()
        .fold(json!({}), |all, (key, it)| {
            all.with_annotation(&format!("hpa-guard.io/frozen-{key}"), it)
        });
    lab.api.merge(&hpa, "", &ended).await?.ok()?;
    let is_stored =
        async || Ok(run(&lab, "audit deploy/forgotten").await?.contains("still-stopped"));
    eventually("it is reported", is_stored).await?;
    assert_has(run_kubectl(&lab, "get events").await?, &["ReplicasStranded"]);
    restart_guard(&lab).await?;
    // The new guard pod has had its first look at every freeze once it has applied this one.
    annotate(&lab, &autoscaled(&lab, &deployment("last", 1)).await?, "floor-replicas", Some("2"))
        .await?;
    lab.api.reaches(&deployment("last", 1), 2).await?;
    let reports = records(&lab, "still-stopped");
    assert_eq!((reports.len(), lab.api.count(&forgotten).await?), (1, 0));

    let (_, fix) = text(&reports[0], "/message").split_once("run: kubectl ").context("no fix")?;
    run_kubectl(&lab, fix).await?;
    assert_eq!(lab.api.count(&forgotten).await?, 4);
    Ok(())
}

async fn run_kubectl(lab: &Lab, arguments: &str) -> Result<String> {
    Ok(lab.kubectl(arguments).await?.ok()?.stdout)
}
