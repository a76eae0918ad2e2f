//! Many workloads of one namespace lose their HPAs at once, and so does one of another namespace.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use lab::eventually;
use lab::objects::{Edit, namespace, text};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::hand_back::{DELIBERATE_WAIT, released};
use crate::report::Target::AtMost;
use crate::report::{Report, median};
use crate::stage::{GUARDED, Stage, UNGUARDED, create_hpa, hpa};

const EMPTIED: &str = "emptied";
const BYSTANDER: &str = "bystander";
/// Each asks for one replica more, which must stay within the HPAs' range.
const ROUNDS: [i64; 3] = [4, 5, 6];

pub async fn run(stage: &Stage, workloads: usize, report: &mut Report) -> Result<()> {
    let api = &stage.lab.api;
    api.create(&namespace(EMPTIED)).await?;
    let crowd = |home| (0..workloads).map(move |number| released(home, &format!("many-{number}")));
    let free: Vec<_> = crowd(UNGUARDED).collect();
    let held: Vec<_> = crowd(EMPTIED).chain([released(GUARDED, BYSTANDER)]).collect();
    for all in [&free, &held] {
        each(all, async |workload| api.apply(workload, "helm").await?.ok().map(drop)).await?;
    }

    let (mut ours, mut plain, mut delays) = (Vec::new(), Vec::new(), Vec::new());
    for asked in ROUNDS {
        let started = Instant::now();
        for workload in &free {
            api.ask(workload, "/scale", asked).await?.ok()?;
        }
        plain.push(started.elapsed().as_secs_f64());
        hold(stage, &held, asked).await?;
        let [all, bystander] = hand_back(stage, &held, asked).await?;
        ours.push(all);
        delays.push(bystander);
        stage.wait_for_records(EMPTIED).await?;
    }
    for all in [&free, &held] {
        each(all, async |workload| api.delete(workload).await.map(drop)).await?;
    }

    let (ours, plain) = (median(&ours), median(&plain));
    report.add(
        &format!("{workloads} hand-backs at once, less the wait, over as many /scale writes"),
        ours / plain,
        AtMost(3.0),
        &format!("{ours:.2} and {plain:.2} s"),
    );
    report.add(
        "Seconds that another namespace's hand-back then takes, less the wait",
        delays.iter().copied().fold(0.0, f64::max),
        AtMost(1.0),
        &format!("the longest of {delays:.2?}"),
    );
    Ok(())
}

async fn each(workloads: &[Value], act: impl AsyncFn(&Value) -> Result<()>) -> Result<()> {
    futures::stream::iter(workloads).map(Ok).try_for_each_concurrent(8, |one| act(one)).await
}

fn hpa_of(workload: &Value) -> Value {
    hpa(text(workload, "/metadata/namespace"), text(workload, "/metadata/name"))
}

async fn hold(stage: &Stage, workloads: &[Value], asked: i64) -> Result<()> {
    let api = &stage.lab.api;
    each(workloads, async |workload| create_hpa(api, &hpa_of(workload)).await).await?;
    stage.lab.guard().wait_for_index(stage.hpa_count().await?).await?;
    each(workloads, async |workload| {
        let manifest = workload.with_spec(json!({"replicas": asked}));
        ensure!(api.apply(&manifest, "helm").await?.ok()?.count() < asked, "it was not held");
        Ok(())
    })
    .await?;
    stage.wait_for_records(EMPTIED).await
}

/// The seconds beyond the wait: from the first deletion until the crowd's last count, and from
/// the bystander's deletion until its own. It comes last, and so finds the longest queue.
async fn hand_back(stage: &Stage, workloads: &[Value], asked: i64) -> Result<[f64; 2]> {
    let (api, landed) = (&stage.lab.api, Mutex::new(HashMap::new()));
    let watch = api.watch("/apis/apps/v1/deployments", "labelSelector=released", |stored, _| {
        if stored["metadata"]["namespace"] != UNGUARDED {
            let name = text(&stored, "/metadata/name").to_owned();
            let time = (stored["spec"]["replicas"] == asked).then(Instant::now);
            let mut landed = landed.lock();
            let first = landed.entry(name).or_insert(None);
            *first = first.or(time);
        }
    });
    let measure = async {
        let names = || workloads.iter().map(|workload| text(workload, "/metadata/name"));
        let is_listed = async || Ok(names().all(|name| landed.lock().contains_key(name)));
        eventually("the watch has begun", is_listed).await?;

        let (crowd, bystander) = workloads.split_at(workloads.len() - 1);
        let delete = async |workload: &Value| api.delete(&hpa_of(workload)).await.map(drop);
        let first_deleted = Instant::now();
        each(crowd, delete).await?;
        let last_deleted = Instant::now();
        each(bystander, delete).await?;

        let all_have_landed = async || Ok(names().all(|name| landed.lock()[name].is_some()));
        eventually("every count has landed", all_have_landed).await?;
        let since = |start: Instant, group: &[Value]| {
            let times = group.iter().filter_map(|one| landed.lock()[text(one, "/metadata/name")]);
            (times.max().unwrap_or(start) - (start + DELIBERATE_WAIT)).as_secs_f64()
        };
        Ok([since(first_deleted, crowd), since(last_deleted, bystander)])
    };
    tokio::select! {
        ended = watch => bail!("the watch ended: {ended:?}"),
        seconds = measure => seconds,
    }
}
