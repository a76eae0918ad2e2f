//! All that follows from one write: its count, the field's owner, the note, what to remember, and
//! when to look again.

use jiff::{SignedDuration, Timestamp};

use super::asks::{Ask, ChangedCreate, Fate, Memories, REPORT_WITHIN, Trace, Word};
use super::notes::{self, NoteEdit};
use super::ownership::{self, Ownership};
use super::plan::{AUTOSCALER_WAIT, STORE_DELAY};
use super::{Decision, Facts, Manifest, Reason, Settings, Verdict, Write, rules};
use crate::model::{Mode, Name, Via};
use crate::text;

/// A review can be forged, and what it names is remembered.
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub decision: Decision,
    pub ownership: Ownership,
    pub note: NoteEdit,
    pub remember: Memories,
    pub look_after: Option<SignedDuration>,
    pub is_recorded: bool,
}

pub fn decide(write: &Write, facts: &Facts, settings: &Settings, now: Timestamp) -> Outcome {
    let mut decision = rules::judge(write, facts, settings, now);
    let ownership = ownership::settle(write, decision, settings);
    let note = notes::settle(write, decision, ownership, settings, now);

    // Dropping the count is the cure, and its record must not read as an ask.
    let stays = write.asked == write.live || write.live.map(Verdict::Set) == Some(decision.verdict);
    if write.manifest == Manifest::NoCount && stays {
        decision.reason = Reason::CountDropped;
    }

    let is_frozen = facts.autoscalers.freeze(now).is_some();
    let is_held = decision.kept_count().is_some();
    let has_listed_owner = (settings.follow_up.as_ref().zip(write.before.controller.as_ref()))
        .is_some_and(|(follow_up, (owner, _))| follow_up.owner_kind(owner, write.name).is_some());
    let tells_owner = is_held && write.via == Via::Workload && has_listed_owner && !is_frozen;
    let look_after = match (write.via, &note) {
        (_, NoteEdit::Set(note)) if note.awaits_autoscaler => Some(AUTOSCALER_WAIT),
        (Via::Create, _) if is_held => Some(SignedDuration::ZERO),
        (Via::Create, _) if is_frozen => Some(STORE_DELAY),
        _ => tells_owner.then_some(SignedDuration::ZERO),
    };
    let follows_up =
        settings.follow_up.is_some() && decision.mode == Mode::Enforce && !write.is_dry_run;

    // An owner that is told the live count stops asking for another.
    let ask = ask(write, decision, &note, now).filter(|_| !tells_owner);
    let is_missing = facts.autoscalers.members().any(|one| !one.finds_target);
    let fate = if is_missing { Fate::Missing } else { Fate::Unknown };
    let remember = Memories {
        word: word(write, decision, &note, ask, facts, now),
        create: (write.via == Via::Create && is_held && !write.is_dry_run)
            .then_some(ChangedCreate { time: now, fate }),
    };
    // Nothing else would keep `doctor` from advising the count of the note that this ends.
    let is_recorded =
        decision.is_recorded() || (note == NoteEdit::End && write.asked == write.live);
    let look_after = look_after.filter(|_| follows_up);
    Outcome { decision, ownership, note, remember, look_after, is_recorded }
}

fn ask(write: &Write, decision: Decision, note: &NoteEdit, now: Timestamp) -> Option<Ask> {
    let (count, kept) =
        write.named().zip(decision.kept_count()).filter(|_| decision.is_targeted)?;
    let manager = write.manager.map_or("", |by| by.name);
    let bounded = |name| Name::from(text::clip(name, MAX_NAME_BYTES));
    Some(Ask {
        time: now,
        count,
        kept,
        trace: match note {
            _ if write.is_dry_run => Trace::DryRun,
            NoteEdit::Set(_) => Trace::Note,
            _ => Trace::None,
        },
        uid: bounded(&write.before.uid),
        user: bounded(write.user),
        manager: bounded(manager),
        origin: notes::origin(manager, write.release),
    })
}

fn word(
    write: &Write,
    decision: Decision,
    note: &NoteEdit,
    ask: Option<Ask>,
    facts: &Facts,
    now: Timestamp,
) -> Option<Word> {
    // A scale write does not say what the manifest wants, and neither does a label.
    if write.via == Via::Scale || (write.asked == write.live && *note != NoteEdit::End) {
        return None;
    }
    if write.is_dry_run {
        let may_skip =
            write.tool.row().skips_after_dry_run && write.manager.is_some_and(|by| by.applies);
        // A drift check repeats the real write, whose time can refine the note's.
        let is_noted = |ask: &Ask| {
            write.before.current_note(now).is_some_and(|note| {
                note.asked == ask.count && now.duration_since(note.time) <= REPORT_WITHIN / 2
            }) && facts.memories.ask(now).is_some_and(|known| known.count == ask.count)
        };
        return ask.filter(|ask| may_skip && !is_noted(ask)).map(Word::Held);
    }
    // Most workloads have no autoscaler, and would only crowd out those that have.
    let is_of_interest =
        decision.is_targeted || decision.kept_count().is_some() || facts.memories.word.is_some();
    ask.map(Word::Held).or(is_of_interest.then_some(Word::Settled(now)))
}
