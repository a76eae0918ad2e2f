//! Gathers the state of every autoscaled workload, in a number of requests that grows with pages
//! and namespaces, and not with workloads.

mod facts;
mod helm;
mod status;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, stream};
use kube::api::ApiResource;

use self::facts::{Rescales, WorkloadFacts};
use super::autoscaled::Autoscaled;
use super::inventory::ClusterReader;
use super::scale::Scaler;
use super::{guard, records};
use crate::cli::coverage::Installation;
use crate::model::{Ledger, WorkloadRef};
use crate::policy::Manifest;

const REQUESTS_AT_ONCE: usize = 8;

/// All that was read.
pub struct Survey {
    pub found: Autoscaled,
    pub installation: Installation,
    pub facts: HashMap<WorkloadRef, WorkloadFacts>,
    releases: HashMap<WorkloadRef, Manifest>,
    rescales: Rescales,
    /// Absent if the cluster has no ReplicaAudits, or the user may not read them.
    ledgers: Option<HashMap<WorkloadRef, Ledger>>,
    pub gaps: Vec<anyhow::Error>,
    pub resources: HashSet<ApiResource>,
}

impl Survey {
    /// Fails only if the workloads cannot be told; evidence that is out of reach is a gap.
    pub async fn take(
        reader: ClusterReader<'_>,
        selector: Option<&str>,
        label: Option<&str>,
    ) -> Result<Self> {
        let ClusterReader { client, namespace, progress } = reader;
        let mut found = Autoscaled::list(client, namespace, progress).await?;
        let resources = found.resources().into_iter().cloned().collect();
        if let Some(selector) = selector {
            found.retain_labelled(client, namespace, selector).await?;
        }
        let mut gaps = std::mem::take(&mut found.gaps);
        let (installation, facts, rescales, records) = futures::join!(
            guard::installation(client, found.autoscalers()),
            Self::facts(reader, &found, label, &mut gaps),
            facts::rescales(client, namespace),
            records::read(client, namespace),
        );
        let releases = helm::manifests(client, &facts, &mut gaps).await;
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
        Ok(Self { found, installation, facts, releases, rescales, ledgers, gaps, resources })
    }

    async fn facts(
        reader: ClusterReader<'_>,
        found: &Autoscaled,
        label: Option<&str>,
        gaps: &mut Vec<anyhow::Error>,
    ) -> HashMap<WorkloadRef, WorkloadFacts> {
        let wanted: HashSet<_> = found.workloads.iter().map(|one| &one.workload).collect();
        let lists = found.resources().into_iter().map(|resource| {
            let is_wanted = |workload: &WorkloadRef| wanted.contains(workload);
            facts::of_workloads(reader, resource, label, is_wanted)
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
            all.get(&one.workload).is_some_and(|facts: &WorkloadFacts| facts.replicas.is_none())
        });
        let counts = stream::iter(uncounted).map(async |one| {
            let autoscaler = one.autoscalers.all().first()?;
            let scaler = Scaler::new(reader.client, autoscaler, one.resource.as_deref()).ok()?;
            Some((&one.workload, scaler.read().await.ok()?.replicas))
        });
        let counts: Vec<_> = counts.buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        for (workload, count) in counts.into_iter().flatten() {
            all.entry(workload.clone()).and_modify(|facts| facts.replicas = Some(count));
        }
        all
    }
}
