//! What a write does to the note, and what the guard pod keeps of it.

use jiff::SignedDuration;

use super::*;
use crate::model::ObjectRef;
use NoteEdit::{End, Leave, Sweep};

fn outcome(write: Write, before: &StoredObject, hpas: &[Autoscaler], second: i64) -> Outcome {
    let facts = Facts { autoscalers: set(hpas), ..Facts::default() };
    decide(&Write { before, ..write }, &facts, &following_up(), at(second))
}

fn edit(write: Write, before: &StoredObject, second: i64) -> NoteEdit {
    outcome(write, before, &[hpa(2, 10)], second).note
}

fn bare() -> StoredObject {
    StoredObject { note: None, generation: 7, ..noted(note(0)) }
}

fn helm(asked: i32) -> Write<'static> {
    by("helm", false, update(5, asked))
}

fn saying(manifest: Manifest, write: Write) -> Write {
    Write { manifest, ..write }
}

fn dry(write: Write) -> Write {
    Write { is_dry_run: true, ..write }
}

fn of_a_stateful_set(write: Write) -> Write {
    Write { kind: &Kind::always_guarded()[1], ..write }
}

#[test]
fn every_held_write_that_names_a_count_leaves_a_note_but_for_the_exceptions() {
    for manager in ["helm", "fleetagent", "pulumi-kubernetes-1a2b", "argocd-controller"] {
        let expected =
            Note { manager: manager.into(), writers: writers(&[manager, "operator"]), ..note(9) };
        assert_eq!(edit(by(manager, true, update(5, 9)), &bare(), 0), NoteEdit::Set(expected));
    }
    for (write, evidence) in [
        (by("Terraform", true, update(5, 9)), Some(Evidence::NoNote)),
        (by("HashiCorp", false, update(5, 9)), Some(Evidence::NoNote)),
        (Write { has_room_for_note: false, ..helm(9) }, Some(Evidence::NoNote)),
        (dry(by("timoni", true, update(5, 9))), Some(Evidence::DryRun)),
        (dry(by("kubectl", true, update(5, 9))), None),
        (dry(helm(9)), None),
        (scale(5, 15), Some(Evidence::ScaleWrite)),
        (saying(Manifest::NoCount, helm(1)), None),
    ] {
        let Outcome { note, remember, .. } = outcome(write, &bare(), &[hpa(2, 10)], 0);
        let found =
            if let Some(Event::Held(ask)) = remember.event { Some(ask.evidence) } else { None };
        assert_eq!((note, found), (Leave, evidence), "{write:?}");
    }
    let event = outcome(helm(9), &bare(), &[hpa(2, 10)], 0).remember.event;
    assert!(matches!(event, Some(Event::Held(Ask { evidence: Evidence::Note, .. }))));
    let floor = [annotated(&[(FLOOR_REPLICAS, "4")])];
    assert_eq!(outcome(by_hpa(scale(5, 2)), &bare(), &floor, 0).remember.event, None);
}

#[test]
fn a_repeat_keeps_the_note_however_late_and_any_other_hold_renews_it() {
    let (held, late) = (noted(note(9)), 100_000);
    assert_eq!(edit(Write { keeps_note: false, ..helm(9) }, &held, late), NoteEdit::Set(note(9)));
    let renewed =
        |generation| Note { time: at(late), stored_generation: Some(generation), ..note(9) };
    let shared = Note {
        manager: "kapp".into(),
        writers: writers(&["kapp", "operator", "helm"]),
        ..renewed(9)
    };
    let [spec, annotations] =
        [Write { changes_spec: true, ..helm(9) }, Write { changes_annotations: true, ..helm(9) }];
    for (write, expected) in [
        (spec, renewed(9)),
        (annotations, renewed(9)),
        (of_a_stateful_set(spec), renewed(9)),
        (of_a_stateful_set(annotations), renewed(8)),
        (helm(7), Note { asked: 7, ..renewed(9) }),
        (by("kapp", false, update(5, 9)), shared.clone()),
    ] {
        assert_eq!(edit(write, &held, late), NoteEdit::Set(expected), "{write:?}");
    }
    let sharing = StoredObject { generation: 9, ..noted(shared.clone()) };
    assert_eq!(edit(helm(9), &sharing, late + 1), NoteEdit::Set(shared));
    let moved = outcome(of_a_stateful_set(helm(9)), &held, &[hpa(7, 10)], late).note;
    assert_eq!(moved, NoteEdit::Set(Note { live: 7, ..renewed(9) }));
}

#[test]
fn a_repeat_that_leaves_fewer_appliers_says_so_in_the_note() {
    let (raise, fall) = (by("helm", true, update(5, 9)), by("helm", true, update(5, 1)));
    for (write, old, hpas) in [
        (raise, note(9), &[hpa(2, 10)][..]),
        (saying(Manifest::NoCount, fall), awaiting(true), &[]),
    ] {
        let before = noted(Note { appliers: 1, ..old.clone() });
        let expected = Note { stored_generation: Some(9), ..old };
        assert_eq!(outcome(write, &before, hpas, 0).note, NoteEdit::Set(expected));
    }
}

#[test]
fn a_later_ask_ends_the_note_and_a_bystander_does_not() {
    let held = noted(Note { manager: "tanka".into(), writers: writers(&["operator"]), ..note(9) });
    let [own, other] = ["tanka", "a-labeller"].map(|name| by(name, false, update(5, 5)));
    for (write, expected) in [
        (own, End),
        (saying(Manifest::NoCount, own), End),
        (update(5, 5), End),
        (Write { user: "another", ..update(5, 5) }, Leave),
        (other, Leave),
        (saying(Manifest::NoCount, other), Leave),
        (saying(Manifest::Count(5), other), End),
        (Write { keeps_note: false, ..other }, End),
        (Write { has_room_for_note: false, ..other }, End),
        (helm(5), End),
        (Write { changes_spec: true, ..helm(5) }, Leave),
        (by("HashiCorp", false, update(5, 5)), End),
        (helm(0), End),
        (by("HashiCorp", false, update(5, 9)), End),
        (dry(helm(7)), End),
        (dry(helm(5)), End),
        (dry(helm(9)), Leave),
        (scale(5, 4), Leave),
    ] {
        assert_eq!(edit(write, &held, 1), expected, "{write:?}");
    }
    let ended = outcome(own, &held, &[hpa(2, 10)], 1);
    assert_eq!(ended.remember.event, Some(Event::Passed { time: at(1), to: None }));
    assert!(ended.is_recorded && !outcome(other, &held, &[hpa(2, 10)], 1).is_recorded);

    // kapp writes its manifest in a second write.
    let second = Write { changes_annotations: true, ..saying(Manifest::Count(9), own) };
    let carried = Note { stored_generation: Some(9), ..held.note.clone().unwrap() };
    assert_eq!(edit(second, &held, 1), NoteEdit::Set(carried.clone()));
    let respelt = |manager| Write { changes_spec: true, ..by(manager, false, update(5, 5)) };
    assert_eq!(edit(respelt("rollouts-controller"), &held, 1), NoteEdit::Set(carried));
    assert_eq!(edit(respelt("an-operator"), &held, 1), Leave);
}

#[test]
fn a_write_that_owes_nothing_is_remembered_only_where_it_may_matter() {
    let (guarded, held) = ([hpa(2, 10)], [asked(9, Evidence::NoNote, 0)]);
    let dropped = |asked| saying(Manifest::NoCount, helm(asked));
    for (write, hpas, known, expected, reason) in [
        (helm(0), &guarded[..], &[][..], Some(Some(0)), Reason::Zero),
        (helm(7), &[], &held, Some(Some(7)), Reason::NoHpa),
        (helm(7), &[], &[], None, Reason::NoHpa),
        (helm(5), &guarded, &held, None, Reason::Unchanged),
        (dropped(1), &guarded, &[], Some(None), Reason::CountDropped),
        (dropped(5), &guarded, &[], None, Reason::CountDropped),
        (dry(dropped(1)), &[], &held, None, Reason::NoHpa),
    ] {
        let memories = Memories { history: history(known), ..Memories::default() };
        let facts = Facts { autoscalers: set(hpas), memories, ..Facts::default() };
        let Outcome { remember, decision, .. } = decide(&write, &facts, &following_up(), NOW);
        let expected = expected.map(|to| Event::Passed { time: NOW, to });
        assert_eq!((remember.event, decision.reason), (expected, reason), "{write:?}");
    }
}

#[test]
fn a_note_is_swept_once_it_is_of_no_use() {
    let label = by("kubectl-label", false, update(5, 5));
    let outrun = StoredObject { generation: 9, ..noted(note(9)) };
    for (workload, second, expected) in [
        (&noted(note(9)), 100_000, Leave),
        (&outrun, 900, Leave),
        (&outrun, 901, Sweep),
        (&noted(note(5)), 1, Sweep),
        (&noted(awaiting(true)), 1, Sweep),
        (&StoredObject { uid: "b".into(), ..noted(note(9)) }, 1, Sweep),
    ] {
        assert_eq!(edit(label, workload, second), expected, "{workload:?} {second}");
        assert_eq!(edit(dry(label), workload, second), Leave);
    }
}

#[test]
fn two_writers_that_wake_each_other_come_to_rest_and_slow_ones_are_left_alone() {
    for (pause, expected) in [(5, 20), (6, 30)] {
        let mut facts = Facts { autoscalers: set(&[hpa(2, 10)]), ..Facts::default() };
        let (mut stored, mut writes) = (bare(), 0);
        for turn in 0..30 {
            let write = Write { before: &stored, ..helm(7 + turn % 2) };
            let outcome = decide(&write, &facts, &following_up(), at((turn * pause).into()));
            facts.memories.absorb(outcome.remember);
            let NoteEdit::Set(note) = outcome.note else { panic!("{turn}") };
            if stored.note.replace(note.clone()) != Some(note) {
                (stored.generation, writes) = (stored.generation + 1, writes + 1);
            }
        }
        assert_eq!(writes, expected);
    }
    let contested = Note { is_contested: true, ..note(9) };
    let workload = noted(contested.clone());
    assert_eq!(edit(helm(5), &workload, 1), NoteEdit::Set(contested));
    assert_eq!(edit(helm(0), &workload, 1), End);
    let changed = StoredObject { generation: 9, ..workload };
    assert!(matches!(edit(helm(9), &changed, 1), NoteEdit::Set(note) if !note.is_contested));
}

#[test]
fn a_fall_to_one_with_no_autoscaler_waits_only_if_the_count_may_have_been_dropped() {
    let dropped = |manager| saying(Manifest::NoCount, by(manager, true, update(5, 1)));
    let absent = |kind| Write { kind: &Kind::always_guarded()[kind], asked: None, ..dropped("x") };
    for (write, wait) in [
        (dropped("some-operator"), Some(60)),
        (absent(3), Some(60)),
        (absent(4), None),
        (helm(1), Some(15)),
        (helm(2), None),
        (Write { live: Some(0), ..helm(1) }, None),
        (Write { live: Some(1), ..helm(1) }, None),
        (Write { replaces_pods: true, ..helm(1) }, None),
        (Write { release: None, ..helm(1) }, None),
        (Write { via: Via::Scale, ..helm(1) }, None),
        (by("helm", true, update(5, 1)), None),
        (by("kubectl-edit", false, update(5, 1)), None),
        (dropped("Terraform"), None),
        (dry(dropped("kustomize-controller")), None),
        (by_hpa(dropped("helm")), None),
        (Write { has_room_for_note: false, ..dropped("helm") }, None),
    ] {
        let Outcome { decision, reconcile_after, .. } = outcome(write, &bare(), &[], 0);
        let expected = (wait.map(|_| 5), wait.map(SignedDuration::from_secs));
        assert_eq!((decision.kept_count(), reconcile_after), expected, "{write:?}");
    }
    let off = Settings { mode: Mode::Off, ..following_up() };
    assert_eq!(decision(dropped("helm"), &[], Freshness::Fresh, &off).verdict, Pass);
    // With follow-ups off, nothing could land the 1.
    assert_eq!([dropped("tanka"), helm(1)].map(|write| verdict(write, &[])), [Set(5), Pass]);
}

#[test]
fn the_wait_outlasts_a_restart_and_a_second_apply_but_not_a_named_count() {
    let same = |manager| by(manager, false, update(5, 5));
    let [dropped, by_helm] = [Note { manager: "tanka".into(), ..awaiting(true) }, awaiting(false)];
    let carried = |note: &Note| NoteEdit::Set(Note { stored_generation: Some(9), ..note.clone() });
    for (note, write, expected) in [
        (&dropped, Write { changes_spec: true, ..same("kubectl-rollout") }, carried(&dropped)),
        (&dropped, saying(Manifest::NoCount, same("tanka")), NoteEdit::Set(dropped.clone())),
        (&dropped, same("tanka"), NoteEdit::Set(dropped.clone())),
        (&dropped, saying(Manifest::Count(5), same("tanka")), End),
        (&by_helm, Write { changes_spec: true, ..helm(1) }, carried(&by_helm)),
        (&by_helm, helm(5), End),
        (&by_helm, helm(3), End),
    ] {
        assert_eq!(outcome(write, &noted(note.clone()), &[], 14).note, expected, "{write:?}");
    }
    assert_eq!(outcome(helm(1), &noted(by_helm), &[], 15).decision.verdict, Pass);
}

#[test]
fn a_reconcile_follows_a_changed_create_and_a_hold_of_a_listed_owner() {
    let cache = ObjectRef {
        api_version: "example.com/v1".into(),
        kind: "Cache".into(),
        name: "web".into(),
    };
    let owned = StoredObject { controller: Some((cache, "owner".into())), ..bare() };
    let wanting = || Autoscaler { desired: 6, finds_target: true, ..hpa(2, 10) };
    let frozen = || annotated(&[(FROZEN_REPLICAS, "3")]);
    for (write, before, autoscaler, expected) in [
        (create(1), &bare(), wanting(), Some(0)),
        (create(7), &bare(), wanting(), None),
        (create(3), &bare(), frozen(), Some(1)),
        (dry(create(1)), &bare(), wanting(), None),
        (update(5, 9), &owned, wanting(), Some(0)),
        (update(5, 9), &owned, frozen(), None),
        (update(5, 0), &owned, wanting(), None),
        (scale(5, 15), &owned, wanting(), None),
        (update(5, 9), &bare(), wanting(), None),
    ] {
        let found = outcome(write, before, &[autoscaler], 0);
        assert_eq!(found.reconcile_after, expected.map(SignedDuration::from_secs), "{write:?}");
        let is_changed_create = write.via == Via::Create && expected == Some(0);
        let create = ChangedCreate { time: NOW, result: CreateResult::Unknown };
        assert_eq!(found.remember.create, is_changed_create.then_some(create), "{write:?}");
    }
    assert_eq!(outcome(update(5, 9), &owned, &[wanting()], 0).note, Leave);
}
