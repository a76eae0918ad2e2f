//! What is owed to a workload that has no autoscaler: the count that was held, or a report of it.

use jiff::SignedDuration;

use super::{Planned, Planner, Step, Trial};
use crate::model::windows::{
    DEPARTURE_MATTERS_FOR, DEPARTURE_WAIT, FALL_OVERDUE_AFTER, RAISE_WITHIN, STANDBY_WAIT,
};
use crate::policy::departure::Departure;
use crate::policy::history::{Ask, Event, Evidence};
use crate::policy::{StoredObject, last_ask};

impl<'a> Planner<'a> {
    fn departure(&self) -> Option<&'a Departure> {
        let matters = |it: &&Departure| self.now.duration_since(it.time) <= DEPARTURE_MATTERS_FOR;
        self.snapshot.departure.as_ref().filter(matters)
    }

    fn not_before(&self, wait: SignedDuration) -> Option<Step> {
        let time = self.departure()?.time + wait;
        (self.now < time).then_some(Step::Requeue(time))
    }

    pub(super) fn without_autoscaler(&self) -> Planned {
        let facts = &self.snapshot.facts;
        let remembered = facts.remembered_ask(self.now);
        let wait = if remembered.is_some() { DEPARTURE_WAIT } else { STANDBY_WAIT };
        if let Some(later) = self.not_before(wait) {
            return Ok(later);
        }
        if self.is_unsure() {
            return Ok(Step::Unsure);
        }
        if !self.may_read() {
            // Without ScaledObjects, a pause of KEDA's looks like a deletion.
            let has_gone =
                self.departure().is_some_and(|gone| !gone.is_kedas || facts.sees_scaled_objects);
            let stranded = remembered.filter(|ask| has_gone && !ask.awaits_autoscaler);
            return Ok(stranded.map_or(Step::Done, |ask| Step::Report { ask, denial: None }));
        }
        let Some(workload) = self.workload()? else {
            return Ok(Step::Done);
        };
        let ask = last_ask(Some(workload), &[&facts.memories.history, self.records()?], self.now);
        match ask.filter(|ask| self.is_stranded(ask, workload)) {
            Some(ask) => self.finish(ask, workload),
            None => Ok(self.not_before_stored().unwrap_or(Step::Done)),
        }
    }

    /// Any count but the held one and the autoscaler's is one that someone has chosen since.
    fn is_stranded(&self, ask: &Ask, workload: &StoredObject) -> bool {
        let is_as_held = workload.count == Some(ask.kept);
        if ask.awaits_autoscaler {
            return is_as_held && self.departure().is_none_or(|gone| gone.time < ask.time);
        }
        // An owner that was told the live count no longer wants the one that it asked for.
        let is_told = self.settings.owner_kind(workload, &self.snapshot.name).is_some();
        if is_told && ask.evidence == Evidence::NoNote {
            return false;
        }
        let left = self.departure().and_then(|gone| gone.counts);
        let may_be_autoscalers = |count| left.is_none_or(|left| left.contains(&count));
        workload.count != Some(ask.count)
            && (is_as_held || workload.count.is_some_and(may_be_autoscalers))
    }

    /// A report waits for the guard pod that made the hold, which may yet land it.
    fn report_later(&self, ask: &Ask) -> Option<Step> {
        let own = self.snapshot.facts.remembered_ask(self.now);
        let is_own = own.is_some_and(|own| own.time == ask.time);
        self.not_before(STANDBY_WAIT).filter(|_| !is_own).or(self.not_before_stored())
    }

    fn finish(&self, ask: Ask, workload: &StoredObject) -> Planned {
        let note = workload.current_note(self.now).filter(|_| ask.evidence == Evidence::Note);
        let is_in_time = match (note, self.departure()) {
            (None, _) => false,
            (Some(note), _) if note.awaits_autoscaler => {
                if self.now < note.end_of_wait() {
                    return Ok(Step::Requeue(note.end_of_wait()));
                }
                self.now.duration_since(note.end_of_wait()) <= FALL_OVERDUE_AFTER
            }
            (_, Some(gone)) => gone.calls_for(&ask),
            (_, None) => ask.count > ask.kept && self.now.duration_since(ask.time) <= RAISE_WITHIN,
        };
        // A hold under an autoscaler was made in that autoscaler's mode.
        let mode = self.departure().filter(|_| !ask.awaits_autoscaler).and_then(|gone| gone.mode);
        let mode = mode.unwrap_or(self.snapshot.facts.mode(self.settings));
        let trial = (is_in_time && self.may_write(mode)).then(|| self.trial(ask.count));
        let step = match trial.transpose()? {
            // A webhook of the cluster's would have kept the count there too.
            Some(&Trial::Gives(count)) if count == ask.kept => {
                Step::Remember(Event::Finished(self.now).into())
            }
            Some(&Trial::Gives(count)) if count >= ask.kept.min(ask.count) => {
                Step::HandBack { ask, count }
            }
            Some(Trial::Denied(words)) => Step::Report { ask, denial: Some(words.clone()) },
            _ => match self.report_later(&ask) {
                Some(later) => return Ok(later),
                None => Step::Report { ask, denial: None },
            },
        };
        // A ScaledObject counts even before KEDA has made its HPA.
        Ok(if self.listed()?.all().is_empty() { step } else { Step::Done })
    }
}
