//! `hpa-guard status`

mod groups;
mod print;
mod read;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use futures::StreamExt;

use self::print::rows::Printer;
use self::print::{notes, summary};
use self::read::{StatusQuery, StatusReport};
use crate::api;
use crate::cli::cluster::connection;
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::terminal::rows::RowFormat;
use crate::cli::terminal::{output, table};

/// A freeze runs out, a record arrives and the guard goes down with no change to a watched object.
const LONGEST_QUIET: Duration = Duration::from_secs(15);
const SHORTEST_REST: Duration = Duration::from_millis(500);
/// A large cluster never stops changing, so a watch rests for a multiple of the time it reads.
const REST_PER_READ: u32 = 4;

#[derive(Args)]
#[command(after_help = "Exits with 0 with or without risks, and 2 if the HPAs could not be read.")]
pub struct Options {
    /// List the whole cluster
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only the workloads with these labels, such as team=shop
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// After the list, print each row again when it changes
    #[arg(short, long)]
    watch: bool,
    /// One row for each namespace: how many workloads are enforced, still ask, and are fixed
    #[arg(long, conflicts_with = "watch")]
    summary: bool,
    /// Summarize by this label of the workload, or else of its namespace, such as team
    #[arg(long, value_name = "LABEL", value_parser = label_key, conflicts_with = "watch")]
    by: Option<String>,
    #[command(flatten)]
    table: table::Options,
    #[arg(short, long, default_value = "table")]
    output: RowFormat,
}

fn label_key(text: &str) -> Result<String, &'static str> {
    let is_key = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    (is_key && !text.is_empty())
        .then(|| text.to_owned())
        .ok_or("expected one label's key, such as team")
}

impl Options {
    pub async fn run(&self, connection: &connection::Options) -> Result<()> {
        let client = connection.client().await?;
        let namespace = (!self.all_namespaces).then(|| client.default_namespace());
        let (selector, label) = (self.selector.as_deref(), self.by.as_deref());
        let reader = ClusterReader { client: &client, namespace, progress: &output::progress };
        let query = StatusQuery { reader, selector, label };
        let mut printer = Printer::new(self);
        let report = query.run(&output::progress).await?;
        if self.watch {
            return watch(&query, report, printer).await;
        }
        if self.summary || label.is_some() {
            summary::print(&report.workloads, self)?;
        } else {
            printer.all(&report.workloads)?;
        }
        if report.workloads.is_empty() {
            let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
            output::note(format_args!("No autoscaled workloads found{place}."));
        }
        notes(&report).iter().for_each(output::note);
        Ok(())
    }
}

async fn watch(query: &StatusQuery<'_>, first: StatusReport, mut printer: Printer) -> Result<()> {
    let (mut shown, mut said) = (BTreeMap::new(), HashSet::new());
    let (mut watched, mut changes) = (first.resources.clone(), query.changes(&first.resources));
    let (mut outcome, mut rest) = (Ok(first), SHORTEST_REST);
    loop {
        let notes = match outcome {
            Ok(report) => {
                let mut before = std::mem::take(&mut shown);
                shown.extend(report.workloads.iter().map(|row| (row.workload(), row.clone())));
                let mut fresh = report.workloads.clone();
                fresh.retain(|row| before.remove(&row.workload()).as_ref() != Some(row));
                printer.updates(&fresh)?;
                for gone in before.keys() {
                    let namespace = &gone.namespace;
                    output::note(format_args!("{gone} in {namespace} is no longer listed"));
                }
                if report.resources != watched {
                    changes = query.changes(&report.resources);
                    watched.clone_from(&report.resources);
                }
                notes(&report)
            }
            Err(error) => vec![format!("warning: {}; trying again", api::describe(&error))],
        };
        notes.iter().filter(|note| !said.contains(*note)).for_each(output::note);
        said = notes.into_iter().collect();

        // The watches move only while they are polled.
        let (mut has_changed, resting) = (false, tokio::time::Instant::now() + rest);
        while tokio::time::timeout_at(resting, changes.next()).await.is_ok() {
            has_changed = true;
        }
        if !has_changed {
            let _ = tokio::time::timeout(LONGEST_QUIET, changes.next()).await;
        }
        let started = Instant::now();
        outcome = query.run(&|_, _| ()).await;
        rest = SHORTEST_REST.max(started.elapsed() * REST_PER_READ);
    }
}
