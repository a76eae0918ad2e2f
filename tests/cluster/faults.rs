//! Busy writers through restarts, rotations and outages. `--nocapture` shows what they saw.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::objects::deployment;
use lab::{BusyWriters, Counts, Lab, Load, eventually};
use serde_json::Value;

use crate::support::{assert_has, at_rest, content_hpa, guarded, scale_to_three, settle_at};

/// Until several dry runs in a row are held, since one might only have met the healthy replica.
async fn protected(lab: &Lab, workload: &Value) -> Result<Duration> {
    let all_held = async || {
        let replies =
            futures::future::try_join_all((0..6).map(|_| lab.api.ask(workload, "?dryRun=All", 99)))
                .await?;
        Ok(replies.iter().all(|reply| reply.status == 200 && reply.count() < 99))
    };
    eventually("protection is back", all_held).await
}

#[tokio::test]
async fn a_restart_an_upgrade_and_rotations_fail_no_write_and_overwrite_no_count() -> Result<()> {
    let lab = guarded("--set tls.caLifetime=30s,tls.certificateLifetime=6s").await?;
    let (web, guard) = (deployment("web", 3), lab.guard());
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    let busy = BusyWriters::start(&lab.api, &web, 4, Duration::from_millis(40));

    lab.kubectl("rollout restart -n hpa-guard deploy/hpa-guard").await?.ok()?;
    guard.wait_for_rollout().await?;
    busy.were_unharmed_by("rolling restart").await?;

    // The API server keeps its connections, so fresh handshakes are made here too.
    let (first_authorities, mut leaves) =
        (pem::parse_many(guard.ca_bundle().await?)?, HashSet::new());
    let deadline = Instant::now() + Duration::from_mins(2);
    while pem::parse_many(guard.ca_bundle().await?)?
        .iter()
        .any(|authority| first_authorities.contains(authority))
    {
        for replica in guard.replicas() {
            leaves.insert(crate::certificates::served_leaf(&lab, &replica).await?);
        }
        assert!(Instant::now() < deadline, "the CA was never replaced");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(leaves.len() > 4, "only {} certificates were served", leaves.len());
    busy.were_unharmed_by("leaf and CA rotation").await?;

    lab.install("--set timeoutSeconds=3,logLevel=debug").await?;
    busy.were_unharmed_by("chart upgrade").await?;
    assert_eq!(
        guard.all_replicas().iter().filter(|replica| replica.exit_code() == Some(0)).count(),
        4
    );
    Ok(())
}

#[tokio::test]
async fn a_dead_or_hung_guard_fails_no_write_and_stops_no_autoscaling() -> Result<()> {
    let lab = guarded("").await?;
    let (web, replicas) = (deployment("web", 1), lab.guard().replicas());
    lab.api.create(&web).await?;
    let hpa = scale_to_three(&lab, &web).await?;

    for (fault, victims, hangs) in
        [("one killed", 1, false), ("both killed", 2, false), ("both hung", 2, true)]
    {
        let busy = BusyWriters::start(&lab.api, &web, 1, Duration::from_millis(50));
        let mut counts = Counts::watch(&lab.api, &web).await?;
        for replica in &replicas[..victims] {
            if hangs { replica.hang() } else { replica.kill().await }?;
        }
        lab.metrics.set("web", Load::Cpu(200));
        eventually("the HPA has scaled", async || {
            Ok(counts.seen()?.contains(&4) && busy.writes() >= 30)
        })
        .await?;

        if victims < replicas.len() {
            // A call fails open only while the Service still sends to the dead one.
            eventually("the Service has forgotten it", async || Ok(!replicas[0].is_endpoint()))
                .await?;
            assert_eq!(busy.take_once_held().await?.failures, [""; 0], "{fault}");
            busy.were_unharmed_by("the other replica alone").await?;
        } else {
            eventually("a write lands as it was asked", async || Ok(counts.seen()?.contains(&1)))
                .await?;
        }
        for replica in &replicas {
            replica.revive();
        }
        let back = protected(&lab, &web).await?;
        let tally = busy.take_once_held().await?;
        println!("{fault}: {tally}, protected again after {back:.1?}");
        assert_eq!(tally.failures, [""; 0], "{fault}");
        assert_eq!(tally.overwrote > 0, victims == replicas.len(), "{fault}: {tally}");
        busy.were_unharmed_by("the time after it").await?;
        drop(busy);
        lab.guard().wait_for_rollout().await?;
        lab.metrics.set("web", Load::Cpu(150));
        settle_at(&lab, &web, &hpa, 3).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_api_server_restart_is_outlasted() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 1);
    lab.api.create(&web).await?;
    let hpa = scale_to_three(&lab, &web).await?;
    let busy = BusyWriters::start(&lab.api, &web, 1, Duration::from_millis(100));
    lab.control_plane.kill_api_server().await?;
    lab.control_plane.start_api_server().await?;
    let back = protected(&lab, &web).await?;
    let restarted = busy.take_once_held().await?;
    let current = Instant::now();
    lab.guard().catch_up().await?;
    let current = back + current.elapsed();
    println!("API server restart: {restarted}");
    println!("protected again after {back:.1?}, index current after {current:.1?}");
    let is_blamed = restarted.failures.iter().any(|failure| failure.contains("hpa-guard"));
    assert!(!is_blamed, "{restarted:?}");

    lab.metrics.set("web", Load::Cpu(200));
    settle_at(&lab, &web, &hpa, 4).await?;
    busy.were_unharmed_by("the time after it").await
}

#[tokio::test]
async fn without_its_watch_the_guard_steps_back_and_then_recovers() -> Result<()> {
    let lab = guarded("--set index.staleAfter=4s,index.expireAfter=12s").await?;
    let (web, guard) = (deployment("web", 3), lab.guard());
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    let outcomes = async || {
        anyhow::Ok((
            lab.api.ask(&web, "/scale?dryRun=All", 9).await?.count(),
            lab.api.ask(&web, "?dryRun=All", 2).await?.count(),
        ))
    };

    guard.cut_off(true);
    assert_eq!(outcomes().await?, (6, 3));
    eventually("scale writes pass and others are held", async || Ok(outcomes().await? == (9, 3)))
        .await?;
    eventually("every write passes", async || Ok(outcomes().await? == (9, 2))).await?;
    eventually("no replica is ready", async || {
        Ok(guard.replicas().iter().all(|replica| !replica.is_ready()))
    })
    .await?;
    assert!(guard.metric("hpa_guard_index_age_seconds", "").await? > 24.0);
    guard.logs(&["the HPA watch failed", "index_age_seconds"]).await?;
    assert!(guard.replicas()[0].status("/healthz").await.is_ok());

    lab.api
        .merge(&content_hpa(&web), "", &serde_json::json!({"spec": {"maxReplicas": 8}}))
        .await?
        .ok()?;
    guard.cut_off(false);
    let back = eventually("the new range holds", async || Ok(outcomes().await? == (8, 3))).await?;
    println!("watch cut off: protected again after {back:.1?}");
    Ok(())
}

#[tokio::test]
async fn an_expired_watch_is_replaced_by_a_new_list() -> Result<()> {
    let lab = guarded("").await?;
    let ([old, new], guard) = (["old", "new"].map(|name| deployment(name, 3)), lab.guard());
    at_rest(&lab, &old, &content_hpa(&old)).await?;

    // A restarted API server no longer has the changes that the guard missed.
    guard.cut_off(true);
    lab.api.delete(&content_hpa(&old)).await?;
    lab.api.create(&content_hpa(&new)).await?;
    // Last, so that the guard is behind even if the HPA's events reach it late.
    lab.api.create(&new).await?;
    lab.control_plane.kill_api_server().await?;
    lab.control_plane.start_api_server().await?;
    guard.cut_off(false);

    eventually("both have listed again", async || {
        Ok(guard.log().matches("listed the HPAs").count() == 4)
    })
    .await?;
    // The new HPA has no metrics, so the writer that owns the count could lower it.
    let lowered = async |web| anyhow::Ok(lab.api.ask(web, "?fieldManager=other", 2).await?.count());
    assert_eq!([lowered(&old).await?, lowered(&new).await?], [2, 3]);
    Ok(())
}

#[tokio::test]
async fn failure_policy_fail_blocks_only_updates_of_the_count() -> Result<()> {
    let lab = guarded("--set failurePolicy=Fail").await?;
    for replica in lab.guard().replicas() {
        replica.kill().await?;
    }
    let web = deployment("web", 1);
    lab.api.create_all([web.clone(), lab::objects::hpa("web", &web, 2, 5)]).await?;
    lab.api.reaches(&web, 2).await?;
    lab.api.merge(&web, "", &serde_json::json!({"spec": {"minReadySeconds": 1}})).await?.ok()?;
    assert_has(
        lab.api.ask(&web, "", 3).await?.body.to_string(),
        &["failed calling webhook", "updates.hpa-guard.io"],
    );

    lab.kubectl("delete mutatingwebhookconfiguration hpa-guard").await?.ok()?;
    eventually("the update works", async || Ok(lab.api.ask(&web, "", 3).await?.ok()?.count() == 3))
        .await?;
    Ok(())
}
