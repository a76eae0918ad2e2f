//! The modes that namespaces choose by their label.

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
use super::{FreshnessLimits, Health, Observer};
use crate::api;
use crate::model::annotations::MODE;
use crate::model::{Mode, Name, NamespaceObject};

#[derive(Debug)]
pub struct NamespaceModes {
    modes: RwLock<HashMap<Name, Mode>>,
    pub health: Health,
}

impl NamespaceModes {
    pub fn new(limits: FreshnessLimits) -> Self {
        Self { modes: RwLock::default(), health: Health::new(limits) }
    }

    pub fn of(&self, namespace: &str) -> Option<Mode> {
        self.modes.read().get(namespace).copied()
    }

    pub async fn follow(&self, client: Client, only: Option<&str>, observer: &dyn Observer) {
        // RBAC can limit a watch to one name if the watch selects that name.
        let field_selector = only.map(|name| format!("metadata.name={name}"));
        let watch = Watch {
            noun: "namespace",
            api: api::dynamic(&client, &ApiResource::erase::<Namespace>(&()), None),
            selectors: ListParams { field_selector, ..ListParams::default().labels(MODE) },
            store: Feed { target: self, observer },
            health: &self.health,
            may_be_absent: None,
        };
        watch.run().await;
    }
}

struct Feed<'a> {
    target: &'a NamespaceModes,
    observer: &'a dyn Observer,
}

fn read(object: &RawValue) -> Option<(Name, Mode)> {
    let namespace = NamespaceObject::deserialize(object).ok()?;
    let mode =
        namespace.mode().inspect_err(|problem| warn!(namespace = namespace.name(), "{problem}"));
    Some((namespace.name().into(), mode.ok()??))
}

impl Store for Feed<'_> {
    type Listed = HashMap<Name, Mode>;

    fn add_listed(&self, listed: &mut Self::Listed, object: &RawValue) {
        listed.extend(read(object));
    }

    fn replace(&self, listed: Self::Listed) -> usize {
        let count = listed.len();
        *self.target.modes.write() = listed;
        self.observer.guarding_changed();
        count
    }

    fn is_empty(&self) -> bool {
        self.target.modes.read().is_empty()
    }

    fn apply(&self, identity: &Identity, object: Option<&RawValue>) {
        let new = object.and_then(read);
        let mut modes = self.target.modes.write();
        modes.remove(&identity.name);
        modes.extend(new);
        drop(modes);
        self.observer.guarding_changed();
    }
}
