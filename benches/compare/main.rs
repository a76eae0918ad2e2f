//! hpa-guard beside no guard, webhooks that do the least they can, and the in-tree policy. The
//! method is in docs/performance.md.
#![allow(clippy::cast_precision_loss, reason = "counts and byte sizes are far below 2^53")]

mod chart;
mod copies;
mod direct;
mod fleet;
mod footprint;
mod growth;
mod hand_back;
mod idle_webhook;
mod mass_hand_back;
mod repeats;
mod report;
mod soak;
mod stage;
mod through_api;
mod wrk;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use self::report::Report;
use self::stage::{CROWDED, GUARDED, Stage};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// Memory with HPAs as large as they can be
    Oversized,
    /// The offline commands, on ten times the input
    Growth,
    /// Bytes put into etcd for a repeated hold; it takes 20 minutes
    Repeats,
    /// Reviews a second, sent straight to the guard
    Direct,
    /// Time and memory, by the size of the review
    Sizes,
    /// A held write through the API server, with 1 HPA and with 50,000
    HeldWrite,
    /// One hand-back
    HandBack,
    /// 500 hand-backs at once
    MassHandBack,
    /// From start to ready
    StartUp,
    /// The peak with 10,000 HPAs, 50,000 and 150,000
    Memory,
    /// The in-tree policy and no guard at all; redraws the chart
    Alternatives,
    /// Twenty workloads beside one
    Freeze,
    /// With 10,000 workloads, plain and summed up
    Status,
    /// Memory and the index under minutes of churn
    Soak,
}

#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// Run only these cases
    cases: Vec<Case>,
    /// Use a twentieth of the objects, to see that a case works; its figures then mean little
    #[arg(long)]
    trial: bool,
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    soak: Duration,
    /// Measure this binary, instead of building the static one that ships
    #[arg(long)]
    binary: Option<PathBuf>,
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
    let (scratch, mut report) = (tempfile::tempdir()?, Report::default());
    let binary = match &arguments.binary {
        Some(binary) => binary.canonicalize()?,
        None => build_static(scratch.path().join("hpa-guard"))?,
    };
    if arguments.wants(&[Case::Oversized]) {
        footprint::oversized(&Stage::set_up(&binary).await?, &mut report).await?;
    }
    if arguments.wants(&[Case::Growth]) {
        growth::run(&binary, &mut report)?;
    }
    if arguments.wants(&[Case::Repeats]) {
        repeats::run(&binary, &mut report).await?;
    }
    let needs_stage = |case: &Case| ![Case::Oversized, Case::Growth, Case::Repeats].contains(case);
    if arguments.cases.is_empty() || arguments.cases.iter().any(needs_stage) {
        let stage = Stage::set_up(&binary).await?;
        with_few_hpas(&stage, &arguments, &mut report).await?;
        with_many_hpas(&stage, &arguments, &mut report).await?;
    }
    report.print();
    Ok(())
}

impl Arguments {
    fn wants(&self, any: &[Case]) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|case| any.contains(case))
    }

    fn size(&self, full: usize) -> usize {
        if self.trial { full / 20 } else { full }
    }
}

async fn with_few_hpas(stage: &Stage, arguments: &Arguments, report: &mut Report) -> Result<()> {
    let (wants, rounds) = (|case| arguments.wants(&[case]), arguments.rounds);
    if wants(Case::Direct) {
        direct::throughput(stage, rounds, report).await?;
    }
    if wants(Case::Sizes) {
        direct::sizes(stage, report).await?;
    }
    if wants(Case::HeldWrite) {
        through_api::against_constant_patch(stage, (GUARDED, "1 HPA"), rounds, report).await?;
    }
    if wants(Case::HandBack) {
        hand_back::latency(stage, rounds, report).await?;
    }
    if wants(Case::MassHandBack) {
        mass_hand_back::run(stage, arguments.size(500), report).await?;
    }
    Ok(())
}

async fn with_many_hpas(stage: &Stage, arguments: &Arguments, report: &mut Report) -> Result<()> {
    use Case::{Alternatives, Freeze, HeldWrite, Memory, Soak, StartUp, Status};
    let (wants, rounds) = (|case| arguments.wants(&[case]), arguments.rounds);
    let crowd = arguments.size(10_000);
    // These find their HPAs by name.
    let named = if arguments.wants(&[Alternatives, Status, Soak]) { crowd } else { 1 };
    stage.add_hpas(CROWDED, 0..named).await?;
    if arguments.wants(&[StartUp, Memory]) {
        copies::fill_to(stage, crowd).await?;
    }
    if wants(StartUp) {
        footprint::start_up(stage, rounds, report).await?;
    }
    if wants(Memory) {
        footprint::peak(stage, "10,000 HPAs", 24.0, report).await?;
    }
    if wants(Alternatives) {
        through_api::against_alternatives(stage, rounds, report).await?;
    }
    if wants(Freeze) {
        fleet::freeze(stage, rounds, report).await?;
    }
    if wants(Status) {
        fleet::status(stage, rounds, report).await?;
    }
    if wants(Soak) {
        soak::run(stage, arguments.soak, report).await?;
    }
    if arguments.wants(&[HeldWrite, Memory]) {
        copies::fill_to(stage, arguments.size(50_000)).await?;
    }
    if wants(HeldWrite) {
        through_api::against_constant_patch(stage, (CROWDED, "50,000 HPAs"), rounds, report)
            .await?;
    }
    if wants(Memory) {
        footprint::peak(stage, "50,000 HPAs", 36.0, report).await?;
        copies::fill_to(stage, arguments.size(150_000)).await?;
        footprint::peak(stage, "150,000 HPAs", 64.0, report).await?;
    }
    Ok(())
}

fn build_static(binary: PathBuf) -> Result<PathBuf> {
    let built = std::process::Command::new("scripts/build-static.sh").arg(&binary).status()?;
    ensure!(built.success(), "could not build the static binary");
    Ok(binary)
}
