//! HPAs, workloads and pods, as the HPA controller sees them.

pub mod freezes;
pub mod hpa;
pub mod last_write;
pub mod object_name;
pub mod parking;
pub mod pods;
mod quantity;
pub mod readiness;
pub mod vertical;
pub mod workload;

pub use self::quantity::Quantity;

/// An object as a finding names it: `deployment/web`.
pub fn kubectl_name(kind: &str, name: &str) -> String {
    crate::text::object(&kind.to_ascii_lowercase(), name)
}
