//! `hpa-guard explain`

mod arithmetic;
mod explanation;
mod print;
mod read;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use humantime::parse_duration;

use self::explanation::ControllerFlags;
use self::print::print;
use crate::cli::cluster::connection;
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::objects::object_name::ObjectName;
use crate::cli::objects::pods::WarmUp;
use crate::cli::terminal::output::{self, Format};

#[derive(Args)]
pub struct Options {
    /// The workload or its autoscaler, such as deploy/web, hpa/web or scaledobject/web
    #[arg(value_name = "KIND/NAME")]
    target: ObjectName,
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// The controller's --horizontal-pod-autoscaler-tolerance
    #[arg(long, default_value_t = 0.1, value_parser = fraction)]
    tolerance: f64,
    /// The controller's --horizontal-pod-autoscaler-downscale-stabilization
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    downscale_stabilization: Duration,
    /// The controller's --horizontal-pod-autoscaler-cpu-initialization-period
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    cpu_initialization_period: Duration,
    /// The controller's --horizontal-pod-autoscaler-initial-readiness-delay
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    initial_readiness_delay: Duration,
}

fn fraction(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .context("expected a fraction from 0 to 1, such as 0.1")
}

impl Options {
    pub async fn run(&self, connection: &connection::Options) -> Result<()> {
        let flags = ControllerFlags {
            tolerance: self.tolerance,
            downscale_window: self.downscale_stabilization,
            warm_up: WarmUp {
                initialization: self.cpu_initialization_period.try_into()?,
                readiness_delay: self.initial_readiness_delay.try_into()?,
            },
        };
        let client = &connection.client().await?;
        let namespace = Some(client.default_namespace());
        let reader = ClusterReader { client, namespace, progress: &output::progress };
        let explanation = read::explain(&reader, &self.target, flags).await?;
        self.output.print(&explanation, |page| print(page, &explanation))
    }
}
