//! Reads a workload that has no autoscaler, as when its HPA has gone and left a count stranded.

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::checks::{self, Finding, TargetLookup, holds};
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::records;
use crate::cli::commands::explain::explanation::{self, Explanation};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::kubectl_name;
use crate::cli::objects::object_name::ObjectName;
use crate::model::{Kind, Ledger, ObjectRef, Record, group_of};

/// Nothing if there is no such workload. `hpas` are the namespace's, and none is its own.
pub async fn explain(
    reader: &ClusterReader<'_>,
    name: &ObjectName,
    hpas: Vec<Hpa>,
    mut findings: Vec<Finding>,
) -> Result<Option<Explanation>> {
    let namespace = reader.client.default_namespace();
    let records = records::read(reader.client, Some(namespace)).await;
    let records = records.map_err(|error| findings.push(reader.records_gap(&error)));
    let ledgers = records.ok().flatten().unwrap_or_default().ledgers;
    let Some(target) = target_of(name, &ledgers) else { return Ok(None) };
    let names = std::iter::once((namespace, target.name.as_str()));
    let found = reader.workloads(&target, names, &mut findings).await?;
    let Some(TargetLookup::Found(workload)) = found.first() else { return Ok(None) };
    let reference = &workload.reference;
    // The autoscaler that was asked for has been replaced by one of another name.
    if hpas.iter().any(|hpa| hpa.autoscaler.targets(reference)) {
        return Ok(None);
    }

    let is_its = |ledger: &Ledger| ledger.latest().is_some_and(|it| it.workload() == *reference);
    let ledger = ledgers.into_iter().find(is_its).unwrap_or_default();
    findings.extend(holds::last_hold(&ledger).and_then(|hold| holds::stranded(hold, workload)));
    // An autoscaler whose target is missing may have been meant for it.
    let inventory = reader.inventory(hpas, &mut Vec::new()).await;
    let object = kubectl_name(&reference.kind, &reference.name);
    let of_others = checks::check(&inventory, Timestamp::now()).into_iter();
    findings.extend(of_others.filter(|finding| finding.others.contains(&object)));
    checks::sort(&mut findings);
    Ok(Some(explanation::without_autoscaler(workload, ledger.history, findings)))
}

/// The records know a custom kind's group, and the workload of an autoscaler that has gone.
fn target_of(name: &ObjectName, ledgers: &[Ledger]) -> Option<ObjectRef> {
    let reference = |api_version: &str, kind: &str, name: &str| ObjectRef {
        api_version: api_version.into(),
        kind: kind.into(),
        name: name.into(),
    };
    let mut built_in = Kind::built_in().iter();
    if let Some(kind) = built_in.find(|it| name.is_workload(&it.group, &it.name, name.name())) {
        return Some(reference(&kind.api_version("v1"), &kind.name, name.name()));
    }
    let is_meant = |record: &&Record| {
        name.is_workload(group_of(&record.api_version), &record.kind, &record.name)
            || (name.is_autoscaler() && record.hpas.iter().any(|hpa| hpa == name.name()))
    };
    let records = ledgers.iter().flat_map(|ledger| &ledger.history).map(|run| &*run.record);
    let record = records.filter(is_meant).max_by_key(|record| record.time)?;
    Some(reference(&record.api_version, &record.kind, &record.name))
}
