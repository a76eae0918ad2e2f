//! Everything that the checks look at, from a cluster or from manifests.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::likeness::Unscaled;
use crate::cli::coverage::Installation;
use crate::cli::objects::hpa::{Direction, Hpa};
use crate::cli::objects::parking::{DOWNSCALED_FROM, Parking};
use crate::cli::objects::pods::Pod;
use crate::cli::objects::vertical::VerticalAutoscaler;
use crate::cli::objects::workload::Workload;
use crate::model::{AutoscalerSet, Kind, ObjectRef, WorkloadRef};

/// What an HPA's `scaleTargetRef` leads to.
#[derive(Clone, Debug)]
pub enum TargetLookup {
    Found(Arc<Workload>),
    Missing,
    /// Not among the manifests that were checked together, but perhaps in this place.
    Elsewhere(String),
    /// No scalable kind has this group and name. Holds the `apiVersion` and kind that were meant.
    Unresolvable(Option<(String, String)>),
    /// It could not be looked up, which is reported elsewhere.
    Unknown,
}

impl TargetLookup {
    pub fn misspelt(reference: &ObjectRef) -> Option<Self> {
        let meant = Kind::misspelt_by(reference)?;
        Some(Self::Unresolvable(Some((meant.api_version("v1"), meant.name.clone()))))
    }
}

/// A workload and the autoscalers that target it.
#[derive(Debug)]
pub struct ScaledWorkload {
    pub target: TargetLookup,
    /// What the rules make of them.
    pub autoscalers: AutoscalerSet,
    /// Oldest first, and never empty.
    hpas: Vec<Arc<Hpa>>,
}

impl ScaledWorkload {
    pub fn new(target: TargetLookup, mut hpas: Vec<Arc<Hpa>>) -> Self {
        hpas.sort_by(|a, b| {
            (a.autoscaler.created, a.name()).cmp(&(b.autoscaler.created, b.name()))
        });
        let autoscalers = hpas.iter().map(|hpa| Arc::clone(&hpa.autoscaler)).collect();
        Self { target, autoscalers, hpas }
    }

    pub fn workload(&self) -> Option<&Workload> {
        if let TargetLookup::Found(workload) = &self.target { Some(workload) } else { None }
    }

    /// Whether the controller is known to find no target.
    pub fn lacks_target(&self) -> bool {
        matches!(self.target, TargetLookup::Missing | TargetLookup::Unresolvable(_))
    }

    /// A custom resource whose count field is unset. The controller's word confirms it, since a
    /// user who may not read the CRD can only guess the field.
    pub fn lacks_count(&self) -> bool {
        self.workload().is_some_and(|workload| workload.replicas.is_none())
            && self.scaling().any(|hpa| hpa.reports("FailedGetScale"))
    }

    pub fn all(&self) -> impl Iterator<Item = &Hpa> + Clone {
        self.hpas.iter().map(Arc::as_ref)
    }

    /// Each that scales it, or is meant to. The HPA that KEDA made stands for its ScaledObject.
    pub fn scaling(&self) -> impl Iterator<Item = &Hpa> + Clone {
        let has_kedas_hpa = self.all().any(|hpa| hpa.autoscaler.keda && !hpa.is_scaled_object());
        self.all().filter(move |hpa| !(has_kedas_hpa && hpa.is_scaled_object()))
    }

    /// The one that a finding about the workload is reported on.
    pub fn first(&self) -> &Hpa {
        self.scaling().next().unwrap_or(&self.hpas[0])
    }

    pub fn scaled_object(&self) -> Option<&Hpa> {
        self.all().find(|one| one.is_scaled_object())
    }

    /// Who keeps it at 0 on purpose. Under KEDA, a downscaler pauses the ScaledObject instead.
    pub fn parking(&self) -> Option<Parking> {
        let workload = self.workload().filter(|workload| workload.replicas == Some(0))?;
        let paused = self.scaled_object().filter(|keda| keda.autoscaler.paused);
        let is_downscaled =
            paused.is_some_and(|keda| keda.metadata.annotations.contains_key(DOWNSCALED_FROM));
        workload.parking.clone().or(is_downscaled.then_some(Parking::Downscaler))
    }

    /// The setting that switches a direction off, for a workload whose HPA has it off.
    pub fn why_disabled(&self, direction: Direction) -> String {
        let (pause, section) = (direction.kedas_pause(), direction.section());
        // KEDA copies the annotation to its HPA, which helps a user who may not list ScaledObjects.
        let settings = self.scaled_object().unwrap_or(self.first());
        match settings.autoscaler.keda {
            true if settings.is_annotated(pause) => format!("its ScaledObject has {pause}"),
            true => format!("its ScaledObject sets {section}.selectPolicy to Disabled"),
            false => format!("{section}.selectPolicy is Disabled"),
        }
    }

    /// Those whose annotations the rules read.
    pub fn configured_by(&self) -> Vec<&Hpa> {
        let read = self.autoscalers.configured_by();
        let read: HashSet<_> = read.map(|one| (one.kind, one.name.as_str())).collect();
        self.all().filter(|hpa| read.contains(&(hpa.autoscaler.kind, hpa.name()))).collect()
    }

    /// The autoscaler that takes the workload's settings, which under KEDA is not the HPA.
    pub fn settings(&self) -> &Hpa {
        self.configured_by().first().copied().unwrap_or(self.first())
    }

    /// The workload as the cluster names it or, if it was not found, as its autoscaler does.
    pub fn reference(&self) -> WorkloadRef {
        let found = self.workload().map(|workload| workload.reference.clone());
        found.unwrap_or_else(|| self.first().autoscaler.workload())
    }
}

#[derive(Default)]
pub struct Inventory {
    pub autoscaled: Vec<ScaledWorkload>,
    /// For manifests, each workload's template.
    pub pods: PodIndex,
    /// The namespaces and resources for which a LimitRange fills in a container's request.
    pub defaulted_requests: Arc<DefaultedRequests>,
    /// Each metrics API that does not answer, and why.
    pub silent_apis: BTreeMap<&'static str, String>,
    /// Argo Rollouts, by the Deployment that each has taken over. Absent if they may be there,
    /// but could not be listed.
    pub rollouts: Option<HashMap<WorkloadRef, Workload>>,
    /// Those that act, by their targets.
    pub vertical: HashMap<WorkloadRef, Vec<VerticalAutoscaler>>,
    /// A cluster's are listed only if some target is missing.
    pub unscaled: Unscaled,
    pub installation: Installation,
}

/// By namespace, where an empty one stands for any.
#[derive(Clone, Debug, Default)]
pub struct DefaultedRequests(HashMap<String, HashSet<String>>);

impl DefaultedRequests {
    pub fn add(&mut self, limit_range: &Value) {
        let limits = limit_range["spec"]["limits"].as_array().into_iter().flatten();
        // The API server derives the default request from any of these.
        let amounts = limits.filter(|limit| limit["type"] == "Container").flat_map(|limit| {
            ["defaultRequest", "default", "max", "min"].map(|field| limit[field].as_object())
        });
        let namespace = limit_range["metadata"]["namespace"].as_str().unwrap_or_default();
        let resources = amounts.flatten().flat_map(serde_json::Map::keys);
        self.0.entry(namespace.to_owned()).or_default().extend(resources.cloned());
    }

    pub fn contains(&self, namespace: &str, resource: &str) -> bool {
        let mut sets = [namespace, ""].into_iter().filter_map(|namespace| self.0.get(namespace));
        sets.any(|resources| resources.contains(resource))
    }
}

/// Indexed by label, so that thousands of selectors do not each look at every pod.
#[derive(Default)]
pub struct PodIndex {
    all: Vec<Arc<Pod>>,
    /// A hash of each label with its namespace, and its pod. A collision only adds a candidate.
    by_label: BTreeSet<(u64, usize)>,
    /// How many pods have each hash, where that is more than one.
    shared: HashMap<u64, usize>,
    hasher: RandomState,
}

impl PodIndex {
    pub fn add(&mut self, pod: Arc<Pod>) {
        for (key, value) in &pod.metadata.labels {
            let hash = self.hash(&pod.metadata.namespace, key, value);
            if self.having(hash).next().is_some() {
                *self.shared.entry(hash).or_insert(1) += 1;
            }
            self.by_label.insert((hash, self.all.len()));
        }
        self.all.push(pod);
    }

    fn hash(&self, namespace: &str, key: &str, value: &str) -> u64 {
        self.hasher.hash_one((namespace, key, value))
    }

    fn having(&self, hash: u64) -> impl Iterator<Item = (usize, &Pod)> {
        self.by_label
            .range((hash, 0)..=(hash, usize::MAX))
            .map(|&(_, place)| (place, &*self.all[place]))
    }

    /// The pods that match, each with a number that no other pod has.
    pub fn select(&self, namespace: &str, selector: &LabelSelector) -> Vec<(usize, &Pod)> {
        let Ok(matcher) = Selector::try_from(selector.clone()) else {
            return Vec::new();
        };
        let equalities = selector.match_labels.iter().flatten();
        let equalities = equalities.map(|(key, value)| (key, std::slice::from_ref(value)));
        let sets = selector.match_expressions.iter().flatten().filter(|term| term.operator == "In");
        let sets = sets.map(|term| (&term.key, term.values.as_deref().unwrap_or_default()));
        let terms = equalities.chain(sets).map(|(key, values)| -> BTreeSet<_> {
            values.iter().map(|value| self.hash(namespace, key, value)).collect()
        });
        let pods_with = |hash: &u64| self.shared.get(hash).copied().unwrap_or(1);
        let rarest = terms.min_by_key(|hashes| hashes.iter().map(pods_with).sum::<usize>());
        let mut pods: Vec<_> = match rarest {
            Some(hashes) => hashes.into_iter().flat_map(|hash| self.having(hash)).collect(),
            None => self.all.iter().map(Arc::as_ref).enumerate().collect(),
        };
        pods.retain(|(_, pod)| {
            pod.metadata.namespace == namespace && matcher.matches(&pod.metadata.labels)
        });
        pods
    }
}
