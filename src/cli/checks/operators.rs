//! Operators that repeat a held update. Most go on with their work; some wait to see their count.

use jiff::Timestamp;
use serde_json::Value;

use super::Severity::{Info, Warning};
use super::fixes::{OR, annotate, on_hpa};
use super::rivals::STILL_AT_IT;
use super::{Code, Finding, ScaledWorkload};
use crate::cli::writers::repeats::{self, Repeat};
use crate::model::annotations::TRUSTED_USERS;
use crate::model::{Ledger, Record};
use crate::text::{self, shell_word};

/// What operators call their count, the likeliest first.
const COUNT_WORDS: [&str; 6] = ["replica", "size", "instance", "count", "node", "worker"];
/// The conditions by which operators say that their work is done.
const DONE: [&str; 5] = ["Ready", "Available", "Reconciled", "Synced", "Deployed"];

/// The writer that is still repeating a held update, if one is.
pub fn ongoing_repeat(
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    now: Timestamp,
) -> Option<Repeat> {
    let workload = autoscaled.workload()?;
    repeats::repeats(ledger).into_iter().find(|repeat| {
        let latest = &repeat.latest;
        // Whoever a freeze holds is meant to wait.
        latest.reason != "frozen"
            && !autoscaled.autoscalers.trusts(&latest.user)
            && latest.result == workload.replicas
            && now.duration_since(repeat.last_seen) <= STILL_AT_IT
    })
}

/// The resource that controls a workload.
pub struct OwnerResource {
    pub group: String,
    pub plural: String,
    pub kind: String,
    pub name: String,
    /// The whole object. An error says why it could not be read.
    pub object: Result<Value, String>,
    /// When its status last changed, to the second.
    pub status_written: Option<Timestamp>,
}

enum Progress {
    Working,
    /// With the sign of that, as a sentence says it of the owner.
    Stuck(String),
    NotKnown,
}

impl OwnerResource {
    pub fn asks_for(&self, count: Option<i32>) -> bool {
        self.object.as_ref().is_ok_and(|object| !count_fields(object, "spec", count).is_empty())
    }

    /// An operator writes its status last, so that shows whether it gets past the held update.
    fn progress(&self, repeat: &Repeat) -> Progress {
        let Ok(object) = &self.object else { return Progress::NotKnown };
        let status = &object["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let unmet = conditions
            .find(|it| DONE.iter().any(|done| it["type"] == *done) && it["status"] == "False");
        if let Some(name) = unmet.and_then(|unmet| unmet["type"].as_str()) {
            return Progress::Stuck(format!("reports {name}=False"));
        }
        let [seen, latest] =
            [&status["observedGeneration"], &object["metadata"]["generation"]].map(Value::as_i64);
        if seen.is_some() && seen < latest {
            return Progress::Stuck("has a change that its status does not show".to_owned());
        }
        let field_with = |count| {
            let mut paths = count_fields(object, "status", count).into_iter();
            paths.find(|path| rank(path).is_some())
        };
        let Record { asked, result, .. } = *repeat.latest;
        if self.status_written > Some(repeat.first_seen) || field_with(result).is_some() {
            return Progress::Working;
        }
        field_with(asked).map_or(Progress::NotKnown, |path| {
            Progress::Stuck(format!("still reports {} at {path}", text::count(asked)))
        })
    }
}

/// Nothing for an operator that is seen to go on with its work.
pub fn stuck_operator(
    autoscaled: &ScaledWorkload,
    repeat: &Repeat,
    owner: Option<&OwnerResource>,
) -> Option<Finding> {
    let (hpa, latest) = (autoscaled.first(), &repeat.latest);
    // A server-side apply is sent whatever the count is, so repeating one is no sign of waiting.
    let mut writers = autoscaled.workload()?.writers.iter();
    let applies = writers.any(|one| one.applies && one.manager == latest.field_manager);
    let sign = match owner.map_or(Progress::NotKnown, |owner| owner.progress(repeat)) {
        Progress::Working => return None,
        Progress::NotKnown if applies => return None,
        Progress::NotKnown => None,
        Progress::Stuck(sign) => Some(sign),
    };
    let verdict = match owner.zip(sign.as_ref()) {
        Some((OwnerResource { kind, name, .. }, sign)) => {
            format!("{kind} {name} {sign}, as when its operator waits to see its own count")
        }
        None => "Nothing shows whether it waits to see its own count, or goes on with its work; \
                 its log would tell"
            .to_owned(),
    };
    let asked = text::count(latest.asked);
    let mut message = format!(
        "{} has asked {} times to set {} {} to {asked}, and was held each time. {verdict}",
        latest.user, repeat.count, latest.kind, latest.name
    );
    let when = if sign.is_some() { "the autoscaler should set the count" } else { "it waits" };
    let mut fix = format!(
        "hpa-guard audit --summary -n {}  # says how to stop it",
        shell_word(hpa.namespace())
    );
    if let Some(owner) = owner {
        let OwnerResource { group, plural, kind, name, object, .. } = owner;
        let fields = object.as_ref().map(|object| count_fields(object, "spec", latest.asked));
        let found = match fields.as_deref() {
            Ok([path, others @ ..]) => {
                let workload_name = match latest.name.replacen(name, "{name}", 1) {
                    same if same == "{name}" => String::new(),
                    pattern => format!(", workloadName: \"{pattern}\""),
                };
                fix = format!(
                    "followUp: {{owners: [{{group: {group}, resource: {plural}, kind: {kind}, \
                     replicasPath: {path}{workload_name}}}]}}  # if {when}, add this to the \
                     chart's values"
                );
                let others = others.iter().take(3).map(|other| format!(", and at {other}"));
                format!("{kind} {name} has {asked} at {path}{}", others.collect::<String>())
            }
            Ok([]) => format!("No field of its owner, {kind} {name}, holds {asked}"),
            Err(cause) => format!("Its owner, {kind} {name}, could not be read: {cause}"),
        };
        message = format!("{message}. {found}");
    }
    if sign.is_none() {
        return Some(Finding::on(hpa, Code::MayBeStuck, Info, message, fix));
    }
    let settings = autoscaled.settings();
    let trusted = settings.autoscaler.overrides.trusted_users.split(',').map(str::trim);
    let trusted: Vec<_> = trusted.filter(|user| !user.is_empty()).chain([&*latest.user]).collect();
    let fix = [
        fix,
        format!("let the operator alone set the count: {}", on_hpa("delete", settings)),
        format!(
            "let both set it, which may make it flip: {}",
            annotate(settings, TRUSTED_USERS, &trusted.join(","))
        ),
    ];
    Some(Finding::on(hpa, Code::StuckOperator, Warning, message, fix.join(OR)))
}

/// How likely a field's name is to mean a count: the lower, the likelier.
fn rank(path: &str) -> Option<usize> {
    let name = path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    COUNT_WORDS.iter().position(|word| name.contains(word))
}

/// The paths of the fields that hold the count, the likeliest first. One whose name says nothing
/// of counts is offered only if it is the only one, since the guard will overwrite it.
fn count_fields(object: &Value, part: &str, count: Option<i32>) -> Vec<String> {
    let (mut open, mut found) = (vec![(format!(".{part}"), &object[part])], Vec::new());
    while let Some((path, value)) = open.pop() {
        if count.is_some_and(|count| *value == count) {
            found.push((rank(&path).unwrap_or(COUNT_WORDS.len()), path.len(), path.clone()));
        }
        let fields = value.as_object().into_iter().flatten();
        let plain = fields.filter(|(key, _)| key.chars().all(|c| c.is_alphanumeric() || c == '_'));
        open.extend(plain.map(|(key, value)| (format!("{path}.{key}"), value)));
    }
    found.sort();
    let is_alone = found.len() == 1;
    let likely = found.into_iter().filter(|(rank, ..)| is_alone || *rank < COUNT_WORDS.len());
    likely.map(|(.., path)| path).collect()
}
