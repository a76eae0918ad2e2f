//! Tells a repeat from a first attempt, and says how long it may wait to be stored.
//!
//! Each write of a ReplicaAudit costs etcd the whole object, however little it adds.

use std::hash::{BuildHasher, RandomState};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::admission::Recent;
use crate::model::ledger::waiting::{LONGEST_WAIT, PROMPT_ATTEMPTS, wait_of_repeat};
use crate::model::{Autoscaler, Name, Record};

/// Of about 250 bytes each. A workload that does not fit has its repeats stored as first attempts.
const MAX_WORKLOADS: usize = 4_000;
const MAX_WRITERS: usize = 4;
/// A writer has stopped once it has paused this many times as long as ever before. Its writes go to
/// any guard pod, so its pauses vary.
const PAUSES_OF_A_STOP: i32 = 4;
/// A burst has pauses too short to go by.
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(1);

/// How long repeats may go unstored.
#[derive(Clone, Debug)]
pub struct Wait {
    at_most: Instant,
    unless_repeated: Instant,
    autoscaler_changed: CancellationToken,
}

impl Wait {
    pub fn is_over(&self) -> bool {
        self.at_most.min(self.unless_repeated) <= Instant::now()
            || self.autoscaler_changed.is_cancelled()
    }

    /// The wait of these repeats and a later one together.
    pub fn and(self, later: &Self) -> Self {
        Self {
            at_most: self.at_most.min(later.at_most),
            unless_repeated: self.unless_repeated.max(later.unless_repeated),
            ..self
        }
    }
}

/// One writer's attempts in a row that ask the same of a workload.
#[derive(Clone, Copy, Default)]
struct Streak {
    writer: u64,
    ask: u64,
    /// The counts and words of the latest. When only these change, that is stored at once, but the
    /// waits do not start short again.
    answer: Option<u64>,
    attempts: u64,
    first: Timestamp,
    last: Timestamp,
    longest_pause: SignedDuration,
}

#[derive(Clone, Default)]
struct Streaks {
    /// The latest first.
    by_writer: Vec<Streak>,
    autoscaler_changed: Option<CancellationToken>,
}

pub struct Repeats {
    /// By namespace and name, since an autoscaler may spell the kind in its own way.
    workloads: Recent<(Name, Name), Streaks>,
    hasher: RandomState,
}

impl Repeats {
    pub fn new() -> Self {
        Self { workloads: Recent::new(LONGEST_WAIT, MAX_WORKLOADS), hasher: RandomState::new() }
    }

    /// Nothing for a record that must be stored now.
    pub fn wait_for(&self, record: &Record) -> Option<Wait> {
        if !record.is_attempt() {
            return None;
        }
        let Record { time, kind, uid, write, live, asked, result, action, mode, .. } = record;
        let writer = self.hasher.hash_one((kind, record.writer()));
        let ask = self.hasher.hash_one((uid, write, asked, action, &record.reason, mode));
        let answer = Some(self.hasher.hash_one((live, result, &record.hpas, &record.message)));

        let (key, mut wait) = (((&record.namespace).into(), (&record.name).into()), None);
        self.workloads.update(key, *time, |streaks| {
            let mut streaks = streaks.unwrap_or_default();
            let place = streaks.by_writer.iter().position(|streak| streak.writer == writer);
            let earlier = place.map(|place| streaks.by_writer.remove(place));
            let earlier = earlier
                .filter(|streak| {
                    streak.ask == ask && time.duration_since(streak.last) <= LONGEST_WAIT
                })
                .unwrap_or(Streak { writer, ask, first: *time, last: *time, ..Streak::default() });
            let longest_pause = earlier.longest_pause.max(time.duration_since(earlier.last));
            // `explain` and `unfreeze` read who last moved the count, so that is always news.
            let is_news = earlier.answer != answer || record.changes_count();
            if earlier.attempts >= PROMPT_ATTEMPTS && !is_news {
                let after = |wait: SignedDuration| Instant::now() + wait.unsigned_abs();
                wait = Some(Wait {
                    at_most: after(wait_of_repeat(earlier.first, *time)),
                    unless_repeated: after(longest_pause.max(SHORTEST_PAUSE) * PAUSES_OF_A_STOP),
                    autoscaler_changed: streaks.autoscaler_changed.get_or_insert_default().clone(),
                });
            }
            let attempts = earlier.attempts + 1;
            streaks.by_writer.truncate(MAX_WRITERS - 1);
            streaks
                .by_writer
                .insert(0, Streak { answer, attempts, last: *time, longest_pause, ..earlier });
            streaks
        });
        wait
    }

    /// Ends the waits on its workload. A follow-up in another guard pod may need the time of the
    /// last ask now, and that pod may have stored a later answer than this one knows of.
    pub fn autoscaler_changed(&self, autoscaler: &Autoscaler, now: Timestamp) {
        let key = (autoscaler.namespace.clone(), autoscaler.target.name.clone());
        if self.workloads.get(&key, now).is_some() {
            self.workloads.update(key, now, |streaks| {
                let mut streaks = streaks.unwrap_or_default();
                streaks.autoscaler_changed.take().inspect(CancellationToken::cancel);
                streaks.by_writer.iter_mut().for_each(|streak| streak.answer = None);
                streaks
            });
        }
    }
}
