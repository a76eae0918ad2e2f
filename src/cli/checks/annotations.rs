//! Settings that have no effect.

use super::Severity::{Error, Warning};
use super::fixes::{on_freeze, on_hpa};
use super::{Code, Finding, ScaledWorkload};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::workload::Workload;
use crate::model::annotations::{FLOOR_REPLICAS, FROZEN_REPLICAS, FROZEN_UNTIL, PREFIX};
use crate::model::document::pointer_step;
use crate::text::shell_word;

fn pointer_to(key: &str) -> String {
    format!("/metadata/annotations{}", pointer_step(key))
}

pub fn unreadable(autoscaled: &ScaledWorkload) -> impl Iterator<Item = Finding> {
    // KEDA's HPA has only a copy of its ScaledObject's.
    let has_scaled_object = autoscaled.all().any(Hpa::is_scaled_object);
    let is_copy =
        move |hpa: &Hpa| has_scaled_object && hpa.autoscaler.keda && !hpa.is_scaled_object();
    let originals = autoscaled.all().filter(move |hpa| !is_copy(hpa));
    originals.flat_map(|hpa| ignored(hpa).chain(unquoted(hpa)))
}

fn ignored(hpa: &Hpa) -> impl Iterator<Item = Finding> {
    let has_count = [FROZEN_REPLICAS, FLOOR_REPLICAS]
        .into_iter()
        .any(|key| hpa.metadata.annotations.contains_key(key));
    hpa.ignored_annotations.iter().map(move |problem| {
        let key = &problem.key;
        let fix = match hpa.origin {
            Some(_) => format!("# correct or remove the annotation {key}"),
            // Without it, the freeze beside it would begin and never end.
            None if key == FROZEN_UNTIL && has_count => {
                format!("# correct the time, or drop the freeze: {}", on_freeze("unfreeze", hpa))
            }
            None => {
                format!(
                    "{} {}  # removes it",
                    on_hpa("annotate", hpa),
                    shell_word(&[key, "-"].concat())
                )
            }
        };
        Finding::on(hpa, Code::BadAnnotation, Warning, problem.to_string(), fix)
            .at_field(&pointer_to(key))
    })
}

fn unquoted(hpa: &Hpa) -> impl Iterator<Item = Finding> {
    let ours = hpa.metadata.annotations.iter().filter(|(key, _)| key.starts_with(PREFIX));
    ours.filter(|(_, value)| !value.is_string()).map(move |(key, value)| {
        let message = format!(
            "YAML reads the value of {key} as {value}, and the API server takes only strings there"
        );
        let meant = if *value == false { "off".to_owned() } else { value.to_string() };
        Finding::on(hpa, Code::BadAnnotation, Error, message, format!("{key}: \"{meant}\""))
            .at_field(&pointer_to(key))
    })
}

pub fn misplaced(autoscaled: &ScaledWorkload, workload: &Workload) -> Option<Finding> {
    let hpa = autoscaled.settings();
    let mut keys = workload.guard_annotations.iter();
    let key = keys.find(|key| !hpa.metadata.annotations.contains_key(*key))?;
    let message = format!("annotation {key} is on {}, where it has no effect", workload.title());
    let fix = format!("# move it to {}", hpa.title());
    let finding = Finding::on(hpa, Code::BadAnnotation, Warning, message, fix);
    Some(finding.at(workload.origin.as_ref(), &pointer_to(key)))
}
