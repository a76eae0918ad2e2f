//! Pods, their requests and their samples, as the controller counts them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::Quantity;

pub type Amounts = BTreeMap<String, Quantity>;

/// A pod, or a pod template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: PodMetadata,
    pub spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodMetadata {
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    pub owner_references: Vec<OwnerRef>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

/// The kind and name of the workload that a pod belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodOwner<'a> {
    pub kind: &'a str,
    pub name: &'a str,
}

impl std::fmt::Display for PodOwner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    resources: Resources,
    restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    start_time: Option<Timestamp>,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Waiting>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: Quantity,
    pub taken: Timestamp,
    pub window: SignedDuration,
}

/// Two flags of the controller, which decide when a new pod's CPU counts.
#[derive(Clone, Copy, Debug)]
pub struct WarmUp {
    pub initialization: SignedDuration,
    pub readiness_delay: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Participation {
    Unready,
    Missing,
    Counted(Quantity),
}

impl Resources {
    /// The API server fills a pod's missing request from its limit, though not a template's.
    fn request(&self, resource: &str) -> Option<Quantity> {
        self.requests.get(resource).or(self.limits.get(resource)).copied()
    }
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl PodSpec {
    /// Where a manifest gives the container, from the pod's spec on.
    pub fn pointer_to(&self, container: &Container) -> String {
        let place = |all: &[Container]| all.iter().position(|one| one.name == container.name);
        match place(&self.containers) {
            Some(place) => format!("/containers/{place}"),
            None => format!("/initContainers/{}", place(&self.init_containers).unwrap_or(0)),
        }
    }

    /// Regular containers and sidecars; a plain init container has ended and does not count.
    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.containers
            .iter()
            .chain(self.init_containers.iter().filter(|container| container.is_sidecar()))
    }

    fn measured<'a>(&'a self, only: Option<&str>) -> impl Iterator<Item = &'a Container> {
        self.running().filter(move |container| only.is_none_or(|name| name == container.name))
    }

    fn has_own_requests(&self) -> bool {
        ["cpu", "memory"].iter().any(|name| self.resources.request(name).is_some())
    }

    /// The most that the pod, or one container of it, can use. Nothing if there is no bound.
    pub fn limit(&self, resource: &str, only: Option<&str>) -> Option<i64> {
        // A limit of 0 is none.
        let of = |resources: &Resources| Some(resources.limits.get(resource)?.0).filter(|&n| n > 0);
        let mut limits = self.measured(only).map(|container| of(&container.resources));
        let sum = limits.try_fold(0, |sum: i64, limit| Some(sum.saturating_add(limit?)));
        sum.filter(|&sum| sum > 0).into_iter().chain(of(&self.resources)).min()
    }

    /// What its runtime adds to a pod-level request.
    pub fn overhead(&self, resource: &str, only: Option<&str>) -> i64 {
        let overhead = self.overhead.get(resource);
        overhead.filter(|_| only.is_none() && self.has_own_requests()).map_or(0, |amount| amount.0)
    }

    /// What utilization is measured against, or the containers that lack the request.
    pub fn request(&self, resource: &str, only: Option<&str>) -> Result<i64, Vec<&Container>> {
        let containers = || self.measured(only);
        let requests =
            || containers().filter_map(|container| container.resources.request(resource));
        let sum = requests().fold(0, |sum: i64, request| sum.saturating_add(request.0));
        let lacking: Vec<_> = containers()
            .filter(|container| container.resources.request(resource).is_none())
            .collect();

        if only.is_some() || !self.has_own_requests() {
            return if lacking.is_empty() { Ok(sum) } else { Err(lacking) };
        }
        // With any pod-level request, the controller takes the pod's total as the scheduler does.
        let own = self.resources.requests.get(resource).map(|request| request.0);
        let total = own
            .or(requests().next().map(|_| sum))
            .or(self.resources.request(resource).map(|limit| limit.0));
        total.ok_or(lacking)
    }
}

impl Pod {
    /// A ReplicaSet is named for its Deployment and a label of its pods, so it need not be read.
    pub fn owner(&self) -> PodOwner<'_> {
        let PodMetadata { name, labels, owner_references, .. } = &self.metadata;
        let Some(direct) = owner_references.iter().find(|owner| owner.controller) else {
            return PodOwner { kind: "Pod", name };
        };
        let by_hash = |label: &str, kind| {
            let name = direct.name.strip_suffix(labels.get(label)?)?.strip_suffix('-')?;
            Some(PodOwner { kind, name })
        };
        let above = match direct.kind.as_str() {
            "ReplicaSet" => by_hash("pod-template-hash", "Deployment")
                .or_else(|| by_hash("rollouts-pod-template-hash", "Rollout")),
            "ReplicationController" => labels
                .get("deploymentconfig")
                .filter(|name| direct.name.starts_with(*name) && direct.name != **name)
                .map(|name| PodOwner { kind: "DeploymentConfig", name }),
            _ => None,
        };
        above.unwrap_or(PodOwner { kind: &direct.kind, name: &direct.name })
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// It is left out of every sum, in any version of Kubernetes.
    pub fn is_ignored(&self) -> bool {
        self.is_deleted() || self.status.phase == "Failed"
    }

    /// What the scheduler or the kubelet says keeps it from running.
    pub fn fault(&self) -> Option<String> {
        let PodStatus { conditions, container_statuses, init_container_statuses, .. } =
            &self.status;
        let mut unmet = conditions.iter().filter(|condition| condition.status == "False");
        if let Some(unplaced) = unmet.find(|condition| condition.r#type == "PodScheduled") {
            return Some(format!("has no node ({}): {}", unplaced.reason, unplaced.message));
        }
        let containers = init_container_statuses.iter().chain(container_statuses);
        let mut waits = containers.filter_map(|container| container.state.waiting.as_ref());
        let stuck = waits
            .find(|it| !matches!(&*it.reason, "ContainerCreating" | "PodInitializing" | ""))?;
        Some(format!("has a container in {}", stuck.reason))
    }

    /// For a pod that is not ready, or is being deleted.
    pub fn unready_since(&self) -> Option<Timestamp> {
        let changed = self.ready_condition().and_then(|ready| ready.last_transition_time);
        self.metadata.deletion_timestamp.or(changed).or(self.metadata.creation_timestamp)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Failed" | "Succeeded")
    }

    fn ready_condition(&self) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.status.phase == "Running"
            && self.ready_condition().is_some_and(|ready| ready.status == "True")
    }

    /// For a pod that is not ignored. `warm_up` is given for CPU alone; for any other metric an
    /// unready pod counts.
    pub fn participation(
        &self,
        sample: Option<&Sample>,
        warm_up: Option<WarmUp>,
        now: Timestamp,
    ) -> Participation {
        match (self.status.phase.as_str(), sample) {
            ("Pending", _) => Participation::Unready,
            (_, None) => Participation::Missing,
            (_, Some(sample))
                if warm_up.is_some_and(|warm_up| self.is_warming_up(sample, warm_up, now)) =>
            {
                Participation::Unready
            }
            (_, Some(sample)) => Participation::Counted(sample.value),
        }
    }

    fn is_warming_up(&self, sample: &Sample, warm_up: WarmUp, now: Timestamp) -> bool {
        let (Some(ready), Some(start)) = (self.ready_condition(), self.status.start_time) else {
            return true;
        };
        let changed = ready.last_transition_time.unwrap_or(Timestamp::MIN);
        if now.duration_since(start) < warm_up.initialization {
            ready.status == "False" || sample.taken.duration_since(changed) < sample.window
        } else {
            ready.status == "False" && changed.duration_since(start) < warm_up.readiness_delay
        }
    }
}
