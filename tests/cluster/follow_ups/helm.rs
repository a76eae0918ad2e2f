//! Turning autoscaling on and off, with `helm create`'s chart and with kubectl.

use anyhow::Result;
use lab::objects::{Edit, container, deployment, named, text, workload};
use lab::{Counts, Helm, Lab, Load, Options, eventually};
use serde_json::{Value, json};

use super::{of_release, records_are};
use crate::support::{assert_has, content_hpa, guarded, options, owners, settle_at};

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
    let lab = guarded("").await?;
    on_and_off_and_back(&lab, Helm::V3).await?;
    assert_has(
        upgrade(&lab, Helm::V3, "replicaCount=1").await?,
        &["it falls to 1 in 15s, unless an autoscaler comes"],
    );
    // A rollback of only the count sends no request, so the manual says to run it again.
    let web = deployment("web", 0);
    lab.helm(Helm::V3, "rollback web 7").await?.ok()?;
    lab.api.reaches(&web, 1).await?;
    lab.helm(Helm::V3, "rollback web 7").await?.ok()?;
    assert_eq!(lab.api.count(&web).await?, 5);
    Ok(())
}

#[tokio::test]
async fn the_wait_for_an_autoscaler_outlives_a_restart_of_the_workload_and_of_the_guard()
-> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let web = of_release(&deployment("web", 6), "web");
    lab.api.create(&web).await?;
    assert_eq!(lab.api.ask(&web, "?fieldManager=helm", 1).await?.ok()?.count(), 6);
    lab.kubectl("rollout restart deploy/web").await?.ok()?;
    let ledger = named("hpa-guard.io/v1", "ReplicaAudit", "deployment-web");
    eventually("the hold is recorded", async || lab.api.read(&ledger).await.map(|_| true)).await?;
    let pod = lab.guard().replicas().remove(0);
    pod.kill().await?;
    pod.revive();
    lab.api.reaches(&web, 1).await.map(drop)
}

#[tokio::test]
async fn a_fall_to_one_that_an_unseen_write_overtakes_is_reported_with_its_cure() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let web = of_release(&deployment("web", 6), "web");
    lab.api.create(&web).await?;
    assert_eq!(lab.api.ask(&web, "?fieldManager=helm", 1).await?.ok()?.count(), 6);
    let pod = lab.guard().replicas().remove(0);
    pod.hang()?;
    lab.kubectl("set image deploy/web app=app:2").await?.ok()?;
    pod.revive();
    records_are(&lab, "stranded", &["web hpa-deleted"]).await?;
    assert_eq!(lab.api.count(&web).await?, 6);

    let finds = async |part| Ok(lab.hpa_guard("doctor").await?.stdout.contains(part));
    eventually("doctor finds it", async || finds("admin asked for 1 replica and").await).await?;
    let report = lab.guard().records().pop().unwrap();
    let (cause, command) = text(&report, "/message").split_once("run: kubectl ").unwrap();
    assert_has(cause, &["it has no autoscaler", "asked for 1 was held at 6"]);
    lab.kubectl(command).await?.ok()?;
    assert_eq!((lab.api.count(&web).await?, finds("stranded-count").await?), (1, false));
    Ok(())
}

#[tokio::test]
async fn a_dropped_count_waits_a_minute_for_an_autoscaler_whoever_dropped_it() -> Result<()> {
    let lab = guarded("").await?;
    let apply = async |name: &str, flags: &str, replicas: Value| {
        let manifest = deployment(name, 0).with_spec(json!({"replicas": replicas}));
        let file = lab.file("app.json", manifest.to_string())?;
        let output = lab.kubectl(&format!("apply {flags} -o json -f {file}")).await?.ok()?;
        anyhow::Ok((output.json()?["spec"]["replicas"].as_i64().unwrap(), output.stderr))
    };
    // Those that keep their 6 come first, so that their minute is over once the others fall.
    let cases = [
        ("autoscaled", "--server-side --field-manager tanka", 6),
        ("named", "", 6),
        ("reverted", "", 1),
        ("operated", "--server-side --field-manager some-operator", 1),
    ];
    for (name, flags, _) in cases {
        apply(name, flags, json!(6)).await?;
        assert_eq!(apply(name, &format!("{flags} --dry-run=server"), Value::Null).await?.0, 1);
        let (count, warning) = apply(name, flags, Value::Null).await?;
        assert_eq!(count, 6, "{name}");
        assert_has(warning, &["no longer names a count; it falls to 1 in 1m, unless"]);
        assert_eq!(apply(name, flags, Value::Null).await?, (6, String::new()), "{name}");
    }
    lab.metrics.set("autoscaled", Load::Cpu(0));
    lab.api.create(&content_hpa(&deployment("autoscaled", 0))).await?;
    apply("named", "", json!(6)).await?;
    for (name, _, expected) in cases.into_iter().rev() {
        lab.api.reaches(&deployment(name, 0), expected).await?;
    }
    assert_eq!(apply("named", "", json!(1)).await?, (1, String::new()));
    records_are(&lab, "applied", &["operated hand-back", "reverted hand-back"]).await
}

#[tokio::test]
async fn helm_3_gives_a_template_for_one_pod_to_no_more_than_one() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let recreating =
        deployment("recreating", 3).with_spec(json!({"strategy": {"type": "Recreate"}}));
    let [set, same] = ["set", "same"].map(|name| workload("StatefulSet", name, 3));
    for (object, image, expected) in [
        (deployment("rolling", 3), "app:2", 3),
        (recreating, "app:2", 1),
        (set, "app:2", 1),
        (same, "app:1", 3),
    ] {
        lab.api.create(&of_release(&object, "web")).await?;
        let template =
            json!({"spec": {"containers": [container("app").with(json!({"image": image}))]}});
        let change = json!({"spec": {"replicas": 1, "minReadySeconds": 1, "template": template}});
        let stored = lab.api.merge(&object, "?fieldManager=helm", &change).await?.ok()?;
        assert_eq!(stored.count(), expected, "{}", object["metadata"]["name"]);
    }
    Ok(())
}

#[tokio::test]
async fn helm_gets_a_new_minimum_at_once_and_takes_back_a_raise_under_a_blind_hpa() -> Result<()> {
    // With no HPA controller, only the guard can move the count.
    let lab = Lab::start(Options { controllers: "deployment,replicaset", ..options() }).await?;
    lab.install("").await?;
    for (helm, name) in [(Helm::V3, "three"), (Helm::V4, "four")] {
        let (web, folder) = (deployment(name, 0), format!("./{name}"));
        lab.helm(helm, &format!("create {name}")).await?.ok()?;
        let template = lab.processes().path(&format!("{name}/templates/deployment.yaml"));
        let always = std::fs::read_to_string(&template)?
            .replace("if not .Values.autoscaling.enabled", "if true");
        std::fs::write(template, always)?;
        let upgrade = async |count: i64, minimum: i64| {
            let values = format!(
                "replicaCount={count},autoscaling.enabled=true,autoscaling.minReplicas={minimum}"
            );
            lab.helm(helm, &format!("upgrade --install {name} {folder} --set {values}"))
                .await?
                .ok()?;
            lab.guard().catch_up().await
        };
        upgrade(2, 2).await?;
        upgrade(3, 3).await?;
        lab.api.reaches(&web, 3).await?;

        let hpa = named("autoscaling/v2", "HorizontalPodAutoscaler", name);
        let unknown = json!({"type": "ScalingActive", "status": "False", "reason": "Failed"});
        lab.api
            .merge(
                &hpa,
                "/status",
                &json!({"status": {"desiredReplicas": 0, "conditions": [unknown]}}),
            )
            .await?
            .ok()?;
        lab.guard().catch_up().await?;
        upgrade(9, 3).await?;
        assert_eq!(lab.api.count(&web).await?, 9, "{name}");
        lab.helm(helm, &format!("rollback {name}")).await?.ok()?;
        assert_eq!(lab.api.count(&web).await?, 3, "{name}");
    }
    records_are(&lab, "applied", &["four new-minimum", "three new-minimum"]).await
}
