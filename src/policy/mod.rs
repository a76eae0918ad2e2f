//! Who sets the count and who owns the field: plain functions of plain types.

pub mod asks;
mod decide;
pub mod departure;
mod notes;
pub mod ownership;
pub mod plan;
mod rules;
#[cfg(test)]
mod tests;
mod write;

pub use self::decide::{Outcome, decide};
pub use self::notes::NoteEdit;
pub use self::write::{Manifest, StoredObject, Write};

use self::asks::Memories;
use self::ownership::Manager;
use crate::model::{AutoscalerSet, Kind, Mode, ObjectRef, OwnerKind, ScaleWrites, Tool};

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
    pub helm_client_side: bool,
    /// Field managers whose held count is handed back, beside the deploy tools.
    pub hand_back_for: Vec<String>,
    pub owners: Vec<OwnerKind>,
}

impl FollowUpSettings {
    /// The owner's kind, with the path of the field that follows this workload.
    pub fn owner_kind(&self, owner: &ObjectRef, workload: &str) -> Option<&Kind> {
        let listed = self.owners.iter().find(|listed| listed.follows(owner, workload))?;
        Some(&listed.kind)
    }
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
    pub keep_dropped_count_for: Vec<String>,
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
            keep_dropped_count_for: Tool::managers_whose_dropped_count_is_kept()
                .map(String::from)
                .collect(),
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

    /// A deploy tool that drops a count means "leave it". An operator that does means 1.
    pub fn deploys(&self, manager: Manager) -> bool {
        self.keep_dropped_count_for.iter().any(|name| name == manager.name)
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
    pub memories: Memories,
}

impl Facts {
    pub fn mode(&self, settings: &Settings) -> Mode {
        self.autoscalers.mode(self.namespace_mode, settings.mode)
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
    /// A name for records and messages. Nothing that is done depends on it.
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

    /// Passes by rows 5 to 7 count too, or a fight through `/scale` or zero would leave no trace.
    fn is_recorded(self) -> bool {
        self.verdict != Verdict::Pass
            || matches!(
                self.reason,
                Reason::ScaleWrite | Reason::Zero | Reason::Blind | Reason::TrustedByAutoscaler
            )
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
