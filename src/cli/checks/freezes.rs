//! Freezes and floors that hold, that do not, and that have run out.

use jiff::Timestamp;
use serde_json::json;

use super::Severity::{self, Info, Warning};
use super::fixes::{OR, change_spec, on_freeze};
use super::{Code, Finding, ScaledWorkload};
use crate::cli::coverage::Coverage;
use crate::cli::objects::freezes;
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::parking::Parking;
use crate::cli::objects::workload::Workload;
use crate::model::annotations::Freeze;

pub struct FreezeCheck {
    pub findings: Vec<Finding>,
    /// The count is what it is because of a freeze, so its being 0 or the maximum says nothing.
    pub explains_count: bool,
}

fn until(freeze: &Freeze) -> String {
    freeze.until.map_or_else(|| "it is unfrozen".to_owned(), |until| until.to_string())
}

pub fn check(
    autoscaled: &ScaledWorkload,
    workload: &Workload,
    coverage: &Coverage,
    now: Timestamp,
) -> FreezeCheck {
    let is_at_zero = workload.replicas == Some(0);
    let in_force = coverage.autoscalers.freeze(now);
    let asked = in_force.or(autoscaled.autoscalers.freeze(now));
    let obstacle = coverage.freeze_obstacle().or_else(|| {
        in_force.is_none().then(|| "this guard does not read ScaledObjects".to_owned())
    });
    let set = if in_force.is_some() { &coverage.autoscalers } else { &autoscaled.autoscalers };
    let carrier = set.configured_by().find(|one| one.overrides.freeze.as_deref() == asked);

    let finding = |hpa: &Hpa| {
        let freeze = hpa.autoscaler.overrides.freeze.as_deref()?;
        let (count, until, unfreeze) = (freeze.replicas, until(freeze), on_freeze("unfreeze", hpa));
        let is_carrier = carrier == Some(&hpa.autoscaler);
        let noun = if freeze.is_floor { "floor" } else { "freeze" };
        let (code, severity, message, fix) = match &obstacle {
            None if is_carrier => match freezes::stray_count(freeze, workload.replicas) {
                None => {
                    let (severity, message, fix) = in_force_on(autoscaled, hpa, freeze);
                    (Code::Frozen, severity, message, fix)
                }
                Some(live) => {
                    let (message, fix) = not_applied(workload, freeze, live);
                    (Code::FreezeNotHeld, Warning, message, format!("{fix}{OR}drop it: {unfreeze}"))
                }
            },
            Some(obstacle) if is_carrier => {
                let message = format!("nothing holds its {noun} at {count}: {obstacle}");
                let fix = format!("# mend that and the {noun} holds, or else drop it: {unfreeze}");
                (Code::FreezeNotHeld, Warning, message, fix)
            }
            // An older autoscaler's freeze goes first, and `unfreeze` would end that one too.
            _ if asked.is_some() => return None,
            _ if is_left_at_zero(autoscaled, workload, freeze) => {
                let message = format!("its stop ended at {until}, but the workload is still at 0");
                let fix = if hpa.autoscaler.overrides.has_run_since_freeze {
                    format!("# it may have been stopped again since; if it should run: {unfreeze}")
                } else {
                    format!("{unfreeze}  # starts it")
                };
                (Code::FreezeExpired, Warning, message, fix)
            }
            _ => {
                let message = format!("its {noun} ended at {until}, and its annotations are left");
                // At 0, `unfreeze` might start what someone else has stopped since.
                let when = if is_at_zero { "# once it runs again: " } else { "" };
                (Code::FreezeExpired, Info, message, [when, &unfreeze].concat())
            }
        };
        Some(Finding::on(hpa, code, severity, message, fix))
    };
    let findings: Vec<_> = autoscaled.configured_by().into_iter().filter_map(finding).collect();
    // Over a floor within its range the autoscaler is still at work, and may be short of room.
    let is_held = obstacle.is_none()
        && in_force.is_some_and(|it| !it.is_floor || it.replicas > set.range().max);
    let is_stopped = is_at_zero
        && (asked.is_some()
            || freezes::latest_freeze(set, now)
                .is_some_and(|ended| is_left_at_zero(autoscaled, workload, ended)));
    FreezeCheck { explains_count: !findings.is_empty() && (is_stopped || is_held), findings }
}

/// Whether a freeze that has ended is why the workload is at a 0 that nothing will leave.
fn is_left_at_zero(autoscaled: &ScaledWorkload, workload: &Workload, ended: &Freeze) -> bool {
    workload.replicas == Some(0)
        && freezes::has_stopped_it(ended)
        && !autoscaled.autoscalers.holds_zero()
        && autoscaled.parking().is_none()
}

/// The guard lets a scale write to the frozen count pass.
fn not_applied(workload: &Workload, freeze: &Freeze, live: i32) -> (String, String) {
    let (count, scale) = (freeze.replicas, workload.reference.kubectl("scale"));
    let message = format!(
        "it is meant to be {}, but {} is at {live}, and the guard has not put that right",
        freezes::terms(freeze),
        workload.title()
    );
    let scale = format!("{scale} --current-replicas={live} --replicas={count}");
    let is_safe = live > 0 && count > live;
    (message, if is_safe { scale } else { format!("# if the freeze is still meant: {scale}") })
}

fn in_force_on(
    autoscaled: &ScaledWorkload,
    hpa: &Hpa,
    freeze: &Freeze,
) -> (Severity, String, String) {
    let (count, range) = (freeze.replicas, autoscaled.autoscalers.range());
    let by = freeze.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
    let reason = freeze.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let message = format!("it is {}{by} until {}{reason}", freezes::terms(freeze), until(freeze));
    let unfreeze = on_freeze("unfreeze", hpa);
    if let Some(Parking::Flagger { canary, primary }) = autoscaled.parking() {
        let message = format!(
            "{message}, but it is the target of Canary {canary}. With no pods to test, Flagger \
             promotes a broken release"
        );
        return (Warning, message, format!("{unfreeze}  # freeze {primary} instead"));
    }
    let done = format!("# when the work is done: {unfreeze}");
    if freeze.is_floor && count > range.max {
        let message = format!(
            "{message}. That is above its maximum of {max}, so the autoscaler can add no pod, and \
             takes it to {max} at once when the floor ends",
            max = range.max
        );
        let field = if hpa.is_scaled_object() { "maxReplicaCount" } else { "maxReplicas" };
        let raise = change_spec(hpa, &json!({field: count}));
        return (Warning, message, format!("{raise}  # a higher one leaves it room"));
    }
    if freeze.is_floor {
        return (Info, message, done);
    }
    // Only a refusal shows that the controller is past its tolerance and its windows.
    let refused = autoscaled.scaling().filter(|hpa| hpa.reports("FailedUpdateScale"));
    let (wanted, wish) = match refused.filter_map(Hpa::estimated_need).max() {
        Some(need) if need > count.max(range.min) => (need, format!("its HPA wants about {need}")),
        _ if count < range.min => {
            (range.min, format!("that is below its minimum of {}", range.min))
        }
        _ => return (Info, message, done),
    };
    let raise = format!("# to give it more: {} --replicas {wanted}", on_freeze("freeze", hpa));
    (Warning, format!("{message}, but {wish}"), format!("{raise}{OR}end the freeze: {unfreeze}"))
}
