//! Sees every stored version of each workload, who scaled it, each report on it, and when a guard
//! pod was down.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use lab::objects::{Edit, items, text, workload};
use lab::{Api, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::writers::REVISION;

#[derive(Clone, Debug)]
pub struct Version {
    /// etcd numbers the versions of all objects in one sequence.
    pub number: u64,
    pub count: i64,
    pub spec: Value,
    pub annotations: Value,
    /// Those of the count, each as `MANAGER/OPERATION`.
    pub owners: Vec<String>,
    pub seen: Instant,
}

pub fn number_of(object: &Value) -> u64 {
    text(object, "/metadata/resourceVersion").parse().unwrap()
}

impl Version {
    pub fn of(stored: &Value) -> Self {
        let mut owners: Vec<_> = items(stored, "/metadata/managedFields")
            .iter()
            .filter(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_object())
            .map(|entry| format!("{}/{}", text(entry, "/manager"), text(entry, "/operation")))
            .collect();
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

    pub fn is_owned_by(&self, manager: &str) -> bool {
        self.owners.iter().any(|owner| owner.split('/').next() == Some(manager))
    }

    pub fn note(&self) -> Option<&str> {
        self.annotations["hpa-guard.io/held"].as_str()
    }
}

pub enum Sight {
    Stored(Version),
    /// The message of a `ReplicasStranded` Event.
    Report(String, Instant),
}

/// Those who change a count of their own accord.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Autoscaler,
    Guard,
}

/// One that reached admission. It was stored only if the version that it rests on was the last.
struct ScaleWrite {
    author: Author,
    rests_on: u64,
    count: i64,
}

/// Of a workload, or of a reference to one.
fn key(metadata: &Value) -> String {
    format!("{}/{}", text(metadata, "/namespace"), text(metadata, "/name"))
}

/// From a guard pod's kill until the Service sends to it again.
pub struct Outage {
    pub began: Instant,
    pub ended: Option<Instant>,
}

#[derive(Default)]
pub struct Witness {
    listeners: Mutex<HashMap<String, UnboundedSender<Sight>>>,
    scale_writes: Mutex<HashMap<String, Vec<ScaleWrite>>>,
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
            let marker = workload(kind, &kind.to_lowercase(), 0);
            let mut sights = witness.listen(&marker);
            api.create(&marker).await?;
            eventually("the watch has begun", async || Ok(sights.try_recv().is_ok())).await?;
        }
        Ok((witness, tasks))
    }

    fn pass_on(&self, object: &Value) {
        let subject = object.get("involvedObject");
        if let Some(listener) =
            self.listeners.lock().get(&key(subject.unwrap_or(&object["metadata"])))
        {
            let _ = listener.send(match subject {
                Some(_) => Sight::Report(text(object, "/message").to_owned(), Instant::now()),
                None => Sight::Stored(Version::of(object)),
            });
        }
    }

    pub fn listen(&self, workload: &Value) -> UnboundedReceiver<Sight> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listeners.lock().insert(key(&workload["metadata"]), sender);
        receiver
    }

    /// Takes the request of an admission review.
    pub fn hear_of_scale_write(&self, request: &Value) {
        let author = match text(request, "/userInfo/username").rsplit(':').next() {
            _ if request["dryRun"] == true => return,
            Some("horizontal-pod-autoscaler") => Author::Autoscaler,
            Some(lab::RELEASE) => Author::Guard,
            _ => return,
        };
        let scale = &request["object"];
        let count = scale["spec"]["replicas"].as_i64().unwrap_or(0);
        let write = ScaleWrite { author, rests_on: number_of(scale), count };
        self.scale_writes.lock().entry(key(request)).or_default().push(write);
    }

    /// Who took the workload from that version to this count, if it was not the episode.
    pub fn author(&self, workload: &Value, version: u64, count: i64) -> Option<Author> {
        let writes = self.scale_writes.lock();
        let mut writes = writes.get(&key(&workload["metadata"]))?.iter();
        writes.find(|it| (it.rests_on, it.count) == (version, count)).map(|it| it.author)
    }

    pub fn has_the_guard_scaled(&self, workload: &Value) -> bool {
        let writes = self.scale_writes.lock();
        let mut writes = writes.get(&key(&workload["metadata"])).into_iter().flatten();
        writes.any(|write| write.author == Author::Guard)
    }

    pub fn was_a_pod_down(&self, from: Instant, until: Instant) -> bool {
        let overlaps = |it: &Outage| it.began <= until && it.ended.is_none_or(|end| end >= from);
        self.outages.lock().iter().any(overlaps)
    }

    pub fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
    }
}
