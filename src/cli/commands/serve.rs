//! `hpa-guard serve`

use std::net::IpAddr;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args};
use humantime::parse_duration;
use tracing::Level;

use crate::cli::cluster::connection;
use crate::cli::policy;
use crate::index::{FreshnessLimits, Index, Watches};
use crate::telemetry::logging;
use crate::{server, tls};

/// A review takes microseconds, and a thread for each core of a large node would only cost memory.
const MAX_THREADS: usize = 4;

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Options {
    /// The address to listen on
    #[arg(long, env = "HPA_GUARD_ADDRESS", default_value = "0.0.0.0")]
    address: IpAddr,
    /// The HTTPS port for reviews
    #[arg(long, env = "HPA_GUARD_PORT", default_value_t = 10250)]
    port: u16,
    /// The HTTP port for /healthz, /readyz and /metrics; it is open on loopback too
    #[arg(long, env = "HPA_GUARD_STATUS_PORT", default_value_t = 8080)]
    status_port: u16,
    /// Watch only these namespaces
    #[arg(long, env = "HPA_GUARD_NAMESPACES", value_delimiter = ',')]
    #[arg(value_parser = connection::namespace)]
    namespaces: Vec<String>,
    /// Watch KEDA's ScaledObjects even with no follow-ups
    #[arg(long, env = "HPA_GUARD_WATCH_SCALED_OBJECTS")]
    watch_scaled_objects: bool,
    /// Watch namespaces for their mode label even with no follow-ups
    #[arg(long, env = "HPA_GUARD_WATCH_NAMESPACES")]
    watch_namespaces: bool,
    /// Label the decision counter with the workload's namespace, for up to 500 of them
    #[arg(long, env = "HPA_GUARD_NAMESPACE_LABEL")]
    namespace_label: bool,
    /// Without a healthy HPA watch for this long, every scale write passes
    #[arg(long, env = "HPA_GUARD_STALE_AFTER", default_value = "1m", value_parser = at_least::<2>)]
    stale_after: Duration,
    /// Without one for this long, every write passes and the guard pod is not ready
    #[arg(long, env = "HPA_GUARD_EXPIRE_AFTER", default_value = "10m")]
    #[arg(value_parser = at_least::<2>)]
    expire_after: Duration,
    /// How long to go on answering after SIGTERM
    #[arg(long, env = "HPA_GUARD_SHUTDOWN_DELAY", default_value = "5s")]
    #[arg(value_parser = at_least::<0>)]
    shutdown_delay: Duration,
    /// error, warn, info or debug; audit records are written at any level
    #[arg(long, env = "HPA_GUARD_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    /// Record attempts as Events
    #[arg(long, env = "HPA_GUARD_EVENTS", action = ArgAction::Set, default_value_t = true)]
    events: bool,
    /// Record attempts in ReplicaAudit resources
    #[arg(long, env = "HPA_GUARD_REPLICA_AUDITS", action = ArgAction::Set, default_value_t = true)]
    replica_audits: bool,
    /// How long a ReplicaAudit keeps a record
    #[arg(long, env = "HPA_GUARD_RETENTION", default_value = "30d", value_parser = at_least::<1>)]
    retention: Duration,
    /// The ConfigMap, in the server's own namespace, in which the guard pods note when they
    /// answered and what they dropped, for audit to report
    #[arg(long, env = "HPA_GUARD_UPTIME_CONFIG_MAP", value_name = "NAME")]
    uptime_config_map: Option<String>,
    #[command(flatten)]
    certificates: Certificates,
    #[command(flatten)]
    policy: policy::Options,
}

#[derive(Args)]
#[command(next_help_heading = "Certificates")]
struct Certificates {
    /// The Secret, in the server's own namespace, in which the guard pods share their CA and
    /// the secret path on which they believe a review
    #[arg(long, env = "HPA_GUARD_CA_SECRET", default_value = "hpa-guard-ca")]
    ca_secret: String,
    /// The Secret in which they share the path under --tls-cert-file
    #[arg(long, env = "HPA_GUARD_PATH_SECRET", default_value = "hpa-guard-path")]
    path_secret: String,
    /// The MutatingWebhookConfiguration whose path and caBundle to keep current
    #[arg(long, env = "HPA_GUARD_WEBHOOK_CONFIGURATION", default_value = "hpa-guard")]
    webhook_configuration: String,
    /// The Service that the API server calls
    #[arg(long, env = "HPA_GUARD_SERVICE", default_value = "hpa-guard")]
    service: String,
    /// How long a CA is valid; it is replaced with a third of that left
    #[arg(long, env = "HPA_GUARD_CA_LIFETIME", default_value = "365d")]
    #[arg(value_parser = at_least::<15>)]
    ca_lifetime: Duration,
    /// How long a serving certificate is valid; it is replaced with a third of that left
    #[arg(long, env = "HPA_GUARD_CERTIFICATE_LIFETIME", default_value = "7d")]
    #[arg(value_parser = at_least::<6>)]
    certificate_lifetime: Duration,
    /// Serve this PEM certificate instead, and reload it when it changes
    #[arg(long, env = "HPA_GUARD_TLS_CERT_FILE", requires = "tls_key_file", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, env = "HPA_GUARD_TLS_KEY_FILE", requires = "tls_cert_file", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// Accept only clients with a certificate from this CA
    #[arg(long, env = "HPA_GUARD_CLIENT_CA_FILE", value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
}

fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(duration >= Duration::from_secs(SECONDS), "it must be at least {SECONDS}s");
    ensure!(duration <= Duration::from_hours(24 * 365 * 100), "it must be under 100 years");
    Ok(duration)
}

impl Options {
    pub fn run(mut self, connection: &connection::Options) -> Result<()> {
        ensure!(
            self.expire_after >= self.stale_after,
            "--expire-after must not be shorter than --stale-after"
        );
        self.namespaces.sort();
        self.namespaces.dedup();

        let (stdout, _flusher) = logging::start(self.log_level)?;

        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let cluster = connection.config().await.context("cannot start")?;
            let namespace =
                connection.namespace.clone().unwrap_or_else(|| cluster.default_namespace.clone());
            let limits =
                FreshnessLimits { stale_after: self.stale_after, expire_after: self.expire_after };
            // A follow-up must know of a pause and of a mode.
            let watches = Watches {
                scaled_objects: self.watch_scaled_objects || self.policy.follows_up(),
                namespaces: self.watch_namespaces || self.policy.follows_up(),
            };
            let config = server::Config {
                cluster,
                guard: self.policy.guard(Index::new(&self.namespaces, watches, limits)),
                admission_address: (self.address, self.port).into(),
                status_address: (self.address, self.status_port).into(),
                client_ca: self.certificates.client_ca_file.take(),
                shared: self.certificates.shared(&namespace),
                certificates: self.certificates.into_source(&namespace),
                events: self.events,
                namespace_label: self.namespace_label,
                retention: self.replica_audits.then_some(self.retention),
                uptime: self.uptime_config_map,
                shutdown_delay: self.shutdown_delay,
            };
            server::run(config, stdout).await
        })
    }
}

impl Certificates {
    fn shared(&self, namespace: &str) -> tls::Shared {
        let secret = if self.tls_cert_file.is_some() { &self.path_secret } else { &self.ca_secret };
        tls::Shared {
            namespace: namespace.to_owned(),
            secret: secret.clone(),
            webhook_configuration: self.webhook_configuration.clone(),
        }
    }

    fn into_source(self, namespace: &str) -> tls::Source {
        if let (Some(certificate), Some(key)) = (self.tls_cert_file, self.tls_key_file) {
            return tls::Source::Files(tls::Files { certificate, key });
        }
        tls::Source::Managed(tls::Managed {
            dns_name: format!("{}.{namespace}.svc", self.service),
            ca_lifetime: self.ca_lifetime,
            leaf_lifetime: self.certificate_lifetime,
        })
    }
}
