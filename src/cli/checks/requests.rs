//! Finds the containers that keep the controller from computing a utilization.

use std::collections::HashSet;

use serde_json::json;

use super::{Code, Finding, Inventory, Severity};
use crate::cli::objects::hpa::{Hpa, MetricSource, MetricTarget};
use crate::cli::objects::pods::{Container, Pod};
use crate::cli::objects::workload::Workload;
use crate::model::WorkloadRef;
use crate::text::{kubectl, shell_word};

/// More findings on one HPA would say nothing new.
const MAX_FINDINGS: usize = 20;

struct RequestCheck<'a> {
    hpa: &'a Hpa,
    workload: &'a Workload,
    resource: &'a str,
    only: Option<&'a str>,
    /// The metric's place in the HPA.
    index: usize,
}

pub fn check(hpa: &Hpa, workload: &Workload, pods: &[&Pod], inventory: &Inventory) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut reported = HashSet::new();
    let mut seen = HashSet::new();
    for (index, metric) in hpa.spec.metrics.iter().enumerate() {
        let MetricSource::Resource { container } = &metric.source else {
            continue;
        };
        let is_utilization = matches!(metric.target, MetricTarget::Utilization(_));
        if !seen.insert((&metric.name, container, is_utilization)) || seen.len() > MAX_FINDINGS {
            continue;
        }
        let (resource, only) = (metric.name.as_str(), container.as_deref());
        let check = RequestCheck { hpa, workload, resource, only, index };
        findings.extend(check.missing_container(pods));
        if !is_utilization {
            continue;
        }
        let is_defaulted = inventory.defaulted_requests.contains(hpa.namespace(), resource);
        let template = workload.template.as_deref().filter(|_| !is_defaulted);
        // Pods can differ from the template: by an injected sidecar, or by being older.
        for (pod, is_template) in
            template.map(|pod| (pod, true)).into_iter().chain(pods.iter().map(|pod| (*pod, false)))
        {
            for container in
                pod.spec.request(check.resource, check.only).err().into_iter().flatten()
            {
                if findings.len() < MAX_FINDINGS && reported.insert((resource, &container.name)) {
                    findings.push(if is_template {
                        check.in_template(container, pod)
                    } else {
                        check.in_pod(container, pod)
                    });
                }
            }
        }
        findings.extend(template.and_then(|template| check.zero_request(template)));
    }
    findings
}

impl RequestCheck<'_> {
    fn at_container(&self, container: &Container, template: &Pod, message: &str) -> Finding {
        let fix = self.add_request(container);
        let pointer = format!("/spec/template/spec{}", template.spec.pointer_to(container));
        Finding::on(self.hpa, Code::MissingRequest, Severity::Error, message, fix)
            .at(self.workload.origin.as_ref(), &pointer)
    }

    fn amount(&self) -> &'static str {
        if self.resource == "memory" { "128Mi" } else { "100m" }
    }

    fn add_request(&self, container: &Container) -> String {
        let (reference, resource, amount) =
            (&self.workload.reference, self.resource, self.amount());
        let WorkloadRef { group, kind, .. } = reference;
        if self.workload.origin.is_some() || !matches!(group.as_str(), "" | "apps") {
            return format!(
                "resources: {{requests: {{{resource}: {amount}}}}}  # in container {}; \
                 choose the amount",
                container.name
            );
        }
        let command = if container.is_sidecar() {
            let sidecar =
                json!({"name": container.name, "resources": {"requests": {resource: amount}}});
            let patch = json!({"spec": {"template": {"spec": {"initContainers": [sidecar]}}}});
            format!("{} -p {}", reference.kubectl("patch"), shell_word(&patch.to_string()))
        } else {
            let request = shell_word(&format!("{resource}={amount}"));
            format!(
                "{} -c {} --requests {request}",
                reference.kubectl("set resources"),
                shell_word(&container.name)
            )
        };
        match kind.as_str() {
            "Deployment" => format!("{command}  # choose the amount; this starts a rollout"),
            // Its pods may be a database's, which the command would restart.
            "StatefulSet" => format!("# choose the amount, and a time for a restart: {command}"),
            _ => format!("{command}  # choose the amount, then delete the old pods"),
        }
    }

    fn in_template(&self, container: &Container, template: &Pod) -> Finding {
        let resource = self.resource;
        let noun = if container.is_sidecar() { "sidecar container" } else { "container" };
        let message = format!(
            "{noun} {} of {} has no {resource} request, so the HPA cannot compute {resource} \
             utilization and shows <unknown>",
            container.name,
            self.workload.title()
        );
        self.at_container(container, template, &message)
    }

    fn in_pod(&self, container: &Container, pod: &Pod) -> Finding {
        let (name, resource) = (&container.name, self.resource);
        let message = format!(
            "container {name} of pod {} has no {resource} request; one such pod, even a failed \
             one, makes {resource} utilization <unknown>",
            pod.metadata.name
        );
        let mut declared = self.workload.template.iter().flat_map(|pod| pod.spec.running());
        let delete = kubectl("delete", self.hpa.namespace(), &format!("pod/{}", pod.metadata.name));
        let fix = if pod.has_ended() {
            format!("{delete}  # it has ended")
        } else if declared.any(|declared| declared.name == *name) {
            format!("# its replacement will have the request, so when it can be spared: {delete}")
        } else {
            "# set the request in whatever adds that container, then replace the pods".to_owned()
        };
        Finding::on(self.hpa, Code::MissingRequest, Severity::Error, message, fix)
    }

    fn zero_request(&self, template: &Pod) -> Option<Finding> {
        let container = template
            .spec
            .running()
            .find(|container| self.only.is_none_or(|name| name == container.name))?;
        let message = format!(
            "container {} requests 0 {}, and a utilization of nothing cannot be computed",
            container.name, self.resource
        );
        let is_zero = matches!(template.spec.request(self.resource, self.only), Ok(0));
        is_zero.then(|| self.at_container(container, template, &message))
    }

    fn missing_container(&self, pods: &[&Pod]) -> Option<Finding> {
        let wanted = self.only?;
        let known = self
            .workload
            .template
            .as_deref()
            .into_iter()
            .chain(pods.iter().copied())
            .flat_map(|pod| pod.spec.running());
        let names: std::collections::BTreeSet<_> =
            known.map(|container| container.name.as_str()).collect();
        let first = names.first().filter(|_| !names.contains(wanted))?;
        let all = names.iter().copied().collect::<Vec<_>>().join(", ");
        let message = format!(
            "the {} metric is for container {wanted}, but the pods have only {all}",
            self.resource
        );
        let fix = format!("container: {first}  # in the HPA's containerResource metric");
        let finding = Finding::on(self.hpa, Code::MissingContainer, Severity::Error, message, fix);
        Some(finding.at_field(&self.hpa.metric_pointer(self.index)))
    }
}
