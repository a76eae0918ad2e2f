//! Renders a chart as a release of it would be.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::{Guess, Rendered, kustomize};
use crate::cli::commands::doctor::repository::boundary::{Boundary, GIT_FOLDER};
use crate::cli::commands::doctor::repository::layout::{
    CHART_FILE, Release, Renderable, charts_beside, first_document,
};
use crate::cli::commands::doctor::repository::manifests::release_names::{self, is_release_name};
use crate::cli::commands::doctor::repository::sandbox::Sandbox;

/// With no cluster to ask, Helm would pretend to be one so old that charts pick removed APIs.
const KUBERNETES: &str = "1.34.0";
const FLAGS: [&str; 5] = [
    "--skip-tests",
    "--include-crds",
    "--api-versions=autoscaling/v2/HorizontalPodAutoscaler",
    "--api-versions=keda.sh/v1alpha1",
    "--api-versions=keda.sh/v1alpha1/ScaledObject",
];
/// How many other versions, and other names, are tried. Each is one more run of Helm.
const MAX_TRIES: usize = 6;
/// Helm's words for a dependency that has not been built.
pub const LACKS_DEPENDENCY: &str = "missing in charts/ directory";

/// Helm loads every file in a chart's folder, through any link, and a template can print it. So
/// each link must stay in the repository, and a chart that holds git's folder is copied without.
/// So is one that must be rendered `without` a file of its own.
fn confine(
    chart: &Path,
    boundary: &Boundary,
    copy: &Path,
    without: Option<&Path>,
) -> Result<PathBuf> {
    let (mut files, mut holds_git) = (Vec::new(), false);
    let mut entries = WalkDir::new(chart).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        // Helm says what is wrong with a link that stays inside and leads nowhere.
        let path = entry.as_ref().map_or_else(walkdir::Error::path, |entry| Some(entry.path()));
        let is_git = path.is_some_and(|path| path.ends_with(GIT_FOLDER));
        path.filter(|path| !is_git && path.is_symlink())
            .map(|it| boundary.check(it))
            .transpose()?;
        let Ok(entry) = entry else { continue };
        holds_git |= is_git && (entry.path_is_symlink() || entry.file_type().is_dir());
        if is_git && entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
        files.extend((!is_git && entry.file_type().is_file()).then(|| entry.into_path()));
    }
    if !holds_git && without.is_none() {
        // An absolute path is never taken for a flag, an address, or a chart in a repository.
        return Ok(std::path::absolute(chart)?);
    }
    for file in files.into_iter().filter(|file| Some(&**file) != without) {
        let place = copy.join(file.strip_prefix(chart)?);
        fs::create_dir_all(place.parent().unwrap_or(copy))?;
        fs::copy(file, place)?;
    }
    Ok(copy.to_owned())
}

pub async fn render(
    sandbox: &Sandbox,
    unit: &Renderable,
    release: &Release,
    namespace: Option<&str>,
) -> Result<Rendered> {
    let given = Some(&*release.namespace).filter(|own| !own.is_empty()).or(namespace);
    let namespace = given.unwrap_or("default");
    let copy = sandbox.scratch()?;
    let defaults = release.drops_defaults.then(|| unit.folder().join("values.yaml"));
    let folder = confine(unit.folder(), &sandbox.boundary, copy.path(), defaults.as_deref())?;
    let render = async |name: &str, namespace: &str| {
        let output = template(sandbox, &folder, release, name, namespace).await;
        if output.as_ref().is_err_and(|error| error.to_string().contains(LACKS_DEPENDENCY)) {
            // Otherwise the advice would be to have Helm copy it in.
            charts_beside(unit.folder()).iter().try_for_each(|it| sandbox.boundary.check(it))?;
        }
        let mut output = output?;
        if !release.patches.is_empty() {
            output = kustomize::patch(sandbox, &output, &release.patches).await?;
        }
        super::read(unit, &output)
    };
    if is_release_name(&release.name) {
        return render(&release.name, namespace).await;
    }

    let chart = first_document(&unit.file);
    let own = chart["name"].as_str().unwrap_or_default().to_ascii_lowercase().replace('_', "-");
    let own = if is_release_name(&own) { &own } else { "release-name" };
    let mut best = render(own, namespace).await?;
    best.guess = Some(Guess { words: format!("the release name {own}"), is_needed: false });
    let mut missing = release_names::missing_targets(&best.documents);
    let others = release_names::that_may_supply(&best.documents, own, given);
    for (name, other) in others.iter().take(MAX_TRIES) {
        let Ok(tried) = render(name, other.as_deref().unwrap_or(namespace)).await else { continue };
        let left = release_names::missing_targets(&tried.documents);
        if left < missing {
            let place = other.as_ref().map(|other| format!(" in namespace {other}"));
            let words = format!("the release name {name}{}", place.unwrap_or_default());
            best = Rendered { guess: Some(Guess { words, is_needed: true }), ..tried };
            missing = left;
        }
        if missing == 0 {
            break;
        }
    }
    Ok(best)
}

async fn template(
    sandbox: &Sandbox,
    folder: &Path,
    release: &Release,
    name: &str,
    namespace: &str,
) -> Result<Vec<u8>> {
    let mut arguments = vec![name.into(), folder.as_os_str().to_owned()];
    arguments.extend(FLAGS.map(OsString::from));
    arguments.push(format!("--namespace={namespace}").into());
    if !sandbox.allows_remote() {
        // A schema's `$ref` may be any address, or any file of this machine.
        arguments.push("--skip-schema-validation".into());
    }
    let scratch = sandbox.scratch()?;
    for (place, values) in release.values.iter().enumerate() {
        let file = scratch.path().join(format!("values-{}.yaml", place + 1));
        fs::write(&file, values)?;
        arguments.extend(["--values".into(), file.into_os_string()]);
    }
    arguments.extend(release.settings.iter().map(OsString::from));

    let run = async |version: &str| {
        let arguments = [&arguments[..], &[format!("--kube-version={version}").into()]].concat();
        super::run(sandbox, &[["helm", "template"]], &arguments).await
    };
    let is_refused = |outcome: &Result<_>| {
        outcome.as_ref().is_err_and(|error| error.to_string().contains("requires kubeVersion"))
    };
    let outcome = run(KUBERNETES).await;
    if is_refused(&outcome) {
        let chart = first_document(&folder.join(CHART_FILE));
        for version in versions_near(chart["kubeVersion"].as_str().unwrap_or_default()) {
            let outcome = run(&version).await;
            if !is_refused(&outcome) {
                return outcome;
            }
        }
    }
    outcome
}

/// Those at the edges of a range such as `>=1.35.0-0 <1.38`. Helm judges which is in it.
fn versions_near(range: &str) -> Vec<String> {
    let edges = range.split(|c: char| !c.is_ascii_digit() && c != '.').filter_map(|edge| {
        let mut numbers = edge.strip_prefix("1.")?.split('.').map(|part| part.parse::<u16>().ok());
        Some((i32::from(numbers.next()??), i32::from(numbers.next().flatten().unwrap_or(0))))
    });
    let near = edges.flat_map(|(minor, patch)| [(minor, patch), (minor + 1, 0), (minor - 1, 0)]);
    near.take(MAX_TRIES).map(|(minor, patch)| format!("1.{minor}.{patch}")).collect()
}
