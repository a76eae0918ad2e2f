//! The parts of an HPA's target that the checks look at.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::last_write::{ManagedFields, SpecWriter};
use super::parking::{DOWNSCALED_FROM, Parking};
use super::pods::{OwnerRef, Pod, PodOwner};
use crate::model::annotations::PREFIX;
use crate::model::document::{Origin, typed};
use crate::model::note::HELD;
use crate::model::{Kind, ObjectRef, WorkloadRef, may_be_custom};

#[derive(Clone, Debug)]
pub struct Workload {
    pub reference: WorkloadRef,
    pub uid: String,
    pub replicas: Option<i32>,
    pub status_replicas: i32,
    pub ready_replicas: Option<i32>,
    /// The API server's words, if it refuses the workload's pods.
    pub refusal: Option<String>,
    /// A StatefulSet that makes no pod until the earlier ones are ready.
    pub starts_in_order: bool,
    /// Who keeps it at 0 on purpose.
    pub parking: Option<Parking>,
    pub selector: Option<LabelSelector>,
    /// Named and owned as one of its pods would be.
    pub template: Option<Arc<Pod>>,
    /// Settings that were put here, where they have no effect, instead of on the HPA.
    pub guard_annotations: Vec<String>,
    pub writers: Vec<SpecWriter>,
    pub controller: Option<OwnerRef>,
    pub replicas_path: String,
    /// The Deployment that an Argo Rollout takes its pod template from.
    pub template_from: Option<WorkloadRef>,
    pub origin: Option<Origin>,
    /// What a manifest has for the count, if that is still a variable.
    pub replicas_variable: Option<String>,
    /// Some of a manifest's requests or limits are variables, and so only stand-ins here.
    pub has_variable_amounts: bool,
}

/// Where the objects of a kind keep what its scale subresource serves.
#[derive(Clone, Debug)]
pub struct ScalePaths {
    pub replicas: String,
    pub selector: Option<String>,
}

impl Default for ScalePaths {
    fn default() -> Self {
        Self { replicas: ".spec.replicas".to_owned(), selector: None }
    }
}

impl Workload {
    pub fn read(reference: WorkloadRef, object: &Value, paths: &ScalePaths) -> Result<Self> {
        let at = |path: &str| object.pointer(&path.replace('.', "/"));
        let template = match reference.kind.as_str() {
            "Pod" => Some(object),
            "CronJob" => at(".spec.jobTemplate.spec.template"),
            _ => at(".spec.template"),
        };
        let template = match template.map(typed::<Pod>).transpose() {
            // A custom kind's `template` may be anything.
            Err(error) if !may_be_custom(&reference.group) => {
                return Err(error.context("the pod template"));
            }
            read => read.ok().flatten().filter(|pod| pod.spec.running().next().is_some()),
        };
        let served = paths.selector.as_deref().and_then(at).and_then(Value::as_str);
        let declared = at(".spec.selector").and_then(|selector| {
            typed(selector).map(labels_selector).or_else(|_| typed(selector)).ok()
        });
        let implied = || template.as_ref().map(|pod| labels_selector(pod.metadata.labels.clone()));
        let selects_some = |selector: &LabelSelector| {
            selector.match_labels.iter().flatten().next().is_some()
                || selector.match_expressions.iter().flatten().next().is_some()
        };

        let metadata = &object["metadata"];
        let annotations = metadata["annotations"].as_object().into_iter().flatten();
        let managed: Vec<ManagedFields> = typed(&metadata["managedFields"]).unwrap_or_default();
        let owners: Vec<OwnerRef> = typed(&metadata["ownerReferences"]).unwrap_or_default();
        let path = &paths.replicas;
        let writers = SpecWriter::all(&managed, &path.split('.').skip(1).collect::<Vec<_>>());
        let replicas = at(path).map(typed).transpose().context("the replica count")?;
        let is_downscaled = metadata["annotations"].get(DOWNSCALED_FROM).is_some();
        let number = |path| at(path).and_then(|number| typed(number).ok());
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let failure =
            conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True");
        Ok(Self {
            uid: metadata["uid"].as_str().unwrap_or_default().to_owned(),
            replicas,
            status_replicas: number(".status.replicas").unwrap_or(0),
            ready_replicas: number(".status.readyReplicas"),
            refusal: failure.and_then(|failure| failure["message"].as_str()).map(String::from),
            starts_in_order: object["spec"]["podManagementPolicy"] == "OrderedReady",
            parking: Parking::marked(is_downscaled, &writers).filter(|_| replicas == Some(0)),
            selector: served
                .and_then(equalities)
                .or(declared)
                .or_else(implied)
                .filter(selects_some),
            template: template.map(|template| as_pod_of(&reference, template).into()),
            guard_annotations: annotations
                .filter(|(key, _)| key.starts_with(PREFIX) && **key != HELD)
                .map(|(key, _)| key.clone())
                .collect(),
            writers,
            controller: owners.into_iter().find(|owner| owner.controller),
            replicas_path: path.clone(),
            template_from: at(".spec.workloadRef")
                .and_then(|lender| typed::<ObjectRef>(lender).ok())
                .map(|of| WorkloadRef::new(&reference.namespace, of.group(), &of.kind, &of.name)),
            reference,
            origin: None,
            replicas_variable: None,
            has_variable_amounts: false,
        })
    }

    /// `Deployment web`
    pub fn title(&self) -> String {
        format!("{} {}", self.reference.kind, self.reference.name)
    }

    /// A merge patch that sets the count.
    pub fn count_patch(&self, count: i32) -> Value {
        let keys = self.replicas_path.rsplit('.').filter(|key| !key.is_empty());
        keys.fold(json!(count), |inner, key| json!({key: inner}))
    }

    pub fn as_owner(&self) -> PodOwner<'_> {
        PodOwner { kind: &self.reference.kind, name: &self.reference.name }
    }

    pub fn has_known_pods(&self) -> bool {
        has_known_pods(&self.reference)
    }

    /// Whether the pods of another owner are in effect this workload's.
    pub fn takes_over(&self, owner: PodOwner) -> bool {
        match (self.reference.kind.as_str(), owner.kind) {
            ("ReplicaSet" | "ReplicationController", "Pod") => true,
            // Manifests do not show whether the Deployment that lends its template has pods.
            ("Rollout", "Deployment") => self.origin.is_some(),
            // These are the workload's own controller.
            _ => self.controller.as_ref().is_some_and(|above| {
                (above.kind.as_str(), above.name.as_str()) == (owner.kind, owner.name)
            }),
        }
    }
}

/// An operator's resource makes its pods through objects of any name, so it may own them all.
pub fn has_known_pods(WorkloadRef { group, kind, .. }: &WorkloadRef) -> bool {
    Kind::built_in().iter().any(|known| known.group == *group && known.name == *kind)
        || matches!(kind.as_str(), "Rollout" | "DeploymentConfig")
}

/// Whether a pod that the workload's selector matches may be its own.
pub fn may_own(workload: &WorkloadRef, pod: &Pod) -> bool {
    let is_it = |kind: &str, name: &str| workload.kind == kind && workload.name == name;
    !has_known_pods(workload)
        || is_it(pod.owner().kind, pod.owner().name)
        || pod.metadata.owner_references.iter().any(|owner| is_it(&owner.kind, &owner.name))
}

fn as_pod_of(workload: &WorkloadRef, mut template: Pod) -> Pod {
    let (kind, name) = (workload.kind.to_string(), workload.name.to_string());
    template.metadata.namespace = workload.namespace.to_string();
    template.metadata.name = format!("those of {kind} {name}");
    template.metadata.owner_references =
        vec![OwnerRef { kind, name, controller: true, ..OwnerRef::default() }];
    template
}

fn labels_selector(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

/// A selector in its text form, if it is nothing but `key=value` terms.
fn equalities(selector: &str) -> Option<LabelSelector> {
    let term = |term: &str| {
        term.split_once('=')
            .map(|(key, value)| (key.to_owned(), value.trim_start_matches('=').to_owned()))
    };
    selector
        .split(',')
        .map(term)
        .collect::<Option<_>>()
        .filter(|_| !selector.contains(['!', '(']))
        .map(labels_selector)
}
