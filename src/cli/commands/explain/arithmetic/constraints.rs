//! What stands between the metrics' proposal and the count: windows, rate policies, the range.

use std::time::Duration;

use humantime::format_duration;
use jiff::Timestamp;

use crate::cli::objects::hpa::{Direction, Hpa, RatePolicy, RateUnit, ScalingRules, SelectPolicy};
use crate::text::counted;

const fn policy(unit: RateUnit, value: i32) -> RatePolicy {
    RatePolicy { unit, value, period_seconds: 15 }
}

const DEFAULT_UP: [RatePolicy; 2] = [policy(RateUnit::Pods, 4), policy(RateUnit::Percent, 100)];
const DEFAULT_DOWN: [RatePolicy; 1] = [policy(RateUnit::Percent, 100)];

pub struct Constraints<'a> {
    pub hpa: &'a Hpa,
    pub current: i32,
    /// The controller's flag.
    pub downscale_window: Duration,
    pub now: Timestamp,
    /// Why the proposal is not to be trusted, so that widening the range is no advice.
    pub doubt: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Course {
    /// The count that the controller writes next.
    pub next: i32,
    /// Where the count ends up at this load, once windows and rate policies have let it.
    pub goal: i32,
}

impl Course {
    pub fn straight_to(count: i32) -> Self {
        Self { next: count, goal: count }
    }
}

impl Constraints<'_> {
    /// Each limit that bears on the count adds a step, but for a disabled direction, whose cause
    /// may lie in a ScaledObject.
    pub fn apply(&self, proposal: i32, steps: &mut Vec<String>) -> Course {
        let (hpa, current) = (self.hpa, self.current);
        if hpa.has_disabled(Direction::of(current, proposal)) {
            return Course::straight_to(current);
        }
        let mut count = self.stabilize(proposal, steps);
        let advice = |usual: &str| match &self.doubt {
            Some(doubt) => format!("changing it may not help, since {doubt}"),
            None => usual.to_owned(),
        };
        // KEDA undoes a change to its HPA.
        let [min_field, max_field] = if hpa.autoscaler.keda {
            ["The ScaledObject's minReplicaCount", "The ScaledObject's maxReplicaCount"]
        } else {
            ["minReplicas", "maxReplicas"]
        };
        if count > hpa.max() {
            let advice = advice("raise it to get more");
            steps.push(format!("{max_field} caps that at {}; {advice}.", hpa.max()));
            count = hpa.max();
        } else if count < hpa.min() {
            steps.push(match (hpa.min(), hpa.autoscaler.keda) {
                (1, true) => "KEDA's HPA stops at 1. If the ScaledObject's minReplicaCount is 0, \
                              KEDA itself goes to 0 once no trigger has been active for its \
                              cooldownPeriod."
                    .to_owned(),
                (min, _) => {
                    format!("{min_field} holds that at {min}; {}.", advice("lower it to get fewer"))
                }
            });
            count = hpa.min();
        }
        let goal = proposal.min(hpa.max()).max(hpa.min());
        let direction = Direction::of(current, goal);
        // A window may report the same wait, so this does not go by what the window left.
        if let Some(why) = self.spent_period(direction).filter(|_| goal != current) {
            steps.push(why);
            count = current;
        } else if let Some((limit, why)) = self.rate_limit(direction)
            && (count - current).abs() > (limit - current).abs()
        {
            steps.push(why);
            count = limit;
        }
        Course { next: count, goal }
    }

    /// Only the controller has the earlier proposals, so this goes by what its status reports.
    fn stabilize(&self, proposal: i32, steps: &mut Vec<String>) -> i32 {
        let (current, status) = (self.current, &self.hpa.status);
        let up = proposal > current;
        let default = if up { Duration::ZERO } else { self.downscale_window };
        let rules = self.hpa.rules(Direction::of(current, proposal));
        let window = rules.and_then(|rules| rules.stabilization_window_seconds);
        let window = window.map_or(default, Duration::from_secs);
        if proposal == current || window.is_zero() {
            return proposal;
        }
        let (reason, direction, extreme) = if up {
            ("ScaleUpStabilized", "up", "lowest")
        } else {
            ("ScaleDownStabilized", "down", "highest")
        };
        let rule = format!(
            "The controller scales {direction} only to the {extreme} count that was asked for in \
             the last {}",
            format_duration(window)
        );
        if !self.hpa.reports(reason) {
            steps.push(format!("{rule}. It does not report waiting for that now."));
            return proposal;
        }
        let held =
            if status.current_replicas == current { status.desired_replicas } else { current };
        let held = held.clamp(proposal.min(current), proposal.max(current));
        steps.push(format!("{rule}, so it is waiting at {held}."));
        held
    }

    /// Why it waits, if the controller reports that the last steps have used up the policies.
    fn spent_period(&self, direction: Direction) -> Option<String> {
        let (rules, status) = (self.hpa.rules(direction)?, &self.hpa.status);
        let policies = policies(rules, direction);
        let since = self.now.duration_since(status.last_scale_time?).as_secs();
        let left = policies.iter().map(|policy| policy.period_seconds).max()? - since;
        let reason = if direction == Direction::Up { "ScaleUpLimit" } else { "ScaleDownLimit" };
        let choice = match rules.select_policy {
            _ if policies.len() == 1 => "",
            SelectPolicy::Min => "the least of ",
            _ => "the most of ",
        };
        let named: Vec<_> = policies.iter().map(|policy| describe(*policy)).collect();
        (left > 0 && self.hpa.reports(reason) && status.desired_replicas == self.current).then(|| {
            format!(
                "{} allows {choice}{}, and the controller has reached that limit. It may take the \
                 next step within {}.",
                direction.section(),
                named.join(" and "),
                format_duration(Duration::from_secs(left.unsigned_abs()))
            )
        })
    }

    fn rate_limit(&self, direction: Direction) -> Option<(i32, String)> {
        let (current, up) = (self.current, direction == Direction::Up);
        let Some(rules) = self.hpa.rules(direction) else {
            let limit = current.saturating_mul(2).max(4);
            let why = format!(
                "Without spec.behavior, one step may double the count or go to 4, so this one ends \
                 at {limit}."
            );
            return up.then_some((limit, why));
        };
        let policies = policies(rules, direction);
        let reaches = policies.iter().map(|policy| (reach(*policy, current, up), policy));
        let change = |(limit, _): &(i32, &RatePolicy)| (limit - current).abs();
        let (limit, policy) = if rules.select_policy == SelectPolicy::Min {
            reaches.min_by_key(change)
        } else {
            reaches.max_by_key(change)
        }?;
        let (section, policy) = (direction.section(), describe(*policy));
        Some((limit, format!("{section} allows {policy}, so this step ends at {limit}.")))
    }
}

fn policies(rules: &ScalingRules, direction: Direction) -> &[RatePolicy] {
    match direction {
        _ if !rules.policies.is_empty() => &rules.policies,
        Direction::Up => &DEFAULT_UP,
        Direction::Down => &DEFAULT_DOWN,
    }
}

/// `1 pod per 60s`
fn describe(RatePolicy { unit, value, period_seconds }: RatePolicy) -> String {
    match unit {
        RateUnit::Pods => format!("{} per {period_seconds}s", counted(value, "pod", "pods")),
        RateUnit::Percent => format!("{value}% per {period_seconds}s"),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the controller converts the same way")]
fn reach(policy: RatePolicy, current: i32, up: bool) -> i32 {
    let share = f64::from(policy.value) / 100.0;
    match (policy.unit, up) {
        (RateUnit::Pods, true) => current.saturating_add(policy.value),
        (RateUnit::Pods, false) => current.saturating_sub(policy.value).max(0),
        (RateUnit::Percent, true) => (f64::from(current) * (1.0 + share)).ceil() as i32,
        (RateUnit::Percent, false) => ((f64::from(current) * (1.0 - share)) as i32).max(0),
    }
}
