//! Reads the ledgers that a cluster stores.

use anyhow::{Context, Result};
use kube::{Client, ResourceExt};

use crate::api;
use crate::audit::resource::{self, ReplicaAudit};
use crate::model::{Ledger, WorkloadRef};
use crate::text;

fn damage_of(audit: &ReplicaAudit) -> Option<String> {
    let (namespace, name) = (audit.namespace().unwrap_or_default(), audit.name_any());
    let entries = text::counted(audit.skipped, "entry", "entries");
    (audit.skipped > 0)
        .then(|| format!("skipped {entries} of ReplicaAudit {namespace}/{name} that made no sense"))
}

#[derive(Debug, Default)]
pub struct Records {
    /// One for each workload. Each has some history, so `Ledger::latest` says whose it is.
    pub ledgers: Vec<Ledger>,
    /// A warning for each ReplicaAudit that could be read only in part.
    pub damage: Vec<String>,
}

/// The ledgers of a namespace or of the cluster; none if the cluster has no ReplicaAudit resource.
pub async fn read(client: &Client, namespace: Option<&str>) -> Result<Option<Records>> {
    let mut records = Records::default();
    let listed = resource::visit(client, namespace, |audit| {
        records.damage.extend(damage_of(&audit));
        records.ledgers.extend(Some(audit.ledger).filter(|ledger| !ledger.history.is_empty()));
    });
    match listed.await {
        Err(error) if api::status_code(&error) == Some(404) => Ok(None),
        listed => listed.context("cannot list the ReplicaAudits").map(|()| Some(records)),
    }
}

/// A workload's ledger. It is empty if there is no record, or no ReplicaAudit resource.
pub async fn of_workload(client: &Client, workload: &WorkloadRef) -> Result<Ledger> {
    resource::ledger_of(client, workload).await.context("cannot read the workload's ReplicaAudit")
}
