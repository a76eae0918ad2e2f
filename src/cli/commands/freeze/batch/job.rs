//! The steps that freeze or unfreeze one workload.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::Client;
use kube::api::PatchParams;

use super::marks::{self, FreezeAnnotations};
use crate::cli::cluster::autoscaled::{AutoscaledWorkload, StoredAutoscaler};
use crate::cli::cluster::scale::{Scaler, Written};
use crate::cli::cluster::{listing, records};
use crate::cli::commands::freeze::plan::{self, FreezeRequest, PodCount};
use crate::cli::commands::freeze::spare::{self, Reach};
use crate::cli::objects::freezes;
use crate::model::annotations::Freeze;
use crate::policy::stop::{self, EndedStop};

/// The guard knows a freeze's end from its loss by this name.
const FIELD_MANAGER: &str = "hpa-guard-freeze";
/// How long the guard's pods get to hear of an annotation, which takes milliseconds.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const OVERTAKEN: &str = "someone else changed its freeze at the same time, and that change stands";

pub struct Frozen {
    pub freeze: Freeze,
    /// The autoscalers that carry it.
    pub carriers: Vec<StoredAutoscaler>,
    /// Why nothing will start it when this freeze at 0 runs out.
    pub stays_stopped: Option<&'static str>,
    /// The freeze or floor that was in force before.
    pub replaced: Option<Freeze>,
}

pub enum Unfrozen {
    WasNotFrozen {
        /// The count to start it with, if it is at 0 and nothing else would.
        needs_start: Option<i32>,
    },
    /// It has the count that it had.
    At(i32),
    /// KEDA's pause holds it now.
    Paused(i32),
    Woken(i32),
    /// It is at 0, and its autoscaler starts it when there is work.
    Asleep,
    /// It was at 0 before the freeze, or nothing shows that the freeze took it there.
    StillStopped {
        minimum: i32,
    },
}

pub struct Job<'a> {
    client: &'a Client,
    chosen: &'a AutoscaledWorkload,
    /// The workload, as messages name it.
    name: String,
    scaler: Scaler,
    /// A dry run if the whole job is one.
    params: PatchParams,
    dry_runs: usize,
}

impl<'a> Job<'a> {
    pub fn new(
        client: &'a Client,
        chosen: &'a AutoscaledWorkload,
        name: String,
        is_dry_run: bool,
        dry_runs: usize,
    ) -> Result<Self> {
        let oldest = chosen.autoscalers.all().first().context("it has no autoscaler")?;
        let scaler = Scaler::new(client, oldest, chosen.resource.as_deref())?;
        let field_manager = Some(FIELD_MANAGER.to_owned());
        let params = PatchParams { dry_run: is_dry_run, field_manager, ..PatchParams::default() };
        Ok(Self { client, chosen, name, scaler, params, dry_runs })
    }

    /// `follows_up` if the guard may write a count itself.
    pub async fn freeze(&self, request: &FreezeRequest, follows_up: bool) -> Result<Frozen> {
        let AutoscaledWorkload { autoscalers, stored, .. } = self.chosen;
        let failed = |outcome: &str| format!("the freeze failed, and {} {outcome}", self.name);
        // Once the annotation is there, the guard may move the count by itself.
        let live = self.count_for_writing().await.with_context(|| failed("is left as it was"))?;
        let now = Timestamp::now();
        spare::from_freeze(request, autoscalers, live, now)?;
        // A workload that has run since its stop ran out is at 0 by someone else's choice.
        let earlier = freezes::latest_freeze(autoscalers, now)
            .filter(|it| it.holds_at(now) || EndedStop::under(autoscalers, now).is_some());
        let freeze = request.plan(live, earlier, now);
        let marks = FreezeAnnotations::new(&freeze);
        let counts = |one: &&StoredAutoscaler| {
            autoscalers.configured_by().any(|configured| *configured == *one.autoscaler)
        };
        let carriers: Vec<_> = stored.iter().filter(counts).cloned().collect();

        let mut was_marked = false;
        let held = async {
            for carrier in &carriers {
                ensure!(marks.replace(self.client, carrier, &self.params).await?, OVERTAKEN);
                was_marked = true;
            }
            if self.params.dry_run {
                return Ok(());
            }
            // Above every count in play, so that no other rule refuses it.
            let earlier = autoscalers.freeze(now).map_or(0, |earlier| earlier.replicas);
            let other = [live, earlier, freeze.replicas, autoscalers.range().max].into_iter().max();
            let other = other.unwrap_or(0).saturating_add(1);
            until_settled(async || {
                let holds = if freeze.is_floor {
                    self.holds_floor(freeze.replicas, other).await?
                } else {
                    self.holds(freeze.replicas, other).await?
                };
                if holds {
                    return Ok(true);
                }
                ensure!(freeze.holds_at(Timestamp::now()), "it ran out before it took hold");
                for carrier in &carriers {
                    let current = marks::read_again(self.client, carrier).await?;
                    ensure!(FreezeAnnotations::on(&current) == marks, OVERTAKEN);
                }
                Ok(false)
            })
            .await
        };
        match held.await {
            Ok(()) => {
                let stays_stopped = plan::stays_stopped(&freeze, autoscalers, follows_up);
                let replaced = autoscalers.freeze(now).cloned();
                Ok(Frozen { freeze, carriers, stays_stopped, replaced })
            }
            Err(error) => {
                let moved = (was_marked && freeze.fit(live) != live && !self.params.dry_run)
                    .then_some((live, freeze.replicas));
                let undone = self.take_back(&marks, &carriers, moved).await;
                Err(error.context(failed(&undone.unwrap_or_else(|outcome| outcome.to_string()))))
            }
        }
    }

    /// Undoes what is still this job's own, and says where that leaves the workload. `moved`
    /// has the counts from and to which the guard may have scaled it meanwhile.
    async fn take_back(
        &self,
        marks: &FreezeAnnotations,
        carriers: &[StoredAutoscaler],
        moved: Option<(i32, i32)>,
    ) -> Result<String> {
        let mut is_overtaken = false;
        for carrier in carriers {
            let undone = async {
                let current = marks::read_again(self.client, carrier).await?;
                if FreezeAnnotations::on(&current) != *marks {
                    return Ok(FreezeAnnotations::on(&current) == FreezeAnnotations::on(carrier));
                }
                FreezeAnnotations::on(carrier).replace(self.client, &current, &self.params).await
            };
            is_overtaken |= !undone.await.context("may still carry the freeze's annotations")?;
        }
        if is_overtaken {
            return Ok("is left as the other change has it".to_owned());
        }
        if let Some((live, frozen)) = moved {
            let moved_back = async {
                if self.scaler.read().await?.replicas != frozen {
                    return Ok(());
                }
                until_settled(async || Ok(self.scale_unless_frozen(live).await?.is_some())).await
            };
            moved_back.await.with_context(|| format!("may be at {frozen} and not at {live}"))?;
        }
        Ok("is left as it was".to_owned())
    }

    pub async fn unfreeze(&self, reach: Reach<'_>) -> Result<Unfrozen> {
        let AutoscaledWorkload { workload, autoscalers, stored, .. } = self.chosen;
        let (name, range) = (&self.name, autoscalers.range());
        let minimum = range.min.max(1);
        let now = Timestamp::now();
        let stop = freezes::latest_freeze(autoscalers, now).filter(|freeze| freeze.is_stop());
        let cannot = || format!("cannot unfreeze {name}");
        // The count to return to is lost with the annotations, so it must be usable.
        let is_stopped =
            stop.is_some() && self.count_for_writing().await.with_context(cannot)? == 0;
        spare::from_unfreeze(reach, autoscalers, is_stopped, now)?;
        let before = match stop {
            Some(stop) => self.count_before(stop).await,
            None => None,
        };
        let unmarked = async {
            for one in stored.iter().filter(|one| !FreezeAnnotations::on(one).is_empty()) {
                ensure!(
                    FreezeAnnotations::default().replace(self.client, one, &self.params).await?,
                    OVERTAKEN
                );
            }
            Ok(())
        };
        unmarked.await.with_context(cannot)?;

        let replicas = (self.scaler.read().await)
            .with_context(|| format!("{name} is not frozen now, but its count cannot be read"))?
            .replicas;
        let wakes_itself = autoscalers.holds_zero();
        if !stored.iter().any(|one| FreezeAnnotations::on(one).speak_of_a_freeze()) {
            // One that was not named may be meant to be at 0.
            let needs_start = replicas == 0 && !wakes_itself && matches!(reach, Reach::Any);
            return Ok(Unfrozen::WasNotFrozen { needs_start: needs_start.then_some(minimum) });
        }
        let before = before.filter(|&before| before > 0);
        if autoscalers.is_paused() && (replicas > 0 || before.is_none()) {
            return Ok(Unfrozen::Paused(replicas));
        }
        if replicas > 0 {
            return Ok(Unfrozen::At(replicas));
        }
        let Some(before) = before else {
            return Ok(if wakes_itself {
                Unfrozen::Asleep
            } else {
                Unfrozen::StillStopped { minimum }
            });
        };
        // An HPA wakes a workload only from a zero that it wrote itself.
        let start = stop::start_count(autoscalers, before);
        if !self.params.dry_run {
            let woken =
                until_settled(async || Ok(self.scale_unless_frozen(start).await?.is_some()));
            woken.await.with_context(|| {
                let scale = workload.kubectl("scale");
                format!("{name} is unfrozen but still at 0; run {scale} --replicas={start}")
            })?;
        }
        Ok(Unfrozen::Woken(start))
    }

    /// A workload's status leaves out the pods that are still shutting down, so this lists them.
    pub async fn count_pods(&self) -> Result<PodCount> {
        let (workload, scale) = (&self.chosen.workload, self.scaler.read().await?);
        let Some(selector) = scale.selector else {
            let reported = scale.status_replicas.try_into()?;
            return Ok(PodCount { replicas: scale.replicas, ready: reported, others: 0 });
        };
        let pods = listing::pods(self.client, &workload.namespace, &selector).await?;
        Ok(PodCount::of(workload, scale.replicas, &pods))
    }

    async fn count_before(&self, freeze: &Freeze) -> Option<i32> {
        if freeze.from.is_some() {
            return freeze.from;
        }
        let ledger = records::of_workload(self.client, &self.chosen.workload).await;
        if let Some(count) = stop::count_before_freeze(&ledger.unwrap_or_default().history) {
            return Some(count);
        }
        let oldest =
            self.chosen.stored.first().filter(|oldest| !FreezeAnnotations::on(oldest).has_id())?;
        let hpa = marks::fetch(self.client, &oldest.autoscaler).await.ok()?;
        // That it ran is all that this tells, so it starts from its minimum.
        plan::was_active_when_written(&hpa, FIELD_MANAGER).then_some(1)
    }

    /// The count, by a request that fails if the user may not change it.
    async fn count_for_writing(&self) -> Result<i32> {
        Ok(self.scaler.write(None, &self.params.clone().dry_run()).await?.stored()?.replicas)
    }

    /// Dry runs show what the guard really does, whatever its configuration seems to say.
    async fn holds(&self, frozen: i32, other: i32) -> Result<bool> {
        // A policy may refuse so many too, which says nothing of the freeze.
        let is_refusing = self.try_count(other).await?.iter().all(Written::is_refused_by_freeze);
        Ok(is_refusing && self.scale_unless_frozen(frozen).await? == Some(frozen))
    }

    /// A fall must stop at the floor, and a rise must not meet an earlier freeze.
    async fn holds_floor(&self, floor: i32, above: i32) -> Result<bool> {
        let may_rise = floor < self.chosen.autoscalers.range().max;
        if may_rise && self.try_count(above).await?.iter().any(Written::is_refused_by_freeze) {
            return Ok(false);
        }
        let mut live = self.scaler.read().await?.replicas;
        if live < floor {
            live = self.scale_unless_frozen(floor).await?.unwrap_or(live);
        }
        let stops_there = |trial: &Written| match trial {
            Written::Stored(scale) => scale.replicas == floor,
            refused => refused.is_refused_by_freeze() && live == floor,
        };
        Ok(live >= floor && self.try_count(0).await?.iter().all(stops_there))
    }

    async fn try_count(&self, count: i32) -> Result<Vec<Written>> {
        let dry_run = self.params.clone().dry_run();
        let trials = (0..self.dry_runs).map(|_| self.scaler.write(Some(count), &dry_run));
        Ok(try_join_all(trials).await?)
    }

    /// The count that was stored, or nothing if a freeze refused the write.
    async fn scale_unless_frozen(&self, count: i32) -> Result<Option<i32>> {
        match self.scaler.write(Some(count), &self.params).await? {
            Written::RefusedByFreeze(_) => Ok(None),
            written => Ok(Some(written.stored()?.replicas)),
        }
    }
}

async fn until_settled(mut has_followed: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let (deadline, mut pause) = (Instant::now() + SETTLE_TIMEOUT, FIRST_PAUSE);
    while !has_followed().await? {
        if Instant::now() >= deadline {
            bail!(
                "the guard did not act on the change within 10s; check that the chart's extraKinds \
                 lists this kind"
            );
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Ok(())
}
