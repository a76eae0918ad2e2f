//! Carries records to the API server: folded, paced, retried, and in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::failure::{Cause, Failure};
use super::repeats::Wait;
use crate::model::{Ledger, Record, Run};
use crate::queue::{Put, Queue, Room, Turns, Work};
use crate::telemetry::metrics::Delivery;
use crate::{api, text};

/// The first record for an object goes out at once, and later ones this far apart.
const PACE: Duration = Duration::from_secs(5);
/// In runs, and about 14 MB. Like attempts fold into one run, so only an outage fills it.
const ROOM: Room = Room { open: 5_000, reserved: 2_000 };
/// Objects whose repeats may wait. They leave room for first attempts, and a stopping guard pod has
/// the time to write them.
const MAX_WAITING: usize = 2_000;
const WRITERS: Turns = Turns { in_all: 8, in_a_namespace: 2 };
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

pub type Key<'a> = [&'a str; 5];

/// The records for one object.
#[derive(Default)]
struct Post {
    waiting: Ledger,
    /// Present if all that waits is repeats.
    wait: Option<Wait>,
    runs_being_written: usize,
    records_being_written: u64,
    oldest_being_written: Option<Timestamp>,
}

impl Work for Post {
    fn size(&self) -> usize {
        self.waiting.history.len() + self.runs_being_written
    }
}

impl Post {
    /// Ends the write of the last batch, and begins that of this one.
    fn set_being_written(&mut self, batch: &Ledger) {
        (self.runs_being_written, self.records_being_written) = (batch.history.len(), batch.total);
        self.oldest_being_written = (batch.total > 0).then(|| oldest(batch));
    }
}

fn oldest(batch: &Ledger) -> Timestamp {
    batch.writers.iter().map(|writer| writer.first_seen).min().unwrap_or_else(Timestamp::now)
}

pub struct Outbox {
    destination: Box<dyn Destination>,
    pub meter: Delivery,
    queue: Queue<String, Post>,
    sequence: AtomicU64,
    tasks: TaskTracker,
    places_to_wait: Semaphore,
    stopping: CancellationToken,
    closing: CancellationToken,
}

impl Outbox {
    pub fn new(destination: impl Destination, meter: Delivery) -> Arc<Self> {
        Arc::new(Self {
            destination: Box::new(destination),
            meter,
            queue: Queue::new(WRITERS),
            sequence: AtomicU64::new(1),
            tasks: TaskTracker::new(),
            places_to_wait: Semaphore::new(MAX_WAITING),
            stopping: CancellationToken::new(),
            closing: CancellationToken::new(),
        })
    }

    pub fn push(self: &Arc<Self>, record: &Arc<Record>, wait: Option<&Wait>) {
        let (namespace, key) = (&record.namespace, self.destination.key(record).join("/"));
        let run = || Run::from(Arc::clone(record));
        let add = |post: &mut Post| {
            post.wait = match post.waiting.total {
                0 => wait.cloned(),
                _ => post.wait.take().zip(wait).map(|(earlier, wait)| earlier.and(wait)),
            };
            post.waiting.add(run());
            post.waiting.trim();
            self.meter.queued.inc();
        };
        match self.queue.put((namespace, &key), ROOM, |post| post.waiting.continues(&run()), add) {
            Put::New => {
                self.tasks.spawn(Arc::clone(self).deliver_all(namespace.clone(), key));
            }
            Put::Joined => {}
            Put::Full => self.meter.drop_records(namespace, 1, record.time, "the queue is full"),
        }
    }

    /// From now on no repeat waits.
    pub fn prepare_to_stop(&self) {
        self.stopping.cancel();
    }

    /// Writes what is queued without pacing, and counts what is left at the deadline as dropped.
    pub async fn flush(&self, deadline: Duration) {
        self.prepare_to_stop();
        self.closing.cancel();
        self.tasks.close();
        if timeout(deadline, self.tasks.wait()).await.is_err() {
            self.queue.for_each(|namespace, post| {
                let records = post.waiting.total + post.records_being_written;
                let since = post.oldest_being_written.unwrap_or_else(|| oldest(&post.waiting));
                self.meter.drop_records(namespace, records, since, "the guard pod is stopping");
            });
        }
    }

    async fn deliver_all(self: Arc<Self>, namespace: String, key: String) {
        let place = (&*namespace, &key);
        let take = |post: &mut Post| {
            let batch = std::mem::take(&mut post.waiting);
            post.set_being_written(&batch);
            batch
        };
        while !self.queue.remove_if(place, |post| post.waiting.total == 0) {
            self.let_repeats_gather(place).await;
            let batch = self.queue.change(place, take).unwrap_or_default();
            match self.deliver(&namespace, &batch).await {
                Ok(()) => self.meter.written.inc_by(batch.total),
                Err(error) => {
                    let cause = api::describe(&error);
                    self.meter.drop_records(&namespace, batch.total, oldest(&batch), &cause);
                }
            }
            self.meter.queued.sub(batch.total.cast_signed());
            self.queue.change(place, |post| post.set_being_written(&Ledger::default()));
            drop(batch);
            self.closing.run_until_cancelled(sleep(PACE)).await;
        }
    }

    async fn let_repeats_gather(&self, place: (&str, &String)) {
        let Ok(_place_to_wait) = self.places_to_wait.try_acquire() else { return };
        let may_wait = |post: &mut Post| post.wait.as_ref().is_some_and(|wait| !wait.is_over());
        while self.queue.change(place, may_wait) == Some(true) && !self.stopping.is_cancelled() {
            self.stopping.run_until_cancelled(sleep(PACE)).await;
        }
    }

    async fn deliver(&self, namespace: &str, batch: &Ledger) -> Result<()> {
        let sequence = self.sequence.fetch_add(1, Ordering::Relaxed);
        let (mut rejections, mut outages) = (0, 0_u32);
        loop {
            // A stopping pod may have all its repeats in one namespace, and no time for that lane.
            let lane = if self.stopping.is_cancelled() { "" } else { namespace };
            // Held through the pause, so that an outage is retried gently however much is queued.
            let mut turn = self.queue.turn(lane).await;
            let written = timeout(WRITE_TIMEOUT, self.destination.write(batch, sequence)).await;
            let timed_out = |_| Failure::because(Cause::Outage, "the write timed out");
            let Err(Failure { cause, error }) = written.map_err(timed_out).flatten() else {
                return Ok(());
            };
            match cause {
                Cause::Conflict => sleep(Duration::from_millis(fastrand::u64(5..50))).await,
                Cause::Hopeless => return Err(error),
                Cause::Rejected => {
                    if rejections == MAX_REJECTIONS {
                        return Err(error);
                    }
                    rejections += 1;
                    // It may be this namespace's trouble alone.
                    turn.make_way();
                    sleep(RETRY_PAUSE).await;
                }
                Cause::Outage => {
                    outages = outages.saturating_add(1);
                    if outages == QUIET_TRIES {
                        warn!(
                            destination = self.meter.destination,
                            namespace = &*text::plain(namespace),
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
