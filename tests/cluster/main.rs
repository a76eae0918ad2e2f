//! Drives the real binary, installed by its chart on a real control plane.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod audit_day;
mod audit_questions;
mod audit_tenants;
mod auditing;
mod autoscaler_arithmetic;
mod certificates;
mod chart;
mod confinement;
mod connecting;
mod doctor_causes;
mod doctor_cluster;
mod doctor_holds;
mod faults;
mod fight;
mod follow_ups;
mod index;
mod kinds;
mod lab_itself;
mod limits;
mod maintenance;
mod manual;
mod monitoring;
mod operators;
mod platforms;
mod plugin;
mod rules;
mod secret_path;
mod status;
mod support;
mod troubles;
mod upgrade;
mod walk;
mod writers;
