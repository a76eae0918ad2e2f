//! Finds what a repository deploys: kustomizations that no other includes, charts, plain files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use anyhow::anyhow;
use serde_json::{Map, Value};
use walkdir::{DirEntry, WalkDir};

use super::boundary::{Boundary, GIT_FOLDER};
use crate::cli::commands::doctor::report::Report;
use crate::cli::files::{TextFile, may_be_manifest, yaml};

pub const KUSTOMIZATION_FILES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
pub const CHART_FILE: &str = "Chart.yaml";
/// The fields of a kustomization that may name another.
const INCLUDING_FIELDS: [&str; 5] =
    ["resources", "bases", "components", "transformers", "generators"];
/// What a chart keeps for Helm. Any other folder in it may hold plain manifests.
const CHART_FOLDERS: [&str; 5] = ["templates", "charts", "crds", "ci", "tests"];
/// Other people's code, which a tool has downloaded.
const DEPENDENCY_FOLDERS: [&str; 7] =
    ["node_modules", "vendor", "cue.mod", ".terraform", ".venv", "venv", ".cache"];

/// A folder that a tool makes manifests of.
#[derive(Debug)]
pub struct Renderable {
    /// The kustomization or `Chart.yaml`.
    pub file: PathBuf,
    /// A chart's templates, or what a kustomization and its bases name, the last layer first.
    pub sources: Vec<PathBuf>,
    pub recipe: Recipe,
}

#[derive(Debug)]
pub enum Recipe {
    Kustomization {
        /// What a deploy tool makes of the folder's kustomization.
        edited: Option<Map<String, Value>>,
        loads_from_anywhere: bool,
    },
    /// It cannot be built by itself.
    Component,
    Chart(Release),
}

/// All empty, where nothing says how a chart is released.
#[derive(Debug, Default)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    /// As YAML. The last one wins.
    pub values: Vec<String>,
    /// Flux's value files take the place of the chart's own `values.yaml`.
    pub drops_defaults: bool,
    pub settings: Vec<String>,
    pub patches: Vec<Value>,
}

impl Renderable {
    pub fn folder(&self) -> &Path {
        folder_of(&self.file)
    }
}

pub struct PlainFile {
    pub path: PathBuf,
    /// The user named it, so it is meant as a manifest.
    pub is_named: bool,
}

#[derive(Default)]
pub struct Layout {
    pub renderables: Vec<Renderable>,
    pub plain: Vec<PlainFile>,
    /// The files that kustomizations name.
    pub members: Vec<PathBuf>,
    pub layers: Layers,
    /// By its `Chart.yaml`, the files in a chart's folder that are no part of it.
    pub beside_charts: HashMap<PathBuf, Vec<PathBuf>>,
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// One path for all the ways to name a file.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The path without `./` and `a/../`, as a pull request names a file.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir && tidied.file_name().is_some() && !tidied.is_symlink() {
            tidied.pop();
        } else {
            tidied.push(part);
        }
    }
    tidied
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|known| name == *known))
}

/// Whether a file's name marks it as a chart's values.
pub fn is_values(file: &Path) -> bool {
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    may_be_manifest(file) && (name.starts_with("values") || name.ends_with("values"))
}

pub fn first_document(file: &Path) -> Value {
    TextFile::read(file).map(|file| json_of(&file.name, &file.text)).unwrap_or_default()
}

/// The first document, or null for a text that is broken, or too long to be settings.
pub fn json_of(name: &str, text: &str) -> Value {
    let documents = (text.len() < 1 << 20).then(|| yaml::to_json(name, text).ok()).flatten();
    let first = documents.and_then(|documents| documents.into_iter().next());
    first.and_then(|(_, json)| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

/// Flux's resource of the same kind is often saved under the same name.
fn is_kustomization(file: &Path) -> bool {
    is_named(file, &KUSTOMIZATION_FILES)
        && file.is_file()
        && first_document(file).get("spec").is_none()
}

pub fn kustomization_in(folder: &Path, boundary: &Boundary) -> Option<PathBuf> {
    let mut files = KUSTOMIZATION_FILES.iter().map(|name| tidy(&folder.join(name)));
    files.find(|file| boundary.admits_file(file) && is_kustomization(file))
}

/// The folders of a chart's `file://` dependencies.
pub fn charts_beside(folder: &Path) -> Vec<PathBuf> {
    let chart = first_document(&folder.join(CHART_FILE));
    let dependencies = chart["dependencies"].as_array().into_iter().flatten();
    let beside = dependencies.filter_map(|one| one["repository"].as_str()?.strip_prefix("file://"));
    beside.map(|path| tidy(&folder.join(path))).collect()
}

/// The templates and subcharts of a chart, and of the charts beside it that it depends on.
pub fn files_of_chart(folder: &Path, boundary: &Boundary) -> Vec<PathBuf> {
    let mut charts = charts_beside(folder);
    charts.retain(|one| boundary.admits_file(&one.join(CHART_FILE)));
    let parts = std::iter::once(folder.to_owned())
        .chain(charts)
        .flat_map(|chart| ["templates", "charts"].map(|part| chart.join(part)));
    let entries = parts.flat_map(|part| {
        let all = WalkDir::new(part).follow_links(true).sort_by_file_name().into_iter();
        all.filter_entry(|one| boundary.admits(one.path()))
    });
    entries.flatten().filter(|one| one.file_type().is_file()).map(|one| tidy(one.path())).collect()
}

fn walk(root: &Path, boundary: &Boundary, report: &mut Report) -> Vec<PathBuf> {
    let mut skipped = 0;
    let is_wanted = |entry: &DirEntry| {
        let is_dependency =
            entry.file_type().is_dir() && is_named(entry.path(), &DEPENDENCY_FOLDERS);
        skipped += usize::from(is_dependency && entry.depth() > 0);
        entry.depth() == 0
            || !(is_dependency || is_named(entry.path(), &[GIT_FOLDER]))
                && (!entry.path_is_symlink() || boundary.admits(entry.path()))
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(root)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_wanted)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(tidy(entry.path())),
            Ok(_) => {}
            Err(error) if error.path().is_some_and(|path| !boundary.admits(path)) => {}
            // A link that leads back up, or to nothing, hides no file.
            Err(error)
                if error.path().is_some_and(|path| {
                    path.is_symlink() && (error.loop_ancestor().is_some() || !path.exists())
                }) => {}
            Err(error) => report.errors.push(error.into()),
        }
    }
    report.tally.dependency_folders += skipped;
    let is_input = |file: &PathBuf| may_be_manifest(file) || is_named(file, &KUSTOMIZATION_FILES);
    if !files.iter().any(is_input) && boundary.refused_links().is_empty() {
        report.errors.push(anyhow!("{} holds no .yaml, .yml or .json file", root.display()));
    }
    files
}

/// One kustomization, without those that it includes.
struct Layer {
    bases: Vec<PathBuf>,
    members: Vec<PathBuf>,
    is_component: bool,
}

impl Layer {
    fn new(file: &Path, settings: &Value, boundary: &Boundary) -> Self {
        let folder = folder_of(file);
        let listed = INCLUDING_FIELDS.iter().filter_map(|field| settings[field].as_array());
        let bases = listed.flatten().filter_map(Value::as_str).filter_map(|base| {
            let files = KUSTOMIZATION_FILES.iter().map(|name| tidy(&folder.join(base).join(name)));
            files.into_iter().find(|file| boundary.admits_file(file))
        });
        // Files are named under a dozen fields, and patches must come before what they patch.
        let (mut members, mut open) = (Vec::new(), Vec::new());
        for (field, value) in settings.as_object().into_iter().flatten() {
            open.insert(if field == "resources" { 0 } else { open.len() }, value);
        }
        while let Some(value) = open.pop() {
            match value {
                Value::String(text) => {
                    let path = tidy(&folder.join(text.rsplit('=').next().unwrap_or(text)));
                    members.extend(boundary.admits_file(&path).then_some(path));
                }
                Value::Array(items) => open.extend(items),
                Value::Object(fields) => open.extend(fields.values()),
                _ => {}
            }
        }
        let is_component = settings["kind"] == "Component";
        Self { bases: bases.collect(), members, is_component }
    }
}

/// Each kustomization that has been read, by its identity.
#[derive(Default)]
pub struct Layers(HashMap<PathBuf, Layer>);

impl Layers {
    fn read(&mut self, file: &Path, boundary: &Boundary) -> &Layer {
        let read = || Layer::new(file, &first_document(file), boundary);
        self.0.entry(identity(file)).or_insert_with(read)
    }

    /// The kustomizations that one with these settings is made of, itself first, and the files
    /// that they name.
    pub fn reach(
        &mut self,
        file: &Path,
        settings: &Value,
        boundary: &Boundary,
    ) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let Layer { bases: mut open, mut members, .. } = Layer::new(file, settings, boundary);
        let (mut layers, mut seen) = (vec![file.to_owned()], HashSet::from([identity(file)]));
        while let Some(base) = open.pop() {
            if seen.insert(identity(&base)) {
                let layer = self.read(&base, boundary);
                members.extend(layer.members.iter().cloned());
                open.extend(layer.bases.iter().cloned());
                layers.push(base);
            }
        }
        (layers, members)
    }
}

/// Adds those that no other includes. Returns the identities of all their files.
fn add_kustomizations(
    mut files: Vec<&PathBuf>,
    boundary: &Boundary,
    layout: &mut Layout,
) -> HashSet<PathBuf> {
    let (mut included, mut unread) =
        (HashSet::new(), files.iter().map(|&file| file.clone()).collect::<Vec<_>>());
    while let Some(file) = unread.pop() {
        let bases = layout.layers.read(&file, boundary).bases.iter();
        unread.extend(bases.filter(|base| included.insert(identity(base))).cloned());
    }
    // Those that include each other come last, and one of them is then built and fails.
    files.sort_by_cached_key(|file| included.contains(&identity(file)));

    let mut taken = HashSet::new();
    for file in files {
        if taken.contains(&identity(file)) {
            continue;
        }
        let (layers, sources) = layout.layers.reach(file, &first_document(file), boundary);
        taken.extend(layers.iter().map(|layer| identity(layer)));
        let recipe = if layout.layers.read(file, boundary).is_component {
            Recipe::Component
        } else {
            Recipe::Kustomization { edited: None, loads_from_anywhere: false }
        };
        layout.renderables.push(Renderable { file: file.clone(), sources, recipe });
    }
    let named = layout.renderables.iter().flat_map(|one| &one.sources);
    layout.members = named.filter(|file| taken.insert(identity(file))).cloned().collect();
    taken
}

/// The outermost chart that a file is a part of.
fn chart_around<'a>(file: &'a Path, charts: &HashSet<&Path>) -> Option<&'a Path> {
    let parts = file.ancestors().filter(|folder| is_named(folder, &CHART_FOLDERS));
    parts.filter_map(Path::parent).filter(|folder| charts.contains(folder)).last()
}

pub fn find(paths: &[PathBuf], boundary: &Boundary, report: &mut Report) -> Layout {
    let (mut files, mut named, mut seen) = (Vec::new(), HashSet::new(), HashSet::new());
    for path in paths.iter().filter(|path| boundary.admits(path)) {
        let found = if path.is_dir() {
            walk(path, boundary, report)
        } else if is_named(path, &[CHART_FILE]) && path.is_file() {
            walk(folder_of(path), boundary, report)
        } else {
            named.insert(tidy(path));
            vec![tidy(path)]
        };
        files.extend(found);
    }
    // A file of values counts under each name that it has.
    let all = BTreeSet::from_iter(files.clone());
    files.retain(|file| seen.insert(identity(file)));

    let chart_files = files.iter().filter(|file| is_named(file, &[CHART_FILE]));
    let charts: HashSet<_> = chart_files.filter_map(|file| file.parent()).collect();
    let outside: Vec<_> =
        files.iter().filter(|file| chart_around(file, &charts).is_none()).collect();

    let mut layout = Layout::default();
    let layers = outside.iter().copied().filter(|file| is_kustomization(file)).collect();
    let taken = add_kustomizations(layers, boundary, &mut layout);
    for file in all.iter().filter(|file| chart_around(file, &charts).is_none()) {
        if let Some(chart) = file.ancestors().find(|folder| charts.contains(folder)) {
            layout.beside_charts.entry(chart.join(CHART_FILE)).or_default().push(file.clone());
        }
    }
    for file in outside.into_iter().filter(|file| !taken.contains(&identity(file))) {
        if is_values(file) && file.parent().is_some_and(|folder| charts.contains(folder)) {
            continue;
        }
        if !is_named(file, &[CHART_FILE]) {
            layout.plain.push(PlainFile { path: file.clone(), is_named: named.contains(file) });
        } else if first_document(file)["type"] != "library" {
            layout.renderables.push(Renderable {
                file: file.clone(),
                sources: files_of_chart(folder_of(file), boundary),
                recipe: Recipe::Chart(Release::default()),
            });
        }
    }
    layout
}
