//! Keeps this guard pod's part of the `Uptime` that the pods share.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Recorder, pod_name};
use crate::api;
use crate::model::Mode;
use crate::model::uptime::{KEY, RENEW_EVERY, Span, Uptime};

const TICK: Duration = Duration::from_millis(250);
/// News, such as a drop, is stored at this pace, and a failed write is tried again at it.
const PACE: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// Those that wait through an outage of the API server.
const MAX_UNSTORED_SPANS: usize = 16;

pub struct UptimeKeeper {
    api: Api<ConfigMap>,
    name: String,
    mode: Mode,
    retention: SignedDuration,
    /// Those that are not stored as they are now, and the latest in any case.
    own: Mutex<Vec<Span>>,
}

impl UptimeKeeper {
    pub fn new(api: Api<ConfigMap>, name: String, mode: Mode, retention: Duration) -> Self {
        let retention = retention.try_into().unwrap_or(SignedDuration::MAX);
        Self { api, name, mode, retention, own: Mutex::default() }
    }

    /// For as long as it is polled.
    pub async fn keep(&self, recorder: &Recorder, is_answering: impl Fn() -> bool) {
        let (mut has_news, mut last_fault) = (false, None);
        let mut last_try: Option<Instant> = None;
        loop {
            has_news |= self.observe(is_answering(), Timestamp::now());
            has_news |= self.take_drops(recorder);
            let is_open = self.own.lock().last().is_some_and(|span| !span.ended);
            let has_rested = |pause| last_try.is_none_or(|then| then.elapsed() >= pause);
            if (has_news && has_rested(PACE)) || (is_open && has_rested(RENEW_EVERY.unsigned_abs()))
            {
                let fault = self.store().await.err().map(|error| api::describe(&error));
                if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                    warn!(error, "could not store the guard's uptime; retrying");
                }
                (has_news, last_try, last_fault) = (fault.is_some(), Some(Instant::now()), fault);
            }
            sleep(TICK).await;
        }
    }

    /// Says that this pod has stored or counted every record that it had.
    pub async fn end(&self, recorder: &Recorder) {
        self.observe(false, Timestamp::now());
        self.take_drops(recorder);
        // An uninstall has taken the ConfigMap, or the right to it.
        if let Err(error) = self.store().await
            && !matches!(api::status_code(&error), Some(401 | 403 | 404))
        {
            warn!(error = api::describe(&error), "could not store the guard's uptime");
        }
    }

    /// Returns whether a span has begun or ended.
    fn observe(&self, is_answering: bool, now: Timestamp) -> bool {
        let mut own = self.own.lock();
        let open = own.last_mut().filter(|span| !span.ended);
        let is_news = open.is_some() != is_answering;
        match open {
            Some(span) if is_answering => span.until = now,
            Some(span) => span.ended = true,
            None if is_answering => {
                let (pod, mode) = (pod_name(), self.mode.as_str().to_owned());
                own.push(Span { pod, from: now, until: now, mode, ..Span::default() });
                let surplus = own.len().saturating_sub(MAX_UNSTORED_SPANS);
                own.drain(..surplus);
            }
            None => {}
        }
        is_news
    }

    /// Returns whether there were any.
    fn take_drops(&self, recorder: &Recorder) -> bool {
        let mut own = self.own.lock();
        let Some(span) = own.last_mut() else { return false };
        let drops = recorder.take_ledger_drops().0;
        for (namespace, &dropped) in &drops {
            span.dropped.add(namespace, dropped);
        }
        !drops.is_empty()
    }

    async fn store(&self) -> Result<()> {
        let own = self.own.lock().clone();
        if own.is_empty() {
            return Ok(());
        }
        let write = async {
            loop {
                match self.write(&own).await {
                    // Another guard pod wrote first.
                    Err(error) if api::status_code(&error) == Some(409) => {}
                    written => return written,
                }
            }
        };
        timeout(WRITE_TIMEOUT, write).await.context("the API server did not answer")??;
        self.own.lock().drain(..own.len() - 1);
        Ok(())
    }

    async fn write(&self, own: &[Span]) -> Result<()> {
        let mut map = self.api.get(&self.name).await?;
        let stored = map.data.get_or_insert_default().entry(KEY.to_owned()).or_default();
        // With what someone has spoilt goes the claim to know those times.
        let mut uptime: Uptime = serde_json::from_str(stored).unwrap_or_default();
        uptime.retention = self.retention;
        uptime.update(own, Timestamp::now());
        *stored = serde_json::to_string(&uptime)?;
        self.api.replace(&self.name, &PostParams::default(), &map).await?;
        Ok(())
    }
}
