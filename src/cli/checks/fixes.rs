//! The pieces that messages and fixes are made of.

use serde_json::{Value, json};

use crate::cli::objects::hpa::Hpa;
use crate::text::{kubectl, shell_word};

/// A message names this many of a list, and counts the rest.
pub const NAMED: usize = 4;

/// Starts another way to fix a finding. It is a comment, and its command follows a colon.
pub const OR: &str = "  # or ";

pub fn on_hpa(verb: &str, hpa: &Hpa) -> String {
    kubectl(verb, hpa.namespace(), &hpa.object())
}

pub fn annotate(hpa: &Hpa, key: &str, value: &str) -> String {
    format!("{} --overwrite {}", on_hpa("annotate", hpa), shell_word(&format!("{key}={value}")))
}

/// `verb` is `freeze` or `unfreeze`.
pub fn on_freeze(verb: &str, hpa: &Hpa) -> String {
    format!("hpa-guard {verb} -n {} {}", shell_word(hpa.namespace()), shell_word(&hpa.object()))
}

/// A change to the spec: a command for a live object, and the lines for a manifest.
pub fn change_spec(hpa: &Hpa, spec: &Value) -> String {
    if hpa.origin.is_some() {
        return format!("spec: {spec}  # merge into {}", hpa.title());
    }
    merge_patch(&on_hpa("patch", hpa), &json!({"spec": spec}))
}

/// Completes a `kubectl patch` command.
pub fn merge_patch(command: &str, patch: &Value) -> String {
    format!("{command} --type=merge -p {}", shell_word(&patch.to_string()))
}

/// `a and b`, or `a and b and c and d and 9 more`
pub fn listed(names: impl Iterator<Item = String>, total: usize) -> String {
    let mut names: Vec<_> = names.take(NAMED).collect();
    if total > names.len() {
        names.push(format!("{} more", total - names.len()));
    }
    names.join(" and ")
}
