//! What to tell the owner of a writer. It follows from what the writer did as well as from what it
//! is, since advice for another habit does nothing, or harm.

use std::time::Duration;

use crate::cli::writers::actor::{Actor, Habit, User};
use crate::cli::writers::repeats::Repeat;
use crate::model::Tool;
use crate::text;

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
