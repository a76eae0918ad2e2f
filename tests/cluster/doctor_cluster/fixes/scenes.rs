//! The faults that the cases look for, each on a workload of its own.

use anyhow::Result;
use lab::objects::{
    Edit, container, deployment, hpa, named, namespace, running, utilization, workload,
};
use lab::{Lab, Load, eventually};
use serde_json::{Value, json};

use super::cases::State;
use crate::doctor_causes::{by_external, require, steady};
use crate::doctor_holds::{controlled_by, pin_counts};
use crate::support::{AS_TERRAFORM, annotate, content_hpa, name};

/// Creates a workload and an HPA, with a load that `content_hpa` is content with.
async fn add(lab: &Lab, workload: &Value, hpa: Value) -> Result<()> {
    lab.metrics.set(name(workload), Load::Cpu(0));
    lab.api.create_all([workload.clone(), hpa]).await
}

/// A Deployment of this many, whose HPA differs from a content one by `change`.
async fn with_hpa(lab: &Lab, name: &str, count: i64, change: Value) -> Result<Value> {
    let workload = deployment(name, count);
    add(lab, &workload, content_hpa(&workload).with(change)).await?;
    Ok(workload)
}

fn spec(change: &Value) -> Value {
    json!({"spec": change})
}

fn settings(pairs: &[(&str, &str)]) -> Value {
    let set = |all: Value, (key, value): &(&str, &str)| {
        all.with_annotation(&format!("hpa-guard.io/{key}"), value)
    };
    pairs.iter().fold(json!({}), set)
}

async fn ready_pods(lab: &Lab, app: &str) -> Result<Vec<Value>> {
    let (path, mut pods) =
        (format!("/api/v1/namespaces/shop/pods?labelSelector=app%3D{app}"), vec![]);
    eventually("its pod runs", async || {
        pods = lab.api.list(&path).await?;
        Ok(pods.first().is_some_and(|pod| pod["status"]["phase"] == "Running"))
    })
    .await?;
    Ok(pods.iter().map(|pod| named("v1", "Pod", name(pod))).collect())
}

pub async fn before_the_guard(lab: &Lab) -> Result<()> {
    let scale = |count| {
        let paths = json!({"statusReplicasPath": ".status.n", "specReplicasPath": count});
        json!({"scale": paths})
    };
    lab.define("example.com/v1", "Scraper", scale(".spec.shards")).await?;
    lab.define("argoproj.io/v1alpha1", "Rollout", scale(".spec.replicas")).await?;
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    lab.api.create(&namespace("tea")).await?;
    let bind = "create rolebinding viewer --clusterrole=system:aggregate-to-view --user=viewer";
    lab.kubectl(bind).await?.ok()?;
    require(lab, "deployments/scale", "request.name != 'locked'", "against the rules").await?;

    let dated =
        content_hpa(&deployment("dated", 2)).with(json!({"apiVersion": "autoscaling/v2beta2"}));
    let invalid = hpa("invalid", &deployment("invalid", 1), 5, 2);
    lab.file("faulty.json", json!([deployment("dated", 2), dated, invalid]).to_string())?;

    targets(lab).await?;
    requests(lab).await?;
    capacity(lab).await?;
    other_programs(lab).await?;
    rollouts(lab).await?;

    let conflict = deployment("conflict", 2);
    lab.file("conflict.json", conflict.to_string())?;
    lab.kubectl("apply --server-side -f conflict.json").await?.ok()?;
    lab.api.ask(&conflict, "/scale?fieldManager=kube-controller-manager", 5).await?.ok()?;
    lab.metrics.set("conflict", Load::Cpu(0));
    lab.api.create(&content_hpa(&conflict)).await?;

    let (at_zero, until) = (("frozen-replicas", "0"), "frozen-until");
    with_hpa(lab, "odd", 2, settings(&[("mode", "strict")])).await?;
    with_hpa(lab, "undated", 2, settings(&[at_zero, (until, "tomorrow")])).await?;
    with_hpa(lab, "held", 3, settings(&[("frozen-replicas", "3")])).await?;
    let ended = [at_zero, (until, "2020-01-01T00:00:00Z"), ("frozen-from", "3")];
    with_hpa(lab, "expired", 0, settings(&ended)).await.map(drop)
}

async fn targets(lab: &Lab) -> Result<()> {
    let target = |change: Value| spec(&json!({"scaleTargetRef": change}));
    let lost = json!({"metadata": {"name": "lost"}}).with(target(json!({"name": "gone"})));
    with_hpa(lab, "found", 2, lost).await?;
    with_hpa(lab, "typo", 2, target(json!({"apiVersion": "extensions/v1beta1"}))).await?;
    with_hpa(lab, "unknown", 2, target(json!({"kind": "Deploy"}))).await?;
    let hpa_named = |name: &str, change| json!({"metadata": {"name": name}}).with(target(change));
    with_hpa(lab, "checkout", 2, hpa_named("slip", json!({"name": "chekout"}))).await?;
    with_hpa(lab, "large", 3, target(json!({"kind": "StatefulSet"}))).await?;
    with_hpa(lab, "nameless", 2, target(json!({"kind": "Deploy", "name": "nothing"}))).await?;
    let renamed = |object: Value, name: &str| object.with(json!({"metadata": {"name": name}}));
    let twice = with_hpa(lab, "twice", 2, json!({})).await?;
    let right = renamed(with_hpa(lab, "left", 2, json!({})).await?, "right");
    let front = with_hpa(lab, "front", 2, json!({})).await?;
    let worker = renamed(front.with_spec(json!({"replicas": 1})), "worker");
    let scraper = named("example.com/v1", "Scraper", "scraper").with_spec(json!({"replicas": 2}));
    let second = renamed(content_hpa(&twice), "twice-too");
    let hpas = [second, content_hpa(&right), content_hpa(&scraper)];
    lab.api.create_all([right, worker, scraper].into_iter().chain(hpas)).await
}

async fn requests(lab: &Lab) -> Result<()> {
    let pods = |spec: Value| json!({"template": {"spec": spec}});
    let no_memory = json!({"resources": {"requests": {"memory": null}}});
    let bare = pods(json!({"containers": [container("app").with(no_memory.clone())]}));
    let proxy = container("proxy").with(no_memory).with(json!({"restartPolicy": "Always"}));
    for (kind, name, change) in [
        ("Deployment", "bare", &bare),
        ("Deployment", "sidecar", &pods(json!({"initContainers": [proxy]}))),
        ("StatefulSet", "database", &bare),
        ("ReplicationController", "older", &bare),
        ("ReplicationController", "ended", &bare),
    ] {
        let workload = workload(kind, name, 1).with_spec(change.clone());
        let fixed_at_one =
            content_hpa(&workload).with_spec(json!({"minReplicas": 1, "maxReplicas": 1}));
        add(lab, &workload, fixed_at_one).await?;
    }
    for name in ["older", "ended"] {
        let pods = ready_pods(lab, name).await?;
        let mended = workload("ReplicationController", name, 1);
        lab.api.merge(&mended, "", &mended).await?.ok()?;
        if name == "ended" {
            // Or its replacement would lack the request too.
            let is_seen =
                async || Ok(lab.api.read(&mended).await?["status"]["observedGeneration"] == 2);
            eventually("the controller has the new template", is_seen).await?;
            lab.api
                .merge(&pods[0], "/status", &json!({"status": {"phase": "Failed"}}))
                .await?
                .ok()?;
        }
    }
    let source = utilization("cpu", 50)["resource"].with(json!({"container": "old"}));
    let metric = json!({"type": "ContainerResource", "containerResource": source});
    with_hpa(lab, "renamed", 2, spec(&json!({"metrics": [metric]}))).await.map(drop)
}

async fn capacity(lab: &Lab) -> Result<()> {
    with_hpa(lab, "zero", 0, json!({})).await?;
    with_hpa(lab, "locked", 1, json!({})).await?;
    with_hpa(lab, "blind", 2, json!({})).await?;
    lab.metrics.clear("blind");
    let target = json!({"type": "AverageValue", "averageValue": 200});
    let bytes = json!({"type": "Resource", "resource": {"name": "memory", "target": target}});
    with_hpa(lab, "bytes", 6, spec(&json!({"metrics": [bytes]}))).await?;

    lab.metrics.set("depth", steady(6));
    lab.api.create_all([deployment("unready", 1), by_external("unready", "depth", 1, 3)]).await?;
    let unready = running(900, 100, false);
    lab.api.merge(&ready_pods(lab, "unready").await?[0], "/status", &unready).await?.ok()?;

    let disabled = spec(&json!({"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}}));
    let full =
        spec(&json!({"minReplicas": 1, "maxReplicas": 2, "metrics": [utilization("cpu", 50)]}));
    let kedas = |name: &str| {
        let labels = json!({"app.kubernetes.io/managed-by": "keda-operator"});
        json!({"metadata": {"name": format!("keda-hpa-{name}"), "labels": labels}})
    };
    with_hpa(lab, "leftover", 2, disabled.clone()).await?;
    with_hpa(lab, "paused", 2, disabled.with(kedas("paused"))).await?;
    with_hpa(lab, "busy", 2, full.clone()).await?;
    with_hpa(lab, "full", 2, full.with(kedas("full"))).await?;
    for name in ["busy", "full"] {
        lab.metrics.set(name, Load::Cpu(150));
    }
    let scaled = |name| {
        named("keda.sh/v1alpha1", "ScaledObject", name)
            .with_spec(json!({"scaleTargetRef": {"name": name}, "maxReplicaCount": 2}))
    };
    let paused = scaled("paused").with_annotation("autoscaling.keda.sh/paused-scale-out", "true");
    lab.api.create_all([paused, scaled("full")]).await
}

async fn other_programs(lab: &Lab) -> Result<()> {
    let crashing = with_hpa(lab, "crashing", 2, json!({})).await?;
    let are_ready = async || Ok(lab.api.read(&crashing).await?["status"]["readyReplicas"] == 2);
    eventually("its pods have started", are_ready).await?;
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let waits = json!({"status": {"containerStatuses": [{"name": "app", "state": state}]}});
    let pod = &ready_pods(lab, "crashing").await?[0];
    lab.api.merge(pod, "/status", &running(900, 1, false).with(waits)).await?.ok()?;

    lab.define("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", json!({})).await?;
    let resized = content_hpa(&with_hpa(lab, "resized", 2, json!({})).await?);
    let vertical = named("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "resized")
        .with_spec(json!({"targetRef": resized["spec"]["scaleTargetRef"]}));
    lab.api.create(&vertical).await?;

    let asleep = deployment("asleep", 0).with_annotation("downscaler/original-replicas", "2");
    add(lab, &asleep, content_hpa(&asleep)).await
}

async fn rollouts(lab: &Lab) -> Result<()> {
    let rollout = |name| {
        named("argoproj.io/v1alpha1", "Rollout", name).with_spec(json!({
            "replicas": 3,
            "selector": {"matchLabels": {"app": name}},
            "workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        }))
    };
    with_hpa(lab, "parked", 0, json!({})).await?;
    with_hpa(lab, "spare", 0, json!({})).await?;
    add(lab, &deployment("stray", 1), content_hpa(&rollout("stray"))).await?;
    let own = hpa("spare-rollout", &rollout("spare"), 2, 6);
    lab.api.create_all(["parked", "spare", "stray"].map(rollout).into_iter().chain([own])).await
}

pub async fn under_the_guard(lab: &Lab, state: State) -> Result<()> {
    let operator = lab.control_plane.api("operator")?;
    // Their records outlast a change of mode.
    for (name, asked) in [("short", 5), ("long", 2)] {
        let workload = with_hpa(lab, name, 3, json!({})).await?;
        annotate(lab, &content_hpa(&workload), "mode", Some("enforce")).await?;
        lab.api.reports(&content_hpa(&workload), "ValidMetricFound").await?;
        assert_eq!(operator.ask(&workload, AS_TERRAFORM, asked).await?.ok()?.count(), 3);
        lab.api.delete(&content_hpa(&workload)).await?;
    }

    let fight = async |name: &str| {
        let workload = deployment(name, 3);
        lab.metrics.set(name, Load::Cpu(130));
        let at_once = json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}});
        lab.api
            .create_all([workload.clone(), hpa(name, &workload, 2, 10).with_spec(at_once)])
            .await?;
        for _ in 0..12 {
            lab.api.reaches(&workload, 3).await?;
            operator.ask(&workload, "/scale", 5).await?.ok()?;
        }
        lab.api.reaches(&workload, 3).await
    };
    if state == State::Enforce {
        tokio::try_join!(fight("fought"), fight("fought-too"), holds(lab)).map(drop)
    } else {
        fight("fought").await.map(drop)
    }
}

async fn holds(lab: &Lab) -> Result<()> {
    lab.define("example.com/v1", "Broker", json!({})).await?;
    let mut stuck = vec![with_hpa(lab, "ownerless", 4, json!({})).await?];
    lab.define("example.com/v1", "Queue", json!({})).await?;
    let failing = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let brokers = ["broker-alone", "broker-trusted", "broker-told"]
        .map(|name| named("example.com/v1", "Broker", name).with(failing.clone()));
    for broker in brokers.into_iter().chain([named("example.com/v1", "Queue", "quiet")]) {
        let (name, broker) = (name(&broker), broker.with_spec(json!({"size": 3})));
        let owned = workload("StatefulSet", name, 4).with(controlled_by(lab, &broker).await?);
        add(lab, &owned, content_hpa(&owned)).await?;
        stuck.push(owned);
    }
    let operator = lab.control_plane.api("operator")?;
    for workload in &stuck {
        let is_held = async || Ok(operator.ask(workload, "?dryRun=All", 3).await?.count() == 4);
        eventually("the guard knows its HPA", is_held).await?;
        for _ in 0..11 {
            assert_eq!(operator.ask(workload, "", 3).await?.ok()?.count(), 4);
        }
    }

    for name in ["capped", "pinned"] {
        with_hpa(lab, name, 4, json!({})).await?;
    }
    let cap = "request.name != 'capped' || object.spec.replicas < 4";
    require(lab, "deployments", cap, "too many").await?;
    pin_counts(lab).await?;

    let by_cpu = spec(&json!({"metrics": [utilization("cpu", 50)]}));
    with_hpa(lab, "starved", 2, by_cpu).await?;
    with_hpa(lab, "stopped", 0, settings(&[("frozen-replicas", "0"), ("frozen-from", "3")]))
        .await?;
    lab.hpa_guard("freeze deploy/starved").await?.ok()?;
    lab.metrics.set("starved", Load::Cpu(250));
    Ok(())
}
