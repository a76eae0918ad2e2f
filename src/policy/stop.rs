//! A freeze at 0, and how it ends. No HPA leaves a 0 that someone else wrote.

use jiff::Timestamp;

use super::history::News;
use super::{Facts, Reason};
use crate::model::windows::START_WITHIN;
use crate::model::{Action, AutoscalerSet, Ledger, Run, Via};

/// The reason of the write that starts a workload whose stop has run out.
pub const STOP_ENDED: &str = "stop-ended";
/// The reason of the report that nothing has.
pub const STILL_STOPPED: &str = "still-stopped";

/// A freeze at 0 that has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndedStop {
    pub end: Timestamp,
    /// The count before it, if the freeze says.
    pub from: Option<i32>,
}

impl EndedStop {
    /// Nothing under another freeze, or once the autoscaler has seen the workload run again.
    pub fn under(autoscalers: &AutoscalerSet, now: Timestamp) -> Option<Self> {
        let mut settings = autoscalers.configured_by().map(|one| &one.overrides);
        let carrier = settings.find(|it| it.freeze.is_some())?;
        let freeze = carrier.freeze.as_deref().filter(|it| it.is_stop())?;
        (autoscalers.freeze(now).is_none() && !carrier.has_run_since_freeze)
            .then_some(Self { end: freeze.until?, from: freeze.from })
    }

    /// One whose workload may still be owed a start, or a report.
    pub(super) fn open(facts: &Facts, now: Timestamp) -> Option<Self> {
        let autoscalers = &facts.autoscalers;
        let may_stay_down =
            || stays_at_zero(autoscalers) && autoscalers.members().all(|one| one.current == 0);
        Self::under(autoscalers, now).filter(|stop| {
            stop.from != Some(0)
                && facts.memories.settled_stop != Some(stop.end)
                && (now < stop.too_late() || may_stay_down())
        })
    }

    /// What to remember once nothing more is owed.
    pub fn settled(self) -> News {
        News { settled_stop: Some(self.end), ..News::default() }
    }

    pub(super) fn too_late(self) -> Timestamp {
        self.end.saturating_add(START_WITHIN).unwrap_or(Timestamp::MAX)
    }
}

/// Whether a workload at 0 stays there until someone starts it.
pub(super) fn stays_at_zero(autoscalers: &AutoscalerSet) -> bool {
    autoscalers.is_paused() || !autoscalers.holds_zero()
}

/// The count with which a stopped workload starts again.
pub fn start_count(autoscalers: &AutoscalerSet, before: i32) -> i32 {
    autoscalers.range().fit(before).max(1)
}

/// What a workload's records say of its latest stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StopRecords {
    /// The count before it. One that only a review shows is left out, since that may be forged.
    pub before: Option<i32>,
    /// When the workload was last seen to run, was started, or was reported.
    pub settled_at: Option<Timestamp>,
}

impl StopRecords {
    pub fn of(ledger: &Ledger) -> Self {
        let records = || ledger.history.iter().map(|run| &run.record);
        let is_guards_own = |&count: &i32| {
            records().any(|it| {
                (it.action, it.live, it.result) == (Action::Applied, Some(count), Some(0))
            })
        };
        let signs = records().filter(|it| {
            (matches!(it.write, Via::Scale | Via::Workload) && it.live > Some(0))
                || [STOP_ENDED, STILL_STOPPED].contains(&it.reason.as_str())
        });
        Self {
            before: count_before_freeze(&ledger.history).filter(|it| *it == 0 || is_guards_own(it)),
            settled_at: signs.map(|record| record.time).max(),
        }
    }
}

/// The count that a workload at 0 had before its latest freeze, by its records, newest first.
/// A freeze that was made by annotating does not say so itself.
pub fn count_before_freeze(history: &[Run]) -> Option<i32> {
    let mut has_passed_its_start = false;
    for Run { record, .. } in history {
        if record.changes_count() && record.live.is_some() {
            let is_freezes =
                record.action == Action::Applied || record.reason == Reason::Frozen.as_str();
            return (if is_freezes { record.live } else { Some(0) })
                .filter(|_| record.result == Some(0));
        }
        if has_passed_its_start && record.action == Action::Unfrozen {
            return Some(0);
        }
        has_passed_its_start |= record.action == Action::Frozen;
    }
    None
}
