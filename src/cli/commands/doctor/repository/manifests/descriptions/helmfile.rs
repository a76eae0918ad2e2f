//! A helmfile's releases, as far as they are plain YAML.

use serde_json::Value;

use super::{Description, PathBase, Source, Values, list, spelled, text};
use crate::model::document::Origin;

/// Stands for a template's expression. The checks take it for a variable.
const EXPRESSION: &str = "$(template)";
/// A release's fields that change its manifests, and that only helmfile can work out.
const UNREAD_FIELDS: [&str; 9] = [
    "inherit",
    "secrets",
    "valuesTemplate",
    "setTemplate",
    "jsonPatches",
    "strategicMergePatches",
    "transformers",
    "dependencies",
    "postRenderer",
];

/// It may have any name, since one helmfile can include others.
pub fn is_helmfile(text: &str) -> bool {
    let starts_releases = |line: &str| line.trim_start_matches('\u{feff}').starts_with("releases:");
    text.contains("chart:") && text.lines().any(starts_releases)
}

/// A Go template made readable as YAML, line for line.
pub struct Plain {
    pub text: String,
    /// The numbers of the lines that were nothing but template, such as `{{ if .on }}`.
    pub directives: Vec<u64>,
}

pub fn without_templates(template: &str) -> Plain {
    let mut plain = Plain { text: String::new(), directives: Vec::new() };
    for (line, number) in template.lines().zip(1..) {
        let (mut kept, mut rest) = (String::new(), line);
        while let Some((before, after)) = rest.split_once("{{") {
            kept.extend([before, EXPRESSION]);
            rest = after.split_once("}}").map_or("", |(_, rest)| rest);
            // The end of a template that is quoted in a template.
            rest = rest.trim_start_matches(['`', ' ']).strip_prefix("}}").unwrap_or(rest);
        }
        kept.push_str(rest);
        if kept.contains(EXPRESSION) && kept.replace(EXPRESSION, "").trim().is_empty() {
            plain.directives.push(number);
        } else {
            plain.text.push_str(&kept);
        }
        plain.text.push('\n');
    }
    plain
}

/// `start` is where the document starts.
pub fn releases(document: &Value, start: &Origin) -> Vec<Description> {
    let all = list(&document["releases"]).enumerate();
    let installed = all.filter(|(_, one)| one.is_object() && one["installed"] != false);
    installed.map(|(index, one)| release(one, start.at(&format!("/releases/{index}")))).collect()
}

fn release(from: &Value, origin: Origin) -> Description {
    let (name, namespace, chart) =
        (text(&from["name"]), text(&from["namespace"]), text(&from["chart"]));
    let namespace = if namespace.contains(EXPRESSION) { "" } else { namespace };
    let mut source = Source {
        home: if chart.is_empty() { PathBase::Remote } else { PathBase::Beside },
        path: chart.to_owned(),
        namespace: namespace.to_owned(),
        ..Source::default()
    };
    name.clone_into(&mut source.release.name);
    let mut is_templated = false;
    for values in list(&from["values"]) {
        match values.as_str() {
            Some(path) if path.contains(EXPRESSION) => is_templated = true,
            Some(path) => {
                let is_optional = from["missingFileHandler"].as_str().is_some_and(|h| h != "Error");
                let path = path.to_owned();
                source.release.values.push(Values::File {
                    home: PathBase::Beside,
                    path,
                    is_optional,
                });
            }
            None => source.add_values(values),
        }
    }
    for (field, flag) in [("set", "--set"), ("setString", "--set-string")] {
        for setting in list(&from[field]) {
            match setting.get("value").map(spelled).filter(|value| !value.contains(EXPRESSION)) {
                Some(value) => source.add_setting(flag, text(&setting["name"]), &value),
                None => is_templated = true,
            }
        }
    }
    source.gaps.extend(is_templated.then(|| "the values that a template gives".to_owned()));
    let unread = UNREAD_FIELDS.iter().filter(|field| !from[field].is_null());
    source.gaps.extend(unread.map(|field| format!("its field {field}")));
    let slash = if namespace.is_empty() { "" } else { "/" };
    let title = format!("release {namespace}{slash}{name}");
    Description { title, origin, sources: vec![source], ..Description::default() }
}
