//! What whoever is on call does: a floor, a change to a freeze, and a freeze of many namespaces.

use anyhow::{Context, Result};
use lab::objects::{Edit, deployment, hpa, named, namespace, text, workload};
use lab::{Counts, Lab, Load, eventually};
use serde_json::json;

use super::{autoscaled, is_unmarked, mark, quiet, run};
use crate::support::{assert_has, column, guarded, name, settle_at};

/// Runs the command that a refused `kubectl scale` offers.
async fn follow_refusal(lab: &Lab, count: i64, said: &[&str]) -> Result<String> {
    let refusal = lab.kubectl(&format!("scale deploy/web --replicas={count}")).await?.failure()?;
    assert_has(&refusal, said);
    let (_, offer) = refusal.split_once("run: hpa-guard ").context("nothing is offered")?;
    run(lab, offer).await
}

#[tokio::test]
async fn a_floor_outlasts_a_deploy_lets_the_count_rise_and_stops_its_fall() -> Result<()> {
    let lab = guarded("").await?;
    let (web, load) = (deployment("web", 2), |pods: usize| Load::Cpu(pods * 50 - 10));
    let hpa = hpa("web", &web, 2, 10);
    let manifests = lab.file("web.json", format!("{web}\n{hpa}"))?;
    lab.metrics.set("web", load(2));
    lab.kubectl(&format!("apply -f {manifests}")).await?.ok()?;
    settle_at(&lab, &web, &hpa, 2).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;

    let said = run(&lab, "freeze deploy/web --at-least 5 --for 2h --reason sale --wait").await?;
    assert_has(said, &["Deployment/web is kept at 5 or more until 2", "has 5 ready pods"]);
    let until = mark(&lab, &hpa, "until").await?;
    assert!(mark(&lab, &hpa, "replicas").await?.is_null(), "an older guard would see a cap");

    let next = [web.with_annotation("release", "2"), hpa.with_spec(json!({"minReplicas": 1}))];
    lab.file("web.json", format!("{}\n{}", next[0], next[1]))?;
    lab.kubectl(&format!("apply -f {manifests}")).await?.ok()?;
    lab.api.reports(&hpa, "FailedUpdateScale").await?;
    let explained = run(&lab, "explain deploy/web").await?;
    assert_has(explained, &["keeps it there", "But it has a floor of 5", "info frozen"]);

    lab.metrics.set("web", load(8));
    settle_at(&lab, &web, &hpa, 8).await?;
    // A floor below the count takes nothing away.
    run(&lab, "freeze deploy/web --at-least 4").await?;
    lab.metrics.set("web", load(1));
    lab.api.reaches(&web, 4).await?;
    lab.api.reports(&hpa, "FailedUpdateScale").await?;
    assert_eq!(counts.seen()?, [2, 5, 8, 4]);
    assert_has(run(&lab, "doctor").await?, &["kept at 4 or more by admin", "(sale)"]);
    let lowered = follow_refusal(&lab, 3, &["admin set a floor of 4", "sale"]).await?;
    assert_has(lowered, &["kept at 3 or more"]);
    lab.api.reaches(&web, 3).await?;

    let above = lab.hpa_guard("freeze deploy/web --at-least 12").await?.ok()?;
    assert_has(above.stderr, &["stays at exactly 12", "maximum is 10"]);
    assert_has(run(&lab, "explain deploy/web").await?, &["12 replicas", "above its maximum"]);

    let capped = lab.hpa_guard("freeze deploy/web --replicas 3").await?.ok()?;
    assert_has(capped.stderr, &["had a floor of 12"]);
    lab.metrics.set("web", load(6));
    eventually("doctor warns of the freeze", async || {
        let findings = lab.hpa_guard("doctor -o json").await?.json()?;
        Ok(column(&findings, "severity") == ["warning"]
            && text(&findings, "/0/message").ends_with("its HPA wants about 6"))
    })
    .await?;
    let raised = follow_refusal(&lab, 6, &["admin froze it at 3", "sale"]).await?;
    assert_has(raised, &["is frozen at 6 until", text(&until, "")]);
    assert_eq!(mark(&lab, &hpa, "reason").await?, "sale");

    // From a freeze at 0, a floor starts the workload and switches its HPA on.
    run(&lab, "freeze deploy/web --replicas 0").await?;
    run(&lab, "freeze deploy/web --at-least 3").await?;
    settle_at(&lab, &web, &hpa, 6).await?;
    lab.metrics.set("web", load(1));
    assert_has(run(&lab, "unfreeze deploy/web").await?, &["its HPA is in charge again"]);
    lab.api.reaches(&web, 1).await?;
    let left = lab.api.read(&hpa).await?["metadata"]["annotations"].to_string();
    assert!(!left.contains("hpa-guard.io"), "{left}");
    Ok(())
}

#[tokio::test]
async fn every_namespace_is_frozen_and_waited_for_and_what_is_skipped_is_named() -> Result<()> {
    let lab = Lab::start(quiet()).await?;
    lab.install("--set replicaCount=1 --set followUp.enabled=false").await?;
    let (web, tea) = (deployment("web", 2), deployment("web", 3).in_namespace("tea"));
    let teas_hpa = hpa("web", &tea, 1, 10).in_namespace("tea");
    lab.api.create(&namespace("tea")).await?;
    lab.api.create_all([tea.clone(), teas_hpa.clone(), workload("StatefulSet", "db", 1)]).await?;
    autoscaled(&lab, &web).await?;
    for wrong in ["-A", "-A deploy/web", "--all --at-least 0", "--all --at-least 2 --replicas 3"] {
        assert_has(lab.hpa_guard(&format!("freeze {wrong}")).await?.failure()?, &["--help"]);
    }

    let raised = lab.hpa_guard("freeze -A --all --at-least 4 --wait").await?.ok()?;
    assert_has(raised.stdout, &["web in shop has 4 ready pods", "web in tea has 4 ready pods"]);
    let skipped = "StatefulSet/db in shop is not frozen: it has no autoscaler";
    assert_has(raised.stderr, &[skipped, "2 of 2 done, 0 failed, 2 skipped"]);

    // A pod that is slow to stop is no longer in its Deployment's status.
    let slow = named("v1", "Pod", name(&lab.api.list("/api/v1/namespaces/shop/pods").await?[0]));
    let finalizers = |all| json!({"metadata": {"finalizers": all}});
    lab.api.merge(&slow, "", &finalizers(json!(["example.com/slow"]))).await?.ok()?;
    let late = lab.hpa_guard("freeze -A --all --replicas 0 --for 1h --wait --timeout 5s").await?;
    assert_has(
        &late.stderr,
        &["stays at 0 when the freeze runs out, since the guard's follow-ups"],
    );
    assert_has(&late.stdout, &["web in tea has no pods"]);
    assert_has(late.failure()?, &["stopped waiting for Deployment/web in shop", "and 1 starting"]);
    assert_eq!(lab.api.count(&web).await?, 0);
    lab.api.merge(&slow, "", &finalizers(json!(null))).await?.ok()?;
    assert_has(run(&lab, "freeze deploy/web --wait").await?, &["Deployment/web has no pods"]);

    assert_has(run(&lab, "unfreeze -A --all --wait").await?, &["web in tea has 4 ready pods"]);
    assert!(is_unmarked(&lab, &teas_hpa).await?);
    Ok(())
}
