//! The answer to a review on any path but the secret one.
//!
//! It may come from the API server while a wiped path heals, so it must not fail the write.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
}

/// Has nothing but the body to go by, so it can tell nothing and change nothing.
pub fn allow(body: &[u8]) -> Result<Vec<u8>> {
    let Review { request } =
        serde_json::from_slice(body).context("the body is not an AdmissionReview")?;
    Ok(serde_json::to_vec(&json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, "allowed": true},
    }))?)
}
