//! From each released chart, its values and what its server stored, to today's.
//!
//! The old pods run today's binary.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use lab::objects::{Edit, crd, deployment, items, named, text};
use lab::{BusyWriters, CHART, Helm, Lab, RETIRED_FLAGS, eventually};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};

use crate::support::{ROOT, assert_has, at_rest, content_hpa, guarded, options};

const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Release {
    /// In `tests/fixtures`.
    folder: &'static str,
    ledger: &'static str,
}

const FIRST: Release =
    Release { folder: "released", ledger: include_str!("../fixtures/replicaaudit-v1.json") };
const SECOND: Release = Release {
    folder: "released-3719287",
    ledger: include_str!("../fixtures/released-3719287/replicaaudit.json"),
};
/// Its records have the second's form.
const THIRD: Release = Release { folder: "released-d720557", ..SECOND };

impl Release {
    fn chart(&self) -> String {
        format!("{ROOT}/tests/fixtures/{}/chart", self.folder)
    }

    fn values(&self) -> String {
        format!("-f '{ROOT}/tests/fixtures/{}/values.yaml'", self.folder)
    }
}

/// The Secret as the released server filled it. It is made here because it holds a private key.
fn released_ca_secret() -> Result<Value> {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "hpa-guard-ca-0badcafe");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let data = json!({"ca.crt": params.self_signed(&key)?.pem(), "ca.key": key.serialize_pem()});
    Ok(named("v1", "Secret", "hpa-guard-ca")
        .in_namespace("hpa-guard")
        .with(json!({"stringData": data}))
        .with(json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}}))
        .with_annotation("meta.helm.sh/release-name", "hpa-guard")
        .with_annotation("meta.helm.sh/release-namespace", "hpa-guard"))
}

/// The release's objects, and the arguments of its pods.
async fn parts_of_release(lab: &Lab, helm: Helm) -> Result<BTreeSet<String>> {
    let manifest = lab.helm(helm, "get manifest hpa-guard -n hpa-guard").await?.ok()?.stdout;
    let mut parts = BTreeSet::new();
    for object in serde_saphyr::from_multiple::<Value>(&manifest)? {
        parts.insert(format!("{}/{}", text(&object, "/kind"), text(&object, "/metadata/name")));
        let arguments = items(&object, "/spec/template/spec/containers/0/args");
        let is_kept = |it: &&str| !RETIRED_FLAGS.iter().any(|flag| it.starts_with(flag));
        parts.extend(arguments.iter().filter_map(Value::as_str).filter(is_kept).map(String::from));
    }
    Ok(parts)
}

/// Whether every field of `part` is in `whole`, which a later version may have added to.
fn is_within(part: &Value, whole: &Value) -> bool {
    // A merge patch takes a null for an absent field.
    let whole = json!({}).with(whole.clone());
    whole == whole.with(part.clone())
}

/// A release may have put a record's action and write in its reason: `frozen/setting:freeze-set`.
fn in_true_words(entry: &Value) -> Value {
    match text(entry, "/reason").split(['/', ':']).collect::<Vec<_>>()[..] {
        [action, write, reason] => {
            entry.with(json!({"action": action, "write": write, "reason": reason}))
        }
        _ => entry.clone(),
    }
}

/// A node never pulls a tag that it has, so only a new tag brings the new binary.
async fn every_pod_runs_this_version(lab: &Lab) -> Result<()> {
    let pods = lab.api.list("/api/v1/namespaces/hpa-guard/pods").await?;
    let images: BTreeSet<_> =
        pods.iter().map(|pod| text(pod, "/spec/containers/0/image")).collect();
    let tags: Vec<_> = images.iter().filter_map(|image| image.rsplit(':').next()).collect();
    assert_eq!(tags, [VERSION]);
    for replica in lab.guard().replicas() {
        let says_so = async || Ok(replica.log().contains(&format!(r#""version":"{VERSION}""#)));
        eventually("it has logged its version", says_so).await?;
    }
    Ok(())
}

/// By the steps in the changelog.
async fn rolls_back(lab: &Lab, helm: Helm, web: &Value) -> Result<()> {
    let force = if matches!(helm, Helm::V4) { "--force-conflicts" } else { "" };
    lab.helm(helm, &format!("rollback hpa-guard 1 -n hpa-guard {force}")).await?.ok()?;
    lab.guard().wait_for_rollout().await?;
    let is_held = async || Ok(lab.api.ask(web, "?dryRun=All", 99).await?.ok()?.count() < 99);
    eventually("the old pods hold a count", is_held).await.map(drop)
}

async fn upgrade_loses_nothing(
    lab: &Lab,
    helm: Helm,
    web: &Value,
    (from, flags): (Release, &str),
) -> Result<()> {
    let secret = lab.api.create(&released_ca_secret()?).await?.body;
    let guard = lab.install_with(helm, &from.chart(), &from.values()).await?;
    let ledger: Value = serde_json::from_str(from.ledger)?;
    lab.api.create(&ledger).await?;
    let (parts, bundle) = (parts_of_release(lab, helm).await?, guard.ca_bundle().await?);

    // The old pods do not serve the secret path, so writes may pass until they have gone.
    let busy = BusyWriters::start(&lab.api, web, 2, Duration::from_millis(100));
    lab.install_with(helm, CHART, flags).await?;
    let tally = busy.take_once_held().await?;
    println!("Helm {helm:?} from {} {flags}: {tally}", from.folder);
    assert_eq!(tally.failures, [""; 0]);
    if from.folder == THIRD.folder {
        let path = guard.path().await?;
        let again = "--reuse-values --set failurePolicy=Fail,podLabels.round=second";
        lab.install_with(helm, CHART, again).await?;
        busy.were_unharmed_by("the next upgrade").await?;
        assert_eq!(guard.path().await?, path);
    }
    drop(busy);
    every_pod_runs_this_version(lab).await?;

    let lost = &parts - &parts_of_release(lab, helm).await?;
    assert!(lost.is_empty(), "{flags}: {lost:?}");
    assert!(is_within(&secret["data"], &lab.api.read(&secret).await?["data"]));
    assert_eq!(guard.ca_bundle().await?, bundle);
    let definition = lab.api.read(&crd("replicaaudits.hpa-guard.io")).await?["spec"].take();
    let today = std::fs::read_to_string(format!("{CHART}/files/replicaaudits.yaml"))?;
    let schema = "/versions/0/schema";
    assert_eq!(
        definition.pointer(schema),
        serde_saphyr::from_str::<Value>(&today)?["spec"].pointer(schema)
    );

    // Only the new replicas can have seen this writer.
    lab.api.ask(web, "?fieldManager=afterwards", 5).await?.ok()?;
    let is_recorded = async || Ok(lab.api.read(&ledger).await?.to_string().contains("afterwards"));
    eventually("the new replicas have added to the records", is_recorded).await?;
    let stored = lab.api.read(&ledger).await?;
    for list in ["/history", "/writers"] {
        for released in items(&ledger, list) {
            let released = in_true_words(released);
            let is_kept = items(&stored, list).iter().any(|entry| is_within(&released, entry));
            assert!(is_kept, "{released} is not in {stored}");
        }
    }

    if from.folder == THIRD.folder {
        rolls_back(lab, helm, web).await?;
    }
    lab.helm(helm, "uninstall hpa-guard -n hpa-guard").await?.ok()?;
    eventually("the guard has stopped", async || {
        Ok(guard.all_replicas().iter().all(|replica| replica.pid().is_err()))
    })
    .await?;
    lab.kubectl("delete crd replicaaudits.hpa-guard.io").await?.ok().map(drop)
}

async fn upgrades_lose_nothing(helm: Helm) -> Result<()> {
    let lab = Lab::start(options()).await?;
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        lab.define("monitoring.coreos.com/v1", kind, json!({})).await?;
    }
    lab.create_restricted_namespace().await?;
    let web = deployment("web", 3);
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    let reuse = "--reuse-values";
    for upgrade in [(THIRD, reuse), (SECOND, reuse), (FIRST, reuse), (FIRST, &FIRST.values())] {
        upgrade_loses_nothing(&lab, helm, &web, upgrade).await?;
    }
    Ok(())
}

#[tokio::test]
async fn helm_3_upgrades_each_released_chart_and_loses_nothing() -> Result<()> {
    upgrades_lose_nothing(Helm::V3).await
}

#[tokio::test]
async fn helm_4_upgrades_each_released_chart_and_loses_nothing() -> Result<()> {
    upgrades_lose_nothing(Helm::V4).await
}

#[tokio::test]
async fn the_second_releases_note_and_freeze_still_count() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let marks: Value =
        serde_json::from_str(include_str!("../fixtures/released-3719287/annotations.json"))?;
    let marked = |kind: &str| json!({"metadata": {"annotations": marks[kind]}});
    let web = deployment("web", 3);
    let hpa = content_hpa(&web).with(marked("HorizontalPodAutoscaler"));

    // Frozen at 0, from 3.
    lab.api.create(&web).await?;
    lab.api.create(&hpa).await?;
    lab.api.reaches(&web, 0).await?;
    assert_has(lab.hpa_guard("status").await?.ok()?.stdout, &["database move"]);
    lab.hpa_guard("unfreeze deploy/web").await?.ok()?;
    assert_eq!(lab.api.count(&web).await?, 3);
    let left = lab.api.read(&hpa).await?["metadata"]["annotations"].to_string();
    assert!(!left.contains("hpa-guard.io"), "{left}");

    // Helm asked for 5 at a live 3. Only what ties the note to one object and moment is new.
    let stored = lab.api.read(&web).await?["metadata"].take();
    let (key, now) = ("hpa-guard.io/held", format!("{:.0}", jiff::Timestamp::now()));
    let note: Value = serde_json::from_str(marks["Deployment"][key].as_str().unwrap())?;
    let note =
        note.with(json!({"uid": stored["uid"], "generation": stored["generation"], "time": now}));
    let noted = marked("Deployment").with_annotation(key, &note.to_string());
    lab.api.merge(&web, "?fieldManager=helm", &noted).await?.ok()?;
    lab.api.delete(&hpa).await?;
    lab.api.reaches(&web, 5).await.map(drop)
}
