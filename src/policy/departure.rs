//! An autoscaler's going, and whether it was part of the deploy that was held.

use jiff::Timestamp;

use super::Facts;
use super::history::{Ask, Evidence};
use crate::model::note::Fingerprint;
use crate::model::windows::{GO_TOGETHER_WITHIN, LOWER_WITHIN, RAISE_WITHIN};
use crate::model::{Autoscaler, AutoscalerKind, Mode, Name, Tool};

/// An autoscaler that a guard pod saw leave a workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Departure {
    pub time: Timestamp,
    pub name: Name,
    pub kind: AutoscalerKind,
    pub is_kedas: bool,
    /// It, or another just before it, was only aimed elsewhere, as a canary tool does for a while.
    pub is_parked: bool,
    pub release: Option<Fingerprint>,
    pub manager: Option<Fingerprint>,
    pub mode: Option<Mode>,
    /// The counts that it last saw, wanted and was frozen at, and its minimum. They are not known
    /// after a gap in the watch.
    pub counts: Option<[i32; 4]>,
}

impl Departure {
    pub fn of(gone: &Autoscaler, still_exists: bool, after_gap: bool, now: Timestamp) -> Self {
        let frozen = gone.overrides.freeze.as_ref().map_or(gone.desired, |freeze| freeze.replicas);
        Self {
            time: now,
            name: gone.name.clone(),
            kind: gone.kind,
            is_kedas: gone.keda,
            is_parked: still_exists,
            release: gone.release,
            manager: gone.manager,
            mode: gone.overrides.mode,
            counts: (!after_gap).then_some([gone.current, gone.desired, frozen, gone.min]),
        }
    }

    /// What is known once this has followed the same workload's previous departure.
    #[must_use]
    pub fn after(self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        let is_parked = self.is_parked || (earlier.is_parked && earlier.name != self.name);
        let go_together = (earlier.is_kedas && self.is_kedas && earlier.kind != self.kind)
            && self.time.duration_since(earlier.time) <= GO_TOGETHER_WITHIN;
        // The ScaledObject is what was deployed, and its HPA is what knew the count.
        match self.kind {
            // This one may not have seen the other's last write.
            _ if !go_together => Self { counts: None, is_parked, ..self },
            AutoscalerKind::Hpa => Self { counts: self.counts, is_parked, ..earlier },
            AutoscalerKind::ScaledObject => Self { counts: earlier.counts, is_parked, ..self },
        }
    }

    /// Whether this, if it is the last autoscaler's, calls for the count of a noted ask.
    pub(super) fn calls_for(&self, ask: &Ask) -> bool {
        // The guard pod that held the write may have heard of the departure late.
        let apart = self.time.duration_since(ask.time).abs();
        if ask.count > ask.kept {
            return apart <= RAISE_WITHIN;
        }
        let is_same_writer = self.manager == Some(Fingerprint::of(&ask.manager));
        let is_same_deploy = match self.release {
            None => is_same_writer,
            // Helm's field manager is the name of its program, so only its release says who it is.
            release => {
                release == ask.release && (is_same_writer || Tool::of(&ask.manager) == Tool::Helm)
            }
        };
        apart <= LOWER_WITHIN && !self.is_parked && is_same_deploy
    }
}

/// The ask that deleting this autoscaler would strand, for a warning to whoever does.
pub fn stranded_by(deleted: &Autoscaler, facts: &Facts, now: Timestamp) -> Option<Ask> {
    let goes_too = |other: &Autoscaler| {
        (other.kind, &other.name) == (deleted.kind, &deleted.name) || deleted.has_made(other)
    };
    // KEDA deletes its HPA to pause, too.
    let is_last = (deleted.kind == AutoscalerKind::ScaledObject || !deleted.keda)
        && facts.autoscalers.all().iter().all(|other| goes_too(other));
    let lands = |ask: &Ask| {
        ask.evidence == Evidence::Note && Departure::of(deleted, false, false, now).calls_for(ask)
    };
    facts.remembered_ask(now).filter(|ask| is_last && !ask.awaits_autoscaler && !lands(ask))
}
