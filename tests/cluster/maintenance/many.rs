//! A command that names no workload undoes nobody's decision.

use anyhow::Result;
use lab::objects::{Edit, deployment, hpa, named};
use lab::{Counts, Lab, Load};
use serde_json::json;

use super::{autoscaled, is_unmarked, mark, quiet, run};
use crate::support::{annotate, assert_has, guarded, settle_at};

const AS_ANA: &str = "--as ana --as-group system:masters";

#[tokio::test]
async fn others_freezes_stopped_workloads_and_canary_targets_are_skipped_and_named() -> Result<()> {
    let lab = Lab::start(quiet()).await?;
    lab.define("flagger.app/v1beta1", "Canary", json!({})).await?;
    lab.install("--set replicaCount=1").await?;
    let [web, orders, idle, by_git, bird, primary] =
        [("web", 2), ("orders", 4), ("idle", 0), ("by-git", 2), ("bird", 1), ("bird-primary", 2)]
            .map(|(name, count)| deployment(name, count));
    let (orders_hpa, birds_hpa) =
        (autoscaled(&lab, &orders).await?, autoscaled(&lab, &bird).await?);
    for workload in [&web, &idle] {
        autoscaled(&lab, workload).await?;
    }
    let primarys_hpa = autoscaled(&lab, &primary).await?;
    annotate(&lab, &autoscaled(&lab, &by_git).await?, "frozen-replicas", Some("2")).await?;
    let target = json!({"targetRef": {"kind": "Deployment", "name": "bird"}});
    let canary = named("flagger.app/v1beta1", "Canary", "release").with_spec(target);
    let uid = lab.api.create(&canary).await?.body["metadata"]["uid"].take();
    run(&lab, &format!("freeze deploy/orders --replicas 0 --reason 'corrupts orders' {AS_ANA}"))
        .await?;
    let stop = lab.api.read(&orders_hpa).await?["metadata"]["annotations"].take();
    let mut counts = Counts::watch(&lab.api, &orders).await?;

    let anas = "orders is left as it was: it is frozen at 0 by ana (corrupts orders)";
    let gits = "by-git is left as it was: it is frozen at 2 by someone";
    let birds = "freeze deploy/bird-primary instead";
    for (command, said) in [
        ("freeze --all --at-least 3 --reason sale", [anas, gits, birds, "idle is left as it was"]),
        ("freeze --all --for 1h", [anas, gits, birds, "3 of 3 done, 0 failed, 3 skipped"]),
        ("unfreeze --all", [anas, gits, "name it to change that", "2 skipped"]),
    ] {
        assert_has(lab.hpa_guard(command).await?.ok()?.stderr, &said);
        assert_eq!(lab.api.read(&orders_hpa).await?["metadata"]["annotations"], stop, "{command}");
        assert!(is_unmarked(&lab, &birds_hpa).await?, "{command}");
        assert_eq!((lab.api.count(&web).await?, lab.api.count(&idle).await?), (3, 0));
    }
    assert_eq!(counts.seen()?, [0]);
    assert_has(run(&lab, "unfreeze --all").await?, &["Deployment/idle is not frozen\n"]);
    assert_has(run(&lab, "unfreeze deploy/idle").await?, &["it is at 0. To start it"]);

    // A name overrides the first two, and never the third.
    run(&lab, "freeze deploy/idle --at-least 2").await?;
    assert_has(run(&lab, "unfreeze deploy/orders").await?, &["scaled to 4"]);
    assert_eq!(lab.api.count(&idle).await?, 2);
    assert_has(lab.hpa_guard("freeze deploy/bird").await?.failure()?, &[birds]);
    assert_has(run(&lab, "freeze deploy/bird-primary").await?, &["is frozen at 3"]);

    // Whoever may not list Canaries learns it from the HPA that Flagger made.
    let owner = json!({
        "apiVersion": "flagger.app/v1beta1",
        "kind": "Canary",
        "name": "release",
        "uid": uid,
    });
    lab.api
        .merge(&primarys_hpa, "", &json!({"metadata": {"ownerReferences": [owner]}}))
        .await?
        .ok()?;
    let rights = "create role r --verb=get,list,patch --resource=hpa,deployments/scale";
    for command in [rights, "create rolebinding r --role=r --user=bo"] {
        lab.kubectl(command).await?.ok()?;
    }
    let is_refused =
        async || Ok(lab.hpa_guard("freeze deploy/bird --as bo").await?.failure()?.contains(birds));
    lab::eventually("the target is known without that right", is_refused).await?;
    assert!(is_unmarked(&lab, &birds_hpa).await?);
    Ok(())
}

#[tokio::test]
async fn no_scale_down_keeps_each_count_and_its_end_leaves_every_other_freeze() -> Result<()> {
    let lab = guarded("").await?;
    let load = |pods: usize| Load::Cpu(pods * 50 - 10);
    let [web, cart, orders] = ["web", "cart", "orders"].map(|name| deployment(name, 1));
    let mut hpas = Vec::new();
    for (name, workload, count) in [("web", &web, 3), ("cart", &cart, 4), ("orders", &orders, 2)] {
        lab.metrics.set(name, load(count));
        hpas.push(hpa(name, workload, 1, 10));
        lab.api.create_all([workload.clone(), hpa(name, workload, 1, 10)]).await?;
        settle_at(&lab, workload, &hpas[hpas.len() - 1], count.try_into()?).await?;
    }
    // By the same user, as with a shared kubeconfig.
    run(&lab, "freeze deploy/orders --replicas 0 --reason 'corrupts orders'").await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;

    let set =
        lab.hpa_guard("freeze -A --all --no-scale-down --for 4h --reason nodes").await?.ok()?;
    assert_has(set.stdout, &["web in shop is kept at 3 or more", "cart in shop is kept at 4 or"]);
    assert_has(set.stderr, &["orders in shop is left as it was", "AbleToScale=False"]);
    lab.metrics.set("web", load(1));
    lab.metrics.set("cart", load(6));
    lab.api.reports(&hpas[0], "FailedUpdateScale").await?;
    lab.api.reaches(&cart, 6).await?;
    assert_eq!(counts.seen()?, [3]);

    run(&lab, "freeze deploy/cart --replicas 0").await?;

    // The next shift ends it.
    run(&lab, &format!("unfreeze -A --all --with-reason nodes {AS_ANA}")).await?;
    lab.api.reaches(&web, 1).await?;
    run(&lab, "unfreeze -A --all --with-reason nodes").await?;
    assert_eq!(mark(&lab, &hpas[2], "reason").await?, "corrupts orders");
    assert_eq!((lab.api.count(&orders).await?, lab.api.count(&cart).await?), (0, 0));
    assert!(mark(&lab, &hpas[1], "until").await?.is_null(), "the stop would end with the floor");
    Ok(())
}
