use std::sync::Arc;

use serde_json::{Value, json};

use super::fixtures::*;
use super::operators::OwnerResource;
use super::*;
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::vertical::VerticalAutoscaler;
use crate::cli::objects::workload::Workload;
use crate::cli::writers::repeats::Repeat;
use crate::model::{Action, Ledger, Record, Via};

fn findings(replicas: i32, hpas: Vec<Hpa>, pods: &[Pod]) -> Vec<Finding> {
    check(&inventory(replicas, hpas, pods), now())
}

fn codes(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(|finding| finding.code.to_string()).collect()
}

fn reporting(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let condition = json!({"type": kind, "status": status, "reason": reason, "message": message});
    json!({"status": {"conditions": [condition]}})
}

fn wanting_more(change: &Value) -> Value {
    merged(reporting("ScalingLimited", "True", "TooManyReplicas", ""), change)
}

fn frozen(count: &str, until: Option<&str>) -> Value {
    json!({"hpa-guard.io/frozen-replicas": count, "hpa-guard.io/frozen-until": until})
}

fn annotated(annotations: &Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn by_kedas_label() -> Value {
    json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}}})
}

#[test]
fn each_state_of_an_hpa_has_its_codes() {
    let denied = "admission webhook \"scale.hpa-guard.io\" denied the request";
    let expired = annotated(&frozen("6", Some(LONG_AGO)));
    let table: [(i32, Value, &[&str]); 15] = [
        (3, json!({}), &[]),
        (0, json!({}), &["scaled-to-zero"]),
        (0, by_kedas_label(), &[]),
        (6, json!({}), &["at-maximum"]),
        (6, json!({"spec": {"minReplicas": 6}}), &[]),
        (6, annotated(&frozen("6", None)), &["frozen"]),
        (6, wanting_more(&expired), &["freeze-expired", "at-maximum"]),
        (0, expired.clone(), &["freeze-expired", "scaled-to-zero"]),
        (0, annotated(&frozen("0", Some(LONG_AGO))), &["freeze-expired"]),
        (3, annotated(&frozen("0", None)), &["freeze-not-held"]),
        (3, annotated(&json!({"hpa-guard.io/floor-replicas": "4"})), &["freeze-not-held"]),
        (3, reporting("AbleToScale", "False", "FailedGetScale", "forbidden"), &["cannot-scale"]),
        (3, reporting("AbleToScale", "False", "FailedUpdateScale", denied), &[]),
        (3, reporting("ScalingActive", "False", "FailedGetPodsMetric", ""), &["failing-metrics"]),
        (3, annotated(&json!({"hpa-guard.io/mode": "strict"})), &["bad-annotation"]),
    ];
    for (replicas, change, expected) in table {
        assert_eq!(codes(&findings(replicas, vec![hpa(&change)], &[])), expected, "{change}");
    }
}

#[test]
fn the_oldest_hpas_freeze_counts_whatever_the_order_of_the_list() {
    let named = |name: &str, created: &str, count| {
        let annotations = frozen(count, None);
        let metadata =
            json!({"name": name, "creationTimestamp": created, "annotations": annotations});
        hpa(&json!({"metadata": metadata}))
    };
    let hpas = vec![named("a", "2025-01-01T00:00:00Z", "2"), named("b", LONG_AGO, "4")];
    let found = findings(4, hpas, &[]);
    assert_eq!(codes(&found), ["duplicate-hpa", "frozen"]);
    assert_eq!(
        (&*found[1].object, &*found[1].message),
        ("hpa/b", "it is frozen at 4 until it is unfrozen")
    );
    assert!(found[0].fix.starts_with("kubectl get ") && found[1].fix.starts_with('#'));
}

#[test]
fn a_scaled_object_and_its_hpa_are_one_autoscaler_with_the_scaled_objects_settings() {
    let stale_copy = merged(wanting_more(&by_kedas_label()), &annotated(&frozen("2", None)));
    let found = findings(6, vec![scaled_object(&json!({})), hpa(&stale_copy)], &[]);
    assert_eq!(codes(&found), ["at-maximum"]);
    assert!(
        found[0].fix.contains("scaledobject/queue") && found[0].fix.contains("maxReplicaCount")
    );

    let paused = scaled_object(&json!({"autoscaling.keda.sh/paused-replicas": "6"}));
    assert_eq!(codes(&findings(6, vec![paused], &[])), [""; 0]);
    let beside = vec![scaled_object(&json!({})), hpa(&json!({}))];
    assert_eq!(codes(&findings(3, beside, &[])), ["duplicate-hpa"]);
}

#[test]
fn a_higher_maximum_is_advised_only_if_a_metric_that_more_pods_lower_is_above_its_target() {
    let without_unit = json!({"name": "memory", "target": {"averageValue": 200}});
    let bytes = json!({"type": "Resource", "resource": without_unit});
    let seen = |name, percent| {
        let current = json!({"averageUtilization": percent});
        json!({"type": "Resource", "resource": {"name": name, "current": current}})
    };
    let both = json!([utilization("cpu", 50), utilization("memory", 80)]);
    for (metrics, current, doubt) in [
        (json!([utilization("cpu", 50)]), json!([]), None),
        (json!([external(&json!({"averageValue": 6}))]), json!([]), None),
        (json!([external(&json!({"value": 6}))]), json!([]), Some("multiplies the count")),
        (json!([bytes]), json!([]), Some("is 200 bytes")),
        (both.clone(), json!([seen("cpu", 10), seen("memory", 130)]), Some("may not fall")),
        (both, json!([seen("cpu", 90), seen("memory", 130)]), None),
    ] {
        let change = json!({"spec": {"metrics": metrics}, "status": {"currentMetrics": current}});
        let found = findings(6, vec![hpa(&wanting_more(&change))], &[]);
        let advises_more = found.iter().any(|finding| finding.fix.contains("maxReplicas"));
        let suspects: Vec<_> = found.iter().filter(|one| one.code == Code::SuspectTarget).collect();
        assert_eq!(
            (advises_more, suspects.len()),
            (doubt.is_none(), doubt.iter().count()),
            "{found:?}"
        );
        assert!(doubt.is_none_or(|words| suspects[0].message.contains(words)), "{found:?}");
    }
}

#[test]
fn pods_are_told_apart_by_their_owners_and_no_fix_deletes_a_running_one() {
    let own = pod("web", 0, &json!({}));
    let bare = json!({"spec": {"containers": [{"name": "app"}]}});
    let owner = json!({"kind": "StatefulSet", "name": "db", "controller": true});
    let of_database = merged(bare.clone(), &json!({"metadata": {"ownerReferences": [owner]}}));
    let failed = merged(bare.clone(), &json!({"status": {"phase": "Failed"}}));
    for (other, code, severity, words, deletes) in [
        (
            pod("worker", 0, &json!({})),
            Code::ForeignPods,
            Severity::Warning,
            "1 pod of Deployment worker, such as worker-0",
            false,
        ),
        (pod("db", 0, &of_database), Code::ForeignPods, Severity::Error, "StatefulSet db", false),
        (pod("web", 1, &bare), Code::MissingRequest, Severity::Error, "pod web-1", false),
        (pod("web", 1, &failed), Code::MissingRequest, Severity::Error, "pod web-1", true),
    ] {
        let found = findings(2, vec![hpa(&json!({}))], &[own.clone(), other]);
        let [one] = &found[..] else { panic!("{found:?}") };
        assert_eq!((one.code, one.severity, !one.fix.starts_with('#')), (code, severity, deletes));
        assert!(one.message.contains(words), "{one:?}");
    }
}

#[test]
fn no_ready_pod_is_named_where_it_is_the_cause() {
    let by_value = json!({"spec": {"metrics": [external(&json!({"value": 6}))]}});
    let blind = reporting("ScalingActive", "False", "FailedGetResourceMetric", "");
    let table: [(_, _, &[&str]); 4] = [
        (&by_value, never_ready(), &["no-ready-pods"]),
        (&by_value, json!({}), &[]),
        (&blind, never_ready(), &["no-ready-pods"]),
        (&blind, json!({}), &["failing-metrics"]),
    ];
    for (change, state, expected) in table {
        assert_eq!(codes(&findings(2, vec![hpa(change)], &[pod("web", 0, &state)])), expected);
    }
}

#[test]
fn a_count_is_stranded_only_while_a_hold_was_the_last_word_on_it() {
    let held = Record { uid: String::new(), ..Record::sample("helm", 15, 1) };
    let later = |action, write| Record { action, write, time: now(), ..held.clone() };
    let raise = "kubectl scale -n shop deployment.apps/web --current-replicas=3 --replicas=15";
    let lower = "# if fewer pods are meant: kubectl scale";
    for (records, replicas, expected) in [
        (vec![held.clone()], 3, Some(raise)),
        (vec![held.clone(), later(Action::Stranded, Via::Workload)], 3, Some(raise)),
        (vec![Record { asked: Some(1), ..held.clone() }], 3, Some(lower)),
        (vec![held.clone()], 4, None),
        (vec![held.clone(), later(Action::Applied, Via::Scale)], 3, None),
        (vec![Record { hpas: Vec::new(), ..held.clone() }], 3, None),
        (vec![Record { uid: "another".into(), ..held.clone() }], 3, None),
    ] {
        let mut ledger = Ledger::default();
        for record in records {
            ledger.add(Arc::new(record).into());
        }
        let found =
            holds::last_hold(&ledger).and_then(|hold| holds::stranded(hold, &workload(replicas)));
        assert_eq!(found.is_some(), expected.is_some(), "{ledger:?}");
        assert!(found.is_none_or(|found| found.fix.starts_with(expected.unwrap())));
    }
}

#[test]
fn the_owners_field_is_found_by_its_value_and_then_by_its_name() {
    let latest = Arc::new(Record::sample("operator", 2, 1));
    let repeat = Repeat { latest, count: 40, first_seen: now(), last_seen: now() };
    let inventory = inventory(3, vec![hpa(&json!({}))], &[]);
    for (name, spec, expected) in [
        ("web", json!({"size": 2, "port": 11211}), "kind: Cache, replicasPath: .spec.size}"),
        ("web", json!({"logLevel": 2, "app": {"replicas": 2}}), ".spec.app.replicas}"),
        ("we", json!({"shards": 2}), ".spec.shards, workloadName: \"{name}b\"}"),
        ("web", json!({"logLevel": 2, "retries": 2}), "audit --summary"),
        ("web", json!({"size": 5}), "audit --summary"),
    ] {
        let [group, plural, kind, name] =
            ["example.com", "caches", "Cache", name].map(String::from);
        let object = Ok(json!({"spec": spec}));
        let owner = OwnerResource { group, plural, kind, name, object, status_written: None };
        let found = operators::stuck_operator(&inventory.autoscaled[0], &repeat, Some(&owner));
        let fix = found.unwrap().fix;
        assert!(fix.contains(expected), "{fix}");
    }
}

#[test]
fn a_freeze_is_a_warning_only_if_it_withholds_pods() {
    let refused_at = |percent: i32| {
        let current = json!({"averageUtilization": percent});
        let metric = json!({"type": "Resource", "resource": {"name": "cpu", "current": current}});
        let figures = json!({"status": {"currentReplicas": 3, "currentMetrics": [metric]}});
        let refusal = "admission webhook \"scale.hpa-guard.io\" denied the request";
        merged(reporting("AbleToScale", "False", "FailedUpdateScale", refusal), &figures)
    };
    let floor = |count| json!({"hpa-guard.io/floor-replicas": count});
    let at_least_four = json!({"spec": {"minReplicas": 4}});
    for (annotations, change, severity, words) in [
        (frozen("3", None), refused_at(80), Severity::Warning, "wants about 5"),
        (frozen("3", None), refused_at(900), Severity::Warning, "wants about 6"),
        (frozen("3", None), refused_at(10), Severity::Info, "frozen at 3"),
        (frozen("3", None), at_least_four, Severity::Warning, "minimum of 4"),
        (floor("3"), refused_at(10), Severity::Info, "kept at 3 or more"),
        (floor("3"), json!({"spec": {"maxReplicas": 2}}), Severity::Warning, "maximum of 2"),
    ] {
        let found = findings(3, vec![hpa(&merged(change, &annotated(&annotations)))], &[]);
        let [one] = &found[..] else { panic!("{found:?}") };
        assert!(one.severity == severity && one.message.contains(words), "{one:?}");
    }
}

#[test]
fn a_starting_pod_is_reported_only_where_it_puts_a_higher_maximum_in_doubt() {
    let unready = |since: &str| {
        let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": since});
        [pod("web", 0, &json!({})), pod("web", 1, &json!({"status": {"conditions": [ready]}}))]
    };
    let (full, just_now) = (json!({"spec": {"maxReplicas": 2}}), now().to_string());
    let table: [(_, &str, &[&str]); 4] = [
        (json!({}), &just_now, &[]),
        (full.clone(), &just_now, &["at-maximum"]),
        (wanting_more(&full), &just_now, &["pods-not-running", "at-maximum"]),
        (json!({}), LONG_AGO, &["pods-not-running"]),
    ];
    for (change, since, expected) in table {
        let found = findings(2, vec![hpa(&change)], &unready(since));
        assert_eq!(codes(&found), expected, "{change}");
        assert!(found.iter().all(|finding| !finding.fix.contains("maxReplicas")), "{found:?}");
    }
}

#[test]
fn a_higher_maximum_is_only_offered_if_nothing_shows_whether_the_pods_run() {
    let mut inventory = inventory(6, vec![hpa(&wanting_more(&json!({})))], &[]);
    let mut custom = Workload { ready_replicas: None, ..workload(6) };
    custom.reference.group = "example.com".into();
    inventory.autoscaled[0].target = TargetLookup::Found(custom.into());
    let found = check(&inventory, now());
    assert!(found[0].fix.starts_with("# if all of its pods run"), "{found:?}");
}

#[test]
fn a_vertical_autoscaler_is_named_only_if_it_acts_on_the_same_resource() {
    let policies = |policies: Value| json!({"resourcePolicy": {"containerPolicies": policies}});
    let bounded = json!({"minAllowed": {"cpu": 1}});
    let only = |name: &str, resource: &str| {
        merged(json!({"containerName": name, "controlledResources": [resource]}), &bounded)
    };
    let of_app = json!({"name": "cpu", "container": "app", "target": {"averageUtilization": 50}});
    let metrics = json!([{"type": "ContainerResource", "containerResource": of_app}]);
    let found = |object: &Value| {
        let mut inventory = inventory(3, vec![hpa(&json!({"spec": {"metrics": metrics}}))], &[]);
        inventory.vertical.extend(VerticalAutoscaler::read(object).map(|(of, it)| (of, vec![it])));
        !check(&inventory, now()).is_empty()
    };
    for (spec, expected) in [
        (json!({}), true),
        (json!({"updatePolicy": {"updateMode": "Initial"}}), true),
        (json!({"updatePolicy": {"updateMode": "Off"}}), false),
        (json!({"targetRef": {"name": "other"}}), false),
        (policies(json!([only("*", "memory")])), false),
        (policies(json!([only("*", "memory"), only("app", "cpu")])), true),
        (policies(json!([only("proxy", "memory")])), true),
        (policies(json!([{"containerName": "app", "mode": "Off"}])), false),
    ] {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = merged(json!({"targetRef": target}), &spec);
        let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
        assert_eq!(found(&object), expected, "{object}");
        if let Some((_, vertical)) = VerticalAutoscaler::read(&object) {
            let mended = merged(object.clone(), &vertical.patch_without(&["cpu"]));
            let bounds = |object: &Value| object.to_string().matches("minAllowed").count();
            assert!(!found(&mended) && bounds(&mended) == bounds(&object), "{mended}");
        }
    }
}
