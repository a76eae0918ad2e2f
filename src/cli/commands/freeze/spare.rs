//! Which workloads a command leaves alone. One that names no workload undoes nobody's decision.

use jiff::Timestamp;

use super::plan::{Count, FreezeRequest};
use crate::cli::objects::freezes;
use crate::model::AutoscalerSet;
use crate::model::annotations::{Freeze, MAX_REASON_BYTES};
use crate::policy::stop::EndedStop;
use crate::text;

/// Why a workload is left as it is. As an error it counts as no failure.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Spared(pub String);

const OVERRIDE: &str = "name it to change that";

/// Which freezes `unfreeze` may end.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Any,
    SetBy(Option<&'a str>),
    WithReason(&'a str),
}

/// A freeze that says nothing of who set it is someone else's.
fn is_by(freeze: &Freeze, user: Option<&str>) -> bool {
    user.is_some_and(|user| freeze.by == Some(text::clip(user, MAX_REASON_BYTES)))
}

fn for_its(freeze: &Freeze) -> Spared {
    let by = freeze.by.as_deref().unwrap_or("someone");
    let why = freeze.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    Spared(format!("it is {} by {by}{why}; {OVERRIDE}", freezes::terms(freeze)))
}

/// The freeze in force, or the stop that has run out and still leaves the workload at 0.
fn standing(autoscalers: &AutoscalerSet, is_stopped: bool, now: Timestamp) -> Option<&Freeze> {
    freezes::latest_freeze(autoscalers, now)
        .filter(|freeze| freeze.holds_at(now) || (freeze.is_stop() && is_stopped))
}

pub fn from_freeze(
    request: &FreezeRequest,
    autoscalers: &AutoscalerSet,
    live: i32,
    now: Timestamp,
) -> Result<(), Spared> {
    if let Some(earlier) = standing(autoscalers, live == 0, now).filter(|_| !request.is_named) {
        let is_wanted = match request.count {
            Count::Exactly(0) => true,
            // A new expiry would start it too.
            _ if earlier.is_stop() => false,
            // It cannot fall as it is, and would lose that freeze when this floor is ended.
            Count::AtLeastPresent => {
                earlier.is_floor && (request.reason.is_none() || request.reason == earlier.reason)
            }
            _ => true,
        };
        if !(is_wanted && is_by(earlier, request.by.as_deref())) {
            return Err(for_its(earlier));
        }
    }
    match request.count {
        Count::AtLeastPresent if live == 0 => Err(Spared("it is at 0".to_owned())),
        Count::Exactly(1..) | Count::AtLeast(_) if live == 0 && !request.is_named => {
            Err(Spared(format!("it is at 0; {OVERRIDE}")))
        }
        _ => Ok(()),
    }
}

pub fn from_unfreeze(
    reach: Reach,
    autoscalers: &AutoscalerSet,
    is_stopped: bool,
    now: Timestamp,
) -> Result<(), Spared> {
    let may_end = |freeze: &Freeze| match reach {
        Reach::Any => true,
        Reach::SetBy(user) => is_by(freeze, user),
        Reach::WithReason(reason) => freeze.reason.as_deref() == Some(reason),
    };
    // Each autoscaler may have a freeze of its own, and all would go.
    let in_force = autoscalers.configured_by().filter_map(|one| one.overrides.freeze_at(now));
    let standing = standing(autoscalers, is_stopped, now);
    if let Some(freeze) = standing.into_iter().chain(in_force).find(|it| !may_end(it)) {
        return Err(for_its(freeze));
    }
    let is_stopped_anew = standing.is_some_and(|it| !it.holds_at(now))
        && EndedStop::under(autoscalers, now).is_none();
    if is_stopped_anew && !matches!(reach, Reach::Any) {
        return Err(Spared(format!("it was stopped after its freeze ran out; {OVERRIDE}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Autoscaler, Overrides};

    const NOW: Timestamp = Timestamp::constant(100, 0);

    fn freeze(replicas: i32, by: &str) -> Freeze {
        let (by, reason) = (Some(by.to_owned()).filter(|by| !by.is_empty()), Some("db".to_owned()));
        Freeze { replicas, by, reason, ..Freeze::default() }
    }

    fn ended(freeze: Freeze) -> Freeze {
        Freeze { until: Some(Timestamp::UNIX_EPOCH), ..freeze }
    }

    fn under(freezes: &[Freeze], has_run_since_freeze: bool) -> AutoscalerSet {
        let carrier = |freeze: &Freeze| {
            let freeze = Some(Box::new(freeze.clone()));
            let overrides = Overrides { freeze, has_run_since_freeze, ..Overrides::default() };
            Arc::new(Autoscaler { overrides, ..Autoscaler::default() })
        };
        freezes.iter().map(carrier).collect()
    }

    #[test]
    fn a_freeze_of_many_starts_nothing_and_replaces_only_ones_own() {
        use Count::{AtLeast, AtLeastPresent, Exactly, Present};
        let floor = Freeze { is_floor: true, ..freeze(3, "me") };
        for (count, earlier, live, is_frozen) in [
            (Present, None, 0, true),
            (Exactly(0), None, 0, true),
            (Exactly(3), None, 0, false),
            (AtLeast(3), None, 0, false),
            (AtLeast(3), None, 1, true),
            (Present, Some(freeze(3, "me")), 3, true),
            (Present, Some(freeze(3, "ana")), 3, false),
            (Present, Some(freeze(3, "")), 3, false),
            (Present, Some(ended(freeze(3, "ana"))), 3, true),
            (Present, Some(freeze(0, "me")), 0, false),
            (Exactly(0), Some(freeze(0, "me")), 0, true),
            (Exactly(0), Some(freeze(0, "ana")), 0, false),
            (Exactly(0), Some(ended(freeze(0, "ana"))), 0, false),
            (Exactly(0), Some(ended(freeze(0, "ana"))), 2, true),
            (AtLeastPresent, Some(freeze(3, "me")), 3, false),
            (AtLeastPresent, Some(floor.clone()), 4, true),
            (AtLeastPresent, Some(Freeze { reason: None, ..floor }), 4, false),
        ] {
            let (by, reason) = (Some("me".to_owned()), Some("db".to_owned()));
            let request = FreezeRequest { count, reason, by, ..FreezeRequest::default() };
            let autoscalers = under(earlier.as_slice(), false);
            let outcome = from_freeze(&request, &autoscalers, live, NOW);
            assert_eq!(outcome.is_ok(), is_frozen, "{count:?} {earlier:?} {live}");
            let named = FreezeRequest { is_named: true, ..request };
            assert_eq!(from_freeze(&named, &autoscalers, live, NOW), Ok(()));
        }
    }

    #[test]
    fn an_unfreeze_of_many_ends_only_ones_own_or_those_with_the_reason() {
        let mine = Reach::SetBy(Some("me"));
        for (reach, freezes, has_run, live, is_ended) in [
            (mine, vec![freeze(0, "me")], false, 0, true),
            (mine, vec![freeze(0, "ana")], false, 0, false),
            (mine, vec![freeze(3, "me"), freeze(3, "ana")], false, 3, false),
            (Reach::SetBy(None), vec![freeze(3, "")], false, 3, false),
            (mine, vec![ended(freeze(0, "ana"))], false, 0, false),
            (mine, vec![ended(freeze(0, "ana"))], true, 2, true),
            (mine, vec![ended(freeze(0, "me"))], false, 0, true),
            (mine, vec![ended(freeze(0, "me"))], true, 0, false),
            (Reach::WithReason("db"), vec![freeze(3, "ana")], false, 3, true),
            (Reach::WithReason("nodes"), vec![freeze(0, "me")], false, 0, false),
        ] {
            let autoscalers = under(&freezes, has_run);
            let outcome = from_unfreeze(reach, &autoscalers, live == 0, NOW);
            assert_eq!(outcome.is_ok(), is_ended, "{freezes:?} {has_run} {live}");
            assert_eq!(from_unfreeze(Reach::Any, &autoscalers, live == 0, NOW), Ok(()));
        }
    }
}
