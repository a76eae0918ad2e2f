//! One row for each namespace or each value of a label, in each format.

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::commands::status::Options;
use crate::cli::commands::status::groups::{GroupSummary, summarize};
use crate::cli::coverage::status::WorkloadStatus;
use crate::cli::terminal::rows::Rows;
use crate::cli::terminal::table::{Cell, Column};

const CSV_HEADER: &str = "autoscaled,enforced,stillAsking,fixed,notKnown,frozen,latestHold";

pub fn print(workloads: &[WorkloadStatus], options: &Options) -> Result<()> {
    let (groups, now) = (summarize(workloads, options.by.as_deref()), Timestamp::now());
    let header = format!("{},{CSV_HEADER}", options.by.as_deref().unwrap_or("namespace"));
    let columns = [
        Column::name(if options.by.is_some() { "VALUE" } else { "NAMESPACE" }),
        Column::new("AUTOSCALED"),
        Column::new("ENFORCED"),
        Column::new("STILL ASKING").or("ASKING"),
        Column::new("FIXED"),
        Column::new("NOT KNOWN").optional(1),
        Column::new("FROZEN"),
        Column::new("LATEST HOLD").or("LAST HOLD"),
    ];
    let mut rows = Rows::new(options.output, options.table, &columns, &header);
    rows.print(&groups, |one| cells(one, now), |one| Cell::whole_row(cells(one, now)))
}

fn cells(one: &GroupSummary, now: Timestamp) -> Vec<Cell> {
    let numbers =
        [one.autoscaled, one.enforced, one.still_asking, one.fixed, one.not_known, one.frozen];
    let hold = one.latest_hold.map_or("".into(), |time| Cell::time(time, now));
    let numbers = numbers.map(|number| number.to_string().into());
    [one.group.name().into()].into_iter().chain(numbers).chain([hold]).collect()
}
