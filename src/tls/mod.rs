//! The serving certificate, where it comes from, and how the API server is known.

mod authority;
mod files;
mod keeper;
mod managed;
mod path;
mod rotation;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

pub use files::Files;
pub use keeper::Shared;
pub use managed::Managed;
use path::Paths;

pub enum Source {
    Managed(Managed),
    Files(Files),
}

impl Source {
    pub async fn keep_current(self, shared: Shared, client: kube::Client, tls: Arc<Tls>) {
        match self {
            Self::Managed(managed) => shared.keep_current(Some(&managed), client, &tls).await,
            Self::Files(files) => {
                let names = [&*files.certificate, &*files.key];
                let reloads = files::on_change(&names, || files.load(&tls));
                tokio::join!(reloads, shared.keep_current(None, client, &tls));
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CertificateExpiry {
    pub serving: Timestamp,
    /// Known only for the guard's own CA.
    pub authority: Option<Timestamp>,
}

#[derive(Debug, Default)]
struct Current(RwLock<Option<(Arc<CertifiedKey>, CertificateExpiry)>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().as_ref().map(|(key, _)| Arc::clone(key))
    }
}

pub struct Tls {
    pub paths: Paths,
    /// Told once a new state of the webhook configuration has all that it needs.
    pub webhook_changed: Notify,
    /// The webhook configuration has had its path, and has not been deleted since.
    is_registered: AtomicBool,
    current: Arc<Current>,
    client_ca: Option<PathBuf>,
    config: RwLock<Arc<ServerConfig>>,
}

impl Tls {
    pub fn new(client_ca: Option<PathBuf>) -> Result<Self> {
        let current = Arc::default();
        let config = server_config(&current, client_ca.as_deref()).context("--client-ca-file")?;
        let (paths, webhook_changed, is_registered) = Default::default();
        Ok(Self {
            paths,
            webhook_changed,
            is_registered,
            current,
            client_ca,
            config: RwLock::new(config),
        })
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered.load(Ordering::Relaxed)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        Arc::clone(&self.config.read()).into()
    }

    pub fn expiry(&self) -> Option<CertificateExpiry> {
        self.current.0.read().as_ref().map(|(_, expiry)| *expiry)
    }

    pub async fn follow_client_ca(self: Arc<Self>) {
        let Some(path) = self.client_ca.as_deref() else {
            return std::future::pending().await;
        };
        files::on_change(&[path], || {
            *self.config.write() = server_config(&self.current, Some(path))?;
            Ok(())
        })
        .await;
    }

    fn serve(
        &self,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        authority: Option<Timestamp>,
    ) -> Result<()> {
        let serving = validity(chain.first().context("there is no certificate")?)?.end;
        let key = CertifiedKey::from_der(chain, key, self.config.read().crypto_provider())
            .context("the key does not fit the certificate")?;
        *self.current.0.write() = Some((Arc::new(key), CertificateExpiry { serving, authority }));
        Ok(())
    }
}

fn server_config(current: &Arc<Current>, client_ca: Option<&Path>) -> Result<Arc<ServerConfig>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut verifier = WebPkiClientVerifier::no_client_auth();
    if let Some(path) = client_ca {
        let mut roots = RootCertStore::empty();
        read_certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider))
                .build()?;
    }
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config =
        builder.with_client_cert_verifier(verifier).with_cert_resolver(current.clone());
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let certificates = certificates.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

fn validity(certificate: &[u8]) -> Result<std::ops::Range<Timestamp>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate)?;
    let validity = certificate.validity();
    Ok(Timestamp::from_second(validity.not_before.timestamp())?
        ..Timestamp::from_second(validity.not_after.timestamp())?)
}
