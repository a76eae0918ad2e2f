//! Guard pods that hang while the guarded workload is rolled out.
//!
//! The API server starts a write again if the workload changed while it waited for the guard, and
//! gives up after 34 s. Each try waits out the webhook's timeout, and uses up one kept-alive
//! connection, whether or not the Service has forgotten that pod.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use lab::{Api, BusyWriters, eventually};
use serde_json::{Value, json};

use crate::node::Node;
use crate::pods::{Pod, REPLICAS};

/// The most that an API server keeps to a webhook: client-go's `idleConnsPerHost`.
const KEPT_CONNECTIONS: usize = 25;

#[derive(Clone, Copy, Debug)]
pub enum Hang {
    /// The kernel still accepts for it, until the kubelet kills it.
    Stopped,
    /// Its packets are dropped, so not even its death closes a connection.
    CutOff,
}

pub async fn no_write_fails(node: &Node, web: &Value, hang: Hang, victims: usize) -> Result<()> {
    let (lab, event) = (&node.lab, format!("{victims} of {REPLICAS} pods {hang:?}"));
    let pods = pods_whose_first_has_every_connection(node, web).await?;
    lab.kubectl("rollout restart deploy/web").await?.ok()?;

    let trial = async {
        for pod in &pods[..victims] {
            match hang {
                Hang::Stopped => pod.signal(node, "SIGSTOP").await?,
                Hang::CutOff => node.cut_off(pod.address.ip()).await?,
            }
        }
        // More writers would share the dead connections out, and each would wait less.
        let busy = BusyWriters::start(&lab.api, web, 1, Duration::from_millis(100));
        eventually("a write has ended", async || Ok(busy.writes() > 0)).await?;
        if victims < REPLICAS {
            busy.wait_until_held().await?;
        }
        match hang {
            Hang::Stopped => {
                for pod in &pods[..victims] {
                    pod.wait_for_restart(node).await?;
                }
            }
            Hang::CutOff => node.reconnect().await?,
        }
        busy.take_once_held().await
    };
    let tally = tokio::select! {
        tally = trial => tally?,
        Err(error) = keep_the_status_changing(&lab.api, web) => return Err(error),
    };
    println!("{event}: {tally}; the slowest took {:.1?}", tally.slowest);
    ensure!(tally.failures.is_empty(), "{event}: {:?}", tally.failures);
    ensure!(tally.slowest > Duration::from_secs(2), "{event}: no write was tried again");
    lab.kubectl("rollout status deploy/web --timeout=3m").await?.ok().map(drop)
}

/// The worst case, and a likely one: the first pod of a rolling restart is alone for a while.
async fn pods_whose_first_has_every_connection(node: &Node, web: &Value) -> Result<Vec<Pod>> {
    let first = Pod::scale_to(node, 1).await?.remove(0);
    eventually("the API server keeps all the connections that it can", async || {
        let ask = |_| node.lab.api.ask(web, "?dryRun=All", 1);
        join_all((0..2 * KEPT_CONNECTIONS).map(ask)).await;
        Ok(first.connections(node).await? >= KEPT_CONNECTIONS)
    })
    .await?;
    let mut pods = Pod::scale_to(node, REPLICAS).await?;
    pods.sort_by_key(|pod| pod.name != first.name);
    Ok(pods)
}

/// Three pods roll out in a few steps. This has the Deployment controller write the status as
/// often, and for as long, as it would for hundreds.
async fn keep_the_status_changing(api: &Api, web: &Value) -> Result<Infallible> {
    loop {
        let wrong = json!({"status": {"unavailableReplicas": 100}});
        api.merge(web, "/status", &wrong).await?.ok()?;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
