//! Has the user's own kubectl, kustomize and Helm make the manifests.

mod helm;
mod kustomize;
mod kustomize_paths;

use std::ffi::OsString;

use anyhow::{Result, bail};

pub use self::helm::LACKS_DEPENDENCY;
use super::layout::{Recipe, Renderable};
use super::sandbox::Sandbox;
use crate::cli::files::TextFile;
use crate::model::document::Document;
use crate::text;

pub struct Rendered {
    pub file: TextFile,
    pub documents: Vec<Document>,
    pub guess: Option<Guess>,
}

/// What a chart was rendered as, where nothing says how it is released.
pub struct Guess {
    /// `the release name web`
    pub words: String,
    /// The chart's own name left an autoscaler without its target.
    pub is_needed: bool,
}

/// A tool tried to fetch something, at this address if it said so.
#[derive(Debug, thiserror::Error)]
#[error(
    "it needs {}, and nothing is fetched without --allow-remote",
    .0.as_deref().unwrap_or("a remote file")
)]
pub struct NeedsRemote(Option<String>);

impl NeedsRemote {
    fn from_complaint(said: &str) -> Self {
        let is_address =
            |word: &&str| ["://", "git@", "github.com"].iter().any(|mark| word.contains(mark));
        let address = said.split([' ', '\n', '"', '\'']).find(is_address);
        Self(address.map(|address| text::clip(address, 200)))
    }
}

pub async fn render(
    sandbox: &Sandbox,
    unit: &Renderable,
    namespace: Option<&str>,
) -> Result<Rendered> {
    match &unit.recipe {
        Recipe::Chart(release) => helm::render(sandbox, unit, release, namespace).await,
        Recipe::Kustomization { edited, loads_from_anywhere } => {
            let (folder, edited) = (unit.folder(), edited.as_ref());
            read(unit, &kustomize::build(sandbox, folder, edited, *loads_from_anywhere).await?)
        }
        Recipe::Component => bail!("it is a Component, and nothing includes it"),
    }
}

fn read(unit: &Renderable, output: &[u8]) -> Result<Rendered> {
    let file = TextFile::decode(unit.file.display().to_string(), output);
    Ok(Rendered { documents: file.parse()?, file, guess: None })
}

/// Runs the first of the commands that is on the `PATH`.
async fn run(sandbox: &Sandbox, commands: &[[&str; 2]], arguments: &[OsString]) -> Result<Vec<u8>> {
    for [program, verb] in commands {
        let Some(output) = sandbox.run(program, verb, arguments).await? else { continue };
        if output.status.success() {
            return Ok(output.stdout);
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
    let programs: Vec<_> = commands.iter().map(|[program, _]| *program).collect();
    bail!("{} is not on the PATH", programs.join(" or "))
}
