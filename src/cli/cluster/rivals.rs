//! Reads what is needed to tell which writers keep fighting an autoscaler.

use anyhow::Context;
use jiff::Timestamp;

use super::inventory::ClusterReader;
use crate::api;
use crate::cli::checks::operators::{self, OwnerResource};
use crate::cli::checks::{Finding, Inventory, ScaledWorkload, rivals};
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
    stuck.into_iter().chain(scaler).chain(rivals::fight_through_zero(autoscaled, ledger, mode, now))
}

async fn stuck_operator(
    reader: &ClusterReader<'_>,
    inventory: &Inventory,
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    now: Timestamp,
) -> Option<Finding> {
    let workload = autoscaled.workload()?;
    let repeat = operators::ongoing_repeat(autoscaled, ledger, now)?;
    let namespace = &workload.reference.namespace;
    let Some(controller) = &workload.controller else {
        return operators::stuck_operator(autoscaled, &repeat, None);
    };
    let owner = read_owner(reader, namespace, controller).await;
    // The guard has told it the count since, and its last loop is over.
    let resource = kind::qualified_resource(&owner.plural, &owner.group);
    let status = inventory.installation.status(namespace);
    let is_told = status.is_some_and(|status| status.owners.split(' ').any(|one| one == resource));
    let is_settled = is_told && !owner.asks_for(repeat.latest.asked);
    operators::stuck_operator(autoscaled, &repeat, Some(&owner)).filter(|_| !is_settled)
}

async fn read_owner(
    reader: &ClusterReader<'_>,
    namespace: &str,
    owner: &OwnerRef,
) -> OwnerResource {
    let OwnerRef { api_version, kind, name, .. } = owner;
    let reference =
        ObjectRef { api_version: api_version.into(), kind: kind.into(), name: name.into() };
    let (mut plural, mut status_written) = (String::new(), None);
    let object = async {
        let resolved = api::resolve(reader.client, &reference).await?;
        let (resource, _) = resolved.context("the cluster has no such kind")?;
        plural.clone_from(&resource.plural);
        let objects = api::dynamic(reader.client, &resource, Some(namespace));
        let object = objects.get(name).await?;
        let entries = object.metadata.managed_fields.iter().flatten();
        let of_status = entries.filter(|entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:status").is_some())
        });
        status_written = of_status.filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
        anyhow::Ok(serde_json::to_value(object)?)
    };
    let object = object.await.map_err(|error| api::describe(&error));
    let group = reference.group().to_owned();
    OwnerResource { group, plural, kind: kind.clone(), name: name.clone(), object, status_written }
}
