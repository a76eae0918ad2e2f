use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lab::objects::{Edit, items};
use serde_json::{Value, json};

use crate::support::{BINARY, REVIEW, ROOT, assert_has, command, offline};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const HPA: &str = include_str!("../../examples/hpa.yaml");

#[test]
fn review_prints_the_decision_the_rule_and_the_patch() -> Result<()> {
    let shown = offline("review examples/review.json examples/hpa.yaml", "")?.ok()?.stdout;
    assert_has(
        &shown,
        &["held", "hpa-owns-count (row 8)", r#"[{"op":"add","path":"/spec/replicas","value":3}]"#],
    );
    assert_eq!(offline("review --hpa examples/hpa.yaml", REVIEW)?.ok()?.stdout, shown);
    assert_eq!(
        offline("review", format!("{}---\n{REVIEW}", HPA.replace("  namespace: shop\n", "")))?
            .ok()?
            .stdout,
        shown
    );

    for (arguments, reason) in [
        ("", "no-hpa"),
        ("examples/hpa.yaml --mode off", "mode-off"),
        ("examples/hpa.yaml --mode audit", "hpa-owns-count"),
    ] {
        let outcome = offline(&format!("review -o json {arguments}"), REVIEW)?.ok()?.json()?;
        assert_eq!((&outcome["reason"], &outcome["patch"]), (&json!(reason), &json!([])));
    }
    assert_has(
        offline("review", HPA)?.failure()?,
        &["expected one object of kind AdmissionReview"],
    );
    Ok(())
}

#[test]
fn a_bad_setting_stops_start_up_and_is_named() -> Result<()> {
    for setting in [
        "--mode=strict",
        "--retention=30",
        "--extra-kinds=rollouts",
        "--namespaces=Shop",
        "--ca-lifetime=1s",
        "--stale-after=11m",
    ] {
        assert_has(
            offline(&format!("serve {setting}"), "")?.failure()?,
            &[setting.split('=').next().unwrap()],
        );
    }
    let from_environment =
        command(BINARY).arg("serve").env("HPA_GUARD_SCALE_WRITES", "never").output()?;
    assert_has(
        lab::Output::try_from(from_environment)?.failure()?,
        &["--scale-writes", "clamp, keep"],
    );
    Ok(())
}

#[test]
fn it_knows_its_name_as_a_kubectl_plugin_and_has_completions() -> Result<()> {
    // Beside the binary, since a link cannot leave its file system.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    for (name, usage) in [
        ("kubectl-hpa_guard", "Usage: kubectl hpa-guard explain"),
        ("kubectl-hpa_guard.EXE", "Usage: kubectl hpa-guard explain"),
        ("hpa-guard", "Usage: hpa-guard explain"),
    ] {
        let program = folder.path().join(name);
        std::fs::hard_link(BINARY, &program)?;
        let help = command(&program.to_string_lossy()).args(["explain", "--help"]).output()?;
        assert_has(lab::Output::try_from(help)?.ok()?.stdout, &[usage]);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_has(
            offline(&format!("completions {shell}"), "")?.ok()?.stdout,
            &["unfreeze", "all-namespaces"],
        );
    }
    Ok(())
}

#[test]
fn no_color_wins_over_a_request_for_colour() -> Result<()> {
    let is_coloured = |no_color| {
        let mut doctor = command(BINARY);
        doctor
            .args(["doctor", "-f", "examples/troubled.yaml"])
            .env("CLICOLOR_FORCE", "1")
            .env("NO_COLOR", no_color);
        doctor.output().map(|output| output.stdout.contains(&0x1b))
    };
    assert_eq!((is_coloured("")?, is_coloured("1")?), (true, false));
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_finding() -> Result<()> {
    let (log, manifest) =
        (include_str!("../fixtures/audit-v1.log"), include_str!("../../examples/troubled.yaml"));
    for (arguments, input, status) in [
        ("audit", log, 0),
        ("audit -o csv", log, 0),
        ("audit -o yaml", log, 0),
        ("doctor", manifest, 1),
    ] {
        let mut child = command(BINARY).args(arguments.split(' ')).args(["-f", "-"]).spawn()?;
        drop(child.stdout.take());
        child.stdin.take().unwrap().write_all(input.as_bytes())?;
        let output = lab::Output::try_from(child.wait_with_output()?)?;
        assert_eq!((output.status, &*output.stderr), (Some(status), ""), "{arguments}");
    }
    Ok(())
}

#[test]
fn a_freeze_that_makes_no_sense_is_refused_before_any_connection() -> Result<()> {
    let long_reason = format!("freeze --all --reason {}", "x".repeat(257));
    for (arguments, cause) in [
        ("freeze", "required"),
        ("unfreeze deploy/web --all", "cannot be used with"),
        ("freeze --selector=", "--all takes every workload"),
        ("freeze --all --for 1h --until never", "cannot be used with"),
        ("freeze --all --until 2020-01-01T00:00:00Z", "that time has passed"),
        ("freeze --all --until 2999-01-01T18:00", "a time with its zone"),
        ("freeze --all --for 0s", "at least 1s"),
        (&long_reason, "up to 256 bytes"),
        ("freeze --all --until 9999-12-31T23:59:59Z --dry-run", "no cluster to connect to"),
    ] {
        assert_has(offline(arguments, "")?.failure()?, &[cause]);
    }
    Ok(())
}

fn files_in(folder: &str) -> Result<Vec<PathBuf>> {
    Path::new(ROOT).join(folder).read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

/// A chart's own version, and the image's tag.
fn versions_of(chart: &Path) -> Result<[Value; 2]> {
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string(chart.join("Chart.yaml"))?)?;
    Ok(["version", "appVersion"].map(|field| chart[field].clone()))
}

#[test]
fn the_crate_the_chart_and_the_install_commands_name_one_version() -> Result<()> {
    assert_eq!(offline("--version", "")?.ok()?.stdout, format!("hpa-guard {VERSION}\n"));
    assert_eq!(versions_of(lab::CHART.as_ref())?, [VERSION; 2]);
    let mut tags = Vec::new();
    for page in files_in("docs")?.into_iter().chain([Path::new(ROOT).join("README.md")]) {
        let text = fs::read_to_string(page)?;
        let tagged = text.split("$IMAGE:").skip(1);
        tags.extend(tagged.filter_map(|rest| rest.split_whitespace().next().map(String::from)));
    }
    assert!(tags.len() >= 2 && tags.iter().all(|tag| tag == VERSION), "{tags:?}");
    Ok(())
}

/// A node that has an image with this tag would not pull the new one.
#[test]
fn the_version_is_that_of_no_pinned_release() -> Result<()> {
    let mut charts: Vec<_> =
        files_in("tests/fixtures")?.iter().map(|it| it.join("chart")).collect();
    charts.retain(|chart| chart.exists());
    assert!(charts.len() >= 2, "{charts:?}");
    for chart in charts {
        assert!(!versions_of(&chart)?.contains(&VERSION.into()), "{}", chart.display());
    }
    Ok(())
}

#[test]
fn the_second_releases_log_opens_whole() -> Result<()> {
    let log = include_str!("../fixtures/released-3719287/audit.log");
    let output = offline("audit -f - -o json", log)?.ok()?;
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    let runs = output.json()?;
    for line in log.lines() {
        // A run keeps the time and the request of only one of its records.
        let not_kept = json!({"schema": null, "level": null, "time": null, "requestUid": null});
        let record = serde_json::from_str::<Value>(line)?.with(not_kept);
        let has_it =
            |run: &Value| record.as_object().unwrap().iter().all(|(key, value)| run[key] == *value);
        assert!(items(&runs, "").iter().any(has_it), "{record} is not in {runs}");
    }
    Ok(())
}
