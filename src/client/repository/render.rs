//! Has the user's own kubectl, kustomize and Helm make the manifests.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use anyhow::{Result, bail};

use super::layout::{Renderable, Renderer};
use super::sandbox::Sandbox;
use crate::client::manifests::TextFile;
use crate::text::{self, shell_word};

/// With no cluster to ask, Helm would pretend to be one so old that charts pick removed APIs.
const HELM_FLAGS: [&str; 5] = [
    "--skip-tests",
    "--kube-version=1.34.0",
    "--api-versions=autoscaling/v2/HorizontalPodAutoscaler",
    "--api-versions=keda.sh/v1alpha1",
    "--api-versions=keda.sh/v1alpha1/ScaledObject",
];

/// The commands that would do, the preferred first.
fn commands(renderer: Renderer) -> &'static [[&'static str; 2]] {
    match renderer {
        Renderer::Kustomize => &[["kustomize", "build"], ["kubectl", "kustomize"]],
        Renderer::Helm => &[["helm", "template"]],
    }
}

/// So that no folder's name is taken for a flag, an address, or a chart in a repository.
fn as_argument(folder: &Path) -> OsString {
    if folder.starts_with(".") { folder.into() } else { Path::new(".").join(folder).into() }
}

/// What the user can run to the same end, with flags of their own.
pub fn by_hand(unit: &Renderable, flags: &str) -> String {
    let [program, verb] = commands(unit.renderer).last().copied().unwrap_or_default();
    let folder = shell_word(&as_argument(unit.folder()).to_string_lossy());
    format!("{program} {verb} {folder}{flags} | hpa-guard doctor -f -")
}

pub fn with_remote(unit: &Renderable) -> String {
    let folder = shell_word(&as_argument(unit.folder()).to_string_lossy());
    format!("hpa-guard doctor -f {folder} --allow-remote # only if you trust the repository")
}

/// A tool tried to fetch something, at this address if it said so.
#[derive(Debug)]
pub struct NeedsRemote(Option<String>);

impl NeedsRemote {
    fn from_complaint(said: &str) -> Self {
        let is_address =
            |word: &&str| ["://", "git@", "github.com"].iter().any(|mark| word.contains(mark));
        let address = said.split([' ', '\n', '"', '\'']).find(is_address);
        Self(address.map(|address| text::clip(address, 200)))
    }
}

impl fmt::Display for NeedsRemote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = self.0.as_deref().unwrap_or("a remote file");
        write!(f, "it needs {what}, and nothing is fetched without --allow-remote")
    }
}

impl std::error::Error for NeedsRemote {}

pub async fn render(
    sandbox: &Sandbox,
    unit: &Renderable,
    namespace: Option<&str>,
) -> Result<TextFile> {
    let mut arguments = vec![std::path::absolute(unit.folder())?.into_os_string()];
    if unit.renderer == Renderer::Helm {
        arguments.extend(HELM_FLAGS.map(OsString::from));
        arguments.push(format!("--namespace={}", namespace.unwrap_or("default")).into());
        if !sandbox.allows_remote() {
            // A schema's `$ref` may be any address, or any file of this machine.
            arguments.push("--skip-schema-validation".into());
        }
    }
    for [program, verb] in commands(unit.renderer) {
        let Some(output) = sandbox.run(program, verb, &arguments).await? else { continue };
        if output.status.success() {
            return Ok(TextFile::decode(unit.file.display().to_string(), &output.stdout));
        }
        let said = String::from_utf8_lossy(&output.stderr);
        // Warnings come first.
        let said = &said[said.find("Error: ").or_else(|| said.find("error: ")).unwrap_or(0)..];
        if sandbox.has_refused(said) {
            bail!(NeedsRemote::from_complaint(said));
        }
        let words: Vec<_> = said.split_whitespace().collect();
        bail!("{program} {verb} failed: {}", text::without_middle(&words.join(" "), 600));
    }
    let programs: Vec<_> = commands(unit.renderer).iter().map(|[program, _]| *program).collect();
    bail!("{} is not on the PATH", programs.join(" or "))
}
