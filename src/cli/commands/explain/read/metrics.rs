//! Asks the metrics APIs what the controller asks them.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use kube::core::Selector;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::api;
use crate::cli::cluster::metrics_api::root;
use crate::cli::commands::explain::arithmetic::proposal::Reading;
use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::{Metric, MetricSource};
use crate::cli::objects::pods::{Amounts, PodMetadata, Sample};

#[derive(Deserialize)]
struct MetricList<T> {
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: PodMetadata,
    timestamp: Timestamp,
    window: SignedDuration,
    containers: Option<Vec<ContainerMetrics>>,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: String,
    usage: Amounts,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetricValue {
    #[serde(default)]
    described_object: PodMetadata,
    value: Quantity,
}

pub async fn read(
    client: &Client,
    namespace: &str,
    pod_selector: &str,
    metric: &Metric,
    minor_version: Option<u32>,
) -> Result<Reading> {
    let base = format!("{}/namespaces/{namespace}", root(client, metric.source.api_group()).await?);
    let own_selector = metric
        .selector
        .clone()
        .map(Selector::try_from)
        .transpose()?
        .unwrap_or_default()
        .to_string();
    let url = |path: String, query: &[(&str, &str)]| {
        let query: Vec<_> = query.iter().filter(|(_, selector)| !selector.is_empty()).collect();
        serde_urlencoded::to_string(query).map(|query| format!("{base}/{path}?{query}"))
    };
    let encode = |name: &str| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
    let name = encode(&metric.name);
    let total = |values: Vec<MetricValue>| {
        Reading::Total(Quantity(
            values.iter().fold(0, |sum, item| item.value.0.saturating_add(sum)),
        ))
    };

    Ok(match &metric.source {
        MetricSource::Resource { container } => {
            let pods =
                items(client, &url("pods".to_owned(), &[("labelSelector", pod_selector)])?).await?;
            // Before 1.33, one sample without the container failed the whole metric.
            let is_strict = minor_version.is_some_and(|minor| minor < 33);
            Reading::PerPod(resource_samples(pods, &metric.name, container.as_deref(), is_strict)?)
        }
        MetricSource::Pods => {
            let query = [("labelSelector", pod_selector), ("metricLabelSelector", &own_selector)];
            let values: Vec<MetricValue> =
                items(client, &url(format!("pods/*/{name}"), &query)?).await?;
            // The time and the window matter for CPU alone.
            let sample =
                |value| Sample { value, taken: Timestamp::MAX, window: SignedDuration::ZERO };
            Reading::PerPod(
                values
                    .into_iter()
                    .map(|item| (item.described_object.name, sample(item.value)))
                    .collect(),
            )
        }
        MetricSource::Object(object) => {
            let path = if object.resolves_to("", "Namespace") {
                format!("metrics/{name}")
            } else {
                let (resource, _) = api::resolve(client, object)
                    .await?
                    .with_context(|| format!("there is no kind {}", object.kind))?;
                format!(
                    "{}/{}/{name}",
                    [resource.plural, resource.group].join(".").trim_end_matches('.'),
                    object.name
                )
            };
            total(items(client, &url(path, &[("metricLabelSelector", &own_selector)])?).await?)
        }
        MetricSource::External => {
            // The controller's client takes the name for a resource's, and so lower-cases it.
            let path = encode(&metric.name.to_lowercase());
            total(items(client, &url(path, &[("labelSelector", &own_selector)])?).await?)
        }
    })
}

async fn items<T: serde::de::DeserializeOwned>(client: &Client, url: &str) -> Result<Vec<T>> {
    let items = api::get::<MetricList<T>>(client, url).await?.items.unwrap_or_default();
    ensure!(!items.is_empty(), "the metrics API has no sample");
    Ok(items)
}

/// A pod in which any container lacks the resource has no sample.
fn resource_samples(
    pods: Vec<PodMetrics>,
    resource: &str,
    only: Option<&str>,
    is_strict: bool,
) -> Result<HashMap<String, Sample>> {
    let mut samples = HashMap::new();
    for PodMetrics { metadata, timestamp, window, containers } in pods {
        let containers = containers
            .iter()
            .flatten()
            .filter(|container| only.is_none_or(|name| name == container.name));
        let usages: Vec<_> = containers.map(|container| container.usage.get(resource)).collect();
        if let (Some(container), true) = (only, is_strict && usages.is_empty()) {
            anyhow::bail!("the sample of pod {} has no container {container}", metadata.name);
        }
        let sum =
            usages.iter().try_fold(0, |sum: i64, usage| Some(sum.saturating_add((*usage)?.0)));
        if let Some(sum) = sum.filter(|_| !usages.is_empty()) {
            samples
                .insert(metadata.name, Sample { value: Quantity(sum), taken: timestamp, window });
        }
    }
    Ok(samples)
}
