//! The part of an autoscaler's metadata that the rules use.

use std::fmt;

use jiff::Timestamp;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::bounded::bounded;
use crate::model::annotations::{FROZEN_BY, PREFIX, Problem};
use crate::model::note::{Fingerprint, RELEASE_NAME, RELEASE_NAMESPACE};
use crate::model::protocol::PROBE;
use crate::model::{Autoscaler, Name, ObjectRef, Overrides};

/// Far more owners, field managers or conditions than any real object has.
pub(super) const MAX_ITEMS: usize = 1_000;
const READ_ANNOTATIONS: [&str; 6] =
    [PREFIX, FROZEN_BY, PROBE, RELEASE_NAME, RELEASE_NAMESPACE, "autoscaling.keda.sh/paused"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: Name,
    pub name: Name,
    pub(super) creation_timestamp: Option<Timestamp>,
    pub(super) deletion_timestamp: Option<Timestamp>,
    annotations: Option<Annotations>,
    labels: Option<Labels>,
    #[serde(deserialize_with = "bounded::<MAX_ITEMS, _, _>")]
    owner_references: Vec<ObjectRef>,
    #[serde(deserialize_with = "bounded::<MAX_ITEMS, _, _>")]
    managed_fields: Vec<ManagedFields>,
}

#[derive(Debug, Deserialize)]
struct Labels {
    #[serde(rename = "app.kubernetes.io/managed-by")]
    managed_by: Option<String>,
}

#[derive(Debug, Deserialize)]
struct ManagedFields {
    #[serde(default)]
    manager: Name,
    time: Option<Timestamp>,
    #[serde(rename = "fieldsV1")]
    fields: Option<Fields>,
}

#[derive(Debug, Deserialize)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: Option<SpecFields>,
}

#[derive(Debug, Deserialize)]
struct SpecFields {
    #[serde(rename = "f:scaleTargetRef")]
    target: Option<IgnoredAny>,
}

/// The annotations that the rules read, if they are strings. YAML makes a boolean of `off`.
#[derive(Debug, Default)]
struct Annotations(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of annotations")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        // All the annotations of a stored object take at most 256 KiB.
        const MAX_STORED: usize = (256 << 10) / PREFIX.len();
        while let Some(key) = map.next_key::<String>()? {
            if self.0.len() < MAX_STORED
                && READ_ANNOTATIONS.iter().any(|read| key.starts_with(read))
            {
                let value = serde_json::from_str(map.next_value::<Box<RawValue>>()?.get());
                self.0.extend(value.map(|value| (key, value)));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

impl Metadata {
    fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotations.iter().flat_map(|all| &all.0).map(|(key, value)| (&**key, &**value))
    }

    pub fn annotation(&self, wanted: &str) -> Option<&str> {
        self.annotations().find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }

    pub(super) fn is_made_by_keda(&self) -> bool {
        let managed_by = self.labels.as_ref().and_then(|labels| labels.managed_by.as_deref());
        self.owner_references.iter().any(|owner| owner.resolves_to("keda.sh", "ScaledObject"))
            || managed_by == Some("keda-operator")
    }

    fn target_writers(&self) -> impl Iterator<Item = &ManagedFields> {
        self.managed_fields.iter().filter(|entry| {
            let spec = entry.fields.as_ref().and_then(|fields| fields.spec.as_ref());
            spec.is_some_and(|spec| spec.target.is_some())
        })
    }

    /// The latest time at which the target can have been changed.
    pub(super) fn target_written(&self) -> Option<Timestamp> {
        self.target_writers().filter_map(|entry| entry.time).max()
    }

    /// What is the same for every kind of autoscaler.
    pub(super) fn into_autoscaler(self, target: ObjectRef) -> (Autoscaler, Vec<Problem>) {
        let (overrides, problems) = Overrides::read(self.annotations());
        let manager = self.target_writers().next().map(|entry| Fingerprint::of(&entry.manager));
        let autoscaler = Autoscaler {
            release: Fingerprint::of_release(
                self.annotation(RELEASE_NAMESPACE),
                self.annotation(RELEASE_NAME),
            ),
            manager,
            namespace: self.namespace,
            name: self.name,
            target: target.bounded(),
            // One that is not stored yet is the youngest.
            created: self.creation_timestamp.unwrap_or(Timestamp::MAX),
            overrides,
            ..Autoscaler::default()
        };
        (autoscaler, problems)
    }
}
