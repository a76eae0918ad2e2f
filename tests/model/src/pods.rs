//! A guard pod: its view of the autoscalers, its memory, and its looks as time passes.

use jiff::Timestamp;

use crate::judge::Fact;
use crate::policy::asks::{Memories, Word};
use crate::policy::departure::Departure;
use crate::policy::plan::{self, Reach, Read, Snapshot, Source, Step};
use crate::policy::{Facts, Freshness, Outcome};
use crate::world::{Autoscalers, GUARD, World, set_of};

// In seconds, as the server has them.
const STALE_AFTER: i64 = 60;
const EXPIRE_AFTER: i64 = 600;
/// A watch that has gone silent is found out by then.
const LONGEST_LAG: i64 = 18;
const RECORD_PACE: i64 = 5;
const RETRY_PAUSES: [i64; 6] = [1, 2, 4, 8, 16, 32];
const RECOVERIES: [i64; 3] = [0, 20, 60];

#[derive(Clone, Debug, Default, PartialEq, Hash)]
enum Watch {
    #[default]
    Live,
    /// Until then, with the states that it has yet to deliver.
    Lagging(i64, Vec<Autoscalers>),
    FailingSince(i64),
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Pod {
    is_dead: bool,
    watch: Watch,
    view: Autoscalers,
    memories: Memories,
    departure: Option<Departure>,
    /// A record on its way, and when it is stored.
    outbox: Option<(i64, Word)>,
    recoveries: Vec<i64>,
    look_at: Option<i64>,
    failures: usize,
    /// What a look that is under way has read.
    read: Option<Box<Read>>,
}

impl Pod {
    fn look_by(&mut self, time: i64) {
        self.look_at = Some(self.look_at.map_or(time, |planned| planned.min(time)));
    }

    fn next_event(&self) -> Option<i64> {
        let caught_up = if let Watch::Lagging(until, _) = self.watch { Some(until) } else { None };
        let stored = self.outbox.as_ref().map(|(time, _)| *time);
        [caught_up, stored, self.recoveries.first().copied(), self.look_at]
            .into_iter()
            .flatten()
            .min()
    }

    fn see(&mut self, autoscalers: &Autoscalers, after_gap: bool, now: Timestamp) {
        let before = std::mem::replace(&mut self.view, autoscalers.clone());
        for (old, new) in before.iter().zip(autoscalers) {
            if let Some(gone) =
                old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.kind != old.kind))
            {
                self.departure = Some(Departure::of(gone, after_gap, self.departure.take(), now));
                self.look_by(now.as_second());
            }
        }
        if plan::may_be_owed_under(&set_of(autoscalers), now) {
            self.look_by(now.as_second());
        }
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
        let (autoscalers, memories) = (set_of(&pod.view), pod.memories.clone());
        Some(Facts { autoscalers, namespace_mode: None, freshness, memories })
    }

    pub fn take(&mut self, pod: usize, outcome: &Outcome) {
        let pod = &mut self.pods[pod];
        pod.memories.absorb(outcome.remember.clone());
        let is_write = |word: &Word| {
            word.ask().is_none_or(|ask| ask.trace != crate::policy::asks::Trace::DryRun)
        };
        if let Some(word) =
            outcome.remember.word.clone().filter(|it| outcome.is_recorded && is_write(it))
        {
            pod.outbox =
                Some((pod.outbox.as_ref().map_or(self.clock + RECORD_PACE, |it| it.0), word));
        }
        if let Some(after) = outcome.look_after {
            pod.look_by(self.clock + after.as_secs());
        }
    }

    pub fn announce(&mut self, pod: usize) {
        let (now, pod) = (self.now(), &mut self.pods[pod]);
        match &mut pod.watch {
            Watch::Live if !pod.is_dead => pod.see(&self.autoscalers, false, now),
            Watch::Lagging(_, states) => states.push(self.autoscalers.clone()),
            _ => {}
        }
    }

    pub fn toggle_kill(&mut self, place: usize) {
        let pod = &mut self.pods[place];
        if pod.is_dead {
            *pod =
                Pod { recoveries: RECOVERIES.map(|it| self.clock + it).into(), ..Pod::default() };
            self.announce(place);
        } else {
            // What only this pod knew of the ask, or of the counts since, dies with it.
            let is_recorded = |word: &Word| self.records.word.as_ref() == Some(word);
            self.judge.witness_died(pod.memories.word.as_ref().filter(|it| !is_recorded(it)));
            *pod = Pod { is_dead: true, ..Pod::default() };
        }
    }

    pub fn toggle_watch_failure(&mut self, place: usize) {
        let (now, pod) = (self.now(), &mut self.pods[place]);
        match pod.watch {
            Watch::FailingSince(_) => {
                pod.watch = Watch::Live;
                pod.see(&self.autoscalers, true, now);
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

    pub fn look_until(&mut self, source: Source) -> bool {
        self.run(self.clock + LONGEST_LAG, Some(source))
    }

    /// Returns whether a look has come to rest after reading `pause_after`.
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
            if let Some((_, word)) = pod.outbox.take_if(|(at, _)| *at <= time)
                && self.records.word.as_ref().is_none_or(|old| old.time() <= word.time())
            {
                self.records.word = Some(word);
            }
            if pod.recoveries.first().is_some_and(|at| *at <= time) {
                pod.recoveries.remove(0);
                if self.records.is_open(now) {
                    pod.look_by(time);
                }
            }
            if pod.look_at.is_some_and(|at| at <= time) && self.look(place, pause_after) {
                return true;
            }
        }
    }

    /// As `follow_up` does it. Returns whether it rests after reading `pause_after`.
    fn look(&mut self, place: usize, pause_after: Option<Source>) -> bool {
        let mut read = self.pods[place].read.take().map(|read| *read).unwrap_or_default();
        let (now, mut reach) = (self.now(), Reach::Full);
        self.pods[place].look_at = None;
        while let Some(facts) = self.facts(place) {
            let pod = &self.pods[place];
            let snapshot = Snapshot {
                name: "web".into(),
                facts,
                departure: pod.departure.clone(),
                is_healthy: !matches!(pod.watch, Watch::FailingSince(_)),
                sees_scaled_objects: true,
                reach,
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
                Step::HandBack(_) | Step::BringToFreeze(_)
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
                (pod.read, pod.look_at) = (Some(Box::new(read)), Some(self.clock));
                return true;
            } else if !has_worked && let Some(pause) = RETRY_PAUSES.get(pod.failures) {
                pod.failures += 1;
                pod.look_by(self.clock + pause);
                return false;
            } else if !has_worked {
                (reach, read) = (Reach::ReadOnly, Read::default());
            }
        }
        self.pods[place].failures = 0;
        false
    }

    /// Returns whether it could be read.
    fn read(&self, source: Source, read: &mut Read) -> bool {
        match source {
            Source::Workload => read.workload = Some(Some(self.stored())),
            Source::Owner => read.owner = Some(None),
            Source::Records => read.records = Some(self.records.clone()),
            Source::Webhook => read.is_guarded = self.facts(self.route).is_some(),
            Source::Autoscalers => read.autoscalers = Some(set_of(&self.autoscalers)),
        }
        source != Source::Webhook || read.is_guarded
    }

    fn act(&mut self, place: usize, step: Step, read: &Read) {
        let (now, live) = (self.now(), self.workload.count);
        let is_late = read.autoscalers.as_ref() != Some(&set_of(&self.autoscalers));
        let settled = Memories { word: Some(Word::Settled(now)), create: None };
        match step {
            Step::LookAgain(time) => self.pods[place].look_by(time.as_second()),
            Step::Report(ask) => {
                self.judge.reported(ask.count);
                self.pods[place].memories.absorb(settled);
                self.records.report = Some((now, ask.count));
            }
            Step::HandBack(ask) => {
                self.judge.handed_back(ask.count, &self.autoscalers, is_late);
                self.judge.note_if(ask.count < live, Fact::Lowered);
                self.scale(GUARD, ask.count);
                self.pods[place].memories.absorb(settled);
                self.pods[place].outbox = Some((self.clock + RECORD_PACE, Word::Settled(now)));
            }
            Step::BringToFreeze(count) => {
                self.judge.brought_to_freeze(count, &self.autoscalers, is_late);
                self.scale(GUARD, count);
            }
            _ => {}
        }
    }
}
