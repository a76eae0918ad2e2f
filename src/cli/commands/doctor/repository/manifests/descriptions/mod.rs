//! Deploy descriptions: what tells Flux, Argo CD or helmfile to deploy a folder, and how.

mod argo;
mod flux;
pub mod helmfile;

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value, json};

pub use self::flux::git_repository;
use super::definitions::filled;
use super::variables::{is_variable, substitute};
use crate::model::Name;
use crate::model::document::{Document, Origin, tree};

#[derive(Debug, Default)]
pub struct Description {
    /// `HelmRelease shop/web`
    pub title: String,
    pub origin: Origin,
    pub sources: Vec<Source>,
    /// What Flux substitutes in the result.
    pub variables: BTreeMap<String, String>,
    /// Kinds and names whose count is never applied. An empty name stands for all.
    pub ignored_counts: Vec<(String, String)>,
}

/// One folder to deploy. What is in it decides which of these settings apply.
#[derive(Debug, Default)]
pub struct Source {
    pub tool: Tool,
    pub home: PathBase,
    pub path: String,
    /// The namespace of the objects that name none.
    pub namespace: String,
    pub release: Release,
    /// Fields for the folder's kustomization. A list or a map is added to the one that it has.
    pub edits: Map<String, Value>,
    pub skips_absent_components: bool,
    pub listing: Listing,
    /// What bears on the result and cannot be read here, such as `Secret web-values`.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tool {
    FluxKustomize,
    FluxHelm,
    Argo,
    #[default]
    Helmfile,
}

/// What a path starts from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PathBase {
    /// A chart repository, or a plugin's doing.
    #[default]
    Remote,
    /// The root of the git repository at this address.
    Git(String),
    /// The root of what Flux's `GitRepository` of this name fetches.
    GitRepository(String),
    /// The root of an OCI artifact or a bucket, which may have been made of this repository.
    Artifact,
    /// The description's own folder.
    Beside,
}

#[derive(Clone, Debug, Default)]
pub struct Release {
    pub name: String,
    /// The last one wins.
    pub values: Vec<Values>,
    /// Helm's `--set` flags, each as one argument.
    pub settings: Vec<String>,
    /// Patches that kustomize applies to what Helm has made.
    pub patches: Vec<Value>,
}

#[derive(Clone, Debug)]
pub enum Values {
    Text(String),
    File { home: PathBase, path: String, is_optional: bool },
}

/// Which files of a folder are manifests, if it is neither a chart nor a kustomization.
#[derive(Debug, Default)]
pub struct Listing {
    pub recurses: bool,
    pub include: String,
    pub exclude: String,
}

impl Listing {
    /// `path` starts at the folder.
    pub fn takes(&self, path: &str) -> bool {
        // To Argo CD, a `*` takes in slashes.
        let [include, exclude, path] =
            [&self.include, &self.exclude, path].map(|text| text.replace(['/', '\\'], "\0"));
        (include.is_empty() || fast_glob::glob_match(include, &path))
            && !fast_glob::glob_match(exclude, &path)
    }
}

/// The `ConfigMap`s that are deployed along with a description, by name.
pub struct ConfigMaps<'a>(HashMap<Name, Vec<&'a Document>>);

impl<'a> ConfigMaps<'a> {
    pub fn among(documents: impl Iterator<Item = &'a Document>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for map in documents.filter(|document| document.kind == "ConfigMap") {
            by_name.entry(filled(&map.name, map)).or_default().push(map);
        }
        Self(by_name)
    }

    /// The data of the referenced map, if exactly one could be meant.
    fn data(&self, reference: &Value, namespace: &str) -> Option<Map<String, Value>> {
        let named = self.0.get(text(&reference["name"]))?.iter();
        let mut fitting = named.filter(|map| {
            map.namespace.is_empty() || namespace.is_empty() || map.namespace == namespace
        });
        let map = fitting.next().filter(|_| reference["kind"] == "ConfigMap")?;
        let object = map.object().ok().filter(|_| fitting.next().is_none())?;
        let mut data = object["data"].as_object()?.clone();
        for value in data.values_mut() {
            let lines = text(value).lines().map(|line| substitute(line, map.parameters.as_deref()));
            *value = lines.collect::<Vec<_>>().join("\n").into();
        }
        Some(data)
    }
}

/// Reads a description. Returns `None` for any other object, or for a patch to a description.
pub fn read(document: &Document, config_maps: &ConfigMaps) -> Option<Description> {
    // Each group has one kind with such a spec, so a misspelt kind hides nothing.
    let (kind, reader): (_, fn(&Subject) -> _) = match document.group() {
        "kustomize.toolkit.fluxcd.io" => ("Kustomization", flux::kustomization),
        "helm.toolkit.fluxcd.io" => ("HelmRelease", flux::helm_release),
        "argoproj.io" => ("Application", argo::application),
        _ => return None,
    };
    // To Helm, a null is not the same as no value: it removes the chart's default.
    let mut spec = tree(&document.json).ok()?.get_mut("spec")?.take();
    fill(&mut spec, document.parameters.as_deref());
    let (namespace, name) =
        (filled(&document.namespace, document), filled(&document.name, document));
    let slash = if namespace.is_empty() { "" } else { "/" };
    Some(Description {
        title: format!("{kind} {namespace}{slash}{name}"),
        origin: document.origin.clone(),
        ..reader(&Subject { namespace: &namespace, name: &name, spec: &spec, config_maps })?
    })
}

/// The object that a description is read from.
struct Subject<'a> {
    namespace: &'a str,
    name: &'a str,
    spec: &'a Value,
    config_maps: &'a ConfigMaps<'a>,
}

/// Flux substitutes in YAML text, so `${COUNT}` becomes a number.
fn fill(value: &mut Value, variables: Option<&HashMap<String, String>>) {
    match value {
        Value::String(text) if variables.is_some() && text.contains("${") => {
            let lines = text.split('\n').map(|line| substitute(line, variables));
            let text = lines.collect::<Vec<_>>().join("\n");
            let typed = text.parse::<Value>().ok().filter(|one| one.is_i64() || one.is_boolean());
            *value = typed.unwrap_or(text.into());
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, variables)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, variables)),
        _ => {}
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string without its quotes, and anything else as JSON.
fn spelled(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn first_of<'a>(choices: impl IntoIterator<Item = &'a str>) -> String {
    choices.into_iter().find(|choice| !choice.is_empty()).unwrap_or_default().to_owned()
}

/// Inline patches, in kustomize's form.
fn patches(holder: &Value) -> Vec<Value> {
    let targeted = list(&holder["patches"]).chain(list(&holder["patchesJson6902"]));
    let targeted =
        targeted.map(|one| json!({"patch": spelled(&one["patch"]), "target": one["target"]}));
    let merged = list(&holder["patchesStrategicMerge"]).map(|one| json!({"patch": spelled(one)}));
    targeted.chain(merged).collect()
}

/// Those of the fields that say something.
fn edits<const N: usize>(fields: [(&str, &Value); N]) -> Map<String, Value> {
    let is_empty = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
    let set = fields.into_iter().filter(|(_, value)| !is_empty(value));
    set.map(|(field, value)| (field.to_owned(), value.clone())).collect()
}

impl Source {
    fn add_values(&mut self, values: &Value) {
        if values.is_object() {
            self.gaps.extend(unknown_switch(values).map(|name| format!("the value of {name}")));
            self.release.values.push(Values::Text(values.to_string()));
        }
    }

    fn add_setting(&mut self, flag: &str, name: &str, value: &str) {
        // Helm splits at commas, but for those of a list.
        let value = if value.starts_with('{') { value.into() } else { value.replace(',', "\\,") };
        self.release.settings.push(format!("{flag}={name}={value}"));
    }
}

/// A variable that is left in a figure shows in the manifests. In a switch it would count as true.
fn unknown_switch(values: &Value) -> Option<&str> {
    values.as_object()?.iter().find_map(|(key, value)| match value.as_str() {
        Some(text) => (key == "enabled" && is_variable(text)).then_some(text),
        None => unknown_switch(value),
    })
}
