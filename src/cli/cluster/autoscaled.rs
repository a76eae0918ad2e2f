//! The workloads that autoscalers target, each with all of its autoscalers.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::listing::{self, Progress};
use super::{autoscalers, kinds};
use crate::api;
use crate::model::{
    Autoscaler, AutoscalerKind, AutoscalerSet, Catalog, HpaObject, Name, ObjectRef, ScaledObject,
    WorkloadRef,
};

pub type Annotations = BTreeMap<String, String>;

/// An autoscaler, with what the commands need of its object and the rules do not.
#[derive(Clone, Debug)]
pub struct StoredAutoscaler {
    pub autoscaler: Arc<Autoscaler>,
    pub resource_version: String,
    pub annotations: Annotations,
    pub owner: Option<ObjectRef>,
    pub last_scale: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Extras {
    metadata: ExtraMetadata,
    status: Option<ExtraStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtraMetadata {
    namespace: Name,
    name: Name,
    resource_version: String,
    annotations: Annotations,
    owner_references: Vec<ObjectRef>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExtraStatus {
    last_scale_time: Option<Timestamp>,
}

impl StoredAutoscaler {
    pub fn read(kind: AutoscalerKind, object: &RawValue) -> Result<Self> {
        let json = object.get();
        let Extras { metadata, status } = serde_json::from_str(json)?;
        let read = match kind {
            AutoscalerKind::Hpa => serde_json::from_str(json).map(HpaObject::into_autoscaler),
            AutoscalerKind::ScaledObject => {
                serde_json::from_str(json).map(ScaledObject::into_autoscaler)
            }
        };
        let (autoscaler, _) = read.with_context(|| {
            format!("cannot read {} {}/{}", kind.noun(), metadata.namespace, metadata.name)
        })?;
        Ok(Self {
            autoscaler: Arc::new(autoscaler),
            resource_version: metadata.resource_version,
            annotations: metadata.annotations,
            owner: metadata.owner_references.into_iter().next(),
            last_scale: status.and_then(|status| status.last_scale_time),
        })
    }
}

#[derive(Debug)]
pub struct AutoscaledWorkload {
    pub workload: WorkloadRef,
    /// Absent if no kind that can be scaled has that name.
    pub resource: Option<Arc<ApiResource>>,
    /// Never without an autoscaler.
    pub autoscalers: AutoscalerSet,
    /// The objects of those autoscalers, in their order.
    pub stored: Vec<StoredAutoscaler>,
}

#[derive(Default)]
pub struct Autoscaled {
    /// In order of namespace, kind and name.
    pub workloads: Vec<AutoscaledWorkload>,
    /// KEDA is in use, and its ScaledObjects could not be listed.
    pub misses_scaled_objects: bool,
    /// What could not be read.
    pub gaps: Vec<anyhow::Error>,
}

impl Autoscaled {
    pub async fn list(
        client: &Client,
        namespace: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let params = ListParams::default();
        let listing = autoscalers::list(client, namespace, &params, progress).await?;
        let (mut found, mut stored) = (Self::default(), HashMap::new());
        let key = |one: &Autoscaler| (one.kind, one.namespace.clone(), one.name.clone());
        let objects: [(_, Vec<Box<RawValue>>); 2] = [
            (AutoscalerKind::Hpa, listing.hpas),
            (AutoscalerKind::ScaledObject, listing.scaled_objects),
        ];
        for (kind, objects) in objects {
            for object in objects {
                match StoredAutoscaler::read(kind, &object) {
                    Ok(one) => drop(stored.insert(key(&one.autoscaler), one)),
                    Err(error) => found.gaps.push(error),
                }
            }
        }
        let all: Vec<_> = stored.values().map(|one| Arc::clone(&one.autoscaler)).collect();
        if let Some(error) = listing.scaled_objects_error.filter(|_| all.iter().any(|one| one.keda))
        {
            found.misses_scaled_objects = true;
            found.gaps.push(error.context("cannot list the ScaledObjects"));
        }

        let (catalog, mut resources) = (all.iter().cloned().collect::<Catalog>(), HashMap::new());
        for autoscaler in all {
            let mut workload = autoscaler.workload();
            if !stored.contains_key(&key(&autoscaler)) {
                continue;
            }
            let resource = match resources.entry((workload.group.clone(), workload.kind.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let resolved = kinds::scalable(client, &autoscaler.target).await;
                    let resolved = resolved.map_err(|error| {
                        let kind = &workload.kind;
                        found.gaps.push(error.context(format!("cannot look up kind {kind}")));
                    });
                    place.insert(resolved.ok().flatten().map(Arc::new))
                }
            };
            if let Some(resource) = resource {
                workload.kind = resource.kind.as_str().into();
            }
            let autoscalers = catalog.on(&workload);
            let stored = autoscalers.all().iter().filter_map(|one| stored.remove(&key(one)));
            let (stored, resource) = (stored.collect(), resource.clone());
            found.workloads.push(AutoscaledWorkload { workload, resource, autoscalers, stored });
        }
        found.workloads.sort_by(|a, b| a.workload.cmp(&b.workload));
        Ok(found)
    }

    pub fn autoscalers(&self) -> impl Iterator<Item = &Autoscaler> {
        self.workloads.iter().flat_map(|one| one.autoscalers.all()).map(Arc::as_ref)
    }

    /// Each kind of workload, once.
    pub fn resources(&self) -> HashSet<&ApiResource> {
        self.workloads.iter().filter_map(|one| one.resource.as_deref()).collect()
    }

    /// Keeps the workloads that a label selector matches, or whose autoscaler it matches.
    pub async fn retain_labelled(
        &mut self,
        client: &Client,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<()> {
        let mut matches = HashSet::new();
        let mut take = async |api: Api<DynamicObject>, group: &str, kind: &str| {
            let listed = listing::metadata(&api, ListParams::default().labels(selector))
                .await
                .with_context(|| format!("cannot select by label among kind {kind}"))?;
            matches.extend(
                listed.iter().map(|one| WorkloadRef::new(&one.namespace, group, kind, &one.name)),
            );
            anyhow::Ok(())
        };
        for resource in self.resources() {
            take(api::dynamic(client, resource, namespace), &resource.group, &resource.kind)
                .await?;
        }
        // An autoscaler with no labels would pass `tier!=db`, and bring the database in.
        if !selector.contains('!') && !selector.split([' ', '(']).any(|word| word == "notin") {
            for kind in self.autoscalers().map(|one| one.kind).collect::<HashSet<_>>() {
                take(autoscalers::api(client, kind, namespace), "", kind.noun()).await?;
            }
        }
        let as_object =
            |one: &Autoscaler| WorkloadRef::new(&one.namespace, "", one.kind.noun(), &one.name);
        self.workloads.retain(|one| {
            matches.contains(&one.workload)
                || one.autoscalers.all().iter().any(|one| matches.contains(&as_object(one)))
        });
        Ok(())
    }
}
