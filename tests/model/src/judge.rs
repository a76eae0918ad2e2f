//! The five invariants of docs/rules.md and their named exceptions, judged by what really happened
//! and not by what a guard pod knew.

use strum::IntoStaticStr;

use crate::model::{Autoscaler, AutoscalerSet, Mode, Via};
use crate::policy::asks::Word;
use crate::policy::{Outcome, Verdict, Write};
use crate::world::{Autoscalers, set_of};

/// "Soon after a hold", in seconds. It leaves a guard pod time to hear of it.
const SOON: i64 = 600;

#[derive(Clone, Copy, Debug, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Fact {
    // The breach of each invariant, in their order.
    WriteFailed,
    WroteUnaskedCount,
    WroteUnderAutoscaler,
    WithheldCapacity,
    StrandedSilently,
    // What would have been a breach, but for this exception.
    TracelessAsk,
    MissedAsk,
    LateAutoscaler,
    LaggingView,
    AtMaximum,
    LostWitness,
    // What the guard is for.
    HandedBack,
    Lowered,
    Reported,
    BroughtToFreeze,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts(u16);

impl Facts {
    pub fn has(self, fact: Fact) -> bool {
        self.0 >> fact as u16 & 1 == 1
    }
}

/// A deploy, or a person's scale write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of an ask")]
pub struct Sent {
    pub asked: i32,
    pub is_named: bool,
    pub was_held: bool,
    /// It was held in case it brings an autoscaler.
    pub awaits_autoscaler: bool,
    /// It sent no request.
    pub is_traceless: bool,
    /// No guard pod answered, and it changed neither the spec nor who applies the count.
    pub is_missed: bool,
}

impl Sent {
    pub fn plain(asked: i32) -> Self {
        Self { asked, is_named: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Judge {
    facts: Facts,
    last: Sent,
    asked_at: i64,
    /// The last ask was held, and the last autoscaler has gone soon after.
    is_stranded: bool,
    is_reported: bool,
    has_lost_witness: bool,
}

fn each(autoscalers: &Autoscalers) -> impl Iterator<Item = &Autoscaler> {
    autoscalers.iter().flatten().map(|it| &**it)
}

impl Judge {
    pub fn note_if(&mut self, is_so: bool, fact: Fact) {
        self.facts.0 |= u16::from(is_so) << fact as u16;
    }

    /// Notes the first exception that applies, or else the breach.
    fn breach_unless(&mut self, exceptions: &[(bool, Fact)], breach: Fact) {
        let exception = exceptions.iter().find(|(applies, _)| *applies);
        self.note_if(true, exception.map_or(breach, |(_, exception)| *exception));
    }

    pub fn asked(&mut self, sent: Sent, autoscalers: &Autoscalers, clock: i64) {
        *self = Self { facts: self.facts, last: sent, asked_at: clock, ..Self::default() };
        self.autoscalers_are(autoscalers, clock);
    }

    pub fn autoscalers_are(&mut self, autoscalers: &Autoscalers, clock: i64) {
        // With an autoscaler, that fall was a dropped count, or would not have lasted.
        self.last.was_held &= !(self.last.awaits_autoscaler && each(autoscalers).next().is_some());
        let is_open = self.last.was_held && self.last.is_named && clock - self.asked_at <= SOON;
        self.is_stranded = is_open && each(autoscalers).next().is_none();
    }

    pub fn answered(
        &mut self,
        write: &Write,
        Outcome { decision, .. }: &Outcome,
        view: &AutoscalerSet,
        autoscalers: &Autoscalers,
    ) {
        let lagging = (*view != set_of(autoscalers), Fact::LaggingView);
        let is_frozen = each(autoscalers).any(|it| it.overrides.freeze.is_some());
        let may_refuse = write.via == Via::Scale && (is_frozen || each(autoscalers).count() > 1);
        if decision.verdict == Verdict::Refuse && decision.mode == Mode::Enforce && !may_refuse {
            self.breach_unless(&[lagging], Fact::WriteFailed);
        }
        let (Some(asked), Some(live), Some(kept)) =
            (write.asked, write.live, decision.kept_count())
        else {
            return;
        };
        let can_add = |it: &Autoscaler| !it.blind && (live > 0 || it.keda || it.holds_zero);
        let is_minded = is_frozen || each(autoscalers).any(|it| it.paused || can_add(it));
        if asked > live && asked > kept && !is_minded {
            let is_at_maximum =
                each(autoscalers).map(|it| it.max).max().is_some_and(|it| kept >= it);
            self.breach_unless(
                &[lagging, (is_at_maximum, Fact::AtMaximum)],
                Fact::WithheldCapacity,
            );
        }
    }

    pub fn handed_back(&mut self, count: i32, autoscalers: &Autoscalers, is_late: bool) {
        self.note_if(true, Fact::HandedBack);
        if count != self.last.asked {
            let Sent { is_traceless, is_missed, .. } = self.last;
            let exceptions = [(is_traceless, Fact::TracelessAsk), (is_missed, Fact::MissedAsk)];
            self.breach_unless(&exceptions, Fact::WroteUnaskedCount);
        }
        if each(autoscalers).next().is_some() {
            self.breach_unless(&[(is_late, Fact::LateAutoscaler)], Fact::WroteUnderAutoscaler);
        }
        self.last.was_held &= count != self.last.asked;
    }

    pub fn brought_to_freeze(&mut self, count: i32, autoscalers: &Autoscalers, is_late: bool) {
        self.note_if(true, Fact::BroughtToFreeze);
        // Whoever froze it has chosen another count since the hold.
        self.last.was_held = false;
        let mut freezes = each(autoscalers).filter_map(|it| it.overrides.freeze.as_ref());
        if !freezes.any(|freeze| freeze.replicas == count) {
            self.breach_unless(&[(is_late, Fact::LateAutoscaler)], Fact::WroteUnaskedCount);
        }
    }

    pub fn reported(&mut self, count: i32) {
        self.note_if(true, Fact::Reported);
        self.is_reported |= count == self.last.asked;
    }

    pub fn witness_died(&mut self, unrecorded: Option<&Word>) {
        let is_last = |ask: &crate::policy::asks::Ask| ask.count == self.last.asked;
        self.has_lost_witness |= unrecorded.and_then(Word::ask).is_some_and(is_last)
            || (self.last.awaits_autoscaler && unrecorded.is_some());
    }

    pub fn in_the_end(mut self, count: i32) -> Facts {
        let is_owed = self.is_stranded && self.last.was_held && count != self.last.asked;
        if is_owed && !self.is_reported {
            self.breach_unless(
                &[(self.has_lost_witness, Fact::LostWitness)],
                Fact::StrandedSilently,
            );
        }
        self.facts
    }
}
