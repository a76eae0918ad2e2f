//! Freezes and unfreezes workloads, side by side.

mod canaries;
mod job;
mod marks;
mod skipped;

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};

use self::job::Job;
pub use self::job::{Frozen, Unfrozen};
use super::plan::{self, FreezeRequest, PodCount};
use super::spare::{Reach, Spared};
use crate::cli::cluster::autoscaled::{Autoscaled, AutoscaledWorkload};
use crate::cli::cluster::guard;
use crate::cli::cluster::listing::Progress;
use crate::cli::objects::object_name::ObjectName;
use crate::cli::objects::parking::PRIMARY;
use crate::model::WorkloadRef;

/// Each takes a connection of its own.
const WORKLOADS_AT_ONCE: usize = 32;
/// Sent at once, dry runs spread over the API server's connections and so over the guard's
/// pods. The workloads of a batch share them, since a guard pod hears of changes in order.
const DRY_RUNS_AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Named(&'a [ObjectName]),
    Labelled(&'a str),
    All,
}

/// Some autoscaled workloads of the client's namespace, or of all.
pub struct Batch {
    client: Client,
    /// Absent for the whole cluster.
    namespace: Option<String>,
    is_dry_run: bool,
    pub chosen: Autoscaled,
    canary_targets: HashSet<WorkloadRef>,
    /// One for each name that led to no workload.
    pub unknown: Vec<anyhow::Error>,
}

impl Batch {
    pub async fn choose(
        client: Client,
        selection: Selection<'_>,
        all_namespaces: bool,
        is_dry_run: bool,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let namespace = (!all_namespaces).then(|| client.default_namespace());
        let mut chosen = Autoscaled::list(&client, namespace, progress).await?;
        let canary_targets = canaries::targets(&client, namespace, &chosen).await;
        let mut unknown = Vec::new();
        match selection {
            Selection::Named(names) => {
                let mut meant = HashSet::new();
                for name in names {
                    match name.select(chosen.autoscalers(), client.default_namespace()) {
                        Ok(one) => drop(meant.insert((one.kind, one.name.clone()))),
                        Err(error) => unknown.push(error),
                    }
                }
                chosen.workloads.retain(|workload| {
                    let mut autoscalers = workload.autoscalers.all().iter();
                    autoscalers.any(|one| meant.contains(&(one.kind, one.name.clone())))
                });
            }
            Selection::Labelled(selector) => {
                chosen.retain_labelled(&client, namespace, selector).await?;
            }
            Selection::All => {}
        }
        if chosen.workloads.is_empty() && unknown.is_empty() {
            let place =
                namespace.map_or("any namespace".into(), |name| format!("namespace {name}"));
            unknown.push(anyhow!("no autoscaled workload in {place} matches"));
        }
        let namespace = namespace.map(String::from);
        Ok(Self { client, namespace, is_dry_run, chosen, canary_targets, unknown })
    }

    /// `Deployment/web`, with its namespace if the batch spans several.
    pub fn name(&self, workload: &WorkloadRef) -> String {
        match self.namespace {
            Some(_) => workload.to_string(),
            None => format!("{workload} in {}", workload.namespace),
        }
    }

    /// The workloads that the selection would have taken if they had an autoscaler.
    pub async fn skipped(&self, selection: Selection<'_>) -> Result<Vec<WorkloadRef>> {
        let params = match selection {
            Selection::Named(_) => return Ok(Vec::new()),
            Selection::Labelled(selector) => ListParams::default().labels(selector),
            Selection::All => ListParams::default(),
        };
        skipped::find(&self.client, self.namespace.as_deref(), &params, &self.chosen).await
    }

    /// The user's name, if the API server tells it.
    pub async fn whoami(&self) -> Option<String> {
        let reviews = Api::all(self.client.clone());
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await;
        review.ok()?.status?.user_info?.username
    }

    /// Counts each workload's pods, in the order given.
    pub async fn count_pods<'a>(
        &self,
        workloads: impl Iterator<Item = &'a AutoscaledWorkload>,
    ) -> Vec<Result<PodCount>> {
        let counts = workloads.map(async |chosen| self.job(chosen)?.count_pods().await);
        stream::iter(counts).buffered(WORKLOADS_AT_ONCE).collect().await
    }

    /// Yields each workload's result as it comes. An error names its workload.
    pub async fn freeze(
        &self,
        request: &FreezeRequest,
    ) -> impl Stream<Item = (&AutoscaledWorkload, Result<Frozen>)> {
        let installation = guard::installation(&self.client, self.chosen.autoscalers()).await;
        let jobs = self.chosen.workloads.iter().map(move |chosen| {
            let obstacle = plan::obstacle(
                &installation,
                &chosen.autoscalers,
                self.chosen.misses_scaled_objects,
            );
            let status = installation.status(&chosen.workload.namespace);
            let follows_up = status.is_none_or(|status| status.follows_up);
            async move {
                let frozen = async {
                    let name = self.name(&chosen.workload);
                    if self.canary_targets.contains(&chosen.workload) {
                        let cause = format!(
                            "it is a Flagger Canary's target, and frozen it would let a broken \
                             release pass; freeze deploy/{}{PRIMARY} instead",
                            chosen.workload.name
                        );
                        ensure!(!request.is_named, "{name} is left as it was: {cause}");
                        bail!(Spared(cause));
                    }
                    if let Some(obstacle) = obstacle {
                        bail!(
                            "{name} is left as it was, because a freeze would not hold: \
                             {obstacle}. Run hpa-guard doctor for the fix"
                        );
                    }
                    self.job(chosen)?.freeze(request, follows_up).await
                };
                (chosen, frozen.await)
            }
        });
        stream::iter(jobs).buffer_unordered(WORKLOADS_AT_ONCE)
    }

    pub async fn unfreeze(
        &self,
        reach: Reach<'_>,
    ) -> impl Stream<Item = (&AutoscaledWorkload, Result<Unfrozen>)> {
        let may_miss_a_freeze = self.chosen.misses_scaled_objects && {
            let installation = guard::installation(&self.client, self.chosen.autoscalers()).await;
            let mut workloads = self.chosen.workloads.iter();
            workloads.any(|one| installation.reads_scaled_objects(&one.workload.namespace))
        };
        let jobs = self.chosen.workloads.iter().map(move |chosen| async move {
            let unfrozen = async {
                ensure!(
                    !(may_miss_a_freeze && chosen.autoscalers.is_kedas()),
                    "cannot unfreeze {}: its ScaledObject cannot be listed",
                    self.name(&chosen.workload)
                );
                self.job(chosen)?.unfreeze(reach).await
            };
            (chosen, unfrozen.await)
        });
        stream::iter(jobs).buffer_unordered(WORKLOADS_AT_ONCE)
    }

    fn job<'a>(&'a self, chosen: &'a AutoscaledWorkload) -> Result<Job<'a>> {
        let dry_runs = DRY_RUNS_AT_ONCE.div_ceil(self.chosen.workloads.len());
        let name = self.name(&chosen.workload);
        Job::new(&self.client, chosen, name.clone(), self.is_dry_run, dry_runs)
            .with_context(|| format!("{name} is left as it was"))
    }
}
