//! Keeps each freeze true while no write says where to look.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::reconcile::Reconciler;
use super::{FollowUps, TICK};
use crate::index::Observer;

/// A write can get past the guard with no sign, so every frozen workload is read this often.
const ROUND: Duration = Duration::from_secs(30);
/// With very many, a round takes longer instead.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

impl FollowUps {
    /// Never ends. `webhook_changed` tells that the API server may be calling the guard again.
    pub async fn keep_freezes(&self, webhook_changed: &Notify) {
        let follow_webhook = async {
            loop {
                webhook_changed.notified().await;
                self.guarding_changed();
            }
        };
        tokio::join!(self.make_rounds(), self.follow_expiries(), follow_webhook);
    }

    async fn make_rounds(&self) {
        loop {
            let mut due = self.reconciler.guard.index.with_freeze();
            due.retain(|one| self.owed_under(one, Timestamp::now()).is_some());
            let pause = ROUND / u32::try_from(due.len() + 1).unwrap_or(u32::MAX);
            sleep(pause).await;
            for autoscaler in due {
                self.enqueue_if_owed(&autoscaler, Duration::ZERO);
                sleep(pause.max(SHORTEST_PAUSE)).await;
            }
        }
    }

    async fn follow_expiries(&self) {
        loop {
            sleep(TICK).await;
            for autoscaler in self.expiries.take_due(Timestamp::now()) {
                let Reconciler { guard, reporter, .. } = &*self.reconciler;
                let facts = guard.index.find(&autoscaler.workload());
                if !facts.autoscalers.gives_way(&autoscaler) {
                    reporter.freeze_ran_out(&autoscaler, facts.mode(&guard.settings));
                    self.enqueue_if_owed(&autoscaler, Duration::ZERO);
                }
            }
        }
    }
}
