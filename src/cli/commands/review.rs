//! `hpa-guard review`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use json_patch::PatchOperation;
use serde::Serialize;

use crate::admission::{Answer, MAX_REVIEW_BYTES};
use crate::cli::files::{self, STANDARD_INPUT};
use crate::cli::policy;
use crate::cli::terminal::output::{self, Format};
use crate::index::Index;
use crate::model::document::{Document, typed};
use crate::model::{HpaObject, ScaledObject};
use crate::text;

#[derive(Args)]
pub struct Options {
    /// One AdmissionReview and any autoscalers, as YAML or JSON; without a review among them, it is
    /// read from standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as FILE; - is standard input
    #[arg(short, long, visible_alias = "hpa", value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    policy: policy::Options,
}

#[derive(Serialize)]
struct Outcome<'a> {
    uid: &'a str,
    allowed: bool,
    decision: &'static str,
    reason: &'static str,
    /// The row of the rule table.
    rule: Option<u8>,
    mode: &'static str,
    live: Option<i32>,
    asked: Option<i32>,
    result: Option<i32>,
    message: Option<&'a str>,
    warnings: &'a [String],
    patch: &'a [PatchOperation],
}

fn is_review(document: &Document) -> bool {
    document.kind() == "AdmissionReview"
}

impl Options {
    pub fn run(&self) -> Result<()> {
        let paths = [&self.files[..], &self.filename].concat();
        let mut documents = Vec::new();
        for path in &paths {
            documents.extend(files::read(path)?);
        }
        if !documents.iter().any(is_review)
            && !paths.iter().any(|path| path == Path::new(STANDARD_INPUT))
        {
            documents.extend(files::read(Path::new(STANDARD_INPUT))?);
        }
        let reviews: Vec<_> = documents.iter().filter(|document| is_review(document)).collect();
        let [review] = reviews[..] else {
            bail!("expected one object of kind AdmissionReview, and found {}", reviews.len());
        };

        let mut entries = Vec::new();
        for document in &documents {
            let (mut entry, problems) = match document.kind() {
                "HorizontalPodAutoscaler" => document.read(typed::<HpaObject>)?.into_autoscaler(),
                "ScaledObject" => document.read(typed::<ScaledObject>)?.into_autoscaler(),
                _ => continue,
            };
            for problem in problems {
                output::warn(format_args!("{}: {problem}", document.origin));
            }
            if entry.namespace.is_empty() {
                entry.namespace = review.text("/request/namespace").into();
            }
            entries.push(entry);
        }
        let guard = self.policy.guard(Index::fixed(entries));
        let answer = review.read(|review| {
            let body = serde_json::to_vec(review)?;
            ensure!(
                body.len() <= MAX_REVIEW_BYTES,
                "the server refuses a review that is larger than 16 MiB"
            );
            guard.answer(&body, Timestamp::now())
        })?;
        self.print(&answer)
    }

    fn print(&self, answer: &Answer) -> Result<()> {
        let record = answer.all_records().next();
        let outcome = Outcome {
            uid: &answer.uid,
            allowed: answer.refusal.is_none(),
            decision: record.map_or("passed", |record| record.action.as_str()),
            reason: answer.reason.as_str(),
            rule: answer.reason.row(),
            mode: answer.mode.as_str(),
            live: record.and_then(|record| record.live),
            asked: record.and_then(|record| record.asked),
            result: record.and_then(|record| record.result),
            message: record.map(|record| record.message.as_str()).or(answer.fault.as_deref()),
            warnings: &answer.warnings,
            patch: &answer.patch,
        };
        self.output.print(&outcome, |page| {
            let row = outcome.rule.map(|row| format!(" (row {row})")).unwrap_or_default();
            let mut line = |label: &str, value: &str| page.line(format_args!("{label:<12}{value}"));
            line("decision:", outcome.decision)?;
            line("rule:", &format!("{}{row}", outcome.reason))?;
            line("mode:", outcome.mode)?;
            outcome.message.map(|message| line("message:", message)).transpose()?;
            for warning in outcome.warnings.iter().filter(|_| record.is_none()) {
                line("warning:", warning)?;
            }
            line("patch:", &text::json_line(&outcome.patch)?)
        })
    }
}
