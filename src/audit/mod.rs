//! The places where a record goes.

mod claims;
mod events;
mod failure;
#[cfg(test)]
pub mod generated;
mod ledgers;
pub mod log;
mod outbox;
mod read;
mod recorder;
mod repeats;
pub mod resource;
mod uptime;
mod words;

pub use ledgers::prune_forever;
pub use recorder::Recorder;
pub use uptime::UptimeKeeper;

fn pod_name() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "hpa-guard".to_owned())
}

/// A short, stable stand-in for text that does not fit into an object's name.
fn digest(text: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    let number = digest.as_ref()[..6].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    format!("{number:012x}")
}

/// A valid object name that starts like `stem` and is particular to `identity`.
fn unique_name(stem: &str, identity: &str) -> String {
    let stem = stem[..stem.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    format!("{stem}.{}", digest(identity))
}
