//! The HPA controller's arithmetic, and what can be wrong with an HPA. No I/O.

mod checks;
pub mod explanation;
mod finding;
pub mod freeze;
pub mod hpa;
mod inventory;
mod legacy;
mod limits;
pub mod pods;
pub mod proposal;
mod quantity;
mod requests;
pub mod workload;

pub use checks::check;
pub use finding::{Code, Finding, Severity};
pub use inventory::{Inventory, Target};
pub use quantity::Quantity;
