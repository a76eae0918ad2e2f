//! Captured reviews, sent straight to the guard and to the webhook that does nothing.

use std::net::SocketAddr;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::report::Target::{self, AtMost};
use crate::report::{Report, mebibytes, median};
use crate::stage::{IDLE, Stage, USUAL_SIZE};
use crate::wrk::Load;

const CONNECTIONS: usize = 16;

fn load(address: SocketAddr, route: &str, review: &str, expected: String) -> Load {
    let headers = vec!["Content-Type: application/json".to_owned()];
    Load {
        method: "POST",
        url: format!("https://{address}/{route}"),
        headers,
        exchanges: vec![(review.to_owned(), expected)],
    }
}

async fn on_guard(stage: &Stage, review: &str) -> Result<Load> {
    // Whole groups of three bytes, so that this starts the patch's own base64.
    let start = r#"[{"op":"add","path":"/spec/replicas","value":3},"#;
    Ok(load(
        stage.replica().address,
        stage.lab.guard().path().await?.trim_start_matches('/'),
        review,
        format!("\"patch\":\"{}", BASE64_STANDARD.encode(&start[..start.len() / 3 * 3])),
    ))
}

pub async fn throughput(stage: &Stage, rounds: usize, report: &mut Report) -> Result<()> {
    let review = stage.capture_review(USUAL_SIZE).await?;
    let (guard, idle) = (
        on_guard(stage, &review).await?,
        load(stage.idle_webhook, IDLE, &review, "\"allowed\":true".to_owned()),
    );
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        ours.push(guard.rate(&stage.lab, CONNECTIONS, 2).await?);
        theirs.push(idle.rate(&stage.lab, CONNECTIONS, 2).await?);
    }
    let (ours, theirs) = (median(&ours), median(&theirs));
    let dropped = stage.replica().metric("hpa_guard_audit_records_dropped_total", "").await?;
    let basis = format!(
        "{ours:.0} and {theirs:.0} a second at {:.1} KB; {dropped} records dropped",
        review.len() as f64 / 1e3
    );
    report.add(
        "Held reviews a second, over the do-nothing webhook's",
        ours / theirs,
        Target::None,
        &basis,
    );
    Ok(())
}

pub async fn sizes(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut readings = Vec::new();
    for variables in [USUAL_SIZE, 200, 2_030] {
        let review = stage.capture_review(variables).await?;
        stage.restart_guard().await?;
        let pid = stage.replica().pid()?;
        let before = mebibytes(pid, "VmHWM")?;
        let time = median(&on_guard(stage, &review).await?.latencies(&stage.lab, 3).await?);
        readings.push([review.len() as f64 / 1e3, time, mebibytes(pid, "VmHWM")? - before]);
    }
    for (place, measure, unit) in [(1, "Time", "ms"), (2, "Added memory", "MiB")] {
        let [first, last] = [readings[0], readings[2]];
        let basis: Vec<_> = readings
            .iter()
            .map(|reading| format!("{:.2} {unit} at {:.0} KB", reading[place], reading[0]))
            .collect();
        let growth = (last[place] / first[place]) / (last[0] / first[0]);
        report.add(
            &format!("{measure} for a review: its growth over the size's"),
            growth,
            AtMost(1.0),
            &basis.join(", "),
        );
    }
    Ok(())
}
