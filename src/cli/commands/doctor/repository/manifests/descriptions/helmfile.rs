//! A helmfile's releases, as far as they are plain YAML.

use serde_json::Value;

use super::applying::Applying;
use super::fields;
use super::{Description, PathBase, Source, Values, first_of, list, spelled, text};
use crate::model::document::Origin;

/// Stands for a template's expression. The checks take it for a variable.
pub const EXPRESSION: &str = "$(template)";
/// Starts a value that helmfile fetches, such as `ref+vault://`.
pub const REFERENCE: &str = "ref+";

const HELMFILE: &str = "
    .: namespace | releases helmDefaults templates environments values repositories helmfiles
        commonLabels kubeContext helmBinary kustomizeBinary lockFilePath missingFileHandler
        missingFileHandlerConfig;";
/// Also for `helmDefaults`.
const RELEASE: &str = "
    .: name namespace chart installed force missingFileHandler | values version labels description
        needs kubeContext createNamespace wait waitForJobs waitRetries timeout atomic historyMax
        rollbackOnFailure cleanupOnFail recreatePods verify keyring devel skipDeps skipRefresh
        skipCRDs skipSchemaValidation disableValidation disableValidationOnInstall cascade diffArgs
        disableOpenAPIValidation forceConflicts takeOwnership deleteWait deleteTimeout suppressDiff
        suppressOutputLineRegex syncReleaseLabels;
    set setString: name value |;";

/// It may have any name, since one helmfile can include others.
pub fn is_helmfile(text: &str) -> bool {
    let starts_releases = |line: &str| line.trim_start_matches('\u{feff}').starts_with("releases:");
    text.contains("chart:") && text.lines().any(starts_releases)
}

/// A Go template made readable as YAML, line for line.
pub struct Plain {
    pub text: String,
    /// The first line that was nothing but template, such as `{{ if .on }}`. It may add to any
    /// release, or take it away.
    pub directive: Option<u64>,
}

pub fn without_templates(template: &str) -> Plain {
    let mut plain = Plain { text: String::new(), directive: None };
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
            plain.directive =
                plain.directive.or((!line.trim_end().ends_with("*/}}")).then_some(number));
        } else {
            plain.text.push_str(&kept);
        }
        plain.text.push('\n');
    }
    plain
}

/// Takes each document, with where it starts. The settings of each hold for all.
pub fn releases(documents: &[(Origin, Value)], directive: Option<u64>) -> Vec<Description> {
    let last = |pointer| documents.iter().rev().find_map(|(_, one)| one.pointer(pointer));
    let namespace = last("/namespace").map_or("", text);
    let is_forced = last("/helmDefaults/force").is_some_and(|force| force == true);
    let parts =
        documents.iter().flat_map(|(_, it)| [(it, HELMFILE), (&it["helmDefaults"], RELEASE)]);
    let gaps = parts.flat_map(|(part, known)| fields::gaps(part, known)).take(4);
    let gaps: Vec<_> =
        gaps.chain(directive.map(|it| format!("the template on line {it}"))).collect();

    let mut releases = Vec::new();
    for (start, document) in documents {
        let all = list(&document["releases"]).enumerate();
        for (index, from) in all.filter(|(_, one)| one.is_object() && one["installed"] != false) {
            let source = source(from, namespace);
            let slash = if source.namespace.is_empty() { "" } else { "/" };
            let replaces = match from["force"].as_bool() {
                Some(own) => own.then(|| "force".to_owned()),
                None => is_forced.then(|| "helmDefaults.force".to_owned()),
            };
            releases.push(Description {
                title: format!("release {}{slash}{}", source.namespace, source.release.name),
                origin: start.at(&format!("/releases/{index}")),
                applying: Applying { tool: Some(source.tool), replaces, ..Applying::default() },
                sources: vec![source],
                variables: None,
                gaps: gaps.clone(),
            });
        }
    }
    releases
}

/// The helmfile's `namespace` overrides the release's.
fn source(from: &Value, namespace: &str) -> Source {
    let (namespace, chart) =
        (first_of([namespace, text(&from["namespace"])]), text(&from["chart"]));
    let mut source = Source {
        home: if chart.is_empty() { PathBase::Remote } else { PathBase::Beside },
        path: chart.to_owned(),
        namespace: if namespace.contains(EXPRESSION) { String::new() } else { namespace },
        gaps: fields::gaps(from, RELEASE),
        ..Source::default()
    };
    text(&from["name"]).clone_into(&mut source.release.name);
    let is_optional = from["missingFileHandler"].as_str().is_some_and(|one| one != "Error");
    source.gaps.extend(from["values"].is_string().then(|| "its field values".to_owned()));
    for values in list(&from["values"]) {
        match values.as_str().map(String::from) {
            Some(path) => source.release.values.push(Values::File {
                home: PathBase::Beside,
                path,
                is_optional,
            }),
            None => source.add_values(values),
        }
    }
    for (field, flag) in [("set", "--set"), ("setString", "--set-string")] {
        for setting in list(&from[field]).filter(|one| !fields::is_unset(&one["value"])) {
            source.add_setting(flag, text(&setting["name"]), &spelled(&setting["value"]));
        }
    }
    source.doubt_values(EXPRESSION);
    source.doubt_values(REFERENCE);
    source
}
