//! When a write leaves a note, which writes end it, and for how long it can be believed.

use jiff::{SignedDuration, Timestamp};

use super::asks::REPORT_WITHIN;
use super::ownership::Ownership;
use super::{Decision, Manifest, Settings, StoredObject, Write};
use crate::model::note::{Note, Origin};
use crate::model::writer::Conduct;
use crate::model::{Tool, Via};

/// A repeat within this time keeps the note, so that no loop feeds on a changing one.
pub const KEPT_FOR: SignedDuration = SignedDuration::from_secs(30);
/// Another guard pod's clock may have written the note.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoteEdit {
    Leave,
    Set(Note),
    /// A later ask has taken its place.
    End,
    /// It is too old to mean anything, and would have the guard called for every update.
    Sweep,
}

impl StoredObject {
    /// The note, if it is this very object's and may still be reported.
    pub(super) fn recent_note(&self, now: Timestamp) -> Option<&Note> {
        self.note.as_ref().filter(|note| {
            let age = now.duration_since(note.time);
            note.uid == self.uid && note.asked >= 0 && (-CLOCK_SKEW..=REPORT_WITHIN).contains(&age)
        })
    }

    /// The same, unless an apply has named the live count while no guard pod answered.
    pub(super) fn unanswered_note(&self, now: Timestamp) -> Option<&Note> {
        self.recent_note(now).filter(|note| self.appliers <= note.appliers)
    }

    /// The same, if nothing has changed the spec since. Only such a note is ever written.
    pub(super) fn current_note(&self, now: Timestamp) -> Option<&Note> {
        self.unanswered_note(now).filter(|note| {
            let is_untouched = note.stored_generation.map_or_else(
                || matches!(self.generation.checked_sub(note.generation), Some(0 | 1)),
                |stored| stored == self.generation,
            );
            is_untouched && self.count == Some(note.live)
        })
    }
}

/// What the autoscaler must have come with, for its going to be part of the same deploy.
pub(super) fn origin(manager: &str, release: Option<Origin>) -> Option<Origin> {
    if Tool::of(manager) == Tool::Helm { release } else { Origin::manager(manager) }
}

pub(super) fn settle(
    write: &Write,
    decision: Decision,
    ownership: Ownership,
    settings: &Settings,
    now: Timestamp,
) -> NoteEdit {
    if write.via != Via::Workload {
        return NoteEdit::Leave;
    }
    if write.asked == write.live {
        return after_same_count(write, now);
    }
    let kept = decision.kept_count();
    if let (Some(asked), Some(kept), true) = (write.named(), kept, gets_note(write, settings)) {
        return NoteEdit::Set(note(write, asked, kept, decision, ownership, now));
    }
    // A dry run shows the end too, so that a tool which skips idle writes sends this one.
    match write.before.recent_note(now) {
        Some(note) if kept.is_none() || write.named() != Some(note.asked) => NoteEdit::End,
        _ => NoteEdit::Leave,
    }
}

/// A dry run gets none, or every diff would show it.
fn gets_note(write: &Write, settings: &Settings) -> bool {
    let Some((follow_up, by)) = settings.follow_up.as_ref().zip(write.manager) else {
        return false;
    };
    let is_listed = follow_up.hand_back_for.iter().any(|name| name == by.name);
    let deploys_once = write.tool.row().conduct == Conduct::DeploysOnce
        && origin(by.name, write.release).is_some();
    !write.is_dry_run && (deploys_once || is_listed)
}

fn note(
    write: &Write,
    asked: i32,
    kept: i32,
    decision: Decision,
    ownership: Ownership,
    now: Timestamp,
) -> Note {
    let before = write.before;
    let changes_spec = write.changes_spec || write.live != Some(kept);
    let new = Note {
        asked,
        live: kept,
        time: Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now),
        uid: before.uid.clone(),
        generation: before.generation,
        awaits_autoscaler: !decision.is_targeted,
        stored_generation: Some(before.next_generation(changes_spec)),
        appliers: ownership.appliers_left(write),
        manager: write.manager.map_or("", |by| by.name).into(),
    };
    let is_repeat = |old: &&Note| {
        (old.asked, old.live, old.awaits_autoscaler, &old.manager)
            == (asked, kept, new.awaits_autoscaler, &new.manager)
            && !(changes_spec || write.changes_annotations)
            && now.duration_since(old.time) < KEPT_FOR
    };
    before.current_note(now).filter(is_repeat).cloned().unwrap_or(new)
}

/// The guard is called for such a write only while the stored note may be current.
fn after_same_count(write: &Write, now: Timestamp) -> NoteEdit {
    let before = write.before;
    let Some(note) = before.recent_note(now) else {
        let is_swept = before.note.is_some() && !write.is_dry_run;
        return if is_swept { NoteEdit::Sweep } else { NoteEdit::Leave };
    };
    let deploys = matches!(write.tool.row().conduct, Conduct::DeploysOnce | Conduct::Syncs);
    let applies = write.manager.is_some_and(|by| by.applies);
    match write.manifest {
        // kapp stores the manifest of its held write in a second one.
        Manifest::Count(count) if count == note.asked => {
            let is_changed = write.changes_spec || write.changes_annotations;
            let current = before.current_note(now).filter(|_| is_changed && !write.is_dry_run);
            current.map_or(NoteEdit::Leave, |note| {
                NoteEdit::Set(Note {
                    generation: before.generation,
                    stored_generation: Some(before.next_generation(write.changes_spec)),
                    ..note.clone()
                })
            })
        }
        Manifest::Count(_) => NoteEdit::End,
        Manifest::NoCount if !applies => NoteEdit::End,
        _ if deploys => NoteEdit::End,
        // A controller that adds a label asks for no count.
        _ => NoteEdit::Leave,
    }
}
