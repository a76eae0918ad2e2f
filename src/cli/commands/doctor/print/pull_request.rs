//! Findings in the forms that put them on a pull request: SARIF, and GitHub's workflow commands.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::api;
use crate::cli::checks::{Code, Finding, Severity};
use crate::cli::commands::doctor::report::Report;
use crate::cli::terminal::output::Page;
use crate::model::document::Origin;

/// GitHub rejects a log with more.
const MAX_RESULTS: usize = 25_000;
const IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

fn sentence(finding: &Finding) -> String {
    let unit = finding.unit.as_ref().map(|unit| format!(" (unit {unit})")).unwrap_or_default();
    format!("{}{unit}: {}\nfix: {}", finding.object, finding.message, finding.fix)
}

/// The file's path, from the current folder if it can be, as GitHub needs it.
fn path(origin: &Origin) -> String {
    let file = Path::new(&*origin.file);
    let within = std::env::current_dir().ok().and_then(|here| file.strip_prefix(here).ok());
    within.unwrap_or(file).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// In SARIF, braces would make a placeholder of a user's text, and brackets a link.
fn message(text: &str) -> Value {
    let text = text.replace('{', "{{").replace('}', "}}");
    json!({"text": text.replace('[', "\\[").replace(']', "\\]")})
}

fn rule(code: Code) -> Value {
    let title = message(&code.to_string().replace('-', " "));
    let meaning = message(&code.meaning());
    let help = message(&format!("See {code} in hpa-guard's docs/troubleshooting.md."));
    json!({"id": code, "shortDescription": title, "fullDescription": meaning, "help": help})
}

/// Writes each result as it goes, since thousands of them as trees would take gigabytes.
struct Results<'a>(&'a [Finding]);

impl Serialize for Results<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(result))
    }
}

fn result(finding: &Finding) -> Value {
    // GitHub requires a file and a line of every result, even of one from a cluster.
    let physical = |path: &str, line: Option<u64>| {
        let uri = utf8_percent_encode(path, IN_A_PATH).to_string();
        json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line.unwrap_or(1)}})
    };
    let location = if let Some(origin) = &finding.source {
        json!({"physicalLocation": physical(&path(origin), origin.line)})
    } else {
        let name = format!("{}/{}", finding.namespace, finding.object);
        let name = name.trim_start_matches('/');
        let logical = json!([{"fullyQualifiedName": name}]);
        json!({"physicalLocation": physical(name, None), "logicalLocations": logical})
    };
    let level = match finding.severity {
        Severity::Info => "note",
        other => other.into(),
    };
    let (rule, message) = (finding.code, message(&sentence(finding)));
    json!({"ruleId": rule, "level": level, "message": message, "locations": [location]})
}

/// SARIF 2.1.0
pub fn sarif(report: &Report) -> impl Serialize {
    #[derive(Serialize)]
    struct SarifLog<'a> {
        #[serde(rename = "$schema")]
        schema: &'static str,
        version: &'static str,
        runs: [SarifRun<'a>; 1],
    }
    #[derive(Serialize)]
    struct SarifRun<'a> {
        tool: Value,
        invocations: Value,
        results: Results<'a>,
    }

    let (findings, left_out) = report.findings.split_at(report.findings.len().min(MAX_RESULTS));
    let codes: BTreeSet<_> = findings.iter().map(|finding| finding.code).collect();
    let rules: Vec<_> = codes.into_iter().map(rule).collect();
    let driver = json!({"name": "hpa-guard", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
    let errors = report.errors.iter().take(100).map(|error| ("error", api::describe(error)));
    let left_out = (!left_out.is_empty()).then(|| {
        let count = left_out.len();
        (
            "warning",
            format!("The {count} least severe findings are left out; -o json has them all."),
        )
    });
    let notes = errors.chain(left_out).chain([("note", report.summary())]);
    let notes: Vec<_> =
        notes.map(|(level, text)| json!({"level": level, "message": message(&text)})).collect();
    let is_whole = report.errors.is_empty();
    let invocation = json!({"executionSuccessful": is_whole, "toolExecutionNotifications": notes});
    let run = SarifRun {
        tool: json!({"driver": driver}),
        invocations: json!([invocation]),
        results: Results(findings),
    };
    SarifLog {
        schema: "https://json.schemastore.org/sarif-2.1.0.json",
        version: "2.1.0",
        runs: [run],
    }
}

pub fn github(page: &mut Page, report: &Report) -> Result<()> {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    for finding in &report.findings {
        let level = match finding.severity {
            Severity::Info => "notice",
            other => other.into(),
        };
        let source = finding.source.as_ref();
        let file = source.map(|origin| format!("file={},", property(&path(origin))));
        let line = source.and_then(|origin| Some(format!("line={},", origin.line?)));
        let (place, code) = (file.into_iter().chain(line).collect::<String>(), finding.code);
        page.line(format_args!("::{level} {place}title={code}::{}", data(&sentence(finding))))?;
    }
    for error in &report.errors {
        page.line(format_args!("::error::{}", data(&api::describe(error))))?;
    }
    page.line(report.summary())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_has_no_more_results_than_github_takes_and_says_what_it_leaves_out() {
        let finding = Finding::new(Code::AtMaximum, Severity::Warning, "shop", "hpa/web", "", "");
        let report = Report { findings: vec![finding; 25_002], ..Report::default() };
        let log = serde_json::to_string(&sarif(&report)).unwrap();
        assert_eq!(log.matches("\"ruleId\"").count(), 25_000);
        assert!(log.contains("The 2 least severe findings are left out"));
    }

    #[test]
    fn a_finding_with_no_file_still_has_a_physical_location() {
        let finding = Finding::new(Code::AtMaximum, Severity::Warning, "shop", "hpa/web", "", "");
        let place =
            json!({"artifactLocation": {"uri": "shop/hpa/web"}, "region": {"startLine": 1}});
        assert_eq!(result(&finding)["locations"][0]["physicalLocation"], place);
    }
}
