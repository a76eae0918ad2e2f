//! What KEDA refuses in a ScaledObject: by its CRD, in its webhook, or when it makes the HPA.

mod types;

use std::collections::HashSet;

use serde_ignored::Path;
use serde_json::Value;
use serde_path_to_error::Segment;

use self::types::{AtLeast, FallbackBehavior, Modifiers, ScaledObject, Spec, Trigger};
use super::variables::is_variable;
use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::validation::{self, Violation};
use crate::model::document::pointer_step;

pub const HPA_NAME: &str = "/spec/advanced/horizontalPodAutoscalerConfig/name";
const BEHAVIOR: &str = "/spec/advanced/horizontalPodAutoscalerConfig/behavior";
const MODIFIERS: &str = "/spec/advanced/scalingModifiers";
/// The length of a label's value, which KEDA makes of either name.
const MAX_NAME_BYTES: usize = 63;
const DEFAULT_MAXIMUM: i32 = 100;
/// More would only bury the first.
const MAX_REPORTED: usize = 10;

pub fn hpa_name(scaled_object: &str, given: &str) -> String {
    if given.is_empty() { format!("keda-hpa-{scaled_object}") } else { given.to_owned() }
}

/// Returns what is refused, and the pointers of the unknown fields. `variables` has the pointers
/// of the values that are stand-ins, and gets that of a variable which keeps it from being read.
pub fn validate(object: &Value, variables: &mut Vec<String>) -> (Vec<Violation>, Vec<String>) {
    let mut unknown = Vec::new();
    let mut note =
        |path: Path| unknown.push(format!("/{path}").replace(".?", "").replace('.', "/"));
    let noting = serde_ignored::Deserializer::new(object, &mut note);
    let mut rules = Rules { variables, violations: Vec::new() };
    match serde_path_to_error::deserialize(noting) {
        Ok(read) => {
            rules.violations = validation::of_behavior(object, BEHAVIOR, variables);
            rules.check(&read);
        }
        Err(error) => {
            let step = |step: &Segment| pointer_step(step.to_string().trim_matches(['[', ']']));
            let at: String = error.path().iter().map(step).collect();
            if object.pointer(&at).and_then(Value::as_str).is_some_and(is_variable) {
                variables.push(at);
                return (Vec::new(), Vec::new());
            }
            let cause = error.inner().to_string().replace("i32", "a whole number");
            match cause.strip_prefix("missing field ").map(|field| field.trim_matches('`')) {
                Some(field) => rules.refuse(&format!("{at}/{field}"), "is required"),
                None if cause.starts_with("is ") => rules.refuse(&at, cause),
                None => rules.refuse(&at, format!("cannot be read: {cause}")),
            }
        }
    }
    unknown.truncate(MAX_REPORTED);
    (rules.violations, unknown)
}

fn is_resource(trigger: &Trigger) -> bool {
    matches!(&*trigger.r#type, "cpu" | "memory")
}

struct Rules<'a> {
    variables: &'a [String],
    violations: Vec<Violation>,
}

impl Rules<'_> {
    fn refuse(&mut self, pointer: &str, rule: impl Into<String>) {
        if self.violations.len() < MAX_REPORTED {
            self.violations.push(Violation { pointer: pointer.to_owned(), rule: rule.into() });
        }
    }

    fn check(&mut self, ScaledObject { metadata, spec, .. }: &ScaledObject) {
        let name = metadata["name"].as_str().unwrap_or_default();
        let given = &spec.advanced.horizontal_pod_autoscaler_config.name;
        let is_long = |name: &str| name.len() > MAX_NAME_BYTES && !is_variable(name);
        if is_long(name) {
            self.refuse("/metadata/name", format!("is longer than {MAX_NAME_BYTES} characters"));
        } else if is_long(&hpa_name(name, given)) {
            let pointer = if given.is_empty() { "/metadata/name" } else { HPA_NAME };
            self.refuse(pointer, format!("gives the HPA a name longer than {MAX_NAME_BYTES}"));
        }
        if spec.scale_target_ref.name.is_empty() {
            self.refuse("/spec/scaleTargetRef/name", "is required");
        }
        if spec.triggers.is_empty() {
            return self.refuse("/spec/triggers", "needs at least one trigger");
        }
        let mut names = HashSet::new();
        for (index, trigger) in spec.triggers.iter().enumerate() {
            let at = format!("/spec/triggers/{index}");
            if !trigger.name.is_empty() && !names.insert(&trigger.name) {
                self.refuse(&format!("{at}/name"), "is that of an earlier trigger");
            }
            self.trigger(trigger, &at);
        }
        self.range(spec);

        let modifiers = &spec.advanced.scaling_modifiers;
        let behavior = spec.fallback.as_ref().and_then(|one| one.behavior.as_ref());
        let needs_formula = behavior == Some(&FallbackBehavior::ScalingModifiers);
        if needs_formula || *modifiers != Modifiers::default() {
            self.modifiers(modifiers, &spec.triggers);
        } else if spec.fallback.is_some() && spec.triggers.iter().all(is_resource) {
            self.refuse("/spec/fallback", "needs a trigger that is not cpu or memory");
        }
    }

    fn range(&mut self, spec: &Spec) {
        let [at_idle, at_min, at_max] =
            ["/spec/idleReplicaCount", "/spec/minReplicaCount", "/spec/maxReplicaCount"];
        let is_known = |pointer: &str| !self.variables.iter().any(|one| one == pointer);
        if !is_known(at_min) {
            return;
        }
        let idle = spec.idle_replica_count.filter(|_| is_known(at_idle));
        let min = spec.min_replica_count.map(|min| min.0);
        let (max, default) =
            spec.max_replica_count.map_or((DEFAULT_MAXIMUM, "default "), |max| (max.0, ""));
        if let Some(min) = min.filter(|min| *min > max && is_known(at_max)) {
            self.refuse(at_min, format!("is {min}, above the {default}maximum of {max}"));
        }
        match (idle, min) {
            // KEDA compares with 1 if the minimum is written as 0, and with 0 if it is left out.
            (Some(AtLeast(idle)), Some(min)) if idle >= min.max(1) => {
                self.refuse(at_idle, format!("is {idle}, and must be below the minimum of {min}"));
            }
            (Some(AtLeast(idle)), None) => {
                self.refuse(at_idle, format!("is {idle}, and needs a minReplicaCount above it"));
            }
            _ => {}
        }
        // The webhook looks no further at a target of another kind.
        let is_judged = matches!(&*spec.scale_target_ref.kind, "" | "Deployment" | "StatefulSet");
        if is_judged && min.unwrap_or(0) == 0 && spec.triggers.iter().all(is_resource) {
            self.refuse(at_min, "must be at least 1 with only cpu or memory triggers");
        }
    }

    fn trigger(&mut self, trigger: &Trigger, at: &str) {
        let Trigger { r#type: kind, metric_type, metadata, .. } = trigger;
        let mut refuse = |field, rule: &str| self.refuse(&format!("{at}/{field}"), rule);
        if trigger.use_cached_metrics && (is_resource(trigger) || kind == "cron") {
            refuse("useCachedMetrics", &format!("is not for type {kind}"));
        }
        let value = metadata.get("value").map_or("", String::as_str);
        match (is_resource(trigger), metric_type.as_str()) {
            _ if kind.is_empty() => refuse("type", "is required"),
            _ if is_variable(kind) || is_variable(metric_type) => {}
            (true, _) if metadata.contains_key("type") => {
                refuse("metadata/type", "was removed in KEDA 2.18, for the trigger's metricType");
            }
            (true, "Utilization") if !value.parse::<i32>().is_ok_and(|it| it > 0) => {
                refuse("metadata/value", "must be a whole number above 0");
            }
            (true, "AverageValue") if value.parse::<Quantity>().is_err() => {
                refuse("metadata/value", "must be a quantity");
            }
            (true, "Utilization" | "AverageValue") | (false, "" | "AverageValue" | "Value") => {}
            (true, _) => refuse("metricType", "must be Utilization or AverageValue"),
            (false, _) => refuse("metricType", "must be AverageValue or Value"),
        }
    }

    fn modifiers(&mut self, Modifiers { formula, target, .. }: &Modifiers, triggers: &[Trigger]) {
        if formula.is_empty() {
            return self.refuse(&format!("{MODIFIERS}/formula"), "is required");
        }
        if !is_variable(target) && !target.parse::<f64>().is_ok_and(|it| it > 0.0) {
            self.refuse(&format!("{MODIFIERS}/target"), "must be a number above 0");
        }
        // In plain arithmetic, a word is a function, an operator or a trigger.
        if ["\"", "'", "`", ";", "$", "#", "{", "//", "/*"].iter().any(|it| formula.contains(it)) {
            return;
        }
        let names: HashSet<_> =
            triggers.iter().filter(|one| !is_resource(one)).map(|one| &*one.name).collect();
        let is_in_word = |c: char| c.is_alphanumeric() || "_.".contains(c);
        let closed_up = formula.replace(" (", "(");
        let words =
            closed_up.split_inclusive(|c| !is_in_word(c)).filter(|word| !word.ends_with('('));
        let stranger = words.map(|word| word.trim_end_matches(|c| !is_in_word(c))).find(|word| {
            word.starts_with(char::is_alphabetic)
                && !["and", "or", "not", "in", "nil", "true", "false"].contains(word)
                && !names.contains(word)
        });
        if let Some(word) = stranger.filter(|_| !names.iter().any(|name| is_variable(name))) {
            let rule = format!("uses {word}, which names no trigger other than cpu or memory");
            self.refuse(&format!("{MODIFIERS}/formula"), rule);
        }
    }
}
