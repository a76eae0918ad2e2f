//! Workloads that are at 0 on purpose. Each write is as the program's source makes it.

use anyhow::Result;
use lab::objects::{Edit, deployment, named};
use lab::{Lab, eventually};
use serde_json::{Value, json};

use super::{explains, findings_on, finds, follow, status_of};
use crate::doctor_holds::controlled_by;
use crate::support::{annotate, assert_has, at_rest, content_hpa, name};

const PAUSED: &str = "autoscaling.keda.sh/paused";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
const DOWNSCALED_FROM: &str = "downscaler/original-replicas";

/// No command calls it a fault, or offers to start it.
async fn is_left_alone(lab: &Lab, workload: &Value, cause: &str) -> Result<()> {
    let name = name(workload);
    assert_eq!(lab.api.count(workload).await?, 0);
    finds(lab, ("", &format!("hpa/{name}")), &["info parked"], &[cause, "# none"]).await?;
    let starts = ["kubectl scale", "until someone starts"];
    explains(lab, &format!("deploy/{name}"), &["is parked there", cause], &starts).await?;
    assert_eq!(status_of(lab, name).await?["atRisk"], json!([]));
    let leaving = findings_on(lab, "--before-uninstall", &format!("deployment/{name}")).await?;
    assert_eq!(leaving, [Value::Null; 0]);
    Ok(())
}

pub async fn by_each_program(lab: &Lab) -> Result<()> {
    let all = ["canary", "green", "downscaled"].map(|name| deployment(name, 2));
    for workload in &all {
        at_rest(lab, workload, &content_hpa(workload)).await?;
    }
    let [canary, green, downscaled] = &all;

    lab.define("flagger.app/v1beta1", "Canary", json!({})).await?;
    let owner = named("flagger.app/v1beta1", "Canary", "release");
    let primary = deployment("canary-primary", 2).with(controlled_by(lab, &owner).await?);
    lab.api.create(&primary).await?;
    lab.api.as_program("flagger").ask(canary, "", 0).await?.ok()?;
    is_left_alone(lab, canary, "Canary release, and canary-primary serves").await?;
    annotate(lab, &content_hpa(canary), "frozen-replicas", Some("0")).await?;
    let frozen = finds(lab, ("", "hpa/canary"), &["warning frozen"], &["a broken release"]).await?;
    follow(lab, &frozen[0], 0, "").await?;
    is_left_alone(lab, canary, "Canary release").await?;
    // With its Canary the primary goes, and then nothing serves.
    lab.api.delete(&primary).await?;
    finds(lab, ("", "hpa/canary"), &["warning scaled-to-zero"], &["# if it should run"]).await?;

    let asleep = named("apps/v1", "Deployment", "green").with_spec(json!({"replicas": 0}));
    lab.api.apply(&asleep, "kube-green&force=true").await?.ok()?;
    is_left_alone(lab, green, "kube-green").await?;

    let down = json!({"spec": {"replicas": 0}}).with_annotation(DOWNSCALED_FROM, "2");
    lab.api.as_program("pykube-ng").merge(downscaled, "", &down).await?.ok()?;
    is_left_alone(lab, downscaled, "a downscaler").await
}

pub async fn by_kedas_pauses(lab: &Lab) -> Result<()> {
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    let queue = deployment("queue", 3);
    let scaled = named("keda.sh/v1alpha1", "ScaledObject", "queue")
        .with_spec(json!({"scaleTargetRef": {"name": "queue"}}))
        .with_annotation(PAUSED, "true");
    lab.api.create_all([queue.clone(), scaled]).await?;
    let warns = async || {
        let is_held = async || Ok(lab.api.ask(&queue, "?dryRun=All", 5).await?.count() == 3);
        eventually("the guard knows of the pause", is_held).await?;
        let advice =
            format!("ScaledObject queue is paused; to choose a count, set {PAUSED_REPLICAS}");
        assert_has(lab.api.ask(&queue, "", 5).await?.ok()?.warnings.concat(), &[&advice]);
        anyhow::Ok(())
    };
    let annotate = async |changes: &str| {
        lab.kubectl(&format!("annotate --overwrite scaledobject/queue {changes}")).await?.ok()
    };
    let resumes = async |keys: &str| {
        explains(lab, "deploy/queue", &[&format!("remove {keys} from its")], &[]).await
    };
    warns().await?;
    resumes(PAUSED).await?;
    annotate(&format!("{PAUSED_REPLICAS}=3")).await?;
    resumes(&format!("{PAUSED} and {PAUSED_REPLICAS}")).await?;
    annotate(&format!("{PAUSED}-")).await?;
    warns().await?;
    resumes(PAUSED_REPLICAS).await?;

    annotate(&format!("{PAUSED_REPLICAS}=0 {DOWNSCALED_FROM}=-1")).await?;
    lab.api.ask(&queue, "/scale", 0).await?.ok()?;
    explains(lab, "deploy/queue", &["a downscaler has put it to sleep"], &["To resume"]).await
}
