//! The end of a freeze at 0: its edges, and what its records may say.

use super::plan::{snapshot, step};
use super::*;
use crate::model::annotations::Freeze;
use crate::model::{Action, Ledger, Record, Run};
use crate::policy::history::SeenStopped;
use crate::policy::plan::{Access, Snapshot, Step};
use crate::policy::stop::{EndedStop, STILL_STOPPED, STOP_ENDED, StopRecords, count_before_freeze};

/// Of 2..10, with a freeze at 0 that ends at second 0.
fn stopped(from: Option<i32>) -> Autoscaler {
    let freeze = Some(Box::new(Freeze { until: Some(at(0)), from, ..Freeze::default() }));
    Autoscaler { overrides: Overrides { freeze, ..Overrides::default() }, ..hpa(2, 10) }
}

fn at_count(count: i32, hpa: Autoscaler, stops: StopRecords) -> Snapshot {
    let workload = StoredObject { count: Some(count), ..StoredObject::default() };
    let mut snapshot = snapshot(workload, &set(&[hpa]));
    snapshot.read.stops = Some(stops);
    snapshot.facts.memories.stopped =
        Some(SeenStopped { time: at(0), generation: 0, may_have_run: false });
    snapshot
}

fn outcome(snapshot: &Snapshot, now: i64) -> String {
    match step(snapshot, now) {
        Step::Start { count, .. } => format!("start {count}"),
        Step::ReportStopped { count, .. } => format!("report {count}"),
        Step::Remember(news) if news.settled_stop == Some(at(0)) => "settled".into(),
        Step::Requeue(time) => format!("wait for {}", time.duration_since(NOW).as_secs()),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_stop_that_ran_out_is_started_within_five_minutes_and_else_reported() {
    let four = || stopped(Some(4));
    let with = |change: fn(&mut Overrides)| {
        let mut hpa = four();
        change(&mut hpa.overrides);
        hpa
    };
    for (hpa, count, now, expected) in [
        (four(), 0, -1, "Done"),
        (four(), 0, 5, "wait for 6"),
        (four(), 0, 6, "start 4"),
        (four(), 0, 299, "start 4"),
        (four(), 0, 300, "report 4"),
        (four(), 1, 0, "settled"),
        (stopped(Some(1)), 0, 6, "start 2"),
        (stopped(Some(15)), 0, 6, "start 10"),
        (stopped(Some(0)), 0, 6, "Done"),
        (stopped(None), 0, 6, "report 2"),
        (with(|it| it.has_run_since_freeze = true), 0, 6, "Done"),
        (with(|it| it.mode = Some(Mode::Audit)), 0, 6, "wait for 300"),
        (with(|it| it.mode = Some(Mode::Audit)), 0, 300, "report 4"),
        (with(|it| it.mode = Some(Mode::Off)), 0, 300, "Done"),
        (Autoscaler { current: 4, ..four() }, 0, 6, "start 4"),
        (Autoscaler { current: 4, ..four() }, 0, 300, "Done"),
        (Autoscaler { keda: true, ..four() }, 0, 6, "start 4"),
        (Autoscaler { keda: true, ..four() }, 0, 300, "Done"),
        (Autoscaler { keda: true, ..stopped(None) }, 0, 6, "settled"),
        (Autoscaler { keda: true, paused: true, ..four() }, 0, 6, "report 4"),
    ] {
        let snapshot = at_count(count, hpa.clone(), StopRecords::default());
        assert_eq!(outcome(&snapshot, now), expected, "{hpa:?} at {count}, second {now}");
    }
}

#[test]
fn any_sign_that_it_has_run_since_or_a_change_in_the_fresh_list_stops_the_start() {
    let recorded = |before, settled: Option<i64>| {
        let stops = StopRecords { before, settled_at: settled.map(at) };
        outcome(&at_count(0, stopped(None), stops), 7)
    };
    assert_eq!(
        [recorded(Some(4), Some(-1)), recorded(Some(4), Some(0)), recorded(Some(0), None)],
        ["start 4", "settled", "settled"]
    );

    let due = at_count(0, stopped(Some(4)), StopRecords::default());
    let remembered = |live| {
        let mut snapshot = due.clone();
        let news = decide(&scale(live, 0), &snapshot.facts, &following_up(), at(1)).remember;
        snapshot.facts.memories.absorb(news);
        outcome(&snapshot, 7)
    };
    assert_eq!([remembered(4), remembered(0)], ["Done", "start 4"]);

    // Since its look, another guard pod may have started it, and someone stopped it.
    let changed = |second, changes: i64| {
        let mut snapshot = due.clone();
        let seen = SeenStopped { time: at(second), generation: -changes, may_have_run: false };
        snapshot.facts.memories.stopped = Some(seen);
        if let Step::Remember(news) = step(&snapshot, 7) {
            snapshot.facts.memories.absorb(news);
        }
        [7, 13].map(|now| outcome(&snapshot, now))
    };
    assert_eq!(changed(0, 1), ["start 4", "start 4"]);
    assert_eq!(changed(0, 2), ["wait for 13", "report 4"]);
    assert_eq!(changed(-1, 2), ["start 4", "start 4"]);

    let mut audited = stopped(Some(4));
    audited.overrides.mode = Some(Mode::Audit);
    let paused = Autoscaler { paused: true, ..stopped(Some(4)) };
    for listed in [hpa(2, 10), annotated(&[(FROZEN_REPLICAS, "0")]), audited, paused] {
        let mut snapshot = due.clone();
        snapshot.read.autoscalers = Some(set(&[listed]));
        assert_eq!(outcome(&snapshot, 7), "wait for 300");
    }
    assert_eq!(outcome(&Snapshot { is_healthy: false, ..due.clone() }, 7), "Unsure");
    assert_eq!(outcome(&Snapshot { access: Access::ReadOnly, ..due.clone() }, 7), "wait for 300");
    assert_eq!(outcome(&Snapshot { access: Access::MemoryOnly, ..due }, 300), "Done");
    let beside_another = set(&[stopped(Some(4)), annotated(&[(FROZEN_REPLICAS, "0")])]);
    assert_eq!(EndedStop::under(&beside_another, at(5)), None);
}

fn run(action: Action, write: Via, reason: &str, live: i32, result: i32) -> Run {
    let (reason, live, result) = (reason.to_owned(), Some(live), Some(result));
    let record = Record { write, live, result, action, reason, ..Record::sample("a", 0, 0) };
    Run::from(Arc::new(record))
}

#[test]
fn the_guard_takes_a_count_only_from_its_own_record() {
    for (one, before, is_a_sign) in [
        (run(Action::Applied, Via::Scale, "frozen", 5, 0), Some(5), true),
        (run(Action::Held, Via::Workload, "frozen", 5, 0), None, true),
        (run(Action::Held, Via::Workload, "frozen", 0, 0), None, false),
        (run(Action::Passed, Via::Scale, "scale-write", 5, 0), Some(0), true),
        (run(Action::Unfrozen, Via::Setting, "freeze-expired", 5, 5), None, false),
        (run(Action::Applied, Via::Scale, STOP_ENDED, 0, 5), None, true),
        (run(Action::Stranded, Via::Scale, STILL_STOPPED, 0, 0), None, true),
    ] {
        let settled_at = is_a_sign.then_some(one.record.time);
        let ledger = Ledger { history: vec![one], ..Ledger::default() };
        assert_eq!(StopRecords::of(&ledger), StopRecords { before, settled_at }, "{ledger:?}");
    }
}

#[test]
fn the_end_of_a_stop_neither_finishes_nor_reports_a_held_count() {
    let history = vec![
        run(Action::Applied, Via::Scale, STOP_ENDED, 0, 5),
        run(Action::Stranded, Via::Scale, STILL_STOPPED, 0, 0),
    ];
    assert_eq!(History::of(&Ledger { history, ..Ledger::default() }), History::default());
}

#[test]
fn only_a_fall_to_zero_within_this_freeze_gives_a_count_to_return_to() {
    let [frozen, unfrozen] =
        [Action::Frozen, Action::Unfrozen].map(|action| run(action, Via::Setting, "", 5, 0));
    let applied = run(Action::Applied, Via::Scale, "frozen", 5, 0);
    let in_passing = run(Action::Held, Via::Workload, "frozen", 4, 0);
    let stopped = run(Action::Passed, Via::Scale, "scale-write", 5, 0);
    let held = run(Action::Held, Via::Workload, "frozen", 0, 0);
    for (history, expected) in [
        (vec![&held, &applied, &frozen], Some(5)),
        (vec![&unfrozen, &frozen, &applied, &frozen], Some(5)),
        (vec![&in_passing], Some(4)),
        (vec![&frozen, &stopped], Some(0)),
        (vec![&frozen, &unfrozen, &applied, &frozen], Some(0)),
        (vec![], None),
    ] {
        let history: Vec<_> = history.into_iter().cloned().collect();
        assert_eq!(count_before_freeze(&history), expected);
    }
}
