//! Finds the resource behind an autoscaler's target.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, GroupVersionKind};
use kube::{Api, Client};

use crate::api;
use crate::cli::objects::workload::ScalePaths;
use crate::model::{Kind, ObjectRef, may_be_custom};

/// The resource, if it has a scale subresource. A built-in kind costs no request.
pub async fn scalable(client: &Client, reference: &ObjectRef) -> Result<Option<ApiResource>> {
    if let Some(kind) = Kind::built_in_named_by(reference) {
        let gvk = GroupVersionKind::gvk(&kind.group, "v1", &kind.name);
        return Ok(Some(ApiResource::from_gvk_with_plural(&gvk, &kind.resource)));
    }
    let resolved = api::resolve(client, reference).await?;
    Ok(resolved.filter(|(_, is_scalable)| *is_scalable).map(|(resource, _)| resource))
}

/// Few users may read CRDs, and nearly all kinds use the usual paths.
pub async fn scale_paths(client: &Client, resource: &ApiResource) -> ScalePaths {
    let defined = async {
        let name = may_be_custom(&resource.group)
            .then(|| [&*resource.plural, &resource.group].join("."))?;
        let definition =
            Api::<CustomResourceDefinition>::all(client.clone()).get(&name).await.ok()?;
        let version =
            definition.spec.versions.into_iter().find(|one| one.name == resource.version)?;
        let scale = version.subresources?.scale?;
        Some(ScalePaths { replicas: scale.spec_replicas_path, selector: scale.label_selector_path })
    };
    defined.await.unwrap_or_default()
}

/// The fields that lead to a kind's count.
pub async fn count_path(client: &Client, resource: &ApiResource) -> Vec<String> {
    scale_paths(client, resource).await.replicas.split('.').skip(1).map(String::from).collect()
}
