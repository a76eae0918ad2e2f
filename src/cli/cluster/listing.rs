//! Lists objects page by page, for a user who is waiting.

use anyhow::Result;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api;
use crate::cli::objects::pods::{Pod, PodMetadata};

/// Told how many of what have been read so far.
pub type Progress<'a> = &'a dyn Fn(&str, usize);

/// Hands over each item, and tells `progress` after each page how many `things` have been read.
pub async fn each<K: Resource + Clone>(
    objects: &Api<K>,
    params: ListParams,
    (progress, things): (Progress<'_>, &str),
    mut take: impl FnMut(&RawValue) -> Result<()>,
) -> Result<()> {
    let mut seen = 0;
    let listed = api::for_each(objects, params, |item| {
        seen += 1;
        if seen % api::PAGE_SIZE as usize == 0 {
            progress(things, seen);
        }
        take(item)
    });
    listed.await.map(drop)
}

/// An object's namespace and name.
pub fn identity(object: &Value) -> [&str; 2] {
    ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default())
}

/// The name, namespace, labels and owners of each object.
pub async fn metadata(
    objects: &Api<DynamicObject>,
    params: ListParams,
) -> Result<Vec<PodMetadata>> {
    #[derive(Deserialize)]
    struct Object {
        metadata: PodMetadata,
    }

    let listed: Vec<Object> = api::list_as(objects, params).await?;
    Ok(listed.into_iter().map(|one| one.metadata).collect())
}

/// The pods of a namespace that a `/scale`'s selector matches.
pub async fn pods(client: &Client, namespace: &str, selector: &str) -> Result<Vec<Pod>> {
    let pods = api::scoped::<k8s_openapi::api::core::v1::Pod>(client, Some(namespace));
    api::list_as(&pods, ListParams::default().labels(selector)).await
}
