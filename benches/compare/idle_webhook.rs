//! The floor: the guard's own stack, reading a review and allowing it unparsed.

use std::net::SocketAddr;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use lab::pki::Identity;
use serde_json::json;

/// Relative to the lab's folder, in which this runs.
pub const CAPTURED: &str = "captured.json";
pub const CERTIFICATE: &str = "idle.crt";
pub const KEY: &str = "idle.key";
const NOTE_BYTES: usize = 200;

pub async fn serve(address: SocketAddr) -> Result<()> {
    let identity = Identity {
        certificate: std::fs::read_to_string(CERTIFICATE)?,
        key: std::fs::read_to_string(KEY)?,
    };
    let capture = async |review: Bytes| {
        std::fs::write(CAPTURED, &review)
            .map(|()| allow(&review, ""))
            .map_err(|error| error.to_string())
    };
    // These show what the API server spends on a patch, whoever computes it.
    let patching = |operations: &[&str]| {
        let patch = BASE64_STANDARD.encode(format!("[{}]", operations.join(",")));
        let more = format!(r#","patchType":"JSONPatch","patch":"{patch}""#);
        post(async move |review: Bytes| allow(&review, &more))
    };
    let count = r#"{"op":"add","path":"/spec/replicas","value":3}"#;
    let owner = r#"{"op":"remove","path":"/metadata/managedFields/0/fieldsV1/f:spec/f:replicas"}"#;
    let note = json!({
        "op": "add",
        "path": "/metadata/annotations/hpa-guard.io~1held",
        "value": "x".repeat(NOTE_BYTES),
    })
    .to_string();
    let router = Router::new()
        .route("/idle", post(async |review: Bytes| allow(&review, "")))
        .route("/fixed-count", patching(&[count]))
        .route("/fixed-patch", patching(&[count, &note, owner]))
        .route("/capture", post(capture));
    let listener = tokio::net::TcpListener::bind(address).await?;
    lab::network::serve_https(
        listener,
        identity.acceptor()?,
        router.layer(DefaultBodyLimit::disable()),
    )
    .await
}

fn allow(review: &[u8], more: &str) -> impl IntoResponse + use<> {
    // The API server writes the request's uid first.
    let start = String::from_utf8_lossy(&review[..review.len().min(160)]);
    let uid = start
        .split("\"uid\":\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next())
        .unwrap_or_default();
    let response = format!(r#"{{"uid":"{uid}","allowed":true{more}}}"#);
    let answer = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{response}}}"#
    );
    ([(CONTENT_TYPE, "application/json")], answer)
}
