//! `explain` against the real controller's first decision, over many HPAs at once.

use std::collections::HashMap;

use anyhow::Result;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use lab::objects::{
    Edit, cluster_scoped, hpa, items, named, namespace, running, text, utilization, workload,
};
use lab::{Lab, Load, Metrics, Options, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::State::{
    Deleting, Failed, JustStarted, NeverReady, NoLongerReady, Pending, Ready, Renamed, Stray,
    Succeeded,
};
use crate::support::options;

const RANDOM_CASES: u64 = 240;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    NeverReady,
    NoLongerReady,
    JustStarted,
    Pending,
    Failed,
    Succeeded,
    Deleting,
    /// Only a sample, with no pod.
    Stray,
    /// Ready, but with another name for the container that metrics ask about.
    Renamed,
}

impl State {
    fn containers(self) -> [&'static str; 2] {
        [if self == Renamed { "c" } else { "a" }, "b"]
    }
}

/// Requests and usage are in millicores for each of two containers.
type Pod = (State, i64, Option<i64>);

#[derive(Debug)]
struct Case {
    name: String,
    current: i64,
    pods: Vec<Pod>,
    pod_spec: Value,
    hpa_spec: Value,
    total: i64,
    /// Utilization and count, where upstream's tests state them.
    expected: Option<(i64, i64)>,
}

/// The cases of upstream's `TestReplicaCalcResourceScale`.
fn upstream_table() -> Vec<Case> {
    let ready = |usage| (Ready, 1000, Some(usage));
    let (never, silent, failed, pending) = (
        |usage| (NeverReady, 1000, Some(usage)),
        (Ready, 1000, None),
        (Failed, 1000, None),
        (Pending, 1000, None),
    );
    let rows: [(i64, Vec<Pod>, i64, i64, i64); 11] = [
        (3, [300, 500, 700].map(ready).into(), 30, 50, 5),
        (3, vec![never(300), ready(500), ready(700)], 30, 60, 4),
        (3, vec![ready(400), never(500), never(700)], 30, 40, 3),
        (2, vec![ready(500), ready(700), failed, failed], 30, 60, 4),
        (5, [100, 300, 500, 250, 250].map(ready).into(), 50, 28, 3),
        (5, vec![ready(100), pending, pending, pending, pending], 50, 10, 1),
        (3, vec![(Ready, 900, Some(1010)), ready(1030), (Ready, 1100, Some(1020))], 100, 102, 3),
        (
            4,
            vec![
                ready(4000),
                ready(9500),
                ready(3000),
                ready(7000),
                (Stray, 0, Some(3200)),
                (Stray, 0, Some(2000)),
            ],
            100,
            587,
            24,
        ),
        (2, vec![ready(1900), silent], 100, 190, 2),
        (2, vec![ready(600), silent], 100, 60, 2),
        (2, vec![ready(1000), silent], 100, 100, 2),
    ];
    let unlimited =
        json!({"scaleUp": {"policies": [{"type": "Pods", "value": 100, "periodSeconds": 1}]}});
    let case = |(row, (current, pods, target, percent, count))| Case {
        name: format!("upstream-{row}"),
        current,
        pods,
        pod_spec: json!({}),
        hpa_spec: json!({"metrics": [utilization("cpu", target)], "behavior": unlimited}),
        total: 0,
        expected: Some((percent, count)),
    };
    (1..).zip(rows).map(case).collect()
}

/// What a pod without the metric's container does changed in 1.33, and again in 1.35.
fn renamed_containers() -> Vec<Case> {
    let percent = json!({"type": "Utilization", "averageUtilization": 50});
    let average = json!({"type": "AverageValue", "averageValue": "500m"});
    let case = |(row, (target, usage, its_own))| {
        let source = json!({"name": "cpu", "container": "a"}).with(json!({"target": target}));
        let metric = json!({"type": "ContainerResource", "containerResource": source});
        let ready = (Ready, 1000, Some(usage));
        Case {
            name: format!("renamed-{row}"),
            current: 4,
            pods: vec![ready, ready, ready, (Renamed, 1000, its_own)],
            pod_spec: json!({}),
            hpa_spec: json!({"metrics": [metric]}),
            total: 0,
            expected: None,
        }
    };
    let rows: [(&Value, i64, Option<i64>); 4] = [
        (&percent, 900, Some(900)),
        (&percent, 900, None),
        (&percent, 100, Some(100)),
        (&average, 900, Some(900)),
    ];
    (1..).zip(rows).map(case).collect()
}

/// Kubernetes 1.38 leaves out a pod that has succeeded, and a pod's overhead.
fn changed_in_1_38() -> [Case; 2] {
    let case = |name: &str, pods, pod_spec| Case {
        name: name.to_owned(),
        current: 2,
        pods,
        pod_spec,
        hpa_spec: json!({}),
        total: 0,
        expected: None,
    };
    let (idle, busy) = ((Ready, 1000, Some(200)), (Ready, 1000, Some(1000)));
    let heavy = json!({"runtimeClassName": "heavy", "resources": {"requests": {"cpu": "2"}}});
    [
        case("succeeded", vec![idle, idle, (Succeeded, 1000, None)], json!({})),
        case("overhead", vec![busy, busy], heavy),
    ]
}

/// The controller goes on reading v1beta1. This version has no samples.
async fn prefer_a_later_metrics_api(lab: &Lab) -> Result<()> {
    let service = |version: &str| {
        let name = format!("{version}.metrics.k8s.io");
        cluster_scoped("apiregistration.k8s.io/v1", "APIService", &name)
    };
    let spec = lab.api.read(&service("v1beta1")).await?["spec"].with(json!({"version": "v1"}));
    lab.api.create(&service("v1").with_spec(spec)).await?;
    let is_preferred = async || {
        lab.api.get("/apis/metrics.k8s.io/v1").await?;
        Ok(lab.api.get("/apis/metrics.k8s.io").await?["preferredVersion"]["version"] == "v1")
    };
    eventually("v1 is preferred", is_preferred).await.map(drop)
}

fn random_metric(rng: &mut Rng, name: &str) -> Value {
    let percent =
        json!({"type": "Utilization", "averageUtilization": rng.choice([30, 50, 70, 100, 150])});
    let average =
        json!({"type": "AverageValue", "averageValue": format!("{}m", rng.i64(2..12) * 100)});
    let total = if rng.bool() {
        average.clone()
    } else {
        json!({"type": "Value", "value": format!("{}m", rng.i64(10..50) * 100)})
    };
    let (resource, either) = (
        rng.choice(["cpu", "cpu", "memory"]),
        if rng.u8(..3) == 0 { average.clone() } else { percent },
    );
    let service = json!({"apiVersion": "v1", "kind": "Service", "name": "front"});
    let named = |suffix: &str| json!({"name": format!("{name}-{suffix}")});
    match rng.u8(..8) {
        0 => {
            json!({
                "type": "ContainerResource",
                "containerResource": {"name": resource, "container": "a", "target": either},
            })
        }
        1 => json!({"type": "Pods", "pods": {"metric": named("each"), "target": average}}),
        2 => json!({
            "type": "Object",
            "object": {"metric": named("object"), "describedObject": service, "target": total},
        }),
        3 => json!({"type": "External", "external": {"metric": named("series"), "target": total}}),
        _ => json!({"type": "Resource", "resource": {"name": resource, "target": either}}),
    }
}

fn random_rules(rng: &mut Rng) -> Value {
    let pods = json!({"type": "Pods", "value": rng.i64(1..4), "periodSeconds": 60});
    let percent =
        json!({"type": "Percent", "value": rng.choice([10, 30, 50, 100]), "periodSeconds": 60});
    let policies = [json!(null), json!([pods]), json!([percent]), json!([pods, percent])];
    json!({
        "policies": rng.choice(policies),
        "selectPolicy": rng.choice(["Max", "Max", "Max", "Min", "Min", "Disabled"]),
        "tolerance": rng.choice([None, None, Some("0"), Some("0.05"), Some("0.3")]),
    })
}

fn random_case(seed: u64) -> Case {
    let (rng, name) = (&mut Rng::with_seed(seed), format!("seed-{seed}"));
    let (current, level) = (
        if rng.u8(..30) == 0 { 0 } else { rng.i64(1..9) },
        rng.choice([100, 270, 450, 550, 700, 1100]).unwrap(),
    );
    let (is_even, odd_states) = (
        rng.u8(..4) == 0,
        [NeverReady, NoLongerReady, JustStarted, Pending, Failed, Deleting, Stray],
    );
    let pods = (0..current + rng.choice([0, 0, 0, -1, 2]).unwrap()).map(|_| {
        if is_even {
            return (Ready, 1000, Some(level));
        }
        let state = if rng.u8(..4) == 0 { rng.choice(odd_states).unwrap() } else { Ready };
        (
            state,
            rng.choice([500, 1000, 1000, 1000]).unwrap(),
            (rng.u8(..8) > 0).then(|| level + rng.i64(-90..90)),
        )
    });
    let pods = pods.collect();
    let helper = |restart: Option<&str>, cpu: Option<&str>| {
        let resources =
            json!({"requests": {"memory": "1"}}).with(json!({"requests": {"cpu": cpu}}));
        let helper = json!({
            "name": "helper",
            "image": "app:1",
            "restartPolicy": restart,
            "resources": resources,
        });
        json!({"initContainers": [helper]})
    };
    let pod_spec = match rng.u8(..16) {
        0 => helper(Some("Always"), None),
        1 => helper(Some("Always"), Some("300m")),
        2 => helper(None, None),
        3 => json!({"resources": {"requests": {"cpu": "3"}}}),
        _ => json!({}),
    };
    let metrics: Vec<_> =
        (0..rng.choice([1, 1, 2, 3]).unwrap()).map(|_| random_metric(rng, &name)).collect();
    let behavior =
        rng.bool().then(|| json!({"scaleUp": random_rules(rng), "scaleDown": random_rules(rng)}));
    let hpa_spec = json!({
        "metrics": metrics,
        "behavior": behavior,
        "minReplicas": rng.choice([1, 1, 1, 3]),
        "maxReplicas": rng.choice([6, 30, 30]),
    });
    Case { name, current, pods, pod_spec, hpa_spec, total: rng.i64(500..5000), expected: None }
}

impl Case {
    /// No controller but the HPA's runs, so the pods stay as they are made here.
    async fn create(&self, lab: &Lab, namespace: &str) -> Result<()> {
        let (name, now) = (&self.name, format!("{:.0}", jiff::Timestamp::now()));
        let target = workload("ReplicationController", name, self.current).in_namespace(namespace);
        lab.api.create(&target).await?;
        let existing = self
            .pods
            .iter()
            .filter(|(state, ..)| !matches!(state, Stray | Failed | Succeeded | Deleting))
            .count();
        lab.api
            .merge(&target, "/status", &json!({"status": {"replicas": existing.max(1)}}))
            .await?
            .ok()?;
        lab.api
            .create(
                &hpa(name, &target, 1, 100)
                    .with_spec(self.hpa_spec.clone())
                    .in_namespace(namespace),
            )
            .await?;

        let value = |object: &str, amount: i64| {
            json!({
                "describedObject": {"name": object},
                "metric": {"name": "m"},
                "timestamp": now,
                "value": format!("{amount}m"),
            })
        };
        let (mut samples, mut values) = (Vec::new(), Vec::new());
        for (number, &(state, request, usage)) in self.pods.iter().enumerate() {
            let pod = format!("{name}-{number}");
            if let Some(usage) = usage {
                let amounts = json!({"cpu": format!("{usage}m"), "memory": format!("{usage}m")});
                samples.push(Metrics::sample(
                    &pod,
                    state.containers().map(|container| (container.to_owned(), amounts.clone())),
                ));
                values.push(value(&pod, usage));
            }
            if state != Stray {
                self.create_pod(
                    lab,
                    named("v1", "Pod", &pod).in_namespace(namespace),
                    state,
                    request,
                )
                .await?;
            }
        }
        lab.metrics.set(name, Load::Items(samples));
        lab.metrics.set(&format!("{name}-each"), Load::Items(values));
        lab.metrics.set(&format!("{name}-object"), Load::Items(vec![value("front", self.total)]));
        lab.metrics.set(
            &format!("{name}-series"),
            Load::Items(vec![value("", self.total - 300), value("", 300)]),
        );
        Ok(())
    }

    async fn create_pod(&self, lab: &Lab, pod: Value, state: State, request: i64) -> Result<()> {
        let requests = json!({"cpu": format!("{request}m"), "memory": format!("{request}m")});
        let containers = state.containers().map(
            |name| json!({"name": name, "image": "app:1", "resources": {"requests": requests}}),
        );
        let metadata = json!({"labels": {"app": self.name}, "finalizers": ["lab.example/keep"]});
        lab.api
            .create(
                &pod.with(json!({"metadata": metadata, "spec": self.pod_spec}))
                    .with_spec(json!({"containers": containers})),
            )
            .await?;
        let status = match state {
            NeverReady => running(900, 900, false),
            NoLongerReady => running(900, 100, false),
            JustStarted => running(0, 0, true),
            Failed => json!({"status": {"phase": "Failed"}}),
            Succeeded => json!({"status": {"phase": "Succeeded"}}),
            Pending => json!({}),
            Ready | Deleting | Stray | Renamed => running(900, 800, true),
        };
        lab.api.merge(&pod, "/status", &status).await?.ok()?;
        if state == Deleting {
            lab.api.delete(&pod).await?;
        }
        Ok(())
    }

    fn compare(&self, explained: &Value, status: &Value) -> Option<String> {
        let has_scaled = items(status, "/conditions")
            .iter()
            .any(|condition| condition["reason"] == "SucceededRescale");
        let decided =
            if has_scaled { status["desiredReplicas"].clone() } else { self.current.into() };
        let percents_agree = items(status, "/currentMetrics")
            .iter()
            .zip(items(explained, "/metrics"))
            .all(|(theirs, ours)| {
                let percent = ["resource", "containerResource"]
                    .iter()
                    .find_map(|field| theirs[field]["current"].get("averageUtilization"));
                percent.is_none_or(|percent| *percent == ours["current"])
                    && (theirs["type"] == "") == ours["error"].is_string()
            });
        let is_as_upstream = self.expected.is_none_or(|(percent, count)| {
            explained["metrics"][0]["current"] == percent && decided == count
        });
        let agrees = explained["desiredReplicas"] == decided && percents_agree && is_as_upstream;
        (!agrees).then(|| {
            format!(
                "{self:?}\n  controller: {status}\n  explain: {} {}",
                explained["metrics"], explained["steps"]
            )
        })
    }
}

#[tokio::test]
async fn explain_agrees_with_the_controller_on_upstreams_table_and_on_random_cases() -> Result<()> {
    let lab = Lab::start(Options { controllers: "", ..options() }).await?;
    prefer_a_later_metrics_api(&lab).await?;
    let runtime = json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "2"}}});
    lab.api
        .create(&cluster_scoped("node.k8s.io/v1", "RuntimeClass", "heavy").with(runtime))
        .await?;
    let chosen = upstream_table().into_iter().chain(renamed_containers()).chain(changed_in_1_38());
    let cases: Vec<_> = chosen.chain((0..RANDOM_CASES).map(random_case)).collect();
    let explain = async |(number, case): (usize, &Case)| {
        let home = format!("case-{number}");
        lab.api.create(&namespace(&home)).await?;
        case.create(&lab, &home).await?;
        lab.hpa_guard(&format!(
            "explain hpa/{} -n {home} --downscale-stabilization 0s -o json",
            case.name
        ))
        .await?
        .ok()?
        .json()
    };
    let explained: Vec<_> = futures::stream::iter(cases.iter().enumerate())
        .map(explain)
        .buffered(4)
        .try_collect()
        .await?;

    let (first_decisions, listed) = (Mutex::new(HashMap::new()), Mutex::new(0));
    let watch = lab.api.watch("/apis/autoscaling/v2/horizontalpodautoscalers", "", |hpa, _| {
        *listed.lock() += 1;
        if !items(&hpa, "/status/conditions").is_empty() {
            first_decisions
                .lock()
                .entry(text(&hpa, "/metadata/name").to_owned())
                .or_insert(hpa["status"].clone());
        }
    });
    let decide = async {
        eventually("the watch has begun", async || Ok(*listed.lock() > 0)).await?;
        let controller_flags = &[
            "--horizontal-pod-autoscaler-downscale-stabilization=0s",
            "--horizontal-pod-autoscaler-sync-period=5s",
        ];
        lab.control_plane.start_controllers(
            &lab.tools,
            &Options { controllers: "horizontalpodautoscaling", controller_flags, ..options() },
        )?;
        eventually("every HPA has had a pass", async || {
            Ok(first_decisions.lock().len() == cases.len())
        })
        .await
    };
    tokio::select! {
        ended = watch => anyhow::bail!("the watch ended: {ended:?}"),
        decided = decide => decided?,
    };

    let decisions = first_decisions.into_inner();
    let disagreements: Vec<_> = cases
        .iter()
        .zip(&explained)
        .filter_map(|(case, explained)| case.compare(explained, &decisions[&case.name]))
        .collect();
    assert!(
        disagreements.is_empty(),
        "{} disagree:\n{}",
        disagreements.len(),
        disagreements.join("\n")
    );
    let moves = |wanted| {
        explained
            .iter()
            .filter(|one| {
                one["desiredReplicas"].as_i64().cmp(&one["currentReplicas"].as_i64()) as i8
                    == wanted
            })
            .count()
    };
    println!("down {}, same {}, up {}", moves(-1), moves(0), moves(1));
    assert!([-1, 0, 1].map(moves).iter().all(|&cases| cases >= 20));
    Ok(())
}
