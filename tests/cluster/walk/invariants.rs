//! The five invariants of docs/rules.md, judged from requests and stored objects alone.
//!
//! Wherever a named exception excuses something, the tally counts it under that name.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::autoscaler::{Freeze, Hpa};
use super::moves::MAXIMUM;
use super::witness::{Version, Witness};
use super::writers::Writer;

/// How far a guard pod's view of an HPA may trail, and how long its own write may be under way.
const LAG: Duration = Duration::from_secs(2);
const TO_LOWER: Duration = Duration::from_secs(10);
/// From a hold until its record has been stored.
const TO_RECORD: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Deploy(Writer),
    Person,
    Autoscaler,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub source: Source,
    /// None if the manifest has dropped it.
    pub asked: Option<i64>,
    pub sent: Instant,
}

/// A state of the HPA, or of having none, that has since given way to another.
struct Past {
    hpa: Option<Hpa>,
    ended: Instant,
}

#[derive(Clone, Copy)]
struct Hold {
    by: Writer,
    asked: i64,
    sent: Instant,
    answered: Instant,
    left_a_note: bool,
}

/// A hold that nobody has overruled, and that has neither landed nor been reported.
struct Debt {
    hold: Hold,
    /// Nothing has happened since but that the HPA went, so a report alone may not be enough.
    is_plain: bool,
}

pub struct Judge {
    witness: Arc<Witness>,
    pub stored: Version,
    pub hpa: Option<Hpa>,
    past: Vec<Past>,
    /// Each HPA that went, by whom it was written and when it went.
    departures: Vec<(Writer, Instant)>,
    /// The count last asked for, after any that an exception leaves standing.
    asks: Vec<i64>,
    holds: Vec<Hold>,
    debt: Option<Debt>,
    frozen_since: Instant,
}

impl Judge {
    pub fn new(witness: Arc<Witness>, created: Version) -> Self {
        Self {
            witness,
            asks: vec![created.count],
            frozen_since: created.seen,
            stored: created,
            hpa: None,
            past: Vec::new(),
            departures: Vec::new(),
            holds: Vec::new(),
            debt: None,
        }
    }

    /// Whether the HPA as it is passes the test, or else one that the guard may still have seen.
    fn finds(
        &self,
        at: Instant,
        excuse: &'static str,
        test: impl Fn(Option<&Hpa>) -> bool,
    ) -> bool {
        if test(self.hpa.as_ref()) {
            return true;
        }
        let was_so = self.past.iter().any(|past| past.ended + LAG > at && test(past.hpa.as_ref()));
        if was_so {
            self.witness.count(excuse);
        }
        was_so
    }

    pub fn hpa_changed(&mut self, hpa: Option<Hpa>) {
        let (ended, old) = (Instant::now(), std::mem::replace(&mut self.hpa, hpa));
        let name = |hpa: &Option<Hpa>| hpa.as_ref().map(|hpa| hpa.name.clone());
        let freeze = |hpa: &Option<Hpa>| hpa.as_ref().and_then(freeze_in_force);
        if freeze(&old) != freeze(&self.hpa) {
            self.frozen_since = ended;
        }
        if let Some(old) = old.as_ref().filter(|_| name(&old) != name(&self.hpa)) {
            self.departures.push((old.by, ended));
            // A guard that was told to keep out owes nothing.
            self.debt.take_if(|_| !old.is_enforced());
        }
        if let Some(debt) = self.debt.as_mut().filter(|_| self.hpa.is_some()) {
            debt.is_plain = false;
        }
        self.past.push(Past { hpa: old, ended });
    }

    /// Invariant 1: no write fails, but for a scale write that a freeze rules out.
    pub fn failed(&self, write: Write, message: &str) -> Result<()> {
        let is_ruled_out = |hpa: Option<&Hpa>| {
            let freeze = hpa.and_then(freeze_in_force);
            // A floor above the maximum holds exactly its count.
            matches!(freeze, Some(Freeze::AtLeast(floor)) if floor > MAXIMUM)
                || freeze.zip(write.asked).is_some_and(|(freeze, asked)| freeze.fit(asked) != asked)
        };
        let is_scale = !matches!(write.source, Source::Deploy(_));
        ensure!(
            is_scale && self.finds(write.sent, "exception: lagging-view", is_ruled_out),
            "invariant 1: the write failed: {message}"
        );
        self.witness.count("refused under a freeze");
        Ok(())
    }

    /// A write of the episode's own. `after` is what was stored already if it changed nothing.
    pub fn written(&mut self, write: Write, after: Version) -> Result<()> {
        let before = std::mem::replace(&mut self.stored, after);
        let (live, result) = (before.count, self.stored.count);
        if let Some(debt) = &mut self.debt {
            debt.is_plain = false;
        }
        if let Some(asked) = write.asked.filter(|&asked| asked > live && result < asked) {
            self.check_withheld_raise(write, live, asked)?;
        }
        let asked = match write.source {
            Source::Autoscaler => return Ok(()),
            // A refused or clamped scale write may leave nothing behind, and is told so at once.
            Source::Person if live == result => None,
            Source::Deploy(by) if !by.shows_a_drop() => write.asked.or(Some(1)),
            Source::Person | Source::Deploy(_) => write.asked,
        };
        self.debt = None;
        let Some(asked) = asked else {
            return Ok(());
        };
        self.take_ask(write, asked, &before);
        if let (Source::Deploy(by), true) = (write.source, result != asked) {
            let (sent, answered) = (write.sent, Instant::now());
            let left_a_note = self.stored.note().is_some();
            let hold = Hold { by, asked, sent, answered, left_a_note };
            self.holds.push(hold);
            let is_plain = self.hpa.as_ref().is_some_and(|hpa| hpa.freeze.is_none());
            self.debt = write.asked.map(|_| Debt { hold, is_plain });
            self.witness.count("held");
        }
        Ok(())
    }

    fn take_ask(&mut self, write: Write, asked: i64, before: &Version) {
        let after = &self.stored;
        let left_a_mark = after.spec != before.spec || after.owners != before.owners;
        let is_traceless = after.annotations == before.annotations
            && (asked == before.count || write.asked.is_none());
        let exception = if left_a_mark {
            None
        } else if is_traceless {
            Some("exception: traceless-ask")
        } else if asked == before.count && self.witness.was_a_pod_down(write.sent, Instant::now()) {
            Some("exception: missed-ask")
        } else {
            None
        };
        match exception {
            Some(exception) if before.note().is_some() => self.witness.count(exception),
            _ => self.asks.clear(),
        }
        self.asks.push(asked);
    }

    /// Invariant 4: a raise is held only while something else would add the pods.
    fn check_withheld_raise(&self, write: Write, live: i64, asked: i64) -> Result<()> {
        let result = self.stored.count;
        let may_hold = |hpa: Option<&Hpa>| {
            hpa.filter(|hpa| hpa.is_enforced()).is_some_and(|hpa| {
                let is_frozen = hpa.freeze == Some(Freeze::At(result));
                let is_deploy = matches!(write.source, Source::Deploy(_));
                is_frozen
                    || result >= MAXIMUM
                    || (is_deploy && hpa.can_add_pods_at(live.max(result)))
            })
        };
        ensure!(
            self.finds(write.sent, "exception: lagging-view", may_hold),
            "invariant 4: a raise from {live} to {asked} gave {result} under {:?}",
            self.hpa
        );
        if result >= MAXIMUM {
            self.witness.count("exception: at-maximum");
        }
        Ok(())
    }

    /// Invariants 2 and 3, for a version that the episode did not write.
    pub fn seen(&mut self, version: Version) -> Result<()> {
        let live = std::mem::replace(&mut self.stored, version).count;
        let (count, at) = (self.stored.count, self.stored.seen);
        if count == live {
            return Ok(());
        }
        let is_frozen_so = |hpa: Option<&Hpa>| {
            hpa.and_then(freeze_in_force).is_some_and(|freeze| freeze.fit(live) == count)
        };
        if self.finds(at, "exception: late-autoscaler", is_frozen_so) {
            self.witness.count("brought to a freeze or a floor");
            // Whoever froze it has chosen another count since the hold.
            self.debt = None;
            return Ok(());
        }
        ensure!(
            self.finds(at, "exception: late-autoscaler", |hpa| hpa.is_none()),
            "invariant 3: the guard wrote {count} under {:?}",
            self.hpa
        );
        ensure!(
            self.asks.contains(&count),
            "invariant 2: the guard wrote {count}, and the last ask was {:?}",
            self.asks.last()
        );
        let may_lower = |hold: &Hold| hold.asked == count && self.went_with(hold, TO_LOWER + LAG);
        ensure!(
            count > live || self.holds.iter().any(may_lower),
            "the guard lowered the count to {count}, but no HPA of that writer's went with the ask"
        );
        self.debt.take_if(|debt| debt.hold.asked == count);
        self.witness.count(if count > live { "handed back, up" } else { "handed back, down" });
        Ok(())
    }

    /// Whether an HPA of the same writer's went this close to the hold.
    fn went_with(&self, hold: &Hold, within: Duration) -> bool {
        self.departures.iter().any(|&(by, went)| {
            let apart = (went - hold.answered).max(hold.sent - went);
            by.manager() == hold.by.manager() && apart <= within
        })
    }

    /// A deploy tool's count is handed back, and not only reported, in the plain cases.
    fn must_land(&self, Debt { hold, is_plain }: &Debt) -> bool {
        let is_in_time = hold.asked > self.stored.count
            || self.departures.last().is_some_and(|&(by, went)| {
                // Only a guard pod that saw the HPA go may lower the count.
                let is_witnessed = !self.witness.was_a_pod_down(went, went + TO_LOWER + LAG);
                by == hold.by
                    && went > hold.answered
                    && went - hold.sent < TO_LOWER / 2
                    && is_witnessed
            });
        *is_plain && hold.by != Writer::Operator && is_in_time
    }

    pub fn reported(&mut self, message: &str) {
        let advised = message.split("--replicas=").nth(1);
        let advised = advised.and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        let is_met = self.debt.as_ref().is_some_and(|debt| {
            advised == Some(&debt.hold.asked.to_string()) && !self.must_land(debt)
        });
        if is_met {
            self.debt = None;
            self.witness.count("reported");
        }
    }

    /// Invariant 5, and that a freeze takes effect. It fails for as long as the guard owes either.
    pub fn check_nothing_is_owed(&mut self) -> Result<()> {
        let count = self.stored.count;
        self.debt.take_if(|debt| debt.hold.asked == count);
        if let Some(hpa) = &self.hpa {
            // A write that no guard pod answered passes even a freeze.
            let may_have_passed = self.witness.was_a_pod_down(self.frozen_since, self.stored.seen);
            let freeze = freeze_in_force(hpa).filter(|freeze| freeze.fit(count) != count);
            ensure!(freeze.is_none() || may_have_passed, "the count is {count} under {hpa:?}");
        } else if let Some(debt @ Debt { hold, .. }) = &self.debt {
            let asked = hold.asked;
            ensure!(!self.must_land(debt), "{asked} is not handed back; the count is {count}");
            if hold.left_a_note || !self.witness.was_a_pod_down(hold.sent, hold.sent + TO_RECORD) {
                bail!("invariant 5: {asked} has not landed, and no report names it");
            }
            self.debt = None;
            self.witness.count("exception: lost-witness");
        }
        Ok(())
    }
}

fn freeze_in_force(hpa: &Hpa) -> Option<Freeze> {
    hpa.freeze.filter(|_| hpa.is_enforced())
}
