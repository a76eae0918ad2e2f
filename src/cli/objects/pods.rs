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
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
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
    Ignored,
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

    /// What utilization is measured against, or the containers that lack the request.
    pub fn request(&self, resource: &str, only: Option<&str>) -> Result<i64, Vec<&Container>> {
        let containers =
            || self.running().filter(|container| only.is_none_or(|name| name == container.name));
        let requests =
            || containers().filter_map(|container| container.resources.request(resource));
        let sum = requests().fold(0, |sum: i64, request| sum.saturating_add(request.0));
        let lacking: Vec<_> = containers()
            .filter(|container| container.resources.request(resource).is_none())
            .collect();

        let is_pod_level = only.is_none()
            && ["cpu", "memory"].iter().any(|name| self.resources.request(name).is_some());
        if !is_pod_level {
            return if lacking.is_empty() { Ok(sum) } else { Err(lacking) };
        }
        // With any pod-level request, the controller takes the pod's total as the scheduler does.
        let own = self.resources.requests.get(resource).map(|request| request.0);
        let total = own
            .or(requests().next().map(|_| sum))
            .or(self.resources.request(resource).map(|limit| limit.0));
        let overhead = self.overhead.get(resource).map_or(0, |overhead| overhead.0);
        total.map(|total| total.saturating_add(overhead)).ok_or(lacking)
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

    /// It is left out of every sum.
    pub fn is_ignored(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.status.phase == "Failed"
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

    /// `warm_up` is given for CPU alone; for any other metric an unready pod counts.
    pub fn participation(
        &self,
        sample: Option<&Sample>,
        warm_up: Option<WarmUp>,
        now: Timestamp,
    ) -> Participation {
        match (self.status.phase.as_str(), sample) {
            _ if self.is_ignored() => Participation::Ignored,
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
