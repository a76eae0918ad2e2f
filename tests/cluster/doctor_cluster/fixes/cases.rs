//! Each finding, the states that print it, and what each command of its fix must do.

use Scene::{AsItIs, CutOff, Killed, Labelled, NoMetrics, NoPolicy, NoRecords};
use State::{Audit, Enforce, NoGuard};
use Step::{Cures, Edits, Lowers, Shows, Stores, Twin};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    NoGuard,
    Audit,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Cures,
    /// Cures it, at the price of some of this workload's pods.
    Lowers(&'static str),
    /// Cures it, when this sed script stands in for the user's editor.
    Edits(&'static str),
    /// Only reads, and prints these words.
    Shows(&'static str),
    /// Changes a ScaledObject, for KEDA to act on: `kubectl get` with these arguments prints that.
    Stores(&'static str, &'static str),
    /// One of several ways, which another case of the same code takes.
    Twin,
}

/// What must be done first. Most faults are there from the start.
#[derive(Clone, Copy)]
pub enum Scene {
    /// With these flags for `doctor`.
    AsItIs(&'static str),
    /// On the namespace `tea`.
    Labelled(&'static str, &'static str),
    NoRecords,
    NoPolicy,
    CutOff,
    Killed,
    NoMetrics,
}

pub struct Case {
    pub states: &'static [State],
    /// Its severity, code and object.
    pub finding: &'static str,
    /// One for each command in the fix, so none for a fix in words.
    pub steps: &'static [Step],
    /// In its message or its fix.
    pub says: &'static str,
    pub scene: Scene,
}

const fn case(states: &'static [State], finding: &'static str, steps: &'static [Step]) -> Case {
    Case { states, finding, steps, says: "", scene: AsItIs("") }
}

impl Case {
    const fn saying(self, says: &'static str) -> Self {
        Self { says, ..self }
    }

    const fn after(self, scene: Scene) -> Self {
        Self { scene, ..self }
    }

    pub fn code(&self) -> &'static str {
        self.finding.split(' ').nth(1).unwrap()
    }

    pub fn lowered(&self) -> Option<&'static str> {
        self.steps.iter().find_map(|step| if let Lowers(name) = step { Some(*name) } else { None })
    }
}

const ANY: &[State] = &[NoGuard, Audit, Enforce];
const GUARDED: &[State] = &[Audit, Enforce];
const UNENFORCED: &[State] = &[NoGuard, Audit];
const ENFORCED: &[State] = &[Enforce];
const FILES: Scene = AsItIs("-f faulty.json");
const MODE: &str = "hpa-guard.io/mode";

/// In the order in which they are followed.
pub const CASES: &[Case] = &[
    case(&[NoGuard], "error invalid-hpa hpa/invalid", &[]).after(FILES),
    case(&[NoGuard], "error removed-api-version hpa/dated", &[]).after(FILES),
    case(&[NoGuard], "warning replicas-in-manifest hpa/dated", &[]).after(FILES),
    case(&[NoGuard], "info guard-not-installed hpa-guard", &[]).saying("docs/admins.md"),
    case(ANY, "info not-checked hpa-guard", &[Shows("yes")]).after(AsItIs("--as viewer")),
    case(ANY, "error missing-target hpa/lost", &[Edits("s/name: gone$/name: found/")]),
    case(ANY, "error wrong-target hpa/typo", &[Cures]),
    case(ANY, "error missing-target hpa/slip", &[Cures]).saying("# if that is meant: "),
    case(ANY, "error missing-target hpa/large", &[Cures]).saying("may fall from 3 as far as 2"),
    case(ANY, "error wrong-target hpa/unknown", &[Cures]).saying("there is Deployment unknown"),
    case(
        ANY,
        "error wrong-target hpa/nameless",
        &[Edits("s/kind: Deploy$/kind: Deployment/; s/name: nothing$/name: nameless/")],
    ),
    case(ANY, "error duplicate-hpa hpa/twice", &[Shows("twice-too")]),
    case(ANY, "error overlapping-pods hpa/left", &[]),
    case(ANY, "warning foreign-pods hpa/front", &[]),
    case(ANY, "warning foreign-pods hpa/stray", &[Lowers("stray")]).saying("such as stray-"),
    case(ANY, "error missing-request hpa/bare", &[Cures]),
    case(ANY, "error missing-request hpa/sidecar", &[Cures]),
    case(ANY, "error missing-request hpa/database", &[Cures]).saying("a time for a restart"),
    case(ANY, "error missing-request hpa/older", &[Cures]).saying("when it can be spared"),
    case(ANY, "error missing-request hpa/ended", &[Cures]).saying("it has ended"),
    case(ANY, "error missing-container hpa/renamed", &[]),
    case(ANY, "error cannot-scale hpa/locked", &[Shows("against the rules")]),
    case(ANY, "warning no-ready-pods hpa/unready", &[Shows("unready-")]),
    case(ANY, "warning pods-not-running hpa/crashing", &[Shows("CrashLoopBackOff")])
        .saying("has a container in CrashLoopBackOff"),
    case(ANY, "warning vertical-autoscaler hpa/resized", &[Cures]).saying("the memory request"),
    case(ANY, "info parked hpa/asleep", &[]),
    case(ANY, "warning failing-metrics hpa/blind", &[Shows("FailedGetResourceMetric")]),
    case(ANY, "warning scaled-to-zero hpa/zero", &[Cures]),
    case(ANY, "warning scaled-to-zero hpa/parked", &[Cures]).saying("aims the HPA at the Rollout"),
    case(ANY, "warning scaled-to-zero hpa/spare", &[Cures]).saying("has its own HPA"),
    case(ANY, "warning scale-up-disabled hpa/leftover", &[Cures]).saying("behavior.scaleUp"),
    case(
        ANY,
        "warning scale-up-disabled hpa/keda-hpa-paused",
        &[Stores("scaledobject/paused -o jsonpath={.metadata.annotations}", "")],
    ),
    case(ANY, "warning suspect-target hpa/bytes", &[Edits("s/Value: \"200\"/Value: 65Mi/")]),
    case(ANY, "warning at-maximum hpa/busy", &[Cures]),
    case(
        ANY,
        "warning at-maximum hpa/keda-hpa-full",
        &[Stores("scaledobject/full -o jsonpath={.spec.maxReplicaCount}", "4")],
    ),
    case(UNENFORCED, "warning apply-conflict hpa/conflict", &[]).saying("Do not force"),
    case(ENFORCED, "warning apply-conflict hpa/conflict", &[Cures]),
    case(ANY, "warning bad-annotation hpa/odd", &[Cures]),
    case(ANY, "warning bad-annotation hpa/undated", &[Cures]),
    case(&[Audit], "info guard-not-enforcing hpa-guard", &[Cures])
        .after(AsItIs("-n tea"))
        .saying("namespace tea"),
    case(UNENFORCED, "warning freeze-not-held hpa/held", &[Cures]),
    case(ENFORCED, "info frozen hpa/held", &[Cures]),
    case(ENFORCED, "warning frozen hpa/starved", &[Cures, Twin]).saying("wants about 5"),
    case(ENFORCED, "warning frozen hpa/stopped", &[Twin, Cures]).saying("minimum of 2"),
    case(ANY, "warning freeze-expired hpa/expired", &[Cures]),
    case(GUARDED, "warning stranded-count deployment/short", &[Cures]),
    case(GUARDED, "warning stranded-count deployment/long", &[Lowers("long")]),
    case(ENFORCED, "info may-be-stuck hpa/ownerless", &[Shows("rhdh")]),
    case(ENFORCED, "info may-be-stuck hpa/quiet", &[Cures]),
    case(ENFORCED, "warning stuck-operator hpa/broker-alone", &[Twin, Cures, Twin]),
    case(ENFORCED, "warning stuck-operator hpa/broker-trusted", &[Twin, Twin, Cures]),
    case(ENFORCED, "warning stuck-operator hpa/broker-told", &[Cures, Twin, Twin]),
    case(&[Audit], "warning second-scaler hpa/fought", &[Cures]).saying("rhdh-controller-manager"),
    case(ENFORCED, "warning second-scaler hpa/fought", &[Cures, Twin]).saying("to 5 "),
    case(ENFORCED, "warning second-scaler hpa/fought-too", &[Twin, Cures]),
    case(ENFORCED, "error held-count-denied hpa/capped", &[]),
    case(ENFORCED, "error count-changed-later hpa/pinned", &[Shows("zz-pin")]),
    case(ANY, "error cannot-scale hpa/scraper", &[Cures]).saying("has no spec.shards"),
    case(GUARDED, "warning kind-not-guarded hpa/scraper", &[Cures]),
    case(ANY, "warning bad-annotation namespace/tea", &[Cures]).after(Labelled(MODE, "strict")),
    case(GUARDED, "info guard-not-enforcing namespace/tea", &[Cures]).after(Labelled(MODE, "off")),
    case(GUARDED, "info guard-skips-namespace hpa-guard", &[Cures])
        .after(Labelled("hpa-guard.io/ignore", "true")),
    case(GUARDED, "info no-audit-crd crd/replicaaudits.hpa-guard.io", &[Cures]).after(NoRecords),
    case(ENFORCED, "warning guard-unconfined clusterrole/hpa-guard", &[Cures]).after(NoPolicy),
    case(GUARDED, "warning guard-stale hpa-guard", &[Shows("hpa-guard-")]).after(CutOff),
    case(GUARDED, "error guard-not-called hpa-guard", &[Shows("hpa-guard-")]).after(Killed),
    case(ANY, "error no-metrics-api apiservice/metrics.k8s.io", &[Shows("metrics.k8s.io")])
        .after(NoMetrics),
];
