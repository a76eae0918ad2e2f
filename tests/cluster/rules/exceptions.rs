//! The raises and falls that pass: under a blind autoscaler, and by controllers that move pods.

use anyhow::Result;
use lab::objects::{Edit, deployment, external, hpa, items, named};
use lab::{Lab, Load, eventually};
use serde_json::{Value, json};

use crate::support::{assert_has, at_rest, content_hpa, guarded, name};

/// What each of these counts gives, as one field manager asks for them in turn.
async fn gives<const N: usize>(
    lab: &Lab,
    workload: &Value,
    manager: &str,
    counts: [i64; N],
) -> Result<[i64; N]> {
    lab.guard().catch_up().await?;
    let (mut given, query) = (counts, format!("?fieldManager={manager}"));
    for count in &mut given {
        *count = lab.api.ask(workload, &query, *count).await?.ok()?.count();
    }
    Ok(given)
}

#[tokio::test]
async fn under_a_blind_hpa_a_raise_passes_and_its_writer_can_take_it_back() -> Result<()> {
    let lab = guarded("").await?;
    let off = json!({"selectPolicy": "Disabled"});
    let [capped, inert, unknown, half] =
        ["capped", "inert", "unknown", "half"].map(|name| deployment(name, 2));

    at_rest(&lab, &capped, &content_hpa(&capped).with_spec(json!({"behavior": {"scaleUp": off}})))
        .await?;
    assert_eq!(gives(&lab, &capped, "one", [6]).await?, [6]);
    let lowered = lab.api.ask(&capped, "?fieldManager=another", 3).await?.ok()?;
    assert_has(
        lowered.warnings.concat(),
        &["kept replicas at 6, not 3", "only the writer that raised"],
    );

    let behavior = json!({"behavior": {"scaleUp": off, "scaleDown": off}});
    at_rest(&lab, &inert, &content_hpa(&inert).with_spec(behavior)).await?;
    assert_eq!(gives(&lab, &inert, "one", [5]).await?, [5]);
    assert_eq!(gives(&lab, &inert, "another", [2, 9]).await?, [2, 6]);

    lab.api.create_all([unknown.clone(), hpa("unknown", &unknown, 2, 10)]).await?;
    lab.api.reports(&hpa("unknown", &unknown, 2, 10), "FailedGetResourceMetric").await?;
    assert_eq!(gives(&lab, &unknown, "helm", [9, 2, 15, 15, 1]).await?, [9, 2, 10, 10, 2]);

    // The metric that works is content, so the HPA stays active.
    let working = content_hpa(&half);
    let both =
        working.with_spec(json!({"metrics": [working["spec"]["metrics"][0], external("lost")]}));
    lab.metrics.set("lost", Load::Broken);
    at_rest(&lab, &half, &both).await?;
    let has_empty_slot = async || {
        Ok(items(&lab.api.read(&both).await?, "/status/currentMetrics")
            .iter()
            .any(|slot| slot["type"] == ""))
    };
    eventually("the HPA shows the failing metric", has_empty_slot).await?;
    assert_eq!(gives(&lab, &half, "one", [5]).await?, [5]);
    Ok(())
}

#[tokio::test]
async fn under_keda_a_raise_is_held_only_while_the_scaled_object_would_make_it() -> Result<()> {
    let lab = guarded("").await?;
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    let fallback = json!({"status": {"conditions": [{"type": "Fallback", "status": "True"}]}});
    for (app, live, change, expected) in [
        ("working", 4, json!({}), 4),
        ("fallback", 4, fallback, 6),
        ("asleep", 0, json!({}), 0),
        ("never-sleeps", 0, json!({"spec": {"minReplicaCount": 1}}), 6),
    ] {
        let workload = deployment(app, 4);
        let scaled = named("keda.sh/v1alpha1", "ScaledObject", app)
            .with_spec(json!({"scaleTargetRef": {"name": app}}));
        lab.api.create(&scaled.with(change)).await?;
        let label =
            json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}}});
        at_rest(&lab, &workload, &content_hpa(&workload).with(label)).await?;
        lab.api.ask(&workload, "/scale", live).await?.ok()?;
        // The ScaledObjects have a watch of their own, which may trail that of the HPAs.
        eventually(&format!("a deploy of 6 to {app} gives {expected}"), async || {
            Ok(lab.api.ask(&workload, "?dryRun=All", 6).await?.ok()?.count() == expected)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn flagger_and_argo_rollouts_move_pods_and_a_rollout_is_guarded() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let web = deployment("web", 2);
    at_rest(&lab, &web, &content_hpa(&web).with_spec(json!({"maxReplicas": 10}))).await?;
    assert_eq!(gives(&lab, &web, "flagger", [8, 2, 0, 8]).await?, [8, 8, 0, 8]);
    assert_eq!(gives(&lab, &web, "rollouts-controller", [6, 7, 3]).await?, [6, 7, 3]);

    let paths = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.pods"});
    // Nothing is to judge these HPAs, so they count as working.
    lab.control_plane.stop_controllers().await?;
    for (version, kind) in
        [("argoproj.io/v1alpha1", "Rollout"), ("apps.openshift.io/v1", "DeploymentConfig")]
    {
        lab.define(version, kind, json!({"scale": paths})).await?;
        let workload = named(version, kind, &kind.to_lowercase()).with_spec(json!({"replicas": 3}));
        let hpa = hpa(name(&workload), &workload, 1, 10);
        lab.api.create_all([workload.clone(), hpa.clone()]).await?;
        assert_eq!(gives(&lab, &workload, "a-tool", [12]).await?, [3]);
        // After each new template, the real controller puts the spec back in its own spelling.
        let respelt = json!({"spec": {"template": {"resources": {}}}});
        lab.api.merge(&workload, "?fieldManager=rollouts-controller", &respelt).await?.ok()?;
        lab.api.delete(&hpa).await?;
        lab.api.reaches(&workload, 12).await?;
    }
    Ok(())
}
