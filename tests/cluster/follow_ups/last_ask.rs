//! Only the count that was last asked for lands, whichever tool asked and whatever came between.

use std::time::{Duration, Instant};

use anyhow::Result;
use lab::objects::{Edit, container, hpa, named, workload};
use lab::{Lab, Load, eventually};
use serde_json::{Value, json};

use super::{App, NOTE, as_kedas, of_release, outlast, recorded, records_are, scaled_object};
use crate::support::{AS_TERRAFORM, assert_has, content_hpa, guarded, name, settle_at};

fn stranded_message(lab: &Lab, app: &App) -> String {
    let records = lab.guard().records().into_iter();
    let own = records.filter(|it| it["action"] == "stranded" && it["name"] == name(&app.workload));
    own.map(|record| record["message"].to_string()).collect()
}

/// Sends what kapp does: the manifest whole, and then the reply with the manifest added.
async fn kapp_deploy(lab: &Lab, manifest: &Value) -> Result<()> {
    let send = async |object: &Value| {
        let path = format!("{}?fieldManager=kapp", lab::objects::path_of(object));
        lab.api.send(reqwest::Method::PUT, &path, "application/json", object).await?.ok()
    };
    let reply = send(manifest).await?.body.with(json!({"metadata": {"resourceVersion": null}}));
    send(&reply.with_annotation("kapp.k14s.io/original", &manifest.to_string())).await.map(drop)
}

async fn a_later_ask_ends_the_note(flags: &str) -> Result<()> {
    let lab = guarded(flags).await?;
    let names = ["raise", "zero", "lower", "set", "helm3", "operator", "labelled", "last"];
    let [raise, mut zero, lower, mut set, helm3, operator, labelled, last] = names.map(App::new);
    zero.hpa = as_kedas(&zero.hpa);
    let stateful = workload("StatefulSet", "set", 3);
    (set.workload, set.hpa) =
        (of_release(&stateful, "set"), of_release(&content_hpa(&stateful), "set"));
    let all = [&raise, &zero, &lower, &set, &helm3, &operator, &labelled, &last];
    App::install_all(&lab, &all).await?;

    for (app, held) in [(&raise, 15), (&zero, 0), (&lower, 2), (&set, 15)] {
        app.hold(&lab, held).await?;
        let mut next = app.workload.clone();
        if name(&next) == "set" {
            next["spec"]["template"]["spec"]["containers"] =
                json!([container("app").with(json!({"image": "app:2"}))]);
        }
        let stored = lab.api.apply(&next, "helm").await?.ok()?.body;
        assert!(stored["metadata"]["annotations"][NOTE].is_null(), "{}", name(&next));
        lab.api.delete(&app.hpa).await?;
    }
    // Helm 3 sends only what differs, which for the live count is just the chart's label.
    lab.api.ask(&helm3.workload, "?fieldManager=helm", 15).await?.ok()?;
    let label = json!({"metadata": {"labels": {"helm.sh/chart": "web-2"}}});
    lab.api.merge(&helm3.workload, "?fieldManager=helm", &label).await?.ok()?;
    lab.api.delete(&helm3.hpa).await?;

    operator.hold(&lab, 15).await?;
    lab.api.ask(&operator.workload, "?fieldManager=an-operator", 5).await?.ok()?;
    lab.api.delete(&operator.hpa).await?;

    labelled.hold(&lab, 15).await?;
    lab.kubectl("label deploy/labelled team=shop").await?.ok()?;
    lab.api.delete(&labelled.hpa).await?;

    outlast(&lab, &last).await?;
    for app in [&raise, &zero, &lower, &set, &helm3] {
        assert_eq!(lab.api.count(&app.workload).await?, 3, "{}", name(&app.workload));
    }
    lab.api.reaches(&operator.workload, 5).await?;
    records_are(&lab, "applied", &["labelled hand-back", "last hand-back", "operator hand-back"])
        .await?;
    records_are(&lab, "stranded", &[]).await
}

#[tokio::test]
async fn a_later_ask_ends_the_note_where_the_count_is_left_unowned() -> Result<()> {
    a_later_ask_ends_the_note("").await
}

#[tokio::test]
async fn a_later_ask_ends_the_note_where_its_owners_are_kept() -> Result<()> {
    a_later_ask_ends_the_note("--set releaseOwnership=false").await
}

#[tokio::test]
async fn every_tool_that_deploys_once_gets_its_count() -> Result<()> {
    let lab = guarded("").await?;
    let names = ["again", "client", "server", "asleep", "unlisted", "kapp", "fewer", "by-hand"];
    let [again, client, server, mut asleep, unlisted, mut kapp, mut fewer, mut by_hand] =
        names.map(App::new);
    asleep.hpa = as_kedas(&asleep.hpa);
    for app in [&mut kapp, &mut fewer, &mut by_hand] {
        let plain = json!({"metadata": {"annotations": null}});
        (app.workload, app.hpa) = (app.workload.with(plain.clone()), app.hpa.with(plain));
    }
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    lab.api.create(&scaled_object("asleep")).await?;
    let last = App::new("last");
    let all = [&again, &client, &server, &asleep, &unlisted, &kapp, &by_hand, &last];
    App::install_all(&lab, &all).await?;
    let apply = async |objects: Value, flags: &str| {
        let items = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let file = lab.file("app.json", items.to_string())?;
        lab.kubectl(&format!("apply {flags} -f {file}")).await?.ok().map(drop)
    };
    let asking = |app: &App, count: i64| app.workload.with_spec(json!({"replicas": count}));
    lab.metrics.set("fewer", Load::Cpu(0));
    apply(json!([fewer.workload, fewer.hpa]), "").await?;
    settle_at(&lab, &fewer.workload, &fewer.hpa, 3).await?;
    lab.api.ask(&asleep.workload, "/scale", 0).await?.ok()?;
    lab.guard().catch_up().await?;

    let (routine, sent) = (again.hold(&lab, 2).await?.body, Instant::now());
    for (app, count, flags) in [
        (&client, 9, ""),
        (&server, 9, "--server-side --force-conflicts"),
        (&asleep, 9, ""),
        (&unlisted, 9, "--field-manager pipeline"),
        (&fewer, 2, ""),
        (&by_hand, 2, ""),
    ] {
        apply(json!([asking(app, count)]), flags).await?;
        assert_ne!(lab.api.count(&app.workload).await?, count, "{}", name(&app.workload));
        lab.api.delete(&app.hpa).await?;
    }
    lab.api.delete(&scaled_object("asleep")).await?;
    kapp_deploy(&lab, &asking(&kapp, 9)).await?;
    lab.api.delete(&kapp.hpa).await?;

    // Too late for the first upgrade's ten seconds, and a repeat leaves the note as it is.
    tokio::time::sleep_until((sent + Duration::from_secs(12)).into()).await;
    let repeat = again.hold(&lab, 2).await?.body;
    assert_eq!(repeat["metadata"]["annotations"][NOTE], routine["metadata"]["annotations"][NOTE]);
    lab.api.delete(&again.hpa).await?;

    for (app, count) in [
        (&client, 9),
        (&server, 9),
        (&asleep, 9),
        (&unlisted, 9),
        (&kapp, 9),
        (&fewer, 2),
        (&again, 2),
    ] {
        lab.api.reaches(&app.workload, count).await?;
    }
    // Its HPA was not kubectl's, so deleting that was no part of the deploy.
    records_are(&lab, "stranded", &["by-hand hpa-deleted"]).await?;
    assert_eq!(lab.api.count(&by_hand.workload).await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_report_names_the_latest_count_that_a_manifest_named_or_none() -> Result<()> {
    let lab = guarded("--set contact=#platform").await?;
    let names = ["skipped", "diffed", "changed", "dropped", "killed", "last"];
    let [skipped, diffed, changed, dropped, killed, last] = names.map(App::new);
    App::install_all(&lab, &[&skipped, &diffed, &changed, &dropped, &killed, &last]).await?;
    let dry_run = async |app: &App, manager: &str| {
        let manifest = app.workload.with_spec(json!({"replicas": 9}));
        lab.api.apply(&manifest, &format!("{manager}&force=true&dryRun=All")).await?.ok()
    };

    // Its guard pods die after the hold, and their successors have only the record.
    lab.api.ask(&killed.workload, AS_TERRAFORM, 7).await?.ok()?;
    let ledger = named("hpa-guard.io/v1", "ReplicaAudit", "deployment-killed");
    eventually("the hold is recorded", async || lab.api.read(&ledger).await.map(|_| true)).await?;
    for pod in lab.guard().replicas() {
        pod.kill().await?;
        pod.revive();
    }
    lab.guard().wait_for_answer().await?;
    lab.guard().catch_up().await?;

    // nelm sends nothing more if its dry run changes nothing.
    assert_has(dry_run(&skipped, "helm").await?.warnings.concat(), &["(help: #platform)"]);
    dry_run(&diffed, "kubectl").await?;
    // Here it must see a change, or the 15 would land in place of its 9.
    changed.hold(&lab, 15).await?;
    assert!(dry_run(&changed, "helm").await?.body["metadata"]["annotations"][NOTE].is_null());
    changed.hold(&lab, 9).await?;
    kapp_deploy(&lab, &dropped.workload.with_spec(json!({"replicas": 5}))).await?;
    kapp_deploy(&lab, &dropped.workload.with_spec(json!({"replicas": null}))).await?;
    for app in [&skipped, &diffed, &changed, &dropped, &killed] {
        lab.api.delete(&app.hpa).await?;
    }
    outlast(&lab, &last).await?;

    let reported = || {
        let mut reported = recorded(&lab, "stranded");
        reported.dedup();
        reported
    };
    eventually("both are reported", async || Ok(reported().len() >= 2)).await?;
    assert_eq!(reported(), ["killed hpa-deleted", "skipped hpa-deleted"]);
    records_are(&lab, "applied", &["changed hand-back", "last hand-back"]).await?;
    assert_eq!(lab.api.count(&changed.workload).await?, 9);
    assert_has(stranded_message(&lab, &killed), &["--replicas=7"]);
    let report = stranded_message(&lab, &skipped);
    assert_has(&report, &["a dry run that asked for 9"]);
    eventually("the Event says whom to ask", async || {
        let events = lab.kubectl("describe deploy/skipped").await?.stdout;
        Ok(events.contains("ReplicasStranded") && events.contains("(help: #platform)"))
    })
    .await?;
    let command = report.split("run: kubectl ").nth(1).unwrap().trim_end_matches('"');
    lab.kubectl(command).await?.ok()?;
    assert_eq!(lab.api.count(&skipped.workload).await?, 9);
    let finds_dropped = async || Ok(!lab.hpa_guard("doctor").await?.stdout.contains("/dropped"));
    eventually("doctor advises no count for it", finds_dropped).await.map(drop)
}

#[tokio::test]
async fn a_freeze_at_zero_on_a_scaled_object_is_applied_again() -> Result<()> {
    let lab = guarded("--set trustedUsers={admin},replicaCount=1").await?;
    let mut queue = App::new("queue");
    queue.hpa = as_kedas(&hpa("queue", &queue.workload, 1, 6).with_spec(queue.hpa["spec"].clone()));
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    App::install_all(&lab, &[&queue]).await?;
    lab.api
        .create(&scaled_object("queue").with_annotation("hpa-guard.io/frozen-replicas", "0"))
        .await?;
    lab.api.reaches(&queue.workload, 0).await?;
    lab.api.reports(&queue.hpa, "ScalingDisabled").await?;

    // A write gets past the guard, which has not stopped and so does not list again.
    let pod = lab.guard().replicas().remove(0);
    pod.hang()?;
    assert_eq!(lab.api.ask(&queue.workload, "/scale", 3).await?.ok()?.count(), 3);
    pod.revive();
    lab.api.reaches(&queue.workload, 0).await.map(drop)
}
