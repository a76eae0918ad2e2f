//! The edges of each time window, and owners. The model of tests/model covers the orders of events.

use super::*;
use crate::model::ObjectRef;
use crate::policy::departure::{Departure, stranded_by};
use crate::policy::plan::{
    Access, Read, Snapshot, Source, Step, Trial, may_be_owed_after_hold, plan,
};

/// With all but a trial read already.
pub(super) fn snapshot(workload: StoredObject, autoscalers: &AutoscalerSet) -> Snapshot {
    Snapshot {
        facts: Facts { autoscalers: autoscalers.clone(), ..Facts::default() },
        is_healthy: true,
        read: Read {
            workload: Some(Some(workload)),
            records: Some(History::default()),
            is_guarded: true,
            autoscalers: Some(autoscalers.clone()),
            ..Read::default()
        },
        ..Snapshot::default()
    }
}

/// In a cluster whose policies allow any count.
pub(super) fn step(snapshot: &Snapshot, now: i64) -> Step {
    match plan(snapshot, &following_up(), at(now)) {
        Step::Read(Source::Trial(count)) => {
            let read = Read { trial: Some((count, Trial::Gives(count))), ..snapshot.read.clone() };
            plan(&Snapshot { read, ..snapshot.clone() }, &following_up(), at(now))
        }
        step => step,
    }
}

fn gone(second: i64) -> Departure {
    Departure { time: at(second), release: release("web"), ..Departure::default() }
}

fn alone(workload: StoredObject, departure: Option<Departure>) -> Snapshot {
    Snapshot { departure, ..snapshot(workload, &AutoscalerSet::default()) }
}

fn remembering(events: &[Event], mut snapshot: Snapshot) -> Snapshot {
    snapshot.facts.memories.history = history(events);
    snapshot
}

#[derive(Debug, PartialEq)]
enum End {
    Lands(i32),
    Reported(i32),
    Waits(Timestamp),
    Nothing,
}
use End::{Lands, Nothing, Reported, Waits};

fn end(snapshot: &Snapshot, now: i64) -> End {
    match step(snapshot, now) {
        Step::HandBack { count, .. } | Step::RaiseToMinimum(count) => Lands(count),
        Step::Report { ask, .. } => Reported(ask.count),
        Step::Requeue(time) => Waits(time),
        Step::Done => Nothing,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_note_is_written_only_on_the_very_object_and_state_that_it_was_left_on() {
    let held = || noted(note(9));
    let first_releases = |earlier| {
        noted(Note { stored_generation: None, earlier_generation: Some(earlier), ..note(9) })
    };
    for (what, workload, expected) in [
        ("as it was", held(), Lands(9)),
        ("of 0.1.0", first_releases(7), Lands(9)),
        ("of 0.1.0, on a StatefulSet", first_releases(8), Lands(9)),
        ("of 0.1.0, changed since", first_releases(6), Reported(9)),
        ("by a clock that is a little ahead", noted(Note { time: at(13), ..note(9) }), Lands(9)),
        ("from the future", noted(Note { time: at(14), ..note(9) }), Nothing),
        ("no note", StoredObject { note: None, ..held() }, Nothing),
        ("restored from a backup", StoredObject { uid: "b".into(), ..held() }, Nothing),
        ("scaled since", StoredObject { count: Some(4), ..held() }, Reported(9)),
        ("changed since", StoredObject { generation: 9, ..held() }, Reported(9)),
        ("applied since", StoredObject { appliers: 1, ..held() }, Nothing),
        ("being deleted", StoredObject { is_being_deleted: true, ..held() }, Nothing),
        ("contested", noted(Note { is_contested: true, ..note(9) }), Nothing),
        ("negative", noted(note(-1)), Nothing),
    ] {
        assert_eq!(end(&alone(workload, Some(gone(1))), 11), expected, "{what}");
    }
}

#[test]
fn an_autoscaler_that_only_the_fresh_list_has_stops_a_hand_back() {
    for kind in [AutoscalerKind::Hpa, AutoscalerKind::ScaledObject] {
        let mut snapshot = alone(noted(note(9)), None);
        snapshot.read.autoscalers = Some(set(&[Autoscaler { kind, ..Autoscaler::default() }]));
        assert_eq!(step(&snapshot, 4), Step::Done);
    }
}

#[test]
fn raising_needs_five_minutes_and_lowering_ten_seconds_and_the_same_deploy() {
    let foreign = |second| Some(Departure { release: release("other"), ..gone(second) });
    for (asked, departure, now, expected) in [
        (9, foreign(300), 310, Lands(9)),
        (9, Some(gone(301)), 311, Reported(9)),
        (9, None, 300, Lands(9)),
        (9, None, 301, Reported(9)),
        (9, None, 900, Reported(9)),
        (9, None, 901, Nothing),
        (9, Some(gone(1)), 10, Waits(at(11))),
        (9, Some(Departure { is_parked: true, ..gone(1) }), 11, Lands(9)),
        (2, Some(gone(10)), 20, Lands(2)),
        (2, Some(gone(1)), 181, Lands(2)),
        (2, Some(gone(1)), 182, Reported(2)),
        (2, Some(gone(11)), 21, Reported(2)),
        (2, Some(gone(-30)), 4, Reported(2)),
        (2, Some(Departure { is_parked: true, ..gone(1) }), 11, Reported(2)),
        (2, Some(Departure { mode: Some(Mode::Audit), ..gone(1) }), 11, Reported(2)),
        (2, foreign(1), 11, Reported(2)),
        (2, None, 4, Reported(2)),
    ] {
        let snapshot = alone(noted(note(asked)), departure);
        assert_eq!(end(&snapshot, now), expected, "{asked} {:?} {now}", snapshot.departure);
    }
    for (noter, deployer, expected) in [
        ("tanka", "tanka", Lands(2)),
        ("tanka", "kubectl", Reported(2)),
        ("helm", "x", Reported(2)),
    ] {
        let workload = noted(Note { manager: noter.into(), ..note(2) });
        let departure =
            Departure { release: None, manager: Some(Fingerprint::of(deployer)), ..gone(1) };
        assert_eq!(end(&alone(workload, Some(departure)), 11), expected, "{noter} {deployer}");
    }
}

#[test]
fn the_guard_pod_that_made_the_hold_acts_first() {
    let held = [asked(2, Evidence::Note, 0)];
    let snapshot = remembering(&held, alone(noted(note(2)), Some(gone(1))));
    assert_eq!([3, 4].map(|now| end(&snapshot, now)), [Waits(at(4)), Lands(2)]);
    let late = remembering(&held, alone(noted(note(2)), Some(gone(20))));
    assert_eq!(end(&late, 23), Reported(2));

    let mut outdated = late;
    outdated.read.records = Some(history(&[asked(15, Evidence::ScaleWrite, 5)]));
    assert_eq!([23, 30].map(|now| end(&outdated, now)), [Waits(at(30)), Reported(15)]);

    let unstored = remembering(&held, alone(StoredObject { note: None, ..noted(note(2)) }, None));
    assert_eq!([0, 1].map(|now| end(&unstored, now)), [Waits(at(1)), Nothing]);
}

#[test]
fn a_count_that_someone_has_chosen_since_is_not_reported() {
    for (count, expected) in [(5, Reported(9)), (6, Reported(9)), (4, Nothing), (9, Nothing)] {
        let workload = StoredObject { count: Some(count), generation: 9, ..noted(note(9)) };
        let departure = Departure { counts: Some([6, 6, 9, 1]), ..gone(1) };
        assert_eq!(end(&alone(workload, Some(departure)), 11), expected, "{count}");
    }
}

#[test]
fn what_a_listed_owner_asked_for_is_not_reported() {
    for (kind, evidence, expected) in [
        ("Cache", Evidence::NoNote, Nothing),
        ("Cache", Evidence::ScaleWrite, Reported(9)),
        ("Unlisted", Evidence::NoNote, Reported(9)),
    ] {
        let owner =
            ObjectRef { api_version: "example.com/v1".into(), kind: kind.into(), name: "".into() };
        let workload =
            StoredObject { note: None, controller: Some((owner, "b".into())), ..noted(note(9)) };
        let snapshot = remembering(&[asked(9, evidence, 0)], alone(workload, Some(gone(1))));
        assert_eq!(end(&snapshot, 11), expected, "{kind} {evidence:?}");
    }
}

#[test]
fn a_hand_back_writes_what_its_trial_gives_and_reports_a_denial() {
    let tried = |asked, trial| {
        let mut snapshot = alone(noted(note(asked)), Some(gone(1)));
        snapshot.read.trial = Some((asked, trial));
        snapshot
    };
    for (asked, gives, expected) in [(9, 7, Lands(7)), (1, 2, Lands(2)), (9, 4, Reported(9))] {
        assert_eq!(end(&tried(asked, Trial::Gives(gives)), 11), expected, "{asked} {gives}");
    }
    assert_eq!(
        step(&tried(9, Trial::Gives(5)), 11),
        Step::Remember(Event::Finished(at(11)).into())
    );
    let denied = step(&tried(9, Trial::Denied("too many".into())), 11);
    assert!(matches!(denied, Step::Report { denial: Some(words), .. } if words == "too many"));
}

#[test]
fn a_fall_to_one_lands_after_its_wait_unless_an_autoscaler_came() {
    for (is_dropped, departure, now, expected) in [
        (false, None, 14, Waits(at(15))),
        (false, None, 15, Lands(1)),
        (true, None, 15, Waits(at(60))),
        (true, Some(gone(-60)), 60, Lands(1)),
        (true, Some(gone(0)), 60, Nothing),
        (true, None, 180, Lands(1)),
        (true, None, 181, Reported(1)),
    ] {
        let snapshot = alone(noted(awaiting(is_dropped)), departure);
        assert_eq!(end(&snapshot, now), expected, "{is_dropped} {now}");
    }
    let missed = StoredObject { generation: 9, ..noted(awaiting(false)) };
    assert_eq!(end(&alone(missed.clone(), None), 15), Reported(1));
    assert_eq!(end(&alone(StoredObject { count: Some(4), ..missed }, None), 15), Nothing);
}

#[test]
fn a_held_raise_follows_a_new_minimum() {
    let held = [asked(9, Evidence::Note, 0)];
    let under = |hpa, workload| remembering(&held, snapshot(workload, &set(&[hpa])));
    for (hpa, now, expected) in [
        (hpa(5, 20), 2, Nothing),
        (hpa(7, 20), 2, Lands(7)),
        (hpa(12, 20), 300, Lands(9)),
        (hpa(12, 20), 301, Nothing),
        (Autoscaler { paused: true, ..hpa(7, 20) }, 2, Nothing),
    ] {
        assert_eq!(end(&under(hpa, noted(note(9))), now), expected, "{now}");
    }
    let replaced = under(hpa(7, 20), noted(note(2)));
    assert_eq!([0, 2].map(|now| end(&replaced, now)), [Waits(at(1)), Nothing]);
    let mut denied = under(hpa(7, 20), noted(note(9)));
    denied.read.trial = Some((7, Trial::Denied(String::new())));
    assert_eq!(end(&denied, 2), Nothing);
}

#[test]
fn a_workload_is_read_only_if_something_may_be_owed_and_a_freeze_is_applied_only_in_mode_enforce() {
    let unowned = Some(FollowUpSettings::default());
    let plain = Settings { follow_up: unowned, ..Settings::default() };
    let frozen = annotated(&[(FROZEN_REPLICAS, "3")]);
    let audited = annotated(&[(FROZEN_REPLICAS, "3"), (MODE, "audit")]);
    for (hpa, is_read) in [(hpa(2, 10), false), (frozen.clone(), true), (audited.clone(), false)] {
        let unread = Snapshot { read: Read::default(), ..snapshot(noted(note(9)), &set(&[hpa])) };
        let expected = if is_read { Step::Read(Source::Workload) } else { Step::Done };
        assert_eq!(plan(&unread, &plain, NOW), expected);
    }
    let after_hold = |all: &[Autoscaler], settings| may_be_owed_after_hold(&set(all), settings);
    let (one, owned) = ([hpa(2, 10)], following_up());
    assert_eq!(
        [after_hold(&[], &plain), after_hold(&one, &plain), after_hold(&one, &owned)],
        [true, false, true]
    );

    let mut seen = snapshot(noted(note(9)), &set(&[frozen]));
    assert_eq!(step(&seen, 0), Step::BringToFreeze(3));
    seen.read.autoscalers = Some(set(&[audited]));
    assert_eq!(step(&seen, 0), Step::Done);
}

#[test]
fn with_less_access_it_only_reports() {
    let held = [asked(9, Evidence::Note, 0)];
    let with = |access, departure| Snapshot {
        access,
        is_healthy: false,
        ..remembering(&held, alone(noted(note(9)), departure))
    };
    let kedas = || Some(Departure { is_kedas: true, ..gone(1) });
    assert_eq!(step(&with(Access::Full, Some(gone(1))), 4), Step::Unsure);
    assert_eq!(end(&with(Access::ReadOnly, None), 4), Reported(9));
    assert_eq!(end(&with(Access::MemoryOnly, Some(gone(1))), 4), Reported(9));
    assert_eq!(end(&with(Access::MemoryOnly, None), 4), Nothing);
    // KEDA deletes its HPA to pause, too.
    let mut unsure = with(Access::MemoryOnly, kedas());
    assert_eq!(end(&unsure, 4), Nothing);
    unsure.facts.sees_scaled_objects = true;
    assert_eq!(end(&unsure, 4), Reported(9));
}

#[test]
fn a_changed_create_that_left_no_workload_is_remembered_as_denied() {
    use CreateResult::{Exists, Missing, Unknown};
    let remembers = |result| {
        let create = Some(ChangedCreate { time: at(0), result });
        Step::Remember(crate::policy::history::News { create, ..Default::default() })
    };
    for (result, exists, now, expected) in [
        (Unknown, true, 0, remembers(Exists)),
        (Unknown, false, 0, remembers(Missing)),
        (Missing, false, 0, Step::Requeue(at(1))),
        (Missing, true, 60, remembers(Exists)),
        (Missing, true, 61, Step::Done),
        (Unknown, false, 1, Step::Done),
        (Exists, false, 0, Step::Done),
    ] {
        let mut snapshot = snapshot(StoredObject::default(), &set(&[hpa(2, 10)]));
        snapshot.read.workload = Some(exists.then(StoredObject::default));
        snapshot.facts.memories.create = Some(ChangedCreate { time: at(0), result });
        assert_eq!(step(&snapshot, now), expected, "{result:?} {exists} {now}");
    }
}

#[test]
fn kedas_two_objects_leave_as_one_and_a_parked_hpa_is_not_forgotten() {
    let hpa = Autoscaler { name: "hpa".into(), keda: true, current: 6, desired: 7, ..hpa(1, 10) };
    let object = Autoscaler {
        kind: AutoscalerKind::ScaledObject,
        name: "object".into(),
        current: 0,
        ..hpa.clone()
    };
    let plain = Autoscaler { name: "plain".into(), keda: false, ..hpa.clone() };
    let both = |first, is_parked, second, apart| {
        let earlier = Departure::of(first, is_parked, false, at(0));
        let it = Departure::of(second, false, false, at(apart)).after(Some(earlier));
        (it.name.to_string(), it.counts, it.is_parked)
    };
    let counts = Some([6, 7, 7, 1]);
    assert_eq!(both(&object, false, &hpa, 20), ("object".into(), counts, false));
    assert_eq!(both(&hpa, true, &object, 20), ("object".into(), counts, true));
    assert_eq!(both(&object, true, &hpa, 20), ("object".into(), counts, true));
    let parked_last = Departure::of(&hpa, true, false, at(1));
    assert!(parked_last.after(Some(Departure::of(&object, false, false, at(0)))).is_parked);
    assert_eq!(both(&object, false, &hpa, 21), ("hpa".into(), None, false));
    assert_eq!(both(&object, false, &plain, 1), ("plain".into(), None, false));
    assert_eq!(both(&plain, true, &object, 1), ("object".into(), None, true));
    assert_eq!(both(&hpa, true, &hpa, 1), ("hpa".into(), None, false));
}

#[test]
fn whoever_deletes_the_last_autoscaler_is_warned_of_a_count_that_will_not_land() {
    let own = Autoscaler { release: release("web"), ..hpa(2, 10) };
    let other = Autoscaler { name: "other".into(), ..own.clone() };
    let kedas = Autoscaler { keda: true, ..other.clone() };
    let object = Autoscaler { kind: AutoscalerKind::ScaledObject, keda: true, ..own.clone() };
    let unnoted = asked(9, Evidence::NoNote, 0);
    let waiting = Event::Held(Ask { time: at(0), awaits_autoscaler: true, ..Ask::default() });
    for (all, event, is_warned) in [
        (vec![own.clone()], asked(9, Evidence::Note, 0), false),
        (vec![own.clone()], asked(2, Evidence::Note, -20), true),
        (vec![own.clone()], unnoted.clone(), true),
        (vec![own.clone()], waiting, false),
        (vec![own, other], unnoted.clone(), false),
        (vec![object, kedas.clone()], unnoted.clone(), true),
        (vec![kedas], unnoted, false),
    ] {
        let memories = Memories { history: history(&[event]), ..Memories::default() };
        let facts = Facts { autoscalers: set(&all), memories, ..Facts::default() };
        assert_eq!(stranded_by(&all[0], &facts, at(1)).is_some(), is_warned, "{facts:?}");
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
    let frozen = set(&[Autoscaler { overrides, ..hpa.clone() }]);
    let (blind, hpa) = (set(&[Autoscaler { blind: true, ..hpa.clone() }]), set(&[hpa]));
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
        (3, Some(1), &blind, Some(3)),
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
