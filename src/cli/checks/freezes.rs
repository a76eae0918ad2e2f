//! Freezes and floors that hold, that do not, and that have run out.

use jiff::Timestamp;

use super::Severity::{self, Info, Warning};
use super::fixes::{OR, on_freeze};
use super::{Code, Finding, ScaledWorkload};
use crate::cli::coverage::Coverage;
use crate::cli::objects::freezes;
use crate::cli::objects::hpa::Hpa;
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
            None if is_carrier => {
                let (severity, message, fix) = in_force_on(autoscaled, hpa, freeze);
                (Code::Frozen, severity, message, fix)
            }
            Some(obstacle) if is_carrier => {
                let message = format!("nothing holds its {noun} at {count}: {obstacle}");
                let fix = format!("# mend that and the {noun} holds, or else drop it: {unfreeze}");
                (Code::FreezeNotHeld, Warning, message, fix)
            }
            // An older autoscaler's freeze goes first, and `unfreeze` would end that one too.
            _ if asked.is_some() => return None,
            _ if is_at_zero && !autoscaled.autoscalers.holds_zero() => {
                let message =
                    format!("its {noun} ended at {until}, but the workload is still at 0");
                (Code::FreezeExpired, Warning, message, unfreeze)
            }
            _ => {
                let message = format!("its {noun} ended at {until}, and its annotations are left");
                (Code::FreezeExpired, Info, message, unfreeze)
            }
        };
        Some(Finding::on(hpa, code, severity, message, fix))
    };
    let findings: Vec<_> = autoscaled.configured_by().into_iter().filter_map(finding).collect();
    // Over a floor the autoscaler is still at work, and may still be short of room.
    let is_held = obstacle.is_none() && in_force.is_some_and(|freeze| !freeze.is_floor);
    FreezeCheck { explains_count: !findings.is_empty() && (is_at_zero || is_held), findings }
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
    let done = format!("# when the work is done: {unfreeze}");
    if freeze.is_floor {
        let above = format!(". That is above its maximum of {}, so it stays at {count}", range.max);
        return (Info, message + if count > range.max { &above } else { "" }, done);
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
