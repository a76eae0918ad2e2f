//! The one place that says which count was last asked for and is still owed.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::StoredObject;
use super::history::{Ask, Event, Evidence, History};
use crate::model::note::Note;
use crate::model::windows::REPORT_WITHIN;

/// The workload shows which of the reviewed writes were stored. Without it, all are believed.
pub fn last_ask(
    workload: Option<&StoredObject>,
    histories: &[&History],
    now: Timestamp,
) -> Option<Ask> {
    let mut events: Vec<_> = histories.iter().flat_map(|history| history.events()).collect();
    events.sort_by_key(|event| Reverse(event.time()));
    let ask = match workload.and_then(|it| it.open_note(now).zip(it.noted_ask(now))) {
        Some((note, noted)) => since_note(note, noted, &events)?,
        None => without_note(workload, &events)?.clone(),
    };
    let reports_it = |event: &&Event| match **event {
        Event::Reported { time, count } => time >= ask.time && count == ask.count,
        _ => false,
    };
    let is_owed = now.duration_since(ask.time) <= REPORT_WITHIN
        && workload.is_none_or(|workload| ask.uid.is_empty() || ask.uid == workload.uid)
        && !events.iter().any(reports_it);
    is_owed.then_some(ask)
}

/// Any other workload write would have ended or replaced the note, so it was never stored.
fn since_note(note: &Note, noted: Ask, events: &[&Event]) -> Option<Ask> {
    // A write adds its writer to the note, unless that only waits for an autoscaler.
    let is_repeat = |ask: &Ask| {
        (ask.count, ask.awaits_autoscaler) == (noted.count, noted.awaits_autoscaler)
            && (ask.evidence == Evidence::DryRun
                || ask.awaits_autoscaler
                || note.names(&ask.manager))
    };
    for event in events.iter().take_while(|event| event.time() >= noted.time) {
        match event {
            Event::Finished(_) => return None,
            Event::Held(ask) if ask.evidence == Evidence::ScaleWrite => return Some(ask.clone()),
            // A repeat stores nothing, so only its review has its time.
            Event::Held(ask) if is_repeat(ask) => {
                return Some(Ask {
                    evidence: noted.evidence,
                    release: noted.release,
                    ..ask.clone()
                });
            }
            _ => {}
        }
    }
    Some(noted)
}

fn without_note<'a>(workload: Option<&StoredObject>, events: &[&'a Event]) -> Option<&'a Ask> {
    let is_unconfirmed = |event: &Event| match (event, workload) {
        (Event::Held(ask), Some(workload)) => {
            ask.evidence == Evidence::Note && workload.own_note().is_none_or(|it| !it.is_contested)
        }
        // The autoscaler may have moved the count on, but in doubt the earlier ask is reported.
        (Event::Passed { to: Some(to), .. }, Some(workload)) => workload.count != Some(*to),
        _ => false,
    };
    for event in events.iter().filter(|event| !is_unconfirmed(event)) {
        match event {
            Event::Held(ask) => return Some(ask),
            Event::Passed { .. } | Event::Finished(_) => return None,
            Event::Reported { .. } => {}
        }
    }
    None
}
