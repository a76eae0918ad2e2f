//! A write, and the object that it meets, as the rules see them.

use super::ownership::Manager;
use crate::model::note::{Note, Origin};
use crate::model::{Name, ObjectRef, Tool, Via};

/// A workload or an owner, as the API server stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredObject {
    pub uid: Name,
    pub resource_version: Name,
    pub generation: i64,
    /// A change of annotations raises its generation, as it does only a Deployment's.
    pub counts_annotations: bool,
    pub is_being_deleted: bool,
    pub count: Option<i32>,
    /// How many server-side appliers own the count.
    pub appliers: usize,
    pub note: Option<Note>,
    pub release: Option<Origin>,
    /// With its uid.
    pub controller: Option<(ObjectRef, Name)>,
}

impl StoredObject {
    /// After a write that changes the note.
    pub(super) fn next_generation(&self, changes_spec: bool) -> i64 {
        self.generation.saturating_add((changes_spec || self.counts_annotations).into())
    }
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
pub struct Write<'a> {
    pub via: Via,
    pub is_dry_run: bool,
    /// The workload's.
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
    pub release: Option<Origin>,
    /// Apart from the count.
    pub changes_spec: bool,
    /// Apart from those that the guard keeps.
    pub changes_annotations: bool,
    /// Empty on a create.
    pub before: &'a StoredObject,
    /// Those that owned the count before.
    pub owners: &'a [Manager<'a>],
}

impl Write<'_> {
    /// The count that it asks for, unless that is only the default for one that it dropped.
    pub fn named(&self) -> Option<i32> {
        self.asked.filter(|_| self.manifest != Manifest::NoCount)
    }
}
