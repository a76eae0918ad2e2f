//! Lists HPAs together with KEDA's ScaledObjects.

use anyhow::{Context, Result};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use super::listing::{self, Progress};
use crate::api;
use crate::model::AutoscalerKind;

/// Each object is read as whatever type the caller needs of it.
pub struct Listing<H, S> {
    pub hpas: Vec<H>,
    /// Empty where KEDA is not installed.
    pub scaled_objects: Vec<S>,
    /// Why the ScaledObjects could not be listed. RBAC refuses them even where KEDA is absent, and
    /// `view` does not include them, so this matters only if an HPA is KEDA's.
    pub scaled_objects_error: Option<anyhow::Error>,
}

pub fn api(client: &Client, kind: AutoscalerKind, namespace: Option<&str>) -> Api<DynamicObject> {
    match kind {
        AutoscalerKind::Hpa => {
            api::dynamic(client, &ApiResource::erase::<HorizontalPodAutoscaler>(&()), namespace)
        }
        AutoscalerKind::ScaledObject => api::scaled_objects(client, namespace),
    }
}

/// Lists one namespace, or all. It fails only if the HPAs cannot be listed.
pub async fn list<H: DeserializeOwned, S: DeserializeOwned>(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
    progress: Progress<'_>,
) -> Result<Listing<H, S>> {
    let hpas = list_kind(client, AutoscalerKind::Hpa, namespace, params, progress)
        .await
        .context("cannot list the HPAs")?;
    let (scaled_objects, scaled_objects_error) =
        match list_kind(client, AutoscalerKind::ScaledObject, namespace, params, progress).await {
            Ok(scaled_objects) => (scaled_objects, None),
            Err(error) if api::status_code(&error) == Some(404) => (Vec::new(), None),
            Err(error) => (Vec::new(), Some(error)),
        };
    Ok(Listing { hpas, scaled_objects, scaled_objects_error })
}

async fn list_kind<T: DeserializeOwned>(
    client: &Client,
    kind: AutoscalerKind,
    namespace: Option<&str>,
    params: &ListParams,
    progress: Progress<'_>,
) -> Result<Vec<T>> {
    let (mut all, things) = (Vec::new(), format!("{}s", kind.noun()));
    listing::each(&api(client, kind, namespace), params.clone(), (progress, &things), |item| {
        all.push(serde_json::from_str(item.get())?);
        Ok(())
    })
    .await?;
    Ok(all)
}
