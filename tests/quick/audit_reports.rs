//! What an auditor relies on in a report of `hpa-guard audit -f`.

use std::collections::BTreeSet;

use anyhow::Result;
use lab::objects::Edit;
use serde_json::{Value, json};

use crate::saved_logs::{LOG, audit_event};
use crate::support::{assert_has, column, offline};

/// A hold in `shop` with these changes, as the guard logs it.
fn record(request: &str, changes: Value) -> Result<String> {
    let hold: Value = serde_json::from_str(LOG.lines().next().unwrap())?;
    Ok(hold.with(json!({"requestUid": request, "name": request})).with(changes).to_string() + "\n")
}

fn event(record: &str, changes: Value) -> String {
    audit_event(record.trim(), "ResponseComplete").with(changes).to_string() + "\n"
}

fn impersonated(record: &str) -> String {
    event(record, json!({"user": {"username": "alice"}, "impersonatedUser": {"username": "ci"}}))
}

fn names(question: &str, log: &str) -> Result<BTreeSet<String>> {
    let runs = offline(&format!("audit -f - -o json {question}"), log)?.ok()?.json()?;
    Ok(column(&runs, "name").into_iter().map(String::from).collect())
}

#[test]
fn rejected_is_what_someone_was_denied() -> Result<()> {
    let refusal = json!({"action": "refused", "write": "scale", "reason": "frozen"});
    let frozen = |user: &str| refusal.with(json!({"user": user}));
    let hpa = "system:serviceaccount:kube-system:horizontal-pod-autoscaler";
    let cases = [
        ("held", json!({}), true),
        ("refused", frozen("eve"), true),
        ("posing", frozen("system:serviceaccount:a:b").with(json!({"fieldManager": "keda"})), true),
        ("own-keda", frozen("system:serviceaccount:shop:keda-operator"), true),
        ("second-hpa", frozen(hpa).with(json!({"reason": "competing-hpas"})), true),
        ("hpa", frozen(hpa), false),
        ("keda", frozen("system:serviceaccount:keda:keda-operator"), false),
        ("platforms-hpa", frozen("cloud").with(json!({"byAutoscaler": true})), false),
        ("cure", json!({"reason": "count-dropped"}), false),
        ("no-count", json!({"asked": null}), false),
        ("unenforced", json!({"mode": "audit"}), false),
        ("passed", json!({"action": "passed"}), false),
    ];
    let log = cases.iter().map(|(name, changes, _)| record(name, changes.clone()));
    let log = log.collect::<Result<String>>()?;
    let rejected = cases.iter().filter(|case| case.2).map(|case| case.0.to_owned());
    assert_eq!(names("--action rejected", &log)?, rejected.collect());
    assert!(names("--action refused --reason frozen", &log)?.contains("hpa"));
    assert!(names("--action held --reason count-dropped", &log)?.contains("cure"));
    Ok(())
}

#[test]
fn csv_has_every_field_of_json_and_its_old_columns_in_their_places() -> Result<()> {
    let log = impersonated(&record("web", json!({"user": "ci", "byAutoscaler": true}))?);
    for (flags, released) in [
        ("", "firstSeen,lastSeen,namespace,kind,name,hpas,user,fieldManager,write,live,asked,"),
        ("--summary", "user,fieldManager,held,refused,passed,workloads,podsAtStake,"),
    ] {
        let shown = |format| offline(&format!("audit -f - {flags} -o {format}"), &log)?.ok();
        let (json, csv) = (shown("json")?.json()?, shown("csv")?.stdout);
        assert!(csv.starts_with(released), "{csv}");
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let header = reader.headers()?.clone();
        let fields = json[0].as_object().unwrap();
        assert_eq!(header.iter().collect::<BTreeSet<_>>(), fields.keys().map(|it| &**it).collect());
        for (name, cell) in header.iter().zip(&reader.records().next().unwrap()?) {
            match &fields[name] {
                Value::String(text) => assert_eq!(cell, text, "{name}"),
                Value::Array(_) if name != "patch" => assert_ne!(cell, "", "{name}"),
                other => assert_eq!(serde_json::from_str::<Value>(cell)?, *other, "{name}"),
            }
        }
    }
    Ok(())
}

#[test]
fn both_users_of_an_impersonated_write_show_in_whatever_order_the_logs_come() -> Result<()> {
    let own = record("web", json!({"user": "ci"}))?;
    let audited = impersonated(&own);
    for log in [audited.clone(), [&*own, &audited, &audited].concat(), [&*audited, &own].concat()] {
        for filter in ["", "--user ci", "--user alice"] {
            let ask = |flags| offline(&format!("audit -f - {filter} {flags}"), &log)?.ok();
            let runs = ask("-o json")?.json()?;
            assert_eq!(column(&runs, "impersonator"), ["alice"], "{filter} {log}");
            assert_eq!((&runs[0]["user"], &runs[0]["count"]), (&json!("ci"), &json!(1)));
            assert_has(ask("")?.stdout, &["alice as ci"]);
            let summary = ask("--summary -o json")?.json()?;
            assert_eq!(summary[0]["held"], 1);
            assert_eq!(summary[0]["notes"], json!(["was impersonated by alice"]));
        }
    }
    let forged = record("web", json!({"impersonator": "alice"}))?;
    assert!(names("--user alice", &forged)?.is_empty());
    Ok(())
}

#[test]
fn the_api_servers_log_has_the_last_word_on_whether_a_setting_was_stored() -> Result<()> {
    let freeze = json!({"action": "frozen", "write": "setting", "reason": "freeze-set"});
    let own = record("web", freeze)?;
    for (code, action) in [(200, "frozen"), (403, "unconfirmed"), (422, "unconfirmed")] {
        let audited = event(&own, json!({"responseStatus": {"code": code}}));
        for log in [audited.clone(), [&*own, &audited].concat(), [&*audited, &own].concat()] {
            let runs = offline("audit -f - -o json", &log)?.ok()?.json()?;
            assert_eq!((column(&runs, "action"), &runs[0]["count"]), (vec![action], &json!(1)));
            assert_eq!(names("--action frozen", &log)?.len(), usize::from(code == 200));
        }
    }
    Ok(())
}

#[test]
fn a_report_names_what_its_log_shows_to_be_missing_and_keeps_that_off_its_output() -> Result<()> {
    let failed = |webhook: &str, time: &str| {
        let annotations = json!({
            "updates.hpa-guard.io/record": null,
            "failed-open.mutation.webhook.admission.k8s.io/round_0_index_1": webhook,
        });
        event("", json!({"annotations": annotations, "requestReceivedTimestamp": time}))
    };
    let dropped = |destination: &str| {
        let (time, message) = ("2026-03-03T12:00:01Z", "dropped audit records");
        let line = json!({"timestamp": time, "message": message, "records": 7});
        line.with(json!({"destination": destination})).to_string() + "\n"
    };
    let log = [
        LOG,
        &failed("updates.hpa-guard.io", "2026-03-03T10:00:00.5Z"),
        &failed("scale.hpa-guard.io", "2026-03-03T10:00:40.5Z"),
        &failed("another.example.com", "2026-03-03T11:00:00Z"),
        &dropped("stdout"),
        &dropped("event"),
    ]
    .concat();
    let output = offline("audit -f - -o json --since 2026-03-03", log.repeat(2))?.ok()?;
    assert_eq!(output.stdout, offline("audit -f - -o json", LOG)?.stdout);
    let notes: Vec<_> = output.stderr.lines().collect();
    assert_has(notes[0], &["from 2026-03-03T00:00:00Z until now", "from 2026-03-03T09:00:00Z to"]);
    assert_eq!(
        notes[1..],
        [
            "Missing from 2026-03-03T10:00:00Z until 2026-03-03T10:00:41Z: writes for which the \
             API server could not call the guard.",
            "Missing from 2026-03-03T12:00:00Z until 2026-03-03T12:00:01Z: the guard dropped 7 \
             records."
        ]
    );
    Ok(())
}
