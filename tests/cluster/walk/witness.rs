//! Sees every stored version of each workload, each report on it, and when a guard pod was down.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use lab::objects::{Edit, text, workload};
use lab::{Api, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::writers::REVISION;
use crate::support::{name, owners};

#[derive(Clone, Debug)]
pub struct Version {
    /// etcd numbers the versions of all objects in one sequence.
    pub number: u64,
    pub count: i64,
    pub spec: Value,
    pub annotations: Value,
    pub owners: Vec<String>,
    pub seen: Instant,
}

pub fn number_of(object: &Value) -> u64 {
    text(object, "/metadata/resourceVersion").parse().unwrap()
}

impl Version {
    pub fn of(stored: &Value) -> Self {
        let mut owners: Vec<_> = owners(stored).into_iter().map(String::from).collect();
        owners.sort();
        Self {
            number: number_of(stored),
            count: stored["spec"]["replicas"].as_i64().unwrap(),
            spec: stored["spec"].clone(),
            annotations: stored["metadata"]["annotations"].with(json!({REVISION: null})),
            owners,
            seen: Instant::now(),
        }
    }

    pub fn note(&self) -> Option<&str> {
        self.annotations["hpa-guard.io/held"].as_str()
    }
}

pub enum Sight {
    Stored(Version),
    /// The message of a `ReplicasStranded` Event.
    Report(String),
}

/// From a guard pod's kill until the Service sends to it again.
pub struct Outage {
    pub began: Instant,
    pub ended: Option<Instant>,
}

#[derive(Default)]
pub struct Witness {
    listeners: Mutex<HashMap<String, UnboundedSender<Sight>>>,
    pub outages: Mutex<Vec<Outage>>,
    /// How often each thing happened, in all episodes.
    pub tally: Mutex<BTreeMap<&'static str, usize>>,
}

impl Witness {
    /// A task ends only if its watch is lost.
    pub async fn start(api: &Api) -> Result<(Arc<Self>, JoinSet<Result<()>>)> {
        let (witness, mut tasks) = (Arc::<Self>::default(), JoinSet::new());
        for (collection, selector) in [
            ("/apis/apps/v1/deployments", ""),
            ("/apis/apps/v1/statefulsets", ""),
            ("/api/v1/events", "fieldSelector=reason%3DReplicasStranded"),
        ] {
            let (api, witness) = (api.clone(), Arc::clone(&witness));
            tasks.spawn(async move {
                api.watch(collection, selector, |object, _| witness.pass_on(&object)).await
            });
        }
        // A watch begins with a list, which would hide the versions before it.
        for kind in ["Deployment", "StatefulSet"] {
            let mut sights = witness.listen(&kind.to_lowercase());
            api.create(&workload(kind, &kind.to_lowercase(), 0)).await?;
            eventually("the watch has begun", async || Ok(sights.try_recv().is_ok())).await?;
        }
        Ok((witness, tasks))
    }

    fn pass_on(&self, object: &Value) {
        let (workload, sight) = match object["involvedObject"]["name"].as_str() {
            Some(workload) => (workload, Sight::Report(text(object, "/message").to_owned())),
            None => (name(object), Sight::Stored(Version::of(object))),
        };
        if let Some(listener) = self.listeners.lock().get(workload) {
            let _ = listener.send(sight);
        }
    }

    pub fn listen(&self, workload: &str) -> UnboundedReceiver<Sight> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listeners.lock().insert(workload.to_owned(), sender);
        receiver
    }

    pub fn was_a_pod_down(&self, from: Instant, until: Instant) -> bool {
        let overlaps = |it: &Outage| it.began <= until && it.ended.is_none_or(|end| end >= from);
        self.outages.lock().iter().any(overlaps)
    }

    pub fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
    }
}
