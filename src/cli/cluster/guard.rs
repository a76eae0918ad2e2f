//! Learns how the guard is installed, and proves by dry runs that the API server really calls it.
//!
//! A webhook that fails open fails silently, so its answer is the only evidence.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::kinds;
use crate::api;
use crate::cli::coverage::{Installation, NamespaceFacts, Probe};
use crate::model::protocol::{GuardStatus, PROBE, UPDATES_WEBHOOK};
use crate::model::{Autoscaler, AutoscalerKind, kind};

const PROBES_AT_ONCE: usize = 8;

/// Looks at the namespaces and kinds of these autoscalers, or with none at the client's namespace.
/// What the user may not read stays unknown.
pub async fn installation<'a>(
    client: &Client,
    autoscalers: impl IntoIterator<Item = &'a Autoscaler>,
) -> Installation {
    let (mut hpas, mut targets) = (BTreeMap::new(), HashMap::new());
    let (mut with_freeze, now) = (HashSet::new(), Timestamp::now());
    for autoscaler in autoscalers {
        if autoscaler.overrides.freeze_at(now).is_some() {
            with_freeze.insert(autoscaler.namespace.as_str());
        }
        let hpa: &mut Option<&str> = hpas.entry(autoscaler.namespace.as_str()).or_default();
        if autoscaler.kind == AutoscalerKind::Hpa {
            hpa.get_or_insert(&autoscaler.name);
        }
        let workload = autoscaler.workload();
        targets.insert((workload.group, workload.kind), &autoscaler.target);
    }
    if hpas.is_empty() {
        hpas.insert(client.default_namespace(), None);
    }
    let mut installation = in_namespaces(client, &hpas).await;
    for (name, facts) in &mut installation.namespaces {
        facts.has_freeze = with_freeze.contains(name.as_str());
    }
    for (key, target) in targets {
        if let Ok(Some(resource)) = kinds::scalable(client, target).await {
            let resource = kind::qualified_resource(&resource.plural, &resource.group);
            installation.resources.insert(key, resource);
        }
    }
    installation
}

/// `hpas` has each namespace, with an HPA of it if there is one.
async fn in_namespaces(client: &Client, hpas: &BTreeMap<&str, Option<&str>>) -> Installation {
    let mut labels = namespace_labels(client, hpas).await.unwrap_or_default();
    let facts = |name: &&str| {
        let facts = NamespaceFacts { labels: labels.remove(*name), ..NamespaceFacts::default() };
        ((*name).to_owned(), facts)
    };
    let mut installation = Installation {
        webhooks: webhooks(client).await.ok(),
        namespaces: hpas.keys().map(facts).collect(),
        resources: HashMap::new(),
    };

    // One dry run speaks for all the namespaces that one webhook is known to cover.
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for &name in hpas.keys().filter(|name| !installation.leaves_out(name)) {
        groups.entry(installation.webhook_for(name).ok_or(name)).or_default().push(name);
    }
    let probes = futures::stream::iter(groups.into_values())
        .map(async |names| (probe(client, names[0], hpas[names[0]]).await, names));
    let mut has_been_forbidden = false;
    for (probe, names) in probes.buffered(PROBES_AT_ONCE).collect::<Vec<_>>().await {
        // A user who may only read needs to hear it once.
        let is_repeat = matches!(probe, Probe::Forbidden(_))
            && std::mem::replace(&mut has_been_forbidden, true);
        for (place, name) in names.into_iter().enumerate() {
            if let Some(facts) = installation.namespaces.get_mut(name) {
                (facts.probe, facts.shares_probe) = (probe.clone(), place > 0 || is_repeat);
            }
        }
    }
    installation
}

/// Either right will do: to create an HPA, or to change one as `freeze` does.
async fn probe(client: &Client, namespace: &str, hpa: Option<&str>) -> Probe {
    let mut answer = dry_run(client, namespace, None).await;
    if answer.is_err()
        && hpa.is_some()
        && let Ok(second) = dry_run(client, namespace, hpa).await
    {
        answer = Ok(second);
    }
    match answer {
        Ok(status) => status.map_or(Probe::Unanswered, Probe::Answered),
        Err(error) if api::status_code(&error) == Some(403) => {
            Probe::Forbidden(api::describe(&error))
        }
        Err(error) => Probe::Failed(api::describe(&error)),
    }
}

/// Changes the named HPA, or creates one.
async fn dry_run(
    client: &Client,
    namespace: &str,
    hpa: Option<&str>,
) -> Result<Option<GuardStatus>> {
    let hpas = Request::new(HorizontalPodAutoscaler::url_path(&(), Some(namespace)));
    let mut object = json!({"metadata": {"annotations": {PROBE: ""}}});
    let request = if let Some(name) = hpa {
        hpas.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(object))?
    } else {
        object["metadata"]["generateName"] = json!("hpa-guard-probe-");
        object["spec"] = json!({
            "maxReplicas": 1,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "probe"},
        });
        hpas.create(&PostParams { dry_run: true, field_manager: None }, object.to_string().into())?
    };

    let (warnings, outcome) = api::warnings_of(client, request).await?;
    match warnings.iter().find_map(|header| GuardStatus::from_warning(header)) {
        // An answer counts even if a quota or a policy then turned the dry run down.
        Some(status) => Ok(Some(status)),
        None => Ok(outcome.map(|_| None)?),
    }
}

/// One for each release of the guard.
pub async fn configurations(client: &Client) -> Result<Vec<MutatingWebhookConfiguration>> {
    let api = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let mut all = api.list(&ListParams::default()).await?.items;
    all.retain(|one| one.webhooks.iter().flatten().any(|webhook| webhook.name == UPDATES_WEBHOOK));
    Ok(all)
}

async fn webhooks(client: &Client) -> Result<Vec<MutatingWebhook>> {
    let configurations = configurations(client).await?.into_iter();
    let all = configurations.filter_map(|configuration| configuration.webhooks).flatten();
    Ok(all.filter(|webhook| webhook.name == UPDATES_WEBHOOK).collect())
}

async fn namespace_labels(
    client: &Client,
    wanted: &BTreeMap<&str, Option<&str>>,
) -> Result<HashMap<String, BTreeMap<String, String>>> {
    let api = Api::<Namespace>::all(client.clone());
    // Whoever may view a namespace may get it, but not list them all.
    let namespaces = match wanted.keys().next() {
        Some(name) if wanted.len() == 1 => vec![api.get(name).await?],
        _ => api::list_as(&api, ListParams::default()).await?,
    };
    Ok(namespaces.iter().map(|one| (one.name_any(), one.labels().clone())).collect())
}
