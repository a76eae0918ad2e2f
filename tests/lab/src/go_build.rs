//! Builds a program of Kubernetes from its Go modules, for a version that conda-forge lacks.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::objects::text;
use crate::tools;

const GO: &str = "go-nocgo=1.26.3";

/// Leaves the program in `folder`. Go's own cache shares the work between programs.
pub fn kubernetes(name: &str, version: &str, minor: u32, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let program = find_go()?;
    let go = || {
        let mut go = Command::new(&program);
        // With `auto`, Go fetches a later toolchain if this Kubernetes asks for one.
        go.envs([("GOFLAGS", "-mod=mod"), ("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "auto")]);
        go.env("GOWORK", "off").current_dir(folder).stderr(Stdio::inherit());
        go
    };

    let module = format!("k8s.io/kubernetes@v{version}");
    let found = go().args(["mod", "download", "-json", &module]).output()?.stdout;
    let found: Value = serde_json::from_slice(&found).context("Go could not download anything")?;
    ensure!(found["Error"].is_null(), "Go could not download {}", text(&found, "/Error"));
    let upstream = fs::read_to_string(text(&found, "/GoMod"))?;
    fs::write(folder.join("go.mod"), module_file(&upstream, version))?;

    let stamps =
        [format!("gitVersion=v{version}"), "gitMajor=1".to_owned(), format!("gitMinor={minor}")];
    let stamps = stamps.map(|stamp| format!("-X k8s.io/component-base/version.{stamp}"));
    let mut build = go();
    // No inlining and no debug information: a slower program, built much sooner.
    build.args(["build", "-gcflags=all=-l -dwarf=false", "-o", name]);
    build.arg(format!("-ldflags=-s -w {}", stamps.join(" ")));
    build.arg(format!("k8s.io/kubernetes/cmd/{name}")).stdout(io::stderr());
    ensure!(build.status()?.success(), "Go could not build {name} {version}");
    Ok(())
}

/// The user's own, unless it is too old to switch toolchains.
fn find_go() -> Result<PathBuf> {
    let can_switch = |go: &PathBuf| {
        let setting = Command::new(go).args(["env", "GOTOOLCHAIN"]).output();
        setting.is_ok_and(|setting| !setting.stdout.trim_ascii().is_empty())
    };
    which::which("go").ok().filter(can_switch).map_or_else(|| tools::program(&[GO], "go"), Ok)
}

/// Upstream takes its libraries from its own tree, which a module lacks. Each is also published,
/// as v0.37.3 for Kubernetes 1.37.3.
fn module_file(upstream: &str, version: &str) -> String {
    let published = version.replacen('1', "v0", 1);
    let mut lines = vec!["module lab".to_owned(), format!("require k8s.io/kubernetes v{version}")];
    for line in upstream.lines() {
        if let Some((library, _)) = line.trim().split_once(" => ./staging/") {
            lines.push(format!("replace {library} => {library} {published}"));
        } else if line.starts_with("go ") || line.starts_with("godebug ") {
            lines.push(line.to_owned());
        }
    }
    lines.join("\n") + "\n"
}
