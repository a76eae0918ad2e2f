//! Flux's Kustomization and `HelmRelease`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Description, Listing, PathBase, Source, Subject, Tool, Values, edits, first_of, list, patches,
    spelled, text,
};
use crate::model::document::Document;

/// The name and the address of a `GitRepository`.
pub fn git_repository(document: &Document) -> Option<(String, String)> {
    ((document.group(), document.kind()) == ("source.toolkit.fluxcd.io", "GitRepository"))
        .then(|| (document.name.to_string(), document.text("/spec/url")))
}

fn home(reference: &Value) -> Option<PathBase> {
    Some(match reference["kind"].as_str()? {
        "GitRepository" => PathBase::GitRepository(text(&reference["name"]).to_owned()),
        "HelmRepository" => PathBase::Remote,
        _ => PathBase::Artifact,
    })
}

pub fn kustomization(subject: &Subject) -> Option<Description> {
    let Subject { spec, namespace, config_maps, .. } = *subject;
    let source = Source {
        tool: Tool::FluxKustomize,
        home: home(&spec["sourceRef"])?,
        path: text(&spec["path"]).to_owned(),
        edits: edits([
            ("namespace", &spec["targetNamespace"]),
            ("namePrefix", &spec["namePrefix"]),
            ("nameSuffix", &spec["nameSuffix"]),
            ("components", &spec["components"]),
            ("patches", &patches(spec).into()),
        ]),
        listing: Listing { recurses: true, exclude: "*.json".to_owned(), ..Listing::default() },
        skips_absent_components: spec["ignoreMissingComponents"] == true,
        ..Source::default()
    };
    let post_build = &spec["postBuild"];
    let stored =
        list(&post_build["substituteFrom"]).filter_map(|from| config_maps.data(from, namespace));
    let mut variables = BTreeMap::new();
    for (name, value) in stored.chain(post_build["substitute"].as_object().cloned()).flatten() {
        variables.insert(name, spelled(&value));
    }
    Some(Description { sources: vec![source], variables, ..Description::default() })
}

pub fn helm_release(subject: &Subject) -> Option<Description> {
    let Subject { spec, namespace, name, config_maps } = *subject;
    let (chart, target) = (&spec["chart"]["spec"], text(&spec["targetNamespace"]));
    let home = home(&chart["sourceRef"])?;
    let mut source = Source {
        tool: Tool::FluxHelm,
        home: home.clone(),
        path: chart["chart"].as_str()?.to_owned(),
        namespace: first_of([target, namespace]),
        ..Source::default()
    };
    let composed = if target.is_empty() { name.to_owned() } else { format!("{target}-{name}") };
    source.release.name = first_of([text(&spec["releaseName"]), &composed]);

    let is_optional = chart["ignoreMissingValuesFiles"] == true;
    let files = chart.get("valuesFile").into_iter().chain(list(&chart["valuesFiles"]));
    for path in files.map(spelled) {
        source.release.values.push(Values::File { home: home.clone(), path, is_optional });
    }
    for from in list(&spec["valuesFrom"]) {
        let key = first_of([text(&from["valuesKey"]), "values.yaml"]);
        let stored = config_maps.data(from, namespace).and_then(|mut data| data.remove(&key));
        match (stored.as_ref().map(spelled), text(&from["targetPath"])) {
            (Some(values), "") => source.release.values.push(Values::Text(values)),
            (Some(value), path) => source.add_setting("--set", path, &value),
            (None, path) if path.is_empty() || may_bear_on_scaling(path) => {
                source.gaps.push(format!("{} {}", text(&from["kind"]), text(&from["name"])));
            }
            (None, _) => {}
        }
    }
    source.add_values(&spec["values"]);
    source.release.patches =
        list(&spec["postRenderers"]).flat_map(|one| patches(&one["kustomize"])).collect();
    Some(Description { sources: vec![source], ..Description::default() })
}

/// Most single values from a Secret are passwords.
fn may_bear_on_scaling(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    ["replica", "scal", "hpa", "keda", "resources", "enabled", "override"]
        .iter()
        .any(|word| path.contains(word))
}
