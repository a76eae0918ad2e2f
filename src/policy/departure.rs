//! An autoscaler's going, and whether it was part of the deploy that was held.

use jiff::{SignedDuration, Timestamp};

use super::asks::{Ask, Trace};
use super::{Facts, notes};
use crate::model::note::Origin;
use crate::model::{Autoscaler, AutoscalerKind, Mode, Name};

/// Without the guard a raise would have lasted for the HPA's scale-down window.
pub(super) const RAISE_WITHIN: SignedDuration = SignedDuration::from_mins(5);
/// Without the guard a fall would have lasted until the HPA's next sync.
const LOWER_WITHIN: SignedDuration = SignedDuration::from_secs(10);
/// Longer than a follow-up is tried for.
pub const DEPARTURE_MATTERS_FOR: SignedDuration = SignedDuration::from_mins(3);
/// For the garbage collector to take KEDA's HPA after its ScaledObject.
const GO_TOGETHER_WITHIN: SignedDuration = SignedDuration::from_secs(20);

/// An autoscaler that a guard pod saw leave a workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Departure {
    pub time: Timestamp,
    pub name: Name,
    pub kind: AutoscalerKind,
    pub is_kedas: bool,
    pub origin: Option<Origin>,
    pub mode: Option<Mode>,
    /// The counts that it last saw, wanted, and was frozen at. Not known after a gap in the watch.
    pub counts: Option<[i32; 3]>,
}

impl Departure {
    /// `earlier` is the same workload's previous one.
    pub fn of(gone: &Autoscaler, after_gap: bool, earlier: Option<Self>, now: Timestamp) -> Self {
        let frozen = gone.overrides.freeze.as_ref().map(|freeze| freeze.replicas);
        let this = Self {
            time: now,
            name: gone.name.clone(),
            kind: gone.kind,
            is_kedas: gone.keda,
            origin: gone.origin,
            mode: gone.overrides.mode,
            counts: (!after_gap).then_some([
                gone.current,
                gone.desired,
                frozen.unwrap_or(gone.desired),
            ]),
        };
        let goes_with = |earlier: &Self| {
            (earlier.is_kedas && gone.keda && earlier.kind != gone.kind)
                && now.duration_since(earlier.time) <= GO_TOGETHER_WITHIN
        };
        // The ScaledObject is what was deployed, and its HPA is what knew the count.
        match (earlier, gone.kind) {
            (None, _) => this,
            // This one may not have seen the other's last write.
            (Some(other), _) if !goes_with(&other) => Self { counts: None, ..this },
            (Some(object), AutoscalerKind::Hpa) => Self { counts: this.counts, ..object },
            (Some(hpa), AutoscalerKind::ScaledObject) => Self { counts: hpa.counts, ..this },
        }
    }

    /// Whether this, if it is the last autoscaler's, calls for the count of a noted ask.
    pub(super) fn calls_for(&self, ask: &Ask) -> bool {
        // The guard pod that held the write may have heard of the departure late.
        let apart = self.time.duration_since(ask.time).abs();
        if ask.count > ask.kept {
            return apart <= RAISE_WITHIN;
        }
        apart <= LOWER_WITHIN && ask.origin.is_some() && ask.origin == self.origin
    }
}

/// The ask that deleting this autoscaler would strand, for a warning to whoever does.
pub fn stranded_by<'a>(deleted: &Autoscaler, facts: &'a Facts, now: Timestamp) -> Option<&'a Ask> {
    let goes_too = |other: &Autoscaler| {
        (other.kind, &other.name) == (deleted.kind, &deleted.name) || deleted.has_made(other)
    };
    // KEDA deletes its HPA to pause, too.
    let is_last = (deleted.kind == AutoscalerKind::ScaledObject || !deleted.keda)
        && facts.autoscalers.all().iter().all(|other| goes_too(other));
    let lands = |ask: &Ask| {
        ask.trace == Trace::Note && Departure::of(deleted, false, None, now).calls_for(ask)
    };
    facts.memories.ask(now).filter(|ask| is_last && !lands(ask))
}

/// A review may refine a note's time, but only within the time for which a repeat keeps the old
/// note. That keeps a second upgrade in time, and a forged review powerless.
pub(super) fn refined(noted: Ask, remembered: Option<&Ask>) -> Ask {
    let is_repeat = |ask: &&Ask| {
        (ask.trace, ask.count, &ask.manager) == (Trace::Note, noted.count, &noted.manager)
            && (SignedDuration::ZERO..=notes::KEPT_FOR)
                .contains(&ask.time.duration_since(noted.time))
    };
    Ask { time: remembered.filter(is_repeat).map_or(noted.time, |ask| ask.time), ..noted }
}
