//! kubectl's preferences, which may forbid a kubeconfig to run its credential plugin.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::AuthInfo;
use serde::Deserialize;

/// The only version that has a policy.
const API_VERSION: &str = "kubectl.config.k8s.io/v1beta1";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    api_version: String,
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Allowed>>,
}

#[derive(Deserialize)]
struct Allowed {
    command: Option<String>,
    /// What kubectl 1.35 calls the command.
    name: Option<String>,
}

/// Fails if the user's credentials need a program that kubectl would not run. It also fails if
/// the file cannot be read, since it may have been meant to forbid that program.
pub fn check_plugin(user: &AuthInfo) -> Result<()> {
    let of_provider = || user.auth_provider.as_ref()?.config.get("cmd-path");
    let of_exec = user.exec.as_ref().and_then(|exec| exec.command.as_ref());
    for plugin in of_exec.into_iter().chain(of_provider()) {
        if let Some(file) = file() {
            read(&file).and_then(|preference| preference.permit(plugin)).with_context(|| {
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

fn read(file: &Path) -> Result<Preference> {
    let bytes = fs::read(file)?;
    let documents: Vec<Preference> =
        serde_saphyr::from_multiple(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|error| anyhow!("{}", error.without_snippet()))?;
    Ok(documents.into_iter().find(|one| one.api_version == API_VERSION).unwrap_or_default())
}

impl Preference {
    fn permit(&self, plugin: &str) -> Result<()> {
        let policy = self.credential_plugin_policy.as_deref().unwrap_or_default();
        match (policy, &self.credential_plugin_allowlist) {
            ("" | "AllowAll", None) => Ok(()),
            ("" | "AllowAll", Some(_)) => {
                bail!("a credentialPluginAllowlist needs credentialPluginPolicy: Allowlist")
            }
            ("DenyAll", _) => bail!("credentialPluginPolicy is DenyAll"),
            ("Allowlist", list) => {
                let is_listed = list.iter().flatten().any(|allowed| allowed.is(plugin));
                ensure!(is_listed, "credentialPluginAllowlist does not name it");
                Ok(())
            }
            _ => bail!("credentialPluginPolicy is {policy}, not AllowAll, DenyAll or Allowlist"),
        }
    }
}

impl Allowed {
    /// By the same words, or by where both are found on the `PATH`.
    fn is(&self, plugin: &str) -> bool {
        self.command.as_deref().or(self.name.as_deref()).is_some_and(|command| {
            command == plugin
                || which::which(command).is_ok_and(|found| which::which(plugin) == Ok(found))
        })
    }
}
