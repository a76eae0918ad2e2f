//! Makes a workload's status of what the survey read.

use jiff::Timestamp;

use super::Survey;
use crate::cli::cluster::autoscaled::AutoscaledWorkload;
use crate::cli::coverage::GuardState;
use crate::cli::coverage::status::{WorkloadStatus, exemptions};
use crate::cli::writers::risk::rescales::Rescale;
use crate::cli::writers::risk::{GuardRole, WriterEvidence};
use crate::model::{Action, Ledger, Mode, WorkloadRef};

impl Survey {
    pub fn status(&self, one: &AutoscaledWorkload, now: Timestamp) -> WorkloadStatus {
        let AutoscaledWorkload { workload, autoscalers, stored, .. } = one;
        let no_records = Ledger::default();
        let ledger_of = |workload| {
            self.ledgers.as_ref().and_then(|all| all.get(workload)).unwrap_or(&no_records)
        };
        let (ledger, facts) = (ledger_of(workload), self.facts.get(workload));
        let coverage = self.installation.coverage(autoscalers);
        let guard = match (coverage.guard_state, &self.ledgers) {
            (GuardState::NotInstalled, None) => GuardRole::Absent,
            (GuardState::Covered | GuardState::Unknown, Some(_))
                if coverage.mode != Some(Mode::Off) =>
            {
                GuardRole::Recording
            }
            _ => GuardRole::NotRecording,
        };
        let seen = WriterEvidence {
            replicas: facts.and_then(|facts| facts.replicas),
            last_applied: facts.map(|facts| facts.last_applied).unwrap_or_default(),
            kapp_original: facts.map(|facts| facts.kapp_original).unwrap_or_default(),
            helm_release: self.releases.get(workload).copied().unwrap_or_default(),
            writers: facts.map_or(&[], |facts| &facts.writers),
            generation: facts.map_or(0, |facts| facts.generation),
            note: facts.and_then(|facts| facts.note.as_ref()),
            is_parked: facts.is_some_and(|facts| facts.parking.is_some()),
            last_scale: stored.iter().filter_map(|stored| stored.last_scale).max(),
            autoscaled_since: autoscalers.all().first().map_or(now, |oldest| oldest.created),
            rescales: &self.rescales_of(one, ledger),
            guard,
            history: &ledger.history,
        };
        let mut status = WorkloadStatus::new(workload, autoscalers, &coverage, &seen, ledger, now);
        let name = &workload.namespace;
        if let Some(labels) = self.installation.labels(name) {
            let namespace = WorkloadRef::new(name, "", "Namespace", name);
            status.exemptions.extend(exemptions::of_namespace(name, labels, ledger_of(&namespace)));
        }
        status
    }

    /// The Events of each HPA that can show a reset.
    fn rescales_of(&self, one: &AutoscaledWorkload, ledger: &Ledger) -> Vec<Vec<Rescale>> {
        // KEDA and a freeze move the count behind the HPA's back, as they should.
        let mut freezes = ledger.history.iter();
        let last_freeze =
            freezes.find(|run| matches!(run.record.action, Action::Frozen | Action::Unfrozen));
        let hpas = one.autoscalers.members().filter(|_| !one.autoscalers.is_kedas());
        hpas.filter_map(|hpa| {
            let events = self.rescales.get(&(hpa.namespace.clone(), hpa.name.clone()))?;
            // One that cannot be read may be the way back.
            let mut events: Vec<Rescale> = events.iter().copied().collect::<Option<_>>()?;
            let start = last_freeze.map_or(hpa.created, |run| run.last_seen.max(hpa.created));
            events.retain(|event| event.first >= start);
            Some(events)
        })
        .collect()
    }
}
