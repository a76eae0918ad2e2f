//! Builds a kustomization as it is, or an edited copy of it. The repository is never written to.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::kustomize_paths;
use crate::cli::commands::doctor::repository::boundary::Outside;
use crate::cli::commands::doctor::repository::sandbox::Sandbox;

const COMMANDS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];
/// At any depth, the fields whose strings may be paths.
const PATH_FIELDS: [&str; 13] = [
    "resources",
    "bases",
    "components",
    "crds",
    "configurations",
    "generators",
    "transformers",
    "validators",
    "patchesStrategicMerge",
    "path",
    "files",
    "envs",
    "env",
];

pub async fn build(
    sandbox: &Sandbox,
    folder: &Path,
    edited: Option<&Map<String, Value>>,
    loads_from_anywhere: bool,
) -> Result<Vec<u8>> {
    let boundary = &sandbox.boundary;
    let Some(edited) = edited else {
        kustomize_paths::check(boundary, folder, loads_from_anywhere)?;
        return run(sandbox, folder, loads_from_anywhere).await;
    };
    let (scratch, mut copy) = (sandbox.scratch()?, Value::from(edited.clone()));
    let way = way_between(&scratch.path().canonicalize()?, &folder.canonicalize()?);
    rebase(&mut copy, "", folder, &way);
    fs::write(scratch.path().join("kustomization.yaml"), copy.to_string())?;
    kustomize_paths::check(&boundary.with(scratch.path()), scratch.path(), loads_from_anywhere)
        .map_err(|mut error| {
            // The message gives the path as the repository has it.
            if let Some(Outside::Path(path)) = error.downcast_mut() {
                *path = path.replace(&way.join("").display().to_string(), "");
            }
            error
        })?;
    run(sandbox, scratch.path(), loads_from_anywhere).await
}

/// As Flux does to what Helm has made.
pub async fn patch(sandbox: &Sandbox, manifests: &[u8], patches: &[Value]) -> Result<Vec<u8>> {
    let scratch = sandbox.scratch()?;
    let kustomization = json!({"resources": ["all.yaml"], "patches": patches});
    fs::write(scratch.path().join("all.yaml"), manifests)?;
    fs::write(scratch.path().join("kustomization.yaml"), kustomization.to_string())?;
    run(sandbox, scratch.path(), false).await
}

async fn run(sandbox: &Sandbox, folder: &Path, loads_from_anywhere: bool) -> Result<Vec<u8>> {
    let mut arguments = vec![std::path::absolute(folder)?.into_os_string()];
    arguments.extend(loads_from_anywhere.then(|| "--load-restrictor=LoadRestrictionsNone".into()));
    super::run(sandbox, &COMMANDS, &arguments).await
}

/// kustomize takes no absolute path to a folder.
fn way_between(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| std::path::Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}

/// Puts `way` before each path that starts at `folder`.
fn rebase(value: &mut Value, field: &str, folder: &Path, way: &Path) {
    match value {
        Value::String(text) if PATH_FIELDS.contains(&field) => {
            // A generator's file may have a key before it.
            let start = text.find('=').filter(|_| field == "files").map_or(0, |at| at + 1);
            let (key, path) = text.split_at(start);
            if folder.join(path).exists() {
                *text = format!("{key}{}", way.join(path).display());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|one| rebase(one, field, folder, way)),
        Value::Object(fields) => {
            // A label may be called `env`, and have a folder's name for its value.
            let is_text =
                |key: &str| key == "pairs" || key.ends_with("abels") || key.ends_with("nnotations");
            for (key, one) in fields.iter_mut().filter(|(key, _)| !is_text(key)) {
                rebase(one, key, folder, way);
            }
        }
        _ => {}
    }
}
