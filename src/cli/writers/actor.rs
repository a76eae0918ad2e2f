//! Who a writer is, and what one of its attempts shows of its habits.

use crate::model::ledger::OTHER_WRITERS;
use crate::model::{Action, Record, Tool, Via};
use crate::policy::{AUTOSCALER_USERS, Reason};

/// A writer, by its user as well as its tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor {
    pub tool: Tool,
    pub user: User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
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
