//! Finds the cluster and the credentials as kubectl does.

mod kuberc;
mod retry;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use hyper::header::HeaderValue;
use kube::client::{AuthError, ClientBuilder, RustlsTlsError};
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use rustls::CertificateError;
use secrecy::ExposeSecret;
use tower::BoxError;
use tower::buffer::BufferLayer;
use tower::retry::RetryLayer;
use tower::util::MapErrLayer;

use self::retry::RetryAfter;
use crate::model::is_namespace_name;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server ends any request but a watch within a minute, and sends a bookmark as often.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
/// As many as kube's own client queues.
const MAX_WAITING_REQUESTS: usize = 1024;

// The flags that choose a cluster, a user and a namespace, as kubectl's do.
#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
pub struct Options {
    /// The namespace; by default the context's
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The kubeconfig file; by default $KUBECONFIG, ~/.kube/config or the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// Act as this user or service account
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// Act as a member of this group; it needs --as, and can be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
}

pub fn namespace(name: &str) -> Result<String, &'static str> {
    let name = name.trim();
    is_namespace_name(name)
        .then(|| name.to_owned())
        .ok_or("a namespace has up to 63 lower-case letters, digits and dashes")
}

impl Options {
    pub async fn config(&self) -> Result<Config> {
        self.load(&self.files()?).await
    }

    /// A client whose default namespace is the one that the user chose.
    pub async fn client(&self) -> Result<Client> {
        let files = self.files()?;
        let mut config = self.load(&files).await?;
        config.default_retry = false;
        let (user, origin) = (config.auth_info.clone(), origin(&files));
        let builder = kuberc::check_plugin(&user)
            .and_then(|()| {
                ClientBuilder::try_from(config).map_err(|error| explain_credentials(error, &user))
            })
            .with_context(|| format!("cannot use {origin}"))?;
        let explain = move |error| explain_handshake(error, &origin);
        Ok(builder
            .with_layer(&MapErrLayer::new(explain))
            // A retry needs a service that can be cloned.
            .with_layer(&BufferLayer::new(MAX_WAITING_REQUESTS))
            .with_layer(&RetryLayer::new(RetryAfter::default()))
            .build())
    }

    /// The kubeconfig files to merge. Only where there is none, and none was asked for, may the
    /// pod's service account stand in: it is another identity, perhaps on another cluster.
    fn files(&self) -> Result<Vec<PathBuf>> {
        if let Some(file) = &self.kubeconfig {
            return Ok(vec![file.to_owned()]);
        }
        // What cannot be looked at is not missing, and reading it gives the cause.
        let is_there = |file: &PathBuf| file.try_exists().unwrap_or(true);
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        if listed.is_empty() {
            let usual = env::home_dir().map(|home| home.join(".kube").join("config"));
            return Ok(usual.into_iter().filter(is_there).collect());
        }
        let files: Vec<_> = env::split_paths(&listed).filter(is_there).collect();
        ensure!(
            !files.is_empty(),
            "no cluster to connect to; set --kubeconfig or KUBECONFIG, which names no file that \
             exists ({})",
            listed.display()
        );
        Ok(files)
    }

    async fn load(&self, files: &[PathBuf]) -> Result<Config> {
        let mut config = if files.is_empty() {
            ensure!(self.context.is_none(), "--context needs a kubeconfig, and there is none");
            Config::incluster().context(
                "no cluster to connect to; set --kubeconfig or KUBECONFIG, or run in a pod with a \
                 service account",
            )?
        } else {
            let merged = files.iter().try_fold(Kubeconfig::default(), |merged, file| {
                read(file)
                    .and_then(|next| Ok(merged.merge(next)?))
                    .with_context(|| format!("cannot read kubeconfig {}", file.display()))
            })?;
            self.choose(merged).await.with_context(|| format!("cannot use {}", origin(files)))?
        };

        let user = &mut config.auth_info;
        if let Some(name) = &self.as_user {
            user.impersonate = Some(name.to_owned());
        }
        if !self.as_group.is_empty() {
            ensure!(user.impersonate.is_some(), "--as-group needs --as");
            user.impersonate_groups = Some(self.as_group.clone());
        }
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        Ok(config)
    }

    async fn choose(&self, mut kubeconfig: Kubeconfig) -> Result<Config> {
        let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
        clusters.for_each(add_scheme);
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        match config.cluster_url.scheme_str() {
            Some("https") => settle_token(&mut config.auth_info)?,
            // kubectl sends no secret in the clear.
            Some("http") => config.auth_info = AuthInfo::default(),
            _ => bail!("server {} is no https:// or http:// address", config.cluster_url),
        }
        if config.default_namespace.is_empty() {
            "default".clone_into(&mut config.default_namespace);
        }
        Ok(config)
    }
}

fn origin(files: &[PathBuf]) -> String {
    let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    if names.is_empty() {
        return "the pod's service account".to_owned();
    }
    format!("kubeconfig {}", names.join(" and "))
}

fn read(file: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = Kubeconfig::read_from(file).map_err(|error| match error {
        // The lines around the fault may hold a key.
        KubeconfigError::Parse(error) => anyhow!("{}", error.without_snippet()),
        KubeconfigError::ReadConfig(error, _) => error.into(),
        other => other.into(),
    })?;
    // kubectl writes an empty one, which must not hide that of a later file.
    kubeconfig.current_context.take_if(|context| context.is_empty());
    Ok(kubeconfig)
}

/// A bare `host:port` is plain HTTP, as `kubectl proxy` serves, unless the cluster speaks of TLS.
fn add_scheme(cluster: &mut Cluster) {
    let has_tls = cluster.certificate_authority.is_some()
        || cluster.certificate_authority_data.is_some()
        || cluster.insecure_skip_tls_verify == Some(true);
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
        server.insert_str(0, if has_tls { "https://" } else { "http://" });
    }
}

/// kube sends a token as it stands, and panics on one that no header can carry.
fn settle_token(user: &mut AuthInfo) -> Result<()> {
    // As in kubectl, a file that can be read wins over a token beside it.
    let token = match (
        user.token_file.as_ref().map(|file| (file, fs::read_to_string(file))),
        &user.token,
    ) {
        (Some((_, Ok(saved))), _) => saved,
        (_, Some(token)) => token.expose_secret().to_owned(),
        (Some((file, Err(error))), None) => bail!("cannot read tokenFile {file}: {error}"),
        (None, None) => return Ok(()),
    };
    let bare = token.trim_start_matches('\u{feff}').trim();
    ensure!(HeaderValue::from_str(bare).is_ok(), "its token has a line break or the like inside");
    // kube reads a file again as it is renewed, which works only if it needs no trimming.
    if user.token_file.is_none() || user.token.is_some() || bare != token {
        user.token_file = None;
        user.token = (!bare.is_empty()).then(|| bare.into());
    }
    Ok(())
}

fn is_refused_for(error: &rustls::Error, reason: &webpki::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if other.0.downcast_ref() == Some(reason))
}

fn explain_credentials(error: kube::Error, user: &AuthInfo) -> anyhow::Error {
    match (error, &user.exec) {
        (kube::Error::Auth(AuthError::AuthExecStart(cause)), Some(exec)) => {
            let hint = exec.install_hint.iter().flat_map(|hint| hint.split_whitespace());
            let command = exec.command.as_deref().unwrap_or_default();
            let fault = format!("cannot run its credential plugin {command}: {cause}.");
            anyhow!("{}", hint.fold(fault, |line, word| line + " " + word))
        }
        (kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)), _)
            if is_refused_for(&cause, &webpki::Error::UnsupportedCertVersion) =>
        {
            anyhow!(
                "its client certificate ({}) is X.509 version 1, which the TLS library does not \
                 take; have it issued again with any extension, which makes it version 3, or use \
                 a token or kubectl proxy",
                user.client_certificate.as_deref().unwrap_or("client-certificate-data")
            )
        }
        (error, _) => error.into(),
    }
}

fn explain_handshake(error: BoxError, origin: &str) -> BoxError {
    // An I/O error's `source` skips the error that it wraps.
    let mut causes = std::iter::successors(Some(&*error as &(dyn Error + 'static)), |&cause| {
        match cause.downcast_ref::<io::Error>() {
            Some(cause) => cause.get_ref().map(|inner| inner as &(dyn Error + 'static)),
            None => cause.source(),
        }
    });
    let refusal = causes.find_map(|cause| cause.downcast_ref::<rustls::Error>());
    if !refusal.is_some_and(|refusal| is_refused_for(refusal, &webpki::Error::CaUsedAsEndEntity)) {
        return error;
    }
    format!(
        "the server in {origin} shows a certificate that is marked as a CA, which the TLS library \
         does not take from a server; give it one without CA:TRUE, or go through kubectl proxy"
    )
    .into()
}
