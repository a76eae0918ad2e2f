//! The one line that tells a writer what became of its count, and what to do instead.

use jiff::{SignedDuration, Timestamp};

use crate::model::annotations::{Freeze, TRUSTED_USERS};
use crate::model::{Mode, Via, WorkloadRef};
use crate::policy::history::{Ask, Evidence};
use crate::policy::{
    Decision, Facts, Manifest, NoteEdit, Outcome, Reason, Verdict, Write, wait_for_autoscaler,
};
use crate::text;

/// Long enough for a command with two names of the greatest length.
const MAX_BYTES: usize = 1000;

pub fn explain(
    write: &Write,
    outcome: &Outcome,
    workload: &WorkloadRef,
    facts: &Facts,
    now: Timestamp,
) -> String {
    let cause = if write.asked == write.live {
        "this deploy replaces the one that was held".to_owned()
    } else if outcome.decision.is_targeted {
        cause(write, outcome.decision, workload, facts, now)
    } else {
        terms_of_wait(write, outcome, now)
    };
    text::clip(&text::plain(&format!("{}: {cause}", deed(write, outcome.decision))), MAX_BYTES)
}

fn deed(write: &Write, decision: Decision) -> String {
    let (live, asked) = (text::count(write.live), text::count(write.asked));
    let audit = decision.mode == Mode::Audit;
    match decision.verdict {
        Verdict::Pass if live == asked => format!("left replicas at {live}"),
        Verdict::Pass => format!("let replicas go from {live} to {asked}"),
        Verdict::Refuse if audit => {
            format!("audit mode: would refuse to scale from {live} to {asked}")
        }
        Verdict::Refuse => format!("refused to scale from {live} to {asked}"),
        Verdict::Set(count) if audit => {
            format!("audit mode: would keep replicas at {count}, not {asked}")
        }
        Verdict::Set(count) if write.live == Some(count) => {
            format!("kept replicas at {count}, not {asked}")
        }
        Verdict::Set(count) => format!("set replicas to {count}, not {asked}"),
    }
}

/// For a fall to 1 with no autoscaler.
fn terms_of_wait(write: &Write, outcome: &Outcome, now: Timestamp) -> String {
    let is_dropped = write.manifest == Manifest::NoCount;
    let sign = if is_dropped {
        "the manifest no longer names a count"
    } else {
        "this may be turning autoscaling on"
    };
    let unless = "unless an autoscaler comes or a write names another count";
    match &outcome.note {
        NoteEdit::Set(note) => {
            let left = note.end_of_wait().duration_since(now).as_millis().unsigned_abs();
            let left = SignedDuration::from_secs(left.div_ceil(1000).try_into().unwrap_or(0));
            format!("{sign}; it falls to 1 in {left:#}, {unless}")
        }
        _ if outcome.decision.mode == Mode::Audit => {
            format!(
                "{sign}; the fall would wait {:#} for an autoscaler",
                wait_for_autoscaler(is_dropped)
            )
        }
        _ => format!("{sign}; to run one pod, say replicas: 1"),
    }
}

fn cause(
    write: &Write,
    decision: Decision,
    workload: &WorkloadRef,
    facts: &Facts,
    now: Timestamp,
) -> String {
    let hpas = &facts.autoscalers;
    let names: Vec<_> = hpas.members().map(|hpa| text::clip(&hpa.name, 63)).collect();
    let noun = hpas.members().next().map_or("HPA", |first| first.kind.noun());
    let hpa = [noun, &names.join(" and ")].join(" ");
    // KEDA undoes a change to its HPA.
    let (settings, maximum) = if facts.is_run_by_keda() {
        ("its ScaledObject", "its ScaledObject's maxReplicaCount")
    } else {
        ("the HPA", "its maxReplicas")
    };
    let is_raise = write.asked > write.live;
    match (decision.reason, decision.verdict) {
        (Reason::Frozen, _) => {
            let terms = hpas.freeze(now).map(|freeze| freeze_terms(freeze, write, workload));
            format!("{hpa} is frozen; {}", terms.unwrap_or_default())
        }
        (Reason::TrustedByAutoscaler, _) => format!("{hpa} names this user in {TRUSTED_USERS}"),
        (Reason::CompetingHpas, _) => {
            let ranges = names
                .iter()
                .zip(hpas.members())
                .map(|(name, hpa)| format!("{name} ({}..{})", hpa.min, hpa.max));
            format!(
                "HPAs {} compete for this workload; delete all but one",
                ranges.collect::<Vec<_>>().join(" and ")
            )
        }
        (Reason::OutOfRange, _) => {
            format!(
                "{hpa} allows {}; change its minReplicas or maxReplicas, or use hpa-guard freeze",
                hpas.range()
            )
        }
        (Reason::AutoscalerOwnsZero, _) if is_raise => {
            format!("{hpa} scales to and from zero; drop the count from the manifest")
        }
        (Reason::AutoscalerOwnsZero, _) => format!(
            "{hpa} sets the count, and a 0 would switch it off; drop the count from the manifest, \
             or to stop the workload, run: {} --replicas 0",
            freeze_command(workload)
        ),
        (Reason::MovesPods, _) => {
            format!("{} moves pods between workloads", text::clip(write.manager_name(), 63))
        }
        (Reason::Paused, _) => {
            format!("{hpa} is paused; to choose a count, set autoscaling.keda.sh/paused-replicas")
        }
        (Reason::CountDropped, _) => {
            format!("the manifest no longer names a count, which is right, since {hpa} sets it")
        }
        (Reason::Blind, Verdict::Pass) => {
            format!("{hpa} cannot add pods now, so others may, and may take them back")
        }
        (Reason::Blind, _) if !is_raise => format!(
            "{hpa} last wanted that many, or has them as its minimum; run hpa-guard doctor to see \
             why it cannot add pods"
        ),
        (Reason::Blind, _) => {
            format!("{hpa} allows {}; raise {maximum}, and run hpa-guard doctor", hpas.range())
        }
        (Reason::Create, _) => {
            format!("{hpa} last wanted that many; delete the HPA first to start smaller")
        }
        (Reason::Zero, _) if is_raise => {
            format!("{hpa} did not put it to sleep, or cannot wake it")
        }
        (Reason::Zero, _) => format!("that switches {hpa} off until a write starts the workload"),
        (Reason::HpaOwnsCount, Verdict::Pass) => {
            format!("{hpa} allows {}, and this is nearer to that", hpas.range())
        }
        (Reason::HpaOwnsCount, _) if hpas.is_blind() => format!(
            "{hpa} cannot add pods now, so only the writer that raised the count may lower it; \
             drop it from the manifest, or use kubectl scale"
        ),
        (Reason::ScaleWrite, _) => format!("a write to /scale may move the count of {hpa}"),
        // Helm 3, kapp and any PUT send the same request for a dropped count as for a 1.
        _ if write.asked == Some(1) && !write.manager.is_some_and(|by| by.applies) => format!(
            "{hpa} sets the count; if the manifest still names one, drop it, or change {settings}"
        ),
        _ => format!("{hpa} sets the count; drop it from the manifest, or change {settings}"),
    }
}

/// What was asked for, when, and what became of it.
pub fn describe(Ask { time, count, kept, evidence, .. }: &Ask) -> String {
    let write = if *evidence == Evidence::DryRun { "a dry run" } else { "a write" };
    format!("at {time:.0} {write} that asked for {count} was held at {kept}")
}

/// What to do about a count that nothing will set again.
pub fn remedy(ask: &Ask, workload: &WorkloadRef) -> String {
    let scale = workload.kubectl("scale");
    format!("{}; to apply it, run: {scale} --replicas={}", describe(ask), ask.count)
}

fn freeze_command(WorkloadRef { namespace, group, kind, name }: &WorkloadRef) -> String {
    let [object, namespace] =
        [&*text::resource_name(group, kind, name), namespace].map(text::shell_word);
    format!("hpa-guard freeze {object} -n {namespace}")
}

/// Who froze it, until when and why. Ending the freeze could cost pods, so that is not offered.
fn freeze_terms(freeze: &Freeze, write: &Write, workload: &WorkloadRef) -> String {
    let by = freeze.by.as_ref().map_or("someone".into(), |by| text::clip(by, 80));
    let count = freeze.replicas;
    let deed = if freeze.is_floor {
        format!("set a floor of {count}")
    } else {
        format!("froze it at {count}")
    };
    let until = freeze.until.map_or("with no end".into(), |until| format!("until {until:.0}"));
    let why = freeze.reason.as_ref().map(|why| format!(" ({})", text::clip(why, 120)));
    // Only a scale write is sure to mean its number.
    let offer = write.asked.filter(|_| write.via == Via::Scale).map(|asked| {
        let flag = if freeze.is_floor && asked > 0 { "--at-least" } else { "--replicas" };
        format!("; to change that, run: {} {flag} {asked}", freeze_command(workload))
    });
    format!("{by} {deed} {until}{}{}", why.unwrap_or_default(), offer.unwrap_or_default())
}
