//! The cluster as the server and every command see it. API objects become these types once.

pub mod annotations;
mod autoscaler;
pub mod bounded;
mod catalog;
pub mod document;
mod hpa;
pub mod kind;
pub mod ledger;
mod metadata;
mod namespace;
pub mod note;
mod owner;
pub mod protocol;
mod record;
mod reference;
mod scaled_object;
mod setting_record;
pub mod writer;

pub use annotations::{Mode, Overrides, ScaleWrites};
pub use autoscaler::{Autoscaler, AutoscalerKind, AutoscalerSet};
pub use catalog::Catalog;
pub use hpa::{Condition, HpaObject};
pub use kind::Kind;
pub use ledger::{Ledger, Run, Writer};
pub use namespace::{NamespaceObject, is_namespace_name};
pub use owner::OwnerKind;
pub use record::{Action, Record, Via};
pub use reference::{ObjectRef, WorkloadRef, group_of};
pub use scaled_object::ScaledObject;
pub use writer::Tool;

/// Most names fit inline, which halves what the index spends on an autoscaler.
pub type Name = compact_str::CompactString;
