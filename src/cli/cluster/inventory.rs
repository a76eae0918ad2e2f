//! Lists what the checks look at, in a number of requests that grows with pages and not with HPAs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{LimitRange, Pod};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::listing::{self, Progress, identity};
use super::surroundings::Surroundings;
use super::{autoscalers, kinds, metrics_api};
use crate::api;
use crate::cli::checks::Severity::{Info, Warning};
use crate::cli::checks::{Code, Finding, Inventory, ScaledWorkload, TargetLookup};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::parking::Parking;
use crate::cli::objects::workload::Workload;
use crate::model::document::typed;
use crate::model::{ObjectRef, WorkloadRef};
use crate::text::{self, shell_word};

#[derive(Clone, Copy)]
pub struct ClusterReader<'a> {
    pub client: &'a Client,
    /// Absent for the whole cluster.
    pub namespace: Option<&'a str>,
    pub progress: Progress<'a>,
}

/// An autoscaler or, so that one bad object costs no more than itself, why it cannot be read.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct ListedAutoscaler<const IS_HPA: bool>(Result<Hpa, Box<Finding>>);

impl<const IS_HPA: bool> From<Value> for ListedAutoscaler<IS_HPA> {
    fn from(object: Value) -> Self {
        let [namespace, name] = identity(&object).map(String::from);
        let (kind, read) = if IS_HPA {
            ("hpa", Hpa::read(object))
        } else {
            ("scaledobject", Hpa::of_scaled_object(object))
        };
        Self(
            read.map_err(|error| unreadable(&namespace, &text::object(kind, &name), &error).into()),
        )
    }
}

fn unreadable(namespace: &str, object: &str, error: &anyhow::Error) -> Finding {
    let message = format!("could not read it: {}", api::describe(error));
    let fix = format!("{} -o yaml", text::kubectl("get", namespace, object));
    Finding::new(Code::NotChecked, Warning, namespace, object, message, fix)
}

impl ClusterReader<'_> {
    /// The HPAs and ScaledObjects. `gaps` gets a finding for each part that could not be read.
    pub async fn autoscalers(&self, gaps: &mut Vec<Finding>) -> Result<Vec<Hpa>> {
        let listing = autoscalers::list::<ListedAutoscaler<true>, ListedAutoscaler<false>>(
            self.client,
            self.namespace,
            &ListParams::default(),
            self.progress,
        )
        .await?;
        let hpas = listing.hpas.into_iter().map(|listed| listed.0);
        let all = hpas.chain(listing.scaled_objects.into_iter().map(|listed| listed.0));
        let all: Vec<_> = all.filter_map(|read| read.map_err(|gap| gaps.push(*gap)).ok()).collect();
        // `view` does not include them, whether KEDA is there or not.
        if let Some(error) = listing.scaled_objects_error
            && (api::status_code(&error) != Some(403) || all.iter().any(|hpa| hpa.autoscaler.keda))
        {
            gaps.push(self.minor_gap("scaledobjects", "KEDA's ScaledObjects", &error));
        }
        Ok(all)
    }

    /// Reads all that the checks look at, except what is known of the guard.
    pub async fn inventory(&self, hpas: Vec<Hpa>, gaps: &mut Vec<Finding>) -> Inventory {
        let mut inventory = Inventory::default();
        if hpas.is_empty() {
            return inventory;
        }
        let metrics = hpas.iter().filter(|hpa| !hpa.is_scaled_object());
        let metrics = metrics.flat_map(|hpa| &hpa.spec.metrics);
        for api in metrics.map(|metric| metric.source.api_group()).collect::<BTreeSet<_>>() {
            if let Err(error) = metrics_api::check(self.client, api).await {
                inventory.silent_apis.insert(api, api::describe(&error));
            }
        }

        // A kind may be spelt in lower case, and only discovery knows a custom one's real name.
        let mut by_spelling: BTreeMap<_, Vec<Hpa>> = BTreeMap::new();
        for hpa in hpas {
            let WorkloadRef { group, kind, .. } = hpa.autoscaler.workload();
            by_spelling.entry((group, kind)).or_default().push(hpa);
        }
        let mut by_workload: BTreeMap<_, (_, Vec<_>)> = BTreeMap::new();
        for ((_, kind), hpas) in by_spelling {
            let names = hpas.iter().map(|hpa| (hpa.namespace(), hpa.target().name.as_str()));
            let targets = self.workloads(hpas[0].target(), names, gaps).await;
            let targets = targets.unwrap_or_else(|error| {
                gaps.push(self.gap(&kind.to_ascii_lowercase(), "these targets", &error));
                vec![TargetLookup::Unknown; hpas.len()]
            });
            for (hpa, target) in hpas.into_iter().zip(targets) {
                let workload = match &target {
                    TargetLookup::Found(workload) => workload.reference.clone(),
                    _ => hpa.autoscaler.workload(),
                };
                by_workload.entry(workload).or_insert((target, Vec::new())).1.push(Arc::new(hpa));
            }
        }
        let grouped = by_workload.into_values();
        inventory.autoscaled =
            grouped.map(|(target, hpas)| ScaledWorkload::new(target, hpas)).collect();

        let Self { client, namespace, progress } = *self;
        Surroundings { client, namespace, progress }.add_to(&mut inventory).await;

        let pods = api::scoped::<Pod>(self.client, self.namespace);
        if let Err(error) = self.each(&pods, "pods", |pod| inventory.pods.add(pod)).await {
            gaps.push(self.gap("pods", "the requests and labels of running pods", &error));
        }
        let ranges = api::scoped::<LimitRange>(self.client, self.namespace);
        let defaulted = Arc::make_mut(&mut inventory.defaulted_requests);
        if let Err(error) = self.each(&ranges, "limitranges", |range| defaulted.add(&range)).await {
            gaps.push(self.gap("limitranges", "default requests", &error));
        }
        inventory
    }

    /// What each namespace and name leads to, in the kind that `kind` names.
    pub async fn workloads<'n>(
        &self,
        kind: &ObjectRef,
        names: impl Iterator<Item = (&'n str, &'n str)>,
        gaps: &mut Vec<Finding>,
    ) -> Result<Vec<TargetLookup>> {
        let names: Vec<_> =
            names.map(|(namespace, name)| [namespace, name].map(String::from)).collect();
        let Some(resource) = kinds::scalable(self.client, kind).await? else {
            let lookup = TargetLookup::misspelt(kind).unwrap_or(TargetLookup::Unresolvable(None));
            return Ok(vec![lookup; names.len()]);
        };
        let paths = kinds::scale_paths(self.client, &resource).await;
        let mut found: HashMap<_, _> =
            names.iter().map(|name| (name.clone(), TargetLookup::Missing)).collect();
        let (objects, mut canaries) =
            (api::dynamic(self.client, &resource, self.namespace), vec![]);
        self.each(&objects, &resource.plural, |object: Value| {
            let [namespace, name] = identity(&object);
            let owners: Vec<_> = typed(&object["metadata"]["ownerReferences"]).unwrap_or_default();
            if let Some((target, parking)) = Parking::beside(name, &owners) {
                canaries.push(([namespace, target].map(String::from), parking));
            }
            let Some(lookup) = found.get_mut(&[namespace, name].map(String::from)) else {
                return;
            };
            let reference = WorkloadRef::new(namespace, &resource.group, &resource.kind, name);
            *lookup = match Workload::read(reference, &object, &paths) {
                Ok(workload) => TargetLookup::Found(workload.into()),
                Err(error) => {
                    let object = text::resource_name(&resource.group, &resource.kind, name);
                    gaps.push(unreadable(namespace, &object, &error));
                    TargetLookup::Unknown
                }
            };
        })
        .await?;
        for (target, parking) in canaries {
            if let Some(TargetLookup::Found(workload)) = found.get_mut(&target)
                && workload.replicas == Some(0)
            {
                Arc::make_mut(workload).parking = Some(parking);
            }
        }
        Ok(names.iter().map(|name| found[name].clone()).collect())
    }

    async fn each<K: Resource + Clone, T: DeserializeOwned>(
        &self,
        objects: &Api<K>,
        plural: &str,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let read = |item: &RawValue| Ok(serde_json::from_str(item.get()).map(&mut take)?);
        listing::each(objects, ListParams::default(), (self.progress, plural), read).await
    }

    pub fn gap(&self, resource: &str, subject: &str, error: &anyhow::Error) -> Finding {
        self.gap_in(&format!("list {}", shell_word(resource)), resource, subject, error)
    }

    /// `request` is what `kubectl auth can-i` takes.
    pub fn gap_in(
        &self,
        request: &str,
        object: &str,
        subject: &str,
        error: &anyhow::Error,
    ) -> Finding {
        let namespace = self.namespace.unwrap_or_default();
        let scope =
            self.namespace.map_or("-A".to_owned(), |name| format!("-n {}", shell_word(name)));
        let fix = if api::status_code(error) == Some(403) {
            format!("kubectl auth can-i {request} {scope}  # ask for this permission if it says no")
        } else {
            "# mend what the message names, then run this again".to_owned()
        };
        let message = format!("could not check {subject}: {}", api::describe(error));
        Finding::new(Code::NotChecked, Warning, namespace, object, message, fix)
    }

    pub fn records_gap(&self, error: &anyhow::Error) -> Finding {
        self.minor_gap("replicaaudits", "the guard's records", error)
    }

    /// A gap in what `view` need not include, so that being refused it is no failure.
    pub fn minor_gap(&self, resource: &str, subject: &str, error: &anyhow::Error) -> Finding {
        let severity = if api::status_code(error) == Some(403) { Info } else { Warning };
        Finding { severity, ..self.gap(resource, subject, error) }
    }
}
