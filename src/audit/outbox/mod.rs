//! Carries records to the API server: folded, paced, retried, and in bounded memory.
//!
//! Each namespace has a lane with a share of the writers and of the room, so that one tenant's
//! flood or failure costs the others neither time nor records.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::failure::{Cause, Failure};
use crate::model::{Ledger, Record, Run};
use crate::telemetry::metrics::Delivery;
use crate::{api, text};

/// The first record for an object goes out at once, and later ones this far apart.
const PACE: Duration = Duration::from_secs(5);
/// About 10 MB. Like attempts fold into one run, so only an outage fills it.
const MAX_QUEUED_RUNS: usize = 5_000;
/// Beyond that, a namespace may hold as much as is left of this, so some is always left.
const RESERVED_RUNS: usize = 2_000;
const CONCURRENT_WRITES: usize = 8;
const CONCURRENT_WRITES_IN_A_NAMESPACE: usize = 2;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// An API server that has just started says 403 or 404 until its caches fill.
const MAX_REJECTIONS: u32 = 10;
/// An outage is waited out however long it lasts, so one that outlasts this many tries is logged.
const QUIET_TRIES: u32 = 30;

pub trait Destination: Send + Sync + 'static {
    /// Records of one namespace with the same key go to the same object.
    fn key<'a>(&self, record: &'a Record) -> Key<'a>;

    /// Must do nothing if this `sequence` is already stored, since a write can succeed unheard.
    fn write<'a>(&'a self, batch: &'a Ledger, sequence: u64) -> Writing<'a>;
}

pub type Writing<'a> = BoxFuture<'a, Result<(), Failure>>;

/// In parts, so that a review allocates nothing to find its batch.
pub type Key<'a> = [&'a str; 5];

#[derive(Default)]
struct Queue {
    /// A lane is present exactly as long as it has a key.
    lanes: HashMap<String, Lane>,
    /// The runs that are waiting or being written.
    runs: usize,
    /// Where a key is put together.
    key: String,
}

struct Lane {
    /// A key is present exactly as long as a task is delivering for it.
    waiting: HashMap<String, Ledger>,
    runs: usize,
    records: u64,
    writers: Arc<Semaphore>,
}

impl Lane {
    fn new() -> Self {
        let writers = Arc::new(Semaphore::new(CONCURRENT_WRITES_IN_A_NAMESPACE));
        Self { waiting: HashMap::new(), runs: 0, records: 0, writers }
    }

    /// Returns the runs that the queue has now.
    fn add(&mut self, key: &str, run: Run, queued: usize) -> usize {
        let Some(batch) = self.waiting.get_mut(key) else {
            self.waiting.insert(key.to_owned(), Ledger::default());
            return self.add(key, run, queued);
        };
        let before = batch.history.len();
        batch.add(run);
        batch.trim();
        let growth = batch.history.len() - before;
        self.runs += growth;
        self.records += 1;
        queued + growth
    }
}

pub struct Outbox {
    destination: Box<dyn Destination>,
    pub meter: Delivery,
    queue: Mutex<Queue>,
    /// It serves in order of arrival and each lane has few in line, so the lanes take turns.
    writers: Semaphore,
    sequence: AtomicU64,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Outbox {
    pub fn new(destination: impl Destination, meter: Delivery) -> Arc<Self> {
        Arc::new(Self {
            destination: Box::new(destination),
            meter,
            queue: Mutex::default(),
            writers: Semaphore::new(CONCURRENT_WRITES),
            sequence: AtomicU64::new(1),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        })
    }

    pub fn push(self: &Arc<Self>, record: &Arc<Record>) {
        let (namespace, run) = (&record.namespace, Run::from(Arc::clone(record)));
        let mut queue = self.queue.lock();
        let Queue { lanes, runs, key } = &mut *queue;
        key.clear();
        key.extend(self.destination.key(record).into_iter().flat_map(|part| [part, "/"]));

        let lane = lanes.get_mut(namespace);
        let own_runs = lane.as_ref().map_or(0, |lane| lane.runs);
        let has_room =
            *runs < MAX_QUEUED_RUNS || *runs + own_runs < MAX_QUEUED_RUNS + RESERVED_RUNS;
        let batch = || lane.as_ref()?.waiting.get(key);
        if !has_room && !batch().is_some_and(|batch| batch.continues(&run)) {
            return self.meter.drop_records(namespace, 1, "the queue is full");
        }

        let lane = match lane {
            Some(lane) => lane,
            None => lanes.entry(namespace.clone()).or_insert_with(Lane::new),
        };
        let keys = lane.waiting.len();
        *runs = lane.add(key, run, *runs);
        self.meter.queued.inc();
        if lane.waiting.len() > keys {
            let writers = Arc::clone(&lane.writers);
            self.tasks.spawn(Arc::clone(self).deliver_all(namespace.clone(), key.clone(), writers));
        }
    }

    /// Writes what is queued without pacing, and counts what is left at the deadline as dropped.
    pub async fn flush(&self, deadline: Duration) {
        self.closing.cancel();
        self.tasks.close();
        if timeout(deadline, self.tasks.wait()).await.is_err() {
            for (namespace, lane) in &self.queue.lock().lanes {
                self.meter.drop_records(namespace, lane.records, "the guard pod is stopping");
            }
        }
    }

    async fn deliver_all(self: Arc<Self>, namespace: String, key: String, writers: Arc<Semaphore>) {
        while let Some(batch) = self.take(&namespace, &key) {
            match self.deliver(&batch, &writers).await {
                Ok(()) => self.meter.written.inc_by(batch.total),
                Err(error) => {
                    self.meter.drop_records(&namespace, batch.total, &api::describe(&error));
                }
            }
            self.release(&namespace, &batch);
            drop(batch);
            self.closing.run_until_cancelled(sleep(PACE)).await;
        }
    }

    fn take(&self, namespace: &str, key: &str) -> Option<Ledger> {
        let lanes = &mut self.queue.lock().lanes;
        let waiting = &mut lanes.get_mut(namespace)?.waiting;
        let batch = std::mem::take(waiting.get_mut(key)?);
        if batch.total > 0 {
            return Some(batch);
        }
        waiting.remove(key);
        if waiting.is_empty() {
            lanes.remove(namespace);
        }
        None
    }

    fn release(&self, namespace: &str, batch: &Ledger) {
        self.meter.queued.sub(batch.total.cast_signed());
        let mut queue = self.queue.lock();
        queue.runs -= batch.history.len();
        if let Some(lane) = queue.lanes.get_mut(namespace) {
            lane.runs -= batch.history.len();
            lane.records -= batch.total;
        }
    }

    async fn deliver(&self, batch: &Ledger, lane: &Semaphore) -> Result<()> {
        let sequence = self.sequence.fetch_add(1, Ordering::Relaxed);
        let (mut rejections, mut outages) = (0, 0_u32);
        let latest = batch.latest();
        // The record of a namespace's creation is made a moment before the namespace.
        let awaits_namespace = latest.is_some_and(|record| record.kind == "Namespace");
        loop {
            // Held through the pause, so that an outage is retried gently however much is queued.
            let _turn = lane.acquire().await?;
            let writer = self.writers.acquire().await?;
            let written = timeout(WRITE_TIMEOUT, self.destination.write(batch, sequence)).await;
            let timed_out = |_| Failure::because(Cause::Outage, "the write timed out");
            let Err(Failure { cause, error }) = written.map_err(timed_out).flatten() else {
                return Ok(());
            };
            match cause {
                Cause::Conflict => sleep(Duration::from_millis(fastrand::u64(5..50))).await,
                Cause::Hopeless => return Err(error),
                Cause::NoNamespace if !awaits_namespace => return Err(error),
                Cause::Rejected | Cause::NoNamespace => {
                    if rejections == MAX_REJECTIONS {
                        return Err(error);
                    }
                    rejections += 1;
                    // It may be this namespace's trouble alone.
                    drop(writer);
                    sleep(RETRY_PAUSE).await;
                }
                Cause::Outage => {
                    outages = outages.saturating_add(1);
                    if outages == QUIET_TRIES {
                        warn!(
                            destination = self.meter.destination,
                            namespace =
                                latest.map(|record| text::plain(&record.namespace).into_owned()),
                            error = api::describe(&error),
                            "still trying to store audit records"
                        );
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
