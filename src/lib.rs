//! The `hpa-guard` program. Its interface is the command line; this library
//! exists so that the fuzz targets can link the parsers.

mod admission;
mod api;
mod audit;
mod cli;
mod follow_up;
#[cfg(fuzzing)]
pub mod fuzz;
mod index;
mod model;
mod policy;
mod queue;
mod server;
mod telemetry;
mod text;
mod tls;

pub use cli::run;
