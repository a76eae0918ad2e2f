//! Reads the records of other versions, whose words for actions, writes and modes may differ.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Action, Mode, Record, Via};

/// Takes a record's true words out of its reason, as in `frozen/setting:freeze-set`. Release 0.2.0
/// stored every newer action so, as `passed`, and each version keeps unknown words there.
pub fn restore(mut record: Record) -> Record {
    let Some((words, reason)) = record.reason.split_once(':') else { return record };
    let Some((action, write)) = words.split_once('/') else { return record };
    match (action.parse(), write.parse()) {
        (Ok(action), Ok(write)) => {
            (record.action, record.write, record.reason) = (action, write, reason.to_owned());
        }
        _ => record.action = Action::Other,
    }
    record
}

/// Reads a record or a run. One with a word that is newer than this version gets the action
/// `other`, and keeps its words in the reason.
pub fn read<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).or_else(|error| {
        let known = serde_json::from_str(json).ok().and_then(with_known_words).ok_or(error)?;
        serde_json::from_value(known)
    })
}

fn with_known_words(mut record: Value) -> Option<Value> {
    let word = |field| record.get(field)?.as_str().map(String::from);
    let (action, write, mode, reason) =
        (word("action")?, word("write")?, word("mode")?, word("reason")?);
    let mut words = format!("{action}/{write}");
    if !mode.parse::<Mode>().is_ok_and(|known| known.as_str() == mode) {
        words = format!("{words}/{mode}");
        record["mode"] = Mode::Audit.as_str().into();
    }
    record["action"] = Action::Other.as_str().into();
    record["write"] = Via::Workload.as_str().into();
    record["reason"] = format!("{words}:{reason}").into();
    Some(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_versions_words_are_shown_and_kept() {
        let line = serde_json::to_string(&Record::sample("a", 1, 0)).unwrap();
        for (known, later, reason) in [
            ("\"held\"", "\"paused\"", "paused/workload:hpa-owns-count"),
            ("\"workload\"", "\"status\"", "held/status:hpa-owns-count"),
            ("\"enforce\"", "\"shadow\"", "held/workload/shadow:hpa-owns-count"),
        ] {
            let record: Record = read(&line.replace(known, later)).unwrap();
            assert_eq!((record.action, record.reason.as_str()), (Action::Other, reason));
            assert_eq!(restore(read(&serde_json::to_string(&record).unwrap()).unwrap()), record);
        }
    }
}
