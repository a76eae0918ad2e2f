//! `hpa-guard audit -f`, on logs as kubectl and shells really save them.

use std::io::{BufRead, BufReader, Write};

use anyhow::Result;
use lab::objects::Edit;
use serde_json::{Value, json};

use crate::support::{BINARY, assert_has, column, command, offline};

pub const LOG: &str = include_str!("../fixtures/audit-v1.log");

#[test]
fn like_attempts_fold_into_one_run() -> Result<()> {
    let runs = offline("audit -f - -o json", LOG)?.ok()?.json()?;
    assert_eq!(column(&runs, "action"), ["held", "passed"]);
    assert_eq!(
        (&runs[0]["count"], &runs[0]["firstSeen"]),
        (&json!(2), &json!("2026-03-03T09:00:00Z"))
    );
    Ok(())
}

#[test]
fn prefixes_noise_overlaps_and_encodings_change_nothing() -> Result<()> {
    let each_line = |before: &str, after: &str| {
        LOG.lines().flat_map(|line| [before, line, after]).collect::<String>().into_bytes()
    };
    let clean = offline("audit -f - -o json", LOG)?.ok()?;
    for variant in [
        each_line("[pod/hpa-guard-7c9/hpa-guard] 2026-03-03T09:00:00.000000000Z ", "\n"),
        each_line("{\"level\":\"INFO\",\"message\":\"serving\"}\nFound 2 pods {\n", "\r\n\n"),
        each_line("", "\r"),
        [LOG, LOG].concat().into_bytes(),
        LOG.lines().rev().collect::<Vec<_>>().join("\n").into_bytes(),
        [b"\xef\xbb\xbf\xff\n", LOG.as_bytes()].concat(),
        format!("\u{feff}{LOG}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let output = offline("audit -f - -o json", &variant)?.ok()?;
        assert_eq!(
            (&output.stdout, &output.stderr),
            (&clean.stdout, &clean.stderr),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
    Ok(())
}

#[test]
fn a_cut_line_is_named_and_costs_no_other() -> Result<()> {
    let output = offline("audit -f - -o json", format!("{}\n{LOG}", &LOG[..200]))?.ok()?;
    assert_has(&output.stderr, &["standard input:1: skipped a record"]);
    assert_eq!(column(&output.json()?, "action"), ["held", "passed"]);
    Ok(())
}

#[test]
fn yaml_keeps_any_name_exact_and_inert() -> Result<()> {
    for user in ["a\u{202e}b", "a\u{9b}b", "a\nb", "off", "007", "null", "a: #b"] {
        let shown =
            offline("audit -f - -o yaml", LOG.replace("\"admin\"", &json!(user).to_string()))?
                .ok()?
                .stdout;
        assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&shown)?[1]["user"], user);
        assert!(shown.is_ascii(), "{shown}");
    }
    Ok(())
}

#[test]
fn filters_select_records() -> Result<()> {
    for (filter, expected) in [
        ("-n shop", &["web"][..]),
        ("sts/db", &["db"]),
        ("hpa/web", &["web"]),
        ("deploy/db", &[]),
        ("--user admin", &["db"]),
        ("--since 2026-03-04", &["db"]),
        ("--until 2026-03-04T00:00:00Z", &["web"]),
    ] {
        assert_eq!(
            column(&offline(&format!("audit -f - -o json {filter}"), LOG)?.ok()?.json()?, "name"),
            expected,
            "{filter}"
        );
    }
    Ok(())
}

#[test]
fn the_summary_ranks_writers_and_says_what_to_do() -> Result<()> {
    let summary = offline("audit -f - --summary -o json", LOG)?.ok()?.json()?;
    assert_eq!(column(&summary, "fieldManager"), ["backstage-controller", "kubectl"]);
    assert_eq!([&summary[0]["podsAtStake"], &summary[0]["mostPodsAtOnce"]], [2, 2]);
    assert_eq!(summary[0]["namespaces"], json!(["shop"]));
    assert_has(
        summary.to_string(),
        &["operator's custom resource", "lowered the count of data/statefulset/db through /scale"],
    );
    Ok(())
}

#[test]
fn following_prints_a_record_before_the_input_ends() -> Result<()> {
    let mut child = command(BINARY).args(["audit", "-f", "-", "--follow"]).spawn()?;
    child.stdin.as_mut().unwrap().write_all(LOG.as_bytes())?;
    let mut first = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut first)?;
    assert_has(first, &["shop/Deployment/web", "kept replicas at 3, not 1"]);
    assert!(child.wait()?.success());
    Ok(())
}

/// As the API server logs a write that the guard answered with this record.
pub fn audit_event(record: &str, stage: &str) -> Value {
    json!({
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "stage": stage,
        "annotations": {
            "authorization.k8s.io/decision": "allow",
            "updates.hpa-guard.io/record": record,
        },
    })
}

#[test]
fn the_api_servers_audit_log_reads_as_the_guards_own() -> Result<()> {
    let events = |stage| LOG.lines().map(move |record| audit_event(record, stage));
    let lines = |stage| events(stage).map(|event| event.to_string() + "\n").collect::<String>();
    let items: Vec<_> = events("ResponseComplete").collect();
    let large = json!({"requestObject": {"data": "x".repeat(3 << 20)}});
    let clean = offline("audit -f - -o json", LOG)?.ok()?.stdout;
    for variant in [
        lines("ResponseComplete"),
        lines("ResponseStarted") + &lines("ResponseComplete") + LOG,
        json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "items": items}).to_string(),
        items.iter().map(|event| event.with(large.clone()).to_string() + "\n").collect(),
    ] {
        let output = offline("audit -f - -o json", variant)?.ok()?;
        assert_eq!(output.stdout, clean);
        assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    }
    Ok(())
}

#[test]
fn a_record_that_a_client_put_into_its_request_is_none() -> Result<()> {
    let event = audit_event(LOG.lines().next().unwrap(), "ResponseComplete");
    let forged = event.with(json!({
        "annotations": null,
        "userAgent": LOG.lines().next(),
        "requestObject": {"metadata": {"annotations": event["annotations"]}},
    }));
    let output = offline("audit -f - -o json", forged.to_string())?.ok()?;
    assert_eq!(output.json()?, json!([]));
    assert_eq!(
        output.stderr,
        "No records match.\nYou asked for all times. There are no records.\n"
    );
    Ok(())
}

#[test]
fn a_record_inside_another_format_is_named() -> Result<()> {
    let wrapped = json!({"stream": "stdout", "log": LOG.lines().next()});
    assert_has(
        offline("audit -f -", wrapped.to_string())?.ok()?.stderr,
        &[":1: skipped", "unwrap"],
    );
    Ok(())
}

#[test]
fn a_word_that_is_newer_than_this_version_is_shown() -> Result<()> {
    let runs =
        offline("audit -f - -o json", LOG.replace("\"passed\"", "\"paused\""))?.ok()?.json()?;
    assert_eq!([&runs[1]["action"], &runs[1]["reason"]], ["other", "paused/scale:scale-write"]);
    Ok(())
}

/// The first hold is in mode `audit`.
fn partly_enforced() -> String {
    LOG.replacen("\"enforce\"", "\"audit\"", 1)
}

#[test]
fn action_and_reason_select_records() -> Result<()> {
    for (filter, expected) in [
        ("--action held", &["enforce"][..]),
        ("--action would-be-held", &["audit"]),
        ("--action would-be-held,passed", &["audit", "enforce"]),
        ("--reason hpa-owns-count", &["audit", "enforce"]),
        ("--reason scale-write --reason frozen", &["enforce"]),
        ("--reason scale-write --action held", &[]),
    ] {
        let runs =
            offline(&format!("audit -f - -o json {filter}"), partly_enforced())?.ok()?.json()?;
        assert_eq!(column(&runs, "mode"), expected, "{filter}");
    }
    assert_has(
        offline("audit -f - --action kept", LOG)?.stderr,
        &["possible values", "would-be-held"],
    );
    Ok(())
}

#[test]
fn a_change_of_mode_shows_the_new_mode() -> Result<()> {
    let record: Value = serde_json::from_str(LOG.lines().next().unwrap())?;
    let change =
        json!({"action": "mode-changed", "write": "setting", "reason": "mode-set", "mode": "off"});
    let shown = offline("audit -f -", record.with(change).to_string())?.ok()?.stdout;
    assert_has(shown, &[" off ", "mode-changed"]);
    Ok(())
}

#[test]
fn the_summary_tells_held_from_would_be_held() -> Result<()> {
    let summary = offline("audit -f - --summary -o json", partly_enforced())?.ok()?.json()?;
    assert_eq!([&summary[0]["held"], &summary[0]["wouldBeHeld"]], [1, 1]);
    Ok(())
}

#[test]
fn no_headers_leaves_the_rows_alone() -> Result<()> {
    for flags in ["", "-o wide", "-o csv", "--summary", "--summary -o csv", "--watch -o wide"] {
        let shown = |more| offline(&format!("audit -f - {flags} {more}"), LOG)?.ok();
        let (whole, bare) = (shown("")?.stdout, shown("--no-headers")?.stdout);
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let rows = whole.lines().skip(1).take_while(|line| !line.is_empty()).map(words);
        assert_eq!(
            bare.lines().map(words).collect::<Vec<_>>(),
            rows.collect::<Vec<_>>(),
            "{flags}"
        );
        assert!(bare.lines().count() >= 2, "{flags}");
    }
    Ok(())
}

#[test]
fn a_real_terminal_gets_a_table_that_fits_unless_it_is_wide() -> Result<()> {
    let on_terminal = |flags: &str| {
        let line = format!("stty cols 80 rows 24; '{BINARY}' audit {flags}");
        let mut script = command("script");
        script.env("PATH", std::env::var("PATH")?).env("NO_COLOR", "1");
        let mut child = script.args(["-qec", &line, "/dev/null"]).spawn()?;
        let _open_until_it_ends = child.stdin.take();
        anyhow::Ok(String::from_utf8(child.wait_with_output()?.stdout)?.replace('\r', ""))
    };
    let file = "tests/fixtures/audit-v1.log";
    for flags in [format!("-f {file}"), format!("-f {file} --summary"), format!("-w -f - <{file}")]
    {
        let shown = on_terminal(&flags)?;
        assert_has(&shown, &["USER", "sa:"]);
        assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    }
    let piped = offline("audit -f -", LOG)?.ok()?;
    assert_eq!(on_terminal(&format!("-f {file} -o wide"))?, piped.stdout + &piped.stderr);
    Ok(())
}
