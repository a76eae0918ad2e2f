//! Names each field of a description that its reader does not know.

use serde_json::Value;

use crate::cli::commands::doctor::repository::manifests::variables::is_variable;

/// More would not fit in a message.
const MAX_NAMED: usize = 20;

/// Each field that is not `known`, and each followed one whose value is a template or a variable.
///
/// `known` has rows of `maps: followed | free;`, where `.` is the description itself. A free field
/// may hold anything, since it cannot matter or the reader looks into it itself.
pub fn gaps(description: &Value, known: &str) -> Vec<String> {
    let mut gaps = Vec::new();
    visit(description, ".", known, &mut gaps);
    gaps
}

pub fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn has_variable(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_variable),
        Value::Object(fields) => fields.values().any(has_variable),
        _ => value.as_str().is_some_and(is_variable),
    }
}

fn visit(value: &Value, path: &str, known: &str, gaps: &mut Vec<String>) {
    let has = |names: &str, name: &str| names.split_whitespace().any(|one| one == name);
    let rows = known.split(';').filter_map(|row| row.split_once(':'));
    let row = rows.filter(|(maps, _)| has(maps, path)).find_map(|(_, row)| row.split_once('|'));
    match (value, row) {
        _ if is_unset(value) || gaps.len() >= MAX_NAMED => {}
        (Value::Array(all), Some(_)) => all.iter().for_each(|one| visit(one, path, known, gaps)),
        (Value::Object(fields), Some((followed, free))) => {
            for (key, value) in fields {
                let inner = if path == "." { key.clone() } else { format!("{path}.{key}") };
                if has(followed, key) {
                    gaps.extend(has_variable(value).then(|| format!("the variable in {inner}")));
                } else if !has(free, key) {
                    visit(value, &inner, known, gaps);
                }
            }
        }
        _ => gaps.push(format!("its field {path}")),
    }
}
