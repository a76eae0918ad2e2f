//! Changes the annotations of a freeze without undoing anyone else's change.

use anyhow::{Context, Result, bail};
use kube::Client;
use kube::api::{ListParams, Patch, PatchParams};
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use crate::api;
use crate::cli::cluster::autoscaled::{Annotations, StoredAutoscaler};
use crate::cli::cluster::autoscalers;
use crate::model::Autoscaler;
use crate::model::annotations::{
    FLOOR_REPLICAS, FROZEN_BY, FROZEN_FROM, FROZEN_REASON, FROZEN_REPLICAS, FROZEN_UNTIL, Freeze,
};

/// Tells apart two freezes that say the same, so that one that fails takes back only its own.
/// It is no setting, and so is outside the prefix that the guard reads.
const ID: &str = "freeze.hpa-guard.io/id";
const KEYS: [&str; 7] =
    [FROZEN_REPLICAS, FLOOR_REPLICAS, FROZEN_UNTIL, FROZEN_REASON, FROZEN_FROM, FROZEN_BY, ID];
/// An autoscaler's status changes every few seconds at most, so a second try is rare.
const TRIES: usize = 10;

/// The annotations that make up a freeze. By default there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FreezeAnnotations(Annotations);

impl FreezeAnnotations {
    pub fn new(freeze: &Freeze) -> Self {
        let count = if freeze.is_floor { FLOOR_REPLICAS } else { FROZEN_REPLICAS };
        let values = [
            (FROZEN_BY, freeze.by.clone()),
            (count, Some(freeze.replicas.to_string())),
            (FROZEN_UNTIL, freeze.until.map(|until| format!("{until:.0}"))),
            (FROZEN_REASON, freeze.reason.clone()),
            (FROZEN_FROM, freeze.from.map(|count| count.to_string())),
            (ID, Some(format!("{:016x}", fastrand::u64(..)))),
        ];
        Self(values.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
    }

    pub fn on(stored: &StoredAutoscaler) -> Self {
        let mut marks = stored.annotations.clone();
        marks.retain(|key, _| KEYS.contains(&key.as_str()));
        Self(marks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is more than what is left when someone removes a freeze by hand.
    pub fn speak_of_a_freeze(&self) -> bool {
        [FROZEN_REPLICAS, FLOOR_REPLICAS, FROZEN_UNTIL].iter().any(|key| self.0.contains_key(*key))
    }

    /// Release 0.1.0 wrote no id.
    pub fn has_id(&self) -> bool {
        self.0.contains_key(ID)
    }

    /// Puts these in place of the marks that `stored` has. If someone has changed those since it
    /// was read, this writes nothing and returns false.
    pub async fn replace(
        &self,
        client: &Client,
        stored: &StoredAutoscaler,
        params: &PatchParams,
    ) -> Result<bool> {
        let autoscaler = &stored.autoscaler;
        let api = autoscalers::api(client, autoscaler.kind, Some(&autoscaler.namespace));
        let mut current = stored.clone();
        for _ in 0..TRIES {
            let mut annotations = current.annotations;
            annotations.retain(|key, _| !KEYS.contains(&key.as_str()));
            annotations.extend(self.0.clone());
            // A test fails before admission, so the guard records no freeze that was not stored.
            let version = &current.resource_version;
            let patch = Patch::<()>::Json(serde_json::from_value(json!([
                {"op": "test", "path": "/metadata/resourceVersion", "value": version},
                {"op": "add", "path": "/metadata/annotations", "value": annotations},
            ]))?);
            let Err(error) = api.patch(&autoscaler.name, params, &patch).await else {
                return Ok(true);
            };
            let latest = read_again(client, stored).await?;
            if latest.resource_version == current.resource_version {
                return Err(error.into());
            }
            if Self::on(&latest) != Self::on(stored) {
                return Ok(false);
            }
            current = latest;
        }
        bail!("{} keeps changing", autoscaler.label())
    }
}

pub async fn read_again(client: &Client, stored: &StoredAutoscaler) -> Result<StoredAutoscaler> {
    let object: Box<RawValue> = fetch(client, &stored.autoscaler).await?;
    StoredAutoscaler::read(stored.autoscaler.kind, &object)
}

/// Reads an autoscaler by a list, so that it takes no further right.
pub async fn fetch<T: DeserializeOwned>(client: &Client, autoscaler: &Autoscaler) -> Result<T> {
    let api = autoscalers::api(client, autoscaler.kind, Some(&autoscaler.namespace));
    let params = ListParams::default().fields(&format!("metadata.name={}", autoscaler.name));
    let mut found = api::list_as(&api, params).await?;
    found.pop().with_context(|| format!("{} is gone", autoscaler.label()))
}
