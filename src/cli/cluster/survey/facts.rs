//! Reads what writers have left in workloads, and HPAs in Events.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::Client;
use kube::api::{ApiResource, ListParams};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api;
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::{kinds, listing};
use crate::cli::objects::last_write::{ManagedFields, SpecWriter, descend};
use crate::cli::objects::parking::{DOWNSCALED_FROM, Parking};
use crate::cli::objects::pods::OwnerRef;
use crate::cli::writers::risk::rescales::Rescale;
use crate::model::note::{HELD, Note, RELEASE_NAME, RELEASE_NAMESPACE};
use crate::model::writer::{KAPP_ORIGINAL, LAST_APPLIED};
use crate::model::{Name, WorkloadRef};
use crate::policy::Manifest;

const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
const FLUX_NAME: &str = "helm.toolkit.fluxcd.io/name";

/// What a workload's own object shows.
pub struct WorkloadFacts {
    pub replicas: Option<i32>,
    pub count_path: Arc<[String]>,
    pub last_applied: Manifest,
    pub kapp_original: Manifest,
    pub writers: Vec<SpecWriter>,
    pub generation: i64,
    /// The guard's note, unless it came with a copy of the object.
    pub note: Option<Note>,
    pub controller: Option<OwnerRef>,
    /// Who keeps it at 0 on purpose.
    pub parking: Option<Parking>,
    /// The namespace and name of its Helm release.
    pub release: Option<(Name, Name)>,
    /// The namespace and name of the `HelmRelease` for which Flux installed that.
    pub flux_release: Option<(Name, Name)>,
    /// The value of the label that was asked for.
    pub label: Option<String>,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    namespace: Name,
    name: Name,
    uid: Name,
    generation: i64,
    owner_references: Vec<OwnerRef>,
    #[serde(borrow)]
    annotations: HashMap<Name, &'a RawValue>,
    labels: HashMap<Name, Name>,
    managed_fields: Vec<ManagedFields>,
}

/// Lists one kind, and keeps the facts of the workloads that are wanted.
pub async fn of_workloads(
    ClusterReader { client, namespace, progress }: ClusterReader<'_>,
    resource: &ApiResource,
    label: Option<&str>,
    is_wanted: impl Fn(&WorkloadRef) -> bool,
) -> Result<Vec<(WorkloadRef, WorkloadFacts)>> {
    let count_path: Arc<[String]> = kinds::count_path(client, resource).await.into();
    let count = |json: &str| descend(json, count_path.iter())?.parse().ok();
    let (objects, mut found) = (api::dynamic(client, resource, namespace), Vec::new());
    let mut canaries = HashMap::new();
    listing::each(&objects, ListParams::default(), (progress, &resource.plural), |item| {
        let Object { metadata } = serde_json::from_str(item.get())?;
        let Metadata { namespace, annotations, labels, managed_fields, .. } = metadata;
        let named =
            |name: &str| WorkloadRef::new(&namespace, &resource.group, &resource.kind, name);
        let (workload, owners) = (named(&metadata.name), metadata.owner_references);
        if let Some((target, parking)) = Parking::beside(&metadata.name, &owners) {
            canaries.insert(named(target), parking);
        }
        if is_wanted(&workload) {
            let text = |key: &str| serde_json::from_str::<String>(annotations.get(key)?.get()).ok();
            let manifest = |key| {
                let count = text(key).map(|json| count(&json));
                count
                    .map(|count| count.map_or(Manifest::NoCount, Manifest::Count))
                    .unwrap_or_default()
            };
            let release = [RELEASE_NAMESPACE, RELEASE_NAME].map(|key| text(key).map(Name::from));
            let flux = [FLUX_NAMESPACE, FLUX_NAME].map(|key| labels.get(key).cloned());
            let both = |[namespace, name]: [Option<Name>; 2]| namespace.zip(name);
            let writers = SpecWriter::all(&managed_fields, &count_path);
            let note = text(HELD).and_then(|json| serde_json::from_str::<Note>(&json).ok());
            let facts = WorkloadFacts {
                replicas: count(item.get()),
                count_path: Arc::clone(&count_path),
                last_applied: manifest(LAST_APPLIED),
                kapp_original: manifest(KAPP_ORIGINAL),
                generation: metadata.generation,
                note: note.filter(|note| note.uid == metadata.uid),
                controller: owners.into_iter().find(|owner| owner.controller),
                parking: Parking::marked(annotations.contains_key(DOWNSCALED_FROM), &writers),
                writers,
                release: both(release),
                flux_release: both(flux),
                label: label.and_then(|key| labels.get(key)).map(Name::to_string),
            };
            found.push((workload, facts));
        }
        Ok(())
    })
    .await?;
    for (workload, facts) in &mut found {
        let parking = canaries.remove(workload).or(facts.parking.take());
        facts.parking = parking.filter(|_| facts.replicas == Some(0));
    }
    Ok(found)
}

/// By the namespace and name of an HPA. An Event that cannot be read is `None`.
pub type Rescales = HashMap<(Name, Name), Vec<Option<Rescale>>>;

pub async fn rescales(client: &Client, namespace: Option<&str>) -> Result<Rescales> {
    let fields = "involvedObject.kind=HorizontalPodAutoscaler,reason=SuccessfulRescale";
    let (api, mut found) = (api::scoped::<Event>(client, namespace), Rescales::new());
    api::for_each(&api, ListParams::default().fields(fields), |item| {
        let event: Event = serde_json::from_str(item.get())?;
        let [first, last]: [Option<Timestamp>; 2] =
            [event.first_timestamp, event.last_timestamp].map(|time| time.map(|time| time.0));
        let rescale = || Rescale::read(&event.message?, event.count.unwrap_or(1), first?, last?);
        let hpa = [event.metadata.namespace, event.involved_object.name];
        let hpa = hpa.map(|part| Name::from(part.unwrap_or_default()));
        found.entry(hpa.into()).or_default().push(rescale());
        Ok(())
    })
    .await?;
    Ok(found)
}
