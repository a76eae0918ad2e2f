//! Lists the other objects that bear on an autoscaled workload, each only where it could matter.
//!
//! They add to a finding and `view` need not include them, so being refused one is no gap.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use serde_json::Value;

use super::kinds;
use super::listing::{self, Progress};
use crate::api;
use crate::cli::checks::{Inventory, ScaledWorkload, TargetLookup};
use crate::cli::objects::hpa::MetricSource;
use crate::cli::objects::vertical::VerticalAutoscaler;
use crate::cli::objects::workload::{ScalePaths, Workload};
use crate::model::{Kind, ObjectRef, WorkloadRef};

pub struct Surroundings<'a> {
    pub client: &'a kube::Client,
    pub namespace: Option<&'a str>,
    pub progress: Progress<'a>,
}

fn kind(api_version: &str, kind: &str) -> ObjectRef {
    ObjectRef { api_version: api_version.into(), kind: kind.into(), name: "".into() }
}

fn rollout() -> ObjectRef {
    kind("argoproj.io/v1alpha1", "Rollout")
}

impl Surroundings<'_> {
    /// Adds them to an inventory that has its autoscalers and their targets.
    pub async fn add_to(&self, inventory: &mut Inventory) {
        let workloads = || inventory.autoscaled.iter().filter_map(ScaledWorkload::workload);
        let is_any_at_zero = workloads().any(|workload| workload.replicas == Some(0));
        let lacks_pods = workloads().any(|it| Some(it.status_replicas) < it.replicas);
        let autoscalers = inventory.autoscaled.iter().flat_map(ScaledWorkload::all);
        let uses_resources = (autoscalers.flat_map(|hpa| &hpa.spec.metrics))
            .any(|it| matches!(it.source, MetricSource::Resource { .. }));

        inventory.rollouts =
            if is_any_at_zero { self.rollouts().await.ok() } else { Some(HashMap::new()) };
        if lacks_pods {
            let _ = self.add_refusals(inventory).await;
        }
        if uses_resources {
            let _ = self.add_vertical(inventory).await;
        }
        if inventory.autoscaled.iter().any(ScaledWorkload::lacks_target) {
            self.add_unscaled(inventory).await;
        }
    }

    /// By the Deployment that each has taken over.
    async fn rollouts(&self) -> Result<HashMap<WorkloadRef, Workload>> {
        let mut rollouts = HashMap::new();
        self.each_workload(&rollout(), |rollout| {
            rollouts.extend(rollout.template_from.clone().map(|lender| (lender, rollout)));
        })
        .await?;
        Ok(rollouts)
    }

    /// A StatefulSet has no condition for pods that are refused, but only an Event.
    async fn add_refusals(&self, inventory: &mut Inventory) -> Result<()> {
        let events = api::scoped::<Event>(self.client, self.namespace);
        let params = ListParams::default().fields("reason=FailedCreate");
        let mut events: Vec<Event> = api::list_as(&events, params).await?;
        events.sort_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
        let mut latest: HashMap<_, _> =
            events.into_iter().filter_map(|it| it.involved_object.uid.zip(it.message)).collect();
        for autoscaled in &mut inventory.autoscaled {
            if let TargetLookup::Found(workload) = &mut autoscaled.target
                && let Some(message) = latest.remove(&workload.uid)
            {
                Arc::make_mut(workload).refusal.get_or_insert(message);
            }
        }
        Ok(())
    }

    async fn add_vertical(&self, inventory: &mut Inventory) -> Result<()> {
        let kind = GroupVersionKind::gvk("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler");
        self.each(&ApiResource::from_gvk(&kind), |object| {
            if let Some((target, vertical)) = VerticalAutoscaler::read(&object) {
                inventory.vertical.entry(target).or_default().push(vertical);
            }
        })
        .await
    }

    async fn add_unscaled(&self, inventory: &mut Inventory) {
        let scaled: HashSet<_> =
            inventory.autoscaled.iter().map(ScaledWorkload::reference).collect();
        let usual =
            Kind::always_guarded().iter().map(|one| kind(&one.api_version("v1"), &one.name));
        for kind in usual.chain([rollout()]) {
            let listed = self.each_workload(&kind, |Workload { reference, replicas, .. }| {
                if !scaled.contains(&reference) {
                    inventory.unscaled.add(reference, replicas);
                }
            });
            let _ = listed.await;
        }
    }

    async fn each_workload(&self, kind: &ObjectRef, mut take: impl FnMut(Workload)) -> Result<()> {
        let Some(resource) = kinds::scalable(self.client, kind).await? else { return Ok(()) };
        self.each(&resource, |object| {
            let [namespace, name] = listing::identity(&object);
            let reference = WorkloadRef::new(namespace, &resource.group, &resource.kind, name);
            if let Ok(workload) = Workload::read(reference, &object, &ScalePaths::default()) {
                take(workload);
            }
        })
        .await
    }

    async fn each(&self, resource: &ApiResource, mut take: impl FnMut(Value)) -> Result<()> {
        let objects = api::dynamic(self.client, resource, self.namespace);
        listing::each(&objects, ListParams::default(), (self.progress, &resource.plural), |item| {
            Ok(serde_json::from_str(item.get()).map(&mut take)?)
        })
        .await
    }
}
