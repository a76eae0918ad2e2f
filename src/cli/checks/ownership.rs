//! Who else claims a workload's count.

use super::Severity::Warning;
use super::{Code, Finding, ScaledWorkload};
use crate::cli::coverage::Coverage;
use crate::cli::objects::workload::Workload;
use crate::policy::Settings;

pub fn count_in_manifest(autoscaled: &ScaledWorkload, workload: &Workload) -> Option<Finding> {
    let (hpa, title) = (autoscaled.first(), workload.title());
    let count = workload.replicas_variable.clone().or(workload.replicas.map(|n| n.to_string()))?;
    let path = &workload.replicas_path;
    let field = path.rsplit('.').next().unwrap_or(path);
    let message = format!(
        "{title} sets {field}: {count}, so each apply asks to undo what {} chose",
        hpa.title()
    );
    let fix = format!("# remove {} from {title}", path.trim_start_matches('.'));
    let finding = Finding::on(hpa, Code::ReplicasInManifest, Warning, message, fix);
    Some(finding.at(workload.origin.as_ref(), &path.replace('.', "/")))
}

pub fn apply_conflict(
    autoscaled: &ScaledWorkload,
    workload: &Workload,
    coverage: &Coverage,
) -> Option<Finding> {
    // At 0 the guard lets a deploy pass, so a forced one would start what was stopped.
    if workload.replicas == Some(0) {
        return None;
    }
    // Argo CD always forces its applies, and wants the HPA to stay the owner.
    let forcing = Settings::default().keep_managers;
    let writers = || workload.writers.iter();
    let applier =
        writers().find(|one| one.applies && !one.owns_count && !forcing.contains(&one.manager))?;
    let owner = writers().find(|one| one.owns_count && !one.applies)?;
    let message = format!(
        "{} owns the count of {}, so an apply by {} fails with a conflict if its manifest names \
         another count",
        owner.manager,
        workload.title(),
        applier.manager
    );
    let fix = if coverage.is_enforced() {
        "--force-conflicts  # add it to one helm upgrade or kubectl apply --server-side. The guard \
         keeps the count, and later applies need no force"
    } else {
        "# remove spec.replicas from the manifest. Do not force the apply: the guard is not \
         known to be enforcing here, so that would set the manifest's count"
    };
    Some(Finding::on(autoscaled.first(), Code::ApplyConflict, Warning, message, fix))
}
