//! Runs of like attempts, in each format.

use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::terminal::output;
use crate::cli::terminal::rows::{RowFormat, Rows};
use crate::cli::terminal::table::{self, Cell, Column};
use crate::model::ledger::Setting;
use crate::model::{Record, Run};
use crate::text;

/// A new column goes at the end, since programs count them.
const CSV_HEADER: &str = "firstSeen,lastSeen,namespace,kind,name,hpas,user,fieldManager,write,\
                          live,asked,result,action,reason,mode,count,message,time,\
                          requestUid,apiVersion,uid,patch,byAutoscaler,impersonator";

pub fn rows(format: RowFormat, options: table::Options, spans_namespaces: bool) -> Rows {
    Rows::new(format, options, &columns(spans_namespaces), CSV_HEADER)
}

/// Prints them oldest first. In a stream, more runs may follow.
pub fn print(rows: &mut Rows, mut runs: Vec<Run>, is_stream: bool) -> Result<()> {
    runs.sort_by_cached_key(|Run { record, last_seen, .. }| {
        (*last_seen, record.workload(), record.request_uid.clone(), record.action.as_str())
    });
    let (mut each, mut out, now) = (runs.iter(), io::stdout(), Timestamp::now());
    match (rows.format, is_stream) {
        (RowFormat::Json, true) => {
            each.try_for_each(|run| Ok(writeln!(out, "{}", text::json_line(run)?)?))
        }
        (RowFormat::Yaml, true) => {
            each.try_for_each(|run| Ok(write!(out, "---\n{}", output::yaml(run)?)?))
        }
        // A pipe gets lines that make sense alone, as grep leaves them.
        (RowFormat::Table, true) if rows.page.width().is_none() => {
            each.try_for_each(|run| rows.page.line(sentence(run)))
        }
        _ => rows.print(&runs, |run| row(run, now), csv_row),
    }
}

pub fn columns(spans_namespaces: bool) -> [Column; 11] {
    let namespace = Column::name("NAMESPACE");
    [
        Column::new("LAST SEEN").or("AGE"),
        if spans_namespaces { namespace } else { namespace.optional(0) },
        Column::name("WORKLOAD"),
        Column::name("USER"),
        Column::name("MANAGER").optional(1),
        Column::new("LIVE").optional(3),
        Column::new("ASKED"),
        Column::new("RESULT").optional(4),
        Column::new("ACTION"),
        Column::name("REASON").optional(2),
        Column::new("COUNT"),
    ]
}

pub fn row(run: &Run, now: Timestamp) -> Vec<Cell> {
    let (record, [live, mut asked, mut result]) = (&run.record, numbers(run));
    // A change of mode has no counts, and shows the new mode in their place.
    if [Setting::Mode, Setting::Ignore].iter().any(|setting| setting.is_changed_by(record)) {
        [asked, result] = [record.mode.as_str(); 2].map(String::from);
    }
    let short_kind = match record.kind.as_str() {
        "Deployment" => "deploy",
        "StatefulSet" => "sts",
        "ReplicaSet" => "rs",
        "ReplicationController" => "rc",
        "Namespace" => "ns",
        other => other,
    };
    let outcome = match record.outcome() {
        "would-be-held" => Cell::either("would be held", "would hold"),
        "would-be-refused" => Cell::either("would be refused", "would refuse"),
        other => other.into(),
    };
    vec![
        Cell::time(run.last_seen, now),
        record.namespace.as_str().into(),
        Cell::either(
            text::object(&record.kind, &record.name),
            text::object(short_kind, &record.name),
        ),
        Cell::either(users(record, str::to_owned), users(record, table::short_user)),
        record.field_manager.as_str().into(),
        live.into(),
        asked.into(),
        result.into(),
        outcome,
        record.reason.as_str().into(),
        run.count.to_string().into(),
    ]
}

/// `admin as ci`, for an impersonated user.
fn users(Record { user, impersonator, .. }: &Record, spell: fn(&str) -> String) -> String {
    match impersonator.as_str() {
        "" => spell(user),
        impersonator => format!("{} as {}", spell(impersonator), spell(user)),
    }
}

fn sentence(Run { record, count, last_seen, .. }: &Run) -> String {
    let workload = text::object(&record.kind, &record.name);
    format!(
        "{last_seen:.0} {}/{workload} x{count} {}: {}",
        record.namespace,
        users(record, str::to_owned),
        record.message
    )
}

fn numbers(Run { record, .. }: &Run) -> [String; 3] {
    [record.live, record.asked, record.result]
        .map(|count| count.map(|count| count.to_string()).unwrap_or_default())
}

fn csv_row(run: &Run) -> Vec<String> {
    let (record, [live, asked, result]) = (&run.record, numbers(run));
    let cells: [&str; 24] = [
        &run.first_seen.to_string(),
        &run.last_seen.to_string(),
        &record.namespace,
        &record.kind,
        &record.name,
        &record.hpas.join(" "),
        &record.user,
        &record.field_manager,
        record.write.as_str(),
        &live,
        &asked,
        &result,
        record.action.as_str(),
        &record.reason,
        record.mode.as_str(),
        &run.count.to_string(),
        &record.message,
        &record.time.to_string(),
        &record.request_uid,
        &record.api_version,
        &record.uid,
        &serde_json::json!(record.patch).to_string(),
        &record.by_autoscaler.to_string(),
        &record.impersonator,
    ];
    cells.map(String::from).into()
}
