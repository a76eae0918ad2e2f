//! The one line that tells a writer what became of its count, and what to do instead.

use jiff::Timestamp;

use crate::model::annotations::{Freeze, TRUSTED_USERS};
use crate::model::protocol::FIRST_FROZEN;
use crate::model::{AutoscalerSet, Mode, Via, WorkloadRef};
use crate::policy::asks::{Ask, Trace};
use crate::policy::plan::AUTOSCALER_WAIT;
use crate::policy::{Decision, Reason, Verdict, Write};
use crate::text;

/// Long enough for a command with two names of the greatest length.
const MAX_BYTES: usize = 1000;

pub fn explain(
    write: &Write,
    decision: Decision,
    workload: &WorkloadRef,
    hpas: &AutoscalerSet,
    now: Timestamp,
) -> String {
    let (live, asked) = (text::count(write.live), text::count(write.asked));
    let audit = decision.mode == Mode::Audit;
    let outcome = match decision.verdict {
        Verdict::Pass if live == asked => {
            return format!("left replicas at {live}: this deploy replaces the one that was held");
        }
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
    };

    let names: Vec<_> = hpas.members().map(|hpa| text::clip(&hpa.name, 63)).collect();
    let noun = hpas.members().next().map_or("HPA", |first| first.kind.noun());
    let hpa = [noun, &names.join(" and ")].join(" ");
    // KEDA undoes a change to its HPA.
    let (settings, maximum) = if hpas.is_kedas() {
        ("its ScaledObject", "its ScaledObject's maxReplicaCount")
    } else {
        ("the HPA", "its maxReplicas")
    };
    let cause = match (decision.reason, decision.verdict) {
        (Reason::Frozen, _) => {
            let terms = hpas.freeze(now).map(|freeze| freeze_terms(freeze, write, workload));
            format!("{hpa}{FIRST_FROZEN} {}", terms.unwrap_or_default())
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
        (Reason::AutoscalerOwnsZero, _) if write.asked == Some(0) => format!(
            "{hpa} scales to and from zero; drop the count from the manifest, or to stop the \
             workload, run: {} --replicas 0",
            freeze_command(workload)
        ),
        (Reason::AutoscalerOwnsZero, _) => {
            format!("{hpa} scales to and from zero; drop the count from the manifest")
        }
        (Reason::Paused, _) => {
            format!("{hpa} is paused; change its autoscaling.keda.sh/paused-replicas")
        }
        (Reason::CountDropped, _) if !hpas.is_empty() => {
            format!("the manifest no longer names a count, which is right, since {hpa} sets it")
        }
        (Reason::CountDropped, _) => {
            "the manifest no longer names a count; to run one pod, say replicas: 1".to_owned()
        }
        (Reason::AwaitingAutoscaler, _) => format!(
            "this may be turning autoscaling on; it goes to 1 unless an autoscaler comes \
             within {AUTOSCALER_WAIT:#}"
        ),
        (Reason::Blind, Verdict::Pass) => {
            format!("{hpa} cannot add pods now, so others may")
        }
        (Reason::Blind, _) => {
            format!("{hpa} allows {}; raise {maximum}, and run hpa-guard doctor", hpas.range())
        }
        (Reason::Create, _) => {
            format!("{hpa} last wanted that many; delete the HPA first to start smaller")
        }
        (Reason::Zero, _) => format!("zero switches {hpa} off and on"),
        (Reason::ScaleWrite, _) => format!("a write to /scale may move the count of {hpa}"),
        // Helm 3, kapp and any PUT send the same request for a dropped count as for a 1.
        _ if write.asked == Some(1) && !write.manager.is_some_and(|by| by.applies) => format!(
            "{hpa} sets the count; if the manifest still names one, drop it, or change {settings}"
        ),
        _ => format!("{hpa} sets the count; drop it from the manifest, or change {settings}"),
    };
    text::clip(&text::plain(&format!("{outcome}: {cause}")), MAX_BYTES)
}

/// What to do about a count that nothing will set again.
pub fn remedy(Ask { time, count, kept, trace, .. }: &Ask, workload: &WorkloadRef) -> String {
    let write = if *trace == Trace::DryRun { "a dry run" } else { "a write" };
    format!(
        "at {time:.0} {write} that asked for {count} was held at {kept}; to apply it, run: {} \
         --replicas={count}",
        workload.kubectl("scale"),
    )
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
