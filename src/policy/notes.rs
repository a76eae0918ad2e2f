//! When a write leaves a note, which writes end it, and how far it can be believed.

use jiff::{SignedDuration, Timestamp};

use super::history::{Ask, Evidence, Rewrites};
use super::{Manifest, StoredObject, Write};
use crate::model::note::{Fingerprint, Note};
use crate::model::windows::{
    CLOCK_SKEW, REPORT_WITHIN, WAIT_AFTER_DROP, WAIT_AFTER_HELM, WOKEN_WITHIN,
};
use crate::model::{Name, Tool, Via};

/// More than a burst of deploys makes, even with the API server's retries.
const REWRITES_OF_A_LOOP: u8 = 20;
/// Four field managers, each with its user.
const MAX_WRITERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoteEdit {
    Leave,
    Set(Note),
    /// A later ask has taken its place.
    End,
    /// It is of no more use, and would have the guard called for every update.
    Sweep,
}

/// A hold whose asked count may have to land later.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub asked: i32,
    pub kept: i32,
    pub awaits_autoscaler: bool,
    /// How many server-side appliers it leaves owning the count.
    pub appliers: usize,
}

/// How long a fall to 1 is held for an autoscaler to come.
pub fn wait_for_autoscaler(is_dropped: bool) -> SignedDuration {
    if is_dropped { WAIT_AFTER_DROP } else { WAIT_AFTER_HELM }
}

impl Note {
    pub fn end_of_wait(&self) -> Timestamp {
        self.time.checked_add(wait_for_autoscaler(self.is_dropped)).unwrap_or(Timestamp::MAX)
    }

    /// A write that changes nothing may show no field manager, and is then known by its user.
    fn is_by(&self, write: &Write) -> bool {
        self.names(write.manager.map_or(write.user, |by| by.name))
    }

    pub(super) fn names(&self, name: &str) -> bool {
        name == self.manager || self.writers.contains(&Fingerprint::of(name))
    }
}

impl StoredObject {
    /// The note, unless it came with a copy of the object, as from a backup.
    pub(super) fn own_note(&self) -> Option<&Note> {
        self.note.as_ref().filter(|note| note.uid == self.uid && note.asked >= 0)
    }

    /// The note, if it still says what was last asked for. An apply that no guard pod answered
    /// shows as one more owner of the count.
    pub(super) fn open_note(&self, now: Timestamp) -> Option<&Note> {
        self.own_note().filter(|note| {
            !note.is_contested && self.appliers <= note.appliers && note.time <= now + CLOCK_SKEW
        })
    }

    /// The open note, if nothing has changed the spec since. Only its count is ever written.
    pub(super) fn current_note(&self, now: Timestamp) -> Option<&Note> {
        self.open_note(now).filter(|note| {
            let is_untouched = match (note.stored_generation, note.earlier_generation) {
                (None, Some(earlier)) => {
                    matches!(self.generation.checked_sub(earlier), Some(0 | 1))
                }
                (stored, _) => stored == Some(self.generation),
            };
            is_untouched && self.count == Some(note.live)
        })
    }

    /// It stands until the spec really changes, which a later webhook may keep from happening.
    pub(super) fn contested_note(&self) -> Option<&Note> {
        self.own_note()
            .filter(|note| note.is_contested && Some(self.generation) <= note.stored_generation)
    }

    pub(super) fn awaiting_note(&self, now: Timestamp) -> Option<&Note> {
        self.current_note(now).filter(|note| note.awaits_autoscaler)
    }

    pub(super) fn noted_ask(&self, now: Timestamp) -> Option<Ask> {
        self.open_note(now).map(|note| Ask {
            time: note.time,
            count: note.asked,
            kept: note.live,
            evidence: Evidence::Note,
            awaits_autoscaler: note.awaits_autoscaler,
            uid: note.uid.clone(),
            user: Name::default(),
            manager: note.manager.clone(),
            release: self.release,
        })
    }
}

/// `hold` is present if the write is to leave a note.
pub(super) fn settle(
    write: &Write,
    hold: Option<Hold>,
    is_held: bool,
    has_autoscaler: bool,
    now: Timestamp,
) -> NoteEdit {
    let before = write.before;
    if write.via != Via::Workload {
        return NoteEdit::Leave;
    }
    if !write.has_room_for_note {
        return if before.note.is_some() { NoteEdit::End } else { NoteEdit::Leave };
    }
    let keeps_count = is_held || write.asked == write.live;
    let edit = if let Some(contested) = before.contested_note().filter(|_| keeps_count) {
        NoteEdit::Set(contested.clone())
    } else if let Some(hold) = hold {
        NoteEdit::Set(note_of(write, hold, now))
    } else if write.asked == write.live {
        after_same_count(write, has_autoscaler, now)
    } else if before.note.is_some() {
        NoteEdit::End
    } else {
        NoteEdit::Leave
    };
    if write.is_dry_run { preview(write, edit) } else { edit }
}

/// A dry run gets no note, or every diff would show it. It does show that another ask ends the
/// stored one, so that a tool which skips idle writes sends this one.
fn preview(write: &Write, edit: NoteEdit) -> NoteEdit {
    match (edit, &write.before.note) {
        (NoteEdit::Set(new), Some(old)) if new.asked != old.asked => NoteEdit::End,
        (NoteEdit::End, _) => NoteEdit::End,
        _ => NoteEdit::Leave,
    }
}

fn note_of(write: &Write, hold: Hold, now: Timestamp) -> Note {
    let before = write.before;
    // With its old number of appliers, a note would not show a later apply that the guard misses.
    let overcounts = |note: &Note| hold.appliers < note.appliers;
    // The wait for an autoscaler runs from the first write that asked.
    if let Some(note) = before.awaiting_note(now).filter(|_| hold.awaits_autoscaler) {
        let is_changed = write.changes_annotations || overcounts(note);
        let note = Note { appliers: hold.appliers.min(note.appliers), ..note.clone() };
        return carried(&note, &Write { changes_annotations: is_changed, ..*write });
    }
    let changes_spec = write.changes_spec || write.live != Some(hold.kept);
    let alike = before
        .current_note(now)
        .filter(|old| (old.asked, old.awaits_autoscaler) == (hold.asked, hold.awaits_autoscaler));
    let is_idle = !(changes_spec || write.changes_annotations);
    if let Some(old) = alike.filter(|old| is_idle && old.is_by(write) && !overcounts(old)) {
        return old.clone();
    }
    // Writers that ask for the same count share the note, or they would wake each other.
    let own = [write.manager_name(), write.user].map(Fingerprint::of);
    let others = alike.into_iter().flat_map(|old| &old.writers).filter(|it| !own.contains(it));
    let writers = own.iter().chain(others).copied().take(MAX_WRITERS).collect();
    Note {
        asked: hold.asked,
        live: hold.kept,
        time: Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now),
        uid: before.uid.clone(),
        stored_generation: Some(write.next_generation(changes_spec)),
        earlier_generation: None,
        appliers: hold.appliers,
        manager: write.manager_name().into(),
        writers,
        awaits_autoscaler: hold.awaits_autoscaler,
        is_dropped: write.manifest == Manifest::NoCount,
        is_contested: false,
    }
}

/// The note as it stays current through a write that keeps the count.
fn carried(note: &Note, write: &Write) -> Note {
    if !(write.changes_spec || write.changes_annotations) {
        return note.clone();
    }
    Note { stored_generation: Some(write.next_generation(write.changes_spec)), ..note.clone() }
}

fn after_same_count(write: &Write, has_autoscaler: bool, now: Timestamp) -> NoteEdit {
    let before = write.before;
    let is_spent = |note: &Note| {
        Some(note.asked) == write.live
            || (note.awaits_autoscaler && has_autoscaler)
            || (before.current_note(now).is_none() && now.duration_since(note.time) > REPORT_WITHIN)
    };
    let Some(note) = before.open_note(now).filter(|note| !is_spent(note)) else {
        return if before.note.is_some() { NoteEdit::Sweep } else { NoteEdit::Leave };
    };
    let (ends_it, carries_it) = match write.manifest {
        // kapp stores the manifest of its held write in a second one.
        Manifest::Count(count) => (count != note.asked, true),
        Manifest::NoCount => (note.is_by(write) && !note.awaits_autoscaler, false),
        Manifest::Unseen => {
            if !write.keeps_note || (note.is_by(write) && !note.is_dropped) {
                return NoteEdit::End;
            }
            match write.tool {
                // These send their manifest's count only if it differs from the live one, so they
                // may have named it. A changed spec leaves the note to be reported.
                Tool::Helm | Tool::TerraformResource if write.changes_spec => {
                    return NoteEdit::Leave;
                }
                Tool::Helm | Tool::TerraformResource => (true, false),
                // After each new template, its controller puts a Rollout back in its own spelling.
                tool => (false, tool == Tool::ArgoRollouts),
            }
        }
    };
    if ends_it {
        return NoteEdit::End;
    }
    let current = before.current_note(now).filter(|note| carries_it || note.awaits_autoscaler);
    current.map_or(NoteEdit::Leave, |note| NoteEdit::Set(carried(note, write)))
}

/// Stops a loop that feeds on the note, as when two operators ask for different counts. Returns
/// the rewrites so far if this edit is one more.
pub(super) fn damp(
    edit: &mut NoteEdit,
    write: &Write,
    earlier: Option<Rewrites>,
    now: Timestamp,
) -> Option<Rewrites> {
    let NoteEdit::Set(note) = edit else { return None };
    if write.before.note.as_ref() == Some(note) {
        return None;
    }
    let earlier = earlier.filter(|it| now.duration_since(it.time) <= WOKEN_WITHIN);
    let count = earlier.map_or(1, |it| it.count.saturating_add(1));
    note.is_contested = count >= REWRITES_OF_A_LOOP;
    Some(Rewrites { time: now, count })
}
