//! A guard pod: its view of the autoscalers, its memory, and its reconciles as time passes.

use jiff::Timestamp;

use crate::judge::{Fact, Going};
use crate::policy::departure::Departure;
use crate::policy::history::{Event, Evidence, Memories};
use crate::policy::plan::{self, Access, Read, Snapshot, Source, Step, Trial};
use crate::policy::{Facts, Freshness, Outcome};
use crate::world::{Autoscalers, CAP, GUARD, SECOND, World, set_of};

// As the server has them.
const STALE_AFTER: i64 = 60 * SECOND;
const EXPIRE_AFTER: i64 = 600 * SECOND;
/// A watch that has gone silent is found out by then.
const LONGEST_LAG: i64 = 18 * SECOND;
const RECORD_PACE: i64 = 5 * SECOND;
const RETRY_PAUSES: [i64; 6] = [1, 2, 4, 8, 16, 32];
const ROUND: i64 = 30 * SECOND;
const RECOVERIES: [i64; 3] = [0, 20, 60];

#[derive(Clone, Debug, Default, PartialEq, Hash)]
enum Watch {
    #[default]
    Live,
    /// Until then, with the states that it has yet to deliver.
    Lagging(i64, Vec<(Autoscalers, bool)>),
    FailingSince(i64),
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Pod {
    is_dead: bool,
    watch: Watch,
    view: Autoscalers,
    memories: Memories,
    departure: Option<Departure>,
    /// Records on their way, and when they are stored.
    outbox: Option<(i64, Vec<Event>)>,
    /// The time of a record that shows the workload running, and when it is stored.
    sign_of_life: Option<(i64, i64)>,
    recoveries: Vec<i64>,
    /// When it next looks at a freeze of its own accord.
    look: Option<i64>,
    due: Option<i64>,
    failures: usize,
    /// What a reconcile that is under way has read.
    read: Option<Box<Read>>,
}

impl Pod {
    fn reconcile_by(&mut self, time: i64) {
        self.due = Some(self.due.map_or(time, |planned| planned.min(time)));
    }

    fn next_event(&self) -> Option<i64> {
        let caught_up = if let Watch::Lagging(until, _) = self.watch { Some(until) } else { None };
        let stored = self.outbox.as_ref().map(|(time, _)| *time);
        [
            self.read.is_some().then_some(0),
            caught_up,
            stored,
            self.sign_of_life.map(|(_, stored)| stored),
            self.recoveries.first().copied(),
            self.look,
            self.due,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn record(&mut self, event: Event, clock: i64) {
        self.outbox.get_or_insert((clock + RECORD_PACE, Vec::new())).1.push(event);
    }

    fn facts(&self, freshness: Freshness) -> Facts {
        let (autoscalers, memories) = (set_of(&self.view), self.memories.clone());
        Facts { autoscalers, freshness, memories, ..Facts::default() }
    }

    fn see(
        &mut self,
        (autoscalers, is_parked): &(Autoscalers, bool),
        after_gap: bool,
        now: Timestamp,
    ) {
        let before = std::mem::replace(&mut self.view, autoscalers.clone());
        for (place, (old, new)) in before.iter().zip(autoscalers).enumerate() {
            if let Some(gone) =
                old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.kind != old.kind))
            {
                let departure = Departure::of(gone, place == 0 && *is_parked, after_gap, now);
                self.departure = Some(departure.after(self.departure.take()));
                self.reconcile_by(now.as_millisecond());
            }
        }
        self.look_again(now, 0);
    }

    fn look_again(&mut self, now: Timestamp, delay: i64) {
        let (facts, clock) = (self.facts(Freshness::Fresh), now.as_millisecond());
        let is_owed = plan::may_be_owed_under(&facts, now);
        if is_owed {
            self.reconcile_by(clock + delay);
        }
        let freezes = self.view.iter().flatten().filter_map(|it| it.overrides.freeze.as_deref());
        let ends = freezes.clone().filter_map(|it| it.until).filter(|&end| end > now);
        let round = freezes.clone().next().filter(|_| is_owed).map(|_| clock + ROUND);
        self.look = ends.map(Timestamp::as_millisecond).chain(round).min();
    }
}

impl World {
    pub fn facts(&self, pod: usize) -> Option<Facts> {
        let pod = Some(&self.pods[pod]).filter(|pod| !pod.is_dead)?;
        let freshness = match pod.watch {
            Watch::FailingSince(time) if self.clock - time >= EXPIRE_AFTER => Freshness::Expired,
            Watch::FailingSince(time) if self.clock - time >= STALE_AFTER => Freshness::Stale,
            _ => Freshness::Fresh,
        };
        Some(pod.facts(freshness))
    }

    pub fn is_called(&self) -> bool {
        self.has_webhook && !self.pods[self.route].is_dead
    }

    pub fn record_sign_of_life(&mut self, pod: usize) {
        let sign = &mut self.pods[pod].sign_of_life;
        *sign = Some((self.clock, sign.map_or(self.clock + RECORD_PACE, |(_, stored)| stored)));
    }

    pub fn toggle_webhook(&mut self) {
        self.has_webhook ^= true;
        let now = self.now();
        for pod in self.pods.iter_mut().filter(|_| self.has_webhook) {
            pod.look_again(now, SECOND);
        }
    }

    pub fn has_fault(&self) -> bool {
        self.has_cap
            || !self.has_webhook
            || self.pods.iter().any(|pod| pod.is_dead || pod.watch != Watch::Live)
    }

    fn state(&self) -> (Autoscalers, bool) {
        (self.autoscalers.clone(), self.is_parked)
    }

    pub fn take(&mut self, pod: usize, outcome: &Outcome) {
        let pod = &mut self.pods[pod];
        pod.memories.absorb(outcome.remember.clone());
        let is_write =
            |event: &Event| !matches!(event, Event::Held(ask) if ask.evidence == Evidence::DryRun);
        if let Some(event) =
            outcome.remember.event.clone().filter(|it| outcome.is_recorded && is_write(it))
        {
            pod.record(event, self.clock);
        }
        if let Some(after) = outcome.reconcile_after {
            pod.reconcile_by(self.clock + i64::try_from(after.as_millis()).unwrap_or_default());
        }
    }

    pub fn announce(&mut self, pod: usize) {
        let (now, state, pod) = (self.now(), self.state(), &mut self.pods[pod]);
        match &mut pod.watch {
            Watch::Live if !pod.is_dead => pod.see(&state, false, now),
            Watch::Lagging(_, states) => states.push(state),
            _ => {}
        }
    }

    pub fn toggle_kill(&mut self, place: usize) {
        let pod = &mut self.pods[place];
        if pod.is_dead {
            *pod = Pod {
                recoveries: RECOVERIES.map(|it| self.clock + it * SECOND).into(),
                ..Pod::default()
            };
            self.announce(place);
        } else {
            let unrecorded = pod.memories.history.events().iter().filter_map(|event| match event {
                Event::Held(ask) if !self.records.events().contains(event) => Some(ask.count),
                _ => None,
            });
            self.judge.lost_records_of(unrecorded);
            *pod = Pod { is_dead: true, ..Pod::default() };
        }
    }

    pub fn toggle_watch_failure(&mut self, place: usize) {
        let (now, state, pod) = (self.now(), self.state(), &mut self.pods[place]);
        match pod.watch {
            Watch::FailingSince(_) => {
                pod.watch = Watch::Live;
                pod.see(&state, true, now);
            }
            _ if pod.is_dead => {}
            _ => pod.watch = Watch::FailingSince(self.clock),
        }
    }

    pub fn lag(&mut self, place: usize) {
        let pod = &mut self.pods[place];
        if pod.watch == Watch::Live && !pod.is_dead {
            pod.watch = Watch::Lagging(self.clock + LONGEST_LAG, Vec::new());
        }
    }

    pub fn mend(&mut self, pod: usize) {
        if self.pods[pod].is_dead {
            self.toggle_kill(pod);
        } else if matches!(self.pods[pod].watch, Watch::FailingSince(_)) {
            self.toggle_watch_failure(pod);
        }
    }

    pub fn wait(&mut self, seconds: i64) {
        let until = self.clock + seconds;
        self.run(until, None);
        self.clock = until;
    }

    pub fn reconcile_until(&mut self, source: Source) -> bool {
        self.run(self.clock + LONGEST_LAG, Some(source))
    }

    /// Returns whether a reconcile has come to rest after reading `pause_after`.
    fn run(&mut self, until: i64, pause_after: Option<Source>) -> bool {
        loop {
            let events = (0..2).filter_map(|pod| Some((self.pods[pod].next_event()?, pod)));
            let Some((time, place)) = events.min().filter(|(time, _)| *time <= until) else {
                return false;
            };
            self.clock = self.clock.max(time);
            let (now, pod) = (self.now(), &mut self.pods[place]);
            if matches!(pod.watch, Watch::Lagging(until, _) if until <= time)
                && let Watch::Lagging(_, states) = std::mem::take(&mut pod.watch)
            {
                for state in &states {
                    pod.see(state, false, now);
                }
            }
            if let Some((_, events)) = pod.outbox.take_if(|(at, _)| *at <= time) {
                for event in events {
                    self.records.add(event);
                }
            }
            if let Some((seen, _)) = pod.sign_of_life.take_if(|(_, at)| *at <= time) {
                let latest = &mut self.stop_records.settled_at;
                *latest = Timestamp::from_millisecond(seen).ok().max(*latest);
            }
            if pod.look.is_some_and(|at| at <= time) {
                pod.look_again(now, 0);
            }
            if pod.recoveries.first().is_some_and(|at| *at <= time) {
                pod.recoveries.remove(0);
                if self.records.is_recent(now) {
                    pod.reconcile_by(time);
                }
            }
            if (pod.read.is_some() || pod.due.is_some_and(|at| at <= time))
                && self.reconcile(place, pause_after)
            {
                return true;
            }
        }
    }

    /// As `follow_up` does it. Returns whether it rests after reading `pause_after`.
    fn reconcile(&mut self, place: usize, pause_after: Option<Source>) -> bool {
        if self.pods[place].read.is_none() {
            self.pods[place].due = None;
        }
        let mut read = self.pods[place].read.take().map(|read| *read).unwrap_or_default();
        let (now, mut access) = (self.now(), Access::Full);
        while let Some(facts) = self.facts(place) {
            let pod = &self.pods[place];
            let snapshot = Snapshot {
                name: "web".into(),
                facts,
                departure: pod.departure.clone(),
                is_healthy: !matches!(pod.watch, Watch::FailingSince(_)),
                access,
                read,
            };
            let step = plan::plan(&snapshot, self.setup.settings(), now);
            read = snapshot.read;
            let has_worked = match step {
                Step::Read(source) => self.read(source, &mut read),
                Step::Unsure => false,
                Step::Remember(ref news) => {
                    self.pods[place].memories.absorb(news.clone());
                    true
                }
                Step::HandBack { .. }
                | Step::RaiseToMinimum(_)
                | Step::BringToFreeze(_)
                | Step::Start { .. }
                    if read.workload != Some(Some(self.stored())) =>
                {
                    read = Read::default();
                    true
                }
                _ => {
                    self.act(place, step, &read);
                    break;
                }
            };
            let pod = &mut self.pods[place];
            if has_worked && Some(step) == pause_after.map(Step::Read) {
                pod.read = Some(Box::new(read));
                return true;
            } else if !has_worked && let Some(pause) = RETRY_PAUSES.get(pod.failures) {
                pod.failures += 1;
                pod.reconcile_by(self.clock + pause * SECOND);
                return false;
            } else if !has_worked {
                (access, read) = (Access::ReadOnly, Read::default());
            }
        }
        self.pods[place].failures = 0;
        false
    }

    /// Returns whether it could be read.
    fn read(&mut self, source: Source, read: &mut Read) -> bool {
        match source {
            Source::Workload => {
                read.workload = Some(Some(self.stored()));
                self.judge.read_workload();
            }
            Source::Owner => read.owner = Some(None),
            Source::Records => {
                (read.records, read.stops) = (Some(self.records.clone()), Some(self.stop_records));
            }
            Source::Webhook => read.is_guarded = self.is_called(),
            Source::Trial(count) => {
                read.is_guarded = self.is_called();
                let is_denied = self.has_cap && count > CAP;
                let trial =
                    if is_denied { Trial::Denied(String::new()) } else { Trial::Gives(count) };
                read.trial = read.is_guarded.then_some((count, trial));
            }
            Source::Autoscalers => read.autoscalers = Some(set_of(&self.autoscalers)),
        }
        !matches!(source, Source::Webhook | Source::Trial(_)) || read.is_guarded
    }

    fn act(&mut self, place: usize, step: Step, read: &Read) {
        let (now, live) = (self.now(), self.workload.count);
        let is_late = read.autoscalers.as_ref().is_some_and(|it| *it != set_of(&self.autoscalers));
        if let Step::HandBack { count, .. } | Step::RaiseToMinimum(count) = step {
            let is_tried = read.trial == Some((count, Trial::Gives(count)));
            self.judge.note_if(self.has_cap && count > CAP && !is_tried, Fact::GotRoundPolicy);
        }
        let pod = &mut self.pods[place];
        match step {
            Step::Requeue(time) => pod.reconcile_by(time.as_millisecond()),
            Step::Report { ask, .. } => {
                self.judge.reported(ask.count);
                let report = Event::Reported { time: now, count: ask.count };
                pod.memories.absorb(report.clone().into());
                self.records.add(report);
            }
            Step::HandBack { count, .. } => {
                let seen = pod.departure.as_ref().map(|it| Going {
                    clock: it.time.as_millisecond(),
                    mode: it.mode,
                    ends_release: it.release.is_some() && !it.is_parked,
                });
                self.judge.handed_back((live, count), seen, &self.autoscalers, is_late);
                pod.memories.absorb(Event::Finished(now).into());
                pod.record(Event::Finished(now), self.clock);
                self.scale(GUARD, count);
            }
            Step::RaiseToMinimum(count) => {
                self.judge.raised_to_minimum(count, &self.autoscalers, is_late);
                self.scale(GUARD, count);
            }
            Step::BringToFreeze(count) => {
                self.judge.brought_to_freeze(count, &self.autoscalers, is_late, self.clock);
                self.scale(GUARD, count);
            }
            Step::Start { stop, count } => {
                pod.memories.absorb(stop.settled());
                let recorded = self.stop_records.settled_at.map(Timestamp::as_millisecond);
                self.judge.started((live, count), recorded, &self.autoscalers, is_late, self.clock);
                self.record_sign_of_life(place);
                self.scale(GUARD, count);
            }
            Step::ReportStopped { stop, .. } => {
                pod.memories.absorb(stop.settled());
                self.judge.reported_stop(self.clock);
                self.stop_records.settled_at = Some(now);
            }
            _ => {}
        }
    }
}
