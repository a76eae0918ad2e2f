//! The settings that namespaces have in their labels.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::Client;
use kube::api::ListParams;
use kube::discovery::ApiResource;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::warn;

use super::watch::{Identity, Store, Watch};
use super::{FreshnessLimits, Health, Observer, Witness};
use crate::api;
use crate::model::ledger::NamespaceSettings;
use crate::model::{Mode, Name, NamespaceObject};

#[derive(Debug)]
pub struct NamespaceModes {
    /// Only of those that have any.
    settings: RwLock<HashMap<Name, NamespaceSettings>>,
    pub health: Health,
}

impl NamespaceModes {
    pub fn new(limits: FreshnessLimits) -> Self {
        Self { settings: RwLock::default(), health: Health::new(limits) }
    }

    pub fn of(&self, namespace: &str) -> Option<Mode> {
        self.settings.read().get(namespace)?.mode
    }

    pub async fn follow(
        &self,
        client: Client,
        only: Option<&str>,
        (observer, witness): (&dyn Observer, &dyn Witness),
    ) {
        // RBAC can limit a watch to one name if the watch selects that name.
        let field_selector = only.map(|name| format!("metadata.name={name}"));
        let watch = Watch {
            noun: "namespace",
            api: api::dynamic(&client, &ApiResource::erase::<Namespace>(&()), None),
            // No label selector can ask for either of two labels.
            selectors: ListParams { field_selector, ..ListParams::default() },
            store: Feed { target: self, observer, witness },
            health: &self.health,
            may_be_absent: None,
        };
        watch.run().await;
    }
}

struct Feed<'a> {
    target: &'a NamespaceModes,
    observer: &'a dyn Observer,
    witness: &'a dyn Witness,
}

fn read(object: &RawValue) -> Option<(Name, NamespaceSettings)> {
    let namespace = NamespaceObject::deserialize(object).ok()?;
    if let Err(problem) = namespace.mode() {
        warn!(namespace = namespace.name(), "{problem}");
    }
    let settings = NamespaceSettings::of(&namespace);
    (settings != NamespaceSettings::default()).then(|| (namespace.name().into(), settings))
}

impl Feed<'_> {
    /// Returns whether anything has changed.
    fn announce(
        &self,
        name: &str,
        change: [Option<NamespaceSettings>; 2],
        object: Option<&RawValue>,
    ) -> bool {
        let is_news = change[0] != change[1];
        if is_news {
            self.witness.see_namespace(name, change.map(Option::unwrap_or_default), object);
        }
        is_news
    }
}

impl Store for Feed<'_> {
    type Listed = HashMap<Name, NamespaceSettings>;

    fn add_listed(&self, listed: &mut Self::Listed, object: &RawValue) {
        listed.extend(read(object));
    }

    fn replace(&self, listed: Self::Listed) -> usize {
        let mut before = std::mem::replace(&mut *self.target.settings.write(), listed.clone());
        for (name, &new) in &listed {
            self.announce(name, [before.remove(name), Some(new)], None);
        }
        for (name, old) in before {
            self.announce(&name, [Some(old), None], None);
        }
        self.observer.guarding_changed();
        listed.len()
    }

    fn is_empty(&self) -> bool {
        self.target.settings.read().is_empty()
    }

    fn apply(&self, identity: &Identity, object: Option<&RawValue>) {
        let new = object.and_then(read);
        let mut settings = self.target.settings.write();
        let change = [settings.remove(&identity.name), new.as_ref().map(|&(_, new)| new)];
        settings.extend(new);
        drop(settings);
        if self.announce(&identity.name, change, object) {
            self.observer.guarding_changed();
        }
    }
}
