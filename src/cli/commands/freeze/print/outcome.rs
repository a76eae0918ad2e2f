//! The line, and the warnings, for what became of one workload.

use crate::cli::cluster::autoscaled::AutoscaledWorkload;
use crate::cli::commands::freeze::batch::{Frozen, Unfrozen};
use crate::cli::commands::freeze::plan::PodGoal;
use crate::cli::objects::freezes;
use crate::cli::terminal::output;

/// What a command did to one workload.
pub trait Outcome {
    /// `is` is "is" or "would be". Warnings are printed on the way.
    fn describe(&self, chosen: &AutoscaledWorkload, name: &str, is: &str) -> String;
    fn goal(&self) -> Option<PodGoal>;
}

impl Outcome for Frozen {
    fn describe(&self, chosen: &AutoscaledWorkload, name: &str, is: &str) -> String {
        let Self { freeze, carriers, stays_stopped, replaced } = self;
        for carrier in carriers {
            if let Some(owner) = &carrier.owner {
                let owned = carrier.autoscaler.label();
                output::warn(format_args!(
                    "{} {} owns {owned}, and its controller may wipe the freeze",
                    owner.kind, owner.name
                ));
            }
        }
        let (count, max) = (freeze.replicas, chosen.autoscalers.range().max);
        if freeze.is_floor && count > max {
            output::warn(format_args!(
                "{name} stays at exactly {count}, since its autoscaler's maximum is {max}"
            ));
        }
        if let Some(floor) = replaced.as_ref().filter(|old| old.is_floor && !freeze.is_floor) {
            output::warn(format_args!(
                "{name} had a floor of {}, and now cannot grow; --at-least sets a floor again",
                floor.replicas
            ));
        }
        if let Some(cause) = stays_stopped {
            output::warn(format_args!("{name} stays at 0 when the freeze runs out, since {cause}"));
        }
        let until =
            freeze.until.map_or_else(|| "you unfreeze it".into(), |time| format!("{time:.0}"));
        let starts = freeze.is_stop() && freeze.until.is_some() && freeze.from > Some(0);
        let then = if starts && stays_stopped.is_none() { ", when it starts again" } else { "" };
        format!("{name} {is} {} until {until}{then}", freezes::terms(freeze))
    }

    fn goal(&self) -> Option<PodGoal> {
        let goal = if self.freeze.is_floor { PodGoal::AtLeast } else { PodGoal::Exactly };
        Some(goal(self.freeze.replicas))
    }
}

impl Outcome for Unfrozen {
    fn describe(&self, chosen: &AutoscaledWorkload, name: &str, is: &str) -> String {
        let scale = chosen.workload.kubectl("scale");
        match self {
            Self::WasNotFrozen { needs_start: Some(count) } => {
                format!(
                    "{name} is not frozen, but it is at 0. To start it: {scale} --replicas={count}"
                )
            }
            Self::WasNotFrozen { .. } => format!("{name} is not frozen"),
            Self::At(count) => {
                format!("{name} {is} unfrozen at {count}, and its HPA {is} in charge again")
            }
            Self::Paused(count) => {
                format!("{name} {is} unfrozen at {count}, and its ScaledObject is still paused")
            }
            Self::Woken(count) => format!("{name} {is} unfrozen and scaled to {count}"),
            Self::Asleep => {
                format!(
                    "{name} {is} unfrozen at 0, and its autoscaler starts it when there is work"
                )
            }
            Self::StillStopped { minimum } => format!(
                "{name} {is} unfrozen and left at 0, since nothing shows that it ran before the \
                 freeze. To start it: {scale} --replicas={minimum}"
            ),
        }
    }

    /// The autoscaler is in charge again, and may want fewer than it was started with.
    fn goal(&self) -> Option<PodGoal> {
        matches!(self, Self::Woken(_)).then_some(PodGoal::CurrentCount)
    }
}
