//! Runs kustomize and Helm on files that nobody has vetted.
//!
//! Any string in a kustomization may be an address, even one that a patch makes while it is built.
//! So no field is inspected. The tools are left with no git to start and no network to use.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod process_group;

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::boundary::Boundary;
use crate::cli::files::MAX_FILE_BYTES;

const MAX_COMPLAINT_BYTES: usize = 1 << 20;
/// Nothing can listen on port 0.
const NO_ONE: &str = "http://127.0.0.1:0";
/// Go reads these in capitals first, and in lower case if those are empty.
const OFFLINE: [(&str, &str); 6] = [
    ("HTTP_PROXY", NO_ONE),
    ("HTTPS_PROXY", NO_ONE),
    ("NO_PROXY", ""),
    ("no_proxy", ""),
    // Go would go around a proxy to reach loopback. As a CGI program it refuses all plain HTTP.
    ("REQUEST_METHOD", "GET"),
    // In case a wrapper around the tool puts the real git back on the PATH.
    ("GIT_ALLOW_PROTOCOL", "none"),
];
/// What Go says to each of the ways in which the network is denied.
const REFUSALS: [&str; 3] = ["refusing to use HTTP_PROXY", "proxyconnect", "socket: permission"];

#[derive(Clone, Copy)]
pub struct Rendering {
    pub allow_remote: bool,
    /// How long one run of a tool may take.
    pub timeout: Duration,
}

/// A run of this command passed a limit.
#[derive(Debug, thiserror::Error)]
#[error("{0} was stopped")]
pub struct Stopped(String);

pub struct Sandbox {
    /// What a tool may be given to read.
    pub boundary: Boundary,
    rendering: Rendering,
    /// Where the tools run. In the repository, a version manager would obey its `.tool-versions`.
    folder: TempDir,
    path: OsString,
}

impl Sandbox {
    pub fn new(rendering: Rendering, boundary: Boundary) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a folder to render in")?;
        // The rest of the PATH stays, since a tool may be a script that needs it.
        let own = env::var_os("PATH").unwrap_or_default();
        let mut path: Vec<_> = env::split_paths(&own).filter(|one| one.is_absolute()).collect();
        if !rendering.allow_remote {
            // A `git` that only fails. A link works even where temporary files may not be run.
            #[cfg(unix)]
            std::os::unix::fs::symlink(env::current_exe()?, folder.path().join("git"))?;
            #[cfg(not(unix))]
            std::fs::write(folder.path().join("git.exe"), "")?;
            path.insert(0, folder.path().to_owned());
        }
        #[cfg(unix)]
        process_group::end_all_on_signal(folder.path().to_owned())?;
        Ok(Self { boundary, rendering, path: env::join_paths(path)?, folder })
    }

    /// Makes a folder for the files of one run.
    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(&self.folder)
    }

    pub fn allows_remote(&self) -> bool {
        self.rendering.allow_remote
    }

    /// Whether a tool's complaint is about git or the network that it was denied.
    pub fn has_refused(&self, complaint: &str) -> bool {
        let git = self.folder.path().join("git");
        let mut signs = REFUSALS.into_iter().chain(git.to_str());
        !self.allows_remote() && signs.any(|sign| complaint.contains(sign))
    }

    /// Runs a tool. Returns `None` if it is not on the `PATH`.
    pub async fn run(
        &self,
        program: &str,
        verb: &str,
        arguments: &[OsString],
    ) -> Result<Option<Output>> {
        let mut child = match self.spawn(Command::new(program).arg(verb).args(arguments)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            child => child.with_context(|| format!("cannot run {program}"))?,
        };
        #[cfg(unix)]
        let group = process_group::Group::led_by(&child);
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let finished = async {
            let (stdout, stderr) =
                tokio::try_join!(read(stdout, MAX_FILE_BYTES), read(stderr, MAX_COMPLAINT_BYTES))?;
            let status = child.wait().await?;
            let said = String::from_utf8_lossy(&stderr);
            let is_spent = ["runtime: out of memory", "runtime: cannot allocate memory"];
            ensure!(!is_spent.iter().any(|words| said.contains(words)), "it ran out of memory");
            Ok(Output { status, stdout, stderr })
        };
        let timeout = self.rendering.timeout;
        let output = tokio::time::timeout(timeout, finished).await.unwrap_or_else(|_| {
            let timeout = humantime::format_duration(timeout);
            Err(anyhow!("it did not finish in {timeout}, the limit that --render-timeout sets"))
        });
        #[cfg(unix)]
        drop(group);
        // This fails only for a child that has ended.
        let _ = child.kill().await;
        output.map(Some).with_context(|| Stopped(format!("{program} {verb}")))
    }

    fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.current_dir(self.folder.path()).env("PATH", &self.path);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A kuberc can give `kubectl kustomize` the flags that let a kustomization run programs.
        command.env("KUBERC", "off").env("KUBECTL_KUBERC", "false");
        for unused in ["KUBECONFIG", "HELM_PLUGINS"] {
            command.env(unused, self.folder.path().join("none"));
        }
        // A remote base must not stop at a password prompt.
        command.env("GIT_TERMINAL_PROMPT", "0");
        if !self.allows_remote() {
            command.envs(OFFLINE);
        }
        #[cfg(unix)]
        command.process_group(0);
        #[cfg(target_os = "linux")]
        return linux::spawn(command, self.rendering);
        #[cfg(not(target_os = "linux"))]
        command.spawn()
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.context("it has no output")?.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() <= limit, "it wrote more than {} MiB", limit >> 20);
    Ok(bytes)
}
