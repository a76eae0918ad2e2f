//! Whether a workload's pods have followed its count.

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use kube::Client;
use kube::api::ListParams;

use crate::api;
use crate::cli::cluster::scale::Scaler;
use crate::cli::commands::freeze::plan::PodCount;
use crate::cli::objects::pods::Pod;
use crate::model::WorkloadRef;

/// A workload's status leaves out the pods that are still shutting down, so this lists them.
pub async fn count(client: &Client, workload: &WorkloadRef, scaler: &Scaler) -> Result<PodCount> {
    let scale = scaler.read().await?;
    let Some(selector) = scale.selector else {
        let reported = scale.status_replicas.try_into()?;
        return Ok(PodCount { replicas: scale.replicas, ready: reported, others: 0 });
    };
    let pods = api::scoped::<core::Pod>(client, Some(&workload.namespace));
    let pods: Vec<Pod> = api::list_as(&pods, ListParams::default().labels(&selector)).await?;
    Ok(PodCount::of(workload, scale.replicas, &pods))
}
