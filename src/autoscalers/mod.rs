//! The HPAs of the cluster, found by the workload they target.

mod index;
mod object;
mod watch;

pub use index::{Index, Limits, Shard, Table};
pub use object::{Entry, HpaObject, TargetRef};
pub use watch::watch;

/// The group part of an `apiVersion`; without a slash it is the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether a group and kind as an HPA spells them mean these. The controller also takes a kind all in lower case.
fn resolves(written: (&str, &str), (group, kind): (&str, &str)) -> bool {
    written.0 == group && (written.1 == kind || written.1 == kind.to_ascii_lowercase())
}

#[derive(Clone, Copy, Debug)]
pub struct Workload<'a> {
    pub namespace: &'a str,
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}
