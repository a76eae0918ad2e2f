//! A scripted day, whose report is reconciled with the API server's own audit log.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use lab::objects::{Edit, cluster_scoped, deployment, items, namespace, text};
use lab::{Lab, OPERATOR_USER, Options, Output, eventually};
use serde_json::{Value, json};

use crate::auditing::hold_and_rest;
use crate::support::{annotate, assert_has, at_rest, column, content_hpa, options, settle_at};

const GUARD_USER: &str = "system:serviceaccount:hpa-guard:hpa-guard";
const NO_GUARD: &str = "no guard pod is known to have answered";

/// As an auditor gets it, who has only the `view` role.
async fn report(lab: &Lab, flags: &str) -> Result<Output> {
    let kubeconfig = lab.processes().path("guest.kubeconfig");
    let question = format!("audit -A -o json --kubeconfig '{}' {flags}", kubeconfig.display());
    lab.hpa_guard(&question).await?.ok()
}

/// Each row as its user, workload, action and reason.
fn story(rows: &Value) -> Vec<String> {
    let told = |row| {
        let user = text(row, "/user").rsplit(':').next().unwrap();
        format!("{user} {} {} {}", text(row, "/name"), text(row, "/action"), text(row, "/reason"))
    };
    let mut story: Vec<_> = items(rows, "").iter().map(told).collect();
    story.sort();
    story
}

async fn report_has(lab: &Lab, rows: &[&str]) -> Result<()> {
    let has_all = async || {
        let story = story(&report(lab, "").await?.json()?);
        ensure!(rows.iter().all(|row| story.iter().any(|one| one == row)), "{story:#?}");
        Ok(true)
    };
    eventually(&format!("the report has {rows:?}"), has_all).await.map(drop)
}

async fn deny_settings_to_the_operator(lab: &Lab, hpa: &Value) -> Result<()> {
    let object = |kind| cluster_scoped("admissionregistration.k8s.io/v1", kind, "settings");
    let rule = json!({
        "operations": ["UPDATE"],
        "apiGroups": ["", "autoscaling"],
        "apiVersions": ["*"],
        "resources": ["namespaces", "horizontalpodautoscalers"],
    });
    let policy = object("ValidatingAdmissionPolicy").with_spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": format!("request.userInfo.username != '{OPERATOR_USER}'")}],
    }));
    let binding = object("ValidatingAdmissionPolicyBinding")
        .with_spec(json!({"policyName": "settings", "validationActions": ["Deny"]}));
    lab.api.create_all([policy, binding]).await?;
    let operator = lab.control_plane.api("operator")?;
    let denies = async || Ok(operator.merge(hpa, "?dryRun=All", &json!({})).await?.status == 422);
    eventually("the policy is in force", denies).await.map(drop)
}

async fn live_through_the_day(lab: &Lab, web: &Value, cart: &Value) -> Result<()> {
    let (operator, guard) = (lab.control_plane.api("operator")?, lab.guard());
    let labelled = |key: &str, value: Option<&str>| {
        let key = format!("hpa-guard.io/{key}");
        json!({"metadata": {"labels": {key: value}}})
    };
    // Denied: a freeze, and both labels. The admin soon sets one of them, through either pod.
    let frozen = json!({}).with_annotation("hpa-guard.io/frozen-replicas", "0");
    assert_eq!(operator.merge(&content_hpa(web), "", &frozen).await?.status, 422);
    for label in [labelled("mode", Some("audit")), labelled("ignore", Some("true"))] {
        assert_eq!(
            operator.merge(&namespace("shop"), "?fieldManager=operator", &label).await?.status,
            422
        );
    }

    for _ in 0..8 {
        hold_and_rest(&operator, web, 1).await?;
    }
    let as_ci =
        r#"patch deploy/web --as ci --as-group system:masters -p '{"spec":{"replicas":5}}'"#;
    assert_has(lab.kubectl(as_ci).await?.ok()?.stderr, &["kept replicas at 3, not 5"]);
    settle_at(lab, web, &content_hpa(web), 3).await?;

    // A freeze beyond the HPA's range, which the HPA keeps trying to undo.
    annotate(lab, &content_hpa(cart), "frozen-replicas", Some("8")).await?;
    report_has(lab, &["horizontal-pod-autoscaler cart refused frozen"]).await?;
    assert_eq!(operator.ask(cart, "/scale", 2).await?.status, 403);
    lab.kubectl("annotate hpa/cart hpa-guard.io/frozen-replicas-").await?.ok()?;
    lab.api.reaches(cart, 6).await?;

    for (key, value, count) in [("mode", "off", 4), ("ignore", "true", 5)] {
        lab.api.merge(&namespace("shop"), "", &labelled(key, Some(value))).await?.ok()?;
        passes_unguarded(lab, web, count).await?;
        assert_has(report(lab, "").await?.stderr, &["namespaces hpa-guard, kube-system, shop,"]);
        lab.api.merge(&namespace("shop"), "", &labelled(key, None)).await?.ok()?;
        guard.wait_for_answer().await?;
    }
    let operators = ["web unconfirmed freeze-set", "shop unconfirmed ignore-set"];
    let operators = operators.map(|row| format!("rhdh-controller-manager {row}"));
    report_has(lab, &[&operators[0], &operators[1], "admin shop mode-changed ignore-removed"])
        .await?;
    let is_stored = async || Ok(guard.metric("hpa_guard_audit_records_queued", "").await? < 1.0);
    eventually("every record is stored", is_stored).await?;

    // The guard is switched off, as the on-call page has it, and later its pods die.
    lab.api.delete(&guard.webhooks()).await?;
    let is_named = async || Ok(report(lab, "").await?.stderr.contains(&format!("on: {NO_GUARD}")));
    eventually("the report says that the guard is off", is_named).await?;
    passes_unguarded(lab, web, 4).await?;
    lab.install("").await?;
    let has_ended = async || Ok(!is_named().await?);
    eventually("the report says that it is back", has_ended).await?;

    let is_renewed = async || Ok(open_spans(lab).await? == 2);
    eventually("both pods have said so", is_renewed).await?;
    for replica in guard.replicas() {
        replica.kill().await?;
    }
    passes_unguarded(lab, web, 3).await?;
    guard.replicas().iter().for_each(|replica| replica.revive());
    guard.wait_for_rollout().await?;
    let names_both = async || Ok(report(lab, "").await?.stderr.matches("was killed").count() == 2);
    eventually("the report names both pods", names_both).await.map(drop)
}

async fn open_spans(lab: &Lab) -> Result<usize> {
    let stored = lab.api.read(&lab.guard().object("v1", "ConfigMap", "-uptime")).await?;
    let uptime: Value = serde_json::from_str(text(&stored, "/data/uptime"))?;
    Ok(items(&uptime, "/spans").iter().filter(|span| span["ended"] == false).count())
}

async fn passes_unguarded(lab: &Lab, web: &Value, count: i64) -> Result<()> {
    let would_pass = async || {
        let tries = (0..6).map(|_| lab.api.ask(web, "?dryRun=All", count));
        Ok(futures::future::try_join_all(tries).await?.iter().all(|it| it.count() == count))
    };
    eventually("no guard pod would hold it", would_pass).await?;
    assert_eq!(lab.api.ask(web, "", count).await?.ok()?.count(), count);
    let is_seen =
        async || Ok(lab.api.read(&content_hpa(web)).await?["status"]["currentReplicas"] == count);
    eventually("the HPA has seen it", is_seen).await.map(drop)
}

fn time(object: &Value, pointer: &str) -> Timestamp {
    text(object, pointer).parse().unwrap()
}

/// A write, as the API server's log has it.
#[derive(Debug)]
struct Request {
    time: Timestamp,
    user: String,
    has_failed: bool,
    record: Option<Value>,
}

/// Every write to the day's objects but those of Kubernetes' controllers that went through.
fn requests_since(lab: &Lab, start: Timestamp) -> Result<Vec<Request>> {
    let mut requests = Vec::new();
    for event in lab.control_plane.audit_log()? {
        let user = event.get("impersonatedUser").unwrap_or(&event["user"])["username"].as_str();
        let (user, target) = (user.unwrap_or_default().to_owned(), &event["objectRef"]);
        let has_failed = event["responseStatus"]["code"].as_u64() >= Some(400);
        let mut annotations = event["annotations"].as_object().into_iter().flatten();
        let record = annotations.find(|(key, _)| key.ends_with(".hpa-guard.io/record"));
        let record = record.map(|(_, json)| serde_json::from_str(text(json, ""))).transpose()?;
        let time = time(&event, "/requestReceivedTimestamp");
        if time >= start
            && ["patch", "update"].contains(&text(&event, "/verb"))
            && ["web", "cart", "shop"].contains(&text(target, "/name"))
            && !text(&event, "/requestURI").contains("dryRun")
            && (record.is_some() || !user.contains(":kube-system:"))
            // Both guard pods try to apply a freeze, and one loses.
            && !(user == GUARD_USER && has_failed)
        {
            requests.push(Request { time, user, has_failed, record });
        }
    }
    Ok(requests)
}

fn stands_for(row: &Value, request: &Request) -> bool {
    let Some(record) = &request.record else {
        // The guard's own write is reviewed as a trusted one, and recorded once it has been made.
        return row["action"] == "applied" && request.user == GUARD_USER;
    };
    let is_denied_setting = record["write"] == "setting" && request.has_failed;
    let action = if is_denied_setting { "unconfirmed" } else { text(record, "/action") };
    let same = ["namespace", "kind", "name", "uid", "write", "live", "asked", "reason", "mode"];
    same.iter().all(|field| row[field] == record[field])
        && (row["action"] == action && row["user"] == *request.user)
        && time(record, "/time") <= time(row, "/lastSeen")
}

/// The causes that the report gives for that time.
fn causes_at(notes: &str, time: Timestamp) -> Result<Vec<&str>> {
    let mut causes = Vec::new();
    for note in notes.lines().filter_map(|line| line.strip_prefix("Missing from ")) {
        let (period, cause) = note.split_once(": ").context("a note has no cause")?;
        let (from, until) = period.split_once(" until ").context("something has not ended")?;
        if (from.parse::<Timestamp>()?..=until.parse()?).contains(&time) {
            causes.push(cause.trim_end_matches('.'));
        }
    }
    Ok(causes)
}

#[tokio::test]
async fn a_days_report_differs_from_the_api_servers_log_only_where_it_says_so() -> Result<()> {
    let controllers = "horizontalpodautoscaling,deployment,replicaset,clusterrole-aggregation";
    let lab = Lab::start(Options { audit_log: true, controllers, ..options() }).await?;
    lab.install("").await?;
    lab.kubectl("create clusterrolebinding auditor --clusterrole view --user guest").await?.ok()?;
    let [web, cart] = ["web", "cart"].map(|name| deployment(name, 3));
    for workload in [&web, &cart] {
        at_rest(&lab, workload, &content_hpa(workload)).await?;
    }
    deny_settings_to_the_operator(&lab, &content_hpa(&web)).await?;
    let start = Timestamp::now();
    live_through_the_day(&lab, &web, &cart).await?;

    let day = report(&lab, &format!("--since {start}")).await?;
    println!("{}{}", lab.hpa_guard("audit -A").await?.stdout, day.stderr);
    let (rows, mut requests) = (day.json()?, requests_since(&lab, start)?);
    for row in items(&rows, "") {
        let own: Vec<_> = requests.extract_if(.., |request| stands_for(row, request)).collect();
        let (count, logged) = (row["count"].as_u64().unwrap(), own.len() as u64);
        // The API server reviews a write twice if it meets another, and only the script avoids it.
        let is_scripted = row["byAutoscaler"] != true;
        assert!(
            logged > 0 && (count == logged || (count > logged && !is_scripted)),
            "{row} {own:#?}"
        );
        let last = own.last().and_then(|request| request.record.as_ref()).filter(|_| is_scripted);
        assert!(last.is_none_or(|record| record["requestUid"] == row["requestUid"]), "{row}");
    }
    let off = "namespace shop was ignored or in mode off";
    assert_eq!(requests.len(), 4, "{requests:#?}");
    for (request, cause) in requests.iter().zip([off, off, NO_GUARD, NO_GUARD]) {
        assert!(causes_at(&day.stderr, request.time)?.contains(&cause), "{request:?}");
    }
    assert!(!causes_at(&day.stderr, start)?.contains(&NO_GUARD));

    assert_eq!(
        story(&report(&lab, "--action rejected").await?.json()?),
        [
            "ci web held hpa-owns-count",
            "rhdh-controller-manager cart refused frozen",
            "rhdh-controller-manager web held hpa-owns-count"
        ]
    );
    assert_eq!(
        story(&report(&lab, "--action frozen,unfrozen").await?.json()?),
        ["admin cart frozen freeze-set", "admin cart unfrozen freeze-ended"]
    );
    the_logs_tell_the_same(&lab, &rows, requests[3].time).await
}

async fn the_logs_tell_the_same(lab: &Lab, rows: &Value, missed: Timestamp) -> Result<()> {
    let own = lab.file("guard.log", lab.guard().log())?;
    let audit_log = lab.processes().path("audit.jsonl").display().to_string();
    let mut all_but_follow_ups = story(rows);
    all_but_follow_ups.retain(|row| !row.contains(" applied "));
    for (files, expected, knows_more) in [
        (format!("-f '{own}'"), story(rows), false),
        (format!("-f '{audit_log}'"), all_but_follow_ups, true),
        (format!("-f '{own}' -f '{audit_log}'"), story(rows), true),
    ] {
        let logged = report(lab, &files).await?;
        assert_eq!(story(&logged.json()?), expected, "{files}");
        let by_ci = report(lab, &format!("{files} --user ci")).await?.json()?;
        assert_eq!(column(&by_ci, "impersonator") == ["admin"], knows_more, "{files}");
        let causes = causes_at(&logged.stderr, missed)?.concat();
        assert_eq!(causes.contains("could not call the guard"), knows_more, "{}", logged.stderr);
    }
    Ok(())
}
