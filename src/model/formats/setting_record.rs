//! The records that no write to a count stands behind.

use jiff::Timestamp;

use super::annotations::{MODE, PREFIX, SCALE_WRITES, TRUSTED_USERS};
use crate::model::{Action, Autoscaler, Mode, NamespaceObject, Record, Via};
use crate::text;

const MAX_MESSAGE_BYTES: usize = 600;

/// An annotation or a label that can make the guard let more through. A change to any is recorded
/// as `mode-changed`, an action that every release reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Setting {
    Mode,
    Ignore,
    TrustedUsers,
    ScaleWrites,
}

impl Setting {
    pub fn key(self) -> &'static str {
        match self {
            Self::Mode => MODE,
            Self::Ignore => "hpa-guard.io/ignore",
            Self::TrustedUsers => TRUSTED_USERS,
            Self::ScaleWrites => SCALE_WRITES,
        }
    }

    /// The reason in the record of its being set, or removed.
    pub fn reason(self, is_set: bool) -> &'static str {
        let [removed, set] = match self {
            Self::Mode => ["mode-removed", "mode-set"],
            Self::Ignore => ["ignore-removed", "ignore-set"],
            Self::TrustedUsers => ["trusted-users-removed", "trusted-users-set"],
            Self::ScaleWrites => ["scale-writes-removed", "scale-writes-set"],
        };
        if is_set { set } else { removed }
    }

    /// The message in that record.
    pub fn describe(self, subject: &str, value: Option<&str>) -> String {
        let name = self.key().trim_start_matches(PREFIX);
        match (self, value) {
            (Self::Ignore, Some(_)) => format!("took {subject} out of the guard's care"),
            (Self::Ignore, None) => format!("put {subject} back in the guard's care"),
            (_, Some(value)) => format!("set the {name} of {subject} to {value}"),
            (_, None) => format!("removed the {name} of {subject}"),
        }
    }

    pub fn is_changed_by(self, record: &Record) -> bool {
        record.action == Action::ModeChanged
            && [true, false].into_iter().any(|is_set| record.reason == self.reason(is_set))
    }

    /// As a record and `status` give it. An autoscaler cannot be ignored.
    pub fn value_on(self, autoscaler: &Autoscaler) -> Option<&str> {
        let overrides = &autoscaler.overrides;
        match self {
            Self::Mode => overrides.mode.map(Mode::as_str),
            Self::Ignore => None,
            Self::TrustedUsers => Some(&*overrides.trusted_users).filter(|users| !users.is_empty()),
            Self::ScaleWrites => overrides.scale_writes.map(Into::into),
        }
    }
}

/// What a namespace's labels set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceSettings {
    pub mode: Option<Mode>,
    pub is_ignored: bool,
}

impl NamespaceSettings {
    pub fn of(namespace: &NamespaceObject) -> Self {
        Self { mode: namespace.mode().ok().flatten(), is_ignored: namespace.is_ignored() }
    }

    pub fn value(self, setting: Setting) -> Option<&'static str> {
        match setting {
            Setting::Mode => self.mode.map(Mode::as_str),
            Setting::Ignore => self.is_ignored.then_some("true"),
            Setting::TrustedUsers | Setting::ScaleWrites => None,
        }
    }
}

impl Record {
    /// A record of a setting, which names no object and no user yet.
    pub fn bare(action: Action, reason: &str, message: &str, time: Timestamp) -> Self {
        Self {
            time,
            request_uid: String::new(),
            namespace: String::new(),
            api_version: String::new(),
            kind: String::new(),
            name: String::new(),
            uid: String::new(),
            hpas: Vec::new(),
            user: String::new(),
            impersonator: String::new(),
            by_autoscaler: false,
            field_manager: String::new(),
            write: Via::Setting,
            live: None,
            asked: None,
            result: None,
            action,
            reason: reason.to_owned(),
            mode: Mode::Enforce,
            message: text::clip(&text::plain(message), MAX_MESSAGE_BYTES),
            patch: Vec::new(),
        }
    }

    /// The record of a change to a setting, as one that was only asked for.
    pub fn unconfirmed(self) -> Self {
        let message = format!("this change was not seen to be stored: {}", self.message);
        Self { action: Action::Unconfirmed, result: None, message, ..self }
    }
}

impl Autoscaler {
    /// A record of one of its settings, filed under its workload.
    pub fn record(&self, action: Action, reason: &str, message: &str, time: Timestamp) -> Record {
        let workload = self.workload();
        Record {
            namespace: workload.namespace.into(),
            api_version: self.target.api_version.to_string(),
            kind: workload.kind.into(),
            name: workload.name.into(),
            hpas: vec![self.name.to_string()],
            ..Record::bare(action, reason, message, time)
        }
    }
}
