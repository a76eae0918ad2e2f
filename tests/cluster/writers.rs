//! Each tool's write keeps the count, and the rest of its change lands.

use anyhow::Result;
use lab::objects::{Edit, deployment, hpa};
use lab::{Counts, Helm, Lab, Load};
use serde_json::{Value, json};

use crate::support::{assert_has, guarded, owners, scale_to_three, settle_at};

fn revision(workload: &Value, number: i64) -> Value {
    workload.with_spec(json!({"revisionHistoryLimit": number}))
}

async fn assert_landed(lab: &Lab, workload: &Value, revision: i64) -> Result<()> {
    let spec = lab.api.read(workload).await?["spec"].take();
    assert_eq!([&spec["replicas"], &spec["revisionHistoryLimit"]], [3, revision]);
    Ok(())
}

#[tokio::test]
async fn kubectl_and_plain_updates() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 1);
    let countless = web.with_spec(json!({"replicas": null}));
    let kubectl = async |verb: &str, manifest: &Value| {
        lab.kubectl(&format!("{verb} -f {}", lab.file("web.json", manifest.to_string())?)).await
    };
    kubectl("apply", &web).await?.ok()?;
    scale_to_three(&lab, &web).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;

    assert_eq!(kubectl("diff", &web).await?.ok()?.stdout, "");
    let writes = [
        ("apply", &web, "HPA web sets the count"),
        ("apply", &countless, "the manifest no longer names a count"),
        ("replace", &web, "HPA web sets the count"),
    ];
    for (number, (verb, manifest, cause)) in (1..).zip(writes) {
        assert_has(
            kubectl(verb, &revision(manifest, number)).await?.ok()?.stderr,
            &["Warning: hpa-guard: kept replicas at 3, not 1: ", cause],
        );
        assert_landed(&lab, &web, number).await?;
    }
    lab.kubectl(r#"patch deploy/web -p '{"spec": {"replicas": 2, "revisionHistoryLimit": 4}}'"#)
        .await?
        .ok()?;
    assert_landed(&lab, &web, 4).await?;
    let put = lab.api.put(&revision(&countless, 5)).await?.ok()?;
    assert_landed(&lab, &web, 5).await?;

    assert_eq!(owners(&put.body), ["kube-controller-manager"]);
    assert_eq!(counts.seen()?, [3]);
    for manager in ["kubectl-client-side-apply", "kubectl-replace", "kubectl-patch", "lab"] {
        lab.guard().logs(&[&format!(r#""fieldManager":"{manager}""#)]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn server_side_appliers() -> Result<()> {
    let lab = guarded("").await?;
    let [web, argo] = ["web", "argo"].map(|name| deployment(name, 1));
    lab.api.apply(&web, "flux").await?.ok()?;
    lab.api.apply(&argo, "argocd-controller").await?.ok()?;
    scale_to_three(&lab, &web).await?;
    scale_to_three(&lab, &argo).await?;
    let mut counts = Counts::watch(&lab.api, &web).await?;

    let countless = web.with_spec(json!({"replicas": null}));
    for (number, (manifest, query)) in
        (1..).zip([(&web, "flux"), (&web, "flux&force=true"), (&web, "flux"), (&countless, "flux")])
    {
        let reply = lab.api.apply(&revision(manifest, number), query).await?.ok()?;
        assert_eq!(owners(&reply.body), [""; 0]);
        assert_landed(&lab, &web, number).await?;
    }
    assert_eq!(owners(&lab.api.ask(&web, "", 2).await?.ok()?.body), [""; 0]);
    assert_eq!(counts.seen()?, [3]);

    let synced = lab.api.apply(&revision(&argo, 1), "argocd-controller&force=true").await?.ok()?;
    assert_eq!((synced.count(), owners(&synced.body)), (3, vec!["kube-controller-manager"]));

    // Two writers that take turns must not wake each other.
    lab.api.apply(&revision(&web, 4), "operator&force=true").await?.ok()?;
    lab.api.apply(&revision(&web, 4), "flux").await?.ok()?;
    lab::eventually("the status rests", async || {
        let stored = lab.api.read(&web).await?;
        Ok(stored["status"]["observedGeneration"] == stored["metadata"]["generation"])
    })
    .await?;
    let (version, began) = (
        lab.api.read(&web).await?["metadata"]["resourceVersion"].take(),
        jiff::Timestamp::now().as_second(),
    );
    while jiff::Timestamp::now().as_second() < began + 2 {
        for manager in ["operator&force=true", "flux"] {
            let reply = lab.api.apply(&revision(&web, 4), manager).await?.ok()?;
            assert_eq!(reply.body["metadata"]["resourceVersion"], version);
        }
    }
    Ok(())
}

#[tokio::test]
async fn helm_3_and_4_upgrade_and_roll_back() -> Result<()> {
    let lab = guarded("").await?;
    for (helm, name) in [(Helm::V3, "three"), (Helm::V4, "four")] {
        let web = deployment(name, 1);
        let hpa = hpa(name, &web, 1, 10);
        let upgrade = async |number| {
            lab.file(&format!("{name}/templates/web.yaml"), revision(&web, number).to_string())?;
            lab.helm(helm, &format!("upgrade --install {name} ./{name}")).await?.ok()
        };
        lab.file(&format!("{name}/Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}")?;
        lab.file(&format!("{name}/templates/hpa.yaml"), hpa.to_string())?;
        lab.metrics.set(name, Load::Cpu(150));
        upgrade(1).await?;
        settle_at(&lab, &web, &hpa, 3).await?;

        let mut counts = Counts::watch(&lab.api, &web).await?;
        for number in [2, 3] {
            upgrade(number).await?;
            assert_landed(&lab, &web, number).await?;
        }
        lab.helm(helm, &format!("rollback {name} 1")).await?.ok()?;
        assert_landed(&lab, &web, 1).await?;
        assert_eq!(counts.seen()?, [3]);
    }
    Ok(())
}
