//! Connects to a cluster, and reads it with the user's own credentials.

pub mod autoscaled;
pub mod autoscalers;
pub mod connection;
pub mod guard;
pub mod inventory;
pub mod kinds;
pub mod listing;
pub mod metrics_api;
pub mod records;
pub mod rivals;
pub mod scale;
mod surroundings;
pub mod survey;
