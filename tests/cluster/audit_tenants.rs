//! One tenant's trouble with records stays its own.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lab::objects::{Edit, deployment, hpa, named, namespace, text};
use lab::{Lab, Options, eventually, memory_bytes};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{REVIEW, assert_has, column, options};

const STORED: &str = include_str!("../fixtures/replicaaudit-v1.json");
const ALL_LEDGERS: &str = "/apis/hpa-guard.io/v1/replicaaudits";

/// Without the namespace controller, a deleted namespace stays terminating.
async fn start() -> Result<Lab> {
    let controllers = "deployment,replicaset";
    let lab = Lab::start(Options { audit_log: true, controllers, ..options() }).await?;
    lab.install("--set replicaCount=1").await?;
    Ok(lab)
}

fn names(workloads: usize) -> impl Iterator<Item = String> {
    (0..workloads).map(|number| format!("web-{number}"))
}

async fn autoscale(lab: &Lab, namespace: &str, workloads: usize) -> Result<()> {
    let autoscaler = |name: String| hpa(&name, &deployment(&name, 3), 1, 9).in_namespace(namespace);
    lab.api.create_all(names(workloads).map(autoscaler)).await
}

/// Has the guard hold a write to each of so many workloads.
async fn hold(lab: &Lab, namespace: &str, workloads: usize) -> Result<()> {
    let (client, url) = lab.guard().direct(&lab.guard().replicas()[0]).await?;
    for name in names(workloads) {
        let review = REVIEW.replace("\"web\"", &format!("\"{name}\"")).replace("shop", namespace);
        let answer = client.post(&url).body(review).send().await?.text().await?;
        assert_has(answer, &["kept replicas at 3"]);
    }
    Ok(())
}

fn ledger(name: &str) -> Value {
    named("hpa-guard.io/v1", "ReplicaAudit", &format!("deployment-{name}"))
}

#[tokio::test]
async fn what_a_namespace_cannot_store_is_tried_once_and_named() -> Result<()> {
    let lab = start().await?;
    let troubled = [("terminating", 200), ("full", 50), ("missing", 5)];
    for (name, workloads) in troubled {
        lab.api.create(&namespace(name)).await?;
        autoscale(&lab, name, workloads).await?;
    }
    autoscale(&lab, "shop", 1).await?;
    lab.guard().wait_for_index(256).await?;

    let none = json!({"count/replicaaudits.hpa-guard.io": "0"});
    let quota = named("v1", "ResourceQuota", "none").in_namespace("full");
    lab.api.create(&quota.with_spec(json!({"hard": none}))).await?;
    lab.api
        .merge(&quota, "/status", &json!({"status": {"hard": none, "used": none}}))
        .await?
        .ok()?;
    lab.api.delete(&namespace("terminating")).await?;
    let ended =
        lab.api.delete(&namespace("missing")).await?.body.with_spec(json!({"finalizers": []}));
    let finalize = "/api/v1/namespaces/missing/finalize";
    lab.api.send(Method::PUT, finalize, "application/json", &ended).await?.ok()?;
    for (name, cause) in
        [("terminating", "terminated"), ("full", "exceeded"), ("missing", "not found")]
    {
        let probe = ledger("probe").in_namespace(name);
        let is_refused = async || {
            Ok(text(&lab.api.apply(&probe, "lab&dryRun=All").await?.body, "/message")
                .contains(cause))
        };
        eventually(&format!("{name} takes no ReplicaAudit"), is_refused).await?;
    }

    for (name, workloads) in troubled.into_iter().chain([("shop", 1)]) {
        hold(&lab, name, workloads).await?;
    }
    // Both destinations of the first and the last, and the ReplicaAudits of the second.
    let hopeless = 2 * 205 + 50;
    let dropped = |only: &str| -> u64 {
        let log = lab.guard().log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let own = lines
            .filter(|line| line["message"] == "dropped audit records" && line["namespace"] == only);
        own.filter_map(|line| line["records"].as_u64()).sum()
    };
    eventually("the log names each namespace", async || {
        let named = ["terminating", "full", "missing", "shop"].map(dropped);
        ensure!(named == [400, 50, 10, 0], "{named:?}");
        let events = Value::from(lab.api.list("/api/v1/namespaces/shop/events").await?);
        Ok(lab.api.read(&ledger("web-0")).await?["total"] == 1
            && column(&events, "reason").contains(&"ReplicasHeld"))
    })
    .await?;
    let refused = lab.control_plane.audit_log()?.into_iter().filter(|entry| {
        text(entry, "/user/username").ends_with(":hpa-guard")
            && entry["verb"] == "create"
            && matches!(entry["responseStatus"]["code"].as_u64(), Some(403 | 404))
    });
    assert_eq!(refused.count(), hopeless);

    let says = async |flags: &str, words: &str| {
        anyhow::Ok(lab.hpa_guard(&format!("audit {flags}")).await?.ok()?.stderr.contains(words))
    };
    let names_them =
        async || says("-n full", "the guard dropped 50 records of namespace full").await;
    eventually("the report names what was dropped", names_them).await?;
    assert!(says("-n shop", "none is known to be missing").await?);
    Ok(())
}

/// About a megabyte, in one of the shapes that cost a reader the most.
fn enlarged(name: &str, number: usize) -> Result<Value> {
    let stored: Value = serde_json::from_str(STORED)?;
    let run = stored["history"][0].with(json!({"name": name}));
    let small_maps = json!([{"op": "add", "path": "/spec", "value": vec![json!({"a": 0}); 2_500]}]);
    let history = match number % 8 {
        0 => vec![run.with(json!({"patch": small_maps})); 50],
        1 => vec![run.with(json!({"hpas": vec![""; 6_000]})); 50],
        _ => vec![run.with(json!({"message": "x".repeat(22_000)})); 50],
    };
    let large = stored.with(json!({"history": history})).with(ledger(name));
    Ok(large.with_annotation("large", &"x".repeat(200_000)))
}

#[tokio::test]
async fn a_malformed_or_large_replica_audit_breaks_nothing() -> Result<()> {
    const WRITTEN: usize = 8;
    let lab = start().await?;
    autoscale(&lab, "shop", WRITTEN + 1).await?;
    lab.guard().wait_for_index(WRITTEN + 1).await?;
    let peak = || memory_bytes(lab.guard().replicas()[0].pid()?, "VmHWM");
    let malformed = |name| ledger(name).with(json!({"total": -1, "history": [{}]}));
    lab.api.create_all([malformed("web-8"), malformed("broken")]).await?;
    hold(&lab, "shop", 1).await?;
    eventually("it is stored", async || Ok(lab.api.read(&ledger("web-0")).await.is_ok())).await?;

    let shown = lab.hpa_guard("audit -A -o json").await?.ok()?;
    assert_eq!(column(&shown.json()?, "name"), ["web-0"]);
    assert_has(shown.stderr, &["skipped 1 entry of ReplicaAudit shop/deployment-broken"]);

    // Held whole, a page of these takes several times as much.
    let limit = peak()? + (24 << 20);
    lab.api.delete(&ledger("web-0")).await?;
    for (number, name) in names(41).enumerate().filter(|&(number, _)| number != WRITTEN) {
        lab.api.create(&enlarged(&name, number)?).await?;
    }
    hold(&lab, "shop", WRITTEN + 1).await?;
    for (number, name) in names(WRITTEN + 1).enumerate() {
        let total = if number == WRITTEN { 1 } else { 3 };
        let is_added = async || {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            Ok(lab.api.read(&ledger(&name)).await?["total"] == total)
        };
        eventually(&format!("{name} has the new record"), is_added).await?;
    }
    assert!(peak()? < limit, "writing took {} bytes of {limit}", peak()?);

    lab.install("--set replicaCount=1 --set audit.retention=10s").await?;
    let first = format!("{ALL_LEDGERS}?limit=1");
    eventually("all are pruned", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        Ok(lab.api.list(&first).await?.is_empty())
    })
    .await?;
    assert!(peak()? < limit, "pruning took {} bytes of {limit}", peak()?);
    Ok(())
}

#[tokio::test]
async fn records_of_a_target_that_no_object_can_be_are_dropped_and_logged() -> Result<()> {
    let lab = start().await?;
    let targets = ["deploy/web", "my web", "web?x", "web#x", "../web"];
    for (number, target) in targets.into_iter().enumerate() {
        let autoscaler = hpa(&format!("odd-{number}"), &deployment(target, 1), 1, 9);
        // The API server refuses some of these, but only after it has asked the guard.
        let _ = lab.api.create(&autoscaler.with_annotation("hpa-guard.io/mode", "audit")).await;
    }
    let guard = lab.guard();
    eventually("each is dropped by both destinations", async || {
        let dropped = guard.metric("hpa_guard_audit_records_dropped_total", "").await?;
        ensure!(dropped.to_string() == (2 * targets.len()).to_string(), "{dropped}");
        Ok(guard.records().len() >= targets.len())
    })
    .await?;
    // A line names only the first cause of its second, and the records are stored in no set order.
    let is_named =
        |target| guard.log().contains(&format!("no object can be named deployment-{target}"));
    eventually("the log names a target", async || Ok(targets.into_iter().any(is_named))).await?;
    assert_eq!(guard.metric("hpa_guard_audit_records_queued", "").await?.to_string(), "0");
    let records = guard.records().into();
    assert_eq!(BTreeSet::from_iter(column(&records, "name")), targets.into());
    Ok(())
}
