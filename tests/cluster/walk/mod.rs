//! A seeded random walk on the real API server, through the chart and two guard pods. It knows
//! nothing of the guard's code, and so shows whether the model that runs that code is honest.
//!
//! `WALK_EPISODES` sets how many episodes run, and `WALK_SEED` the seed of the first. A seed fixes
//! an episode's moves, but not which guard pod answers or just when one is killed.

mod autoscaler;
mod episode;
mod invariants;
mod moves;
mod witness;
mod writers;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use futures::StreamExt;
use lab::objects::namespace;
use lab::{Lab, Options, eventually};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use self::episode::{Episode, World};
use self::witness::{Outage, Witness};
use crate::support::options;

const EPISODES: u64 = 200;
/// Most of them are waiting at any time.
const SIDE_BY_SIDE: usize = 100;
const MOVES_AT_A_TIME: usize = 3;
/// No condition shows that a wrong write will not come. The second guard pod acts within this.
const AFTERMATH: Duration = Duration::from_secs(12);
/// A whole walk in which one of these never happens has tested too little.
const EXPECTED: [&str; 6] = [
    "held",
    "handed back, up",
    "handed back, down",
    "reported",
    "brought to a freeze or a floor",
    "guard pods killed",
];

fn setting(name: &str, default: u64) -> Result<u64> {
    std::env::var(name)
        .map_or(Ok(default), |value| value.parse().with_context(|| format!("{name} is no number")))
}

/// One at a time, and each is away for up to three seconds.
async fn kill_guard_pods(lab: &Lab, witness: &Witness, seed: u64) -> Result<Infallible> {
    let rng = &mut Rng::with_seed(seed);
    loop {
        sleep(Duration::from_millis(rng.u64(8_000..25_000))).await;
        let pod = rng.choice(lab.guard().replicas()).context("there is no guard pod")?;
        witness.outages.lock().push(Outage { began: Instant::now(), ended: None });
        witness.count("guard pods killed");
        pod.kill().await?;
        sleep(Duration::from_millis(rng.u64(..3_000))).await;
        pod.revive();
        eventually("the guard pod is back", async || Ok(pod.is_ready())).await?;
        witness.outages.lock().last_mut().unwrap().ended = Some(Instant::now());
    }
}

/// Returns the breaches.
async fn walk(world: &World, seeds: impl Iterator<Item = u64>) -> Vec<anyhow::Error> {
    let plays = futures::stream::iter(seeds).map(|seed| Episode::play(world, seed));
    let episodes: Vec<_> = plays.buffer_unordered(SIDE_BY_SIDE).collect().await;
    sleep(AFTERMATH).await;
    let judge_the_rest =
        |mut episode: Episode| episode.catch_up().map_err(|error| episode.tell(&error));
    episodes.into_iter().filter_map(|episode| episode.and_then(judge_the_rest).err()).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_order_of_events_breaks_an_invariant() -> Result<()> {
    let (first, episodes) = (setting("WALK_SEED", 0)?, setting("WALK_EPISODES", EPISODES)?);
    let lab = Lab::start(Options { controllers: "deployment,replicaset", ..options() }).await?;
    lab.install("--set replicaCount=2").await?;
    // From here on no pods are made. The Deployment controller stays, as it writes to workloads.
    lab.control_plane.stop_controllers().await?;
    lab.control_plane
        .start_controllers(&lab.tools, &Options { controllers: "deployment", ..options() })?;
    let namespaces: Vec<_> = (0..8).map(|number| format!("walk-{number}")).collect();
    lab.api.create_all(namespaces.iter().map(|name| namespace(name))).await?;

    let (witness, mut watches) = Witness::start(&lab.api).await?;
    let world = World {
        api: lab.api.clone(),
        witness,
        namespaces,
        allows_minimum_zero: lab.tools.minor()? >= 37,
        turns: Semaphore::new(MOVES_AT_A_TIME),
    };
    let breaches = tokio::select! {
        breaches = walk(&world, first..first + episodes) => breaches,
        Err(error) = kill_guard_pods(&lab, &world.witness, first) => return Err(error),
        ended = watches.join_next() => bail!("a watch ended: {ended:?}"),
    };

    let tally = world.witness.tally.lock();
    println!("{episodes} episodes from seed {first}: {tally:#?}");
    for breach in &breaches {
        println!("\n{breach}");
    }
    let again = "WALK_SEED=SEED WALK_EPISODES=1 plays one again";
    assert!(breaches.is_empty(), "{} episodes broke an invariant; {again}", breaches.len());
    for what in EXPECTED.iter().filter(|_| episodes >= EPISODES) {
        assert!(tally.contains_key(what), "the walk never saw this: {what}");
    }
    Ok(())
}
