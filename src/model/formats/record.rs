//! One attempt to change a count. The format is documented in docs/auditing.md.

use jiff::Timestamp;
use json_patch::{
    AddOperation, CopyOperation, MoveOperation, PatchOperation, ReplaceOperation, TestOperation,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::model::{Mode, WorkloadRef, group_of};
use crate::text;

// Queues and ReplicaAudits are bounded by their number of records, so a record is bounded too.
const MAX_NAME_BYTES: usize = 512;
const MAX_HPAS: usize = 8;
const MAX_MESSAGE_BYTES: usize = 2048;
const MAX_PATCH_OPERATIONS: usize = 16;
/// Room for sixteen short operations, or for a few that add an entry to `managedFields`.
const MAX_PATCH_WEIGHT: usize = 4096;
/// What a JSON value takes in memory beyond its text, roughly.
const VALUE_WEIGHT: usize = 64;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    /// The write went through with another count than it asked for.
    Held,
    Refused,
    /// The write went through as it was.
    Passed,
    /// The last HPA was deleted after a write was held, so nothing sets the count now.
    Stranded,
    /// The guard itself wrote the count, to finish a hold.
    Applied,
    /// A freeze began, or was changed.
    Frozen,
    /// A freeze was ended or wiped, or ran out.
    Unfrozen,
    /// An autoscaler's or a namespace's mode was set or removed.
    ModeChanged,
    /// One of the last three was asked for, and was not seen to be stored. The reason says which.
    Unconfirmed,
    /// Recorded by a later version in words that this one does not know. The reason has them.
    Other,
}

impl Action {
    /// Whether someone asked for a count.
    pub fn is_attempt(self) -> bool {
        matches!(self, Self::Held | Self::Refused | Self::Passed)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What was written to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Via {
    Workload,
    Scale,
    Create,
    /// The count in the resource that controls the workload.
    Owner,
    /// An autoscaler's annotations, or a namespace's label.
    Setting,
}

impl Via {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub time: Timestamp,
    pub request_uid: String,
    pub namespace: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub hpas: Vec<String>,
    /// The authenticated user.
    pub user: String,
    /// Who acted as that user. A review does not say, so only the API server's audit log has it.
    #[serde(skip_deserializing, skip_serializing_if = "String::is_empty")]
    #[cfg_attr(test, schemars(skip))]
    pub impersonator: String,
    /// The user is one of the chart's `autoscalerUsers`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_autoscaler: bool,
    /// What the client calls itself.
    pub field_manager: String,
    #[cfg_attr(test, schemars(with = "String"))]
    pub write: Via,
    /// The stored count.
    pub live: Option<i32>,
    /// The count in the request.
    pub asked: Option<i32>,
    /// The count that the rules give.
    pub result: Option<i32>,
    #[cfg_attr(test, schemars(with = "String"))]
    pub action: Action,
    // Text, so that a reader can show a reason that is newer than itself.
    pub reason: String,
    /// In mode audit, the result was not enforced.
    #[cfg_attr(test, schemars(with = "String"))]
    pub mode: Mode,
    pub message: String,
    #[cfg_attr(test, schemars(with = "Vec<serde_json::Map<String, Value>>"))]
    pub patch: Vec<PatchOperation>,
}

fn is_small(patch: &[PatchOperation]) -> bool {
    fn weight(value: &Value) -> usize {
        let content = match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(key, one)| key.len() + weight(one)).sum(),
            _ => 0,
        };
        VALUE_WEIGHT + content
    }

    let weights = patch.iter().map(|operation| {
        let operand = match operation {
            PatchOperation::Add(AddOperation { value, .. })
            | PatchOperation::Replace(ReplaceOperation { value, .. })
            | PatchOperation::Test(TestOperation { value, .. }) => weight(value),
            PatchOperation::Move(MoveOperation { from, .. })
            | PatchOperation::Copy(CopyOperation { from, .. }) => from.as_str().len(),
            PatchOperation::Remove(_) => 0,
        };
        operation.path().as_str().len() + operand
    });
    patch.len() <= MAX_PATCH_OPERATIONS && weights.sum::<usize>() <= MAX_PATCH_WEIGHT
}

impl Record {
    /// Whether the workload's own count was another after this record than before it.
    pub fn changes_count(&self) -> bool {
        let is_of_count = !matches!(self.write, Via::Setting | Via::Owner);
        is_of_count && self.action != Action::Refused && self.result != self.live
    }

    pub const UNENFORCED_OUTCOMES: [&str; 2] = ["would-be-held", "would-be-refused"];

    pub fn bounded(mut self) -> Self {
        self.hpas.truncate(MAX_HPAS);
        self.hpas.shrink_to_fit();
        let names = [
            &mut self.request_uid,
            &mut self.namespace,
            &mut self.api_version,
            &mut self.kind,
            &mut self.name,
            &mut self.uid,
            &mut self.user,
            &mut self.field_manager,
            &mut self.reason,
        ];
        let names = names.into_iter().chain(&mut self.hpas).map(|name| (name, MAX_NAME_BYTES));
        for (text, limit) in names.chain([(&mut self.message, MAX_MESSAGE_BYTES)]) {
            if text.len() > limit {
                *text = text::clip(text, limit);
            }
        }
        if !is_small(&self.patch) {
            self.patch.retain(|operation| !operation.path().as_str().starts_with("/metadata"));
            if !is_small(&self.patch) {
                self.patch.clear();
            }
            self.patch.shrink_to_fit();
        }
        self
    }

    pub fn workload(&self) -> WorkloadRef {
        WorkloadRef::new(&self.namespace, group_of(&self.api_version), &self.kind, &self.name)
    }

    /// The user, and what its client calls itself.
    pub fn writer(&self) -> (&str, &str) {
        (&self.user, &self.field_manager)
    }

    /// The same writer asked for the same thing with the same outcome.
    pub fn is_like(&self, other: &Self) -> bool {
        let numbers = |record: &Self| {
            (record.write, record.live, record.asked, record.result, record.action, record.mode)
        };
        numbers(self) == numbers(other)
            && self.writer() == other.writer()
            && self.impersonator == other.impersonator
            && self.reason == other.reason
            && self.hpas == other.hpas
            // Only the message has a setting's value.
            && (self.write != Via::Setting || self.message == other.message)
    }

    /// Whether it counts against its writer. An owner's refusal of the guard's own write does not.
    pub fn is_attempt(&self) -> bool {
        self.action.is_attempt() && self.write != Via::Owner
    }

    /// The action, which in mode `audit` is only what would have happened.
    pub fn outcome(&self) -> &'static str {
        match (self.action, self.mode) {
            (Action::Held, Mode::Audit) => Self::UNENFORCED_OUTCOMES[0],
            (Action::Refused, Mode::Audit) => Self::UNENFORCED_OUTCOMES[1],
            (action, _) => action.as_str(),
        }
    }

    /// How many running pods the write would have ended, had it gone through as asked.
    pub fn pods_at_stake(&self) -> u64 {
        match (self.action, self.live.min(self.result), self.asked) {
            (Action::Held | Action::Refused, Some(kept), Some(asked)) => {
                kept.saturating_sub(asked).try_into().unwrap_or(0)
            }
            _ => 0,
        }
    }

    #[cfg(test)]
    pub fn sample(user: &str, asked: i32, second: i64) -> Self {
        let sample = include_str!("../../../tests/fixtures/audit-v1.log");
        let record = serde_json::from_str(sample.lines().next().unwrap()).unwrap();
        Self {
            user: user.into(),
            asked: Some(asked),
            time: Timestamp::from_second(second).unwrap(),
            ..record
        }
    }
}
