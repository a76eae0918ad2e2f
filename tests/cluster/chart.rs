use std::collections::BTreeSet;

use anyhow::Result;
use lab::objects::{Edit, deployment, items, named, template, text};
use lab::{CHART, Helm, Lab, Output, Processes, RELEASED_CHART, Tools, eventually};
use serde_json::{Value, json};

use crate::support::{ROOT, assert_has, at_rest, content_hpa, options};

async fn helm_offline(helm: Helm, arguments: &str) -> Result<Output> {
    let processes = Processes::new()?;
    Output::of(processes.command(Tools::find()?.helm(helm)), arguments).await
}

async fn render(helm: Helm, flags: &str) -> Result<Output> {
    helm_offline(helm, &format!("template hpa-guard '{CHART}' -n hpa-guard {flags}")).await
}

/// The objects that a chart gives with these flags.
pub async fn rendered(chart: &str, flags: &str) -> Result<Vec<Value>> {
    let template = format!("template hpa-guard '{chart}' -n hpa-guard {flags}");
    Ok(serde_saphyr::from_multiple(&helm_offline(Helm::V4, &template).await?.ok()?.stdout)?)
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

#[tokio::test]
async fn it_lints_and_renders_the_same_twice_and_with_either_helm_and_has_no_hooks() -> Result<()> {
    let mut renderings = Vec::new();
    for helm in [Helm::V3, Helm::V4, Helm::V4] {
        helm_offline(helm, &format!("lint --strict '{CHART}'")).await?.ok()?;
        let rendered = render(helm, "").await?.ok()?.stdout;
        assert!(!rendered.contains("helm.sh/hook"));
        renderings.push(serde_saphyr::from_multiple::<Value>(&rendered)?);
    }
    assert!(
        renderings[0].len() > 5 && renderings.iter().all(|rendering| *rendering == renderings[0])
    );
    Ok(())
}

#[tokio::test]
async fn what_cannot_work_is_refused_by_name() -> Result<()> {
    for (flags, named) in [
        ("--kube-version 1.29.9", "kubeVersion"),
        ("--set mode=strict", "mode"),
        ("--set replicas=3", "replicas"),
        ("--set audit.retention=30", "retention"),
        ("--set hostNetwork=true", "the kubelet's"),
        ("--set tls.mode=secret,tls.secretName=mine", "tls.caBundle"),
        ("--set namespaces={kube-system}", "never guarded"),
    ] {
        assert_has(render(Helm::V4, flags).await?.failure()?, &[named]);
    }
    render(Helm::V4, "--kube-version 1.30.3-eks-a737599").await?.ok()?;
    assert_has(render(Helm::V4, "--set mode=false").await?.ok()?.stdout, &["--mode=off"]);
    Ok(())
}

/// Each verb that a role allows on a resource, and each binding.
async fn rights(chart: &str, flags: &str) -> Result<BTreeSet<String>> {
    let mut rights = BTreeSet::new();
    for object in rendered(chart, flags).await? {
        let place = ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| text(&object, at));
        let place = place.join("/");
        for rule in items(&object, "/rules") {
            let target = rule.with(json!({"verbs": null}));
            let verbs = items(rule, "/verbs").iter().filter_map(Value::as_str);
            rights.extend(verbs.map(|verb| format!("{place} {verb} {target}")));
        }
        if object["roleRef"].is_object() {
            rights.insert(format!("{place} {} {}", object["roleRef"], object["subjects"]));
        }
    }
    Ok(rights)
}

/// Every install has gained the right to read and write that one ConfigMap.
fn without_uptime(mut rights: BTreeSet<String>) -> BTreeSet<String> {
    let is_uptimes = |right: &String| right.contains(r#"-uptime"],"resources":["configmaps"]"#);
    let gained: Vec<_> = rights.extract_if(.., is_uptimes).collect();
    let verbs: Vec<_> = gained.iter().filter_map(|right| right.split(' ').nth(1)).collect();
    assert_eq!(verbs, ["get", "update"], "{rights:?}");
    rights
}

#[tokio::test]
async fn with_follow_ups_off_it_grants_exactly_the_released_rights() -> Result<()> {
    let owner = r#"[{"group": "a.io", "resource": "bs", "kind": "B", "replicasPath": ".spec.n"}]"#;
    let off = format!("--set followUp.enabled=false --set-json 'followUp.owners={owner}'");
    for flags in [
        "",
        "--set namespaces={shop,search}",
        "--set namespaces={shop},audit.events=false",
        &format!("-f '{ROOT}/tests/fixtures/released/values.yaml'"),
    ] {
        let released = rights(RELEASED_CHART, flags).await?;
        assert!(released.len() > 8, "{released:?}");
        let today = rights(CHART, &format!("{flags} {off}")).await?;
        assert_eq!(without_uptime(today), released, "{flags}");
    }
    Ok(())
}

#[tokio::test]
async fn follow_ups_add_only_the_rights_that_the_manual_lists() -> Result<()> {
    let added = &without_uptime(rights(CHART, "").await?) - &rights(RELEASED_CHART, "").await?;
    let mut listed = BTreeSet::new();
    for (verbs, group, resources) in [
        ("get patch", "apps", "deployments statefulsets"),
        ("get patch", "", "replicationcontrollers"),
        ("get patch", "argoproj.io", "rollouts"),
        ("get patch", "apps.openshift.io", "deploymentconfigs"),
        ("patch", "argoproj.io", "rollouts/scale"),
        ("patch", "apps.openshift.io", "deploymentconfigs/scale"),
        ("patch", "apps", "deployments/scale statefulsets/scale"),
        ("patch", "", "replicationcontrollers/scale"),
        ("list watch", "keda.sh", "scaledobjects"),
        ("list watch", "", "namespaces"),
    ] {
        for resource in resources.split(' ') {
            let target = json!({"apiGroups": [group], "resources": [resource]});
            let right = |verb| format!("ClusterRole//hpa-guard {verb} {target}");
            listed.extend(verbs.split(' ').map(right));
        }
    }
    assert_eq!(added, listed);
    Ok(())
}

#[tokio::test]
async fn the_policy_covers_each_right_to_patch_and_no_other() -> Result<()> {
    let third = format!("-f '{ROOT}/tests/fixtures/released-d720557/values.yaml'");
    for flags in [
        "",
        &third,
        &format!("{third} --set namespaces={{shop}},tls.mode=cert-manager"),
        &format!("{third} --set followUp.enabled=false"),
    ] {
        let objects = rendered(CHART, flags).await?;
        let targets = |rules: Vec<&Value>| -> BTreeSet<_> {
            let of_rule = |rule: &Value| {
                let rest = format!("{} {}", rule["apiGroups"], rule["resourceNames"]);
                items(rule, "/resources").iter().map(|it| format!("{it} {rest}")).collect()
            };
            rules.into_iter().flat_map::<Vec<_>, _>(of_rule).collect()
        };
        let rights = objects.iter().flat_map(|object| items(object, "/rules"));
        let to_patch = rights.filter(|rule| items(rule, "/verbs").contains(&json!("patch")));
        let policy = of_kind(&objects, "ValidatingAdmissionPolicy");
        let confined =
            targets(items(policy, "/spec/matchConstraints/resourceRules").iter().collect());
        assert!(confined.len() >= 2);
        assert_eq!(targets(to_patch.collect()), confined, "{flags}");
    }
    Ok(())
}

#[tokio::test]
async fn the_package_installs_upgrades_and_uninstalls_and_leaves_only_the_records() -> Result<()> {
    let lab = Lab::start(options()).await?;
    lab.helm(Helm::V4, &format!("package '{CHART}'")).await?.ok()?;
    let package = concat!("./hpa-guard-", env!("CARGO_PKG_VERSION"), ".tgz");
    let web = deployment("web", 3);
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    let kinds = lab
        .kubectl("api-resources --verbs=list,delete -o name")
        .await?
        .ok()?
        .stdout
        .trim()
        .replace('\n', ",");

    for (helm, total) in [(Helm::V3, 1), (Helm::V4, 2)] {
        let guard = lab.install_with(helm, package, "--set shutdownDelay=1s").await?;
        let bundle = guard.ca_bundle().await?;
        lab.install_with(helm, package, "--set shutdownDelay=2s").await?;
        assert_eq!(
            (lab.api.ask(&web, "", 2).await?.ok()?.count(), guard.ca_bundle().await?),
            (3, bundle)
        );
        let ledger = named("hpa-guard.io/v1", "ReplicaAudit", "deployment-web");
        eventually("it is recorded", async || Ok(lab.api.read(&ledger).await?["total"] == total))
            .await?;

        lab.helm(helm, "uninstall hpa-guard -n hpa-guard").await?.ok()?;
        eventually("the guard has stopped", async || {
            Ok(guard.all_replicas().iter().all(|replica| replica.pid().is_err()))
        })
        .await?;
        let names = lab.kubectl(&format!("get {kinds} -A -o name")).await?.ok()?.stdout;
        let left: Vec<_> = names
            .lines()
            .filter(|name| name.contains("hpa-guard") && !name.starts_with("event"))
            .collect();
        // The API server registers the CRD's group by itself.
        let expected = [
            "namespace/hpa-guard",
            "customresourcedefinition.apiextensions.k8s.io/replicaaudits.hpa-guard.io",
            "apiservice.apiregistration.k8s.io/v1.hpa-guard.io",
        ];
        assert_eq!(
            (&left[..], &lab.api.read(&ledger).await?["total"]),
            (&expected[..], &json!(total))
        );
    }
    Ok(())
}

#[tokio::test]
async fn install_yaml_gives_a_guard_that_holds_a_write_and_can_be_applied_again() -> Result<()> {
    let lab = Lab::start(options()).await?;
    let mut script =
        lab.processes().command(format!("{ROOT}/scripts/install-manifest.sh").as_ref());
    script.env("HELM", lab.tools.helm(Helm::V4));
    let manifest =
        Output::of(script, "example.com/hpa-guard --set statusPort=28080").await?.ok()?.stdout;
    assert!(manifest.contains("example.com/hpa-guard:") && !manifest.contains("managed-by: Helm"));
    let (file, web) = (lab.file("install.yaml", manifest)?, deployment("web", 3));

    lab.kubectl(&format!("apply -f {file}")).await?.ok()?;
    lab.guard().wait_for_rollout().await?;
    lab.guard().wait_for_answer().await?;
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    assert_eq!(lab.api.ask(&web, "", 2).await?.ok()?.count(), 3);

    let patched = lab.api.read(&lab.guard().webhooks()).await?;
    lab.kubectl(&format!("apply -f {file}")).await?.ok()?;
    assert_eq!(lab.api.read(&lab.guard().webhooks()).await?["webhooks"], patched["webhooks"]);
    Ok(())
}

#[tokio::test]
async fn the_pod_is_restricted_its_rights_are_narrow_and_platform_values_are_valid() -> Result<()> {
    let lab = crate::support::guarded("").await?;
    // The guard's pods run in this namespace, so they passed what this one fails.
    let ordinary =
        named("v1", "Pod", "ordinary").in_namespace("hpa-guard").with(template("ordinary"));
    assert_has(
        lab.api.create(&ordinary).await.unwrap_err().to_string(),
        &["violates PodSecurity", "restricted"],
    );
    for right in [
        "update deploy",
        "update deploy --subresource scale",
        "patch hpa",
        "list secrets -n hpa-guard",
        "patch mutatingwebhookconfiguration/other",
    ] {
        assert_eq!(
            lab.kubectl(&format!(
                "auth can-i {right} --as system:serviceaccount:hpa-guard:hpa-guard"
            ))
            .await?
            .stdout,
            "no\n",
            "{right}"
        );
    }

    for (group, kind) in [
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
        ("cert-manager.io", "Certificate"),
        ("cert-manager.io", "Issuer"),
    ] {
        lab.define(&format!("{group}/v1"), kind, json!({})).await?;
    }
    let on = json!({"enabled": true});
    let values = json!({
        "fullnameOverride": "second", "hostNetwork": true, "port": 9443, "disableAksEnforcer": true,
        "priorityClassName": "high", "tls": {"mode": "cert-manager"},
        "imagePullSecrets": [{"name": "registry"}], "tolerations": [{"operator": "Exists"}],
        "image": {"digest": "sha256:00"},
        "commonLabels": {"team": "platform"}, "commonAnnotations": {"owner": "a: b"},
        "podAnnotations": {"mesh": "off"},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}]},
        "serviceMonitor": on, "alerts": on, "dashboard": on,
    });
    let rendered =
        render(Helm::V4, &format!("-f {}", lab.file("values.json", values.to_string())?))
            .await?
            .ok()?
            .stdout;
    let apply = format!(
        "apply --server-side --force-conflicts --dry-run=server -n hpa-guard -o json -f {}",
        lab.file("all.yaml", rendered)?
    );
    let accepted = lab.kubectl(&apply).await?.ok()?.json()?;
    let of_kind = |kind| of_kind(items(&accepted, "/items"), kind);
    assert!(
        items(&accepted, "/items")
            .iter()
            .all(|object| text(object, "/metadata/labels/team") == "platform")
    );
    let pod = &of_kind("Deployment")["spec"]["template"]["spec"];
    assert_eq!(
        *pod,
        pod.with(json!({
            "hostNetwork": true,
            "priorityClassName": "high",
            "imagePullSecrets": values["imagePullSecrets"],
            "securityContext": {"runAsUser": null},
        }))
    );
    let annotations = &of_kind("MutatingWebhookConfiguration")["metadata"]["annotations"];
    assert_eq!(annotations["admissions.enforcer/disabled"], "true");
    assert_eq!(of_kind("NetworkPolicy")["spec"]["ingress"][0]["ports"][0]["port"], 9443);
    Ok(())
}
