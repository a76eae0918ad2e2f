//! One row for each namespace or each value of a label, in each format.

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::commands::status::Options;
use crate::cli::commands::status::groups::{GroupSummary, summarize};
use crate::cli::coverage::status::WorkloadStatus;
use crate::cli::terminal::output;
use crate::cli::terminal::table::{Cell, Column, Table};

const CSV_HEADER: &str = "autoscaled,enforced,stillAsking,fixed,notKnown,frozen,latestHold";

pub fn print(workloads: &[WorkloadStatus], options: &Options) -> Result<()> {
    let (groups, now) = (summarize(workloads, options.by.as_deref()), Timestamp::now());
    let rows = groups.iter().map(|group| cells(group, now));
    let Some(format) = options.output.shared() else {
        let names = format!("{},{CSV_HEADER}", options.by.as_deref().unwrap_or("namespace"));
        let header = output::csv_header(&names, options.table);
        return output::csv(header.into_iter().chain(rows.map(Cell::whole_row)));
    };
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
    format.print(&groups, |page| Table::new(&columns, options.table).print(page, rows))
}

fn cells(one: &GroupSummary, now: Timestamp) -> Vec<Cell> {
    let numbers =
        [one.autoscaled, one.enforced, one.still_asking, one.fixed, one.not_known, one.frozen];
    let hold = one.latest_hold.map_or("".into(), |time| Cell::time(time, now));
    let numbers = numbers.map(|number| number.to_string().into());
    [one.group.name().into()].into_iter().chain(numbers).chain([hold]).collect()
}
