//! Follows every fix that `doctor` prints, in each state of the guard that can print it.

mod cases;
pub mod paste;
mod scenes;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use lab::objects::{Edit, cluster_scoped, crd, items, namespace, text};
use lab::{Lab, eventually};
use serde_json::{Value, json};

use self::cases::{CASES, Case, Scene, State, Step};
use crate::support::{assert_has, options};

#[test]
fn every_code_has_a_case() {
    // A unit test keeps this table complete.
    let manual = include_str!("../../../../docs/troubleshooting.md");
    let (_, table) = manual.split_once("## Finding codes").unwrap();
    // The test of leaving follows the fixes of the codes about being without the guard.
    let rows = table.lines().filter(|row| !row.contains("ithout the guard"));
    // The quick tests follow the fixes of the codes that only files can have.
    let rows = rows.filter(|row| !row.contains("| In a repository, "));
    let rows = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    assert_eq!(rows.collect::<BTreeSet<_>>(), CASES.iter().map(Case::code).collect());

    for case in CASES {
        for (place, _) in case.steps.iter().enumerate().filter(|(_, step)| **step == Step::Twin) {
            let mut twins = CASES.iter().filter(|twin| twin.code() == case.code());
            let runs_it = |twin: &Case| {
                twin.states == case.states
                    && twin.steps.get(place).is_some_and(|step| *step != Step::Twin)
            };
            assert!(twins.any(runs_it), "no case runs command {place} of {}", case.finding);
        }
    }
}

#[test]
fn the_page_that_a_fix_names_shows_how_to_install() {
    let install = include_str!("../../../../docs/admins.md");
    assert_has(install, &["helm upgrade --install hpa-guard"]);
}

#[tokio::test]
async fn with_no_guard() -> Result<()> {
    follow_all(State::NoGuard).await
}

#[tokio::test]
async fn in_mode_audit() -> Result<()> {
    follow_all(State::Audit).await
}

#[tokio::test]
async fn in_mode_enforce() -> Result<()> {
    follow_all(State::Enforce).await
}

async fn follow_all(state: State) -> Result<()> {
    let lab = Lab::start(options()).await?;
    scenes::before_the_guard(&lab).await?;
    if state != State::NoGuard {
        let mode = if state == State::Audit { "audit" } else { "enforce" };
        lab.install(&format!("--set replicaCount=1 --set mode={mode}")).await?;
        scenes::under_the_guard(&lab, state).await?;
    }
    let fallen = watch_for_falls(&lab);
    for case in CASES.iter().filter(|case| case.states.contains(&state)) {
        let flags = set_scene(&lab, case.scene).await?;
        follow(&lab, case, flags).await.with_context(|| format!("{} {flags}", case.finding))?;
    }
    let asked = CASES.iter().filter(|case| case.states.contains(&state));
    let asked = asked.filter_map(Case::lowered).map(String::from).collect();
    assert_eq!(*fallen.lock().unwrap(), asked, "the workloads that lost pods");
    let parked = lab::objects::deployment("parked", 0);
    assert_eq!(lab.api.count(&parked).await?, 0, "it was started beside its Rollout");
    Ok(())
}

/// The names of the workloads whose count falls from now on.
fn watch_for_falls(lab: &Lab) -> Arc<Mutex<BTreeSet<String>>> {
    let fallen = Arc::<Mutex<BTreeSet<_>>>::default();
    for kind in ["deployments", "statefulsets"] {
        let (api, fallen, mut counts) = (lab.api.clone(), Arc::clone(&fallen), HashMap::new());
        let note = move |workload: Value, _| {
            let (name, count) = (text(&workload, "/metadata/name"), &workload["spec"]["replicas"]);
            let before = counts.insert(name.to_owned(), count.as_i64()).flatten();
            // These flip by themselves, until their fix is followed.
            if count.as_i64() < before && !name.starts_with("fought") {
                fallen.lock().unwrap().insert(name.to_owned());
            }
        };
        let collection = format!("/apis/apps/v1/namespaces/shop/{kind}");
        tokio::spawn(async move { api.watch(&collection, "", note).await });
    }
    fallen
}

/// Returns the flags with which `doctor` sees it.
async fn set_scene(lab: &Lab, scene: Scene) -> Result<&'static str> {
    match scene {
        Scene::AsItIs(flags) => return Ok(flags),
        Scene::Labelled(key, value) => {
            let labels = json!({"metadata": {"labels": {key: value}}});
            lab.api.apply(&namespace("tea").with(labels), "scene&force=true").await?.ok()?;
            return Ok("-n tea");
        }
        Scene::NoRecords => {
            let flags = "--reuse-values --set audit.replicaAudits=false --set index.staleAfter=5s";
            lab.install(flags).await?;
            let _ = lab.api.delete(&crd("replicaaudits.hpa-guard.io")).await;
        }
        Scene::NoPolicy => {
            lab.kubectl("delete validatingadmissionpolicy hpa-guard").await?.ok()?;
        }
        Scene::CutOff => lab.guard().cut_off(true),
        Scene::Killed => {
            for pod in lab.guard().replicas() {
                pod.kill().await?;
            }
        }
        Scene::NoMetrics => {
            let api = "v1beta1.metrics.k8s.io";
            let api = cluster_scoped("apiregistration.k8s.io/v1", "APIService", api);
            lab.api.merge(&api, "", &json!({"spec": {"service": {"name": "gone"}}})).await?.ok()?;
        }
    }
    Ok("")
}

async fn find(lab: &Lab, case: &Case, flags: &str) -> Result<Result<Value, Value>> {
    let findings = lab.hpa_guard(&format!("doctor -o json {flags}")).await?.json()?;
    let is_it = |one: &&Value| {
        ["/severity", "/code", "/object"].map(|field| text(one, field)).join(" ") == case.finding
    };
    let found = items(&findings, "").iter().find(is_it).cloned();
    Ok(found.ok_or(findings))
}

async fn follow(lab: &Lab, case: &Case, flags: &str) -> Result<()> {
    let mut finding = Value::Null;
    eventually("doctor finds it", async || {
        finding = find(lab, case, flags).await?.map_err(|all| anyhow::anyhow!("{all:#}"))?;
        Ok(true)
    })
    .await?;
    let fix = text(&finding, "/fix");
    println!("{}\n  {}\n  {fix}", case.finding, text(&finding, "/message"));
    assert_has(format!("{} {fix}", text(&finding, "/message")), &[case.says]);
    let commands = paste::commands_in(fix);
    ensure!(commands.len() == case.steps.len(), "{commands:?} do not match {:?}", case.steps);

    for (command, step) in commands.into_iter().zip(case.steps) {
        let edit = match step {
            Step::Twin => continue,
            Step::Edits(script) => script,
            _ => "",
        };
        let is_commented = !fix.starts_with(command);
        ensure!(is_commented || !matches!(step, Step::Lowers(_)), "pasting {fix} costs pods");
        let output = paste::run(lab, command, edit).await?;
        match step {
            Step::Shows(words) => assert_has(output, &[words]),
            Step::Stores(query, value) => {
                assert_eq!(lab.kubectl(&format!("get {query}")).await?.ok()?.stdout, *value);
            }
            _ => {
                let is_gone = async || Ok(find(lab, case, flags).await?.is_err());
                eventually(&format!("{command} has cured it"), is_gone).await?;
            }
        }
    }
    Ok(())
}
