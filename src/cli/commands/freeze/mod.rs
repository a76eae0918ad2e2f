//! `hpa-guard freeze` and `unfreeze`

mod batch;
mod plan;
mod print;
mod spare;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;

use self::batch::{Batch, Selection};
use self::plan::{Count, Expiry, FreezeRequest};
use self::spare::Reach;
use crate::api;
use crate::cli::cluster::connection;
use crate::cli::objects::object_name::ObjectName;
use crate::cli::terminal::output;
use crate::model::annotations::{self, MAX_REASON_BYTES};

const ALERTS: &str =
    "An HPA that is refused a count reports AbleToScale=False, which may set off alerts.";

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Workloads {
    /// The workloads or their autoscalers, such as deploy/web, hpa/web or so/web
    #[arg(value_name = "KIND/NAME")]
    names: Vec<ObjectName>,
    /// The autoscaled workloads with these labels, such as team=shop
    #[arg(short = 'l', long, value_parser = selector)]
    selector: Option<String>,
    /// Every autoscaled workload of the namespace
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct FreezeOptions {
    #[command(flatten)]
    common: Common,
    /// The count to hold; by default each workload's current one
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    replicas: Option<i32>,
    /// Keep at least this many, and let the autoscaler add more
    #[arg(long, value_name = "REPLICAS", conflicts_with = "replicas")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    at_least: Option<i32>,
    /// Keep at least as many as each has now, as for node maintenance
    #[arg(long, conflicts_with_all = ["replicas", "at_least"])]
    no_scale_down: bool,
    /// End the freeze by itself after this long, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// End it at this time, such as 2030-01-31T18:00:00Z, or never; by default a freeze that is
    /// in force keeps its end
    #[arg(long, value_name = "TIME", value_parser = expiry, conflicts_with = "duration")]
    until: Option<Expiry>,
    /// Why, for status and refused writers to show
    #[arg(long, value_parser = reason)]
    reason: Option<String>,
}

#[derive(Args)]
pub struct UnfreezeOptions {
    #[command(flatten)]
    common: Common,
    /// End the freezes that have this reason, whoever set them; by default --all and -l end
    /// your own
    #[arg(long, value_name = "REASON", value_parser = reason, conflicts_with = "names")]
    with_reason: Option<String>,
}

#[derive(Args)]
struct Common {
    #[command(flatten)]
    workloads: Workloads,
    /// Look in every namespace, with --all or -l
    #[arg(short = 'A', long, conflicts_with = "names")]
    all_namespaces: bool,
    /// Wait until the pods are ready, and those that must go are gone
    #[arg(long)]
    wait: bool,
    /// How long --wait waits
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "5m",
        value_parser = humantime::parse_duration,
        requires = "wait"
    )]
    timeout: Duration,
    /// Say what would happen, and change nothing
    #[arg(
        long,
        value_name = "HOW",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "server",
        value_parser = ["server", "client", "none"],
        hide_possible_values = true
    )]
    dry_run: Option<String>,
}

/// An unset shell variable must not select everything.
fn selector(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is empty; --all takes every workload");
    Ok(text.to_owned())
}

fn expiry(text: &str) -> Result<Expiry> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(Expiry::Never);
    }
    let time = annotations::parse_time(text.trim())
        .context("expected a time with its zone, such as 2030-01-31T18:00:00Z, or never")?;
    ensure!(time > Timestamp::now(), "that time has passed");
    Ok(Expiry::At(time))
}

fn reason(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(text.len() <= MAX_REASON_BYTES, "a reason has up to {MAX_REASON_BYTES} bytes");
    Ok(text.to_owned())
}

impl FreezeOptions {
    pub async fn run(&self, connection: &connection::Options) -> Result<ExitCode> {
        let mut expiry = self.until.unwrap_or_default();
        if let Some(duration) = self.duration {
            ensure!(duration.as_secs() > 0, "--for must be at least 1s");
            expiry =
                Expiry::At(Timestamp::now().checked_add(duration).context("--for is too long")?);
        }
        let batch = self.common.choose(connection).await?;
        let request = FreezeRequest {
            count: match (self.replicas, self.at_least) {
                (Some(count), _) => Count::Exactly(count),
                (_, Some(count)) => Count::AtLeast(count),
                _ if self.no_scale_down => Count::AtLeastPresent,
                _ => Count::Present,
            },
            is_named: self.common.is_named(),
            expiry,
            reason: self.reason.clone(),
            by: batch.whoami().await,
        };
        let mut tally = self.common.report(&batch, batch.freeze(&request).await).await;
        if tally.may_refuse_hpa() {
            output::note(ALERTS);
        }
        match batch.skipped(self.common.selection()).await {
            Ok(skipped) => {
                tally.skipped += skipped.len();
                for name in skipped.iter().map(|workload| batch.name(workload)) {
                    output::warn(format_args!("{name} is not frozen: it has no autoscaler"));
                }
            }
            Err(error) => output::warn(api::describe(&error)),
        }
        Ok(self.common.finish(&batch, tally).await)
    }
}

impl UnfreezeOptions {
    pub async fn run(&self, connection: &connection::Options) -> Result<ExitCode> {
        let batch = self.common.choose(connection).await?;
        let user;
        let reach = match &self.with_reason {
            Some(reason) => Reach::WithReason(reason),
            None if self.common.is_named() => Reach::Any,
            None => {
                user = batch.whoami().await;
                Reach::SetBy(user.as_deref())
            }
        };
        let tally = self.common.report(&batch, batch.unfreeze(reach).await).await;
        Ok(self.common.finish(&batch, tally).await)
    }
}

impl Common {
    fn is_dry_run(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|how| how != "none")
    }

    fn dry_run_note(&self) -> &'static str {
        if self.is_dry_run() { " (dry run)" } else { "" }
    }

    fn is_named(&self) -> bool {
        !self.workloads.names.is_empty()
    }

    fn selection(&self) -> Selection<'_> {
        match &self.workloads {
            Workloads { all: true, .. } => Selection::All,
            Workloads { selector: Some(selector), .. } => Selection::Labelled(selector),
            Workloads { names, .. } => Selection::Named(names),
        }
    }

    async fn choose(&self, connection: &connection::Options) -> Result<Batch> {
        let (client, everywhere) = (connection.client().await?, self.all_namespaces);
        Batch::choose(client, self.selection(), everywhere, self.is_dry_run(), &output::progress)
            .await
    }
}
