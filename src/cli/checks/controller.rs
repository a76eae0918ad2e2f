//! What the HPA controller, or KEDA, reports that it cannot do.

use super::Severity::{Error, Warning};
use super::fixes::{merge_patch, on_hpa};
use super::{Code, Finding, Inventory, ScaledWorkload};
use crate::cli::objects::hpa::{Hpa, MetricTarget};
use crate::cli::objects::pods::Pod;
use crate::text;

/// `is_explained` says that another finding already gives the cause of failing metrics.
pub fn check(
    hpa: &Hpa,
    autoscaled: &ScaledWorkload,
    pods: &[&Pod],
    inventory: &Inventory,
    is_explained: bool,
) -> Option<Finding> {
    if autoscaled.lacks_target() {
        return None;
    }
    let lacks_api = (hpa.spec.metrics.iter())
        .any(|metric| inventory.silent_apis.contains_key(metric.source.api_group()));
    unset_count(hpa, autoscaled, pods).or_else(|| cannot_scale(hpa)).or_else(|| {
        let finding = no_ready_pods(hpa, autoscaled, pods).or_else(|| failing_metrics(hpa));
        finding.filter(|_| !is_explained && !lacks_api)
    })
}

fn unset_count(hpa: &Hpa, autoscaled: &ScaledWorkload, pods: &[&Pod]) -> Option<Finding> {
    let workload = autoscaled.workload().filter(|_| autoscaled.lacks_count())?;
    let field = workload.replicas_path.trim_start_matches('.');
    let message = format!(
        "{} has no {field}, where its kind keeps the count, so the controller cannot read or \
         scale it",
        workload.title()
    );
    let running = pods.iter().filter(|pod| !pod.has_ended()).count().try_into().unwrap_or(0);
    let patch = workload.count_patch(hpa.min().max(running).max(1));
    let command = merge_patch(&workload.reference.kubectl("patch"), &patch);
    // Its operator has a default of its own, which only its pods show.
    let fix = if running > 0 {
        format!("{command}  # sets {field}")
    } else {
        format!("# set {field}, to no fewer than it runs now: {command}")
    };
    Some(Finding::on(hpa, Code::CannotScale, Error, message, fix))
}

fn cannot_scale(hpa: &Hpa) -> Option<Finding> {
    let message = if hpa.is_scaled_object() {
        let unready = hpa.condition("Ready").filter(|ready| ready.status == "False");
        let unready = unready.filter(|_| !hpa.autoscaler.paused)?;
        format!("KEDA has made no HPA for it, and reports {}: {}", unready.reason, unready.message)
    } else {
        let unable = hpa.status.conditions.iter().find(|one| one.says_it_cannot_scale())?;
        let verb = if unable.reason == "FailedGetScale" { "read" } else { "change" };
        format!("the controller cannot {verb} the count ({}): {}", unable.reason, unable.message)
    };
    Some(Finding::on(hpa, Code::CannotScale, Error, message, on_hpa("describe", hpa)))
}

pub(super) fn no_ready_pods(
    hpa: &Hpa,
    autoscaled: &ScaledWorkload,
    pods: &[&Pod],
) -> Option<Finding> {
    let workload = autoscaled.workload().filter(|workload| workload.replicas != Some(0))?;
    if pods.is_empty() || pods.iter().any(|pod| pod.is_ready()) {
        return None;
    }
    let mut metrics = hpa.spec.metrics.iter();
    let effect = match metrics.find(|metric| matches!(metric.target, MetricTarget::Value(_))) {
        Some(metric) => format!("the Value target of {} is multiplied by 0 pods", metric.name),
        None => failing_metrics(hpa).map(|_| "it has no measurement to go by".to_owned())?,
    };
    let message =
        format!("no pod of {} is ready, so the HPA cannot scale up: {effect}", workload.title());
    let pod = text::object("pod", &pods[0].metadata.name);
    let fix = format!("{}  # shows why", text::kubectl("describe", hpa.namespace(), &pod));
    Some(Finding::on(hpa, Code::NoReadyPods, Warning, message, fix))
}

fn failing_metrics(hpa: &Hpa) -> Option<Finding> {
    // The other reasons have findings of their own.
    let inactive = hpa.condition("ScalingActive").filter(|active| {
        active.status == "False"
            && !matches!(active.reason.as_str(), "ScalingDisabled" | "AmbiguousSelector")
    })?;
    let message = format!("the controller reports {}: {}", inactive.reason, inactive.message);
    Some(Finding::on(hpa, Code::FailingMetrics, Warning, message, on_hpa("describe", hpa)))
}

/// What a finding on a metrics API is reported on.
pub fn api_object(group: &str) -> String {
    text::object("apiservice", group)
}

pub fn silent_apis(inventory: &Inventory) -> impl Iterator<Item = Finding> {
    inventory.silent_apis.iter().map(|(&api, cause)| {
        let users: Vec<_> = (inventory.autoscaled.iter().flat_map(ScaledWorkload::scaling))
            .filter(|hpa| hpa.spec.metrics.iter().any(|metric| metric.source.api_group() == api))
            .collect();
        let provider = if api == "metrics.k8s.io" { "metrics-server" } else { "its adapter" };
        let depend = text::counted(users.len(), "HPA depends", "HPAs depend");
        let message = format!("{api} does not answer ({cause}), and {depend} on it");
        let fix =
            format!("kubectl get apiservices | grep {api}  # then install or repair {provider}");
        Finding::new(Code::NoMetricsApi, Error, "", &api_object(api), message, fix)
    })
}
