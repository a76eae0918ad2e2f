//! What the guard has to say to a review, and its form on the wire.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::SignedDuration;
use json_patch::PatchOperation;
use serde::Serialize;
use serde_json::json;

use super::Claim;
use crate::model::protocol::REFUSAL_FIELD;
use crate::model::{Mode, Record, WorkloadRef};
use crate::policy::Reason;

/// Nearly every answer fits, so that it is allocated once.
const USUAL_ANSWER_BYTES: usize = 2000;

/// Where a follow-up may be owed.
#[derive(Debug)]
pub struct Hint {
    pub workload: WorkloadRef,
    pub after: SignedDuration,
    /// Live and asked.
    pub counts: (Option<i32>, Option<i32>),
}

#[derive(Debug)]
pub struct Answer {
    pub uid: String,
    pub dry_run: bool,
    pub reason: Reason,
    pub mode: Mode,
    pub patch: Vec<PatchOperation>,
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
    /// Present for a dry run too, which the caller must then neither record nor follow up.
    pub records: Vec<Arc<Record>>,
    /// The same for changes to settings, which are recorded only once the watch has shown them.
    pub claims: Vec<Claim>,
    pub hint: Option<Hint>,
    /// Why the review could not be understood.
    pub fault: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit_annotations: Option<AuditAnnotations<'a>>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
    details: serde_json::Value,
}

#[derive(Serialize)]
struct AuditAnnotations<'a> {
    record: &'a str,
}

impl Answer {
    pub(super) fn allow(uid: &str, reason: Reason, mode: Mode) -> Self {
        Self {
            uid: uid.to_owned(),
            dry_run: false,
            reason,
            mode,
            patch: Vec::new(),
            refusal: None,
            warnings: Vec::new(),
            records: Vec::new(),
            claims: Vec::new(),
            hint: None,
            fault: None,
        }
    }

    /// Its records, and those that its claims will have if the write is stored.
    pub fn all_records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().map(Arc::as_ref).chain(self.claims.iter().map(|claim| &claim.record))
    }

    /// The AdmissionReview to send back, with the record's JSON for the API server's audit log.
    pub fn to_wire(&self, record: Option<&str>) -> serde_json::Result<Vec<u8>> {
        let patch =
            (!self.patch.is_empty()).then(|| serde_json::to_vec(&self.patch)).transpose()?;
        let signed = |line: &String| ["hpa-guard: ", line].concat();
        let cause = || {
            json!({
                "causes": [{"field": REFUSAL_FIELD, "reason": self.reason.as_str()}],
            })
        };
        let response = Response {
            uid: &self.uid,
            allowed: self.refusal.is_none(),
            // Not 409, which the HPA controller would retry at once.
            status: self.refusal.as_ref().map(|line| Status {
                code: 403,
                reason: "Forbidden",
                message: signed(line),
                details: cause(),
            }),
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
            warnings: self.warnings.iter().map(signed).collect(),
            audit_annotations: record.map(|record| AuditAnnotations { record }),
        };
        let review =
            Review { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response };
        let mut wire = Vec::with_capacity(USUAL_ANSWER_BYTES);
        serde_json::to_writer(&mut wire, &review).map(|()| wire)
    }
}
