//! Many HPAs, copied within etcd. Creating 150,000 through the API server would take half an hour.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::stage::{CROWDED, Stage, create_hpa, hpa};

/// etcd's limit for one transaction.
const BATCH: usize = 128;

/// All have one length, so a copy's protobuf stays valid.
fn name(number: usize) -> String {
    format!("copy-{number:06}")
}

fn key(name: &str) -> String {
    BASE64_STANDARD.encode(format!("/registry/horizontalpodautoscalers/{CROWDED}/{name}"))
}

/// Adds copies of a real HPA until the cluster has this many.
pub async fn fill_to(stage: &Stage, total: usize) -> Result<()> {
    let known = stage.hpa_count().await?;
    let original = name(known);
    create_hpa(&stage.lab.api, &hpa(CROWDED, &original)).await?;

    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build()?;
    let call = async |method: &str, body: Value| {
        let url = format!("{}/v3/kv/{method}", stage.lab.control_plane.etcd_url());
        let reply = client.post(url).body(body.to_string()).send().await?.error_for_status()?;
        anyhow::Ok(serde_json::from_slice::<Value>(&reply.bytes().await?)?)
    };
    let found = call("range", json!({"key": key(&original)})).await?;
    let stored = BASE64_STANDARD.decode(found["kvs"][0]["value"].as_str().context("no HPA")?)?;
    let is_name = |place: &usize| stored[*place..].starts_with(original.as_bytes());
    let places: Vec<_> = (0..stored.len()).filter(is_name).collect();
    let put = |&number: &usize| {
        let (name, mut copy) = (name(number), stored.clone());
        for &place in &places {
            copy[place..place + name.len()].copy_from_slice(name.as_bytes());
        }
        json!({"requestPut": {"key": key(&name), "value": BASE64_STANDARD.encode(copy)}})
    };
    for batch in (known + 1..total).collect::<Vec<_>>().chunks(BATCH) {
        call("txn", json!({"success": batch.iter().map(put).collect::<Value>()})).await?;
    }
    stage.lab.guard().wait_for_index(total.max(known + 1)).await
}
