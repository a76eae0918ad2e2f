//! How far each namespace, or each team, has come.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::cli::coverage::status::WorkloadStatus;
use crate::cli::writers::risk::State;

/// Each number counts workloads.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupSummary {
    #[serde(flatten)]
    pub group: Group,
    pub autoscaled: usize,
    pub enforced: usize,
    pub still_asking: usize,
    pub fixed: usize,
    pub not_known: usize,
    pub frozen: usize,
    pub latest_hold: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Group {
    Namespace {
        namespace: String,
    },
    /// Without a value, it has the workloads that lack the label.
    Label {
        label: String,
        value: Option<String>,
    },
}

impl Default for Group {
    fn default() -> Self {
        Self::Namespace { namespace: String::new() }
    }
}

impl Group {
    pub fn name(&self) -> &str {
        match self {
            Self::Namespace { namespace } => namespace,
            Self::Label { value, .. } => value.as_deref().unwrap_or_default(),
        }
    }
}

/// Groups rows by namespace, or by the label whose value each row has as its `label_value`.
pub fn summarize(rows: &[WorkloadStatus], label: Option<&str>) -> Vec<GroupSummary> {
    let mut groups = BTreeMap::<_, GroupSummary>::new();
    for row in rows {
        let name = label.map_or(Some(&*row.namespace), |_| row.label_value.as_deref());
        let sums = groups.entry(name).or_default();
        sums.autoscaled += 1;
        sums.enforced += usize::from(row.enforced == Some(true));
        *match row.state {
            State::StillAsks => &mut sums.still_asking,
            State::Fixed => &mut sums.fixed,
            State::NotKnown => &mut sums.not_known,
        } += 1;
        sums.frozen += usize::from(row.frozen.as_ref().is_some_and(|it| it.obstacle.is_none()));
        sums.latest_hold = sums.latest_hold.max(row.latest_hold);
    }
    let named = |(name, sums): (Option<&str>, _)| {
        let value = name.map(String::from);
        let group = match label {
            Some(label) => Group::Label { label: label.to_owned(), value },
            None => Group::Namespace { namespace: value.unwrap_or_default() },
        };
        GroupSummary { group, ..sums }
    };
    groups.into_iter().map(named).collect()
}
