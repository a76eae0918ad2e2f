//! Gathers the state of every autoscaled workload, in a number of requests that grows with pages
//! and namespaces, and not with workloads.

mod helm;
mod traces;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, anyhow};
use futures::future::join_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use kube::api::ApiResource;
use kube::runtime::{WatchStreamExt, watcher};

use self::traces::{Rescales, Traces};
use super::autoscaled::{Autoscaled, AutoscaledWorkload};
use super::autoscalers::{self, Progress};
use super::scale::Scaler;
use super::{guard, records};
use crate::api;
use crate::cli::checks::Finding;
use crate::cli::coverage::status::{WorkloadStatus, exemptions};
use crate::cli::coverage::{Installation, Reach};
use crate::cli::writers::risk::rescales::Rescale;
use crate::cli::writers::risk::{Clues, Witness};
use crate::model::{Action, AutoscalerKind, Ledger, Mode, WorkloadRef};
use crate::policy::Manifest;

const REQUESTS_AT_ONCE: usize = 8;

pub struct StatusQuery<'a> {
    pub client: &'a Client,
    /// Absent for the whole cluster.
    pub namespace: Option<&'a str>,
    pub selector: Option<&'a str>,
    /// The label whose value each row is to have.
    pub label: Option<&'a str>,
}

pub struct StatusReport {
    pub workloads: Vec<WorkloadStatus>,
    /// About the guard's installation.
    pub findings: Vec<Finding>,
    /// What could not be read.
    pub gaps: Vec<anyhow::Error>,
    /// The kinds of the workloads.
    pub resources: HashSet<ApiResource>,
}

/// All that was read.
pub struct Survey {
    pub found: Autoscaled,
    pub installation: Installation,
    pub traces: HashMap<WorkloadRef, Traces>,
    releases: HashMap<WorkloadRef, Manifest>,
    rescales: Rescales,
    /// Absent if the cluster has no ReplicaAudits, or the user may not read them.
    ledgers: Option<HashMap<WorkloadRef, Ledger>>,
    pub gaps: Vec<anyhow::Error>,
    pub resources: HashSet<ApiResource>,
}

impl StatusQuery<'_> {
    /// It fails only if the workloads cannot be told; evidence that is out of reach is a gap.
    pub async fn run(&self, progress: Progress<'_>) -> Result<StatusReport> {
        let (survey, now) = (self.survey(progress).await?, Timestamp::now());
        let status = |one: &AutoscaledWorkload| {
            let own = survey.traces.get(&one.workload).and_then(|traces| traces.label.as_ref());
            let of_namespace = || survey.labels(&one.workload.namespace)?.get(self.label?);
            let label_value = own.or_else(of_namespace).cloned();
            WorkloadStatus { label_value, ..survey.status(one, now) }
        };
        let workloads: Vec<_> = survey.found.workloads.iter().map(status).collect();
        let may_inherit = |row: &WorkloadStatus| {
            row.label_value.is_none() && survey.labels(&row.namespace).is_none()
        };
        let lacks_labels = self.label.is_some() && workloads.iter().any(may_inherit);
        let Survey { installation, mut gaps, resources, .. } = survey;
        gaps.extend(lacks_labels.then(|| {
            anyhow!("cannot read the namespaces' labels, so only the workloads' own count")
        }));
        Ok(StatusReport { workloads, findings: installation.findings(), gaps, resources })
    }

    pub async fn survey(&self, progress: Progress<'_>) -> Result<Survey> {
        let Self { client, namespace, selector, .. } = *self;
        let mut found = Autoscaled::list(client, namespace, progress).await?;
        let resources = found.resources().into_iter().cloned().collect();
        if let Some(selector) = selector {
            found.retain_labelled(client, namespace, selector).await?;
        }
        let mut gaps = std::mem::take(&mut found.gaps);
        let (installation, traces, rescales, records) = futures::join!(
            guard::installation(client, found.autoscalers()),
            self.traces(&found, progress, &mut gaps),
            traces::rescales(client, namespace),
            records::read(client, namespace),
        );
        let releases = helm::manifests(client, &traces, &mut gaps).await;
        let rescales = rescales.unwrap_or_else(|error| {
            gaps.push(error.context("cannot see past resets in the HPAs' Events"));
            Rescales::new()
        });
        let records = records.unwrap_or_else(|error| {
            // RBAC refuses a resource even where the cluster has none.
            if !installation.webhooks.as_ref().is_some_and(Vec::is_empty) {
                gaps.push(error.context("cannot see who froze a workload, or who was held"));
            }
            None
        });
        let by_workload = |ledger: Ledger| Some((ledger.latest()?.workload(), ledger));
        let ledgers = records.map(|all| all.ledgers.into_iter().filter_map(by_workload).collect());
        Ok(Survey { found, installation, traces, releases, rescales, ledgers, gaps, resources })
    }

    async fn traces(
        &self,
        found: &Autoscaled,
        progress: Progress<'_>,
        gaps: &mut Vec<anyhow::Error>,
    ) -> HashMap<WorkloadRef, Traces> {
        let wanted: HashSet<_> = found.workloads.iter().map(|one| &one.workload).collect();
        let lists = found.resources().into_iter().map(|resource| {
            let is_wanted = |workload: &WorkloadRef| wanted.contains(workload);
            traces::of_workloads(
                self.client,
                resource,
                self.namespace,
                self.label,
                is_wanted,
                progress,
            )
            .map(move |listed| (resource, listed))
        });
        let mut all = HashMap::new();
        for (resource, listed) in join_all(lists).await {
            match listed {
                Ok(listed) => all.extend(listed),
                Err(error) => {
                    gaps.push(error.context(format!("cannot read the {}", resource.plural)));
                }
            }
        }

        // A custom kind whose definition the user may not read can keep its count anywhere.
        let uncounted = found.workloads.iter().filter(|one| {
            all.get(&one.workload).is_some_and(|traces: &Traces| traces.replicas.is_none())
        });
        let counts = stream::iter(uncounted).map(async |one| {
            let autoscaler = one.autoscalers.all().first()?;
            let scaler = Scaler::new(self.client, autoscaler, one.resource.as_deref()).ok()?;
            Some((&one.workload, scaler.read().await.ok()?.replicas))
        });
        let counts: Vec<_> = counts.buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        for (workload, count) in counts.into_iter().flatten() {
            all.entry(workload.clone()).and_modify(|traces| traces.replicas = Some(count));
        }
        all
    }

    /// Yields when an autoscaler, or a workload of these kinds, may have changed.
    pub fn changes(&self, resources: &HashSet<ApiResource>) -> BoxStream<'static, ()> {
        let autoscalers = [AutoscalerKind::Hpa, AutoscalerKind::ScaledObject]
            .map(|kind| autoscalers::api(self.client, kind, self.namespace));
        let workloads = resources.iter().map(|one| api::dynamic(self.client, one, self.namespace));
        let watches = autoscalers.into_iter().chain(workloads).map(|api| {
            let events = watcher(api, watcher::Config::default()).default_backoff();
            // The query itself reports what cannot be read.
            events
                .filter_map(async |event| match event.ok()? {
                    watcher::Event::Init | watcher::Event::InitApply(_) => None,
                    _ => Some(()),
                })
                .boxed()
        });
        stream::select_all(watches).boxed()
    }
}

impl Survey {
    pub fn status(&self, one: &AutoscaledWorkload, now: Timestamp) -> WorkloadStatus {
        let AutoscaledWorkload { workload, autoscalers, stored, .. } = one;
        let no_records = Ledger::default();
        let ledger_of = |workload| {
            self.ledgers.as_ref().and_then(|all| all.get(workload)).unwrap_or(&no_records)
        };
        let (ledger, traces) = (ledger_of(workload), self.traces.get(workload));
        let coverage = self.installation.coverage(autoscalers);
        let guard = match (coverage.reach, &self.ledgers) {
            (Reach::NotInstalled, None) => Witness::Absent,
            (Reach::Covered | Reach::Unknown, Some(_)) if coverage.mode != Some(Mode::Off) => {
                Witness::Recording
            }
            _ => Witness::NotRecording,
        };
        let clues = Clues {
            replicas: traces.and_then(|traces| traces.replicas),
            last_applied: traces.map(|traces| traces.last_applied).unwrap_or_default(),
            kapp_original: traces.map(|traces| traces.kapp_original).unwrap_or_default(),
            helm_release: self.releases.get(workload).copied().unwrap_or_default(),
            writers: traces.map_or(&[], |traces| &traces.writers),
            last_scale: stored.iter().filter_map(|stored| stored.last_scale).max(),
            autoscaled_since: autoscalers.all().first().map_or(now, |oldest| oldest.created),
            rescales: &self.rescales_of(one, ledger),
            guard,
            history: &ledger.history,
        };
        let mut status = WorkloadStatus::new(workload, autoscalers, &coverage, &clues, ledger, now);
        let name = &workload.namespace;
        if let Some(labels) = self.labels(name) {
            let namespace = WorkloadRef::new(name, "", "Namespace", name);
            status.exemptions.extend(exemptions::of_namespace(name, labels, ledger_of(&namespace)));
        }
        status
    }

    pub fn labels(&self, namespace: &str) -> Option<&BTreeMap<String, String>> {
        self.installation.namespaces.get(namespace)?.labels.as_ref()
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
