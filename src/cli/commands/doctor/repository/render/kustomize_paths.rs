//! Finds, before kustomize runs, any path that would lead it out of the repository.
//!
//! kustomize takes a base from anywhere, and for Flux a file too. So every string counts as a path
//! unless its field is known to hold text. The strings are taken as they are written, since two
//! YAML readers may disagree on which of them a repeated or merged key keeps.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_saphyr::granit_parser::{Event, Parser};

use crate::cli::commands::doctor::repository::boundary::{Boundary, Outside};
use crate::cli::commands::doctor::repository::layout::{KUSTOMIZATION_FILES, identity};
use crate::cli::files::TextFile;

const TEXT_FIELDS: [&str; 8] = [
    "annotations",
    "commonAnnotations",
    "commonLabels",
    "helmCharts",
    "labels",
    "literals",
    "metadata",
    "patch",
];
/// In capitals, since kustomize takes a field's name in any case.
const PLUGIN_FIELDS: [&str; 3] = ["GENERATORS", "TRANSFORMERS", "VALIDATORS"];
/// The fields of a kustomization that changes nothing in what it lists.
const LISTING_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "resources", "bases"];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Path,
    /// A plugin's settings, or the way to them. They have paths of their own.
    Plugin,
    Text,
    Key,
}

/// Each scalar of a YAML text, but for those in a field of text.
fn scalars(name: &str, yaml: &str) -> Result<Vec<(Role, String)>> {
    // kustomize's reader ends a line, and so a comment, at these too.
    let yaml = yaml.replace(['\u{85}', '\u{2028}', '\u{2029}'], "\n");
    let is_plugin_field = |key: &str| PLUGIN_FIELDS.contains(&key.to_uppercase().as_str());
    // For each open list or map: its role, and for a map the role of its next scalar.
    let (mut open, mut found) = (Vec::<(Role, Option<Role>)>::new(), Vec::new());
    let mut has_alias = false;
    for event in Parser::new_from_str(&yaml) {
        let (event, _) = event.with_context(|| format!("{name} is not valid YAML"))?;
        let (around, next) = open.last().copied().unwrap_or((Role::Path, None));
        let (role, mut of_value) = (next.unwrap_or(around), around);
        match event {
            Event::Scalar(text, _, _, tag) => {
                let is_encoded = tag
                    .is_some_and(|tag| [tag.handle(), tag.suffix()].concat().ends_with("binary"));
                ensure!(!is_encoded, "{name} has a !!binary value, which may hide a path");
                if around == Role::Path && TEXT_FIELDS.contains(&&*text) {
                    of_value = Role::Text;
                } else if around == Role::Path && is_plugin_field(&text) {
                    of_value = Role::Plugin;
                }
                found.push((if around == Role::Text { around } else { role }, text.into_owned()));
            }
            Event::Alias(..) => {
                has_alias = true;
                found.extend((role == Role::Key).then(|| (role, "an alias".to_owned())));
            }
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                let is_map = matches!(event, Event::MappingStart(..));
                let role = if role == Role::Key { around } else { role };
                open.push((role, is_map.then_some(Role::Key)));
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => drop(open.pop()),
            _ => continue,
        }
        if let Some((_, Some(next))) = open.last_mut() {
            *next = if *next == Role::Key { of_value } else { Role::Key };
        }
    }
    if has_alias {
        // An alias can carry any scalar into any field.
        let has_plugins = found.iter().any(|(_, text)| is_plugin_field(text));
        let role = if has_plugins { Role::Plugin } else { Role::Path };
        let values: Vec<_> = found.iter().map(|(_, text)| (role, text.clone())).collect();
        found.extend(values);
    }
    found.retain(|(role, _)| *role != Role::Text);
    Ok(found)
}

fn scalars_of(file: &Path) -> Result<Vec<(Role, String)>> {
    let TextFile { name, text, is_cut_short } = TextFile::read(file)?;
    ensure!(!is_cut_short, "{name} is larger than 64 MiB");
    scalars(&name, &text)
}

/// kustomize drops `a/..` from a path without asking whether `a` is a link.
fn cleaned(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut clean, part| {
        if part == Component::ParentDir {
            clean.pop();
        } else {
            clean.push(part);
        }
        clean
    })
}

fn could_be_loaded(path: &Path) -> bool {
    let is_of_a_process = |one: &Path| one.canonicalize().is_ok_and(|it| it.starts_with("/proc"));
    path.is_file()
        || KUSTOMIZATION_FILES.iter().any(|name| path.join(name).exists())
        || path.ancestors().any(is_of_a_process)
}

/// The files and folders that a string in `folder`'s kustomization may stand for.
fn places(boundary: &Boundary, folder: &Path, text: &str) -> Result<Vec<PathBuf>> {
    let mut places = Vec::new();
    // A generator's file may have a key before it.
    for name in [text].into_iter().chain(text.split_once('=').map(|(_, path)| path)) {
        for path in [cleaned(&folder.join(name)), folder.join(name)] {
            match boundary.check(&path) {
                Ok(()) => places.extend(path.canonicalize()),
                Err(Outside::Path(_)) if !could_be_loaded(&path) => {}
                Err(Outside::Path(_)) => bail!(Outside::Path(name.to_owned())),
                Err(link) => bail!(link),
            }
        }
    }
    places.retain(|place| place != folder);
    places.dedup();
    Ok(places)
}

/// Fails if the kustomization in `folder`, or one that it includes, names anything outside.
/// Unless it `loads_from_anywhere`, kustomize itself keeps a plugin to its own folder.
pub fn check(boundary: &Boundary, folder: &Path, loads_from_anywhere: bool) -> Result<()> {
    // Each folder, and if it holds settings of plugins, the folder that their paths start from.
    let mut open = vec![(identity(folder), None::<PathBuf>)];
    let mut seen = HashSet::new();
    let check_settings = |settings: Vec<(Role, String)>, start: &Path| {
        let mut values = settings.iter().filter(|(role, _)| *role != Role::Key);
        values.try_for_each(|(_, text)| places(boundary, start, text).map(drop))
    };
    while let Some((folder, plugins_of)) = open.pop() {
        if !seen.insert((folder.clone(), plugins_of.clone())) {
            continue;
        }
        for file in KUSTOMIZATION_FILES.map(|name| folder.join(name)) {
            boundary.check(&file)?;
            for (role, text) in if file.is_file() { scalars_of(&file)? } else { Vec::new() } {
                if role == Role::Key {
                    ensure!(
                        plugins_of.is_none() || LISTING_FIELDS.contains(&&*text),
                        "{} edits the settings of a plugin, so the files that those would read \
                         cannot be told",
                        file.display()
                    );
                    continue;
                }
                let is_plugin = role == Role::Plugin && loads_from_anywhere;
                let start = plugins_of.as_ref().or(is_plugin.then_some(&folder));
                let places = places(boundary, &folder, &text)?;
                if let Some(start) = start.filter(|_| text.contains(':')) {
                    check_settings(scalars("an inline plugin", &text)?, start)?;
                }
                for place in places {
                    if place.is_dir() {
                        open.push((place, start.cloned()));
                    } else if let Some(start) = start.filter(|_| place.is_file()) {
                        check_settings(scalars_of(&place)?, start)?;
                    }
                }
            }
        }
    }
    Ok(())
}
