//! `hpa-guard freeze` and `unfreeze`

pub mod batch;
pub mod plan;

use std::collections::HashMap;
use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures::{Stream, StreamExt};
use humantime::format_duration;
use jiff::Timestamp;

use self::batch::{Batch, Frozen, Selection, Unfrozen};
use self::plan::{Expiry, FreezeRequest, PodGoal};
use crate::api;
use crate::cli::FAILED;
use crate::cli::cluster::autoscaled::AutoscaledWorkload;
use crate::cli::cluster::connection;
use crate::cli::objects::object_name::ObjectName;
use crate::cli::terminal::output::{self, Page};
use crate::model::annotations::{self, MAX_REASON_BYTES};

/// A longer silence looks like a hang.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Each look takes two requests for each workload that is still waited for.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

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
            replicas: self.replicas.or(self.at_least),
            is_floor: self.at_least.is_some(),
            expiry,
            reason: self.reason.clone(),
            by: batch.whoami().await,
        };
        let mut tally = self.common.report(&batch, batch.freeze(&request).await).await;
        match batch.skipped(self.common.selection()).await {
            Ok(skipped) => {
                tally.skipped = skipped.len();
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
        let tally = self.common.report(&batch, batch.unfreeze().await).await;
        Ok(self.common.finish(&batch, tally).await)
    }
}

/// What a command did to one workload.
trait Outcome {
    /// `is` is "is" or "would be". Warnings are printed on the way.
    fn describe(&self, chosen: &AutoscaledWorkload, name: &str, is: &str) -> String;
    fn goal(&self) -> Option<PodGoal>;
}

#[derive(Default)]
struct Tally<'a> {
    total: usize,
    failed: usize,
    skipped: usize,
    goals: Vec<(&'a AutoscaledWorkload, PodGoal)>,
}

impl Common {
    fn is_dry_run(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|how| how != "none")
    }

    fn dry_run_note(&self) -> &'static str {
        if self.is_dry_run() { " (dry run)" } else { "" }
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

    async fn report<'a>(
        &self,
        batch: &Batch,
        results: impl Stream<Item = (&'a AutoscaledWorkload, Result<impl Outcome>)>,
    ) -> Tally<'a> {
        batch.chosen.gaps.iter().for_each(|gap| output::warn(api::describe(gap)));
        batch.unknown.iter().for_each(output::report);
        let mut ended = batch.unknown.len();
        let total = ended + batch.chosen.workloads.len();
        let mut tally = Tally { total, failed: ended, ..Tally::default() };
        let is = if self.is_dry_run() { "would be" } else { "is" };
        let (mut results, mut page) = (pin!(results), Page::new());
        loop {
            match tokio::time::timeout(PROGRESS_INTERVAL, results.next()).await {
                Err(_) => {
                    output::note(format_args!("{ended} of {total} done, waiting for the rest"));
                    continue;
                }
                Ok(None) => return tally,
                Ok(Some((chosen, Ok(done)))) => {
                    let line = done.describe(chosen, &batch.name(&chosen.workload), is);
                    // Work that is under way goes on, whether or not anyone reads of it.
                    drop(page.line(line + self.dry_run_note()));
                    tally.goals.extend(done.goal().map(|goal| (chosen, goal)));
                }
                Ok(Some((_, Err(error)))) => {
                    output::report(&error);
                    tally.failed += 1;
                }
            }
            ended += 1;
        }
    }

    async fn finish(&self, batch: &Batch, tally: Tally<'_>) -> ExitCode {
        let Tally { total, mut failed, skipped, goals } = tally;
        if self.wait && !self.is_dry_run() {
            failed += self.wait_for_pods(batch, goals).await;
        }
        if total + skipped > 1 {
            let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
            let (done, note) = (total - failed, self.dry_run_note());
            output::note(format_args!("{done} of {total} done, {failed} failed{skipped}{note}"));
        }
        if failed == 0 { ExitCode::SUCCESS } else { FAILED.into() }
    }

    /// Begins once every count is written, so that one slow workload delays no other's freeze.
    /// Returns how many did not get there.
    async fn wait_for_pods(
        &self,
        batch: &Batch,
        mut goals: Vec<(&AutoscaledWorkload, PodGoal)>,
    ) -> usize {
        let (started, mut page, mut failed) = (Instant::now(), Page::new(), 0);
        let mut said = HashMap::new();
        while !goals.is_empty() {
            let counts = batch.count_pods(goals.iter().map(|(chosen, _)| *chosen)).await;
            let is_late = started.elapsed() >= self.timeout;
            for ((chosen, goal), count) in std::mem::take(&mut goals).into_iter().zip(counts) {
                let name = batch.name(&chosen.workload);
                let cause = match count {
                    Ok(count) if count.meets(goal) => {
                        drop(page.line(format_args!("{name} has {count}")));
                        continue;
                    }
                    Ok(count) if !is_late => {
                        if said.insert(&chosen.workload, count) != Some(count) {
                            output::note(format_args!("waiting for {name}, which has {count}"));
                        }
                        goals.push((chosen, goal));
                        continue;
                    }
                    Ok(count) => anyhow!("after {} it has {count}", format_duration(self.timeout)),
                    Err(error) => error,
                };
                output::report(
                    &cause.context(format!("stopped waiting for {name}, and undid nothing")),
                );
                failed += 1;
            }
            if !goals.is_empty() {
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        }
        failed
    }
}

impl Outcome for Frozen {
    fn describe(&self, chosen: &AutoscaledWorkload, name: &str, is: &str) -> String {
        let Self { freeze, carriers, is_asleep, replaced } = self;
        for carrier in carriers {
            if let Some(owner) = &carrier.owner {
                let owned = carrier.autoscaler.label();
                output::warn(format_args!(
                    "{} {} owns {owned}, and its controller may wipe the freeze",
                    owner.kind, owner.name
                ));
            }
        }
        let (count, max) = (freeze.replicas, chosen.autoscalers.range().max);
        if freeze.is_floor && count > max {
            output::warn(format_args!(
                "{name} stays at exactly {count}, since its autoscaler's maximum is {max}"
            ));
        }
        if let Some(floor) = replaced.as_ref().filter(|old| old.is_floor && !freeze.is_floor) {
            output::warn(format_args!(
                "{name} had a floor of {}, and now cannot grow; --at-least sets a floor again",
                floor.replicas
            ));
        }
        if count == 0 && freeze.until.is_some() && !is_asleep {
            output::warn(format_args!(
                "{name} stays at 0 when the freeze runs out; run hpa-guard unfreeze to start it"
            ));
        }
        let until =
            freeze.until.map_or_else(|| "you unfreeze it".into(), |time| format!("{time:.0}"));
        format!("{name} {is} {} until {until}", plan::terms(freeze))
    }

    fn goal(&self) -> Option<PodGoal> {
        let goal = if self.freeze.is_floor { PodGoal::AtLeast } else { PodGoal::Exactly };
        Some(goal(self.freeze.replicas))
    }
}

impl Outcome for Unfrozen {
    fn describe(&self, chosen: &AutoscaledWorkload, name: &str, is: &str) -> String {
        let scale = chosen.workload.kubectl("scale");
        match self {
            Self::WasNotFrozen { needs_start: Some(count) } => {
                format!(
                    "{name} is not frozen, but it is at 0. To start it: {scale} --replicas={count}"
                )
            }
            Self::WasNotFrozen { .. } => format!("{name} is not frozen"),
            Self::At(count) => {
                format!("{name} {is} unfrozen at {count}, and its HPA {is} in charge again")
            }
            Self::Paused(count) => {
                format!("{name} {is} unfrozen at {count}, and its ScaledObject is still paused")
            }
            Self::Woken(count) => format!("{name} {is} unfrozen and scaled to {count}"),
            Self::Asleep => {
                format!(
                    "{name} {is} unfrozen at 0, and its autoscaler starts it when there is work"
                )
            }
            Self::StillStopped { minimum } => format!(
                "{name} {is} unfrozen and left at 0, since nothing shows that it ran before the \
                 freeze. To start it: {scale} --replicas={minimum}"
            ),
        }
    }

    /// The autoscaler is in charge again, and may want fewer than it was started with.
    fn goal(&self) -> Option<PodGoal> {
        matches!(self, Self::Woken(_)).then_some(PodGoal::CurrentCount)
    }
}
