//! Hands each record to every destination without ever waiting for one.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tracing::warn;
use tracing_appender::non_blocking::NonBlocking;

use super::events::Events;
use super::ledgers::Ledgers;
use super::log;
use super::outbox::Outbox;
use crate::model::{Kind, Record};
use crate::telemetry::metrics::{Delivery, Drops, Metrics};
use crate::text;

/// With the shutdown delay and the drain, this fits the chart's grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const TEND_PERIOD: Duration = Duration::from_secs(1);

pub struct Recorder {
    /// The log's own writer, so that no log level can silence a record.
    stdout: NonBlocking,
    stdout_meter: Delivery,
    outboxes: Vec<Arc<Outbox>>,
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
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "hpa-guard".to_owned());
        let replica = format!("{pod}.{:08x}", fastrand::u32(..));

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
                metrics.delivery("replicaaudit"),
            ));
        }
        Self { stdout, stdout_meter: metrics.delivery("stdout"), outboxes }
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

        for outbox in &self.outboxes {
            outbox.push(&record);
        }
        Ok(line)
    }

    /// Reports dropped records, for as long as it is polled.
    pub async fn tend(&self) {
        loop {
            tokio::time::sleep(TEND_PERIOD).await;
            self.report_drops();
        }
    }

    pub async fn flush(&self) {
        futures::future::join_all(self.outboxes.iter().map(|outbox| outbox.flush(FLUSH_TIMEOUT)))
            .await;
        self.report_drops();
    }

    /// One line for each destination and namespace that has lost records since the last call.
    pub fn report_drops(&self) {
        let lost_lines = self.stdout.error_counter().dropped_lines() as u64;
        let lost_lines = lost_lines.saturating_sub(self.stdout_meter.dropped.get());
        self.stdout_meter.drop_records("", lost_lines, "standard output is not being read");
        for meter in self.outboxes.iter().map(|outbox| &outbox.meter).chain([&self.stdout_meter]) {
            for (namespace, Drops { records, first_cause }) in meter.take_unreported_drops() {
                let (destination, namespace) = (meter.destination, text::plain(&namespace));
                let namespace = Some(&*namespace).filter(|name| !name.is_empty());
                warn!(
                    destination,
                    namespace,
                    records,
                    error = first_cause,
                    "dropped audit records"
                );
            }
        }
    }
}
