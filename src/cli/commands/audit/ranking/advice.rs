//! What to tell the owner of a writer. It follows from what the writer did as well as from what it
//! is, since advice for another habit does nothing, or harm.

use std::time::Duration;

use crate::cli::writers::repeats::Repeat;
use crate::model::ledger::OTHER_WRITERS;
use crate::model::{Action, Record, Tool, Via};
use crate::policy::{AUTOSCALER_USERS, Reason};
use crate::text;

/// A writer, by its user as well as its tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor {
    pub tool: Tool,
    user: User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum User {
    HpaController,
    ServiceAccount,
    /// The totals of the writers that no longer fit in a ledger.
    Several,
    Other,
}

impl Actor {
    /// A person's name says nothing: Wilhelm is not Helm.
    pub fn of(user: &str, manager: &str) -> Self {
        let account =
            user.strip_prefix("system:serviceaccount:").and_then(|id| id.split(':').nth(1));
        let tool = Tool::of(if manager.is_empty() { account.unwrap_or_default() } else { manager });
        let (user, tool) = match (account, tool) {
            _ if user == OTHER_WRITERS => (User::Several, tool),
            _ if AUTOSCALER_USERS.contains(&user) => (User::HpaController, Tool::HpaController),
            (Some(_), _) => (User::ServiceAccount, tool),
            (None, Tool::Keda) => (User::Other, Tool::Other),
            (None, _) => (User::Other, tool),
        };
        Self { tool, user }
    }

    pub fn is_autoscaler(self) -> bool {
        self.user == User::HpaController || self.tool == Tool::Keda
    }

    pub fn may_be_operator(self) -> bool {
        self.tool == Tool::Other && self.user != User::Several
    }

    /// Its user's name varies by platform, and its scale writes often have no field manager.
    pub fn may_be_hpa_controller(self) -> bool {
        self.may_be_operator() || (self.tool == Tool::HpaController && !self.is_autoscaler())
    }
}

/// What an attempt shows, from least to most in need of a fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Habit {
    LeavesCount,
    Creates,
    DropsCount,
    CrossesZero,
    MeetsFreeze,
    AddsCapacity,
    Scales,
    Competes,
    /// Helm 3 asks for 1 whether its chart says so or has just dropped the count.
    SendsOne,
    SendsCount,
    IsExempt,
}

impl Habit {
    pub fn of(record: &Record) -> Self {
        let is = |reason: Reason| record.reason == reason.as_str();
        let crosses_zero = record.asked == Some(0) || record.live == Some(0);
        match record.write {
            _ if is(Reason::Unchanged) => Self::LeavesCount,
            _ if is(Reason::Frozen) => Self::MeetsFreeze,
            _ if is(Reason::CompetingHpas) => Self::Competes,
            _ if is(Reason::Trusted) => Self::IsExempt,
            _ if is(Reason::Blind) => Self::AddsCapacity,
            _ if record.action == Action::Passed && crosses_zero => Self::CrossesZero,
            Via::Create => Self::Creates,
            Via::Scale => Self::Scales,
            _ if record.asked.is_none()
                || is(Reason::CountDropped)
                || is(Reason::AwaitingAutoscaler) =>
            {
                Self::DropsCount
            }
            _ if record.asked == Some(1) && Tool::of(&record.field_manager) == Tool::Helm => {
                Self::SendsOne
            }
            _ => Self::SendsCount,
        }
    }

    /// Whether it tells what the writer's manifest says, which a later write may correct.
    pub fn is_of_manifest(self) -> bool {
        matches!(self, Self::DropsCount | Self::SendsOne | Self::SendsCount)
    }
}

/// The guard's writes to a workload's owner, from least to most in need of a fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OwnerWrites {
    Accepted,
    None,
    Refused,
}

/// A writer on one workload. The greatest decides the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub habit: Habit,
    /// Its latest count went through, since the mode was `audit`.
    pub is_unprotected: bool,
    pub owner: OwnerWrites,
}

pub fn fix(actor: Actor, case: Option<Case>) -> String {
    let Some(case) = case.filter(|_| actor.user != User::Several) else {
        return "Only totals are left of these attempts. The guard's log has each one; read it with \
                hpa-guard audit -f."
            .to_owned();
    };
    let fix = match (case.habit, actor.tool) {
        (Habit::SendsCount, _) => return stop_sending(actor, case),
        (Habit::SendsOne, _) => {
            return format!(
                "{} If it does already, nothing is left to do: Helm 3 asks for 1 in the upgrade \
                 that drops the count.",
                stop_sending(actor, case)
            );
        }
        (Habit::IsExempt, _) => {
            "Its counts pass because hpa-guard.io/trusted-users on the autoscaler names it. If \
             they should not, remove it from there."
        }
        (Habit::Competes, _) => "Several HPAs compete for a workload. Run hpa-guard doctor.",
        (Habit::MeetsFreeze, _) => {
            "None: it met a freeze. hpa-guard status shows any that is still in force."
        }
        (Habit::Scales | Habit::CrossesZero, Tool::Keda) => {
            "None: this is KEDA scaling as it should. Add its user to trustedUsers to stop the \
             records."
        }
        (Habit::Scales, _) if actor.may_be_hpa_controller() => {
            "If this is your platform's HPA controller, add its user to autoscalerUsers. Otherwise \
             it competes with the HPA, so have it change the autoscaler's range instead."
        }
        (Habit::Scales, _) => {
            "The HPA soon takes such a count back. To change capacity, change the autoscaler's \
             range or use hpa-guard freeze."
        }
        (Habit::AddsCapacity, _) => {
            "It added capacity while an HPA could not use its metrics. Run hpa-guard doctor."
        }
        (Habit::CrossesZero, _) => {
            "None, if it was meant to stop or start the workload: zero switches an HPA off and on."
        }
        (Habit::DropsCount, _) => "None: its manifest has stopped naming a count, as it should.",
        (Habit::LeavesCount, _) => "None: it left the count as it was.",
        (Habit::Creates, _) => "None: a new workload starts at the count that its HPA last wanted.",
    };
    fix.to_owned()
}

fn stop_sending(actor: Actor, Case { is_unprotected, owner, .. }: Case) -> String {
    let fix = match (actor.may_be_operator(), owner) {
        (true, OwnerWrites::Accepted) => {
            return "None: the guard keeps the count in the operator's custom resource up to date, \
                    as followUp.owners says. Leave that field out of Git."
                .to_owned();
        }
        (true, OwnerWrites::Refused) => {
            return "The operator's custom resource refused the count that the guard wrote to it. \
                    Keep the HPA's range within what that resource allows."
                .to_owned();
        }
        (true, OwnerWrites::None) if actor.user == User::ServiceAccount => {
            "Leave the count out of the operator's custom resource, if it allows that. If the \
             operator waits to see its own count, list that resource in followUp.owners; \
             hpa-guard doctor prints the entry."
        }
        _ => actor.tool.row().fix,
    };
    if is_unprotected && actor.tool != Tool::TerraformResource {
        return format!("Set mode enforce first, or dropping the count resets it to 1. {fix}");
    }
    fix.to_owned()
}

pub fn repeat_note(workload: &str, repeat: &Repeat, owner: OwnerWrites) -> String {
    let seconds = repeat.last_seen.duration_since(repeat.first_seen).as_secs().unsigned_abs();
    let span = humantime::format_duration(Duration::from_secs(seconds.max(1)));
    let meaning = match owner {
        OwnerWrites::Accepted => "",
        OwnerWrites::None | OwnerWrites::Refused => {
            "; if it is an operator that waits to see its own count, it is stuck in its loop and \
             skips its later steps"
        }
    };
    format!("repeated the same held update of {workload} {} times in {span}{meaning}", repeat.count)
}

pub fn lowering_note(workload: &str, times: u64, may_keep: bool) -> String {
    let times = text::counted(times, "time", "times");
    let remedy = if may_keep {
        "; hpa-guard.io/scale-writes=keep on the HPA stops that, but also stops an HPA controller \
         whose user is not in autoscalerUsers"
    } else {
        ""
    };
    format!(
        "lowered the count of {workload} through /scale {times}, which the guard lets pass{remedy}"
    )
}
