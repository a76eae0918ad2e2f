//! Compares the guard's records with the workloads as they are now.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use jiff::Timestamp;

use crate::api;
use crate::cli::checks::rivals::{self, OwnerResource};
use crate::cli::checks::{Finding, Inventory, ScaledWorkload, TargetLookup, guard, holds};
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::records;
use crate::cli::objects::pods::OwnerRef;
use crate::model::{Ledger, Mode, ObjectRef, Record, kind};

/// Stranded counts and stuck operators, and a finding for whatever could not be read.
pub async fn check(
    reader: &ClusterReader<'_>,
    inventory: &Inventory,
    now: Timestamp,
) -> Vec<Finding> {
    let ledgers = match records::read(reader.client, reader.namespace).await {
        Ok(Some(records)) => records.ledgers,
        Ok(None) => {
            return inventory
                .installation
                .answered_in()
                .map(|_| guard::no_audit_crd())
                .into_iter()
                .collect();
        }
        Err(error) => {
            return vec![reader.minor_gap("replicaaudits", "the guard's records", &error)];
        }
    };
    let by_workload = inventory.autoscaled.iter().map(|one| {
        let found = one.workload().map(|workload| workload.reference.clone());
        (found.unwrap_or_else(|| one.first().autoscaler.workload()), one)
    });
    let by_workload: HashMap<_, _> = by_workload.collect();

    let (mut findings, mut abandoned) = (Vec::new(), BTreeMap::<_, Vec<&Record>>::new());
    for ledger in &ledgers {
        match ledger.latest().and_then(|latest| by_workload.get(&latest.workload())) {
            Some(autoscaled) => {
                findings.extend(rivals(reader, inventory, autoscaled, ledger, now).await);
            }
            None => {
                if let Some(hold) = holds::last_hold(ledger) {
                    abandoned.entry((&hold.api_version, &hold.kind)).or_default().push(hold);
                }
            }
        }
    }
    for ((api_version, kind), of_kind) in abandoned {
        let (api_version, name) = (api_version.into(), "".into());
        let reference = ObjectRef { api_version, kind: kind.into(), name };
        let names = of_kind.iter().map(|hold| (hold.namespace.as_str(), hold.name.as_str()));
        match reader.workloads(&reference, names, &mut findings).await {
            Ok(lookups) => {
                for (hold, lookup) in of_kind.iter().zip(lookups) {
                    if let TargetLookup::Found(workload) = lookup {
                        findings.extend(holds::stranded(hold, &workload));
                    }
                }
            }
            Err(error) => {
                findings.push(reader.minor_gap(
                    &kind.to_ascii_lowercase(),
                    "stranded counts",
                    &error,
                ));
            }
        }
    }
    findings
}

/// The writers that keep fighting the workload's autoscaler.
pub async fn rivals(
    reader: &ClusterReader<'_>,
    inventory: &Inventory,
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    now: Timestamp,
) -> impl Iterator<Item = Finding> {
    let mode = inventory.installation.coverage(&autoscaled.autoscalers).mode;
    let scaler = rivals::second_scaler(autoscaled, ledger, mode, now);
    // In a gentler mode its next write passes.
    let stuck = match mode {
        Some(Mode::Audit | Mode::Off) => None,
        _ => stuck_operator(reader, inventory, autoscaled, ledger, now).await,
    };
    stuck.into_iter().chain(scaler)
}

async fn stuck_operator(
    reader: &ClusterReader<'_>,
    inventory: &Inventory,
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    now: Timestamp,
) -> Option<Finding> {
    let workload = autoscaled.workload()?;
    let repeat = rivals::ongoing_repeat(autoscaled, ledger, now)?;
    let namespace = &workload.reference.namespace;
    let Some(controller) = &workload.controller else {
        return Some(rivals::stuck_operator(autoscaled, &repeat, None));
    };
    let owner = read_owner(reader, namespace, controller).await;
    // The guard has told it the count since, and its last loop is over.
    let resource = kind::qualified_resource(&owner.plural, &owner.group);
    let status = inventory.installation.status(namespace);
    let is_told = status.is_some_and(|status| status.owners.split(' ').any(|one| one == resource));
    let is_settled = is_told && !owner.asks_for(repeat.latest.asked);
    (!is_settled).then(|| rivals::stuck_operator(autoscaled, &repeat, Some(&owner)))
}

async fn read_owner(
    reader: &ClusterReader<'_>,
    namespace: &str,
    owner: &OwnerRef,
) -> OwnerResource {
    let OwnerRef { api_version, kind, name, .. } = owner;
    let reference =
        ObjectRef { api_version: api_version.into(), kind: kind.into(), name: name.into() };
    let mut plural = String::new();
    let spec = async {
        let resolved = api::resolve(reader.client, &reference).await?;
        let (resource, _) = resolved.context("the cluster has no such kind")?;
        plural.clone_from(&resource.plural);
        let objects = api::dynamic(reader.client, &resource, Some(namespace));
        anyhow::Ok(objects.get(name).await?.data["spec"].take())
    };
    let spec = spec.await.map_err(|error| api::describe(&error));
    let group = reference.group().to_owned();
    OwnerResource { group, plural, kind: kind.clone(), name: name.clone(), spec }
}
