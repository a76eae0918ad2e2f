//! Turning autoscaling on and off, with `helm create`'s chart and with kubectl.

use anyhow::Result;
use lab::objects::{Edit, deployment, named, text};
use lab::{Counts, Helm, Lab, Load, eventually};
use serde_json::{Value, json};

use super::{NOTE, records_are};
use crate::support::{assert_has, guarded, owners, settle_at};

async fn upgrade(lab: &Lab, helm: Helm, values: &str) -> Result<String> {
    let usual = "resources.requests.cpu=100m,autoscaling.maxReplicas=10";
    let command = format!("upgrade --install web ./web --wait --set {usual},{values}");
    Ok(lab.helm(helm, &command).await?.ok()?.stderr)
}

/// Has the chart's HPA, which aims at 80%, take the workload to this count.
async fn load_for(lab: &Lab, count: usize) -> Result<()> {
    lab.metrics.set("web", Load::Cpu(80 * count));
    let hpa = named("autoscaling/v2", "HorizontalPodAutoscaler", "web");
    settle_at(lab, &deployment("web", 0), &hpa, count.try_into()?).await
}

async fn on_and_off_and_back(lab: &Lab, helm: Helm) -> Result<()> {
    let web = deployment("web", 0);
    lab.helm(helm, "create web").await?.ok()?;
    lab.metrics.set("web", Load::Cpu(480));
    upgrade(lab, helm, "replicaCount=6").await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;
    assert_has(
        upgrade(lab, helm, "autoscaling.enabled=true").await?,
        &["kept replicas at 6, not 1"],
    );
    load_for(lab, 6).await?;
    assert_eq!(counts.seen()?, [6]);

    load_for(lab, 2).await?;
    let warnings = upgrade(lab, helm, "autoscaling.enabled=false,replicaCount=15").await?;
    lab.api.reaches(&web, 15).await?;
    assert!(!warnings.contains("kubectl scale"), "{warnings}");
    assert_eq!(owners(&lab.api.read(&web).await?), [""; 0]);
    upgrade(lab, helm, "replicaCount=4").await?;
    assert_eq!(lab.api.count(&web).await?, 4);

    upgrade(lab, helm, "autoscaling.enabled=true").await?;
    load_for(lab, 8).await?;
    lab.helm(helm, "rollback web 4").await?.ok()?;
    lab.api.reaches(&web, 4).await?;
    upgrade(lab, helm, "replicaCount=5").await?;
    assert_eq!(lab.api.count(&web).await?, 5);

    records_are(lab, "applied", &["web hand-back"; 2]).await?;
    records_are(lab, "stranded", &[]).await?;
    eventually("the Event is there", async || {
        Ok(lab.kubectl("describe deploy/web").await?.stdout.contains("ReplicasApplied"))
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn under_helm_4_autoscaling_goes_on_and_off_at_the_right_count() -> Result<()> {
    on_and_off_and_back(&guarded("").await?, Helm::V4).await
}

#[tokio::test]
async fn under_helm_3_it_does_too_and_an_explicit_one_is_only_late() -> Result<()> {
    let lab = guarded("--set followUp.helmClientSide=true").await?;
    on_and_off_and_back(&lab, Helm::V3).await?;
    assert_has(
        upgrade(&lab, Helm::V3, "replicaCount=1").await?,
        &["unless an autoscaler comes within 15s"],
    );
    lab.api.reaches(&deployment("web", 0), 1).await.map(drop)
}

#[tokio::test]
async fn the_wait_for_an_autoscaler_outlives_a_restart() -> Result<()> {
    let lab = guarded("--set followUp.helmClientSide=true,replicaCount=1").await?;
    let web = super::of_release(&deployment("web", 6), "web");
    lab.api.create(&web).await?;
    assert_eq!(lab.api.ask(&web, "?fieldManager=helm", 1).await?.ok()?.count(), 6);
    let ledger = named("hpa-guard.io/v1", "ReplicaAudit", "deployment-web");
    eventually("the hold is recorded", async || lab.api.read(&ledger).await.map(|_| true)).await?;
    let pod = lab.guard().replicas().remove(0);
    pod.kill().await?;
    pod.revive();
    lab.api.reaches(&web, 1).await.map(drop)
}

#[tokio::test]
async fn a_fall_to_one_that_a_rollout_overtakes_is_reported_with_its_cure() -> Result<()> {
    let lab = guarded("--set followUp.helmClientSide=true,replicaCount=1").await?;
    let web = super::of_release(&deployment("web", 6), "web");
    lab.api.create(&web).await?;
    assert_eq!(lab.api.ask(&web, "?fieldManager=helm", 1).await?.ok()?.count(), 6);
    lab.kubectl("rollout restart deploy/web").await?.ok()?;
    records_are(&lab, "stranded", &["web hpa-deleted"]).await?;
    assert_eq!(lab.api.count(&web).await?, 6);

    let finds = async |part| Ok(lab.hpa_guard("doctor").await?.stdout.contains(part));
    eventually("doctor finds it", async || finds("helm asked for 1 replica and").await).await?;
    let report = lab.guard().records().pop().unwrap();
    let (cause, command) = text(&report, "/message").split_once("run: kubectl ").unwrap();
    assert_has(cause, &["it has no autoscaler", "asked for 1 was held at 6"]);
    lab.kubectl(command).await?.ok()?;
    assert_eq!((lab.api.count(&web).await?, finds("stranded-count").await?), (1, false));
    Ok(())
}

#[tokio::test]
async fn a_count_that_a_deploy_tool_drops_is_kept_and_an_explicit_one_passes() -> Result<()> {
    let lab = guarded("").await?;
    for (name, flags, kept) in [
        ("client", "", 6),
        ("server", "--server-side", 6),
        ("flux", "--server-side --field-manager kustomize-controller", 6),
        ("argo", "--field-manager argocd-controller", 6),
        ("operator", "--server-side --field-manager some-operator", 1),
    ] {
        let apply = async |replicas: Value| {
            let manifest = super::of_release(&deployment(name, 0), name)
                .with_spec(json!({"replicas": replicas}));
            let file = lab.file("app.json", manifest.to_string())?;
            let output = lab.kubectl(&format!("apply {flags} -o json -f {file}")).await?.ok()?;
            anyhow::Ok((output.json()?, output.stderr))
        };
        apply(json!(6)).await?;
        let (stored, warning) = apply(Value::Null).await?;
        assert_eq!(stored["spec"]["replicas"], kept, "{name}");
        assert_eq!(warning.contains("no longer names a count"), kept == 6, "{name}: {warning}");
        assert!(stored["metadata"]["annotations"][NOTE].is_null());

        let (stored, warning) = apply(Value::Null).await?;
        assert_eq!((&stored["spec"]["replicas"], &*warning), (&json!(kept), ""), "{name}");
        assert_eq!(apply(json!(1)).await?.0["spec"]["replicas"], 1, "{name}");
    }
    Ok(())
}
