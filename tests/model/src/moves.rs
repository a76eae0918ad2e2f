//! All that can happen.

use strum::VariantArray;

use crate::policy::plan::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, VariantArray)]
pub enum Writer {
    /// An unforced server-side apply.
    Helm4,
    /// A patch of what differs, and no request if nothing does.
    Helm3,
    KubectlClientSide,
    KubectlServerSide,
    /// A PUT, and then another that stores its manifest.
    Kapp,
    /// A dry run, and then a forced apply only if that would change something.
    Nelm,
    ArgoCd,
    /// A PUT of a freshly built object.
    Operator,
    /// A patch of what differs, which may get no note.
    Terraform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Dropped,
    Of(i32),
    Live,
    LiveWithNewImage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Deploy(Writer, Count),
    /// A policy denies it after the guard has answered.
    DeniedDeploy(Writer, Count),
    Label,
    Restart,
    Recreate,
    ScaleByHand(i32),
    Autoscale(i32),
    /// The first is the release's, of up to 10. The second is kubectl's, of up to 5.
    ToggleAutoscaler(usize),
    /// The first autoscaler is aimed at another workload.
    Park,
    RaiseMinimum,
    /// A policy on the workload, but not on its `/scale`, denies counts above 7.
    ToggleCap,
    ToggleBlind,
    TogglePause,
    ToggleAudit,
    Freeze(i32),
    /// A freeze at 0 that runs out in 20 seconds.
    TimedStop,
    Floor(i32),
    Unfreeze,
    /// In seconds.
    Wait(i64),
    /// The Service sends reviews to the other guard pod from now on.
    Reroute,
    /// The webhook configuration is deleted, or comes back.
    ToggleWebhook,
    ToggleKill(usize),
    ToggleWatchFailure(usize),
    Lag(usize),
    /// Time passes until a reconcile has read this, and it rests there until time passes again.
    ReconcileUntil(Source),
}

impl Move {
    /// The same request as for a dropped count.
    pub const FALL_TO_ONE: Self = Self::Deploy(Writer::Helm3, Count::Of(1));

    pub fn all() -> impl Iterator<Item = Self> {
        const COUNTS: [Count; 6] = [
            Count::Dropped,
            Count::Of(0),
            Count::Of(2),
            Count::Of(9),
            Count::Live,
            Count::LiveWithNewImage,
        ];
        let deploys =
            Writer::VARIANTS.iter().flat_map(|by| COUNTS.map(|count| Self::Deploy(*by, count)));
        let of_each = [0, 1].into_iter().flat_map(|it| {
            [Self::ToggleAutoscaler, Self::ToggleKill, Self::ToggleWatchFailure, Self::Lag]
                .map(|make| make(it))
        });
        deploys.chain(of_each).chain([
            Self::FALL_TO_ONE,
            Self::DeniedDeploy(Writer::Helm3, Count::Of(0)),
            Self::DeniedDeploy(Writer::Helm4, Count::Of(2)),
            Self::DeniedDeploy(Writer::Helm4, Count::LiveWithNewImage),
            Self::Label,
            Self::Restart,
            Self::Recreate,
            Self::ScaleByHand(0),
            Self::ScaleByHand(4),
            Self::ScaleByHand(12),
            Self::Autoscale(0),
            Self::Autoscale(5),
            Self::Autoscale(8),
            Self::Park,
            Self::RaiseMinimum,
            Self::ToggleCap,
            Self::ToggleBlind,
            Self::TogglePause,
            Self::ToggleAudit,
            Self::Freeze(0),
            Self::TimedStop,
            Self::Floor(6),
            Self::Unfreeze,
            // Past the wait for a replacement, the time to lower, and the time to raise.
            Self::Wait(4),
            Self::Wait(12),
            Self::Wait(310),
            Self::Reroute,
            Self::ToggleWebhook,
            Self::ReconcileUntil(Source::Workload),
            Self::ReconcileUntil(Source::Autoscalers),
        ])
    }
}
