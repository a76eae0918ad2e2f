//! Finishes what the guard held: after the answer, and never on a request's path.
//!
//! A review or a change in the index only says where to look. What is owed there is the plan's to
//! say, and this only reads, writes and waits.

mod cluster;
mod expiry;
mod freezes;
mod reconcile;
mod records;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use prometheus::IntCounterVec;
use tracing::warn;

use self::cluster::Cluster;
use self::expiry::Expiries;
use self::reconcile::Reconciler;
use self::records::Reporter;
use self::schedule::{Cause, Schedule};
use crate::admission::{Guard, Hint};
use crate::api;
use crate::audit::Recorder;
use crate::audit::resource::{self, ReplicaAudit};
use crate::index::Observer;
use crate::model::{Autoscaler, Record, WorkloadRef};
use crate::policy::departure::Departure;
use crate::policy::history::History;
use crate::policy::plan;

const TICK: Duration = Duration::from_secs(1);
/// The guard pod that this one replaces goes on making holds for a while, and then stops.
const PAUSES_BEFORE_RECOVERY: [Duration; 3] =
    [Duration::ZERO, Duration::from_secs(20), Duration::from_secs(40)];

pub struct FollowUps {
    reconciler: Arc<Reconciler>,
    schedule: Arc<Schedule<Reconciler>>,
    expiries: Expiries,
}

impl FollowUps {
    pub fn new(
        client: &Client,
        guard: Arc<Guard>,
        recorder: Arc<Recorder>,
        counter: IntCounterVec,
        has_ledgers: bool,
    ) -> Self {
        let user = guard.settings.follow_up.as_ref().map(|it| it.user.clone()).unwrap_or_default();
        let cluster = Cluster::new(client.clone(), has_ledgers);
        let reconciler =
            Arc::new(Reconciler::new(guard, cluster, Reporter::new(recorder, counter, user)));
        Self {
            schedule: Schedule::new(Arc::clone(&reconciler)),
            reconciler,
            expiries: Expiries::default(),
        }
    }

    pub fn take_hint(&self, Hint { workload, after, counts }: Hint) {
        self.enqueue(&workload, after.unsigned_abs(), Cause::Review(counts));
    }

    fn enqueue(&self, workload: &WorkloadRef, delay: Duration, cause: Cause) {
        if !self.schedule.add(workload.clone(), delay, cause) {
            self.reconciler.reporter.dropped(workload);
        }
    }

    /// If it is guarded. An HPA may spell a custom kind in lower case, and a review never does.
    fn workload_of(&self, autoscaler: &Autoscaler) -> Option<WorkloadRef> {
        let workload = autoscaler.workload();
        Some(WorkloadRef {
            kind: self.reconciler.kind_of(&workload)?.name.as_str().into(),
            ..workload
        })
    }

    fn owed_under(&self, autoscaler: &Autoscaler, now: Timestamp) -> Option<WorkloadRef> {
        let may_be_owed = |workload: &_| {
            plan::may_be_owed_under(&self.reconciler.guard.facts(workload, now), now)
        };
        self.workload_of(autoscaler).filter(may_be_owed)
    }

    fn enqueue_if_owed(&self, autoscaler: &Autoscaler, delay: Duration) {
        if let Some(workload) = self.owed_under(autoscaler, Timestamp::now()) {
            self.enqueue(&workload, delay, Cause::Index);
        }
    }

    /// An autoscaler may have gone while no guard pod ran, another guard pod may have stopped with
    /// work to do, or a stuck operator's resource may just have been listed. The ReplicaAudits say
    /// where to look.
    pub async fn recover(&self, client: &Client) {
        let Guard { index, settings, .. } = &*self.reconciler.guard;
        if settings.follow_up.is_none() {
            return;
        }
        while index.unlisted().is_some() {
            tokio::time::sleep(TICK / 4).await;
        }
        for pause in PAUSES_BEFORE_RECOVERY {
            tokio::time::sleep(pause).await;
            for namespace in index.namespaces() {
                let visit = |ReplicaAudit { ledger, .. }| {
                    let is_open = History::of(&ledger).is_recent(Timestamp::now());
                    if let Some(workload) =
                        ledger.latest().filter(|_| is_open).map(Record::workload)
                        && plan::may_be_owed_after_hold(
                            &index.find(&workload).autoscalers,
                            settings,
                        )
                    {
                        self.enqueue(&workload, Duration::ZERO, Cause::Index);
                    }
                };
                if let Err(error) = resource::visit(client, namespace, visit).await {
                    let error = api::describe(&error);
                    warn!(namespace, error, "could not look for unfinished holds");
                }
            }
        }
    }
}

impl Observer for FollowUps {
    fn autoscaler_changed(
        &self,
        old: Option<&Autoscaler>,
        new: Option<&Autoscaler>,
        after_gap: bool,
    ) {
        let now = Timestamp::now();
        self.expiries.replace(old, new, now);
        let stays = old.zip(new).is_some_and(|(old, new)| old.workload() == new.workload());
        if let Some(gone) = old.filter(|_| !stays)
            && let Some(workload) = self.workload_of(gone)
        {
            let depart =
                |earlier| Departure::of(gone, new.is_some(), after_gap, now).after(earlier);
            self.reconciler.departures.update(workload.clone(), now, depart);
            self.enqueue(&workload, Duration::ZERO, Cause::Index);
        }
        if let Some(new) = new {
            self.enqueue_if_owed(new, Duration::ZERO);
        }
    }

    fn guarding_changed(&self) {
        for autoscaler in self.reconciler.guard.index.with_freeze() {
            // The API server must have heard of the change too.
            self.enqueue_if_owed(&autoscaler, TICK);
        }
    }
}
