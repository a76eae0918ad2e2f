//! Makes one seed's moves on a workload and its twin, and tells the judge what came of each.

use std::fmt::Write as _;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::objects::{Edit, path_of, text, workload};
use lab::{Reply, eventually};
use tokio::sync::SemaphorePermit;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::autoscaler::Freeze;
use super::invariants::Judge;
use super::moves::{Count, Image, Move, Script};
use super::promises::{Ask, Source, Write};
use super::witness::{Author, Sight, Version, number_of};
use super::world::{BANNED_IMAGE, POLICY_WORDS, World, homes};
use super::writers::{Release, Writer};

/// Between the reads of an episode that waits, since many wait at once.
pub const POLL: Duration = Duration::from_millis(200);

pub struct Episode<'a> {
    pub world: &'a World,
    seed: u64,
    /// It is kept until the episode waits, so that moves with no pause between them have none.
    pub turn: Option<SemaphorePermit<'a>>,
    pub guarded: Release,
    pub twin: Release,
    /// The last count that a writer, and not the autoscaler, gave the twin.
    twin_was_given: i64,
    pub twin_went_to_zero: bool,
    image: String,
    last_ask: i64,
    /// How many pods the HPA's metric calls for.
    pub load: i64,
    sights: UnboundedReceiver<Sight>,
    pub judge: Judge<'a>,
    pub story: Vec<(Instant, String)>,
}

impl<'a> Episode<'a> {
    pub async fn play(world: &'a World, seed: u64) -> Result<Self> {
        let script = Script::new(seed);
        let mut episode = Self::install(world, seed, &script).await?;
        for &next in &script.moves {
            let outcome = episode.make(next).await;
            outcome.map_err(|error| episode.tell(&error))?;
        }
        episode.turn = None;
        Ok(episode)
    }

    /// Waits until the guard owes nothing, not even a dropped count.
    pub async fn rest(mut self) -> Result<Self> {
        let outcome = self.wait_until("all is at rest", async |it| it.judge.check_rest()).await;
        outcome.map_err(|error| self.tell(&error))?;
        Ok(self)
    }

    /// Judges what the guard has written since, and how the workload differs from its twin.
    pub async fn compare(mut self) -> Result<()> {
        let outcome = async {
            if self.judge.hpa.is_some() {
                let what = "the HPA has had its way with both";
                self.wait_until(what, async |it| it.compare_now().await).await
            } else {
                self.catch_up()?;
                self.compare_now().await
            }
        };
        outcome.await.map_err(|error| self.tell(&error))
    }

    async fn compare_now(&mut self) -> Result<()> {
        let was_written = self.world.witness.has_the_guard_scaled(&self.twin.workload);
        ensure!(!was_written, "the guard wrote in a namespace that it must ignore");
        let twin = self.world.api.count(&self.twin.workload).await?;
        self.judge.compare(twin, self.twin_was_given, self.load)
    }

    async fn install(world: &'a World, seed: u64, script: &Script) -> Result<Self> {
        let turn = Some(world.turns.acquire().await?);
        let Script { kind, installer: by, count, .. } = *script;
        let bare = workload(kind, &format!("seed-{seed}"), count);
        let [guarded, twin] = homes(seed).map(|home| bare.in_namespace(&home));
        let sights = world.witness.listen(&guarded);
        let opening = format!("{by:?} installs {} at {count}", path_of(&guarded));
        let (twin, _) = Release::install(&world.api, by, &twin).await?;
        let (guarded, created) = Release::install(&world.api, by, &guarded).await?;
        Ok(Self {
            world,
            seed,
            turn,
            guarded,
            twin,
            twin_was_given: count,
            twin_went_to_zero: false,
            image: "app:1".to_owned(),
            last_ask: count,
            load: count,
            sights,
            judge: Judge::new(world, Version::of(&created.body)),
            story: vec![(Instant::now(), opening)],
        })
    }

    /// The breach, with the seed and all that led to it.
    fn tell(&self, error: &anyhow::Error) -> anyhow::Error {
        let (start, mut story) = (self.story[0].0, self.story.clone());
        for outage in &*self.world.witness.outages.lock() {
            story.push((outage.began, "a guard pod is killed".to_owned()));
            story.extend(outage.ended.map(|ended| (ended, "it is back".to_owned())));
        }
        let last = self.story.iter().map(|(time, _)| *time).max().unwrap_or(start);
        story.retain(|(time, _)| (start..last + super::AFTERMATH).contains(time));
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
        match next {
            Move::Wait(_) | Move::Settle => self.turn = None,
            _ if self.turn.is_some() => {}
            _ => self.turn = Some(self.world.turns.acquire().await?),
        }
        self.catch_up()?;
        self.say(format!("{next:?}"));
        let (live, last_ask) = (self.judge.stored.count, self.last_ask);
        let at = |count: Count| count.at(live, last_ask);
        match next {
            Move::Deploy { by, count, image } => self.deploy(by, count.map(at), image).await,
            Move::Scale(count) => self.scale(at(count)).await,
            Move::Autoscale(count) => self.autoscale(at(count)).await,
            Move::CreateHpa { by, minimum } => {
                let least = i64::from(!self.world.allows_minimum_zero);
                self.create_hpa(by, Some(minimum.max(least))).await
            }
            Move::ReplaceHpa { by } => self.create_hpa(by, None).await,
            Move::DeleteHpa => self.delete_hpa().await,
            Move::AimHpaElsewhere => self.aim_hpa_elsewhere().await,
            Move::Minimum(minimum) => self.edit_hpa(|hpa| hpa.minimum = minimum).await,
            Move::Eyes(eyes) => self.edit_hpa(|hpa| hpa.eyes = eyes).await,
            Move::Freeze(count) => {
                self.edit_hpa(|hpa| hpa.freeze = Some(Freeze::At(at(count)))).await
            }
            Move::Floor(count) => {
                self.edit_hpa(|hpa| hpa.freeze = Some(Freeze::AtLeast(at(count).max(1)))).await
            }
            Move::Unfreeze => self.edit_hpa(|hpa| hpa.freeze = None).await,
            Move::Mode(mode) => self.edit_hpa(|hpa| hpa.mode = mode).await,
            Move::Wait(length) => {
                sleep(length).await;
                Ok(())
            }
            Move::Settle => {
                self.wait_until("nothing is due", async |it| it.judge.check_nothing_is_due()).await
            }
        }
    }

    /// Judges all that has been seen so far.
    fn catch_up(&mut self) -> Result<()> {
        while let Ok(sight) = self.sights.try_recv() {
            self.take(sight)?;
        }
        Ok(())
    }

    fn author_of(&self, version: &Version) -> Option<Author> {
        self.world.witness.author(&self.guarded.workload, self.judge.stored.number, version.count)
    }

    fn take(&mut self, sight: Sight) -> Result<()> {
        match sight {
            Sight::Stored(version) if version.number <= self.judge.stored.number => {}
            Sight::Stored(version) if version.count == self.judge.stored.count => {
                self.judge.stored = version;
            }
            Sight::Stored(version) => {
                let author = self.author_of(&version).context("nobody wrote the new count")?;
                self.story
                    .push((version.seen, format!("  the {author:?} writes {}", version.count)));
                match author {
                    Author::Autoscaler => self.judge.autoscaler_wrote(version),
                    Author::Guard => self.judge.guard_wrote(version)?,
                }
            }
            Sight::Report(message, seen) => {
                self.judge.reported(&message);
                self.story.push((seen, format!("  the Guard reports: {message}")));
            }
        }
        Ok(())
    }

    /// A breach in the meantime ends the wait.
    async fn wait_until(
        &mut self,
        what: &str,
        check: impl AsyncFn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut breach = Ok(());
        let is_over = async || {
            breach = self.catch_up();
            let outcome = if breach.is_ok() { check(self).await } else { Ok(()) };
            if outcome.is_err() {
                sleep(POLL).await;
            }
            outcome.map(|()| true)
        };
        let waited = eventually(what, is_over).await;
        breach.and(waited.map(drop))
    }

    /// Judges what others stored before this reply, and returns the version that it stands for.
    async fn version_of(&mut self, reply: &Reply) -> Result<Version> {
        let number = number_of(&reply.body);
        while self.judge.stored.number < number {
            match self.sights.recv().await.context("the witness has gone")? {
                // A write that stores nothing is answered with another's version.
                Sight::Stored(it) if it.number == number && self.author_of(&it).is_none() => {
                    return Ok(it);
                }
                sight => self.take(sight)?,
            }
        }
        Ok(self.judge.stored.clone())
    }

    /// With no reply, the tool sent nothing. Returns the refusal, if there was one.
    pub async fn account(
        &mut self,
        source: Source,
        ask: Ask,
        sent: Instant,
        reply: Option<Reply>,
    ) -> Result<Option<String>> {
        let write =
            Write { source, ask, sent, answered: Instant::now(), was_sent: reply.is_some() };
        let after = match reply {
            None => self.judge.stored.clone(),
            Some(reply) if reply.status < 300 => self.version_of(&reply).await?,
            Some(reply) => {
                let message = text(&reply.body, "/message");
                self.say(format!("  {ask:?} fails: {message}"));
                return self.judge.failed(write, message).map(|()| Some(message.to_owned()));
            }
        };
        let (live, note) = (self.judge.stored.count, after.note().unwrap_or("none"));
        self.say(format!(
            "  {ask:?} at {live} gets {}; owners {:?}; note {note}",
            after.count, after.owners
        ));
        self.judge.written(write, after).map(|()| None)
    }

    async fn deploy(&mut self, by: Writer, count: Option<i64>, image: Image) -> Result<()> {
        if image == Image::New {
            self.image = format!("app:{}", self.story.len());
        }
        self.last_ask = count.unwrap_or(self.last_ask);
        let image = if image == Image::Banned { BANNED_IMAGE } else { &self.image }.to_owned();
        let api = &self.world.api;

        let expected = match count {
            Some(count) => count,
            None => api.count(&self.twin.workload).await?,
        };
        let (_, reply) = self.twin.deploy(api, by, count, &image).await?;
        if self.account_for_twin(count.is_some(), expected, reply)? {
            self.twin.finish(api, by).await?;
        }

        let sent = Instant::now();
        let (ask, reply) = self.guarded.deploy(api, by, count, &image).await?;
        if let Some(refusal) = self.account(Source::Deploy(by), ask, sent, reply).await? {
            let is_forbidden = image == BANNED_IMAGE || self.judge.is_over_the_cap(ask, sent);
            ensure!(is_forbidden, "invariant 1: the policy would allow what was asked: {refusal}");
        } else if let Some(reply) = self.guarded.finish(api, by).await? {
            let version = self.version_of(&reply).await?;
            self.take(Sight::Stored(version))?;
        }
        Ok(())
    }

    async fn scale(&mut self, count: i64) -> Result<()> {
        let (api, path) = (&self.world.api, "/scale?fieldManager=kubectl");
        let reply = api.ask(&self.twin.workload, path, count).await?;
        self.account_for_twin(true, count, Some(reply))?;
        let sent = Instant::now();
        let reply = api.ask(&self.guarded.workload, path, count).await?;
        self.account(Source::Person, Ask::Count(count), sent, Some(reply)).await.map(drop)
    }

    /// Returns whether the policy allowed the write. `expected` is the count that it names, or else
    /// the live one.
    fn account_for_twin(
        &mut self,
        names_a_count: bool,
        expected: i64,
        reply: Option<Reply>,
    ) -> Result<bool> {
        let count = match reply {
            Some(reply) if text(&reply.body, "/message").contains(POLICY_WORDS) => {
                self.say("  the twin's is denied".to_owned());
                return Ok(false);
            }
            Some(reply) => reply.ok()?.count(),
            None => expected,
        };
        self.say(format!("  the twin gets {count}"));
        if names_a_count || (count == 1 && expected != 1) {
            self.twin_was_given = count;
        }
        Ok(true)
    }
}
