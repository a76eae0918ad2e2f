//! What the manual promises of freezes: that they are kept true, and that a timed stop ends once.

use super::{Fact, Judge, each, is_enforced};
use crate::model::annotations::Freeze;
use crate::world::{Autoscalers, SECOND};

const TO_START: i64 = 300 * SECOND;

/// The last time of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stops {
    /// A write that found the workload running.
    ran: Option<i64>,
    fault: Option<i64>,
    report: Option<i64>,
}

fn end_of(freeze: &Freeze) -> Option<i64> {
    freeze.until.map(jiff::Timestamp::as_millisecond)
}

/// The oldest autoscaler's is the one that counts.
fn oldest(autoscalers: &Autoscalers, is_wanted: impl Fn(&Freeze) -> bool) -> Option<&Freeze> {
    let frozen = each(autoscalers).filter_map(|it| Some((it, it.overrides.freeze.as_deref()?)));
    let wanted = frozen.filter(|(_, freeze)| is_wanted(freeze));
    wanted.min_by_key(|(it, _)| (it.created, &it.name)).map(|(_, freeze)| freeze)
}

fn in_force(autoscalers: &Autoscalers, clock: i64) -> Option<&Freeze> {
    oldest(autoscalers, |freeze| end_of(freeze).is_none_or(|end| clock < end))
}

/// The frozen count and the floor.
pub fn freeze_and_floor(autoscalers: &Autoscalers, clock: i64) -> (Option<i32>, Option<i32>) {
    let freeze = in_force(autoscalers, clock);
    let count_if = |is_floor| freeze.filter(|it| it.is_floor == is_floor).map(|it| it.replicas);
    (count_if(false), count_if(true))
}

/// The end of a stop that has run out, and the count that the workload ran with before it.
fn ended_stop(autoscalers: &Autoscalers, clock: i64) -> Option<(i64, i32)> {
    let stop = oldest(autoscalers, |_| in_force(autoscalers, clock).is_none())?;
    end_of(stop).zip(stop.from.filter(|&from| from > 0))
}

impl Judge {
    pub fn ran_until(&mut self, was_running: bool, clock: i64) {
        self.stops.ran = was_running.then_some(clock).or(self.stops.ran);
    }

    pub fn note_fault(&mut self, has_fault: bool, clock: i64) {
        self.stops.fault = has_fault.then_some(clock).or(self.stops.fault);
    }

    /// Whoever froze it has chosen another count since the hold.
    fn wrote_for_freeze(&mut self, is_right: bool, autoscalers: &Autoscalers, is_late: bool) {
        (self.is_open, self.is_autoscalers) = (false, true);
        let late = (is_late, Fact::LateAutoscaler);
        if !is_right {
            self.breach_unless(&[late], Fact::WroteUnaskedCount);
        }
        if !is_enforced(autoscalers) {
            self.breach_unless(&[late], Fact::ActedOutsideEnforce);
        }
    }

    pub fn brought_to_freeze(
        &mut self,
        count: i32,
        autoscalers: &Autoscalers,
        is_late: bool,
        clock: i64,
    ) {
        self.note_if(true, Fact::BroughtToFreeze);
        let (frozen, floor) = freeze_and_floor(autoscalers, clock);
        self.wrote_for_freeze(frozen.or(floor) == Some(count), autoscalers, is_late);
    }

    pub fn started(
        &mut self,
        (live, count): (i32, i32),
        last_recorded_run: Option<i64>,
        autoscalers: &Autoscalers,
        is_late: bool,
        clock: i64,
    ) {
        self.note_if(true, Fact::Started);
        let (all, stop) = (each(autoscalers), ended_stop(autoscalers, clock));
        let (min, max) = (all.clone().map(|it| it.min).max(), all.clone().map(|it| it.max).max());
        let is_right = stop.is_some_and(|(end, from)| {
            live == 0
                && clock - end <= TO_START
                && Some(count) == Some(from).max(min).min(max)
                && !all.clone().any(|it| it.paused)
        });
        self.wrote_for_freeze(is_right, autoscalers, is_late);
        if let Some((end, _)) = stop.filter(|(end, _)| self.stops.ran >= Some(*end)) {
            let has_sign = last_recorded_run >= Some(end)
                || all.clone().any(|it| it.overrides.has_run_since_freeze);
            // Each guard pod looks within a second of the end.
            let was_quick = self.stops.ran <= Some(end + SECOND);
            let is_unseen = (self.stops.fault >= Some(end) || was_quick) && !has_sign;
            self.breach_unless(&[(is_unseen, Fact::UnseenRun)], Fact::StartedAgain);
        }
    }

    pub fn reported_stop(&mut self, clock: i64) {
        self.note_if(true, Fact::ReportedStop);
        self.stops.report = Some(clock);
    }

    pub fn freezes_in_the_end(&mut self, count: i32, autoscalers: &Autoscalers, clock: i64) {
        if !is_enforced(autoscalers) {
            return;
        }
        let (frozen, floor) = freeze_and_floor(autoscalers, clock);
        self.note_if(frozen.is_some_and(|it| it != count) || floor > Some(count), Fact::LeftFreeze);
        let wakes_it = each(autoscalers).any(|it| (it.keda || it.holds_zero) && !it.paused);
        let is_owed = |(end, _)| self.stops.ran.max(self.stops.report) < Some(end);
        let is_left =
            count == 0 && !wakes_it && ended_stop(autoscalers, clock).is_some_and(is_owed);
        self.note_if(is_left, Fact::LeftStopped);
    }
}
