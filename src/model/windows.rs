//! Every span of time that a rule or a follow-up goes by.

use jiff::SignedDuration;

// After a hold, for as long as the asked count still matters.

/// Without the guard a raise would have lasted for the HPA's scale-down window.
pub const RAISE_WITHIN: SignedDuration = SignedDuration::from_mins(5);
/// Without the guard a fall would have lasted until the HPA's next sync.
pub const LOWER_WITHIN: SignedDuration = SignedDuration::from_secs(10);
/// Long enough for a GitOps sync that prunes only after a rollout.
pub const REPORT_WITHIN: SignedDuration = SignedDuration::from_mins(15);
/// A new guard pod looks at the workloads that have a record this recent. An operator that is
/// stuck waits up to 17 minutes before it tries again.
pub const RECOVER_WITHIN: SignedDuration = SignedDuration::from_mins(20);

// After a fall to 1 that may be turning autoscaling on.

/// For a manifest that has dropped its count. Some tools apply the autoscaler in a later step.
pub const WAIT_AFTER_DROP: SignedDuration = SignedDuration::from_mins(1);
/// For Helm's client-side upgrade. It may mean the 1, and it sends its HPA at once.
pub const WAIT_AFTER_HELM: SignedDuration = SignedDuration::from_secs(15);
/// This long after the wait, an autoscaler may have come and gone unseen, so the 1 is reported.
pub const FALL_OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(2);

// After an autoscaler has gone.

/// For a replacement to be created, or for the workload to be deleted too.
pub const DEPARTURE_WAIT: SignedDuration = SignedDuration::from_secs(3);
/// A guard pod that did not make the hold waits for the one that did, and for its record.
pub const STANDBY_WAIT: SignedDuration = SignedDuration::from_secs(10);
/// Longer than a follow-up is tried for.
pub const DEPARTURE_MATTERS_FOR: SignedDuration = SignedDuration::from_mins(3);
/// For the garbage collector to take KEDA's HPA after its ScaledObject.
pub const GO_TOGETHER_WITHIN: SignedDuration = SignedDuration::from_secs(20);

// After a freeze at 0 has run out.

/// For every guard pod to have looked at the workload, and for a record to be stored.
pub const START_AFTER: SignedDuration = SignedDuration::from_secs(6);
/// Any later, whoever found the workload stopped may have come to rely on that.
pub const START_WITHIN: SignedDuration = SignedDuration::from_mins(5);

// The habits of other programs.

/// For the API server to store a write that it has admitted.
pub const STORE_DELAY: SignedDuration = SignedDuration::from_secs(1);
/// Tools and operators send a denied create again within this time.
pub const CREATE_AGAIN_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// A controller that a changed note has woken writes again within this time.
pub const WOKEN_WITHIN: SignedDuration = SignedDuration::from_secs(5);
/// The HPA controller notices a new target within twice its default period.
pub const NOTICED_WITHIN: SignedDuration = SignedDuration::from_secs(30);
/// A schema that has refused a count is unlikely to change sooner.
pub const REFUSAL_MATTERS_FOR: SignedDuration = SignedDuration::from_hours(1);
/// The chart's webhooks select by namespace, so one dry run serves a burst of writes there.
pub const PROOF_LASTS: SignedDuration = SignedDuration::from_secs(1);
/// Another guard pod's clock may have written a note.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);
