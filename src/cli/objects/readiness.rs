//! Whether the pods that a workload's count calls for run, and if not, what is in their way.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::pods::Pod;
use super::workload::{Workload, may_own};
use crate::text;

/// A pod that has been unready for longer is not merely starting.
const TIME_TO_START: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Readiness {
    #[serde(skip)]
    pub wanted: i32,
    pub existing: i32,
    pub ready: i32,
}

pub struct Obstacle<'a> {
    pub cause: String,
    /// The pod to look at, or none for the workload itself.
    pub pod: Option<&'a Pod>,
    /// It is more than the usual wait for a new pod.
    pub is_lasting: bool,
}

fn own<'a>(workload: &Workload, pods: &[&'a Pod]) -> Vec<&'a Pod> {
    let is_own = |pod: &&Pod| may_own(&workload.reference, pod) && !pod.has_ended();
    pods.iter().copied().filter(is_own).collect()
}

impl Readiness {
    /// By its pods among these, or else by its status. Nothing if neither tells.
    pub fn of(workload: &Workload, pods: &[&Pod]) -> Option<Self> {
        let (wanted, pods) = (workload.replicas?, own(workload, pods));
        if pods.is_empty() {
            // A status leaves 0 out, but a custom kind's may never have the field.
            let ready = workload.ready_replicas.or(workload.has_known_pods().then_some(0))?;
            return Some(Self { wanted, existing: workload.status_replicas.max(ready), ready });
        }
        let staying = || pods.iter().filter(|pod| !pod.is_deleted());
        let [existing, ready] = [staying().count(), staying().filter(|pod| pod.is_ready()).count()]
            .map(|pods| pods.try_into().unwrap_or(i32::MAX));
        Some(Self { wanted, existing, ready })
    }

    pub fn is_short(self) -> bool {
        self.ready < self.wanted
    }

    /// `is set to 8 replicas, of which 3 exist and 2 are ready`
    pub fn predicate(self) -> String {
        let existing = text::counted(self.existing, "exists and ", "exist and ");
        format!(
            "is set to {}, of which {}{} ready",
            text::counted(self.wanted, "replica", "replicas"),
            if self.existing < self.wanted { &existing } else { "" },
            text::counted(self.ready, "is", "are")
        )
    }

    /// What keeps a workload that is short of pods from having them.
    pub fn obstacle<'a>(
        self,
        workload: &Workload,
        pods: &[&'a Pod],
        now: Timestamp,
    ) -> Obstacle<'a> {
        let mut unready = own(workload, pods);
        unready.retain(|pod| pod.is_deleted() || !pod.is_ready());
        // A StatefulSet's pods come in the order of their numbers.
        unready.sort_by_key(|pod| (pod.metadata.name.len(), &pod.metadata.name));
        let is_missing = self.existing < self.wanted;
        if let Some(first) = unready.first().filter(|_| is_missing && workload.starts_in_order) {
            let obstacle = of_pod(first, now);
            let cause = format!("with OrderedReady the rest wait for one pod: {}", obstacle.cause);
            return Obstacle { cause, ..obstacle };
        }
        if let Some(refusal) = workload.refusal.as_ref().filter(|_| is_missing) {
            let cause = format!("its pods cannot be created: {refusal}");
            return Obstacle { cause, pod: None, is_lasting: true };
        }
        let of_pods = unready.iter().filter(|pod| !pod.is_deleted()).map(|pod| of_pod(pod, now));
        of_pods.min_by_key(|obstacle| !obstacle.is_lasting).unwrap_or_else(|| Obstacle {
            cause: "nothing that could be read says why".to_owned(),
            pod: None,
            is_lasting: false,
        })
    }
}

fn of_pod(pod: &Pod, now: Timestamp) -> Obstacle<'_> {
    let waited = now.duration_since(pod.unready_since().unwrap_or(now));
    let span =
        humantime::format_duration(Duration::from_secs(waited.as_secs().max(0).unsigned_abs()));
    let (state, is_lasting) = match pod.fault() {
        _ if pod.is_deleted() => ("is still being deleted".to_owned(), waited > TIME_TO_START),
        Some(fault) => (fault, true),
        None => (format!("has been unready for {span}"), waited > TIME_TO_START),
    };
    Obstacle { cause: format!("pod {} {state}", pod.metadata.name), pod: Some(pod), is_lasting }
}
