//! What `doctor -f` makes of objects that are more than an HPA and its Deployment.

use anyhow::Result;
use lab::objects::{Edit, deployment, hpa, named, template, text, utilization, workload};
use serde_json::{Value, json};

use crate::support::{assert_has, column, offline};

fn check(objects: &Value) -> Result<Value> {
    let output = offline("doctor -f - -o json", objects.to_string())?;
    anyhow::ensure!(output.stderr.is_empty(), "{}", output.stderr);
    output.json()
}

fn web() -> Value {
    deployment("web", 1).with_spec(json!({"replicas": null}))
}

fn without_requests(workload: &Value) -> Value {
    workload.with_spec(json!({"template": {"spec": {"containers": [{"name": "app"}]}}}))
}

fn averaging(resource: &str, amount: &Value) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": amount});
    let metric = json!({"type": "Resource", "resource": {"name": resource, "target": target}});
    hpa("web", &web(), 1, 5).with_spec(json!({"metrics": [metric]}))
}

#[test]
fn a_scaled_object_is_checked_as_the_hpa_that_keda_makes_of_it() -> Result<()> {
    let scaled = |trigger: Value| {
        let spec =
            json!({"scaleTargetRef": {"name": "web"}, "minReplicaCount": 1, "triggers": [trigger]});
        named("keda.sh/v1alpha1", "ScaledObject", "web").with_spec(spec)
    };
    let cpu =
        scaled(json!({"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}}));
    let older = scaled(json!({"type": "cpu", "metadata": {"type": "Utilization", "value": "60"}}));
    let bytes =
        json!({"type": "memory", "metricType": "AverageValue", "metadata": {"value": "200"}});
    let queue = scaled(json!({"type": "redis", "metadata": {"listLength": "5"}}));
    let crossed = queue.with_spec(json!({"minReplicaCount": 6, "maxReplicaCount": 3}));
    let table: [(Value, &[&str]); 7] = [
        (
            json!([cpu, without_requests(&deployment("web", 1))]),
            &["missing-request", "replicas-in-manifest"],
        ),
        (json!([older, without_requests(&web())]), &["invalid-hpa", "missing-request"]),
        (json!([queue, without_requests(&web())]), &[]),
        (json!([scaled(bytes), web()]), &["suspect-target"]),
        (json!([crossed, web()]), &["invalid-hpa"]),
        (json!([queue, web(), hpa("old", &web(), 1, 5)]), &["duplicate-hpa"]),
        (json!([queue]), &["missing-target"]),
    ];
    for (objects, expected) in table {
        assert_eq!(column(&check(&objects)?, "code"), expected, "{objects}");
    }
    Ok(())
}

#[test]
fn variables_take_their_defaults_and_the_rest_is_checked_without_them() -> Result<()> {
    let ranged = |min: &str, max: &str| {
        hpa("web", &web(), 1, 5).with_spec(json!({"minReplicas": min, "maxReplicas": max}))
    };
    let container = json!({"name": "app", "resources": {"requests": {"cpu": "${CPU}"}}});
    let requesting = web().with_spec(json!({"template": {"spec": {"containers": [container]}}}));
    let counted = web().with_spec(json!({"replicas": "${{COUNT}}"}));
    let template = |objects: Value| {
        let parameters = json!([{"name": "LOW", "value": "7"}, {"name": "APP", "value": "web"}]);
        json!({"kind": "Template", "objects": objects, "parameters": parameters})
    };
    let by_parameter = counted.with(json!({"metadata": {"name": "${APP}"}}));
    let moded = ranged("${A:=1}", "${B:=2}").with_annotation("hpa-guard.io/mode", "${MODE}");
    let table: [(Value, &[&str]); 8] = [
        (json!([ranged("${LOW:=2}", "${HIGH:=5}"), web()]), &[]),
        (json!([ranged("${LOW:=6}", "${HIGH:-5}"), web()]), &["invalid-hpa"]),
        (json!([ranged("${LOW:=6}", "${HIGH}"), requesting]), &[]),
        (json!([ranged("{{ low }}", "#{HIGH}#"), without_requests(&web())]), &["missing-request"]),
        (json!([averaging("memory", &json!("$LIMIT")), web()]), &[]),
        (json!([moded, web()]), &[]),
        (template(json!([ranged("${{LOW}}", "${HIGH}"), by_parameter])), &["replicas-in-manifest"]),
        (template(json!([ranged("${{LOW}}", "${HIGH:=5}"), web()])), &["invalid-hpa"]),
    ];
    for (objects, expected) in table {
        assert_eq!(column(&check(&objects)?, "code"), expected, "{objects}");
    }
    let output =
        offline("doctor -f -", json!([ranged("${LOW}", "${HIGH:=5}"), counted]).to_string())?;
    assert_has(
        output.stdout,
        &["sets replicas: ${{COUNT}}", "Not checked: 2 values that are variables."],
    );
    Ok(())
}

#[test]
fn a_target_without_its_unit_is_suspect() -> Result<()> {
    for (resource, amount, words) in [
        ("memory", json!(200), Some("is 200 bytes")),
        ("memory", json!("200m"), Some("is 0.2 bytes")),
        ("cpu", json!(500), Some("500 cores")),
        ("memory", json!("200Mi"), None),
        ("memory", json!(209_715_200), None),
        ("cpu", json!(2), None),
    ] {
        let findings = check(&json!([averaging(resource, &amount), web()]))?;
        assert_eq!(column(&findings, "code"), ["suspect-target"][..words.iter().count()]);
        assert_has(text(&findings, "/0/message"), words.as_slice());
    }
    Ok(())
}

#[test]
fn another_workloads_pods_under_the_selector_are_named() -> Result<()> {
    let sharing =
        |kind, name| workload(kind, name, 1).with_spec(json!({"template": template("web")}));
    let job = json!({"jobTemplate": {"spec": {"template": template("web")}}});
    let test =
        named("v1", "Pod", "test").with(template("web")).with_annotation("helm.sh/hook", "test");
    for (other, expected) in [
        (without_requests(&sharing("StatefulSet", "db")), Some(("error", "StatefulSet db"))),
        (sharing("Deployment", "worker"), Some(("warning", "Deployment worker"))),
        (named("batch/v1", "CronJob", "mail").with_spec(job), Some(("warning", "CronJob mail"))),
        (sharing("Deployment", "worker").in_namespace("other"), None),
        (sharing("Deployment", "worker").with_spec(json!({"replicas": 0})), None),
        (deployment("worker", 1), None),
        (test, None),
    ] {
        let findings = check(&json!([hpa("web", &web(), 1, 5), web(), other]))?;
        assert_eq!(
            column(&findings, "code"),
            ["foreign-pods"][..expected.iter().count()],
            "{other}"
        );
        if let Some((severity, owner)) = expected {
            assert_eq!(findings[0]["severity"], severity);
            assert_has(text(&findings, "/0/message"), &[owner]);
        }
    }
    Ok(())
}

#[test]
fn a_file_that_would_take_much_memory_is_read_cheaply_or_refused() -> Result<()> {
    let list = |kind: &str, items: usize| {
        let items = vec!["{}"; items].join(",");
        format!(
            r#"{{"apiVersion": "{}", "kind": "{kind}", "items": [{items}]}}"#,
            "a".repeat(100_000)
        )
    };
    let maps = vec![json!({"a": 1}); 110_000];
    let wide = json!([hpa("web", &web(), 1, 5).with(json!({"status": maps})), web()]);
    for (input, words) in [
        (list("List", 30_000), "holds no Kubernetes object"),
        (list("ServiceList", 100_001), "more than 100000 objects"),
        (wide.to_string(), "more than 200000 values"),
        (format!("{}{}", "[".repeat(200), "]".repeat(200)), "depth"),
    ] {
        let output = offline("doctor -f -", input)?;
        assert_eq!(output.status, Some(2));
        assert_has(output.stderr.to_lowercase(), &[&words.to_lowercase()]);
    }
    Ok(())
}

#[test]
fn a_scaled_object_that_keda_refuses_is_invalid() -> Result<()> {
    let queue = json!({"type": "redis", "name": "a", "metadata": {"listLength": "5"}});
    let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": [queue]});
    let valid = named("keda.sh/v1alpha1", "ScaledObject", "web").with_spec(spec);
    let counts =
        |idle: Value, min: Value| json!({"idleReplicaCount": idle, "minReplicaCount": min});
    for (change, words) in [
        (json!({"triggers": []}), Some("triggers needs at least one")),
        (json!({"triggers": null}), Some("triggers needs at least one")),
        (json!({"triggers": [queue, queue]}), Some("triggers.1.name is that of an earlier")),
        (
            json!({"triggers": [queue.with(json!({"type": "cron", "useCachedMetrics": true}))]}),
            Some("type cron"),
        ),
        (counts(json!(2), json!(2)), Some("must be below the minimum of 2")),
        (counts(json!(0), json!(null)), Some("needs a minReplicaCount above it")),
        (counts(json!(0), json!(0)), None),
        (counts(json!(0), json!(1)), None),
        (counts(json!(1), json!("${MIN}")), None),
        (json!({"minReplicaCount": 101}), Some("above the default maximum of 100")),
        (json!({"minReplicaCount": 100}), None),
        (json!({"minReplicaCount": 101, "maxReplicaCount": "${MAX}"}), None),
        (json!({"minReplicaCount": 1, "maxReplicaCount": 0}), Some("must be at least 1")),
    ] {
        let findings = check(&json!([valid.with_spec(change.clone()), web()]))?;
        assert_eq!(column(&findings, "code"), ["invalid-hpa"][..words.iter().count()], "{change}");
        assert_has(text(&findings, "/0/message"), words.as_slice());
    }
    Ok(())
}

#[test]
fn one_mistake_is_one_finding_and_hides_no_other() -> Result<()> {
    let (valid, counted) = (hpa("web", &web(), 2, 5), deployment("web", 1));
    let cpu = &valid["spec"]["metrics"][0];
    let metric = |metric: Value| valid.with_spec(json!({"metrics": [metric]}));
    let older = json!({"name": "cpu", "targetAverageUtilization": 50});
    let aimed = |target: Value| valid.with_spec(json!({"scaleTargetRef": target}));
    let both = json!({"apiVersion": "autoscaling/v1", "spec": {"behavior": {}}});
    for (faulty, code) in [
        (valid.with_spec(json!({"maxReplicas": 0})), "invalid-hpa"),
        (valid.with_spec(json!({"maxReplicas": null})), "invalid-hpa"),
        (valid.with_spec(json!({"maxReplicas": null, "maxReplica": 5})), "invalid-hpa"),
        (valid.with_spec(json!({"behavior": {"scaleUp": {"selectPolicy": "max"}}})), "invalid-hpa"),
        (valid.with(both), "invalid-hpa"),
        (metric(cpu.with(json!({"type": "Pods"}))), "invalid-hpa"),
        (metric(cpu.with(json!({"type": "resource"}))), "invalid-hpa"),
        (metric(json!({"type": "Resource", "resource": older})), "invalid-hpa"),
        (aimed(json!({"apiVersion": "v1"})), "wrong-target"),
        (aimed(json!({"kind": "Deployments"})), "wrong-target"),
    ] {
        let findings = check(&json!([faulty, counted]))?;
        assert_eq!(column(&findings, "code"), [code, "replicas-in-manifest"], "{findings}");
    }
    let findings = check(&json!([aimed(json!({"kind": ""})), web()]))?;
    assert_eq!(column(&findings, "code"), ["invalid-hpa"]);
    Ok(())
}

#[test]
fn a_misspelt_workload_is_named_and_its_hpa_is_not_blamed() -> Result<()> {
    let scaler = hpa("web", &web(), 1, 5);
    for (api_version, kind) in [
        ("apps/v1", "DEPLOYMENT"),
        ("apps/v1", "deployment"),
        ("apps/v1", "Deployment."),
        ("apps/v1", "Deploymnet"),
        ("apps/v1", "\u{ff24}eployment"),
        ("app/v1", "Deployment"),
        ("v1", "Deployment"),
    ] {
        let misspelt = web().with(json!({"apiVersion": api_version, "kind": kind}));
        let output = offline("doctor -f - -o json", format!("{scaler}\n---\n{misspelt}"))?;
        assert_eq!(output.json()?, json!([]), "{api_version} {kind}");
        let cause = format!("Kubernetes has no kind {kind} in apiVersion \"{api_version}\"");
        assert_has(output.stderr, &["standard input:3", &cause, "HPA web"]);
    }
    for (api_version, kind, code) in [
        ("apps/v1", "DaemonSet", "missing-target"),
        ("v1", "Service", "missing-target"),
        ("apps.example/v1", "Deployment", "wrong-target"),
    ] {
        let namesake = web().with(json!({"apiVersion": api_version, "kind": kind}));
        assert_eq!(column(&check(&json!([scaler, namesake]))?, "code"), [code]);
    }
    Ok(())
}

#[test]
fn a_rollout_has_the_pods_of_its_workload_ref() -> Result<()> {
    let lender = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let rollout =
        named("argoproj.io/v1alpha1", "Rollout", "web").with_spec(json!({"workloadRef": lender}));
    let scaler = hpa("web", &rollout, 1, 5);
    let parked = deployment("web", 0);
    assert_eq!(check(&json!([scaler, rollout, parked]))?, json!([]));

    let input = format!("{scaler}\n---\n{rollout}\n---\n{}", without_requests(&parked));
    let findings = offline("doctor -f - -o json", input)?.json()?;
    assert_eq!(column(&findings, "code"), ["missing-request"]);
    assert_eq!(findings[0]["source"], "standard input:5");
    Ok(())
}

#[test]
fn a_custom_kind_has_its_count_where_its_definition_says() -> Result<()> {
    let definition = |subresources: Value| {
        let versions = json!([{"name": "v1", "subresources": subresources}]);
        let spec = json!({"group": "db.example", "names": {"kind": "Store"}, "versions": versions});
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "stores").with_spec(spec)
    };
    let scalable = definition(json!({"scale": {"specReplicasPath": ".spec.shards"}}));
    let store = named("db.example/v1", "Store", "web");
    for (definition, spec, expected) in [
        (&scalable, json!({"shards": 3}), &["replicas-in-manifest"][..]),
        (&scalable, json!({"shards": "${SHARDS}"}), &["replicas-in-manifest"]),
        (&scalable, json!({"replicas": 2}), &[]),
        (&definition(json!({"status": {}})), json!({"replicas": 2}), &["wrong-target"]),
    ] {
        let findings =
            check(&json!([definition, store.with_spec(spec), hpa("web", &store, 1, 5)]))?;
        assert_eq!(column(&findings, "code"), expected, "{findings}");
    }
    Ok(())
}

#[test]
fn a_target_is_suspect_only_if_the_limits_keep_the_hpa_from_acting_on_it() -> Result<()> {
    let limited = |limit: &str| {
        let resources = json!({"requests": {"cpu": "500m"}, "limits": {"cpu": limit}});
        json!({"name": "app", "resources": resources})
    };
    let unlimited = json!({"name": "proxy", "resources": {"requests": {"cpu": "1m"}}});
    let at = |percent| {
        hpa("web", &web(), 2, 10).with_spec(json!({"metrics": [utilization("cpu", percent)]}))
    };
    let exact = json!({"behavior": {"scaleUp": {"tolerance": 0}}});
    for (containers, autoscaler, words) in [
        (json!([limited("1")]), at(400), Some("200% of the request, so the target of 400% is")),
        (json!([limited("500m")]), at(95), Some("tolerance of 10%")),
        (json!([limited("1")]), averaging("cpu", &json!(2)), Some("lower the target to 800m")),
        (json!([limited("500m")]), at(95).with_spec(exact), None),
        (json!([limited("500m")]), at(90), None),
        (json!([limited("1"), unlimited]), at(400), None),
        (json!([limited("${LIMIT}")]), at(400), None),
    ] {
        let workload = web().with_spec(json!({"template": {"spec": {"containers": containers}}}));
        let found = check(&json!([workload, autoscaler]))?;
        assert_eq!(column(&found, "code"), words.map(|_| "suspect-target").as_slice(), "{found}");
        assert_has(found.to_string(), words.as_slice());
    }
    Ok(())
}

#[test]
fn a_missing_targets_one_likeness_is_named_and_its_fix_finds_it() -> Result<()> {
    let uncounted = |kind, name| workload(kind, name, 1).with_spec(json!({"replicas": null}));
    let lost = hpa("scaler", &deployment("store", 1), 2, 10);
    for (kind, name) in [("StatefulSet", "store"), ("Deployment", "shop-store")] {
        let meant = uncounted(kind, name);
        let found = check(&json!([meant, web(), lost]))?;
        assert_has(text(&found, "/0/message"), &[&format!("but there is {kind} {name},")]);
        let fix = text(&found, "/0/fix").trim_start_matches("spec: ").split("  # ").next();
        let mended = lost.with_spec(serde_json::from_str(fix.unwrap_or_default())?);
        assert_eq!(check(&json!([meant, web(), mended]))?, json!([]));
    }
    let [one, other] = ["store-a", "store-b"].map(|name| uncounted("Deployment", name));
    for objects in [json!([one, other, lost]), json!([one, hpa("a", &one, 1, 2), lost])] {
        let found = check(&objects)?;
        assert_eq!(column(&found, "code"), ["missing-target"]);
        assert!(!text(&found, "/0/message").contains("there is"), "{found}");
    }
    Ok(())
}
