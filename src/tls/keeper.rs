//! Keeps the guard's Secret and its webhook configuration in step, with no leader.
//!
//! The replicas race to store a path in the Secret, and a CA if the guard has its own. Each then
//! publishes what is stored. Every write names the version that it rests on.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::timeout;
use tracing::{info, warn};

use super::authority::{Authority, write_bundle};
use super::managed::{Managed, Signer};
use super::{Tls, path};
use crate::api;

const FIELD_MANAGER: &str = "hpa-guard";
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(30);

/// The objects that the replicas share.
pub struct Shared {
    pub namespace: String,
    pub secret: String,
    pub webhook_configuration: String,
}

struct Keeper<'a> {
    names: &'a Shared,
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    tls: &'a Tls,
    /// Absent where someone else issues the certificate.
    signer: Option<Signer<'a>>,
}

impl Shared {
    pub(super) async fn keep_current(&self, managed: Option<&Managed>, client: Client, tls: &Tls) {
        let mut keeper = Keeper {
            names: self,
            secrets: Api::namespaced(client.clone(), &self.namespace),
            configurations: Api::all(client),
            tls,
            signer: managed.map(Signer::new),
        };
        let secret = changes(keeper.secrets.clone(), &self.secret);
        let configuration = changes(keeper.configurations.clone(), &self.webhook_configuration);
        let mut changes = pin!(stream::select(secret, configuration).ready_chunks(16));
        let (mut last_fault, mut may_be_outdated) = (None, true);
        let rest = managed.map_or(LONGEST_PERIOD, |it| LONGEST_PERIOD.min(it.leaf_lifetime / 10));

        loop {
            let has_aged = keeper.signer.as_ref().is_some_and(|it| it.has_aged(Timestamp::now()));
            // At rest nothing is read, since the watches tell of every change.
            let synced = if may_be_outdated || has_aged {
                let synced = timeout(SYNC_TIMEOUT, keeper.sync()).await;
                synced.context("the API server did not answer").flatten()
            } else {
                Ok(true)
            };
            if may_be_outdated && matches!(synced, Ok(true)) {
                tls.webhook_changed.notify_one();
            }
            may_be_outdated = !matches!(synced, Ok(true));
            // The leaf renews from memory even while the API server is away.
            let renewed = keeper.signer.as_mut().map_or(Ok(true), |it| it.renew_leaf(tls));
            let outcome = synced.and(renewed);
            let is_settled = !may_be_outdated && matches!(outcome, Ok(true));
            // A conflict is another replica doing the same work.
            let fault = outcome
                .err()
                .filter(|error| api::status_code(error) != Some(409))
                .map(|error| api::describe(&error));
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                warn!(error, "could not bring the certificates and the path up to date; retrying");
            }
            last_fault = fault;

            let period = if is_settled { rest } else { RETRY_PERIOD };
            may_be_outdated |= timeout(period, changes.next()).await.is_ok();
        }
    }
}

fn changes<K>(api: Api<K>, name: &str) -> impl Stream<Item = ()> + use<K>
where
    K: Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static,
{
    let named = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api, named).default_backoff().map(|_| ())
}

impl Keeper<'_> {
    /// Returns whether every webhook has the stored path.
    async fn sync(&mut self) -> Result<bool> {
        let name = &self.names.webhook_configuration;
        // Read before the Secret: a CA seen here is then in the Secret too, or truly gone from it.
        let configuration = self.configurations.get(name).await;
        if matches!(&configuration, Err(kube::Error::Api(status)) if status.is_not_found()) {
            self.tls.is_registered.store(false, Ordering::Relaxed);
        }
        let configuration = configuration.context("cannot read the webhook configuration")?;
        let path = self.sync_secret(&configuration).await.context("cannot keep its Secret")?;
        self.publish(&configuration, &path).await.context("cannot update the webhook configuration")
    }

    /// Returns the stored path.
    async fn sync_secret(
        &mut self,
        configuration: &MutatingWebhookConfiguration,
    ) -> Result<String> {
        let name = &self.names.secret;
        let secret = match self.secrets.get_opt(name).await? {
            Some(secret) => secret,
            None => self.recreate_secret(configuration).await?,
        };
        let stored = |key: &str| {
            secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[][..], |value| &value.0)
        };
        let path = str::from_utf8(stored("path")).ok().filter(|path| path::is_well_formed(path));
        let path = path.map_or_else(path::generate, |path| Ok(path.to_owned()))?;
        let mut data = BTreeMap::from([("path", ByteString(path.clone().into()))]);
        let authorities = (self.signer.as_ref())
            .map(|signer| signer.to_store(stored("ca.crt"), stored("ca.key")))
            .transpose()?;
        if let Some((certificates, keys)) = authorities.as_deref().map(Authority::write_all) {
            data.extend([("ca.crt", ByteString(certificates)), ("ca.key", ByteString(keys))]);
        }

        data.retain(|key, value| stored(key) != value.0);
        if !data.is_empty() {
            let version = secret.resource_version();
            let change = json!({"metadata": {"resourceVersion": version}, "data": data});
            self.secrets.patch(name, &params(), &Patch::Merge(change)).await?;
            info!(secret = name, keys = ?data.keys(), "updated the Secret");
        }
        if let Some((signer, authorities)) = self.signer.as_mut().zip(authorities) {
            signer.authorities = authorities;
        }
        Ok(path)
    }

    /// By apply, because RBAC can limit that to one name and a plain create it cannot.
    async fn recreate_secret(
        &self,
        configuration: &MutatingWebhookConfiguration,
    ) -> Result<Secret> {
        let mut secret = Secret::default();
        secret.metadata.name = Some(self.names.secret.clone());
        // With the release's marks, Helm goes on treating it as its own.
        secret.metadata.labels = Some(configuration.labels().clone());
        let helms = configuration
            .annotations()
            .clone()
            .into_iter()
            .filter(|(key, _)| key.starts_with("meta.helm.sh/"));
        secret.metadata.annotations = Some(helms.collect());
        let secret =
            self.secrets.patch(&self.names.secret, &params(), &Patch::Apply(secret)).await?;
        // Sharing those labels would make Helm 4's next change to them a conflict.
        let disown = json!({"metadata": {"managedFields": [{}]}});
        Ok(self.secrets.patch(&secret.name_any(), &params(), &Patch::Merge(disown)).await?)
    }

    async fn publish(
        &mut self,
        configuration: &MutatingWebhookConfiguration,
        stored: &str,
    ) -> Result<bool> {
        let (paths, now) = (&self.tls.paths, Instant::now());
        let webhooks = configuration.webhooks.as_deref().unwrap_or_default();
        let trusted = (self.signer.as_ref())
            .map(|signer| signer.trusted(webhooks.iter().map(bundle_of), Timestamp::now()));
        let bundle = trusted.as_ref().map(write_bundle);
        let wanted: Vec<_> =
            webhooks.iter().map(|it| paths.to_publish(path_of(it), stored, now)).collect();

        let is_current = |(webhook, path): (&MutatingWebhook, &&str)| {
            path_of(webhook) == *path && bundle.as_ref().is_none_or(|it| it == bundle_of(webhook))
        };
        if !webhooks.iter().zip(&wanted).all(is_current) {
            let entry = |(webhook, path): (&MutatingWebhook, _)| {
                let mut client = json!({"service": {"path": path}});
                if let Some(bundle) = &bundle {
                    client["caBundle"] = json!(ByteString(bundle.clone()));
                }
                json!({"name": webhook.name, "clientConfig": client})
            };
            let changes = json!({
                "metadata": {"resourceVersion": configuration.resource_version()},
                "webhooks": webhooks.iter().zip(&wanted).map(entry).collect::<Vec<_>>(),
            });
            self.configurations
                .patch(&configuration.name_any(), &params(), &Patch::Strategic(changes))
                .await?;
            info!("updated the webhook configuration");
        }
        self.tls.is_registered.store(true, Ordering::Relaxed);
        paths.update(webhooks.iter().map(path_of).chain([stored]), Instant::now());
        if let Some((signer, trusted)) = self.signer.as_mut().zip(trusted) {
            signer.note_published(trusted);
        }
        anyhow::ensure!(
            !wanted.contains(&path::ROLLED_BACK),
            "it has the path of an older chart, so this pod lets every write pass; unless this is \
             a rollback, remove the path or restart the pod"
        );
        Ok(wanted.iter().all(|path| *path == stored))
    }
}

fn bundle_of(webhook: &MutatingWebhook) -> &[u8] {
    webhook.client_config.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0)
}

fn path_of(webhook: &MutatingWebhook) -> &str {
    let service = webhook.client_config.service.as_ref();
    service.and_then(|service| service.path.as_deref()).unwrap_or_default()
}

fn params() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER)
}
