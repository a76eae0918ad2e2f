//! Answers a write to an HPA or a ScaledObject, with warnings and records. None is denied.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::review::{Objects, Request, Review};
use super::{Answer, Guard, remedy, switches};
use crate::index;
use crate::model::protocol::{GuardStatus, PROBE};
use crate::model::{Autoscaler, AutoscalerKind, Kind, Mode};
use crate::policy::{Facts, Freshness, Reason, departure};
use crate::text;

/// An autoscaler is read into owned strings, so it gets a tighter bound than a workload. It fits
/// two of the largest that etcd stores.
const MAX_REVIEW_BYTES: usize = 4 << 20;
const MAX_WARNINGS: usize = 8;
const TRANSFER: &str = "scaledobject.keda.sh/transfer-hpa-ownership";

impl Guard {
    pub(super) fn advise(
        &self,
        request: &Request,
        body: &str,
        kind: AutoscalerKind,
        now: Timestamp,
    ) -> Result<Answer> {
        ensure!(body.len() <= MAX_REVIEW_BYTES, "the {} is too large to check", kind.noun());
        let objects = serde_json::from_str::<Review<Objects<&RawValue>>>(body)?.request;
        let read = |object: &RawValue| {
            let (mut autoscaler, problems) = index::read(kind, object.get())?;
            if let Some(namespace) = request.namespace.as_deref() {
                autoscaler.namespace = namespace.into();
            }
            anyhow::Ok((autoscaler, problems))
        };
        let old = objects.old_object.map(read).transpose()?.map(|(old, _)| old);
        let (new, problems): (_, Option<_>) = objects.object.map(read).transpose()?.unzip();
        let subject = new.as_ref().or(old.as_ref()).context("the request has no object")?;
        let facts = self.facts(&subject.workload(), now);

        ensure!(subject.workload().is_plausible(), "no namespace can have so long a name");
        let mut answer = self.allow(&request.uid, Reason::HpaAdvice);
        if request.object.as_ref().is_some_and(|new| new.metadata.annotation(PROBE).is_some())
            && request.is_dry_run()
        {
            answer.warnings = vec![self.status(facts.freshness).to_warning()?];
            return Ok(answer);
        }
        let mut warnings = Vec::new();
        // KEDA only copies its ScaledObject's settings, whose change is what gets recorded.
        if !facts.autoscalers.gives_way(subject) {
            // What was on an HPA while it was KEDA's takes effect only now.
            let old = old.as_ref().filter(|old| !facts.autoscalers.gives_way(old));
            if let (Some(old), Some(new)) = (old, &new)
                && facts.mode(&self.settings) == Mode::Enforce
            {
                warnings.extend(switches::range_warning(old, new, now));
            }
            let switched = switches::of_autoscaler(request, old, new.as_ref(), now);
            for switch in switched {
                warnings.extend(switch.warning());
                answer.claims.push(switch.into_claim(request, &facts, &self.settings, now));
            }
        }
        match &new {
            Some(new) => warnings.extend(clashes(new, adopted_hpa(request).as_deref(), &facts)),
            None => warnings.extend(departure::stranded_by(subject, &facts, now).map(|ask| {
                format!("nothing sets the count now, but {}", remedy(&ask, &subject.workload()))
            })),
        }
        warnings.extend(problems.iter().flatten().map(ToString::to_string));
        // Long enough for a command with two names of the greatest length.
        let bounded = |warning: &String| text::clip(&text::plain(warning), 600);
        answer.warnings = warnings.iter().take(MAX_WARNINGS).map(bounded).collect();
        Ok(answer)
    }

    fn status(&self, freshness: Freshness) -> GuardStatus {
        let follow_up = self.settings.follow_up.as_ref();
        let owners = follow_up.iter().flat_map(|follow_up| &follow_up.owners);
        GuardStatus {
            resources: GuardStatus::list(self.guarded_kinds()),
            owners: GuardStatus::list(owners.map(|owner| &owner.kind)),
            follows_up: follow_up.is_some(),
            reads_namespace_modes: self.index.watches.namespaces,
            reads_scaled_objects: self.index.watches.scaled_objects,
            mode: self.settings.mode,
            is_stale: freshness != Freshness::Fresh,
        }
    }
}

/// The HPA that KEDA will take over for this ScaledObject, in place of making another.
fn adopted_hpa(request: &Request) -> Option<String> {
    let object = request.object.as_ref()?;
    object.metadata.annotation(TRANSFER).filter(|value| &**value == "true")?;
    let spec: AdoptingSpec = serde_json::from_str(object.spec?.get()).ok()?;
    Some(spec.advanced.horizontal_pod_autoscaler_config.name)
}

#[derive(Deserialize)]
struct AdoptingSpec {
    advanced: Advanced,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Advanced {
    horizontal_pod_autoscaler_config: Named,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

fn clashes(new: &Autoscaler, adopted: Option<&str>, facts: &Facts) -> Vec<String> {
    let target = &new.target;
    let is_another = |other: &&Autoscaler| {
        let is_same = if other.kind == new.kind {
            other.name == new.name
        } else {
            new.keda && (other.keda || adopted == Some(&other.name))
        };
        !is_same && facts.freshness != Freshness::Expired
    };
    let clash = |other: &Autoscaler| {
        format!(
            "{} {} ({}..{}) already targets {} {}; keep one and delete the other",
            other.kind.noun(),
            other.name,
            other.min,
            other.max,
            target.kind,
            target.name
        )
    };
    let misspelling = Kind::misspelt_by(target).map(|Kind { group, name, .. }| {
        format!(
            "the HPA controller cannot resolve this scaleTargetRef; use kind {name} in API group \
             \"{group}\""
        )
    });
    let others = facts.autoscalers.members().filter(is_another).take(MAX_WARNINGS);
    others.map(clash).chain(misspelling).collect()
}
