//! The record as a line of the guard's log, or of the API server's audit log.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::words;
use crate::model::{Record, Via};
use crate::text;

const SCHEMA: &str = "audit.hpa-guard.io/v1";
const ANY_SCHEMA: &str = "\"audit.hpa-guard.io/";
/// The API server puts the webhook's name before the key that the guard gives.
const ANNOTATION_END: &str = ".hpa-guard.io/record";
/// The API server's own annotation, whose value is the name of a webhook that it could not call.
const FAILED_OPEN: &str = "failed-open.mutation.webhook.admission.k8s.io/";
const WEBHOOK_END: &str = ".hpa-guard.io";
pub(super) const DROP_WARNING: &str = "dropped audit records";
/// The log, as a destination of records.
pub(super) const STDOUT: &str = "stdout";
/// Nearly every line fits, so that it is allocated once.
const USUAL_LINE_BYTES: usize = 1000;

#[derive(Serialize)]
struct Line<'a> {
    schema: &'static str,
    level: &'static str,
    #[serde(flatten)]
    record: &'a Record,
}

pub fn format(record: &Record) -> serde_json::Result<String> {
    let mut line = Vec::with_capacity(USUAL_LINE_BYTES);
    serde_json::to_writer(&mut line, &Line { schema: SCHEMA, level: "INFO", record })?;
    String::from_utf8(line).map(text::inert_json).map_err(serde::ser::Error::custom)
}

/// What a line of a log tells.
#[derive(Debug)]
pub enum Entry {
    /// From the guard's own log.
    Logged(Record),
    /// From the API server's, which knows more of the request than a review does.
    Audited(Record),
    /// The API server could not call the guard at this time, and let a write through.
    Missed(Timestamp),
    /// The guard could not log so many records before this time.
    Dropped(Timestamp, u64),
}

/// A line of the guard's, an audit event, or a batch of events as an audit webhook gets it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Carrier {
    schema: Option<String>,
    api_version: Option<String>,
    /// The rest of an event is the client's to fill, so a record there would prove nothing.
    annotations: BTreeMap<String, String>,
    items: Vec<Self>,
    /// A name in a record, and an object in an event.
    user: Value,
    impersonated_user: Option<IgnoredAny>,
    response_status: Option<ResponseStatus>,
    request_received_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct ResponseStatus {
    code: Option<u16>,
}

#[derive(Deserialize)]
struct DropWarning {
    timestamp: Timestamp,
    destination: String,
    records: u64,
}

/// The entries on a line, whatever stands before or after them; none on any other line.
pub fn parse(line: &str) -> Result<Vec<Entry>> {
    let Some(start) = line.find('{') else { return Ok(Vec::new()) };
    let json = &line[start..];
    if !json.contains(ANY_SCHEMA) && !json.contains(FAILED_OPEN) {
        let warning = json.contains(DROP_WARNING).then(|| first::<DropWarning>(json).ok());
        let own = warning.flatten().filter(|(warning, _)| warning.destination == STDOUT);
        return Ok(own
            .map(|(it, _)| Entry::Dropped(it.timestamp, it.records))
            .into_iter()
            .collect());
    }
    let (carrier, json) = first::<Carrier>(json)?;
    if !carrier.api_version.as_ref().is_some_and(|version| version.starts_with("audit.k8s.io/")) {
        return Ok(vec![Entry::Logged(record(&carrier, json)?)]);
    }
    let mut entries = Vec::new();
    for event in carrier.items.iter().chain([&carrier]) {
        for (key, value) in &event.annotations {
            if key.ends_with(ANNOTATION_END) {
                let record = record(&serde_json::from_str(value)?, value)?;
                entries.push(Entry::Audited(event.complete(record)));
            } else if key.starts_with(FAILED_OPEN) && value.ends_with(WEBHOOK_END) {
                entries.extend(event.request_received_timestamp.map(Entry::Missed));
            }
        }
    }
    Ok(entries)
}

/// The value at the start of the text, and its own text.
fn first<T: DeserializeOwned>(text: &str) -> Result<(T, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().context("the line is empty")??;
    Ok((value, &text[..values.byte_offset()]))
}

impl Carrier {
    /// Adds what only this audit event knows.
    fn complete(&self, mut record: Record) -> Record {
        if self.impersonated_user.is_some() {
            self.user["username"].as_str().unwrap_or_default().clone_into(&mut record.impersonator);
        }
        let has_failed = self.response_status.as_ref().is_some_and(|it| it.code >= Some(400));
        if has_failed && record.write == Via::Setting { record.unconfirmed() } else { record }
    }
}

fn record(carrier: &Carrier, json: &str) -> Result<Record> {
    let schema = carrier.schema.as_ref().context(
        "it is wrapped in another format; unwrap the guard's line or the audit event first",
    )?;
    ensure!(schema == SCHEMA, "the record is in format {schema}; this hpa-guard reads {SCHEMA}");
    Ok(words::read(json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_line_reads_and_writes_back_unchanged() {
        let line = include_str!("../../tests/fixtures/audit-v1.log").lines().next().unwrap();
        let [Entry::Logged(record)] = &parse(line).unwrap()[..] else { panic!("no record") };
        assert_eq!(format(record).unwrap(), line);
    }

    #[test]
    fn a_later_format_is_named_rather_than_misread() {
        let error = parse(r#"{"schema":"audit.hpa-guard.io/v2"}"#).unwrap_err();
        assert!(error.to_string().contains("format audit.hpa-guard.io/v2"), "{error}");
    }
}
