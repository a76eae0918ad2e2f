//! Freezes and modes: where they come from, what they bring about, and that each is recorded.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use lab::objects::{Edit, deployment, items, namespace, text};
use lab::{Lab, OPERATOR_USER, eventually};
use serde_json::{Value, json};

use super::{App, as_kedas, recorded, records_are, scaled_object};
use crate::support::{annotate, assert_has, at_rest, content_hpa, guarded, options};

/// Waits until every replica gives this count for a write that asks for 2.
async fn two_becomes(lab: &Lab, workload: &Value, count: i64) -> Result<()> {
    eventually(&format!("a write of 2 gives {count}"), async || {
        let writes = (0..6).map(|_| lab.api.ask(workload, "?dryRun=All", 2));
        Ok(futures::future::try_join_all(writes).await?.iter().all(|reply| reply.count() == count))
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_freeze_is_applied_and_it_and_its_every_end_are_recorded_with_the_user() -> Result<()> {
    let lab = guarded("--set replicaCount=1,metrics.namespaceLabel=true").await?;
    let App { workload, hpa } = App::new("web");
    at_rest(&lab, &workload, &hpa).await?;
    let (operator, guard) = (lab.control_plane.api("operator")?, lab.guard());
    let frozen = json!({})
        .with_annotation("hpa-guard.io/frozen-replicas", "5")
        .with_annotation("hpa-guard.io/frozen-reason", "migration\u{1b}[2J");
    assert_has(
        lab.api.ask(&workload, "/scale?dryRun=All", 9).await?.warnings.concat(),
        &["hpa-guard freeze"],
    );

    let far_off = frozen.with_annotation("hpa-guard.io/frozen-until", "9999-12-31T23:59:59Z");
    assert_eq!(operator.merge(&hpa, "", &far_off).await?.ok()?.warnings, [""; 0]);
    lab.api.reaches(&workload, 5).await?;
    records_are(&lab, "applied", &["web frozen"]).await?;
    assert_eq!(guard.metric("hpa_guard_frozen_workloads", "").await?.to_string(), "1");
    let widen = json!({}).with_spec(json!({"maxReplicas": 20}));
    assert_has(
        lab.api.merge(&hpa, "", &widen).await?.ok()?.warnings.concat(),
        &["a freeze at 5, so the range 2..20 has no effect", "freeze -n shop hpa/web --replicas N"],
    );
    assert_eq!(lab.api.merge(&hpa, "", &widen).await?.ok()?.warnings, [""; 0]);
    let replace = format!("replace -f {}", lab.file("hpa.json", hpa.to_string())?);
    assert_has(
        lab.kubectl(&replace).await?.ok()?.stderr,
        &["this wiped the freeze at 5 of HPA web"],
    );

    lab.api.merge(&hpa, "", &frozen).await?.ok()?;
    assert_eq!(
        lab.kubectl("annotate hpa/web hpa-guard.io/frozen-replicas-").await?.ok()?.stderr,
        ""
    );
    let soon = (Timestamp::now() + SignedDuration::from_secs(3)).to_string();
    lab.api
        .merge(&hpa, "", &frozen.with_annotation("hpa-guard.io/frozen-until", &soon))
        .await?
        .ok()?;
    guard.logs(&["freeze-expired"]).await?;
    for (key, value) in [("mode", "off"), ("trusted-users", "eve"), ("scale-writes", "clamp")] {
        annotate(&lab, &hpa, key, Some(value)).await?;
        annotate(&lab, &hpa, key, None).await?;
    }

    let expected = [
        ("freeze-set", OPERATOR_USER),
        ("frozen", "system:serviceaccount:hpa-guard:hpa-guard"),
        ("freeze-wiped", "admin"),
        ("freeze-set", "admin"),
        ("freeze-ended", "admin"),
        ("freeze-set", "admin"),
        ("freeze-expired", ""),
        ("mode-set", "admin"),
        ("mode-removed", "admin"),
        ("trusted-users-set", "admin"),
        ("trusted-users-removed", "admin"),
        ("scale-writes-set", "admin"),
        ("scale-writes-removed", "admin"),
    ];
    let is_wanted = |record: &&Value| record["action"] != "refused";
    let story = |records: &[Value]| -> Vec<_> {
        let told = records.iter().filter(is_wanted);
        told.map(|record| format!("{} {}", text(record, "/reason"), text(record, "/user")))
            .collect()
    };
    let expected = expected.map(|(reason, user)| format!("{reason} {user}"));
    eventually("the ReplicaAudit has its end", async || {
        let stored = story(items(&lab.hpa_guard("audit deploy/web -o json").await?.json()?, ""));
        Ok(expected.iter().all(|line| stored.contains(line)))
    })
    .await?;
    guard.logs(&["scale-writes-removed"]).await?;
    // The API server may send one write more than once.
    let mut logged = story(&guard.records());
    logged.dedup();
    assert_eq!(logged, expected);
    assert_has(text(&guard.records()[0], "/message"), &["until 9999-", r"migration\u{1b}[2J"]);
    assert_eq!(guard.metric("hpa_guard_frozen_workloads", "").await?.to_string(), "0");
    assert!(guard.metric("hpa_guard_decisions_total", "workload_namespace=\"shop\"").await? > 0.0);

    annotate(&lab, &hpa, "frozen-replicas", None).await?;
    annotate(&lab, &hpa, "frozen-until", None).await?;
    annotate(&lab, &hpa, "floor-replicas", Some("4")).await?;
    assert_has(lab.hpa_guard("status").await?.ok()?.stdout, &["at least 4"]);
    assert_has(lab.api.merge(&hpa, "", &widen).await?.ok()?.warnings.concat(), &["--at-least N"]);
    assert_has(lab.kubectl(&replace).await?.ok()?.stderr, &["wiped the floor at 4 of HPA web"]);
    guard.logs(&["set a floor at 4 on HPA web"]).await?;

    // An autoscaler takes its settings along to another workload.
    annotate(&lab, &hpa, "mode", Some("off")).await?;
    let aim = json!({}).with_spec(json!({"scaleTargetRef": {"name": "api"}}));
    lab.api.merge(&hpa, "", &aim).await?.ok()?;
    let is_recorded = async || Ok(recorded(&lab, "mode-changed").contains(&"api mode-set".into()));
    eventually("it is recorded for that one", is_recorded).await.map(drop)
}

#[tokio::test]
async fn a_namespaces_label_sets_the_mode_of_its_hpas_in_any_install() -> Result<()> {
    let lab = Lab::start(options()).await?;
    lab.api.create(&namespace("other")).await?;
    let web = deployment("web", 3);
    let hpa = content_hpa(&web);
    at_rest(&lab, &web, &hpa).await?;
    let label = async |change: &str| {
        let command = format!("label --overwrite namespace shop hpa-guard.io/{change}");
        anyhow::Ok(lab.kubectl(&command).await?.ok()?.stderr)
    };

    for flags in ["", ",namespaces={shop,other},followUp.enabled=false,watch.namespaces=true"] {
        lab.install(&format!("--set shutdownDelay=1s{flags}")).await?;
        assert_eq!(label("mode=audit").await?, "");
        two_becomes(&lab, &web, 2).await?;
        assert_has(lab.api.ask(&web, "?dryRun=All", 2).await?.warnings.concat(), &["audit mode"]);
        annotate(&lab, &hpa, "mode", Some("enforce")).await?;
        two_becomes(&lab, &web, 3).await?;
        annotate(&lab, &hpa, "mode", None).await?;
        two_becomes(&lab, &web, 2).await?;
        assert_has(label("mode=gentle").await?, &["label hpa-guard.io/mode is ignored", "gentle"]);
        two_becomes(&lab, &web, 3).await?;
        label("mode-").await?;
    }
    label("ignore=true").await?;
    let of_namespace = || -> BTreeSet<_> {
        recorded(&lab, "mode-changed").into_iter().filter(|line| line.starts_with("shop")).collect()
    };
    eventually("it is recorded", async || Ok(of_namespace().len() >= 3)).await?;
    let expected = ["ignore-set", "mode-removed", "mode-set"];
    assert_eq!(of_namespace(), expected.map(|reason| format!("shop {reason}")).into());
    eventually("audit shows it", async || {
        Ok(lab.hpa_guard("audit").await?.stdout.contains("ignore-set"))
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_scaled_object_that_comes_later_has_the_settings_and_holds_while_paused() -> Result<()> {
    let lab = guarded("").await?;
    let (queue, scaled) = (deployment("queue", 3), scaled_object("queue"));
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    lab.api.create(&scaled).await?;
    let stale_copy = as_kedas(&content_hpa(&queue)).with_annotation("hpa-guard.io/mode", "off");
    at_rest(&lab, &queue, &stale_copy).await?;
    two_becomes(&lab, &queue, 3).await?;

    annotate(&lab, &scaled, "frozen-replicas", Some("4")).await?;
    lab.api.reaches(&queue, 4).await?;
    lab.kubectl(
        "annotate scaledobject/queue hpa-guard.io/frozen-replicas- autoscaling.keda.sh/paused=true",
    )
    .await?
    .ok()?;
    lab.api.delete(&stale_copy).await?;
    lab.guard().catch_up().await?;
    two_becomes(&lab, &queue, 4).await?;
    assert_has(
        lab.api.ask(&queue, "", 0).await?.warnings.concat(),
        &["at 4, not 0: ScaledObject queue is paused"],
    );
    assert_eq!(lab.api.ask(&queue, "/scale", 0).await?.ok()?.count(), 0);
    two_becomes(&lab, &queue, 0).await?;
    lab.guard().logs(&["freeze-set", "freeze-ended"]).await?;
    assert!(recorded(&lab, "frozen").contains(&"queue freeze-set".to_owned()));
    assert!(recorded(&lab, "unfrozen").contains(&"queue freeze-ended".to_owned()));

    lab.api.delete(&scaled).await?;
    two_becomes(&lab, &queue, 2).await?;
    an_hpa_that_keda_will_adopt_is_no_clash(&lab).await
}

async fn an_hpa_that_keda_will_adopt_is_no_clash(lab: &Lab) -> Result<()> {
    lab.api.create(&content_hpa(&deployment("adopt", 1))).await?;
    lab.guard().catch_up().await?;
    for (transfer, name, clashes) in
        [("true", "adopt", false), ("false", "adopt", true), ("true", "other", true)]
    {
        let scaled = scaled_object("adopt")
            .with_annotation("scaledobject.keda.sh/transfer-hpa-ownership", transfer)
            .with_spec(json!({"advanced": {"horizontalPodAutoscalerConfig": {"name": name}}}));
        let warnings = lab.api.apply(&scaled, "lab&dryRun=All").await?.ok()?.warnings.concat();
        assert_eq!(warnings.contains("keep one and delete the other"), clashes, "{warnings}");
    }
    Ok(())
}
