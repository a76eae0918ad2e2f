//! What was asked of a workload, as a guard pod remembers it and as its ReplicaAudit has it.
//!
//! Both come from reviews, and a policy may yet deny a write after its review. So they say when a
//! count was asked for and what to report, but never what to write.

use jiff::Timestamp;

use super::Reason;
use super::stop::{STILL_STOPPED, STOP_ENDED};
use crate::model::note::{Fingerprint, HELD};
use crate::model::windows::{CREATE_AGAIN_WITHIN, RECOVER_WITHIN};
use crate::model::{Action, Ledger, Mode, Name, Record, Via};

/// The reason of a write of the guard's own that may have landed only part of an ask.
pub const NEW_MINIMUM: &str = "new-minimum";
/// The reason of a report whose count a policy does not allow.
pub const POLICY_DENIED: &str = "policy-denied";

/// Enough to see past a few writes that were denied.
const MAX_EVENTS: usize = 4;

/// A count that was asked for and held.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ask {
    pub time: Timestamp,
    pub count: i32,
    pub kept: i32,
    pub evidence: Evidence,
    /// It is a fall to 1 that was held in case an autoscaler comes.
    pub awaits_autoscaler: bool,
    /// Empty for a create.
    pub uid: Name,
    pub user: Name,
    pub manager: Name,
    pub release: Option<Fingerprint>,
}

/// What an ask leaves on its workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Evidence {
    Note,
    /// It leaves no note, and ends any that there was.
    #[default]
    NoNote,
    /// It can neither leave a note nor end one.
    ScaleWrite,
    /// It was not even a write.
    DryRun,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Held(Ask),
    /// A workload write got what it asked for, and moved the count to `to` if it moved it.
    Passed {
        time: Timestamp,
        to: Option<i32>,
    },
    /// The guard has done what was owed.
    Finished(Timestamp),
    Reported {
        time: Timestamp,
        count: i32,
    },
}

impl Event {
    pub fn time(&self) -> Timestamp {
        match self {
            Self::Held(Ask { time, .. })
            | Self::Passed { time, .. }
            | Self::Finished(time)
            | Self::Reported { time, .. } => *time,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held(one), Self::Held(other)) => {
                (one.count, one.evidence, &one.manager)
                    == (other.count, other.evidence, &other.manager)
            }
            (Self::Passed { to, .. }, Self::Passed { to: other, .. }) => to == other,
            _ => false,
        }
    }

    /// Nothing if the record has no bearing on what is owed.
    fn of(record: &Record) -> Option<Self> {
        let (time, reason) = (record.time, record.reason.as_str());
        match (record.action, record.write) {
            _ if [STOP_ENDED, STILL_STOPPED].contains(&reason) => None,
            (Action::Stranded, _) => Some(Self::Reported { time, count: record.asked? }),
            (Action::Applied, _) => (![NEW_MINIMUM, Reason::Frozen.as_str()].contains(&reason))
                .then_some(Self::Finished(time)),
            (Action::Held, Via::Scale) => ask_in(record).map(Self::Held),
            (Action::Held | Action::Passed, Via::Workload | Via::Create) => {
                let to = record.result.filter(|_| record.live != record.result);
                Some(ask_in(record).map_or(Self::Passed { time, to }, Self::Held))
            }
            _ => None,
        }
    }
}

fn ask_in(record: &Record) -> Option<Ask> {
    let is_noted = record.patch.iter().any(|operation| {
        matches!(operation, json_patch::PatchOperation::Add(add)
            if add.path.back().is_some_and(|key| key.decoded() == HELD))
    });
    let (evidence, unasked) = match record.write {
        // At a floor, most of these are the autoscaler's own.
        Via::Scale => (Evidence::ScaleWrite, Reason::Frozen),
        _ if is_noted => (Evidence::Note, Reason::CountDropped),
        _ => (Evidence::NoNote, Reason::CountDropped),
    };
    let awaits_autoscaler = record.hpas.is_empty();
    let is_owed = if awaits_autoscaler { is_noted } else { record.reason != unasked.as_str() };
    (record.action == Action::Held && record.mode == Mode::Enforce && is_owed).then_some(Ask {
        time: record.time,
        count: record.asked.or(awaits_autoscaler.then_some(1))?,
        kept: record.result?,
        evidence,
        awaits_autoscaler,
        uid: record.uid.as_str().into(),
        user: record.user.as_str().into(),
        manager: record.field_manager.as_str().into(),
        release: None,
    })
}

/// The latest events of one workload, newest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History(Vec<Event>);

impl History {
    pub fn of(ledger: &Ledger) -> Self {
        Self(ledger.history.iter().filter_map(|run| Event::of(&run.record)).collect())
    }

    /// A repeat takes the place of its like, so that a writer that keeps trying buries no other.
    pub fn add(&mut self, event: Event) {
        self.0.retain(|known| !known.is_like(&event));
        self.0.insert(self.0.partition_point(|known| known.time() > event.time()), event);
        self.0.truncate(MAX_EVENTS);
    }

    pub fn events(&self) -> &[Event] {
        &self.0
    }

    /// Whether a guard pod that has just started should reconcile the workload.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.0.first().is_some_and(|event| now.duration_since(event.time()) <= RECOVER_WITHIN)
    }
}

/// The latest record, if it is of a hold under an autoscaler or of the report of a hold.
pub fn open_hold(ledger: &Ledger) -> Option<&Record> {
    let mut events =
        ledger.history.iter().filter_map(|run| Some((&*run.record, Event::of(&run.record)?)));
    match events.next()? {
        (record, Event::Held(Ask { awaits_autoscaler: false, .. }) | Event::Reported { .. }) => {
            Some(record)
        }
        _ => None,
    }
}

/// A create whose count was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChangedCreate {
    pub time: Timestamp,
    pub result: CreateResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CreateResult {
    /// It may only have met `AlreadyExists`.
    Unknown,
    /// There is no workload, so a policy may have denied the changed count.
    Missing,
    Exists,
}

/// How many times in quick succession the note has been rewritten, and when last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rewrites {
    pub time: Timestamp,
    pub count: u8,
}

/// A look at a workload that is still at 0 after its freeze has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeenStopped {
    pub time: Timestamp,
    pub generation: i64,
    /// It has changed twice since an earlier look, as by a start and a stop.
    pub may_have_run: bool,
}

/// What a guard pod remembers of one workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memories {
    pub history: History,
    pub create: Option<ChangedCreate>,
    pub rewrites: Option<Rewrites>,
    /// The end of a freeze at 0 after which nothing more is owed.
    pub settled_stop: Option<Timestamp>,
    pub stopped: Option<SeenStopped>,
}

/// What one review or one follow-up adds to the memories.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct News {
    pub event: Option<Event>,
    pub create: Option<ChangedCreate>,
    pub rewrites: Option<Rewrites>,
    pub settled_stop: Option<Timestamp>,
    pub stopped: Option<SeenStopped>,
}

impl From<Event> for News {
    fn from(event: Event) -> Self {
        Self { event: Some(event), ..Self::default() }
    }
}

impl Memories {
    pub fn absorb(&mut self, news: News) {
        if let Some(event) = news.event {
            self.history.add(event);
        }
        // What a follow-up found out about one create must not replace a later one.
        let is_later = |new: &ChangedCreate| self.create.is_none_or(|old| old.time <= new.time);
        self.create = news.create.filter(is_later).or(self.create);
        self.rewrites = news.rewrites.or(self.rewrites);
        self.settled_stop = news.settled_stop.or(self.settled_stop);
        self.stopped = news.stopped.or(self.stopped);
    }

    pub(super) fn recent_create(&self, now: Timestamp) -> Option<ChangedCreate> {
        self.create.filter(|create| now.duration_since(create.time) <= CREATE_AGAIN_WITHIN)
    }
}
