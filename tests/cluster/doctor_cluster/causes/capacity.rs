//! Autoscalers that do not get the pods that the load calls for.

use anyhow::Result;
use lab::objects::{
    Edit, container, deployment, external, hpa, named, namespace, running, utilization, workload,
};
use lab::{Lab, Load, eventually};
use serde_json::{Value, json};

use super::{explains, finds, follow};
use crate::support::{assert_has, name};

const SHORT: [&str; 2] = ["warning pods-not-running", "warning at-maximum"];
const MORE: [&str; 2] = ["raise it", "\"maxReplicas\""];
/// Far more than any count here could bring down to its target.
const HEAVY: Load = Load::Cpu(9000);

async fn has_ready(lab: &Lab, workload: &Value, pods: i64) -> Result<()> {
    let is_ready = async || Ok(lab.api.read(workload).await?["status"]["readyReplicas"] == pods);
    eventually("its pods are ready", is_ready).await.map(drop)
}

/// Both commands name the cause and advise no higher maximum, and the fix shows the cause too.
async fn is_short(lab: &Lab, flags: &str, name: &str, said: &[&str], shown: &str) -> Result<()> {
    let object = format!("hpa/{name}");
    let found = finds(lab, (flags, &object), &SHORT, said).await?;
    assert_has(follow(lab, &found[0], 0, "").await?, &[shown]);
    explains(lab, &format!("{object} {flags}"), said, &MORE).await
}

async fn needs_a_higher_maximum(lab: &Lab, flags: &str, name: &str) -> Result<()> {
    let object = format!("hpa/{name}");
    finds(lab, (flags, &object), &["warning at-maximum"], &MORE[1..]).await?;
    explains(lab, &format!("{object} {flags}"), &MORE, &["of which"]).await
}

pub async fn a_quota(lab: &Lab, kind: &str) -> Result<()> {
    let home = kind.to_lowercase();
    let quota = named("v1", "ResourceQuota", "few").with_spec(json!({"hard": {"pods": 3}}));
    let (quota, flags) = (quota.in_namespace(&home), format!("-n {home}"));
    lab.api.create(&namespace(&home)).await?;
    lab.api.create(&quota).await?;
    let is_counted = async || Ok(lab.api.read(&quota).await?["status"]["used"]["pods"] == "0");
    eventually("the quota holds", is_counted).await?;
    let tight = workload(kind, "tight", 2).in_namespace(&home);
    lab.metrics.set("tight", HEAVY);
    lab.api.create_all([hpa("tight", &tight, 1, 5).in_namespace(&home), tight]).await?;

    let said = ["is set to 5 replicas, of which 3 exist and 3 are ready", "exceeded quota: few"];
    is_short(lab, &flags, "tight", &said, "FailedCreate").await?;
    lab.api.delete(&quota).await?;
    needs_a_higher_maximum(lab, &flags, "tight").await
}

pub async fn no_node(lab: &Lab) -> Result<()> {
    let homeless = deployment("homeless", 3);
    lab.api.create(&homeless).await?;
    has_ready(lab, &homeless, 3).await?;
    let pods = lab.api.list("/api/v1/namespaces/shop/pods?labelSelector=app%3Dhomeless").await?;
    let unplaced = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "0/2 nodes are available: 2 Insufficient cpu.",
    });
    let pending = json!({"status": {"phase": "Pending", "conditions": [unplaced]}});
    let pod = named("v1", "Pod", name(&pods[0]));
    lab.api.merge(&pod, "/status", &pending).await?.ok()?;
    lab.metrics.set("homeless", HEAVY);
    lab.api.create(&hpa("homeless", &homeless, 1, 3)).await?;
    let said = ["3 replicas, of which 2 are ready", name(&pod), "Insufficient cpu"];
    is_short(lab, "", "homeless", &said, "PodScheduled").await?;

    // Far from the maximum, it is still a fault.
    lab.metrics.set("homeless", Load::Cpu(100));
    let roomy = hpa("homeless", &homeless, 3, 9);
    lab.api.merge(&roomy, "", &roomy).await?.ok()?;
    finds(lab, ("", "hpa/homeless"), &SHORT[..1], &["Unschedulable"]).await.map(drop)
}

pub async fn an_ordered_start(lab: &Lab) -> Result<()> {
    let (ordered, second) =
        (workload("StatefulSet", "ordered", 3), named("v1", "Pod", "ordered-1"));
    lab.api.create(&ordered).await?;
    has_ready(lab, &ordered, 3).await?;
    lab.api.merge(&second, "/status", &running(900, 100, false)).await?.ok()?;
    has_ready(lab, &ordered, 2).await?;
    lab.metrics.set("ordered", HEAVY);
    lab.api.create(&hpa("ordered", &ordered, 3, 8)).await?;

    let said =
        ["8 replicas, of which 3 exist and 2 are ready", "OrderedReady", "ordered-1 has been"];
    is_short(lab, "", "ordered", &said, "ordered-1").await?;
    lab.api.merge(&second, "/status", &running(900, 100, true)).await?.ok()?;
    needs_a_higher_maximum(lab, "", "ordered").await
}

pub async fn a_limit_below_the_target(lab: &Lab) -> Result<()> {
    let resources = json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "1"}});
    let containers = [container("app").with(json!({"resources": resources}))];
    let capped = deployment("capped", 2)
        .with_spec(json!({"template": {"spec": {"containers": containers}}}));
    let aim = json!({"metrics": [utilization("cpu", 400)]});
    lab.metrics.set("capped", Load::Cpu(2000));
    lab.api.create_all([hpa("capped", &capped, 2, 10).with_spec(aim), capped.clone()]).await?;

    let cause = "the cpu limit is 200% of the request, so the target of 400% is never reached";
    let said = [cause, "lower the target to 160%"];
    let found = finds(lab, ("", "hpa/capped"), &["warning suspect-target"], &said).await?;
    explains(lab, "deploy/capped", &[": 200%, target 400%", cause], &["lower it"]).await?;
    follow(lab, &found[0], 0, "s/averageUtilization: 400/averageUtilization: 160/").await?;
    lab.api.reaches(&capped, 3).await?;
    finds(lab, ("", "hpa/capped"), &[], &[]).await.map(drop)
}

pub async fn a_target_of_another_kind(lab: &Lab) -> Result<()> {
    let store = workload("StatefulSet", "store", 1);
    lab.metrics.set("store", Load::Cpu(100));
    lab.api.create_all([store.clone(), hpa("store", &deployment("store", 1), 2, 10)]).await?;
    let said = ["Deployment store, does not exist, but there is StatefulSet store"];
    let found = finds(lab, ("", "hpa/store"), &["error missing-target"], &said).await?;
    explains(lab, "sts/store", &["no autoscaler targets it", said[0]], &[]).await?;
    follow(lab, &found[0], 0, "").await?;
    lab.api.reaches(&store, 2).await?;
    finds(lab, ("", "hpa/store"), &[], &[]).await.map(drop)
}

pub async fn a_rate_limited_fall(lab: &Lab) -> Result<()> {
    let slow = deployment("slow", 8);
    let policy = json!({"type": "Pods", "value": 1, "periodSeconds": 600});
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 0, "policies": [policy]}});
    let spec = json!({"metrics": [external("backlog")], "behavior": behavior});
    lab.metrics.set("backlog", Load::Total(2));
    lab.api.create_all([hpa("slow", &slow, 1, 10).with_spec(spec), slow.clone()]).await?;
    lab.api.reaches(&slow, 7).await?;
    let version = format!("the arithmetic of Kubernetes 1.{},", lab.tools.minor()?);
    let said =
        ["wants 2 but has to wait", "scaleDown allows 1 pod per 600s", "within 9m", &version];
    explains(lab, "deploy/slow", &said, &["keeps it there"]).await
}
