//! The cluster's own admission policies and webhooks, beside the guard.

use anyhow::Result;
use lab::objects::{Edit, text};
use lab::{Lab, eventually};
use serde_json::{Value, json};

use super::{App, recorded, records_are};
use crate::doctor_causes::require;
use crate::support::{assert_has, guarded, later_webhook, name};

async fn deny_fewer_than_two(lab: &Lab, example: &Value) -> Result<()> {
    require(lab, "deployments", "object.spec.replicas >= 2", "run two pods").await?;
    let denies = async || Ok(lab.api.ask(example, "?dryRun=All", 0).await?.status == 422);
    eventually("the policy is in force", denies).await.map(drop)
}

#[tokio::test]
async fn a_hand_back_gets_round_no_policy_and_a_denied_write_cancels_no_report() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let [denied, capped, noted, unnoted] = ["denied", "capped", "noted", "unnoted"].map(App::new);
    App::install_all(&lab, &[&denied, &capped, &noted, &unnoted]).await?;
    let cap = json!([{"op": "add", "path": "/spec/replicas", "value": 10}]);
    later_webhook(&lab, "zz-cap", "object.spec.replicas > 10", cap).await?;
    deny_fewer_than_two(&lab, &denied.workload).await?;

    for (app, count) in [(&denied, 1), (&capped, 500)] {
        app.hold(&lab, count).await?;
        lab.api.delete(&app.hpa).await?;
    }
    for (app, manager) in [(&noted, "a-tool"), (&unnoted, "HashiCorp")] {
        let query = format!("?fieldManager={manager}");
        assert_eq!(lab.api.ask(&app.workload, &query, 2).await?.ok()?.count(), 3);
        assert_eq!(lab.api.ask(&app.workload, &query, 0).await?.status, 422);
        lab.api.delete(&app.hpa).await?;
    }

    lab.api.reaches(&capped.workload, 10).await?;
    let reports = ["denied policy-denied", "noted hpa-deleted", "unnoted hpa-deleted"];
    records_are(&lab, "stranded", &reports).await?;
    assert_eq!(lab.api.count(&denied.workload).await?, 3);
    for record in lab.guard().records().iter().filter(|it| it["action"] == "stranded") {
        let message = text(record, "/message");
        assert_eq!(message.contains("--replicas="), record["name"] != "denied", "{message}");
        assert_has(
            message,
            &[if record["name"] == "denied" { "run two pods" } else { "--replicas=2" }],
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_later_webhook_that_changes_the_object_makes_no_second_ask() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let web = App::new("web");
    // It has no metrics, so it is blind.
    let hpa = web.hpa.with_spec(json!({"maxReplicas": 10}));
    lab.api.create_all([web.workload.clone(), hpa.clone()]).await?;
    lab.api.reports(&hpa, "FailedGetResourceMetric").await?;
    lab.guard().catch_up().await?;
    let stamp = json!([{"op": "add", "path": "/metadata/labels", "value": {"stamped": "yes"}}]);
    later_webhook(&lab, "zz-stamp", "true", stamp).await?;
    let stamps = async || {
        let reply = lab.api.ask(&web.workload, "?dryRun=All", 3).await?;
        Ok(text(&reply.body, "/metadata/labels/stamped") == "yes")
    };
    eventually("the webhook is called", stamps).await?;
    // A write that meets one of the status is admitted again, as a new request.
    lab.control_plane.stop_controllers().await?;

    assert_eq!(lab.api.ask(&web.workload, "?fieldManager=a-tool", 15).await?.ok()?.count(), 10);
    lab.api.delete(&hpa).await?;
    lab.api.reaches(&web.workload, 15).await?;
    records_are(&lab, "applied", &["web hand-back"]).await?;
    let mut asks = lab.guard().records();
    asks.retain(|record| record["write"] == "workload" && record["name"] == name(&web.workload));
    assert!(asks.iter().all(|record| record["asked"] == 15), "{asks:?}");
    assert_eq!(recorded(&lab, "passed"), [""; 0]);
    Ok(())
}
