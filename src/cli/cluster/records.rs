//! Reads the ledgers that a cluster stores.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::pin::pin;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use crate::api;
use crate::audit::resource::{self, ReplicaAudit};
use crate::model::{Ledger, ObjectRef, Record, Run, WorkloadRef};
use crate::text;

/// A ReplicaAudit with entries that make no sense. The rest of it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub namespace: String,
    pub name: String,
    pub entries: usize,
}

impl Damage {
    fn of(audit: &ReplicaAudit) -> Option<Self> {
        (audit.skipped > 0).then(|| Self {
            namespace: audit.namespace().unwrap_or_default(),
            name: audit.name_any(),
            entries: audit.skipped,
        })
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let entries = text::counted(self.entries as u64, "entry", "entries");
        write!(
            f,
            "skipped {entries} of ReplicaAudit {}/{} that made no sense",
            self.namespace, self.name
        )
    }
}

#[derive(Debug, Default)]
pub struct Records {
    /// One for each workload. Each has some history, so `Ledger::latest` says whose it is.
    pub ledgers: Vec<Ledger>,
    pub damage: Vec<Damage>,
}

/// The ledgers of a namespace or of the cluster; none if the cluster has no ReplicaAudit resource.
pub async fn read(client: &Client, namespace: Option<&str>) -> Result<Option<Records>> {
    let mut records = Records::default();
    let listed = resource::visit(client, namespace, |audit| {
        records.damage.extend(Damage::of(&audit));
        records.ledgers.extend(Some(audit.ledger).filter(|ledger| !ledger.history.is_empty()));
    });
    match listed.await {
        Err(error) if api::status_code(&error) == Some(404) => Ok(None),
        listed => listed.context("cannot list the ReplicaAudits").map(|()| Some(records)),
    }
}

/// Empty if it has no record, or the cluster no ReplicaAudit resource.
pub async fn of_workload(client: &Client, workload: &WorkloadRef) -> Result<Ledger> {
    let api = api::scoped::<ReplicaAudit>(client, Some(&workload.namespace));
    match api.get(&ReplicaAudit::name_for(workload)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Ledger::default()),
        read => Ok(read.context("cannot read the workload's ReplicaAudit")?.ledger),
    }
}

/// False also where the user may not ask.
pub async fn is_missing_namespace(client: &Client, namespace: &str) -> bool {
    matches!(Api::<Namespace>::all(client.clone()).get_opt(namespace).await, Ok(None))
}

/// The ledgers of one namespace or of all, and perhaps only of workloads with certain labels.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub client: &'a Client,
    pub namespace: Option<&'a str>,
    pub selector: Option<&'a str>,
}

impl Scope<'_> {
    pub async fn read(self) -> Result<Records> {
        let mut records = read(self.client, self.namespace).await?.context(
            "this cluster has no ReplicaAudit resource; install the chart, or read a log with -f",
        )?;
        if let Some(selector) = self.selector {
            // So that a selector that makes no sense is refused even where there is no record.
            let api = api::scoped::<ReplicaAudit>(self.client, self.namespace);
            api.list_metadata(&ListParams::default().labels(selector).limit(1))
                .await
                .context("cannot select by label")?;
        }
        self.keep_selected(&mut records.ledgers).await?;
        Ok(records)
    }

    /// Hands over the runs that are new or have grown since `known`, oldest first, without end.
    pub async fn watch(
        self,
        known: Vec<Ledger>,
        warn: &dyn Fn(String),
        mut take: impl FnMut(Vec<Run>) -> Result<()>,
    ) -> Result<()> {
        let by_workload = |ledger: Ledger| Some((ledger.latest()?.workload(), ledger.history));
        let mut known: HashMap<_, _> = known.into_iter().filter_map(by_workload).collect();
        let api = api::scoped::<ReplicaAudit>(self.client, self.namespace);
        let changes = watcher(api, watcher::Config::default().timeout(60));
        let mut changes = pin!(changes.default_backoff().applied_objects());
        while let Some(change) = changes.next().await {
            let ledger = match change {
                Ok(audit) => audit.ledger,
                Err(error) => {
                    warn(format!("retrying: {}", api::describe(&error.into())));
                    continue;
                }
            };
            let Some((workload, history)) = by_workload(ledger) else { continue };
            let earlier = known.get(&workload).map_or(&[][..], Vec::as_slice);
            let new: Vec<_> =
                history.iter().rev().filter(|run| !earlier.contains(run)).cloned().collect();
            let mut grown = vec![Ledger { history: new, ..Ledger::default() }];
            self.keep_selected(&mut grown).await?;
            grown.into_iter().try_for_each(|ledger| take(ledger.history))?;
            known.insert(workload, history);
        }
        Ok(())
    }

    /// A record holds no labels, so these are the workloads' labels of today.
    async fn keep_selected(self, ledgers: &mut Vec<Ledger>) -> Result<()> {
        #[derive(Deserialize)]
        struct Object {
            metadata: ObjectMeta,
        }

        let Some(selector) = self.selector else { return Ok(()) };
        let records =
            || ledgers.iter().filter_map(Ledger::latest).filter(|one| one.kind != "Namespace");
        let mut params = ListParams::default().labels(selector);
        if let [only] = records().collect::<Vec<_>>()[..] {
            params = params.fields(&format!("metadata.name={}", only.name));
        }
        let kinds: BTreeSet<_> = records().map(|one| (&one.api_version, &one.kind)).collect();

        let mut selected = HashSet::new();
        for (api_version, kind) in kinds {
            let kind = ObjectRef {
                api_version: api_version.into(),
                kind: kind.into(),
                ..Default::default()
            };
            let Some((resource, _)) = api::resolve(self.client, &kind).await? else { continue };
            let api = api::dynamic(self.client, &resource, self.namespace);
            let objects: Vec<Object> = api::list_as(&api, params.clone())
                .await
                .with_context(|| format!("cannot list the {} for their labels", resource.plural))?;
            selected.extend(objects.into_iter().filter_map(|Object { metadata }| {
                Some(WorkloadRef::new(
                    &metadata.namespace?,
                    kind.group(),
                    &kind.kind,
                    &metadata.name?,
                ))
            }));
        }
        ledgers.retain(|ledger| {
            ledger.latest().map(Record::workload).is_some_and(|one| selected.contains(&one))
        });
        Ok(())
    }
}
