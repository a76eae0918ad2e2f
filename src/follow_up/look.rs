//! One look at a workload: plan, do what the plan says, and plan again until it ends.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use tracing::instrument;

use super::cluster::{Cluster, Fault, Fetched};
use super::records::{Reporter, Subject};
use super::schedule::{MAX_WORKLOADS, Task};
use crate::admission::{Guard, Recent};
use crate::model::{Kind, Name, WorkloadRef};
use crate::policy::asks::{Memories, Word};
use crate::policy::departure::{DEPARTURE_MATTERS_FOR, Departure};
use crate::policy::plan::{self, REFUSAL_MATTERS_FOR, Reach, Read, Snapshot, Source, Step};

/// A conflict is routine, so the object is read again at once, this many times.
const QUICK_TRIES: usize = 4;
/// The chart's webhooks select by namespace, so one dry run serves a burst of writes there.
const PROOF_LASTS: SignedDuration = SignedDuration::from_secs(1);

pub struct Looker {
    pub guard: Arc<Guard>,
    pub reporter: Reporter,
    pub departures: Recent<WorkloadRef, Departure>,
    cluster: Cluster,
    /// By the owner's uid, and the count.
    refusals: Recent<(Name, Option<i32>), ()>,
    /// By the namespace and the kind.
    proofs: Recent<(Name, Name), ()>,
}

/// The objects behind what a snapshot has read.
#[derive(Default)]
struct Objects<'a> {
    workload: Option<Fetched<'a>>,
    owner: Option<Fetched<'a>>,
}

impl Task for Looker {
    fn look<'a>(
        &'a self,
        workload: &'a WorkloadRef,
        is_last_try: bool,
    ) -> BoxFuture<'a, anyhow::Result<Option<Duration>>> {
        Box::pin(async move {
            let mut outcome = self.follow_plan(workload, Reach::Full).await;
            for _ in 1..QUICK_TRIES {
                if matches!(outcome, Err(Fault::Outdated)) {
                    outcome = self.follow_plan(workload, Reach::Full).await;
                }
            }
            if outcome.is_err() && is_last_try {
                for reach in [Reach::ReadOnly, Reach::MemoryOnly] {
                    if self.follow_plan(workload, reach).await.is_ok() {
                        break;
                    }
                }
            }
            Ok(outcome?)
        })
    }
}

impl Looker {
    pub fn new(guard: Arc<Guard>, cluster: Cluster, reporter: Reporter) -> Self {
        Self {
            guard,
            reporter,
            cluster,
            departures: Recent::new(DEPARTURE_MATTERS_FOR, MAX_WORKLOADS),
            refusals: Recent::new(REFUSAL_MATTERS_FOR, MAX_WORKLOADS),
            proofs: Recent::new(PROOF_LASTS, MAX_WORKLOADS),
        }
    }

    pub fn kind_of(&self, workload: &WorkloadRef) -> Option<&Kind> {
        self.guard.guarded_kinds().find(|kind| {
            kind.group == workload.group && kind.name.eq_ignore_ascii_case(&workload.kind)
        })
    }

    /// Returns how soon to look again, if at all.
    #[instrument(name = "look", skip_all, fields(namespace = &*workload.namespace, %workload))]
    async fn follow_plan(
        &self,
        workload: &WorkloadRef,
        reach: Reach,
    ) -> Result<Option<Duration>, Fault> {
        let (guard, Some(kind)) = (&self.guard, self.kind_of(workload)) else {
            return Ok(None);
        };
        let (mut read, mut objects) = (Read::default(), Objects::default());
        loop {
            let now = Timestamp::now();
            let snapshot = Snapshot {
                name: workload.name.clone(),
                facts: guard.facts(workload, now),
                departure: self.departures.get(workload, now),
                is_healthy: guard.index.is_healthy(&workload.namespace),
                sees_scaled_objects: guard.index.watches.scaled_objects,
                reach,
                read,
            };
            let step = plan::plan(&snapshot, &guard.settings, now);
            read = snapshot.read.clone();
            match step {
                Step::Read(source) => {
                    self.read(source, workload, kind, &mut read, &mut objects).await?;
                }
                Step::Remember(news) => guard.remember(workload.clone(), news, now),
                Step::LookAgain(time) => return Ok(Some(time.duration_since(now).unsigned_abs())),
                Step::Unsure => return Err(Fault::Unsure),
                Step::Done => return Ok(None),
                deed => {
                    let api_version = self.cluster.api_version(kind);
                    let subject = Subject { workload, api_version, snapshot: &snapshot, now };
                    return self.act(deed, &subject, &objects).await.map(|()| None);
                }
            }
        }
    }

    async fn read<'a>(
        &'a self,
        source: Source,
        workload: &WorkloadRef,
        kind: &'a Kind,
        read: &mut Read,
        objects: &mut Objects<'a>,
    ) -> Result<(), Fault> {
        let (cluster, namespace) = (&self.cluster, &workload.namespace);
        match source {
            Source::Workload => {
                let is_ours = |object: &Fetched| {
                    !kind.is_left_to_its_controller() || object.stored.controller.is_none()
                };
                objects.workload =
                    cluster.read(kind, namespace, &workload.name).await?.filter(is_ours);
                read.workload = Some(objects.workload.as_ref().map(|it| it.stored.clone()));
            }
            Source::Owner => {
                let owned = &objects.workload.as_ref().ok_or(Fault::Outdated)?.stored;
                if let Some(((owner, uid), follow_up)) =
                    owned.controller.as_ref().zip(self.guard.settings.follow_up.as_ref())
                    && let Some(kind) = follow_up.owner_kind(owner, &workload.name)
                {
                    objects.owner = cluster.read(kind, namespace, &owner.name).await?;
                    let refusal = (uid.clone(), owned.count);
                    read.is_refused = self.refusals.get(&refusal, Timestamp::now()).is_some();
                }
                read.owner = Some(objects.owner.as_ref().map(|it| it.stored.clone()));
            }
            Source::Records => read.records = Some(cluster.records(workload).await),
            Source::Webhook => {
                let place = (namespace.clone(), workload.kind.clone());
                if self.proofs.get(&place, Timestamp::now()).is_none() {
                    objects.workload.as_ref().ok_or(Fault::Outdated)?.ensure_guarded().await?;
                    self.proofs.update(place, Timestamp::now(), |_| ());
                }
                read.is_guarded = true;
            }
            Source::Autoscalers => read.autoscalers = Some(cluster.autoscalers(workload).await?),
        }
        Ok(())
    }

    async fn act(
        &self,
        deed: Step,
        subject: &Subject<'_>,
        objects: &Objects<'_>,
    ) -> Result<(), Fault> {
        let settle = || {
            let news = Memories { word: Some(Word::Settled(subject.now)), create: None };
            self.guard.remember(subject.workload.clone(), news, subject.now);
        };
        match (deed, &objects.workload, &objects.owner) {
            (Step::Report(ask), ..) => {
                settle();
                self.reporter.stranded(subject, &ask);
            }
            (Step::HandBack(ask), Some(workload), _) => {
                workload.scale_to(ask.count).await?;
                settle();
                self.reporter.handed_back(subject, &ask);
            }
            (Step::BringToFreeze(count), Some(workload), _) => {
                workload.scale_to(count).await?;
                self.reporter.brought_to_freeze(subject, count);
            }
            (Step::TellOwner(count), _, Some(owner)) => {
                let refusal = match owner.set_count(count).await {
                    Ok(()) => None,
                    Err(Fault::Refused(cause)) => Some(cause),
                    Err(fault) => return Err(fault),
                };
                if refusal.is_some() {
                    let key = (owner.stored.uid.clone(), Some(count));
                    self.refusals.update(key, subject.now, |_| ());
                }
                self.reporter.told_owner(subject, owner, count, refusal);
            }
            _ => {}
        }
        Ok(())
    }
}
