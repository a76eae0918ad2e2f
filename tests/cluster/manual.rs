//! Types the console examples of the four readers' pages on a terminal, from top to bottom.
//!
//! A command that is shown with output must print just that, but for times and the width of
//! columns. `...` stands for any words. Any other command must succeed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use lab::objects::{cluster_scoped, deployment};
use lab::{Lab, Options, Output, eventually};
use serde_json::{Value, json};

use crate::support::{ROOT, name, options};

/// These change nothing, and what they show may take a moment to come about.
const READERS: [&str; 5] =
    ["hpa-guard status", "hpa-guard audit", "hpa-guard doctor", "hpa-guard explain", "kubectl get"];

/// Each command, and what the page shows after it.
fn examples(page: &str) -> Vec<(String, String)> {
    let blocks = page.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    let joined: String = blocks.flat_map(|block| ["\n", block]).collect();
    let typed = joined.replace("\\\n", "");
    let examples = typed.split("\n$ ").skip(1).map(|one| one.split_once('\n').unwrap_or((one, "")));
    examples.map(|(command, shown)| (command.into(), shown.trim().into())).collect()
}

fn words(text: &str) -> Vec<&str> {
    let is_time = |word: &str| {
        let word = word.trim_end_matches([',', '.', ':', ';']);
        word.parse::<jiff::Timestamp>().is_ok() || word.parse::<jiff::SignedDuration>().is_ok()
    };
    text.split_whitespace().map(|word| if is_time(word) { "TIME" } else { word }).collect()
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|from| matches(rest, &printed[from..])),
        [first, rest @ ..] => printed.first() == Some(first) && matches(rest, &printed[1..]),
    }
}

async fn try_example(lab: &Lab, command: &str, shown: &str) -> Result<()> {
    // A developer's machine often has something on 8080.
    let command =
        command.replace("--create-namespace", "--create-namespace --set statusPort=28080");
    let mut terminal = lab.shell("script")?;
    terminal.envs([("SHELL", "/bin/bash"), ("NO_COLOR", "1"), ("IMAGE", "example.com/hpa-guard")]);
    terminal.args(["-qec", &format!("stty cols 120 rows 50; {command}")]);
    let output = Output::of(terminal, "/dev/null").await?;
    if shown.is_empty() {
        return output.ok().map(drop);
    }
    let printed = output.stdout.replace('\r', "");
    ensure!(matches(&words(shown), &words(&printed)), "it printed:\n{printed}");
    Ok(())
}

async fn follow(lab: &Lab, page: &str) -> Result<()> {
    let examples = examples(&std::fs::read_to_string(format!("{ROOT}/docs/{page}"))?);
    ensure!(examples.len() > 3, "{page} has lost its examples");
    for (command, shown) in examples {
        let attempt = async || try_example(lab, &command, &shown).await;
        let outcome = if READERS.iter().any(|reader| command.starts_with(reader)) {
            let is_as_shown = async || attempt().await.map(|()| true);
            eventually("it prints what is shown", is_as_shown).await.map(drop)
        } else {
            attempt().await
        };
        outcome.with_context(|| format!("{page}: {command}"))?;
    }
    Ok(())
}

async fn guarded_shop() -> Result<Lab> {
    let lab = Lab::start(Options { audit_log: true, ..options() }).await?;
    lab.install("").await?;
    lab.open_shop().await?;
    lab.guard().catch_up().await?;
    Ok(lab)
}

#[tokio::test]
async fn the_developers_page_is_true() -> Result<()> {
    follow(&guarded_shop().await?, "developers.md").await
}

#[tokio::test]
async fn the_on_call_page_is_true() -> Result<()> {
    let lab = guarded_shop().await?;
    // As an admin who rolls the guard out has it, so that a way back that is not exact would show.
    lab.kubectl("label namespace shop hpa-guard.io/mode=enforce").await?.ok()?;
    lab.install("--set mode=audit").await?;
    lab.kubectl("apply -f web.yaml").await?.ok()?;
    let node = cluster_scoped("v1", "Node", "node-1");
    lab.api.create(&node).await?;
    tokio::select! {
        followed = follow(&lab, "on-call.md") => followed?,
        ended = run_node(&lab, &node) => ended?,
    }
    assert_eq!(lab.api.count(&deployment("cart", 0)).await?, 4);
    assert_eq!(lab.api.ask(&deployment("cart", 0), "", 2).await?.ok()?.count(), 4);

    lab.kubectl("annotate hpa/web hpa-guard.io/mode=audit").await?.ok()?;
    let refusal = lab.kubectl("annotate hpa/web hpa-guard.io/mode=off").await?.failure()?;
    assert!(refusal.contains("already has a value (audit)"), "{refusal}");
    Ok(())
}

/// Takes the shop's pods while the node is not cordoned, and stops those that must go, so that a
/// drain has work to do and can end.
async fn run_node(lab: &Lab, node: &Value) -> Result<()> {
    loop {
        let is_open = lab.api.read(node).await?["spec"]["unschedulable"].is_null();
        for pod in lab.api.list("/api/v1/namespaces/shop/pods").await? {
            let path = format!("/api/v1/namespaces/shop/pods/{}", name(&pod));
            let send = async |method, suffix, body| {
                lab.api.send(method, &format!("{path}{suffix}"), "application/json", &body).await
            };
            if pod["metadata"]["deletionTimestamp"].is_string() {
                send(Method::DELETE, "", json!({"gracePeriodSeconds": 0})).await?;
            } else if is_open && pod["spec"]["nodeName"].is_null() {
                let binding =
                    json!({"metadata": {"name": name(&pod)}, "target": {"name": "node-1"}});
                send(Method::POST, "/binding", binding).await?;
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::test]
async fn the_admins_page_is_true_and_leaves_nothing_behind() -> Result<()> {
    let lab = Lab::start(options()).await?;
    lab.open_shop().await?;
    follow(&lab, "admins.md").await?;
    let left = lab.kubectl("get namespaces,crd,hpa,deploy,mutatingwebhookconfigurations -o json");
    let left = left.await?.ok()?.stdout;
    assert!(!left.contains("hpa-guard.io"), "{left}");
    assert_eq!(lab.api.count(&deployment("web", 0)).await?, 3);
    Ok(())
}

#[tokio::test]
async fn the_auditors_page_is_true() -> Result<()> {
    let lab = guarded_shop().await?;
    let ci = "--as ci --as-group system:masters";
    lab.kubectl(&format!("apply -f web.yaml {ci}")).await?.ok()?;
    lab.hpa_guard("freeze deploy/cart --reason migration").await?.ok()?;
    lab.kubectl(&format!("scale deploy/cart --replicas 2 {ci}")).await?.failure()?;
    lab.kubectl(&format!("annotate hpa/web hpa-guard.io/trusted-users=ci {ci}")).await?.ok()?;
    // The stand-in for the kubelet serves no logs.
    lab.guard().logs(&["trusted-users-set"]).await?;
    lab.file("guard.log", lab.guard().log())?;
    follow(&lab, "auditors.md").await
}
