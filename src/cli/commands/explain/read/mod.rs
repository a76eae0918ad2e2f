//! Reads what the HPA controller reads for one workload, and has it explained.

mod metrics;
mod unscaled;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;

use super::arithmetic::proposal::Reading;
use super::explanation::{self, ControllerFlags, Explanation, Observed};
use crate::api;
use crate::cli::checks::{self, Code, Finding, Inventory, ScaledWorkload, Severity};
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::scale::{Scale, Scaler};
use crate::cli::cluster::{guard, listing, records, rivals};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::object_name::ObjectName;
use crate::model::Ledger;
use crate::text::shell_word;

/// `reader` is for the workload's namespace.
pub async fn explain(
    reader: &ClusterReader<'_>,
    name: &ObjectName,
    flags: ControllerFlags,
) -> Result<Explanation> {
    let (client, mut findings) = (reader.client, Vec::new());
    let all = reader.autoscalers(&mut findings).await?;
    let meant = name.select(all.iter().map(|hpa| &*hpa.autoscaler), client.default_namespace());
    let meant = match meant.cloned() {
        Ok(meant) => meant,
        Err(error) => return unscaled::explain(reader, name, all, findings).await?.ok_or(error),
    };
    let mut inventory = reader.inventory(all, &mut findings).await;
    inventory.installation = guard::installation(client, [&meant]).await;

    let is_meant = |hpa: &&Hpa| *hpa.autoscaler == meant;
    let has_it = |one: &&ScaledWorkload| one.all().any(|hpa| is_meant(&hpa));
    let autoscaled = inventory.autoscaled.iter().find(has_it).context("it is gone")?;
    // For a ScaledObject, the HPA that KEDA made does the scaling.
    let scaling = autoscaled.scaling();
    let hpa = scaling.clone().find(is_meant).or(scaling.clone().find(|hpa| hpa.autoscaler.keda));
    let hpa = hpa.unwrap_or(autoscaled.first());

    let ledger = records::of_workload(client, &autoscaled.reference()).await;
    let ledger =
        ledger.map_err(|error| findings.push(reader.records_gap(&error))).unwrap_or_default();
    findings.extend(findings_on(reader, &inventory, autoscaled, &ledger).await);
    // The API server cannot serve the `/scale` of a workload with no count, which a finding says.
    let scale = if autoscaled.lacks_target() || autoscaled.lacks_count() {
        None
    } else {
        read_scale(reader, hpa).await.map_err(|gap| findings.push(*gap)).ok()
    };
    let selector = scale.as_ref().and_then(|scale| scale.selector.as_deref());
    let pods = match selector {
        Some(selector) => listing::pods(client, client.default_namespace(), selector).await,
        None => Ok(Vec::new()),
    };
    let minor_version = client.apiserver_version().await?.minor.trim_end_matches('+').parse().ok();
    let mut readings = Vec::new();
    for metric in hpa.spec.metrics.iter().filter(|_| !hpa.is_scaled_object()) {
        readings.push(match (&pods, selector) {
            (Ok(_), Some(selector)) => {
                metrics::read(client, hpa.namespace(), selector, metric, minor_version).await
            }
            (Err(error), _) => Err(anyhow!(api::describe(error))),
            (_, None) if scale.is_none() => {
                Err(anyhow!("its pods cannot be found without its /scale"))
            }
            (_, None) => Err(anyhow!("the target's /scale has no pod selector")),
        });
    }
    // What this user may not read, the controller may; its own verdict is then the better one.
    let is_forbidden = |reading: &Result<Reading>| {
        reading.as_ref().is_err_and(|error| api::status_code(error) == Some(403))
    };
    let is_partial = scale.is_none() || pods.is_err() || readings.iter().any(is_forbidden);

    checks::sort(&mut findings);
    Ok(explanation::explain(Observed {
        hpa,
        autoscaled,
        coverage: inventory.installation.coverage(&autoscaled.autoscalers),
        counts: scale.map(|scale| (scale.replicas, scale.status_replicas)),
        pods: pods.as_deref().unwrap_or_default(),
        readings: readings.into_iter().map(|read| read.map_err(|e| api::describe(&e))).collect(),
        is_partial,
        flags,
        minor_version,
        findings,
        history: ledger.history,
        now: Timestamp::now(),
    }))
}

async fn findings_on(
    reader: &ClusterReader<'_>,
    inventory: &Inventory,
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
) -> Vec<Finding> {
    let now = Timestamp::now();
    let objects: Vec<_> = autoscaled.all().map(Hpa::object).collect();
    let metrics = autoscaled.scaling().flat_map(|hpa| &hpa.spec.metrics);
    let apis: Vec<_> =
        metrics.map(|metric| checks::api_object(metric.source.api_group())).collect();
    let mut findings = checks::check(inventory, now);
    findings.retain(|finding| match finding.code {
        Code::NoMetricsApi => apis.contains(&finding.object),
        _ => finding.objects().any(|object| objects.contains(object)),
    });
    findings.extend(rivals::check(reader, inventory, autoscaled, ledger, now).await);
    // The mode's line says the rest, and only a freeze makes the count depend on the guard.
    let is_frozen = autoscaled.autoscalers.freeze(now).is_some();
    let of_guard = inventory.installation.findings().into_iter();
    findings.extend(of_guard.filter(|finding| is_frozen || finding.severity > Severity::Info));
    findings
}

async fn read_scale(reader: &ClusterReader<'_>, hpa: &Hpa) -> Result<Scale, Box<Finding>> {
    let read = async { Ok(Scaler::find(reader.client, &hpa.autoscaler).await?.read().await?) };
    let kind = hpa.target().kind.to_ascii_lowercase();
    let request = format!("get {} --subresource=scale", shell_word(&kind));
    read.await.map_err(|error| reader.gap_in(&request, &kind, "the target's count", &error).into())
}
