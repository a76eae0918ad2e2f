//! One write to a workload or to its `/scale`, as its review shows it.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, ensure};
use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::value::RawValue;

use super::json::{find, for_each_entry};
use super::managed_fields::Claims;
use super::patch::{Count, annotate, remove};
use super::review::{Object, Request};
use crate::model::note::HELD;
use crate::model::writer::{KAPP_ORIGINAL, LAST_APPLIED, ManifestStore};
use crate::model::{Kind, Tool, Via};
use crate::policy::ownership::Manager;
use crate::policy::{Manifest, NoteEdit, Outcome};

const REVISION: &str = "deployment.kubernetes.io/revision";
/// The API server stores no more.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// For the note, and for what the Deployment controller adds as it copies that to a ReplicaSet.
const ROOM_FOR_NOTE: usize = 4 << 10;

pub struct Change<'a> {
    via: Via,
    pub new: &'a Object<'a>,
    /// Absent on a create.
    pub old: Option<&'a Object<'a>>,
    count: Count<'a>,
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
        let is_changed = old_count.as_ref().is_none_or(|old| old.value != count.value);
        let manager = claims.writer(request.field_manager(), is_changed);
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

    pub fn manifest(&self, tool: Tool) -> Manifest {
        let is_changed = self.asked() != self.live();
        // A count other than the default was named, so most writes need no closer look.
        let may_be_dropped = !is_changed || self.asked().unwrap_or(1) == 1;
        let Some(old) = self.old.filter(|_| self.via == Via::Workload && may_be_dropped) else {
            return Manifest::Unseen;
        };
        if is_changed && self.asked().is_none() {
            return Manifest::NoCount;
        }
        if let Some(applier) = self.manager.filter(|by| by.applies) {
            return match self.asked().filter(|_| self.claims.is_claimed_by(applier)) {
                Some(count) => Manifest::Count(count),
                None if !is_changed || self.claims.is_given_up_by(applier) => Manifest::NoCount,
                None => Manifest::Unseen,
            };
        }
        let stored_by_this_write = |key| {
            let manifest = self.new.metadata.annotation(key)?;
            let is_its_own = tool.row().manifest == ManifestStore::Annotation(key);
            (is_its_own || old.metadata.annotation(key).as_ref() != Some(&manifest))
                .then_some(())?;
            let count = Count::read(&serde_json::from_str(&manifest).ok()?, self.path).ok()?.value;
            Some(count.map_or(Manifest::NoCount, Manifest::Count))
        };
        let mut keys = [LAST_APPLIED, KAPP_ORIGINAL].into_iter();
        keys.find_map(stored_by_this_write).unwrap_or(Manifest::Unseen)
    }

    pub fn changes_spec(&self) -> bool {
        self.old_count.as_ref().is_none_or(|old| old.surroundings() != self.count.surroundings())
    }

    /// Whether the template changes, on anything but a Deployment with rolling updates.
    pub fn replaces_pods(&self, kind: &Kind) -> bool {
        let part =
            |object: &'a Object<'a>, path| find(object.spec, path).ok()?.1.map(RawValue::get);
        let rolls = || part(self.new, &["strategy", "type"]) != Some(r#""Recreate""#);
        // A custom kind may keep its template anywhere in its spec.
        let is_same = || {
            let new = part(self.new, &["template"]);
            new.is_some() && new == self.old.and_then(|old| part(old, &["template"]))
        };
        self.changes_spec() && !(kind.is_deployment() && rolls()) && !is_same()
    }

    /// It matters only to a stored note, so without one they are not compared.
    pub fn changes_annotations(&self) -> bool {
        let digest = |object| {
            let mut hasher = DefaultHasher::new();
            for_each_own_annotation(object, |key, value| (key, value).hash(&mut hasher));
            hasher.finish()
        };
        let noted = self.old.filter(|old| old.metadata.annotation(HELD).is_some());
        noted.is_none_or(|old| digest(old) != digest(self.new))
    }

    pub fn has_room_for_note(&self) -> bool {
        let fits = |bytes| bytes + ROOM_FOR_NOTE <= MAX_ANNOTATION_BYTES;
        // Their JSON is never shorter than they are, so most need no counting.
        self.new.metadata.annotations.is_none_or(|all| fits(all.get().len())) || {
            let mut bytes = 0;
            for_each_own_annotation(self.new, |key, value| bytes += key.len() + value.len());
            fits(bytes)
        }
    }

    pub fn patch(&self, outcome: &Outcome) -> Result<Vec<PatchOperation>> {
        let (kept, new) = (outcome.decision.kept_count(), &self.new.metadata);
        let mut patch: Vec<_> = kept.map(|kept| self.count.set(kept)).into_iter().collect();
        let mut annotations = Vec::new();
        // The Deployment controller would write the revision back, which wakes the writer again.
        let loses_revision = kept.is_some() && new.annotation(REVISION).is_none();
        if let Some(old) = self.old.filter(|_| loses_revision && self.has_room_for_note()) {
            annotations
                .extend(old.metadata.annotation(REVISION).map(|it| (REVISION, it.to_owned())));
        }
        match &outcome.note {
            NoteEdit::Set(note) => annotations.push((HELD, serde_json::to_string(note)?)),
            NoteEdit::End | NoteEdit::Sweep if new.annotation(HELD).is_some() => {
                patch.push(remove(PointerBuf::from_tokens(["metadata", "annotations", HELD])));
            }
            _ => {}
        }
        patch.extend(annotate(self.new, annotations));
        patch.extend(self.claims.edits(outcome.ownership)?);
        Ok(patch)
    }
}

/// Leaves out the two that the guard keeps. The API server has checked that all are strings.
fn for_each_own_annotation(object: &Object, mut take: impl FnMut(&str, &str)) {
    if let Some(all) = object.metadata.annotations {
        let _ = for_each_entry(all, |key, value| {
            if ![HELD, REVISION].contains(&key) {
                take(key, value);
            }
        });
    }
}
