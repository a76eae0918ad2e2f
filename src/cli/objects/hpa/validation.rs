//! What the API server refuses in an HPA.

use serde_json::Value;

use super::legacy;
use super::metric::TYPES;
use crate::cli::objects::Quantity;
use crate::model::document::{pointer_step, typed};

const MAX_WINDOW_SECONDS: i64 = 3600;
const MAX_PERIOD_SECONDS: i64 = 1800;
/// More would only bury the first.
const MAX_VIOLATIONS: usize = 10;

#[derive(Debug)]
pub struct Violation {
    pub pointer: String,
    /// What follows the field's name in a sentence.
    pub rule: String,
}

struct Validator<'a> {
    object: &'a Value,
    /// The pointers of the values that are still variables.
    variables: &'a [String],
    violations: Vec<Violation>,
}

/// For the `behavior` that KEDA copies from a ScaledObject to its HPA.
pub fn of_behavior(object: &Value, behavior: &str, variables: &[String]) -> Vec<Violation> {
    let mut validator = Validator { object, variables, violations: Vec::new() };
    validator.scaling_rules(&format!("{behavior}/scaleUp"));
    validator.scaling_rules(&format!("{behavior}/scaleDown"));
    validator.violations
}

pub fn of_hpa(object: &Value, variables: &[String]) -> Vec<Violation> {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let mut validator = Validator { object, variables, violations: Vec::new() };
    validator.fields(version);

    let is_legacy = matches!(version, "autoscaling/v1" | "autoscaling/v2beta1");
    let mut upgraded = is_legacy.then(|| object.clone());
    upgraded.take_if(|copy| legacy::upgrade(copy).is_err());
    validator.object = upgraded.as_ref().unwrap_or(object);
    validator.range();
    for index in 0..validator.length("/spec/metrics") {
        validator.metric(&format!("/spec/metrics/{index}"), is_legacy);
    }
    validator.scaling_rules("/spec/behavior/scaleUp");
    validator.scaling_rules("/spec/behavior/scaleDown");
    validator.violations
}

impl<'a> Validator<'a> {
    fn get(&self, pointer: &str) -> Option<&'a Value> {
        self.object.pointer(pointer).filter(|value| **value != "")
    }

    fn number(&self, pointer: &str) -> Option<i64> {
        let is_known = !self.variables.iter().any(|variable| variable == pointer);
        self.get(pointer)?.as_i64().filter(|_| is_known)
    }

    fn length(&self, pointer: &str) -> usize {
        self.get(pointer).and_then(Value::as_array).map_or(0, Vec::len)
    }

    fn is_refused(&self, pointer: &str) -> bool {
        self.violations.iter().any(|violation| violation.pointer == pointer)
    }

    fn refuse(&mut self, pointer: &str, rule: impl Into<String>) {
        if self.violations.len() < MAX_VIOLATIONS && !self.is_refused(pointer) {
            self.violations.push(Violation { pointer: pointer.to_owned(), rule: rule.into() });
        }
    }

    fn required(&mut self, pointer: &str) {
        if self.get(pointer).is_none() {
            self.refuse(pointer, "is required");
        }
    }

    fn within(&mut self, pointer: &str, least: i64, most: i64) {
        match self.number(pointer) {
            Some(number) if number < least => {
                self.refuse(pointer, format!("is {number}, and must be at least {least}"));
            }
            Some(number) if number > most => {
                self.refuse(pointer, format!("is {number}, and must be at most {most}"));
            }
            _ => {}
        }
    }

    fn positive(&mut self, pointer: &str) {
        self.within(pointer, 1, i32::MAX.into());
    }

    fn one_of(&mut self, pointer: &str, choices: &[&str]) {
        let value = self.get(pointer).and_then(Value::as_str);
        if value.is_some_and(|value| !choices.contains(&value)) {
            self.refuse(pointer, format!("must be one of {}", choices.join(", ")));
        }
    }

    fn ordered(&mut self, min_pointer: &str, max_pointer: &str) {
        if let (Some(min), Some(max)) = (self.number(min_pointer), self.number(max_pointer))
            && min > max
            && !self.is_refused(max_pointer)
        {
            self.refuse(min_pointer, format!("is {min}, above the maximum of {max}"));
        }
    }

    /// kubectl and server-side apply refuse a field that the version does not have.
    fn fields(&mut self, version: &str) {
        let own: &[_] = match version {
            "autoscaling/v1" => &["targetCPUUtilizationPercentage"],
            _ => &["metrics", "behavior"],
        };
        let keys = self.object["spec"].as_object().into_iter().flat_map(serde_json::Map::keys);
        let unknown = keys.map(String::as_str).filter(|key| {
            !["scaleTargetRef", "minReplicas", "maxReplicas"].contains(key) && !own.contains(key)
        });
        // These two come of one mistake, the wrong version.
        let (newer, others): (Vec<_>, Vec<_>) =
            unknown.partition(|key| ["metrics", "behavior"].contains(key));
        if let [first, rest @ ..] = &newer[..] {
            let also = rest.first().map(|key| format!(", nor is spec.{key}")).unwrap_or_default();
            self.refuse(&format!("/spec/{first}"), format!("is not in {version}{also}"));
        }
        let mut lacks_maximum = self.get("/spec/maxReplicas").is_none();
        for key in others {
            let is_meant = lacks_maximum && key.to_ascii_lowercase().starts_with("max");
            lacks_maximum &= !is_meant;
            let hint = if is_meant { ", which calls it maxReplicas" } else { "" };
            self.refuse(
                &format!("/spec{}", pointer_step(key)),
                format!("is not in {version}{hint}"),
            );
        }
        if lacks_maximum {
            self.required("/spec/maxReplicas");
        }
        if self.get("/metadata/generateName").is_none() {
            self.required("/metadata/name");
        }
        self.required("/spec/scaleTargetRef/kind");
        self.required("/spec/scaleTargetRef/name");
    }

    fn range(&mut self) {
        let mut metrics = self.object["spec"]["metrics"].as_array().into_iter().flatten();
        // By its source, so that a misspelt type is not held against the minimum too.
        let can_wake = metrics.any(|one| one.get("object").or(one.get("external")).is_some());
        self.within("/spec/minReplicas", (!can_wake).into(), i32::MAX.into());
        self.positive("/spec/maxReplicas");
        self.ordered("/spec/minReplicas", "/spec/maxReplicas");
    }

    fn metric(&mut self, metric: &str, is_legacy: bool) {
        let kind = format!("{metric}/type");
        self.required(&kind);
        self.one_of(&kind, &TYPES.map(|(name, _)| name));
        let named = TYPES.into_iter().find(|(name, _)| self.get(&kind).is_some_and(|k| k == name));
        let Some((name, field)) = named else {
            return;
        };
        let before = self.violations.len();
        for (_, other) in TYPES.into_iter().filter(|(_, other)| *other != field) {
            if self.get(&format!("{metric}/{other}")).is_some() {
                self.refuse(&format!("{metric}/{other}"), format!("is not for type {name}"));
            }
        }
        let source = format!("{metric}/{field}");
        if self.get(&source).is_none() {
            // Under another type's name, it has been reported.
            if self.violations.len() == before {
                self.required(&source);
            }
            return;
        }
        let (needed, figures): (&[_], &[_]) = match field {
            "resource" => (&["name"], &["averageUtilization", "averageValue"]),
            "containerResource" => {
                (&["name", "container"], &["averageUtilization", "averageValue"])
            }
            "pods" => (&["metric/name"], &["averageValue"]),
            "object" => (
                &["metric/name", "describedObject/kind", "describedObject/name"],
                &["value", "averageValue"],
            ),
            _ => (&["metric/name"], &["value", "averageValue"]),
        };
        for field in needed {
            self.required(&format!("{source}/{field}"));
        }

        let target = format!("{source}/target");
        if !is_legacy {
            if self.get(&target).is_none() {
                return self.required(&target);
            }
            self.required(&format!("{target}/type"));
            self.one_of(&format!("{target}/type"), &["Utilization", "Value", "AverageValue"]);
        }
        let set = figures.iter().filter(|name| self.get(&format!("{target}/{name}")).is_some());
        match set.count() {
            0 => self.refuse(&target, format!("needs {}", figures.join(" or "))),
            2 if field != "object" => {
                self.refuse(&target, format!("takes {}, not both", figures.join(" or ")));
            }
            _ => {}
        }
        self.positive(&format!("{target}/averageUtilization"));
        for figure in ["value", "averageValue"].map(|name| format!("{target}/{name}")) {
            let amount = self.get(&figure).and_then(|amount| typed::<Quantity>(amount).ok());
            if amount.is_some_and(|amount| amount.0 <= 0) {
                self.refuse(&figure, "must be above 0");
            }
        }
    }

    fn scaling_rules(&mut self, rules: &str) {
        self.within(&format!("{rules}/stabilizationWindowSeconds"), 0, MAX_WINDOW_SECONDS);
        self.one_of(&format!("{rules}/selectPolicy"), &["Max", "Min", "Disabled"]);
        let policies = format!("{rules}/policies");
        // Only an absent list gets the default.
        if self.get(&policies).and_then(Value::as_array).is_some_and(Vec::is_empty) {
            self.refuse(&policies, "needs at least one policy");
        }
        for index in 0..self.length(&policies) {
            let [kind, value, period] = ["type", "value", "periodSeconds"]
                .map(|field| format!("{policies}/{index}/{field}"));
            for field in [&kind, &value, &period] {
                self.required(field);
            }
            self.one_of(&kind, &["Pods", "Percent"]);
            self.positive(&value);
            self.within(&period, 1, MAX_PERIOD_SECONDS);
        }
    }
}
