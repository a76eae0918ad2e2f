//! Who fights over counts the most, and how to stop each of them at the source.

mod advice;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use self::advice::{Case, OwnerWrites};
use crate::cli::objects::kubectl_name;
use crate::cli::writers::actor::{Actor, Habit};
use crate::cli::writers::repeats::Streaks;
use crate::model::{Action, Ledger, Mode, Record, Run, Tool, Via, WorkloadRef, Writer, ledger};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WriterSummary {
    pub user: String,
    pub field_manager: String,
    pub held: u64,
    pub refused: u64,
    pub passed: u64,
    /// In mode `audit`, so these went through.
    pub would_be_held: u64,
    pub would_be_refused: u64,
    /// The largest fall that it asked for on each workload, added up.
    pub pods_at_stake: u64,
    pub most_pods_at_once: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// It is no offender, so it comes last and puts no pods at stake.
    pub autoscaler: bool,
    pub namespaces: BTreeSet<String>,
    pub workloads: BTreeSet<String>,
    pub notes: Vec<String>,
    pub fix: String,
}

/// What one writer did to one workload.
#[derive(Default)]
struct WriterOnWorkload {
    totals: Option<Writer>,
    /// The worst of its habits that do not tell what its manifest says.
    worst_habit: Option<Habit>,
    /// The latest habit that tells what its manifest says, with its time and the mode.
    manifest: Option<(Timestamp, Habit, Mode)>,
    writes_workload: bool,
    lowerings: u64,
    /// Whether `scale-writes: keep` would have stopped one of them.
    could_be_kept: bool,
    streaks: Streaks,
    impersonators: BTreeSet<String>,
}

impl WriterOnWorkload {
    fn count(&mut self, more: Writer) {
        match &mut self.totals {
            Some(totals) => totals.absorb(&more),
            None => self.totals = Some(more),
        }
    }

    fn observe(&mut self, run: &Run) {
        let (record, habit) = (&*run.record, Habit::of(&run.record));
        if habit.is_of_manifest() {
            self.manifest = self.manifest.max(Some((run.last_seen, habit, record.mode)));
        } else {
            self.worst_habit = self.worst_habit.max(Some(habit));
        }
        self.writes_workload |= record.write != Via::Scale;
        if habit == Habit::Scales && record.result < record.live {
            self.lowerings = ledger::sum(self.lowerings, run.count);
            self.could_be_kept |= !record.hpas.iter().any(|hpa| hpa.starts_with("keda-hpa-"));
        }
        self.streaks.add(run);
    }

    fn habit(&self) -> Option<Habit> {
        self.worst_habit.max(self.manifest.map(|(_, habit, _)| habit))
    }
}

/// Takes records in any order. Its size follows the writers and their workloads, not the records.
#[derive(Default)]
pub struct WriterTotals {
    writers: HashMap<(String, String), BTreeMap<WorkloadRef, WriterOnWorkload>>,
    /// How the guard's latest write to each workload's owner went.
    owners: HashMap<WorkloadRef, (Timestamp, OwnerWrites)>,
}

impl WriterTotals {
    pub fn add_run(&mut self, run: &Run) {
        if let Some(conduct) = self.observe(run) {
            conduct.count(Writer::unnamed(run));
        }
    }

    /// Counts by the ledger's totals, which reach further back than its history.
    pub fn add_ledger(&mut self, workload: &WorkloadRef, ledger: &Ledger) {
        for run in ledger.history.iter().rev() {
            self.observe(run);
        }
        for writer in ledger.writers.iter().filter(|writer| writer.attempts() > 0) {
            self.conduct(writer.identity(), workload.clone()).count(writer.clone());
        }
    }

    /// Learns from a record that is not itself to be counted.
    pub fn note_follow_up(&mut self, record: &Record) {
        if record.write == Via::Owner {
            let outcome = if record.action == Action::Refused {
                OwnerWrites::Refused
            } else {
                OwnerWrites::Accepted
            };
            let latest = self.owners.entry(record.workload()).or_insert((record.time, outcome));
            *latest = (record.time, outcome).max(*latest);
        }
    }

    pub fn note_impersonator(&mut self, record: &Record) {
        if record.is_attempt() && !record.impersonator.is_empty() {
            let conduct = self.conduct(record.writer(), record.workload());
            conduct.impersonators.insert(record.impersonator.clone());
        }
    }

    /// The busiest writer first, and autoscalers last.
    pub fn rank(&self) -> Vec<WriterSummary> {
        // Keeping scale writes would stop an HPA controller that the guard does not know.
        let may_keep_scale_writes = !self.writers.iter().any(|((user, manager), workloads)| {
            Actor::of(user, manager).may_be_hpa_controller()
                && workloads.values().any(|conduct| conduct.habit() == Some(Habit::Scales))
        });
        let summaries = self.writers.iter().filter_map(|((user, manager), workloads)| {
            self.summarize(user, manager, workloads, may_keep_scale_writes)
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by_cached_key(|(attempts, one)| {
            (one.autoscaler, Reverse(*attempts), one.user.clone(), one.field_manager.clone())
        });
        summaries.into_iter().map(|(_, summary)| summary).collect()
    }

    fn observe(&mut self, run: &Run) -> Option<&mut WriterOnWorkload> {
        let record = &*run.record;
        self.note_follow_up(record);
        self.note_impersonator(record);
        if !record.is_attempt() {
            return None;
        }
        let conduct = self.conduct(record.writer(), record.workload());
        conduct.observe(run);
        Some(conduct)
    }

    fn conduct(
        &mut self,
        (user, manager): (&str, &str),
        workload: WorkloadRef,
    ) -> &mut WriterOnWorkload {
        let workloads = self.writers.entry((user.to_owned(), manager.to_owned())).or_default();
        workloads.entry(workload).or_default()
    }

    fn summarize(
        &self,
        user: &str,
        manager: &str,
        workloads: &BTreeMap<WorkloadRef, WriterOnWorkload>,
        may_keep_scale_writes: bool,
    ) -> Option<(u64, WriterSummary)> {
        let actor = Actor::of(user, manager);
        let mut counted = workloads.values().filter_map(|conduct| conduct.totals.as_ref());
        let mut totals = counted.next()?.clone();
        counted.for_each(|more| totals.absorb(more));

        let (mut notes, mut worst) = (Vec::new(), None);
        for (workload, conduct) in workloads {
            let owner = self.owners.get(workload).map_or(OwnerWrites::None, |latest| latest.1);
            let may_keep = may_keep_scale_writes
                && matches!(actor.tool, Tool::KubectlApply | Tool::KubectlOneOff)
                && conduct.could_be_kept;
            let repeat = conduct.streaks.longest().filter(|_| actor.may_be_operator());
            notes.extend(repeat.map(|repeat| advice::repeat_note(&label(workload), repeat, owner)));
            if conduct.lowerings > 0 && actor.tool != Tool::Keda {
                notes.push(advice::lowering_note(&label(workload), conduct.lowerings, may_keep));
            }
            let is_unprotected = conduct.manifest.is_some_and(|(.., mode)| mode == Mode::Audit);
            let case = conduct.habit().map(|habit| Case { habit, is_unprotected, owner });
            worst = worst.max(case);
        }
        let impersonators: BTreeSet<_> =
            workloads.values().flat_map(|conduct| &conduct.impersonators).collect();
        notes.extend(impersonators.iter().map(|name| format!("was impersonated by {name}")));
        // Under a name that its platform chose, an HPA controller shows by what it does.
        let is_refused_scaler = actor.may_be_hpa_controller()
            && workloads.values().all(|conduct| {
                matches!(conduct.habit(), Some(Habit::MeetsFreeze | Habit::Competes))
            });
        let autoscaler = actor.is_autoscaler()
            || ((actor.tool == Tool::HpaController || is_refused_scaler)
                && workloads.values().all(|conduct| !conduct.writes_workload));
        let gaps = workloads.values().filter(|_| !autoscaler);
        let gaps = gaps.filter_map(|conduct| Some(conduct.totals.as_ref()?.most_pods_at_once));
        let summary = WriterSummary {
            user: user.to_owned(),
            field_manager: manager.to_owned(),
            held: totals.held.saturating_sub(totals.held_in_audit_mode),
            refused: totals.refused.saturating_sub(totals.refused_in_audit_mode),
            passed: totals.passed,
            would_be_held: totals.held_in_audit_mode,
            would_be_refused: totals.refused_in_audit_mode,
            pods_at_stake: gaps.clone().fold(0, ledger::sum),
            most_pods_at_once: gaps.max().unwrap_or(0),
            first_seen: totals.first_seen,
            last_seen: totals.last_seen,
            autoscaler,
            namespaces: workloads.keys().map(|one| one.namespace.to_string()).collect(),
            workloads: workloads.keys().map(label).collect(),
            notes,
            fix: advice::fix(actor, worst),
        };
        Some((totals.attempts(), summary))
    }
}

/// `shop/deployment/web`
fn label(WorkloadRef { namespace, kind, name, .. }: &WorkloadRef) -> String {
    format!("{namespace}/{}", kubectl_name(kind, name))
}
