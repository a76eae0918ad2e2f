//! Start-up time and peak memory with many HPAs.

use std::time::Instant;

use anyhow::Result;
use lab::eventually;
use lab::objects::{Edit, named};
use serde_json::json;

use crate::report::Target::AtMost;
use crate::report::{Report, mebibytes, median};
use crate::stage::{CROWDED, HPAS, Stage, hpa};

/// The peak differs by a few MiB from one start to the next.
const PEAKS: usize = 3;

/// Downloads the pages and reads nothing of them but the token for the next.
async fn plain_list(stage: &Stage) -> Result<f64> {
    let (started, mut token) = (Instant::now(), String::new());
    loop {
        let page = stage.lab.api.text(&format!("{HPAS}?limit=500&continue={token}")).await?;
        let head = page.split("\"items\"").next().unwrap_or_default();
        match head.split("\"continue\":\"").nth(1).and_then(|rest| rest.split('"').next()) {
            Some(next) => next.clone_into(&mut token),
            None => return Ok(started.elapsed().as_secs_f64()),
        }
    }
}

pub async fn start_up(stage: &Stage, rounds: usize, report: &mut Report) -> Result<()> {
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        ours.push(stage.restart_guard().await?);
        plain.push(plain_list(stage).await?);
    }
    let (ours, plain) = (median(&ours), median(&plain));
    report.add(
        "Start to ready with 10,000 HPAs, over a plain paged list",
        ours / plain,
        AtMost(1.5),
        &format!("{ours:.2} and {plain:.2} s"),
    );
    Ok(())
}

pub async fn peak(stage: &Stage, hpas: &str, limit: f64, report: &mut Report) -> Result<()> {
    let mut peaks = Vec::new();
    for _ in 0..PEAKS {
        peaks.push(peak_over_a_relist(stage).await?);
    }
    let highest = peaks.iter().copied().fold(0.0, f64::max);
    let basis = format!("the highest of {peaks:.1?}");
    report.add(&format!("Peak MiB with {hpas}"), highest, AtMost(limit), &basis);
    Ok(())
}

async fn peak_over_a_relist(stage: &Stage) -> Result<f64> {
    let (lab, guard, replica) = (&stage.lab, stage.lab.guard(), stage.replica());
    stage.restart_guard().await?;
    let lists = || replica.log().matches("listed the HPAs").count();
    let (pid, listed) = (replica.pid()?, lists());

    // A restarted API server cannot resume a watch from before the last write, which forces a
    // relist.
    lab.api.create(&named("v1", "ConfigMap", &format!("after-list-{listed}"))).await?;
    lab.control_plane.kill_api_server().await?;
    lab.control_plane.start_api_server().await?;
    eventually("it has listed again", async || Ok(lists() > listed)).await?;
    guard.wait_for_index(stage.hpa_count().await?).await?;
    mebibytes(pid, "VmHWM")
}

/// HPAs as large as a tenant can make them: by a target's name, and by an annotation.
pub async fn oversized(stage: &Stage, report: &mut Report) -> Result<()> {
    let target = json!({"scaleTargetRef": {"name": "x".repeat(1_200_000)}});
    let padding = "x".repeat(250_000);
    for number in 0..700 {
        let hpa = hpa(CROWDED, &format!("large-{number}"));
        let large = if number < 220 {
            hpa.with_spec(target.clone())
        } else {
            hpa.with_annotation("padding", &padding)
        };
        stage.lab.api.create(&large).await?;
    }
    peak(stage, "220 HPAs of 1.2 MB and 480 of 250 kB", 64.0, report).await
}
