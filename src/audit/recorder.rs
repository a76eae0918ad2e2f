//! Hands each record to every destination without ever waiting for one.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tracing::warn;
use tracing_appender::non_blocking::NonBlocking;

use super::claims::Claims;
use super::events::Events;
use super::ledgers::Ledgers;
use super::log::{self, DROP_WARNING, STDOUT};
use super::outbox::Outbox;
use super::pod_name;
use super::repeats::Repeats;
use crate::admission::Claim;
use crate::index::Witness;
use crate::model::ledger::NamespaceSettings;
use crate::model::uptime::{Dropped, DroppedByNamespace};
use crate::model::windows::STORE_DELAY;
use crate::model::{Autoscaler, Kind, Record};
use crate::telemetry::metrics::{Delivery, Drops, Metrics};
use crate::text;

/// With the shutdown delay and the drain, this fits the chart's grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(15);
const TEND_PERIOD: Duration = Duration::from_secs(1);
const LEDGERS: &str = "replicaaudit";

pub struct Recorder {
    /// The log's own writer, so that no log level can silence a record.
    stdout: NonBlocking,
    stdout_meter: Delivery,
    outboxes: Vec<Arc<Outbox>>,
    claims: Claims,
    repeats: Repeats,
    /// Until the uptime takes them.
    ledger_drops: Mutex<DroppedByNamespace>,
}

impl Recorder {
    /// Without a retention period, no ReplicaAudit is written. `readable` are the kinds that the
    /// guard may get.
    pub fn new(
        client: &Client,
        stdout: NonBlocking,
        metrics: &Metrics,
        events: bool,
        retention: Option<Duration>,
        readable: Vec<Kind>,
        contact: String,
    ) -> Self {
        // A restarted container keeps its pod's name but starts its sequence again.
        let replica = format!("{}.{:08x}", pod_name(), fastrand::u32(..));

        let mut outboxes = Vec::new();
        if events {
            outboxes.push(Outbox::new(
                Events::new(client.clone(), replica.clone(), readable, contact),
                metrics.delivery("event"),
            ));
        }
        if let Some(retention) = retention {
            outboxes.push(Outbox::new(
                Ledgers { client: client.clone(), replica, retention },
                metrics.delivery(LEDGERS),
            ));
        }
        Self {
            stdout,
            stdout_meter: metrics.delivery(STDOUT),
            outboxes,
            claims: Claims::default(),
            repeats: Repeats::new(),
            ledger_drops: Mutex::default(),
        }
    }

    /// Returns the record's line, which is also its audit annotation.
    pub fn record(&self, record: impl Into<Arc<Record>>) -> serde_json::Result<String> {
        let record = record.into();
        let mut line = log::format(&record)?;
        line.push('\n');
        // This only queues. A line that does not fit is counted by the writer.
        let _ = self.stdout.clone().write(line.as_bytes());
        line.pop();
        self.stdout_meter.written.inc();

        let wait = self.repeats.wait_for(&record);
        for outbox in &self.outboxes {
            outbox.push(&record, wait.as_ref());
        }
        Ok(line)
    }

    /// Records the change once the watch has shown it. Returns its audit annotation, beside which
    /// the API server logs how the write ended.
    pub fn claim(&self, claim: Claim) -> serde_json::Result<String> {
        let line = log::format(&claim.record)?;
        self.record_all(self.claims.add(claim));
        Ok(line)
    }

    fn record_all(&self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            if let Err(error) = self.record(record) {
                warn!(%error, "could not record a change to a setting");
            }
        }
    }

    /// Reports dropped records and changes that were not stored, for as long as it is polled.
    pub async fn tend(&self, is_watched: impl Fn(&str) -> bool) {
        loop {
            tokio::time::sleep(TEND_PERIOD).await;
            self.record_all(self.claims.expire(Timestamp::now(), &is_watched));
            self.report_drops();
        }
    }

    /// Starts on the repeats that wait, while the guard pod still answers.
    pub fn prepare_to_stop(&self) {
        self.outboxes.iter().for_each(|outbox| outbox.prepare_to_stop());
    }

    pub async fn flush(&self) {
        if !self.claims.is_empty() {
            tokio::time::sleep(STORE_DELAY.unsigned_abs()).await;
            self.record_all(self.claims.expire(Timestamp::MAX, |_| true));
        }
        futures::future::join_all(self.outboxes.iter().map(|outbox| outbox.flush(FLUSH_TIMEOUT)))
            .await;
        self.report_drops();
    }

    pub(super) fn take_ledger_drops(&self) -> DroppedByNamespace {
        std::mem::take(&mut self.ledger_drops.lock())
    }

    /// One line for each destination and namespace that has lost records since the last call.
    fn report_drops(&self) {
        let now = Timestamp::now();
        let lost_lines = self.stdout.error_counter().dropped_lines() as u64;
        let lost_lines = lost_lines.saturating_sub(self.stdout_meter.dropped.get());
        self.stdout_meter.drop_records("", lost_lines, now, "standard output is not being read");
        for meter in self.outboxes.iter().map(|outbox| &outbox.meter).chain([&self.stdout_meter]) {
            for (namespace, Drops { records, since, first_cause }) in meter.take_unreported_drops()
            {
                if meter.destination == LEDGERS {
                    self.ledger_drops
                        .lock()
                        .add(&namespace, Dropped { records, from: since, until: now });
                }
                let (destination, namespace) = (meter.destination, text::plain(&namespace));
                let namespace = Some(&*namespace).filter(|name| !name.is_empty());
                warn!(destination, namespace, records, error = first_cause, "{DROP_WARNING}");
            }
        }
    }
}

impl Witness for Recorder {
    fn see_autoscaler(&self, [old, new]: [Option<&Autoscaler>; 2], object: Option<&RawValue>) {
        let now = Timestamp::now();
        self.record_all(self.claims.confirm(|claim| {
            claim.is_shown_by_autoscaler(old, new) && claim.may_have_stored(object, now)
        }));
        // What it wants changes with the load, even while a freeze keeps every answer the same.
        let answers_alike = |old: &Autoscaler, new: &Autoscaler| {
            (&old.target, old.min, old.max, old.current, &old.overrides)
                == (&new.target, new.min, new.max, new.current, &new.overrides)
        };
        if let Some(old) = old.filter(|old| !new.is_some_and(|new| answers_alike(old, new))) {
            self.repeats.autoscaler_changed(old, now);
        }
    }

    fn see_namespace(&self, name: &str, change: [NamespaceSettings; 2], object: Option<&RawValue>) {
        let now = Timestamp::now();
        self.record_all(self.claims.confirm(|claim| {
            claim.is_shown_by_namespace(name, change) && claim.may_have_stored(object, now)
        }));
    }
}
