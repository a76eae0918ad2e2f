//! One write to a workload or to its `/scale`, as its review shows it.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::value::RawValue;

use super::managed_fields::Claims;
use super::patch::{Count, annotate};
use super::review::{Object, Request};
use crate::model::Via;
use crate::model::note::{HELD, Note};
use crate::model::writer::LAST_APPLIED;
use crate::policy::ownership::Manager;

const REVISION: &str = "deployment.kubernetes.io/revision";

pub struct Change<'a> {
    pub via: Via,
    pub new: &'a Object<'a>,
    /// Absent on a create.
    pub old: Option<&'a Object<'a>>,
    pub count: Count<'a>,
    old_count: Option<Count<'a>>,
    pub claims: Claims<'a>,
    pub manager: Option<Manager<'a>>,
    path: &'a [&'a str],
}

impl<'a> Change<'a> {
    pub fn read(request: &'a Request<'a>, via: Via, path: &'a [&'a str]) -> Result<Self> {
        let new = request.object.as_ref().context("the request has no object")?;
        let old = match via {
            Via::Create => None,
            _ => Some(request.old_object.as_ref().context("the update has no oldObject")?),
        };
        let count = Count::read(new, path)?;
        // Left for the API server to reject as invalid.
        ensure!(count.value.is_none_or(|asked| asked >= 0), "the count is negative");
        let old_count = old.map(|old| Count::read(old, path)).transpose()?;
        let previous_fields = old.map_or(&[][..], |old| &old.metadata.managed_fields);
        let claims = Claims::read(previous_fields, &new.metadata.managed_fields, path)?;
        let manager = claims.writer(request.field_manager());
        Ok(Self { via, new, old, count, old_count, claims, manager, path })
    }

    /// A Scale leaves zero out.
    fn implied(&self) -> Option<i32> {
        (self.via == Via::Scale).then_some(0)
    }

    pub fn asked(&self) -> Option<i32> {
        self.count.value.or(self.implied())
    }

    /// A Scale stands for an unset count by a negative one.
    pub fn live(&self) -> Option<i32> {
        let stored = self.old_count.as_ref().and_then(|count| count.value);
        stored.or(self.implied()).filter(|&live| live >= 0)
    }

    /// The manifest has stopped naming a count, and what is asked is only the default.
    pub fn drops_count(&self) -> bool {
        let (Some(old), Some(manager), Via::Workload) = (self.old, self.manager, self.via) else {
            return false;
        };
        if manager.applies {
            return self.claims.is_given_up_by(manager);
        }
        let names_count = |object: &Object| {
            let manifest = object.metadata.annotation(LAST_APPLIED)?;
            let manifest = serde_json::from_str(&manifest).ok()?;
            Some(Count::read(&manifest, self.path).ok()?.value.is_some())
        };
        names_count(self.new) == Some(false) && names_count(old) == Some(true)
    }

    /// The note that a held write leaves. A plain repeat keeps the stored one, and so stores
    /// nothing.
    pub fn note(&self, kept: i32, awaits_autoscaler: bool, now: Timestamp) -> Option<Note> {
        let (old, old_count) = (self.old?, self.old_count.as_ref()?);
        let stored = old.metadata.as_stored(self.live());
        let note = Note {
            asked: self.asked()?,
            live: kept,
            time: Timestamp::from_millisecond(now.as_millisecond()).ok()?,
            uid: stored.uid.clone(),
            generation: stored.generation,
            awaits_autoscaler,
        };
        // Any other change raises the generation, which would void the stored note.
        let [ours, theirs] = [self.new, old].map(|object| object.metadata.annotations);
        let is_repeat = self.count.surroundings() == old_count.surroundings()
            && (ours.map(RawValue::get) == theirs.map(RawValue::get)
                || self.new.metadata.annotation(HELD).is_none());
        if is_repeat && stored.keeps_note_over(&note) { stored.note } else { Some(note) }
    }

    /// The annotations of a held write: its note, and the revision if it would erase that. The
    /// Deployment controller would write the revision back, which wakes the writer again.
    pub fn annotate(&self, note: Option<&Note>) -> Result<Vec<PatchOperation>> {
        let mut annotations = Vec::new();
        let revision = self.old.and_then(|old| old.metadata.annotation(REVISION));
        if let Some(revision) =
            revision.filter(|_| self.new.metadata.annotation(REVISION).is_none())
        {
            annotations.push((REVISION, revision.to_owned()));
        }
        if let Some(note) = note {
            annotations.push((HELD, serde_json::to_string(note)?));
        }
        Ok(annotate(self.new, annotations))
    }
}
