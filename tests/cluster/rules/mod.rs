//! The rule table, through the real API server.

mod exceptions;
mod zero;

use anyhow::Result;
use lab::objects::{Edit, deployment, hpa, namespace, workload};
use lab::{Load, OPERATOR_USER, Operator, sum_of};
use serde_json::json;

use crate::support::{
    annotate, assert_has, at_rest, content_hpa, guarded, scale_to_three, settle_at,
};

#[tokio::test]
async fn scaling_by_hand_and_through_zero() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 3);
    let hpa = content_hpa(&web);
    at_rest(&lab, &web, &hpa).await?;

    for (asked, stored) in [(5, 5), (9, 6), (1, 2)] {
        let warning =
            lab.kubectl(&format!("scale deploy/web --replicas={asked}")).await?.ok()?.stderr;
        assert_eq!(
            (lab.api.count(&web).await?, warning.contains("HPA web allows 2..6")),
            (stored, asked != stored)
        );
        settle_at(&lab, &web, &hpa, stored).await?;
    }
    for (count, condition) in [(0, "ScalingDisabled"), (4, "ValidMetricFound")] {
        lab.kubectl(&format!("scale deploy/web --replicas={count}")).await?.ok()?;
        lab.api.reports(&hpa, condition).await?;
        assert_eq!(lab.api.count(&web).await?, count);
    }

    let operator = lab.control_plane.api("operator")?;
    let stopped = operator.apply(&deployment("web", 0), Operator::MANAGER).await?.ok()?;
    assert_eq!(stopped.count(), 0);
    assert_has(stopped.warnings.concat(), &["from 4 to 0: that switches HPA web off"]);
    lab.api.reports(&hpa, "ScalingDisabled").await?;
    assert_eq!(operator.apply(&deployment("web", 1), Operator::MANAGER).await?.ok()?.count(), 1);
    lab.api.reaches(&web, 2).await?;
    Ok(())
}

#[tokio::test]
async fn keda_a_blind_hpa_and_a_recreated_workload() -> Result<()> {
    let lab = guarded("").await?;
    let queue = deployment("queue", 3);
    // A reference to an owner that does not exist would have the HPA collected.
    let kedas = content_hpa(&queue)
        .with(json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}}}));
    at_rest(&lab, &queue, &kedas).await?;
    // It has no ScaledObject, so nothing else would wake the workload.
    for (subresource, asked, stored) in [("", 0, 3), ("/scale", 0, 0), ("", 3, 3), ("/scale", 1, 1)]
    {
        assert_eq!(
            lab.api.ask(&queue, subresource, asked).await?.ok()?.count(),
            stored,
            "{subresource} {asked}"
        );
    }

    let web = deployment("web", 1);
    lab.api.create(&web).await?;
    let hpa = scale_to_three(&lab, &web).await?;
    lab.api.delete(&web).await?;
    let recreated = lab.api.create(&web).await?;
    assert_eq!(recreated.count(), 3);
    assert_has(recreated.warnings.concat(), &["set replicas to 3, not 1: HPA web"]);

    lab.metrics.clear("web");
    lab.api.reports(&hpa, "FailedGetResourceMetric").await?;
    lab.guard().catch_up().await?;
    for (asked, stored) in [(5, 5), (4, 4), (2, 3), (50, 10)] {
        assert_eq!(lab.api.ask(&web, "", asked).await?.ok()?.count(), stored);
    }
    Ok(())
}

#[tokio::test]
async fn settings_from_the_chart_and_from_annotations() -> Result<()> {
    let lab = guarded("--set mode=audit --set trustedUsers={admin}").await?;
    let (web, operator) = (deployment("web", 3), lab.control_plane.api("operator")?);
    let hpa = content_hpa(&web);
    at_rest(&lab, &web, &hpa).await?;

    let audited = operator.ask(&web, "", 4).await?.ok()?;
    assert_eq!(audited.count(), 4);
    assert_has(audited.warnings.concat(), &["audit mode: would keep replicas at 3, not 4"]);
    assert_has(lab.hpa_guard("freeze deploy/web").await?.failure()?, &["not enforcing"]);

    annotate(&lab, &hpa, "mode", Some("enforce")).await?;
    assert_eq!(operator.ask(&web, "", 5).await?.ok()?.count(), 4);
    assert_eq!(lab.api.ask(&web, "", 5).await?.ok()?.count(), 5);
    // Anyone can call themselves this.
    assert_eq!(
        operator.ask(&web, "?fieldManager=kube-controller-manager", 2).await?.ok()?.count(),
        5
    );

    let warnings = annotate(&lab, &hpa, "scale-writes", Some("never")).await?;
    assert_has(warnings.concat(), &["hpa-guard.io/scale-writes is ignored", "clamp or keep"]);
    assert_eq!(operator.ask(&web, "/scale", 4).await?.ok()?.count(), 4);
    annotate(&lab, &hpa, "scale-writes", Some("keep")).await?;
    assert_eq!(operator.ask(&web, "/scale", 3).await?.ok()?.count(), 4);

    annotate(&lab, &hpa, "trusted-users", Some(&format!("someone, {OPERATOR_USER}"))).await?;
    assert_eq!(operator.ask(&web, "", 3).await?.ok()?.count(), 3);
    annotate(&lab, &hpa, "trusted-users", None).await?;
    annotate(&lab, &hpa, "mode", Some("off")).await?;
    let unguarded = operator.ask(&web, "", 5).await?.ok()?;
    assert_eq!((unguarded.count(), unguarded.warnings.len()), (5, 0));
    Ok(())
}

#[tokio::test]
async fn what_is_not_guarded_is_untouched() -> Result<()> {
    let lab = guarded("--set ignoredNamespaces={listed}").await?;
    let plain = deployment("plain", 3);
    lab.api.create(&plain).await?;
    let reply = lab.api.ask(&plain, "", 2).await?.ok()?;
    assert_eq!(
        (reply.count(), reply.warnings.len(), crate::support::owners(&reply.body)),
        (2, 0, vec!["lab"])
    );

    lab.api.create(&namespace("listed")).await?;
    lab.api
        .create(
            &namespace("labelled")
                .with(json!({"metadata": {"labels": {"hpa-guard.io/ignore": "true"}}})),
        )
        .await?;
    lab.metrics.set("web", Load::Cpu(0));
    for (namespace, stored) in [("shop", 3), ("listed", 2), ("labelled", 2), ("kube-system", 2)] {
        let web = deployment("web", 3).in_namespace(namespace);
        lab.api
            .create_all([
                web.clone(),
                hpa("web", &web, 2, 3)
                    .with_spec(json!({"metrics": content_hpa(&web)["spec"]["metrics"]}))
                    .in_namespace(namespace),
            ])
            .await?;
        lab.guard().catch_up().await?;
        assert_eq!(lab.api.ask(&web, "", 2).await?.ok()?.count(), stored, "{namespace}");
    }

    let calls = async || {
        anyhow::Ok(sum_of(
            &lab.api.text("/metrics").await?,
            "apiserver_admission_webhook_request_total",
            "updates.hpa-guard.io",
        ))
    };
    // This ends the note of the hold above.
    lab.api.put(&deployment("web", 3)).await?.ok()?;
    let before = calls().await?;
    lab.api.put(&deployment("web", 3).with_annotation("note", "changed")).await?.ok()?;
    assert_eq!(calls().await?, before);
    lab.api.put(&deployment("web", 2)).await?.ok()?;
    assert!(calls().await? > before);

    let unlisted = workload("ReplicaSet", "unlisted", 3);
    at_rest(&lab, &unlisted, &content_hpa(&unlisted)).await?;
    assert_has(
        lab.hpa_guard("freeze rs/unlisted").await?.failure()?,
        &["is left as it was", "extraKinds"],
    );
    assert!(lab.api.read(&content_hpa(&unlisted)).await?["metadata"]["annotations"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_freezes_refusal_says_who_why_and_until_when_and_its_offer_works() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 3);
    let hpa = content_hpa(&web)
        .with_annotation("hpa-guard.io/frozen-replicas", "3")
        .with_annotation("hpa-guard.io/frozen-until", "2099-01-31T18:00:00Z")
        .with_annotation("hpa-guard.io/frozen-reason", "database\nmove")
        .with_annotation("freeze.hpa-guard.io/by", "admin");
    at_rest(&lab, &web, &hpa).await?;
    let refusal = lab.kubectl("scale deploy/web --replicas=5").await?.failure()?;
    assert_has(&refusal, &[r"admin froze it at 3 until 2099-01-31T18:00:00Z (database\nmove)"]);
    lab.hpa_guard(refusal.split("run: hpa-guard ").nth(1).unwrap()).await?.ok()?;
    assert_eq!(lab.api.count(&web).await?, 5);
    Ok(())
}
