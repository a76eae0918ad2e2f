//! Makes one seed's moves on a workload of its own, and tells the judge what came of each.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use lab::objects::{Edit, path_of, text, workload};
use lab::{Api, Reply, eventually};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;

use super::AFTERMATH;
use super::autoscaler::{Eyes, Freeze, Hpa};
use super::invariants::{Judge, Source, Write};
use super::moves::{Count, MAXIMUM, Move, Script};
use super::witness::{Sight, Version, Witness, number_of};
use super::writers::{IMAGE, Writer};
use crate::support::name;

const CONTROLLER: &str = "kube-controller-manager";

/// What the episodes share.
pub struct World {
    pub api: Api,
    pub witness: Arc<Witness>,
    pub namespaces: Vec<String>,
    pub allows_minimum_zero: bool,
    /// Few moves are under way at a time, so a busy machine slows the walk and not the guard.
    pub turns: Semaphore,
}

pub struct Episode<'a> {
    world: &'a World,
    seed: u64,
    /// With the latest image, and no count.
    workload: Value,
    /// By field manager, as a Helm release keeps it.
    manifests: HashMap<&'static str, Value>,
    sights: UnboundedReceiver<Sight>,
    judge: Judge,
    story: Vec<(Instant, String)>,
}

impl<'a> Episode<'a> {
    /// Plays every move. The guard may still write afterwards, which `catch_up` then judges.
    pub async fn play(world: &'a World, seed: u64) -> Result<Self> {
        let script = Script::new(seed);
        let mut episode = Self::install(world, seed, &script).await?;
        for &next in &script.moves {
            let outcome = episode.make(next).await;
            outcome.map_err(|error| episode.tell(&error))?;
        }
        Ok(episode)
    }

    async fn install(world: &'a World, seed: u64, script: &Script) -> Result<Self> {
        let _turn = world.turns.acquire().await?;
        let home = &world.namespaces[usize::try_from(seed % world.namespaces.len() as u64)?];
        let bare = workload(script.kind, &format!("seed-{seed}"), script.count).in_namespace(home);
        let (by, sights) = (script.installer, world.witness.listen(name(&bare)));
        let manifest = by.mark(&bare, name(&bare));
        let created = by.create(&world.api, &manifest).await?;
        let created = by.finish(&world.api, &manifest).await?.unwrap_or(created).ok()?;
        let opening = format!("{by:?} installs {} at {}", path_of(&bare), script.count);
        Ok(Self {
            world,
            seed,
            workload: bare.with_spec(json!({"replicas": null})),
            manifests: [(by.manager(), manifest)].into(),
            sights,
            judge: Judge::new(Arc::clone(&world.witness), Version::of(&created.body)),
            story: vec![(Instant::now(), opening)],
        })
    }

    /// The breach, with the seed and all that led to it.
    pub fn tell(&self, error: &anyhow::Error) -> anyhow::Error {
        let (start, mut story) = (self.story[0].0, self.story.clone());
        for outage in &*self.world.witness.outages.lock() {
            story.push((outage.began, "a guard pod is killed".to_owned()));
            story.extend(outage.ended.map(|ended| (ended, "it is back".to_owned())));
        }
        let end = self.story.iter().map(|(time, _)| *time).max().unwrap_or(start) + AFTERMATH;
        story.retain(|(time, _)| (start..end).contains(time));
        story.sort_by_key(|(time, _)| *time);
        let mut text = format!("seed {}: {error:#}", self.seed);
        for (time, line) in story {
            write!(text, "\n{:7.2} s  {line}", (time - start).as_secs_f64()).unwrap();
        }
        anyhow::anyhow!(text)
    }

    fn say(&mut self, line: String) {
        self.story.push((Instant::now(), line));
    }

    async fn make(&mut self, next: Move) -> Result<()> {
        let _turn = match next {
            Move::Wait(_) | Move::Settle => None,
            _ => Some(self.world.turns.acquire().await?),
        };
        self.catch_up()?;
        self.say(format!("{next:?}"));
        let live = self.judge.stored.count;
        match next {
            Move::Deploy { by, count, new_image } => {
                self.deploy(by, count.map(|count| count.at(live)), new_image).await
            }
            Move::Scale(count) => self.scale(Source::Person, count.at(live)).await.map(drop),
            Move::Autoscale(count) => self.autoscale(count).await,
            Move::CreateHpa { by, may_sleep } => {
                self.create_hpa(by, i64::from(!(may_sleep && self.world.allows_minimum_zero))).await
            }
            Move::ReplaceHpa { by } => self.create_hpa(by, self.hpa()?.minimum).await,
            Move::DeleteHpa => {
                self.world.api.delete(&self.hpa()?.manifest(&self.workload)).await?;
                self.judge.hpa_changed(None);
                Ok(())
            }
            Move::BreakMetric => self.edit_hpa(|hpa| hpa.eyes = Eyes::MetricBroken).await,
            Move::DisableScaleUp => self.edit_hpa(|hpa| hpa.eyes = Eyes::ScaleUpDisabled).await,
            Move::RestoreSight => self.edit_hpa(|hpa| hpa.eyes = Eyes::Open).await,
            Move::Freeze(at) => {
                self.edit_hpa(|hpa| hpa.freeze = Some(Freeze::At(at.at(live)))).await
            }
            Move::Floor(at) => {
                self.edit_hpa(|hpa| hpa.freeze = Some(Freeze::AtLeast(at.at(live).max(1)))).await
            }
            Move::Unfreeze => self.edit_hpa(|hpa| hpa.freeze = None).await,
            Move::Mode(mode) => self.edit_hpa(|hpa| hpa.mode = mode).await,
            Move::Wait(length) => {
                tokio::time::sleep(length).await;
                Ok(())
            }
            Move::Settle => self.settle().await,
        }
    }

    /// Judges all that has been seen so far.
    pub fn catch_up(&mut self) -> Result<()> {
        while let Ok(sight) = self.sights.try_recv() {
            self.take(sight)?;
        }
        Ok(())
    }

    fn take(&mut self, sight: Sight) -> Result<()> {
        match sight {
            Sight::Stored(version) if version.number <= self.judge.stored.number => Ok(()),
            Sight::Stored(version) => {
                if version.count != self.judge.stored.count {
                    self.story
                        .push((version.seen, format!("  THE GUARD WRITES {}", version.count)));
                }
                self.judge.seen(version)
            }
            Sight::Report(message) => {
                self.judge.reported(&message);
                self.say(format!("  THE GUARD REPORTS: {message}"));
                Ok(())
            }
        }
    }

    async fn settle(&mut self) -> Result<()> {
        let mut breach = Ok(());
        let is_over = async || {
            breach = self.catch_up();
            Ok(breach.is_err() || self.judge.check_nothing_is_owed().map(|()| true)?)
        };
        let waited = eventually("the guard owes nothing", is_over).await;
        breach.and(waited.map(drop))
    }

    /// Judges what others stored before this reply, and returns the version that it stands for.
    async fn version_of(&mut self, reply: &Reply) -> Result<Version> {
        let number = number_of(&reply.body);
        while self.judge.stored.number < number {
            match self.sights.recv().await.context("the witness has gone")? {
                Sight::Stored(version) if version.number == number => return Ok(version),
                sight => self.take(sight)?,
            }
        }
        Ok(self.judge.stored.clone())
    }

    /// With no reply, the tool sent nothing. Returns the refusal, if there was one.
    async fn account(&mut self, write: Write, reply: Option<Reply>) -> Result<Option<String>> {
        let after = match reply {
            None => self.judge.stored.clone(),
            Some(reply) if reply.status < 300 => self.version_of(&reply).await?,
            Some(reply) => {
                let message = text(&reply.body, "/message");
                self.say(format!("  asks for {:?}, and fails: {message}", write.asked));
                return self.judge.failed(write, message).map(|()| Some(message.to_owned()));
            }
        };
        let (live, note) = (self.judge.stored.count, after.note().unwrap_or("none"));
        self.say(format!(
            "  asks for {:?} at {live}, and gets {}; owners {:?}; note {note}",
            write.asked, after.count, after.owners
        ));
        self.judge.written(write, after).map(|()| None)
    }

    async fn deploy(&mut self, by: Writer, asked: Option<i64>, new_image: bool) -> Result<()> {
        if new_image {
            *self.workload.pointer_mut(IMAGE).unwrap() = format!("app:{}", self.story.len()).into();
        }
        let bare = self.workload.with_spec(json!({"replicas": asked}));
        let (api, manifest) = (&self.world.api, by.mark(&bare, name(&bare)));
        let previous = self.manifests.insert(by.manager(), manifest.clone());
        let write = Write { source: Source::Deploy(by), asked, sent: Instant::now() };
        let reply = by.update(api, &manifest, previous.as_ref()).await?;
        self.account(write, reply).await?;
        if let Some(reply) = by.finish(api, &manifest).await? {
            let version = self.version_of(&reply.ok()?).await?;
            self.take(Sight::Stored(version))?;
        }
        Ok(())
    }

    async fn scale(&mut self, source: Source, count: i64) -> Result<Option<String>> {
        let write = Write { source, asked: Some(count), sent: Instant::now() };
        let reply = if source == Source::Person {
            self.world.api.ask(&self.workload, "/scale?fieldManager=kubectl", count).await?
        } else {
            let path = format!("{}/scale", path_of(&self.workload));
            let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale"})
                .with(json!({"metadata": self.workload["metadata"], "spec": {"replicas": count}}));
            self.world
                .api
                .as_program(CONTROLLER)
                .send(Method::PUT, &path, "application/json", &scale)
                .await?
        };
        self.account(write, Some(reply)).await
    }

    /// One pass of the controller, whose metrics call for this count.
    async fn autoscale(&mut self, count: Count) -> Result<()> {
        let (mut hpa, live) = (self.hpa()?, self.judge.stored.count);
        let wanted = match hpa.eyes {
            Eyes::Open => count.at(live),
            Eyes::ScaleUpDisabled => count.at(live).min(live),
            Eyes::MetricBroken => live,
        };
        let desired = if hpa.is_on_at(live) { wanted.clamp(hpa.minimum, MAXIMUM) } else { live };
        let mut refusal = None;
        if desired != live {
            refusal = self.scale(Source::Autoscaler, desired).await?;
            if refusal.is_none() && self.world.allows_minimum_zero {
                hpa.went_to_zero = Some(desired == 0);
            }
        }
        let desired = if refusal.is_some() { live } else { desired };
        self.set_status(&hpa, hpa.status(live, desired, refusal.as_deref())).await?;
        self.judge.hpa_changed(Some(hpa));
        Ok(())
    }

    fn hpa(&self) -> Result<Hpa> {
        self.judge.hpa.clone().context("the script has no HPA here")
    }

    async fn set_status(&self, hpa: &Hpa, status: Value) -> Result<()> {
        let (object, path) =
            (hpa.manifest(&self.workload), format!("/status?fieldManager={CONTROLLER}"));
        self.world.api.merge(&object, &path, &json!({"status": status})).await?.ok().map(drop)
    }

    /// Any HPA that there was goes afterwards.
    async fn create_hpa(&mut self, by: Writer, minimum: i64) -> Result<()> {
        let (api, release) = (&self.world.api, name(&self.workload));
        let hpa = Hpa::new(format!("{release}-{}", self.story.len()), by, minimum);
        by.create(api, &by.mark(&hpa.manifest(&self.workload), release)).await?;
        let live = self.judge.stored.count;
        self.set_status(&hpa, hpa.status(live, live, None)).await?;
        if let Some(old) = &self.judge.hpa {
            api.delete(&old.manifest(&self.workload)).await?;
        }
        self.judge.hpa_changed(Some(hpa));
        Ok(())
    }

    async fn edit_hpa(&mut self, edit: impl FnOnce(&mut Hpa)) -> Result<()> {
        let (old, mut hpa) = (self.hpa()?, self.hpa()?);
        edit(&mut hpa);
        if hpa.settings() != old.settings() {
            let object = hpa.manifest(&self.workload);
            self.world
                .api
                .merge(&object, "?fieldManager=kubectl-edit", &hpa.settings())
                .await?
                .ok()?;
        }
        if hpa.eyes != old.eyes {
            let live = self.judge.stored.count;
            self.set_status(&hpa, hpa.status(live, live, None)).await?;
        }
        self.judge.hpa_changed(Some(hpa));
        Ok(())
    }
}
