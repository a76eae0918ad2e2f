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

#[derive(Clone, Copy, Debug)]
pub struct Workload<'a> {
    pub namespace: &'a str,
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}
