use anyhow::Result;
use lab::objects::deployment;
use lab::{Counts, Load, Operator, eventually};

use crate::support::{guarded, owners, scale_to_three};

#[tokio::test]
async fn the_count_follows_the_load_while_an_operator_applies_one() -> Result<()> {
    let lab = guarded("").await?;
    let web = deployment("web", 1);
    let mut operator = Operator::start(&lab, &web).await?;
    let (api, hpa) = (lab.control_plane.api("operator")?, lab::objects::hpa("web", &web, 1, 10));
    lab.api.create(&hpa).await?;
    lab.guard().catch_up().await?;

    let mut counts = Counts::watch(&lab.api, &web).await?;
    lab.metrics.set("web", Load::Cpu(150));
    crate::support::settle_at(&lab, &web, &hpa, 3).await?;
    lab.guard().logs(&["kept replicas at"]).await?;
    assert!(operator.applies()? > 1);

    // Times in managedFields are in seconds, so the repeats must span more than one.
    let (stored, began) = (lab.api.read(&web).await?, jiff::Timestamp::now().as_second());
    while jiff::Timestamp::now().as_second() < began + 2 {
        let reply = api.apply(&web, Operator::MANAGER).await?.ok()?;
        assert_eq!(reply.body["metadata"], stored["metadata"]);
        assert_eq!(
            reply.warnings,
            ["299 - \"hpa-guard: kept replicas at 3, not 1: HPA web sets the count; drop it \
                 from the manifest, or change the HPA\""]
        );
    }
    assert_eq!(counts.seen()?, [1, 3]);

    lab.metrics.set("web", Load::Cpu(10));
    eventually("the count has fallen", async || Ok(counts.seen()?.last() == Some(&1))).await?;
    assert!(operator.applies().is_ok());
    Ok(())
}

#[tokio::test]
async fn one_forced_apply_cures_a_conflict_from_before_the_guard() -> Result<()> {
    let lab = lab::Lab::start(crate::support::options()).await?;
    let web = deployment("web", 1);
    lab.api.apply(&web, "helm").await?.ok()?;
    scale_to_three(&lab, &web).await?;
    assert_eq!(lab.api.apply(&web, "helm").await?.status, 409);

    lab.install("").await?;
    assert_eq!(lab.api.apply(&web, "helm").await?.status, 409);
    assert_eq!(
        crate::support::column(&lab.hpa_guard("doctor -o json").await?.json()?, "code"),
        ["apply-conflict"]
    );
    let forced = lab.api.apply(&web, "helm&force=true").await?.ok()?;
    assert_eq!((forced.count(), owners(&forced.body)), (3, vec![]));
    assert_eq!(lab.api.apply(&web, "helm").await?.ok()?.count(), 3);
    assert_eq!(lab.hpa_guard("doctor -o json").await?.ok()?.stdout, "[]\n");

    lab.install("--set releaseOwnership=false").await?;
    let api = deployment("api", 1);
    lab.api.apply(&api, "helm").await?.ok()?;
    scale_to_three(&lab, &api).await?;
    assert_eq!(lab.api.apply(&api, "helm").await?.status, 409);
    Ok(())
}
