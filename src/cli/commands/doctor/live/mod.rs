//! Checks the autoscalers of a namespace, or of the cluster.

mod confinement;
mod holds;
pub mod leaving;
mod updates;

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::api::ListParams;

use super::report::Report;
use crate::api;
use crate::cli::checks::{self, Code, Finding, ScaledWorkload};
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::{autoscalers, guard};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::kubectl_name;
use crate::model::{Autoscaler, HpaObject, ScaledObject};

/// `selector` chooses autoscalers by their labels. The others still count as their neighbours.
pub async fn check(reader: &ClusterReader<'_>, selector: Option<&str>) -> Result<Report> {
    let (mut report, now) = (Report::default(), Timestamp::now());
    let hpas = match reader.autoscalers(&mut report.findings).await {
        Err(error) if api::status_code(&error) == Some(403) => {
            report.errors.push(error);
            Vec::new()
        }
        listed => listed?,
    };
    let chosen = match selector.filter(|_| report.errors.is_empty()) {
        Some(selector) => Some(labelled(reader, selector).await.context("cannot select by label")?),
        None => None,
    };
    let is_chosen = |namespace: &str, object: &String| {
        chosen.as_ref().is_none_or(|chosen| chosen.contains(&(namespace.into(), object.clone())))
    };
    let is_wanted = |hpa: &&Hpa| is_chosen(hpa.namespace(), &hpa.object());
    let wanted: Vec<_> = hpas.iter().filter(is_wanted).collect();
    report.tally.scaled_objects = wanted.iter().filter(|hpa| hpa.is_scaled_object()).count();
    report.tally.hpas = wanted.len() - report.tally.scaled_objects;
    let apis: HashSet<_> = (wanted.iter().flat_map(|hpa| &hpa.spec.metrics))
        .map(|metric| metric.source.api_group())
        .collect();
    let autoscalers = wanted.iter().map(|hpa| &*hpa.autoscaler);
    let installation = guard::installation(reader.client, autoscalers).await;

    let mut inventory = reader.inventory(hpas, &mut report.findings).await;
    inventory.silent_apis.retain(|api, _| apis.contains(api));
    inventory.installation = installation;
    let mut found = checks::check(&inventory, now);
    // Without the HPAs, every workload would seem to have lost its own.
    if report.errors.is_empty() {
        found.extend(holds::check(reader, &inventory, now).await);
    }
    found.retain(|finding| {
        matches!(finding.code, Code::NoMetricsApi | Code::NoAuditCrd | Code::NotChecked)
            || finding.objects().any(|object| is_chosen(&finding.namespace, object))
    });
    let has_wanted = |one: &&ScaledWorkload| one.all().any(|hpa| is_wanted(&hpa));
    let workloads = inventory.autoscaled.iter().filter(has_wanted);
    found.extend(updates::check(reader.client, &inventory, workloads).await);
    found.extend(confinement::check(reader.client).await);

    report.guard_answered_in = inventory.installation.answered_in().map(String::from);
    report.findings.extend(found.into_iter().chain(inventory.installation.findings()));
    let is_gap = |finding: &&Finding| finding.code == Code::NotChecked;
    report.tally.cluster_parts = report.findings.iter().filter(is_gap).count();
    checks::sort(&mut report.findings);
    Ok(report)
}

/// The namespace and the name of each, as a finding gives them. The API server reads the selector.
async fn labelled(reader: &ClusterReader<'_>, selector: &str) -> Result<HashSet<(String, String)>> {
    let (params, quiet) = (ListParams::default().labels(selector), |_: &str, _| ());
    let listing = autoscalers::list::<HpaObject, ScaledObject>(
        reader.client,
        reader.namespace,
        &params,
        &quiet,
    )
    .await?;
    let hpas = listing.hpas.into_iter().map(HpaObject::into_autoscaler);
    let all = hpas.chain(listing.scaled_objects.into_iter().map(ScaledObject::into_autoscaler));
    let named = |Autoscaler { kind, namespace, name, .. }| {
        (namespace.into(), kubectl_name(kind.noun(), &name))
    };
    Ok(all.map(|(autoscaler, _)| named(autoscaler)).collect())
}
