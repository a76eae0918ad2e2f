//! Reads the status of every autoscaled workload, and notices when it may have changed.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use kube::api::ApiResource;
use kube::runtime::{WatchStreamExt, watcher};

use crate::api;
use crate::cli::checks::Finding;
use crate::cli::cluster::autoscaled::AutoscaledWorkload;
use crate::cli::cluster::autoscalers;
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::listing::Progress;
use crate::cli::cluster::survey::Survey;
use crate::cli::coverage::status::WorkloadStatus;
use crate::model::AutoscalerKind;

pub struct StatusQuery<'a> {
    pub reader: ClusterReader<'a>,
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

impl StatusQuery<'_> {
    pub async fn run(&self, progress: Progress<'_>) -> Result<StatusReport> {
        let reader = ClusterReader { progress, ..self.reader };
        let (survey, now) =
            (Survey::take(reader, self.selector, self.label).await?, Timestamp::now());
        let status = |one: &AutoscaledWorkload| {
            let own = survey.facts.get(&one.workload).and_then(|facts| facts.label.as_ref());
            let of_namespace =
                || survey.installation.labels(&one.workload.namespace)?.get(self.label?);
            let label_value = own.or_else(of_namespace).cloned();
            WorkloadStatus { label_value, ..survey.status(one, now) }
        };
        let workloads: Vec<_> = survey.found.workloads.iter().map(status).collect();
        let may_inherit = |row: &WorkloadStatus| {
            row.label_value.is_none() && survey.installation.labels(&row.namespace).is_none()
        };
        let lacks_labels = self.label.is_some() && workloads.iter().any(may_inherit);
        let Survey { installation, mut gaps, resources, .. } = survey;
        gaps.extend(lacks_labels.then(|| {
            anyhow!("cannot read the namespaces' labels, so only the workloads' own count")
        }));
        Ok(StatusReport { workloads, findings: installation.findings(), gaps, resources })
    }

    /// Yields when an autoscaler, or a workload of these kinds, may have changed.
    pub fn changes(&self, resources: &HashSet<ApiResource>) -> BoxStream<'static, ()> {
        let ClusterReader { client, namespace, .. } = self.reader;
        let autoscalers = [AutoscalerKind::Hpa, AutoscalerKind::ScaledObject]
            .map(|kind| autoscalers::api(client, kind, namespace));
        let workloads = resources.iter().map(|one| api::dynamic(client, one, namespace));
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
