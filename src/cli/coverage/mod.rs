//! Whether the guard covers a workload, and in which mode.

pub mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::admissionregistration::v1::MutatingWebhook;
use kube::core::{Selector, SelectorExt};

use crate::model::annotations::{self, Problem};
use crate::model::protocol::GuardStatus;
use crate::model::{AutoscalerKind, AutoscalerSet, Kind, Mode, Name, kind};

pub const IGNORE_LABEL: &str = "hpa-guard.io/ignore";

/// What became of a dry run that asked the guard to describe itself.
#[derive(Clone, Debug, Default)]
pub enum Probe {
    #[default]
    NotSent,
    Answered(GuardStatus),
    Unanswered,
    /// The user may not send it; with the API server's words.
    Forbidden(String),
    Failed(String),
}

#[derive(Clone, Debug, Default)]
pub struct NamespaceFacts {
    /// Absent if the user may not read them.
    pub labels: Option<BTreeMap<String, String>>,
    pub probe: Probe,
    /// The probe was sent to another namespace under the same webhook.
    pub shares_probe: bool,
    /// An autoscaler here asks for a freeze, which the guard applies as soon as it enforces.
    pub has_freeze: bool,
}

/// All that could be learned about the guard. By default nothing is known.
#[derive(Clone, Debug, Default)]
pub struct Installation {
    /// The webhook for updates of each release; absent if the user may not read them.
    pub webhooks: Option<Vec<MutatingWebhook>>,
    pub namespaces: BTreeMap<String, NamespaceFacts>,
    /// The `resource.group` of each target's group and kind.
    pub resources: HashMap<(Name, Name), String>,
}

/// Whether writes to a workload reach a guard that can judge them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardState {
    Covered,
    NotInstalled,
    NamespaceSkipped,
    KindNotGuarded,
    NotAnswering,
    Stale,
    /// Its ScaledObject has no HPA, and is not paused or not read by the guard.
    NoHpa,
    /// The user may not ask.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Coverage {
    pub guard_state: GuardState,
    /// The mode in force; absent where none is, or where it depends on what could not be read.
    pub mode: Option<Mode>,
    /// Those that the guard goes by, which for some installs leaves out ScaledObjects.
    pub autoscalers: AutoscalerSet,
}

impl Installation {
    /// What the guard that is called for this namespace says of itself.
    pub fn status(&self, namespace: &str) -> Option<&GuardStatus> {
        match &self.namespaces.get(namespace)?.probe {
            Probe::Answered(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the guard for this namespace reads ScaledObjects, as it is assumed to if unknown.
    pub fn reads_scaled_objects(&self, namespace: &str) -> bool {
        self.status(namespace).is_none_or(|status| status.reads_scaled_objects)
    }

    /// A namespace in which the guard answered a dry run.
    pub fn answered_in(&self) -> Option<&str> {
        let mut probed = self.namespaces.iter().filter(|(_, facts)| !facts.shares_probe);
        probed.find(|(name, _)| self.status(name).is_some()).map(|(name, _)| name.as_str())
    }

    /// The place in `webhooks` of the one that the API server calls for this namespace.
    pub fn webhook_for(&self, namespace: &str) -> Option<usize> {
        let labels = self.labels(namespace)?;
        self.webhooks.as_ref()?.iter().position(|webhook| {
            Selector::try_from(webhook.namespace_selector.clone().unwrap_or_default())
                .is_ok_and(|selector| selector.matches(labels))
        })
    }

    /// Whether the configuration alone shows that no guard is called for this namespace.
    pub fn leaves_out(&self, namespace: &str) -> bool {
        match (&self.webhooks, self.labels(namespace)) {
            (Some(webhooks), None) => webhooks.is_empty(),
            (Some(_), Some(_)) => self.webhook_for(namespace).is_none(),
            // The chart leaves these out whatever its values.
            (None, labels) => {
                let ignore = labels.and_then(|labels| labels.get(IGNORE_LABEL));
                namespace == "kube-system" || ignore.is_some_and(|value| value == "true")
            }
        }
    }

    /// How the guard covers the workload that these autoscalers target.
    pub fn coverage(&self, autoscalers: &AutoscalerSet) -> Coverage {
        let Some(workload) = autoscalers.all().first().map(|one| one.workload()) else {
            let autoscalers = autoscalers.clone();
            return Coverage { guard_state: GuardState::NoHpa, mode: None, autoscalers };
        };
        let (namespace, status) = (&*workload.namespace, self.status(&workload.namespace));
        let is_read = |kind| kind == AutoscalerKind::Hpa || self.reads_scaled_objects(namespace);
        let autoscalers: AutoscalerSet =
            autoscalers.all().iter().filter(|one| is_read(one.kind)).cloned().collect();

        let resource = self.resources.get(&(workload.group.clone(), workload.kind.clone()));
        let is_guarded = resource.and_then(|resource| self.guards(namespace, resource));
        let guard_state = match self.state_in(namespace) {
            guard_state @ (GuardState::NotInstalled | GuardState::NamespaceSkipped) => guard_state,
            _ if is_guarded == Some(false) => GuardState::KindNotGuarded,
            GuardState::Covered | GuardState::Unknown if autoscalers.is_empty() => {
                GuardState::NoHpa
            }
            GuardState::Covered if is_guarded.is_none() => GuardState::Unknown,
            guard_state => guard_state,
        };

        let label = self.mode_label(namespace).and_then(Result::ok);
        let label = label.filter(|_| status.is_none_or(|status| status.reads_namespace_modes));
        // Whatever could not be read may be anything from the gentlest mode to the strictest.
        let is_default_known = status
            .filter(|status| !status.reads_namespace_modes || self.labels(namespace).is_some());
        let [gentlest, strictest] = [Mode::Off, Mode::Enforce].map(|guess| {
            autoscalers.mode(label, is_default_known.map_or(guess, |status| status.mode))
        });
        let is_in_force =
            matches!(guard_state, GuardState::Covered | GuardState::Stale | GuardState::Unknown);
        let mode = (is_in_force && gentlest == strictest).then_some(gentlest);
        Coverage { guard_state, mode, autoscalers }
    }

    pub fn labels(&self, namespace: &str) -> Option<&BTreeMap<String, String>> {
        self.namespaces.get(namespace)?.labels.as_ref()
    }

    pub fn mode_label(&self, namespace: &str) -> Option<Result<Mode, Problem>> {
        self.labels(namespace)?.get(annotations::MODE).map(|label| Mode::of_namespace(label))
    }

    pub fn state_in(&self, namespace: &str) -> GuardState {
        match self.namespaces.get(namespace).map(|facts| &facts.probe) {
            Some(Probe::Answered(status)) if status.is_stale => GuardState::Stale,
            Some(Probe::Answered(_)) => GuardState::Covered,
            _ if self.webhooks.as_ref().is_some_and(Vec::is_empty) => GuardState::NotInstalled,
            _ if self.leaves_out(namespace) => GuardState::NamespaceSkipped,
            Some(Probe::Unanswered) => GuardState::NotAnswering,
            _ => GuardState::Unknown,
        }
    }

    /// Whether the guard knows a resource and its webhook is sent it, as far as either can be told.
    fn guards(&self, namespace: &str, resource: &str) -> Option<bool> {
        let said = self.status(namespace).map(|status| &status.resources);
        let said = said.map(|resources| resources.split(' ').any(|one| one == resource));
        let webhook =
            self.webhook_for(namespace).and_then(|place| self.webhooks.as_ref()?.get(place));
        let sent = webhook.map(|webhook| {
            webhook.rules.iter().flatten().any(|rule| {
                let mut groups = rule.api_groups.iter().flatten();
                groups.any(|group| {
                    let mut names = rule.resources.iter().flatten();
                    names.any(|name| kind::qualified_resource(name, group) == resource)
                })
            })
        });
        let is_usual = Kind::always_guarded().iter().any(|k| k.qualified_resource() == resource);
        [said, sent, is_usual.then_some(true)].into_iter().flatten().min()
    }
}

impl GuardState {
    /// Why the guard does not cover the workload, where that is known.
    pub fn obstacle(self) -> Option<&'static str> {
        Some(match self {
            Self::Covered | Self::Unknown => return None,
            Self::NotInstalled => "the guard is not installed",
            Self::NamespaceSkipped => "the guard's webhook leaves this namespace out",
            Self::KindNotGuarded => "its kind is not among the chart's extraKinds",
            Self::NotAnswering => "the guard is not answering in this namespace",
            Self::Stale => "the guard has lost its watch on HPAs",
            Self::NoHpa => "its ScaledObject has no HPA",
        })
    }
}

impl Coverage {
    /// Whether the guard's own answer shows that it enforces here.
    pub fn is_enforced(&self) -> bool {
        self.guard_state == GuardState::Covered && self.mode == Some(Mode::Enforce)
    }

    /// Why a freeze or a floor would not hold. What could not be read is taken to be in order.
    pub fn freeze_obstacle(&self) -> Option<String> {
        if let Some(obstacle) = self.guard_state.obstacle() {
            return Some(obstacle.to_owned());
        }
        let mode = self.mode.unwrap_or_else(|| self.autoscalers.mode(None, Mode::Enforce));
        (mode != Mode::Enforce).then(|| {
            format!(
                "the guard is not enforcing (mode {}); set hpa-guard.io/mode=enforce on each of \
                 the workload's autoscalers",
                mode.as_str()
            )
        })
    }
}
