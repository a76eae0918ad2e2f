//! From the bytes of an AdmissionReview to the answer, with no I/O between.

mod answer;
mod autoscaler;
mod change;
mod claim;
mod json;
mod managed_fields;
mod memory;
mod namespace;
mod patch;
mod review;
mod stored;
mod switches;
#[cfg(test)]
mod tests;
mod wording;
mod workload;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tracing::Span;

pub use answer::{Answer, Hint};
pub use claim::Claim;
#[cfg(test)]
pub use claim::{Effect, NewValue};
pub use memory::Recent;
pub use patch::nest;
pub use stored::read_stored;
pub use wording::{describe, remedy};

use review::{Envelope, Request, Review};

use crate::index::Index;
use crate::model::protocol;
use crate::model::windows::REPORT_WITHIN;
use crate::model::{AutoscalerKind, Kind, WorkloadRef};
use crate::policy::history::{Memories, News};
use crate::policy::{Facts, Reason, Settings};
use crate::text;

/// Two objects of the largest size that etcd stores fit five times over.
pub const MAX_REVIEW_BYTES: usize = 16 << 20;
/// In workloads, of which each takes about a kilobyte.
const MAX_REMEMBERED: usize = 2_000;

#[derive(Debug)]
pub struct Guard {
    pub settings: Settings,
    /// Beside those that are always guarded.
    pub extra_kinds: Vec<Kind>,
    pub index: Index,
    /// Whom to ask, as the end of a warning or an Event.
    pub contact: String,
    memory: Recent<WorkloadRef, Memories>,
}

impl Guard {
    pub fn new(settings: Settings, extra_kinds: Vec<Kind>, index: Index) -> Self {
        let memory = Recent::new(REPORT_WITHIN, MAX_REMEMBERED);
        Self { settings, extra_kinds, index, contact: String::new(), memory }
    }

    pub fn facts(&self, workload: &WorkloadRef, now: Timestamp) -> Facts {
        let memories = self.memory.get(workload, now).unwrap_or_default();
        Facts { memories, ..self.index.find(workload) }
    }

    pub fn remember(&self, workload: WorkloadRef, news: News, now: Timestamp) {
        if news != News::default() {
            self.memory.update(workload, now, |known| {
                let mut memories = known.unwrap_or_default();
                memories.absorb(news);
                memories
            });
        }
    }

    /// Fails only for a body that is no review; a review that makes no sense is allowed.
    pub fn answer(&self, body: &[u8], now: Timestamp) -> Result<Answer> {
        let body = str::from_utf8(body).context("the body is not an AdmissionReview")?;
        self.understand(body, now).or_else(|fault| {
            let review: Review<Envelope> =
                serde_json::from_str(body).context("the body is not an AdmissionReview")?;
            let fault = text::plain(&text::clip(&format!("{fault:#}"), 256)).into_owned();
            Ok(Answer { fault: Some(fault), ..self.allow(&review.request.uid, Reason::Unreadable) })
        })
    }

    fn understand(&self, body: &str, now: Timestamp) -> Result<Answer> {
        let Review::<Request> { request } = serde_json::from_str(body)?;
        Span::current().record("uid", &*text::plain(&text::clip(&request.uid, 64)));
        let resource = (&*request.resource.group, &*request.resource.plural);

        let mut answer = match resource {
            ("autoscaling", "horizontalpodautoscalers") => {
                self.advise(&request, body, AutoscalerKind::Hpa, now)?
            }
            ("keda.sh", "scaledobjects") => {
                self.advise(&request, body, AutoscalerKind::ScaledObject, now)?
            }
            ("", "namespaces") => self.note_labels(&request, body, now)?,
            _ => {
                let mut kinds = self.guarded_kinds().chain(Kind::built_in());
                match kinds.find(|kind| (&*kind.group, &*kind.resource) == resource) {
                    Some(kind) => self.judge(&request, kind, now)?,
                    None => self.allow(&request.uid, Reason::NotGuarded),
                }
            }
        };
        let lines = answer.warnings.iter_mut().chain(&mut answer.refusal);
        for line in lines.filter(|line| !protocol::is_for_programs(line)) {
            line.push_str(&self.contact);
        }
        Ok(Answer { dry_run: request.is_dry_run(), ..answer })
    }

    /// The kinds that the chart sends.
    pub fn guarded_kinds(&self) -> impl Iterator<Item = &Kind> {
        let is_listed = |usual: &Kind| {
            self.extra_kinds
                .iter()
                .any(|it| (&it.group, &it.resource) == (&usual.group, &usual.resource))
        };
        Kind::always_guarded()
            .iter()
            .filter(move |usual| !is_listed(usual))
            .chain(&self.extra_kinds)
    }

    fn allow(&self, uid: &str, reason: Reason) -> Answer {
        Answer::allow(uid, reason, self.settings.mode)
    }
}
