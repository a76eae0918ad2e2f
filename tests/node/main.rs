//! The guard's image on a real kubelet, containerd and kube-proxy. It needs root.
//!
//! `cargo test --test node -- IMAGE [PREVIOUS_IMAGE]` takes archives as `docker save` writes them.
//! The upgrade starts from the released chart, on the previous image if there is one.

mod hangs;
mod isolation;
mod node;
mod pods;
mod trials;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::node::Node;

fn main() -> Result<()> {
    let archives = std::env::args_os().skip(1).map(std::fs::canonicalize);
    let archives: Vec<PathBuf> = archives.collect::<Result<_, _>>()?;
    ensure!(matches!(archives.len(), 1 | 2), "usage: node IMAGE [PREVIOUS_IMAGE]");
    if !isolation::is_inside() {
        return isolation::run_inside();
    }
    tokio::runtime::Runtime::new()?.block_on(async {
        let node = Node::start().await?;
        let outcome = async {
            let image = node.import(&archives[0]).await?;
            let previous = match archives.get(1) {
                Some(archive) => node.import(archive).await?,
                None => image.clone(),
            };
            trials::run(&node, &image, &previous).await
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            node.print_state().await?;
        }
        outcome
    })
}
