//! What the rules know of an autoscaler, and of all those on one workload together.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::annotations::Freeze;
use super::note::Fingerprint;
use super::{Kind, Mode, Name, ObjectRef, Overrides, ScaleWrites, WorkloadRef};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AutoscalerKind {
    #[default]
    Hpa,
    ScaledObject,
}

impl AutoscalerKind {
    /// As a sentence names it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Hpa => "HPA",
            Self::ScaledObject => "ScaledObject",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, each read by its own rule")]
pub struct Autoscaler {
    pub kind: AutoscalerKind,
    pub namespace: Name,
    pub name: Name,
    pub target: ObjectRef,
    pub created: Timestamp,
    pub min: i32,
    pub max: i32,
    /// The count it last wanted; 0 until it has run.
    pub desired: i32,
    /// The count it last saw.
    pub current: i32,
    /// The controller could read the target's count when it last tried.
    pub finds_target: bool,
    /// It has been aimed at another workload, and `desired` is still the previous one's.
    pub is_retargeted: bool,
    /// Its Helm release.
    pub release: Option<Fingerprint>,
    /// The field manager that wrote its target.
    pub manager: Option<Fingerprint>,
    /// A ScaledObject, or the HPA that KEDA made for one.
    pub keda: bool,
    /// KEDA has been told to leave the count alone.
    pub paused: bool,
    /// It may not add the pods that the load calls for.
    pub blind: bool,
    /// It may scale neither up nor down.
    pub is_inert: bool,
    /// If the workload is at zero, this autoscaler may have taken it there, and can wake it.
    pub holds_zero: bool,
    pub overrides: Overrides,
}

impl Autoscaler {
    /// Its target, with a built-in kind in its proper spelling.
    pub fn workload(&self) -> WorkloadRef {
        let target = &self.target;
        let built_in = Kind::built_in_named_by(target);
        let kind = built_in.map_or(&*target.kind, |kind| &kind.name);
        WorkloadRef::new(&self.namespace, target.group(), kind, &target.name)
    }

    /// A workload that is known only from an HPA may have its kind in lower case.
    pub fn targets(&self, workload: &WorkloadRef) -> bool {
        let target = &self.target;
        (&self.namespace, &target.name) == (&workload.namespace, &workload.name)
            && (target.resolves_to(&workload.group, &workload.kind)
                || (target.group() == workload.group
                    && workload.kind == target.kind.to_ascii_lowercase()
                    && Kind::misspelt_by(target).is_none()))
    }

    /// `HPA web`
    pub fn label(&self) -> String {
        format!("{} {}", self.kind.noun(), self.name)
    }

    /// This state, with what only the one before it can tell.
    pub fn succeeding(self, previous: &Self) -> Self {
        if self.created != previous.created || self.is_scaled_object() {
            return self;
        }
        // While its metrics fail, the controller updates `current` and leaves `desired`.
        let has_decided = self.desired != previous.desired
            || (self.finds_target
                && self.current == self.desired
                && (self.current != previous.current || !previous.finds_target));
        let is_retargeted =
            self.workload() != previous.workload() || (previous.is_retargeted && !has_decided);
        Self { is_retargeted, ..self }
    }

    /// Whether this is a ScaledObject and the other, on the same workload, is KEDA's HPA for it.
    pub fn has_made(&self, other: &Self) -> bool {
        self.is_scaled_object() && other.keda && !other.is_scaled_object()
    }

    fn is_scaled_object(&self) -> bool {
        self.kind == AutoscalerKind::ScaledObject
    }
}

/// The autoscalers on one workload. A ScaledObject and the HPA that KEDA made for it are one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AutoscalerSet {
    /// Oldest first.
    all: Vec<Arc<Autoscaler>>,
    has_kedas_hpa: bool,
}

impl FromIterator<Arc<Autoscaler>> for AutoscalerSet {
    fn from_iter<I: IntoIterator<Item = Arc<Autoscaler>>>(autoscalers: I) -> Self {
        let mut all: Vec<_> = autoscalers.into_iter().collect();
        all.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        let has_kedas_hpa = all.iter().any(|one| one.keda && !one.is_scaled_object());
        Self { all, has_kedas_hpa }
    }
}

impl AutoscalerSet {
    /// Every object that targets the workload, even a ScaledObject that has no HPA yet.
    pub fn all(&self) -> &[Arc<Autoscaler>] {
        &self.all
    }

    /// The autoscalers that set the count: each HPA, and a paused ScaledObject that has none.
    pub fn members(&self) -> impl Iterator<Item = &Autoscaler> + Clone {
        let all = self.all.iter().map(Arc::as_ref);
        all.filter(|one| !one.is_scaled_object() || (one.paused && !self.has_kedas_hpa))
    }

    /// The autoscalers whose annotations count. KEDA's copy on its HPA is often stale.
    pub fn configured_by(&self) -> impl Iterator<Item = &Autoscaler> + Clone {
        self.all.iter().map(Arc::as_ref).filter(|one| match one.kind {
            AutoscalerKind::ScaledObject => one.paused || self.has_kedas_hpa,
            AutoscalerKind::Hpa => !self.gives_way(one),
        })
    }

    /// Whether this is an HPA that KEDA made for a ScaledObject of the set.
    pub fn gives_way(&self, one: &Autoscaler) -> bool {
        self.all.iter().any(|other| other.has_made(one))
    }

    pub fn is_empty(&self) -> bool {
        self.members().next().is_none()
    }

    pub fn names(&self) -> Vec<String> {
        self.members().map(|one| one.name.to_string()).collect()
    }

    /// The gentlest of their modes. One that names none has its namespace's, or else the chart's.
    pub fn mode(&self, of_namespace: Option<Mode>, of_chart: Mode) -> Mode {
        let default = of_namespace.unwrap_or(of_chart);
        let modes = self.configured_by().map(|one| one.overrides.mode.unwrap_or(default));
        modes.min().unwrap_or(default)
    }

    /// The oldest autoscaler's freeze, of those that have not expired.
    pub fn freeze(&self, now: Timestamp) -> Option<&Freeze> {
        self.configured_by().find_map(|one| one.overrides.freeze_at(now))
    }

    pub fn scale_writes(&self) -> Option<ScaleWrites> {
        self.configured_by().find_map(|one| one.overrides.scale_writes)
    }

    pub fn trusts(&self, user: &str) -> bool {
        self.configured_by().any(|one| one.overrides.trusts(user))
    }

    pub fn range(&self) -> Range {
        Range {
            min: self.members().map(|one| one.min).max().unwrap_or(0),
            max: self.members().map(|one| one.max).max().unwrap_or(i32::MAX),
        }
    }

    /// The count last wanted by the oldest that has run.
    pub fn desired(&self) -> Option<i32> {
        self.members()
            .filter(|one| !one.is_retargeted)
            .map(|one| one.desired)
            .find(|&desired| desired > 0)
    }

    pub fn is_kedas(&self) -> bool {
        self.members().any(|one| one.keda)
    }

    pub fn scaled_object(&self) -> Option<&Autoscaler> {
        self.all.iter().map(Arc::as_ref).find(|one| one.is_scaled_object())
    }

    pub fn is_inert(&self) -> bool {
        self.members().all(|one| one.is_inert)
    }

    pub fn is_paused(&self) -> bool {
        self.all.iter().any(|one| one.paused)
    }

    pub fn is_blind(&self) -> bool {
        self.members().chain(self.configured_by()).any(|one| one.blind)
    }

    /// If the workload is at zero, an autoscaler will wake it.
    pub fn holds_zero(&self) -> bool {
        self.members().any(|one| one.holds_zero || one.keda)
    }
}

/// From the highest minimum to the highest maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub min: i32,
    pub max: i32,
}

impl Range {
    /// Unlike `i32::clamp`, this cannot panic on a hand-written HPA with its bounds crossed.
    pub fn fit(self, count: i32) -> i32 {
        count.max(self.min).min(self.max)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.min, self.max)
    }
}
