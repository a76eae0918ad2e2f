//! Builders for the tests of the rules, the note, the last ask and the plan.

mod history;
mod notes;
mod ownership;
mod plan;
mod rules;
mod stop;

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use super::Verdict::{Pass, Refuse, Set};
use super::history::{ChangedCreate, CreateResult, Event, Evidence, History};
use super::ownership::{Manager, Ownership, settle};
use super::*;
use crate::model::annotations::{
    FLOOR_REPLICAS, FROZEN_REPLICAS, FROZEN_UNTIL, MODE, SCALE_WRITES, TRUSTED_USERS,
};
use crate::model::note::{Fingerprint, Note};
use crate::model::{Autoscaler, AutoscalerKind, Overrides, Via};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const HPA_USER: &str = AUTOSCALER_USERS[0];

fn at(second: i64) -> Timestamp {
    NOW + jiff::SignedDuration::from_secs(second)
}

fn release(name: &str) -> Option<Fingerprint> {
    Fingerprint::of_release(Some("shop"), Some(name))
}

fn writers(names: &[&str]) -> Vec<Fingerprint> {
    names.iter().map(|name| Fingerprint::of(name)).collect()
}

/// Of a write by Helm at second 0, which was held at 5.
fn note(asked: i32) -> Note {
    Note {
        asked,
        live: 5,
        time: at(0),
        uid: "a".into(),
        manager: "helm".into(),
        writers: writers(&["helm", "operator"]),
        stored_generation: Some(8),
        ..Note::default()
    }
}

fn awaiting(is_dropped: bool) -> Note {
    Note { awaits_autoscaler: true, is_dropped, ..note(1) }
}

fn noted(note: Note) -> StoredObject {
    let (uid, release) = ("a".into(), release("web"));
    StoredObject {
        uid,
        generation: 8,
        count: Some(5),
        note: Some(note),
        release,
        ..StoredObject::default()
    }
}

/// By Helm, and held at 5.
fn asked(count: i32, evidence: Evidence, second: i64) -> Event {
    let (uid, manager, release) = ("a".into(), "helm".into(), release("web"));
    Event::Held(Ask {
        time: at(second),
        count,
        kept: 5,
        evidence,
        uid,
        manager,
        release,
        ..Ask::default()
    })
}

fn history(events: &[Event]) -> History {
    let mut history = History::default();
    for event in events {
        history.add(event.clone());
    }
    history
}

fn set(autoscalers: &[Autoscaler]) -> AutoscalerSet {
    autoscalers.iter().cloned().map(Arc::new).collect()
}

fn hpa(min: i32, max: i32) -> Autoscaler {
    Autoscaler { min, max, ..Autoscaler::default() }
}

fn annotated(annotations: &[(&str, &str)]) -> Autoscaler {
    Autoscaler { overrides: Overrides::read(annotations.iter().copied()).0, ..hpa(2, 10) }
}

fn update(live: i32, asked: i32) -> Write<'static> {
    static NOTHING: LazyLock<StoredObject> = LazyLock::new(StoredObject::default);
    Write {
        is_dry_run: false,
        kind: &Kind::always_guarded()[0],
        name: "web",
        via: Via::Workload,
        live: Some(live),
        asked: Some(asked),
        user: "operator",
        groups: &["ops"],
        manager: None,
        tool: Tool::Other,
        manifest: Manifest::Unseen,
        release: None,
        changes_spec: false,
        replaces_pods: false,
        changes_annotations: false,
        keeps_note: true,
        has_room_for_note: true,
        before: &NOTHING,
        owners: &[],
    }
}

fn scale(live: i32, asked: i32) -> Write<'static> {
    Write { via: Via::Scale, ..update(live, asked) }
}

fn create(asked: i32) -> Write<'static> {
    Write { via: Via::Create, live: None, ..update(0, asked) }
}

fn by_hpa(write: Write<'static>) -> Write<'static> {
    Write { user: HPA_USER, ..write }
}

fn decision(
    write: Write,
    hpas: &[Autoscaler],
    freshness: Freshness,
    settings: &Settings,
) -> Decision {
    let autoscalers = set(hpas);
    decide(&write, &Facts { autoscalers, freshness, ..Facts::default() }, settings, NOW).decision
}

fn usual(write: Write, hpas: &[Autoscaler]) -> Decision {
    decision(write, hpas, Freshness::Fresh, &Settings::default())
}

fn verdict(write: Write, hpas: &[Autoscaler]) -> Verdict {
    usual(write, hpas).verdict
}

fn by<'a>(name: &'static str, applies: bool, write: Write<'a>) -> Write<'a> {
    let release = release("web");
    Write { manager: Some(Manager { name, applies }), tool: Tool::of(name), release, ..write }
}

fn following_up() -> Settings {
    let owners = vec!["caches.example.com:Cache:.spec.size".parse().unwrap()];
    Settings {
        follow_up: Some(FollowUpSettings { user: "guard".into(), owners }),
        ..Settings::default()
    }
}
