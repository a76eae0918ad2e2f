//! The ReplicaAudit resource: one workload's ledger, as the cluster stores it.
//!
//! A tenant may be able to write one. So any object opens: what makes no sense is skipped and
//! counted, and what is kept is bounded however large the object is.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::Client;
use kube::api::ListParams;
use kube::core::{ObjectMeta, TypeMeta};
use serde::de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::read::Small;
use super::{read, unique_name, words};
use crate::api;
use crate::model::{Ledger, Run, WorkloadRef, Writer};

/// A cursor matters only while its replica may still retry.
const MAX_CURSORS: usize = 16;
/// These can be tens of kilobytes each.
const PAGE_SIZE: u32 = 50;

/// The attempts to change one workload's replica count, as hpa-guard recorded them.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!from))]
#[serde(from = "Lenient")]
pub struct ReplicaAudit {
    #[cfg_attr(test, schemars(skip))]
    pub(super) metadata: ObjectMeta,
    #[serde(flatten)]
    pub ledger: Ledger,
    /// The last batch from each replica, so that a retried write is not counted twice.
    cursors: Vec<Cursor>,
    /// How many entries made no sense. The next write leaves them out.
    #[cfg_attr(test, schemars(skip))]
    pub skipped: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Cursor {
    pub replica: String,
    pub sequence: u64,
}

impl k8s_openapi::Resource for ReplicaAudit {
    const API_VERSION: &'static str = "hpa-guard.io/v1";
    const GROUP: &'static str = "hpa-guard.io";
    const KIND: &'static str = "ReplicaAudit";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "replicaaudits";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for ReplicaAudit {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl ReplicaAudit {
    /// `deployment-web`, with a digest added where the group or the length calls for one.
    pub fn name_for(WorkloadRef { namespace, group, kind, name }: &WorkloadRef) -> String {
        let stem = format!("{}-{name}", kind.to_ascii_lowercase());
        if matches!(group.as_str(), "" | "apps") && stem.len() <= 253 {
            return stem;
        }
        unique_name(&stem, &format!("{namespace}/{group}/{kind}/{name}"))
    }

    /// Adds a batch of records, and returns whether it was new.
    pub(super) fn absorb(&mut self, batch: &Ledger, cursor: Cursor) -> bool {
        // Every replica reports the end of a freeze that ran out, as the very same record.
        let is_stored =
            |run: &Run| self.ledger.history.iter().any(|other| other.record == run.record);
        let is_echo = batch.total == 1
            && batch.history.iter().all(|run| !run.record.is_attempt() && is_stored(run));
        if is_echo || self.cursors.contains(&cursor) {
            return false;
        }
        self.cursors.retain(|other| other.replica != cursor.replica);
        self.cursors.insert(0, cursor);
        self.cursors.truncate(MAX_CURSORS);
        self.ledger.merge(batch);
        self.ledger.trim();
        true
    }
}

/// A workload's ledger, which is empty if it has no ReplicaAudit.
pub async fn ledger_of(client: &Client, workload: &WorkloadRef) -> Result<Ledger> {
    let api = api::scoped::<ReplicaAudit>(client, Some(&workload.namespace));
    let stored = read::object::<ReplicaAudit, _>(&api, &ReplicaAudit::name_for(workload)).await;
    Ok(stored.map_err(|failure| failure.error)?.unwrap_or_default().ledger)
}

/// Hands over each ReplicaAudit of a namespace, or of the cluster. None can fail the others.
pub async fn visit(
    client: &Client,
    namespace: Option<&str>,
    mut take: impl FnMut(ReplicaAudit),
) -> Result<()> {
    let params = ListParams::default().limit(PAGE_SIZE);
    api::for_each(&api::scoped::<ReplicaAudit>(client, namespace), params, |object| {
        take(serde_json::from_str(object.get())?);
        Ok(())
    })
    .await?;
    Ok(())
}

impl Serialize for ReplicaAudit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Object<'a> {
            #[serde(flatten)]
            types: TypeMeta,
            metadata: &'a ObjectMeta,
            #[serde(flatten)]
            ledger: &'a Ledger,
            cursors: &'a [Cursor],
        }

        let types = TypeMeta::resource::<Self>();
        Object { types, metadata: &self.metadata, ledger: &self.ledger, cursors: &self.cursors }
            .serialize(serializer)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lenient {
    metadata: StoredMetadata,
    total: Small<u64>,
    writers: Entries<Writer, { Ledger::MAX_WRITERS }>,
    history: Entries<Run, { Ledger::MAX_RUNS }>,
    cursors: Entries<Cursor, MAX_CURSORS>,
}

/// What a rewrite must send back.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Small<Time>,
    labels: Small<BTreeMap<String, String>>,
    annotations: Small<BTreeMap<String, String>>,
    finalizers: Small<Vec<String>>,
    owner_references: Small<Vec<OwnerReference>>,
}

impl From<Lenient> for ReplicaAudit {
    fn from(Lenient { metadata, total, writers, mut history, cursors }: Lenient) -> Self {
        // Whoever may write here may not speak for another namespace.
        let listed = history.kept.len();
        history.kept.retain(|run| metadata.namespace.as_ref() == Some(&run.record.namespace));
        let skipped = writers.skipped + history.skipped + listed - history.kept.len();

        history.kept.sort_by_key(|run| std::cmp::Reverse(run.last_seen));
        let mut ledger =
            Ledger { total: total.0.unwrap_or(0), writers: writers.kept, history: history.kept };
        ledger.recount_audit_mode();
        let metadata = ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            resource_version: metadata.resource_version,
            creation_timestamp: metadata.creation_timestamp.0,
            labels: metadata.labels.0,
            annotations: metadata.annotations.0,
            finalizers: metadata.finalizers.0,
            owner_references: metadata.owner_references.0,
            ..ObjectMeta::default()
        };
        Self { metadata, ledger, cursors: cursors.kept, skipped }
    }
}

/// An entry of a list, as it is kept once it has been read.
trait Listed: DeserializeOwned {
    fn settled(self) -> Self {
        self
    }
}

impl Listed for Cursor {}

impl Listed for Writer {}

impl Listed for Run {
    fn settled(self) -> Self {
        let record = words::restore(Arc::unwrap_or_clone(self.record)).bounded();
        Self { record: Arc::new(record), ..self }
    }
}

/// The first `MAX` sound entries of a list.
struct Entries<T, const MAX: usize> {
    kept: Vec<T>,
    skipped: usize,
}

impl<T, const MAX: usize> Default for Entries<T, MAX> {
    fn default() -> Self {
        Self { kept: Vec::new(), skipped: 0 }
    }
}

impl<'de, T: Listed, const MAX: usize> Deserialize<'de> for Entries<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = <&RawValue>::deserialize(deserializer)?;
        let not_a_list = Self { kept: Vec::new(), skipped: 1 };
        Ok(list.deserialize_seq(EntriesVisitor(PhantomData)).unwrap_or(not_a_list))
    }
}

struct EntriesVisitor<T, const MAX: usize>(PhantomData<T>);

impl<'de, T: Listed, const MAX: usize> Visitor<'de> for EntriesVisitor<T, MAX> {
    type Value = Entries<T, MAX>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut entries = Entries::default();
        while entries.kept.len() < MAX {
            match list.next_element::<Small<T>>()? {
                Some(Small(Some(entry))) => entries.kept.push(entry.settled()),
                Some(Small(None)) => entries.skipped += 1,
                None => return Ok(entries),
            }
        }
        while list.next_element::<IgnoredAny>()?.is_some() {
            entries.skipped += 1;
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod definition;
#[cfg(test)]
mod tests;
