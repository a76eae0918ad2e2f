//! What `explain`, `status` and `doctor` say of a freeze or a floor.

use anyhow::Result;
use lab::objects::{deployment, hpa, text};
use lab::{Counts, Lab, Load};

use super::{explains, finds, follow, status_of};
use crate::support::{annotate, assert_has, at_rest, content_hpa};

pub async fn get_the_credit(lab: &Lab) -> Result<()> {
    let (web, object) = (deployment("web", 2), ("", "hpa/web"));
    let autoscaler = hpa("web", &web, 2, 6);
    at_rest(lab, &web, &autoscaler).await?;
    let unsaid = ["written by HPA", "6) keeps it there"];

    // The HPA's own write of 2 is what lands as the floor's 4.
    lab.metrics.set("web", Load::Cpu(250));
    lab.api.reaches(&web, 5).await?;
    lab.hpa_guard("freeze deploy/web --at-least 4").await?.ok()?;
    lab.metrics.set("web", Load::Cpu(0));
    let said = ["a floor keeps it there; HPA web (2..6) wants 2", "that of a floor that admin set"];
    explains(lab, "deploy/web", &said, &[&["lower it"], &unsaid[..]].concat()).await?;
    lab.metrics.set("web", Load::Cpu(250));
    explains(lab, "deploy/web", &[&["has 5 replicas"], &unsaid[..]].concat(), &[]).await?;

    lab.hpa_guard("freeze deploy/web --replicas 3").await?.ok()?;
    let said = ["has 3 replicas, and a freeze keeps it there", "that of a freeze that admin set"];
    explains(lab, "deploy/web", &said, &unsaid).await?;

    lab.hpa_guard("freeze deploy/web --at-least 8").await?.ok()?;
    let found = finds(lab, object, &["warning frozen"], &["above its maximum of 6"]).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;
    follow(lab, &found[0], 0, "").await?;
    finds(lab, object, &["info at-maximum", "info frozen"], &[]).await?;
    assert_eq!(counts.seen()?, [8]);
    Ok(())
}

/// With no follow-ups, nothing brings a count to a freeze that is only annotated.
pub async fn that_are_not_applied(lab: &Lab) -> Result<()> {
    lab.install("--set replicaCount=1 --set followUp.enabled=false").await?;
    for (name, key, count, way) in [
        ("stopped", "frozen-replicas", 0, 0),
        ("raised", "floor-replicas", 5, 0),
        ("dropped", "frozen-replicas", 2, 1),
    ] {
        let (workload, object) = (deployment(name, 3), format!("hpa/{name}"));
        at_rest(lab, &workload, &content_hpa(&workload)).await?;
        annotate(lab, &content_hpa(&workload), key, Some(&count.to_string())).await?;
        let found = finds(lab, ("", &object), &["warning freeze-not-held"], &["is at 3"]).await?;
        assert_eq!(text(&found[0], "/fix").starts_with('#'), count < 3, "pasting it costs no pod");
        assert_eq!(status_of(lab, name).await?["frozen"]["notHeld"], "its count is 3");
        assert_has(lab.hpa_guard("status").await?.stdout, &["not held at "]);
        explains(lab, &object, &["has 3 replicas", "freeze-not-held"], &["keeps it there"]).await?;
        let frozen = async || {
            let summary = lab.hpa_guard("status --summary -o json").await?.json()?;
            anyhow::Ok(summary[0]["frozen"].as_i64().unwrap())
        };
        let before = frozen().await?;

        follow(lab, &found[0], way, "").await?;
        let is_kept = way == 0;
        assert_eq!(lab.api.count(&workload).await?, if is_kept { count } else { 3 });
        assert_eq!(frozen().await? - before, i64::from(is_kept));
        assert!(status_of(lab, name).await?["frozen"]["notHeld"].is_null());
    }
    Ok(())
}

/// It needs a guard with no follow-ups, which does not end a stop.
pub async fn a_stop_that_nothing_has_ended(lab: &Lab) -> Result<()> {
    let (late, object) = (deployment("late", 3), ("", "hpa/late"));
    at_rest(lab, &late, &content_hpa(&late)).await?;
    lab.hpa_guard("freeze deploy/late --replicas 0").await?.ok()?;
    lab.api.reports(&content_hpa(&late), "ScalingDisabled").await?;
    let now = jiff::Timestamp::now().to_string();
    annotate(lab, &content_hpa(&late), "frozen-until", Some(&now)).await?;
    let found =
        finds(lab, object, &["warning freeze-expired"], &["still at 0", "# starts"]).await?;
    follow(lab, &found[0], 0, "").await?;
    assert_eq!(lab.api.count(&late).await?, 3);
    finds(lab, object, &[], &[]).await.map(drop)
}
