//! Writers that ask for 1 replica again and again, and what became of their writes.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{Api, Reply, eventually};

/// A trial with fewer writes would prove little.
const FEWEST_WRITES: usize = 51;

#[derive(Debug, Default)]
pub struct Tally {
    pub writes: usize,
    /// Those that got past the guard. The ones after such a write find the count at 1 already, and
    /// change nothing, so each generation of the workload counts once.
    pub overwrote: usize,
    generations_at_one: BTreeSet<Option<i64>>,
    pub failures: Vec<String>,
    pub slowest: Duration,
    held_in_a_row: usize,
}

impl Tally {
    fn add(&mut self, reply: Result<Reply>, took: Duration) {
        self.writes += 1;
        self.slowest = self.slowest.max(took);
        let held_before = std::mem::take(&mut self.held_in_a_row);
        match reply {
            Ok(reply) if reply.count() == 1 => {
                let generation = reply.body["metadata"]["generation"].as_i64();
                self.overwrote += usize::from(self.generations_at_one.insert(generation));
            }
            Ok(_) => self.held_in_a_row = held_before + 1,
            Err(error) => self.failures.push(format!("{error:#}")),
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writes, overwrote, failures, .. } = self;
        write!(f, "{writes} writes, {} failed, {overwrote} got past the guard", failures.len())
    }
}

/// They stop when dropped.
pub struct BusyWriters {
    tally: Arc<Mutex<Tally>>,
    tasks: JoinSet<()>,
}

impl BusyWriters {
    pub fn start(api: &Api, workload: &Value, writers: usize, pause: Duration) -> Self {
        let mut busy = Self { tally: Arc::default(), tasks: JoinSet::new() };
        for _ in 0..writers {
            let (api, workload, tally) = (api.clone(), workload.clone(), Arc::clone(&busy.tally));
            busy.tasks.spawn(async move {
                loop {
                    let sent = Instant::now();
                    let reply = api.ask(&workload, "", 1).await.and_then(Reply::ok);
                    tally.lock().add(reply, sent.elapsed());
                    tokio::time::sleep(pause).await;
                }
            });
        }
        busy
    }

    pub fn writes(&self) -> usize {
        self.tally.lock().writes
    }

    /// Waits until no write from a time when they passed can still be under way.
    pub async fn wait_until_held(&self) -> Result<()> {
        self.tally.lock().held_in_a_row = 0;
        let are_held = async || Ok(self.tally.lock().held_in_a_row > 2 * self.tasks.len());
        eventually("writes are held again", are_held).await.map(drop)
    }

    /// Ends a trial in which writes may pass.
    pub async fn take_once_held(&self) -> Result<Tally> {
        self.wait_until_held().await?;
        Ok(std::mem::take(&mut *self.tally.lock()))
    }

    /// Ends a trial in which no write may fail or overwrite the count.
    pub async fn were_unharmed_by(&self, event: &str) -> Result<()> {
        eventually("enough was written", async || Ok(self.writes() >= FEWEST_WRITES)).await?;
        let tally = std::mem::take(&mut *self.tally.lock());
        println!("{event}: {tally}");
        ensure!(tally.overwrote == 0 && tally.failures.is_empty(), "{event}: {tally:?}");
        Ok(())
    }
}
