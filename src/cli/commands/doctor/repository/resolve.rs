//! Turns one source of a deploy description into something to render or to read.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use walkdir::WalkDir;

use super::boundary::Boundary;
use super::checkout::{Checkout, Located, NotFound};
use super::layout::{self, CHART_FILE, Layers, Recipe, Renderable, identity, tidy};
use super::manifests::descriptions::{Listing, PathBase, Source, Tool, Values};
use super::signs;
use crate::cli::files::{TextFile, has_extension, may_be_manifest};

#[derive(Debug)]
pub enum Input {
    Renderable(Renderable),
    Files(Vec<PathBuf>),
}

#[derive(Debug)]
pub struct Resolved {
    pub input: Input,
    /// The namespace of the objects that name none.
    pub namespace: String,
    /// The namespace is for all objects.
    pub is_namespace_forced: bool,
    pub gaps: Vec<String>,
    /// The files that it is made of. A kustomization or `Chart.yaml` of its own comes first.
    pub takes: Vec<PathBuf>,
}

impl From<Renderable> for Resolved {
    fn from(renderable: Renderable) -> Self {
        Self {
            takes: vec![renderable.file.clone()],
            input: Input::Renderable(renderable),
            namespace: String::new(),
            is_namespace_forced: false,
            gaps: Vec::new(),
        }
    }
}

pub struct Resolver<'a> {
    pub checkout: Checkout<'a>,
    pub layers: Layers,
}

impl Resolver<'_> {
    /// `file` holds the description.
    pub fn resolve(&mut self, file: &Path, source: &Source) -> Result<Resolved, NotFound> {
        let boundary = self.checkout.boundary;
        let place = self.checkout.locate(file, &source.home, &source.path)?;
        if !place.path.is_dir() {
            // A packaged chart.
            return Err(NotFound::Remote);
        }
        let resolved = |input, takes| Resolved {
            input,
            takes,
            namespace: source.namespace.clone(),
            is_namespace_forced: false,
            gaps: source.gaps.clone(),
        };
        let chart = tidy(&place.path.join(CHART_FILE));
        if source.tool != Tool::FluxKustomize && boundary.admits_file(&chart) {
            let mut resolved = resolved(Input::Files(Vec::new()), vec![chart.clone()]);
            let recipe = self.release(file, source, &mut resolved);
            let sources = layout::files_of_chart(&place.path, boundary);
            let input = Input::Renderable(Renderable { file: chart, sources, recipe });
            return Ok(Resolved { input, ..resolved });
        }
        if source.tool == Tool::FluxHelm {
            return Err(NotFound::Missing);
        }

        let (own, is_flux) =
            (layout::kustomization_in(&place.path, boundary), source.tool == Tool::FluxKustomize);
        let mut settings = if let Some(own) = &own {
            layout::first_document(own).as_object().cloned().unwrap_or_default()
        } else {
            let listed = list(&place.path, &source.listing, is_flux, boundary);
            let is_edited = source.edits.keys().any(|field| field != "namespace");
            if !is_flux || !(is_edited || listed.iter().any(|one| one.is_dir())) {
                let mut resolved = resolved(Input::Files(listed.clone()), listed);
                if let Some(namespace) = source.edits.get("namespace").filter(|_| is_flux) {
                    namespace.as_str().unwrap_or_default().clone_into(&mut resolved.namespace);
                    resolved.is_namespace_forced = true;
                }
                return Ok(resolved);
            }
            Map::from_iter([("resources".to_owned(), resources(&place.path, &listed))])
        };
        let is_as_it_is = own.is_some() && (source.edits.is_empty() || settings.is_empty());
        edit(&mut settings, source, &place);
        let file = own.unwrap_or_else(|| tidy(&place.path.join("kustomization.yaml")));
        let (mut takes, sources) = self.layers.reach(&file, &settings.clone().into(), boundary);
        takes.extend(sources.iter().cloned());
        // The user may have named several repositories, and a deploy tool sees only one.
        if takes.iter().any(|one| one.exists() && !identity(one).starts_with(&place.root)) {
            return Err(NotFound::Missing);
        }
        let recipe = Recipe::Kustomization {
            edited: (!is_as_it_is).then_some(settings),
            loads_from_anywhere: is_flux || !is_as_it_is,
        };
        Ok(resolved(Input::Renderable(Renderable { file, sources, recipe }), takes))
    }

    /// The source's release, with each file of values read.
    fn release(&self, file: &Path, source: &Source, resolved: &mut Resolved) -> Recipe {
        let mut values = Vec::new();
        for one in &source.release.values {
            match one {
                Values::Text(text) => values.push(text.clone()),
                Values::File { home, path, is_optional } => {
                    let found = self.checkout.locate(file, home, path).map(|place| place.path);
                    let is_absent = matches!(found, Err(NotFound::Missing))
                        || (found.is_err() && *home == PathBase::Beside);
                    let found = found.ok().filter(|path| path.is_file());
                    resolved.takes.extend(found.clone());
                    match found.and_then(|path| plain_values(&path)) {
                        Some(text) => values.push(text),
                        None if is_absent && *is_optional => {}
                        None => resolved.gaps.push(tidy(Path::new(path)).display().to_string()),
                    }
                }
            }
        }
        Recipe::Chart(layout::Release {
            name: source.release.name.clone(),
            namespace: source.namespace.clone(),
            values,
            settings: source.release.settings.clone(),
            patches: source.release.patches.clone(),
        })
    }
}

/// Reads a file of values, unless it is a template that only helmfile can fill in.
fn plain_values(path: &Path) -> Option<String> {
    let text = TextFile::read(path).ok()?.text;
    (!has_extension(path, &["gotmpl"]) || !text.contains("{{")).then_some(text)
}

/// The manifests in a folder. Flux takes a folder in it that has a kustomization as a whole.
fn list(
    folder: &Path,
    listing: &Listing,
    takes_kustomizations: bool,
    boundary: &Boundary,
) -> Vec<PathBuf> {
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name();
    let mut entries = walk.max_depth(if listing.recurses { usize::MAX } else { 1 }).into_iter();
    let mut listed = Vec::new();
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        let path = entry.path();
        if entry.file_type().is_dir() {
            let is_taken =
                takes_kustomizations && layout::kustomization_in(path, boundary).is_some();
            listed.extend(is_taken.then(|| tidy(path)));
            if is_taken || entry.file_name() == ".git" || path.join(CHART_FILE).exists() {
                entries.skip_current_dir();
            }
        } else if may_be_manifest(path)
            && boundary.admits_file(path)
            && listing.takes(&path.strip_prefix(folder).unwrap_or(path).to_string_lossy())
        {
            listed.push(tidy(path));
        }
    }
    listed
}

/// The listed paths, less the files with no object, which a `.sourceignore` keeps from Flux.
fn resources(folder: &Path, listed: &[PathBuf]) -> Value {
    let is_resource = |path: &&PathBuf| {
        path.is_dir() || TextFile::read(path).is_ok_and(|file| signs::may_hold_object(&file.text))
    };
    let relative =
        |path: &PathBuf| Value::from(path.strip_prefix(folder).unwrap_or(path).to_string_lossy());
    listed.iter().filter(is_resource).map(relative).collect()
}

/// Flux and Argo CD change the folder's own kustomization; they do not build on top of it.
fn edit(settings: &mut Map<String, Value>, source: &Source, place: &Located) {
    for (field, value) in &source.edits {
        let mut value = value.clone();
        if let Some(components) = value.as_array_mut().filter(|_| field == "components") {
            let exists =
                |one: &Value| one.as_str().is_some_and(|one| place.path.join(one).exists());
            components.retain(|one| !source.skips_absent_components || exists(one));
        }
        match (settings.entry(field).or_insert(Value::Null), value) {
            (Value::Array(own), Value::Array(more)) => own.extend(more),
            (Value::Object(own), Value::Object(more)) => own.extend(more),
            (own, value) => *own = value,
        }
    }
}
