//! What would become of one workload without the guard.

use serde_json::json;

use super::Severity::{self, Info, Warning};
use super::fixes::merge_patch;
use super::{Code, Finding};
use crate::cli::coverage::GuardState;
use crate::cli::coverage::status::{FreezeStatus, WorkloadStatus};
use crate::cli::objects::kubectl_name;
use crate::cli::objects::last_write::{HANDOVER, SpecWriter};
use crate::cli::objects::pods::OwnerRef;
use crate::cli::writers::risk::{Evidence, Risk, UnknownWriter};
use crate::model::{Autoscaler, AutoscalerKind, AutoscalerSet, Tool};
use crate::text::{self, shell_word};

pub struct Leaving<'a> {
    pub status: &'a WorkloadStatus,
    pub autoscalers: &'a AutoscalerSet,
    pub writers: &'a [SpecWriter],
    pub controller: Option<&'a OwnerRef>,
    /// Another program keeps it at 0, and will wake it.
    pub is_parked: bool,
    pub api_version: &'a str,
    pub count_path: &'a [String],
}

impl Leaving<'_> {
    /// A warning for whatever the uninstall would change, and a note for what is so already.
    pub fn findings(&self) -> Vec<Finding> {
        let writers = &self.status.writers;
        let asking = writers.at_risk.iter().filter(|risk| risk.deploys);
        let held = match (&self.status.frozen, self.status.replicas) {
            (Some(freeze), live) if freeze.replicas > 0 || freeze.is_floor || live > Some(0) => {
                Some(self.freeze(freeze))
            }
            (Some(_), _) | (None, Some(0)) => self.at_zero(),
            (None, _) => None,
        };
        (held.into_iter())
            .chain(asking.map(|risk| self.still_asks(risk)))
            .chain(writers.not_known.iter().map(|doubt| self.may_still_ask(doubt)))
            .collect()
    }

    fn freeze(&self, freeze: &FreezeStatus) -> Finding {
        let WorkloadStatus { min, max, .. } = self.status;
        let (replicas, unfreeze) = (freeze.replicas, self.status.unfreeze_command());
        let message = format!(
            "it {}; without the guard, its autoscaler may take it anywhere from {min} to {max}",
            freeze.predicate()
        );
        let below = self.autoscalers.configured_by().filter(|one| one.min < replicas);
        let raises: Vec<_> = below.map(|one| raise_minimum(one, replicas)).collect();
        let fix = if raises.is_empty() {
            unfreeze
        } else {
            format!(
                "{} && {unfreeze}  # put that range in its manifest too  # or, if fewer pods will \
                 do: {unfreeze}",
                raises.join(" && ")
            )
        };
        self.finding(Code::FreezeWouldEnd, self.severity(), message, fix)
    }

    fn at_zero(&self) -> Option<Finding> {
        let (status, unfreeze) = (self.status, self.status.unfreeze_command());
        let (severity, cause, fix) = if status.frozen.is_some() {
            (Warning, "it is frozen at 0", format!("# when the work is done: {unfreeze}"))
        } else if status.left_at_zero {
            (Warning, "its freeze has ended and left it at 0", unfreeze)
        } else if self.is_parked || self.autoscalers.is_kedas() || self.autoscalers.holds_zero() {
            return None;
        } else {
            let (scale, count) = (status.workload().kubectl("scale"), status.min.max(1));
            (Info, "it was scaled to 0", format!("# if it should run: {scale} --replicas={count}"))
        };
        let message = format!("{cause}, and uninstalling the guard will not start it");
        Some(self.finding(Code::StaysAtZero, severity, message, fix))
    }

    fn still_asks(&self, Risk { writer, replicas, evidence, .. }: &Risk) -> Finding {
        let count = replicas
            .map_or("a count".to_owned(), |count| text::counted(count, "replica", "replicas"));
        let message = format!(
            "{writer} still asks for {count}; without the guard, its next deploy would overwrite \
             the autoscaler's count"
        );
        let has_manifest = matches!(evidence, Evidence::LastApplied | Evidence::HelmRelease);
        let fix =
            format!("# {} Do that while the mode is enforce.", self.cure(writer, has_manifest));
        self.finding(Code::StillAsks, self.severity(), message, fix)
    }

    /// An unknown writer is taken for an operator only if some resource controls the workload.
    fn cure(&self, writer: &str, has_manifest: bool) -> String {
        match (Tool::of(writer), self.controller) {
            (Tool::Other, Some(OwnerRef { kind, name, .. })) if !has_manifest => {
                format!("Leave the count out of {kind} {name}, if its operator allows that.")
            }
            (tool, _) => tool.row().fix.to_owned(),
        }
    }

    fn may_still_ask(&self, UnknownWriter { writer, lack, last_asked }: &UnknownWriter) -> Finding {
        let earlier = last_asked.map(|count| format!(", as it did when it last asked for {count}"));
        let unknown = format!(
            "nothing shows whether {writer} still names a count{}",
            earlier.unwrap_or_default()
        );
        let would_tell = format!("what would tell: {}", lack.would_tell());
        let applies = self.writers.iter().any(|one| one.applies && one.manager == *writer);
        if !applies || self.writers.iter().any(|one| one.owns_count) {
            let severity = if last_asked.is_some() { self.severity() } else { Info };
            return self.finding(Code::MayStillAsk, severity, unknown, format!("# {would_tell}"));
        }
        let message = format!(
            "{unknown}, and nobody owns the count, so its next apply could overwrite it; with an \
             owner, an apply that is not forced fails with a conflict instead"
        );
        let fields = self.count_path.iter().rev();
        let entry = json!({
            "manager": HANDOVER,
            "operation": "Update",
            "subresource": "scale",
            "apiVersion": self.api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields.fold(json!({}), |inner, key| json!({format!("f:{key}"): inner})),
        });
        let patch = json!([{"op": "add", "path": "/metadata/managedFields/-", "value": entry}]);
        let (command, patch) = (self.status.workload().kubectl("patch"), patch.to_string());
        let fix = format!("{command} --type=json -p {}  # {would_tell}", shell_word(&patch));
        self.finding(Code::UnownedCount, Warning, message, fix)
    }

    /// Where the guard does not enforce, its going changes nothing.
    fn severity(&self) -> Severity {
        // One that is down or stale for now has kept the count until now.
        let is_out_for_now =
            matches!(self.status.guard_state, GuardState::NotAnswering | GuardState::Stale);
        if self.status.enforced == Some(false) && !is_out_for_now { Info } else { Warning }
    }

    fn finding(&self, code: Code, severity: Severity, message: String, fix: String) -> Finding {
        let WorkloadStatus { namespace, kind, name, .. } = self.status;
        Finding::new(code, severity, namespace, &kubectl_name(kind, name), message, fix)
    }
}

fn raise_minimum(autoscaler: &Autoscaler, count: i32) -> String {
    let max = autoscaler.max.max(count);
    let spec = match autoscaler.kind {
        AutoscalerKind::Hpa => json!({"minReplicas": count, "maxReplicas": max}),
        AutoscalerKind::ScaledObject => json!({"minReplicaCount": count, "maxReplicaCount": max}),
    };
    let object = kubectl_name(autoscaler.kind.noun(), &autoscaler.name);
    merge_patch(&text::kubectl("patch", &autoscaler.namespace, &object), &json!({"spec": spec}))
}
