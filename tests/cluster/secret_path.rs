//! Only a review on the secret path is believed.

use std::time::Duration;

use anyhow::Result;
use lab::flood::post;
use lab::objects::{deployment, items, named, text};
use lab::{BusyWriters, Lab, OPERATOR_USER, eventually};
use serde_json::{Value, json};

use crate::support::{REVIEW, assert_has, at_rest, content_hpa, guarded};

/// Creates `web`, which the example review is about. The tests of each TLS mode call this.
pub async fn other_paths_are_allowed_and_change_nothing(lab: &Lab) -> Result<()> {
    let (guard, web) = (lab.guard(), deployment("web", 3));
    at_rest(lab, &web, &content_hpa(&web)).await?;
    let (path, replicas) = (guard.path().await?, guard.replicas());
    let guesses = ["/mutate", "/", &format!("/mutate/{:032}", 0), &path[..path.len() - 1]];
    let uid = serde_json::from_str::<Value>(REVIEW)?["request"]["uid"].take();
    let decisions = guard.metric("hpa_guard_decisions_total", "").await?;
    for replica in &replicas {
        let (client, url) = guard.direct(replica).await?;
        for guess in guesses {
            let answer = post(&(client.clone(), url.replace(&path, guess)), REVIEW).await?;
            let answer: Value = serde_json::from_str(&answer.body)?;
            assert_eq!(answer["response"], json!({"uid": uid, "allowed": true}), "{guess}");
        }
        assert!(replica.metric("hpa_guard_requests_ignored_total", "").await? >= 4.0);
    }
    assert!((guard.metric("hpa_guard_decisions_total", "").await? - decisions).abs() < 0.5);

    // Each replica keeps its records in order, so one of a guess would come before this one.
    for replica in &replicas {
        let review = REVIEW.replace(OPERATOR_USER, "believed");
        assert!(post(&guard.direct(replica).await?, review).await?.is_patched());
    }
    let ledger = named("hpa-guard.io/v1", "ReplicaAudit", "deployment-web");
    let mut everything = String::new();
    eventually("the believed reviews are recorded everywhere", async || {
        let (ledger, events) =
            (lab.api.read(&ledger).await?, lab.api.text("/api/v1/events").await?);
        everything = format!("{ledger} {events} {}", guard.log());
        Ok(ledger["total"].as_u64() >= Some(replicas.len() as u64)
            && events.contains("believed")
            && guard.records().len() >= replicas.len())
    })
    .await?;
    everything += &replicas[0].status("/metrics").await?;
    assert!(!everything.contains(OPERATOR_USER) && !everything.contains(digits(&path)));
    Ok(())
}

fn digits(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

async fn set_paths(lab: &Lab, path: Option<&str>) -> Result<()> {
    let mut stored = lab.api.read(&lab.guard().webhooks()).await?;
    for webhook in stored["webhooks"].as_array_mut().unwrap() {
        webhook["clientConfig"]["service"]["path"] = json!(path);
    }
    lab.api.put(&stored).await?.ok().map(drop)
}

async fn paths_become(lab: &Lab, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let all_have_it = async || {
        let stored = lab.api.read(&lab.guard().webhooks()).await?;
        let mut webhooks = items(&stored, "/webhooks").iter();
        Ok(webhooks.all(|webhook| is_wanted(text(webhook, "/clientConfig/service/path"))))
    };
    eventually("every webhook has the path", all_have_it).await.map(drop)
}

#[tokio::test]
async fn it_heals_is_replaced_without_a_gap_and_is_never_shown() -> Result<()> {
    let lab = guarded("--set failurePolicy=Fail,logLevel=debug").await?;
    other_paths_are_allowed_and_change_nothing(&lab).await?;
    let (guard, web) = (lab.guard(), deployment("web", 3));
    let first = guard.path().await?;

    let busy = BusyWriters::start(&lab.api, &web, 2, Duration::from_millis(100));
    let leaked = guard.direct(&guard.replicas()[0]).await?;
    lab.api.delete(&guard.object("v1", "Secret", "-ca")).await?;
    paths_become(&lab, |path| path != first).await?;
    let second = guard.path().await?;
    // A fresh client, which trusts the new CA too.
    let leaked = (guard.direct(&guard.replicas()[0]).await?.0, leaked.1);
    let is_worthless = async || Ok(!post(&leaked, REVIEW).await?.is_patched());
    eventually("the old path is no longer believed", is_worthless).await?;
    busy.were_unharmed_by("a new path").await?;

    for wrong in [None, Some("/other")] {
        set_paths(&lab, wrong).await?;
        paths_become(&lab, |path| path == second).await?;
        assert_eq!(busy.take_once_held().await?.failures, [""; 0]);
    }
    drop(busy);

    // What a rollback sets must last until the older pods have come.
    set_paths(&lab, Some("/mutate")).await?;
    let both_say_so = async || Ok(guard.log().matches("the path of an older chart").count() == 2);
    eventually("both replicas have seen it", both_say_so).await?;
    assert_eq!(guard.path().await?, "/mutate");
    set_paths(&lab, None).await?;
    paths_become(&lab, |path| path == second).await?;

    for replica in guard.replicas() {
        replica.kill().await?;
    }
    // The API server itself does tell the writer, as the threat model says.
    assert_has(lab.api.ask(&web, "", 5).await?.body.to_string(), &[&second]);
    let mut shown = guard.log();
    for command in ["doctor -A -o json", "status -A", "explain deploy/web"] {
        let output = lab.hpa_guard(command).await?;
        shown.extend([output.stdout, output.stderr]);
    }
    assert_has(&shown, &["guard-not-called"]);
    assert!(!shown.contains(digits(&first)) && !shown.contains(digits(&second)));
    Ok(())
}
