//! What is owed to a workload that has no autoscaler: the count that was held, or a report of it.

use jiff::SignedDuration;

use super::{Look, Planned, STORE_DELAY, Source, Step};
use crate::model::Name;
use crate::model::note::Note;
use crate::policy::asks::{Ask, REPORT_WITHIN, Trace, Word};
use crate::policy::departure::{self, DEPARTURE_MATTERS_FOR, Departure, RAISE_WITHIN};
use crate::policy::{StoredObject, notes};

/// How long an upgrade that may be turning autoscaling on has to create its autoscaler.
pub const AUTOSCALER_WAIT: SignedDuration = SignedDuration::from_secs(15);
/// Later than this, that autoscaler may have come and gone unseen.
const AWAITED_WITHIN: SignedDuration = SignedDuration::from_secs(75);
/// For a replacement to be created, or for the workload to be deleted too.
const DEPARTURE_WAIT: SignedDuration = SignedDuration::from_secs(3);
/// A guard pod that did not make the hold waits for the one that did, and for its record.
const STANDBY_WAIT: SignedDuration = SignedDuration::from_secs(10);

impl<'a> Look<'a> {
    fn departure(&self) -> Option<&'a Departure> {
        let matters = |it: &&Departure| self.now.duration_since(it.time) <= DEPARTURE_MATTERS_FOR;
        self.snapshot.departure.as_ref().filter(matters)
    }

    fn not_before(&self, wait: SignedDuration) -> Option<Step> {
        let time = self.departure()?.time + wait;
        (self.now < time).then_some(Step::LookAgain(time))
    }

    /// What was read may not yet show a write that has just been answered.
    fn done_once_stored(&self) -> Step {
        let stored_by =
            self.snapshot.facts.memories.word.as_ref().map(|it| it.time() + STORE_DELAY);
        stored_by.filter(|&time| self.now < time).map_or(Step::Done, Step::LookAgain)
    }

    pub(super) fn without_autoscaler(&self) -> Planned {
        let remembered = self.snapshot.facts.memories.ask(self.now);
        let wait = if remembered.is_some() { DEPARTURE_WAIT } else { STANDBY_WAIT };
        if let Some(later) = self.not_before(wait) {
            return Ok(later);
        }
        if self.is_unsure() {
            return Ok(Step::Unsure);
        }
        if !self.may_read() {
            let has_gone = (self.departure())
                .is_some_and(|gone| !gone.is_kedas || self.snapshot.sees_scaled_objects);
            return Ok(remembered.filter(|_| has_gone).cloned().map_or(Step::Done, Step::Report));
        }
        let Some(workload) = self.workload()? else {
            return Ok(Step::Done);
        };
        let step = match self.unfinished_fall(workload) {
            Some(fall) => self.finish_fall(workload, fall)?,
            None => self.hand_back(workload, remembered)?,
        };
        let step = if step == Step::Done { self.report(workload, remembered)? } else { step };
        Ok(if step == Step::Done { self.done_once_stored() } else { step })
    }

    /// A fall to 1 that was held for an autoscaler, if none has been seen since.
    fn unfinished_fall(&self, workload: &StoredObject) -> Option<Ask> {
        let note = workload.unanswered_note(self.now)?;
        // A repeat keeps the old note.
        let repeated = self.snapshot.facts.memories.word.as_ref().map(Word::time);
        let last_asked = repeated.map_or(note.time, |time| time.max(note.time));
        let is_unfinished = note.awaits_autoscaler
            && workload.count == Some(note.live)
            && self.departure().is_none_or(|gone| gone.time <= last_asked);
        is_unfinished.then(|| noted_ask(note, workload))
    }

    fn finish_fall(&self, workload: &StoredObject, fall: Ask) -> Planned {
        let age = self.now.duration_since(fall.time);
        if age < AUTOSCALER_WAIT {
            return Ok(Step::LookAgain(fall.time + AUTOSCALER_WAIT));
        }
        let is_sure = age <= AWAITED_WITHIN
            && workload.current_note(self.now).is_some()
            && self.departure().is_none_or(|gone| gone.time < fall.time);
        if is_sure && self.may_hand_back()? {
            return Ok(Step::HandBack(fall));
        }
        let is_news = !self.records()?.has_reported(&fall) && self.listed()?.all().is_empty();
        Ok(if is_news { Step::Report(fall) } else { Step::Done })
    }

    fn hand_back(&self, workload: &StoredObject, remembered: Option<&Ask>) -> Planned {
        let is_open = |note: &&Note| note.asked != note.live && !note.awaits_autoscaler;
        let Some(note) = workload.current_note(self.now).filter(is_open) else {
            return Ok(Step::Done);
        };
        let ask = departure::refined(noted_ask(note, workload), remembered);
        let is_owed = match self.departure() {
            Some(gone) => gone.calls_for(&ask),
            None => ask.count > ask.kept && self.now.duration_since(ask.time) <= RAISE_WITHIN,
        };
        Ok(if is_owed && self.may_hand_back()? { Step::HandBack(ask) } else { Step::Done })
    }

    fn may_hand_back(&self) -> Result<bool, Source> {
        // The hold was made under the mode of the autoscaler that has gone.
        let mode = self.departure().and_then(|gone| gone.mode);
        let mode = mode.unwrap_or(self.snapshot.facts.mode(self.settings));
        // A ScaledObject counts even before KEDA has made its HPA.
        Ok(self.may_write(mode) && self.listed_before_writing()?.all().is_empty())
    }

    fn report(&self, workload: &StoredObject, remembered: Option<&Ask>) -> Planned {
        let recorded = self.records()?;
        let note = workload.unanswered_note(self.now).filter(|note| !note.awaits_autoscaler);
        let noted = note.map(|note| Word::Held(noted_ask(note, workload)));
        // A noted ask whose note is not there was replaced, or was never stored.
        let stands = |word: &&Word| {
            word.ask().is_none_or(|ask| {
                ask.trace != Trace::Note || note.is_some_and(|note| note.asked == ask.count)
            })
        };
        let words = [&noted, &recorded.word, &self.snapshot.facts.memories.word];
        let latest = words.into_iter().flatten().filter(stands).max_by_key(|word| word.time());
        let is_stranded = |ask: &&Ask| {
            // Any other count is one that someone has chosen since. In doubt, it is reported.
            let left = self.departure().and_then(|gone| gone.counts);
            self.now.duration_since(ask.time) <= REPORT_WITHIN
                && (ask.uid.is_empty() || ask.uid == workload.uid)
                && workload.count != Some(ask.count)
                && workload
                    .count
                    .is_some_and(|it| it == ask.kept || left.is_none_or(|left| left.contains(&it)))
                && !recorded.has_reported(ask)
        };
        let Some(ask) = latest.and_then(Word::ask).filter(is_stranded) else {
            return Ok(Step::Done);
        };
        if let Some(later) = self.not_before(STANDBY_WAIT).filter(|_| remembered != Some(ask)) {
            return Ok(later);
        }
        Ok(if self.listed()?.all().is_empty() { Step::Report(ask.clone()) } else { Step::Done })
    }
}

fn noted_ask(note: &Note, workload: &StoredObject) -> Ask {
    Ask {
        time: note.time,
        count: note.asked,
        kept: note.live,
        trace: Trace::Note,
        uid: note.uid.clone(),
        user: Name::default(),
        manager: note.manager.clone(),
        origin: notes::origin(&note.manager, workload.release),
    }
}
