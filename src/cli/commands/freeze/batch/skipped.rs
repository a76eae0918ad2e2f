//! The workloads that a selection takes in, but that have no autoscaler to carry a freeze.

use std::collections::HashSet;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::Client;
use kube::api::{ApiResource, ListParams};

use crate::api;
use crate::cli::cluster::autoscaled::Autoscaled;
use crate::cli::cluster::listing;
use crate::cli::objects::pods::PodMetadata;
use crate::model::WorkloadRef;

/// Looks at Deployments, StatefulSets, and every other kind that is autoscaled here.
pub async fn find(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
    autoscaled: &Autoscaled,
) -> Result<Vec<WorkloadRef>> {
    let usual = [ApiResource::erase::<Deployment>(&()), ApiResource::erase::<StatefulSet>(&())];
    let mut resources = autoscaled.resources();
    resources.extend(&usual);
    let taken: HashSet<_> = autoscaled.workloads.iter().map(|one| &one.workload).collect();
    let mut skipped = Vec::new();
    for resource in resources {
        let listed = listing::metadata(&api::dynamic(client, resource, namespace), params.clone())
            .await
            .with_context(|| format!("cannot tell which {} are skipped", resource.plural))?;
        let is_a_revision = |metadata: &PodMetadata| {
            matches!(resource.kind.as_str(), "ReplicaSet" | "ReplicationController")
                && metadata.owner_references.iter().any(|owner| owner.controller)
        };
        let workloads = listed.iter().filter(|one| !is_a_revision(one));
        let workloads = workloads.map(|one| {
            WorkloadRef::new(&one.namespace, &resource.group, &resource.kind, &one.name)
        });
        skipped.extend(workloads.filter(|workload| !taken.contains(workload)));
    }
    skipped.sort();
    Ok(skipped)
}
