//! Each condition of a hand-back, on a workload that lacks only that one.

use anyhow::Result;
use lab::eventually;
use lab::objects::{Edit, cluster_scoped, items, named, namespace, text};
use serde_json::{Value, json};

use super::{App, NOTE, as_kedas, of_release, outlast, records_are, scaled_object, write_note};
use crate::support::{assert_has, guarded, owners};

fn note_of(object: &Value) -> Value {
    serde_json::from_str(object["metadata"]["annotations"][NOTE].as_str().unwrap_or("null"))
        .unwrap()
}

#[tokio::test]
async fn only_a_real_write_that_names_a_count_leaves_a_note_and_a_repeat_keeps_it() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let [web, loose] = ["web", "loose"].map(App::new);
    App::install_all(&lab, &[&web, &loose]).await?;

    let asking = web.workload.with_spec(json!({"replicas": 5}));
    let countless = web.workload.with_spec(json!({"replicas": null}));
    for (manifest, query) in
        [(&countless, "helm"), (&asking, "helm&dryRun=All"), (&asking, "Terraform&force=true")]
    {
        let reply = lab.api.apply(manifest, query).await?.ok()?;
        assert_eq!(
            (reply.count(), reply.warnings.len(), note_of(&reply.body)),
            (3, 1, Value::Null),
            "{query}"
        );
    }

    let before = lab.api.read(&web.workload).await?["metadata"].take();
    let held = web.hold(&lab, 5).await?.body;
    let expected = json!({
        "asked": 5,
        "live": 3,
        "uid": before["uid"],
        "storedGeneration": held["metadata"]["generation"],
        "appliers": 0,
        "manager": "helm",
    });
    assert_eq!(note_of(&held).with(json!({"time": null, "writers": null})), expected);
    let repeated = web.hold(&lab, 5).await?.body;
    assert_eq!(
        (note_of(&repeated), &repeated["metadata"]["generation"]),
        (note_of(&held), &held["metadata"]["generation"])
    );
    // A repeat that changes something else would have outrun the note's generation.
    let changed =
        lab.api.apply(&asking.with_spec(json!({"minReadySeconds": 1})), "helm").await?.ok()?.body;
    assert_eq!(note_of(&changed)["storedGeneration"], changed["metadata"]["generation"]);

    // An update that leaves the count alone reaches the guard only while there is a note. One
    // that meets a write of the status is admitted twice, so the calls are not counted exactly.
    let mut calls_before = 0.0;
    for (command, reaches_guard) in [
        ("label deploy/web first=yes", true),
        ("label deploy/loose first=yes", false),
        ("annotate deploy/web hpa-guard.io/held-", true),
        ("label deploy/web second=yes", false),
    ] {
        lab.kubectl(command).await?.ok()?;
        let calls = lab.guard().metric("hpa_guard_decisions_total", "unchanged").await?;
        assert_eq!(calls > calls_before, reaches_guard, "{command}");
        calls_before = calls;
    }
    Ok(())
}

#[tokio::test]
async fn a_note_counts_only_while_it_is_current() -> Result<()> {
    let lab = guarded("").await?;
    let cases = [
        ("raised", 5, 200, json!({}), 5),
        ("lowered", 2, 0, json!({}), 2),
        ("old-raise", 5, 302, json!({}), 3),
        ("old-lowering", 2, 12, json!({}), 3),
        ("future", 5, -40, json!({}), 3),
        ("restored", 5, 0, json!({"uid": "another"}), 3),
        ("undone", 5, 0, json!({"generation": 0}), 3),
        ("scaled", 5, 0, json!({"live": 4}), 3),
    ];
    let (apps, last) = (cases.each_ref().map(|case| App::new(case.0)), App::new("last"));
    App::install_all(&lab, &apps.iter().chain([&last]).collect::<Vec<_>>()).await?;
    for (app, (_, asked, age, change, _)) in apps.iter().zip(&cases) {
        write_note(&lab, app, *asked, *age, change.clone()).await?;
        lab.api.delete(&app.hpa).await?;
    }
    outlast(&lab, &last).await?;
    for (app, (name, .., expected)) in apps.iter().zip(&cases) {
        assert_eq!(lab.api.count(&app.workload).await?, *expected, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn it_happens_once_and_only_when_the_last_autoscaler_has_really_gone() -> Result<()> {
    let lab = guarded("").await?;
    let names = [
        "once", "renamed", "replaced", "swapped", "paused", "person", "foreign", "deleted", "last",
    ];
    let [once, renamed, replaced, swapped, mut paused, person, mut foreign, deleted, last] =
        names.map(App::new);
    paused.hpa = as_kedas(&paused.hpa);
    foreign.hpa = of_release(&foreign.hpa, "another");
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    lab.api.create(&scaled_object("paused")).await?;
    let unchanged = [&renamed, &replaced, &swapped, &paused, &foreign];
    App::install_all(&lab, &[&unchanged[..], &[&once, &person, &deleted, &last]].concat()).await?;
    let hold_and_delete = async |app: &App, asked| {
        app.hold(&lab, asked).await?;
        anyhow::Ok(lab.api.delete(&app.hpa).await?.warnings.concat())
    };

    assert_eq!(hold_and_delete(&once, 5).await?, "");
    // The hold comes first: the controller stops both HPAs of a pair, and then a raise passes.
    renamed.hold(&lab, 5).await?;
    lab.api.create(&renamed.hpa.with(json!({"metadata": {"name": "new-name"}}))).await?;
    lab.api.delete(&renamed.hpa).await?;
    hold_and_delete(&replaced, 5).await?;
    lab.api.create(&replaced.hpa).await?;
    lab.api.create(&scaled_object("swapped")).await?;
    hold_and_delete(&swapped, 5).await?;
    let pause = json!({}).with_annotation("autoscaling.keda.sh/paused", "true");
    lab.api.merge(&scaled_object("paused"), "", &pause).await?.ok()?;
    assert_eq!(hold_and_delete(&paused, 5).await?, "");
    hold_and_delete(&person, 5).await?;
    lab.api.ask(&person.workload, "/scale", 4).await?.ok()?;
    hold_and_delete(&foreign, 2).await?;
    hold_and_delete(&deleted, 5).await?;
    lab.api.delete(&deleted.workload).await?;
    outlast(&lab, &last).await?;

    for app in unchanged {
        assert_eq!(lab.api.count(&app.workload).await?, 3, "{}", app.workload["metadata"]["name"]);
    }
    let stored = lab.api.read(&once.workload).await?;
    assert_eq!((&stored["spec"]["replicas"], owners(&stored)), (&json!(5), vec![]));
    assert_eq!(lab.api.count(&person.workload).await?, 4);
    records_are(&lab, "applied", &["last hand-back", "once hand-back"]).await?;
    records_are(&lab, "stranded", &["foreign hpa-deleted"]).await?;
    assert_eq!(
        lab.guard().metric("hpa_guard_follow_ups_total", "stranded").await?.to_string(),
        "1"
    );
    Ok(())
}

#[tokio::test]
async fn it_needs_the_webhook_the_mode_enforce_and_a_fresh_index_and_outlives_a_kill() -> Result<()>
{
    let lab = guarded("--set replicaCount=1,index.staleAfter=4s").await?;
    let [mut ignored, mut audited, killed, stale] =
        ["ignored", "audited", "killed", "stale"].map(App::new);
    for (app, home) in [(&mut ignored, "ignored"), (&mut audited, "audited")] {
        lab.api.create(&namespace(home)).await?;
        (app.workload, app.hpa) = (app.workload.in_namespace(home), app.hpa.in_namespace(home));
    }
    App::install_all(&lab, &[&killed, &ignored, &audited, &stale]).await?;
    let replica = lab.guard().replicas().remove(0);

    killed.hold(&lab, 5).await?;
    let ledger = named("hpa-guard.io/v1", "ReplicaAudit", "deployment-killed");
    eventually("the hold is recorded", async || lab.api.read(&ledger).await.map(|_| true)).await?;
    replica.kill().await?;
    lab.api.delete(&killed.hpa).await?;
    replica.revive();
    lab.api.reaches(&killed.workload, 5).await?;

    for (app, label) in [
        (&ignored, "ignored hpa-guard.io/ignore=true"),
        (&audited, "audited hpa-guard.io/mode=audit"),
    ] {
        app.hold(&lab, 5).await?;
        lab.kubectl(&format!("label namespace {label}")).await?.ok()?;
        lab.api.delete(&app.hpa).await?;
    }
    records_are(&lab, "stranded", &["audited hpa-deleted"]).await?;

    // Without its watch on namespaces it cannot know the mode.
    let role = revoke(&lab, "namespaces", json!(["get"])).await?;
    let is_older_than =
        async |seconds| Ok(replica.metric("hpa_guard_index_age_seconds", "").await? > seconds);
    eventually("the index is stale", async || is_older_than(4.0).await).await?;
    stale.hold(&lab, 5).await?;
    lab.api.delete(&stale.hpa).await?;
    let age = replica.metric("hpa_guard_index_age_seconds", "").await?;
    eventually("a hand-back would be over", async || is_older_than(age + 4.0).await).await?;
    for app in [&ignored, &audited, &stale] {
        assert_eq!(lab.api.count(&app.workload).await?, 3);
    }
    assert_eq!(replica.log().matches("the namespace watch failed").count(), 1);
    lab.api.merge(&role, "", &role).await?.ok()?;
    lab.api.reaches(&stale.workload, 5).await.map(drop)
}

/// Leaves the guard only these verbs on a resource, and returns its role as it was.
async fn revoke(lab: &lab::Lab, resource: &str, verbs: Value) -> Result<Value> {
    let role = cluster_scoped("rbac.authorization.k8s.io/v1", "ClusterRole", "hpa-guard");
    let before = lab.api.read(&role).await?;
    let lessen = |rule: &Value| {
        let is_meant = text(rule, "/resources/0") == resource;
        if is_meant { rule.with(json!({"verbs": verbs})) } else { rule.clone() }
    };
    let rules: Vec<_> = items(&before, "/rules").iter().map(lessen).collect();
    lab.api.merge(&role, "", &json!({"rules": rules})).await?.ok()?;
    Ok(role.with(json!({"rules": before["rules"]})))
}

#[tokio::test]
async fn it_writes_nothing_under_an_hpa_that_came_while_its_watch_was_failing() -> Result<()> {
    let lab = guarded("--set replicaCount=1,index.staleAfter=8s").await?;
    let [web, last] = ["web", "last"].map(App::new);
    App::install_all(&lab, &[&web, &last]).await?;
    let pod = lab.guard().replicas().remove(0);

    web.hold(&lab, 5).await?;
    lab.api.delete(&web.hpa).await?;
    let role = revoke(&lab, "horizontalpodautoscalers", json!(["list"])).await?;
    lab.guard().logs(&["the HPA watch failed"]).await?;
    lab.api.create(&web.hpa).await?;
    let is_stale = async || Ok(pod.metric("hpa_guard_index_age_seconds", "").await? > 4.0);
    eventually("a hand-back would be over", is_stale).await?;
    lab.api.merge(&role, "", &role).await?.ok()?;
    outlast(&lab, &last).await?;
    records_are(&lab, "applied", &["last hand-back"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_guard_pod_that_cannot_list_namespaces_holds_nothing_and_says_why() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let web = App::new("web");
    App::install_all(&lab, &[&web]).await?;
    lab.kubectl("label namespace shop hpa-guard.io/mode=off").await?.ok()?;
    let pod = lab.guard().replicas().remove(0);
    revoke(&lab, "namespaces", json!(["get"])).await?;
    let may_list = "auth can-i list namespaces --as system:serviceaccount:hpa-guard:hpa-guard";
    eventually("the right is gone", async || Ok(lab.kubectl(may_list).await?.stdout == "no\n"))
        .await?;
    pod.kill().await?;
    pod.revive();
    eventually("it says why", async || {
        let said = pod.status("/readyz").await.unwrap_or_else(|error| error.to_string());
        Ok(said.contains("no current list of namespaces"))
    })
    .await?;
    lab.guard().logs(&["the namespace watch failed", "cannot list resource"]).await?;
    assert_eq!(lab.api.ask(&web.workload, "", 5).await?.ok()?.count(), 5);
    Ok(())
}

#[tokio::test]
async fn with_follow_ups_off_it_leaves_no_note_and_says_how_to_apply_the_count() -> Result<()> {
    let lab = guarded("--set followUp.enabled=false,replicaCount=1").await?;
    let [web, mut queue, gone] = ["web", "queue", "gone"].map(App::new);
    queue.hpa = as_kedas(&queue.hpa);
    App::install_all(&lab, &[&web, &queue, &gone]).await?;

    gone.hold(&lab, 5).await?;
    lab.api.delete(&gone.hpa).await?;
    lab.api.delete(&gone.workload).await?;
    // KEDA deletes its HPA to pause, which this install cannot see.
    queue.hold(&lab, 5).await?;
    assert_eq!(lab.api.delete(&queue.hpa).await?.warnings, [""; 0]);
    assert_eq!(note_of(&web.hold(&lab, 5).await?.body), Value::Null);
    let warning = lab.kubectl("delete hpa/web").await?.ok()?.stderr;
    records_are(&lab, "stranded", &["web hpa-deleted"]).await?;
    assert_eq!(lab.api.count(&web.workload).await?, 3);
    lab.kubectl(warning.split("run: kubectl ").nth(1).unwrap()).await?.ok()?;
    assert_eq!(lab.api.count(&web.workload).await?, 5);

    let warning = lab.kubectl("label namespace shop hpa-guard.io/mode=audit").await?.ok()?.stderr;
    assert_has(warning, &["is ignored", "watch.namespaces=true"]);
    Ok(())
}
