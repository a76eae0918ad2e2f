//! What `audit` prints.

pub mod reach;
pub mod runs;
pub mod summary;
#[cfg(test)]
mod tests;

use super::filter::Cut;
use crate::cli::terminal::rows::RowFormat;
use crate::cli::terminal::{output, table};

/// Further workloads whose history was cut are only counted.
const MAX_NAMED_CUTS: usize = 5;

/// Prints notes on standard error, so that the rows keep the shape that programs rely on.
pub fn aside(notes: &[String], format: RowFormat) {
    let width = format.page().width();
    for note in notes {
        table::paragraph(note, width).trim_start().lines().for_each(output::note);
    }
}

/// The notes that say which part of the history is no longer stored.
pub fn cut_notes(cuts: &[Cut], is_in_totals: bool) -> Vec<String> {
    let named = cuts.iter().take(MAX_NAMED_CUTS).map(|Cut { workload, from, until }| {
        format!(
            "History was cut for {}/{workload} between {from:.0} and {until:.0}.",
            workload.namespace
        )
    });
    let mut notes: Vec<_> = named.collect();
    if let more @ 1.. = cuts.len().saturating_sub(MAX_NAMED_CUTS) {
        notes.push(format!("History was cut for {more} more."));
    }
    if !cuts.is_empty() {
        let effect = if is_in_totals { "still counted here" } else { "missing here" };
        notes
            .push(format!("Those records are {effect}; audit -f reads each from the guard's log."));
    }
    notes
}
