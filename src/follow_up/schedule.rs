//! When each workload is reconciled: soon, not too often, and fairly among namespaces.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::warn;

use crate::api;
use crate::model::WorkloadRef;
use crate::queue::{Put, Queue, Room, Turns, Work};

/// Between two reconciles of one workload, and so between two writes to it.
const PACE: Duration = Duration::from_secs(1);
/// The pace halves each time that reviews ask for the same thing again, down to this.
const SLOWEST_PACE: Duration = Duration::from_mins(5);
/// With the pace halving, they span a minute.
const MAX_FAILURES: u32 = 6;
/// How long a workload's pace is remembered.
const LINGER: Duration = Duration::from_secs(20);
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(10);
/// With fewer, a burst of hand-backs waits behind the writes of its own records.
const TURNS: Turns = Turns { in_all: 12, in_a_namespace: 6 };
/// About 1 KB each. Reviews may fill only a part, so that they crowd out no departure.
pub const MAX_WORKLOADS: usize = 10_000;
const MAX_WORKLOADS_FOR_REVIEWS: usize = 2_000;

/// It decides only how much room and haste a reconcile gets.
#[derive(Clone, Copy)]
pub enum Cause {
    /// With the live and the asked count.
    Review((Option<i32>, Option<i32>)),
    Index,
}

pub trait Task: Send + Sync + 'static {
    /// Returns how soon to reconcile again, if at all. No retry follows an error on the last try.
    fn reconcile<'a>(
        &'a self,
        workload: &'a WorkloadRef,
        is_last_try: bool,
    ) -> BoxFuture<'a, Result<Option<Duration>>>;
}

#[derive(Default)]
struct Timing {
    due: Option<Instant>,
    last_run: Option<Instant>,
    counts: Option<(Option<i32>, Option<i32>)>,
    repeats: u32,
    changed: Arc<Notify>,
}

impl Work for Timing {
    fn size(&self) -> usize {
        1
    }
}

impl Timing {
    fn run_after(&mut self, delay: Duration, slowdowns: u32) {
        let pace = PACE.saturating_mul(2_u32.saturating_pow(slowdowns)).min(SLOWEST_PACE);
        let due = (Instant::now() + delay)
            .max(self.last_run.map_or_else(Instant::now, |last| last + pace));
        if self.due.is_none_or(|planned| due < planned) {
            self.due = Some(due);
            self.changed.notify_one();
        }
    }
}

fn place(workload: &WorkloadRef) -> (&str, &WorkloadRef) {
    (&workload.namespace, workload)
}

pub struct Schedule<T> {
    task: Arc<T>,
    timings: Queue<WorkloadRef, Timing>,
}

impl<T: Task> Schedule<T> {
    pub fn new(task: Arc<T>) -> Arc<Self> {
        Arc::new(Self { task, timings: Queue::new(TURNS) })
    }

    /// Returns whether there was room. No namespace gets more than half of it.
    pub fn add(self: &Arc<Self>, workload: WorkloadRef, delay: Duration, cause: Cause) -> bool {
        let reserved =
            if let Cause::Review(_) = cause { MAX_WORKLOADS_FOR_REVIEWS } else { MAX_WORKLOADS };
        let plan = |timing: &mut Timing| {
            let mut slowdowns = 0;
            match cause {
                Cause::Review(counts) if timing.counts == Some(counts) => {
                    slowdowns = timing.repeats.saturating_sub(1);
                }
                Cause::Review(counts) => (timing.counts, timing.repeats) = (Some(counts), 0),
                Cause::Index => {}
            }
            timing.run_after(delay, slowdowns);
        };
        let put = self.timings.put(place(&workload), Room { open: 0, reserved }, |_| true, plan);
        if put == Put::New {
            tokio::spawn(Arc::clone(self).tend(workload));
        }
        put != Put::Full
    }

    async fn tend(self: Arc<Self>, workload: WorkloadRef) {
        let mut failures = 0;
        while let Some((due, changed)) = self
            .timings
            .change(place(&workload), |timing| (timing.due, Arc::clone(&timing.changed)))
        {
            let until = due.unwrap_or_else(|| Instant::now() + LINGER);
            if timeout_at(until, changed.notified()).await.is_ok() {
                continue;
            }
            if due.is_none() {
                if self.timings.remove_if(place(&workload), |timing| timing.due.is_none()) {
                    return;
                }
                continue;
            }
            let is_last_try = failures == MAX_FAILURES;
            // Boxed, since thousands may wait and few run.
            let again = match Box::pin(self.reconcile(&workload, is_last_try)).await {
                Ok(again) => again.map(|delay| (delay, 0)),
                Err(_) if !is_last_try => Some((Duration::ZERO, failures + 1)),
                Err(error) => {
                    let (namespace, error) = (&*workload.namespace, api::describe(&error));
                    warn!(namespace, %workload, error, "gave up a follow-up");
                    None
                }
            };
            failures = again.map_or(0, |(_, failures)| failures);
            if let Some((delay, _)) = again {
                self.timings.change(place(&workload), |timing| {
                    timing.run_after(delay, failures.saturating_sub(1));
                });
            }
        }
    }

    async fn reconcile(
        &self,
        workload: &WorkloadRef,
        is_last_try: bool,
    ) -> Result<Option<Duration>> {
        let _turn = self.timings.turn(&workload.namespace).await;
        let begin = |timing: &mut Timing| {
            (timing.due, timing.last_run) = (None, Some(Instant::now()));
            timing.repeats = timing.repeats.saturating_add(1);
        };
        self.timings.change(place(workload), begin);
        timeout(RECONCILE_TIMEOUT, self.task.reconcile(workload, is_last_try)).await?
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::time::sleep;

    use super::*;

    /// Takes a tenth of a second, and notes the namespace and the second at which each run began.
    struct Mock {
        start: Instant,
        fails: bool,
        runs: Mutex<Vec<(String, u64)>>,
    }

    impl Task for Mock {
        fn reconcile<'a>(
            &'a self,
            workload: &'a WorkloadRef,
            _: bool,
        ) -> BoxFuture<'a, Result<Option<Duration>>> {
            self.runs.lock().push((workload.namespace.to_string(), self.start.elapsed().as_secs()));
            Box::pin(async {
                sleep(Duration::from_millis(100)).await;
                anyhow::ensure!(!self.fails, "no");
                Ok(None)
            })
        }
    }

    fn schedule(fails: bool) -> Arc<Schedule<Mock>> {
        Schedule::new(Arc::new(Mock { start: Instant::now(), fails, runs: Mutex::default() }))
    }

    fn workload(namespace: &str, number: usize) -> WorkloadRef {
        WorkloadRef::new(namespace, "apps", "Deployment", &number.to_string())
    }

    fn seconds(schedule: &Schedule<Mock>, namespace: &str) -> Vec<u64> {
        let runs = schedule.task.runs.lock();
        runs.iter().filter(|run| run.0 == namespace).map(|run| run.1).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_repeated_review_is_followed_ever_more_slowly_and_another_count_at_once() {
        let schedule = schedule(false);
        for tenth in 0..=400 {
            let live = if tenth < 400 { 3 } else { 4 };
            schedule.add(workload("shop", 0), Duration::ZERO, Cause::Review((Some(live), Some(1))));
            sleep(Duration::from_millis(100)).await;
        }
        sleep(Duration::from_mins(10)).await;
        assert_eq!(seconds(&schedule, "shop"), [0, 1, 3, 7, 15, 31, 40]);
        assert_eq!(schedule.timings.extent(), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_retried_for_a_minute() {
        let schedule = schedule(true);
        schedule.add(workload("shop", 0), Duration::ZERO, Cause::Index);
        sleep(Duration::from_mins(10)).await;
        assert_eq!(seconds(&schedule, "shop"), [0, 1, 3, 7, 15, 31, 63]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_namespace_neither_delays_nor_crowds_out_any_other() {
        let schedule = schedule(false);
        for number in 0..MAX_WORKLOADS {
            schedule.add(workload("busy", number), Duration::ZERO, Cause::Review((None, None)));
        }
        let others: Vec<_> = (0..600).map(|number| format!("quiet-{number}")).collect();
        for namespace in &others {
            schedule.add(workload(namespace, 0), Duration::ZERO, Cause::Review((None, None)));
        }
        // They need 5 s between them, and the busy one 17 s.
        sleep(Duration::from_secs(10)).await;
        assert!(others.iter().all(|namespace| seconds(&schedule, namespace).len() == 1));
        sleep(Duration::from_mins(10)).await;
        assert_eq!(schedule.timings.extent(), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn reviews_crowd_out_no_departure() {
        let schedule = schedule(false);
        for number in 0..MAX_WORKLOADS {
            let other = workload(&number.to_string(), 0);
            schedule.add(other, Duration::ZERO, Cause::Review((None, None)));
        }
        assert_eq!(schedule.timings.extent().1, MAX_WORKLOADS_FOR_REVIEWS);
        assert!(!schedule.add(workload("more", 0), Duration::ZERO, Cause::Review((None, None))));
        assert!(schedule.add(workload("shop", 0), Duration::ZERO, Cause::Index));
        sleep(Duration::from_mins(1)).await;
        assert_eq!(seconds(&schedule, "shop").len(), 1);
    }
}
