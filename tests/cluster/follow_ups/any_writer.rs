//! Writers that no table knows, and what else can come between a hold and its end.

use anyhow::Result;
use lab::eventually;
use lab::objects::{Edit, items, text};
use serde_json::json;

use super::{App, NOTE, outlast, records_are};
use crate::support::{guarded, name};

#[tokio::test]
async fn every_writer_gets_its_count_back_unless_it_has_asked_for_the_live_one_since() -> Result<()>
{
    let lab = guarded("").await?;
    let appliers =
        ["fleetagent", "tanka", "kluctl", "timoni", "pulumi-kubernetes-1a2b3c4d", "spin-operator"]
            .map(App::new);
    let [patched, repatched, put, parked, edge, last] =
        ["patched", "repatched", "put", "parked", "edge", "last"].map(App::new);
    let others = [&patched, &repatched, &put, &parked, &edge, &last];
    App::install_all(&lab, &appliers.iter().chain(others).collect::<Vec<_>>()).await?;

    for App { workload, hpa } in &appliers {
        let (manifest, query) =
            (workload.with_spec(json!({"replicas": 12})), format!("{}&force=true", name(workload)));
        assert_eq!(lab.api.apply(&manifest, &query).await?.ok()?.count(), 3);
        lab.api.delete(hpa).await?;
    }
    for (app, count) in [("patched", 12), ("repatched", 12), ("repatched", 3)] {
        lab.kubectl(&format!(r#"patch deploy/{app} -p '{{"spec":{{"replicas":{count}}}}}'"#))
            .await?
            .ok()?;
    }
    // An update that changes nothing and names no field manager shows only its user.
    for count in [12, 3] {
        let edited = async || {
            anyhow::Ok(lab.api.read(&put.workload).await?.with_spec(json!({"replicas": count})))
        };
        eventually("the update meets no conflict", async || {
            Ok(lab.api.put(&edited().await?).await?.status == 200)
        })
        .await?;
    }
    assert_eq!(lab.api.ask(&edge.workload, "/scale", 15).await?.ok()?.count(), 6);
    for app in [&patched, &repatched, &put, &edge] {
        lab.api.delete(&app.hpa).await?;
    }
    parked.hold(&lab, 2).await?;
    let away = json!({"spec": {"scaleTargetRef": {"name": "parked-by-a-canary"}}});
    lab.api.merge(&parked.hpa, "", &away).await?.ok()?;
    outlast(&lab, &last).await?;

    for app in appliers.iter().chain([&patched]) {
        lab.api.reaches(&app.workload, 12).await?;
    }
    records_are(&lab, "stranded", &["edge hpa-deleted", "parked hpa-deleted"]).await?;
    for (app, count) in [(&repatched, 3), (&put, 3), (&parked, 3), (&edge, 6)] {
        assert_eq!(lab.api.count(&app.workload).await?, count, "{}", name(&app.workload));
    }
    lab.guard().logs(&["edge --replicas=15"]).await
}

#[tokio::test]
async fn a_note_never_costs_a_deploy_and_feeds_no_loop() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let [full, filled, fought] = ["full", "filled", "fought"].map(App::new);
    App::install_all(&lab, &[&full, &filled, &fought]).await?;

    filled.hold(&lab, 5).await?;
    for (app, count) in [(&full, 5), (&filled, 3)] {
        let stored =
            lab.api.read(&app.workload).await?["metadata"]["annotations"].with(json!({NOTE: null}));
        let used: usize = stored
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| key.len() + text(value, "").len())
            .sum();
        // The API server's JSON takes six bytes for each of these.
        let padding = "<".repeat((256 << 10) - used - "pad".len());
        let change = json!({"spec": {"replicas": count}}).with_annotation("pad", &padding);
        let reply = lab.api.merge(&app.workload, "?fieldManager=a-tool", &change).await?.ok()?;
        assert_eq!(
            (reply.count(), &reply.body["metadata"]["annotations"][NOTE]),
            (3, &json!(null))
        );
    }
    lab.api.delete(&full.hpa).await?;
    records_are(&lab, "stranded", &["full hpa-deleted"]).await?;

    let mut generations = Vec::new();
    for (manager, count) in [("one", 2), ("another", 5)].into_iter().cycle().take(30) {
        let reply = lab
            .api
            .ask(&fought.workload, &format!("?fieldManager={manager}"), count)
            .await?
            .ok()?;
        generations.push(reply.body["metadata"]["generation"].clone());
    }
    assert!(generations[20..].iter().all(|it| *it == generations[19]), "{generations:?}");
    lab.api.delete(&fought.hpa).await?;
    records_are(&lab, "stranded", &["fought hpa-deleted", "full hpa-deleted"]).await?;
    let report = eventually("doctor advises the last count", async || {
        let findings = lab.hpa_guard("doctor -o json").await?.json()?;
        Ok(items(&findings, "")
            .iter()
            .any(|it| text(it, "/fix").contains("fought --current-replicas=3 --replicas=5")))
    });
    report.await.map(drop)
}
