//! Argo CD's Application.

use serde_json::{Value, json};

use super::{
    Description, Listing, PathBase, Source, Subject, Tool, Values, edits, first_of, list, patches,
    spelled, text,
};

pub fn application(subject: &Subject) -> Option<Description> {
    let spec = subject.spec;
    let several: Vec<_> = list(&spec["sources"]).collect();
    let all = if several.is_empty() { vec![spec.get("source")?] } else { several };
    // One with neither only lends its files to the others.
    let deployed = all.iter().filter(|one| one["path"].is_string() || one["chart"].is_string());
    let sources: Vec<_> = deployed.map(|one| source(subject, one, &all)).collect();
    let ignored_counts = ignored_counts(spec);
    (!sources.is_empty()).then(|| Description { sources, ignored_counts, ..Description::default() })
}

fn repository(source: &Value) -> PathBase {
    PathBase::Git(text(&source["repoURL"]).to_owned())
}

fn source(subject: &Subject, from: &Value, all: &[&Value]) -> Source {
    let (helm, kustomize, directory) = (&from["helm"], &from["kustomize"], &from["directory"]);
    let is_remote = !text(&from["chart"]).is_empty() || from["plugin"].is_object();
    // Argo CD takes a count as a string too, and kustomize does not.
    let counts = list(&kustomize["replicas"]).filter_map(|one| {
        Some(json!({"name": one["name"], "count": spelled(&one["count"]).parse::<i64>().ok()?}))
    });
    let is_selected = kustomize["labelWithoutSelector"] != true;
    let mut source = Source {
        tool: Tool::Argo,
        home: if is_remote { PathBase::Remote } else { repository(from) },
        path: text(&from["path"]).to_owned(),
        namespace: first_of([
            text(&helm["namespace"]),
            text(&subject.spec["destination"]["namespace"]),
        ]),
        edits: edits([
            ("namespace", &kustomize["namespace"]),
            ("namePrefix", &kustomize["namePrefix"]),
            ("nameSuffix", &kustomize["nameSuffix"]),
            ("commonLabels", if is_selected { &kustomize["commonLabels"] } else { &Value::Null }),
            ("commonAnnotations", &kustomize["commonAnnotations"]),
            ("components", &kustomize["components"]),
            ("replicas", &counts.collect()),
            ("patches", &patches(kustomize).into()),
        ]),
        skips_absent_components: kustomize["ignoreMissingComponents"] == true,
        listing: Listing {
            recurses: directory["recurse"] == true,
            include: text(&directory["include"]).to_owned(),
            exclude: text(&directory["exclude"]).to_owned(),
        },
        ..Source::default()
    };

    source.release.name = first_of([text(&helm["releaseName"]), subject.name]);
    let is_optional = helm["ignoreMissingValueFiles"] == true;
    for file in list(&helm["valueFiles"]).map(text) {
        let (home, path) = match file.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
            Some((name, path)) => {
                let lender = all.iter().find(|one| one["ref"] == name);
                (lender.map_or(PathBase::Remote, |one| repository(one)), path.to_owned())
            }
            None if file.contains("://") => (PathBase::Remote, file.to_owned()),
            None if file.starts_with('/') => (repository(from), file.to_owned()),
            None => (repository(from), format!("{}/{file}", source.path)),
        };
        source.release.values.push(Values::File { home, path, is_optional });
    }
    // The object takes the text's place; the two are not merged.
    match helm["values"].as_str().filter(|_| !helm["valuesObject"].is_object()) {
        Some(values) => source.release.values.push(Values::Text(values.to_owned())),
        None => source.add_values(&helm["valuesObject"]),
    }
    for parameter in list(&helm["parameters"]) {
        let flag = if parameter["forceString"] == true { "--set-string" } else { "--set" };
        let value = parameter.get("value").map(spelled).unwrap_or_default();
        source.add_setting(flag, text(&parameter["name"]), &value);
    }
    let files = list(&helm["fileParameters"]);
    source.gaps.extend(files.map(|one| format!("the file parameter {}", text(&one["name"]))));
    source
}

/// Without the sync option, a difference is only hidden, and each sync still applies the count.
fn ignored_counts(spec: &Value) -> Vec<(String, String)> {
    let is_respected = list(&spec["syncPolicy"]["syncOptions"])
        .any(|option| option == "RespectIgnoreDifferences=true");
    let has_count = |rule: &&Value| {
        [
            ("jsonPointers", "/spec/replicas"),
            ("jqPathExpressions", ".spec.replicas"),
            ("managedFieldsManagers", "kube-controller-manager"),
        ]
        .iter()
        .any(|(field, count)| list(&rule[field]).any(|one| one == count))
    };
    let rules = list(&spec["ignoreDifferences"]).filter(|_| is_respected).filter(has_count);
    rules.map(|rule| (text(&rule["kind"]).to_owned(), text(&rule["name"]).to_owned())).collect()
}
