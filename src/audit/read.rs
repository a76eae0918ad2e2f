//! Reads objects that a tenant can enlarge, in memory that does not grow with them.

use futures::AsyncReadExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::GetParams;
use kube::core::Request;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use super::failure::{Cause, Failure};
use super::words;
use crate::text;

/// More than any entry that the guard writes, even with every character escaped.
const MAX_SMALL_BYTES: usize = 32 << 10;
/// About twice a full ReplicaAudit.
const USUAL_OBJECT_BYTES: u64 = 128 << 10;

/// Larger objects are read one at a time.
static LARGE_OBJECT: Mutex<()> = Mutex::const_new(());

/// An update with these clears the `managedFields`, which would otherwise come back in its answer.
pub fn no_managed_fields() -> Vec<ManagedFieldsEntry> {
    vec![ManagedFieldsEntry::default()]
}

/// The part of an object that `T` keeps; none if there is no such object.
pub async fn object<T: DeserializeOwned, K: Resource + Clone>(
    api: &Api<K>,
    name: &str,
) -> Result<Option<T>, Failure> {
    // An autoscaler may give its target any name, kind and version, and kube escapes none.
    if !api.resource_url().split('/').chain([name]).all(text::is_path_segment) {
        return Err(Failure::because(Cause::Hopeless, format!("no object can be named {name}")));
    }
    let request = Request::new(api.resource_url()).get(name, &GetParams::default());
    let request = request.map_err(kube::Error::BuildRequest)?;
    let mut body = match api.clone().into_client().request_stream(request).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(None),
        body => Box::pin(body?),
    };
    let (mut json, cut_short) = (Vec::new(), |error| Failure::new(Cause::Outage, error));
    let read =
        (&mut body).take(USUAL_OBJECT_BYTES).read_to_end(&mut json).await.map_err(cut_short)?;
    let _alone =
        if read as u64 == USUAL_OBJECT_BYTES { Some(LARGE_OBJECT.lock().await) } else { None };
    body.read_to_end(&mut json).await.map_err(cut_short)?;
    Ok(Some(serde_json::from_slice(&json).map_err(kube::Error::SerdeError)?))
}

/// A value, unless it is too large or makes no sense.
pub struct Small<T>(pub Option<T>);

impl<T> Default for Small<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Small<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        let is_small = json.get().len() <= MAX_SMALL_BYTES;
        Ok(Self(is_small.then(|| words::read(json.get()).ok()).flatten()))
    }
}
