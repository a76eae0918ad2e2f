//! A change to a setting as its review shows it. A policy may yet deny the write.

use jiff::{SignedDuration, Timestamp};
use serde_json::value::RawValue;

use super::review::{ManagedFields, Object, Request};
use crate::model::annotations::Freeze;
use crate::model::ledger::{NamespaceSettings, Setting};
use crate::model::{Autoscaler, AutoscalerKind, Name, Record, WorkloadRef};
use crate::text;

/// With nothing else to tell it by, a later change is more likely someone else's.
const UNMARKED_SHOWN_WITHIN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug)]
pub struct Claim {
    /// As it is to be recorded if the write is stored.
    pub record: Record,
    pub effect: Effect,
    /// A write that only removes or deletes leaves none.
    pub mark: Option<Mark>,
}

/// The field manager and the second that a write leaves in `managedFields`.
#[derive(Debug, PartialEq, Eq)]
pub struct Mark(String, String);

impl Mark {
    fn of(entry: &ManagedFields) -> Option<Self> {
        Some(Self(text::clip(&entry.manager, 128), text::clip(entry.time.as_deref()?, 64)))
    }

    fn left_by(request: &Request) -> Option<Self> {
        let before =
            request.old_object.as_ref().map_or(&[][..], |old| &old.metadata.managed_fields);
        let is_new = |entry: &&ManagedFields| {
            !before.iter().any(|old| old.is_same_entry(entry) && old.time == entry.time)
        };
        let entries = request.object.as_ref()?.metadata.managed_fields.iter();
        entries.filter(is_new).max_by_key(|entry| entry.time.as_deref()).and_then(Self::of)
    }
}

/// What the watch shows once the write is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    OnAutoscaler { kind: AutoscalerKind, name: Name, workload: WorkloadRef, value: NewValue },
    OnNamespace { name: Name, setting: Setting, value: Option<&'static str> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NewValue {
    Freeze(Option<Freeze>),
    Setting(Setting, Option<String>),
}

impl Effect {
    pub fn on(autoscaler: &Autoscaler, value: NewValue) -> Self {
        let (kind, name) = (autoscaler.kind, autoscaler.name.clone());
        Self::OnAutoscaler { kind, name, workload: autoscaler.workload(), value }
    }
}

impl Claim {
    pub(super) fn new(request: &Request, record: Record, effect: Effect) -> Self {
        Self { record: request.sign(record), effect, mark: Mark::left_by(request) }
    }

    /// Tells this write from one with the same effect that came after it was denied, and that
    /// another guard pod reviewed.
    pub fn may_have_stored(&self, object: Option<&RawValue>, now: Timestamp) -> bool {
        let object = object.and_then(|object| serde_json::from_str::<Object>(object.get()).ok());
        match (&self.mark, object) {
            (Some(mark), Some(object)) => {
                object.metadata.managed_fields.iter().filter_map(Mark::of).any(|it| it == *mark)
            }
            _ => now.duration_since(self.record.time) <= UNMARKED_SHOWN_WITHIN,
        }
    }

    pub fn is_shown_by_autoscaler(
        &self,
        old: Option<&Autoscaler>,
        new: Option<&Autoscaler>,
    ) -> bool {
        let (Effect::OnAutoscaler { kind, name, workload, value }, Some(one)) =
            (&self.effect, new.or(old))
        else {
            return false;
        };
        let holds = |state: Option<&Autoscaler>| {
            let state = state.filter(|one| one.workload() == *workload);
            match value {
                NewValue::Freeze(freeze) => {
                    state.and_then(|one| one.overrides.freeze_at(self.record.time))
                        == freeze.as_ref()
                }
                NewValue::Setting(setting, value) => {
                    state.and_then(|one| setting.value_on(one)) == value.as_deref()
                }
            }
        };
        // What was on an HPA while it was KEDA's takes effect when it no longer is.
        let has_left_keda = old.is_some_and(|old| old.keda) && !one.keda;
        (one.kind, &one.namespace, &one.name) == (*kind, &workload.namespace, name)
            && holds(new)
            && (!holds(old) || has_left_keda)
    }

    pub fn is_shown_by_namespace(&self, namespace: &str, change: [NamespaceSettings; 2]) -> bool {
        matches!(&self.effect, Effect::OnNamespace { name, setting, value }
            if name == namespace
                && change.map(|state| state.value(*setting) == *value) == [false, true])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;
    use serde_json::{Value, json};

    use super::*;

    fn written_by(entries: &[(&str, u8)]) -> Value {
        let entry = |(manager, second): &(&str, u8)| {
            let time = format!("1970-01-01T00:00:{second:02}Z");
            json!({"manager": manager, "time": time})
        };
        json!({"metadata": {"managedFields": entries.iter().map(entry).collect::<Value>()}})
    }

    #[test]
    fn a_write_is_told_from_a_later_one_by_its_mark_or_else_by_the_time() {
        let (before, marked) = ([("helm", 0)], [("helm", 0), ("kubectl", 1)]);
        for (case, asked, stored, second, may_have) in [
            ("a slow write", &marked[..], Some(&marked[..]), 19, true),
            ("a second later", &marked, Some(&[("helm", 0), ("kubectl", 2)]), 2, false),
            ("another tool", &marked, Some(&[("helm", 1)]), 1, false),
            ("after a gap", &marked, None, 19, false),
            ("a prompt removal", &before, Some(&before), 6, true),
            ("a late removal", &before, Some(&before), 7, false),
        ] {
            let review = json!({
                "uid": "1",
                "resource": {"resource": "namespaces"},
                "operation": "UPDATE",
                "oldObject": written_by(&before),
                "object": written_by(asked),
            });
            let (name, setting, review) = ("shop".into(), Setting::Mode, review.to_string());
            let effect = Effect::OnNamespace { name, setting, value: None };
            let request = serde_json::from_str(&review).unwrap();
            let claim = Claim::new(&request, Record::sample("eve", 1, 1), effect);
            let stored = stored.map(|entries| to_raw_value(&written_by(entries)).unwrap());
            let now = Timestamp::from_second(second).unwrap();
            assert_eq!(claim.may_have_stored(stored.as_deref(), now), may_have, "{case}");
        }
    }
}
