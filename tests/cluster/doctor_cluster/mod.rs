mod causes;
mod fixes;

use anyhow::Result;
use lab::objects::{Edit, cluster_scoped, deployment, hpa, items, named, text};
use lab::{Lab, Load, OPERATOR_USER, Options, eventually};
use serde_json::json;

use crate::support::{assert_has, at_rest, column, content_hpa, guarded, options};

#[tokio::test]
async fn each_fault_is_found_and_a_pasted_fix_cures_it() -> Result<()> {
    let lab = guarded("").await?;
    let [fine, zero, busy, typo, left] =
        ["fine", "zero", "busy", "typo", "left"].map(|name| deployment(name, 2));
    let right = left.with(json!({"metadata": {"name": "right"}}));
    at_rest(&lab, &fine, &content_hpa(&fine)).await?;
    let clean = lab.hpa_guard("doctor").await?.ok()?;
    assert_eq!(
        clean.stdout,
        "The guard answered a dry run in namespace shop.\nChecked 1 HPA: 0 findings.\n"
    );

    lab.api
        .create_all(
            [&zero.with_spec(json!({"replicas": 0})), &busy, &typo, &left, &right]
                .map(Clone::clone),
        )
        .await?;
    lab.metrics.set("busy", Load::Cpu(150));
    for app in ["zero", "typo"] {
        lab.metrics.set(app, Load::Cpu(0));
    }
    let misspelt = content_hpa(&typo)
        .with_spec(json!({"scaleTargetRef": {"apiVersion": "extensions/v1beta1"}}));
    assert_has(
        lab.api.create(&misspelt).await?.warnings.concat(),
        &["cannot resolve this scaleTargetRef"],
    );
    let orphan = content_hpa(&deployment("gone", 1)).with_annotation("hpa-guard.io/mode", "strict");
    lab.api
        .create_all([
            content_hpa(&zero),
            hpa("busy", &busy, 1, 2),
            content_hpa(&left),
            content_hpa(&right),
            orphan,
        ])
        .await?;
    lab.api.reports(&hpa("busy", &busy, 1, 2), "TooManyReplicas").await?;
    lab.api.reports(&content_hpa(&left), "AmbiguousSelector").await?;
    lab.api.reports(&content_hpa(&right), "AmbiguousSelector").await?;

    let output = lab.hpa_guard("doctor -o json").await?;
    let findings = output.json()?;
    assert_eq!(output.status, Some(1));
    assert_eq!(
        column(&findings, "code"),
        [
            "missing-target",
            "overlapping-pods",
            "wrong-target",
            "at-maximum",
            "bad-annotation",
            "scaled-to-zero"
        ]
    );
    for fix in &column(&findings, "fix")[2..] {
        fixes::paste::run(&lab, fixes::paste::commands_in(fix)[0], "").await?;
    }
    let left_over = async || {
        Ok(column(&lab.hpa_guard("doctor -o json").await?.json()?, "code")
            == ["missing-target", "overlapping-pods"])
    };
    eventually("the fixes have worked", left_over).await?;

    lab.api
        .delete(&cluster_scoped(
            "apiregistration.k8s.io/v1",
            "APIService",
            "v1beta1.metrics.k8s.io",
        ))
        .await?;
    eventually("it misses the API", async || {
        Ok(lab.hpa_guard("doctor").await?.stdout.contains("no-metrics-api"))
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn five_thousand_hpas_take_a_request_a_page_and_a_missing_permission_is_named() -> Result<()>
{
    let lab = Lab::start(Options { controllers: "", audit_log: true, ..options() }).await?;
    let workloads = || (0..5_000).map(|number| deployment(&format!("app-{number}"), 2));
    lab.api
        .create_all(
            workloads().map(|workload| content_hpa(&workload)).chain(workloads().take(1_000)),
        )
        .await?;

    let output = lab.hpa_guard("doctor -A -o json --kubeconfig operator.kubeconfig").await?;
    assert_eq!(
        column(&output.json()?, "code").iter().filter(|code| **code == "missing-target").count(),
        4_000
    );
    assert_has(output.stderr, &["read 500 HPAs", "read 5000 HPAs", "read 1000 deployments"]);
    let requests = lab
        .control_plane
        .audit_log()?
        .iter()
        .filter(|entry| entry["user"]["username"] == OPERATOR_USER)
        .count();
    assert!((12..=32).contains(&requests), "{requests} requests");

    let refused = lab.hpa_guard("doctor --kubeconfig guest.kubeconfig").await?;
    assert_eq!(refused.status, Some(2));
    assert_has(refused.stderr, &["cannot list resource \"horizontalpodautoscalers\""]);
    let resources = ["horizontalpodautoscalers", "deployments"];
    let rules =
        json!([{"apiGroups": ["autoscaling", "apps"], "resources": resources, "verbs": ["list"]}]);
    let binding = json!({
        "roleRef": {"kind": "Role", "name": "some"},
        "subjects": [{"kind": "User", "name": "guest"}],
    });
    let rbac = |kind| named("rbac.authorization.k8s.io/v1", kind, "some");
    lab.api
        .create_all([rbac("Role").with(json!({"rules": rules})), rbac("RoleBinding").with(binding)])
        .await?;
    let guest = lab.control_plane.api("guest")?;
    eventually("the role holds", async || {
        guest.get("/apis/apps/v1/namespaces/shop/deployments?limit=1").await.map(|_| true)
    })
    .await?;

    let partial = lab.hpa_guard("doctor -o json --kubeconfig guest.kubeconfig").await?.json()?;
    let gaps: Vec<_> = items(&partial, "")
        .iter()
        .filter(|finding| finding["code"] == "not-checked")
        .map(|gap| text(gap, "/message"))
        .collect();
    assert_eq!(items(&partial, "").len() - gaps.len(), 4_000);
    assert_has(
        gaps.concat(),
        &["cannot list resource \"pods\"", "cannot create resource \"horizontalpodautoscalers\""],
    );
    let explained =
        lab.hpa_guard("explain deploy/app-1 --kubeconfig guest.kubeconfig").await?.ok()?;
    assert_has(
        explained.stdout,
        &["cannot get resource \"deployments/scale\"", "Not every input could be read"],
    );
    Ok(())
}
