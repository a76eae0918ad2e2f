//! The cluster as the server and every command see it. API objects become these types once.

mod autoscaler;
mod catalog;
mod formats;
pub mod kind;
mod owner;
mod readers;
mod reference;
pub mod windows;
pub mod writer;

pub use autoscaler::{Autoscaler, AutoscalerKind, AutoscalerSet};
pub use catalog::Catalog;
pub use formats::annotations::{self, Mode, Overrides, ScaleWrites};
pub use formats::ledger::{self, Ledger, Run, Writer};
pub use formats::record::{Action, Record, Via};
pub use formats::{note, protocol, uptime};
pub use kind::Kind;
pub use owner::OwnerKind;
pub use readers::hpa::{Condition, HpaObject};
pub use readers::namespace::{NamespaceObject, is_namespace_name};
pub use readers::scaled_object::ScaledObject;
pub use readers::{bounded, document};
pub use reference::{ObjectRef, WorkloadRef, group_of, may_be_custom};
pub use writer::Tool;

/// Most names fit inline, which halves what the index spends on an autoscaler.
pub type Name = compact_str::CompactString;
