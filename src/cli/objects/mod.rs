//! HPAs, workloads and pods, as the HPA controller sees them.

pub mod hpa;
pub mod last_write;
pub mod object_name;
pub mod pods;
mod quantity;
pub mod workload;

pub use self::quantity::Quantity;
