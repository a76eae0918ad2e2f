//! Values that another tool fills in later: Flux's `${MIN:=2}`, an OpenShift Template's `${{MIN}}`.

use serde_json::Value;

use crate::cli::objects::Quantity;
use crate::model::annotations::PREFIX;
use crate::model::document::{Parameters, pointer_step};

/// The fields that the checks read as whole numbers.
const COUNTS: [&str; 15] = [
    "pollingInterval",
    "cooldownPeriod",
    "initialCooldownPeriod",
    "failureThreshold",
    "idleReplicaCount",
    "replicas",
    "minReplicas",
    "maxReplicas",
    "minReplicaCount",
    "maxReplicaCount",
    "averageUtilization",
    "targetAverageUtilization",
    "targetCPUUtilizationPercentage",
    "stabilizationWindowSeconds",
    "periodSeconds",
];
const AMOUNTS: [&str; 4] = ["averageValue", "targetAverageValue", "targetValue", "tolerance"];
/// Longer text is no name or figure, and could only grow.
const MAX_BYTES: usize = 253;

/// Knows the forms of Flux, `envsubst`, Make, Go and Jinja templates, and pipelines' tokens.
pub fn is_variable(text: &str) -> bool {
    ["$", "{{", "#{", "%{", "(("].iter().any(|mark| text.contains(mark))
        || [("<", ">"), ("__", "__"), ("%", "%"), ("@", "@")]
            .iter()
            .any(|(start, end)| text.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)))
}

/// The text with each variable that has a default or a parameter replaced.
pub fn substitute(text: &str, parameters: Option<&Parameters>) -> String {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${").filter(|_| text.len() <= MAX_BYTES) {
        let (inner, close) = after.strip_prefix('{').map_or((after, "}"), |inner| (inner, "}}"));
        let Some((expression, after)) = inner.split_once(close) else {
            break;
        };
        let name_end = expression.find([':', '=', '-']).unwrap_or(expression.len());
        let (name, operator) = expression.split_at(name_end);
        let default = operator.trim_start_matches(':').strip_prefix(['=', '-']);
        let default = default.map(|text| text.trim_matches('"'));
        let value = match parameters.and_then(|all| all.values.get(name)) {
            // It is escaped, or takes a part of its value.
            _ if before.ends_with('$') || (default.is_none() && !operator.is_empty()) => None,
            Some(value) => default.filter(|_| value.is_empty()).or(Some(value)),
            None => default.filter(|_| parameters.is_none_or(|all| all.doubt.is_none())),
        };
        filled.push_str(before);
        match value {
            Some(value) if filled.len() + value.len() <= 2 * MAX_BYTES => filled.push_str(value),
            _ => filled.push_str(&rest[before.len()..rest.len() - after.len()]),
        }
        rest = after;
    }
    filled + rest
}

/// Fills in what is known, and puts a harmless stand-in for each figure that is not. Returns the
/// pointers and the text of those.
pub fn resolve(object: &mut Value, parameters: Option<&Parameters>) -> Vec<(String, String)> {
    let mut resolver = Resolver { parameters, path: Vec::new(), unknown: Vec::new() };
    resolver.visit(object);
    resolver.unknown
}

/// Fills in a workload's count, whatever its field is called. Returns a variable that is unknown.
pub fn resolve_count(count: Option<&mut Value>, parameters: Option<&Parameters>) -> Option<String> {
    let count = count?;
    let text = substitute(count.as_str().filter(|text| is_variable(text))?, parameters);
    let number = text.trim().parse::<i32>().ok();
    *count = if text.is_empty() { Value::Null } else { number.unwrap_or(1).into() };
    (number.is_none() && !text.is_empty()).then_some(text)
}

/// A metric of which no check has anything to say.
pub fn unknown_metric() -> Value {
    let target = serde_json::json!({"type": "AverageValue", "averageValue": 1});
    let source = serde_json::json!({"metric": {"name": "unknown"}, "target": target});
    serde_json::json!({"type": "External", "external": source})
}

struct Resolver<'a> {
    parameters: Option<&'a Parameters>,
    path: Vec<String>,
    unknown: Vec<(String, String)>,
}

impl Resolver<'_> {
    fn visit(&mut self, value: &mut Value) {
        match value {
            Value::String(text) if is_variable(text) => {
                *value = self.fill(substitute(text, self.parameters));
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.descend(index.to_string(), item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields.iter_mut().filter(|(key, _)| key.len() <= MAX_BYTES) {
                    self.descend(key.clone(), field);
                }
                fields.retain(|_, field| !field.is_null());
            }
            _ => {}
        }
    }

    fn descend(&mut self, step: String, value: &mut Value) {
        // Nothing that the checks read lies deeper than a CronJob's requests.
        if self.path.len() < 12 {
            self.path.push(step);
            self.visit(value);
            self.path.pop();
        }
    }

    fn fill(&mut self, text: String) -> Value {
        let step = |back: usize| self.path.iter().rev().nth(back).map_or("", String::as_str);
        let (key, parent) = (step(0), step(1));
        let is_of_hpa =
            self.path.get(1).is_some_and(|part| part == "metrics" || part == "behavior");
        let is_text = matches!(parent, "labels" | "matchLabels" | "annotations" | "selector")
            || (parent == "metadata" && step(3) == "triggers" && key != "value");
        let stand_in = if is_text {
            if !(key.starts_with(PREFIX) && is_variable(&text)) {
                return text.into();
            }
            Value::Null
        } else if text.is_empty() {
            return Value::Null;
        } else if matches!(key, "useCachedMetrics" | "restoreToOriginalReplicaCount") {
            return (text == "true").into();
        } else if COUNTS.contains(&key) || (key == "value" && step(2) == "policies") {
            if let Ok(number) = text.trim().parse::<i32>() {
                return number.into();
            }
            1.into()
        } else if AMOUNTS.contains(&key)
            || matches!(parent, "requests" | "limits")
            || (key == "value" && (is_of_hpa || step(3) == "triggers"))
        {
            if text.parse::<Quantity>().is_ok() {
                return text.into();
            }
            "1".into()
        } else if is_variable(&text)
            && (matches!(key, "resources" | "requests" | "limits" | "selectPolicy" | "behavior")
                || (key == "metrics" && is_of_hpa))
        {
            match key {
                "selectPolicy" | "behavior" => Value::Null,
                "metrics" => serde_json::json!([unknown_metric()]),
                "resources" => serde_json::json!({"requests": {"cpu": 1, "memory": 1}}),
                _ => serde_json::json!({"cpu": 1, "memory": 1}),
            }
        } else {
            return text.into();
        };
        if self.unknown.len() < 100 {
            self.unknown.push((self.path.iter().map(|step| pointer_step(step)).collect(), text));
        }
        stand_in
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_takes_its_parameter_or_its_default_or_stays() {
        let values = [("APP".into(), "web".into()), ("NONE".into(), String::new())].into();
        let parameters = Parameters { values, doubt: None };
        for (text, expected) in [
            ("${MIN:=2}", "2"),
            ("${MIN:-2}", "2"),
            ("${MIN=\"2\"}", "2"),
            ("${{APP}}", "web"),
            ("${APP:=api}-${ZONE}-${APP}", "web-${ZONE}-web"),
            ("${NONE}${NONE:=2}", "2"),
            ("$${APP} ${APP:0:1}", "$${APP} ${APP:0:1}"),
            ("${APP", "${APP"),
            ("$(APP)", "$(APP)"),
        ] {
            assert_eq!(substitute(text, Some(&parameters)), expected);
        }
    }
}
