use anyhow::{Result, ensure};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use lab::objects::{Edit, cluster_scoped, hpa, items, text, utilization};
use lab::{Lab, Load, Options, eventually};
pub use lab::{assert_has, column};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_hpa-guard");
pub const REVIEW: &str = include_str!("../../examples/review.json");
/// Terraform gets no note, so its held count is only ever reported.
pub const AS_TERRAFORM: &str = "?fieldManager=HashiCorp";
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn options() -> Options {
    Options::new(BINARY)
}

/// A lab with the guard installed.
pub async fn guarded(flags: &str) -> Result<Lab> {
    let lab = Lab::start(options()).await?;
    lab.install(flags).await?;
    Ok(lab)
}

pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

/// Has the real controller take an existing workload to 3, by an HPA of 1..10.
pub async fn scale_to_three(lab: &Lab, workload: &Value) -> Result<Value> {
    let hpa = hpa(name(workload), workload, 1, 10);
    lab.metrics.set(name(workload), Load::Cpu(150));
    lab.api.create(&hpa).await?;
    settle_at(lab, workload, &hpa, 3).await?;
    Ok(hpa)
}

pub async fn settle_at(lab: &Lab, workload: &Value, hpa: &Value, count: i64) -> Result<()> {
    eventually("the HPA rests", async || {
        let (ours, theirs) = (
            lab.api.read(hpa).await?["status"].take(),
            lab.api.read(workload).await?["status"].take(),
        );
        ensure!(
            [&ours["currentReplicas"], &ours["desiredReplicas"], &theirs["readyReplicas"]]
                == [count; 3],
            "{ours} {theirs}"
        );
        Ok(true)
    })
    .await?;
    lab.api.reports(hpa, "ValidMetricFound").await?;
    lab.guard().catch_up().await
}

/// An HPA of 2..6 that sees its metric and is content with any count.
pub fn content_hpa(workload: &Value) -> Value {
    // With no `behavior`, the controller takes a lowered count back up to its recent highest.
    let spec = json!({"metrics": [utilization("memory", 65)], "behavior": {}});
    hpa(name(workload), workload, 2, 6).with_spec(spec)
}

/// Creates the workload, and an HPA that leaves its count alone.
pub async fn at_rest(lab: &Lab, workload: &Value, hpa: &Value) -> Result<()> {
    lab.metrics.set(name(workload), Load::Cpu(0));
    let count = lab.api.create(workload).await?.count();
    lab.api.create(hpa).await?;
    settle_at(lab, workload, hpa, count).await
}

pub async fn annotate(
    lab: &Lab,
    hpa: &Value,
    key: &str,
    value: Option<&str>,
) -> Result<Vec<String>> {
    let change = json!({"metadata": {"annotations": {format!("hpa-guard.io/{key}"): value}}});
    let warnings = lab.api.merge(hpa, "", &change).await?.ok()?.warnings;
    lab.guard().catch_up().await?;
    Ok(warnings)
}

/// The managers that own `.spec.replicas`.
pub fn owners(object: &Value) -> Vec<&str> {
    let entries = items(object, "/metadata/managedFields").iter();
    entries
        .filter(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_object())
        .map(|entry| text(entry, "/manager"))
        .collect()
}

/// Answers each update of a Deployment that meets the condition with this patch. Webhooks run in
/// the order of their names.
pub async fn later_webhook(lab: &Lab, name: &str, condition: &str, patch: Value) -> Result<()> {
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let answer = async move |Json(review): Json<Value>| {
        let uid = &review["request"]["uid"];
        let response =
            json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(review.with(json!({"request": null, "response": response})))
    };
    let (listener, authority) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await?, &lab.control_plane.authority);
    let url = format!("https://localhost:{}/", listener.local_addr()?.port());
    let acceptor = authority.issue("localhost")?.acceptor()?;
    tokio::spawn(lab::network::serve_https(listener, acceptor, Router::new().fallback(answer)));
    let webhook = json!({
        "name": format!("{name}.example.com"),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority.pem())},
        "matchConditions": [{"name": "chosen", "expression": condition}],
        "rules": [{
            "operations": ["UPDATE"],
            "apiGroups": ["apps"],
            "apiVersions": ["v1"],
            "resources": ["deployments"],
        }],
    });
    let kind = "MutatingWebhookConfiguration";
    let configuration = cluster_scoped("admissionregistration.k8s.io/v1", kind, name);
    lab.api.create(&configuration.with(json!({"webhooks": [webhook]}))).await.map(drop)
}
