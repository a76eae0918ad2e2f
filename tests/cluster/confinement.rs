//! What the API server lets the guard's own account do.

use anyhow::{Result, ensure};
use lab::objects::{Edit, deployment, items, named, namespace, path_of, workload};
use lab::{Api, Lab, Reply, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{assert_has, options};

/// A Cache is only an owner, and a ReplicaSet is an owner and a guarded kind.
const VALUES: &str = r#"--set replicaCount=1,ignoredNamespaces={sandbox} --set-json 'extraKinds=[
    {"group": "apps", "resource": "replicasets", "kind": "ReplicaSet"}]'
    --set-json 'followUp.owners=[
    {"group": "apps", "resource": "replicasets", "kind": "ReplicaSet",
     "replicasPath": ".spec.replicas"},
    {"group": "example.com", "resource": "caches", "kind": "Cache",
     "replicasPath": ".spec.pool.size"}]'"#;
const NAMESPACES: [&str; 6] = ["shop", "search", "kube-system", "hpa-guard", "sandbox", "labelled"];

#[track_caller]
fn assert_denied(reply: &Reply, words: &str) {
    assert_eq!(reply.status, 403, "{}", reply.body);
    assert_has(reply.body["message"].to_string(), &[words]);
}

fn cache() -> Value {
    named("example.com/v1", "Cache", "web").with_spec(json!({"pool": {"size": 1}, "image": "a"}))
}

async fn as_guard(lab: &Lab) -> Result<Api> {
    let mut api = lab.api.clone();
    let token = lab.kubectl("create token hpa-guard -n hpa-guard").await?.ok()?.stdout;
    token.trim().clone_into(&mut api.token);
    Ok(api)
}

async fn patch_webhooks(lab: &Lab, guard: &Api, operation: &Value) -> Result<Reply> {
    let path = path_of(&lab.guard().webhooks()) + "?dryRun=All";
    guard.send(Method::PATCH, &path, "application/json-patch+json", &json!([operation])).await
}

fn add(path: &str, value: impl Into<Value>) -> Value {
    json!({"op": "add", "path": path, "value": value.into()})
}

async fn writes_only_counts_and_only_in(guard: &Api, guarded: &[&str]) -> Result<()> {
    let image = json!({"spec": {"template": {"spec": {"containers": [
        {"name": "app", "image": "other"},
    ]}}}});
    for place in NAMESPACES {
        let [web, set, cache] = [deployment("web", 0), workload("ReplicaSet", "set", 0), cache()]
            .map(|object| object.in_namespace(place));
        let counts = [
            guard.ask(&web, "/scale", 1).await?,
            guard.ask(&set, "", 1).await?,
            guard.merge(&cache, "", &json!({"spec": {"pool": {"size": 2}}})).await?,
        ];
        let expected = if guarded.contains(&place) { 200 } else { 403 };
        assert_eq!(counts.each_ref().map(|it| it.status), [expected; 3], "{place}: {counts:?}");
    }

    let (web, set) = (deployment("web", 0), workload("ReplicaSet", "set", 0));
    assert_eq!(guard.ask(&web, "?dryRun=All", 5).await?.ok()?.count(), 5);
    for (object, change) in [
        (&web, json!({"spec": {"replicas": 5}})),
        (&web, image.clone()),
        (&web, json!({}).with_annotation("a", "b")),
        (&set, image),
        (&set, json!({"metadata": {"finalizers": ["example.com/for-ever"]}})),
        (&cache(), json!({"spec": {"image": null}})),
        (&cache(), json!({"spec": {"pool": {"size": 3, "image": "b"}}})),
        (&cache(), json!({"more": 1})),
    ] {
        assert_denied(&guard.merge(object, "", &change).await?, "only a workload's /scale");
    }
    Ok(())
}

async fn changes_only_the_ca_and_the_path(lab: &Lab, guard: &Api) -> Result<()> {
    let stored = lab.api.read(&lab.guard().webhooks()).await?;
    let last = format!("/webhooks/{}", items(&stored, "/webhooks").len() - 1);
    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]);
    for operation in [
        add(&format!("{last}/rules/0/resources/-"), "secrets"),
        add("/webhooks/0/namespaceSelector", json!({})),
        add("/webhooks/0/objectSelector", json!({"matchLabels": {"a": "b"}})),
        add("/webhooks/0/failurePolicy", "Fail"),
        add("/webhooks/0/name", "other.hpa-guard.io"),
        add("/webhooks/0/clientConfig/service/name", "other"),
        add("/webhooks/0/clientConfig/service/port", 1),
        add("/webhooks/0/clientConfig", json!({"url": "https://other.invalid"})),
        add("/webhooks/-", stored["webhooks"][0].with(json!({"name": "more.hpa-guard.io"}))),
        add("/metadata/ownerReferences", owner),
        json!({"op": "remove", "path": "/webhooks/0/matchConditions"}),
        json!({"op": "remove", "path": "/webhooks/0"}),
        json!({"op": "remove", "path": "/webhooks"}),
        json!({"op": "move", "from": "/webhooks/0", "path": "/webhooks/-"}),
    ] {
        let reply = patch_webhooks(lab, guard, &operation).await?;
        ensure!(reply.status >= 400, "{operation} was allowed");
        assert_has(reply.body["message"].to_string(), &["ValidatingAdmissionPolicy 'hpa-guard'"]);
    }
    for operation in [
        add("/webhooks/0/clientConfig/service/path", "/other"),
        add("/webhooks/0/clientConfig/caBundle", "YQ=="),
    ] {
        patch_webhooks(lab, guard, &operation).await?.ok()?;
    }
    Ok(())
}

#[tokio::test]
async fn its_token_can_do_no_more_than_its_job() -> Result<()> {
    let lab = Lab::start(options()).await?;
    lab.define("example.com/v1", "Cache", json!({})).await?;
    let ignored = json!({"metadata": {"labels": {"hpa-guard.io/ignore": "true"}}});
    let others = [namespace("search"), namespace("sandbox"), namespace("labelled").with(ignored)];
    lab.api.create_all(others).await?;
    let values = VALUES.replace('\n', " ");
    lab.install(&values).await?;
    for place in NAMESPACES {
        let objects = [deployment("web", 0), workload("ReplicaSet", "set", 0), cache()];
        lab.api.create_all(objects.map(|object| object.in_namespace(place))).await?;
    }
    let guard = as_guard(&lab).await?;
    let widen = add("/webhooks/0/namespaceSelector", json!({}));
    let is_in_force = async || Ok(patch_webhooks(&lab, &guard, &widen).await?.status == 403);
    eventually("the policy is in force", is_in_force).await?;

    writes_only_counts_and_only_in(&guard, &["shop", "search"]).await?;
    changes_only_the_ca_and_the_path(&lab, &guard).await?;

    lab.install(&format!("{values} --set namespaces={{shop,labelled}}")).await?;
    writes_only_counts_and_only_in(&guard, &["shop"]).await?;
    changes_only_the_ca_and_the_path(&lab, &guard).await?;

    lab.install("--set replicaCount=1,followUp.enabled=false").await?;
    assert_denied(&guard.ask(&deployment("web", 0), "/scale", 2).await?, "cannot patch");
    changes_only_the_ca_and_the_path(&lab, &guard).await?;

    // With no guard pod to bring it back first.
    lab.guard().replicas()[0].kill().await?;
    let secret = lab.guard().object("v1", "Secret", "-ca");
    lab.api.delete(&secret).await?;
    let token = secret
        .with(json!({"type": "kubernetes.io/service-account-token"}))
        .with_annotation("kubernetes.io/service-account.name", "default");
    assert_denied(&guard.apply(&token, "lab").await?, "only an Opaque Secret");

    let finds_it = async || {
        anyhow::Ok(lab.hpa_guard("doctor -o json").await?.stdout.contains("guard-unconfined"))
    };
    assert!(!finds_it().await?);
    let only_warn = r#"patch validatingadmissionpolicybinding hpa-guard --type merge
        -p '{"spec": {"validationActions": ["Warn"]}}'"#;
    lab.kubectl(only_warn).await?.ok()?;
    assert!(finds_it().await?);
    Ok(())
}
