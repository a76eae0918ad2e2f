//! What is owed to a workload after a hold. The caller reads what a plan asks for, and plans again.

mod stranded;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};

pub use self::stranded::AUTOSCALER_WAIT;
use super::asks::{Ask, ChangedCreate, Fate, Memories, Recorded};
use super::departure::Departure;
use super::{Facts, Settings, StoredObject};
use crate::model::{AutoscalerSet, Mode, Name};

/// For an admitted write to be stored.
pub(super) const STORE_DELAY: SignedDuration = SignedDuration::from_secs(1);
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
