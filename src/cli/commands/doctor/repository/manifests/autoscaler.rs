//! Reads an autoscaler's manifest, and reports what would be refused in it.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::definitions::filled;
use super::scaled_object::{self, HPA_NAME, hpa_name};
use super::variables;
use crate::cli::checks::Severity::{Error, Info, Warning};
use crate::cli::checks::{Code, Finding, MAX_FINDINGS};
use crate::cli::commands::doctor::report::Report;
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::hpa::validation::{self, Violation};
use crate::model::document::Document;
use crate::text;

const ADOPTS_HPA: &str = "scaledobject.keda.sh/transfer-hpa-ownership";

fn field_at(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

/// Returns `None` if it is only a patch, or names no target; a finding then says so.
pub fn read(document: &Document, may_be_patch: bool, report: &mut Report) -> Result<Option<Hpa>> {
    let mut object = document.object()?;
    let unknown = variables::resolve(&mut object, document.parameters.as_deref());
    let mut variables: Vec<_> = unknown.iter().map(|(pointer, _)| pointer.clone()).collect();
    let Report { findings, tally, .. } = report;
    let mut note = |code, severity, pointer: &str, message: &str, fix: &str| {
        let kind = if document.is_hpa() { "hpa" } else { "scaledobject" };
        let object = text::object(kind, &filled(&document.name, document));
        let namespace = filled(&document.namespace, document);
        let finding = Finding::new(code, severity, &namespace, &object, message, fix);
        let has_room = findings.len() < MAX_FINDINGS;
        findings.extend(has_room.then(|| finding.at(Some(&document.origin), pointer)));
    };
    if may_be_patch && object["spec"].get("scaleTargetRef").is_none() {
        let message = "it has no spec.scaleTargetRef, so it is taken for a patch";
        note(
            Code::NotChecked,
            Info,
            "",
            message,
            "# check the result of patching, or add the field",
        );
        tally.patches += 1;
        return Ok(None);
    }
    let doubt = document.parameters.as_ref().and_then(|all| all.doubt.as_ref());
    if let Some((doubt, (pointer, text))) = doubt.zip(unknown.first()) {
        let message = format!("{} is {text}, and {doubt}", field_at(pointer));
        note(Code::NotChecked, Info, pointer, &message, "# set it in postBuild.substitute");
    }

    let (violations, judge, read): (_, _, fn(Value) -> _) = if document.is_hpa() {
        tally.hpas += 1;
        (validation::of_hpa(&object, &variables), "the API server", Hpa::read)
    } else {
        tally.scaled_objects += 1;
        tally.triggers += object["spec"]["triggers"].as_array().map_or(0, Vec::len);
        let (violations, unknown_fields) = scaled_object::validate(&object, &mut variables);
        for pointer in unknown_fields {
            let field = field_at(&pointer);
            let message = format!("{field} is not a known field of a ScaledObject");
            let fix = format!("# correct or remove {field}, unless your KEDA is a later one");
            note(Code::UnknownField, Warning, &pointer, &message, &fix);
        }
        (violations, "KEDA", Hpa::of_scaled_object)
    };
    tally.variables += variables.len();
    for Violation { pointer, rule } in &violations {
        let field = field_at(pointer);
        let message = format!("{judge} refuses it: {field} {rule}");
        note(Code::InvalidHpa, Error, pointer, &message, &format!("# correct {field}"));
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

/// For an object that is meant as an autoscaler, but whose kind or group is mistyped.
pub fn mistyped(document: &Document) -> Option<Finding> {
    let Document { api_version, kind, namespace, name, json, origin, .. } = document;
    let is_meant = ["keda.sh", "autoscaling"].contains(&document.group())
        || ["scaledobject", "horizontalpodautoscaler"].contains(&&*kind.to_ascii_lowercase());
    let is_known = !variables::is_variable(kind) && !variables::is_variable(api_version);
    (is_meant && is_known && json.contains("\"scaleTargetRef\":")).then(|| {
        let message = format!("no autoscaler has kind {kind} in apiVersion \"{api_version}\"");
        let (object, fix) = (text::object(kind, name), "# correct kind or apiVersion");
        Finding::new(Code::InvalidHpa, Error, namespace, &object, message, fix).at(Some(origin), "")
    })
}

/// KEDA refuses an HPA's name that another ScaledObject has, and adopts an HPA only by its name.
pub fn clashing_names(all: &[(&Document, Hpa)]) -> Vec<Finding> {
    let (mut owners, mut findings) = (HashMap::new(), Vec::new());
    let (scaled, plain): (Vec<_>, Vec<_>) = all.iter().partition(|(it, _)| it.is_scaled_object());
    let plain: HashMap<_, _> = plain.iter().map(|(_, it)| (it.autoscaler.workload(), it)).collect();
    for (document, one) in scaled {
        let name = hpa_name(one.name(), &filled(&document.text(HPA_NAME), document));
        let owner = *owners.entry((one.namespace(), name.clone())).or_insert(one.name());
        let adopts = one.metadata.annotations.get(ADOPTS_HPA).is_some_and(|it| it == "true");
        let rule = match plain.get(&one.autoscaler.workload()) {
            _ if variables::is_variable(&name) => continue,
            _ if owner != one.name() => format!("as is that of ScaledObject {owner}"),
            Some(hpa) if adopts && hpa.name() != name => {
                format!("so it cannot adopt {}", hpa.title())
            }
            _ => continue,
        };
        let message = format!("KEDA refuses it: its HPA is named {name}, {rule}");
        let fix = format!("# correct {}", field_at(HPA_NAME));
        findings.push(Finding::on(one, Code::InvalidHpa, Error, message, fix).at_field(HPA_NAME));
    }
    findings
}
