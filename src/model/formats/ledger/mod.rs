//! The records of one workload, folded: totals per writer and runs of like attempts.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub use super::setting_record::{NamespaceSettings, Setting};
use crate::model::{Action, Mode, Record};

/// Takes over the totals of the writers that no longer fit.
pub const OTHER_WRITERS: &str = "(others)";
/// A longer pause starts a new run, so that a run's times say when it happened.
pub const MAX_PAUSE: SignedDuration = SignedDuration::from_hours(1);

/// At most what the API server stores as an integer, whatever someone put into a stored total.
pub fn sum(one: u64, other: u64) -> u64 {
    one.saturating_add(other).min(i64::MAX.unsigned_abs())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// The latest attempt of the run.
    #[serde(flatten)]
    pub record: Arc<Record>,
    pub count: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

impl From<Arc<Record>> for Run {
    fn from(record: Arc<Record>) -> Self {
        Self { count: 1, first_seen: record.time, last_seen: record.time, record }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Writer {
    pub user: String,
    pub field_manager: String,
    /// In any mode.
    pub held: u64,
    /// In any mode.
    pub refused: u64,
    pub passed: u64,
    // Parts of the totals above, so that a replica which drops these fields loses no attempt.
    /// The part of held that was in mode audit, and so went through.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub held_in_audit_mode: u64,
    /// The part of refused that was in mode audit, and so went through.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub refused_in_audit_mode: u64,
    /// Pods that its scale-downs would have ended, added up over every attempt.
    pub pods_at_stake: u64,
    pub most_pods_at_once: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Writer {
    pub fn of(run: &Run) -> Self {
        let Record { user, field_manager, .. } = &*run.record;
        Self { user: user.clone(), field_manager: field_manager.clone(), ..Self::unnamed(run) }
    }

    /// The totals of one run, at no allocation.
    pub fn unnamed(run: &Run) -> Self {
        if !run.record.is_attempt() {
            return Self {
                first_seen: run.first_seen,
                last_seen: run.last_seen,
                ..Self::default()
            };
        }
        let count_of = |action| if run.record.action == action { run.count } else { 0 };
        let in_audit_mode =
            |action| if run.record.mode == Mode::Audit { count_of(action) } else { 0 };
        Self {
            held: count_of(Action::Held),
            refused: count_of(Action::Refused),
            passed: count_of(Action::Passed),
            held_in_audit_mode: in_audit_mode(Action::Held),
            refused_in_audit_mode: in_audit_mode(Action::Refused),
            pods_at_stake: run.record.pods_at_stake().saturating_mul(run.count),
            most_pods_at_once: run.record.pods_at_stake(),
            first_seen: run.first_seen,
            last_seen: run.last_seen,
            ..Self::default()
        }
    }

    /// The user, and what its client calls itself.
    pub fn identity(&self) -> (&str, &str) {
        (&self.user, &self.field_manager)
    }

    pub fn attempts(&self) -> u64 {
        sum(sum(self.held, self.refused), self.passed)
    }

    pub fn absorb(&mut self, other: &Self) {
        self.held = sum(self.held, other.held);
        self.refused = sum(self.refused, other.refused);
        self.passed = sum(self.passed, other.passed);
        self.held_in_audit_mode = sum(self.held_in_audit_mode, other.held_in_audit_mode);
        self.refused_in_audit_mode = sum(self.refused_in_audit_mode, other.refused_in_audit_mode);
        self.pods_at_stake = sum(self.pods_at_stake, other.pods_at_stake);
        self.most_pods_at_once = self.most_pods_at_once.max(other.most_pods_at_once);
        self.first_seen = self.first_seen.min(other.first_seen);
        self.last_seen = self.last_seen.max(other.last_seen);
    }
}

/// A time from which the totals count records that the history no longer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap<'a> {
    /// Absent where it may be anyone's.
    pub user: Option<&'a str>,
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Ledger {
    /// Every record since this object was created.
    pub total: u64,
    /// Totals for each user and field manager.
    pub writers: Vec<Writer>,
    /// Runs of like attempts, newest first. Each shows the run's latest attempt.
    pub history: Vec<Run>,
}

impl Ledger {
    // Together these keep a ReplicaAudit at a few tens of kilobytes.
    pub const MAX_RUNS: usize = 50;
    pub const MAX_WRITERS: usize = 32;

    /// The latest record, which says whose ledger this is.
    pub fn latest(&self) -> Option<&Record> {
        self.history.first().map(|run| &*run.record)
    }

    /// The record that last began or changed a freeze, which may have ended since.
    pub fn latest_freeze(&self) -> Option<&Run> {
        self.history.iter().find(|run| run.record.action == Action::Frozen)
    }

    /// The record that gave a setting its value, unless it was removed since. `carrier` is the
    /// name of an autoscaler, or nothing for any.
    pub fn latest_setting(&self, setting: Setting, carrier: Option<&str>) -> Option<&Run> {
        let latest = self.history.iter().find(|Run { record, .. }| {
            setting.is_changed_by(record) && carrier.is_none_or(|name| record.hpas == [name])
        });
        latest.filter(|run| run.record.reason == setting.reason(true))
    }

    fn standing_settings(&self) -> impl Iterator<Item = &Run> {
        Setting::VARIANTS.iter().filter_map(|&setting| self.latest_setting(setting, None))
    }

    /// The runs that outlast newer ones, so that nobody can bury who froze or exempted a workload.
    fn pinned(&self) -> Vec<&Run> {
        self.standing_settings().chain(self.latest_freeze()).collect()
    }

    pub fn add(&mut self, run: Run) {
        self.count(&run);
        self.add_run(run);
    }

    pub fn merge(&mut self, other: &Self) {
        self.total = sum(self.total, other.total);
        other.writers.iter().for_each(|writer| self.add_writer(writer.clone()));
        other.history.iter().rev().for_each(|run| self.add_run(run.clone()));
    }

    /// Forgets runs and writers' names beyond the limits, the busiest user's first. Totals stay.
    pub fn trim(&mut self) {
        while self.history.len() > Self::MAX_RUNS {
            self.history.remove(self.most_dispensable_run());
        }
        if self.writers.len() > Self::MAX_WRITERS {
            self.writers.sort_by_key(|writer| Reverse(writer.last_seen));
            // A user who keeps changing its field manager pushes out only itself.
            let mut seen: HashMap<String, usize> = HashMap::new();
            self.writers.sort_by_cached_key(|writer| {
                *seen.entry(writer.user.clone()).and_modify(|times| *times += 1).or_default()
            });
            for writer in self.writers.split_off(Self::MAX_WRITERS - 1) {
                let user = OTHER_WRITERS.to_owned();
                self.add_writer(Writer { user, field_manager: String::new(), ..writer });
            }
        }
    }

    /// Forgets the runs that ended before this time, but not who set what still stands.
    pub fn forget_before(&mut self, time: Timestamp) {
        let is_about_freeze =
            |run: &&Run| matches!(run.record.action, Action::Frozen | Action::Unfrozen);
        let standing = self.history.iter().find(is_about_freeze);
        let freeze = standing.filter(|run| run.record.action == Action::Frozen);
        let standing: Vec<_> = self.standing_settings().chain(freeze).cloned().collect();
        self.history.retain(|run| run.last_seen >= time || standing.contains(run));
    }

    /// Raises each writer's part in mode audit to what the history shows. The first release
    /// neither counts that part nor keeps it.
    pub fn recount_audit_mode(&mut self) {
        for writer in &mut self.writers {
            let mut shown = Writer::default();
            let own = self.history.iter().filter(|run| run.record.writer() == writer.identity());
            own.for_each(|run| shown.absorb(&Writer::unnamed(run)));
            writer.held_in_audit_mode =
                writer.held_in_audit_mode.max(shown.held_in_audit_mode).min(writer.held);
            writer.refused_in_audit_mode =
                writer.refused_in_audit_mode.max(shown.refused_in_audit_mode).min(writer.refused);
        }
    }

    /// Where history was cut. It follows from the totals, since each writer loses its oldest runs
    /// first, so it holds whichever version did the cutting.
    pub fn gaps(&self) -> Vec<Gap<'_>> {
        let counted =
            |runs: &mut dyn Iterator<Item = &Run>| runs.fold(0, |all, run| sum(all, run.count));
        let missing = self.total.saturating_sub(counted(&mut self.history.iter()));
        if missing == 0 {
            return Vec::new();
        }
        let (mut gaps, mut explained, pinned) = (Vec::new(), 0, self.pinned());
        let mut setters_gaps = Vec::new();
        for writer in &self.writers {
            let own = || self.history.iter().filter(|run| run.record.writer() == writer.identity());
            let kept = counted(&mut own().filter(|run| run.record.is_attempt()));
            let lost = writer.attempts().saturating_sub(kept);
            // A pinned run does not show where the cut is.
            let unbroken =
                own().filter(|run| !pinned.contains(run)).map(|run| run.first_seen).min();
            let gap = Gap {
                user: Some(writer.user.as_str()).filter(|&user| user != OTHER_WRITERS),
                from: writer.first_seen,
                until: unbroken.unwrap_or(writer.last_seen),
            };
            explained = sum(explained, lost);
            if lost > 0 || own().all(|run| run.first_seen > writer.first_seen) {
                gaps.push(gap);
            } else if own().any(|run| pinned.contains(&run)) {
                setters_gaps.push(gap);
            }
        }
        if missing > explained {
            gaps.extend(setters_gaps);
        }
        gaps
    }

    /// The oldest run of the user who has the most, sparing each writer's latest while it can.
    fn most_dispensable_run(&self) -> usize {
        let mut runs_of_user: HashMap<&str, usize> = HashMap::new();
        let mut latest_of_writer = HashMap::new();
        for (place, run) in self.history.iter().enumerate() {
            *runs_of_user.entry(&run.record.user).or_default() += 1;
            latest_of_writer.entry(run.record.writer()).or_insert(place);
        }
        let pinned = self.pinned();
        let is_pinned = |place: usize| pinned.contains(&&self.history[place]);
        let candidates = (0..self.history.len()).filter(|&place| !is_pinned(place));
        let dispensability = |&place: &usize| {
            let record = &self.history[place].record;
            (latest_of_writer[&record.writer()] != place, runs_of_user[record.user.as_str()], place)
        };
        candidates.max_by_key(dispensability).unwrap_or(0)
    }

    /// Whether the run would fold into one that is already here.
    pub fn continues(&self, run: &Run) -> bool {
        self.continued_by(run).is_some()
    }

    /// Replicas deliver their runs out of order, so this goes by time and not by position.
    fn continued_by(&self, run: &Run) -> Option<usize> {
        for (place, earlier) in self.history.iter().enumerate() {
            if run.first_seen.duration_since(earlier.last_seen) > MAX_PAUSE {
                break;
            }
            if earlier.record.is_like(&run.record)
                && earlier.first_seen.duration_since(run.last_seen) <= MAX_PAUSE
            {
                return Some(place);
            }
            // The writer did something else in between.
            if earlier.record.writer() == run.record.writer() && earlier.last_seen < run.first_seen
            {
                break;
            }
        }
        None
    }

    fn add_run(&mut self, mut run: Run) {
        if let Some(place) = self.continued_by(&run) {
            let earlier = self.history.remove(place);
            let (count, first_seen) =
                (sum(run.count, earlier.count), run.first_seen.min(earlier.first_seen));
            run = Run {
                count,
                first_seen,
                ..if earlier.last_seen > run.last_seen { earlier } else { run }
            };
        }
        let place = self.history.partition_point(|other| other.last_seen > run.last_seen);
        self.history.insert(place, run);
    }

    fn count(&mut self, run: &Run) {
        self.total = sum(self.total, run.count);
        match self.writers.iter_mut().find(|known| known.identity() == run.record.writer()) {
            Some(known) => known.absorb(&Writer::unnamed(run)),
            None => self.writers.push(Writer::of(run)),
        }
    }

    fn add_writer(&mut self, writer: Writer) {
        match self.writers.iter_mut().find(|known| known.identity() == writer.identity()) {
            Some(known) => known.absorb(&writer),
            None => self.writers.push(writer),
        }
    }
}

pub mod waiting;

#[cfg(test)]
mod tests;
