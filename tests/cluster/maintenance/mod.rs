//! `freeze` and `unfreeze`, for many workloads and for unusual ones.

mod incident;
mod kept_true;
mod many;

use anyhow::{Result, ensure};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use lab::objects::{Edit, deployment, hpa, named, text};
use lab::{Api, Lab, Options, eventually};
use serde_json::{Value, json};

use crate::support::{annotate, assert_has, at_rest, content_hpa, guarded, name, options};

/// With no HPA controller, so that only the commands and the guard move a count.
fn quiet() -> Options {
    Options { controllers: "deployment,replicaset", ..options() }
}

/// Creates the workload and an HPA of 1..10.
async fn autoscaled(lab: &Lab, workload: &Value) -> Result<Value> {
    let hpa = hpa(name(workload), workload, 1, 10);
    lab.api.create(workload).await?;
    lab.api.create(&hpa).await?;
    Ok(hpa)
}

async fn run(lab: &Lab, arguments: &str) -> Result<String> {
    Ok(lab.hpa_guard(arguments).await?.ok()?.stdout)
}

async fn mark(lab: &Lab, autoscaler: &Value, key: &str) -> Result<Value> {
    let mut stored = lab.api.read(autoscaler).await?;
    Ok(stored["metadata"]["annotations"][format!("hpa-guard.io/frozen-{key}")].take())
}

async fn is_unmarked(lab: &Lab, autoscaler: &Value) -> Result<bool> {
    Ok(lab.api.read(autoscaler).await?["metadata"]["annotations"].is_null())
}

fn labelled(object: &Value, labels: &Value) -> Value {
    object.with(json!({"metadata": {"labels": labels}}))
}

#[tokio::test]
async fn many_are_frozen_together_and_each_returns_to_where_it_was() -> Result<()> {
    let lab = Lab::start(quiet()).await?;
    lab.install("").await?;
    let team = json!({"team": "a"});
    let web = labelled(&deployment("web", 5), &team);
    let db = labelled(&deployment("db", 2), &json!({"tier": "db"}));
    let stopped = deployment("stopped", 0);
    let (web_hpa, db_hpa) = (autoscaled(&lab, &web).await?, autoscaled(&lab, &db).await?);
    let stopped_hpa = autoscaled(&lab, &stopped).await?;
    lab.api.merge(&stopped_hpa, "", &labelled(&json!({}), &team)).await?.ok()?;
    let counts = async || {
        anyhow::Ok([
            lab.api.count(&web).await?,
            lab.api.count(&db).await?,
            lab.api.count(&stopped).await?,
        ])
    };

    let rehearsed = run(&lab, "freeze -l 'tier!=db' --replicas 0 --dry-run").await?;
    assert_has(&rehearsed, &["Deployment/web would be frozen at 0", "stopped", "(dry run)"]);
    assert_eq!(rehearsed.lines().count(), 2, "{rehearsed}");
    assert!(is_unmarked(&lab, &web_hpa).await?);
    assert_has(lab.hpa_guard("freeze -l team=b").await?.failure()?, &["no autoscaled workload"]);

    let frozen = lab.hpa_guard("freeze -l team=a --replicas 0 --for 2h --reason 'db move'").await?;
    let warned = "stopped stays at 0 when the freeze runs out, since nothing shows that it ran";
    assert_has(frozen.ok()?.stderr, &["2 of 2 done, 0 failed", warned]);
    assert_eq!(counts().await?, [0, 2, 0]);
    let until = mark(&lab, &web_hpa, "until").await?;

    // One bad name stops none of the others, and a workload named twice is frozen once.
    let partly = lab.hpa_guard("freeze deploy/web deploy/typo hpa/web deploy/db").await?;
    assert_eq!((partly.status, partly.stdout.lines().count()), (Some(2), 2), "{partly:?}");
    assert_has(&partly.stdout, &[text(&until, ""), "db is frozen at 2 until you unfreeze it"]);
    assert_has(&partly.stderr, &["targets deploy/typo", "2 of 3 done, 1 failed"]);
    assert_eq!(mark(&lab, &web_hpa, "until").await?, until);
    assert_eq!(mark(&lab, &web_hpa, "reason").await?, "db move");
    assert_has(lab.kubectl("scale deploy/db --replicas=3").await?.failure()?, &["is frozen"]);
    run(&lab, "freeze deploy/web --until 2999-01-01T19:00:00+01:00").await?;
    assert_eq!(mark(&lab, &web_hpa, "until").await?, "2999-01-01T18:00:00Z");
    run(&lab, "freeze deploy/web --until never").await?;
    assert_eq!(mark(&lab, &web_hpa, "until").await?, Value::Null);

    assert_has(
        run(&lab, "unfreeze --all --dry-run").await?,
        &["would be unfrozen and scaled to 5"],
    );
    assert_eq!((counts().await?, is_unmarked(&lab, &web_hpa).await?), ([0, 2, 0], false));
    assert_has(
        run(&lab, "unfreeze --all").await?,
        &[
            "web is unfrozen and scaled to 5",
            "db is unfrozen at 2",
            "stopped is unfrozen and left at 0",
        ],
    );
    assert_eq!(counts().await?, [5, 2, 0]);
    assert!(is_unmarked(&lab, &web_hpa).await? && is_unmarked(&lab, &db_hpa).await?);

    // A freeze that is made by annotating has its count from before only in the records.
    for hpa in [&web_hpa, &stopped_hpa] {
        annotate(&lab, hpa, "frozen-replicas", Some("0")).await?;
    }
    lab.api.reaches(&web, 0).await?;
    let both = "unfreeze deploy/web deploy/stopped";
    let knows = async || Ok(run(&lab, &format!("{both} --dry-run")).await?.contains("scaled to 5"));
    eventually("the fall to 0 is recorded", knows).await?;
    run(&lab, both).await?;
    assert_eq!(counts().await?, [5, 2, 0]);
    Ok(())
}

#[tokio::test]
async fn a_freeze_that_reports_success_holds_and_one_that_fails_leaves_nothing() -> Result<()> {
    let lab = Lab::start(quiet()).await?;
    lab.install("").await?;
    let web = deployment("web", 5);
    let hpa = autoscaled(&lab, &web).await?;
    for _ in 0..8 {
        let (first, second) = tokio::try_join!(
            lab.hpa_guard("freeze deploy/web --replicas 2"),
            lab.hpa_guard("freeze deploy/web --replicas 7")
        )?;
        let mut reported = Vec::new();
        for (count, output) in [(2, first), (7, second)] {
            match output.status {
                Some(0) => reported.push(count),
                _ => assert_has(output.stderr, &["someone else changed its freeze"]),
            }
        }
        // Both succeed if one has ended before the other begins, and then the later holds.
        let held: i64 = text(&mark(&lab, &hpa, "replicas").await?, "").parse()?;
        assert!(reported.contains(&held), "{held} holds, of {reported:?}");
        lab.api.reaches(&web, held).await?;
        assert_has(lab.kubectl("scale deploy/web --replicas=4").await?.failure()?, &["is frozen"]);
        run(&lab, "unfreeze deploy/web").await?;
        // Or the next round may take this round's freeze for its own.
        lab.guard().catch_up().await?;
    }

    // The guard would apply the annotation, so a user who may not scale must not get to write it.
    let before = lab.api.count(&web).await?;
    lab.kubectl("create role hpas --verb=list,patch --resource=hpa").await?.ok()?;
    lab.kubectl("create rolebinding hpas --role=hpas --user=ana").await?.ok()?;
    let is_refused = async || {
        let refused = lab.hpa_guard("freeze deploy/web --replicas 0 --as ana").await?.failure()?;
        Ok(refused.contains("is left as it was") && refused.contains("deployments/scale"))
    };
    eventually("only the right to scale is missing", is_refused).await?;
    assert_eq!((lab.api.count(&web).await?, is_unmarked(&lab, &hpa).await?), (before, true));
    lab.kubectl("create role scale --verb=get,patch --resource=deployments/scale").await?.ok()?;
    lab.kubectl("create rolebinding scale --role=scale --user=ana").await?.ok()?;
    let freezes = async || run(&lab, "freeze deploy/web --replicas 3 --as ana").await.map(|_| true);
    eventually("the rights in the manual are enough", freezes).await?;

    // A freeze that a policy does not let take hold gives way to the one before it.
    forbid_scaling_to(&lab, &web, 9).await?;
    let earlier = lab.api.read(&hpa).await?["metadata"]["annotations"].take();
    let refused = lab.hpa_guard("freeze deploy/web --replicas 9").await?.failure()?;
    assert_has(refused, &["is left as it was", "not that many"]);
    assert_eq!(lab.api.read(&hpa).await?["metadata"]["annotations"], earlier);
    assert_eq!(lab.api.count(&web).await?, 3);
    Ok(())
}

async fn forbid_scaling_to(lab: &Lab, frozen: &Value, count: i64) -> Result<()> {
    let object =
        |kind| lab::objects::cluster_scoped("admissionregistration.k8s.io/v1", kind, "cap");
    let rule = json!({
        "operations": ["UPDATE"],
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "resources": ["deployments/scale"],
    });
    let expression = format!("object.spec.?replicas.orValue(0) != {count}");
    let policy = object("ValidatingAdmissionPolicy").with_spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": expression, "message": "not that many"}],
    }));
    let binding = object("ValidatingAdmissionPolicyBinding")
        .with_spec(json!({"policyName": "cap", "validationActions": ["Deny"]}));
    let free = frozen.with(json!({"metadata": {"name": "free"}}));
    lab.api.create_all([policy, binding, free.clone()]).await?;
    let denies = async || Ok(lab.api.ask(&free, "/scale?dryRun=All", count).await?.ok().is_err());
    eventually("the policy holds", denies).await.map(drop)
}

#[tokio::test]
async fn a_freeze_by_the_first_release_is_woken_only_if_it_stopped_the_workload() -> Result<()> {
    let lab = guarded("--set followUp.enabled=false").await?;
    let (web, stopped) = (deployment("web", 4), deployment("stopped", 0));
    lab.api.create_all([stopped.clone(), content_hpa(&stopped)]).await?;
    lab.api.reports(&content_hpa(&stopped), "ScalingDisabled").await?;
    // The times that tell the two apart are in whole seconds.
    let second = jiff::Timestamp::now().as_second();
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    eventually("a second has passed", async || Ok(jiff::Timestamp::now().as_second() > second))
        .await?;

    let freeze = json!({}).with_annotation("hpa-guard.io/frozen-replicas", "0");
    for workload in [&web, &stopped] {
        let hpa = content_hpa(workload);
        lab.api.merge(&hpa, "?fieldManager=hpa-guard-freeze", &freeze).await?.ok()?;
        lab.guard().catch_up().await?;
        lab.api.ask(workload, "/scale?fieldManager=hpa-guard-freeze", 0).await?.ok()?;
        lab.api.reports(&hpa, "ScalingDisabled").await?;
    }
    let unfrozen = run(&lab, "unfreeze deploy/web deploy/stopped").await?;
    assert_has(unfrozen, &["web is unfrozen and scaled to 2"]);
    assert_eq!(lab.api.count(&stopped).await?, 0);
    Ok(())
}

/// Passes a request on, and answers with a Scale as OpenShift's API server gives it.
async fn as_openshift(api: Api, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, 1 << 20).await?;
    let content_type = parts.headers.get("content-type").and_then(|value| value.to_str().ok());
    let (path, body) = (parts.uri.to_string(), serde_json::from_slice(&body).unwrap_or_default());
    let mut reply = api.send(parts.method, &path, content_type.unwrap_or_default(), &body).await?;
    if reply.body["kind"] == "Scale" {
        let status = json!({"selector": {"app": "legacy"}, "targetSelector": "app=legacy"});
        reply.body = reply.body.with(json!({"apiVersion": "extensions/v1beta1", "status": status}));
    }
    let warnings = reply.warnings.into_iter().map(|warning| ("warning", warning));
    let status = axum::http::StatusCode::from_u16(reply.status)?;
    Ok((status, axum::response::AppendHeaders(warnings), axum::Json(reply.body)).into_response())
}

#[tokio::test]
async fn a_deployment_config_and_a_scaled_object_can_be_frozen() -> Result<()> {
    const KINDS: &str = r#"--set-json 'extraKinds=[{"group": "apps.openshift.io",
        "resource": "deploymentconfigs", "kind": "DeploymentConfig"}]'"#;
    let lab = Lab::start(quiet()).await?;
    let scale =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    lab.define("apps.openshift.io/v1", "DeploymentConfig", json!({"scale": scale})).await?;
    lab.define("keda.sh/v1alpha1", "ScaledObject", json!({})).await?;
    lab.install(&format!("{KINDS} --set followUp.enabled=false")).await?;

    let legacy = named("apps.openshift.io/v1", "DeploymentConfig", "legacy");
    autoscaled(&lab, &legacy.with_spec(json!({"replicas": 4}))).await?;
    let listener = tokio::net::TcpListener::bind((lab.control_plane.address.ip(), 0)).await?;
    let mut config: Value = serde_json::from_slice(&std::fs::read(lab.kubeconfig())?)?;
    config["clusters"][0]["cluster"] =
        json!({"server": format!("http://{}", listener.local_addr()?)});
    lab.file("openshift", config.to_string())?;
    let api = lab.api.clone();
    let relay = async move |request| as_openshift(api, request).await.unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future());
    for (command, said, count) in [
        ("freeze dc/legacy --replicas 0", "DeploymentConfig/legacy is frozen at 0", 0),
        ("unfreeze dc/legacy", "scaled to 4", 4),
        ("explain dc/legacy -o json", "\"currentReplicas\": 4", 4),
    ] {
        assert_has(run(&lab, &format!("{command} --kubeconfig openshift")).await?, &[said]);
        assert_eq!(lab.api.count(&legacy).await?, count);
    }

    let web = deployment("web", 3);
    let scaled = named("keda.sh/v1alpha1", "ScaledObject", "queue")
        .with_spec(json!({"scaleTargetRef": {"name": "web"}}));
    let by_keda = json!({"app.kubernetes.io/managed-by": "keda-operator"});
    let kedas = labelled(&hpa("keda-hpa-queue", &web, 1, 10), &by_keda);
    lab.api.create_all([web.clone(), scaled.clone(), kedas.clone()]).await?;
    assert_has(lab.hpa_guard("freeze deploy/web").await?.failure()?, &["KEDA wipes a freeze"]);
    assert!(is_unmarked(&lab, &scaled).await? && is_unmarked(&lab, &kedas).await?);

    lab.install(KINDS).await?;
    let freezes = async || {
        let said = run(&lab, "freeze so/queue --replicas 0").await?;
        ensure!(said.contains("Deployment/web is frozen at 0"), "{said}");
        Ok(true)
    };
    eventually("the guard reads ScaledObjects", freezes).await?;
    assert_eq!(mark(&lab, &scaled, "replicas").await?, "0");
    assert!(is_unmarked(&lab, &kedas).await?);
    // KEDA copies annotations to its HPA, and never removes them.
    annotate(&lab, &kedas, "frozen-replicas", Some("0")).await?;
    assert_has(run(&lab, "unfreeze deploy/web").await?, &["scaled to 3"]);
    assert!(is_unmarked(&lab, &scaled).await? && is_unmarked(&lab, &kedas).await?);

    lab.kubectl("annotate scaledobject queue autoscaling.keda.sh/paused=true").await?.ok()?;
    lab.api.delete(&kedas).await?;
    run(&lab, "freeze deploy/web").await?;
    assert_has(run(&lab, "unfreeze deploy/web").await?, &["at 3, and its ScaledObject is still"]);
    Ok(())
}
