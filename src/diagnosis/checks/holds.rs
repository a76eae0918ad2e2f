//! What a hold has left behind: a count that nobody sets, or a writer that never stops.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::diagnosis::Severity::Warning;
use crate::diagnosis::inventory::ScaledWorkload;
use crate::diagnosis::workload::Workload;
use crate::diagnosis::writers::{self, Repeat};
use crate::diagnosis::{Code, Finding};
use crate::model::{Ledger, Record};
use crate::text::{self, shell_word};

/// controller-runtime waits at most 1000 s before it tries again.
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(20);
/// What operators call their count, the likeliest first.
const COUNT_WORDS: [&str; 6] = ["replica", "size", "instance", "count", "node", "worker"];

/// The hold that was the last thing to happen to a workload's count, if it was.
pub fn last_hold(ledger: &Ledger) -> Option<&Record> {
    crate::policy::asks::latest(ledger)
}

/// For a workload that has no autoscaler.
pub fn stranded(hold: &Record, workload: &Workload) -> Option<Finding> {
    let (kept, asked) = (hold.result?, hold.asked?);
    let is_same_object = hold.uid.is_empty() || hold.uid == workload.uid;
    if !is_same_object || workload.replicas != Some(kept) || kept == asked {
        return None;
    }
    let reference = &workload.reference;
    let message = format!(
        "{} asked for {asked} replicas and was held at {kept} for {}, which is gone, so nothing \
         sets the count now",
        hold.user,
        hold.hpas.join(" and ")
    );
    let scale =
        format!("{} --current-replicas={kept} --replicas={asked}", reference.kubectl("scale"));
    let fix = if asked > kept { scale } else { format!("# if fewer pods are meant: {scale}") };
    let object = text::object(&reference.kind.to_ascii_lowercase(), &reference.name);
    Some(Finding::new(Code::StrandedCount, Warning, &reference.namespace, &object, message, fix))
}

/// The writer that is still repeating a held update, if one is.
pub fn ongoing_repeat(ledger: &Ledger, workload: &Workload, now: Timestamp) -> Option<Repeat> {
    writers::repeats(ledger).into_iter().find(|repeat| {
        let latest = &repeat.latest;
        // Whoever a freeze holds is meant to wait.
        latest.reason != "frozen"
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
        "{} has asked {} times to set {} {} to {asked}; if it waits for its own count, it \
         never reaches its later steps",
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
                     replicasPath: {path}{workload_name}}}]}}  # add it to the chart's values"
                );
                let others = others.iter().take(3).map(|other| format!(", and at {other}"));
                format!("{kind} {name} has {asked} at {path}{}", others.collect::<String>())
            }
            Ok([]) => format!("No field of its owner, {kind} {name}, holds {asked}"),
            Err(cause) => format!("Its owner, {kind} {name}, could not be read: {cause}"),
        };
        message = format!("{message}. {found}");
    }
    Finding::on(hpa, Code::StuckOperator, Warning, message, fix)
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
