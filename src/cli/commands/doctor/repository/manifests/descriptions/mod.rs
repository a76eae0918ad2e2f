//! Deploy descriptions: what tells Flux, Argo CD or helmfile to deploy a folder, and how.

mod applying;
mod argo;
mod fields;
mod flux;
pub mod helmfile;

use std::collections::HashMap;

use serde_json::{Map, Value, json};

pub use self::applying::Applying;
pub use self::flux::git_repository;
use super::definitions::filled;
use super::variables::substitute;
use crate::model::Name;
use crate::model::document::{Document, Origin, Parameters, tree};

#[derive(Debug, Default)]
pub struct Description {
    /// `HelmRelease shop/web`
    pub title: String,
    pub origin: Origin,
    pub sources: Vec<Source>,
    /// What Flux substitutes in the result.
    pub variables: Option<Parameters>,
    pub applying: Applying,
    /// What may bear on the result and is not followed, such as `Secret web-values`.
    pub gaps: Vec<String>,
}

/// One folder to deploy. Its form decides which of these settings apply.
#[derive(Debug, Default)]
pub struct Source {
    pub tool: Tool,
    /// If absent, what is in the folder decides.
    pub form: Option<Form>,
    pub home: PathBase,
    pub path: String,
    /// The namespace of the objects that name none.
    pub namespace: String,
    pub release: Release,
    /// Fields for the folder's kustomization. A list or a map is added to the one that it has.
    pub edits: Map<String, Value>,
    pub listing: Listing,
    /// The names of files in the folder that would change these settings.
    pub overrides: Vec<String>,
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Chart,
    Overlay,
    Files,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    /// A chart repository.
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
        let object =
            map.object().ok().filter(|it| fitting.next().is_none() && it["sops"].is_null())?;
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
    let mut read =
        reader(&Subject { namespace: &namespace, name: &name, spec: &spec, config_maps })?;
    // Argo CD itself fills in no variable there.
    if kind != "Application" || document.parameters.is_some() {
        read.sources.iter_mut().for_each(|source| source.doubt_values("${"));
    }
    let title = format!("{kind} {namespace}{slash}{name}");
    Some(Description { title, origin: document.origin.clone(), ..read })
}

/// The object that a description is read from.
struct Subject<'a> {
    namespace: &'a str,
    name: &'a str,
    spec: &'a Value,
    config_maps: &'a ConfigMaps<'a>,
}

/// Flux substitutes in YAML text, so `${COUNT}` becomes a number.
fn fill(value: &mut Value, variables: Option<&Parameters>) {
    match value {
        Value::String(text) if variables.is_some() && text.contains("${") => {
            let lines = text.split('\n').map(|line| substitute(line, variables));
            let text = lines.collect::<Vec<_>>().join("\n");
            let typed = text.parse::<Value>().ok().filter(|one| one.is_i64() || one.is_boolean());
            *value = if text.is_empty() { Value::Null } else { typed.unwrap_or(text.into()) };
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

/// Whether a workload's count may be at or within this JSON pointer.
fn may_hold_count(pointer: &str) -> bool {
    ["", "/spec"].contains(&pointer) || pointer.to_ascii_lowercase().ends_with("replicas")
}

/// Inline patches, in kustomize's form.
fn patches(holder: &Value) -> Vec<Value> {
    let inline = list(&holder["patches"]).filter(|one| !one["patch"].is_null());
    inline.map(|one| json!({"patch": spelled(&one["patch"]), "target": one["target"]})).collect()
}

/// Those of the fields that say something.
fn edits<const N: usize>(fields: [(&str, &Value); N]) -> Map<String, Value> {
    let set = fields.into_iter().filter(|(_, it)| !fields::is_unset(it) && **it != json!({}));
    set.map(|(field, value)| (field.to_owned(), value.clone())).collect()
}

impl Source {
    /// Takes a map, or YAML text.
    fn add_values(&mut self, values: &Value) {
        self.release.values.extend((!values.is_null()).then(|| Values::Text(spelled(values))));
    }

    fn add_setting(&mut self, flag: &str, name: &str, value: &str) {
        // Helm splits at commas, but for those of a list.
        let is_list = value.starts_with('{') && value.ends_with('}');
        let value =
            if is_list { value.into() } else { value.replace("\\,", ",").replace(',', "\\,") };
        self.release.settings.push(format!("{flag}={name}={value}"));
    }

    /// A variable that is left in the values would count as true, whatever it will be.
    fn doubt_values(&mut self, mark: &str) {
        let inline = self.release.values.iter().filter_map(|one| match one {
            Values::Text(text) => Some(text),
            Values::File { .. } => None,
        });
        let gap = inline.chain(&self.release.settings).find_map(|text| variable_in(text, mark));
        self.gaps.extend(gap);
    }
}

/// Names the first variable in a text of values that starts with this mark, and is not escaped.
pub fn variable_in(values: &str, mark: &str) -> Option<String> {
    let (start, _) = values.match_indices(mark).find(|(at, _)| !values[..*at].ends_with('$'))?;
    let variable = values[start..].split(['"', '\'', '\n', ' ']).next()?;
    let variable = if mark == helmfile::EXPRESSION { "a template" } else { variable };
    Some(format!("the value of {}", crate::text::clip(variable, 100)))
}
