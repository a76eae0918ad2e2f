//! What the guard leaves on a workload when it holds a write.
//!
//! A review does not show that its write was stored. A note does.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::num::NonZeroU32;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Name;

pub const HELD: &str = "hpa-guard.io/held";
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub asked: i32,
    /// The count that the held write stored.
    pub live: i32,
    pub time: Timestamp,
    pub uid: Name,
    /// The workload's generation after the held write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_generation: Option<i64>,
    /// The generation before the held write, which is all that a note of 0.1.0 has.
    #[serde(default, skip_serializing, rename = "generation")]
    pub earlier_generation: Option<i64>,
    /// How many server-side appliers the held write left owning the count.
    #[serde(default)]
    pub appliers: usize,
    #[serde(default = "helm")]
    pub manager: Name,
    /// The field managers and the users that have asked for this count.
    #[serde(default)]
    pub writers: Vec<Fingerprint>,
    /// The workload had no autoscaler, and the write may have been the one that brings it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub awaits_autoscaler: bool,
    /// The manifest no longer names a count, and `asked` is only the default.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_dropped: bool,
    /// Writers woke each other by changing the note, so it stands still and says nothing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_contested: bool,
}

fn helm() -> Name {
    "helm".into()
}

/// Tells names apart, in less room than they take and without showing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(NonZeroU32);

impl Fingerprint {
    pub fn of(name: &str) -> Self {
        Self::of_all(name)
    }

    /// From the two annotations that Helm puts on each object of a release.
    pub fn of_release(namespace: Option<&str>, name: Option<&str>) -> Option<Self> {
        Some(Self::of_all((namespace, name?)))
    }

    fn of_all(names: impl Hash) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(names);
        Self(NonZeroU32::MIN.saturating_add((hash >> 32) as u32))
    }
}
