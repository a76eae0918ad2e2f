//! The reads and the two writes of a follow-up. Each write names the version that it rests on.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{DynamicObject, GetParams, ListParams, Patch, PatchParams};
use kube::core::{GroupVersionKind, Request};
use kube::discovery::ApiResource;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tracing::warn;

use crate::admission::{nest, read_stored};
use crate::audit::resource;
use crate::model::kind::USUAL_PATH;
use crate::model::protocol::CALLED;
use crate::model::{AutoscalerKind, AutoscalerSet, Kind, Ledger, Name, ObjectRef, WorkloadRef};
use crate::policy::StoredObject;
use crate::policy::plan::Trial;
use crate::{api, index, text};

pub const FIELD_MANAGER: &str = "hpa-guard";

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the object changed after it was read")]
    Outdated,
    /// By a schema, a policy or RBAC, which would refuse the same again.
    #[error("{0}")]
    Refused(String),
    #[error("the API server does not call the guard for this workload")]
    NotGuarded,
    #[error("a watch is failing")]
    Unsure,
    #[error("{}", api::describe(.0))]
    Other(#[from] anyhow::Error),
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::Outdated,
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => {
                Self::Refused(status.message.trim().to_owned())
            }
            error => Self::Other(error.into()),
        }
    }
}

type Result<T> = std::result::Result<T, Fault>;

pub struct Cluster {
    client: Client,
    has_ledgers: bool,
    /// The served version of each custom kind that has been looked up, by its resource.
    versions: Mutex<HashMap<String, String>>,
}

/// A workload or an owner that has just been read.
pub struct Fetched<'a> {
    pub stored: StoredObject,
    kind: &'a Kind,
    name: Name,
    api: Api<DynamicObject>,
}

impl Cluster {
    pub fn new(client: Client, has_ledgers: bool) -> Self {
        Self { client, has_ledgers, versions: Mutex::default() }
    }

    /// The kind's API version, or `v1` if it has not been looked up. A record is filed by its
    /// group alone.
    pub fn api_version(&self, kind: &Kind) -> String {
        kind.api_version(self.versions.lock().get(&kind.qualified_resource()).map_or("v1", |it| it))
    }

    /// An HPA may name any version of its target's group, so its own is no guide.
    async fn version_of(&self, kind: &Kind) -> Result<String> {
        if Kind::built_in().contains(kind) {
            return Ok("v1".to_owned());
        }
        if let Some(version) = self.versions.lock().get(&kind.qualified_resource()) {
            return Ok(version.clone());
        }
        let (api_version, name) = (kind.api_version("v1").into(), kind.name.as_str().into());
        let reference = ObjectRef { api_version, kind: name, ..ObjectRef::default() };
        let resolved = api::resolve(&self.client, &reference).await?;
        let (resource, _) = resolved.with_context(|| format!("there is no kind {}", kind.name))?;
        self.versions.lock().insert(kind.qualified_resource(), resource.version.clone());
        Ok(resource.version)
    }

    pub async fn read<'a>(
        &self,
        kind: &'a Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Fetched<'a>>> {
        // An autoscaler may give its target any name, and kube escapes none.
        if ![namespace, name].into_iter().all(text::is_path_segment) {
            return Ok(None);
        }
        let identity =
            GroupVersionKind::gvk(&kind.group, &self.version_of(kind).await?, &kind.name);
        let resource = ApiResource::from_gvk_with_plural(&identity, &kind.resource);
        let api = api::dynamic(&self.client, &resource, Some(namespace));
        let request = Request::new(api.resource_url()).get(name, &GetParams::default());
        match self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                // It may be the version that has gone.
                self.versions.lock().remove(&kind.qualified_resource());
                Ok(None)
            }
            json => {
                let stored = read_stored(&json?, kind)?;
                Ok(Some(Fetched { stored, kind, name: name.into(), api }))
            }
        }
    }

    /// A follow-up is better made without them than not at all.
    pub async fn records(&self, workload: &WorkloadRef) -> Ledger {
        if !self.has_ledgers {
            return Ledger::default();
        }
        let ledger = resource::ledger_of(&self.client, workload).await.inspect_err(|error| {
            warn!(error = api::describe(error), "could not read a ReplicaAudit");
        });
        ledger.unwrap_or_default()
    }

    /// The autoscalers that target the workload, as they are stored now.
    pub async fn autoscalers(&self, workload: &WorkloadRef) -> Result<AutoscalerSet> {
        let list = async |kind, api: Api<DynamicObject>| {
            let mut found = Vec::new();
            let take = |object: &RawValue| {
                // Searching for the name is much quicker than parsing, and most lack it.
                if object.get().contains(&*workload.name) {
                    let read = index::read(kind, object.get())?.0;
                    found.extend(read.targets(workload).then(|| Arc::new(read)));
                }
                Ok(())
            };
            match api::for_each(&api, ListParams::default(), take).await {
                // KEDA is not installed.
                Err(error)
                    if api::status_code(&error) == Some(404) && kind != AutoscalerKind::Hpa =>
                {
                    Ok(Vec::new())
                }
                listed => listed.map(|_| found),
            }
        };
        let (hpas, namespace) =
            (ApiResource::erase::<HorizontalPodAutoscaler>(&()), Some(&*workload.namespace));
        let (hpas, scaled_objects) = tokio::try_join!(
            list(AutoscalerKind::Hpa, api::dynamic(&self.client, &hpas, namespace)),
            list(AutoscalerKind::ScaledObject, api::scaled_objects(&self.client, namespace)),
        )?;
        Ok(hpas.into_iter().chain(scaled_objects).collect())
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

impl Fetched<'_> {
    fn change(&self, path: &[impl AsRef<str>], count: i32) -> Patch<Value> {
        let mut change = nest(path, count.into());
        change["metadata"] = json!({"resourceVersion": self.stored.resource_version});
        Patch::Merge(change)
    }

    fn scale_request(&self, count: i32, params: &PatchParams) -> Result<hyper::Request<Vec<u8>>> {
        let (request, change) =
            (Request::new(self.api.resource_url()), self.change(&USUAL_PATH, count));
        let request = request.patch_subresource("scale", &self.name, params, &change);
        Ok(request.map_err(kube::Error::BuildRequest)?)
    }

    /// `.spec.size of Cache web`
    pub fn count_field(&self) -> String {
        format!(".{} of {} {}", self.kind.replicas_path.join("."), self.kind.name, self.name)
    }

    /// Proves by a dry run that the webhook is called for this workload, whatever decides that.
    pub async fn ensure_guarded(&self) -> Result<()> {
        let other = self.stored.count.unwrap_or(0).checked_add(1).unwrap_or(1);
        let request = self.scale_request(other, &params().dry_run())?;
        match self.rehearse(request).await? {
            (true, _) => Ok(()),
            (false, outcome) => outcome.and(Err(Fault::NotGuarded)),
        }
    }

    /// Whether the webhook was called for this dry run, and what came of it.
    async fn rehearse(&self, request: hyper::Request<Vec<u8>>) -> Result<(bool, Result<String>)> {
        let (warnings, outcome) =
            api::warnings_of(&self.api.clone().into_client(), request).await?;
        Ok((warnings.iter().any(|warning| warning.contains(CALLED)), outcome.map_err(Fault::from)))
    }

    /// Sends the count to the workload as a dry run, which also proves that the webhook is called.
    pub async fn try_count(&self, count: i32) -> Result<Trial> {
        let change = self.change(&self.kind.replicas_path, count);
        let request =
            Request::new(self.api.resource_url()).patch(&self.name, &params().dry_run(), &change);
        let (is_called, outcome) =
            self.rehearse(request.map_err(kube::Error::BuildRequest)?).await?;
        match outcome {
            Ok(stored) if is_called => {
                let given = read_stored(&stored, self.kind)?.count;
                Ok(Trial::Gives(given.context("the dry run gave no count")?))
            }
            Ok(_) => Err(Fault::NotGuarded),
            Err(Fault::Refused(words)) if is_called => Ok(Trial::Denied(words)),
            Err(fault) => Err(fault),
        }
    }

    /// kube's typed call cannot read the Scale that some kinds return.
    pub async fn scale_to(&self, count: i32) -> Result<()> {
        self.api.clone().into_client().request_text(self.scale_request(count, &params())?).await?;
        Ok(())
    }

    pub async fn set_count(&self, count: i32) -> Result<()> {
        let change = self.change(&self.kind.replicas_path, count);
        // Or a field that the schema lacks would be dropped without a word.
        let params = params().validation_strict();
        let request = Request::new(self.api.resource_url()).patch(&self.name, &params, &change);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let stored = self.api.clone().into_client().request_text(request).await?;
        // A webhook or a default may have changed it.
        let is_stored = read_stored(&stored, self.kind)?.count == Some(count);
        if is_stored { Ok(()) } else { Err(Fault::Refused("another count was stored".into())) }
    }
}
