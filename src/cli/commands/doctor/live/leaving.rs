//! `doctor --before-uninstall`

use anyhow::Result;
use jiff::Timestamp;

use crate::api;
use crate::cli::checks::leaving::Leaving;
use crate::cli::checks::{self, Code, Finding, Severity};
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::cluster::survey::Survey;
use crate::cli::commands::doctor::report::Report;
use crate::model::AutoscalerKind;

/// What would change without the guard. `selector` chooses workloads as it does for `status`.
pub async fn before_uninstall(
    reader: &ClusterReader<'_>,
    selector: Option<&str>,
) -> Result<Report> {
    let survey = Survey::take(*reader, selector, None).await?;
    let (mut report, now) = (Report::default(), Timestamp::now());
    for one in &survey.found.workloads {
        for autoscaler in one.autoscalers.all() {
            *match autoscaler.kind {
                AutoscalerKind::Hpa => &mut report.tally.hpas,
                AutoscalerKind::ScaledObject => &mut report.tally.scaled_objects,
            } += 1;
        }
        let facts = survey.facts.get(&one.workload);
        let leaving = Leaving {
            status: &survey.status(one, now),
            autoscalers: &one.autoscalers,
            writers: facts.map_or(&[], |facts| &facts.writers),
            controller: facts.and_then(|facts| facts.controller.as_ref()),
            is_parked: facts.is_some_and(|facts| facts.parking.is_some()),
            api_version: one.resource.as_ref().map_or("", |resource| &resource.api_version),
            count_path: facts.map_or(&[], |facts| &facts.count_path),
        };
        report.findings.extend(leaving.findings());
    }

    // Silence must mean that it is safe to leave, so whatever was not read is a warning.
    report.tally.cluster_parts = survey.gaps.len();
    report.findings.extend(survey.gaps.iter().map(|gap| {
        let fix = "# run this again as a user who may read that";
        Finding::new(Code::NotChecked, Severity::Warning, "", "cluster", api::describe(gap), fix)
    }));
    report.guard_answered_in = survey.installation.answered_in().map(String::from);
    checks::sort(&mut report.findings);
    Ok(report)
}
