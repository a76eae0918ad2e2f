//! What each writer sends, whether the API server calls the guard for it, and what it stores.

use crate::judge::{Fact, Sent};
use crate::model::note::Note;
use crate::model::{Tool, Via};
use crate::moves::{Count, Writer};
use crate::policy::ownership::{Manager, Ownership};
use crate::policy::{
    self, Decision, Freshness, Manifest, NoteEdit, Outcome, Reason, StoredObject, Verdict, Write,
};
use crate::world::{CAP, GUARD, World, release, set_of};

const fn manager(name: &'static str, applies: bool) -> Manager<'static> {
    Manager { name, applies }
}

/// The first are the writers', in their order.
const MANAGERS: [Manager; 12] = [
    manager("helm", true),
    manager("helm", false),
    manager("kubectl-client-side-apply", false),
    manager("kubectl", true),
    manager("kapp", false),
    manager("helm", true),
    manager("argocd-controller", false),
    manager("operator", false),
    manager("HashiCorp", false),
    manager("kubectl-label", false),
    manager("kube-controller-manager", false),
    manager(GUARD, false),
];
const PERSON: usize = 9;
const CONTROLLER: usize = 10;
const OWN: usize = 11;

/// A bit for each of the managers.
type Owners = u16;

fn listed(owners: Owners) -> Vec<Manager<'static>> {
    (0..MANAGERS.len()).filter(|place| owners >> place & 1 == 1).map(|it| MANAGERS[it]).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    uid: u8,
    version: u8,
    generation: i64,
    pub count: i32,
    owners: Owners,
    note: Option<Note>,
    /// The count in Helm's release, and in the last-applied annotation.
    manifests: [Option<i32>; 2],
}

impl Workload {
    pub fn installed() -> Self {
        let manifests = [Some(3); 2];
        Self { uid: 0, version: 0, generation: 1, count: 3, owners: 1, note: None, manifests }
    }

    pub fn appliers(&self) -> usize {
        MANAGERS
            .iter()
            .enumerate()
            .filter(|(at, it)| it.applies && self.owners >> at & 1 == 1)
            .count()
    }
}

/// One request, as it is before admission.
#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts of a request")]
struct Request {
    via: Via,
    user: &'static str,
    by: usize,
    asked: i32,
    owners: Owners,
    manifest: Manifest,
    changes_spec: bool,
    changes_annotations: bool,
    /// A PUT of a manifest has none of the stored annotations.
    wipes_note: bool,
    is_dry_run: bool,
}

impl World {
    pub fn stored(&self) -> StoredObject {
        let workload = &self.workload;
        StoredObject {
            uid: [char::from(b'a' + workload.uid)].iter().collect(),
            resource_version: [char::from(workload.version)].iter().collect(),
            generation: workload.generation,
            count: Some(workload.count),
            appliers: workload.appliers(),
            note: workload.note.clone(),
            release: release(),
            ..StoredObject::default()
        }
    }

    /// An update by this manager that sets the count and nothing else.
    fn request(&self, by: usize, asked: i32) -> Request {
        Request {
            via: Via::Workload,
            user: "someone",
            by,
            asked,
            owners: if asked == self.workload.count { self.workload.owners } else { 1 << by },
            manifest: Manifest::Unseen,
            changes_spec: false,
            changes_annotations: false,
            wipes_note: false,
            is_dry_run: false,
        }
    }

    /// Nothing if the chart's webhooks do not match, or if no guard pod is called.
    fn review(&mut self, request: Request) -> Option<Outcome> {
        let workload = &self.workload;
        let is_matched = request.via == Via::Create
            || request.asked != workload.count
            || (request.via == Via::Workload && workload.note.is_some());
        let facts = self.facts(self.route).filter(|_| is_matched && self.has_webhook)?;
        let is_create = request.via == Via::Create;
        let write = Write {
            via: request.via,
            is_dry_run: request.is_dry_run,
            kind: self.setup.kind(),
            name: "web",
            live: (!is_create).then_some(workload.count),
            asked: Some(request.asked),
            user: request.user,
            groups: &[],
            manager: Some(MANAGERS[request.by]),
            tool: Tool::of(MANAGERS[request.by].name),
            manifest: request.manifest,
            release: release(),
            changes_spec: request.changes_spec,
            replaces_pods: request.changes_spec && !self.setup.is_deployment,
            changes_annotations: request.changes_annotations,
            keeps_note: !request.wipes_note,
            has_room_for_note: true,
            before: &if is_create { StoredObject::default() } else { self.stored() },
            owners: &listed(workload.owners),
        };
        self.clock += 1;
        let outcome = policy::decide(&write, &facts, self.setup.settings(), self.now());
        self.clock -= i64::from(outcome.remember.event.is_none());
        let is_lagging =
            facts.autoscalers != set_of(&self.autoscalers) || facts.freshness != Freshness::Fresh;
        self.judge.answered(&write, &outcome, is_lagging, &self.autoscalers, self.clock);
        self.take(self.route, &outcome);
        if outcome.is_recorded && !request.is_dry_run && write.live > Some(0) {
            self.record_sign_of_life(self.route);
        }
        Some(outcome)
    }

    /// The workload as the request leaves it, or would.
    fn send(&mut self, request: Request) -> (Workload, Option<Outcome>) {
        let (outcome, old) = (self.review(request), &self.workload);
        let note = old.note.clone().filter(|_| !request.wipes_note);
        let mut new = Workload { count: request.asked, owners: request.owners, note, ..*old };
        if let Some(Outcome { decision, ownership, note, .. }) = &outcome {
            if decision.verdict == Verdict::Refuse && decision.mode == crate::model::Mode::Enforce {
                return (old.clone(), outcome);
            }
            new.count = decision.kept_count().unwrap_or(new.count);
            match ownership {
                Ownership::Leave => {}
                Ownership::Release => new.owners = 0,
                Ownership::Restore => new.owners = old.owners,
            }
            match note {
                NoteEdit::Leave => {}
                NoteEdit::Set(note) => new.note = Some(note.clone()),
                NoteEdit::End | NoteEdit::Sweep => new.note = None,
            }
        }
        let changes_annotations = request.changes_annotations || new.note != old.note;
        let changes_spec = request.changes_spec || new.count != old.count;
        new.generation +=
            i64::from(changes_spec || (changes_annotations && self.setup.is_deployment));
        new.version += u8::from(changes_annotations || new != *old);
        if self.is_denied(request, &new) {
            return (old.clone(), outcome);
        }
        if !request.is_dry_run {
            self.judge.ran_until(old.count > 0, self.clock);
            self.workload = new.clone();
        }
        (new, outcome)
    }

    fn is_denied(&self, request: Request, new: &Workload) -> bool {
        self.has_cap && request.via == Via::Workload && new.count > CAP
    }

    pub fn is_awaiting(&self) -> bool {
        self.workload.note.as_ref().is_some_and(|note| note.awaits_autoscaler)
    }

    pub fn deploy_in_vain(&mut self, writer: Writer, count: Count) {
        let (workload, judge) = (self.workload.clone(), self.judge.clone());
        self.deploy(writer, count);
        (self.workload, self.judge) = (workload, judge);
    }

    pub fn deploy(&mut self, writer: Writer, count: Count) {
        let before = self.workload.clone();
        let (live, changes_spec) = (before.count, count == Count::LiveWithNewImage);
        let named = match count {
            Count::Dropped => None,
            Count::Of(count) => Some(count),
            Count::Live | Count::LiveWithNewImage => Some(live),
        };
        let manifest = named.map_or(Manifest::NoCount, Manifest::Count);
        let by = if writer == Writer::Nelm { Writer::Helm4 } else { writer } as usize;
        let store = match writer {
            Writer::Helm3 | Writer::Helm4 | Writer::Nelm => Some(0),
            Writer::KubectlClientSide | Writer::ArgoCd => Some(1),
            _ => None,
        };
        let earlier = store.and_then(|store| before.manifests[store]);
        let mut request = if MANAGERS[by].applies {
            let others = before.owners & !(1 << by);
            if writer == Writer::Helm4 && others != 0 && named.is_some_and(|it| it != live) {
                return self.judge.note_if(others == 1 << OWN, Fact::WriteFailed);
            }
            let is_given_up = others == 0 && before.owners != 0;
            let request = self.request(by, named.unwrap_or(if is_given_up { 1 } else { live }));
            let owners = if named.is_some() { request.owners | 1 << by } else { others };
            Request { owners, manifest, ..request }
        } else if store.is_some() {
            let request = self.request(by, named.or(earlier.map(|_| 1)).unwrap_or(live));
            let shows = writer != Writer::Helm3;
            let manifest = if shows { manifest } else { Manifest::Unseen };
            Request { manifest, changes_annotations: shows && named != earlier, ..request }
        } else if writer == Writer::Terraform {
            self.request(by, named.unwrap_or(live))
        } else {
            let changes_annotations = writer == Writer::Kapp;
            Request {
                wipes_note: true,
                changes_annotations,
                ..self.request(by, named.unwrap_or(1))
            }
        };
        request.changes_spec = changes_spec;

        let is_idle = request.asked == live && !changes_spec && !request.changes_annotations;
        let (is_sent, mut outcome) = if writer == Writer::Nelm {
            let (preview, outcome) = self.send(Request { is_dry_run: true, ..request });
            let is_different =
                changes_spec || (preview.count, &preview.note) != (live, &before.note);
            (is_different, outcome)
        } else {
            let patches = (store.is_some() && !MANAGERS[by].applies) || writer == Writer::Terraform;
            (!(is_idle && patches), None)
        };
        if is_sent {
            outcome = self.send(request).1;
        }
        let hold = outcome.map(|it| it.decision).filter(|it| it.kept_count().is_some());
        let result = hold.and_then(Decision::kept_count).unwrap_or(request.asked);
        if self.is_denied(request, &Workload { count: result, ..before.clone() }) {
            return;
        }
        if writer == Writer::Kapp {
            let count = self.workload.count;
            self.send(Request { manifest, changes_annotations: true, ..self.request(by, count) });
        }
        if let Some(store) = store {
            self.workload.manifests[store] = named;
        }
        // A manifest that goes on naming no count asks for nothing.
        let ends_note = before.note.is_some() && self.workload.note.is_none();
        if named.is_none() && request.asked == live && !ends_note {
            if !self.is_called() {
                self.judge.missed_a_drop();
            }
            return;
        }
        let sent = Sent {
            asked: request.asked,
            result,
            is_named: named.is_some(),
            has_note: is_sent && self.workload.note.is_some(),
            is_by_release: MANAGERS[by].name == "helm",
            awaits_autoscaler: hold.is_some_and(|it| !it.is_targeted),
            is_traceless: !is_sent && request.asked == live && writer != Writer::Nelm,
            is_missed: !self.is_called()
                && before.generation == self.workload.generation
                && before.appliers() >= self.workload.appliers(),
        };
        self.judge.asked(sent, &self.autoscalers, self.has_fault(), self.clock);
    }

    /// `kubectl label`, or `kubectl rollout restart`.
    pub fn touch(&mut self, changes_spec: bool) {
        self.send(Request { changes_spec, ..self.request(PERSON, self.workload.count) });
        self.workload.version += 1;
    }

    /// It is deleted, and restored from a backup with its note.
    pub fn recreate(&mut self) {
        let by = Writer::Operator as usize;
        self.send(Request { via: Via::Create, owners: 1 << by, ..self.request(by, 2) });
        self.workload.uid += 1;
        self.judge.asked(Sent::plain(2, self.workload.count), &self.autoscalers, true, self.clock);
    }

    pub fn scale(&mut self, user: &'static str, count: i32) -> Option<Outcome> {
        let request = self.request(if user == GUARD { OWN } else { CONTROLLER }, count);
        // A scale write becomes the owner only of a count that had one.
        let owners = if self.workload.owners == 0 || count == 0 { 0 } else { request.owners };
        self.send(Request { via: Via::Scale, user, owners, ..request }).1
    }

    pub fn scale_by_hand(&mut self, count: i32) -> bool {
        let live = self.workload.count;
        if count == live {
            return false;
        }
        let decision = self.scale("someone", count).map(|it| it.decision);
        let result = self.workload.count;
        // A freeze or a floor is a count that someone has chosen.
        let is_held =
            decision.is_some_and(|it| it.kept_count().is_some() && it.reason != Reason::Frozen);
        if result != live || is_held {
            let sent = Sent::plain(if is_held { count } else { result }, result);
            let sent = Sent { is_traceless: result == live, ..sent };
            self.judge.asked(sent, &self.autoscalers, true, self.clock);
        }
        true
    }
}
