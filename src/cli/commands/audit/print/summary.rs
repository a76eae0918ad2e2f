//! The ranking of writers, in each format.

use anyhow::Result;

use crate::cli::commands::audit::ranking::WriterSummary;
use crate::cli::terminal::output::BOLD;
use crate::cli::terminal::rows::{RowFormat, Rows};
use crate::cli::terminal::table::{self, Cell, Column};
use crate::text;

const CSV_HEADER: &str = "user,fieldManager,held,refused,passed,workloads,podsAtStake,\
                          mostPodsAtOnce,notes,fix,wouldBeHeld,wouldBeRefused,namespaces,\
                          firstSeen,lastSeen,autoscaler";

pub fn print(
    summaries: &[WriterSummary],
    format: RowFormat,
    options: table::Options,
) -> Result<()> {
    let mut rows = Rows::new(format, options, &columns(summaries), CSV_HEADER);
    rows.print(summaries, row, csv_row)?;
    // Without headers the output is for a program, which wants rows alone.
    if !format.is_table() || options.no_headers || summaries.is_empty() {
        return Ok(());
    }
    let page = &mut rows.page;
    for summary in summaries {
        let manager = match summary.field_manager.as_str() {
            "" => String::new(),
            manager => format!(" with {manager}"),
        };
        let user =
            page.width().map_or_else(|| summary.user.clone(), |_| table::short_user(&summary.user));
        page.line("")?;
        page.styled(BOLD, user, manager)?;
        for sentence in sentences(summary) {
            page.write(&table::paragraph(&sentence, page.width()))?;
        }
    }
    page.line("")?;
    page.line("Records show the past. hpa-guard status shows who still asks for a count.")
}

pub fn columns(summaries: &[WriterSummary]) -> [Column; 11] {
    // A column of attempts goes only if it has nothing but zeros.
    let attempts = |header, number: fn(&WriterSummary) -> u64| {
        let column = Column::new(header);
        if summaries.iter().any(|one| number(one) > 0) { column } else { column.optional(0) }
    };
    [
        Column::name("USER"),
        Column::name("MANAGER").optional(3),
        attempts("HELD", |one| one.held),
        attempts("REFUSED", |one| one.refused),
        attempts("PASSED", |one| one.passed),
        Column::new("WORKLOADS").optional(4),
        Column::new("PODS AT STAKE").optional(2),
        Column::new("MOST AT ONCE").optional(1),
        attempts("WOULD HOLD", |one| one.would_be_held),
        attempts("WOULD REFUSE", |one| one.would_be_refused),
        Column::name("NAMESPACES").optional(5),
    ]
}

fn numbers(one: &WriterSummary) -> impl Iterator<Item = String> {
    let workloads = one.workloads.len() as u64;
    let numbers =
        [one.held, one.refused, one.passed, workloads, one.pods_at_stake, one.most_pods_at_once];
    numbers.into_iter().map(|number| number.to_string())
}

fn unenforced(one: &WriterSummary) -> [String; 2] {
    [one.would_be_held, one.would_be_refused].map(|number| number.to_string())
}

pub fn row(one: &WriterSummary) -> Vec<Cell> {
    let names = [Cell::user(&one.user), one.field_manager.as_str().into()];
    let rest = numbers(one).chain(unenforced(one)).chain([namespaces(one, ",")]);
    names.into_iter().chain(rest.map(Cell::from)).collect()
}

fn csv_row(one: &WriterSummary) -> Vec<String> {
    let names = [one.user.clone(), one.field_manager.clone()];
    let advice = [one.notes.join("; "), one.fix.clone()];
    let last = [one.first_seen.to_string(), one.last_seen.to_string(), one.autoscaler.to_string()];
    let later = unenforced(one).into_iter().chain([namespaces(one, " ")]).chain(last);
    names.into_iter().chain(numbers(one)).chain(advice).chain(later).collect()
}

fn namespaces(one: &WriterSummary, separator: &str) -> String {
    one.namespaces.iter().map(String::as_str).collect::<Vec<_>>().join(separator)
}

fn sentences(one: &WriterSummary) -> Vec<String> {
    let mut sentences = Vec::new();
    if one.pods_at_stake > 0 {
        let ended = match (one.held + one.refused, one.would_be_held + one.would_be_refused) {
            (_, 0) => "would have ended",
            (0, _) => "went through in mode audit, ending",
            _ => "ended, in mode audit, or would have ended",
        };
        let (pods, most) = (text::counted(one.pods_at_stake, "pod", "pods"), one.most_pods_at_once);
        sentences.push(format!("Its scale-downs {ended} {pods}, and up to {most} at once."));
    }
    sentences.extend(one.notes.iter().map(|note| format!("It {note}.")));
    sentences.push(format!("Fix: {}", one.fix));
    sentences
}
