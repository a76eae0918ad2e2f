//! `doctor` and `explain` on HPAs that puzzle people, with the real controller.

use anyhow::{Result, ensure};
use lab::objects::{
    Edit, cluster_scoped, deployment, hpa, items, named, running, template, text, utilization,
    workload,
};
use lab::{Lab, Load, Metrics, Options, eventually};
use serde_json::{Value, json};

use crate::support::{assert_has, column, content_hpa, options};

/// Denies an update of this resource of `apps` unless the expression holds.
pub async fn require(lab: &Lab, resource: &str, expression: &str, message: &str) -> Result<()> {
    let name = resource.replace('/', "-");
    let object = |kind| cluster_scoped("admissionregistration.k8s.io/v1", kind, &name);
    let rule = json!({
        "operations": ["UPDATE"],
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "resources": [resource],
    });
    let policy = object("ValidatingAdmissionPolicy").with_spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": expression, "message": message}],
    }));
    let binding = object("ValidatingAdmissionPolicyBinding")
        .with_spec(json!({"policyName": name, "validationActions": ["Deny"]}));
    lab.api.create_all([policy, binding]).await
}

/// Waits for just these findings, each as its code and object, and returns them whole.
pub async fn finds(lab: &Lab, flags: &str, expected: &[&str]) -> Result<Value> {
    let mut findings = Value::Null;
    eventually("doctor finds what it should", async || {
        findings = lab.hpa_guard(&format!("doctor -o json {flags}")).await?.json()?;
        let pairs = column(&findings, "code").into_iter().zip(column(&findings, "object"));
        let found: Vec<_> = pairs.map(|(code, object)| format!("{code} {object}")).collect();
        ensure!(found == expected, "{findings:#}");
        Ok(true)
    })
    .await?;
    Ok(findings)
}

pub fn by_external(name: &str, metric: &str, min: i64, max: i64) -> Value {
    let external = json!({"metric": {"name": metric}, "target": {"type": "Value", "value": 6}});
    hpa(name, &deployment(name, 1), min, max)
        .with_spec(json!({"metrics": [{"type": "External", "external": external}]}))
}

pub fn steady(value: i64) -> Load {
    let now = format!("{:.0}", jiff::Timestamp::now());
    Load::Items(vec![json!({"metricName": "m", "timestamp": now, "value": value.to_string()})])
}

async fn explained(lab: &Lab, name: &str, said: &[&str], unsaid: &[&str]) -> Result<()> {
    let prose = lab.hpa_guard(&format!("explain {name}")).await?.ok()?.stdout;
    assert_has(&prose, said);
    assert!(!unsaid.iter().any(|words| prose.contains(words)), "{prose}");
    Ok(())
}

#[tokio::test]
async fn each_puzzle_is_led_to_its_cause() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let [front, shop, stale, queue, idle, bytes, asleep, locked] =
        ["front", "shop", "stale", "queue", "idle", "bytes", "asleep", "locked"]
            .map(|name| deployment(name, 2));
    let labels = json!({"app": "front", "role": "worker"});
    let worker = deployment("worker", 3).with_spec(json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}},
    }));
    let bare = template("shop").with_spec(json!({"containers": [{"name": "db", "image": "db"}]}));
    let database = workload("StatefulSet", "db", 1)
        .with_spec(json!({"selector": {"matchLabels": {"app": "shop"}}, "template": bare}));
    require(&lab, "deployments/scale", "request.name != 'locked'", "hands off").await?;
    let all = [&front, &worker, &shop, &database, &stale, &queue, &idle, &bytes, &asleep, &locked];
    lab.api.create_all(all.map(Value::clone)).await?;
    let is_locked = async || Ok(lab.api.ask(&locked, "/scale?dryRun=All", 3).await?.status == 422);
    eventually("the policy holds", is_locked).await?;
    let sleepers = "/api/v1/namespaces/shop/pods?labelSelector=app%3Dasleep";
    let are_ready = async || Ok(lab.api.read(&asleep).await?["status"]["readyReplicas"] == 2);
    eventually("the pods have started", are_ready).await?;
    for pod in lab.api.list(sleepers).await? {
        let pod = named("v1", "Pod", text(&pod, "/metadata/name"));
        lab.api.merge(&pod, "/status", &running(900, 100, false)).await?.ok()?;
    }

    for app in ["front", "shop", "idle", "bytes", "locked"] {
        lab.metrics.set(app, Load::Cpu(500));
    }
    // The controller asks for an external metric in lower case.
    lab.metrics.set("queue_depth", steady(7));
    lab.metrics.set("busy", steady(60));
    let target = json!({"type": "AverageValue", "averageValue": 200});
    let without_unit =
        json!({"type": "Resource", "resource": {"name": "memory", "target": target}});
    let old_group = json!({"scaleTargetRef": {"apiVersion": "extensions/v1beta1"}});
    lab.api
        .create_all([
            hpa("front", &front, 1, 3),
            hpa("shop", &shop, 2, 5),
            content_hpa(&stale).with_spec(old_group),
            by_external("queue", "Queue_Depth", 1, 3),
            hpa("idle", &idle, 1, 3).with_spec(json!({"metrics": [utilization("memory", 40)]})),
            hpa("bytes", &bytes, 1, 3).with_spec(json!({"metrics": [without_unit]})),
            by_external("asleep", "busy", 2, 9),
            hpa("locked", &locked, 1, 9),
        ])
        .await?;

    let expected = [
        "cannot-scale hpa/locked",
        "foreign-pods hpa/shop",
        "wrong-target hpa/stale",
        "no-ready-pods hpa/asleep",
        "suspect-target hpa/bytes",
        "at-maximum hpa/bytes",
        "foreign-pods hpa/front",
        "at-maximum hpa/front",
        "suspect-target hpa/idle",
        "at-maximum hpa/idle",
        "suspect-target hpa/queue",
        "at-maximum hpa/queue",
        "guard-not-installed hpa-guard",
    ];
    let findings = finds(&lab, "", &expected).await?;
    assert_has(
        column(&findings, "message").concat(),
        &["hands off", "1 pod of StatefulSet db", "3 pods of Deployment worker"],
    );
    let fixes = column(&findings, "fix").concat();
    assert_eq!((fixes.matches("maxReplicas").count(), fixes.contains("delete")), (1, false));

    explained(&lab, "deploy/front", &["6 pods, among them 3 of Deployment worker"], &[]).await?;
    explained(&lab, "hpa/stale", &["cannot find Deployment/stale"], &["0 replicas", "keeps"])
        .await?;
    explained(&lab, "deploy/queue", &[": 7, target 6", "multiplies the count"], &["raise it"])
        .await?;
    explained(&lab, "deploy/idle", &["may not fall with more pods"], &["raise it"]).await?;
    explained(&lab, "deploy/bytes", &["target 200 bytes"], &["raise it", "0Mi\n  ceil"]).await?;
    explained(&lab, "deploy/asleep", &["No pod is ready"], &["lower it"]).await?;
    explained(&lab, "deploy/locked", &["has 2 replicas", "cannot scale it"], &["takes it"]).await
}

#[tokio::test]
async fn custom_kinds_and_odd_samples_are_read_as_the_controller_reads_them() -> Result<()> {
    let lab = Lab::start(Options { controllers: "horizontalpodautoscaling", ..options() }).await?;
    lab.define("example.org/v1", "Pool", json!({})).await?;

    // One pod's sample lacks the metric's container.
    let web = workload("ReplicationController", "web", 2);
    lab.api.create(&web).await?;
    for name in ["web-0", "web-1"] {
        let pod = named("v1", "Pod", name).with(template("web"));
        lab.api.create(&pod).await?;
        lab.api.merge(&pod, "/status", &running(900, 800, true)).await?.ok()?;
    }
    let sample =
        |pod, container: &str| Metrics::sample(pod, [(container.into(), json!({"cpu": "90m"}))]);
    lab.metrics.set("web", Load::Items(vec![sample("web-0", "app"), sample("web-1", "other")]));
    let source = utilization("cpu", 50)["resource"].with(json!({"container": "app"}));
    let metric = json!({"type": "ContainerResource", "containerResource": source});
    let by_container = hpa("web", &web, 2, 5).with_spec(json!({"metrics": [metric]}));
    lab.api.create(&by_container).await?;
    let mut status = Value::Null;
    eventually("the controller has had a pass", async || {
        status = lab.api.read(&by_container).await?["status"].take();
        Ok(column(&status["conditions"], "type").contains(&"ScalingActive"))
    })
    .await?;
    let ours = lab.hpa_guard("explain hpa/web -o json").await?.ok()?.json()?;
    let theirs = &status["currentMetrics"][0]["containerResource"]["current"]["averageUtilization"];
    assert_eq!(ours["metrics"][0]["current"], *theirs, "{status} {ours}");
    assert_eq!(theirs.is_null(), lab.tools.minor()? < 33);
    assert_eq!(ours["desiredReplicas"], 2);
    lab.api.delete(&by_container).await?;

    // A count that the API server lets through and that is no count.
    let pool = named("example.org/v1", "Pool", "pool").with_spec(json!({"replicas": "many"}));
    lab.api.create(&pool).await?;
    let crd = lab::objects::crd("pools.example.org");
    let mut versions = lab.api.read(&crd).await?["spec"]["versions"].take();
    let paths = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.n"});
    versions[0]["subresources"] = json!({"scale": paths});
    lab.api.merge(&crd, "", &json!({"spec": {"versions": versions}})).await?.ok()?;
    lab.api.create(&hpa("pool", &pool, 1, 5)).await?;
    let expected = ["cannot-scale hpa/pool", "not-checked pool.example.org/pool"];
    let findings =
        finds(&lab, "", &[&expected[..], &["guard-not-installed hpa-guard"]].concat()).await?;
    assert_has(text(&findings, "/1/message"), &["the replica count"]);

    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    let scaled = named("keda.sh/v1alpha1", "ScaledObject", "queue")
        .with_spec(json!({"scaleTargetRef": {"name": "queue"}, "maxReplicaCount": 4}))
        .with_annotation("autoscaling.keda.sh/paused-replicas", "0");
    lab.api.create_all([deployment("queue", 0), scaled.clone()]).await?;
    let paused = ["Deployment/queue has 0 replicas, and ScaledObject queue (0..4) is paused"];
    explained(&lab, "deploy/queue", &paused, &["scaled-to-zero"]).await?;
    lab.kubectl("annotate scaledobject queue autoscaling.keda.sh/paused-replicas-").await?.ok()?;
    explained(&lab, "scaledobject/queue", &["has no HPA"], &[]).await?;
    let kedas = by_external("queue", "depth", 1, 4).with(json!({"metadata": {
        "name": "keda-hpa-queue",
        "labels": {"app.kubernetes.io/managed-by": "keda-operator"},
    }}));
    lab.api.create(&kedas).await?;
    let said = ["HPA keda-hpa-queue", "KEDA wakes it"];
    explained(&lab, "scaledobject/queue", &said, &["duplicate-hpa", "scaled-to-zero"]).await?;
    refusals_agree(&lab).await
}

/// `invalid-hpa` is found in a file exactly where the API server refuses it.
async fn refusals_agree(lab: &Lab) -> Result<()> {
    let metric = |kind: &str, field: &str, source: Value| {
        let metric = json!({"type": kind, field: source});
        json!({"metrics": [metric]})
    };
    let cpu =
        |target: Value| metric("Resource", "resource", json!({"name": "cpu", "target": target}));
    let outside = |target: Value| {
        metric("External", "external", json!({"metric": {"name": "q"}, "target": target}))
    };
    let down = |rules: Value| json!({"behavior": {"scaleDown": rules}});
    let policy = |kind, value, period| {
        down(json!({"policies": [{"type": kind, "value": value, "periodSeconds": period}]}))
    };
    let half = json!({"type": "Utilization", "averageUtilization": 50});
    let specs = [
        json!({}),
        json!({"minReplicas": 5}),
        json!({"minReplicas": 6}),
        json!({"minReplicas": 0}),
        json!({"minReplicas": null, "maxReplicas": 0}),
        json!({"maxReplicas": null}),
        json!({"minReplica": 2}),
        json!({"targetCPUUtilizationPercentage": 50}),
        json!({"scaleTargetRef": {"name": null}}),
        json!({"metrics": []}),
        metric("resource", "resource", json!({"name": "cpu", "target": half})),
        metric("Resource", "pods", json!({"metric": {"name": "q"}, "target": half})),
        metric("ContainerResource", "containerResource", json!({"name": "cpu", "target": half})),
        metric(
            "Pods",
            "pods",
            json!({"metric": {"name": "q"}, "target": {"type": "Value", "value": 1}}),
        ),
        cpu(json!({"averageUtilization": 50})),
        cpu(json!({"type": "Utilization", "averageUtilization": 0})),
        cpu(json!({"type": "Utilization", "averageValue": "1"})),
        cpu(half.with(json!({"averageValue": "1"}))),
        outside(json!({"type": "Value", "value": "0"})),
        outside(json!({"type": "Value", "value": "1", "averageValue": "1"})),
        outside(json!({"type": "AverageValue", "averageValue": "1m"})),
        down(json!({"stabilizationWindowSeconds": 3600})),
        down(json!({"stabilizationWindowSeconds": 3601})),
        down(json!({"selectPolicy": "max"})),
        down(json!({"policies": []})),
        policy("Pods", 1, 1800),
        policy("Pods", 1, 1801),
        policy("Percent", 0, 60),
        policy("pods", 1, 60),
    ];
    let named =
        |(number, spec)| hpa(&format!("n{number}"), &deployment("web", 1), 1, 5).with_spec(spec);
    let hpas: Vec<_> = specs.into_iter().enumerate().map(named).collect();
    let file = lab.file("hpas.json", json!(hpas).to_string())?;
    let findings = lab.hpa_guard(&format!("doctor -o json -f {file}")).await?.json()?;
    let mut refused = 0;
    for hpa in &hpas {
        let reply = lab.api.apply(hpa, "lab&dryRun=All").await?;
        let object = format!("hpa/{}", text(hpa, "/metadata/name"));
        let is_found = |one: &Value| one["code"] == "invalid-hpa" && one["object"] == object;
        let is_invalid = items(&findings, "").iter().any(is_found);
        assert_eq!(is_invalid, reply.status >= 400, "{}: {}", hpa["spec"], reply.body["message"]);
        refused += usize::from(is_invalid);
    }
    assert!((15..hpas.len() - 5).contains(&refused), "{refused}");
    Ok(())
}
