//! The record in its workload's ReplicaAudit, and the end of those that have had none for long.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Client, ResourceExt};
use tracing::{info, warn};

use super::outbox::{Destination, Key, Writing};
use super::read;
use super::resource::{self, Cursor, ReplicaAudit};
use crate::api;
use crate::model::{Ledger, Record, group_of};

pub struct Ledgers {
    pub client: Client,
    pub replica: String,
    pub retention: Duration,
}

/// What is older than this is no longer kept.
fn horizon(retention: Duration) -> Timestamp {
    Timestamp::now().checked_sub(retention).unwrap_or(Timestamp::MIN)
}

impl Destination for Ledgers {
    fn key<'a>(&self, record: &'a Record) -> Key<'a> {
        [group_of(&record.api_version), &record.kind, &record.name, "", ""]
    }

    fn write<'a>(&'a self, batch: &'a Ledger, sequence: u64) -> Writing<'a> {
        Box::pin(async move {
            let Some(record) = batch.latest() else { return Ok(()) };
            let api = api::scoped::<ReplicaAudit>(&self.client, Some(&record.namespace));
            let name = ReplicaAudit::name_for(&record.workload());

            let stored = read::object::<ReplicaAudit, _>(&api, &name).await?;
            let exists = stored.is_some();
            let mut audit = stored.unwrap_or_default();
            audit.metadata.name = Some(name.clone());
            audit.metadata.managed_fields = exists.then(read::no_managed_fields);
            audit.ledger.forget_before(horizon(self.retention));
            if !audit.absorb(batch, Cursor { replica: self.replica.clone(), sequence }) {
                return Ok(());
            }

            let params = PostParams::default();
            if exists {
                api.replace(&name, &params, &audit).await?
            } else {
                api.create(&params, &audit).await?
            };
            Ok(())
        })
    }
}

/// Deletes each ReplicaAudit that has had no record for the retention period.
pub async fn prune_forever(client: Client, namespace: Option<String>, retention: Duration) {
    let period = (retention / 10).clamp(Duration::from_secs(1), Duration::from_hours(1));
    loop {
        // At random, so that replicas take turns and a start-up does no more than it must.
        tokio::time::sleep(period.mul_f64(fastrand::f64())).await;
        if let Err(error) = prune(&client, namespace.as_deref(), retention).await {
            warn!(namespace, error = api::describe(&error), "could not prune ReplicaAudits");
        }
    }
}

/// An entry that cannot be read may be as new as the object.
fn has_expired(audit: &ReplicaAudit, horizon: Timestamp) -> bool {
    let created = audit.creation_timestamp().filter(|_| audit.skipped > 0).map(|time| time.0);
    audit.ledger.history.iter().map(|run| run.last_seen).chain(created).all(|time| time < horizon)
}

async fn prune(client: &Client, namespace: Option<&str>, retention: Duration) -> Result<()> {
    let (mut expired, horizon) = (Vec::new(), horizon(retention));
    resource::visit(client, namespace, |audit| {
        if has_expired(&audit, horizon) {
            expired.push((audit.namespace(), audit.name_any(), audit.resource_version()));
        }
    })
    .await?;

    // One that cannot be deleted must not keep the rest.
    let mut outcome = Ok(());
    for (namespace, name, resource_version) in expired {
        // The precondition spares one that has just had a new record.
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        match api::scoped::<ReplicaAudit>(client, namespace.as_deref()).delete(&name, &params).await
        {
            Ok(_) => info!(namespace, name, "pruned a ReplicaAudit"),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            Err(error) => {
                let object = crate::text::object(&namespace.unwrap_or_default(), &name);
                outcome = outcome.and(Err(error).context(object));
            }
        }
    }
    outcome
}
