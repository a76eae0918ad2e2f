//! Zero, under the real controller.

use anyhow::Result;
use lab::objects::{Edit, deployment, external, hpa};
use lab::{Lab, Load, Options, eventually};
use serde_json::{Value, json};

use crate::support::{name, options, settle_at};

/// From this version a minimum of 0 needs no feature gate.
const ON_BY_DEFAULT: u32 = 37;
/// From this version an HPA wakes a workload only from a zero that it wrote itself.
const KNOWS_ITS_OWN_ZERO: u32 = 36;
const GATE: &[&str] = &["--feature-gates=HPAScaleToZero=true"];

/// Running at 4, under an HPA of 0..10 whose metric has the workload's name.
async fn running(lab: &Lab, name: &str) -> Result<(Value, Value)> {
    let workload = deployment(name, 4);
    let hpa = hpa(name, &workload, 0, 10).with_spec(json!({"metrics": [external(name)]}));
    lab.metrics.set(name, Load::Total(4));
    lab.api.apply(&workload, "kubectl").await?.ok()?;
    lab.api.create(&hpa).await?;
    settle_at(lab, &workload, &hpa, 4).await?;
    Ok((workload, hpa))
}

async fn apply(lab: &Lab, workload: &Value, count: i64) -> Result<lab::Reply> {
    lab.api.apply(&deployment(name(workload), count), "kubectl&force=true").await?.ok()
}

#[tokio::test]
async fn a_workload_stays_at_zero_only_while_its_hpa_would_wake_it() -> Result<()> {
    let minor = lab::Tools::find()?.minor()?;
    let gate = if minor < ON_BY_DEFAULT { GATE } else { &[] };
    let lab =
        Lab::start(Options { api_server_flags: gate, controller_flags: gate, ..options() }).await?;
    lab.install("").await?;

    let (asleep, hpa) = running(&lab, "asleep").await?;
    lab.metrics.set("asleep", Load::Total(0));
    lab.api.reaches(&asleep, 0).await?;
    eventually("the HPA has seen the zero", async || {
        Ok(lab.api.read(&hpa).await?["status"]["currentReplicas"].as_i64().unwrap_or(0) == 0)
    })
    .await?;
    lab.guard().catch_up().await?;
    assert_eq!(apply(&lab, &asleep, 3).await?.count(), 0);
    lab.metrics.set("asleep", Load::Broken);
    lab.api.reports(&hpa, "FailedGetExternalMetric").await?;
    lab.guard().catch_up().await?;
    assert_eq!(apply(&lab, &asleep, 3).await?.count(), 3);

    let (stopped, hpa) = running(&lab, "stopped").await?;
    lab.kubectl("scale deploy/stopped --replicas=0").await?.ok()?;
    if minor >= KNOWS_ITS_OWN_ZERO {
        lab.api.reports(&hpa, "ScalingDisabled").await?;
        lab.guard().catch_up().await?;
        assert_eq!(apply(&lab, &stopped, 1).await?.count(), 1);
    }
    lab.api.reaches(&stopped, 4).await?;

    let (templated, _) = running(&lab, "templated").await?;
    let held = apply(&lab, &templated, 0).await?;
    assert_eq!(held.count(), 4);
    let warning = held.warnings.concat();
    let stop = warning.split("run: hpa-guard ").nth(1).unwrap().trim_end_matches('"');
    lab.hpa_guard(stop).await?.ok()?;
    lab.api.reaches(&templated, 0).await.map(drop)
}
