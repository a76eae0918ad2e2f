//! A report, in each format.

mod pull_request;

use anyhow::Result;
use clap::ValueEnum;

use super::report::Report;
use crate::cli::checks::{Code, Finding, Severity};
use crate::cli::terminal::output::{Format, Page};
use crate::text;

// These keep what is uncertain or unchecked in a repository to a screen of 24 lines.
const MAX_IN_FULL: usize = 5;
const FIRST_IN_FULL: usize = 3;
const MAX_BRIEF_LINES: usize = 8;
const MAX_BRIEF_BYTES: usize = 150;

#[derive(Clone, Copy, ValueEnum)]
pub enum FindingsFormat {
    Table,
    Wide,
    Json,
    Yaml,
    Sarif,
    Github,
}

impl FindingsFormat {
    pub fn print(self, report: &Report) -> Result<()> {
        let format = match self {
            Self::Table | Self::Wide => Format::Table,
            Self::Json => Format::Json,
            Self::Yaml => Format::Yaml,
            Self::Sarif => {
                return Format::Json.print(&pull_request::sarif(report), |_| Ok(()));
            }
            Self::Github => return pull_request::github(&mut Page::new(), report),
        };
        format.print(&report.findings, |page| {
            let is_brief = |one: &&Finding| {
                one.unit.is_some()
                    && (one.code == Code::NotChecked || one.severity == Severity::Info)
            };
            let mut brief: Vec<_> = report.findings.iter().filter(is_brief).collect();
            let is_long = matches!(self, Self::Table) && brief.len() > MAX_IN_FULL;
            let brief = brief.split_off(if is_long { FIRST_IN_FULL } else { brief.len() });
            let mut later = brief.iter().peekable();
            for finding in &report.findings {
                if later.next_if(|one| std::ptr::eq(**one, finding)).is_none() {
                    page.finding(finding)?;
                    page.line("")?;
                }
            }
            briefly(page, &brief)?;
            if let Some(namespace) = &report.guard_answered_in {
                page.line(format_args!("The guard answered a dry run in namespace {namespace}."))?;
            }
            page.line(report.summary())
        })
    }
}

fn briefly(page: &mut Page, unchecked: &[&Finding]) -> Result<()> {
    if unchecked.is_empty() {
        return Ok(());
    }
    page.line(format_args!(
        "{} more are uncertain or unchecked; -o wide shows each in full:",
        unchecked.len()
    ))?;
    for Finding { severity, code, object, message, .. } in unchecked.iter().take(MAX_BRIEF_LINES) {
        let line = format!("  {severity} {code}: {object}: {message}");
        page.line(text::clip(&line, MAX_BRIEF_BYTES))?;
    }
    if unchecked.len() > MAX_BRIEF_LINES {
        page.line(format_args!("  and {} others", unchecked.len() - MAX_BRIEF_LINES))?;
    }
    page.line("")
}
