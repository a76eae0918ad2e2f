//! Tries by a dry run what the rest of the admission chain makes of a held update.
//!
//! A held update reaches the later steps with the live count, as an empty patch does.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::api;
use crate::cli::checks::guard::{self, UpdateTrouble};
use crate::cli::checks::{Code, Finding, Inventory, ScaledWorkload, Severity};
use crate::cli::cluster::kinds;
use crate::cli::objects::workload::Workload;

/// Each calls every webhook and policy of the cluster.
const MAX_WORKLOADS: usize = 200;
const AT_ONCE: usize = 8;

/// Tries those of the workloads that the guard enforces on.
pub async fn check<'a>(
    client: &Client,
    inventory: &Inventory,
    workloads: impl Iterator<Item = &'a ScaledWorkload>,
) -> Vec<Finding> {
    let held = workloads.filter_map(|autoscaled| {
        let coverage = inventory.installation.coverage(&autoscaled.autoscalers);
        autoscaled
            .workload()
            .filter(|_| coverage.is_enforced())
            .map(|workload| (autoscaled, workload))
    });
    let held: Vec<_> = held.collect();
    let (mut patchable, mut trials) = (HashMap::new(), Vec::new());
    for &(autoscaled, workload) in held.iter().take(MAX_WORKLOADS) {
        let reference = &workload.reference;
        let key = (&reference.namespace, &reference.group, &reference.kind);
        if let Entry::Vacant(unknown) = patchable.entry(key) {
            unknown.insert(patchable_api(client, autoscaled).await.unwrap_or_default());
        }
        trials.extend(patchable[&key].clone().map(|objects| (objects, autoscaled, workload)));
    }

    let untried = held.len() - trials.len();
    let trials = futures::stream::iter(trials).map(async |(objects, autoscaled, workload)| {
        let (count, trouble) = try_update(&objects, workload).await?;
        Some(guard::troubled_update(autoscaled, count, &trouble))
    });
    let found: Vec<_> = trials.buffered(AT_ONCE).collect().await;
    let gap = (untried > 0).then(|| {
        let message = format!(
            "did not check whether a policy or another webhook interferes with deploys of \
             {untried} of {} workloads. That needs the right to patch them, and one run checks at \
             most {MAX_WORKLOADS}",
            held.len()
        );
        let fix = "# choose fewer with -n or -l, as a user who may deploy them";
        Finding::new(Code::NotChecked, Severity::Info, "", "admission", message, fix)
    });
    found.into_iter().flatten().chain(gap).collect()
}

/// RBAC and a policy both answer 403, so the right is asked for apart.
async fn patchable_api(
    client: &Client,
    autoscaled: &ScaledWorkload,
) -> Result<Option<Api<DynamicObject>>> {
    let hpa = autoscaled.first();
    let Some(resource) = kinds::scalable(client, hpa.target()).await? else {
        return Ok(None);
    };
    let ApiResource { group, plural, .. } = resource.clone();
    let attributes = ResourceAttributes {
        namespace: Some(hpa.namespace().to_owned()),
        verb: Some("patch".to_owned()),
        group: Some(group),
        resource: Some(plural),
        ..ResourceAttributes::default()
    };
    let spec =
        SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let question = SelfSubjectAccessReview { spec, ..Default::default() };
    let answer = Api::all(client.clone()).create(&PostParams::default(), &question).await?;
    let is_allowed = answer.status.is_some_and(|status| status.allowed);
    Ok(is_allowed.then(|| api::dynamic(client, &resource, Some(hpa.namespace()))))
}

async fn try_update(
    objects: &Api<DynamicObject>,
    workload: &Workload,
) -> Option<(i32, UpdateTrouble)> {
    let (name, path, live) =
        (&workload.reference.name, &workload.replicas_path, workload.replicas?);
    let dry_run = async |change: Value| {
        objects.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(change)).await
    };
    let count_of = |object: &DynamicObject| {
        i32::try_from(object.data.pointer(&path.replace('.', "/"))?.as_i64()?).ok()
    };
    match dry_run(json!({})).await {
        Ok(reply) if count_of(&reply)? == live => None,
        Ok(reply) => {
            // The autoscaler may have moved it since it was listed.
            let stored = objects.get(name).await.ok()?;
            let (before, after) = (count_of(&stored)?, count_of(&reply)?);
            let is_same = stored.metadata.resource_version == reply.metadata.resource_version;
            (is_same && before != after).then_some((before, UpdateTrouble::ChangedTo(after)))
        }
        Err(kube::Error::Api(denial)) if matches!(denial.code, 400 | 403 | 422) => {
            // A policy may as well deny this user, or the image. The guard lets 0 through.
            let zero = workload.count_patch(0);
            let is_the_count =
                denial.message.to_lowercase().contains("replicas") || dry_run(zero).await.is_ok();
            is_the_count.then_some((live, UpdateTrouble::Denied(denial.message)))
        }
        Err(_) => None,
    }
}
