//! Who last wrote a workload's count. No one witness is complete, so several are weighed.

use std::collections::HashMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{Autoscaler, Record, Run, Tool};

/// The owner that `doctor --before-uninstall` offers for a count, until the HPA next scales.
pub const HANDOVER: &str = "handover-to-hpa";

/// An entry of `metadata.managedFields`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    manager: String,
    operation: String,
    subresource: String,
    time: Option<Timestamp>,
    /// Most of an object's size, so it is searched and not built.
    fields_v1: Option<Box<RawValue>>,
}

/// A field manager that has written part of a workload's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpecWriter {
    pub manager: String,
    /// It writes by server-side apply.
    pub applies: bool,
    pub through_scale: bool,
    pub owns_count: bool,
    /// When it last changed anything, to the second.
    pub time: Option<Timestamp>,
}

/// The JSON at the end of a path of keys.
pub fn descend(json: &str, path: impl IntoIterator<Item = impl AsRef<str>>) -> Option<&str> {
    path.into_iter().try_fold(json, |json, key| {
        let fields: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
        fields.get(key.as_ref()).map(|field| field.get())
    })
}

impl SpecWriter {
    /// `count_path` leads to the count and starts with `spec`, as `model::kind::USUAL_PATH` does.
    pub fn all(entries: &[ManagedFields], count_path: &[impl AsRef<str>]) -> Vec<Self> {
        let read = |entry: &ManagedFields| {
            let spec = descend(entry.fields_v1.as_ref()?.get(), ["f:spec"])?;
            let rest = count_path.iter().skip(1).map(|key| format!("f:{}", key.as_ref()));
            Some(Self {
                manager: entry.manager.clone(),
                applies: entry.operation == "Apply",
                through_scale: entry.subresource == "scale",
                owns_count: descend(spec, rest).is_some(),
                time: entry.time,
            })
        };
        entries.iter().filter_map(read).collect()
    }

    pub fn owns_for_the_hpa(&self) -> bool {
        self.through_scale
            && (Tool::of(&self.manager) == Tool::HpaController || self.manager == HANDOVER)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "source", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum LastWrite {
    /// The guard recorded it, with the authenticated user.
    Record {
        user: String,
        field_manager: String,
        time: Timestamp,
    },
    Hpa {
        name: String,
        time: Timestamp,
    },
    /// A client picks this name itself, and the API server keeps no time for a single field.
    FieldManager {
        field_manager: String,
    },
    /// The count is that of the freeze or floor in force, whichever write brought it there.
    Freeze {
        at_least: bool,
        by: Option<String>,
    },
}

impl LastWrite {
    /// `last_scale` is the HPA's `status.lastScaleTime`, and `history` the workload's records,
    /// newest first.
    pub fn find(
        replicas: i32,
        writers: &[SpecWriter],
        hpa: Option<&Autoscaler>,
        last_scale: Option<Timestamp>,
        history: &[Run],
    ) -> Option<Self> {
        // Appliers that merely agree with a count share it, so one that changed it comes first.
        let owner = writers.iter().filter(|one| one.owns_count).min_by_key(|one| one.applies);
        let latest = history.iter().map(|run| &*run.record).find(|one| one.changes_count());
        let recorded = latest.filter(|record| {
            record.result == Some(replicas)
                && last_scale.is_none_or(|scaled| record.time > scaled)
                && owner.is_none_or(|owner| {
                    record.field_manager.is_empty() || owner.manager == record.field_manager
                })
        });
        if let Some(Record { user, field_manager, time, .. }) = recorded.cloned() {
            return Some(Self::Record { user, field_manager, time });
        }
        // A scale write to a count that nobody owns leaves no trace in the workload.
        let is_hpas =
            |hpa: &&Autoscaler| owner.map_or(hpa.desired == replicas, SpecWriter::owns_for_the_hpa);
        match hpa.filter(is_hpas).zip(last_scale) {
            Some((hpa, time)) => Some(Self::Hpa { name: hpa.name.to_string(), time }),
            None => owner.map(|owner| Self::FieldManager { field_manager: owner.manager.clone() }),
        }
    }
}

impl fmt::Display for LastWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record { user, field_manager, time } if field_manager.is_empty() => {
                write!(f, "{user} at {time:.0}")
            }
            Self::Record { user, field_manager, time } => {
                write!(f, "{user} ({field_manager}) at {time:.0}")
            }
            Self::Hpa { name, time } => write!(f, "HPA {name} at {time:.0}"),
            Self::FieldManager { field_manager } => write!(f, "field manager {field_manager}"),
            Self::Freeze { at_least, by } => {
                f.write_str(if *at_least { "a floor" } else { "a freeze" })?;
                by.iter().try_for_each(|by| write!(f, " that {by} set"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::model::Action;
    use crate::model::kind::USUAL_PATH;

    fn owned_by(manager: &str, subresource: &str) -> Vec<SpecWriter> {
        let count = json!({"f:spec": {"f:replicas": {}}});
        let entries = json!([
            {"manager": "status", "fieldsV1": {"f:status": {"f:replicas": {}}}},
            {"manager": "other", "fieldsV1": {"f:spec": {"f:template": {"f:replicas": {}}}}},
            {"manager": manager, "subresource": subresource, "fieldsV1": count},
        ]);
        SpecWriter::all(&Vec::deserialize(&entries).unwrap(), &USUAL_PATH)
    }

    #[test]
    fn the_latest_witness_that_fits_the_count_is_believed() {
        let hpa = Autoscaler { name: "web".into(), desired: 3, ..Autoscaler::default() };
        let passed = |second| {
            let record = Record {
                field_manager: "kubectl".into(),
                action: Action::Passed,
                live: Some(2),
                result: Some(3),
                ..Record::sample("ana", 3, second)
            };
            vec![Run::from(Arc::new(record))]
        };
        let by_hpa = "HPA web at 1970-01-01T00:00:10Z";
        for (replicas, writers, history, expected) in [
            (3, owned_by("kube-controller-manager", "scale"), vec![], by_hpa),
            (3, vec![], vec![], by_hpa),
            (3, vec![], passed(5), by_hpa),
            (3, vec![], passed(20), "ana (kubectl) at 1970-01-01T00:00:20Z"),
            (3, owned_by("helm", ""), passed(20), "field manager helm"),
            (1, vec![], passed(20), ""),
        ] {
            let scaled = Timestamp::from_second(10).ok();
            let found = LastWrite::find(replicas, &writers, Some(&hpa), scaled, &history);
            assert_eq!(found.map(|found| found.to_string()).unwrap_or_default(), expected);
        }
    }
}
