//! The edges of each time window, and owners. The model of tests/model covers the orders of events.

use std::sync::Arc;

use super::*;
use crate::model::annotations::FROZEN_REPLICAS;
use crate::model::note::{Note, Origin};
use crate::model::{Autoscaler, AutoscalerKind, ObjectRef, Overrides};
use crate::policy::FollowUpSettings;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn release(name: &str) -> Option<Origin> {
    Origin::release(Some("shop"), Some(name))
}

fn note(asked: i32) -> Note {
    let (uid, manager) = ("a".into(), "helm".into());
    Note { asked, live: 5, time: at(0), uid, manager, generation: 7, ..Note::default() }
}

fn held(asked: i32) -> StoredObject {
    StoredObject {
        uid: "a".into(),
        generation: 8,
        count: Some(5),
        note: Some(note(asked)),
        release: release("web"),
        ..StoredObject::default()
    }
}

fn set(autoscaler: Autoscaler) -> AutoscalerSet {
    [Arc::new(autoscaler)].into_iter().collect()
}

/// With everything read already.
fn snapshot(workload: StoredObject, autoscalers: &AutoscalerSet) -> Snapshot {
    Snapshot {
        facts: Facts { autoscalers: autoscalers.clone(), ..Facts::default() },
        is_healthy: true,
        read: Read {
            workload: Some(Some(workload)),
            records: Some(Recorded::default()),
            is_guarded: true,
            autoscalers: Some(autoscalers.clone()),
            ..Read::default()
        },
        ..Snapshot::default()
    }
}

fn step(snapshot: &Snapshot, now: i64) -> Step {
    let owners = vec!["caches.example.com:Cache:.spec.size".parse().unwrap()];
    let follow_up = Some(FollowUpSettings { owners, ..FollowUpSettings::default() });
    plan(snapshot, &Settings { follow_up, ..Settings::default() }, at(now))
}

/// The count that is handed back, if an autoscaler of this release went at that second.
fn after(workload: StoredObject, gone: Option<(i64, &str)>, now: i64) -> Option<i32> {
    let departure = gone.map(|(time, name)| Departure {
        time: at(time),
        origin: release(name),
        ..Departure::default()
    });
    match step(&Snapshot { departure, ..snapshot(workload, &AutoscalerSet::default()) }, now) {
        Step::HandBack(ask) => Some(ask.count),
        _ => None,
    }
}

#[test]
fn a_note_counts_only_on_the_very_object_and_state_that_it_was_written_on() {
    let noted = |note| StoredObject { note: Some(note), ..held(9) };
    let after = |workload| after(workload, Some((1, "web")), 11);
    assert_eq!(after(held(9)), Some(9));
    assert_eq!(after(StoredObject { generation: 7, ..held(9) }), Some(9));
    for (what, workload) in [
        ("no note", StoredObject { note: None, ..held(9) }),
        ("restored from a backup", StoredObject { uid: "b".into(), ..held(9) }),
        ("scaled since", StoredObject { count: Some(4), ..held(9) }),
        ("changed since", StoredObject { generation: 9, ..held(9) }),
        ("changed once", noted(Note { stored_generation: Some(7), ..note(9) })),
        ("applied since", StoredObject { appliers: 1, ..held(9) }),
        ("of a later generation", StoredObject { generation: 6, ..held(9) }),
        ("being deleted", StoredObject { is_being_deleted: true, ..held(9) }),
        ("from the future", noted(Note { time: at(14), ..note(9) })),
        ("negative", held(-1)),
    ] {
        assert_eq!(after(workload), None, "{what}");
    }
}

#[test]
fn an_autoscaler_that_only_the_fresh_list_has_stops_a_hand_back() {
    for kind in [AutoscalerKind::Hpa, AutoscalerKind::ScaledObject] {
        let mut snapshot = snapshot(held(9), &AutoscalerSet::default());
        snapshot.read.autoscalers = Some(set(Autoscaler { kind, ..Autoscaler::default() }));
        assert_eq!(step(&snapshot, 4), Step::Done);
    }
}

#[test]
fn raising_needs_five_minutes_and_lowering_ten_seconds_and_the_same_release() {
    for (asked, gone, now, expected) in [
        (9, Some((300, "other")), 310, Some(9)),
        (9, Some((301, "web")), 311, None),
        (9, None, 300, Some(9)),
        (9, None, 301, None),
        (2, Some((10, "web")), 20, Some(2)),
        (2, Some((11, "web")), 21, None),
        (2, Some((-30, "web")), 4, None),
        (2, Some((1, "other")), 11, None),
        (2, None, 4, None),
    ] {
        assert_eq!(after(held(asked), gone, now), expected, "{asked} {gone:?} {now}");
    }
}

#[test]
fn a_fall_to_one_waits_for_an_autoscaler_that_never_comes() {
    let note = Some(Note { awaits_autoscaler: true, ..note(1) });
    for (gone, now, expected) in [
        (None, 14, None),
        (None, 15, Some(1)),
        (Some((-60, "web")), 15, Some(1)),
        (Some((5, "web")), 15, None),
        (None, 76, None),
    ] {
        let waiting = StoredObject { note: note.clone(), ..held(1) };
        assert_eq!(after(waiting, gone, now), expected, "{gone:?} {now}");
    }
}

#[test]
fn a_fall_to_one_that_cannot_be_finished_is_reported_once() {
    let waiting =
        StoredObject { note: Some(Note { awaits_autoscaler: true, ..note(1) }), ..held(1) };
    let restarted = StoredObject { generation: 9, ..waiting.clone() };
    let scaled = StoredObject { count: Some(4), ..restarted.clone() };
    for (workload, report, now, expected) in [
        (&restarted, None, 14, false),
        (&restarted, None, 15, true),
        (&waiting, None, 76, true),
        (&waiting, Some((at(76), 1)), 96, false),
        (&scaled, None, 15, false),
    ] {
        let mut snapshot = snapshot(workload.clone(), &AutoscalerSet::default());
        snapshot.read.records = Some(Recorded { word: None, report });
        let is_reported = matches!(step(&snapshot, now), Step::Report(Ask { count: 1, .. }));
        assert_eq!(is_reported, expected, "{workload:?} {now}");
    }
}

#[test]
fn an_owner_is_told_the_live_count_but_never_zero_over_zero_or_in_a_freeze() {
    let cache =
        ObjectRef { api_version: "example.com/v1".into(), kind: "Cache".into(), name: "".into() };
    let told = |live, owner, autoscalers| {
        let controller = Some((cache.clone(), "owner".into()));
        let workload = StoredObject { count: Some(live), controller, ..StoredObject::default() };
        let mut snapshot = snapshot(workload, autoscalers);
        snapshot.read.owner = Some(Some(owner));
        if let Step::TellOwner(count) = step(&snapshot, 0) { Some(count) } else { None }
    };
    let owner = |count| StoredObject { uid: "owner".into(), count, ..StoredObject::default() };
    let hpa = Autoscaler { max: 10, ..Autoscaler::default() };
    let overrides = Overrides::read([(FROZEN_REPLICAS, "3")]).0;
    let frozen = set(Autoscaler { overrides, ..hpa.clone() });
    let (blind, hpa) = (set(Autoscaler { blind: true, ..hpa.clone() }), set(hpa));
    let none = AutoscalerSet::default();
    for (live, field, autoscalers, expected) in [
        (3, Some(1), &hpa, Some(3)),
        (3, Some(7), &hpa, Some(3)),
        (3, None, &hpa, Some(3)),
        (3, Some(3), &hpa, None),
        (0, Some(1), &hpa, None),
        (3, Some(0), &hpa, None),
        (3, Some(1), &frozen, None),
        (3, Some(1), &none, None),
        (3, Some(7), &blind, None),
        (10, Some(12), &blind, Some(10)),
    ] {
        assert_eq!(told(live, owner(field), autoscalers), expected, "{live} {field:?}");
    }
    for other in [
        StoredObject { uid: "namesake".into(), ..owner(Some(1)) },
        StoredObject { is_being_deleted: true, ..owner(Some(1)) },
    ] {
        assert_eq!(told(3, other, &hpa), None);
    }
}
