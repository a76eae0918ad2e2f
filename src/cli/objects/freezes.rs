//! Which freeze a workload has, and how to say it.

use jiff::Timestamp;

use crate::model::AutoscalerSet;
use crate::model::annotations::Freeze;

/// The freeze in force, or else one that has run out.
pub fn latest_freeze(autoscalers: &AutoscalerSet, now: Timestamp) -> Option<&Freeze> {
    let any = || autoscalers.configured_by().find_map(|one| one.overrides.freeze.as_deref());
    autoscalers.freeze(now).or_else(any)
}

/// `frozen at 3`, or `kept at 3 or more`
pub fn terms(freeze: &Freeze) -> String {
    let count = freeze.replicas;
    if freeze.is_floor { format!("kept at {count} or more") } else { format!("frozen at {count}") }
}

/// The workload's count, if the freeze does not allow it.
pub fn stray_count(freeze: &Freeze, replicas: Option<i32>) -> Option<i32> {
    replicas.filter(|&live| freeze.fit(live) != live)
}

/// Whether it is a stop of a workload that was not at 0 already.
pub fn has_stopped_it(freeze: &Freeze) -> bool {
    freeze.is_stop() && freeze.from != Some(0)
}
