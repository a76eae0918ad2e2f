//! The HPAs, or the ScaledObjects, that one watch delivers.

use std::sync::Arc;

use kube::Api;
use kube::api::{DynamicObject, ListParams};
use parking_lot::RwLock;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tracing::warn;

use super::watch::{Identity, Store, Watch};
use super::{FreshnessLimits, Health};
use crate::model::annotations::Problem;
use crate::model::ledger::NamespaceSettings;
use crate::model::{Autoscaler, AutoscalerKind, Catalog, HpaObject, ScaledObject};
use crate::text;

/// Is told of each change after the index has it.
pub trait Observer: Sync {
    /// After a gap in the watch, `old` may not have been its last state.
    fn autoscaler_changed(
        &self,
        old: Option<&Autoscaler>,
        new: Option<&Autoscaler>,
        after_gap: bool,
    );
    /// A mode has changed or a watch is back, so a freeze may now hold that did not.
    fn guarding_changed(&self);
}

/// Is shown each change before the `Observer` is told. The stored object comes with it, unless it
/// was deleted or there was a gap in the watch.
pub trait Witness: Sync {
    fn see_autoscaler(&self, change: [Option<&Autoscaler>; 2], object: Option<&RawValue>);
    fn see_namespace(&self, name: &str, change: [NamespaceSettings; 2], object: Option<&RawValue>);
}

#[derive(Debug)]
pub struct Autoscalers {
    kind: AutoscalerKind,
    pub catalog: RwLock<Catalog>,
    pub health: Health,
    /// There are signs that the kind has been installed.
    wanted: Notify,
}

pub fn read(kind: AutoscalerKind, json: &str) -> serde_json::Result<(Autoscaler, Vec<Problem>)> {
    match kind {
        AutoscalerKind::Hpa => serde_json::from_str(json).map(HpaObject::into_autoscaler),
        AutoscalerKind::ScaledObject => {
            serde_json::from_str(json).map(ScaledObject::into_autoscaler)
        }
    }
}

impl Autoscalers {
    pub fn new(kind: AutoscalerKind, limits: FreshnessLimits) -> Self {
        Self {
            kind,
            catalog: RwLock::default(),
            health: Health::new(limits),
            wanted: Notify::new(),
        }
    }

    pub async fn follow(
        &self,
        api: Api<DynamicObject>,
        (observer, witness): (&dyn Observer, &dyn Witness),
        scaled_objects: Option<&Self>,
    ) {
        let watch = Watch {
            noun: self.kind.noun(),
            api,
            selectors: ListParams::default(),
            store: Feed { target: self, observer, witness, scaled_objects },
            health: &self.health,
            may_be_absent: (self.kind == AutoscalerKind::ScaledObject).then_some(&self.wanted),
        };
        watch.run().await;
    }
}

struct Feed<'a> {
    target: &'a Autoscalers,
    observer: &'a dyn Observer,
    witness: &'a dyn Witness,
    scaled_objects: Option<&'a Autoscalers>,
}

impl Feed<'_> {
    /// One that has not changed is shared with the catalog, so a relist costs little memory.
    fn read(&self, object: &RawValue) -> Option<Arc<Autoscaler>> {
        let kind = self.target.kind;
        let (new, problems) = match read(kind, object.get()) {
            Ok(read) => read,
            Err(error) => {
                let Identity { namespace, name, .. } = Identity::of(object).unwrap_or_default();
                let error = text::clip(&text::plain(&error.to_string()), 256);
                warn!(%namespace, %name, error, "skipped an unreadable {}", kind.noun());
                return None;
            }
        };
        let old = self.target.catalog.read().get(kind, &new.namespace, &new.name).cloned();
        let is_news = old.as_ref().is_none_or(|old| old.overrides != new.overrides);
        if let Some(problem) = problems.first().filter(|_| is_news) {
            warn!(namespace = &*new.namespace, hpa = &*new.name, "{problem}");
        }
        let Some(old) = old else {
            return Some(Arc::new(new));
        };
        let new = new.succeeding(&old);
        Some(if new == *old { old } else { Arc::new(new) })
    }

    fn announce(
        &self,
        [old, new]: [Option<&Autoscaler>; 2],
        object: Option<&RawValue>,
        after_gap: bool,
    ) {
        if old == new {
            return;
        }
        self.witness.see_autoscaler([old, new], object);
        // KEDA has made an HPA, or one has gone that a ScaledObject may be replacing.
        if let Some(scaled_objects) = self.scaled_objects
            && new.is_none_or(|new| new.keda && old.is_none())
        {
            scaled_objects.wanted.notify_one();
        }
        self.observer.autoscaler_changed(old, new, after_gap);
    }
}

impl Store for Feed<'_> {
    type Listed = Catalog;

    fn add_listed(&self, listed: &mut Catalog, object: &RawValue) {
        if let Some(autoscaler) = self.read(object) {
            listed.insert(autoscaler);
        }
    }

    fn replace(&self, listed: Catalog) -> usize {
        let mut before = std::mem::replace(&mut *self.target.catalog.write(), listed);
        let catalog = self.target.catalog.read();
        for new in catalog.iter() {
            let old = before.remove(new.kind, &new.namespace, &new.name);
            self.announce([old.as_deref(), Some(new)], None, true);
        }
        before.iter().for_each(|gone| self.announce([Some(gone), None], None, true));
        catalog.len()
    }

    /// One that has become unreadable is forgotten, so that its workload fails open.
    fn apply(&self, identity: &Identity, object: Option<&RawValue>) {
        let new = object.and_then(|object| self.read(object));
        let mut catalog = self.target.catalog.write();
        let old = match &new {
            Some(new) => catalog.insert(Arc::clone(new)),
            None => catalog.remove(self.target.kind, &identity.namespace, &identity.name),
        };
        drop(catalog);
        self.announce([old.as_deref(), new.as_deref()], object, false);
    }

    fn is_empty(&self) -> bool {
        self.target.catalog.read().len() == 0
    }

    fn recover(&self) {
        self.observer.guarding_changed();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use axum::Router;
    use axum::extract::RawQuery;
    use axum::http::StatusCode;
    use axum::routing::get;
    use futures::future::select_all;
    use serde_json::{Value, json};

    use super::super::{Index, Watches};
    use super::*;
    use crate::model::WorkloadRef;

    struct Nobody;

    impl Observer for Nobody {
        fn autoscaler_changed(&self, _: Option<&Autoscaler>, _: Option<&Autoscaler>, _: bool) {}
        fn guarding_changed(&self) {}
    }

    impl Witness for Nobody {
        fn see_autoscaler(&self, _: [Option<&Autoscaler>; 2], _: Option<&RawValue>) {}
        fn see_namespace(&self, _: &str, _: [NamespaceSettings; 2], _: Option<&RawValue>) {}
    }

    fn hpa(name: &str, max: &Value) -> Value {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        json!({
            "metadata": {"namespace": "shop", "name": name, "resourceVersion": "2"},
            "spec": {"scaleTargetRef": target, "maxReplicas": max},
        })
    }

    /// A real API server validates HPAs, so only a mock can serve an unreadable one.
    async fn mock_api_server(RawQuery(query): RawQuery) -> String {
        let (good, bad) = (json!(5), json!("many"));
        if !query.unwrap_or_default().contains("watch=true") {
            let items = [hpa("broken", &bad), hpa("breaks", &good), hpa("listed", &good)];
            return json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string();
        }
        let event = |kind, object| format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
        event("MODIFIED", hpa("breaks", &bad)) + &event("ADDED", hpa("watched", &good))
    }

    async fn watch_until(index: &Index, server: Router, is_over: impl Fn() -> bool) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let client = kube::Config::new(url.parse().unwrap()).try_into().unwrap();
        tokio::spawn(axum::serve(listener, server).into_future());
        let arrival = async {
            while !is_over() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let watches = index.keep_current(&client, &Nobody, &Nobody);
        tokio::select! {
            _ = select_all(watches) => panic!("the watch ended"),
            arrived = tokio::time::timeout(Duration::from_secs(30), arrival) => arrived.unwrap(),
        }
    }

    fn knows(index: &Index, name: &str) -> bool {
        let facts = index.find(&WorkloadRef::new("shop", "apps", "Deployment", name));
        !facts.autoscalers.all().is_empty()
    }

    #[tokio::test]
    async fn an_unreadable_hpa_stops_neither_the_list_nor_the_watch() {
        let index = Index::new(&[], Watches::default(), FreshnessLimits::NEVER);
        let server = Router::new().fallback(mock_api_server);
        watch_until(&index, server, || knows(&index, "watched")).await;
        let known = ["listed", "broken", "breaks"].map(|name| knows(&index, name));
        assert_eq!(known, [true, false, false]);
    }

    #[tokio::test]
    async fn a_passing_404_forgets_no_scaled_object() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let once = async || {
            if CALLS.fetch_add(1, Ordering::Relaxed) > 0 {
                return (StatusCode::NOT_FOUND, String::new());
            }
            let items = [hpa("queue", &json!(5))];
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
            (StatusCode::OK, list.to_string())
        };
        let server = Router::new().route("/apis/keda.sh/v1alpha1/scaledobjects", get(once));
        let watches = Watches { scaled_objects: true, ..Watches::default() };
        let index = Index::new(&[], watches, FreshnessLimits::NEVER);
        let has_failed_twice = || CALLS.load(Ordering::Relaxed) > 2;
        watch_until(&index, server.fallback(mock_api_server), has_failed_twice).await;
        assert!(knows(&index, "queue"));
    }
}
