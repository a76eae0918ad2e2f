//! What the server tells the command line through the API server, in a form for programs.

use serde::{Deserialize, Serialize};

use crate::model::{Kind, Mode};

pub const UPDATES_WEBHOOK: &str = "updates.hpa-guard.io";
pub const SCALE_WEBHOOK: &str = "scale.hpa-guard.io";

/// A dry run of an HPA with this annotation asks the guard to describe itself in a warning.
pub const PROBE: &str = "probe.hpa-guard.io/ping";
const ANSWER: &str = "probe.hpa-guard.io/answer?";

/// The warning for a dry run by the guard's own user, which shows that the webhook is called.
pub const CALLED: &str = "probe.hpa-guard.io/called";

/// Whether a warning is one of those above, to which nothing may be added.
pub fn is_for_programs(warning: &str) -> bool {
    [ANSWER, CALLED].iter().any(|start| warning.starts_with(start))
}

/// The `field` of a refusal's cause, whose `reason` is then the rule's name.
pub const REFUSAL_FIELD: &str = "hpa-guard.io/rule";
const FROZEN_RULE: &str = "frozen";

/// Whether a freeze refused a write, from the field and the reason of each of the status's causes.
pub fn is_refused_by_freeze<'a>(mut causes: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
    causes.any(|cause| cause == (REFUSAL_FIELD, FROZEN_RULE))
}

/// What the guard says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent switches of an install")]
pub struct GuardStatus {
    /// The chart's.
    pub mode: Mode,
    pub is_stale: bool,
    /// Each guarded `resource.group`, separated by spaces.
    pub resources: String,
    /// Each `resource.group` of `followUp.owners`, separated by spaces.
    pub owners: String,
    pub follows_up: bool,
    pub reads_namespace_modes: bool,
    pub reads_scaled_objects: bool,
}

impl GuardStatus {
    pub fn list<'a>(kinds: impl IntoIterator<Item = &'a Kind>) -> String {
        kinds.into_iter().map(Kind::qualified_resource).collect::<Vec<_>>().join(" ")
    }

    pub fn to_warning(&self) -> Result<String, serde_urlencoded::ser::Error> {
        Ok([ANSWER, &serde_urlencoded::to_string(self)?].concat())
    }

    /// Reads a `Warning` header of the answer to a probe.
    pub fn from_warning(header: &str) -> Option<Self> {
        serde_urlencoded::from_str(header.split_once(ANSWER)?.1.trim_end_matches('"')).ok()
    }

    #[cfg(test)]
    pub fn sample(mode: Mode) -> Self {
        Self {
            mode,
            is_stale: false,
            resources: Self::list(Kind::always_guarded()),
            owners: String::new(),
            follows_up: true,
            reads_namespace_modes: true,
            reads_scaled_objects: true,
        }
    }
}

#[test]
fn a_status_reads_back_whole() {
    let status = GuardStatus::sample(Mode::Audit);
    let header = format!("299 - \"hpa-guard: {}\"", status.to_warning().unwrap());
    assert_eq!(GuardStatus::from_warning(&header), Some(status));
    assert_eq!(GuardStatus::from_warning("HPA web already targets Deployment web"), None);
}
