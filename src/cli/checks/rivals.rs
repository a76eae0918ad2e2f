//! Writers that keep fighting an autoscaler. Only the user knows which side should win, so each
//! fix offers both.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::Severity::Warning;
use super::fixes::{OR, annotate, on_freeze, on_hpa};
use super::{Code, Finding, ScaledWorkload};
use crate::cli::writers::actor::Actor;
use crate::model::annotations::SCALE_WRITES;
use crate::model::{Action, Ledger, Mode, Record, ScaleWrites, Via, ledger};
use crate::text;

/// controller-runtime waits at most 1000 s before it tries again, and a repeat is stored late.
pub(super) const STILL_AT_IT: SignedDuration = SignedDuration::from_mins(30);
/// A person scales a few times; more to one count is a program.
const FIGHT_ROUNDS: u64 = 10;

/// Another account that sets one count through `/scale` each time the autoscaler has moved it.
pub fn second_scaler(
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    mode: Option<Mode>,
    now: Timestamp,
) -> Option<Finding> {
    let (set, hpa) = (&autoscaled.autoscalers, autoscaled.settings());
    let is_enforced = mode == Some(Mode::Enforce);
    if set.is_paused() || (is_enforced && set.scale_writes() == Some(ScaleWrites::Keep)) {
        return None;
    }
    let mut rounds: BTreeMap<_, u64> = BTreeMap::new();
    for run in &ledger.history {
        let Record { write, action, live, result, user, .. } = &*run.record;
        let has_moved_it = (*write, live == result) == (Via::Scale, false)
            && matches!(action, Action::Passed | Action::Held);
        // No HPA answers such a write, so that is another kind of fight.
        let crosses_zero = *live == Some(0) || *result == Some(0);
        if has_moved_it && !crosses_zero && now.duration_since(run.last_seen) <= STILL_AT_IT {
            let times = rounds.entry((user.as_str(), *result)).or_default();
            *times = ledger::sum(*times, run.count);
        }
    }
    // An HPA controller under a name that the guard does not know is recorded like anyone else.
    let writers_of = |is_hpas_count: bool| {
        let all = rounds.iter();
        all.filter(move |((_, count), _)| (*count == set.desired()) == is_hpas_count)
    };
    let (&(user, count), &times) = writers_of(false).max_by_key(|(_, times)| **times)?;
    if times < FIGHT_ROUNDS || set.trusts(user) || writers_of(true).any(|(key, _)| key.0 == user) {
        return None;
    }
    let message = format!(
        "{user} has scaled {} to {} {times} times, and {} keeps changing it back",
        autoscaled.workload()?.title(),
        text::count(count),
        hpa.title()
    );
    let mut fix = vec![format!("# if the autoscaler should set the count, stop {user}")];
    if is_enforced && !set.is_kedas() && rounds.keys().all(|(other, _)| *other == user) {
        fix.push(format!(
            "have the guard hold its writes: {}",
            annotate(hpa, SCALE_WRITES, "keep")
        ));
    }
    fix.push(format!("let it set the count alone: {}", on_hpa("delete", hpa)));
    Some(Finding::on(hpa, Code::SecondScaler, Warning, message, fix.join(OR)))
}

/// An account that keeps stopping a workload which something else keeps starting, or the reverse.
/// One that does both is at its own work, as KEDA or a proxy that wakes on demand is.
pub fn fight_through_zero(
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    mode: Option<Mode>,
    now: Timestamp,
) -> Option<Finding> {
    let (set, hpa) = (&autoscaled.autoscalers, autoscaled.settings());
    let is_enforced = mode == Some(Mode::Enforce);
    if is_enforced && set.freeze(now).is_some() {
        return None;
    }
    // How often each user has stopped it, and has started it.
    let mut crossings: BTreeMap<_, [u64; 2]> = BTreeMap::new();
    for run in ledger.history.iter().filter(|run| run.record.is_attempt()) {
        let Record { action, live, asked, result, user, field_manager, .. } = &*run.record;
        let is_stored = *action != Action::Refused || run.record.mode == Mode::Audit;
        let stored = if run.record.mode == Mode::Audit { asked } else { result };
        let is_start = *live == Some(0);
        if is_stored
            && live.is_some()
            && is_start != (*stored == Some(0))
            && now.duration_since(run.last_seen) <= STILL_AT_IT
        {
            let is_excused = Actor::of(user, field_manager).is_autoscaler() || set.trusts(user);
            let times = crossings.entry((is_excused, user.as_str())).or_default();
            times[usize::from(is_start)] = ledger::sum(times[usize::from(is_start)], run.count);
        }
    }
    let (user, times, side) = [0, 1].into_iter().find_map(|side| {
        let mut one_sided = crossings.iter().filter(|(_, times)| times[1 - side] == 0);
        let found =
            one_sided.find(|((is_excused, _), times)| !is_excused && times[side] >= FIGHT_ROUNDS);
        found.map(|((_, user), times)| (user, times[side], side))
    })?;
    let others = crossings.iter().filter(|(_, times)| times[1 - side] > 0);
    let other = others.max_by_key(|(_, times)| times[1 - side]);
    let other = other.map_or("an autoscaler or a trusted user", |((_, user), _)| user);
    let message = format!(
        "{user} has {} {} {times} times, and {other} keeps {} it again. The guard lets a write to \
         or from 0 pass",
        ["stopped", "started"][side],
        autoscaled.workload()?.title(),
        ["starting", "stopping"][side]
    );
    let mut fix =
        "# decide whether it should run, and stop the one of them that is wrong".to_owned();
    if is_enforced {
        let (freeze, least) = (on_freeze("freeze", hpa), set.range().min.max(1));
        fix = format!("{fix}{OR}keep it running meanwhile: {freeze} --at-least {least}");
    }
    Some(Finding::on(hpa, Code::SecondScaler, Warning, message, fix))
}
