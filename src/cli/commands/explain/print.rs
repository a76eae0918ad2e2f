//! An explanation, for people.

use anyhow::Result;

use super::explanation::{AutoscalerSummary, Explanation, Figure, MetricReport, Outlook};
use crate::cli::objects::last_write::LastWrite;
use crate::cli::terminal::output::{BOLD, Page};
use crate::model::Run;
use crate::text;

const GAUGE_CELLS: i128 = 48;

fn headline(explanation: &Explanation) -> String {
    let Explanation { target, outlook, .. } = explanation;
    let autoscaler = explanation.autoscaler.as_ref().map_or("no autoscaler".to_owned(), |one| {
        let AutoscalerSummary { hpa, autoscaler_kind, min_replicas, max_replicas } = one;
        format!("{autoscaler_kind} {hpa} ({min_replicas}..{max_replicas})")
    });
    let Some(current) = explanation.current_replicas else {
        return match outlook {
            Outlook::TargetNotFound => format!("{autoscaler} cannot find {target}."),
            Outlook::CannotScale => format!("{autoscaler} cannot scale {target}."),
            _ => format!("The count of {target} could not be read, and {autoscaler} targets it."),
        };
    };
    let next = explanation.desired_replicas.unwrap_or(current);
    let cause = match *outlook {
        Outlook::Decided { goal } => match (next == current, next == goal) {
            (true, true) => format!("{autoscaler} keeps it there"),
            (true, false) => format!("{autoscaler} wants {goal} but has to wait"),
            (false, true) => format!("{autoscaler} takes it to {next} next"),
            (false, false) => format!("{autoscaler} takes it to {next} next, on the way to {goal}"),
        },
        Outlook::Floor { goal } if next == current => {
            format!("a floor keeps it there; {autoscaler} wants {goal}")
        }
        Outlook::Floor { goal } => format!("a floor calls for {next}; {autoscaler} wants {goal}"),
        Outlook::Frozen { at } if at == current => {
            format!("a freeze keeps it there, whatever {autoscaler} wants")
        }
        Outlook::Frozen { at } => format!("its freeze at {at} has not been applied"),
        Outlook::Paused => format!("{autoscaler} is paused"),
        Outlook::Parked => format!("is parked there; {autoscaler} is off meanwhile"),
        Outlook::NoHpa => format!("{autoscaler} has no HPA"),
        Outlook::CannotScale => format!("{autoscaler} cannot scale it"),
        _ => format!("{autoscaler} targets it"),
    };
    let state = match explanation.pods {
        Some(pods) if pods.is_short() => pods.predicate(),
        _ => format!("has {}", text::counted(current, "replica", "replicas")),
    };
    format!("{target} {state}, and {cause}.")
}

pub fn print(page: &mut Page, explanation: &Explanation) -> Result<()> {
    page.styled(BOLD, headline(explanation), "")?;
    if explanation.current_replicas.is_some() {
        page.line(match &explanation.last_write {
            Some(freeze @ LastWrite::Freeze { .. }) => format!("The count is that of {freeze}."),
            Some(writer) => format!("The count was last written by {writer}."),
            None => "Nothing shows who last wrote the count.".to_owned(),
        })?;
    }
    if explanation.outlook != Outlook::TargetNotFound {
        page.line(match (explanation.unguarded_because, explanation.mode) {
            (Some(obstacle), _) => format!("It is not guarded: {obstacle}."),
            (None, Some(mode)) => format!("The guard's mode for it is {}.", mode.as_str()),
            (None, None) => "The guard's mode for it could not be read.".to_owned(),
        })?;
    }

    for metric in &explanation.metrics {
        page.line("")?;
        print_metric(page, metric)?;
    }
    let writes =
        explanation.recent_writes.iter().map(|Run { record, count, last_seen, .. }| {
            format!(
                "{} ({}, last at {last_seen:.0}): {}",
                record.user,
                text::counted(*count, "time", "times"),
                record.message
            )
        });
    let sections = [
        ("Decision", explanation.steps.clone()),
        ("Recent writes by others", writes.collect()),
        ("Assumed, since only the controller knows", explanation.assumptions.clone()),
    ];
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        page.line("")?;
        page.styled(BOLD, title, "")?;
        lines.iter().try_for_each(|line| page.line(format_args!("  {line}")))?;
    }
    explanation
        .findings
        .iter()
        .try_for_each(|finding| page.line("").and_then(|()| page.finding(finding)))
}

fn print_metric(page: &mut Page, metric: &MetricReport) -> Result<()> {
    let current =
        metric.current.map_or_else(|| "<unknown>".to_owned(), |current| current.to_string());
    page.styled(BOLD, &metric.description, format_args!(": {current}, target {}", metric.target))?;
    metric
        .steps
        .iter()
        .chain(&metric.error)
        .try_for_each(|step| page.line(format_args!("  {step}")))?;
    let Some(current) = metric.current else {
        return Ok(());
    };
    page.line(format_args!("  {}", gauge(metric, current)))?;
    let down = metric.scale_down_at.map(|figure| format!("< fewer at {figure} or less"));
    let up = metric.scale_up_at.map(|figure| format!("> more at {figure} or more"));
    page.line(format_args!(
        "  {}",
        [down, Some(format!("# now {current}")), up]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("   ")
    ))
}

fn gauge(metric: &MetricReport, current: Figure) -> String {
    let [down, up] =
        [metric.scale_down_at, metric.scale_up_at].map(|figure| figure.map(|figure| figure.amount));
    let end = current.amount.max(up.unwrap_or(metric.target.amount)).max(1) * 5 / 4 + 1;
    let cell_of = |amount: i128| amount.max(0) * GAUGE_CELLS / end;
    let cell = |cell| match cell {
        _ if cell == cell_of(current.amount) => '#',
        _ if down.is_some_and(|down| cell <= cell_of(down)) => '<',
        _ if up.is_some_and(|up| cell >= cell_of(up)) => '>',
        _ => '-',
    };
    format!("[{}]", (0..GAUGE_CELLS).map(cell).collect::<String>())
}
