//! What the server tells the command line through the API server, in a form for programs.

use serde::{Deserialize, Serialize};

use crate::model::{Kind, Mode};

pub const UPDATES_WEBHOOK: &str = "updates.hpa-guard.io";
pub const SCALE_WEBHOOK: &str = "scale.hpa-guard.io";

/// A dry run of an HPA with this annotation asks the guard to describe itself in a warning.
pub const PROBE: &str = "probe.hpa-guard.io/ping";
const ANSWER: &str = "probe.hpa-guard.io/answer?";
// Release 0.1.0 writes and reads only a sentence of these parts, which therefore cannot change.
const FIRST_ANSWER: &str = "probe answered: mode ";
const FIRST_FRESH: &str = ", its index of HPAs is fresh";
const FIRST_STALE: &str = ", its index of HPAs is stale";

/// The warning for a dry run by the guard's own user, which shows that the webhook is called.
pub const CALLED: &str = "probe.hpa-guard.io/called";

/// Whether a warning is one of those above, to which nothing may be added.
pub fn is_for_programs(warning: &str) -> bool {
    [ANSWER, FIRST_ANSWER, CALLED].iter().any(|start| warning.starts_with(start))
}

/// The `field` of a refusal's cause, whose `reason` is then the rule's name.
pub const REFUSAL_FIELD: &str = "hpa-guard.io/rule";
const FROZEN_RULE: &str = "frozen";
/// All that release 0.1.0 says, and looks for, when a freeze refuses a write.
pub const FIRST_FROZEN: &str = " is frozen;";

/// Whether a freeze refused a write, from the status's message and its causes' fields and reasons.
pub fn is_refused_by_freeze<'a>(
    message: &str,
    causes: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> bool {
    match causes.into_iter().find(|(field, _)| *field == REFUSAL_FIELD) {
        Some((_, rule)) => rule == FROZEN_RULE,
        None => message.contains(SCALE_WEBHOOK) && message.contains(FIRST_FROZEN),
    }
}

/// What the guard says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent switches of an install")]
pub struct GuardStatus {
    /// The chart's.
    pub mode: Mode,
    pub is_stale: bool,
    /// Each guarded `resource.group`, separated by spaces. Release 0.1.0 does not say.
    pub resources: Option<String>,
    /// Each `resource.group` of `followUp.owners`, separated by spaces.
    #[serde(default)]
    pub owners: String,
    #[serde(default)]
    pub follows_up: bool,
    #[serde(default)]
    pub reads_namespace_modes: bool,
    #[serde(default)]
    pub reads_scaled_objects: bool,
    #[serde(default)]
    pub holds_floors: bool,
}

impl GuardStatus {
    /// All that release 0.1.0 says.
    pub fn plain(mode: Mode, is_stale: bool) -> Self {
        Self {
            mode,
            is_stale,
            resources: None,
            owners: String::new(),
            follows_up: false,
            reads_namespace_modes: false,
            reads_scaled_objects: false,
            holds_floors: false,
        }
    }

    pub fn list<'a>(kinds: impl IntoIterator<Item = &'a Kind>) -> String {
        kinds.into_iter().map(Kind::qualified_resource).collect::<Vec<_>>().join(" ")
    }

    pub fn to_warnings(&self) -> Result<Vec<String>, serde_urlencoded::ser::Error> {
        let index = if self.is_stale { FIRST_STALE } else { FIRST_FRESH };
        let fields = serde_urlencoded::to_string(self)?;
        Ok(vec![[FIRST_ANSWER, self.mode.as_str(), index].concat(), [ANSWER, &fields].concat()])
    }

    /// From the `Warning` headers of the answer to a probe.
    pub fn from_warnings(warnings: &[&str]) -> Option<Self> {
        let after = |start| {
            warnings.iter().find_map(|line| Some(line.split_once(start)?.1.trim_end_matches('"')))
        };
        after(ANSWER).and_then(|fields| serde_urlencoded::from_str(fields).ok()).or_else(|| {
            let rest = after(FIRST_ANSWER)?;
            Some(Self::plain(rest.split(',').next()?.parse().ok()?, rest.ends_with(FIRST_STALE)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(warnings: &[String]) -> Option<GuardStatus> {
        let headers: Vec<_> =
            warnings.iter().map(|w| format!("299 - \"hpa-guard: {w}\"")).collect();
        GuardStatus::from_warnings(&headers.iter().map(String::as_str).collect::<Vec<_>>())
    }

    #[test]
    fn a_status_reads_back_whole_and_the_first_releases_sentence_is_kept_and_understood() {
        let status = GuardStatus {
            resources: Some(GuardStatus::list(Kind::always_guarded())),
            follows_up: true,
            ..GuardStatus::plain(Mode::Audit, true)
        };
        let warnings = status.to_warnings().unwrap();
        assert_eq!(read(&warnings), Some(status));
        assert_eq!(warnings[0], "probe answered: mode audit, its index of HPAs is stale");
        assert_eq!(read(&warnings[..1]), Some(GuardStatus::plain(Mode::Audit, true)));
        assert_eq!(read(&["HPA web already targets Deployment web".to_owned()]), None);
    }

    #[test]
    fn a_refusal_is_known_by_its_cause_or_else_by_the_first_releases_words() {
        let said = "admission webhook \"scale.hpa-guard.io\" denied the request: hpa-guard: \
                    refused to scale from 3 to 4: HPA web is frozen; run hpa-guard unfreeze first";
        assert!(is_refused_by_freeze(said, []));
        assert!(is_refused_by_freeze("", [(REFUSAL_FIELD, "frozen")]));
        assert!(!is_refused_by_freeze(said, [(REFUSAL_FIELD, "competing-hpas")]));
        assert!(!is_refused_by_freeze("policy: this namespace is frozen; ask ops", []));
    }
}
