//! kubectl's preferences, which may forbid a kubeconfig to run its credential plugin.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::AuthInfo;
use serde::Deserialize;

/// Those that kubectl 1.38 reads. Only the first two have a policy.
const V1: &str = "kubectl.config.k8s.io/v1";
const V1BETA1: &str = "kubectl.config.k8s.io/v1beta1";
const V1ALPHA1: &str = "kubectl.config.k8s.io/v1alpha1";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    api_version: String,
    kind: String,
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Allowed>>,
}

#[derive(Deserialize)]
struct Allowed {
    command: Option<String>,
    /// What kubectl 1.35 calls the command. `v1` does not have it.
    name: Option<String>,
}

/// Fails if the user's credentials need a program that kubectl would not run. It also fails if
/// the file cannot be understood, since it may have been meant to forbid that program.
pub fn check_plugin(user: &AuthInfo) -> Result<()> {
    let of_provider = || user.auth_provider.as_ref()?.config.get("cmd-path");
    let of_exec = user.exec.as_ref().and_then(|exec| exec.command.as_ref());
    for plugin in of_exec.into_iter().chain(of_provider()) {
        if let Some(file) = file() {
            permit(&file, plugin).with_context(|| {
                format!("its credential plugin {plugin} is not run, because of {}", file.display())
            })?;
        }
    }
    Ok(())
}

fn file() -> Option<PathBuf> {
    let named = env::var_os("KUBERC").unwrap_or_default();
    let is_disabled = env::var("KUBECTL_KUBERC").is_ok_and(|on| on.eq_ignore_ascii_case("false"));
    if is_disabled || named == "off" {
        None
    } else if named.is_empty() {
        let usual = env::home_dir()?.join(".kube").join("kuberc");
        let is_missing = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
        (!usual.metadata().is_err_and(is_missing)).then_some(usual)
    } else {
        Some(named.into())
    }
}

/// Each kubectl obeys the first document that it knows, so every document must allow the plugin.
fn permit(file: &Path, plugin: &str) -> Result<()> {
    let bytes = fs::read(file)?;
    let documents: Vec<Preference> =
        serde_saphyr::from_multiple(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|error| anyhow!("{}", error.without_snippet()))?;
    documents.iter().try_for_each(|preference| preference.permit(plugin))
}

impl Preference {
    fn permit(&self, plugin: &str) -> Result<()> {
        let Self { api_version, kind, .. } = self;
        ensure!(
            [V1, V1BETA1, V1ALPHA1].contains(&api_version.as_str()) && kind == "Preference",
            "apiVersion {api_version:?} with kind {kind:?} is not understood; use {V1} or \
             {V1BETA1} with kind Preference, or set KUBERC=off"
        );
        let policy = self.credential_plugin_policy.as_deref().unwrap_or_default();
        match (policy, &self.credential_plugin_allowlist) {
            ("" | "AllowAll", None) => Ok(()),
            ("" | "AllowAll", Some(_)) => {
                bail!("a credentialPluginAllowlist needs credentialPluginPolicy: Allowlist")
            }
            ("DenyAll", _) => bail!("credentialPluginPolicy is DenyAll"),
            ("Allowlist", list) => {
                let commands = list.iter().flatten().map(|one| one.command(api_version));
                let commands = commands.collect::<Result<Vec<_>>>()?;
                let is_listed = commands.iter().any(|command| is_same_program(command, plugin));
                ensure!(is_listed, "credentialPluginAllowlist does not name it");
                Ok(())
            }
            _ => bail!("credentialPluginPolicy is {policy}, not AllowAll, DenyAll or Allowlist"),
        }
    }
}

impl Allowed {
    fn command(&self, api_version: &str) -> Result<&str> {
        let name = self.name.as_deref().filter(|name| !name.is_empty() && api_version != V1);
        let command = self.command.as_deref().filter(|command| !command.is_empty()).or(name);
        command.filter(|command| name.is_none_or(|name| name == *command)).context(
            "an entry of credentialPluginAllowlist has no command, or a name that differs from it",
        )
    }
}

/// Compares their words, and then where each is found on the `PATH`.
fn is_same_program(one: &str, other: &str) -> bool {
    one == other || which::which(one).is_ok_and(|found| which::which(other) == Ok(found))
}
