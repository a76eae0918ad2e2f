//! Who owns the replica field once the count is decided.
//!
//! The API server rejects an unforced apply of a field that someone else owns
//! before it calls any webhook. Only an unowned field lets the next apply in.

use super::{Decision, Manifest, Reason, Settings, Verdict, Write};
use crate::model::{Mode, Via};

#[derive(Clone, Copy, Debug)]
pub struct Manager<'a> {
    pub name: &'a str,
    /// It writes by server-side apply.
    pub applies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Keep what the API server assigned.
    Leave,
    /// Nobody owns the field.
    Release,
    /// The owners from before the write own it again.
    Restore,
}

impl Ownership {
    /// How many server-side appliers own the count once this is done to a write that changes it.
    pub(super) fn appliers_left(self, write: &Write) -> usize {
        match self {
            Self::Leave => {
                (write.named().is_some() && write.manager.is_some_and(|by| by.applies)).into()
            }
            Self::Release => 0,
            Self::Restore => write.before.appliers,
        }
    }
}

pub fn settle(write: &Write, decision: Decision, settings: &Settings) -> Ownership {
    let Write { owners, manager: writer, .. } = *write;
    if settings.is_own(write.user) && decision.verdict == Verdict::Pass {
        return Ownership::Release;
    }
    if decision.mode != Mode::Enforce
        || decision.verdict == Verdict::Refuse
        || write.asked == write.live
    {
        return Ownership::Leave;
    }
    let is_released = |manager: &Manager| {
        settings.release_ownership
            && manager.applies
            && !settings.keep_managers.iter().any(|kept| kept == manager.name)
    };
    // An applier that dropped the count has given it up.
    if write.manifest == Manifest::NoCount && writer.is_some_and(|by| by.applies) {
        return Ownership::Leave;
    }
    let (is_scale, is_targeted) = (write.via == Via::Scale, decision.is_targeted);

    // Only the owner of a count may take back its raise under a blind autoscaler.
    if decision.reason == Reason::Blind && !is_scale {
        if write.live.map(Verdict::Set) != Some(decision.verdict) {
            return Ownership::Leave;
        }
        if write.is_by_an_owner() {
            return Ownership::Restore;
        }
    }
    if let Verdict::Set(count) = decision.verdict {
        if writer.as_ref().is_some_and(is_released) {
            return Ownership::Release;
        }
        if write.live == Some(count) {
            return Ownership::Restore;
        }
    }
    // A new HPA scales within milliseconds, possibly before the index has heard of it.
    if is_scale
        && (is_targeted || settings.is_autoscaler(write.user))
        && owners.iter().any(is_released)
    {
        return Ownership::Release;
    }
    let is_plain_update =
        write.via == Via::Workload && !writer.is_some_and(|writer| writer.applies);
    if is_targeted && is_plain_update && owners.is_empty() && settings.release_ownership {
        return Ownership::Release;
    }
    Ownership::Leave
}
