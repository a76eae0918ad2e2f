//! Who sets the count and who owns the field: plain functions of plain types.

mod decide;
pub mod departure;
pub mod history;
mod last_ask;
mod notes;
pub mod ownership;
pub mod plan;
mod rules;
pub mod stop;
#[cfg(test)]
mod tests;
mod write;

use jiff::Timestamp;

pub use self::decide::{Outcome, decide};
pub use self::last_ask::last_ask;
pub use self::notes::{NoteEdit, wait_for_autoscaler};
pub use self::write::{Manifest, StoredObject, Write};

use self::history::{Ask, Memories};
use crate::model::{AutoscalerSet, Kind, Mode, OwnerKind, ScaleWrites, Tool};

/// The names that the HPA controller is known to write under.
pub const AUTOSCALER_USERS: [&str; 3] = [
    "system:serviceaccount:kube-system:horizontal-pod-autoscaler",
    "system:kube-controller-manager",
    "system:vpa-recommender",
];

#[derive(Clone, Debug, Default)]
pub struct FollowUpSettings {
    /// The name under which the guard itself writes.
    pub user: String,
    pub owners: Vec<OwnerKind>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub scale_writes: ScaleWrites,
    pub autoscaler_users: Vec<String>,
    pub trusted_users: Vec<String>,
    pub trusted_groups: Vec<String>,
    pub release_ownership: bool,
    pub keep_managers: Vec<String>,
    /// Absent if the guard only reports.
    pub follow_up: Option<FollowUpSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            scale_writes: ScaleWrites::Clamp,
            autoscaler_users: AUTOSCALER_USERS.map(String::from).into(),
            trusted_users: Vec::new(),
            trusted_groups: Vec::new(),
            release_ownership: true,
            keep_managers: Tool::ArgoCd.row().managers.iter().map(|&name| name.into()).collect(),
            follow_up: None,
        }
    }
}

impl Settings {
    pub fn is_autoscaler(&self, user: &str) -> bool {
        self.autoscaler_users.iter().any(|known| known == user)
    }

    pub fn is_own(&self, user: &str) -> bool {
        self.follow_up.as_ref().is_some_and(|follow_up| follow_up.user == user)
    }

    /// The kind of the workload's controller, with the field that follows it, if that is listed.
    pub fn owner_kind(&self, workload: &StoredObject, name: &str) -> Option<&Kind> {
        let ((owner, _), owners) =
            (workload.controller.as_ref()?, &self.follow_up.as_ref()?.owners);
        owners.iter().find(|listed| listed.follows(owner, name)).map(|listed| &listed.kind)
    }

    fn trusts(&self, write: &Write) -> bool {
        self.is_autoscaler(write.user)
            || self.is_own(write.user)
            || self.trusted_users.iter().any(|user| user == write.user)
            || self.trusted_groups.iter().any(|group| write.groups.contains(&group.as_str()))
    }
}

/// What a guard pod knows of one workload without asking.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    pub autoscalers: AutoscalerSet,
    pub namespace_mode: Option<Mode>,
    pub freshness: Freshness,
    /// ScaledObjects are watched, so one that is not among the autoscalers does not exist.
    pub sees_scaled_objects: bool,
    pub memories: Memories,
}

impl Facts {
    pub fn mode(&self, settings: &Settings) -> Mode {
        self.autoscalers.mode(self.namespace_mode, settings.mode)
    }

    /// Whether KEDA acts on the workload. Its HPA may have outlived its ScaledObject.
    pub fn is_run_by_keda(&self) -> bool {
        self.autoscalers.is_kedas()
            && (!self.sees_scaled_objects || self.autoscalers.scaled_object().is_some())
    }

    /// The last ask by this guard pod's memory alone.
    pub fn remembered_ask(&self, now: Timestamp) -> Option<Ask> {
        last_ask(None, &[&self.memories.history], now)
    }
}

/// How far the index can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Freshness {
    #[default]
    Fresh,
    /// An HPA's range may have changed, so scale writes pass.
    Stale,
    /// The HPA itself may be gone, so every write passes.
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// Store this count, which is not the one asked for.
    Set(i32),
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    /// The rule that gave the verdict. Records keep its name, and are read back by it.
    pub reason: Reason,
    pub mode: Mode,
    /// The workload has an autoscaler that the guard is sure of.
    pub is_targeted: bool,
}

impl Decision {
    /// The count that is stored in place of the one asked for.
    pub fn kept_count(self) -> Option<i32> {
        match (self.verdict, self.mode) {
            (Verdict::Set(count), Mode::Enforce) => Some(count),
            _ => None,
        }
    }

    /// A count that an untrusted user moves is recorded too, or a fight would leave no trace.
    fn is_recorded(self) -> bool {
        use Reason::{Blind, HpaOwnsCount, MovesPods, ScaleWrite, TrustedByAutoscaler, Zero};
        self.verdict != Verdict::Pass
            || [TrustedByAutoscaler, MovesPods, ScaleWrite, Zero, Blind, HpaOwnsCount]
                .contains(&self.reason)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoHpa,
    ModeOff,
    Unchanged,
    Frozen,
    CompetingHpas,
    Trusted,
    TrustedByAutoscaler,
    MovesPods,
    ScaleWrite,
    OutOfRange,
    Zero,
    AutoscalerOwnsZero,
    Paused,
    Blind,
    HpaOwnsCount,
    Create,
    CountDropped,
    AwaitingAutoscaler,
    NoLiveCount,
    StaleIndex,
    NotGuarded,
    Unreadable,
    HpaAdvice,
    NamespaceAdvice,
}

impl Reason {
    /// The name in records and metrics, and the row of the rule table.
    fn name_and_row(self) -> (&'static str, Option<u8>) {
        match self {
            Self::NoHpa => ("no-hpa", Some(1)),
            Self::ModeOff => ("mode-off", Some(1)),
            Self::Unchanged => ("unchanged", Some(1)),
            Self::Frozen => ("frozen", Some(2)),
            Self::CompetingHpas => ("competing-hpas", Some(3)),
            Self::Trusted | Self::TrustedByAutoscaler => ("trusted", Some(4)),
            Self::MovesPods => ("moves-pods", Some(4)),
            Self::ScaleWrite => ("scale-write", Some(5)),
            Self::OutOfRange => ("out-of-range", Some(5)),
            Self::Zero => ("zero", Some(6)),
            Self::AutoscalerOwnsZero => ("autoscaler-owns-zero", Some(6)),
            Self::Paused => ("paused", Some(6)),
            Self::Blind => ("hpa-blind", Some(7)),
            Self::HpaOwnsCount => ("hpa-owns-count", Some(8)),
            Self::Create => ("create", None),
            Self::CountDropped => ("count-dropped", None),
            Self::AwaitingAutoscaler => ("awaiting-autoscaler", None),
            Self::NoLiveCount => ("no-live-count", None),
            Self::StaleIndex => ("stale-index", None),
            Self::NotGuarded => ("not-guarded", None),
            Self::Unreadable => ("unreadable", None),
            Self::HpaAdvice => ("hpa-advice", None),
            Self::NamespaceAdvice => ("namespace-advice", None),
        }
    }

    pub fn as_str(self) -> &'static str {
        self.name_and_row().0
    }

    pub fn row(self) -> Option<u8> {
        self.name_and_row().1
    }
}
