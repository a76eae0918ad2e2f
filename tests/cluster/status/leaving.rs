//! The whole job: survey, audit, enforce, fix each manifest, and leave.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::objects::{Edit, deployment, hpa, items, text};
use lab::{Counts, Helm, Lab, Load, Output, RELEASE, eventually};
use serde_json::{Value, json};

use super::{apply, row, rows, without_count};
use crate::support::{
    annotate, assert_has, column, content_hpa, guarded, options, owners, scale_to_three,
};

/// Each workload is named for the tool that deploys it.
const TOOLS: [&str; 4] = ["applier", "helm3", "helm4", "kubectl"];

/// With a new image each time, as a real deploy has. Returns the warnings.
async fn deploy(lab: &Lab, tool: &str, replicas: Option<i64>, flags: &str) -> Result<String> {
    let mut manifest = deployment(tool, 0).with_spec(json!({"replicas": replicas}));
    let image = format!("app:{}", Timestamp::now().as_millisecond());
    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
    lab.file(&format!("{tool}/Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}")?;
    let file = lab.file(&format!("{tool}/templates/app.yaml"), manifest.to_string())?;
    let upgrade = format!("upgrade --install {tool} ./{tool}");
    let server_side = format!("apply -f {file} --server-side --field-manager=ci {flags}");
    let output = match tool {
        "helm3" => lab.helm(Helm::V3, &upgrade).await?,
        "helm4" => lab.helm(Helm::V4, &format!("{upgrade} {flags}")).await?,
        "applier" => lab.kubectl(&server_side).await?,
        _ => lab.kubectl(&format!("apply -f {file}")).await?,
    };
    Ok(output.ok()?.stderr)
}

async fn states_are(lab: &Lab, expected: [&str; 4]) -> Result<()> {
    eventually("status shows it", async || {
        let rows = rows(lab, "").await?;
        ensure!(column(&rows, "state") == expected, "{rows}");
        Ok(true)
    })
    .await
    .map(drop)
}

/// The API server dates a write to the second, so only one in a later second shows as later.
async fn next_second() -> Result<()> {
    let later = Timestamp::now().as_second() + 2;
    eventually("a second is over", async || Ok(Timestamp::now().as_second() >= later))
        .await
        .map(drop)
}

async fn before_uninstall(lab: &Lab) -> Result<(Option<i32>, Value)> {
    let output = lab.hpa_guard("doctor --before-uninstall -o json").await?;
    Ok((output.status, output.json()?))
}

#[tokio::test]
async fn from_the_survey_to_the_uninstall_no_count_moves_once_it_is_enforced() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let workloads = TOOLS.map(|tool| deployment(tool, 0));
    for (tool, workload) in TOOLS.into_iter().zip(&workloads) {
        deploy(&lab, tool, Some(2), "").await?;
        // No load moves it from its minimum, so a rollout cannot either.
        lab.metrics.set(tool, Load::Cpu(0));
        lab.api.create(&hpa(tool, workload, 4, 10)).await?;
    }
    let all_reach_four = async || {
        for workload in &workloads {
            lab.api.reaches(workload, 4).await?;
        }
        anyhow::Ok(())
    };
    all_reach_four().await?;
    states_are(&lab, ["not-known", "still-asks", "still-asks", "still-asks"]).await?;

    lab.install("--set mode=audit,replicaCount=1").await?;
    for tool in TOOLS {
        let warning = deploy(&lab, tool, Some(2), "--force-conflicts").await?;
        assert_has(warning, &["would keep replicas at 4, not 2"]);
    }
    all_reach_four().await?;
    // Mode audit leaves no note, without which an apply that drops the count may go unseen.
    states_are(&lab, ["not-known", "still-asks", "still-asks", "still-asks"]).await?;
    assert_eq!(lab.hpa_guard("status").await?.stdout.matches("no (audit)").count(), 4);

    lab.kubectl("label namespace shop hpa-guard.io/mode=enforce").await?.ok()?;
    let is_enforced = async || Ok(lab.api.ask(&workloads[0], "?dryRun=All", 2).await?.count() == 4);
    eventually("the guard enforces", is_enforced).await?;
    let mut counts = Vec::new();
    for (tool, workload) in TOOLS.into_iter().zip(&workloads) {
        counts.push(Counts::watch(&lab.api, workload).await?);
        let warning = deploy(&lab, tool, Some(2), "--force-conflicts").await?;
        assert_has(warning, &["kept replicas at 4, not 2"]);
    }
    // The applier's latest record may not be stored yet, which must not make it look fixed.
    assert_eq!(items(&before_uninstall(&lab).await?.1, "").len(), 4);
    let is_stored =
        async || Ok(lab.guard().metric("hpa_guard_audit_records_queued", "").await? < 1.0);
    eventually("the records are stored", is_stored).await?;
    let (status, findings) = before_uninstall(&lab).await?;
    assert_eq!((status, column(&findings, "code")), (Some(1), vec!["still-asks"; 4]));
    assert_has(text(&findings[0], "/fix"), &["Remove spec.replicas from the manifest"]);
    assert_has(text(&findings[1], "/fix"), &["Make the chart leave spec.replicas out"]);

    let latest_hold =
        async || anyhow::Ok(text(row(&rows(&lab, "").await?, "kubectl"), "/latestHold").to_owned());
    let held_at = latest_hold().await?;
    next_second().await?;
    let mut expected = ["still-asks"; 4];
    for (place, tool) in TOOLS.into_iter().enumerate() {
        deploy(&lab, tool, None, "").await?;
        expected[place] = "fixed";
        states_are(&lab, expected).await?;
    }
    eventually("the summary takes kubectl's drop for the cure", async || {
        let summary = lab.hpa_guard("audit deploy/kubectl --summary -o json").await?.json()?;
        Ok(text(&summary[0], "/fix").starts_with("None"))
    })
    .await?;
    assert!(!held_at.is_empty() && latest_hold().await? == held_at, "the cure counts as a hold");
    assert_eq!(before_uninstall(&lab).await?, (Some(0), json!([])));

    lab.helm(Helm::V4, &format!("uninstall {RELEASE} -n {RELEASE}")).await?.ok()?;
    let is_gone = async || Ok(lab.api.ask(&workloads[0], "?dryRun=All", 2).await?.count() == 2);
    eventually("the guard is gone", is_gone).await?;
    for (tool, counts) in TOOLS.into_iter().zip(&mut counts) {
        deploy(&lab, tool, None, "").await?;
        assert_eq!(lab.api.count(&deployment(tool, 0)).await?, 4);
        assert_eq!(counts.seen()?, [4], "{tool}");
    }
    Ok(())
}

/// As someone who pastes it.
async fn paste(lab: &Lab, command: &str) -> Result<()> {
    Output::of(lab.shell("sh")?, &lab.file("fix.sh", command)?).await?.ok().map(drop)
}

#[tokio::test]
async fn before_an_uninstall_each_fix_cures_its_finding_and_costs_no_pod() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let freezes = [("ended", "0"), ("floor", "5"), ("frozen", "8"), ("parked", "0")];
    for (name, count) in freezes {
        let (workload, key) =
            (deployment(name, 3), if name == "floor" { "floor" } else { "frozen" });
        apply(&lab, &without_count(name), "").await?;
        lab.api.ask(&workload, "/scale", 3).await?.ok()?;
        lab.metrics.set(name, Load::Cpu(0));
        let autoscaler = content_hpa(&workload).with_annotation("hpa-guard.io/frozen-from", "3");
        lab.api.create(&autoscaler).await?;
        annotate(&lab, &autoscaler, &format!("{key}-replicas"), Some(count)).await?;
        lab.api.reaches(&workload, count.parse()?).await?;
    }
    let ended = content_hpa(&deployment("ended", 0));
    annotate(&lab, &ended, "frozen-until", Some("2020-01-01T00:00:00Z")).await?;
    let stopped = deployment("stopped", 3);
    apply(&lab, &without_count("stopped"), "").await?;
    lab.api.create(&content_hpa(&stopped)).await?;
    lab.api.reaches(&stopped, 2).await?;
    lab.api.ask(&stopped, "/scale", 0).await?.ok()?;
    let unowned = deployment("unowned", 1);
    lab.api.apply(&unowned, "ci").await?.ok()?;
    scale_to_three(&lab, &unowned).await?;
    assert_eq!(owners(&lab.api.read(&unowned).await?), [""; 0]);

    let shown = lab.hpa_guard("status").await?.ok()?;
    assert_has(shown.stdout, &["ended, left at 0"]);
    assert_has(shown.stderr, &["hpa-guard unfreeze -n shop deploy/ended"]);
    assert_eq!(row(&rows(&lab, "").await?, "floor")["frozen"]["atLeast"], true);
    let (status, findings) = before_uninstall(&lab).await?;
    assert_eq!((status, items(&findings, "").len()), (Some(1), 6), "{findings}");
    for (name, code, severity, counts_seen) in [
        ("ended", "stays-at-zero", "warning", &[0, 3][..]),
        ("floor", "freeze-would-end", "warning", &[5]),
        ("frozen", "freeze-would-end", "warning", &[8]),
        ("parked", "stays-at-zero", "warning", &[0, 3]),
        ("stopped", "stays-at-zero", "info", &[0, 2]),
        ("unowned", "unowned-count", "warning", &[3]),
    ] {
        let (object, workload) = (format!("deployment/{name}"), deployment(name, 0));
        let finding = items(&findings, "").iter().find(|one| one["object"] == object);
        let finding = finding.with_context(|| format!("no {object} in {findings}"))?;
        assert_eq!([&finding["code"], &finding["severity"]], [code, severity]);
        let (mut counts, fix) = (Counts::watch(&lab.api, &workload).await?, text(finding, "/fix"));
        // What starts a workload that may be meant to be stopped is only a comment.
        paste(&lab, fix.strip_prefix('#').map_or(fix, |rest| rest.split_once(": ").unwrap().1))
            .await?;
        let has_settled = async || Ok(counts.seen()? == counts_seen);
        eventually(&format!("{name} has had {counts_seen:?}"), has_settled).await?;
    }
    let (status, findings) = before_uninstall(&lab).await?;
    assert_eq!((status, column(&findings, "code")), (Some(0), vec!["may-still-ask"]));
    let viewer = lab.hpa_guard("doctor --before-uninstall --as nobody").await?;
    assert_eq!(viewer.status, Some(2), "{viewer:?}");

    lab.helm(Helm::V4, &format!("uninstall {RELEASE} -n {RELEASE}")).await?.ok()?;
    assert_eq!(lab.api.apply(&unowned, "ci").await?.status, 409);
    for (name, minimum) in [("floor", 5), ("frozen", 8)] {
        let workload = deployment(name, 0);
        let stored = lab.api.read(&content_hpa(&workload)).await?;
        assert_eq!(stored["spec"]["minReplicas"], minimum);
        assert_eq!(lab.api.count(&workload).await?, minimum);
    }
    Ok(())
}
