//! What the guard owes a workload. The caller reads what a plan asks for, and plans again.

mod stopped;
mod stranded;

use jiff::Timestamp;

use super::departure::Departure;
use super::history::{Ask, ChangedCreate, CreateResult, History, News};
use super::stop::{EndedStop, StopRecords};
use super::{Facts, Settings, StoredObject};
use crate::model::windows::{RAISE_WITHIN, STORE_DELAY};
use crate::model::{AutoscalerSet, Mode, Name};

/// What one reconcile of a workload knows so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Snapshot {
    pub name: Name,
    pub facts: Facts,
    /// The latest that this guard pod was there to see.
    pub departure: Option<Departure>,
    /// No watch has failed since it last worked.
    pub is_healthy: bool,
    pub access: Access,
    pub read: Read,
}

/// What a reconcile may do. One that keeps failing tries once more with each lesser access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Access {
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
    pub records: Option<History>,
    /// Read with the records.
    pub stops: Option<StopRecords>,
    pub is_guarded: bool,
    /// The count that was tried, and what came of it.
    pub trial: Option<(i32, Trial)>,
    pub autoscalers: Option<AutoscalerSet>,
}

pub type Found = Option<StoredObject>;

/// What the cluster's policies and webhooks make of a count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trial {
    Gives(i32),
    /// In the policy's own words.
    Denied(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Workload,
    Owner,
    Records,
    /// A dry run, which shows that the API server calls the guard for this workload.
    Webhook,
    /// A dry run of this count on the workload itself. Most policies do not watch `/scale`.
    Trial(i32),
    Autoscalers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Read(Source),
    /// Write the noted count as its trial gave it, naming the version that was read.
    HandBack {
        ask: Ask,
        count: i32,
    },
    /// Write as much of a noted raise as the autoscaler's new minimum calls for.
    RaiseToMinimum(i32),
    BringToFreeze(i32),
    /// Start a workload whose stop has run out.
    Start {
        stop: EndedStop,
        count: i32,
    },
    /// Say that it is still at 0, and with what count to start it.
    ReportStopped {
        stop: EndedStop,
        count: i32,
    },
    TellOwner(i32),
    Report {
        ask: Ask,
        denial: Option<String>,
    },
    /// Remember this, and plan again.
    Remember(News),
    Requeue(Timestamp),
    /// A watch is failing, so this reconcile counts as failed.
    Unsure,
    Done,
}

/// An error is what must be read first.
type Planned = Result<Step, Source>;

pub fn plan(snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Step {
    let planner = Planner { snapshot, settings, now };
    let step = if snapshot.facts.autoscalers.all().is_empty() {
        planner.without_autoscaler()
    } else if let Some(stop) = EndedStop::open(&snapshot.facts, now) {
        planner.after_stop(stop)
    } else {
        planner.under_autoscaler()
    };
    let step = if step == Ok(Step::Done) { planner.follow_create() } else { step };
    step.unwrap_or_else(Step::Read)
}

/// Whether a change to these autoscalers, or to their mode, may leave something owed.
pub fn may_be_owed_under(facts: &Facts, now: Timestamp) -> bool {
    facts.autoscalers.freeze(now).is_some()
        || EndedStop::open(facts, now).is_some()
        || raise_below(&facts.autoscalers, facts, now).is_some()
}

/// A raise that was held just before the minimum rose. Helm sends a Deployment before its HPA.
fn raise_below(autoscalers: &AutoscalerSet, facts: &Facts, now: Timestamp) -> Option<Ask> {
    facts.remembered_ask(now).filter(|ask| {
        (1..autoscalers.range().min.min(ask.count)).contains(&ask.kept)
            && now.duration_since(ask.time) <= RAISE_WITHIN
            && !autoscalers.is_paused()
    })
}

/// Whether an earlier hold may have left something owed, going by its autoscalers alone.
pub fn may_be_owed_after_hold(autoscalers: &AutoscalerSet, settings: &Settings) -> bool {
    autoscalers.all().is_empty()
        || settings.follow_up.as_ref().is_some_and(|it| !it.owners.is_empty())
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    now: Timestamp,
}

impl<'a> Planner<'a> {
    fn may_read(&self) -> bool {
        self.settings.follow_up.is_some() && self.snapshot.access != Access::MemoryOnly
    }

    fn may_write(&self, mode: Mode) -> bool {
        self.may_read() && self.snapshot.access == Access::Full && mode == Mode::Enforce
    }

    fn is_unsure(&self) -> bool {
        !self.snapshot.is_healthy && self.snapshot.access == Access::Full
    }

    fn workload(&self) -> Result<Option<&'a StoredObject>, Source> {
        let found = self.snapshot.read.workload.as_ref().ok_or(Source::Workload)?;
        Ok(found.as_ref().filter(|workload| !workload.is_being_deleted))
    }

    fn records(&self) -> Result<&'a History, Source> {
        self.snapshot.read.records.as_ref().ok_or(Source::Records)
    }

    fn listed(&self) -> Result<&'a AutoscalerSet, Source> {
        self.snapshot.read.autoscalers.as_ref().ok_or(Source::Autoscalers)
    }

    fn trial(&self, count: i32) -> Result<&'a Trial, Source> {
        let tried = self.snapshot.read.trial.as_ref().filter(|(tried, _)| *tried == count);
        tried.map(|(_, trial)| trial).ok_or(Source::Trial(count))
    }

    /// What was read may not yet show a write that has just been answered.
    fn not_before_stored(&self) -> Option<Step> {
        let answered = self.snapshot.facts.memories.history.events().first();
        let stored_by = answered.map(|event| event.time() + STORE_DELAY);
        stored_by.filter(|&time| self.now < time).map(Step::Requeue)
    }

    /// The list comes last, so that an autoscaler has the least time to appear before the write.
    fn listed_before_writing(&self) -> Result<&'a AutoscalerSet, Source> {
        if self.snapshot.read.is_guarded { self.listed() } else { Err(Source::Webhook) }
    }

    fn under_autoscaler(&self) -> Planned {
        let facts = &self.snapshot.facts;
        let has_owners = may_be_owed_after_hold(&facts.autoscalers, self.settings);
        if !self.may_write(facts.mode(self.settings))
            || !(has_owners || may_be_owed_under(facts, self.now))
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
            let awaits_note = raise_below(&facts.autoscalers, facts, self.now).is_some();
            return Ok(self.not_before_stored().filter(|_| awaits_note).unwrap_or(Step::Done));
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
        if let Some(ask) = raise_below(autoscalers, &self.snapshot.facts, self.now)
            && workload
                .current_note(self.now)
                .is_some_and(|it| (it.asked, it.live) == (ask.count, ask.kept))
        {
            let count = ask.count.min(autoscalers.range().min);
            let is_allowed = *self.trial(count)? == Trial::Gives(count);
            return Ok(if is_allowed { Step::RaiseToMinimum(count) } else { Step::Done });
        }
        let is_listed = self.settings.owner_kind(workload, &self.snapshot.name).is_some();
        // Zero is how people switch an operator off, so it is neither written nor written over.
        let (Some((_, uid)), Some(live @ 1..), false) = (
            workload.controller.as_ref().filter(|_| is_listed),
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
        let open =
            |create: &ChangedCreate| create.result != CreateResult::Exists && self.may_read();
        let Some(create) = self.snapshot.facts.memories.recent_create(self.now).filter(open) else {
            return Ok(Step::Done);
        };
        let stored_by = create.time + STORE_DELAY;
        let result = match self.workload()? {
            Some(_) => CreateResult::Exists,
            // Later on, it may have been there and been deleted since.
            None if self.now >= stored_by => return Ok(Step::Done),
            None if create.result == CreateResult::Missing => return Ok(Step::Requeue(stored_by)),
            None => CreateResult::Missing,
        };
        let create = Some(ChangedCreate { result, ..create });
        Ok(Step::Remember(News { create, ..News::default() }))
    }
}
