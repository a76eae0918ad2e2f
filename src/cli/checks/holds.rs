//! What a hold has left behind: a count that nobody sets.

use super::Severity::Warning;
use super::{Code, Finding};
use crate::cli::objects::kubectl_name;
use crate::cli::objects::workload::Workload;
use crate::model::{Ledger, Record};
use crate::policy::history::{self, POLICY_DENIED};
use crate::text;

/// The hold that was the last thing to happen to a workload's count, if it was.
pub fn last_hold(ledger: &Ledger) -> Option<&Record> {
    history::open_hold(ledger)
}

/// Reports a workload that is still at a held count, and has no autoscaler.
pub fn stranded(hold: &Record, workload: &Workload) -> Option<Finding> {
    let (kept, asked) = (hold.result?, hold.asked?);
    let is_same_object = hold.uid.is_empty() || hold.uid == workload.uid;
    if !is_same_object || workload.replicas != Some(kept) || kept == asked {
        return None;
    }
    let reference = &workload.reference;
    // A report that rests on a note knows only the field manager.
    let writer = if hold.user.is_empty() { &hold.field_manager } else { &hold.user };
    let asked_for = text::counted(asked, "replica", "replicas");
    let message = format!(
        "{writer} asked for {asked_for} and was held at {kept}, and no autoscaler sets the count \
         now"
    );
    let scale =
        format!("{} --current-replicas={kept} --replicas={asked}", reference.kubectl("scale"));
    let fix = if hold.reason == POLICY_DENIED {
        // A scale write would get round the policy.
        format!("# deploy a count that the policy allows: {}", hold.message)
    } else if asked > kept {
        scale
    } else {
        format!("# if fewer pods are meant: {scale}")
    };
    let object = kubectl_name(&reference.kind, &reference.name);
    Some(Finding::new(Code::StrandedCount, Warning, &reference.namespace, &object, message, fix))
}
