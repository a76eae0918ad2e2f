//! The record of each thing that a follow-up does.

use std::sync::Arc;

use jiff::Timestamp;
use prometheus::IntCounterVec;
use tracing::warn;

use super::cluster::{FIELD_MANAGER, Fetched};
use crate::admission::{describe, remedy};
use crate::audit::Recorder;
use crate::model::{Action, Autoscaler, Mode, Record, Via, WorkloadRef};
use crate::policy::StoredObject;
use crate::policy::history::{Ask, Evidence, NEW_MINIMUM, POLICY_DENIED};
use crate::policy::plan::Snapshot;
use crate::policy::stop::{STILL_STOPPED, STOP_ENDED};
use crate::text;

/// The action and the reason.
type Outcome = (Action, &'static str);
const HANDED_BACK: Outcome = (Action::Applied, "hand-back");
const RAISED_TO_MINIMUM: Outcome = (Action::Applied, NEW_MINIMUM);
const BROUGHT_TO_FREEZE: Outcome = (Action::Applied, "frozen");
const STARTED: Outcome = (Action::Applied, STOP_ENDED);
const OWNER_TOLD: Outcome = (Action::Applied, "tell-owner");
const OWNER_REFUSED: Outcome = (Action::Refused, "owner-refused");
const STRANDED: Outcome = (Action::Stranded, "hpa-deleted");
const DENIED: Outcome = (Action::Stranded, POLICY_DENIED);
const LEFT_STOPPED: Outcome = (Action::Stranded, STILL_STOPPED);
const DROPPED: [&str; 2] = ["dropped", "queue-full"];

/// The workload as a reconcile knew it when it acted.
pub struct Subject<'a> {
    pub workload: &'a WorkloadRef,
    pub api_version: String,
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
}

impl Subject<'_> {
    fn stored(&self) -> Option<&StoredObject> {
        self.snapshot.read.workload.as_ref()?.as_ref()
    }

    fn departed(&self) -> Vec<String> {
        self.snapshot.departure.iter().map(|gone| gone.name.to_string()).collect()
    }
}

pub struct Reporter {
    recorder: Arc<Recorder>,
    counter: IntCounterVec,
    /// The name under which the guard writes.
    user: String,
}

impl Reporter {
    pub fn new(recorder: Arc<Recorder>, counter: IntCounterVec, user: String) -> Self {
        // A series that exists from the start lets an alert see its first increase.
        for (action, reason) in [
            HANDED_BACK,
            RAISED_TO_MINIMUM,
            BROUGHT_TO_FREEZE,
            STARTED,
            OWNER_TOLD,
            OWNER_REFUSED,
            STRANDED,
            DENIED,
            LEFT_STOPPED,
        ] {
            counter.with_label_values(&[action.as_str(), reason]);
        }
        counter.with_label_values(&DROPPED);
        Self { recorder, counter, user }
    }

    pub fn handed_back(&self, subject: &Subject, ask: &Ask, count: i32) {
        let writer =
            if ask.manager.is_empty() { "a write".into() } else { text::plain(&ask.manager) };
        let asked = if count == ask.count {
            if ask.awaits_autoscaler { "that many, or named no count" } else { "that many" }
                .to_owned()
        } else {
            format!("{}, which another webhook changes to that", ask.count)
        };
        let message = format!(
            "set replicas to {count}: {writer} asked for {asked}, and no autoscaler sets the count"
        );
        let record = self.of_write(subject, HANDED_BACK, count, &message);
        self.record(Record { hpas: subject.departed(), ..record });
    }

    pub fn raised_to_minimum(&self, subject: &Subject, count: i32) {
        let message = format!(
            "set replicas to {count}: a deploy asked for at least that many, and the autoscaler's \
             new minimum calls for them"
        );
        self.record(self.of_write(subject, RAISED_TO_MINIMUM, count, &message));
    }

    pub fn brought_to_freeze(&self, subject: &Subject, count: i32) {
        let message = format!("set replicas to {count}: a freeze asks for that many");
        self.record(self.of_write(subject, BROUGHT_TO_FREEZE, count, &message));
    }

    pub fn started(&self, subject: &Subject, count: i32) {
        let message = format!("set replicas to {count}: the freeze at 0 has run out");
        self.record(self.of_write(subject, STARTED, count, &message));
    }

    pub fn still_stopped(&self, subject: &Subject, end: Timestamp, count: i32) {
        let message = format!(
            "the freeze at 0 ran out at {end:.0}, but nothing has started the workload; to start \
             it, run: {} --replicas={count}",
            subject.workload.kubectl("scale")
        );
        let record = self.of_write(subject, LEFT_STOPPED, count, &message);
        self.record(Record {
            // The same in every guard pod, so that a reader of their logs counts it once.
            request_uid: format!("stranded/{}/{}", record.uid, end.as_millisecond()),
            user: String::new(),
            field_manager: String::new(),
            result: Some(0),
            ..record
        });
    }

    pub fn told_owner(
        &self,
        subject: &Subject,
        owner: &Fetched,
        count: i32,
        refusal: Option<String>,
    ) {
        let (field, live) = (owner.count_field(), owner.stored.count);
        let record = if let Some(cause) = refusal {
            let message = format!("could not set {field} to {count}: {cause}");
            Record { result: live, ..self.of_write(subject, OWNER_REFUSED, count, &message) }
        } else {
            let message = format!("set {field} to {count}, the live count");
            self.of_write(subject, OWNER_TOLD, count, &message)
        };
        self.record(Record { write: Via::Owner, live, ..record });
    }

    pub fn stranded(&self, subject: &Subject, ask: &Ask, denial: Option<&str>) {
        let gone = subject.departed().pop();
        let cause = match &subject.snapshot.departure {
            Some(gone) if !gone.is_parked => format!("{} {} is gone", gone.kind.noun(), gone.name),
            // It may have gone before this guard pod started, never have come, or be aimed away.
            _ => "it has no autoscaler".to_owned(),
        };
        // A scale write would get round the policy, so none is advised.
        let (outcome, rest) = match denial.map(text::plain) {
            Some(words) => {
                (DENIED, format!("{}, and that count is denied: {words}", describe(ask)))
            }
            None => (STRANDED, remedy(ask, subject.workload)),
        };
        let message = format!("{cause}, but {rest}");
        self.record(Record {
            // The same in every guard pod, so that a reader of their logs counts it once.
            request_uid: format!("stranded/{}/{}", ask.uid, ask.time.as_millisecond()),
            uid: ask.uid.to_string(),
            hpas: vec![gone.unwrap_or_else(|| "(unknown)".into())],
            user: ask.user.to_string(),
            field_manager: ask.manager.to_string(),
            write: match ask.evidence {
                Evidence::ScaleWrite => Via::Scale,
                _ if ask.uid.is_empty() => Via::Create,
                _ => Via::Workload,
            },
            live: Some(ask.kept),
            result: Some(ask.kept),
            ..self.of_write(subject, outcome, ask.count, &message)
        });
    }

    pub fn freeze_ran_out(&self, autoscaler: &Autoscaler, mode: Mode) {
        let Some((freeze, until)) =
            autoscaler.overrides.freeze.as_ref().and_then(|it| Some((it, it.until?)))
        else {
            return;
        };
        let noun = if freeze.is_floor { "floor" } else { "freeze" };
        let message =
            format!("the {noun} at {} of {} ran out", freeze.replicas, autoscaler.label());
        self.record(Record {
            // The same in every guard pod, so that a reader of their logs counts it once.
            request_uid: format!("expiry/{}/{}", autoscaler.namespace, autoscaler.name),
            live: Some(freeze.replicas),
            mode,
            ..autoscaler.record(Action::Unfrozen, "freeze-expired", &message, until)
        });
    }

    /// The log has the first, the second, the fourth and so on, so that a flood does not fill it.
    pub fn dropped(&self, workload: &WorkloadRef) {
        let counter = self.counter.with_label_values(&DROPPED);
        counter.inc();
        if counter.get().is_power_of_two() {
            let (namespace, dropped) = (&*workload.namespace, counter.get());
            warn!(namespace, %workload, dropped, "dropped a follow-up, since too many are waiting");
        }
    }

    fn of_write(
        &self,
        subject: &Subject,
        (action, reason): Outcome,
        count: i32,
        message: &str,
    ) -> Record {
        let (workload, stored) = (subject.workload, subject.stored().cloned().unwrap_or_default());
        Record {
            request_uid: format!("follow-up/{}/{}", stored.uid, stored.resource_version),
            namespace: workload.namespace.to_string(),
            api_version: subject.api_version.clone(),
            kind: workload.kind.to_string(),
            name: workload.name.to_string(),
            uid: stored.uid.to_string(),
            hpas: subject.snapshot.facts.autoscalers.names(),
            user: self.user.clone(),
            field_manager: FIELD_MANAGER.to_owned(),
            write: Via::Scale,
            live: stored.count,
            asked: Some(count),
            result: Some(count),
            ..Record::bare(action, reason, message, subject.now)
        }
    }

    fn record(&self, record: Record) {
        self.counter.with_label_values(&[record.action.as_str(), &record.reason]).inc();
        if let Err(error) = self.recorder.record(record.bounded()) {
            warn!(%error, "could not record a follow-up");
        }
    }
}
