//! Starts the parts of the server, and stops them in the order that loses nothing.

mod body;
mod listener;
mod routes;
mod strangers;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use tracing_appender::non_blocking::NonBlocking;

use self::body::Budget;
use self::listener::Listener;
use self::routes::App;
use crate::admission::Guard;
use crate::audit::{self, Recorder, UptimeKeeper};
use crate::follow_up::FollowUps;
use crate::telemetry::metrics::Metrics;
use crate::tls::{self, Tls};

/// An API server opens one for each write in flight, by default up to 200.
const MAX_ADMISSION_CONNECTIONS: usize = 512;
const MAX_STATUS_CONNECTIONS: usize = 64;

pub struct Config {
    pub cluster: kube::Config,
    pub guard: Guard,
    pub admission_address: SocketAddr,
    pub status_address: SocketAddr,
    pub certificates: tls::Source,
    pub shared: tls::Shared,
    pub client_ca: Option<std::path::PathBuf>,
    pub events: bool,
    pub namespace_label: bool,
    /// Absent where no ReplicaAudit is to be written.
    pub retention: Option<Duration>,
    /// The ConfigMap, beside the shared Secret, in which the guard pods keep their uptime.
    pub uptime: Option<String>,
    pub shutdown_delay: Duration,
}

pub async fn run(config: Config, stdout: NonBlocking) -> Result<()> {
    let asked_to_stop = stop_signal()?;
    let tls = Arc::new(Tls::new(config.client_ca)?);
    if let tls::Source::Files(files) = &config.certificates {
        files.load(&tls).context("--tls-cert-file and --tls-key-file")?;
    }
    let admission_socket = bind(config.admission_address, "--port").await?;
    let status_sockets = bind_status(config.status_address).await?;

    let mut cluster = config.cluster;
    // Each caller here retries at its own pace, and must hear of a failure to do so.
    cluster.default_retry = false;
    // Its watches last minutes; every other call has a timeout of its own.
    cluster.read_timeout = Some(Duration::from_mins(5));
    let client = kube::Client::try_from(cluster)?;

    let metrics = Metrics::with(config.namespace_label)?;
    let guard = Arc::new(config.guard);
    let readable = guard.guarded_kinds().filter(|_| guard.settings.follow_up.is_some());
    let (events, readable) = (config.events, readable.cloned().collect());
    let recorder = Arc::new(Recorder::new(
        &client,
        stdout,
        &metrics,
        events,
        config.retention,
        readable,
        guard.contact.clone(),
    ));
    let follow_ups = FollowUps::new(
        &client,
        Arc::clone(&guard),
        Arc::clone(&recorder),
        metrics.follow_ups.clone(),
        config.retention.is_some(),
    );
    let app = Arc::new(App {
        guard,
        follow_ups,
        recorder,
        metrics,
        tls: Arc::clone(&tls),
        budget: Budget::for_api_server(),
        strangers_budget: Budget::for_strangers(),
        terminating: AtomicBool::new(false),
    });

    let stop = CancellationToken::new();
    let admission = Listener {
        socket: admission_socket,
        tls: Some(Arc::clone(&tls)),
        router: routes::admission(&app),
        max_connections: MAX_ADMISSION_CONNECTIONS,
    };
    let mut admission = tokio::spawn(admission.serve(stop.clone()));

    // None of these ends by itself.
    let mut chores = JoinSet::new();
    for socket in status_sockets {
        let router = routes::status(&app);
        let status =
            Listener { socket, tls: None, router, max_connections: MAX_STATUS_CONNECTIONS };
        chores.spawn(status.serve(CancellationToken::new()));
    }
    chores.spawn(Arc::clone(&tls).follow_client_ca());
    let uptime = config.uptime.zip(config.retention).map(|(name, retention)| {
        let api = kube::Api::namespaced(client.clone(), &config.shared.namespace);
        let keeper = Arc::new(UptimeKeeper::new(api, name, app.guard.settings.mode, retention));
        (chores.spawn(Arc::clone(&app).keep_uptime(Arc::clone(&keeper))), keeper)
    });
    let certificates =
        chores.spawn(config.certificates.keep_current(config.shared, client.clone(), tls));
    chores.spawn(Arc::clone(&app).tend(client.clone()));
    if let Some(retention) = config.retention {
        for namespace in app.guard.index.namespaces() {
            chores.spawn(audit::prune_forever(
                client.clone(),
                namespace.map(String::from),
                retention,
            ));
        }
        let app = Arc::clone(&app);
        tokio::spawn(async move { app.follow_ups.recover(&client).await });
    }
    let (address, mode) = (config.admission_address, app.guard.settings.mode.as_str());
    info!(version = env!("CARGO_PKG_VERSION"), %address, mode, "serving");

    tokio::select! {
        () = asked_to_stop => {}
        ended = chores.join_next() => bail!("a background task ended: {ended:?}"),
        ended = &mut admission => bail!("the admission listener ended: {ended:?}"),
    }

    info!("shutting down; answering until the Service has forgotten this pod");
    // The span stays open until the records are stored, so that a kill before that shows.
    let uptime = uptime.inspect(|(task, _)| task.abort());
    app.recorder.prepare_to_stop();
    app.terminating.store(true, Ordering::Relaxed);
    // An uninstall is about to delete the Secret, which must not be healed.
    certificates.abort();
    tokio::time::sleep(config.shutdown_delay).await;
    stop.cancel();
    admission.await?;
    app.recorder.flush().await;
    if let Some((_, keeper)) = uptime {
        keeper.end(&app.recorder).await;
    }
    info!("stopped");
    Ok(())
}

impl App {
    /// Keeps the index current, and reports what no review announces.
    async fn tend(self: Arc<Self>, client: kube::Client) {
        let watches = self.guard.index.keep_current(&client, &self.follow_ups, &*self.recorder);
        tokio::select! {
            _ = futures::future::select_all(watches) => {}
            () = self.follow_ups.keep_freezes(&self.tls.webhook_changed) => {}
            () = self.recorder.tend(|namespace| self.guard.index.is_healthy(namespace)) => {}
        }
    }

    async fn keep_uptime(self: Arc<Self>, keeper: Arc<UptimeKeeper>) {
        let is_answering = || self.why_not_ready().is_none() && self.tls.is_registered();
        keeper.keep(&self.recorder, is_answering).await;
    }
}

/// Listens from the call on, so that a signal during start-up is not lost.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (--address, {flag})"))
}

/// Also on loopback, which is where `kubectl port-forward` connects.
async fn bind_status(address: SocketAddr) -> Result<Vec<TcpListener>> {
    let mut sockets = vec![bind(address, "--status-port").await?];
    if !address.ip().is_unspecified() && !address.ip().is_loopback() {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, address.port())).await {
            Ok(socket) => sockets.push(socket),
            // With `hostNetwork` it may be another program's, which is no reason not to guard.
            Err(error) => warn!(%error, "kubectl port-forward will not reach the status port"),
        }
    }
    Ok(sockets)
}
