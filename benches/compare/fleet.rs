//! The commands that work on many workloads.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::Output;
use lab::objects::{Edit, deployment, items, namespace};
use serde_json::Value;

use crate::report::Target::AtMost;
use crate::report::{Report, median};
use crate::stage::{self, CROWDED, Stage};

const MAINTAINED: &str = "maintained";
const TOGETHER: usize = 20;
/// kubectl takes many seconds for each.
const MAX_LIST_ROUNDS: usize = 3;

async fn timed(command: impl Future<Output = Result<Output>>) -> Result<(f64, Output)> {
    let started = Instant::now();
    let output = command.await?.ok()?;
    Ok((started.elapsed().as_secs_f64(), output))
}

/// As `kubectl apply` leaves it, so that each has a risk to be found.
fn applied(namespace: &str, number: usize) -> Value {
    let manifest = deployment(&format!("app-{number}"), 3).in_namespace(namespace);
    let key = "kubectl.kubernetes.io/last-applied-configuration";
    manifest.with_annotation(key, &manifest.to_string())
}

pub async fn status(stage: &Stage, rounds: usize, report: &mut Report) -> Result<()> {
    let lab = &stage.lab;
    let hpas =
        format!("/apis/autoscaling/v2/namespaces/{CROWDED}/horizontalpodautoscalers?limit=1");
    let others = lab.api.get(&hpas).await?["metadata"]["remainingItemCount"].as_u64();
    let count = usize::try_from(others.unwrap_or(0))? + 1;
    eprintln!("creating {count} Deployments in {CROWDED}");
    // Other cases make their own app-0.
    lab.api.create_all((1..count).map(|number| applied(CROWDED, number))).await?;

    let (mut ours, mut summed, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds.min(MAX_LIST_ROUNDS) {
        let (seconds, output) = timed(lab.hpa_guard("status -A")).await?;
        let found = output.stdout.lines().filter(|line| line.starts_with(CROWDED));
        ensure!(found.filter(|line| line.contains("kubectl apply (3)")).count() == count - 1);
        ours.push(seconds);
        let (seconds, output) = timed(lab.hpa_guard("status -A --summary -o json")).await?;
        let is_ours = |row: &Value| {
            row["namespace"] == CROWDED && row["stillAsking"].as_u64() >= Some(count as u64 - 1)
        };
        ensure!(items(&output.json()?, "").iter().any(is_ours), "{}", output.stdout);
        summed.push(seconds);
        let (seconds, output) = timed(lab.kubectl("get hpa,deploy -A -o json")).await?;
        ensure!(items(&output.json()?, "/items").len() >= 2 * count - 1);
        theirs.push(seconds);
    }
    let (ours, summed, theirs) = (median(&ours), median(&summed), median(&theirs));
    report.add(
        &format!("`status -A` with {count} workloads, over `kubectl get hpa,deploy -A -o json`"),
        ours / theirs,
        AtMost(1.0),
        &format!("{ours:.2} and {theirs:.2} s"),
    );
    report.add(
        &format!("`status -A --summary` with {count} workloads, over `status -A`"),
        summed / ours,
        AtMost(1.2),
        &format!("{summed:.2} and {ours:.2} s"),
    );
    Ok(())
}

pub async fn freeze(stage: &Stage, rounds: usize, report: &mut Report) -> Result<()> {
    let lab = &stage.lab;
    lab.api.create(&namespace(MAINTAINED)).await?;
    lab.api.create_all((0..TOGETHER).map(|number| applied(MAINTAINED, number))).await?;
    stage.add_hpas(MAINTAINED, 0..TOGETHER).await?;

    let (mut one, mut all) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        for (times, which, count) in [(&mut one, "deploy/app-0", 1), (&mut all, "--all", TOGETHER)]
        {
            let freeze = format!("freeze -n {MAINTAINED} {which}");
            let (seconds, output) = timed(lab.hpa_guard(&freeze)).await?;
            ensure!(output.stdout.matches("is frozen at 3").count() == count);
            times.push(seconds);
            lab.hpa_guard(&format!("un{freeze}")).await?.ok()?;
            stage.wait_for_records(MAINTAINED).await?;
        }
    }
    let (one, all) = (median(&one), median(&all));
    let basis = format!("{all:.3} and {one:.3} s");
    report.add("Freezing twenty workloads, over freezing one", all / one, AtMost(3.0), &basis);

    // The other cases count the cluster's HPAs.
    for number in 0..TOGETHER {
        lab.api.delete(&stage::hpa(MAINTAINED, &format!("app-{number}"))).await?;
    }
    Ok(())
}
