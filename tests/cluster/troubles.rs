//! The four troubles that a guard gets blamed for, on the real HPA controller.

use anyhow::Result;
use lab::objects::{Edit, container, deployment, hpa, named, text, utilization, workload};
use lab::{Counts, Lab, Load, Operator, eventually};
use serde_json::{Value, json};

use crate::support::{
    annotate, assert_has, at_rest, column, content_hpa, guarded, options, scale_to_three, settle_at,
};

/// Waits until the controller has been refused several more times.
async fn outlast_refusals(lab: &Lab) -> Result<()> {
    let refusals =
        || lab.guard().records().iter().filter(|record| record["action"] == "refused").count();
    let before = refusals();
    eventually("the controller has tried again", async || Ok(refusals() >= before + 3))
        .await
        .map(drop)
}

#[tokio::test]
async fn maintenance_holds_at_three_and_at_zero_and_autoscaling_resumes() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 1);
    lab.api.create(&web).await?;
    let hpa = scale_to_three(&lab, &web).await?;
    let mut operator = Operator::start(&lab, &web).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;

    assert_has(
        lab.hpa_guard("freeze deploy/web").await?.ok()?.stdout,
        &["Deployment/web is frozen at 3"],
    );
    lab.metrics.set("web", Load::Cpu(250));
    outlast_refusals(&lab).await?;
    assert_has(
        lab.kubectl("describe hpa/web").await?.stdout,
        &["FailedUpdateScale", "HPA web is frozen"],
    );
    assert_has(
        lab.kubectl("scale deploy/web --replicas=4").await?.failure()?,
        &["admin froze it at 3", "--replicas 4"],
    );
    assert_has(lab.hpa_guard("explain deploy/web").await?.ok()?.stdout, &["It is frozen at 3"]);

    let applied = operator.applies()?;
    assert_has(
        lab.hpa_guard("freeze hpa/web --replicas 0 --for 2h").await?.ok()?.stdout,
        &["when it starts again"],
    );
    lab.api.reports(&hpa, "ScalingDisabled").await?;
    eventually("the operator has tried", async || Ok(operator.applies()? > applied)).await?;
    assert_eq!(counts.seen()?, [3, 0]);

    drop(operator);
    lab.hpa_guard("freeze deploy/web").await?.ok()?;
    annotate(&lab, &hpa, "frozen-until", Some("2020-01-01T00:00:00Z")).await?;
    assert_eq!(column(&lab.hpa_guard("doctor -o json").await?.json()?, "code"), ["freeze-expired"]);
    assert_has(lab.hpa_guard("unfreeze deploy/web").await?.ok()?.stdout, &["scaled to 3"]);
    settle_at(&lab, &web, &hpa, 5).await?;
    assert_has(lab.hpa_guard("unfreeze deploy/web").await?.ok()?.stdout, &["is not frozen"]);

    let owner = lab.api.create(&named("v1", "ConfigMap", "owner")).await?.body;
    let reference = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "owner",
        "uid": owner["metadata"]["uid"],
        "controller": true,
    });
    lab.api.merge(&hpa, "", &json!({"metadata": {"ownerReferences": [reference]}})).await?.ok()?;
    assert_has(
        lab.hpa_guard("freeze deploy/web").await?.ok()?.stderr,
        &["ConfigMap owner owns HPA web"],
    );
    lab.hpa_guard("unfreeze deploy/web").await?.ok()?;

    for replica in lab.guard().replicas() {
        replica.kill().await?;
    }
    assert_has(
        lab.hpa_guard("freeze deploy/web").await?.failure()?,
        &["the guard is not answering"],
    );
    assert_eq!(lab.api.read(&hpa).await?["metadata"]["annotations"], Value::Null);
    assert_eq!(
        column(&lab.hpa_guard("doctor -o json").await?.json()?, "code"),
        ["guard-not-called"]
    );
    Ok(())
}

/// What the API server does with a scale write is the truth, and both commands must agree.
async fn expect_freeze(lab: &Lab, web: &Value, obstacle: Option<&str>) -> Result<()> {
    let is_held = obstacle.is_none();
    eventually("the guard has the change", async || {
        Ok(lab.api.ask(web, "/scale?dryRun=All", 5).await?.ok().is_err() == is_held)
    })
    .await?;
    let explained = lab.hpa_guard("explain hpa/web").await?.ok()?.stdout;
    assert_eq!(explained.contains("the guard refuses"), is_held, "{explained}");
    for report in [explained, lab.hpa_guard("doctor").await?.stdout] {
        let claims = (report.contains("info frozen"), report.contains("warning freeze-not-held"));
        assert_eq!(claims, (is_held, !is_held), "{report}");
        assert_has(report, obstacle.as_slice());
    }
    Ok(())
}

#[tokio::test]
async fn a_freeze_is_reported_as_holding_only_while_it_holds() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let web = deployment("web", 4);
    let first = content_hpa(&web);
    at_rest(&lab, &web, &first).await?;
    annotate(&lab, &first, "frozen-replicas", Some("4")).await?;
    expect_freeze(&lab, &web, Some("the guard is not installed")).await?;

    lab.install("--set mode=audit").await?;
    expect_freeze(&lab, &web, Some("not enforcing (mode audit)")).await?;
    annotate(&lab, &first, "mode", Some("enforce")).await?;
    expect_freeze(&lab, &web, None).await?;

    // The gentlest of a workload's HPAs sets the mode, and any of them can freeze it.
    let second = first.with(json!({"metadata": {"name": "second"}}));
    lab.api.create(&second).await?;
    lab.guard().catch_up().await?;
    expect_freeze(&lab, &web, Some("not enforcing (mode audit)")).await?;
    annotate(&lab, &second, "mode", Some("enforce")).await?;
    annotate(&lab, &second, "frozen-replicas", Some("4")).await?;
    annotate(&lab, &first, "frozen-replicas", None).await?;
    expect_freeze(&lab, &web, None).await?;

    annotate(&lab, &first, "mode", Some("off")).await?;
    expect_freeze(&lab, &web, Some("not enforcing (mode off)")).await?;
    annotate(&lab, &first, "mode", Some("audit")).await?;
    expect_freeze(&lab, &web, Some("not enforcing (mode audit)")).await?;
    annotate(&lab, &first, "mode", Some("enforce")).await?;

    lab.kubectl("label namespace shop hpa-guard.io/ignore=true").await?.ok()?;
    expect_freeze(&lab, &web, Some("leaves this namespace out")).await?;
    lab.kubectl("label namespace shop hpa-guard.io/ignore-").await?.ok()?;
    expect_freeze(&lab, &web, None).await?;

    for replica in lab.guard().replicas() {
        replica.kill().await?;
    }
    expect_freeze(&lab, &web, Some("the guard is not answering")).await
}

#[tokio::test]
async fn a_forgotten_second_hpa_no_longer_flips_the_count() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let web = deployment("web", 10);
    lab.api
        .create_all([web.clone(), hpa("forgotten", &web, 1, 5), hpa("raised", &web, 10, 50)])
        .await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;
    eventually("it flips without the guard", async || {
        Ok(counts.seen()?.ends_with(&[10, 5, 10, 5]))
    })
    .await?;

    lab.install("").await?;
    lab.api.reaches(&web, 10).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;
    outlast_refusals(&lab).await?;
    assert_eq!(counts.seen()?, [10]);
    println!("{}", lab.hpa_guard("doctor").await?.stdout);
    let both = ["forgotten (1..5)", "raised (10..50)"];
    assert_has(lab.kubectl("describe hpa/forgotten").await?.stdout, &both);
    let findings = lab.hpa_guard("doctor -o json").await?.json()?;
    assert_eq!(findings[0]["code"], "duplicate-hpa");
    // Nothing shows which one is wanted, so pasting the fix must leave both.
    let pasted =
        lab.kubectl(text(&findings[0], "/fix").trim_start_matches("kubectl")).await?.ok()?;
    assert_has(pasted.stdout, &["forgotten", "raised"]);
    assert_eq!(lab.api.list("/apis/autoscaling/v2/horizontalpodautoscalers").await?.len(), 2);
    assert_has(text(&findings[0], "/message"), &both);

    let overlapping = lab
        .api
        .merge(&hpa("raised", &web, 3, 50), "", &json!({"spec": {"minReplicas": 3}}))
        .await?
        .ok()?;
    assert_has(
        overlapping.warnings.concat(),
        &["HPA forgotten (1..5) already targets Deployment web"],
    );
    lab.guard().catch_up().await?;
    let mut operator = Operator::start(&lab, &web).await?;
    outlast_refusals(&lab).await?;
    assert_eq!((counts.seen()?, operator.applies()? > 0), (vec![10], true));
    Ok(())
}

#[tokio::test]
async fn memory_just_under_its_target_keeps_four_replicas() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let web = deployment("web", 4);
    let hpa = hpa("web", &web, 1, 10).with_spec(json!({"metrics": [utilization("memory", 70)]}));
    at_rest(&lab, &web, &hpa).await?;

    let explained = lab.hpa_guard("explain hpa/web -o json").await?.ok()?.json()?;
    let expected = json!({
        "name": "memory",
        "current": 65,
        "target": 70,
        "proposal": 4,
        "scaleDownAt": 52,
        "scaleUpAt": explained["metrics"][0]["scaleUpAt"],
    });
    assert_eq!(
        (&explained["desiredReplicas"], explained["metrics"][0].with(expected)),
        (&json!(4), explained["metrics"][0].clone())
    );
    assert_eq!(explained["metrics"][0]["scaleUpAt"], if lab.tools.minor()? < 33 { 77 } else { 78 });
    let prose = lab.hpa_guard("explain deploy/web").await?.ok()?.stdout;
    println!("{prose}");
    assert_has(prose, &["ceil(4 × 65% / 70%) = ceil(3.71) = 4", "fewer at 52% or less"]);

    // A window holds back what the arithmetic asks for.
    let slow = json!({
        "metrics": [utilization("memory", 200)],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 600}},
    });
    lab.api.merge(&hpa, "", &json!({"spec": slow})).await?.ok()?;
    lab.api.reports(&hpa, "ScaleDownStabilized").await?;
    let explained = lab.hpa_guard("explain hpa/web -o json").await?.ok()?.json()?;
    assert_eq!([&explained["metrics"][0]["proposal"], &explained["desiredReplicas"]], [2, 4]);
    assert_has(
        explained["steps"].to_string(),
        &["highest count that was asked for in the last 10m"],
    );
    Ok(())
}

#[tokio::test]
async fn unknown_utilization_is_a_missing_request_and_not_a_200m_limit() -> Result<()> {
    let lab = guarded("").await?;
    let limited = container("app").with(json!({"resources": {"limits": {"memory": "200M"}}}));
    let with_proxy = |name, proxy: Value| {
        workload("ReplicationController", name, 2)
            .with_spec(json!({"template": {"spec": {"containers": [limited, proxy]}}}))
    };
    let broken = with_proxy(
        "broken",
        container("proxy").with(json!({"resources": {"requests": {"cpu": null}}})),
    );
    let harmless = with_proxy("harmless", container("proxy"));
    for (workload, name) in [(&broken, "broken"), (&harmless, "harmless")] {
        lab.metrics.set(name, Load::Cpu(280));
        lab.api
            .create_all([
                workload.clone(),
                hpa(name, workload, 2, 10).with_spec(json!({"metrics": [utilization("cpu", 70)]})),
            ])
            .await?;
    }
    lab.api.reports(&hpa("harmless", &harmless, 2, 10), "ValidMetricFound").await?;
    lab.api.reports(&hpa("broken", &broken, 2, 10), "FailedGetResourceMetric").await?;
    assert_has(lab.kubectl("get hpa broken").await?.stdout, &["<unknown>/70%"]);

    let findings = lab.hpa_guard("doctor -o json").await?.json()?;
    println!("{}", lab.hpa_guard("doctor").await?.stdout);
    assert_eq!(
        (column(&findings, "code"), column(&findings, "object")),
        (vec!["missing-request"], vec!["hpa/broken"])
    );
    assert_has(
        text(&findings[0], "/message"),
        &["container proxy of ReplicationController broken has no cpu request"],
    );
    assert_has(
        lab.hpa_guard("explain rc/broken").await?.ok()?.stdout,
        &["<unknown>", "container proxy"],
    );

    lab.run(&lab.tools.kubectl, text(&findings[0], "/fix").trim_start_matches("kubectl"))
        .await?
        .ok()?;
    assert_has(lab.hpa_guard("doctor").await?.stdout, &["container proxy of pod broken-"]);
    lab.kubectl("delete pods -l app=broken").await?.ok()?;
    lab.api.reports(&hpa("broken", &broken, 2, 10), "ValidMetricFound").await?;
    Ok(())
}
