//! Finds the metrics APIs as the HPA controller does.

use anyhow::{Context, Result};
use kube::Client;
use serde_json::Value;

use crate::api;

/// The root of a metrics API, in the version that the controller reads. The cluster's preference
/// counts only among those that the controller knows.
pub async fn root(client: &Client, group: &str) -> Result<String> {
    let found: Value =
        api::get(client, &format!("/apis/{group}")).await.map_err(
            |error| match api::status_code(&error) {
                Some(404) => anyhow::anyhow!("no APIService provides {group}"),
                _ => error,
            },
        )?;
    let known: &[&str] =
        if group == "custom.metrics.k8s.io" { &["v1beta2", "v1beta1"] } else { &["v1beta1"] };
    let version = std::iter::once(&found["preferredVersion"])
        .chain(found["versions"].as_array().into_iter().flatten())
        .filter_map(|served| served["version"].as_str())
        .find(|version| known.contains(version))
        .with_context(|| {
            let known = known.join(" or ");
            format!("no APIService provides {group} as {known}, which the HPA controller reads")
        })?;
    Ok(format!("/apis/{group}/{version}"))
}

/// Fails if the API does not answer.
pub async fn check(client: &Client, group: &str) -> Result<()> {
    api::get::<Value>(client, &root(client, group).await?).await.map(drop)
}
