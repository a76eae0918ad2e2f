//! Drives the real binary with no cluster, in seconds.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod audit_reports;
mod command_line;
mod connecting;
mod doctor_applying;
mod doctor_causes;
mod doctor_descriptions;
mod doctor_keda;
mod doctor_manifests;
mod doctor_outside;
mod doctor_repositories;
mod doctor_unchecked;
mod doctor_untrusted;
mod doctor_values;
mod layout;
mod manual;
mod reference;
mod saved_logs;
mod support;
