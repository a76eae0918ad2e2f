//! A report, in each format.

mod pull_request;

use anyhow::Result;
use clap::ValueEnum;

use super::report::Report;
use crate::cli::terminal::output::{Format, Page};

#[derive(Clone, Copy, ValueEnum)]
pub enum FindingsFormat {
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
    Sarif,
    Github,
}

impl FindingsFormat {
    pub fn print(self, report: &Report) -> Result<()> {
        let format = match self {
            Self::Table => Format::Table,
            Self::Json => Format::Json,
            Self::Yaml => Format::Yaml,
            Self::Sarif => {
                return Format::Json.print(&pull_request::sarif(report), |_| Ok(()));
            }
            Self::Github => return pull_request::github(&mut Page::new(), report),
        };
        format.print(&report.findings, |page| {
            for finding in &report.findings {
                page.finding(finding)?;
                page.line("")?;
            }
            if let Some(namespace) = &report.guard_answered_in {
                page.line(format_args!("The guard answered a dry run in namespace {namespace}."))?;
            }
            page.line(report.summary())
        })
    }
}
