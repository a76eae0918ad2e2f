//! Answers a write to a workload or to its `/scale`.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::change::Change;
use super::memory::Hold;
use super::review::Request;
use super::{Answer, Guard, Hint, Owed, wording};
use crate::model::kind::USUAL_PATH;
use crate::model::note::Note;
use crate::model::protocol::CALLED;
use crate::model::{Action, Kind, Mode, Name, Record, Via, WorkloadRef};
use crate::policy::{self, Decision, Reason, Verdict, Write, ownership};
use crate::text;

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
        let write = self.describe(request, &change, &groups, &workload, now);
        let facts = self.index.find(&workload);
        let decision = policy::decide(&write, &facts, &self.settings, now);

        let mut answer = Answer::allow(&request.uid, decision.reason, decision.mode);
        let note = self.patch(request, &change, &write, decision, now, &mut answer)?;
        answer.hint = self.hint(&change, &write, decision, &workload);
        if request.is_dry_run() && self.settings.is_own(write.user) {
            answer.warnings.push(CALLED.to_owned());
        }
        if decision.is_recorded() {
            let message = wording::explain(&write, decision, &workload, &facts.autoscalers, now);
            let (action, result) = match decision.verdict {
                Verdict::Pass => (Action::Passed, write.asked),
                Verdict::Set(result) => (Action::Held, Some(result)),
                Verdict::Refuse => (Action::Refused, write.live),
            };
            match (action, decision.mode) {
                (Action::Refused, Mode::Enforce) => answer.refusal = Some(message.clone()),
                (Action::Refused | Action::Held, _) => answer.warnings.push(message.clone()),
                _ => {}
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
                field_manager: write.manager.map_or("", |manager| manager.name).to_owned(),
                write: via,
                live: write.live,
                asked: write.asked,
                result,
                action,
                reason: decision.reason.as_str().to_owned(),
                mode: decision.mode,
                message,
                patch: answer.patch.clone(),
            };
            answer.records.push(Arc::new(record.bounded()));
        }
        // A scale write does not say what the manifest wants.
        if !request.is_dry_run() && via != Via::Scale {
            // An owner that is told the live count stops asking for another.
            let is_told = answer.hint.as_ref().is_some_and(|hint| hint.owed == Owed::TellOwner);
            let is_kept = decision.kept_count().is_some() && !is_told;
            let hold = answer.records.first().filter(|_| is_kept);
            let release = note.as_ref().and_then(|_| metadata.release());
            let hold = hold.map(|record| Hold { record: Arc::clone(record), note, release });
            self.remember(workload, &write, hold, now);
        }
        Ok(answer)
    }

    /// A deleted workload has no count to strand. This is sent where the guard cannot look it up.
    fn forget(&self, request: &Request, kind: &Kind) -> Answer {
        if let Some(deleted) = request.old_object.as_ref().filter(|_| !request.is_dry_run()) {
            let (namespace, name) = (&deleted.metadata.namespace, &deleted.metadata.name);
            self.memory.holds.remove(&WorkloadRef::new(namespace, &kind.group, &kind.name, name));
        }
        self.allow(&request.uid, Reason::NotGuarded)
    }

    fn describe<'a>(
        &self,
        request: &'a Request,
        change: &Change<'a>,
        groups: &'a [&'a str],
        workload: &WorkloadRef,
        now: Timestamp,
    ) -> Write<'a> {
        let (user, asked) = (&*request.user_info.username, change.asked());
        // An operator's writes are most of the reviews, and need neither of these looks.
        let is_helm = change.manager.is_some_and(ownership::Manager::is_helm);
        let is_deploy_tool = is_helm || change.manager.is_some_and(|by| self.settings.deploys(by));
        Write {
            via: change.via,
            live: change.live(),
            asked,
            user,
            groups,
            manager: change.manager,
            is_helms: is_helm && change.new.metadata.release().is_some(),
            drops_count: is_deploy_tool && asked.unwrap_or(1) == 1 && change.drops_count(),
            is_repeated_create: change.via == Via::Create
                && self.memory.creates.get(&create_key(workload, user, asked), now).is_some(),
        }
    }

    /// Returns the note that the patch leaves.
    fn patch(
        &self,
        request: &Request,
        change: &Change,
        write: &Write,
        decision: Decision,
        now: Timestamp,
        answer: &mut Answer,
    ) -> Result<Option<Note>> {
        let mut note = None;
        if let Some(kept) = decision.kept_count() {
            answer.patch.push(change.count.set(kept));
            if write.via == Via::Workload {
                // Not for a dry run, or every diff would show it.
                let is_noted = write.is_helms
                    && !write.drops_count
                    && !request.is_dry_run()
                    && self.settings.follow_up.is_some();
                let awaits = decision.reason == Reason::AwaitingAutoscaler;
                note = is_noted.then(|| change.note(kept, awaits, now)).flatten();
                answer.patch.extend(change.annotate(note.as_ref())?);
            }
        }
        let owners = change.claims.previous_owners();
        let ownership = ownership::settle(write, decision, &owners, &self.settings);
        answer.patch.extend(change.claims.edits(ownership)?);
        Ok(note)
    }

    fn hint(
        &self,
        change: &Change,
        write: &Write,
        decision: Decision,
        workload: &WorkloadRef,
    ) -> Option<Hint> {
        let follow_up =
            self.settings.follow_up.as_ref().filter(|_| decision.mode == Mode::Enforce)?;
        let has_listed_owner = || {
            let controller = change.new.metadata.controller();
            controller.is_some_and(|(owner, _)| follow_up.owner_kind(&owner, workload).is_some())
        };
        let owed = match (decision.reason, decision.verdict, write.via) {
            (Reason::AwaitingAutoscaler, ..) => Owed::HandBack,
            (Reason::Frozen, Verdict::Pass, Via::Create) => Owed::Freeze,
            (Reason::Frozen, ..) => return None,
            (_, Verdict::Set(_), Via::Workload) if has_listed_owner() => Owed::TellOwner,
            _ => return None,
        };
        Some(Hint { workload: workload.clone(), owed, counts: (write.live, write.asked) })
    }

    fn remember(&self, workload: WorkloadRef, write: &Write, hold: Option<Hold>, now: Timestamp) {
        if write.via == Via::Create && hold.is_some() {
            self.memory.creates.insert(create_key(&workload, write.user, write.asked), (), now);
        }
        // A manifest that names no count asks for none.
        let names_count = write.asked.is_some() && !write.drops_count;
        match hold.filter(|hold| names_count && !hold.record.hpas.is_empty()) {
            Some(hold) => self.memory.holds.insert(workload, hold, now),
            None => self.memory.holds.remove(&workload),
        }
    }
}

fn create_key(
    workload: &WorkloadRef,
    user: &str,
    asked: Option<i32>,
) -> (WorkloadRef, Name, Option<i32>) {
    (workload.clone(), text::clip(user, 256).into(), asked)
}
