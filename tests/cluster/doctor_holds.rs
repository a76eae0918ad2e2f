//! What `doctor` and `explain` say of the guard, and of what its holds lead to.

use anyhow::Result;
use lab::objects::{Edit, crd, deployment, hpa, named, text};
use lab::{Lab, OPERATOR_USER, eventually};
use serde_json::{Value, json};

use crate::doctor_causes::{finds, require};
use crate::support::{
    AS_TERRAFORM, assert_has, at_rest, content_hpa, guarded, later_webhook, scale_to_three,
};

#[tokio::test]
async fn what_the_guard_covers_is_reported_to_an_admin_and_a_viewer() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let web = deployment("web", 1);
    lab.api.create(&web).await?;
    scale_to_three(&lab, &web).await?;
    assert_has(
        lab.hpa_guard("explain deploy/web").await?.ok()?.stdout,
        &["last written by HPA web at", "The guard's mode for it is enforce."],
    );

    // `view` is put together by a controller that the lab does not run, from this role.
    let bind = "create rolebinding viewer --clusterrole=system:aggregate-to-view --user=viewer";
    lab.kubectl(bind).await?.ok()?;
    let as_viewer = async || lab.hpa_guard("doctor --as viewer").await?.ok();
    eventually("a viewer finds nothing wrong", async || as_viewer().await.map(|_| true)).await?;
    assert_has(as_viewer().await?.stdout, &["info not-checked", "Checked 1 HPA", "Not checked: "]);

    lab.kubectl("label namespace shop hpa-guard.io/mode=audit").await?.ok()?;
    assert_eq!(lab.hpa_guard("explain deploy/web -o json").await?.ok()?.json()?["mode"], "audit");
    lab.kubectl("label namespace shop --overwrite hpa-guard.io/mode=strict").await?.ok()?;
    finds(&lab, "", &["bad-annotation namespace/shop"]).await?;
    lab.kubectl("label namespace shop hpa-guard.io/mode-").await?.ok()?;

    let scale = json!({"specReplicasPath": ".spec.shards", "statusReplicasPath": ".status.shards"});
    lab.define("example.com/v1", "Cache", json!({"scale": scale})).await?;
    let cache = named("example.com/v1", "Cache", "cache").with_spec(json!({"shards": 2}));
    let labelled = hpa("cache", &cache, 1, 5).with(json!({"metadata": {"labels": {"team": "db"}}}));
    lab.api.create_all([cache, labelled]).await?;
    finds(&lab, "-l 'team notin (db)'", &[]).await?;
    let mut unguarded = Value::Null;
    eventually("the kind is reported", async || {
        let findings = lab.hpa_guard("doctor -o json -l team=db").await?.json()?;
        let mut all = findings.as_array().into_iter().flatten();
        unguarded = all.find(|one| one["code"] == "kind-not-guarded").cloned().unwrap_or_default();
        Ok(unguarded["object"] == "hpa/cache")
    })
    .await?;
    assert_has(lab.hpa_guard("doctor -l 'team in'").await?.failure()?, &["unable to parse"]);
    let values = lab.file("values.yaml", text(&unguarded, "/fix"))?;
    lab.install(&format!("--set replicaCount=1 -f {values}")).await?;
    assert!(!lab.hpa_guard("doctor").await?.stdout.contains("kind-not-guarded"));

    lab.api.delete(&crd("replicaaudits.hpa-guard.io")).await?;
    finds(&lab, "-l team!=db", &["no-audit-crd crd/replicaaudits.hpa-guard.io"]).await.map(drop)
}

#[tokio::test]
async fn a_stranded_count_and_a_stuck_operator_are_found_and_their_fixes_work() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    lab.define("example.com/v1", "Cache", json!({})).await?;
    let cache = named("example.com/v1", "Cache", "main").with_spec(json!({"size": 2, "port": 80}));
    let cache = cache.with(json!({"status": {"size": 2}}));
    let owned = deployment("main-pods", 3).with(controlled_by(&lab, &cache).await?);
    let web = deployment("web", 3);
    for workload in [&owned, &web] {
        at_rest(&lab, workload, &content_hpa(workload)).await?;
    }

    let operator = lab.control_plane.api("operator")?;
    assert_eq!(operator.ask(&web, AS_TERRAFORM, 5).await?.ok()?.count(), 3);
    for _ in 0..12 {
        assert_eq!(operator.ask(&owned, "", 2).await?.ok()?.count(), 3);
    }
    finds(&lab, "", &["stuck-operator hpa/main-pods"]).await?;
    lab.api.delete(&content_hpa(&web)).await?;
    let expected = ["stranded-count deployment/web", "stuck-operator hpa/main-pods"];
    let findings = finds(&lab, "", &expected).await?;
    assert_has(text(&findings, "/1/message"), &[OPERATOR_USER, "Cache main has 2 at .spec.size"]);

    lab.kubectl(text(&findings, "/0/fix").trim_start_matches("kubectl")).await?.ok()?;
    assert_eq!(lab.api.count(&web).await?, 5);
    let values = lab.file("values.yaml", text(&findings, "/1/fix"))?;
    lab.install(&format!("--set replicaCount=1 -f {values}")).await?;
    // The operator has backed off, and sends nothing more.
    eventually("the guard has told the owner", async || {
        Ok(lab.api.read(&cache).await?["spec"]["size"] == 3)
    })
    .await?;
    finds(&lab, "", &[]).await.map(drop)
}

/// Creates the owner, and returns the change that makes a workload its own.
pub async fn controlled_by(lab: &Lab, owner: &Value) -> Result<Value> {
    let controller = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": lab.api.create(owner).await?.body["metadata"]["uid"],
        "controller": true,
    });
    Ok(json!({"metadata": {"ownerReferences": [controller]}}))
}

/// A webhook after the guard's that sets every Deployment named `pinned` to 2.
pub async fn pin_counts(lab: &Lab) -> Result<()> {
    let patch = json!([{"op": "add", "path": "/spec/replicas", "value": 2}]);
    later_webhook(lab, "zz-pin", "request.name == 'pinned'", patch).await
}

#[tokio::test]
async fn a_policy_that_denies_the_held_count_and_a_later_webhook_are_found() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let [capped, pinned, closed] = ["capped", "pinned", "closed"].map(|name| deployment(name, 4));
    for workload in [&capped, &pinned, &closed] {
        at_rest(&lab, workload, &content_hpa(workload)).await?;
    }
    // `closed` is denied whatever its count, which is not the guard's doing.
    let rule = "request.name != 'closed' && (request.name != 'capped' || object.spec.replicas < 4)";
    require(&lab, "deployments", rule, "against the rules").await?;
    pin_counts(&lab).await?;

    let expected = ["held-count-denied hpa/capped", "count-changed-later hpa/pinned"];
    let findings = finds(&lab, "", &expected).await?;
    assert_has(text(&findings, "/0/message"), &["its count of 4", "against the rules"]);
    assert_has(text(&findings, "/1/message"), &["at 4 came back with 2"]);
    assert_eq!(lab.api.count(&pinned).await?, 4);

    // Both are as bad as `doctor` says.
    assert_eq!(lab.api.ask(&capped, "", 2).await?.status, 422);
    let relabel = json!({"metadata": {"labels": {"release": "2"}}});
    assert_eq!(lab.api.merge(&pinned, "", &relabel).await?.ok()?.count(), 2);
    Ok(())
}
