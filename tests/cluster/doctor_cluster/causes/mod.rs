//! States in which the obvious cause is the wrong one, and the obvious fix does harm.

mod capacity;
mod freezes;
mod parked;
mod writers;

use anyhow::{Context, Result, ensure};
use lab::objects::{items, text};
use lab::{Helm, Lab, Options, eventually};
use serde_json::Value;

use super::fixes::paste;
use crate::support::{guarded, options};

#[tokio::test]
async fn with_no_guard_the_true_cause_is_named() -> Result<()> {
    let controllers = "horizontalpodautoscaling,deployment,replicaset,statefulset,resourcequota";
    let lab = Lab::start(Options { controllers, ..options() }).await?;
    capacity::a_quota(&lab, "Deployment").await?;
    capacity::a_quota(&lab, "StatefulSet").await?;
    capacity::no_node(&lab).await?;
    capacity::an_ordered_start(&lab).await?;
    capacity::a_limit_below_the_target(&lab).await?;
    capacity::a_target_of_another_kind(&lab).await?;
    capacity::a_rate_limited_fall(&lab).await?;
    for helm in [Helm::V3, Helm::V4] {
        writers::a_release_that_repeats_a_key(&lab, helm).await?;
    }
    Ok(())
}

#[tokio::test]
async fn under_the_guard_the_true_cause_is_named() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    parked::by_each_program(&lab).await?;
    parked::by_kedas_pauses(&lab).await?;
    writers::operators_that_work_and_one_that_waits(&lab).await?;
    writers::a_fight_through_zero(&lab).await?;
    writers::an_hpa_that_has_gone(&lab).await?;
    writers::an_applier_that_only_drops_its_count(&lab).await?;
    writers::advice_before_an_uninstall(&lab).await?;
    freezes::get_the_credit(&lab).await?;
    freezes::that_are_not_applied(&lab).await?;
    freezes::a_stop_that_nothing_has_ended(&lab).await
}

/// What `doctor` with these flags reports on one object.
async fn findings_on(lab: &Lab, flags: &str, object: &str) -> Result<Vec<Value>> {
    let all = lab.hpa_guard(&format!("doctor -o json {flags}")).await?.json()?;
    Ok(items(&all, "").iter().filter(|one| one["object"] == object).cloned().collect())
}

/// Waits for just these findings on an object, each as its severity and code, with these words
/// among their messages and fixes.
async fn finds(
    lab: &Lab,
    (flags, object): (&str, &str),
    expected: &[&str],
    words: &[&str],
) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    eventually(&format!("doctor finds {expected:?} on {object}"), async || {
        found = findings_on(lab, flags, object).await?;
        let joined = |fields: [&str; 2]| -> Vec<_> {
            found.iter().map(|one| fields.map(|field| text(one, field)).join(" ")).collect()
        };
        let (codes, said) = (joined(["/severity", "/code"]), joined(["/message", "/fix"]).concat());
        ensure!(codes == expected && words.iter().all(|it| said.contains(it)), "{codes:?} {said}");
        Ok(true)
    })
    .await?;
    for one in &found {
        println!("{}\n  {}", one["message"], one["fix"]);
    }
    Ok(found)
}

/// Runs one of the commands in a finding's fix, and returns what it printed.
async fn follow(lab: &Lab, finding: &Value, place: usize, edit: &str) -> Result<String> {
    let commands = paste::commands_in(text(finding, "/fix"));
    paste::run(lab, commands.get(place).context("the fix has no such command")?, edit).await
}

/// Waits until `explain` says all of the one, and then it must say none of the other.
async fn explains(lab: &Lab, arguments: &str, said: &[&str], unsaid: &[&str]) -> Result<()> {
    let mut prose = String::new();
    eventually(&format!("explain {arguments} says {said:?}"), async || {
        prose = lab.hpa_guard(&format!("explain {arguments}")).await?.ok()?.stdout;
        ensure!(said.iter().all(|words| prose.contains(words)), "{prose}");
        Ok(true)
    })
    .await?;
    println!("{prose}");
    ensure!(!unsaid.iter().any(|words| prose.contains(words)), "it says one of {unsaid:?}");
    Ok(())
}

async fn status_of(lab: &Lab, name: &str) -> Result<Value> {
    let rows = lab.hpa_guard("status -o json").await?.ok()?.json()?;
    items(&rows, "").iter().find(|row| row["name"] == name).cloned().context("it has no row")
}
