//! Answers a write to a workload or to its `/scale`.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::change::Change;
use super::review::Request;
use super::{Answer, Guard, Hint, wording};
use crate::model::kind::USUAL_PATH;
use crate::model::note::HELD;
use crate::model::protocol::CALLED;
use crate::model::{Action, Kind, Mode, Record, Tool, Via, WorkloadRef};
use crate::policy::{self, Reason, Verdict, Write};

fn action_and_result(verdict: Verdict, write: &Write) -> (Action, Option<i32>) {
    match verdict {
        Verdict::Pass => (Action::Passed, write.asked),
        Verdict::Set(result) => (Action::Held, Some(result)),
        Verdict::Refuse => (Action::Refused, write.live),
    }
}

impl Guard {
    pub(super) fn judge(&self, request: &Request, kind: &Kind, now: Timestamp) -> Result<Answer> {
        let via = match (&*request.operation, request.sub_resource.as_deref().unwrap_or("")) {
            ("UPDATE", "") => Via::Workload,
            ("UPDATE", "scale") => Via::Scale,
            ("CREATE", "") => Via::Create,
            ("DELETE", "") => return Ok(self.forget(request, kind)),
            _ => return Ok(self.allow(&request.uid, Reason::NotGuarded)),
        };
        let path: Vec<_> = match via {
            Via::Scale => USUAL_PATH.into(),
            _ => kind.replicas_path.iter().map(String::as_str).collect(),
        };
        let change = Change::read(request, via, &path)?;
        let metadata = &change.new.metadata;
        if kind.is_left_to_its_controller() && metadata.controller().is_some() {
            return Ok(self.allow(&request.uid, Reason::NotGuarded));
        }
        let workload = WorkloadRef::new(
            request.namespace.as_deref().unwrap_or(&metadata.namespace),
            &kind.group,
            &kind.name,
            request.name.as_deref().unwrap_or(&metadata.name),
        );
        anyhow::ensure!(workload.is_plausible(), "no object can have so long a name");

        let groups: Vec<_> = request.user_info.groups.iter().map(|group| &**group).collect();
        let owners = change.claims.previous_owners();
        let before = change.old.map(|old| old.metadata.as_stored(change.live(), &owners));
        let tool = change.manager.map_or(Tool::Other, |by| Tool::of(by.name));
        let write = Write {
            via,
            is_dry_run: request.is_dry_run(),
            kind,
            name: &workload.name,
            live: change.live(),
            asked: change.asked(),
            user: &request.user_info.username,
            groups: &groups,
            manager: change.manager,
            tool,
            manifest: change.manifest(tool),
            release: metadata.release(),
            changes_spec: change.changes_spec(),
            replaces_pods: change.replaces_pods(kind),
            changes_annotations: change.changes_annotations(),
            keeps_note: metadata.annotation(HELD).is_some(),
            has_room_for_note: change.has_room_for_note(),
            before: &before.unwrap_or_default(),
            owners: &owners,
        };
        let facts = self.facts(&workload, now);
        let outcome = policy::decide(&write, &facts, &self.settings, now);
        let decision = outcome.decision;

        let mut answer = Answer::allow(&request.uid, decision.reason, decision.mode);
        answer.patch = change.patch(&outcome)?;
        answer.hint = outcome.reconcile_after.map(|after| Hint {
            workload: workload.clone(),
            after,
            counts: (write.live, write.asked),
        });
        if write.is_dry_run && self.settings.is_own(write.user) {
            answer.warnings.push(CALLED.to_owned());
        }
        if outcome.is_recorded {
            let message = wording::explain(&write, &outcome, &workload, &facts, now);
            let (action, result) = action_and_result(decision.verdict, &write);
            let switches_off = decision.reason == Reason::Zero && write.asked == Some(0);
            if action == Action::Refused && decision.mode == Mode::Enforce {
                answer.refusal = Some(message.clone());
            } else if action != Action::Passed || switches_off {
                answer.warnings.push(message.clone());
            }
            let record = Record {
                time: now,
                request_uid: request.uid.to_owned(),
                namespace: workload.namespace.as_str().to_owned(),
                api_version: kind.api_version(&request.resource.version),
                kind: kind.name.clone(),
                name: workload.name.as_str().to_owned(),
                uid: change.old.unwrap_or(change.new).metadata.uid.to_owned(),
                hpas: facts.autoscalers.names(),
                user: write.user.to_owned(),
                by_autoscaler: self.settings.is_autoscaler(write.user),
                field_manager: write.manager_name().to_owned(),
                write: via,
                live: write.live,
                asked: write.asked,
                result,
                action,
                reason: decision.reason.as_str().to_owned(),
                mode: decision.mode,
                message,
                patch: answer.patch.clone(),
                impersonator: String::new(),
            };
            answer.records.push(Arc::new(record.bounded()));
        }
        self.remember(workload, outcome.remember, now);
        Ok(answer)
    }

    /// A deleted workload has no count to strand. This is sent where the guard cannot look it up.
    fn forget(&self, request: &Request, kind: &Kind) -> Answer {
        if let Some(deleted) = request.old_object.as_ref().filter(|_| !request.is_dry_run()) {
            let (namespace, name) = (&deleted.metadata.namespace, &deleted.metadata.name);
            self.memory.remove(&WorkloadRef::new(namespace, &kind.group, &kind.name, name));
        }
        self.allow(&request.uid, Reason::NotGuarded)
    }
}
