//! hpa-guard beside no guard, a webhook that does nothing, and the in-tree policy. The method is in docs/performance.md.
#![allow(clippy::cast_precision_loss, reason = "counts and byte sizes are far below 2^53")]

mod chart;
mod direct;
mod footprint;
mod idle_webhook;
mod report;
mod soak;
mod stage;
mod through_api;
mod wrk;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::report::Report;
use self::stage::Stage;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Direct,
    Footprint,
    Api,
    Soak,
}

#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// Run only these parts
    parts: Vec<Part>,
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    soak: Duration,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the webhook that does nothing, at this address
    #[arg(long, hide = true)]
    idle_webhook: Option<std::net::SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(address) = arguments.idle_webhook {
        return idle_webhook::serve(address).await;
    }
    let wants = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    let (stage, mut report) = (Stage::set_up().await?, Report::default());

    if wants(Part::Direct) {
        direct::throughput(&stage, arguments.rounds, &mut report).await?;
        direct::sizes(&stage, &mut report).await?;
    }
    if wants(Part::Footprint) || wants(Part::Api) || wants(Part::Soak) {
        stage.add_hpas(stage::CROWDED, 0..10_000).await?;
    }
    if wants(Part::Footprint) {
        footprint::start_up(&stage, arguments.rounds, &mut report).await?;
        footprint::peak(&stage, "10,000", 32.0, &mut report).await?;
    }
    if wants(Part::Api) {
        through_api::latency(&stage, arguments.rounds, &mut report).await?;
    }
    if wants(Part::Soak) {
        soak::run(&stage, arguments.soak, &mut report).await?;
    }
    if wants(Part::Footprint) {
        stage.add_hpas(stage::CROWDED, 10_000..60_000 - stage.hpa_count().await?).await?;
        footprint::peak(&stage, "50,000", 96.0, &mut report).await?;
    }
    report.print();
    Ok(())
}
