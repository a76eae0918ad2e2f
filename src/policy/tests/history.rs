//! The last ask, by memory, by the records and by the note.

use serde_json::json;

use super::*;
use crate::model::{Action, Ledger, Record};
use crate::policy::history::{NEW_MINIMUM, News, open_hold};

fn passed(to: Option<i32>, second: i64) -> Event {
    Event::Passed { time: at(second), to }
}

/// Its count and its second.
fn last(workload: Option<&StoredObject>, events: &[Event]) -> Option<(i32, i64)> {
    let ask = last_ask(workload, &[&history(events)], at(100))?;
    Some((ask.count, ask.time.duration_since(NOW).as_secs()))
}

#[test]
fn a_note_outweighs_each_review_that_would_have_ended_it() {
    let workload = noted(note(9));
    let by_another = Event::Held(Ask { time: at(50), count: 9, ..Ask::default() });
    for (event, expected) in [
        (by_another, Some((9, 0))),
        (asked(9, Evidence::Note, 50), Some((9, 50))),
        (asked(9, Evidence::DryRun, 50), Some((9, 50))),
        (asked(2, Evidence::Note, 50), Some((9, 0))),
        (asked(2, Evidence::DryRun, 50), Some((9, 0))),
        (passed(Some(0), 50), Some((9, 0))),
        (passed(None, 50), Some((9, 0))),
        (asked(15, Evidence::ScaleWrite, 50), Some((15, 50))),
        (asked(15, Evidence::ScaleWrite, -1), Some((9, 0))),
        (Event::Finished(at(50)), None),
        (Event::Reported { time: at(50), count: 9 }, None),
        (Event::Reported { time: at(50), count: 2 }, Some((9, 0))),
        (Event::Reported { time: at(-1), count: 9 }, Some((9, 0))),
    ] {
        assert_eq!(last(Some(&workload), std::slice::from_ref(&event)), expected, "{event:?}");
    }
}

#[test]
fn anyone_repeats_a_fall_that_waits_for_an_autoscaler() {
    let fall =
        Ask { time: at(50), count: 1, awaits_autoscaler: true, uid: "a".into(), ..Ask::default() };
    assert_eq!(last(Some(&noted(awaiting(true))), &[Event::Held(fall)]), Some((1, 50)));
}

#[test]
fn a_repeat_gives_its_time_and_its_writer_and_the_note_gives_the_rest() {
    let repeat = Ask {
        time: at(50),
        count: 9,
        evidence: Evidence::DryRun,
        user: "eve".into(),
        uid: "a".into(),
        ..Ask::default()
    };
    let mut memories = Memories::default();
    memories.absorb(Event::Held(repeat.clone()).into());
    let expected = Ask { evidence: Evidence::Note, release: release("web"), ..repeat };
    assert_eq!(last_ask(Some(&noted(note(9))), &[&memories.history], at(60)), Some(expected));
}

#[test]
fn with_no_note_a_later_write_counts_only_if_the_workload_bears_it_out() {
    let bare = StoredObject { note: None, ..noted(note(9)) };
    let (contested, first) = (noted(Note { is_contested: true, ..note(7) }), Some((9, 0)));
    let namesake = StoredObject { uid: "b".into(), ..bare.clone() };
    for (workload, event, expected) in [
        (Some(&bare), passed(Some(0), 50), first),
        (Some(&bare), passed(Some(5), 50), None),
        (Some(&bare), passed(None, 50), None),
        (Some(&bare), asked(2, Evidence::Note, 50), first),
        (Some(&bare), asked(2, Evidence::DryRun, 50), Some((2, 50))),
        (Some(&contested), asked(2, Evidence::Note, 50), Some((2, 50))),
        (Some(&namesake), passed(Some(0), 50), None),
        (None, passed(Some(0), 50), None),
        (None, asked(2, Evidence::Note, 50), Some((2, 50))),
    ] {
        let events = [asked(9, Evidence::NoNote, 0), event];
        assert_eq!(last(workload, &events), expected, "{workload:?} {events:?}");
    }
}

#[test]
fn a_writer_that_keeps_trying_buries_no_other_in_memory() {
    let mut events = vec![asked(9, Evidence::NoNote, 0), passed(None, -1)];
    events.extend((1..9).flat_map(|it| [asked(2, Evidence::Note, it), passed(Some(5), it)]));
    let expected = [&events[17], &events[16], &events[0], &events[1]].map(Clone::clone);
    assert_eq!(history(&events).events(), expected);
    events.push(Event::Finished(at(9)));
    assert_eq!(history(&events).events().len(), 4);
    assert_eq!([1209, 1210].map(|now| history(&events).is_recent(at(now))), [true, false]);
}

#[test]
fn the_memory_keeps_the_later_create() {
    let create = |second| Some(ChangedCreate { time: at(second), result: CreateResult::Unknown });
    let mut memories = Memories::default();
    for second in [5, 9, 7] {
        memories.absorb(News { create: create(second), ..News::default() });
    }
    assert_eq!(memories.create, create(9));
}

#[test]
fn records_read_back_as_the_events_that_made_them() {
    let held =
        Record { live: Some(5), result: Some(5), ..Record::sample("eve", 9, NOW.as_second()) };
    let with = |action, write, reason: &str| Record {
        action,
        write,
        reason: reason.into(),
        ..held.clone()
    };
    let patch =
        json!([{"op": "add", "path": "/metadata/annotations/hpa-guard.io~1held", "value": ""}]);
    let noted = Record { patch: serde_json::from_value(patch).unwrap(), ..held.clone() };
    let alone = |record: &Record| Record { hpas: vec![], asked: None, ..record.clone() };
    for (record, expected, is_open) in [
        (held.clone(), "9 NoNote", true),
        (noted.clone(), "9 Note", true),
        (alone(&noted), "1 Note", false),
        (alone(&held), "passed None", false),
        (Record { mode: Mode::Audit, ..held.clone() }, "passed None", false),
        (with(Action::Held, Via::Workload, "count-dropped"), "passed None", false),
        (
            Record { result: Some(9), ..with(Action::Passed, Via::Workload, "") },
            "passed Some(9)",
            false,
        ),
        (with(Action::Held, Via::Scale, "out-of-range"), "9 ScaleWrite", true),
        (with(Action::Held, Via::Scale, "frozen"), "", false),
        (with(Action::Passed, Via::Scale, "scale-write"), "", false),
        (with(Action::Applied, Via::Scale, "hand-back"), "finished", false),
        (with(Action::Applied, Via::Scale, NEW_MINIMUM), "", false),
        (with(Action::Applied, Via::Scale, "frozen"), "", false),
        (with(Action::Stranded, Via::Workload, ""), "reported 9", true),
    ] {
        let ledger = Ledger { history: vec![Arc::new(record).into()], ..Ledger::default() };
        let read = History::of(&ledger).events().first().map(|event| match event {
            Event::Held(ask) => format!("{} {:?}", ask.count, ask.evidence),
            Event::Passed { to, .. } => format!("passed {to:?}"),
            Event::Finished(_) => "finished".into(),
            Event::Reported { count, .. } => format!("reported {count}"),
        });
        assert_eq!((&*read.unwrap_or_default(), open_hold(&ledger).is_some()), (expected, is_open));
    }
}
