//! Finds a writer that sends one held update again and again.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::actor::{Actor, Habit};
use crate::model::ledger::{self, MAX_PAUSE};
use crate::model::{Action, Ledger, Mode, Record, Run};

/// People and pipelines repeat a deploy a few times; more in a row is a loop.
const LOOP_REPEATS: u64 = 10;

/// Held updates in a row that ask for one count, whatever the live count did meanwhile.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub latest: Arc<Record>,
    pub count: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

impl Repeat {
    /// Whether the run belongs to it. Replicas' records come out of order, so it may be earlier.
    fn takes(&mut self, run: &Run) -> bool {
        let belongs = self.latest.asked == run.record.asked
            && run.first_seen.duration_since(self.last_seen) <= MAX_PAUSE
            && self.first_seen.duration_since(run.last_seen) <= MAX_PAUSE;
        if belongs {
            self.count = ledger::sum(self.count, run.count);
            self.first_seen = self.first_seen.min(run.first_seen);
            if run.last_seen >= self.last_seen {
                (self.latest, self.last_seen) = (Arc::clone(&run.record), run.last_seen);
            }
        }
        belongs
    }
}

/// One writer's runs of held updates on one workload.
#[derive(Default)]
pub struct Streaks {
    current: Option<Repeat>,
    longest_ended: Option<Repeat>,
}

impl Streaks {
    pub fn add(&mut self, run: &Run) {
        let record = &run.record;
        let is_held = (record.action, record.mode) == (Action::Held, Mode::Enforce)
            && Habit::of(record) == Habit::SendsCount;
        if is_held && self.current.as_mut().is_some_and(|current| current.takes(run)) {
            return;
        }
        let ended = [self.current.take(), self.longest_ended.take()].into_iter().flatten();
        self.longest_ended = ended.max_by_key(|repeat| repeat.count);
        if is_held {
            let Run { record, count, first_seen, last_seen } = run.clone();
            self.current = Some(Repeat { latest: record, count, first_seen, last_seen });
        }
    }

    pub fn longest(&self) -> Option<&Repeat> {
        let loops =
            self.current.iter().chain(&self.longest_ended).filter(|one| one.count >= LOOP_REPEATS);
        loops.max_by_key(|repeat| repeat.count)
    }
}

/// Each writer that may be an operator, and whose latest attempts are a loop.
pub fn repeats(ledger: &Ledger) -> Vec<Repeat> {
    let mut writers: BTreeMap<_, Streaks> = BTreeMap::new();
    for run in ledger.history.iter().rev().filter(|run| run.record.is_attempt()) {
        if Actor::of(&run.record.user, &run.record.field_manager).may_be_operator() {
            writers.entry(run.record.writer()).or_default().add(run);
        }
    }
    let latest = writers.into_values().filter_map(|streaks| streaks.current);
    latest.filter(|repeat| repeat.count >= LOOP_REPEATS).collect()
}
