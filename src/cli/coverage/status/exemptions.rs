//! The settings on a workload's autoscalers and namespace that make the guard let more through.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::VariantArray;

use crate::model::ledger::Setting;
use crate::model::{AutoscalerSet, Ledger, Mode, Record, ScaleWrites};
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Exemption {
    /// The key of the annotation or label.
    pub setting: &'static str,
    pub value: String,
    /// `HPA web` or `namespace shop`
    pub on: String,
    /// The authenticated user, from the guard's records.
    pub by: Option<String>,
    #[serde(skip)]
    pub is_namespaces: bool,
}

pub fn of_autoscalers(autoscalers: &AutoscalerSet, ledger: &Ledger) -> Vec<Exemption> {
    let mut found = Vec::new();
    for one in autoscalers.configured_by() {
        for &setting in Setting::VARIANTS {
            if let Some(value) = setting.value_on(one).filter(|value| weakens(setting, value)) {
                let run = ledger.latest_setting(setting, Some(&one.name));
                found.push(exemption(setting, value, one.label(), run.map(|run| &*run.record)));
            }
        }
    }
    found
}

/// `ledger` is the namespace's own.
pub fn of_namespace(
    name: &str,
    labels: &BTreeMap<String, String>,
    ledger: &Ledger,
) -> Vec<Exemption> {
    let read = |setting: Setting| {
        let value = labels.get(setting.key()).filter(|value| weakens(setting, value))?;
        let record = ledger.latest_setting(setting, None).map(|run| &*run.record);
        let found = exemption(setting, value, format!("namespace {name}"), record);
        Some(Exemption { is_namespaces: true, ..found })
    };
    [Setting::Mode, Setting::Ignore].into_iter().filter_map(read).collect()
}

fn weakens(setting: Setting, value: &str) -> bool {
    match setting {
        Setting::Mode => value.parse().is_ok_and(|mode: Mode| mode != Mode::Enforce),
        Setting::Ignore => value == "true",
        Setting::TrustedUsers => true,
        Setting::ScaleWrites => value.parse() == Ok(ScaleWrites::Clamp),
    }
}

/// A record of another value names nobody: this one's is late, or was never made.
fn exemption(setting: Setting, value: &str, on: String, record: Option<&Record>) -> Exemption {
    let said = text::plain(&setting.describe(&on, Some(value))).to_ascii_lowercase();
    let is_of_value = |record: &&Record| {
        let message = record.message.to_ascii_lowercase();
        message.strip_suffix("...").map_or(message == said, |start| said.starts_with(start))
    };
    let by = record.filter(is_of_value).map(|record| record.user.clone());
    Exemption { setting: setting.key(), value: value.to_owned(), on, by, is_namespaces: false }
}
