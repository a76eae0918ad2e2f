//! What is wrong with the guard's installation, as `doctor` reports it.

use super::Severity::{self, Error, Info, Warning};
use super::{Code, Finding};
use crate::cli::coverage::{GuardState, IGNORE_LABEL, Installation, Probe};
use crate::model::protocol::GuardStatus;
use crate::model::{Mode, annotations};
use crate::text::{self, shell_word};

const PODS: &str = "kubectl get pods -A -l app.kubernetes.io/name=hpa-guard";

fn finding(code: Code, severity: Severity, namespace: &str, message: &str, fix: &str) -> Finding {
    Finding::new(code, severity, namespace, "hpa-guard", message, fix)
}

fn relabel(namespace: &str, change: &str) -> String {
    format!("kubectl label namespace {} {change}", shell_word(namespace))
}

impl Installation {
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.webhooks.as_ref().is_some_and(Vec::is_empty) {
            let message = "the guard is not installed, so nothing keeps an HPA's count";
            let fix = "# install the chart, as docs/admins.md in hpa-guard's source shows";
            findings.push(finding(Code::GuardNotInstalled, Info, "", message, fix));
        }
        for (namespace, facts) in &self.namespaces {
            if self.state_in(namespace) == GuardState::NamespaceSkipped {
                findings.push(self.on_skipped(namespace));
            } else if !facts.shares_probe {
                findings.extend(self.on_probe(namespace, &facts.probe));
            }
            findings.extend(self.on_mode_label(namespace));
            findings.extend(self.on_charts_mode(namespace));
        }
        findings
    }

    fn on_probe(&self, namespace: &str, probe: &Probe) -> Option<Finding> {
        let not_checked = |severity, cause: &str, fix: &str| {
            let message = format!("could not check that the guard is called: {cause}");
            finding(Code::NotChecked, severity, namespace, &message, fix)
        };
        Some(match probe {
            Probe::Answered(GuardStatus { is_stale: true, .. }) => {
                let message =
                    "the guard has lost its watch on HPAs, so it lets more and more writes through";
                let fix = format!("{PODS}  # their log gives the cause");
                finding(Code::GuardStale, Warning, namespace, message, &fix)
            }
            Probe::NotSent | Probe::Answered(_) => return None,
            Probe::Unanswered => self.on_silence(namespace),
            // Someone who may only read has done nothing wrong.
            Probe::Forbidden(cause) => {
                let fix = format!(
                    "kubectl auth can-i create hpa -n {}  # the dry run needs this permission",
                    shell_word(namespace)
                );
                not_checked(Info, cause, &fix)
            }
            Probe::Failed(cause) => {
                not_checked(Warning, cause, "# mend what the message names, then run this again")
            }
        })
    }

    /// A command that makes the guard enforce in a namespace, where that would move no count.
    fn switch_on(&self, namespace: &str, label: &str) -> String {
        let command = relabel(namespace, label);
        if self.namespaces.get(namespace).is_some_and(|facts| facts.has_freeze) {
            return format!(
                "# this also scales each frozen workload here to its freeze: {command}"
            );
        }
        command
    }

    fn enforce_in(&self, namespace: &str) -> String {
        self.switch_on(namespace, &format!("--overwrite {}=enforce", annotations::MODE))
    }

    fn on_charts_mode(&self, namespace: &str) -> Option<Finding> {
        let status = self.status(namespace).filter(|status| status.mode != Mode::Enforce)?;
        let fix = match (status.reads_namespace_modes, self.mode_label(namespace)) {
            // The label overrules the chart, and has its own finding.
            (true, Some(Ok(_))) => return None,
            (true, _) => self.enforce_in(namespace),
            (false, _) => "# this guard does not read namespace labels. The chart's value \
                           mode=enforce switches it on in the whole cluster"
                .to_owned(),
        };
        let message = format!(
            "the chart sets mode {}, so by default the guard keeps no count here",
            status.mode.as_str()
        );
        Some(finding(Code::GuardNotEnforcing, Info, namespace, &message, &fix))
    }

    fn on_skipped(&self, namespace: &str) -> Finding {
        let message = GuardState::NamespaceSkipped.obstacle().unwrap_or_default();
        let fix = if self.labels(namespace).is_some_and(|all| all.contains_key(IGNORE_LABEL)) {
            self.switch_on(namespace, &format!("{IGNORE_LABEL}-"))
        } else {
            "# the chart's namespace values decide this, and kube-system is always left out".into()
        };
        finding(Code::GuardSkipsNamespace, Info, namespace, message, &fix)
    }

    fn on_silence(&self, namespace: &str) -> Finding {
        let (severity, state) = if self.webhook_for(namespace).is_some() {
            let state = "its webhook is configured, but the API server fails to call it and lets \
                         writes through";
            (Error, state)
        } else {
            let state = "it is absent, down or set to skip this namespace. To tell which, you need \
                         the right to read namespaces and mutatingwebhookconfigurations";
            (Warning, state)
        };
        let message = format!("a dry run got no answer from the guard: {state}");
        let fix = format!(
            "{PODS}  # if they are ready, open the firewall from the control plane to their port"
        );
        finding(Code::GuardNotCalled, severity, namespace, &message, &fix)
    }

    fn on_mode_label(&self, namespace: &str) -> Option<Finding> {
        let (key, status) = (annotations::MODE, self.status(namespace));
        let (code, severity, message, fix) = match self.mode_label(namespace)? {
            Err(problem) => {
                let fix = relabel(namespace, &format!("{key}-  # or give it one of those values"));
                (Code::BadAnnotation, Warning, problem.to_string(), fix)
            }
            Ok(_) if !status?.reads_namespace_modes => {
                let message = format!(
                    "label {key} is ignored: this guard does not read namespaces, so the \
                     chart's mode ({}) applies",
                    status?.mode.as_str()
                );
                let fix = format!("{PODS}  # see their log for a missing right");
                (Code::BadAnnotation, Warning, message, fix)
            }
            Ok(Mode::Enforce) => return None,
            Ok(mode) => {
                let message = format!(
                    "its label sets mode {}, so by default the guard keeps no count here",
                    mode.as_str()
                );
                (Code::GuardNotEnforcing, Info, message, self.enforce_in(namespace))
            }
        };
        let object = text::object("namespace", namespace);
        Some(Finding::new(code, severity, namespace, &object, message, fix))
    }
}
