//! The admission route, and the routes for probes and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use jiff::Timestamp;
use tracing::{debug, field, instrument, warn};

use super::body::{Budget, Rejection};
use super::strangers;
use crate::admission::Guard;
use crate::audit::Recorder;
use crate::follow_up::FollowUps;
use crate::model::{Action, Record};
use crate::policy::Reason;
use crate::telemetry::metrics::Metrics;
use crate::tls::Tls;

/// Every step of the watch has a shorter timeout, so this long a silence is a hang.
const MAX_WATCH_SILENCE: Duration = Duration::from_mins(5);

pub struct App {
    pub guard: Arc<Guard>,
    pub recorder: Arc<Recorder>,
    pub follow_ups: FollowUps,
    pub metrics: Metrics,
    pub tls: Arc<Tls>,
    pub budget: Budget,
    pub strangers_budget: Budget,
    pub terminating: AtomicBool,
}

pub fn admission(app: &Arc<App>) -> Router {
    // A series that exists from the start lets an alert see its first increase.
    for cause in Rejection::CAUSES {
        app.metrics.rejected.with_label_values(&[cause]);
    }
    let (held, usual) = (Action::Held.as_str(), Reason::HpaOwnsCount.as_str());
    app.metrics.decisions.series(held, usual, app.guard.settings.mode, "");
    Router::new().fallback(post(review)).with_state(Arc::clone(app))
}

pub fn status(app: &Arc<App>) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(Arc::clone(app))
}

async fn review(State(app): State<Arc<App>>, uri: Uri, body: Body) -> Response {
    let answered = if app.tls.paths.believes(uri.path(), Instant::now()) {
        app.hear_api_server(body).await
    } else {
        app.hear_stranger(body).await
    };
    let mut response = match answered {
        Ok(review) => {
            ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], review).into_response()
        }
        Err(rejection) => {
            let (status, _, message) = rejection.describe();
            // The API server repeats a call only if it is told when, and only within its timeout.
            let retry = matches!(rejection, Rejection::Overloaded).then_some([(RETRY_AFTER, "0")]);
            (status, retry, format!("{message}\n")).into_response()
        }
    };
    // A Service forgets a pod only for new connections, so the old ones are sent away.
    if app.terminating.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl App {
    #[instrument(name = "review", skip_all, fields(uid = field::Empty))]
    async fn hear_api_server(&self, body: Body) -> Result<Vec<u8>, Rejection> {
        let started = Instant::now();
        let answer = |body: &[u8]| self.answer(body).map_err(|error| Rejection::malformed(&error));
        let answered = self.budget.read(body).await.and_then(|body| answer(&body.bytes));
        match &answered {
            Ok(_) => self.metrics.latency.observe(started.elapsed().as_secs_f64()),
            Err(rejection) => {
                let (_, cause, message) = rejection.describe();
                self.metrics.rejected.with_label_values(&[cause]).inc();
                debug!(cause, error = message, "rejected a request");
            }
        }
        answered
    }

    async fn hear_stranger(&self, body: Body) -> Result<Vec<u8>, Rejection> {
        self.metrics.ignored.inc();
        let body = self.strangers_budget.read(body).await?;
        strangers::allow(&body.bytes).map_err(|error| Rejection::malformed(&error))
    }

    fn answer(&self, body: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut answer = self.guard.answer(body, Timestamp::now())?;
        if let Some(error) = &answer.fault {
            let uid = crate::text::clip(&answer.uid, 64);
            warn!(
                uid = &*crate::text::plain(&uid),
                error, "allowed a review that could not be understood"
            );
        }
        debug!(reason = answer.reason.as_str(), dry_run = answer.dry_run, "answered");
        if answer.dry_run {
            return Ok(answer.to_wire(None)?);
        }
        if let Some(hint) = answer.hint.take() {
            self.follow_ups.take_hint(hint);
        }
        let decisions = &self.metrics.decisions;
        if answer.all_records().next().is_none() {
            decisions.series("none", answer.reason.as_str(), answer.mode, "").inc();
        }
        for Record { action, reason, mode, namespace, .. } in answer.all_records() {
            decisions.series(action.as_str(), reason, *mode, namespace).inc();
        }
        // The API server's audit log has room for one, and the first matters most.
        let mut line = None;
        for record in std::mem::take(&mut answer.records) {
            line = line.or(Some(self.recorder.record(record)?));
        }
        for claim in std::mem::take(&mut answer.claims) {
            line = line.or(Some(self.recorder.claim(claim)?));
        }
        Ok(answer.to_wire(line.as_deref())?)
    }

    pub(super) fn why_not_ready(&self) -> Option<String> {
        if self.terminating.load(Ordering::Relaxed) {
            Some("shutting down".into())
        } else if let Some(kind) = self.guard.index.unlisted() {
            Some(format!("no current list of {kind}"))
        } else if self.tls.paths.is_empty() {
            Some("the secret path is not in the webhook configuration yet".into())
        } else if self.tls.expiry().is_none_or(|expiry| expiry.serving <= Timestamp::now()) {
            Some("no valid serving certificate".into())
        } else {
            None
        }
    }
}

fn probe(fault: Option<String>) -> (StatusCode, String) {
    let status = if fault.is_some() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, fault.unwrap_or_else(|| "ok".into()) + "\n")
}

async fn readiness(State(app): State<Arc<App>>) -> impl IntoResponse {
    probe(app.why_not_ready())
}

/// A watch that fails is not a reason to restart; one that has stopped trying is.
async fn health(State(app): State<Arc<App>>) -> impl IntoResponse {
    probe((app.guard.index.silence() > MAX_WATCH_SILENCE).then(|| "the HPA watch hangs".into()))
}

async fn metrics(State(app): State<Arc<App>>) -> Response {
    let (metrics, index) = (&app.metrics, &app.guard.index);
    metrics.index_size.set(index.hpa_count().try_into().unwrap_or(i64::MAX));
    metrics.frozen.set(index.frozen_workloads(Timestamp::now()).try_into().unwrap_or(i64::MAX));
    metrics.index_age.set(index.age().as_secs_f64());
    metrics.ready.set(app.why_not_ready().is_none().into());
    if let Some(expiry) = app.tls.expiry() {
        metrics.certificate_expiry.with_label_values(&["serving"]).set(expiry.serving.as_second());
        if let Some(authority) = expiry.authority {
            metrics.certificate_expiry.with_label_values(&["ca"]).set(authority.as_second());
        }
    }
    match metrics.render() {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
