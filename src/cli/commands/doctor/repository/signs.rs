//! What a file's text suggests, where it cannot be parsed or is not worth parsing.

use std::path::Path;

use serde_json::Value;

use super::manifests::WORKLOAD_KINDS;

const TEMPLATE_MARKS: [&str; 5] = ["{{", "{%", "${", "<%", "#@"];
const AUTOSCALER_WORDS: [&str; 4] = [
    "HorizontalPodAutoscaler",
    "horizontalPodAutoscaler",
    "horizontal_pod_autoscaler",
    "ScaledObject",
];
const AUTOSCALER_FIELDS: [&str; 6] =
    ["caleTargetRef", "scale_target_ref", "axReplica", "max_replica", "inReplica", "min_replica"];

/// The text after each `key:` that starts a line or an entry.
fn values_of<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.match_indices(key).filter_map(|(start, key)| {
        let before = text[..start].trim_end_matches([' ', '\t', '"', '\'']).chars().next_back();
        let after = text[start + key.len()..].trim_start_matches(['"', '\'', ' ']);
        let value = after.strip_prefix(':')?.trim_start_matches(['"', '\'', ' ']);
        matches!(before, None | Some('\n' | '\r' | '-' | '{' | ',' | '\u{feff}')).then_some(value)
    })
}

fn declares(text: &str, kinds: &[&str]) -> bool {
    values_of(text, "kind").any(|value| kinds.iter().any(|kind| value.starts_with(kind)))
}

/// A linter's settings or a test's expectations may name a kind too.
pub fn may_hold_object(text: &str) -> bool {
    values_of(text, "kind").any(|kind| kind.starts_with(char::is_uppercase))
        && ["metadata", "spec"].iter().any(|field| values_of(text, field).next().is_some())
}

pub fn is_template(text: &str) -> bool {
    TEMPLATE_MARKS.iter().any(|mark| text.contains(mark))
}

pub fn declares_autoscaler(text: &str) -> bool {
    declares(text, &AUTOSCALER_WORDS)
}

/// Whether YAML has one within it. A path to one of its fields, or a selector, is not enough.
pub fn holds_autoscaler(text: &str) -> bool {
    declares_autoscaler(text) && values_of(text, "scaleTargetRef").next().is_some()
}

/// Whether it tells a transformer or a replacement where the fields of some kinds are.
pub fn configures_kustomize(text: &str) -> bool {
    let has = |key| values_of(text, key).next().is_some();
    values_of(text, "kind").any(|kind| kind.starts_with(char::is_uppercase))
        && (has("fieldPaths") || values_of(text, "path").any(|path| path.starts_with("spec/")))
}

/// Whether a text in any language makes one. To name the kind, as a policy does, is not enough.
pub fn builds_autoscaler(text: &str) -> bool {
    [&AUTOSCALER_WORDS[..], &AUTOSCALER_FIELDS]
        .iter()
        .all(|words| words.iter().any(|word| text.contains(word)))
}

pub fn may_describe(text: &str) -> bool {
    ["toolkit.fluxcd.io/", "argoproj.io/"].iter().any(|group| text.contains(group))
        && declares(text, &["Kustomization", "HelmRelease", "Application", "GitRepository"])
}

/// The names in a text that has a workload.
pub fn workload_names(text: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    let has_workload = values_of(text, "kind").any(|value| {
        WORKLOAD_KINDS.contains(&value.split(|c: char| !c.is_alphabetic()).next().unwrap_or(value))
    });
    let names = values_of(if has_workload { text } else { "" }, "name");
    names.filter_map(move |value| value.split(|c| !is_in_name(c)).next())
}

fn is_about_autoscaling(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["hpa", "keda"].iter().any(|word| name.starts_with(word) || name.ends_with(word))
        || ["autoscal", "scaledobject"].iter().any(|word| name.contains(word))
}

/// A template that only calls a library chart has nothing but its name to go by.
pub fn is_autoscaler_template(file: &Path) -> bool {
    file.components().any(|part| part.as_os_str() == "templates")
        && is_about_autoscaling(&file.file_stem().unwrap_or_default().to_string_lossy())
}

/// Whether a chart's values ask for an autoscaler, perhaps of a dependency that is not here.
pub fn switches_autoscaler_on(values: &Value) -> bool {
    values.as_object().into_iter().flatten().any(|(key, value)| {
        let is_on = match value.get("enabled").or(value.get("create")) {
            Some(switch) => *switch == true,
            None => value.get("maxReplicas").is_some(),
        };
        (is_on && is_about_autoscaling(key)) || switches_autoscaler_on(value)
    })
}
