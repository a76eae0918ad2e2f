//! Reads and watches the ReplicaAudits that a question to `audit` is about.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::pin::pin;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};

use super::reach::{ClusterFacts, Release};
use crate::audit::resource::ReplicaAudit;
use crate::cli::cluster::listing;
use crate::cli::cluster::records::{self, Records};
use crate::model::{Ledger, ObjectRef, Record, Run, WorkloadRef, uptime};
use crate::{api, text};

/// The ledgers of one namespace or of all, and perhaps only of workloads with certain labels.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub client: &'a Client,
    pub namespace: Option<&'a str>,
    pub selector: Option<&'a str>,
}

impl Scope<'_> {
    pub async fn read(self) -> Result<(Records, ClusterFacts)> {
        let mut records = records::read(self.client, self.namespace).await?.context(
            "this cluster has no ReplicaAudit resource; install the chart, or read a log with -f",
        )?;
        if let Some(selector) = self.selector {
            // So that a selector that makes no sense is refused even where there is no record.
            let api = api::scoped::<ReplicaAudit>(self.client, self.namespace);
            api.list_metadata(&ListParams::default().labels(selector).limit(1))
                .await
                .context("cannot select by label")?;
        }
        let runs = records.ledgers.iter().flat_map(|ledger| &ledger.history);
        let of_namespaces = runs.filter(|run| run.record.kind == "Namespace").cloned().collect();
        self.keep_selected(&mut records.ledgers).await?;

        let (releases, namespaces) = tokio::join!(self.releases(), self.namespaces());
        let describe = |error| api::describe(&error);
        let (releases, namespaces) = (releases.map_err(describe), namespaces.map_err(describe));
        Ok((records, ClusterFacts { releases, namespaces, of_namespaces }))
    }

    async fn releases(self) -> Result<Vec<Release>> {
        // From the API server's cache, which spares etcd a walk through every ConfigMap.
        let params = ListParams::default().labels(uptime::LABEL).match_any();
        let maps = Api::<ConfigMap>::all(self.client.clone()).list(&params).await?;
        let read = |map: &ConfigMap| {
            let data = map.data.as_ref()?;
            let selector: LabelSelector =
                serde_json::from_str(data.get(uptime::SELECTOR_KEY)?).ok()?;
            let uptime = data.get(uptime::KEY).and_then(|json| serde_json::from_str(json).ok());
            Some(Release {
                name: text::object(&map.namespace()?, &map.name_any()),
                selector: selector.try_into().ok()?,
                uptime: uptime.unwrap_or_default(),
            })
        };
        Ok(maps.iter().filter_map(read).collect())
    }

    /// With their labels. One that does not exist is left out.
    async fn namespaces(self) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
        let api = Api::<Namespace>::all(self.client.clone());
        // Whoever may view a namespace may get it, but not list them all.
        let namespaces: Vec<Namespace> = match self.namespace {
            Some(name) => api.get_opt(name).await?.into_iter().collect(),
            None => api::list_as(&api, ListParams::default()).await?,
        };
        Ok(namespaces.iter().map(|one| (one.name_any(), one.labels().clone())).collect())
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
            let kind =
                ObjectRef { api_version: api_version.into(), kind: kind.into(), name: "".into() };
            let Some((resource, _)) = api::resolve(self.client, &kind).await? else { continue };
            let api = api::dynamic(self.client, &resource, self.namespace);
            let objects = listing::metadata(&api, params.clone())
                .await
                .with_context(|| format!("cannot list the {} for their labels", resource.plural))?;
            let named = objects.iter().map(|one| (&one.namespace, &one.name));
            selected.extend(named.map(|(namespace, name)| {
                WorkloadRef::new(namespace, kind.group(), &kind.kind, name)
            }));
        }
        ledgers.retain(|ledger| {
            ledger.latest().map(Record::workload).is_some_and(|one| selected.contains(&one))
        });
        Ok(())
    }
}
