//! A write, and the object that it meets, as the rules see them.

use super::ownership::Manager;
use crate::model::note::{Fingerprint, Note};
use crate::model::{Kind, Name, ObjectRef, Tool, Via};

/// A workload or an owner, as the API server stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredObject {
    pub uid: Name,
    pub resource_version: Name,
    pub generation: i64,
    pub is_being_deleted: bool,
    pub count: Option<i32>,
    /// How many server-side appliers own the count.
    pub appliers: usize,
    pub note: Option<Note>,
    pub release: Option<Fingerprint>,
    /// The object that controls it, and that object's uid.
    pub controller: Option<(ObjectRef, Name)>,
}

/// What a writer's manifest says of the count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manifest {
    /// There is none, or it could not be read.
    #[default]
    Unseen,
    NoCount,
    Count(i32),
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of a request")]
pub struct Write<'a> {
    pub via: Via,
    pub is_dry_run: bool,
    pub kind: &'a Kind,
    /// The workload's name.
    pub name: &'a str,
    /// Absent on a create, and where a custom resource has no count.
    pub live: Option<i32>,
    pub asked: Option<i32>,
    pub user: &'a str,
    pub groups: &'a [&'a str],
    pub manager: Option<Manager<'a>>,
    pub tool: Tool,
    pub manifest: Manifest,
    /// The Helm release that the written object says it is of.
    pub release: Option<Fingerprint>,
    /// It changes more of the spec than the count.
    pub changes_spec: bool,
    /// It changes the pods' template, and the workload is no Deployment with rolling updates.
    pub replaces_pods: bool,
    /// It changes other annotations than those that the guard keeps.
    pub changes_annotations: bool,
    /// The written object still has the stored note.
    pub keeps_note: bool,
    pub has_room_for_note: bool,
    /// The stored object, which is empty on a create.
    pub before: &'a StoredObject,
    /// The managers that owned the count before.
    pub owners: &'a [Manager<'a>],
}

impl Write<'_> {
    /// The count that it asks for, unless that is only the default for one that it dropped.
    pub fn named(&self) -> Option<i32> {
        self.asked.filter(|_| self.manifest != Manifest::NoCount)
    }

    /// Empty if the review does not show it.
    pub fn manager_name(&self) -> &str {
        self.manager.map_or("", |by| by.name)
    }

    pub(super) fn is_by_an_owner(&self) -> bool {
        self.owners.iter().any(|owner| owner.name == self.manager_name())
    }

    /// The workload's generation after this write, if it changes the note. Only a Deployment's
    /// generation takes notice of annotations.
    pub(super) fn next_generation(&self, changes_spec: bool) -> i64 {
        self.before.generation.saturating_add((changes_spec || self.kind.is_deployment()).into())
    }
}
