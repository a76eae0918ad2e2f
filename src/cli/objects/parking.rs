//! The marks of the programs that keep a workload at 0 on purpose, and wake it themselves.

use super::last_write::SpecWriter;
use super::pods::OwnerRef;
use crate::model::{Tool, group_of};

/// kube-downscaler, py-kube-downscaler and GoKubeDownscaler put this on what they scale down, and
/// remove it when they scale that up.
pub const DOWNSCALED_FROM: &str = "downscaler/original-replicas";
/// Its field manager. It leaves no other mark on a workload.
const KUBE_GREEN: &str = "kube-green";
/// Flagger's name for the copy that serves the traffic is the target's, and this.
pub const PRIMARY: &str = "-primary";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parking {
    Flagger { canary: String, primary: String },
    KubeGreen,
    Downscaler,
}

impl Parking {
    /// By the marks on a workload that is at 0.
    pub fn marked(is_downscaled: bool, writers: &[SpecWriter]) -> Option<Self> {
        if is_downscaled {
            return Some(Self::Downscaler);
        }
        let is_asleep = writers.iter().any(|one| one.owns_count && one.manager == KUBE_GREEN);
        is_asleep.then_some(Self::KubeGreen)
    }

    /// If this workload is a Canary's primary, the name of the Canary's target, and its parking.
    /// The target has no lasting mark, and `view` does not include Canaries.
    pub fn beside<'a>(name: &'a str, owners: &[OwnerRef]) -> Option<(&'a str, Self)> {
        let is_canary =
            |one: &&OwnerRef| one.kind == "Canary" && group_of(&one.api_version) == "flagger.app";
        let (target, canary) = (name.strip_suffix(PRIMARY)?, owners.iter().find(is_canary)?);
        Some((target, Self::Flagger { canary: canary.name.clone(), primary: name.to_owned() }))
    }

    /// Whether a field manager only stops and starts workloads, and so copies no manifest.
    pub fn is_done_by(manager: &str) -> bool {
        manager == KUBE_GREEN
            || manager.contains("downscaler")
            || Tool::of(manager) == Tool::Flagger
    }

    /// Who did it, and what ends it.
    pub fn cause(&self) -> String {
        match self {
            Self::Flagger { canary, primary } => format!(
                "Flagger has parked it until the next release of Canary {canary}, and {primary} \
                 serves its traffic"
            ),
            Self::KubeGreen => {
                "kube-green has put it to sleep, until a SleepInfo of this namespace wakes it"
                    .into()
            }
            Self::Downscaler => {
                format!(
                    "a downscaler has put it to sleep until its next uptime ({DOWNSCALED_FROM})"
                )
            }
        }
    }
}
