//! Reads the counts out of Helm's stored releases.
//!
//! A release also holds passwords. Nothing but counts leaves this file, not even in an error.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::REQUESTS_AT_ONCE;
use super::facts::WorkloadFacts;
use crate::api;
use crate::cli::files::yaml;
use crate::cli::objects::last_write::descend;
use crate::model::{Name, WorkloadRef, group_of};
use crate::policy::Manifest;

/// A Secret has up to 1 MiB, which could unpack to a thousand times that.
const MAX_RELEASE_BYTES: u64 = 64 << 20;
/// With more names, a selector would grow too long, and save little.
const MAX_NAMES_IN_SELECTOR: usize = 20;

/// The workloads of one release, each with the path of its count.
type Members<'a> = Vec<(&'a WorkloadRef, &'a [String])>;

/// What Helm's stored manifest says of each workload that is part of a release.
pub async fn manifests(
    client: &Client,
    facts: &HashMap<WorkloadRef, WorkloadFacts>,
    gaps: &mut Vec<anyhow::Error>,
) -> HashMap<WorkloadRef, Manifest> {
    let chosen = storage_namespaces(client, facts).await;
    let mut by_namespace: BTreeMap<&str, HashMap<&str, Members>> = BTreeMap::new();
    for (workload, facts) in facts {
        if let Some((namespace, name)) = &facts.release {
            // Flux stores a release beside its HelmRelease, wherever it installs it.
            let flux = facts.flux_release.as_ref();
            let storage = flux.map_or(namespace, |flux| chosen.get(flux).unwrap_or(&flux.0));
            let members = by_namespace.entry(storage).or_default().entry(name).or_default();
            members.push((workload, &facts.count_path));
        }
    }
    let reads = stream::iter(&by_namespace)
        .map(|(namespace, releases)| stored_in(client, namespace, releases));
    let (mut reads, mut manifests) = (reads.buffered(REQUESTS_AT_ONCE), HashMap::new());
    let mut first_error = None;
    while let Some(read) = reads.next().await {
        match read {
            Ok(read) => manifests.extend(read),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    gaps.extend(first_error.map(|error| error.context("cannot see the counts in Helm releases")));
    manifests
}

/// The storage namespace of each `HelmRelease` that names one. Few do, so it is no gap if they
/// cannot be read: a release that is then not found is shown as not known.
async fn storage_namespaces(
    client: &Client,
    facts: &HashMap<WorkloadRef, WorkloadFacts>,
) -> HashMap<(Name, Name), Name> {
    let kind = GroupVersionKind::gvk("helm.toolkit.fluxcd.io", "v2", "HelmRelease");
    let releases = facts.values().filter_map(|facts| facts.flux_release.as_ref());
    let namespaces: BTreeSet<_> = releases.map(|(namespace, _)| namespace).collect();
    let lists = stream::iter(namespaces).map(async |namespace| {
        let (api, mut found) =
            (api::dynamic(client, &ApiResource::from_gvk(&kind), Some(namespace)), Vec::new());
        let _ = api::for_each(&api, ListParams::default(), |item| {
            let text =
                |path: [&str; 2]| serde_json::from_str::<Name>(descend(item.get(), path)?).ok();
            let storage = text(["spec", "storageNamespace"]);
            found.extend(
                text(["metadata", "name"]).map(|name| (namespace.clone(), name)).zip(storage),
            );
            Ok(())
        })
        .await;
        found
    });
    lists.buffer_unordered(REQUESTS_AT_ONCE).flat_map(stream::iter).collect().await
}

/// Reads the counts in these releases, which are all stored in one namespace.
async fn stored_in(
    client: &Client,
    namespace: &str,
    releases: &HashMap<&str, Members<'_>>,
) -> Result<Vec<(WorkloadRef, Manifest)>> {
    let mut selector = "owner=helm,status=deployed".to_owned();
    let is_plain = |name: &&str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let names: BTreeSet<_> = releases.keys().copied().collect();
    if names.len() <= MAX_NAMES_IN_SELECTOR && names.iter().all(is_plain) {
        selector = format!("{selector},name in ({})", Vec::from_iter(names).join(","));
    }
    let (api, mut found) = (api::scoped::<Secret>(client, Some(namespace)), HashMap::new());
    api::for_each(&api, ListParams::default().labels(&selector), |item| {
        let secret: Secret =
            serde_json::from_str(item.get()).ok().context("a Secret is damaged")?;
        let label = |key: &str| secret.labels().get(key);
        let revision: Option<u64> = label("version").and_then(|number| number.parse().ok());
        // An upgrade that was cut short leaves several deployed, and they are listed as text sorts.
        if let Some((&name, members)) =
            label("name").and_then(|name| releases.get_key_value(&**name))
            && found.get(name).is_none_or(|(known, _)| *known < revision)
        {
            let release = secret.data.as_ref().and_then(|data| data.get("release"));
            let manifest = release.and_then(|release| unpack(&release.0)).unwrap_or_default();
            found.insert(name, (revision, counts(&manifest, members)));
        }
        Ok(())
    })
    .await?;
    Ok(found.into_values().flat_map(|(_, counts)| counts).collect())
}

fn unpack(stored: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Release {
        manifest: String,
    }

    let (packed, mut json) = (BASE64_STANDARD.decode(stored).ok()?, Vec::new());
    GzDecoder::new(&*packed).take(MAX_RELEASE_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok().map(|Release { manifest }| manifest)
}

/// Read as Helm and kubectl read it: the last of a repeated key wins, and a list is its items.
fn objects_in(document: &str) -> Vec<Value> {
    let texts = yaml::to_json("", document).unwrap_or_default().into_iter();
    let objects = texts.filter_map(|(_, json)| serde_json::from_slice::<Value>(&json).ok());
    let flattened = objects.flat_map(|mut object| match object.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![object],
    });
    flattened.collect()
}

fn counts(manifest: &str, members: &Members) -> Vec<(WorkloadRef, Manifest)> {
    let mut found = Vec::new();
    // Helm writes each object as a document of its own, and most are of no interest.
    let documents = (manifest.split("\n---\n"))
        .filter(|document| members.iter().any(|(workload, _)| document.contains(&*workload.kind)));
    for object in documents.flat_map(objects_in) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        for &(workload, count_path) in members {
            if text("/metadata/name") == Some(&workload.name)
                && text("/kind") == Some(&workload.kind)
                && text("/apiVersion").map(group_of) == Some(&workload.group)
                && text("/metadata/namespace").is_none_or(|name| name == workload.namespace)
            {
                let count = count_path.iter().fold(&object, |object, key| &object[key]);
                let count = i32::deserialize(count).map_or(Manifest::NoCount, Manifest::Count);
                found.push((workload.clone(), count));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kind::USUAL_PATH;

    #[test]
    fn each_workload_is_found_among_the_other_objects_of_its_release() {
        let object = |kind, name, spec| {
            format!(
                "---\n# Source: x\napiVersion: apps/v1\nkind: {kind}\nmetadata: {name}\n{spec}\n"
            )
        };
        let manifest = [
            object("Deployment", "{name: [broken", ""),
            object("StatefulSet", "{name: web}", "spec: {replicas: 9}"),
            object("Deployment", "{name: web, namespace: other}", "spec: {replicas: 8}"),
            object(
                "Deployment",
                "{name: web, labels: {a: b, a: c}}",
                "spec:\n  replicas: 7\n  replicas: 2",
            ),
            object("Deployment", "{name: api}", "spec:\n  replicas:"),
            object(
                "List",
                "{}",
                "items: [{apiVersion: apps/v1, kind: Deployment, metadata: {name: db}}]",
            ),
        ];
        let path = USUAL_PATH.map(String::from);
        let [web, api, db, gone] = ["web", "api", "db", "gone"]
            .map(|name| WorkloadRef::new("shop", "apps", "Deployment", name));
        let found =
            counts(&manifest.concat(), &[&web, &api, &db, &gone].map(|w| (w, &path[..])).into());
        assert_eq!(
            found,
            [(web, Manifest::Count(2)), (api, Manifest::NoCount), (db, Manifest::NoCount)]
        );
        assert_eq!(unpack(b"not a release"), None);
    }
}
