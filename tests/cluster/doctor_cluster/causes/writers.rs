//! Who writes a count, and what has become of them.

use anyhow::{Result, ensure};
use lab::objects::{Edit, deployment, hpa, items, named, text};
use lab::{Helm, Lab, Load, OPERATOR_USER, eventually};
use serde_json::{Value, json};

use super::{explains, findings_on, finds, follow, status_of};
use crate::doctor_holds::controlled_by;
use crate::support::{AS_TERRAFORM, annotate, assert_has, at_rest, content_hpa, name};

/// More than a finding needs.
const ROUNDS: u64 = 12;

pub async fn a_release_that_repeats_a_key(lab: &Lab, helm: Helm) -> Result<()> {
    let name = format!("{helm:?}").to_lowercase();
    let manifest = format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: {name}\n  labels:\n    \
         app: a\n    app: b\nspec: {}\n",
        deployment(&name, 2)["spec"]
    );
    lab.file("twice/Chart.yaml", "{apiVersion: v2, name: twice, version: 1.0.0}")?;
    lab.file("twice/templates/app.yaml", manifest)?;
    lab.helm(helm, &format!("install {name} ./twice")).await?.ok()?;
    lab.api.create(&hpa(&name, &deployment(&name, 2), 1, 5)).await?;
    let expected = json!([{"writer": "helm", "replicas": 2, "evidence": "helm-release"}]);
    assert_eq!(status_of(lab, &name).await?["atRisk"], expected);
    Ok(())
}

/// Waits until the ReplicaAudit has enough attempts for a finding.
async fn is_recorded(lab: &Lab, name: &str, least: u64) -> Result<()> {
    eventually("the attempts are stored", async || {
        let runs = lab.hpa_guard(&format!("audit deploy/{name} -o json")).await?.json()?;
        let counts = items(&runs, "").iter().filter_map(|run| run["count"].as_u64());
        Ok(counts.sum::<u64>() >= least)
    })
    .await
    .map(drop)
}

pub async fn operators_that_work_and_one_that_waits(lab: &Lab) -> Result<()> {
    lab.define("example.com/v1", "Site", json!({"status": {}})).await?;
    let operator = lab.control_plane.api("operator")?;
    let failing = json!({"conditions": [{"type": "Available", "status": "False"}]});
    let table: [(_, _, &[&str]); 5] = [
        ("applies", json!({}), &[]),
        ("follows", json!({"availableReplicas": 3}), &[]),
        ("silent", json!({}), &["info may-be-stuck"]),
        ("stale", json!({"size": 2}), &["warning stuck-operator"]),
        ("failing", failing, &["warning stuck-operator"]),
    ];
    for (name, status, _) in &table {
        let site = named("example.com/v1", "Site", name).with_spec(json!({"size": 2}));
        let owned = deployment(name, 3).with(controlled_by(lab, &site).await?);
        operator.merge(&site, "/status", &json!({"status": status})).await?.ok()?;
        at_rest(lab, &owned, &content_hpa(&owned)).await?;
        let manifest = owned.with_spec(json!({"replicas": 2}));
        for _ in 0..ROUNDS {
            let reply = match *name {
                "applies" => operator.apply(&manifest, "site-operator&force=true").await?,
                _ => operator.as_program("site-operator").put(&manifest).await?,
            };
            assert_eq!(reply.ok()?.count(), 3);
        }
    }
    for (name, _, expected) in table {
        is_recorded(lab, name, 10).await?;
        finds(lab, ("", &format!("hpa/{name}")), expected, &[]).await?;
    }

    // It was only on a timer, and has now come to its status.
    let silent = named("example.com/v1", "Site", "silent");
    eventually("a later status clears it", async || {
        let status = json!({"status": {"checked": jiff::Timestamp::now()}});
        operator.merge(&silent, "/status", &status).await?.ok()?;
        Ok(findings_on(lab, "", "hpa/silent").await?.is_empty())
    })
    .await
    .map(drop)
}

pub async fn a_fight_through_zero(lab: &Lab) -> Result<()> {
    let operator = lab.control_plane.api("operator")?;
    let [fought, idled] = ["fought", "idled"].map(|name| deployment(name, 2));
    // One account that both stops and starts a workload fights nobody.
    for (workload, starter) in [(&idled, &operator), (&fought, &lab.api)] {
        at_rest(lab, workload, &content_hpa(workload)).await?;
        for _ in 0..ROUNDS {
            assert_eq!(operator.ask(workload, "/scale", 0).await?.ok()?.count(), 0);
            assert_eq!(starter.ask(workload, "", 2).await?.ok()?.count(), 2);
        }
    }
    let stops = format!("{OPERATOR_USER} has stopped Deployment fought");
    let said = [&*stops, "admin keeps starting it"];
    let found = finds(lab, ("", "hpa/fought"), &["warning second-scaler"], &said).await?;
    is_recorded(lab, "idled", 20).await?;
    finds(lab, ("", "hpa/idled"), &[], &[]).await?;

    follow(lab, &found[0], 0, "").await?;
    finds(lab, ("", "hpa/fought"), &["info frozen"], &[]).await?;
    assert!(operator.ask(&fought, "/scale", 0).await?.ok().is_err());
    assert_eq!(operator.ask(&fought, "", 0).await?.ok()?.count(), 2);
    Ok(())
}

pub async fn an_hpa_that_has_gone(lab: &Lab) -> Result<()> {
    let left = deployment("left", 3);
    at_rest(lab, &left, &content_hpa(&left)).await?;
    assert_eq!(lab.api.ask(&left, AS_TERRAFORM, 5).await?.ok()?.count(), 3);
    lab.api.delete(&content_hpa(&left)).await?;
    let said =
        ["has 3 replicas, and no autoscaler targets it", "asked for 5 replicas and was held"];
    for name in ["deploy/left", "hpa/left"] {
        explains(lab, name, &said, &[]).await?;
    }
    let explained = lab.hpa_guard("explain deploy/left -o json").await?.ok()?.json()?;
    follow(lab, &explained["findings"][0], 0, "").await?;
    explains(lab, "deploy/left", &["has 5 replicas"], &["stranded-count"]).await?;
    assert_has(lab.hpa_guard("explain deploy/absent").await?.failure()?, &["no HPA in namespace"]);
    Ok(())
}

pub async fn an_applier_that_only_drops_its_count(lab: &Lab) -> Result<()> {
    let is_in = async |workload: &Value, state: &str| {
        let mut row = Value::Null;
        eventually(&format!("it is {state}"), async || {
            row = status_of(lab, name(workload)).await?;
            ensure!(row["state"] == state, "{row}");
            Ok(true)
        })
        .await?;
        anyhow::Ok(row)
    };
    let apply = async |manifest: &Value| lab.api.apply(manifest, "ci&force=true").await?.ok();
    let [noted, unnoted] = ["noted", "unnoted"].map(|name| deployment(name, 1));
    let dropped = |manifest: &Value| manifest.with_spec(json!({"replicas": null}));
    for workload in [&noted, &unnoted] {
        apply(workload).await?;
        lab.metrics.set(name(workload), Load::Cpu(0));
        lab.api.create(&content_hpa(workload)).await?;
        lab.api.reaches(workload, 2).await?;
    }
    lab.guard().catch_up().await?;

    // The note of the hold has the guard called for a write that changes nothing.
    assert_eq!(apply(&noted).await?.count(), 2);
    is_in(&noted, "still-asks").await?;
    apply(&dropped(&noted)).await?;
    is_in(&noted, "fixed").await?;

    // Mode audit leaves no note, so this drop stores nothing and is never seen.
    annotate(lab, &content_hpa(&unnoted), "mode", Some("audit")).await?;
    apply(&unnoted).await?;
    lab.api.reaches(&unnoted, 2).await?;
    annotate(lab, &content_hpa(&unnoted), "mode", None).await?;
    assert_eq!(apply(&dropped(&unnoted)).await?.count(), 2);
    let has_the_hold =
        async || Ok(status_of(lab, "unnoted").await?["notKnown"][0]["lastAsked"] == 1);
    eventually("status has the hold", has_the_hold).await?;
    let row = is_in(&unnoted, "not-known").await?;
    assert_has(text(&row, "/notKnown/0/wouldTell"), &["its next deploy that changes the workload"]);
    assert_has(lab.hpa_guard("status").await?.stdout, &["ci (1)?"]);
    let leaving = ("--before-uninstall", "deployment/unnoted");
    finds(lab, leaving, &["warning may-still-ask"], &["when it last asked for 1"]).await?;

    // The API server dates a write to the second, so only one in a later second shows as later.
    let later = jiff::Timestamp::now().as_second() + 2;
    eventually("a second is over", async || Ok(jiff::Timestamp::now().as_second() >= later))
        .await?;
    apply(&dropped(&unnoted).with_spec(json!({"minReadySeconds": 1}))).await?;
    is_in(&unnoted, "fixed").await.map(drop)
}

pub async fn advice_before_an_uninstall(lab: &Lab) -> Result<()> {
    let typed = deployment("typed", 2);
    let apply = async |manifest: &Value| {
        let file = lab.file("typed.json", manifest.to_string())?;
        lab.kubectl(&format!("apply -f {file}")).await?.ok()
    };
    apply(&typed).await?;
    lab.metrics.set("typed", Load::Cpu(0));
    lab.api.create(&content_hpa(&typed)).await?;
    lab.guard().catch_up().await?;
    let (flags, asks) = ("--before-uninstall", ["warning still-asks"]);
    let found = finds(lab, (flags, "deployment/typed"), &asks, &["from the manifest"]).await?;
    assert!(!text(&found[0], "/fix").contains("operator"));
    assert!(!text(&found[0], "/fix").contains("custom resource"));
    apply(&typed.with_spec(json!({"replicas": null}))).await?;
    finds(lab, (flags, "deployment/typed"), &[], &[]).await?;
    assert_eq!(lab.api.count(&typed).await?, 2);

    let of_operator = ["Leave the count out of Site applies"];
    finds(lab, (flags, "deployment/applies"), &asks, &of_operator).await.map(drop)
}
