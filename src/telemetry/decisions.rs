//! The decision counter, whose namespace label is optional and bounded.

use std::collections::HashSet;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec};

use crate::model::{Mode, Name};

/// At a few series each, this is what a Prometheus takes without noticing.
const MAX_NAMESPACES: usize = 500;
/// No namespace can have this name.
const OTHERS: &str = "(others)";
/// Prometheus gives each target a `namespace` label of its own.
const LABELS: [&str; 4] = ["action", "reason", "mode", "workload_namespace"];

pub struct Decisions {
    counter: IntCounterVec,
    /// The namespaces that have a series, if the label is on.
    namespaces: Option<Mutex<HashSet<Name>>>,
}

impl Decisions {
    pub(super) fn labels(namespace_label: bool) -> &'static [&'static str] {
        &LABELS[..3 + usize::from(namespace_label)]
    }

    pub(super) fn new(counter: IntCounterVec, namespace_label: bool) -> Self {
        Self { counter, namespaces: namespace_label.then(Mutex::default) }
    }

    /// The namespace is empty for a review that is not recorded.
    pub fn series(&self, action: &str, reason: &str, mode: Mode, namespace: &str) -> IntCounter {
        let Some(known) = &self.namespaces else {
            return self.counter.with_label_values(&[action, reason, mode.as_str()]);
        };
        let mut known = known.lock();
        if known.len() < MAX_NAMESPACES && crate::model::is_namespace_name(namespace) {
            known.insert(namespace.into());
        }
        let label =
            if namespace.is_empty() || known.contains(namespace) { namespace } else { OTHERS };
        self.counter.with_label_values(&[action, reason, mode.as_str(), label])
    }
}

#[cfg(test)]
mod tests {
    use super::super::metrics::Metrics;
    use super::*;

    #[test]
    fn the_label_takes_only_namespace_names_and_only_so_many() {
        let metrics = Metrics::with(true).unwrap();
        let names = (0..MAX_NAMESPACES + 6).map(|number| format!("team-{number}"));
        for name in ["a\"\n".to_owned()].into_iter().chain(names).chain(["team-0".to_owned()]) {
            metrics.decisions.series("held", "frozen", Mode::Enforce, &name).inc();
        }
        let text = metrics.render().unwrap();
        assert_eq!(text.matches("workload_namespace=").count(), MAX_NAMESPACES + 1);
        assert!(text.contains("\"(others)\"} 7\n") && text.contains("\"team-0\"} 2\n"), "{text}");
    }
}
