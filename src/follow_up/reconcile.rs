//! One reconcile of a workload: plan, do what the plan says, and plan again until it ends.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tracing::instrument;

use super::cluster::{Cluster, Fault, Fetched};
use super::records::{Reporter, Subject};
use super::schedule::{MAX_WORKLOADS, Task};
use crate::admission::{Guard, Recent};
use crate::model::windows::{DEPARTURE_MATTERS_FOR, PROOF_LASTS, REFUSAL_MATTERS_FOR};
use crate::model::{Kind, Name, WorkloadRef};
use crate::policy::departure::Departure;
use crate::policy::history::{Event, History};
use crate::policy::plan::{self, Access, Read, Snapshot, Source, Step, Trial};
use crate::policy::stop::StopRecords;

/// A conflict is routine, so the object is read again at once, this many times.
const QUICK_TRIES: usize = 4;

pub struct Reconciler {
    pub guard: Arc<Guard>,
    pub reporter: Reporter,
    pub departures: Recent<WorkloadRef, Departure>,
    cluster: Cluster,
    /// The counts that owners have refused, by the namespace, the owner's uid and the count.
    refusals: Recent<(Name, (Name, Option<i32>)), ()>,
    /// Where the webhook was just seen to be called, by the namespace and the kind.
    proofs: Recent<(Name, Name), ()>,
}

/// The objects behind what a snapshot has read.
#[derive(Default)]
struct Objects<'a> {
    workload: Option<Fetched<'a>>,
    owner: Option<Fetched<'a>>,
}

impl Task for Reconciler {
    fn reconcile<'a>(
        &'a self,
        workload: &'a WorkloadRef,
        is_last_try: bool,
    ) -> BoxFuture<'a, anyhow::Result<Option<Duration>>> {
        Box::pin(async move {
            let mut outcome = self.follow_plan(workload, Access::Full).await;
            for _ in 1..QUICK_TRIES {
                if matches!(outcome, Err(Fault::Outdated)) {
                    outcome = self.follow_plan(workload, Access::Full).await;
                }
            }
            if outcome.is_err() && is_last_try {
                for access in [Access::ReadOnly, Access::MemoryOnly] {
                    if self.follow_plan(workload, access).await.is_ok() {
                        break;
                    }
                }
            }
            Ok(outcome?)
        })
    }
}

impl Reconciler {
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

    /// Returns how soon to reconcile again, if at all.
    #[instrument(name = "reconcile", skip_all, fields(namespace = &*workload.namespace, %workload))]
    async fn follow_plan(
        &self,
        workload: &WorkloadRef,
        access: Access,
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
                access,
                read,
            };
            let step = plan::plan(&snapshot, &guard.settings, now);
            read = snapshot.read.clone();
            match step {
                Step::Read(source) => {
                    self.read(source, workload, kind, &mut read, &mut objects).await?;
                }
                Step::Remember(news) => guard.remember(workload.clone(), news, now),
                Step::Requeue(time) => return Ok(Some(time.duration_since(now).unsigned_abs())),
                Step::Unsure => return Err(Fault::Unsure),
                Step::Done => return Ok(None),
                deed => {
                    let api_version = self.cluster.api_version(kind);
                    let subject = Subject { workload, api_version, snapshot: &snapshot, now };
                    match (self.act(&deed, &subject, &objects).await, deed) {
                        // A policy that watches only `/scale` had no part in the trial.
                        (Err(Fault::Refused(words)), Step::HandBack { ask, .. }) => {
                            read.trial = Some((ask.count, Trial::Denied(words)));
                        }
                        (done, _) => return done.map(|()| None),
                    }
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
                if let Some((owner, uid)) = &owned.controller
                    && let Some(kind) = self.guard.settings.owner_kind(owned, &workload.name)
                {
                    objects.owner = cluster.read(kind, namespace, &owner.name).await?;
                    let refusal = (namespace.clone(), (uid.clone(), owned.count));
                    read.is_refused = self.refusals.get(&refusal, Timestamp::now()).is_some();
                }
                read.owner = Some(objects.owner.as_ref().map(|it| it.stored.clone()));
            }
            Source::Records => {
                let ledger = cluster.records(workload).await;
                read.records = Some(History::of(&ledger));
                read.stops = Some(StopRecords::of(&ledger));
            }
            Source::Webhook => {
                let place = (namespace.clone(), workload.kind.clone());
                if self.proofs.get(&place, Timestamp::now()).is_none() {
                    objects.workload.as_ref().ok_or(Fault::Outdated)?.ensure_guarded().await?;
                    self.proofs.update(place, Timestamp::now(), |_| ());
                }
                read.is_guarded = true;
            }
            Source::Trial(count) => {
                let fetched = objects.workload.as_ref().ok_or(Fault::Outdated)?;
                (read.trial, read.is_guarded) =
                    (Some((count, fetched.try_count(count).await?)), true);
            }
            Source::Autoscalers => read.autoscalers = Some(cluster.autoscalers(workload).await?),
        }
        Ok(())
    }

    async fn act(
        &self,
        deed: &Step,
        subject: &Subject<'_>,
        objects: &Objects<'_>,
    ) -> Result<(), Fault> {
        let time = subject.now;
        let remember = |news| self.guard.remember(subject.workload.clone(), news, time);
        match (deed, &objects.workload, &objects.owner) {
            (Step::Report { ask, denial }, ..) => {
                remember(Event::Reported { time, count: ask.count }.into());
                self.reporter.stranded(subject, ask, denial.as_deref());
            }
            (Step::HandBack { ask, count }, Some(workload), _) => {
                workload.scale_to(*count).await?;
                remember(Event::Finished(time).into());
                self.reporter.handed_back(subject, ask, *count);
            }
            (&Step::RaiseToMinimum(count), Some(workload), _) => {
                workload.scale_to(count).await?;
                self.reporter.raised_to_minimum(subject, count);
            }
            (&Step::BringToFreeze(count), Some(workload), _) => {
                workload.scale_to(count).await?;
                self.reporter.brought_to_freeze(subject, count);
            }
            (&Step::Start { stop, count }, Some(workload), _) => {
                workload.scale_to(count).await?;
                remember(stop.settled());
                self.reporter.started(subject, count);
            }
            (&Step::ReportStopped { stop, count }, ..) => {
                remember(stop.settled());
                self.reporter.still_stopped(subject, stop.end, count);
            }
            (&Step::TellOwner(count), _, Some(owner)) => {
                let refusal = match owner.set_count(count).await {
                    Ok(()) => None,
                    Err(Fault::Refused(cause)) => Some(cause),
                    Err(fault) => return Err(fault),
                };
                if refusal.is_some() {
                    let key = (
                        subject.workload.namespace.clone(),
                        (owner.stored.uid.clone(), Some(count)),
                    );
                    self.refusals.update(key, subject.now, |_| ());
                }
                self.reporter.told_owner(subject, owner, count, refusal);
            }
            _ => {}
        }
        Ok(())
    }
}
