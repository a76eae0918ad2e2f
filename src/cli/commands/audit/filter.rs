//! Which records a question to `audit` is about.

use jiff::Timestamp;

use super::ranking::WriterTotals;
use crate::cli::objects::object_name::ObjectName;
use crate::cli::writers::actor::Actor;
use crate::model::{Action, Ledger, Mode, Record, Run, Tool, WorkloadRef, group_of};
use crate::policy::{AUTOSCALER_USERS, Reason};

/// Stands for the attempts in which someone was denied a count.
pub const REJECTED: &str = "rejected";

fn was_rejected(record: &Record) -> bool {
    let is = |reason: Reason| record.reason == reason.as_str();
    let names_a_count = record.asked.is_some() && !is(Reason::CountDropped);
    let is_stopped_autoscaler = is(Reason::Frozen) && is_by_autoscaler(record);
    record.is_attempt()
        && record.action != Action::Passed
        && record.mode != Mode::Audit
        && names_a_count
        && !is_stopped_autoscaler
}

/// Nobody may hide a write by a field manager, or by an account that they make beside the workload.
fn is_by_autoscaler(Record { by_autoscaler, user, namespace, .. }: &Record) -> bool {
    let is_keda =
        Actor::of(user, "").tool == Tool::Keda && user.split(':').nth(2) != Some(namespace);
    *by_autoscaler || AUTOSCALER_USERS.contains(&user.as_str()) || is_keda
}

/// What is absent or empty lets everything through.
#[derive(Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub target: Option<ObjectName>,
    pub user: Option<String>,
    /// As `Record::outcome` gives them, or `REJECTED`.
    pub outcomes: Vec<String>,
    pub reasons: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// A time that was asked for, from which a workload's history lacks records.
#[derive(Debug, PartialEq, Eq)]
pub struct Cut {
    pub workload: WorkloadRef,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Filter {
    pub fn wants(&self, Run { record, first_seen, last_seen, .. }: &Run) -> bool {
        let is_among =
            |only: &[String], word: &str| only.is_empty() || only.iter().any(|one| one == word);
        self.wants_workload(record)
            && (self.wants_user(&record.user)
                || (!record.impersonator.is_empty() && self.wants_user(&record.impersonator)))
            && self.wants_time(*first_seen, *last_seen)
            && (is_among(&self.outcomes, record.outcome())
                || (was_rejected(record) && is_among(&self.outcomes, REJECTED)))
            && is_among(&self.reasons, &record.reason)
    }

    /// Whether a ledger's totals answer it. They reach further back than its history.
    pub fn takes_totals(&self) -> bool {
        self.since.or(self.until).is_none() && self.outcomes.is_empty() && self.reasons.is_empty()
    }

    pub fn cut_in(&self, ledger: &Ledger) -> Option<Cut> {
        let workload = self.workload_of(ledger)?;
        let gaps = ledger.gaps().into_iter().filter(|gap| {
            gap.user.is_none_or(|user| self.wants_user(user))
                && self.wants_time(gap.from, gap.until)
        });
        let spans = gaps.map(|gap| (gap.from, gap.until));
        let (from, until) = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))?;
        Some(Cut { workload, from, until })
    }

    pub fn add_run_to(&self, tally: &mut WriterTotals, run: &Run) {
        if self.wants(run) {
            tally.add_run(run);
        } else if self.wants_workload(&run.record) {
            tally.note_follow_up(&run.record);
        }
    }

    /// For a record that has been added once already, without its impersonator.
    pub fn add_correction_to(&self, tally: &mut WriterTotals, run: &Run) {
        if self.wants_user(&run.record.user) && self.wants(run) {
            tally.note_impersonator(&run.record);
        } else {
            self.add_run_to(tally, run);
        }
    }

    pub fn add_ledger_to(&self, tally: &mut WriterTotals, ledger: &Ledger) {
        let Some(workload) = self.workload_of(ledger) else { return };
        let writers = ledger.writers.iter().filter(|writer| self.wants_user(&writer.user));
        let writers: Vec<_> = writers.cloned().collect();
        // A user's totals may have gone to `(others)` while its latest run is still here.
        if !self.takes_totals() || writers.is_empty() {
            return ledger.history.iter().rev().for_each(|run| self.add_run_to(tally, run));
        }
        ledger.history.iter().for_each(|run| tally.note_follow_up(&run.record));
        let history = ledger.history.iter().filter(|run| self.wants(run)).cloned().collect();
        tally.add_ledger(&workload, &Ledger { total: ledger.total, writers, history });
    }

    fn workload_of(&self, ledger: &Ledger) -> Option<WorkloadRef> {
        let mut records = ledger.history.iter().map(|run| &run.record);
        records.find(|record| self.wants_workload(record)).map(|record| record.workload())
    }

    pub fn wants_workload(&self, record: &Record) -> bool {
        self.wants_namespace(&record.namespace)
            && self.target.as_ref().is_none_or(|target| {
                target.is_workload(group_of(&record.api_version), &record.kind, &record.name)
                    || record.hpas.iter().any(|hpa| target.is_hpa(hpa))
            })
    }

    pub fn wants_namespace(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|only| only == namespace)
    }

    fn wants_user(&self, user: &str) -> bool {
        self.user.as_ref().is_none_or(|only| only == user)
    }

    pub fn wants_time(&self, from: Timestamp, until: Timestamp) -> bool {
        self.since.is_none_or(|since| until >= since) && self.until.is_none_or(|end| from < end)
    }
}
