//! The writes that finish a hold, and the rules that keep the guard from doing harm.

mod any_writer;
mod creates;
mod forgery;
mod hand_back;
mod helm;
mod last_ask;
mod policies;
mod settings;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use lab::objects::{Edit, deployment, named};
use lab::{Lab, Load, Reply, eventually};
use serde_json::{Value, json};

use crate::support::{content_hpa, settle_at};

const NOTE: &str = "hpa-guard.io/held";

/// As Helm marks the objects of a release.
fn of_release(object: &Value, release: &str) -> Value {
    object
        .with_annotation("meta.helm.sh/release-name", release)
        .with_annotation("meta.helm.sh/release-namespace", lab::NAMESPACE)
}

/// A Deployment of 3 and an HPA that is content with it, of a release with the same name.
struct App {
    workload: Value,
    hpa: Value,
}

impl App {
    fn new(name: &str) -> Self {
        let workload = deployment(name, 3);
        Self {
            hpa: of_release(&content_hpa(&workload), name),
            workload: of_release(&workload, name),
        }
    }

    async fn install_all(lab: &Lab, apps: &[&Self]) -> Result<()> {
        for app in apps {
            lab.metrics.set(crate::support::name(&app.workload), Load::Cpu(0));
            lab.api.apply(&app.workload, "helm").await?.ok()?;
            lab.api.create(&app.hpa).await?;
        }
        for app in apps {
            lab.api.reports(&app.hpa, "ValidMetricFound").await?;
        }
        settle_at(lab, &apps[0].workload, &apps[0].hpa, 3).await
    }

    /// An upgrade by Helm that asks for this count, and is held.
    async fn hold(&self, lab: &Lab, asked: i64) -> Result<Reply> {
        let manifest = self.workload.with_spec(json!({"replicas": asked}));
        let reply = lab.api.apply(&manifest, "helm&force=true").await?.ok()?;
        assert_eq!(reply.count(), 3);
        Ok(reply)
    }
}

/// Stores a note that would count, but for this change. Helm still owns the count.
async fn write_note(lab: &Lab, app: &App, asked: i64, age: i64, change: Value) -> Result<()> {
    let metadata = lab.api.read(&app.workload).await?["metadata"].take();
    let time = Timestamp::now() - SignedDuration::from_secs(age);
    let note = json!({
        "asked": asked,
        "live": 3,
        "time": time,
        "uid": metadata["uid"],
        "generation": metadata["generation"],
        "appliers": 1,
    });
    let annotated = json!({}).with_annotation(NOTE, &note.with(change).to_string());
    lab.api.merge(&app.workload, "", &annotated).await?.ok().map(drop)
}

/// No guard pod has held this one, so it waits the longest. Once it is handed back, the earlier
/// ones have had their looks.
async fn outlast(lab: &Lab, last: &App) -> Result<()> {
    write_note(lab, last, 5, 0, json!({})).await?;
    lab.api.delete(&last.hpa).await?;
    lab.api.reaches(&last.workload, 5).await?;
    lab.guard().catch_up().await
}

/// Waits until these are all the records with this action.
async fn records_are(lab: &Lab, action: &str, expected: &[&str]) -> Result<()> {
    eventually(&format!("{action} is recorded for {expected:?}"), async || {
        let found = recorded(lab, action);
        ensure!(found == expected, "{found:?}");
        Ok(true)
    })
    .await
    .map(drop)
}

/// The workload and the reason of each record with this action, sorted.
fn recorded(lab: &Lab, action: &str) -> Vec<String> {
    let records = lab.guard().records().into_iter().filter(|record| record["action"] == action);
    let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
    let mut found: Vec<_> =
        records.map(|it| text(&it["name"]) + " " + &text(&it["reason"])).collect();
    found.sort();
    found
}

fn scaled_object(name: &str) -> Value {
    named("keda.sh/v1alpha1", "ScaledObject", name)
        .with_spec(json!({"scaleTargetRef": {"name": name}}))
}

fn as_kedas(hpa: &Value) -> Value {
    hpa.with(json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}}}))
}
