//! The notes that say what a report covers.

use std::collections::HashMap;
use std::mem::discriminant;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use crate::cli::commands::audit::filter::Filter;
use crate::cli::commands::audit::reach::{Cause, Caveat, Hole, Reach};
use crate::model::ledger::waiting::LONGEST_WAIT;
use crate::text;

/// Further holes of one cause, and further namespaces, are only counted.
const MAX_NAMED: usize = 10;

/// `is_whole` is false if other notes tell of records that are lost.
pub fn notes(reach: &Reach, filter: &Filter, is_whole: bool) -> Vec<String> {
    let (mut notes, mut unnamed) = (Vec::new(), 0);
    let mut by_cause = HashMap::<_, usize>::new();
    for hole in &reach.holes {
        let times = by_cause.entry(discriminant(&hole.cause)).or_default();
        *times += 1;
        if *times <= MAX_NAMED {
            notes.push(of_hole(hole));
        } else {
            unnamed += 1;
        }
    }
    if unnamed > 0 {
        notes.push(format!("Missing at {unnamed} more times, which a shorter period would name."));
    }
    if !reach.left_out.is_empty() {
        let (named, more) = reach.left_out.split_at(reach.left_out.len().min(MAX_NAMED));
        let more =
            if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let (noun, verb) =
            if named.len() == 1 { ("namespace", "is") } else { ("namespaces", "are") };
        let list = named.join(", ");
        notes.push(format!(
            "Missing now: {noun} {list}{more}, which {verb} ignored or in mode off."
        ));
    }
    notes.extend(reach.caveats.iter().map(of_caveat));

    let period = match (filter.since, filter.until) {
        (None, None) => "all times".to_owned(),
        (Some(since), None) => format!("the time from {since:.0} until now"),
        (None, Some(until)) => format!("the time until {until:.0}"),
        (Some(since), Some(until)) => format!("the time from {since:.0} until {until:.0}"),
    };
    let end = if notes.is_empty() && is_whole { ", and none is known to be missing" } else { "" };
    let extent = match (reach.from, reach.until) {
        (None, _) => "There are no records".to_owned(),
        (Some(from), None) => format!("The records reach back to {from:.0}{end}"),
        (Some(from), Some(until)) => format!("The records reach from {from:.0} to {until:.0}{end}"),
    };
    notes.insert(0, format!("You asked for {period}. {extent}."));
    notes
}

fn of_hole(Hole { cause, from, until, release }: &Hole) -> String {
    let to_the_second = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
    let ceiling = |time: Timestamp| time.round(to_the_second).unwrap_or(time);
    let end = until.map_or("on".to_owned(), |until| format!("until {:.0}", ceiling(until)));
    let cause = match cause {
        Cause::NoGuardPod => "no guard pod is known to have answered".to_owned(),
        Cause::FailedCalls => "writes for which the API server could not call the guard".to_owned(),
        Cause::Killed { pod } => format!("what guard pod {pod} had not stored when it was killed"),
        Cause::Dropped { namespace, records } => {
            let place = if namespace.is_empty() { "" } else { " of namespace " };
            let records = text::counted(*records, "record", "records");
            format!("the guard dropped {records}{place}{namespace}")
        }
        Cause::ChartOff => "the chart's mode was off".to_owned(),
        Cause::SwitchedOff(subject) if subject.kind == "Namespace" => {
            format!("namespace {} was ignored or in mode off", subject.name)
        }
        Cause::SwitchedOff(workload) => {
            format!("{}/{workload} was in mode off", workload.namespace)
        }
    };
    let release = release.as_ref().map(|name| format!(" (ConfigMap {name})")).unwrap_or_default();
    format!("Missing from {from:.0} {end}: {cause}{release}.")
}

fn of_caveat(caveat: &Caveat) -> String {
    const OUTAGES: &str = "Outages and dropped records are not known";
    match caveat {
        Caveat::NoUptime => format!("{OUTAGES}, since the guard stores no uptime in this cluster."),
        Caveat::UptimeUnread(error) => {
            format!("{OUTAGES}, since the guard's uptime could not be read: {error}")
        }
        Caveat::UptimeBegins(time) => format!("{OUTAGES} before {time:.0}."),
        Caveat::NamespacesUnread(error) => {
            format!(
                "What is left out now is not known, since namespaces could not be read: {error}"
            )
        }
        Caveat::RepeatsMayWait => {
            format!(
                "Repeats of the last {} minutes may not be counted yet.",
                LONGEST_WAIT.as_mins()
            )
        }
        Caveat::GuardsLogOnly => "The guard's log shows neither outages nor impersonators; the \
                                  API server's audit log does."
            .to_owned(),
        Caveat::AuditLogOnly => "The API server's log has one record for a request, and none of \
                                 follow-ups or expired freezes; the guard's log does."
            .to_owned(),
    }
}
