//! Reviews that no write stands behind, sent straight to the replicas by one who has the path.

use anyhow::Result;
use lab::objects::{Edit, named, text};
use lab::{Lab, Options, eventually};
use serde_json::{Value, json};

use super::App;
use crate::support::options;

const FLAGS: &str = r#"--set-json 'followUp.owners=[
    {"group": "example.com", "resource": "caches", "kind": "Cache",
    "replicasPath": ".spec.size"}]'"#;

/// Returns whether the replicas took it for a write to hold or a setting to record.
async fn forge(lab: &Lab, old: &Value, change: Value) -> Result<bool> {
    let (group, version) = text(old, "/apiVersion").split_once('/').unwrap();
    let plural = text(old, "/kind").to_lowercase() + "s";
    let request = json!({
        "uid": "forged",
        "resource": {"group": group, "version": version, "resource": plural},
        "operation": "UPDATE",
        "userInfo": {"username": "admin"},
        "options": {"fieldManager": "helm"},
        "object": old.with(change),
        "oldObject": old,
    });
    let mut is_believed = true;
    for replica in lab.guard().replicas() {
        let (client, url) = lab.guard().direct(&replica).await?;
        let answer = client.post(url).body(json!({"request": request}).to_string()).send().await?;
        is_believed &= answer.text().await?.contains("auditAnnotations");
    }
    Ok(is_believed)
}

#[tokio::test]
async fn a_forged_review_brings_about_no_write() -> Result<()> {
    let lab = Lab::start(Options { audit_log: true, ..options() }).await?;
    lab.define("example.com/v1", "Cache", json!({})).await?;
    lab.install(FLAGS).await?;
    let [noted, alone, unowned, mut owned, last] =
        ["noted", "alone", "unowned", "owned", "last"].map(App::new);
    let mut owners = Vec::new();
    for (name, size) in [("unowned", 1), ("owned", 3)] {
        let cache = named("example.com/v1", "Cache", name).with_spec(json!({"size": size}));
        let uid = lab.api.create(&cache).await?.body["metadata"]["uid"].take();
        let reference = json!({
            "apiVersion": "example.com/v1",
            "kind": "Cache",
            "name": name,
            "uid": uid,
            "controller": true,
        });
        owners.push(json!({"metadata": {"ownerReferences": [reference]}}));
    }
    owned.workload = owned.workload.with(owners[1].clone());
    App::install_all(&lab, &[&noted, &alone, &unowned, &owned, &last]).await?;
    lab.api.delete(&alone.hpa).await?;
    lab.guard().catch_up().await?;

    let asking = |count| json!({"spec": {"replicas": count}});
    let stored = async |object| {
        Ok::<_, anyhow::Error>(
            lab.api.read(object).await?.with(json!({"metadata": {"managedFields": null}})),
        )
    };
    assert!(forge(&lab, &stored(&alone.workload).await?, asking(1)).await?);
    assert!(forge(&lab, &stored(&noted.workload).await?, asking(50)).await?);
    lab.api.delete(&noted.hpa).await?;
    assert!(
        forge(&lab, &stored(&unowned.workload).await?.with(owners[0].clone()), asking(1)).await?
    );
    assert!(forge(&lab, &stored(&owned.workload).await?.with(asking(6)), asking(1)).await?);
    let freeze = json!({}).with_annotation("hpa-guard.io/frozen-replicas", "0");
    assert!(forge(&lab, &stored(&owned.hpa).await?, freeze).await?);

    // A real fall to 1 waits as long as the forged one, so it shows that all of them were looked
    // at.
    lab.api.delete(&last.hpa).await?;
    lab.guard().catch_up().await?;
    assert_eq!(lab.api.ask(&last.workload, "?fieldManager=helm", 1).await?.ok()?.count(), 3);
    lab.api.reaches(&last.workload, 1).await?;
    let written = || {
        let mut entries = lab.control_plane.audit_log()?;
        entries.retain(|entry| {
            text(entry, "/user/username").ends_with(":hpa-guard")
                && !["get", "list", "watch"].contains(&text(entry, "/verb"))
                && ["deployments", "caches"].contains(&text(entry, "/objectRef/resource"))
        });
        anyhow::Ok(
            entries
                .iter()
                .map(|entry| text(entry, "/objectRef/name").to_owned())
                .collect::<Vec<_>>(),
        )
    };
    eventually("the log has the real one", async || Ok(!written()?.is_empty())).await?;
    assert!(written()?.iter().all(|name| name == "last"), "{:?}", written()?);
    Ok(())
}
