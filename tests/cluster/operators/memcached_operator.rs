//! operator-sdk's memcached-operator: it writes its status only once the count is its own.

use anyhow::Result;
use lab::objects::{Edit, crd, deployment, hpa, text};
use lab::{Api, Counts, Lab, eventually};
use serde_json::{Value, json};

use super::controller::{Controller, Pass, controlled_by, create_owner};
use super::{move_to, recipe, set_load_for};
use crate::support::{AS_TERRAFORM, assert_has, at_rest, content_hpa, guarded, options};

async fn reconcile(api: Api, owner: Value) -> Result<Pass> {
    let (web, size) = (deployment("web", 1), &owner["spec"]["size"]);
    let sized = |workload: &Value| workload.with_spec(json!({"replicas": size}));
    let report = async |is_available| {
        let status = json!({"status": {"available": is_available, "size": size}});
        api.merge(&owner, "/status", &status).await?.ok()
    };
    let Ok(stored) = api.read(&web).await else {
        api.create(&controlled_by(&sized(&web), &owner)).await?;
        return Ok(Pass::Done);
    };
    if stored["spec"]["replicas"] == *size {
        report(true).await?;
        return Ok(Pass::Done);
    }
    if api.put(&sized(&stored)).await?.ok().is_err() {
        report(false).await?;
    }
    Ok(Pass::Requeue)
}

async fn is_content(lab: &Lab, owner: &Value, size: i64) -> Result<bool> {
    Ok(lab.api.read(owner).await?["status"] == json!({"available": true, "size": size}))
}

async fn becomes_content(lab: &Lab, owner: &Value, size: i64) -> Result<()> {
    let what = format!("the operator is content with {size}");
    eventually(&what, async || is_content(lab, owner, size).await).await.map(drop)
}

#[tokio::test]
async fn an_operator_that_waits_for_its_count_is_content_once_it_is_told() -> Result<()> {
    let lab = guarded("").await?;
    let owner = create_owner(&lab, "Memcached", json!({"size": 1})).await?;
    let mut operator = Controller::start(&lab, &owner, reconcile)?;
    let web = deployment("web", 1);
    let hpa = hpa("web", &web, 1, 10);
    becomes_content(&lab, &owner, 1).await?;
    lab.api.create(&hpa).await?;
    move_to(&lab, &web, &hpa, 1).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;

    // Not listed: the pods are safe, and the operator is stuck.
    move_to(&lab, &web, &hpa, 3).await?;
    operator.rests().await?;
    assert_eq!(lab.api.read(&owner).await?["spec"]["size"], 1);
    assert!(!is_content(&lab, &owner, 3).await?);

    // As if it had backed off for minutes: the new replicas have only the records to go by.
    drop(operator);
    lab.install(&format!("-f {}", lab.file("owners.yaml", recipe("memcacheds")?)?)).await?;
    eventually("it is told", async || Ok(lab.api.read(&owner).await?["spec"]["size"] == 3)).await?;
    let mut operator = Controller::start(&lab, &owner, reconcile)?;
    becomes_content(&lab, &owner, 3).await?;
    for count in [5, 2, 4] {
        set_load_for(&lab, &web, count)?;
        lab.api.reaches(&web, count).await?;
        becomes_content(&lab, &owner, count).await?;
    }
    operator.rests().await?;

    lab.api.merge(&owner, "", &json!({"spec": {"size": 0}})).await?.ok()?;
    becomes_content(&lab, &owner, 0).await?;
    lab.api.reports(&hpa, "ScalingDisabled").await?;
    operator.rests().await?;
    assert_eq!(lab.api.read(&owner).await?["spec"]["size"], 0);

    lab.api.merge(&owner, "", &json!({"spec": {"size": 2}})).await?.ok()?;
    becomes_content(&lab, &owner, 4).await?;
    assert_eq!(counts.seen()?, [1, 3, 5, 2, 4, 0, 2, 4]);

    // Its held writes strand nothing, since it no longer wants those counts.
    let later = deployment("later", 3);
    at_rest(&lab, &later, &content_hpa(&later)).await?;
    lab.api.ask(&later, AS_TERRAFORM, 5).await?.ok()?;
    assert_eq!(lab.api.delete(&hpa).await?.warnings, [""; 0]);
    lab.api.delete(&content_hpa(&later)).await?;
    let stranded = || {
        let records = lab.guard().records().into_iter();
        records.filter(|record| record["action"] == "stranded").collect::<Vec<_>>()
    };
    eventually("a later departure is reported", async || Ok(!stranded().is_empty())).await?;
    assert!(stranded().iter().all(|record| record["name"] == "later"));
    lab.api.merge(&owner, "", &json!({"spec": {"size": 6}})).await?.ok()?;
    becomes_content(&lab, &owner, 6).await?;
    Ok(())
}

#[tokio::test]
async fn a_count_that_its_schema_refuses_is_reported_and_not_offered_again() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let owner = create_owner(&lab, "Memcached", json!({"size": 1})).await?;
    let within = |name: &str, schema: Value| {
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        open.with(json!({"properties": {name: schema}}))
    };
    let schema = within("spec", within("size", json!({"type": "integer", "maximum": 3})));
    let crd = crd("memcacheds.cache.example.com");
    let mut defined = lab.api.read(&crd).await?;
    defined["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    lab.api.put(&defined).await?.ok()?;
    let values = lab.file("owners.yaml", recipe("memcacheds")?)?;
    lab.install(&format!("--set replicaCount=1 -f {values}")).await?;
    let mut operator = Controller::start(&lab, &owner, reconcile)?;
    let web = deployment("web", 1);
    let hpa = hpa("web", &web, 1, 10);
    becomes_content(&lab, &owner, 1).await?;
    lab.api.create(&hpa).await?;
    move_to(&lab, &web, &hpa, 1).await?;

    move_to(&lab, &web, &hpa, 4).await?;
    let reported = eventually("an Event says so", async || {
        let events = lab.kubectl("get events --field-selector reason=OwnerRefused").await?;
        Ok(events.stdout.contains("could not set .spec.size of Memcached web to 4"))
    });
    reported.await?;
    operator.resync();
    operator.rests().await?;
    assert_eq!(lab.api.read(&owner).await?["spec"]["size"], 1);

    move_to(&lab, &web, &hpa, 3).await?;
    becomes_content(&lab, &owner, 3).await?;
    let mut refusals = lab.guard().records();
    refusals.retain(|record| record["reason"] == "owner-refused");
    assert_eq!(refusals.len(), 1, "{refusals:?}");
    assert_has(text(&refusals[0], "/message"), &["less than or equal to 3"]);
    Ok(())
}
