//! The `hpa-guard` program. Its interface is the command line; this library
//! exists so that the fuzz targets can link the parsers.

mod admission;
mod audit;
mod autoscalers;
mod cli;
mod cluster;
mod diagnosis;
#[cfg(fuzzing)]
pub mod fuzz;
mod inspect;
mod manifests;
mod policy;
mod server;
mod text;
mod tls;

pub use cli::run;
