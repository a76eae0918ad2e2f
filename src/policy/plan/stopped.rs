//! What is owed to a workload whose freeze at 0 has run out: one start, or a report.

use super::{Planned, Planner, Source, Step};
use crate::model::Mode;
use crate::model::windows::START_AFTER;
use crate::policy::history::{News, SeenStopped};
use crate::policy::stop::{self, EndedStop};

impl Planner<'_> {
    pub(super) fn after_stop(&self, stop: EndedStop) -> Planned {
        let facts = &self.snapshot.facts;
        let mode = facts.mode(self.settings);
        if !self.may_read() || mode == Mode::Off {
            return Ok(Step::Done);
        }
        if self.is_unsure() {
            return Ok(Step::Unsure);
        }
        let settled = Step::Remember(stop.settled());
        // Once it has run again, any 0 is someone else's decision.
        let Some(workload) = self.workload()?.filter(|it| it.count == Some(0)) else {
            return Ok(settled);
        };
        let (earlier, generation) =
            (facts.memories.stopped.filter(|seen| seen.time >= stop.end), workload.generation);
        let Some(seen) = earlier.filter(|seen| generation < seen.generation.saturating_add(2))
        else {
            let seen = SeenStopped { time: self.now, generation, may_have_run: earlier.is_some() };
            return Ok(Step::Remember(News { stopped: Some(seen), ..News::default() }));
        };
        // Not from each look: when thousands end at once, a look may be forgotten before it is due.
        let due = (if seen.may_have_run { seen.time } else { stop.end }) + START_AFTER;
        if self.now < due {
            return Ok(Step::Requeue(due));
        }
        let records = self.snapshot.read.stops.ok_or(Source::Records)?;
        let before = stop.from.or(records.before);
        if before == Some(0) || records.settled_at >= Some(stop.end) {
            return Ok(settled);
        }
        // A pause may be meant to keep it at 0.
        let before = before.filter(|_| !facts.autoscalers.is_paused() && !seen.may_have_run);
        let Some(before) = before.filter(|_| self.now < stop.too_late()) else {
            if !stop::stays_at_zero(&facts.autoscalers) {
                return Ok(settled);
            }
            let count = stop::start_count(&facts.autoscalers, stop.from.unwrap_or(0));
            return Ok(Step::ReportStopped { stop, count });
        };
        if self.may_write(mode) {
            let listed = self.listed_before_writing()?;
            if EndedStop::under(listed, self.now) == Some(stop)
                && listed.mode(facts.namespace_mode, self.settings.mode) == Mode::Enforce
                && !listed.is_paused()
            {
                return Ok(Step::Start { stop, count: stop::start_count(listed, before) });
            }
        }
        Ok(Step::Requeue(stop.too_late()))
    }
}
