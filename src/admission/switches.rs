//! The changes that switch the guard off or on: a freeze, its end, and the other settings.

use jiff::Timestamp;
use strum::VariantArray;

use super::claim::{Claim, Effect, NewValue};
use super::review::Request;
use crate::model::annotations::Freeze;
use crate::model::ledger::Setting;
use crate::model::{Action, Autoscaler, Record};
use crate::policy::{Facts, Settings};
use crate::text;

/// The field managers by which a person ends a freeze on purpose. Any other removes it in passing.
const DELIBERATE: [&str; 4] =
    ["hpa-guard-freeze", "kubectl-annotate", "kubectl-edit", "kubectl-patch"];
const WIPED: &str = "freeze-wiped";

pub struct Switch<'a> {
    autoscaler: &'a Autoscaler,
    action: Action,
    reason: &'static str,
    count: Option<i32>,
    value: NewValue,
    message: String,
}

pub fn of_autoscaler<'a>(
    request: &Request,
    old: Option<&'a Autoscaler>,
    new: Option<&'a Autoscaler>,
    now: Timestamp,
) -> Vec<Switch<'a>> {
    let frozen = |one: &'a Autoscaler| Some((one, one.overrides.freeze_at(now)?));
    let (mut before, after) = (old.and_then(frozen), new.and_then(frozen));
    let mut switches = Vec::new();

    // One that is aimed elsewhere takes its freeze along.
    let stays = old.map(Autoscaler::workload) == new.map(Autoscaler::workload);
    if let Some((old, freeze)) = before.take_if(|_| after.is_none() || !stays) {
        let is_deliberate =
            stays && request.field_manager().is_some_and(|by| DELIBERATE.contains(&by));
        let (reason, verb) =
            if is_deliberate { ("freeze-ended", "ended") } else { (WIPED, "wiped") };
        let message = format!("{verb} the {} of {}", noun(freeze), old.label());
        let (action, count, value) =
            (Action::Unfrozen, Some(freeze.replicas), NewValue::Freeze(None));
        switches.push(Switch { autoscaler: old, action, reason, count, value, message });
    }
    if let Some((new, freeze)) = after.filter(|(_, new)| before.is_none_or(|(_, old)| old != *new))
    {
        let reason = if before.is_some() { "freeze-changed" } else { "freeze-set" };
        let (count, message) = (Some(freeze.replicas), describe(new, freeze));
        let (action, value) = (Action::Frozen, NewValue::Freeze(Some(freeze.clone())));
        switches.push(Switch { autoscaler: new, action, reason, count, value, message });
    }
    for &setting in Setting::VARIANTS {
        // For the workload that it is now aimed at, each of its settings is new.
        let before = old.filter(|_| stays).and_then(|old| setting.value_on(old));
        if let Some(new) = new.filter(|new| setting.value_on(new) != before) {
            let value = setting.value_on(new);
            let (reason, message) =
                (setting.reason(value.is_some()), setting.describe(&new.label(), value));
            let (action, value) =
                (Action::ModeChanged, NewValue::Setting(setting, value.map(String::from)));
            switches.push(Switch { autoscaler: new, action, reason, count: None, value, message });
        }
    }
    switches
}

/// For whoever changes an autoscaler's range, and expects the count to follow.
pub fn range_warning(old: &Autoscaler, new: &Autoscaler, now: Timestamp) -> Option<String> {
    let freeze =
        new.overrides.freeze_at(now).filter(|_| (old.min, old.max) != (new.min, new.max))?;
    let object = text::object(&new.kind.noun().to_ascii_lowercase(), &new.name);
    let (namespace, object) = (text::shell_word(&new.namespace), text::shell_word(&object));
    let (effect, flag) = if freeze.is_floor {
        ("cannot take the count below that", "--at-least")
    } else {
        ("has no effect", "--replicas")
    };
    Some(format!(
        "{} has a {}, so the range {}..{} {effect} until it ends; to change it now, run \
         hpa-guard freeze -n {namespace} {object} {flag} N",
        new.label(),
        noun(freeze),
        new.min,
        new.max
    ))
}

fn describe(autoscaler: &Autoscaler, freeze: &Freeze) -> String {
    let until = freeze.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let reason = freeze.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let (label, count) = (autoscaler.label(), freeze.replicas);
    if freeze.is_floor {
        return format!("set a floor at {count} on {label}{until}{reason}");
    }
    format!("froze {label} at {count}{until}{reason}")
}

fn noun(freeze: &Freeze) -> String {
    format!("{} at {}", if freeze.is_floor { "floor" } else { "freeze" }, freeze.replicas)
}

impl Switch<'_> {
    pub fn warning(&self) -> Option<String> {
        let remedy = "if it should hold, run hpa-guard freeze again";
        (self.reason == WIPED).then(|| format!("this {}; {remedy}", self.message))
    }

    pub fn into_claim(
        self,
        request: &Request,
        facts: &Facts,
        settings: &Settings,
        now: Timestamp,
    ) -> Claim {
        let Self { autoscaler, action, reason, count, value, message } = self;
        let mode = autoscaler.overrides.mode.or(facts.namespace_mode).unwrap_or(settings.mode);
        let frozen = count.filter(|_| action == Action::Frozen);
        let record = Record {
            live: count.filter(|_| action == Action::Unfrozen),
            asked: frozen,
            result: frozen,
            mode,
            ..autoscaler.record(action, reason, &message, now)
        };
        Claim::new(request, record, Effect::on(autoscaler, value))
    }
}
