//! How long a hand-back takes beyond its deliberate wait, beside a plain write to `/scale`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lab::Counts;
use lab::objects::Edit;
use serde_json::{Value, json};

use crate::report::Target::AtMost;
use crate::report::{Report, median};
use crate::stage::{GUARDED, Stage, UNGUARDED, USUAL_SIZE, create_hpa, hpa, manifest};

/// For a replacement of the autoscaler to appear.
pub const DELIBERATE_WAIT: Duration = Duration::from_secs(3);

/// A Deployment of 3, in a Helm release of its own.
pub fn released(namespace: &str, name: &str) -> Value {
    manifest(namespace, 3, USUAL_SIZE)
        .with(json!({"metadata": {"name": name, "labels": {"released": ""}}}))
        .with_annotation("meta.helm.sh/release-name", name)
}

pub async fn latency(stage: &Stage, rounds: usize, report: &mut Report) -> Result<()> {
    let api = &stage.lab.api;
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        let name = format!("released-{round}");
        let [held, free] = [GUARDED, UNGUARDED].map(|namespace| released(namespace, &name));
        let hpa = hpa(GUARDED, &name);
        api.apply(&held, "helm").await?.ok()?;
        api.apply(&free, "helm").await?.ok()?;
        create_hpa(api, &hpa).await?;
        stage.lab.guard().wait_for_index(stage.hpa_count().await?).await?;
        api.apply(&held.with_spec(json!({"replicas": 5})), "helm").await?.ok()?;

        // Both are timed until a watch shows the count, and both find the API server idle.
        let (held_counts, free_counts) =
            (Counts::watch(api, &held).await?, Counts::watch(api, &free).await?);
        let since = |start: Instant, counts: &Counts| {
            let (seen, _) = *counts.timeline().get(1).context("the count has not changed")?;
            anyhow::Ok(seen.saturating_duration_since(start).as_secs_f64() * 1e3)
        };
        let deleted = Instant::now();
        api.delete(&hpa).await?;
        tokio::time::sleep(DELIBERATE_WAIT / 2).await;
        let written = Instant::now();
        api.ask(&free, "/scale", 5).await?.ok()?;
        lab::eventually("it is handed back", async || Ok(held_counts.timeline().len() > 1)).await?;
        ours.push(since(deleted + DELIBERATE_WAIT, &held_counts)?);
        plain.push(since(written, &free_counts)?);
    }
    let (ours, plain) = (median(&ours), median(&plain));
    let measure = "A hand-back, from the HPA's deletion and less the wait, over a /scale write";
    report.add(measure, ours / plain, AtMost(10.0), &format!("{ours:.1} and {plain:.1} ms"));
    Ok(())
}
