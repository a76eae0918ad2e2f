//! A seeded random walk on the real API server, through the chart and two guard pods. Each move is
//! made twice: on a guarded workload, and on its twin in a namespace that the guard ignores. The
//! walk knows nothing of the guard's code, and so shows whether the model that runs it is honest.
//!
//! `WALK_EPISODES` sets how many episodes run, and `WALK_SEED` the seed of the first. A seed fixes
//! an episode's moves, but not which guard pod answers or just when one is killed.

mod autoscaler;
mod controller;
mod episode;
mod invariants;
mod moves;
mod promises;
mod witness;
mod world;
mod writers;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use futures::StreamExt;
use futures::future::join_all;
use lab::{Lab, eventually};
use tokio::time::sleep;

use self::controller::Controller;
use self::episode::Episode;
use self::witness::{Outage, Witness};
use self::world::World;

const EPISODES: u64 = 150;
/// One seed in so many is for the real HPA controller.
const REAL_EVERY: u64 = 5;
/// No condition shows that a wrong write will not come. The second guard pod acts within this.
const AFTERMATH: Duration = Duration::from_secs(12);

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
async fn play_all(world: &World, seeds: &[u64]) -> Vec<anyhow::Error> {
    let plays = futures::stream::iter(seeds).map(|&seed| Episode::play(world, seed));
    let episodes: Vec<_> = plays.buffer_unordered(world.controller.side_by_side()).collect().await;
    let rests = join_all(episodes.into_iter().map(async |episode| episode?.rest().await));
    let (episodes, ()) = tokio::join!(rests, sleep(AFTERMATH));
    let mut breaches = Vec::new();
    for episode in episodes {
        breaches.extend(async { episode?.compare().await }.await.err());
    }
    breaches
}

/// A whole walk in which one of `expected` never happens has tested too little.
async fn walk(controller: Controller, expected: &[&str]) -> Result<()> {
    let (first, episodes) = (setting("WALK_SEED", 0)?, setting("WALK_EPISODES", EPISODES)?);
    let is_ours = |seed: &u64| seed.is_multiple_of(REAL_EVERY) == (controller == Controller::Real);
    let seeds: Vec<_> = (first..first + episodes).filter(is_ours).collect();
    if seeds.is_empty() {
        return Ok(());
    }
    let (lab, world, mut tasks) = World::start(controller).await?;
    let breaches = tokio::select! {
        breaches = play_all(&world, &seeds) => breaches,
        Err(error) = kill_guard_pods(&lab, &world.witness, first) => return Err(error),
        ended = tasks.join_next() => bail!("a watch or the webhook ended: {ended:?}"),
    };

    let tally = world.witness.tally.lock();
    println!("{} episodes from seed {first}, {controller:?} controller: {tally:#?}", seeds.len());
    for breach in &breaches {
        println!("\n{breach}");
    }
    let again = "WALK_SEED=SEED WALK_EPISODES=1 plays one again";
    assert!(breaches.is_empty(), "{} episodes broke an invariant; {again}", breaches.len());
    if episodes >= EPISODES {
        for what in expected {
            assert!(tally.contains_key(what), "the walk never saw this: {what}");
        }
        // Many moves come within a lag of the last, so a real fault could hide behind these.
        for race in [invariants::LAGGING_VIEW, invariants::LATE_AUTOSCALER] {
            let times = tally.get(race).copied().unwrap_or(0);
            assert!(times <= 2 + seeds.len() / 10, "this is too common for a race: {race}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_order_of_events_breaks_an_invariant() -> Result<()> {
    let expected = [
        "held",
        "handed back, up",
        "handed back, down",
        "a dropped count landed",
        "reported",
        "denied by the policy",
        "brought to a freeze or a floor",
        "guard pods killed",
    ];
    walk(Controller::Played, &expected).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nor_does_any_under_the_real_controller() -> Result<()> {
    walk(Controller::Real, &["held", "autoscaled", "guard pods killed"]).await
}
