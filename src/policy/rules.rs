//! The rule table of docs/rules.md, top to bottom.

use jiff::Timestamp;

use super::asks::Fate;
use super::{Decision, Facts, Freshness, Manifest, Reason, Settings, Verdict, Write};
use crate::model::writer::Conduct;
use crate::model::{AutoscalerSet, Mode, ScaleWrites, Tool, Via};

pub fn judge(write: &Write, facts: &Facts, settings: &Settings, now: Timestamp) -> Decision {
    let mode = facts.mode(settings);
    let is_stale = match facts.freshness {
        Freshness::Fresh => false,
        Freshness::Stale => write.via == Via::Scale,
        Freshness::Expired => true,
    };
    let (verdict, reason) = if is_stale {
        (Verdict::Pass, Reason::StaleIndex)
    } else if facts.autoscalers.is_empty() {
        keep_dropped_count(write, settings)
            .filter(|_| mode != Mode::Off)
            .unwrap_or((Verdict::Pass, Reason::NoHpa))
    } else if mode == Mode::Off {
        (Verdict::Pass, Reason::ModeOff)
    } else if write.asked == write.live {
        (Verdict::Pass, Reason::Unchanged)
    } else {
        judge_change(write, facts, settings, now)
    };
    Decision { verdict, reason, mode, is_targeted: !is_stale && !facts.autoscalers.is_empty() }
}

/// The upgrade that turns autoscaling on stops naming a count before its autoscaler exists.
fn keep_dropped_count(write: &Write, settings: &Settings) -> Option<(Verdict, Reason)> {
    let live = write.live.filter(|&live| live > 1)?;
    let manager = write.manager?;
    if write.via != Via::Workload || write.asked.unwrap_or(1) != 1 || settings.trusts(write) {
        return None;
    }
    if write.manifest == Manifest::NoCount {
        return settings.deploys(manager).then_some((Verdict::Set(live), Reason::CountDropped));
    }
    // Helm's client-side upgrade looks the same whether it dropped the count or says 1.
    let waits = settings.follow_up.as_ref().is_some_and(|follow_up| follow_up.helm_client_side);
    (waits && write.tool == Tool::Helm && write.release.is_some() && !manager.applies)
        .then_some((Verdict::Set(live), Reason::AwaitingAutoscaler))
}

/// Rows 2 to 8.
fn judge_change(
    write: &Write,
    facts: &Facts,
    settings: &Settings,
    now: Timestamp,
) -> (Verdict, Reason) {
    let was_denied = facts.memories.recent_create(now).is_some_and(|it| it.fate == Fate::Missing);
    let must_be_as_sent =
        write.via == Via::Create && (was_denied || write.tool.row().conduct == Conduct::Plans);
    let unfrozen = judge_unfrozen(write, &facts.autoscalers, settings, must_be_as_sent);
    let Some(freeze) = facts.autoscalers.freeze(now) else {
        return unfrozen;
    };
    let count = match unfrozen.0 {
        Verdict::Pass => write.asked,
        Verdict::Set(count) => Some(count),
        Verdict::Refuse => write.live,
    };
    let verdict = match write.via {
        _ if freeze.is_floor && count >= Some(freeze.replicas) => return unfrozen,
        // A follow-up brings it to the frozen count.
        _ if must_be_as_sent && settings.follow_up.is_some() => Verdict::Pass,
        // A fall towards a floor goes as far as it may.
        Via::Scale if freeze.is_floor && write.live != Some(freeze.replicas) => {
            give(write, freeze.replicas)
        }
        Via::Scale if write.asked != Some(freeze.replicas) => Verdict::Refuse,
        _ => give(write, freeze.replicas),
    };
    (verdict, Reason::Frozen)
}

/// Rows 3 to 8.
fn judge_unfrozen(
    write: &Write,
    autoscalers: &AutoscalerSet,
    settings: &Settings,
    must_be_as_sent: bool,
) -> (Verdict, Reason) {
    let is_scale = write.via == Via::Scale;
    let range = autoscalers.range();

    if is_scale && is_smaller_hpa_pulling_down(write, autoscalers) {
        return (Verdict::Refuse, Reason::CompetingHpas);
    }
    if settings.trusts(write) {
        return (Verdict::Pass, Reason::Trusted);
    }
    if autoscalers.trusts(write.user) {
        return (Verdict::Pass, Reason::TrustedByAutoscaler);
    }
    if write.via == Via::Create {
        return match (write.asked, autoscalers.desired()) {
            (Some(asked @ 1..), Some(desired)) if !must_be_as_sent => {
                (give(write, range.fit(desired).max(asked)), Reason::Create)
            }
            _ => (Verdict::Pass, Reason::Create),
        };
    }
    let Some(live) = write.live else {
        return (Verdict::Pass, Reason::NoLiveCount);
    };
    let Some(asked) = write.asked else {
        return (Verdict::Set(live), Reason::HpaOwnsCount);
    };

    let keda = autoscalers.is_kedas();
    let crosses_zero = asked == 0 || live == 0;
    let scale_writes = autoscalers.scale_writes().unwrap_or(settings.scale_writes);

    if is_scale && (scale_writes == ScaleWrites::Clamp || crosses_zero || keda) {
        return if asked == 0 || keda || range.fit(asked) == asked {
            (Verdict::Pass, Reason::ScaleWrite)
        } else {
            (Verdict::Set(range.fit(asked)), Reason::OutOfRange)
        };
    }
    if autoscalers.is_paused() {
        return (Verdict::Set(live), Reason::Paused);
    }
    if asked > live && autoscalers.is_blind() {
        return (give(write, asked.min(range.max).max(live)), Reason::Blind);
    }
    if crosses_zero {
        // Charts often template the minimum as the count, and that zero would switch the HPA off.
        let owns_zero = if live == 0 { autoscalers.holds_zero() } else { keda || range.min == 0 };
        return if owns_zero {
            (Verdict::Set(live), Reason::AutoscalerOwnsZero)
        } else {
            (Verdict::Pass, Reason::Zero)
        };
    }
    (Verdict::Set(live), Reason::HpaOwnsCount)
}

fn give(write: &Write, count: i32) -> Verdict {
    if write.asked == Some(count) { Verdict::Pass } else { Verdict::Set(count) }
}

/// Every HPA writes as the same user, so a smaller one is known only by the number it asks for.
fn is_smaller_hpa_pulling_down(write: &Write, autoscalers: &AutoscalerSet) -> bool {
    let (Some(live), Some(asked), range) = (write.live, write.asked, autoscalers.range()) else {
        return false;
    };
    let is_a_smaller_maximum =
        asked < range.max && autoscalers.members().any(|hpa| hpa.max == asked);
    autoscalers.members().count() > 1
        && asked != 0
        && asked < live
        && (asked < range.min || is_a_smaller_maximum)
}
