//! Reads an autoscaler's manifest, and reports what would be refused in it.

use anyhow::Result;
use serde_json::{Value, json};

use super::definitions::filled;
use super::variables;
use crate::cli::checks::Severity::{Error, Info};
use crate::cli::checks::{Code, Finding, MAX_FINDINGS};
use crate::cli::commands::doctor::report::Report;
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::hpa::validation::{self, Violation};
use crate::model::document::Document;
use crate::text;

/// Returns `None` if it is only a patch, or names no target; a finding then says so.
pub fn read(document: &Document, report: &mut Report) -> Result<Option<Hpa>> {
    let mut object = document.object()?;
    let unknown = variables::resolve(&mut object, document.parameters.as_deref());
    let mut variables: Vec<_> = unknown.into_iter().map(|(pointer, _)| pointer).collect();
    let finding = |code, severity, message: &str, fix: &str| {
        let kind = if document.is_hpa() { "hpa" } else { "scaledobject" };
        let object = text::object(kind, &filled(&document.name, document));
        Finding::new(code, severity, &filled(&document.namespace, document), &object, message, fix)
    };
    let has_room = report.findings.len() < MAX_FINDINGS;
    if object["spec"].get("scaleTargetRef").is_none() {
        let message = "it has no spec.scaleTargetRef, so it is taken for a patch";
        let fix = "# check the result of patching, or add the field";
        let patch = finding(Code::NotChecked, Info, message, fix).at(Some(&document.origin), "");
        report.findings.extend(has_room.then_some(patch));
        report.tally.patches += 1;
        return Ok(None);
    }

    let (violations, judge, read): (_, _, fn(Value) -> _) = if document.is_hpa() {
        report.tally.hpas += 1;
        (validation::of_hpa(&object, &variables), "the API server", Hpa::read)
    } else {
        report.tally.scaled_objects += 1;
        (validation::of_scaled_object(&object, &variables), "KEDA", Hpa::of_scaled_object)
    };
    report.tally.variables += variables.len();
    for Violation { pointer, rule } in violations.iter().filter(|_| has_room) {
        let field = pointer[1..].replace('/', ".");
        let message = format!("{judge} refuses it: {field} {rule}");
        let invalid = finding(Code::InvalidHpa, Error, &message, &format!("# correct {field}"));
        report.findings.push(invalid.at(Some(&document.origin), pointer));
    }
    if violations.iter().any(|one| one.pointer.starts_with("/spec/scaleTargetRef")) {
        return Ok(None);
    }
    if document.is_hpa() {
        variables.extend(set_aside(&mut object, &violations));
    }
    match read(object) {
        Ok(hpa) => Ok(Some(Hpa { origin: Some(document.origin.clone()), variables, ..hpa })),
        Err(_) if !violations.is_empty() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Puts stand-ins for the parts that are refused, so that the rest is still checked and nothing
/// more is said of those. Returns the pointer of a figure that it made up.
fn set_aside(hpa: &mut Value, violations: &[Violation]) -> Option<String> {
    let is_beta1 = hpa["apiVersion"] == "autoscaling/v2beta1";
    let spec = hpa.get_mut("spec")?.as_object_mut()?;
    for Violation { pointer, .. } in violations {
        match pointer.split('/').collect::<Vec<_>>()[..] {
            ["", "spec", "behavior", ..] => drop(spec.remove("behavior")),
            ["", "spec", "metrics", index, ..] => {
                let metrics = spec.get_mut("metrics");
                if let Some(metric) = metrics.and_then(|all| all.pointer_mut(&format!("/{index}")))
                {
                    *metric = if is_beta1 {
                        let source = json!({"metricName": "unknown", "targetAverageValue": 1});
                        json!({"type": "External", "external": source})
                    } else {
                        variables::unknown_metric()
                    };
                }
            }
            _ => {}
        }
    }
    (!violations.is_empty() && !spec.contains_key("maxReplicas")).then(|| {
        spec.insert("maxReplicas".to_owned(), i32::MAX.into());
        "/spec/maxReplicas".to_owned()
    })
}
