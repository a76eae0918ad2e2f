//! The time of an operator's apply, through the real API server, under each contender.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use lab::objects::{Edit, cluster_scoped, path_of};
use lab::{Operator, eventually};
use serde_json::json;

use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{Report, median, percentile};
use crate::stage::{
    CROWDED, FIXED_COUNT, FIXED_PATCH, GUARDED, IDLE, Stage, UNGUARDED, USUAL_SIZE, manifest,
};
use crate::wrk::Load;

const POLICIES: [(&str, usize); 3] = [("policy-1", 1), ("policy-100", 100), ("policy-1000", 1_000)];

/// Applies that ask for each count in turn and change an annotation, so that every contender stores
/// every write.
pub fn applies(stage: &Stage, namespace: &str, asked: [i64; 2], kept: Option<i64>) -> Result<Load> {
    let exchange = |count| {
        let body = manifest(namespace, count, USUAL_SIZE).with_annotation("serial", "SERIAL");
        (body.to_string(), format!("\"spec\":{{\"replicas\":{},", kept.unwrap_or(count)))
    };
    let (plane, path) = (&stage.lab.control_plane, path_of(&manifest(namespace, 1, 0)));
    Ok(Load {
        method: "PATCH",
        url: format!("https://{}{path}?fieldManager={}", plane.address, Operator::MANAGER),
        headers: vec![
            format!("Authorization: Bearer {}", plane.api("operator")?.token),
            "Content-Type: application/apply-patch+yaml".to_owned(),
        ],
        exchanges: asked.map(exchange).into(),
    })
}

/// One condition, with the test that rules out nearly every HPA first, and a JSON Patch rather than
/// a merge.
async fn add_policy(stage: &Stage) -> Result<()> {
    let object = |kind| cluster_scoped("admissionregistration.k8s.io/v1beta1", kind, "keep-count");
    let names = POLICIES.map(|(name, _)| name);
    let term = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": names});
    let namespaces = json!({"matchExpressions": [term]});
    let rule = json!({
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["deployments"],
    });
    let condition = "params.spec.scaleTargetRef.name == object.metadata.name \
                     && params.spec.scaleTargetRef.kind == 'Deployment' \
                     && object.spec.replicas != oldObject.spec.replicas";
    let patch = "[JSONPatch{op: 'add', path: '/spec/replicas', value: oldObject.spec.replicas}]";
    let policy = object("MutatingAdmissionPolicy").with_spec(json!({
        "paramKind": {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"},
        "matchConstraints": {"namespaceSelector": namespaces, "resourceRules": [rule]},
        "matchConditions": [{"name": "targets-it", "expression": condition}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        "reinvocationPolicy": "Never",
    }));
    let every_hpa = json!({"selector": {}, "parameterNotFoundAction": "Allow"});
    let binding = json!({"policyName": "keep-count", "paramRef": every_hpa});
    stage
        .lab
        .api
        .create_all([policy, object("MutatingAdmissionPolicyBinding").with_spec(binding)])
        .await?;
    for (namespace, hpas) in POLICIES {
        stage.add_unguarded_namespace(namespace).await?;
        stage.add_hpas(namespace, 0..hpas).await?;
        stage.add_workload(namespace, USUAL_SIZE).await?;
        let holds = async || {
            Ok(stage.lab.api.ask(&manifest(namespace, 1, 0), "?dryRun=All", 1).await?.count() == 3)
        };
        eventually("the policy holds", holds).await?;
    }
    Ok(())
}

async fn calls(stage: &Stage, webhook: &str) -> Result<f64> {
    let exposition = stage.lab.api.text("/metrics").await?;
    lab::sum_of(&exposition, "apiserver_admission_webhook_request_total", webhook)
        .context("the webhook was never called")
}

type Samples = BTreeMap<&'static str, Vec<f64>>;

/// Each contender's latencies, from rounds in shuffled order.
async fn race(stage: &Stage, namespaces: &[&'static str], rounds: usize) -> Result<Samples> {
    let mut contenders = Vec::new();
    for &namespace in namespaces {
        let kept = (![UNGUARDED, IDLE].contains(&namespace)).then_some(3);
        contenders.push((namespace, applies(stage, namespace, [1, 2], kept)?));
    }
    let (mut samples, mut order) = (Samples::new(), fastrand::Rng::with_seed(0));
    for round in 0..=rounds * 2 {
        order.shuffle(&mut contenders);
        for (namespace, load) in &contenders {
            let seconds = if *namespace == "policy-1000" { 3 } else { 1 };
            let latencies = load.latencies(&stage.lab, seconds).await?;
            // Round 0 warms up, and a run's first request includes its handshake.
            let counted = latencies.into_iter().skip(1).filter(|_| round > 0);
            samples.entry(*namespace).or_default().extend(counted);
        }
    }
    for (namespace, latencies) in &samples {
        let (middle, tail) = (median(latencies), percentile(latencies, 99));
        eprintln!(
            "{namespace}: median {middle:.2} ms, p99 {tail:.2} ms, {} writes",
            latencies.len()
        );
    }
    Ok(samples)
}

fn compare(samples: &Samples, measure: &str, pair: [&str; 2], target: Target, report: &mut Report) {
    let [first, second] = pair.map(|namespace| median(&samples[namespace]));
    report.add(measure, first / second, target, &format!("{first:.2} and {second:.2} ms"));
}

/// The least that a webhook which sets the count can cost is that of a constant patch.
pub async fn against_constant_patch(
    stage: &Stage,
    (namespace, autoscalers): (&'static str, &str),
    rounds: usize,
    report: &mut Report,
) -> Result<()> {
    let contenders = [namespace, FIXED_COUNT, FIXED_PATCH];
    for namespace in contenders {
        stage.add_workload(namespace, USUAL_SIZE).await?;
    }
    let own = async |part| {
        stage.replica().metric(&format!("hpa_guard_review_duration_seconds_{part}"), "").await
    };
    let earlier = [own("sum").await?, own("count").await?];
    let samples = race(stage, &contenders, rounds).await?;
    let inside = (own("sum").await? - earlier[0]) / (own("count").await? - earlier[1]);
    eprintln!("inside the guard: {:.3} ms a review", inside * 1e3);

    let measure = format!("Held write with {autoscalers}, over a constant patch of the count");
    compare(&samples, &measure, [namespace, FIXED_COUNT], AtMost(1.05), report);
    let measure =
        format!("Held write with {autoscalers}, over the guard's own patch as a constant");
    compare(&samples, &measure, [namespace, FIXED_PATCH], Target::None, report);
    Ok(())
}

pub async fn against_alternatives(stage: &Stage, rounds: usize, report: &mut Report) -> Result<()> {
    let webhooks = [UNGUARDED, IDLE, FIXED_COUNT, GUARDED, CROWDED];
    for namespace in webhooks {
        stage.add_workload(namespace, USUAL_SIZE).await?;
    }
    add_policy(stage).await?;
    let contenders = [&webhooks[..], &POLICIES.map(|(namespace, _)| namespace)].concat();
    let samples = race(stage, &contenders, rounds.div_ceil(2)).await?;
    for (measure, pair, target) in [
        ("Held write, over one with no webhook", [GUARDED, UNGUARDED], Target::None),
        ("A constant patch, over the do-nothing webhook", [FIXED_COUNT, IDLE], Target::None),
        ("In-tree policy with 1 HPA, over the guard", ["policy-1", CROWDED], Target::None),
        ("In-tree policy with 100 HPAs, over the guard", ["policy-100", CROWDED], AtLeast(5.0)),
        ("In-tree policy with 1,000 HPAs, over the guard", ["policy-1000", CROWDED], AtLeast(40.0)),
    ] {
        compare(&samples, measure, pair, target, report);
    }

    // The first of these ends the note of the held writes.
    applies(stage, GUARDED, [3, 3], None)?.latencies(&stage.lab, 1).await?;
    let before = calls(stage, "updates.hpa-guard.io").await?;
    let updates = applies(stage, GUARDED, [3, 3], None)?.latencies(&stage.lab, 2).await?.len();
    let called = calls(stage, "updates.hpa-guard.io").await? - before;
    report.add(
        "Webhook calls for updates that leave the count alone",
        called,
        AtMost(0.0),
        &format!("{updates} updates"),
    );

    let of = |namespace| median(&samples[namespace]);
    let flat = |namespace| vec![(1.0, of(namespace)), (10_000.0, of(namespace))];
    crate::chart::draw([
        ("in-tree policy", POLICIES.map(|(namespace, hpas)| (hpas as f64, of(namespace))).into()),
        ("hpa-guard", vec![(1.0, of(GUARDED)), (10_000.0, of(CROWDED))]),
        ("do-nothing webhook", flat(IDLE)),
        ("no guard", flat(UNGUARDED)),
    ])
}
