//! The fight over the replica count, without the guard and then with it, and a Helm release that
//! turns autoscaling on and off. Run by `cargo demo`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use lab::objects::{deployment, hpa};
use lab::{Counts, Helm, Lab, Load, Operator, Options, eventually};

const BINARY: &str = env!("CARGO_BIN_EXE_hpa-guard");
/// How long the guarded count is shown under load: several rounds of the fight.
const SHOW_FOR: Duration = Duration::from_secs(4);

#[derive(Parser)]
#[command(bin_name = "cargo demo")]
struct Arguments {
    /// Leave the cluster running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn draw(counts: &Counts, from: usize, start: Instant) -> usize {
    let timeline = counts.timeline();
    for (place, &(time, count)) in timeline.iter().enumerate().skip(from) {
        let has_fallen = place > 0 && count < timeline[place - 1].1;
        let bar = "###".repeat(count.try_into().unwrap_or(0));
        let seconds = time.saturating_duration_since(start).as_secs_f64();
        println!(
            "  {seconds:5.1}s  {bar:<9} {count}{}",
            if has_fallen { "  pods ended" } else { "" }
        );
    }
    timeline.len()
}

async fn switch_autoscaling_on_and_off(lab: &Lab) -> Result<()> {
    let shop = deployment("shop", 0);
    let upgrade = async |values: &str| {
        println!("$ helm upgrade --install shop ./shop --set {values}");
        let command =
            format!("upgrade --install shop ./shop --set resources.requests.cpu=100m,{values}");
        print!("{}", lab.helm(Helm::V4, &command).await?.ok()?.stderr);
        anyhow::Ok(())
    };
    println!("\nAutoscaling goes on and off, on the chart that helm create makes.");
    lab.helm(Helm::V4, "create shop").await?.ok()?;
    lab.metrics.set("shop", Load::Cpu(480));
    upgrade("replicaCount=6").await?;
    upgrade("autoscaling.enabled=true").await?;
    let count = lab.api.count(&shop).await?;
    ensure!(count == 6, "turning autoscaling on took the count to {count}");
    println!("  Still 6, where it would have fallen to 1. The load drops.");
    lab.metrics.set("shop", Load::Cpu(160));
    lab.api.reaches(&shop, 2).await?;
    lab.guard().catch_up().await?;
    println!("  The HPA has scaled to 2.");
    upgrade("autoscaling.enabled=false,replicaCount=4").await?;
    let took = lab.api.reaches(&shop, 4).await?;
    println!(
        "  Its HPA is gone, and {:.0}s later the guard has handed the 4 back.",
        took.as_secs_f64()
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    println!("Starting etcd, kube-apiserver and the HPA controller on loopback...");
    let lab = Lab::start(Options::new(BINARY)).await?;
    let portal = deployment("portal", 1);
    let mut operator = Operator::start(&lab, &portal).await?;
    lab.api.create(&hpa("portal", &portal, 1, 3)).await?;
    lab.metrics.set("portal", Load::Cpu(10));
    lab.api.reports(&hpa("portal", &portal, 1, 3), "ValidMetricFound").await?;

    println!(
        "\nWithout the guard. Under load the HPA wants 3; the operator applies 1 on every change."
    );
    let (mut counts, start) = (Counts::watch(&lab.api, &portal).await?, Instant::now());
    lab.metrics.set("portal", Load::Cpu(150));
    eventually("the count has fallen three times", async || Ok(counts.seen()?.len() >= 7)).await?;
    draw(&counts, 0, start);
    lab.metrics.set("portal", Load::Cpu(10));

    println!("\nInstalling the chart with Helm...");
    let guard = lab.install("").await?;
    guard.catch_up().await?;
    lab.api.reaches(&portal, 1).await?;

    println!("\nWith the guard. The same load, and the same operator.");
    let (mut counts, start, applied) =
        (Counts::watch(&lab.api, &portal).await?, Instant::now(), operator.applies()?);
    lab.metrics.set("portal", Load::Cpu(150));
    lab.api.reaches(&portal, 3).await?;
    tokio::time::sleep(SHOW_FOR).await;
    ensure!(counts.seen()?.is_sorted(), "the count fell under load: {:?}", counts.seen()?);
    let drawn = draw(&counts, 0, start);
    println!(
        "  {:5.1}s  still 3, after {} applies of 1. The load ends.",
        start.elapsed().as_secs_f64(),
        operator.applies()? - applied
    );
    lab.metrics.set("portal", Load::Cpu(10));
    eventually("the HPA has scaled down", async || Ok(counts.seen()?.last() == Some(&1))).await?;
    draw(&counts, drawn, start);

    eventually("the records are written", async || {
        Ok(guard.metric("hpa_guard_audit_records_queued", "").await? < 1.0)
    })
    .await?;
    for command in ["audit", "audit --summary"] {
        print!("\n$ hpa-guard {command}\n{}", lab.hpa_guard(command).await?.ok()?.stdout);
    }
    switch_autoscaling_on_and_off(&lab).await?;
    if arguments.keep {
        lab.open_shop().await?;
        println!("\nThe cluster runs until Ctrl-C, with the workloads that the manual speaks of.");
        println!("In another terminal:\n");
        println!("  cd {}", lab.processes().path("").display());
        println!("  export KUBECONFIG=$PWD/admin.kubeconfig PATH={}:$PATH", lab.path()?.display());
        println!("  export IMAGE=hpa-guard   # any name will do, since no container runs");
        println!("  kubectl apply -f web.yaml");
        println!("  hpa-guard status");
        println!("\nkubectl logs shows nothing here. The guard's logs are hpa-guard-*.log.");
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}
