//! What was last asked for, by a guard pod's memory and by the records. Anything that reaches the
//! port can forge both, so they lead to reports and never to a count that is written.

use jiff::{SignedDuration, Timestamp};

use super::Reason;
use crate::model::note::{HELD, Origin};
use crate::model::{Action, Ledger, Mode, Name, Record, Via};

/// Long enough for a GitOps sync that prunes only after a rollout.
pub const REPORT_WITHIN: SignedDuration = SignedDuration::from_mins(15);
/// Tools and operators send a denied create again within this time.
const CREATE_AGAIN_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// A count that a manifest named, and that was held.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ask {
    pub time: Timestamp,
    pub count: i32,
    pub kept: i32,
    pub trace: Trace,
    /// Empty for a create.
    pub uid: Name,
    pub user: Name,
    pub manager: Name,
    pub origin: Option<Origin>,
}

/// What an ask has left on its workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trace {
    Note,
    None,
    /// It was not even a write.
    DryRun,
}

/// The latest thing that is known of what a workload's manifest wants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    Held(Ask),
    /// Since then, nothing is owed.
    Settled(Timestamp),
}

impl Word {
    pub fn time(&self) -> Timestamp {
        match self {
            Self::Held(Ask { time, .. }) | Self::Settled(time) => *time,
        }
    }

    pub fn ask(&self) -> Option<&Ask> {
        match self {
            Self::Held(ask) => Some(ask),
            Self::Settled(_) => None,
        }
    }
}

/// A create whose count was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChangedCreate {
    pub time: Timestamp,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// It may only have met `AlreadyExists`.
    Unknown,
    /// There is no workload, so a policy may have denied the changed count.
    Missing,
    Exists,
}

/// What a guard pod remembers of one workload's reviews.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Memories {
    pub word: Option<Word>,
    pub create: Option<ChangedCreate>,
}

impl Memories {
    /// Keeps the later of each.
    pub fn absorb(&mut self, news: Self) {
        let is_news = |new: &Word| self.word.as_ref().is_none_or(|old| old.time() <= new.time());
        if let Some(word) = news.word.filter(is_news) {
            self.word = Some(word);
        }
        let is_later = |new: &ChangedCreate| self.create.is_none_or(|old| old.time <= new.time);
        self.create = news.create.filter(is_later).or(self.create);
    }

    pub(super) fn ask(&self, now: Timestamp) -> Option<&Ask> {
        self.word.as_ref()?.ask().filter(|ask| now.duration_since(ask.time) <= REPORT_WITHIN)
    }

    pub(super) fn recent_create(&self, now: Timestamp) -> Option<ChangedCreate> {
        self.create.filter(|create| now.duration_since(create.time) <= CREATE_AGAIN_WITHIN)
    }
}

/// What a workload's ReplicaAudit says, which both guard pods write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Recorded {
    pub word: Option<Word>,
    /// When a stranded count was last reported, and which.
    pub report: Option<(Timestamp, i32)>,
}

impl Recorded {
    pub fn of(ledger: &Ledger) -> Self {
        let word = |record: &Record| ask_in(record).map_or(Word::Settled(record.time), Word::Held);
        let report = words(ledger).find(|record| record.action == Action::Stranded);
        Self {
            word: words(ledger).find(|record| record.action != Action::Stranded).map(word),
            report: report.and_then(|record| Some((record.time, record.asked?))),
        }
    }

    pub(super) fn has_reported(&self, ask: &Ask) -> bool {
        self.report.is_some_and(|(time, count)| time >= ask.time && count == ask.count)
    }

    /// Whether a guard pod that has just started should look at the workload.
    pub fn is_open(&self, now: Timestamp) -> bool {
        // An operator that is stuck waits up to 17 minutes before it tries again.
        const WITHIN: SignedDuration = SignedDuration::from_mins(20);
        self.word.as_ref().is_some_and(|word| now.duration_since(word.time()) <= WITHIN)
    }
}

/// The record of the held ask that is still open, reported or not.
pub fn latest(ledger: &Ledger) -> Option<&Record> {
    words(ledger).next().filter(|record| ask_in(record).is_some())
}

/// The records that say what a manifest wants or what became of that, newest first.
fn words(ledger: &Ledger) -> impl Iterator<Item = &Record> {
    ledger.history.iter().map(|run| &*run.record).filter(|record| match record.action {
        Action::Applied => record.reason != Reason::Frozen.as_str(),
        Action::Refused => false,
        _ => matches!(record.write, Via::Workload | Via::Create),
    })
}

fn ask_in(record: &Record) -> Option<Ask> {
    let is_held = matches!(record.action, Action::Held | Action::Stranded)
        && record.mode == Mode::Enforce
        && record.reason != Reason::CountDropped.as_str()
        && !record.hpas.is_empty();
    let is_noted = record.patch.iter().any(|operation| {
        matches!(operation, json_patch::PatchOperation::Add(add)
            if add.path.back().is_some_and(|key| key.decoded() == HELD))
    });
    Some(Ask {
        time: record.time,
        count: record.asked.filter(|_| is_held)?,
        kept: record.result?,
        trace: if is_noted { Trace::Note } else { Trace::None },
        uid: record.uid.as_str().into(),
        user: record.user.as_str().into(),
        manager: record.field_manager.as_str().into(),
        origin: None,
    })
}
