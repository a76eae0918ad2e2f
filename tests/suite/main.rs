//! Drives the real binary: offline, and installed by its chart on a real control plane.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod auditing;
mod autoscaler_arithmetic;
mod certificates;
mod chart;
mod command_line;
mod doctor_cluster;
mod doctor_manifests;
mod faults;
mod fight;
mod kinds;
mod lab_itself;
mod limits;
mod monitoring;
mod rules;
mod saved_logs;
mod support;
mod troubles;
mod writers;
