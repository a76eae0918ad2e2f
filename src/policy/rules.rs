//! The rule table of docs/rules.md, top to bottom.

use jiff::Timestamp;

use super::history::CreateResult;
use super::{Decision, Facts, Freshness, Manifest, Reason, Settings, Verdict, Write};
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
        await_autoscaler(write, settings, now)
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
fn await_autoscaler(
    write: &Write,
    settings: &Settings,
    now: Timestamp,
) -> Option<(Verdict, Reason)> {
    let live = write.live.filter(|&live| live > 1)?;
    let falls_to_one = write.asked.map_or(write.kind.takes_no_count_for_one(), |asked| asked == 1);
    // A tool that skips what its dry run shows as idle would never send the 1.
    if write.via != Via::Workload
        || !falls_to_one
        || write.is_dry_run
        || write.tool.row().shuns_notes
        || settings.trusts(write)
    {
        return None;
    }
    // Only a note can land the 1 later.
    let can_wait = settings.follow_up.is_some()
        && write.has_room_for_note
        && write.before.contested_note().is_none()
        && write.before.awaiting_note(now).is_none_or(|note| now < note.end_of_wait());
    if write.manifest == Manifest::NoCount {
        let is_kept = can_wait || settings.follow_up.is_none();
        return is_kept.then_some((Verdict::Set(live), Reason::CountDropped));
    }
    // Helm's client-side upgrade looks the same whether it dropped the count or says 1.
    let may_be_dropped = write.tool == Tool::Helm
        && write.release.is_some()
        && write.manager.is_some_and(|by| !by.applies);
    // A template that is meant for one pod must not reach several.
    (can_wait && may_be_dropped && !write.replaces_pods)
        .then_some((Verdict::Set(live), Reason::AwaitingAutoscaler))
}

/// Rows 2 to 8.
fn judge_change(
    write: &Write,
    facts: &Facts,
    settings: &Settings,
    now: Timestamp,
) -> (Verdict, Reason) {
    let was_denied =
        facts.memories.recent_create(now).is_some_and(|it| it.result == CreateResult::Missing);
    // Terraform destroys what was not created as it planned.
    let must_be_as_sent =
        write.via == Via::Create && (was_denied || write.tool == Tool::TerraformManifest);
    let unfrozen = judge_unfrozen(write, facts, settings, must_be_as_sent);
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
    facts: &Facts,
    settings: &Settings,
    must_be_as_sent: bool,
) -> (Verdict, Reason) {
    let (is_scale, autoscalers) = (write.via == Via::Scale, &facts.autoscalers);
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

    if !is_scale && moves_pods(write, live, asked) {
        return (Verdict::Pass, Reason::MovesPods);
    }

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
    if crosses_zero && let Some(judged) = judge_zero(live, facts) {
        return judged;
    }
    let between = |count: i32| give(write, count.clamp(live.min(asked), live.max(asked)));
    if autoscalers.is_blind() && asked > live {
        return (between(range.max), Reason::Blind);
    }
    // A dropped count takes nothing back: a new HPA is blind until it has its metrics.
    if autoscalers.is_blind() && write.named().is_some() {
        if autoscalers.is_inert() {
            return (between(range.min), Reason::Blind);
        }
        if write.is_by_an_owner() {
            return (between(range.fit(autoscalers.desired().unwrap_or(0))), Reason::Blind);
        }
    }
    (between(range.fit(live)), Reason::HpaOwnsCount)
}

/// These copy no manifest, so holding them would break a rollout.
fn moves_pods(write: &Write, live: i32, asked: i32) -> bool {
    match write.tool {
        // A promotion copies the canary's spec to the primary.
        Tool::Flagger => asked > live || asked == 0,
        Tool::ArgoRollouts => write.kind.is_deployment(),
        _ => false,
    }
}

/// For a write to or from 0. Nothing if it is a raise under a blind autoscaler.
fn judge_zero(live: i32, facts: &Facts) -> Option<(Verdict, Reason)> {
    let autoscalers = &facts.autoscalers;
    let owns_zero = if live > 0 {
        // Charts often template the minimum as the count, and that zero would switch the HPA off.
        autoscalers.is_kedas() || autoscalers.range().min == 0
    } else if let Some(keda) = autoscalers.scaled_object().filter(|_| autoscalers.is_kedas()) {
        // Its HPA is switched off at 0, and says nothing.
        keda.holds_zero && !keda.blind
    } else {
        !autoscalers.is_blind()
            && (facts.is_run_by_keda() || autoscalers.members().any(|one| one.holds_zero))
    };
    if owns_zero {
        return Some((Verdict::Set(live), Reason::AutoscalerOwnsZero));
    }
    (live > 0 || !autoscalers.is_blind()).then_some((Verdict::Pass, Reason::Zero))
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
