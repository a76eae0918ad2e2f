//! The workloads that Flagger parks at 0 between releases.

use std::collections::HashSet;

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use serde::Deserialize;

use crate::api;
use crate::cli::cluster::autoscaled::Autoscaled;
use crate::cli::objects::parking::PRIMARY;
use crate::model::WorkloadRef;

const GROUP: &str = "flagger.app";

#[derive(Deserialize)]
struct Canary {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    target_ref: Target,
}

#[derive(Deserialize)]
struct Target {
    kind: Option<String>,
    name: String,
}

/// The target of each Canary. For a user who may not list those, the autoscalers that Flagger
/// made for the primaries say the same.
pub async fn targets(
    client: &Client,
    namespace: Option<&str>,
    all: &Autoscaled,
) -> HashSet<WorkloadRef> {
    let deployment =
        |namespace: &str, name| WorkloadRef::new(namespace, "apps", "Deployment", name);
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta1", "Canary"));
    let api = api::dynamic(client, &resource, namespace);
    let canaries: Vec<Canary> = api::list_as(&api, ListParams::default()).await.unwrap_or_default();
    // Flagger takes any other kind for a Deployment.
    let listed = (canaries.iter())
        .filter(|it| !matches!(it.spec.target_ref.kind.as_deref(), Some("DaemonSet" | "Service")))
        .map(|it| deployment(&it.metadata.namespace, &it.spec.target_ref.name));
    let primaries = all.workloads.iter().filter(|one| {
        one.stored.iter().filter_map(|it| it.owner.as_ref()).any(|owner| owner.group() == GROUP)
    });
    let inferred = primaries.filter_map(|primary| {
        let WorkloadRef { namespace, name, .. } = &primary.workload;
        Some(deployment(namespace, name.strip_suffix(PRIMARY)?))
    });
    listed.chain(inferred).collect()
}
