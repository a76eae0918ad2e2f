//! The index stays right, and quiet, through what happens to a cluster.

use anyhow::Result;
use lab::objects::{Edit, deployment, text};
use lab::{Lab, Options, eventually};
use serde_json::json;

use crate::support::{at_rest, content_hpa, guarded, options};

#[tokio::test]
async fn after_etcd_is_restored_the_index_follows_it_back() -> Result<()> {
    let lab = guarded("").await?;
    let [lost, back] = ["lost", "back"].map(|name| deployment(name, 3));
    at_rest(&lab, &back, &content_hpa(&back)).await?;
    lab.api.create(&lost).await?;
    lab.control_plane.back_up(&lab.tools).await?;

    // So many that the restored cluster is behind the guard's watch for a good while.
    for number in 0..300 {
        lab.api
            .merge(&lost, "/status", &json!({"status": {"collisionCount": number}}))
            .await?
            .ok()?;
    }
    lab.api.delete(&content_hpa(&back)).await?;
    lab.api
        .create(&content_hpa(&lost).with_annotation("hpa-guard.io/frozen-replicas", "3"))
        .await?;
    lab.guard().catch_up().await?;
    assert_eq!(lab.api.ask(&lost, "/scale?dryRun=All", 4).await?.status, 403);
    lab.control_plane.stop_controllers().await?;
    lab.control_plane.restore(&lab.tools).await?;

    let took = eventually("the index is the cluster's", async || {
        let writes = (0..6).map(async |_| {
            let scaled = lab.api.ask(&lost, "/scale?dryRun=All", 4).await?;
            anyhow::Ok((scaled.count(), lab.api.ask(&back, "?dryRun=All", 2).await?.count()))
        });
        Ok(futures::future::try_join_all(writes).await? == [(4, 3); 6])
    })
    .await?;
    assert!(took.as_secs() < 60, "{took:?}");
    Ok(())
}

#[tokio::test]
async fn oversized_hpas_are_indexed_and_a_repeated_hold_costs_no_api_call() -> Result<()> {
    let lab = Lab::start(Options { audit_log: true, ..options() }).await?;
    let web = deployment("web", 3);
    let padded = content_hpa(&web).with_annotation("padding", &"<".repeat(250_000));
    let aimless = content_hpa(&web).with(json!({
        "metadata": {"name": "aimless"},
        "spec": {"scaleTargetRef": {"name": "web".to_owned() + &"x".repeat(100_000)}},
    }));
    at_rest(&lab, &web, &padded).await?;
    lab.api.create(&aimless).await?;
    let guard = lab.install("--set replicaCount=1,index.staleAfter=4s").await?;
    guard.wait_for_index(2).await?;
    let freeze = json!({}).with_annotation("hpa-guard.io/frozen-replicas", "3");
    lab.api.merge(&padded, "", &freeze).await?.ok()?;
    guard.logs(&["freeze-set"]).await?;

    let calls = || {
        let mut entries = lab.control_plane.audit_log()?;
        entries.retain(|entry| text(entry, "/user/username").ends_with(":hpa-guard"));
        let call =
            |entry| format!("{} {}", text(entry, "/verb"), text(entry, "/objectRef/resource"));
        anyhow::Ok(entries.iter().map(call).collect::<Vec<_>>())
    };
    let rounds = |from: usize| {
        anyhow::Ok(calls()?[from..].iter().filter(|call| call.contains("horizontal")).count())
    };
    // The first hold, and the freeze, are looked into once.
    lab.api.ask(&web, "", 2).await?.ok()?;
    let start = calls()?.len();
    eventually("the watch has been renewed", async || Ok(rounds(start)? >= 8)).await?;
    let start = calls()?.len();
    eventually("it has been renewed again", async || {
        assert_eq!(lab.api.ask(&web, "", 2).await?.ok()?.count(), 3);
        Ok(rounds(start)? >= 12)
    })
    .await?;
    let is_expected = |call: &String| {
        call.starts_with("watch ") || call.ends_with(" events") || call.ends_with(" replicaaudits")
    };
    let others: Vec<_> =
        calls()?.split_off(start).into_iter().filter(|call| !is_expected(call)).collect();
    assert_eq!(others, [""; 0]);
    Ok(())
}
