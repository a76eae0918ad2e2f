//! Large reviews, sent straight to one replica.

use anyhow::{Result, ensure};
use axum::body::Bytes;
use futures::future::join_all;
use serde_json::Value;

pub const LARGEST_REVIEW_BYTES: usize = 16 << 20;
const REVIEW: &str = include_str!("../../../examples/review.json");
const SENDERS: usize = 200;

/// A client that trusts the guard as the API server would, and the URL of one replica.
pub type Target = (reqwest::Client, String);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// The API server repeats a call only if the answer has `Retry-After`.
    says_when: bool,
    pub body: String,
}

impl Answer {
    pub fn is_patched(&self) -> bool {
        let review = serde_json::from_str::<Value>(&self.body).unwrap_or_default();
        self.status == 200 && review["response"]["patch"].is_string()
    }
}

/// The example review, which asks for 1 replica of `web`, with another field in the spec.
pub fn review_with(value: &str) -> Bytes {
    REVIEW.replace("\"replicas\": 1", &format!("\"replicas\": 1, \"more\": {value}")).into()
}

pub fn review_of(bytes: usize) -> Bytes {
    review_with(&format!("\"{}\"", "x".repeat(bytes - review_with("\"\"").len())))
}

pub async fn post((client, url): &Target, body: impl Into<Bytes>) -> Result<Answer> {
    let response = client.post(url).body(body.into()).send().await?;
    let (status, says_when) =
        (response.status().as_u16(), response.headers().contains_key("retry-after"));
    Ok(Answer { status, says_when, body: response.text().await? })
}

/// Sends many at once, and returns how many were answered. Fails if none was.
pub async fn with_largest_reviews(target: &Target) -> Result<usize> {
    let largest = review_of(LARGEST_REVIEW_BYTES);
    let answers = join_all((0..SENDERS).map(|_| post(target, largest.clone()))).await;
    // Most are turned away, and a sender that is still sending may see only a reset.
    for answer in answers.iter().flatten() {
        ensure!(answer.is_patched() || (answer.status == 503 && answer.says_when), "{answer:?}");
    }
    let answered = answers.iter().flatten().filter(|answer| answer.is_patched()).count();
    ensure!(answered > 0, "no review of the flood was answered; the first got {:?}", answers[0]);
    ensure!(post(target, REVIEW).await?.is_patched(), "it no longer holds a count");
    Ok(answered)
}
