//! How far the records reach, and what is known to be missing from them.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::core::{Selector, SelectorExt};

use super::filter::Filter;
use crate::model::ledger::Setting;
use crate::model::ledger::waiting::{LONGEST_WAIT, may_be_waiting};
use crate::model::uptime::{RENEW_EVERY, Uptime};
use crate::model::{Ledger, Mode, Record, Run, WorkloadRef};

/// Failed calls that are no further apart are taken for one outage.
const SAME_OUTAGE_SECONDS: i64 = 60;

type Labels = BTreeMap<String, String>;

/// What one release of the chart has stored of itself.
pub struct Release {
    /// Its ConfigMap, as `namespace/name`.
    pub name: String,
    pub selector: Selector,
    pub uptime: Uptime,
}

/// An error says why that part could not be read.
pub struct ClusterFacts {
    pub releases: Result<Vec<Release>, String>,
    /// Those that were asked about.
    pub namespaces: Result<BTreeMap<String, Labels>, String>,
    /// The changes of settings in those namespaces, whichever workloads were asked about.
    pub of_namespaces: Vec<Run>,
}

#[derive(Default)]
pub struct LogFacts {
    pub missed_seconds: BTreeSet<i64>,
    pub dropped: BTreeMap<Timestamp, u64>,
    /// A record was skipped.
    pub is_damaged: bool,
    first_and_last: Option<(Timestamp, Timestamp)>,
    has_guards_lines: bool,
    has_audit_events: bool,
    switches: Vec<Run>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// Absent if there are no records, and nothing shows that there could be.
    pub from: Option<Timestamp>,
    /// Absent if they go on.
    pub until: Option<Timestamp>,
    /// Those in the period that was asked for.
    pub holes: Vec<Hole>,
    /// The namespaces that are ignored or in mode `off` now.
    pub left_out: Vec<String>,
    pub caveats: Vec<Caveat>,
}

/// A time from which records may be missing.
#[derive(Debug, PartialEq, Eq)]
pub struct Hole {
    pub cause: Cause,
    pub from: Timestamp,
    /// Absent if it has no known end.
    pub until: Option<Timestamp>,
    /// Named only where there are several.
    pub release: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cause {
    NoGuardPod,
    FailedCalls,
    Killed {
        pod: String,
    },
    /// The namespace is empty where it is not known.
    Dropped {
        namespace: String,
        records: u64,
    },
    ChartOff,
    SwitchedOff(WorkloadRef),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Caveat {
    NoUptime,
    UptimeUnread(String),
    NamespacesUnread(String),
    /// There are records from before the uptime begins, at this time.
    UptimeBegins(Timestamp),
    RepeatsMayWait,
    GuardsLogOnly,
    AuditLogOnly,
}

impl Hole {
    fn new(cause: Cause, from: Timestamp, until: Option<Timestamp>) -> Self {
        Self { cause, from, until, release: None }
    }
}

fn is_switch(record: &Record) -> bool {
    [Setting::Mode, Setting::Ignore].iter().any(|setting| setting.is_changed_by(record))
}

impl LogFacts {
    pub fn add_record(&mut self, record: &Record, is_audited: bool) {
        let (first, last) = self.first_and_last.unwrap_or((record.time, record.time));
        self.first_and_last = Some((first.min(record.time), last.max(record.time)));
        *(if is_audited { &mut self.has_audit_events } else { &mut self.has_guards_lines }) = true;
        if is_switch(record) {
            self.switches.push(Arc::new(record.clone()).into());
        }
    }
}

impl Reach {
    pub fn of_logs(facts: &LogFacts, filter: &Filter) -> Self {
        let mut holes = switched_off(facts.switches.iter(), filter);
        let seconds: Vec<_> = facts.missed_seconds.iter().copied().collect();
        for outage in seconds.chunk_by(|earlier, later| later - earlier <= SAME_OUTAGE_SECONDS) {
            let at = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
            let (from, until) = (at(outage[0]), at(outage[outage.len() - 1] + 1));
            holes.push(Hole::new(Cause::FailedCalls, from, Some(until)));
        }
        let dropped: Vec<_> = facts.dropped.iter().collect();
        let is_close = |a: &(&Timestamp, _), b: &(&Timestamp, _)| {
            b.0.duration_since(*a.0).as_secs() <= SAME_OUTAGE_SECONDS
        };
        for burst in dropped.chunk_by(is_close) {
            let records = burst.iter().fold(0, |all: u64, (_, more)| all.saturating_add(**more));
            // The guard reports each second's drops at its end.
            let from = before(*burst[0].0, SignedDuration::from_secs(1));
            let cause = Cause::Dropped { namespace: String::new(), records };
            holes.push(Hole::new(cause, from, Some(*burst[burst.len() - 1].0)));
        }
        let caveat = match (facts.has_guards_lines, facts.has_audit_events || !seconds.is_empty()) {
            (true, false) => Some(Caveat::GuardsLogOnly),
            (false, true) => Some(Caveat::AuditLogOnly),
            _ => None,
        };
        let (from, until) = facts.first_and_last.unzip();
        Self { from, until, holes, caveats: caveat.into_iter().collect(), ..Self::default() }
            .within(filter)
    }

    pub fn of_cluster(
        facts: &ClusterFacts,
        ledgers: &[Ledger],
        filter: &Filter,
        now: Timestamp,
    ) -> Self {
        let runs = || ledgers.iter().flat_map(|ledger| &ledger.history);
        let of_workloads = runs().filter(|run| run.record.kind != "Namespace");
        let holes = switched_off(of_workloads.chain(&facts.of_namespaces), filter);
        let oldest = runs().filter(|run| filter.wants_workload(&run.record));
        let oldest = oldest.map(|run| run.first_seen).min();
        let mut reach = Self { from: oldest, holes, ..Self::default() };

        let all = facts.releases.as_deref().unwrap_or_default();
        let is_asked_about = |release: &&Release| {
            let namespaces = facts.namespaces.as_ref().ok().filter(|_| all.len() > 1);
            namespaces.is_none_or(|all| all.values().any(|it| release.selector.matches(it)))
        };
        for release in all.iter().filter(is_asked_about) {
            let name = (all.len() > 1).then_some(&release.name);
            let holes = holes_in(&release.uptime, filter, now);
            reach.holes.extend(holes.map(|hole| Hole { release: name.cloned(), ..hole }));
        }
        let uptimes = || all.iter().filter(is_asked_about).map(|release| &release.uptime);
        let begins = uptimes().filter_map(|uptime| Some(uptime.spans.first()?.from)).max();
        if let Some(begins) = begins {
            // Before the retention, only some runs are left.
            let horizon = uptimes().map(|uptime| before(now, uptime.retention)).max();
            let from = oldest.map_or(begins, |oldest| oldest.min(begins));
            let from = from.max(horizon.unwrap_or(from));
            reach.from = Some(from);
            if from < begins && filter.wants_time(from, begins) {
                reach.caveats.push(Caveat::UptimeBegins(begins));
            }
        } else {
            let error = facts.releases.as_ref().err().cloned();
            reach.caveats.push(error.map_or(Caveat::NoUptime, Caveat::UptimeUnread));
        }

        match &facts.namespaces {
            Ok(namespaces) => {
                let left_out = namespaces.iter().filter(|(_, labels)| is_left_out(labels, all));
                reach.left_out = left_out.map(|(name, _)| name.clone()).collect();
            }
            Err(error) => reach.caveats.push(Caveat::NamespacesUnread(error.clone())),
        }
        let may_grow = |ledger: &Ledger| {
            let mut shown = ledger.history.iter().filter(|run| filter.wants(run));
            shown.any(|run| {
                run.record.is_attempt() && may_be_waiting(&ledger.history, run, now, now)
            })
        };
        if ledgers.iter().any(may_grow) {
            reach.caveats.push(Caveat::RepeatsMayWait);
        }
        reach.within(filter)
    }

    fn within(mut self, filter: &Filter) -> Self {
        self.holes
            .retain(|hole| filter.wants_time(hole.from, hole.until.unwrap_or(Timestamp::MAX)));
        self.holes.sort_by_key(|hole| hole.from);
        self
    }
}

fn before(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}

fn is_left_out(labels: &Labels, releases: &[Release]) -> bool {
    let label = |setting: Setting| labels.get(setting.key());
    label(Setting::Ignore).is_some_and(|value| value == "true")
        || label(Setting::Mode).is_some_and(|value| value.parse() == Ok(Mode::Off))
        || !(releases.is_empty() || releases.iter().any(|it| it.selector.matches(labels)))
}

fn holes_in(uptime: &Uptime, filter: &Filter, now: Timestamp) -> impl Iterator<Item = Hole> {
    let between =
        move |cause, (from, until)| Hole::new(cause, from, (until < now).then_some(until));
    let outages = uptime.outages(now).into_iter().map(move |time| between(Cause::NoGuardPod, time));
    let off = uptime.covered(|span| span.mode == Mode::Off.as_str(), now);
    let off = off.into_iter().map(move |time| between(Cause::ChartOff, time));
    // It had repeats from before its last renewal, and lived at most until the next.
    let killed = uptime.killed(now).map(move |span| {
        let first = uptime.spans.iter().find(|other| other.pod == span.pod).unwrap_or(span);
        let from = before(span.until, LONGEST_WAIT).max(first.from);
        let until = span.until.checked_add(RENEW_EVERY).unwrap_or(now).min(now);
        Hole::new(Cause::Killed { pod: span.pod.clone() }, from, Some(until))
    });
    let drops = uptime.spans.iter().flat_map(|span| &span.dropped.0);
    let drops =
        drops.filter(|(namespace, _)| namespace.is_empty() || filter.wants_namespace(namespace));
    let drops = drops.map(|(namespace, dropped)| {
        let cause = Cause::Dropped { namespace: namespace.clone(), records: dropped.records };
        Hole::new(cause, dropped.from, Some(dropped.until))
    });
    outages.chain(off).chain(killed).chain(drops)
}

/// The times in which, by their records, a namespace or an autoscaler had switched the guard off.
fn switched_off<'a>(runs: impl Iterator<Item = &'a Run>, filter: &Filter) -> Vec<Hole> {
    let is_asked_about = |record: &Record| match record.kind.as_str() {
        "Namespace" => filter.wants_namespace(&record.namespace),
        _ => filter.wants_workload(record),
    };
    // A run shows only its first and its last time, and lasts as a whole if it switches off.
    let mut switches: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in runs.filter(|run| is_switch(&run.record) && is_asked_about(&run.record)) {
        switches.entry(run.record.workload()).or_default().push(run);
    }
    let mut holes = Vec::new();
    for (workload, mut runs) in switches {
        runs.sort_by_key(|run| run.last_seen);
        let mut since: Option<Timestamp> = None;
        let cause = || Cause::SwitchedOff(workload.clone());
        for run in runs {
            if run.record.mode == Mode::Off {
                since = Some(since.map_or(run.first_seen, |since| since.min(run.first_seen)));
            } else if let Some(from) = since.take() {
                holes.push(Hole::new(cause(), from, Some(run.last_seen)));
            }
        }
        holes.extend(since.map(|from| Hole::new(cause(), from, None)));
    }
    holes
}
