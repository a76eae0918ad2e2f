//! The guard's image on a real kubelet, containerd and kube-proxy. It needs root.
//!
//! `cargo test --test node -- IMAGE` takes an archive as `docker save` writes it.

mod hangs;
mod isolation;
mod node;
mod pods;
mod trials;

use anyhow::{Context, Result};

use crate::node::Node;

fn main() -> Result<()> {
    let archive = std::env::args_os().nth(1).context("usage: node IMAGE")?;
    let archive = std::fs::canonicalize(archive)?;
    if !isolation::is_inside() {
        return isolation::run_inside();
    }
    tokio::runtime::Runtime::new()?.block_on(async {
        let node = Node::start().await?;
        let outcome = async { trials::run(&node, &node.import(&archive).await?).await }.await;
        if outcome.is_err() {
            node.print_state().await?;
        }
        outcome
    })
}
