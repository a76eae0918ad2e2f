//! How far what a watch has delivered can be relied on.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::policy::Freshness;

/// How long the index keeps its authority without a healthy watch.
#[derive(Clone, Copy, Debug)]
pub struct FreshnessLimits {
    pub stale_after: Duration,
    pub expire_after: Duration,
}

impl FreshnessLimits {
    pub const NEVER: Self = Self { stale_after: Duration::MAX, expire_after: Duration::MAX };
}

#[derive(Debug)]
pub struct Health {
    pub limits: FreshnessLimits,
    started: Instant,
    times: Mutex<Times>,
}

#[derive(Debug, Default)]
struct Times {
    confirmed: Option<Instant>,
    /// When the watch last succeeded or failed.
    tried: Option<Instant>,
}

impl Health {
    pub fn new(limits: FreshnessLimits) -> Self {
        Self { limits, started: Instant::now(), times: Mutex::default() }
    }

    pub fn confirm(&self) {
        let now = Some(Instant::now());
        *self.times.lock() = Times { confirmed: now, tried: now };
    }

    pub fn note_failure(&self) {
        self.times.lock().tried = Some(Instant::now());
    }

    pub fn has_been_tried(&self) -> bool {
        self.times.lock().tried.is_some()
    }

    pub fn silence(&self) -> Duration {
        self.times.lock().tried.unwrap_or(self.started).elapsed()
    }

    pub fn age(&self) -> Duration {
        self.times.lock().confirmed.unwrap_or(self.started).elapsed()
    }

    pub fn has_expired(&self) -> bool {
        self.freshness() == Freshness::Expired
    }

    /// A watch that has just failed is still fresh enough to answer by, but not to write by.
    pub fn is_healthy(&self) -> bool {
        let Times { confirmed, tried } = *self.times.lock();
        confirmed == tried && self.freshness() == Freshness::Fresh
    }

    pub fn freshness(&self) -> Freshness {
        let confirmed = self.times.lock().confirmed;
        match confirmed.map(|confirmed| confirmed.elapsed()) {
            Some(age) if age < self.limits.stale_after => Freshness::Fresh,
            Some(age) if age < self.limits.expire_after => Freshness::Stale,
            _ => Freshness::Expired,
        }
    }
}
