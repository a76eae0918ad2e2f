//! The kinds of finding. Each one's comment is its meaning, in the manual and in SARIF's rules.

use serde::Serialize;
use strum::{Display, EnumMessage, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Display,
    EnumMessage,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    /// The API server would refuse the HPA, or KEDA the ScaledObject.
    InvalidHpa,
    /// Several autoscalers have one target.
    DuplicateHpa,
    /// HPAs with different targets select the same pods, so none scales on metrics.
    OverlappingPods,
    /// The selector takes in another workload's pods, and the controller counts them.
    ForeignPods,
    /// The target does not exist.
    MissingTarget,
    /// The reference is misspelt, or its kind cannot be scaled.
    WrongTarget,
    /// A container has no request for the resource, or the requests are 0.
    MissingRequest,
    /// A `ContainerResource` metric names a container that the pods lack.
    MissingContainer,
    /// A metrics API that an HPA needs does not answer.
    NoMetricsApi,
    /// The controller cannot read or write the count, or KEDA cannot make its HPA.
    CannotScale,
    /// No pod is ready, so the HPA cannot scale up.
    NoReadyPods,
    /// Pods that the count calls for are missing or not ready.
    PodsNotRunning,
    /// The controller cannot use its metrics, for another cause.
    FailingMetrics,
    /// The workload is at a 0 that switches its HPA off.
    ScaledToZero,
    /// Flagger, kube-green or a downscaler keeps the workload at 0 on purpose.
    Parked,
    /// The autoscaler is set never to add pods.
    ScaleUpDisabled,
    /// A target has no unit, the limits put it out of reach, or more pods may never reach it.
    SuspectTarget,
    /// A VerticalPodAutoscaler acts on a resource that the HPA scales on.
    VerticalAutoscaler,
    /// The HPA cannot add pods.
    AtMaximum,
    /// A manifest sets a count beside an autoscaler.
    ReplicasInManifest,
    /// In a repository, the deploy tool replaces the workload, which resets its count.
    ReplaceResetsCount,
    /// In a repository, one unit defines an object twice. The last copy is the one checked.
    DefinedTwice,
    /// In a repository, a ScaledObject has a field that is misspelt, or is a later KEDA's.
    UnknownField,
    /// An unforced apply that sets the count will fail.
    ApplyConflict,
    /// A write was [held, and no autoscaler sets the count](follow-ups.md#a-stranded-count).
    StrandedCount,
    /// An operator keeps repeating a held update, and its resource's status shows that it is
    /// [stuck](recipes.md#operators).
    StuckOperator,
    /// A writer keeps repeating a held update, and nothing shows whether it is stuck or only on a
    /// timer.
    MayBeStuck,
    /// Another account keeps scaling the workload, or keeps stopping or starting it.
    SecondScaler,
    /// A policy denies an update at the count that the guard keeps.
    HeldCountDenied,
    /// A webhook after the guard sets the count. Have it skip autoscaled workloads, or name it so
    /// that it sorts first.
    CountChangedLater,
    /// A setting cannot be read, or has no effect where it is.
    BadAnnotation,
    /// The HPA's `apiVersion` is no longer served.
    RemovedApiVersion,
    /// A freeze or floor is in force. It is a warning if it keeps the count below what the HPA
    /// wants, if a floor is above the HPA's maximum, or if it keeps Flagger's target at 0.
    Frozen,
    /// The guard does not enforce this freeze or floor, or the count does not match it.
    FreezeNotHeld,
    /// A freeze has ended, and its annotations are left. It is a warning if a stop has ended and
    /// the workload is still at 0.
    FreezeExpired,
    /// The target's kind is not among the chart's `extraKinds`.
    KindNotGuarded,
    /// There is no ReplicaAudit resource to keep records in.
    NoAuditCrd,
    /// There is no webhook configuration.
    GuardNotInstalled,
    /// A dry run got no answer from the guard.
    GuardNotCalled,
    /// A namespace with HPAs is left out.
    GuardSkipsNamespace,
    /// The mode there is `audit` or `off`.
    GuardNotEnforcing,
    /// The guard has lost its watch on HPAs.
    GuardStale,
    /// The admission policy that limits the guard's rights is missing, or does not deny.
    GuardUnconfined,
    /// Without the guard, nothing would hold this freeze or floor.
    FreezeWouldEnd,
    /// Without the guard, the workload would stay at 0.
    StaysAtZero,
    /// Without the guard, this writer's next deploy would set its count.
    StillAsks,
    /// Without the guard, a server-side apply could set the count with no conflict.
    UnownedCount,
    /// Nothing shows whether this writer would set the count without the guard.
    MayStillAsk,
    /// Something could not be read, rendered or tried.
    NotChecked,
}

impl Code {
    /// What it means, as Markdown whose links lead to pages of the manual.
    fn markdown(self) -> String {
        self.get_documentation().unwrap_or_default().trim().replace('\n', " ")
    }

    /// What it means, as plain text.
    pub fn meaning(self) -> String {
        let markdown = self.markdown();
        let mut parts = markdown.split("](");
        let first = parts.next().into_iter();
        let rest = parts.filter_map(|part| Some(part.split_once(')')?.1));
        first.chain(rest).collect::<String>().replace(['[', '`'], "")
    }
}

#[test]
fn the_manuals_table_of_codes_is_current() {
    const HEAD: &str = "| Code | Meaning |\n|---|---|\n";
    let manual = include_str!("../../../docs/troubleshooting.md");
    let mut page = [manual.split_once(HEAD).unwrap().0, HEAD].concat();
    for code in Code::VARIANTS {
        assert!(code.meaning().ends_with('.'), "{code} needs a comment that says what it means");
        page.extend(["| `", &code.to_string(), "` | ", &code.markdown(), " |\n"]);
    }
    crate::audit::generated::assert_current("docs/troubleshooting.md", &page);
}
