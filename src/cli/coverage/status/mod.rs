//! One autoscaled workload, as `status` shows it. The JSON is documented in docs/status.md.

pub mod exemptions;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use self::exemptions::Exemption;
use super::{Coverage, GuardState};
use crate::cli::objects::freezes;
use crate::cli::writers::risk::{Standings, State, WriterEvidence};
use crate::model::{Action, AutoscalerSet, Ledger, Mode, Name, Run, WorkloadRef};
use crate::policy::Reason;
use crate::text::{self, shell_word};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub namespace: Name,
    #[serde(skip)]
    pub group: Name,
    pub kind: Name,
    pub name: Name,
    pub autoscalers: Vec<Name>,
    /// Absent if the workload is missing or cannot be read.
    pub replicas: Option<i32>,
    pub min: i32,
    pub max: i32,
    #[serde(skip)]
    pub is_paused: bool,
    pub mode: Option<Mode>,
    #[serde(rename = "guarded", serialize_with = "is_guarded")]
    pub guard_state: GuardState,
    /// Whether it is guarded in mode `enforce`; absent where that is not known.
    pub enforced: Option<bool>,
    pub exemptions: Vec<Exemption>,
    pub state: State,
    #[serde(flatten)]
    pub writers: Standings,
    /// When a write was last held, or would have been.
    pub latest_hold: Option<Timestamp>,
    pub frozen: Option<FreezeStatus>,
    /// Its stop has run out, and nothing has started it.
    pub left_at_zero: bool,
    /// The value of the label that a summary goes by.
    #[serde(skip)]
    pub label_value: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FreezeStatus {
    pub replicas: i32,
    /// A floor, above which the autoscaler is free.
    #[serde(rename = "atLeast", skip_serializing_if = "std::ops::Not::not")]
    pub is_floor: bool,
    pub until: Option<Timestamp>,
    /// The authenticated user, from the guard's records.
    pub by: Option<String>,
    pub reason: Option<String>,
    /// Why it does not hold.
    #[serde(rename = "notHeld", skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl FreezeStatus {
    /// `at 5`, or `at least 5`
    pub fn extent(&self) -> String {
        format!("at {}{}", if self.is_floor { "least " } else { "" }, self.replicas)
    }

    /// What a sentence says of the workload.
    pub fn predicate(&self) -> String {
        let verb = match (self.is_floor, self.obstacle.is_none()) {
            (true, true) => "has a floor of",
            (true, false) => "is meant to have a floor of",
            (false, true) => "is frozen at",
            (false, false) => "is meant to be frozen at",
        };
        format!("{verb} {}", self.replicas)
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_guarded<S: Serializer>(guard_state: &GuardState, serializer: S) -> Result<S::Ok, S::Error> {
    (*guard_state != GuardState::Unknown)
        .then_some(*guard_state == GuardState::Covered)
        .serialize(serializer)
}

impl WorkloadStatus {
    pub fn new(
        workload: &WorkloadRef,
        autoscalers: &AutoscalerSet,
        coverage: &Coverage,
        seen: &WriterEvidence,
        ledger: &Ledger,
        now: Timestamp,
    ) -> Self {
        // A ScaledObject speaks for its HPA, whose minimum is never 0.
        let all = || autoscalers.all().iter().map(AsRef::as_ref);
        let mut deciding: Vec<_> = autoscalers.configured_by().collect();
        if deciding.is_empty() {
            deciding.extend(all());
        }
        let min = deciding.iter().map(|one| one.min).max().unwrap_or(0);
        let max = deciding.iter().map(|one| one.max).max().unwrap_or(0);
        let frozen = coverage.autoscalers.freeze(now).map(|freeze| FreezeStatus {
            replicas: freeze.replicas,
            is_floor: freeze.is_floor,
            until: freeze.until,
            by: freezer(ledger, freeze.replicas),
            reason: freeze.reason.clone(),
            obstacle: coverage.freeze_obstacle().or_else(|| {
                Some(format!("its count is {}", freezes::stray_count(freeze, seen.replicas)?))
            }),
        });
        let enforced = match (coverage.guard_state, coverage.mode) {
            (_, Some(Mode::Audit | Mode::Off)) => Some(false),
            (GuardState::Covered, Some(Mode::Enforce)) => Some(true),
            (GuardState::Covered | GuardState::Unknown, _) => None,
            _ => Some(false),
        };
        let left_at_zero = seen.replicas == Some(0)
            && !seen.is_parked
            && autoscalers.freeze(now).is_none()
            && freezes::latest_freeze(autoscalers, now).is_some_and(freezes::has_stopped_it);
        let hold = ledger.history.iter().find(|Run { record, .. }| {
            record.action == Action::Held && record.reason != Reason::CountDropped.as_str()
        });
        let writers = seen.standings(now);
        let WorkloadRef { namespace, group, kind, name } = workload.clone();
        Self {
            namespace,
            group,
            kind,
            name,
            autoscalers: all()
                .filter(|one| !autoscalers.gives_way(one))
                .map(|one| one.name.clone())
                .collect(),
            replicas: seen.replicas,
            min,
            max,
            is_paused: autoscalers.is_paused(),
            mode: coverage.mode,
            guard_state: coverage.guard_state,
            enforced,
            exemptions: exemptions::of_autoscalers(&coverage.autoscalers, ledger),
            state: writers.state(),
            writers,
            latest_hold: hold.map(|run| run.last_seen),
            frozen,
            left_at_zero,
            label_value: None,
        }
    }

    pub fn workload(&self) -> WorkloadRef {
        WorkloadRef::new(&self.namespace, &self.group, &self.kind, &self.name)
    }

    /// The workload as the other commands take it: `deploy/web`.
    pub fn short_name(&self) -> String {
        let kind = match (self.group.as_str(), self.kind.as_str()) {
            ("apps", "Deployment") => "deploy".into(),
            ("apps", "StatefulSet") => "sts".into(),
            ("", "ReplicationController") => "rc".into(),
            (_, kind) => kind.to_ascii_lowercase(),
        };
        text::object(&kind, &self.name)
    }

    pub fn unfreeze_command(&self) -> String {
        let [namespace, name] = [&*self.namespace, &self.short_name()].map(shell_word);
        format!("hpa-guard unfreeze -n {namespace} {name}")
    }
}

/// Who set the freeze. Its record may be late or missing, and an earlier one names nobody.
fn freezer(ledger: &Ledger, replicas: i32) -> Option<String> {
    let run = ledger.latest_freeze()?;
    let mut later = ledger.history.iter().take_while(|other| other.last_seen > run.last_seen);
    let has_ended = later.any(|other| other.record.action == Action::Unfrozen);
    (!has_ended && run.record.result == Some(replicas)).then(|| run.record.user.clone())
}
