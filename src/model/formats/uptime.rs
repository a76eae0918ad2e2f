//! When the guard pods were answering, and what they dropped. A ConfigMap of the chart's holds it,
//! so that `audit` can tell a quiet time from one without a guard.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Marks the ConfigMap.
pub const LABEL: &str = "hpa-guard.io/uptime";
/// Under this key the guard pods keep their `Uptime`.
pub const KEY: &str = "uptime";
/// Under this key the chart repeats its webhooks' selector, which the `view` role cannot read.
pub const SELECTOR_KEY: &str = "namespaceSelector";
/// How often a guard pod says that it is still answering.
pub const RENEW_EVERY: SignedDuration = SignedDuration::from_mins(1);

/// A pod that has missed two renewals is taken for dead.
const DEAD_AFTER: SignedDuration = SignedDuration::from_secs(150);
/// The spans of a pod and its replacement can miss each other by this, as their clocks differ.
const HANDOVER: SignedDuration = SignedDuration::from_secs(1);
/// Two pods that are replaced every day fit for longer than the usual retention.
const MAX_SPANS: usize = 100;
const MAX_NAMED_NAMESPACES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Uptime {
    pub retention: SignedDuration,
    /// By their start.
    pub spans: Vec<Span>,
}

/// A time in which one guard pod was ready, and had a webhook configuration to be called by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Span {
    pub pod: String,
    pub from: Timestamp,
    pub until: Timestamp,
    /// The pod saw the end. Without that, it is still answering or was killed.
    pub ended: bool,
    /// The chart's.
    pub mode: String,
    pub dropped: DroppedByNamespace,
}

/// Records that reached no ReplicaAudit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    pub records: u64,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// The empty name stands for all that do not fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedByNamespace(pub BTreeMap<String, Dropped>);

impl DroppedByNamespace {
    pub fn add(&mut self, namespace: &str, more: Dropped) {
        let fits = self.0.len() < MAX_NAMED_NAMESPACES || self.0.contains_key(namespace);
        let entry = self.0.entry(if fits { namespace } else { "" }.to_owned());
        let known = entry.or_insert(Dropped { records: 0, ..more });
        known.records = known.records.saturating_add(more.records);
        (known.from, known.until) = (known.from.min(more.from), known.until.max(more.until));
    }
}

impl Uptime {
    /// Takes a pod's own spans in place of their earlier states, and forgets the oldest.
    pub fn update(&mut self, own: &[Span], now: Timestamp) {
        let is_own =
            |span: &Span| own.iter().any(|it| (&it.pod, it.from) == (&span.pod, span.from));
        self.spans.retain(|span| !is_own(span));
        self.spans.extend_from_slice(own);
        self.spans.retain(|span| now.duration_since(span.until) <= self.retention);
        self.spans.sort_by_key(|span| span.from);
        self.spans.drain(..self.spans.len().saturating_sub(MAX_SPANS));
    }

    fn is_running(&self, span: &Span, now: Timestamp) -> bool {
        let has_restarted = self.spans.iter().any(|it| it.pod == span.pod && it.from > span.from);
        !span.ended && !has_restarted && now.duration_since(span.until) <= DEAD_AFTER
    }

    /// The spans whose pods went without storing what they had.
    pub fn killed(&self, now: Timestamp) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| !span.ended && !self.is_running(span, now))
    }

    /// The times that the chosen spans cover together, in order. One that goes on ends `now`.
    pub fn covered(
        &self,
        is_chosen: impl Fn(&Span) -> bool,
        now: Timestamp,
    ) -> Vec<(Timestamp, Timestamp)> {
        let mut times: Vec<(Timestamp, Timestamp)> = Vec::new();
        for span in self.spans.iter().filter(|span| is_chosen(span)) {
            let until = if self.is_running(span, now) { now.max(span.until) } else { span.until };
            match times.last_mut() {
                Some((_, end)) if span.from <= *end => *end = until.max(*end),
                _ => times.push((span.from, until)),
            }
        }
        times
    }

    /// The times since the first span in which no pod is known to have answered.
    pub fn outages(&self, now: Timestamp) -> Vec<(Timestamp, Timestamp)> {
        let covered = self.covered(|_| true, now);
        let next_starts = covered.iter().skip(1).map(|&(from, _)| from).chain([now]);
        let gaps = covered.iter().map(|&(_, until)| until).zip(next_starts);
        let is_real = |&(from, until): &(Timestamp, Timestamp)| {
            until.duration_since(from) >= HANDOVER || self.killed(now).any(|it| it.until == from)
        };
        gaps.filter(is_real).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn span((pod, from, until, ended): (&str, i64, i64, bool)) -> Span {
        Span { pod: pod.into(), from: at(from), until: at(until), ended, ..Span::default() }
    }

    #[test]
    fn an_outage_is_a_time_that_no_pod_vouches_for() {
        for (case, spans, outages, killed) in [
            ("a rollout", vec![("a", 0, 500, true), ("b", 490, 990, false)], vec![], 0),
            ("a stop", vec![("a", 0, 500, true), ("b", 600, 990, false)], vec![(500, 600)], 0),
            ("still down", vec![("a", 0, 990, true)], vec![(990, 1000)], 0),
            ("between renewals", vec![("a", 0, 950, false), ("b", 980, 980, false)], vec![], 0),
            ("a crash", vec![("a", 0, 950, false), ("a", 980, 980, false)], vec![(950, 980)], 1),
            ("a lost node", vec![("a", 0, 800, false)], vec![(800, 1000)], 1),
            ("one of two", vec![("a", 0, 990, false), ("b", 5, 300, false)], vec![], 1),
        ] {
            let uptime =
                Uptime { spans: spans.into_iter().map(span).collect(), ..Uptime::default() };
            let outages: Vec<_> = outages.iter().map(|&(from, end)| (at(from), at(end))).collect();
            assert_eq!(uptime.outages(at(1000)), outages, "{case}");
            assert_eq!(uptime.killed(at(1000)).count(), killed, "{case}");
        }
    }

    #[test]
    fn a_moment_between_two_spans_is_an_outage_only_after_a_kill() {
        for ended in [true, false] {
            let mut spans = [("a", 0, 500, ended), ("a", 500, 990, false)].map(span);
            spans[1].from += HANDOVER / 2;
            let uptime = Uptime { spans: spans.into(), ..Uptime::default() };
            assert_eq!(uptime.outages(at(1000)).is_empty(), ended);
        }
    }

    #[test]
    fn it_stays_small_however_often_pods_start_and_drop() {
        let mut uptime = Uptime { retention: SignedDuration::from_hours(1), spans: Vec::new() };
        for start in 0..1_000 {
            let mut own = span(("a", start, start, false));
            for namespace in 0..20 {
                let dropped = Dropped { records: 1, from: at(start), until: at(start) };
                own.dropped.add(&namespace.to_string(), dropped);
            }
            for _ in 0..2 {
                uptime.update(std::slice::from_ref(&own), at(start));
            }
        }
        assert_eq!((uptime.spans.len(), uptime.spans[0].from), (MAX_SPANS, at(900)));
        assert_eq!(
            (uptime.spans[0].dropped.0.len(), uptime.spans[0].dropped.0[""].records),
            (9, 12)
        );
        uptime.update(&[], at(3_600 + 998));
        assert_eq!(uptime.spans.len(), 2);
    }
}
