//! A create is raised only where that is what its HPA wants and does no harm.

use anyhow::Result;
use lab::objects::{Edit, cluster_scoped, deployment, text};
use lab::{Lab, Options, eventually};
use serde_json::{Value, json};

use crate::support::{assert_has, guarded, options, scale_to_three};

/// Leaves an HPA that wants 3 of a Deployment that does not exist.
async fn orphaned_hpa(lab: &Lab, web: &Value) -> Result<Value> {
    lab.api.create(web).await?;
    let hpa = scale_to_three(lab, web).await?;
    lab.api.delete(web).await?;
    lab.api.reports(&hpa, "FailedGetScale").await?;
    Ok(hpa)
}

#[tokio::test]
async fn a_create_that_a_policy_denied_for_being_raised_passes_when_sent_again() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 1);
    orphaned_hpa(&lab, &web).await?;
    let object = |kind| cluster_scoped("admissionregistration.k8s.io/v1", kind, "cap");
    let rule = json!({
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["deployments"],
    });
    let policy = object("ValidatingAdmissionPolicy").with_spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.spec.replicas <= 2", "message": "at most 2"}],
    }));
    let binding = object("ValidatingAdmissionPolicyBinding")
        .with_spec(json!({"policyName": "cap", "validationActions": ["Deny"]}));
    lab.api.create_all([policy, binding]).await?;

    let dry_run = async |manager: &str| lab.api.apply(&web, &format!("{manager}&dryRun=All")).await;
    eventually("the policy holds", async || Ok(dry_run("lab").await?.status == 422)).await?;
    assert_eq!((dry_run("lab").await?.status, dry_run("Terraform").await?.ok()?.count()), (422, 1));
    assert_has(lab.api.create(&web).await.unwrap_err().to_string(), &["at most 2"]);
    assert_eq!(lab.api.create(&web).await?.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_create_that_only_met_an_existing_workload_is_raised_again() -> Result<()> {
    let lab = Lab::start(Options { audit_log: true, ..options() }).await?;
    lab.install("--set replicaCount=1").await?;
    let web = deployment("web", 1);
    lab.api.create(&web).await?;
    let hpa = scale_to_three(&lab, &web).await?;
    assert_has(lab.api.create(&web).await.unwrap_err().to_string(), &["already exists"]);
    // One read tells the guard that the create was not denied. The other is for its Event.
    let is_its_read = |entry: &Value| {
        text(entry, "/user/username").ends_with(":hpa-guard")
            && entry["verb"] == "get"
            && entry["objectRef"]["resource"] == "deployments"
    };
    let has_read =
        async || Ok(lab.control_plane.audit_log()?.into_iter().filter(is_its_read).count() >= 2);
    eventually("the guard has looked for the workload", has_read).await?;
    lab.api.delete(&web).await?;
    lab.api.reports(&hpa, "FailedGetScale").await?;
    assert_eq!(lab.api.create(&web).await?.count(), 3);
    Ok(())
}

#[tokio::test]
async fn a_retargeted_hpas_old_count_is_not_its_new_targets_even_after_a_restart() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let (old, new) = (deployment("old", 1), deployment("new", 1));
    let hpa = orphaned_hpa(&lab, &old).await?;
    let starts_at =
        async |workload| anyhow::Ok(lab.api.apply(workload, "lab&dryRun=All").await?.ok()?.count());
    let restart = async || {
        let replica = lab.guard().replicas().remove(0);
        replica.kill().await?;
        replica.revive();
        lab.guard().wait_for_answer().await?;
        lab.guard().catch_up().await
    };
    restart().await?;
    assert_eq!(starts_at(&old).await?, 3);

    lab.api.merge(&hpa, "", &json!({"spec": {"scaleTargetRef": {"name": "new"}}})).await?.ok()?;
    lab.guard().catch_up().await?;
    assert_eq!(starts_at(&new).await?, 1);
    restart().await?;
    assert_eq!(starts_at(&new).await?, 1);
    Ok(())
}
