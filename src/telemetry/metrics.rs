//! Every metric. Each label takes its values from a bounded set.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, Result, TextEncoder,
};

use super::decisions::Decisions;

pub struct Metrics {
    registry: Registry,
    pub decisions: Decisions,
    pub follow_ups: IntCounterVec,
    pub frozen: IntGauge,
    pub latency: Histogram,
    pub rejected: IntCounterVec,
    pub ignored: IntCounter,
    pub index_size: IntGauge,
    pub index_age: Gauge,
    pub certificate_expiry: IntGaugeVec,
    pub ready: IntGauge,
    queued: IntGaugeVec,
    written: IntCounterVec,
    dropped: IntCounterVec,
}

/// The fate of the records for one destination.
pub struct Delivery {
    pub destination: &'static str,
    pub queued: IntGauge,
    pub written: IntCounter,
    pub dropped: IntCounter,
    unreported_drops: Mutex<BTreeMap<String, Drops>>,
}

/// The records that a namespace has lost since the log last said so.
pub struct Drops {
    pub records: u64,
    /// The time of the oldest.
    pub since: Timestamp,
    pub first_cause: String,
}

impl Delivery {
    /// Further namespaces are reported together, without a name.
    const MAX_NAMED_NAMESPACES: usize = 100;

    pub fn drop_records(&self, namespace: &str, records: u64, since: Timestamp, cause: &str) {
        if records == 0 {
            return;
        }
        self.dropped.inc_by(records);
        let mut unreported = self.unreported_drops.lock();
        let is_named =
            unreported.len() < Self::MAX_NAMED_NAMESPACES || unreported.contains_key(namespace);
        let drops = unreported.entry(if is_named { namespace } else { "" }.to_owned());
        let drops =
            drops.or_insert_with(|| Drops { records: 0, since, first_cause: cause.to_owned() });
        (drops.records, drops.since) = (drops.records + records, drops.since.min(since));
    }

    /// By namespace.
    pub fn take_unreported_drops(&self) -> BTreeMap<String, Drops> {
        std::mem::take(&mut self.unreported_drops.lock())
    }
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: Result<T>) -> Result<T> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    #[cfg(test)]
    pub fn new() -> Result<Self> {
        Self::with(false)
    }

    pub fn with(namespace_label: bool) -> Result<Self> {
        let registry = Registry::new_custom(Some("hpa_guard".to_owned()), None)?;
        let counters = |name, help, labels| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauges = |name, help, labels| {
            register(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let latency = HistogramOpts::new(
            "review_duration_seconds",
            "Time from a review's headers to its answer.",
        )
        .buckets(prometheus::exponential_buckets(0.000_05, 4.0, 9)?);

        Ok(Self {
            decisions: Decisions::new(
                counters(
                    "decisions_total",
                    "Reviews answered, dry runs excepted.",
                    Decisions::labels(namespace_label),
                )?,
                namespace_label,
            ),
            follow_ups: counters(
                "follow_ups_total",
                "Counts written or reported after a hold, and freezes that ran out.",
                &["action", "reason"],
            )?,
            frozen: register(
                &registry,
                IntGauge::new("frozen_workloads", "Workloads whose autoscaler asks for a freeze."),
            )?,
            latency: register(&registry, Histogram::with_opts(latency))?,
            rejected: counters(
                "requests_rejected_total",
                "Requests answered with an HTTP error.",
                &["cause"],
            )?,
            ignored: register(
                &registry,
                IntCounter::new("requests_ignored_total", "Requests that lacked the secret path."),
            )?,
            index_size: register(&registry, IntGauge::new("index_hpas", "HPAs in the index."))?,
            index_age: register(
                &registry,
                Gauge::new(
                    "index_age_seconds",
                    "Time since the HPA watch was last known to be healthy.",
                ),
            )?,
            certificate_expiry: gauges(
                "certificate_expiry_timestamp_seconds",
                "When the certificate in use expires.",
                &["certificate"],
            )?,
            ready: register(
                &registry,
                IntGauge::new("ready", "1 while the guard pod reports ready."),
            )?,
            queued: gauges(
                "audit_records_queued",
                "Records waiting to be written.",
                &["destination"],
            )?,
            written: counters("audit_records_written_total", "Records written.", &["destination"])?,
            dropped: counters(
                "audit_records_dropped_total",
                "Records given up.",
                &["destination"],
            )?,
            registry,
        })
    }

    pub fn delivery(&self, destination: &'static str) -> Delivery {
        Delivery {
            destination,
            queued: self.queued.with_label_values(&[destination]),
            written: self.written.with_label_values(&[destination]),
            dropped: self.dropped.with_label_values(&[destination]),
            unreported_drops: Mutex::default(),
        }
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
