//! What `status` prints.

pub mod rows;
pub mod summary;

use std::collections::{BTreeMap, BTreeSet};

use super::read::StatusReport;
use crate::cli::checks::{Code, Severity};
use crate::cli::coverage::GuardState;
use crate::cli::coverage::status::WorkloadStatus;
use crate::{api, text};

/// JSON names them all.
const MAX_WRITERS_BYTES: usize = 120;

/// What the rows alone do not say.
pub fn notes(report: &StatusReport) -> Vec<String> {
    // The mode has a column.
    let findings = report.findings.iter().filter(|one| one.code != Code::GuardNotEnforcing);
    let findings = findings.map(|finding| {
        let lead = if finding.severity == Severity::Info { "note" } else { "warning" };
        match finding.namespace.as_str() {
            "" => format!("{lead}: {}", finding.message),
            namespace => format!("{lead}: namespace {namespace}: {}", finding.message),
        }
    });
    let unguarded =
        report.workloads.iter().filter(|row| row.guard_state == GuardState::KindNotGuarded);
    let kinds: BTreeSet<_> = unguarded.map(|row| &row.kind).collect();
    let kinds = kinds
        .into_iter()
        .map(|kind| format!("note: kind {kind} is not among the chart's extraKinds"));
    let gaps = report.gaps.iter().map(|gap| format!("warning: {}", api::describe(gap)));
    let stopped = report.workloads.iter().filter(|row| row.left_at_zero).map(|row| {
        let (name, unfreeze) = (row.short_name(), row.unfreeze_command());
        format!("warning: the freeze of {name} has ended and left it at 0; to start it: {unfreeze}")
    });
    findings.chain(kinds).chain(gaps).chain(stopped).chain(doubts(&report.workloads)).collect()
}

/// One line for each kind of evidence that is missing.
fn doubts(rows: &[WorkloadStatus]) -> impl Iterator<Item = String> {
    let mut by_lack = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for (place, row) in rows.iter().enumerate() {
        for doubt in &row.writers.not_known {
            let (writers, workloads) = by_lack.entry(doubt.lack).or_default();
            writers.insert(doubt.writer.as_str());
            workloads.insert(place);
        }
    }
    by_lack.into_iter().map(|(lack, (writers, workloads))| {
        format!(
            "note: for {}, it is not known whether {} asks for a count; what would tell: {}",
            text::counted(workloads.len(), "workload", "workloads"),
            text::clip(&Vec::from_iter(writers).join(" or "), MAX_WRITERS_BYTES),
            lack.would_tell()
        )
    })
}
