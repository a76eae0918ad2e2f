//! The invariants of docs/rules.md, judged from requests, stored objects and the twin alone.
//!
//! Wherever a named exception excuses something, the tally counts it under that name.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::autoscaler::Hpa;
use super::moves::MAXIMUM;
use super::promises::{Ask, Change, Source, Write};
use super::witness::Version;
use super::world::{CAP, POLICY_WORDS, World};
use super::writers::Writer;

pub const LAGGING_VIEW: &str = "exception: lagging-view";
pub const LATE_AUTOSCALER: &str = "exception: late-autoscaler";
/// How far a guard pod's view of an HPA may trail, and how long its own write may be under way.
const LAG: Duration = Duration::from_secs(2);
const TO_LOWER: Duration = Duration::from_secs(10);
/// From a hold until its record has been stored.
const TO_RECORD: Duration = Duration::from_secs(6);

/// A state of the HPA, or of having none, that has since given way to another.
struct Past {
    hpa: Option<Hpa>,
    ended: Instant,
}

#[derive(Clone, Copy)]
struct Hold {
    write: Write,
    asked: i64,
    left_a_note: bool,
    /// There was no autoscaler, so the count is to land then unless one has come.
    due: Option<Instant>,
}

impl Hold {
    fn is_by(&self, writer: Writer) -> bool {
        matches!(self.write.source, Source::Deploy(by) if by.manager() == writer.manager())
    }
}

/// A hold that nobody has overruled, and that has neither landed nor been reported.
struct Debt {
    hold: Hold,
    /// Nothing has happened since but that the HPA went, so a report alone may not be enough.
    is_plain: bool,
}

/// How the live count came about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Asked,
    RaisedWhileBlind(Writer),
    /// An autoscaler or a freeze wrote it, or let it stand.
    Chosen,
    /// The guard wrote it, because a later ask left no trace or an HPA went unseen.
    Excused,
}

pub struct Judge<'a> {
    world: &'a World,
    pub stored: Version,
    pub hpa: Option<Hpa>,
    past: Vec<Past>,
    /// Each HPA that was deleted: by whom it was written, and when it went.
    deletions: Vec<(Writer, Instant)>,
    /// The count last asked for, after any that an exception leaves standing.
    asks: Vec<i64>,
    holds: Vec<Hold>,
    debt: Option<Debt>,
    origin: Origin,
    frozen_since: Instant,
}

impl<'a> Judge<'a> {
    pub fn new(world: &'a World, created: Version) -> Self {
        Self {
            world,
            asks: vec![created.count],
            frozen_since: created.seen,
            stored: created,
            hpa: None,
            past: Vec::new(),
            deletions: Vec::new(),
            holds: Vec::new(),
            debt: None,
            origin: Origin::Asked,
        }
    }

    fn count(&self, what: &'static str) {
        self.world.witness.count(what);
    }

    /// Whether the HPA as it is passes the test, or else one that the guard may still have seen.
    fn finds(&self, at: Instant, race: &'static str, test: impl Fn(Option<&Hpa>) -> bool) -> bool {
        if test(self.hpa.as_ref()) {
            return true;
        }
        let was_so = self.past.iter().any(|past| past.ended + LAG > at && test(past.hpa.as_ref()));
        if was_so {
            self.count(race);
        }
        was_so
    }

    fn may_have_gone_unanswered(&self, write: Write) -> bool {
        write.answered - write.sent >= self.world.timeout
            || self.world.witness.was_a_pod_down(write.sent, write.answered)
    }

    fn complicate_debt(&mut self) {
        if let Some(debt) = &mut self.debt {
            debt.is_plain = false;
        }
    }

    pub fn hpa_changed(&mut self, hpa: Option<Hpa>) {
        let (ended, old) = (Instant::now(), std::mem::replace(&mut self.hpa, hpa));
        let name = |hpa: &Option<Hpa>| hpa.as_ref().map(|hpa| hpa.name.clone());
        let freeze = |hpa: &Option<Hpa>| hpa.as_ref().and_then(Hpa::freeze_in_force);
        if freeze(&old) != freeze(&self.hpa) {
            self.frozen_since = ended;
        }
        if let Some(old) = old.as_ref().filter(|_| name(&old) != name(&self.hpa)) {
            self.deletions.push((old.by, ended));
            // A guard that was told to keep out owes nothing.
            self.debt.take_if(|_| !old.is_enforced());
        }
        if self.hpa.is_some() {
            self.debt.take_if(|debt| debt.hold.due.is_some());
            self.complicate_debt();
        }
        self.origin = Origin::Chosen;
        self.past.push(Past { hpa: old, ended });
    }

    /// The workload has no autoscaler, but nobody has turned autoscaling off.
    pub fn hpa_aimed_elsewhere(&mut self) {
        self.hpa_changed(None);
        self.deletions.pop();
        self.complicate_debt();
    }

    /// Returns the version that was stored before.
    fn store(&mut self, version: Version) -> Version {
        if let Some(hpa) = self.hpa.as_mut().filter(|hpa| !hpa.is_on_at(self.stored.count)) {
            hpa.is_status_stale |= version.count > 0;
        }
        std::mem::replace(&mut self.stored, version)
    }

    pub fn autoscaler_wrote(&mut self, version: Version) {
        let count = version.count;
        self.stored = version;
        self.count("autoscaled");
        // Its write may have been under way when it was deleted.
        let rescaled = |hpa| Hpa { went_to_zero: count == 0, wanted: None, ..hpa };
        self.hpa_changed(self.hpa.clone().map(rescaled));
        self.complicate_debt();
    }

    /// Invariant 1: no write fails, but by the policy or for being a scale write under a freeze.
    pub fn failed(&self, write: Write, message: &str) -> Result<()> {
        let is_ruled_out = |hpa: Option<&Hpa>| {
            let freeze = hpa.and_then(Hpa::freeze_in_force).zip(write.ask.count());
            freeze.is_some_and(|(freeze, asked)| freeze.fit(asked) != asked)
        };
        let (is_right, what) = match write.source {
            Source::Deploy(_) => (message.contains(POLICY_WORDS), "denied by the policy"),
            _ => (self.finds(write.sent, LAGGING_VIEW, is_ruled_out), "refused under a freeze"),
        };
        ensure!(is_right, "invariant 1: the write failed: {message}");
        self.count(what);
        Ok(())
    }

    /// Whether the policy forbids the count that was asked for, or the one that is frozen.
    pub fn is_over_the_cap(&self, ask: Ask, sent: Instant) -> bool {
        let fit = |hpa: Option<&Hpa>| Some(hpa?.freeze_in_force()?.fit(0));
        ask.count() > Some(CAP) || self.finds(sent, LAGGING_VIEW, |hpa| fit(hpa) > Some(CAP))
    }

    /// A write of the episode's own. `after` is what was stored already if it changed nothing.
    pub fn written(&mut self, mut write: Write, after: Version) -> Result<()> {
        let by = if let Source::Deploy(by) = write.source { Some(by) } else { None };
        if write.ask == Ask::Dropped && by.is_some_and(|by| !by.can_drop(&self.stored)) {
            write.ask = Ask::Nothing;
        }
        let follows_own_raise = by.is_some_and(|by| self.origin == Origin::RaisedWhileBlind(by));
        let change = Change { write, before: &self.stored, after: &after, follows_own_raise };
        self.check_count(&change)?;
        let wait = change.wait_for_autoscaler().filter(|_| self.hpa.is_none());
        let before = self.store(after);
        let (live, result) = (before.count, self.stored.count);
        if result != live {
            self.origin = match (&self.hpa, by) {
                (Some(hpa), Some(by)) if 0 < live && live < result && !hpa.works_at(live) => {
                    let is_seen_to_pass = hpa.is_enforced() && hpa.freeze.is_none();
                    if is_seen_to_pass { Origin::RaisedWhileBlind(by) } else { Origin::Chosen }
                }
                _ if write.ask.count() == Some(result) => Origin::Asked,
                _ => Origin::Chosen,
            };
        }
        let asked = write.ask.count().filter(|_| write.source != Source::Autoscaler);
        let Some(asked) = asked else {
            // Its writer no longer asks for the held count. One that it dropped is still to land.
            self.debt.take_if(|it| it.hold.due.is_none() && by.is_some_and(|by| it.hold.is_by(by)));
            if self.stored.spec != before.spec || self.stored.annotations != before.annotations {
                self.complicate_debt();
            }
            return Ok(());
        };
        self.take_ask(write, asked, &before);
        let earlier = self.debt.take();
        if result == asked {
            return Ok(());
        }
        self.count("held");
        let left_a_note = by.is_some() && self.stored.note().is_some();
        let mut hold = Hold { write, asked, left_a_note, due: wait.map(|wait| write.sent + wait) };
        if let Some(Debt { hold: first, is_plain }) = earlier {
            let is_repeat = first.write.source == write.source && first.write.ask == write.ask;
            if is_repeat && is_plain && first.left_a_note && self.stored.spec == before.spec {
                ensure!(self.stored.note() == before.note(), "a repeat changed the note");
                self.count("a repeat stored nothing");
            }
            hold.due = hold.due.map(|due| first.due.map_or(due, |first| first.min(due)));
        }
        self.holds.push(hold);
        let is_plain = by.is_some() && self.hpa.as_ref().is_some_and(|hpa| hpa.freeze.is_none());
        // A count that was dropped under an autoscaler was left to it.
        let is_owed = write.ask != Ask::Dropped || hold.due.is_some();
        self.debt = is_owed.then_some(Debt { hold, is_plain });
        Ok(())
    }

    /// Invariants 4, 6 and 7, for one write.
    fn check_count(&self, change: &Change) -> Result<()> {
        let (write, live, result) = (change.write, change.before.count, change.after.count);
        let (asked, promised) = (write.ask.count(), change.may_get(self.hpa.as_ref()));
        if promised.contains(&result) {
            if result >= MAXIMUM && asked > Some(result) {
                self.count("exception: at-maximum");
            }
        } else if asked == Some(result) && self.may_have_gone_unanswered(write) {
            self.count("passed while a guard pod was away");
        } else if !self.finds(write.sent, LAGGING_VIEW, |it| change.may_get(it).contains(&result)) {
            let is_withheld = asked > Some(live) && result < *promised.start();
            let invariant = self.hpa.as_ref().map_or(7, |_| if is_withheld { 4 } else { 6 });
            bail!("invariant {invariant}: it got {result}, not {promised:?}, under {:?}", self.hpa);
        }
        Ok(())
    }

    /// An ask for the live count may leave nothing by which the guard could know of it.
    fn take_ask(&mut self, write: Write, asked: i64, before: &Version) {
        let after = &self.stored;
        let left_a_mark = after.spec != before.spec || after.owners != before.owners;
        let is_from_the_held = write.was_sent
            && matches!(write.source, Source::Deploy(by)
                if self.holds.last().is_some_and(|hold| hold.is_by(by)));
        // A scale write that is held at the live count stores nothing either.
        let is_quiet = asked == before.count || write.source == Source::Person;
        let exception = if left_a_mark || !is_quiet || before.note().is_none() {
            None
        } else if self.may_have_gone_unanswered(write) && write.was_sent {
            Some("exception: missed-ask")
        } else if after.annotations == before.annotations && !is_from_the_held {
            Some("exception: traceless-ask")
        } else {
            None
        };
        match exception {
            Some(exception) => self.count(exception),
            None => self.asks.clear(),
        }
        self.asks.push(asked);
    }

    /// Invariants 2 and 3.
    pub fn guard_wrote(&mut self, version: Version) -> Result<()> {
        let live = self.store(version).count;
        let (count, at) = (self.stored.count, self.stored.seen);
        let is_frozen_so = |hpa: Option<&Hpa>| {
            hpa.and_then(Hpa::freeze_in_force).is_some_and(|freeze| freeze.fit(live) == count)
        };
        if self.finds(at, LATE_AUTOSCALER, is_frozen_so) {
            self.count("brought to a freeze or a floor");
            // Whoever froze it has chosen another count since the hold.
            (self.debt, self.origin) = (None, Origin::Chosen);
            return Ok(());
        }
        let is_called_for = |hpa: Option<&Hpa>| {
            let minimum = hpa.filter(|hpa| hpa.is_enforced()).map(|hpa| hpa.minimum);
            count > live && self.asks.iter().any(|&asked| minimum.min(Some(asked)) == Some(count))
        };
        if is_called_for(self.hpa.as_ref())
            || (!self.asks.contains(&count) && self.finds(at, LATE_AUTOSCALER, is_called_for))
        {
            self.count("raised to a new minimum");
            self.origin = Origin::Chosen;
            return Ok(());
        }
        let is_alone = self.finds(at, LATE_AUTOSCALER, |hpa| hpa.is_none());
        ensure!(is_alone, "invariant 3: the guard wrote {count} under {:?}", self.hpa);
        let last = self.asks.last().copied();
        ensure!(self.asks.contains(&count), "invariant 2: it wrote {count}; the ask was {last:?}");
        ensure!(count <= CAP, "the guard's {count} got round the policy");

        let holds = || self.holds.iter().filter(|hold| hold.asked == count);
        let has_waited =
            |hold: &&Hold| hold.due.is_some_and(|due| self.waited_alone(hold, due, at));
        let waited = holds().rfind(has_waited);
        let missed_an_hpa = waited.is_some_and(|hold| {
            self.past.iter().any(|past| past.hpa.is_some() && past.ended > hold.write.answered)
        });
        if waited.is_some() {
            self.count("a dropped count landed");
        } else {
            let gone = self.past.iter().rfind(|past| past.hpa.is_some() && past.ended < at);
            let gone = gone.and_then(|past| past.hpa.as_ref());
            let is_enforced = gone.is_some_and(|it| it.is_enforced() || self.may_be_a_new_pod(at));
            ensure!(is_enforced, "the guard wrote {count} after {gone:?}");
            ensure!(
                count > live || holds().any(|hold| self.went_with(hold)),
                "the guard lowered the count to {count}, but no HPA of that writer's went with it"
            );
            self.count(if count > live { "handed back, up" } else { "handed back, down" });
        }
        self.debt.take_if(|debt| debt.hold.asked == count);
        let is_plain = last == Some(count) && !missed_an_hpa;
        self.origin = if is_plain { Origin::Asked } else { Origin::Excused };
        Ok(())
    }

    /// Whether the wait for an autoscaler has run out, and none came that the guard must have seen.
    fn waited_alone(&self, hold: &Hold, due: Instant, at: Instant) -> bool {
        let lasted = |pair: &[Past]| {
            let (came, went) = (pair[0].ended, pair[1].ended);
            pair[1].hpa.is_some() && came > hold.write.sent && went - came > LAG && came + LAG < due
        };
        at + LAG > due && (!self.past.windows(2).any(lasted) || self.may_be_a_new_pod(at))
    }

    /// One that started after the last HPA went knows neither that it came nor what its mode was.
    fn may_be_a_new_pod(&self, at: Instant) -> bool {
        let went = self.past.iter().rfind(|past| past.hpa.is_some()).map_or(at, |past| past.ended);
        let is_unseen = self.world.witness.was_a_pod_down(went, at);
        if is_unseen {
            self.count("exception: unseen-autoscaler");
        }
        is_unseen
    }

    /// Whether an HPA of the same writer's was deleted close to the hold.
    fn went_with(&self, hold: &Hold) -> bool {
        self.deletions.iter().any(|&(by, went)| {
            let apart = (went - hold.write.answered).max(hold.write.sent - went);
            hold.is_by(by) && apart <= TO_LOWER + LAG
        })
    }

    /// In the plain cases a report is not enough, unless it is the policy's.
    fn must_land(&self, Debt { hold, is_plain }: &Debt) -> bool {
        let is_in_time = hold.asked > self.stored.count
            || self.deletions.last().is_some_and(|&(by, went)| {
                // Only a guard pod that saw the last ask and the HPA go may lower the count.
                let (sent, until) = (hold.write.sent, went + TO_LOWER + LAG);
                hold.write.source == Source::Deploy(by)
                    && went > hold.write.answered
                    && went - sent < TO_LOWER / 2
                    && !self.world.witness.was_a_pod_down(sent, until)
            });
        hold.due.is_some() || (*is_plain && is_in_time)
    }

    pub fn reported(&mut self, message: &str) {
        let Some(debt @ Debt { hold, .. }) = &self.debt else { return };
        let mut numbers = message.split(|c: char| !c.is_ascii_digit());
        let advised = message.split("--replicas=").nth(1);
        let advised = advised.and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        let asked = hold.asked.to_string();
        if hold.asked > CAP && message.contains(POLICY_WORDS) && numbers.any(|it| it == asked) {
            self.count("reported, in the policy's words");
        } else if advised == Some(&asked) && !self.must_land(debt) {
            self.count("reported");
        } else {
            return;
        }
        self.debt = None;
    }

    /// As `check_rest`, but a dropped count may still be waiting for an autoscaler.
    pub fn check_nothing_is_due(&mut self) -> Result<()> {
        let is_waiting = self.debt.as_ref().is_some_and(|debt| debt.hold.due.is_some());
        if is_waiting { Ok(()) } else { self.check_rest() }
    }

    /// Invariant 5, and that a freeze takes effect. It fails for as long as the guard owes either.
    pub fn check_rest(&mut self) -> Result<()> {
        let (count, witness) = (self.stored.count, &self.world.witness);
        self.debt.take_if(|debt| debt.hold.asked == count);
        if let Some(hpa) = &self.hpa {
            // A write that no guard pod answered passes even a freeze.
            let may_have_passed = witness.was_a_pod_down(self.frozen_since, self.stored.seen);
            let freeze = hpa.freeze_in_force().filter(|freeze| freeze.fit(count) != count);
            ensure!(freeze.is_none() || may_have_passed, "the count is {count} under {hpa:?}");
        } else if let Some(debt @ Debt { hold, .. }) = &self.debt {
            let (asked, sent) = (hold.asked, hold.write.sent);
            ensure!(!self.must_land(debt), "{asked} is not handed back; the count is {count}");
            if hold.left_a_note || !witness.was_a_pod_down(sent, sent + TO_RECORD) {
                bail!("invariant 5: {asked} has not landed, and no report names it");
            }
            self.debt = None;
            self.count("exception: lost-witness");
        }
        Ok(())
    }

    /// Invariants 6 and 7, at rest: each way in which the count may differ from the twin's.
    pub fn compare(&self, twin: i64, twin_was_given: i64, load: i64) -> Result<()> {
        let count = self.stored.count;
        self.count(match &self.hpa {
            Some(hpa) if hpa.freeze_in_force().is_some() => "at rest: frozen",
            Some(hpa) if hpa.works_at(count) => {
                let desired = hpa.desires(count, load);
                ensure!(count == desired, "the count is {count}, and the HPA wants {desired}");
                ensure!(twin == count || twin == 0, "the twin has {twin}, and not {count}");
                if twin == count { "at rest: as the twin" } else { "at rest: the twin is off" }
            }
            _ if count == twin => "at rest: as the twin",
            Some(_) => "at rest: held by an HPA that has stopped working",
            None if count == twin_was_given => "at rest: as the twin, before its HPA moved it",
            None if self.origin == Origin::Chosen => "at rest: as the HPA left it",
            None if self.origin == Origin::Excused => "at rest: as an exception left it",
            None => bail!("invariant 7: no autoscaler chose {count}, and the twin has {twin}"),
        });
        Ok(())
    }
}
