//! The counts that one write may get: invariants 4, 6 and 7, as docs/rules.md promises them.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::autoscaler::{Eyes, Hpa};
use super::moves::MAXIMUM;
use super::witness::Version;
use super::writers::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Deploy(Writer),
    Person,
    Autoscaler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Count(i64),
    /// The manifest names no count, and so the API server makes it 1.
    Dropped,
    /// The manifest names no count, and that leaves it alone.
    Nothing,
}

impl Ask {
    pub fn count(self) -> Option<i64> {
        match self {
            Self::Count(count) => Some(count),
            Self::Dropped => Some(1),
            Self::Nothing => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub source: Source,
    pub ask: Ask,
    pub sent: Instant,
    pub answered: Instant,
    /// A tool that finds nothing to change sends no request.
    pub was_sent: bool,
}

/// A write that was not refused, and the workload on either side of it.
pub struct Change<'a> {
    pub write: Write,
    pub before: &'a Version,
    pub after: &'a Version,
    /// The live count is this writer's own raise, which passed because the HPA was blind.
    pub follows_own_raise: bool,
}

impl Change<'_> {
    fn asked(&self) -> i64 {
        self.write.ask.count().unwrap_or(self.before.count)
    }

    /// How long a fall to 1 with no autoscaler is held, in case one is coming.
    pub fn wait_for_autoscaler(&self) -> Option<Duration> {
        let Source::Deploy(by) = self.write.source else { return None };
        let is_new_template = self.before.spec["template"] != self.after.spec["template"];
        let rolls = self.before.spec["strategy"]["type"] == "RollingUpdate";
        if self.asked() != 1 || self.before.count <= 1 {
            None
        } else if self.write.ask == Ask::Dropped && by.shows_a_drop() {
            Some(Duration::from_mins(1))
        } else {
            (by == Writer::Helm3 && (rolls || !is_new_template)).then_some(Duration::from_secs(15))
        }
    }

    pub fn may_get(&self, hpa: Option<&Hpa>) -> RangeInclusive<i64> {
        let (live, asked) = (self.before.count, self.asked());
        let counts = match hpa {
            None if self.wait_for_autoscaler().is_some() => vec![live],
            Some(hpa) if hpa.is_enforced() && asked != live => {
                let mut counts = self.under(hpa);
                if hpa.is_status_stale {
                    for eyes in [Eyes::Open, Eyes::MetricBroken] {
                        counts.extend(self.under(&Hpa { eyes, wanted: None, ..hpa.clone() }));
                    }
                }
                let fit = |count| hpa.freeze.map_or(count, |freeze| freeze.fit(count));
                counts.into_iter().map(fit).collect()
            }
            _ => vec![asked],
        };
        *counts.iter().min().unwrap()..=*counts.iter().max().unwrap()
    }

    /// One count, or two where the promise leaves room between them.
    fn under(&self, hpa: &Hpa) -> Vec<i64> {
        let (live, asked) = (self.before.count, self.asked());
        let in_range = |count: i64| count.clamp(hpa.minimum, MAXIMUM);
        let on_the_way = |count: i64| count.clamp(live.min(asked), live.max(asked));
        let held = on_the_way(in_range(live));
        let by = match self.write.source {
            Source::Deploy(by) => by,
            _ if asked == 0 => return vec![0],
            _ => return vec![in_range(asked), on_the_way(in_range(asked))],
        };
        let could_have_chosen_live = live > 0 || hpa.minimum == 0;
        if asked == 0 && hpa.minimum > 0 {
            vec![0]
        } else if hpa.works_at(live) && could_have_chosen_live {
            vec![held]
        } else if live == 0 {
            vec![asked.min(MAXIMUM), asked]
        } else if asked > live {
            vec![on_the_way(asked.min(MAXIMUM))]
        } else if asked > 0 && (self.follows_own_raise || self.before.is_owned_by(&by.manager())) {
            let least = hpa.wanted.unwrap_or(0).max(hpa.minimum).clamp(asked, held);
            let must_pass = self.follows_own_raise && hpa.wanted.is_some();
            vec![least, if must_pass { least } else { held }]
        } else {
            vec![held]
        }
    }
}
