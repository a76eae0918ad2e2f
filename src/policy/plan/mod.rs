//! What is owed to a workload after a hold. The caller reads what a plan asks for, and plans again.

use jiff::{SignedDuration, Timestamp};

use super::asks::{Ask, ChangedCreate, Fate, Memories, REPORT_WITHIN, Recorded, Trace, Word};
use super::departure::{self, DEPARTURE_MATTERS_FOR, Departure, RAISE_WITHIN};
use super::{Facts, Settings, StoredObject, notes};
use crate::model::note::Note;
use crate::model::{AutoscalerSet, Mode, Name};

/// For an admitted write to be stored.
pub(super) const STORE_DELAY: SignedDuration = SignedDuration::from_secs(1);
/// How long an upgrade that may be turning autoscaling on has to create its autoscaler.
pub const AUTOSCALER_WAIT: SignedDuration = SignedDuration::from_secs(15);
/// Later than this, that autoscaler may have come and gone unseen.
const AWAITED_WITHIN: SignedDuration = SignedDuration::from_secs(75);
/// For a replacement to be created, or for the workload to be deleted too.
const DEPARTURE_WAIT: SignedDuration = SignedDuration::from_secs(3);
/// A guard pod that did not make the hold waits for the one that did, and for its record.
const STANDBY_WAIT: SignedDuration = SignedDuration::from_secs(10);
/// How long a count that an owner refused is not offered to it again.
pub const REFUSAL_MATTERS_FOR: SignedDuration = SignedDuration::from_hours(1);

/// What one look at a workload knows so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Snapshot {
    pub name: Name,
    pub facts: Facts,
    /// The latest, if this guard pod was there to see it.
    pub departure: Option<Departure>,
    /// No watch has failed since it last worked.
    pub is_healthy: bool,
    /// Without them, a pause of KEDA's looks like a deletion.
    pub sees_scaled_objects: bool,
    pub reach: Reach,
    pub read: Read,
}

/// What a look may do. A look that keeps failing tries once more with each lesser one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reach {
    /// All that the settings allow.
    #[default]
    Full,
    ReadOnly,
    MemoryOnly,
}

/// Each is absent until it has been read from the API server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Read {
    pub workload: Option<Found>,
    pub owner: Option<Found>,
    /// The owner has refused the live count.
    pub is_refused: bool,
    pub records: Option<Recorded>,
    pub is_guarded: bool,
    pub autoscalers: Option<AutoscalerSet>,
}

pub type Found = Option<StoredObject>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Workload,
    Owner,
    Records,
    /// A dry run, which shows that the API server calls the guard for this workload.
    Webhook,
    Autoscalers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Read(Source),
    /// Write the noted count, naming the version of the workload that was read.
    HandBack(Ask),
    BringToFreeze(i32),
    TellOwner(i32),
    Report(Ask),
    /// Remember this, and plan again.
    Remember(Memories),
    LookAgain(Timestamp),
    /// A watch is failing, so this look counts as failed.
    Unsure,
    Done,
}

/// An error is what must be read first.
type Planned = Result<Step, Source>;

pub fn plan(snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Step {
    let look = Look { snapshot, settings, now };
    let step = if snapshot.facts.autoscalers.all().is_empty() {
        look.without_autoscaler()
    } else {
        look.under_autoscaler()
    };
    let step = if step == Ok(Step::Done) { look.follow_create() } else { step };
    step.unwrap_or_else(Step::Read)
}

/// Whether a change to these autoscalers, or to their mode, may leave something owed.
pub fn may_be_owed_under(autoscalers: &AutoscalerSet, now: Timestamp) -> bool {
    autoscalers.freeze(now).is_some()
}

/// Whether an earlier hold may have left something owed, going by its autoscalers alone.
pub fn may_be_owed_after_hold(autoscalers: &AutoscalerSet, settings: &Settings) -> bool {
    autoscalers.all().is_empty()
        || settings.follow_up.as_ref().is_some_and(|it| !it.owners.is_empty())
}

struct Look<'a> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    now: Timestamp,
}

impl<'a> Look<'a> {
    fn may_read(&self) -> bool {
        self.settings.follow_up.is_some() && self.snapshot.reach != Reach::MemoryOnly
    }

    fn may_write(&self, mode: Mode) -> bool {
        self.may_read() && self.snapshot.reach == Reach::Full && mode == Mode::Enforce
    }

    fn is_unsure(&self) -> bool {
        !self.snapshot.is_healthy && self.snapshot.reach == Reach::Full
    }

    fn workload(&self) -> Result<Option<&'a StoredObject>, Source> {
        let found = self.snapshot.read.workload.as_ref().ok_or(Source::Workload)?;
        Ok(found.as_ref().filter(|workload| !workload.is_being_deleted))
    }

    fn records(&self) -> Result<&'a Recorded, Source> {
        self.snapshot.read.records.as_ref().ok_or(Source::Records)
    }

    fn listed(&self) -> Result<&'a AutoscalerSet, Source> {
        self.snapshot.read.autoscalers.as_ref().ok_or(Source::Autoscalers)
    }

    /// The list comes last, so that an autoscaler has the least time to appear before the write.
    fn listed_before_writing(&self) -> Result<&'a AutoscalerSet, Source> {
        if self.snapshot.read.is_guarded { self.listed() } else { Err(Source::Webhook) }
    }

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

    fn without_autoscaler(&self) -> Planned {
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

    fn under_autoscaler(&self) -> Planned {
        let facts = &self.snapshot.facts;
        let has_owners = may_be_owed_after_hold(&facts.autoscalers, self.settings);
        if !self.may_write(facts.mode(self.settings))
            || !(has_owners || may_be_owed_under(&facts.autoscalers, self.now))
        {
            return Ok(Step::Done);
        }
        if self.is_unsure() {
            return Ok(Step::Unsure);
        }
        let Some(workload) = self.workload()? else {
            return Ok(Step::Done);
        };
        if self.owed_under(&facts.autoscalers, workload)? == Step::Done {
            return Ok(Step::Done);
        }
        // The index may be a moment behind.
        let listed = self.listed_before_writing()?;
        if listed.mode(facts.namespace_mode, self.settings.mode) != Mode::Enforce {
            return Ok(Step::Done);
        }
        self.owed_under(listed, workload)
    }

    fn owed_under(&self, autoscalers: &AutoscalerSet, workload: &StoredObject) -> Planned {
        if let Some(freeze) = autoscalers.freeze(self.now) {
            let count = freeze.fit(workload.count.unwrap_or(0));
            let is_there = workload.count == Some(count);
            return Ok(if is_there { Step::Done } else { Step::BringToFreeze(count) });
        }
        let is_listed = |(owner, _): &&_| {
            let follow_up = self.settings.follow_up.as_ref();
            follow_up.is_some_and(|it| it.owner_kind(owner, &self.snapshot.name).is_some())
        };
        // Zero is how people switch an operator off, so it is neither written nor written over.
        let (Some((_, uid)), Some(live @ 1..), false) = (
            workload.controller.as_ref().filter(is_listed),
            workload.count,
            autoscalers.is_empty(),
        ) else {
            return Ok(Step::Done);
        };
        let owner = self.snapshot.read.owner.as_ref().ok_or(Source::Owner)?;
        let is_owed = owner.as_ref().is_some_and(|owner| {
            // The rules let the operator add this capacity.
            let is_a_rescue = autoscalers.is_blind()
                && owner.count > Some(live)
                && live < autoscalers.range().max;
            owner.uid == *uid
                && !(owner.is_being_deleted || is_a_rescue || self.snapshot.read.is_refused)
                && !owner.count.is_some_and(|count| count == 0 || count == live)
        });
        Ok(if is_owed { Step::TellOwner(live) } else { Step::Done })
    }

    /// Only a changed create that left no workload behind can have been denied for its count.
    fn follow_create(&self) -> Planned {
        let open = |create: &ChangedCreate| create.fate != Fate::Exists && self.may_read();
        let Some(create) = self.snapshot.facts.memories.recent_create(self.now).filter(open) else {
            return Ok(Step::Done);
        };
        let stored_by = create.time + STORE_DELAY;
        let fate = match self.workload()? {
            Some(_) => Fate::Exists,
            // Later on, it may have been there and been deleted since.
            None if self.now >= stored_by => return Ok(Step::Done),
            None if create.fate == Fate::Missing => return Ok(Step::LookAgain(stored_by)),
            None => Fate::Missing,
        };
        Ok(Step::Remember(Memories { word: None, create: Some(ChangedCreate { fate, ..create }) }))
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

#[cfg(test)]
mod tests;
