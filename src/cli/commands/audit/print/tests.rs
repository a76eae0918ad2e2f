//! Snapshots of the layout.

use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use super::*;
use crate::cli::commands::audit::*;
use crate::cli::terminal::table::Table;
use crate::model::{Mode, Via, WorkloadRef};

fn runs() -> Vec<Run> {
    let operator = "system:serviceaccount:rhdh-operator:rhdh-controller-manager";
    let long = Record {
        namespace: "payments-production".into(),
        name: "backstage-developer-hub".into(),
        ..Record::sample(operator, 1, 0)
    };
    let unenforced = Record {
        field_manager: "helm".into(),
        mode: Mode::Audit,
        ..Record::sample("alice@example.com", 2, 7_000)
    };
    let frozen = Record {
        field_manager: "hpa-guard-freeze".into(),
        write: Via::Setting,
        action: Action::Frozen,
        reason: "freeze-set".into(),
        ..Record::sample("bob", 5, 10_700)
    };
    let counts = [(long, 1_440), (unenforced, 2), (frozen, 1)];
    counts.map(|(record, count)| Run { count, ..Arc::new(record).into() }).into()
}

fn listing(width: Option<usize>, spans_namespaces: bool) -> String {
    let now = Timestamp::from_second(10_800).unwrap();
    let mut table = Table::new(&runs::columns(spans_namespaces), table::Options::default());
    table.render(width, runs().iter().map(|run| runs::row(run, now)))
}

fn ranking(width: Option<usize>) -> String {
    let mut tally = WriterTotals::default();
    for run in runs() {
        tally.add_run(&run);
    }
    let summaries = tally.rank();
    let mut table = Table::new(&summary::columns(&summaries), table::Options::default());
    table.render(width, summaries.iter().map(summary::row))
        + &table::paragraph(&summaries[0].fix, width)
}

#[test]
fn the_layout_is_as_in_the_snapshot() {
    let mut shown = String::new();
    for width in [Some(80), Some(120), None] {
        let title = width.map_or("a pipe".to_owned(), |width| format!("{width} columns"));
        let tables = [listing(width, false), listing(width, true), ranking(width)];
        shown += &[
            format!("# {title}: audit, audit -A, audit --summary\n"),
            tables.join("\n"),
            "\n".into(),
        ]
        .concat();
    }
    crate::audit::generated::assert_current("tests/fixtures/audit-layout.txt", &shown);
}

#[test]
fn every_table_fits_any_terminal_from_80_columns() {
    for width in 80..200 {
        let shown = [listing(Some(width), false), listing(Some(width), true), ranking(Some(width))]
            .concat();
        assert!(shown.lines().all(|line| line.width() <= width), "{width}:\n{shown}");
    }
}

#[test]
fn many_cuts_take_few_lines() {
    let cut = |number: i32| Cut {
        workload: WorkloadRef::new("shop", "apps", "Deployment", &number.to_string()),
        from: Timestamp::UNIX_EPOCH,
        until: Timestamp::UNIX_EPOCH,
    };
    let notes = cut_notes(&(0..100).map(cut).collect::<Vec<_>>(), false);
    assert_eq!((notes.len(), notes[5].as_str()), (7, "History was cut for 95 more."));
}
