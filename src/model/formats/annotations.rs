//! The settings that an autoscaler carries in its annotations, and a namespace in its label.

use std::fmt;

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::text;

pub const PREFIX: &str = "hpa-guard.io/";
/// Also a namespace's label.
pub const MODE: &str = "hpa-guard.io/mode";
pub const TRUSTED_USERS: &str = "hpa-guard.io/trusted-users";
pub const SCALE_WRITES: &str = "hpa-guard.io/scale-writes";
pub const FROZEN_REPLICAS: &str = "hpa-guard.io/frozen-replicas";
/// Apart from `frozen-replicas`, so that an older guard does not take a floor for a cap.
pub const FLOOR_REPLICAS: &str = "hpa-guard.io/floor-replicas";
/// Who ran `freeze`, by their own account. It is outside the prefix, of which an older guard
/// knows every key.
pub const FROZEN_BY: &str = "freeze.hpa-guard.io/by";
pub const FROZEN_UNTIL: &str = "hpa-guard.io/frozen-until";
pub const FROZEN_REASON: &str = "hpa-guard.io/frozen-reason";
/// The count before the freeze, to which a workload returns from a freeze at 0.
pub const FROZEN_FROM: &str = "hpa-guard.io/frozen-from";

// Every autoscaler's settings stay in memory, and anyone who may create one writes them.
const MAX_TRUSTED_USERS_BYTES: usize = 2048;
pub const MAX_REASON_BYTES: usize = 256;

/// Ordered from gentlest to strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Mode {
    /// Leave every write alone.
    Off,
    /// Decide, warn and record, but change nothing.
    Audit,
    /// Keep the count.
    Enforce,
}

impl Mode {
    const CHOICES: &str = "enforce, audit or off";

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// From the value of a namespace's label.
    pub fn of_namespace(label: &str) -> Result<Self, Problem> {
        label
            .parse()
            .map_err(|_| Problem { noun: "label", ..Problem::value(MODE, label, Self::CHOICES) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ScaleWrites {
    /// Let them through, within the range.
    Clamp,
    /// Hold them like any other write.
    Keep,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    pub mode: Option<Mode>,
    pub scale_writes: Option<ScaleWrites>,
    /// As written, since a thousand one-letter names would take thirty times the room.
    pub trusted_users: Box<str>,
    /// It may have expired.
    pub freeze: Option<Box<Freeze>>,
    /// The HPA's status shows that its workload has run since that freeze expired.
    pub has_run_since_freeze: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Freeze {
    pub replicas: i32,
    /// The count may be higher than `replicas`.
    pub is_floor: bool,
    pub by: Option<String>,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    pub from: Option<i32>,
}

impl Freeze {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    pub fn is_stop(&self) -> bool {
        self.replicas == 0 && !self.is_floor
    }

    /// The nearest count that it allows.
    pub fn fit(&self, count: i32) -> i32 {
        if self.is_floor { count.max(self.replicas) } else { self.replicas }
    }
}

/// An annotation or a label that is ignored, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: String,
    noun: &'static str,
    cause: String,
}

impl Problem {
    fn new(key: &str, cause: String) -> Self {
        Self { key: text::clip(key, 80), noun: "annotation", cause }
    }

    fn value(key: &str, written: &str, expected: &str) -> Self {
        Self::new(key, format!("\"{}\" is not {expected}", text::plain(&text::clip(written, 40))))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} is ignored: {}", self.noun, text::plain(&self.key), self.cause)
    }
}

/// An RFC 3339 time. The last hours of year 9999, which people write for "never", are beyond a
/// `Timestamp`.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let is_far_off = |pieces: Pieces| pieces.date().year() == 9999 && pieces.offset().is_some();
    text.parse()
        .ok()
        .or_else(|| Pieces::parse(text).is_ok_and(is_far_off).then_some(Timestamp::MAX))
}

impl Overrides {
    pub fn read<'a>(
        annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> (Self, Vec<Problem>) {
        const COUNT: &str = "a count of 0 or more";
        const TIME: &str = "an RFC 3339 time such as 2030-01-31T18:00:00Z, so there is no freeze";
        const KNOWN: &str = "the settings are mode, trusted-users, scale-writes, frozen-replicas, \
                             floor-replicas, frozen-until and frozen-reason";
        let mut overrides = Self::default();
        let mut problems = Vec::new();
        let (mut replicas, mut until, mut reason, mut from) = (None, None, None, None);
        let (mut floor, mut by) = (None, None);

        let is_ours = |(key, _): &(&str, _)| key.starts_with(PREFIX) || *key == FROZEN_BY;
        for (key, written) in annotations.into_iter().filter(is_ours) {
            let value = written.trim();
            let count = || value.parse().ok().filter(|&count: &i32| count >= 0);
            let words = || (!value.is_empty()).then(|| text::clip(value, MAX_REASON_BYTES));
            let expected = match key {
                MODE => {
                    overrides.mode = value.parse().ok();
                    overrides.mode.is_none().then_some(Mode::CHOICES)
                }
                SCALE_WRITES => {
                    overrides.scale_writes = value.parse().ok();
                    overrides.scale_writes.is_none().then_some("clamp or keep")
                }
                TRUSTED_USERS if value.len() > MAX_TRUSTED_USERS_BYTES => {
                    Some("a list of at most 2048 bytes")
                }
                TRUSTED_USERS => {
                    overrides.trusted_users = value.into();
                    None
                }
                FROZEN_REPLICAS => {
                    replicas = count();
                    replicas.is_none().then_some(COUNT)
                }
                FLOOR_REPLICAS => {
                    floor = count();
                    floor.is_none().then_some(COUNT)
                }
                FROZEN_FROM => {
                    from = count();
                    from.is_none().then_some(COUNT)
                }
                FROZEN_UNTIL => until.insert(parse_time(value)).is_none().then_some(TIME),
                FROZEN_REASON => {
                    reason = words();
                    None
                }
                FROZEN_BY => {
                    by = words();
                    None
                }
                _ => {
                    problems.push(Problem::new(key, KNOWN.to_owned()));
                    None
                }
            };
            problems.extend(expected.map(|expected| Problem::value(key, written, expected)));
        }

        // With both, the fixed count holds, as it does for a guard that knows no floors.
        let is_floor = replicas.is_none();
        match (replicas.or(floor), until) {
            (Some(replicas), None | Some(Some(_))) => {
                let freeze =
                    Freeze { replicas, is_floor, by, until: until.flatten(), reason, from };
                overrides.freeze = Some(Box::new(freeze));
            }
            (None, Some(Some(_))) => {
                let cause = format!("it needs {FROZEN_REPLICAS} or {FLOOR_REPLICAS}");
                problems.push(Problem::new(FROZEN_UNTIL, cause));
            }
            _ => {}
        }
        (overrides, problems)
    }

    pub fn freeze_at(&self, now: Timestamp) -> Option<&Freeze> {
        self.freeze.as_deref().filter(|freeze| freeze.holds_at(now))
    }

    pub fn trusts(&self, user: &str) -> bool {
        !user.is_empty() && self.trusted_users.split(',').any(|trusted| trusted.trim() == user)
    }
}
