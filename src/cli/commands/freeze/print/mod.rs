//! What `freeze` and `unfreeze` print while they work, while they wait, and at the end.

mod outcome;

use std::collections::HashMap;
use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::{Stream, StreamExt};
use humantime::format_duration;

use self::outcome::Outcome;
use super::Common;
use super::batch::Batch;
use super::plan::PodGoal;
use super::spare::Spared;
use crate::api;
use crate::cli::FAILED;
use crate::cli::cluster::autoscaled::AutoscaledWorkload;
use crate::cli::terminal::output::{self, Page};

/// A longer silence looks like a hang.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Each look takes two requests for each workload that is still waited for.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tally<'a> {
    total: usize,
    failed: usize,
    pub skipped: usize,
    goals: Vec<(&'a AutoscaledWorkload, PodGoal)>,
}

impl Tally<'_> {
    /// At 0 an HPA is switched off, and tries nothing.
    pub fn may_refuse_hpa(&self) -> bool {
        self.goals.iter().any(|(_, goal)| !matches!(goal, PodGoal::Exactly(0)))
    }
}

impl Common {
    pub async fn report<'a>(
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
                Ok(Some((chosen, Err(error)))) if error.is::<Spared>() => {
                    let name = batch.name(&chosen.workload);
                    output::warn(format_args!("{name} is left as it was: {error}"));
                    (tally.total, tally.skipped) = (tally.total - 1, tally.skipped + 1);
                }
                Ok(Some((_, Err(error)))) => {
                    output::report(&error);
                    tally.failed += 1;
                }
            }
            ended += 1;
        }
    }

    pub async fn finish(&self, batch: &Batch, tally: Tally<'_>) -> ExitCode {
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
