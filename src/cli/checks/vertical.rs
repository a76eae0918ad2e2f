//! A VerticalPodAutoscaler that acts on the resource that an HPA scales on.

use std::collections::BTreeSet;

use super::Severity::{Info, Warning};
use super::fixes::merge_patch;
use super::{Code, Finding, Inventory};
use crate::cli::objects::hpa::{Hpa, Metric, MetricSource, MetricTarget};
use crate::cli::objects::vertical::VerticalAutoscaler;
use crate::cli::objects::workload::Workload;
use crate::text;

pub fn check(hpa: &Hpa, workload: &Workload, inventory: &Inventory) -> Vec<Finding> {
    let all = inventory.vertical.get(&workload.reference).into_iter().flatten();
    all.filter_map(|vertical| conflict(hpa, workload, vertical)).collect()
}

fn conflict(hpa: &Hpa, workload: &Workload, vertical: &VerticalAutoscaler) -> Option<Finding> {
    let is_shared = |metric: &&Metric| match (&metric.source, &workload.template) {
        (MetricSource::Resource { container: Some(name) }, _) => vertical.sets(&metric.name, name),
        (MetricSource::Resource { .. }, Some(template)) => {
            template.spec.running().any(|container| vertical.sets(&metric.name, &container.name))
        }
        (MetricSource::Resource { .. }, None) => vertical.sets(&metric.name, ""),
        _ => false,
    };
    let shared: Vec<_> = hpa.spec.metrics.iter().filter(is_shared).collect();
    let resources: BTreeSet<_> = shared.iter().map(|metric| metric.name.as_str()).collect();
    let resources = Some(Vec::from_iter(resources)).filter(|all| !all.is_empty())?;
    let is_relative = shared.iter().any(|one| matches!(one.target, MetricTarget::Utilization(_)));
    let (severity, effect) = if is_relative {
        (
            Warning,
            "its target is a share of that request, so the count moves with no change in load",
        )
    } else {
        (Info, "both answer the same load")
    };
    let (name, named) = (&vertical.name, resources.join(" and "));
    let message = format!(
        "VerticalPodAutoscaler {name} sets the {named} request of {}, and the HPA scales on \
         {named} too: {effect}",
        workload.title()
    );
    let object = text::object("verticalpodautoscaler", name);
    let command = text::kubectl("patch", hpa.namespace(), &object);
    let fix = format!(
        "# once the template requests enough {named}, leave that to the HPA: {}",
        merge_patch(&command, &vertical.patch_without(&resources))
    );
    Some(Finding::on(hpa, Code::VerticalAutoscaler, severity, message, fix))
}
