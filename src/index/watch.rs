//! Lists a collection and follows its changes, for as long as it is polled.
//!
//! kube's own watcher hides bookmarks and reconnects, and those are the only
//! evidence that tells a quiet cluster from a dead connection.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::Api;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Health;
use crate::api;
use crate::model::Name;
use crate::policy::Freshness;

/// A watch that the API server ends on time was healthy all along, so watches are kept short.
const LONGEST_WATCH: Duration = Duration::from_secs(15);
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// How far a watch may overrun before its connection counts as dead.
const OVERRUN: Duration = Duration::from_secs(3);
const LIST_TIMEOUT: Duration = Duration::from_mins(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
/// Low enough that protection is back within seconds of the API server.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// A flapping connection must not bring a list of every HPA each time.
const BETWEEN_CHECKS: Duration = Duration::from_secs(30);
const FIRST_REMINDER: Duration = Duration::from_mins(1);
const LONGEST_REMINDER: Duration = Duration::from_hours(1);
const NOT_FOUND: u16 = 404;
const GONE: u16 = 410;

/// What a watch keeps current.
pub trait Store {
    /// The objects of a list that is still arriving.
    type Listed: Default;

    fn add_listed(&self, listed: &mut Self::Listed, object: &RawValue);
    /// Returns how many there are now.
    fn replace(&self, listed: Self::Listed) -> usize;
    /// With no object, it was deleted.
    fn apply(&self, identity: &Identity, object: Option<&RawValue>);
    fn is_empty(&self) -> bool;
    /// The watch works again, and whatever happened meanwhile went unguarded.
    fn recover(&self) {}
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub namespace: Name,
    pub name: Name,
    resource_version: String,
}

impl Identity {
    pub fn of(object: &RawValue) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str(object.get()).map(|object: Object| object.metadata)
    }
}

pub struct Watch<'a, S> {
    /// As the log names one of the objects.
    pub noun: &'static str,
    pub api: Api<DynamicObject>,
    pub selectors: ListParams,
    pub store: S,
    pub health: &'a Health,
    /// Present if the kind may not be installed; says when it is worth looking again at once.
    pub may_be_absent: Option<&'a Notify>,
}

/// Failures in a row.
struct Outage {
    backoff: Duration,
    remind_at: Instant,
    reminder: Duration,
}

impl Outage {
    fn new(now: Instant) -> Self {
        Self { backoff: FIRST_BACKOFF / 2, remind_at: now, reminder: FIRST_REMINDER }
    }

    fn next_wait(&mut self) -> Duration {
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        self.backoff
    }
}

impl<S: Store> Watch<'_, S> {
    pub async fn run(self) {
        let (noun, namespace) = (self.noun, self.api.namespace());
        let usual_length =
            (self.health.limits.stale_after / 4).clamp(SHORTEST_WATCH, LONGEST_WATCH);
        // Where to resume; absent until a list has succeeded.
        let mut version: Option<String> = None;
        let mut outage: Option<Outage> = None;
        // etcd may have been restored during an outage, and a watch from a version that no longer
        // exists is accepted and shows nothing. Only a list tells.
        let (mut is_in_doubt, mut check_at) = (false, Instant::now());

        loop {
            if is_in_doubt && outage.is_none() && Instant::now() >= check_at {
                (version, check_at) = (None, Instant::now() + BETWEEN_CHECKS);
            }
            // After a failure, a short watch shows soonest that all is well again.
            let length = if outage.is_some() { SHORTEST_WATCH } else { usual_length };
            let step = match &mut version {
                Some(version) => self.follow(version, length).await,
                None => {
                    self.list().await.map(|listed| (version, is_in_doubt) = (Some(listed), false))
                }
            };
            let Err(error) = step else {
                if outage.take().is_some() {
                    info!(namespace, "the {noun} watch is healthy again");
                    self.store.recover();
                }
                continue;
            };
            let code = api::status_code(&error);
            if matches!(code, Some(GONE | NOT_FOUND)) {
                version = None;
            }
            // A kind that is removed loses its objects first, and an API server that has just
            // started says 404 too.
            let is_absent = code == Some(NOT_FOUND)
                && (self.store.is_empty() || self.health.freshness() != Freshness::Fresh);
            if let Some(wanted) = self.may_be_absent.filter(|_| is_absent) {
                outage = None;
                self.wait_until_served(wanted, usual_length).await;
                continue;
            }
            is_in_doubt = true;
            let wait = self.note_failure(&mut outage, &error);
            sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Returns how long to wait.
    fn note_failure(&self, outage: &mut Option<Outage>, error: &anyhow::Error) -> Duration {
        self.health.note_failure();
        let now = Instant::now();
        let outage = outage.get_or_insert(Outage::new(now));
        if now >= outage.remind_at {
            warn!(
                namespace = self.api.namespace(),
                error = api::describe(error),
                index_age_seconds = self.health.age().as_secs(),
                index = ?self.health.freshness(),
                "the {} watch failed; retrying",
                self.noun
            );
            outage.remind_at = now + outage.reminder;
            outage.reminder = (outage.reminder * 2).min(LONGEST_REMINDER);
        }
        outage.next_wait()
    }

    /// There being no such kind is an answer too, and it is asked for as often as a watch is.
    async fn wait_until_served(&self, wanted: &Notify, period: Duration) {
        self.store.replace(S::Listed::default());
        loop {
            self.health.confirm();
            let _ = timeout(period, wanted.notified()).await;
            // From a version long past, so that no object is sent.
            let opened = self.follow(&mut "1".to_owned(), SHORTEST_WATCH).await;
            if opened.err().as_ref().and_then(api::status_code) != Some(NOT_FOUND) {
                return;
            }
        }
    }

    async fn list(&self) -> Result<String> {
        let mut listed = S::Listed::default();
        let take = |object: &RawValue| {
            self.store.add_listed(&mut listed, object);
            Ok(())
        };
        let list = api::for_each(&self.api, self.selectors.clone(), take);
        let version = timeout(LIST_TIMEOUT, list).await.context("the list did not end")??;
        let count = self.store.replace(listed);
        self.health.confirm();
        info!(namespace = self.api.namespace(), count, "listed the {}s", self.noun);
        Ok(version)
    }

    async fn follow(&self, version: &mut String, length: Duration) -> Result<()> {
        let params = WatchParams {
            label_selector: self.selectors.label_selector.clone(),
            field_selector: self.selectors.field_selector.clone(),
            ..WatchParams::default().timeout(length.as_secs().try_into()?)
        };
        let request = Request::new(self.api.resource_url()).watch(&params, version)?;
        let (client, opened) = (self.api.clone().into_client(), Instant::now());
        let follow = async {
            let mut events = pin!(client.request_events::<Box<RawValue>>(request).await?);
            while let Some(event) = events.next().await {
                *version = self.take(event?)?;
                self.health.confirm();
            }
            anyhow::Ok(())
        };
        timeout(length + OVERRUN, follow).await.context("the watch went silent")??;
        anyhow::ensure!(opened.elapsed() >= length / 2, "the watch ended early");
        self.health.confirm();
        Ok(())
    }

    /// Returns the version to resume from.
    fn take(&self, event: WatchEvent<Box<RawValue>>) -> Result<String> {
        let (object, exists) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
            WatchEvent::Bookmark(bookmark) => return Ok(bookmark.metadata.resource_version),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        let identity = Identity::of(&object)?;
        self.store.apply(&identity, exists.then_some(&*object));
        Ok(identity.resource_version)
    }
}

#[cfg(test)]
mod tests {
    use super::{Instant, Outage};

    #[test]
    fn however_long_an_outage_is_the_next_try_comes_within_two_seconds() {
        let mut outage = Outage::new(Instant::now());
        let waits: Vec<_> = (0..100).map(|_| outage.next_wait().as_millis()).collect();
        assert_eq!(waits[..4], [200, 400, 800, 1600]);
        assert_eq!(waits[4..], [2000; 96]);
    }
}
