use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use lab::objects::{Edit, deployment, items, named, text};
use lab::{Api, HOSTILE_USER, Helm, Lab, OPERATOR_USER, Operator, Options, eventually};
use serde_json::{Value, json};

use crate::support::{AS_TERRAFORM, REVIEW, assert_has, at_rest, column, content_hpa, options};

const EVENTS: &str = "/api/v1/namespaces/shop/events?fieldSelector=source%3Dhpa-guard";

pub async fn start(flags: &str) -> Result<(Lab, Value)> {
    let lab = Lab::start(Options { audit_log: true, ..options() }).await?;
    lab.install(flags).await?;
    let web = deployment("web", 3);
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    Ok((lab, web))
}

/// Has a write held, and waits until the Deployment's status has followed its note. The API server
/// would admit a write twice if it met that, and both times would be recorded.
pub async fn hold_and_rest(api: &Api, web: &Value, count: i64) -> Result<()> {
    let held = api.ask(web, "", count).await?.ok()?;
    assert_eq!(held.count(), 3);
    let cached = format!("{}?resourceVersion=0", lab::objects::path_of(web));
    let rests = async || {
        let status = api.get(&cached).await?["status"].take();
        Ok(status["observedGeneration"] == held.body["metadata"]["generation"])
    };
    eventually("the status rests", rests).await.map(drop)
}

pub fn ledger() -> Value {
    named("hpa-guard.io/v1", "ReplicaAudit", "deployment-web")
}

pub async fn counted(lab: &Lab, total: usize) -> Result<Duration> {
    eventually(&format!("{total} attempts are stored"), async || {
        let events: u64 =
            lab.api.list(EVENTS).await?.iter().filter_map(|event| event["count"].as_u64()).sum();
        let stored = lab.api.read(&ledger()).await?["total"].take();
        ensure!(
            stored == total && events == total as u64,
            "the ReplicaAudit has {stored}, and the Events {events}"
        );
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn a_held_write_reaches_every_destination_and_a_dry_run_none() -> Result<()> {
    let (lab, web) = start("").await?;
    let (guard, operator) = (lab.guard(), lab.control_plane.api("operator")?);
    // The API server delays a create by 2 s while its CRD is less than 5 s old.
    let definition = lab
        .api
        .get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/replicaaudits.hpa-guard.io")
        .await?;
    let defined: Timestamp = text(&definition, "/metadata/creationTimestamp").parse()?;
    eventually("the CRD is no longer new", async || {
        Ok(Timestamp::now().duration_since(defined).as_secs() > 6)
    })
    .await?;
    let secret = web.with_spec(
        json!({"replicas": 1, "template": {"metadata": {"annotations": {"password": "hunter2"}}}}),
    );
    let dry = operator.apply(&secret, &format!("{}&dryRun=All", Operator::MANAGER)).await?.ok()?;
    let held = operator.apply(&secret, Operator::MANAGER).await?.ok()?;
    assert_eq!((dry.count(), &dry.warnings), (3, &held.warnings));

    let annotations = || {
        let entries = lab.control_plane.audit_log()?;
        anyhow::Ok(
            entries
                .iter()
                .filter_map(|entry| {
                    serde_json::from_str(
                        entry["annotations"]["updates.hpa-guard.io/record"].as_str()?,
                    )
                    .ok()
                })
                .collect::<Vec<Value>>(),
        )
    };
    eventually("every destination has it", async || {
        counted(&lab, 1).await?;
        Ok(!guard.records().is_empty()
            && !annotations()?.is_empty()
            && guard.metric("hpa_guard_decisions_total", "action=\"held\"").await? > 0.0)
    })
    .await?;
    let record = guard.records().remove(0);
    assert_eq!((guard.records().len(), annotations()?), (1, vec![record.clone()]));
    let expected = json!({
        "user": OPERATOR_USER,
        "fieldManager": "backstage-controller",
        "hpas": ["web"],
        "live": 3,
        "asked": 1,
        "result": 3,
        "write": "workload",
    });
    assert_eq!(record, record.with(expected));
    let stored = lab.api.read(&ledger()).await?;
    let run = json!({
        "schema": null,
        "level": null,
        "count": 1,
        "firstSeen": record["time"],
        "lastSeen": record["time"],
    });
    assert_eq!(stored["history"], json!([record.with(run)]));
    assert!(!guard.log().contains("hunter2"));
    assert_has(
        lab.kubectl("describe deploy/web").await?.ok()?.stdout,
        &["ReplicasHeld", "kept replicas at 3, not 1"],
    );
    assert_has(
        lab.kubectl("get replicaaudits -A").await?.ok()?.stdout,
        &["ATTEMPTS", "deployment-web", OPERATOR_USER, "hpa-owns-count"],
    );

    later_writes_are_added_and_can_be_asked_for(&lab, &web).await
}

async fn later_writes_are_added_and_can_be_asked_for(lab: &Lab, web: &Value) -> Result<()> {
    let operator = lab.control_plane.api("operator")?;
    hold_and_rest(&operator, web, 2).await?;
    counted(lab, 2).await?;
    assert!(
        lab.api
            .list(EVENTS)
            .await?
            .iter()
            .any(|event| text(event, "/message").contains("at 3, not 2"))
    );
    lab.api.ask(web, "/scale", 2).await?.ok()?;
    counted(lab, 3).await?;
    assert_eq!(
        column(&lab.hpa_guard("audit deploy/web --since 1h -o json").await?.json()?, "action"),
        ["held", "held", "passed"]
    );
    assert_eq!(
        column(&lab.hpa_guard("audit --user admin -o json").await?.json()?, "write"),
        ["scale"]
    );
    assert_eq!(lab.hpa_guard("audit -n default -o json").await?.json()?, json!([]));
    assert_has(
        lab.hpa_guard("audit --summary").await?.ok()?.stdout,
        &["would have ended 2 pods", "through /scale 1 time"],
    );
    assert_has(
        lab.hpa_guard("explain deploy/web").await?.ok()?.stdout,
        &["Recent writes by others", OPERATOR_USER],
    );

    operator.ask(web, AS_TERRAFORM, 5).await?.ok()?;
    lab.api.delete(&content_hpa(web)).await?;
    counted(lab, 5).await?;
    let events = lab.api.list(EVENTS).await?;
    let stranded = events
        .iter()
        .find(|event| event["reason"] == "ReplicasStranded" && event["type"] == "Warning")
        .unwrap();
    let command = text(stranded, "/message")
        .split("run: kubectl ")
        .nth(1)
        .and_then(|rest| rest.split(" (").next())
        .unwrap();
    lab.kubectl(command).await?.ok()?;
    assert_eq!(lab.api.count(web).await?, 5);
    Ok(())
}

#[tokio::test]
async fn five_thousand_writes_are_each_counted_once_at_a_gentle_pace() -> Result<()> {
    let (lab, web) = start("").await?;
    let write = async |_| lab.api.ask(&web, "", 2).await?.ok().map(drop);
    hold_and_rest(&lab.api, &web, 2).await?;
    futures::stream::iter(1..5_000).map(Ok).try_for_each_concurrent(8, write).await?;
    counted(&lab, 5_000).await?;
    eventually("the log has them", async || Ok(lab.guard().records().len() == 5_000)).await?;
    for replica in lab.guard().replicas() {
        assert!(replica.metric("hpa_guard_decisions_total", "action=\"held\"").await? > 100.0);
    }

    let mut writes: BTreeMap<_, Vec<Timestamp>> = BTreeMap::new();
    for entry in lab.control_plane.audit_log()? {
        let is_stored = matches!(text(&entry, "/verb"), "create" | "update" | "patch")
            && entry["responseStatus"]["code"].as_u64() < Some(300);
        if is_stored
            && text(&entry, "/user/username").ends_with(":hpa-guard")
            && entry["objectRef"]["namespace"] == "shop"
        {
            let key =
                (entry["user"]["extra"].to_string(), entry["objectRef"]["resource"].to_string());
            writes.entry(key).or_default().push(text(&entry, "/requestReceivedTimestamp").parse()?);
        }
    }
    assert_eq!(writes.len(), 4, "two replicas, two resources: {writes:?}");
    for times in writes.values() {
        assert!(
            times.len() > 1
                && times.windows(2).all(|pair| pair[1].duration_since(pair[0]).as_secs() >= 5),
            "{times:?}"
        );
    }
    assert_has(
        lab.hpa_guard("audit --summary").await?.ok()?.stdout,
        &["5000 times", "stuck in its loop"],
    );
    Ok(())
}

#[tokio::test]
async fn records_survive_a_stop_an_outage_a_kill_and_an_uninstall() -> Result<()> {
    let (lab, web) = start("--set replicaCount=1 --set shutdownDelay=0s").await?;
    let guard = lab.guard();
    let hold = async |writes| {
        for _ in 0..writes {
            hold_and_rest(&lab.api, &web, 2).await?;
        }
        anyhow::Ok(())
    };
    hold(1).await?;
    counted(&lab, 1).await?;
    hold(4).await?;
    let stopped = guard.replicas().remove(0);
    assert!(stopped.metric("hpa_guard_audit_records_queued", "replicaaudit").await? > 0.0);
    lab.api.delete(&named("v1", "Pod", &stopped.name).in_namespace("hpa-guard")).await?;
    eventually("it has stopped", async || Ok(stopped.exit_code() == Some(0))).await?;
    counted(&lab, 5).await?;

    guard.wait_for_rollout().await?;
    let replica = guard.replicas().remove(0);
    let (client, url) = guard.direct(&replica).await?;
    lab.control_plane.kill_api_server().await?;
    for _ in 0..3 {
        client.post(&url).body(REVIEW).send().await?.error_for_status()?;
    }
    lab.control_plane.start_api_server().await?;
    counted(&lab, 8).await?;

    // These fall in the pause after that write.
    hold(2).await?;
    eventually("the log has them", async || Ok(guard.records().len() == 10)).await?;
    replica.kill().await?;
    lab.helm(Helm::V4, "uninstall hpa-guard -n hpa-guard").await?.ok()?;
    lab.api.delete(&web).await?;
    let total =
        |runs: Value| items(&runs, "").iter().filter_map(|run| run["count"].as_u64()).sum::<u64>();
    assert!((8..=10).contains(&total(lab.hpa_guard("audit -o json").await?.json()?)));
    assert_eq!(
        total(
            lab.hpa_guard(&format!("audit -o json -f {}", lab.file("saved", guard.log())?))
                .await?
                .json()?
        ),
        10
    );
    Ok(())
}

#[tokio::test]
async fn hostile_names_stay_text_and_old_records_are_pruned() -> Result<()> {
    let (lab, web) = start("--set audit.retention=15s").await?;
    let mut follow = lab.processes().command(crate::support::BINARY.as_ref());
    lab.processes().spawn(
        "follow",
        follow.args(["audit", "--follow", "--kubeconfig"]).arg(lab.kubeconfig()),
    )?;
    let manager = "=HYPERLINK(\"x\")";
    let reply = lab
        .control_plane
        .api("hostile")?
        .ask(&web, "?fieldManager=%3DHYPERLINK(%22x%22)", 2)
        .await?
        .ok()?;
    counted(&lab, 1).await?;
    eventually("it is followed", async || {
        Ok(lab.processes().log("follow").contains("kept replicas at 3, not 2"))
    })
    .await?;

    let runs = lab.hpa_guard("audit -o json").await?.json()?;
    assert_eq!(
        (column(&runs, "user"), column(&runs, "fieldManager")),
        (vec![HOSTILE_USER], vec![manager])
    );
    assert_eq!(
        serde_saphyr::from_str::<Value>(&lab.hpa_guard("audit -o yaml").await?.stdout)?,
        runs
    );
    assert_has(lab.hpa_guard("audit -o csv").await?.stdout, &[",\"'=cmd|", ",\"'=HYPERLINK("]);

    let mut outputs = vec![
        lab.guard().log(),
        reply.warnings.concat(),
        lab.processes().log("follow"),
        text(&lab.api.list(EVENTS).await?[0], "/message").to_owned(),
    ];
    for format in ["table", "json", "yaml", "csv"] {
        for command in ["audit", "audit --summary"] {
            outputs.push(lab.hpa_guard(&format!("{command} -o {format}")).await?.ok()?.stdout);
        }
    }
    outputs.push(lab.hpa_guard("explain deploy/web").await?.ok()?.stdout);
    outputs.push(lab.kubectl("get replicaaudits").await?.ok()?.stdout);
    for output in outputs {
        assert!(!output.contains(['\x1b', '\u{202e}']) && !output.contains("'x'\n"), "{output:?}");
    }
    eventually("it is pruned", async || {
        Ok(lab.api.list("/apis/hpa-guard.io/v1/replicaaudits").await?.is_empty())
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_repeat_that_waits_is_stored_when_its_autoscaler_changes() -> Result<()> {
    // At this pace the repeat would wait for longer than a test does.
    const TIMER: Duration = Duration::from_secs(25);
    let (lab, web) = start("--set replicaCount=1").await?;
    hold_and_rest(&lab.api, &web, 1).await?;
    tokio::time::sleep(TIMER).await;
    hold_and_rest(&lab.api, &web, 1).await?;
    counted(&lab, 2).await?;
    hold_and_rest(&lab.api, &web, 1).await?;
    assert_has(lab.hpa_guard("audit").await?.ok()?.stderr, &["may not be counted yet"]);

    let wider = json!({}).with_spec(json!({"maxReplicas": 7}));
    lab.api.merge(&content_hpa(&web), "", &wider).await?.ok()?;
    counted(&lab, 3).await.map(drop)
}
