//! What every part that talks to the API server shares.

mod list;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use kube::api::DynamicObject;
use kube::discovery::{self, ApiResource};
use kube::error::DiscoveryError;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

pub use self::list::{PAGE_SIZE, for_each, list_as};
use crate::model::ObjectRef;

/// Hex digits follow it. They are the guard's only proof that a review is the API server's.
pub const SECRET_PATH_START: &str = "/mutate/";

/// A kind's objects in one namespace, or in all.
pub fn scoped<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// The API of a kind that is known only at run time, in one namespace or in all.
pub fn dynamic(
    client: &Client,
    resource: &ApiResource,
    namespace: Option<&str>,
) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

pub fn scaled_objects(client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let kind = kube::core::GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledObject");
    dynamic(client, &ApiResource::from_gvk(&kind), namespace)
}

/// The resource that a reference leads the HPA controller to, and whether it can be scaled.
pub async fn resolve(
    client: &Client,
    reference: &ObjectRef,
) -> Result<Option<(ApiResource, bool)>> {
    let group = match discovery::group(client, reference.group()).await {
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => return Ok(None),
        found => found?,
    };
    let mut resources =
        group.recommended_resources().into_iter().chain(group.resources_by_stability());
    let found =
        resources.find(|(resource, _)| reference.resolves_to(&resource.group, &resource.kind));
    Ok(found.map(|(resource, abilities)| {
        let mut subresources = abilities.subresources.iter();
        (resource, subresources.any(|(subresource, _)| subresource.plural == "scale"))
    }))
}

/// The warnings in the answer to a request, which kube's calls drop, and its body or its error.
/// Warnings come even with a refusal.
pub async fn warnings_of(
    client: &Client,
    request: hyper::Request<Vec<u8>>,
) -> Result<(Vec<String>, Result<String, kube::Error>)> {
    let (response, body) = client.send(request.map(Into::into)).await?.into_parts();
    let headers = response.headers.get_all(hyper::header::WARNING).iter();
    let warnings = headers.filter_map(|warning| warning.to_str().ok()).map(String::from).collect();
    let body = body.collect_bytes().await?;
    if response.status.is_success() {
        return Ok((warnings, Ok(String::from_utf8(body.into())?)));
    }
    Ok((warnings, Err(kube::Error::Api(serde_json::from_slice(&body)?))))
}

/// For the metrics APIs, whose paths are not those of resources.
pub async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T> {
    Ok(client.request(hyper::Request::get(path).body(Vec::new())?).await?)
}

/// The HTTP status with which the API server turned a request down.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// An error and its causes on one line, with the API server's own words for a refusal.
pub fn describe(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let refusal = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.message.trim().to_owned()),
            _ => None,
        };
        let is_last = refusal.is_some();
        let words = refusal.unwrap_or_else(|| cause.to_string());
        // Many errors already quote their cause.
        if !line.contains(&words) {
            line = if line.is_empty() { words } else { format!("{line}: {words}") };
        }
        if is_last {
            break;
        }
    }
    crate::text::plain(&without_secret_path(&line)).into_owned()
}

/// The API server quotes the URL of a webhook that it failed to call.
fn without_secret_path(line: &str) -> String {
    let mut parts = line.split(SECRET_PATH_START);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |line, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        [&line, SECRET_PATH_START, "...", rest].concat()
    })
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_failed_call_of_the_webhook_is_described_without_the_secret_path() {
        let said = |digits| {
            let url = format!("https://hpa-guard.hpa-guard.svc:10250/mutate/{digits}?timeout=2s");
            format!("failed to call webhook: Post \"{url}\": EOF; again Post \"{url}\": EOF")
        };
        let status = Status::failure(&said("0123456789abcdef0123456789abcdef"), "InternalError");
        assert_eq!(describe(&kube::Error::Api(status.boxed()).into()), said("..."));
    }
}
