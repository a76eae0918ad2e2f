//! All that follows from one write: its count, the field's owner, the note, what to remember, and
//! when to reconcile.

use jiff::{SignedDuration, Timestamp};

use super::history::{Ask, ChangedCreate, CreateResult, Event, Evidence, News};
use super::notes::{self, Hold, NoteEdit};
use super::ownership::{self, Ownership};
use super::stop::EndedStop;
use super::{Decision, Facts, Manifest, Reason, Settings, Write, rules};
use crate::model::windows::STORE_DELAY;
use crate::model::{Mode, Name, Via};
use crate::text;

/// The API server does not limit a user's name, and it is remembered.
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub decision: Decision,
    pub ownership: Ownership,
    pub note: NoteEdit,
    pub remember: News,
    pub reconcile_after: Option<SignedDuration>,
    pub is_recorded: bool,
}

pub fn decide(write: &Write, facts: &Facts, settings: &Settings, now: Timestamp) -> Outcome {
    let mut decision = rules::judge(write, facts, settings, now);
    let ownership = ownership::settle(write, decision, settings);
    let is_held = decision.kept_count().is_some();
    let is_frozen = facts.autoscalers.freeze(now).is_some();

    // An owner that is told the live count stops asking for another.
    let tells_owner = is_held
        && decision.is_targeted
        && !is_frozen
        && write.via == Via::Workload
        && settings.owner_kind(write.before, write.name).is_some();
    let hold = hold(write, decision, ownership).filter(|_| !tells_owner);
    let noted = hold.filter(|_| settings.follow_up.is_some() && !write.tool.row().shuns_notes);
    let mut note = notes::settle(write, noted, is_held, decision.is_targeted, now);
    let rewrites = notes::damp(&mut note, write, facts.memories.rewrites, now);

    let reconcile_after = match (write.via, &note) {
        (_, NoteEdit::Set(note)) if note.awaits_autoscaler => {
            Some(note.end_of_wait().duration_since(now).max(SignedDuration::ZERO))
        }
        (Via::Create, _) if is_held => Some(SignedDuration::ZERO),
        (Via::Create, _) if is_frozen => Some(STORE_DELAY),
        _ => tells_owner.then_some(SignedDuration::ZERO),
    };
    let follows_up =
        settings.follow_up.is_some() && decision.mode == Mode::Enforce && !write.is_dry_run;

    let is_missing = facts.autoscalers.members().any(|one| !one.finds_target);
    let result = if is_missing { CreateResult::Missing } else { CreateResult::Unknown };
    let remember = News {
        event: match hold {
            Some(hold) => ask(write, hold, &note, now).map(Event::Held),
            None => passed(write, decision, &note, facts, now),
        },
        create: (write.via == Via::Create && is_held && !write.is_dry_run)
            .then_some(ChangedCreate { time: now, result }),
        rewrites,
        settled_stop: EndedStop::open(facts, now).filter(|_| write.live > Some(0)).map(|it| it.end),
        stopped: None,
    };
    // Nothing else would keep `doctor` from advising the count of the note that this ends.
    let is_recorded =
        decision.is_recorded() || (note == NoteEdit::End && write.asked == write.live);
    // Dropping the count is the cure, and its record must not read as an ask.
    if write.manifest == Manifest::NoCount && (is_held || write.asked == write.live) {
        decision.reason = Reason::CountDropped;
    }
    let reconcile_after = reconcile_after.filter(|_| follows_up);
    Outcome { decision, ownership, note, remember, reconcile_after, is_recorded }
}

/// Nothing unless the writer still wants another count than it gets.
fn hold(write: &Write, decision: Decision, ownership: Ownership) -> Option<Hold> {
    let kept = decision.kept_count()?;
    let asked = match write.via {
        // At a floor, most of these are the autoscaler's own.
        Via::Scale if decision.reason == Reason::Frozen => return None,
        _ if decision.is_targeted => write.named()?,
        _ => 1,
    };
    let appliers = ownership.appliers_left(write);
    Some(Hold { asked, kept, awaits_autoscaler: !decision.is_targeted, appliers })
}

fn ask(write: &Write, hold: Hold, note: &NoteEdit, now: Timestamp) -> Option<Ask> {
    let evidence = match (write.via, note) {
        _ if write.is_dry_run => {
            // Some tools skip a write whose dry run shows no change.
            let applies = write.manager.is_some_and(|by| by.applies);
            (applies && !write.tool.row().only_previews).then_some(Evidence::DryRun)?
        }
        (Via::Scale, _) => Evidence::ScaleWrite,
        (_, NoteEdit::Set(_)) => Evidence::Note,
        _ => Evidence::NoNote,
    };
    Some(Ask {
        time: now,
        count: hold.asked,
        kept: hold.kept,
        evidence,
        awaits_autoscaler: hold.awaits_autoscaler,
        uid: write.before.uid.clone(),
        user: Name::from(text::clip(write.user, MAX_NAME_BYTES)),
        manager: write.manager_name().into(),
        release: write.release,
    })
}

/// For a write that leaves nothing owed.
fn passed(
    write: &Write,
    decision: Decision,
    note: &NoteEdit,
    facts: &Facts,
    now: Timestamp,
) -> Option<Event> {
    // A scale write does not say what the manifest wants, and neither does a label.
    let asks = write.via != Via::Scale && (write.asked != write.live || *note == NoteEdit::End);
    // Most workloads have no autoscaler, and would only crowd out those that have.
    let is_of_interest = decision.is_targeted || !facts.memories.history.events().is_empty();
    let to = decision.kept_count().or(write.asked).filter(|&count| Some(count) != write.live);
    (asks && is_of_interest && !write.is_dry_run).then_some(Event::Passed { time: now, to })
}
