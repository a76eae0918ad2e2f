//! Writers that keep fighting an autoscaler. Only the user knows which side should win, so each
//! fix offers both.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Severity::Warning;
use super::fixes::{OR, on_hpa};
use super::{Code, Finding, ScaledWorkload};
use crate::cli::objects::hpa::Hpa;
use crate::cli::writers::repeats;
use crate::cli::writers::repeats::Repeat;
use crate::model::annotations::{SCALE_WRITES, TRUSTED_USERS};
use crate::model::{Action, Ledger, Mode, Record, ScaleWrites, Via, ledger};
use crate::text::{self, shell_word};

/// controller-runtime waits at most 1000 s before it tries again.
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(20);
/// A person scales a few times; more to one count is a program.
const FIGHT_ROUNDS: u64 = 10;
/// What operators call their count, the likeliest first.
const COUNT_WORDS: [&str; 6] = ["replica", "size", "instance", "count", "node", "worker"];

fn annotate(hpa: &Hpa, key: &str, value: &str) -> String {
    format!("{} --overwrite {}", on_hpa("annotate", hpa), shell_word(&format!("{key}={value}")))
}

/// Another account that sets one count through `/scale` each time the autoscaler has moved it.
pub fn second_scaler(
    autoscaled: &ScaledWorkload,
    ledger: &Ledger,
    mode: Option<Mode>,
    now: Timestamp,
) -> Option<Finding> {
    let (set, hpa) = (&autoscaled.autoscalers, autoscaled.settings());
    let is_enforced = mode == Some(Mode::Enforce);
    if set.is_paused() || (is_enforced && set.scale_writes() == Some(ScaleWrites::Keep)) {
        return None;
    }
    let mut rounds: BTreeMap<_, u64> = BTreeMap::new();
    for run in &ledger.history {
        let Record { write, action, live, result, user, .. } = &*run.record;
        let has_moved_it = (*write, live == result) == (Via::Scale, false)
            && matches!(action, Action::Passed | Action::Held);
        // KEDA itself takes a workload to 0 and back, and no HPA does.
        let crosses_zero = *live == Some(0) || *result == Some(0);
        if has_moved_it && !crosses_zero && now.duration_since(run.last_seen) <= LONGEST_BACKOFF {
            let times = rounds.entry((user.as_str(), *result)).or_default();
            *times = ledger::sum(*times, run.count);
        }
    }
    // An HPA controller under a name that the guard does not know is recorded like anyone else.
    let writers_of = |is_hpas_count: bool| {
        let all = rounds.iter();
        all.filter(move |((_, count), _)| (*count == set.desired()) == is_hpas_count)
    };
    let (&(user, count), &times) = writers_of(false).max_by_key(|(_, times)| **times)?;
    if times < FIGHT_ROUNDS || set.trusts(user) || writers_of(true).any(|(key, _)| key.0 == user) {
        return None;
    }
    let message = format!(
        "{user} has scaled {} to {} {times} times, and {} keeps changing it back",
        autoscaled.workload()?.title(),
        text::count(count),
        hpa.title()
    );
    let mut fix = vec![format!("# if the autoscaler should set the count, stop {user}")];
    if is_enforced && !set.is_kedas() && rounds.keys().all(|(other, _)| *other == user) {
        fix.push(format!(
            "have the guard hold its writes: {}",
            annotate(hpa, SCALE_WRITES, "keep")
        ));
    }
    fix.push(format!("let it set the count alone: {}", on_hpa("delete", hpa)));
    Some(Finding::on(hpa, Code::SecondScaler, Warning, message, fix.join(OR)))
}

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
            && now.duration_since(repeat.last_seen) <= LONGEST_BACKOFF
    })
}

/// The resource that controls a workload.
pub struct OwnerResource {
    pub group: String,
    pub plural: String,
    pub kind: String,
    pub name: String,
    /// An error says why it could not be read.
    pub spec: Result<Value, String>,
}

impl OwnerResource {
    pub fn asks_for(&self, count: Option<i32>) -> bool {
        self.spec.as_ref().is_ok_and(|spec| !count_fields(spec, count).is_empty())
    }
}

pub fn stuck_operator(
    autoscaled: &ScaledWorkload,
    repeat: &Repeat,
    owner: Option<&OwnerResource>,
) -> Finding {
    let (hpa, latest) = (autoscaled.first(), &repeat.latest);
    let asked = text::count(latest.asked);
    let mut message = format!(
        "{} has asked {} times to set {} {} to {asked}, and was held each time. An \
         operator that waits to see its own count is stuck there",
        latest.user, repeat.count, latest.kind, latest.name
    );
    let mut fix = format!(
        "hpa-guard audit --summary -n {}  # says how to stop it",
        shell_word(hpa.namespace())
    );
    if let Some(owner) = owner {
        let OwnerResource { group, plural, kind, name, spec } = owner;
        let fields = spec.as_ref().map(|spec| count_fields(spec, latest.asked));
        let found = match fields.as_deref() {
            Ok([path, others @ ..]) => {
                let workload_name = match latest.name.replacen(name, "{name}", 1) {
                    same if same == "{name}" => String::new(),
                    pattern => format!(", workloadName: \"{pattern}\""),
                };
                fix = format!(
                    "followUp: {{owners: [{{group: {group}, resource: {plural}, kind: {kind}, \
                     replicasPath: {path}{workload_name}}}]}}  # if the autoscaler \
                     should set the count, add this to the chart's values"
                );
                let others = others.iter().take(3).map(|other| format!(", and at {other}"));
                format!("{kind} {name} has {asked} at {path}{}", others.collect::<String>())
            }
            Ok([]) => format!("No field of its owner, {kind} {name}, holds {asked}"),
            Err(cause) => format!("Its owner, {kind} {name}, could not be read: {cause}"),
        };
        message = format!("{message}. {found}");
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
    Finding::on(hpa, Code::StuckOperator, Warning, message, fix.join(OR))
}

/// The paths of the fields that hold the count, the likeliest first. One whose name says nothing
/// of counts is offered only if it is the only one, since the guard will overwrite it.
fn count_fields(spec: &Value, count: Option<i32>) -> Vec<String> {
    let (mut open, mut found) = (vec![(".spec".to_owned(), spec)], Vec::new());
    while let Some((path, value)) = open.pop() {
        if count.is_some_and(|count| *value == count) {
            let name = path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
            let rank = COUNT_WORDS.iter().position(|word| name.contains(word));
            found.push((rank.unwrap_or(COUNT_WORDS.len()), path.len(), path.clone()));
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
