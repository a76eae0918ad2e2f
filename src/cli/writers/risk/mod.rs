//! Weighs the evidence of whether each writer of a workload still asks for a count.

pub mod rescales;
mod standings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use self::rescales::Rescale;
use self::standings::Standing;
pub use self::standings::{Evidence, MissingEvidence, Risk, Standings, State, UnknownWriter};
use super::actor::Actor;
use crate::cli::objects::last_write::SpecWriter;
use crate::cli::objects::parking::Parking;
use crate::model::ledger::MAX_PAUSE;
use crate::model::ledger::waiting::may_be_waiting;
use crate::model::note::{Fingerprint, Note};
use crate::model::windows::REPORT_WITHIN;
use crate::model::writer::{LAST_APPLIED, ManifestStore};
use crate::model::{Action, Run, Tool, Via};
use crate::policy::{Manifest, Reason};

/// Shown as `kubectl apply`.
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";
/// Long enough for a weekly deploy. After that, the writer may as well have gone.
const RECORD_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// The API server dates a write and the guard its record, and a held write must not seem to have
/// come after itself.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_millis(250);
/// For this long, the record of a held write may still be on its way.
const RECORD_DELAY: SignedDuration = SignedDuration::from_secs(8);
/// A writer that was held this often, and again within the hour, is on a timer and has not stopped.
const HOLDS_OF_A_HABIT: u64 = 10;
/// A person scales by hand once or twice; more is a program.
const SCALE_WRITES_OF_A_FIGHT: u64 = 3;

/// What the guard has to do with a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GuardRole {
    /// Nothing shows that it was ever installed.
    #[default]
    Absent,
    /// It may have left the count unowned, but its records would not show an ask now.
    NotRecording,
    Recording,
}

#[derive(Clone, Debug, Default)]
pub struct WriterEvidence<'a> {
    pub replicas: Option<i32>,
    pub last_applied: Manifest,
    pub kapp_original: Manifest,
    pub helm_release: Manifest,
    pub writers: &'a [SpecWriter],
    pub generation: i64,
    pub note: Option<&'a Note>,
    /// Another program keeps it at 0 on purpose.
    pub is_parked: bool,
    /// When an autoscaler last set the count.
    pub last_scale: Option<Timestamp>,
    /// When the oldest autoscaler was created.
    pub autoscaled_since: Timestamp,
    /// The Events of each HPA.
    pub rescales: &'a [Vec<Rescale>],
    pub guard: GuardRole,
    /// The guard's records, newest first.
    pub history: &'a [Run],
}

impl WriterEvidence<'_> {
    pub fn standings(&self, now: Timestamp) -> Standings {
        let mut found = Standings::default();
        for (tool, usual_name, evidence) in [
            (Tool::KubectlApply, "kubectl apply", Evidence::LastApplied),
            (Tool::Kapp, "kapp", Evidence::LastApplied),
            (Tool::Helm, "helm", Evidence::HelmRelease),
        ] {
            let store = tool.row().manifest;
            let mut managers = self.deployers().map(|writer| writer.manager.as_str());
            let name = managers
                .find(|&name| name != CLIENT_SIDE_APPLY && self.source(name) == Some(store))
                .unwrap_or(usual_name);
            match self.manifest(store) {
                Manifest::Count(count) => found.add(name, Standing::Asks(Some(count), evidence)),
                Manifest::NoCount => found.add(name, Standing::Fixed),
                Manifest::Unseen => {}
            }
        }

        let managers = self.deployers().map(|writer| writer.manager.as_str());
        let mut names: BTreeSet<_> = managers.chain(self.asks().map(name_of)).collect();
        names.retain(|name| self.source(name).is_none());
        let mut others: BTreeMap<_, _> =
            names.into_iter().map(|name| (name, self.judge(name, now))).collect();
        let asks = |standing: &Option<_>| matches!(standing, Some(Standing::Asks(..)));
        if found.at_risk.is_empty() && !others.values().any(asks) {
            self.explain_resets(&mut others);
        }
        // Platforms name the HPA controller as they like, so only kubectl is sure not to be it.
        let is_by_hand =
            |one: &SpecWriter| one.through_scale && Tool::of(&one.manager) == Tool::KubectlApply;
        if self.last_scale.is_some()
            && self.writers.iter().any(|one| one.owns_count && is_by_hand(one))
            && !others.values().any(|standing| matches!(standing, Some(Standing::Scales(..))))
        {
            found.add("kubectl", Standing::Scales(self.replicas, Evidence::FieldOwner));
        }
        for (name, standing) in others {
            if let Some(standing) = standing {
                found.add(name, standing);
            }
        }
        found
    }

    /// A writer for which no stored manifest speaks. Nothing if it has shown no interest in the
    /// count.
    fn judge(&self, name: &str, now: Timestamp) -> Option<Standing> {
        let entries = || self.deployers().filter(|one| one.manager == name);
        let (applies, is_helm) = (entries().any(|one| one.applies), Tool::of(name) == Tool::Helm);
        let latest = self.asks().find(|run| name_of(run) == name);
        // A downscaler may write under its library's name.
        let has_parked_it = self.is_parked && entries().any(|one| one.owns_count && !one.applies);
        if latest.is_none() && (has_parked_it || Parking::is_done_by(name)) {
            return None;
        }
        // Helm 3 sends 1 for a chart that has no count, and then owns that 1.
        let may_be_default =
            is_helm && !applies && latest.map_or(self.replicas, |run| run.record.asked) == Some(1);
        if !may_be_default && entries().any(|one| one.owns_count && self.means_its_count(one)) {
            return Some(Standing::Asks(self.replicas, Evidence::FieldOwner));
        }
        if is_one_off(name) {
            return None;
        }

        if let Some(note) = self.standing_note(name, now).filter(|_| !may_be_default) {
            return Some(Standing::Asks(Some(note.asked), Evidence::Records));
        }

        let written = entries().filter_map(|one| one.time).max();
        let is_disowning = applies && self.would_still_own(written);
        let doubt = Standing::NotKnown(if is_helm {
            MissingEvidence::Release
        } else {
            MissingEvidence::Deploy
        });
        let Some(run @ Run { record, last_seen, .. }) = latest else {
            return if is_disowning {
                Some(Standing::Fixed)
            } else {
                (applies || is_helm).then_some(doubt)
            };
        };
        let has_written_since = written.is_some_and(|at| {
            at.duration_since(*last_seen) > CLOCK_SKEW
                && !may_be_waiting(self.history, run, at, now - RECORD_DELAY)
        });
        let is_unheld = written.is_some_and(|at| now.duration_since(at) > RECORD_DELAY);
        let is_cured =
            has_written_since && is_unheld && (self.guard == GuardRole::Recording || is_disowning);
        Some(if is_cured || record.reason == Reason::CountDropped.as_str() {
            Standing::Fixed
        } else if may_be_default
            || has_written_since
            || now.duration_since(*last_seen) >= RECORD_LIFETIME
        {
            doubt
        } else if applies && !self.is_habit(name, *last_seen, now) {
            Standing::HasAsked(record.asked)
        } else {
            Standing::Asks(record.asked, Evidence::Records)
        })
    }

    /// The note of this writer's held count, while the guard would end it for a write or a dry run
    /// of the writer's that names no count.
    fn standing_note(&self, name: &str, now: Timestamp) -> Option<&Note> {
        self.note.filter(|note| {
            let is_spent = Some(note.asked) == self.replicas
                || (note.stored_generation != Some(self.generation)
                    && now.duration_since(note.time) > REPORT_WITHIN);
            (note.manager == name || note.writers.contains(&Fingerprint::of(name)))
                && !(is_spent || note.is_contested || note.awaits_autoscaler)
                && self.guard == GuardRole::Recording
        })
    }

    fn is_habit(&self, name: &str, last_seen: Timestamp, now: Timestamp) -> bool {
        let its_own = self.asks().filter(|run| name_of(run) == name);
        its_own.fold(0, |all, run| run.count.saturating_add(all)) >= HOLDS_OF_A_HABIT
            && now.duration_since(last_seen) <= MAX_PAUSE
    }

    /// Whether a server-side apply at this time would own the count now, had it named one.
    fn would_still_own(&self, written: Option<Timestamp>) -> bool {
        let mut owners = self.writers.iter().filter(|one| one.owns_count).peekable();
        // Without the guard, a count that had an owner keeps one.
        if owners.peek().is_none() && self.guard == GuardRole::Absent {
            return true;
        }
        // An earlier autoscaler may have moved it from its default.
        let inherited = Some(self.autoscaled_since).filter(|_| self.replicas != Some(1));
        let recorded = self.history.iter().find(|run| run.record.write == Via::Scale);
        let moved = self.last_scale.or(inherited).max(recorded.map(|run| run.last_seen));
        // Nothing says when any other owner took it.
        owners.all(SpecWriter::owns_for_the_hpa) && written > moved
    }

    /// Blames someone for the resets that the HPA's Events show, which do not say who it was.
    fn explain_resets<'a>(&'a self, others: &mut BTreeMap<&'a str, Option<Standing>>) {
        if !self.was_undone_since(None) {
            return;
        }
        if let Some(Run { record, .. }) = self.second_scaler() {
            others.insert(&record.user, Some(Standing::Scales(record.asked, Evidence::Records)));
            return;
        }
        let is_fixed = |name: &str| others.get(name).is_none_or(|is| *is == Some(Standing::Fixed));
        // Earlier resets may be those of a writer that has been fixed since.
        let fixed = self.deployers().filter(|one| is_fixed(&one.manager));
        let is_recent = self.was_undone_since(fixed.filter_map(|one| one.time).max());
        let mut suspects: Vec<_> = others.keys().copied().collect();
        suspects.retain(|name| !is_fixed(name) && !is_one_off(name));
        match suspects[..] {
            [only]
                if is_recent
                    && !matches!(
                        others[only],
                        Some(Standing::NotKnown(MissingEvidence::Release) | Standing::HasAsked(_))
                    ) =>
            {
                others.insert(only, Some(Standing::Asks(None, Evidence::Events)));
                return;
            }
            [] if is_recent => suspects.push("unknown"),
            _ => {}
        }
        for name in suspects {
            others
                .entry(name)
                .or_default()
                .get_or_insert(Standing::NotKnown(MissingEvidence::Records));
        }
    }

    fn was_undone_since(&self, start: Option<Timestamp>) -> bool {
        self.rescales.iter().any(|events| {
            let later: Vec<_> =
                events.iter().filter(|one| Some(one.first) >= start).copied().collect();
            rescales::was_undone(&later)
        })
    }

    /// The latest scale write of a user who keeps asking for one count while the HPA is at work.
    fn second_scaler(&self) -> Option<&Run> {
        let start = self.rescales.iter().flatten().map(|event| event.first).min()?;
        let scale_writes = || {
            self.history.iter().filter(|Run { record, last_seen, .. }| {
                record.write == Via::Scale
                    && record.is_attempt()
                    && *last_seen >= start
                    && !Actor::of(&record.user, &record.field_manager).is_autoscaler()
                    && Tool::of(&record.field_manager) != Tool::HpaController
            })
        };
        scale_writes().find(|Run { record, .. }| {
            let alike = scale_writes()
                .filter(|run| (&run.record.user, run.record.asked) == (&record.user, record.asked));
            alike.fold(0, |all, run| run.count.saturating_add(all)) >= SCALE_WRITES_OF_A_FIGHT
        })
    }

    /// Those who have written the workload itself.
    fn deployers(&self) -> impl Iterator<Item = &SpecWriter> {
        self.writers.iter().filter(|one| !one.through_scale)
    }

    /// The records of workload writes that asked for a count, newest first. Switching a workload
    /// off or on is no such ask.
    fn asks(&self) -> impl Iterator<Item = &Run> {
        self.history.iter().filter(|Run { record, .. }| {
            let crosses_zero = record.asked == Some(0) || record.live == Some(0);
            record.write == Via::Workload
                && record.is_attempt()
                && record.reason != Reason::Unchanged.as_str()
                && !(record.action == Action::Passed && crosses_zero)
        })
    }

    fn manifest(&self, store: ManifestStore) -> Manifest {
        match store {
            ManifestStore::Nowhere => Manifest::Unseen,
            ManifestStore::Annotation(LAST_APPLIED) => self.last_applied,
            ManifestStore::Annotation(_) => self.kapp_original,
            ManifestStore::HelmRelease => self.helm_release,
        }
    }

    /// The stored manifest that speaks for a field manager, and so outweighs what it did before.
    fn source(&self, manager: &str) -> Option<ManifestStore> {
        let row = Tool::of(manager).row();
        // The API server keeps the annotation current for no server-side applier but kubectl.
        let is_stale = matches!(row.manifest, ManifestStore::Annotation(_))
            && row.tool != Tool::KubectlApply
            && self.deployers().any(|one| one.manager == manager && one.applies);
        (!is_stale && self.manifest(row.manifest) != Manifest::Unseen).then_some(row.manifest)
    }

    /// Whether an owner of the count chose it, against the autoscaler.
    fn means_its_count(&self, owner: &SpecWriter) -> bool {
        // Whoever creates a workload with no count becomes the owner of the default, 1.
        let is_deliberate =
            self.replicas.is_some_and(|count| count != 1) && !is_one_off(&owner.manager);
        owner.applies || self.last_scale.is_some() || is_deliberate
    }
}

fn is_one_off(manager: &str) -> bool {
    Tool::of(manager) == Tool::KubectlOneOff
}

fn name_of(Run { record, .. }: &Run) -> &str {
    if record.field_manager.is_empty() { &record.user } else { &record.field_manager }
}
