//! Finds the pinned programs that tests run, and installs them on first use.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use crate::go_build;

/// The last that conda-forge has, and so the default. A later one is built.
const PREBUILT_KUBERNETES: &str = "1.34.3";
const ETCD: &str = "etcd=3.4.16";
const HELMS: [(&str, &str); 2] =
    [("kubernetes-helm=3.19.0", "helm3"), ("kubernetes-helm=4.2.0", "helm4")];
const ADVICE: &str =
    "install micromamba, mamba or conda, or set LAB_TOOLS to a folder that holds the programs";

#[derive(Clone, Copy, Debug)]
pub enum Helm {
    V3,
    V4,
}

/// What every cluster test needs.
#[derive(Clone)]
pub struct Tools {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
    helms: [PathBuf; 2],
}

impl Tools {
    pub fn find() -> Result<Self> {
        let [helm3, helm4] = HELMS.map(|(package, own_name)| match own_folder()? {
            Some(folder) => existing(folder.join(own_name)),
            None => program(&[package], "helm"),
        });
        Ok(Self {
            etcd: kubernetes("etcd")?,
            api_server: kubernetes("kube-apiserver")?,
            controller_manager: kubernetes("kube-controller-manager")?,
            kubectl: kubernetes("kubectl")?,
            helms: [helm3?, helm4?],
        })
    }

    pub fn helm(&self, helm: Helm) -> &Path {
        &self.helms[helm as usize]
    }

    /// The minor version of Kubernetes.
    pub fn minor(&self) -> Result<u32> {
        let version = Command::new(&self.api_server).arg("--version").output()?.stdout;
        minor_of(&String::from_utf8(version)?).context("kube-apiserver names no version")
    }
}

fn minor_of(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

pub fn kubernetes_version() -> String {
    env::var("LAB_KUBERNETES").unwrap_or_else(|_| PREBUILT_KUBERNETES.to_owned())
}

/// etcd, or a program of the Kubernetes version that `LAB_KUBERNETES` names.
pub fn kubernetes(name: &str) -> Result<PathBuf> {
    let version = kubernetes_version();
    let minor = minor_of(&version)
        .filter(|_| version.starts_with("1.") && version.split('.').count() >= 3)
        .with_context(|| format!("LAB_KUBERNETES is {version}, not a version such as 1.37.3"))?;
    let prebuilt = |version: &str| {
        let [server, client] =
            ["server", "client"].map(|part| format!("kubernetes-{part}={version}"));
        program(&[&server, &client, ETCD], name)
    };
    if Some(minor) <= minor_of(PREBUILT_KUBERNETES) || own_folder()?.is_some() {
        prebuilt(&version)
    } else if name == "etcd" {
        prebuilt(PREBUILT_KUBERNETES)
    } else {
        // A lock of its own, since a build takes minutes and may have to install Go.
        let build = |folder: &Path| go_build::kubernetes(name, &version, minor, folder);
        Ok(cached(&format!("{name}-{version}"), "build.lock", build)?.join(name))
    }
}

/// A program that comes with these conda-forge packages, each given as `NAME=VERSION`.
pub fn program(packages: &[&str], name: &str) -> Result<PathBuf> {
    let folder = match own_folder()? {
        Some(folder) => folder,
        None => install(packages)?.join("bin"),
    };
    existing(folder.join(name))
}

/// conda-forge's `prometheus` comes without it, so it is the user's own or the distribution's.
pub fn promtool() -> Result<PathBuf> {
    if let Some(folder) = own_folder()? {
        return existing(folder.join("promtool"));
    }
    if let Ok(program) = which::which("promtool") {
        return Ok(program);
    }
    let folder = cached("promtool", "lock", |folder| {
        fs::create_dir_all(folder.join("lists/partial"))?;
        // With lists of its own, apt needs no root. Older releases keep promtool in `prometheus`.
        let script = r#"
            apt() { apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" "$@"; }
            apt update
            apt download promtool 2>/dev/null || apt download prometheus
            dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool
            rm -rf ./*.deb ./*.bin lists"#;
        let mut unpack = Command::new("sh");
        unpack.args(["-ec", script]).current_dir(folder).stdout(io::stderr());
        ensure!(unpack.status()?.success(), "apt could not fetch promtool; put it on the PATH");
        Ok(())
    })?;
    Ok(folder.join("usr/bin/promtool"))
}

fn own_folder() -> Result<Option<PathBuf>> {
    Ok(env::var_os("LAB_TOOLS").map(std::path::absolute).transpose()?)
}

fn existing(program: PathBuf) -> Result<PathBuf> {
    ensure!(program.is_file(), "{} is missing: {ADVICE}", program.display());
    Ok(program)
}

/// Returns the packages' prefix, for a test that needs more of it than a program.
pub fn install(packages: &[&str]) -> Result<PathBuf> {
    let name = packages.join("_").replace('=', "-");
    cached(&name, "lock", |prefix| {
        let installer = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(|program| which::which(program).ok())
            .with_context(|| format!("the lab needs {}: {ADVICE}", packages.join(", ")))?;
        let mut create = Command::new(&installer);
        create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
        create.arg("--prefix").arg(prefix).args(packages).stdout(io::stderr());
        ensure!(create.status()?.success(), "{} could not install {name}", installer.display());
        Ok(())
    })
}

/// A folder of the user's cache, which `create` makes unless it has done so before.
fn cached(name: &str, lock: &str, create: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder for the cache; set XDG_CACHE_HOME")?
        .join("hpa-guard");
    let folder = cache.join(name);
    let complete = folder.join(".complete");
    if complete.exists() {
        return Ok(folder);
    }

    // Tests start side by side, and only one may install.
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(lock))?;
    lock.lock()?;
    if !complete.exists() {
        // Unlike `eprintln!`, this gets past the test harness.
        writeln!(io::stderr(), "installing {}", folder.display())?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        create(&folder)?;
        fs::write(complete, "")?;
    }
    Ok(folder)
}
