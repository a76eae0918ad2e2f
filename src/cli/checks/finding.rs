//! One thing that is wrong, with its cause and its fix.

use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::Code;
use crate::cli::objects::hpa::Hpa;
use crate::model::document::Origin;
use crate::text;

/// A message quotes names, and a file may make those as long as it likes.
const MAX_TEXT_BYTES: usize = 1000;
/// A command that is cut short may do harm, so this has room for any name that a cluster takes.
const MAX_FIX_BYTES: usize = 6000;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub namespace: String,
    pub object: String,
    pub message: String,
    /// Safe to paste: whatever could do harm is only a comment.
    pub fix: String,
    /// The file and line, for a manifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Origin>,
    /// The kustomization, chart or folder that a manifest is deployed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Other objects of the namespace that it concerns as much.
    #[serde(skip)]
    pub others: Vec<String>,
}

impl Finding {
    pub fn new(
        code: Code,
        severity: Severity,
        namespace: &str,
        object: &str,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self {
            code,
            severity,
            namespace: namespace.to_owned(),
            object: object.to_owned(),
            message: text::clip(message.as_ref(), MAX_TEXT_BYTES),
            // A line break in a name would end a comment.
            fix: text::clip(&text::plain(fix.as_ref()), MAX_FIX_BYTES),
            source: None,
            unit: None,
            others: Vec::new(),
        }
    }

    pub fn on(
        hpa: &Hpa,
        code: Code,
        severity: Severity,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        let finding = Self::new(code, severity, hpa.namespace(), &hpa.object(), message, fix);
        finding.at(hpa.origin.as_ref(), "")
    }

    /// Points at a value of a manifest. What comes from a cluster has no origin.
    pub fn at(self, origin: Option<&Origin>, pointer: &str) -> Self {
        Self { source: origin.map(|origin| origin.at(pointer)), ..self }
    }

    /// Points further, at a field of the object that it points at.
    pub fn at_field(self, pointer: &str) -> Self {
        Self { source: self.source.map(|origin| origin.at(pointer)), ..self }
    }

    pub fn objects(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.object).chain(&self.others)
    }
}

/// Most severe first.
pub fn sort(findings: &mut [Finding]) {
    findings.sort_by(|a, b| {
        let (first, second) = (
            (b.severity, &a.unit, &a.namespace, &a.object, a.code),
            (a.severity, &b.unit, &b.namespace, &b.object, b.code),
        );
        first.cmp(&second)
    });
}
