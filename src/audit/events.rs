//! The record as an Event on the workload.
//!
//! These are core/v1 Events because their message can be rewritten; the note
//! of an events.k8s.io Event would keep the first numbers forever.

use std::collections::VecDeque;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PostParams;
use kube::core::{GroupVersionKind, ObjectMeta};
use kube::discovery::ApiResource;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::debug;

use super::outbox::{Destination, Key, Writing};
use super::{read, unique_name};
use crate::model::{Action, Kind, Ledger, Mode, Record, Via, WorkloadRef, group_of};
use crate::{api, text};

const SEQUENCE: &str = "hpa-guard.io/sequence";
/// The API server's limit.
const MAX_MESSAGE_BYTES: usize = 1024;
/// A create is stored only after the guard has answered, and not at all if it is denied.
const PAUSES_FOR_A_CREATE: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1)];
const MAX_EVENTS_WITHOUT_UID: usize = 256;

pub struct Events {
    client: Client,
    /// Each replica writes Events of its own, so their counts never race.
    replica: String,
    readable: Vec<Kind>,
    contact: String,
    /// `kubectl describe` finds Events by uid. These get theirs with the workload's next record.
    without_uid: Mutex<VecDeque<(WorkloadRef, Event)>>,
}

/// The little that is read of an Event or a workload, which a tenant may have made large.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    metadata: StoredMetadata,
    count: i32,
    first_timestamp: read::Small<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    uid: String,
    resource_version: Option<String>,
    annotations: StoredAnnotations,
}

#[derive(Default, Deserialize)]
struct StoredAnnotations {
    #[serde(default, rename = "hpa-guard.io/sequence")]
    sequence: read::Small<String>,
}

fn type_and_reason(record: &Record) -> (&'static str, &'static str) {
    match (record.action, record.mode) {
        (Action::Refused, _) if record.write == Via::Owner => ("Warning", "OwnerRefused"),
        (Action::Passed, _) => ("Normal", "ReplicasPassed"),
        (Action::Stranded, _) => ("Warning", "ReplicasStranded"),
        (Action::Applied, _) => ("Normal", "ReplicasApplied"),
        (Action::Frozen, _) => ("Normal", "ReplicasFrozen"),
        (Action::Unfrozen, _) => ("Normal", "ReplicasUnfrozen"),
        (Action::ModeChanged, _) => ("Normal", "GuardModeChanged"),
        (Action::Unconfirmed, _) => ("Warning", "GuardSettingUnconfirmed"),
        (Action::Other, _) => ("Normal", "ReplicasRecorded"),
        (Action::Held, Mode::Enforce) => ("Normal", "ReplicasHeld"),
        (Action::Refused, Mode::Enforce) => ("Warning", "ScaleRefused"),
        (Action::Held, _) => ("Warning", "ReplicasWouldBeHeld"),
        (Action::Refused, _) => ("Warning", "ScaleWouldBeRefused"),
    }
}

fn message(record: &Record, contact: &str) -> String {
    let by =
        if record.is_attempt() || record.action == Action::Stranded { "asked by" } else { "by" };
    let writer = match record.writer() {
        ("", _) => String::new(),
        (user, "") => format!(" ({by} {user})"),
        (user, manager) => format!(" ({by} {user} with {manager})"),
    };
    text::clip(&text::plain(&format!("{}{writer}{contact}", record.message)), MAX_MESSAGE_BYTES)
}

impl Destination for Events {
    fn key<'a>(&self, record: &'a Record) -> Key<'a> {
        let Record { api_version, kind, name, uid, .. } = record;
        [group_of(api_version), kind, name, uid, type_and_reason(record).1]
    }

    fn write<'a>(&'a self, batch: &'a Ledger, sequence: u64) -> Writing<'a> {
        Box::pin(async move {
            let Some(record) = batch.latest() else { return Ok(()) };
            let api: Api<Event> = Api::namespaced(self.client.clone(), &record.namespace);
            let uid = self.uid_of(record).await;
            let identity = format!("{}/{uid}/{}", self.key(record).join("/"), self.replica);
            let name = unique_name(&record.name, &identity);

            let stored: Option<Stored> = read::object(&api, &name).await?;
            let Stored { metadata, count, first_timestamp } = stored.unwrap_or_default();
            if metadata.annotations.sequence.0 == Some(sequence.to_string()) {
                return Ok(());
            }
            let first_seen = || batch.writers.iter().map(|writer| Time(writer.first_seen)).min();
            let event = Event {
                metadata: ObjectMeta {
                    name: Some(name.clone()),
                    managed_fields: metadata
                        .resource_version
                        .is_some()
                        .then(read::no_managed_fields),
                    resource_version: metadata.resource_version,
                    annotations: Some([(SEQUENCE.to_owned(), sequence.to_string())].into()),
                    ..ObjectMeta::default()
                },
                count: Some(count.saturating_add(batch.total.try_into().unwrap_or(i32::MAX))),
                first_timestamp: first_timestamp.0.or_else(first_seen),
                ..self.event_for(record, &uid)
            };

            let params = PostParams::default();
            let written = match event.metadata.resource_version {
                Some(_) => api.replace(&name, &params, &event).await?,
                None => api.create(&params, &event).await?,
            };
            if uid.is_empty() {
                let mut event = event;
                event.metadata.resource_version = written.metadata.resource_version;
                self.await_uid(record.workload(), event);
            } else {
                self.give_uid(&api, &record.workload(), &uid).await;
            }
            Ok(())
        })
    }
}

impl Events {
    pub fn new(client: Client, replica: String, readable: Vec<Kind>, contact: String) -> Self {
        Self { client, replica, readable, contact, without_uid: Mutex::default() }
    }

    fn event_for(&self, record: &Record, uid: &str) -> Event {
        let (type_, reason) = type_and_reason(record);
        Event {
            involved_object: ObjectReference {
                api_version: Some(record.api_version.clone()),
                kind: Some(record.kind.clone()),
                namespace: Some(record.namespace.clone()),
                name: Some(record.name.clone()),
                uid: Some(uid.to_owned()),
                ..Default::default()
            },
            type_: Some(type_.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message(record, &self.contact)),
            last_timestamp: Some(Time(record.time)),
            source: Some(EventSource { component: Some("hpa-guard".to_owned()), host: None }),
            reporting_component: Some("hpa-guard".to_owned()),
            reporting_instance: Some(self.replica.clone()),
            ..Default::default()
        }
    }

    /// The review of a create or of a setting has none. Empty where it cannot be looked up.
    async fn uid_of(&self, record: &Record) -> String {
        let (group, version) =
            record.api_version.split_once('/').unwrap_or(("", &record.api_version));
        let kind =
            self.readable.iter().find(|kind| kind.group == group && kind.name == record.kind);
        let Some(kind) = kind.filter(|_| record.uid.is_empty()) else {
            return record.uid.clone();
        };
        let gvk = GroupVersionKind::gvk(group, version, &kind.name);
        let resource = ApiResource::from_gvk_with_plural(&gvk, &kind.resource);
        let api = api::dynamic(&self.client, &resource, Some(&record.namespace));

        let mut pauses = PAUSES_FOR_A_CREATE.into_iter().filter(|_| record.write == Via::Create);
        loop {
            match (read::object::<Stored, _>(&api, &record.name).await, pauses.next()) {
                (Ok(Some(workload)), _) => return workload.metadata.uid,
                (Ok(None), Some(pause)) => tokio::time::sleep(pause).await,
                _ => return String::new(),
            }
        }
    }

    fn await_uid(&self, workload: WorkloadRef, event: Event) {
        let mut waiting = self.without_uid.lock();
        waiting.retain(|(_, other)| {
            other.metadata.name != event.metadata.name
                || other.involved_object != event.involved_object
        });
        waiting.truncate(MAX_EVENTS_WITHOUT_UID - 1);
        waiting.push_front((workload, event));
    }

    async fn give_uid(&self, api: &Api<Event>, workload: &WorkloadRef, uid: &str) {
        let take = || {
            let mut waiting = self.without_uid.lock();
            let place = waiting.iter().position(|(other, _)| other == workload)?;
            waiting.remove(place)
        };
        while let Some((_, mut event)) = take() {
            event.involved_object.uid = Some(uid.to_owned());
            let name = event.metadata.name.clone().unwrap_or_default();
            // It is stored already, so nothing is lost.
            if let Err(error) = api.replace(&name, &PostParams::default(), &event).await {
                debug!(
                    name,
                    error = api::describe(&error.into()),
                    "could not give an Event its uid"
                );
            }
        }
    }
}
