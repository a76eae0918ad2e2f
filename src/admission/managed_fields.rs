//! Who owns the count in `managedFields`, and the edits that change only that.

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::json::{Descent, descend};
use super::patch::{add, nest, relocate, remove};
use super::review::ManagedFields;
use crate::policy::ownership::{Manager, Ownership};

/// One entry of `managedFields`.
struct Claim<'a> {
    entry: &'a ManagedFields<'a>,
    /// The way to the count, if its field set has that.
    reach: Option<Descent>,
}

impl<'a> Claim<'a> {
    fn read(entry: &'a ManagedFields<'a>, keys: &[String]) -> serde_json::Result<Self> {
        // Searching a set for the count's name is much quicker than parsing it, and most lack it.
        let is_never_escaped = |key: &&String| key[2..].bytes().all(|c| c.is_ascii_alphanumeric());
        let name = keys.last().filter(is_never_escaped).map_or("", String::as_str);
        let reach = descend(entry.fields_v1.filter(|set| set.get().contains(name)), keys)?;
        Ok(Self { entry, reach: reach.is_found.then_some(reach) })
    }

    fn owns_count(&self) -> bool {
        self.reach.is_some()
    }

    fn manager(&self) -> Manager<'a> {
        Manager { name: &self.entry.manager, applies: self.entry.applies() }
    }
}

/// The claims on the count before and after a write.
pub struct Claims<'a> {
    keys: Vec<String>,
    before: Vec<Claim<'a>>,
    after: Vec<Claim<'a>>,
}

impl<'a> Claims<'a> {
    pub fn read(
        before: &'a [ManagedFields<'a>],
        after: &'a [ManagedFields<'a>],
        path: &[&str],
    ) -> serde_json::Result<Self> {
        let keys: Vec<_> = path.iter().map(|field| ["f:", field].concat()).collect();
        let read = |entries: &'a [ManagedFields<'a>]| -> serde_json::Result<Vec<_>> {
            entries.iter().map(|entry| Claim::read(entry, &keys)).collect()
        };
        Ok(Self { before: read(before)?, after: read(after)?, keys })
    }

    pub fn previous_owners(&self) -> Vec<Manager<'a>> {
        self.before.iter().filter(|claim| claim.owns_count()).map(Claim::manager).collect()
    }

    pub fn is_claimed_by(&self, applier: Manager) -> bool {
        let mut owners = self.after.iter().filter(|claim| claim.owns_count()).map(Claim::manager);
        owners.any(|owner| owner.applies && owner.name == applier.name)
    }

    /// The applier owned the count, and now nobody does.
    pub fn is_given_up_by(&self, applier: Manager) -> bool {
        !self.after.iter().any(Claim::owns_count)
            && self
                .previous_owners()
                .iter()
                .any(|owner| owner.applies && owner.name == applier.name)
    }

    /// A review says neither who the manager is, unless the client named one, nor whether it
    /// applies.
    pub fn writer(&self, named: Option<&'a str>, changes_count: bool) -> Option<Manager<'a>> {
        let is_named = |claim: &&Claim| named.is_none_or(|name| name == &*claim.entry.manager);
        let is_touched = |claim: &&Claim| {
            !self.before.iter().any(|old| {
                old.entry.is_same_entry(claim.entry) && old.entry.time == claim.entry.time
            })
        };
        // Whoever changes the count becomes its only owner...
        let new_owner = self.after.iter().filter(is_named).find(|claim| claim.owns_count());
        let new_owner = new_owner.filter(|_| changes_count || named.is_some());
        // ...unless it dropped the field, which takes it from that manager.
        let old_owner =
            || named.and(self.before.iter().filter(is_named).find(|claim| claim.owns_count()));
        let touched = || self.after.iter().filter(is_named).find(is_touched);
        // An apply that changes nothing touches no entry.
        let applier =
            || named.and(self.after.iter().filter(is_named).find(|it| it.entry.applies()));
        let claim = new_owner.or_else(old_owner).or_else(touched).or_else(applier);
        claim.map(Claim::manager).or(named.map(|name| Manager { name, applies: false }))
    }

    pub fn edits(&self, ownership: Ownership) -> serde_json::Result<Vec<PatchOperation>> {
        // An empty list is a client clearing it, or an object that tracks no owners.
        if ownership == Ownership::Leave || self.after.is_empty() {
            return Ok(Vec::new());
        }
        let wanted: Vec<_> = self
            .before
            .iter()
            .filter(|old| ownership == Ownership::Restore && old.owns_count())
            .collect();
        let mut edits = Vec::new();
        let mut entries: Vec<&ManagedFields> = Vec::new();

        for claim in &self.after {
            let place = entries.len();
            match (&claim.reach, wanted.iter().any(|old| old.entry.is_same_entry(claim.entry))) {
                (Some(reach), false) => {
                    let Some(edit) = self.disown(place, reach) else {
                        edits.push(remove(entry_pointer(place)));
                        continue;
                    };
                    edits.push(edit);
                }
                (None, true) => edits.extend(self.own(place, claim.entry)?),
                _ => {}
            }
            entries.push(claim.entry);
        }
        for old in wanted {
            if !entries.iter().any(|entry| entry.is_same_entry(old.entry)) {
                edits.push(add(
                    entry_pointer(entries.len()),
                    self.entry_owning_only_the_count(old.entry),
                ));
                entries.push(old.entry);
            }
        }
        edits.extend(self.restore_order(entries));
        Ok(edits)
    }

    /// Nothing if the count was all that the entry owned. An emptied parent
    /// must go too, because `{}` claims the parent itself.
    fn disown(&self, place: usize, reach: &Descent) -> Option<PatchOperation> {
        let mut levels = reach.levels.iter().enumerate();
        let (depth, siblings) =
            levels.rfind(|(depth, siblings)| siblings.others || (siblings.dot && *depth > 0))?;
        Some(if siblings.others {
            remove(field_pointer(place, &self.keys[..=depth]))
        } else {
            add(field_pointer(place, &self.keys[..depth]), json!({}))
        })
    }

    fn own(&self, place: usize, entry: &ManagedFields) -> serde_json::Result<Vec<PatchOperation>> {
        let levels = descend(entry.fields_v1, &self.keys)?.levels;
        let (existing, missing) = self.keys.split_at(levels.len());
        let mut edits = vec![add(field_pointer(place, existing), nest(missing, json!({})))];
        if levels.len() > 1
            && levels.last().is_some_and(|siblings| !siblings.others && !siblings.dot)
        {
            // The parent was claimed as `{}`, which a parent with children spells `.`.
            let parent = field_pointer(place, &existing[..levels.len() - 1]);
            edits.push(add(parent.with_trailing_token("."), json!({})));
        }
        Ok(edits)
    }

    fn entry_owning_only_the_count(&self, old: &ManagedFields) -> Value {
        let mut entry = json!({
            "manager": &*old.manager,
            "operation": &*old.operation,
            "apiVersion": &*old.api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": nest(&self.keys, json!({})),
        });
        if let Some(time) = &old.time {
            entry["time"] = json!(**time);
        }
        if !old.subresource.is_empty() {
            entry["subresource"] = json!(*old.subresource);
        }
        entry
    }

    /// The API server sorts entries by time, and overlooks a new time only
    /// while the order stays. Two held writers would otherwise store a new
    /// order, and wake each other, forever.
    fn restore_order(&self, mut entries: Vec<&ManagedFields>) -> Vec<PatchOperation> {
        let mut moves = Vec::new();
        if entries.len() != self.before.len() {
            return moves;
        }
        for (place, old) in self.before.iter().enumerate() {
            match entries[place..].iter().position(|entry| entry.is_same_entry(old.entry)) {
                None => return Vec::new(),
                Some(0) => {}
                Some(offset) => {
                    entries[place..=place + offset].rotate_right(1);
                    moves.push(relocate(entry_pointer(place + offset), entry_pointer(place)));
                }
            }
        }
        moves
    }
}

fn entry_pointer(place: usize) -> PointerBuf {
    let mut pointer = PointerBuf::from_tokens(["metadata", "managedFields"]);
    pointer.push_back(place);
    pointer
}

fn field_pointer(place: usize, keys: &[String]) -> PointerBuf {
    let mut pointer = entry_pointer(place);
    pointer.push_back("fieldsV1");
    for key in keys {
        pointer.push_back(key.as_str());
    }
    pointer
}
