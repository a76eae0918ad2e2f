//! What an object's metadata says of notes, releases and owners.

use anyhow::Result;

use super::json::{Str, find};
use super::managed_fields::Claims;
use super::patch::Count;
use super::review::{Metadata, Object};
use crate::model::note::{Fingerprint, HELD, RELEASE_NAME, RELEASE_NAMESPACE};
use crate::model::{Kind, ObjectRef};
use crate::policy::StoredObject;
use crate::policy::ownership::Manager;

/// Reads an object that the API server gave, keeping nothing of its pod template.
pub fn read_stored(json: &str, kind: &Kind) -> Result<StoredObject> {
    let object: Object = serde_json::from_str(json)?;
    let path: Vec<_> = kind.replicas_path.iter().map(String::as_str).collect();
    let owners = Claims::read(&object.metadata.managed_fields, &[], &path)?.previous_owners();
    Ok(object.metadata.as_stored(Count::read(&object, &path)?.value, &owners))
}

impl<'a> Metadata<'a> {
    pub(super) fn annotation(&self, key: &str) -> Option<Str<'a>> {
        // Searching for the key is much quicker than parsing, and most objects lack it.
        let all = self.annotations.filter(|all| all.get().contains(key));
        serde_json::from_str(find(all, &[key]).ok()?.1?.get()).ok()
    }

    pub(super) fn release(&self) -> Option<Fingerprint> {
        let [namespace, name] = [RELEASE_NAMESPACE, RELEASE_NAME].map(|key| self.annotation(key));
        Fingerprint::of_release(namespace.as_deref(), name.as_deref())
    }

    pub(super) fn controller(&self) -> Option<(ObjectRef, &str)> {
        let owner = self.owner_references.iter().find(|owner| owner.controller == Some(true))?;
        let [api_version, kind, name] =
            [&owner.api_version, &owner.kind, &owner.name].map(|part| (**part).into());
        Some((ObjectRef { api_version, kind, name }, &owner.uid))
    }

    pub(super) fn as_stored(&self, count: Option<i32>, owners: &[Manager]) -> StoredObject {
        StoredObject {
            uid: (*self.uid).into(),
            resource_version: (*self.resource_version).into(),
            generation: self.generation,
            is_being_deleted: self.deletion_timestamp.is_some(),
            count,
            appliers: owners.iter().filter(|owner| owner.applies).count(),
            note: self.annotation(HELD).and_then(|note| serde_json::from_str(&note).ok()),
            release: self.release(),
            controller: self.controller().map(|(owner, uid)| (owner, uid.into())),
        }
    }
}
