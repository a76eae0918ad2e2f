//! The autoscalers and namespace modes of the cluster, kept current by watches.

mod autoscalers;
mod health;
mod namespaces;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::Client;
use kube::discovery::ApiResource;

use self::autoscalers::Autoscalers;
pub use self::autoscalers::{Observer, Witness, read};
pub use self::health::FreshnessLimits;
use self::health::Health;
use self::namespaces::NamespaceModes;
use crate::api;
use crate::model::{Autoscaler, AutoscalerKind, WorkloadRef};
use crate::policy::{Facts, Freshness};

/// What is watched beside HPAs. Each takes rights of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watches {
    pub scaled_objects: bool,
    pub namespaces: bool,
}

/// The whole cluster, or one namespace.
#[derive(Debug)]
struct Shard {
    namespace: Option<String>,
    hpas: Autoscalers,
    scaled_objects: Option<Autoscalers>,
    modes: Option<NamespaceModes>,
}

#[derive(Debug)]
pub struct Index {
    pub watches: Watches,
    shards: Vec<Shard>,
}

impl Shard {
    fn healths(&self) -> impl Iterator<Item = &Health> {
        let scaled_objects = self.scaled_objects.iter().map(|source| &source.health);
        scaled_objects
            .chain(self.modes.iter().map(|modes| &modes.health))
            .chain([&self.hpas.health])
    }

    fn autoscalers(&self) -> impl Iterator<Item = &Autoscalers> {
        self.scaled_objects.iter().filter(|it| !it.health.has_expired()).chain([&self.hpas])
    }

    /// What it has no current list of, and cannot guard anything without.
    fn unlisted(&self) -> Option<&'static str> {
        let lacks_modes = self.modes.as_ref().is_some_and(|modes| modes.health.has_expired());
        self.hpas.health.has_expired().then_some("HPAs").or(lacks_modes.then_some("namespaces"))
    }
}

impl Index {
    /// With no namespaces, the index covers the cluster.
    pub fn new(namespaces: &[String], watches: Watches, limits: FreshnessLimits) -> Self {
        let shard = |namespace| Shard {
            namespace,
            hpas: Autoscalers::new(AutoscalerKind::Hpa, limits),
            scaled_objects: watches
                .scaled_objects
                .then(|| Autoscalers::new(AutoscalerKind::ScaledObject, limits)),
            modes: watches.namespaces.then(|| NamespaceModes::new(limits)),
        };
        let mut shards: Vec<_> = namespaces.iter().cloned().map(Some).map(shard).collect();
        if shards.is_empty() {
            shards.push(shard(None));
        }
        Self { watches, shards }
    }

    /// An index of autoscalers that came from files, which never goes stale.
    pub fn fixed(autoscalers: impl IntoIterator<Item = Autoscaler>) -> Self {
        let index = Self::new(&[], Watches::default(), FreshnessLimits::NEVER);
        let only = &index.shards[0].hpas;
        *only.catalog.write() = autoscalers.into_iter().map(Arc::new).collect();
        only.health.confirm();
        index
    }

    /// The watches that keep it current. None ends.
    pub fn keep_current<'a>(
        &'a self,
        client: &Client,
        observer: &'a dyn Observer,
        witness: &'a dyn Witness,
    ) -> Vec<BoxFuture<'a, ()>> {
        let (mut watches, listeners) = (Vec::new(), (observer, witness));
        for shard in &self.shards {
            let namespace = shard.namespace.as_deref();
            let hpas = ApiResource::erase::<HorizontalPodAutoscaler>(&());
            let hpas = api::dynamic(client, &hpas, namespace);
            let keda = shard.scaled_objects.as_ref();
            watches.push(shard.hpas.follow(hpas, listeners, keda).boxed());
            if let Some(scaled_objects) = keda {
                let api = api::scaled_objects(client, namespace);
                watches.push(scaled_objects.follow(api, listeners, None).boxed());
            }
            if let Some(modes) = &shard.modes {
                watches.push(modes.follow(client.clone(), namespace, listeners).boxed());
            }
        }
        watches
    }

    fn shard_of(&self, namespace: &str) -> Option<&Shard> {
        let covers =
            |shard: &&Shard| shard.namespace.as_deref().is_none_or(|only| only == namespace);
        self.shards.iter().find(covers)
    }

    pub fn find(&self, workload: &WorkloadRef) -> Facts {
        let Some(shard) = self.shard_of(&workload.namespace) else {
            return Facts { freshness: Freshness::Expired, ..Facts::default() };
        };
        let mut found = Vec::new();
        for source in shard.autoscalers() {
            found.extend(source.catalog.read().targeting(workload).cloned());
        }
        // A mode or a pause that cannot be read may be the one that switches the guard off.
        let has_keda = found.iter().any(|one| one.keda);
        let keda = shard.scaled_objects.as_ref().filter(|_| has_keda);
        let is_unread =
            shard.unlisted().is_some() || keda.is_some_and(|keda| keda.health.has_expired());
        Facts {
            autoscalers: found.into_iter().collect(),
            namespace_mode: shard.modes.as_ref().and_then(|modes| modes.of(&workload.namespace)),
            freshness: if is_unread { Freshness::Expired } else { shard.hpas.health.freshness() },
            sees_scaled_objects: self.watches.scaled_objects,
            ..Facts::default()
        }
    }

    /// Every watch is healthy, as it must be before the guard writes anything.
    pub fn is_healthy(&self, namespace: &str) -> bool {
        self.shard_of(namespace).is_some_and(|shard| shard.healths().all(Health::is_healthy))
    }

    /// The autoscalers that carry a freeze, even one that has run out.
    pub fn with_freeze(&self) -> Vec<Arc<Autoscaler>> {
        let mut found = Vec::new();
        for source in self.shards.iter().flat_map(Shard::autoscalers) {
            let catalog = source.catalog.read();
            found.extend(catalog.iter().filter(|one| one.overrides.freeze.is_some()).cloned());
        }
        found
    }

    pub fn frozen_workloads(&self, now: Timestamp) -> usize {
        let asked: HashSet<_> = self.with_freeze().iter().map(|one| one.workload()).collect();
        asked
            .iter()
            .filter(|workload| self.find(workload).autoscalers.freeze(now).is_some())
            .count()
    }

    /// What keeps it from being ready. One namespace that cannot be listed, a deleted one say,
    /// must not unguard the others.
    pub fn unlisted(&self) -> Option<&'static str> {
        let is_tried = self.shards.iter().flat_map(Shard::healths).all(Health::has_been_tried);
        let mut lacks = self.shards.iter().map(Shard::unlisted);
        if is_tried {
            lacks.min().flatten()
        } else {
            lacks.find_map(|it| it).or(Some("ScaledObjects"))
        }
    }

    /// The longest that any watch has gone without either succeeding or failing.
    pub fn silence(&self) -> Duration {
        self.shards.iter().flat_map(Shard::healths).map(Health::silence).max().unwrap_or_default()
    }

    pub fn age(&self) -> Duration {
        self.shards.iter().flat_map(Shard::healths).map(Health::age).max().unwrap_or_default()
    }

    pub fn hpa_count(&self) -> usize {
        self.shards.iter().map(|shard| shard.hpas.catalog.read().len()).sum()
    }

    /// One `None` for the whole cluster.
    pub fn namespaces(&self) -> impl Iterator<Item = Option<&str>> {
        self.shards.iter().map(|shard| shard.namespace.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readiness_waits_for_every_first_list_but_not_for_a_failing_one() {
        let watches = Watches { scaled_objects: false, namespaces: true };
        let index = Index::new(&["shop".into(), "gone".into()], watches, FreshnessLimits::NEVER);
        index.shards[1].healths().for_each(Health::note_failure);
        assert_eq!(index.unlisted(), Some("HPAs"));
        index.shards[0].hpas.health.confirm();
        assert!(index.unlisted() == Some("namespaces") && !index.is_healthy("shop"));
        index.shards[0].healths().for_each(Health::confirm);
        assert!(
            index.unlisted().is_none() && index.is_healthy("shop") && !index.is_healthy("gone")
        );
        index.shards[0].hpas.health.note_failure();
        assert!(index.unlisted().is_none() && !index.is_healthy("shop"));
    }
}
