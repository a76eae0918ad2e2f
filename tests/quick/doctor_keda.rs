//! A ScaledObject that KEDA would refuse is `invalid-hpa`.

use anyhow::Result;
use lab::objects::{Edit, deployment, hpa, named, text};
use serde_json::{Value, json};

use crate::support::{assert_has, column, offline};

fn web() -> Value {
    deployment("web", 1).with_spec(json!({"replicas": null}))
}

fn queue() -> Value {
    json!({"type": "redis", "name": "jobs", "metadata": {"listLength": "5"}})
}

fn cpu() -> Value {
    json!({"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}})
}

fn scaled(name: &str, change: Value) -> Value {
    let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": [queue()]});
    named("keda.sh/v1alpha1", "ScaledObject", name).with_spec(spec).with_spec(change)
}

fn check(objects: &[Value]) -> Result<Value> {
    let output = offline("doctor -f - -o json", json!([objects, &[web()]]).to_string())?;
    anyhow::ensure!(output.stderr.is_empty(), "{}", output.stderr);
    output.json()
}

/// With no words, it must be accepted.
fn assert_refused(objects: &[Value], words: &str) -> Result<()> {
    let findings = check(objects)?;
    let expected = &["invalid-hpa"][..usize::from(!words.is_empty())];
    assert_eq!(column(&findings, "code"), expected, "{objects:?}\n{findings}");
    assert_has(text(&findings, "/0/message"), &[words]);
    Ok(())
}

fn configured(hpa: &Value) -> Value {
    json!({"advanced": {"horizontalPodAutoscalerConfig": hpa}})
}

fn queue_with(change: Value) -> Value {
    json!({"triggers": [queue().with(change)]})
}

fn cpu_with(change: Value) -> Value {
    json!({"minReplicaCount": 1, "triggers": [cpu().with(change)]})
}

#[test]
fn a_wrong_type_a_missing_field_or_a_figure_out_of_range_is_refused() -> Result<()> {
    let down = |rules: Value| configured(&json!({"behavior": {"scaleDown": rules}}));
    for (change, words) in [
        (json!({"pollingInterval": 0}), "spec.pollingInterval is 0, and must be at least 1"),
        (json!({"cooldownPeriod": -1}), "spec.cooldownPeriod is -1"),
        (json!({"cooldownPeriod": "5m"}), "expected a whole number"),
        (json!({"minReplicaCount": "2"}), "spec.minReplicaCount cannot be read"),
        (json!({"scaleTargetRef": {"name": ""}}), "spec.scaleTargetRef.name is required"),
        (json!({"fallback": {"replicas": 2}}), "spec.fallback.failureThreshold is required"),
        (queue_with(json!({"metadata": null})), "spec.triggers.0.metadata is required"),
        (queue_with(json!({"type": ""})), "spec.triggers.0.type is required"),
        (queue_with(json!({"metadata": {"listLength": 5}})), "metadata.listLength cannot be read"),
        (queue_with(json!({"authenticationRef": {"name": "a", "kind": "Secret"}})), "`Secret`"),
        (down(json!({"stabilizationWindowSeconds": 3601})), "must be at most 3600"),
        (down(json!({"policies": [{"type": "Pods", "value": 1}]})), "periodSeconds is required"),
        (down(json!({"policies": [{"type": "Pods", "value": 1, "periodSeconds": 9}]})), ""),
        (down(json!({"policies": []})), "needs at least one policy"),
        (down(json!({"tolerance": "0.05", "selectPolicy": "${A}"})), ""),
        (json!({"pollingInterval": "${A}", "fallback": "${B}"}), ""),
        (
            queue_with(json!({"useCachedMetrics": "${A:=true}", "metadata": {"replicas": "${B}"}})),
            "",
        ),
    ] {
        assert_refused(&[scaled("web", change)], words)?;
    }
    Ok(())
}

#[test]
fn an_autoscaler_whose_kind_or_group_is_mistyped_is_not_passed_over() -> Result<()> {
    for (object, change) in [
        (scaled("web", json!({})), json!({"kind": "scaledobject"})),
        (scaled("web", json!({})), json!({"kind": "ScaleObject"})),
        (scaled("web", json!({})), json!({"apiVersion": "keda.k8s.io/v1alpha1"})),
        (hpa("web", &web(), 1, 5), json!({"kind": "HorizontalPodAutoScaler"})),
    ] {
        assert_refused(&[object.with(change)], "no autoscaler has kind")?;
    }
    let other = json!({"apiVersion": "http.keda.sh/v1alpha1", "kind": "HTTPScaledObject"});
    assert_refused(&[scaled("web", json!({})).with(other)], "")
}

#[test]
fn the_rules_of_kedas_webhook_and_scalers_hold() -> Result<()> {
    let fallback = json!({"failureThreshold": 3, "replicas": 2});
    let modifiers = |formula: &str, target: &str| {
        let modifiers = json!({"formula": formula, "target": target});
        json!({"advanced": {"scalingModifiers": modifiers}})
    };
    for (change, words) in [
        (json!({"triggers": [cpu()]}), "minReplicaCount must be at least 1 with only cpu"),
        (json!({"triggers": [cpu()], "minReplicaCount": 0}), "with only cpu or memory"),
        (json!({"triggers": [cpu()], "minReplicaCount": "${MIN}"}), ""),
        (json!({"triggers": [cpu(), queue()]}), ""),
        (cpu_with(json!({})), ""),
        (cpu_with(json!({"metricType": null})), "must be Utilization or AverageValue"),
        (cpu_with(json!({"metricType": "Value"})), "must be Utilization or AverageValue"),
        (cpu_with(json!({"metadata": {"value": "60%"}})), "must be a whole number"),
        (cpu_with(json!({"metadata": {"type": "Utilization"}})), "removed in KEDA 2.18"),
        (queue_with(json!({"metricType": "Utilization"})), "must be AverageValue or Value"),
        (cpu_with(json!({})).with(json!({"fallback": fallback})), "fallback needs a trigger"),
        (json!({"fallback": fallback}), ""),
        (json!({"fallback": fallback.with(json!({"behavior": "scalingModifiers"}))}), "formula is"),
        (modifiers("", "2"), "scalingModifiers.formula is required"),
        (modifiers("jobs", ""), "scalingModifiers.target must be a number above 0"),
        (modifiers("jobs", "0"), "scalingModifiers.target must be a number above 0"),
        (modifiers("(jobs + mail) / 2", "2"), "uses mail, which names no trigger"),
        (modifiers("jobs > 1e3 or true ? max (jobs, 1.5) : (jobs ?? 0)", "2"), ""),
        (modifiers("let a = jobs; a * 2", "2"), ""),
    ] {
        assert_refused(&[scaled("web", change)], words)?;
    }
    Ok(())
}

#[test]
fn the_name_of_its_hpa_must_be_short_its_own_and_that_of_one_it_adopts() -> Result<()> {
    let naming = |name: &str| configured(&json!({"name": name}));
    for (length, change, words) in [
        (54, json!({}), ""),
        (55, json!({}), "metadata.name gives the HPA a name longer than 63"),
        (63, naming("short"), ""),
        (64, naming("short"), "metadata.name is longer than 63"),
        (3, naming(&"a".repeat(64)), "horizontalPodAutoscalerConfig.name gives the HPA"),
    ] {
        assert_refused(&[scaled(&"a".repeat(length), change)], words)?;
    }

    let api = deployment("api", 1).with_spec(json!({"replicas": null}));
    for (name, words) in [("keda-hpa-web", "as is that of ScaledObject web"), ("other", "")] {
        let second = scaled("api", naming(name).with(json!({"scaleTargetRef": {"name": "api"}})));
        assert_refused(&[scaled("web", json!({})), second, api.clone()], words)?;
    }
    for (name, words) in [("", "so it cannot adopt HPA old"), ("old", "")] {
        let adopting = scaled("web", naming(name))
            .with_annotation("scaledobject.keda.sh/transfer-hpa-ownership", "true");
        assert_refused(&[adopting, hpa("old", &web(), 1, 5)], words)?;
    }
    Ok(())
}

#[test]
fn an_unknown_field_is_a_warning_and_a_triggers_own_settings_are_only_counted() -> Result<()> {
    for (change, field) in [
        (json!({"maxReplicas": 5}), "spec.maxReplicas"),
        (json!({"advanced": {"behavior": {"scaleUp": {}}}}), "spec.advanced.behavior"),
        (
            configured(&json!({"behavior": {"scaleUp": {"window": 1}}})),
            "spec.advanced.horizontalPodAutoscalerConfig.behavior.scaleUp.window",
        ),
        (queue_with(json!({"authRef": {"name": "a"}})), "spec.triggers.0.authRef"),
    ] {
        let mut object = scaled("web", change);
        let findings = check(std::slice::from_ref(&object))?;
        assert_eq!(column(&findings, "code"), ["unknown-field"]);
        assert_eq!(column(&findings, "severity"), ["warning"]);
        assert_has(text(&findings, "/0/fix"), &[&format!("remove {field},")]);
        *object.pointer_mut(&format!("/{}", field.replace('.', "/"))).unwrap() = Value::Null;
        assert_refused(&[object], "")?;
    }
    let odd = scaled("web", queue_with(json!({"metadata": {"invented": "a"}})));
    let output = offline("doctor -f -", json!([odd, web()]).to_string())?;
    assert_has(output.stdout, &["0 findings. Not checked: 1 trigger's own settings."]);
    Ok(())
}
