//! `status`, before the guard is installed and after.

mod leaving;

use anyhow::{Result, ensure};
use lab::objects::{Edit, deployment, hpa, items, named, namespace, text, workload};
use lab::{Helm, Lab, Options, eventually};
use serde_json::{Value, json};

use crate::support::{BINARY, annotate, assert_has, column, name, options};

const PASSWORD: &str = "correct-horse";

async fn rows(lab: &Lab, flags: &str) -> Result<Value> {
    lab.hpa_guard(&format!("status -o json {flags}")).await?.ok()?.json()
}

fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    items(rows, "").iter().find(|row| row["name"] == name).unwrap_or(&Value::Null)
}

fn risk(writer: &str, replicas: Option<i32>, evidence: &str) -> Value {
    json!([{"writer": writer, "replicas": replicas, "evidence": evidence}])
}

fn without_count(name: &str) -> Value {
    deployment(name, 1).with_spec(json!({"replicas": null}))
}

async fn apply(lab: &Lab, manifest: &Value, flags: &str) -> Result<()> {
    let file = lab.file("manifest.json", manifest.to_string())?;
    lab.kubectl(&format!("apply -f {file} {flags}")).await?.ok().map(drop)
}

async fn release(lab: &Lab, helm: Helm, manifest: &Value) -> Result<()> {
    let secret =
        named("v1", "Secret", name(manifest)).with(json!({"stringData": {"key": PASSWORD}}));
    lab.file("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}")?;
    lab.file("chart/templates/all.yaml", format!("{secret:#}\n---\n{manifest:#}"))?;
    lab.helm(helm, &format!("install {} ./chart", name(manifest))).await?.ok().map(drop)
}

#[tokio::test]
async fn without_the_guard_it_names_whoever_would_reset_each_count() -> Result<()> {
    let lab = Lab::start(options()).await?;
    apply(&lab, &deployment("applied", 2), "").await?;
    apply(&lab, &without_count("applied-well"), "").await?;
    let flux = "--server-side --field-manager=flux";
    apply(&lab, &deployment("gitops", 2), flux).await?;
    apply(&lab, &without_count("gitops-well"), flux).await?;
    release(&lab, Helm::V3, &deployment("helm3", 2)).await?;
    release(&lab, Helm::V3, &without_count("helm3-well")).await?;
    release(&lab, Helm::V4, &deployment("helm4", 2)).await?;
    let operated = deployment("operated", 2);
    lab.api.create(&operated).await?;

    // The real controller takes each to its minimum, and with that the count from its owner.
    let names = lab.api.list("/apis/apps/v1/namespaces/shop/deployments").await?;
    let names: Vec<_> = names.iter().map(name).collect();
    for name in &names {
        lab.api.create(&hpa(name, &deployment(name, 1), 3, 10)).await?;
    }
    for name in &names {
        lab.api.reaches(&deployment(name, 1), 3).await?;
    }
    lab.api.put(&operated).await?.ok()?;
    lab.api.reaches(&operated, 3).await?;
    lab.api.create(&hpa("orphan", &deployment("orphan", 1), 1, 2)).await?;

    let expected = json!({
        "applied": risk("kubectl apply", Some(2), "last-applied"),
        "applied-well": [],
        "gitops": [],
        "gitops-well": [],
        "helm3": risk("helm", Some(2), "helm-release"),
        "helm3-well": [],
        "helm4": risk("helm", Some(2), "helm-release"),
        "operated": risk("lab", None, "events"),
        "orphan": [],
    });
    eventually("the Events are stored", async || {
        let rows = rows(&lab, "").await?;
        let risks = items(&rows, "").iter().map(|row| (text(row, "/name"), row["atRisk"].clone()));
        let risks: Value = risks.collect();
        ensure!(risks == expected, "{risks}");
        Ok(true)
    })
    .await?;
    let all = rows(&lab, "-A").await?;
    let whole = json!({
        "namespace": "shop", "kind": "Deployment", "name": "applied-well",
        "autoscalers": ["applied-well"], "replicas": 3, "min": 3, "max": 10,
        "mode": null, "guarded": false, "enforced": false, "exemptions": [], "state": "fixed",
        "atRisk": [], "fixed": ["kubectl apply"], "notKnown": [], "latestHold": null,
        "frozen": null, "leftAtZero": false,
    });
    let states = ["gitops", "gitops-well", "helm3-well"].map(|name| &row(&all, name)["state"]);
    assert_eq!(states, ["not-known", "fixed", "fixed"]);
    assert_has(text(row(&all, "gitops"), "/notKnown/0/wouldTell"), &["next deploy"]);
    assert_eq!(
        (row(&all, "applied-well"), &row(&all, "orphan")["replicas"]),
        (&whole, &Value::Null)
    );

    // Just reset, each writer owns the count again.
    lab.control_plane.stop_controllers().await?;
    apply(&lab, &deployment("gitops", 2), &format!("{flux} --force-conflicts")).await?;
    lab.api.put(&operated).await?.ok()?;
    let reset = rows(&lab, "").await?;
    assert_eq!(row(&reset, "gitops")["atRisk"], risk("flux", Some(2), "field-owner"));
    assert_eq!(row(&reset, "operated")["atRisk"], risk("lab", Some(2), "field-owner"));

    for format in ["table", "wide", "yaml"] {
        let shown = lab.hpa_guard(&format!("status -o {format}")).await?.ok()?;
        assert_has(&shown.stderr, &["the guard is not installed"]);
        assert_has(&shown.stdout, &["helm3", "kubectl apply"]);
        assert!(!format!("{shown:?}").contains(PASSWORD));
    }
    lab.kubectl("label deploy/helm3 hpa/helm4 team=a").await?.ok()?;
    let bare = lab.hpa_guard("status -l team=a --no-headers").await?.ok()?.stdout;
    let first_cells: Vec<_> = bare.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(first_cells, ["Deployment/helm3", "Deployment/helm4"]);

    other_kinds(&lab).await?;
    let limited = as_viewer(&lab, "status -o json").await?;
    assert_has(&limited.stderr, &["cannot see the counts in Helm releases"]);
    let limited = limited.json()?;
    assert_eq!(row(&limited, "applied")["atRisk"], expected["applied"]);
    for name in ["helm3-well", "helm4"] {
        assert_eq!(row(&limited, name)["state"], "not-known");
        assert_has(text(row(&limited, name), "/notKnown/0/wouldTell"), &["Secrets"]);
    }
    assert_eq!(row(&limited, "helm4")["guarded"], Value::Null);
    releases_of_flux(&lab).await
}

/// Flux keeps a release beside its `HelmRelease`, and not in its `targetNamespace`.
async fn releases_of_flux(lab: &Lab) -> Result<()> {
    let origin = "helm.toolkit.fluxcd.io/name=app helm.toolkit.fluxcd.io/namespace=flux";
    lab.kubectl(&format!("label deploy/helm3 {origin}")).await?.ok()?;
    lab.api.create_all(["flux", "store"].map(namespace)).await?;
    let secret = |revision| named("v1", "Secret", &format!("sh.helm.release.v1.helm3.v{revision}"));
    let asking = lab.api.read(&secret(1)).await?;
    lab.file("chart/templates/all.yaml", without_count("helm3").to_string())?;
    lab.helm(Helm::V3, "upgrade helm3 ./chart").await?.ok()?;
    let mended = lab.api.read(&secret(2)).await?;
    let store = async |namespace: &str, revision: u32, release: &Value| {
        let labels = release["metadata"]["labels"].with(json!({"version": revision.to_string()}));
        let copy = json!({"data": release["data"], "metadata": {"labels": labels}});
        lab.api.create(&secret(revision).in_namespace(namespace).with(copy)).await?;
        anyhow::Ok(row(&rows(lab, "").await?, "helm3")["state"].clone())
    };
    assert_eq!(store("flux", 9, &asking).await?, "still-asks");
    // Both say that they are deployed, and 10 is listed before 9.
    assert_eq!(store("flux", 10, &mended).await?, "fixed");

    lab.define("helm.toolkit.fluxcd.io/v2", "HelmRelease", json!({})).await?;
    let release = named("helm.toolkit.fluxcd.io/v2", "HelmRelease", "app").in_namespace("flux");
    lab.api.create(&release.with_spec(json!({"storageNamespace": "store"}))).await?;
    assert_eq!(store("store", 1, &asking).await?, "still-asks");
    Ok(())
}

/// A custom kind with its own place for the count, under a ScaledObject that is paused.
async fn other_kinds(lab: &Lab) -> Result<()> {
    let scale = json!({"specReplicasPath": ".spec.ring.size", "statusReplicasPath": ".status.n"});
    lab.define("example.com/v1", "Cache", json!({"scale": scale})).await?;
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    let cache = named("example.com/v1", "Cache", "cache").with_spec(json!({"ring": {"size": 6}}));
    apply(lab, &cache, "").await?;
    let target = json!({"apiVersion": "example.com/v1", "kind": "Cache", "name": "cache"});
    let scaled = named("keda.sh/v1alpha1", "ScaledObject", "queue")
        .with_annotation("autoscaling.keda.sh/paused", "true")
        .with_spec(json!({"scaleTargetRef": target, "maxReplicaCount": 8}));
    lab.api.create(&scaled).await?;
    let expected = json!({
        "kind": "Cache", "autoscalers": ["queue"], "replicas": 6, "min": 0, "max": 8,
        "atRisk": risk("kubectl apply", Some(6), "last-applied"),
    });
    let shown = row(&rows(lab, "").await?, "cache").clone();
    assert_eq!(shown.with(expected.clone()), shown);
    assert_has(lab.hpa_guard("status").await?.ok()?.stdout, &["paused"]);

    let by_keda =
        json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}}});
    lab.api.create(&hpa("keda-hpa-queue", &cache, 1, 8).with(by_keda)).await?;
    lab.kubectl("annotate scaledobject queue autoscaling.keda.sh/paused-").await?.ok()?;
    let shown = row(&rows(lab, "").await?, "cache").clone();
    assert_eq!(shown.with(expected), shown);
    Ok(())
}

/// `view` is put together by a controller that the lab does not run, from this role.
async fn as_viewer(lab: &Lab, arguments: &str) -> Result<lab::Output> {
    let bind = "create rolebinding viewer --clusterrole=system:aggregate-to-view --user=viewer";
    lab.kubectl(bind).await?.ok()?;
    let may_view = async || lab.kubectl("get hpa --as viewer").await?.ok().map(|_| true);
    eventually("the role holds", may_view).await?;
    lab.hpa_guard(&format!("{arguments} --as viewer")).await?.ok()
}

#[tokio::test]
async fn with_the_guard_it_shows_coverage_mode_and_freezes_and_follows_them() -> Result<()> {
    let lab = Lab::start(Options { controllers: "deployment,replicaset", ..options() }).await?;
    lab.install("").await?;
    let web = deployment("web", 3);
    let web_hpa = hpa("web", &web, 1, 10);
    lab.api.create_all([web.clone(), web_hpa.clone()]).await?;
    for (name, key, value) in
        [("trial", "mode", "audit"), ("typo", "mode", "strict"), ("apart", "ignore", "true")]
    {
        let labels = json!({"metadata": {"labels": {format!("hpa-guard.io/{key}"): value}}});
        lab.api.create(&namespace(name).with(labels)).await?;
        let workload = deployment(name, 0).in_namespace(name);
        lab.api.create_all([hpa(name, &workload, 1, 2).in_namespace(name), workload]).await?;
    }
    let unlisted = workload("ReplicaSet", "unlisted", 0);
    lab.api.create_all([hpa("unlisted", &unlisted, 1, 2), unlisted]).await?;

    let shown = lab.hpa_guard("status -A -o json").await?.ok()?;
    assert_has(
        &shown.stderr,
        &[
            "namespace typo: label hpa-guard.io/mode is ignored",
            "namespace apart",
            "kind ReplicaSet",
        ],
    );
    let all = shown.json()?;
    for (name, guarded, mode) in [
        ("web", true, Some("enforce")),
        ("trial", true, Some("audit")),
        ("typo", true, Some("enforce")),
        ("apart", false, None),
        ("unlisted", false, None),
    ] {
        let row = row(&all, name);
        assert_eq!(
            (row["guarded"].as_bool(), row["mode"].as_str()),
            (Some(guarded), mode),
            "{row}"
        );
    }
    assert_eq!(
        column(&as_viewer(&lab, "status -o json").await?.json()?, "name"),
        ["web", "unlisted"]
    );

    let mut watch = lab.processes().command(BINARY.as_ref());
    watch.args(["status", "--watch", "--kubeconfig=admin.kubeconfig"]);
    lab.processes().spawn("watch", &mut watch)?;
    let watched = async |parts: &[&str]| {
        eventually("the watch shows it", async || {
            let log = lab.processes().log("watch");
            ensure!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "{log}");
            Ok(true)
        })
        .await
    };
    watched(&["Deployment/web", "1..10", "enforce", "yes"]).await?;

    // Held, an applier does not come to own the count, and so only the records know of it.
    lab.guard().catch_up().await?;
    lab.api.apply(&deployment("web", 1), "flux&force=true").await?.ok()?;
    let freeze = "freeze deploy/web --replicas 2 --until 2999-01-01T00:00:00Z --reason 'db move'";
    lab.hpa_guard(&format!("{freeze} --as ana --as-group system:masters")).await?.ok()?;
    watched(&["flux (1)", "at 2 until 2999-01-01T00:00:00Z", "ana", "db move"]).await?;
    let frozen =
        json!({"replicas": 2, "until": "2999-01-01T00:00:00Z", "by": "ana", "reason": "db move"});
    assert_eq!(row(&rows(&lab, "").await?, "web")["frozen"], frozen);

    each_team_has_a_row(&lab).await?;
    annotate(&lab, &web_hpa, "mode", Some("off")).await?;
    watched(&["Deployment/web", "no (off)", "not held at 2", "mode=off by admin"]).await?;
    lab.api.delete(&web_hpa).await?;
    watched(&["Deployment/web in shop is no longer listed"]).await?;
    let log = lab.processes().log("watch");
    assert_eq!(
        [log.matches("WORKLOAD").count(), log.matches("/unlisted").count()],
        [1, 1],
        "{log}"
    );

    nobody_exempts_themselves_unseen(&lab).await?;
    lab.install("--set followUp.enabled=false").await?;
    let unread = lab.hpa_guard("status -n trial").await?.ok()?;
    assert_has(unread.stderr, &["this guard does not read namespaces"]);
    assert_has(unread.stdout, &["enforce"]);
    Ok(())
}

async fn each_team_has_a_row(lab: &Lab) -> Result<()> {
    let mut summary = rows(lab, "-A --summary").await?;
    assert_eq!(column(&summary, "namespace"), ["apart", "shop", "trial", "typo"]);
    assert!(summary[1]["latestHold"].take().is_string());
    let shop = json!({
        "namespace": "shop", "autoscaled": 2, "enforced": 1, "stillAsking": 2, "fixed": 0,
        "notKnown": 0, "frozen": 1, "latestHold": null,
    });
    assert_eq!(summary[1], shop);

    lab.kubectl("label ns/shop ns/trial team=blue").await?.ok()?;
    lab.kubectl("label deploy/web team=red").await?.ok()?;
    let teams = lab.hpa_guard("status -A --summary --by team -o csv").await?.ok()?.stdout;
    let starts: Vec<_> = teams.lines().map(|line| line.rsplit_once(',').unwrap().0).collect();
    let header = "team,autoscaled,enforced,stillAsking,fixed,notKnown,frozen";
    assert_eq!(starts, [header, ",2,1,2,0,0,0", "blue,2,0,2,0,0,0", "red,1,1,1,0,0,1"]);
    assert_eq!(column(&rows(lab, "--by team").await?, "value"), ["blue", "red"]);
    assert_has(lab.hpa_guard("status --summary").await?.ok()?.stdout, &["STILL ASKING", "shop"]);
    assert_has(lab.hpa_guard("status --by team=red").await?.failure()?, &["one label's key"]);
    Ok(())
}

async fn nobody_exempts_themselves_unseen(lab: &Lab) -> Result<()> {
    let own = deployment("own", 3);
    lab.api.create_all([hpa("own", &own, 1, 10), own.clone()]).await?;
    let eve = "--as eve --as-group system:masters";
    lab.kubectl(&format!("annotate hpa/own hpa-guard.io/trusted-users=eve {eve}")).await?.ok()?;
    lab.guard().catch_up().await?;
    let overwrite = r#"patch deploy/own -p '{"spec": {"replicas": 1}}'"#;
    lab.kubectl(&format!("{overwrite} {eve}")).await?.ok()?;
    assert_eq!(lab.api.count(&own).await?, 1);
    eventually("both steps are recorded", async || {
        let runs = lab.hpa_guard("audit deploy/own --user eve -o json").await?.json()?;
        Ok(column(&runs, "reason") == ["trusted-users-set", "trusted"])
    })
    .await?;
    assert_has(lab.hpa_guard("status").await?.stdout, &["partly", "trusted-users=eve by eve"]);

    // These were created with their labels.
    let all = rows(lab, "-A").await?;
    for (name, key, value) in [("trial", "mode", "audit"), ("apart", "ignore", "true")] {
        let (setting, on) = (format!("hpa-guard.io/{key}"), format!("namespace {name}"));
        let expected = json!([{"setting": setting, "value": value, "on": on, "by": "admin"}]);
        assert_eq!(row(&all, name)["exemptions"], expected);
        assert_eq!(row(&all, name)["enforced"], false);
    }
    Ok(())
}
