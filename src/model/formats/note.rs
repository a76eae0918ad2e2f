//! What the guard leaves on a workload when it holds a deploy tool's write.
//!
//! Only a write that passed RBAC can store it, which makes it evidence where a review is none.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Name;

pub const HELD: &str = "hpa-guard.io/held";
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// An older guard reads the first six fields, and leaves only those.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub asked: i32,
    /// The count that the held write stored.
    pub live: i32,
    pub time: Timestamp,
    pub uid: Name,
    /// From before the held write.
    pub generation: i64,
    /// The workload had no autoscaler, and the write may have been the one that brings it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_autoscaler: bool,
    /// From after the held write. The chart's webhook looks for it, and for the comma after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_generation: Option<i64>,
    /// How many server-side appliers the held write left owning the count.
    #[serde(default)]
    pub appliers: usize,
    #[serde(default = "helm")]
    pub manager: Name,
}

fn helm() -> Name {
    "helm".into()
}

/// Tells apart what objects were deployed with, in less room than a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin(NonZeroU64);

impl Origin {
    /// From the two annotations that Helm puts on each object of a release.
    pub fn release(namespace: Option<&str>, name: Option<&str>) -> Option<Self> {
        Self::of((namespace, name?))
    }

    /// For a tool that has no releases.
    pub fn manager(name: &str) -> Option<Self> {
        Self::of(name)
    }

    fn of(names: impl std::hash::Hash) -> Option<Self> {
        NonZeroU64::new(BuildHasherDefault::<DefaultHasher>::default().hash_one(names)).map(Self)
    }
}
