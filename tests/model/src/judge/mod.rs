//! The invariants of docs/rules.md and their named exceptions, judged by what really happened and
//! not by what a guard pod knew.

mod freezes;

use strum::IntoStaticStr;

use self::freezes::{Stops, freeze_and_floor};
use crate::model::{Autoscaler, Mode, Via};
use crate::policy::{Outcome, Verdict, Write};
use crate::world::{Autoscalers, SECOND};

/// "Soon after a hold". It leaves a guard pod time to hear of it.
const SOON: i64 = 600 * SECOND;
const TO_RAISE: i64 = 300 * SECOND;
const TO_LOWER: i64 = 10 * SECOND;

#[derive(Clone, Copy, Debug, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Fact {
    // The breach of each invariant, in their order.
    WriteFailed,
    WroteUnaskedCount,
    WroteUnderAutoscaler,
    WithheldCapacity,
    StrandedSilently,
    LetCountMove,
    LeftTrace,
    // The breach of what the manual promises of follow-ups and modes.
    ActedOutsideEnforce,
    GotRoundPolicy,
    LoweredUnasked,
    KeptWhatWasOwed,
    LeftFreeze,
    LeftStopped,
    StartedAgain,
    // What would have been a breach, but for this exception.
    TracelessAsk,
    MissedAsk,
    LateAutoscaler,
    LaggingView,
    AtMaximum,
    LostWitness,
    UnseenRun,
    // What the guard is for.
    HandedBack,
    Lowered,
    FinishedFall,
    RaisedToMinimum,
    Reported,
    BroughtToFreeze,
    Started,
    ReportedStop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts(u32);

impl Facts {
    pub fn has(self, fact: Fact) -> bool {
        self.0 >> fact as u32 & 1 == 1
    }
}

/// A deploy, or a person's scale write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of an ask")]
pub struct Sent {
    pub asked: i32,
    /// The count that it left.
    pub result: i32,
    pub is_named: bool,
    pub has_note: bool,
    /// Its writer also deployed the first autoscaler.
    pub is_by_release: bool,
    /// It was held in case it brings an autoscaler.
    pub awaits_autoscaler: bool,
    /// It stored nothing, and could not have.
    pub is_traceless: bool,
    /// No guard pod answered, and it changed neither the spec nor who applies the count.
    pub is_missed: bool,
}

impl Sent {
    pub fn plain(asked: i32, result: i32) -> Self {
        Self { asked, result, is_named: true, ..Self::default() }
    }
}

/// The last autoscaler's going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Going {
    pub clock: i64,
    pub mode: Option<Mode>,
    /// It was the release's, and was deleted rather than aimed elsewhere.
    pub ends_release: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts since the last ask")]
pub struct Judge {
    facts: Facts,
    going: Option<Going>,
    stops: Stops,
    last: Sent,
    asked_at: i64,
    /// The last ask was held, and nobody has chosen another count since.
    is_open: bool,
    /// The last ask was held, and the last autoscaler has gone soon after.
    is_stranded: bool,
    /// An autoscaler has had the count since the last ask, or a guard pod still saw one.
    is_autoscalers: bool,
    /// Something has happened since that may leave the guard in doubt.
    is_disturbed: bool,
    is_reported: bool,
    has_lost_record: bool,
    has_found_note: bool,
}

fn each(autoscalers: &Autoscalers) -> impl Iterator<Item = &Autoscaler> + Clone {
    autoscalers.iter().flatten().map(|it| &**it)
}

fn is_enforced(autoscalers: &Autoscalers) -> bool {
    each(autoscalers).all(|it| it.overrides.mode.is_none())
}

impl Judge {
    pub fn note_if(&mut self, is_so: bool, fact: Fact) {
        self.facts.0 |= u32::from(is_so) << fact as u32;
    }

    /// Notes the first exception that applies, or else the breach.
    fn breach_unless(&mut self, exceptions: &[(bool, Fact)], breach: Fact) {
        let exception = exceptions.iter().find(|(applies, _)| *applies);
        self.note_if(true, exception.map_or(breach, |(_, exception)| *exception));
    }

    pub fn asked(&mut self, sent: Sent, autoscalers: &Autoscalers, has_fault: bool, clock: i64) {
        let is_open = sent.asked != sent.result && (sent.is_named || sent.awaits_autoscaler);
        *self = Self {
            facts: self.facts,
            going: self.going,
            stops: self.stops,
            last: sent,
            asked_at: clock,
            is_open,
            is_autoscalers: sent.asked != sent.result && !sent.awaits_autoscaler,
            is_disturbed: has_fault,
            ..Self::default()
        };
        self.autoscalers_are(autoscalers, None, clock);
    }

    /// No guard pod saw a write that named no count, but may have given up its ownership.
    pub fn missed_a_drop(&mut self) {
        self.last.is_missed = true;
        self.disturb();
    }

    pub fn disturb(&mut self) {
        self.is_disturbed = true;
    }

    pub fn autoscalers_are(&mut self, autoscalers: &Autoscalers, going: Option<Going>, clock: i64) {
        let has_one = each(autoscalers).next().is_some();
        self.going = going.or(self.going);
        self.is_autoscalers |= has_one;
        // With an autoscaler, that fall was a dropped count, or would not have lasted.
        self.is_open &= !(self.last.awaits_autoscaler && has_one);
        self.is_stranded = self.is_open && !has_one && clock - self.asked_at <= SOON;
    }

    /// `is_lagging` if the guard pod's view of the autoscalers is not the true one.
    pub fn answered(
        &mut self,
        write: &Write,
        Outcome { decision, .. }: &Outcome,
        is_lagging: bool,
        autoscalers: &Autoscalers,
        clock: i64,
    ) {
        let (Some(asked), Some(live)) = (write.asked, write.live) else { return };
        let is_refused = decision.verdict == Verdict::Refuse && decision.mode == Mode::Enforce;
        let result = if is_refused { live } else { decision.kept_count().unwrap_or(asked) };
        let (all, (frozen, floor)) = (each(autoscalers), freeze_and_floor(autoscalers, clock));
        let (min, max) = (all.clone().map(|it| it.min).max(), all.clone().map(|it| it.max).max());
        let mut check = |is_breach: bool, breach| {
            if is_breach {
                self.breach_unless(&[(is_lagging, Fact::LaggingView)], breach);
            }
        };
        if !is_enforced(autoscalers) {
            return check(result != asked, Fact::ActedOutsideEnforce);
        }

        // Above a smaller HPA's maximum, the rest of the rules may give less than the floor.
        let is_ruled_out = frozen.is_some_and(|it| it != asked) || floor > max.min(Some(asked));
        let may_compete = all.clone().count() > 1 && asked < live;
        let may_refuse = write.via == Via::Scale && (is_ruled_out || may_compete);
        check(is_refused && !may_refuse, Fact::WriteFailed);

        let is_working = |it: &Autoscaler| !it.blind && (live > 0 || it.keda || it.holds_zero);
        let is_paused = all.clone().any(|it| it.paused);
        if write.via == Via::Workload && min.is_some() && asked != live {
            let may_stop = asked == 0 && min > Some(0) && !all.clone().any(|it| it.keda);
            let must_stay = (is_paused || (all.clone().all(is_working) && !may_stop))
                && (min..=max).contains(&Some(live))
                && floor <= Some(live);
            let is_wrong = frozen.map_or(must_stay && result != live, |it| result != it);
            check(is_wrong || floor > Some(result), Fact::LetCountMove);
        }

        let is_minded = write.via == Via::Workload && (is_paused || all.clone().any(is_working));
        if asked > live && asked > result && frozen.is_none() && !is_minded {
            let is_at_maximum = max.is_some_and(|max| result >= max);
            self.breach_unless(
                &[(is_lagging, Fact::LaggingView), (is_at_maximum, Fact::AtMaximum)],
                Fact::WithheldCapacity,
            );
        }
    }

    fn wrote_for_ask(&mut self, is_asked: bool) {
        if !is_asked {
            let Sent { is_traceless, is_missed, .. } = self.last;
            let exceptions = [(is_traceless, Fact::TracelessAsk), (is_missed, Fact::MissedAsk)];
            self.breach_unless(&exceptions, Fact::WroteUnaskedCount);
            self.is_autoscalers = true;
        }
    }

    /// `seen` is what the guard pod saw of the last autoscaler's going.
    pub fn handed_back(
        &mut self,
        (live, count): (i32, i32),
        seen: Option<Going>,
        autoscalers: &Autoscalers,
        is_late: bool,
    ) {
        self.note_if(true, Fact::HandedBack);
        let is_asked = count == self.last.asked;
        self.wrote_for_ask(is_asked);
        self.is_open &= !is_asked;
        if each(autoscalers).next().is_some() {
            return self
                .breach_unless(&[(is_late, Fact::LateAutoscaler)], Fact::WroteUnderAutoscaler);
        }
        if self.last.awaits_autoscaler {
            return self.note_if(true, Fact::FinishedFall);
        }
        let Some(going) = self.going.filter(|_| is_asked) else { return };
        let is_lagging = (seen != Some(going), Fact::LaggingView);
        if going.mode.is_some() {
            self.breach_unless(&[is_lagging], Fact::ActedOutsideEnforce);
        }
        self.note_if(count < live, Fact::Lowered);
        let is_same_deploy = (going.clock - self.asked_at).abs() <= TO_LOWER
            && (going.ends_release || !self.last.is_by_release);
        if count < live && !is_same_deploy {
            self.breach_unless(
                &[(seen.is_some() && is_lagging.0, is_lagging.1)],
                Fact::LoweredUnasked,
            );
        }
    }

    pub fn raised_to_minimum(&mut self, count: i32, autoscalers: &Autoscalers, is_late: bool) {
        self.note_if(true, Fact::RaisedToMinimum);
        self.wrote_for_ask(count <= self.last.asked);
        self.disturb();
        if !is_enforced(autoscalers) || !each(autoscalers).any(|it| it.min >= count) {
            self.breach_unless(&[(is_late, Fact::LateAutoscaler)], Fact::WroteUnderAutoscaler);
        }
    }

    pub fn reported(&mut self, count: i32) {
        self.note_if(true, Fact::Reported);
        self.is_reported |= count == self.last.asked;
    }

    /// A guard pod has died, and had these counts in its memory but not yet in a record.
    pub fn lost_records_of(&mut self, mut counts: impl Iterator<Item = i32>) {
        self.has_lost_record |= counts.any(|count| count == self.last.asked);
        // It may have been the one that found the note, and have been waiting to act on it.
        self.has_found_note = false;
    }

    /// A guard pod has read the workload, with the note of the last ask if that left one.
    pub fn read_workload(&mut self) {
        self.has_found_note |= self.is_stranded && self.last.has_note;
    }

    /// Whether the last ask must land, so that a report is not enough.
    fn must_land(&self) -> bool {
        let Sent { asked, result, has_note, is_by_release, awaits_autoscaler, .. } = self.last;
        let calls_for_it = |going: Going| match going.clock - self.asked_at {
            apart if asked > result => apart <= TO_RAISE,
            apart => apart <= TO_LOWER && is_by_release && going.ends_release,
        };
        has_note
            && !self.is_disturbed
            && (awaits_autoscaler || self.going.is_some_and(calls_for_it))
    }

    pub fn in_the_end(mut self, count: i32, autoscalers: &Autoscalers) -> Facts {
        if count == self.last.asked || each(autoscalers).next().is_some() {
            return self.facts;
        }
        let is_owed = self.is_stranded && self.is_open;
        let is_lost = (self.has_lost_record && !self.has_found_note, Fact::LostWitness);
        if is_owed && !self.is_reported {
            self.breach_unless(&[is_lost], Fact::StrandedSilently);
        }
        self.note_if(is_owed && self.must_land(), Fact::KeptWhatWasOwed);
        // With no guard, the count would be the last that was asked for.
        if !(self.is_autoscalers || (self.is_disturbed && self.is_reported)) {
            self.breach_unless(&[is_lost], Fact::LeftTrace);
        }
        self.facts
    }
}
