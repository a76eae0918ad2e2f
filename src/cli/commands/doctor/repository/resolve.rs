//! Turns one source of a deploy description into something to render or to read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;
use serde_json::{Map, Value};
use walkdir::WalkDir;

use super::boundary::Boundary;
use super::checkout::{Checkout, Located, NotFound};
use super::layout::{self, CHART_FILE, Layers, Recipe, Renderable, identity, tidy};
use super::manifests::descriptions::{Form, PathBase, Source, Tool, Values, helmfile, variable_in};
use super::signs;
use crate::cli::files::{TextFile, has_extension};

/// Argo CD passes over a file that has this anywhere.
const SKIPS_FILE: &str = "+argocd:skip-file-rendering";
/// Neither tool takes them in capitals.
const EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "jsonnet"];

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
        let place = self.checkout.locate(file, &source.home, &source.path)?;
        if !place.path.is_dir() {
            // A packaged chart.
            return Err(NotFound::Remote);
        }
        let mut resolved = self.read(file, source, &place)?;
        if source.tool == Tool::Helmfile
            && !resolved.takes.iter().any(|it| it.ends_with(CHART_FILE))
        {
            resolved.gaps.push("what helmfile does to make a chart of the folder".to_owned());
        }
        let Checkout { boundary, .. } = self.checkout;
        let overrides = source.overrides.iter().map(|name| tidy(&place.path.join(name)));
        let mut beside: Vec<_> = overrides.filter(|file| boundary.admits_file(file)).collect();
        if matches!(source.tool, Tool::FluxKustomize | Tool::FluxHelm) {
            beside.extend(hiding(&resolved, &place.root, boundary));
        }
        resolved.gaps.extend(beside.iter().map(|file| file.display().to_string()));
        resolved.gaps.extend(self.checkout.gap(&source.home));
        Ok(resolved)
    }

    fn read(&mut self, file: &Path, source: &Source, at: &Located) -> Result<Resolved, NotFound> {
        let (boundary, Located { root, path: folder }) = (self.checkout.boundary, at);
        let resolved = |input, takes| Resolved {
            input,
            takes,
            namespace: source.namespace.clone(),
            is_namespace_forced: false,
            gaps: source.gaps.clone(),
        };
        let chart = tidy(&folder.join(CHART_FILE));
        let own = layout::kustomization_in(folder, boundary);
        let is_flux = source.tool == Tool::FluxKustomize;
        let may_be_chart =
            source.form.map_or(own.is_none() || source.tool != Tool::Argo, |it| it == Form::Chart);
        if may_be_chart && boundary.admits_file(&chart) {
            let mut resolved = resolved(Input::Files(Vec::new()), vec![chart.clone()]);
            let recipe = self.release(file, source, &mut resolved);
            let sources = layout::files_of_chart(folder, boundary);
            let input = Input::Renderable(Renderable { file: chart, sources, recipe });
            return Ok(Resolved { input, ..resolved });
        }
        let own = match source.form {
            Some(Form::Chart) => return Err(NotFound::Missing),
            Some(Form::Overlay) if own.is_none() && !is_flux => return Err(NotFound::Missing),
            Some(Form::Files) => None,
            _ => own,
        };
        let mut settings = if let Some(own) = &own {
            layout::first_document(own).as_object().cloned().unwrap_or_default()
        } else {
            let listed = list(folder, source, boundary);
            let is_edited = source.edits.keys().any(|field| field != "namespace");
            if !is_flux || !(is_edited || listed.iter().any(|one| one.is_dir())) {
                let (programs, listed): (Vec<_>, Vec<_>) =
                    listed.into_iter().partition(|one| has_extension(one, &["jsonnet"]));
                let mut resolved = resolved(Input::Files(listed.clone()), listed);
                resolved.gaps.extend(programs.first().map(|one| one.display().to_string()));
                if let Some(namespace) = source.edits.get("namespace").filter(|_| is_flux) {
                    namespace.as_str().unwrap_or_default().clone_into(&mut resolved.namespace);
                    resolved.is_namespace_forced = true;
                }
                return Ok(resolved);
            }
            Map::from_iter([("resources".to_owned(), resources(folder, &listed))])
        };
        let is_as_it_is = own.is_some() && (source.edits.is_empty() || settings.is_empty());
        edit(&mut settings, source);
        let file = own.unwrap_or_else(|| tidy(&folder.join("kustomization.yaml")));
        let (mut takes, sources) = self.layers.reach(&file, &settings.clone().into(), boundary);
        takes.extend(sources.iter().cloned());
        // The user may have named several repositories, and a deploy tool sees only one.
        if takes.iter().any(|one| one.exists() && !identity(one).starts_with(root)) {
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
        let (mut values, mut drops_defaults) = (Vec::new(), false);
        for one in &source.release.values {
            match one {
                Values::Text(text) => values.push(text.clone()),
                Values::File { home, path, is_optional } => {
                    let found = self.checkout.locate(file, home, path).map(|place| place.path);
                    let is_absent = matches!(found, Err(NotFound::Missing))
                        || (found.is_err() && *home == PathBase::Beside);
                    // A pattern or a variable may stand for a file that is there.
                    let is_absent = is_absent && !path.contains(['$', '*', '?', '[', '{']);
                    let found = found.ok().filter(|path| path.is_file());
                    resolved.takes.extend(found.clone());
                    match found.and_then(|path| plain_values(&path)) {
                        Some(text) => {
                            drops_defaults = source.tool == Tool::FluxHelm;
                            let fetched = variable_in(&text, helmfile::REFERENCE);
                            resolved.gaps.extend(fetched.filter(|_| source.tool == Tool::Helmfile));
                            values.push(text);
                        }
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
            drops_defaults,
            settings: source.release.settings.clone(),
            patches: source.release.patches.clone(),
        })
    }
}

/// The first `.sourceignore` that may keep one of the files from Flux, by its path from the root.
fn hiding(resolved: &Resolved, root: &Path, boundary: &Boundary) -> Option<PathBuf> {
    let more = if let Input::Renderable(one) = &resolved.input { &one.sources[..] } else { &[] };
    let mut below = BTreeMap::<_, Vec<_>>::new();
    for file in resolved.takes.iter().chain(more).map(|file| identity(file)) {
        for folder in file.ancestors().skip(1).filter_map(|one| one.strip_prefix(root).ok()) {
            below.entry(folder.join(".sourceignore")).or_default().push(file.clone());
        }
    }
    let hides = |rules: &Path, files: &[PathBuf]| {
        let (folder, text) = (rules.parent()?, TextFile::read(rules).ok()?.text);
        let mut builder = GitignoreBuilder::new(folder);
        let is_read =
            text.len() < 1 << 16 && text.lines().all(|it| builder.add_line(None, it).is_ok());
        let rules = builder.build().ok().filter(|_| is_read)?;
        let mut places = files.iter().flat_map(|it| it.ancestors().take_while(|it| *it != folder));
        Some(places.any(|place| rules.matched(place, place.is_dir()).is_ignore()))
    };
    below.retain(|rules, _| boundary.admits_file(&root.join(rules)));
    below.into_iter().find(|(it, files)| hides(&root.join(it), files) != Some(false)).map(|it| it.0)
}

/// Reads a file of values, unless it is a template that only helmfile can fill in.
fn plain_values(path: &Path) -> Option<String> {
    let text = TextFile::read(path).ok()?.text;
    (!has_extension(path, &["gotmpl"]) || !text.contains("{{")).then_some(text)
}

/// The manifests in a folder. Flux takes a folder in it that has a kustomization as a whole.
fn list(folder: &Path, source: &Source, boundary: &Boundary) -> Vec<PathBuf> {
    let (listing, takes_kustomizations) = (&source.listing, source.tool == Tool::FluxKustomize);
    let is_skipped = |path: &Path| {
        source.tool == Tool::Argo
            && TextFile::read(path).is_ok_and(|it| it.text.contains(SKIPS_FILE))
    };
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
        } else if EXTENSIONS.iter().any(|known| path.extension().is_some_and(|it| it == *known))
            && boundary.admits_file(path)
            && listing.takes(&path.strip_prefix(folder).unwrap_or(path).to_string_lossy())
            && !is_skipped(path)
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
fn edit(settings: &mut Map<String, Value>, source: &Source) {
    for (field, value) in &source.edits {
        match (settings.entry(field).or_insert(Value::Null), value.clone()) {
            (Value::Array(own), Value::Array(more)) => own.extend(more),
            (Value::Object(own), Value::Object(more)) => own.extend(more),
            (own, value) => *own = value,
        }
    }
}
