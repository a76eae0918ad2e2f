//! Reads what is needed to tell which writers keep fighting an autoscaler.

use anyhow::Context;
use jiff::Timestamp;

use super::inventory::ClusterReader;
use crate::api;
use crate::cli::checks::rivals::{self, OwnerResource};
use crate::cli::checks::{Finding, Inventory, ScaledWorkload};
use crate::cli::objects::pods::OwnerRef;
use crate::model::{Ledger, Mode, ObjectRef, kind};

pub async fn check(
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
