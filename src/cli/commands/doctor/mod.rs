//! `hpa-guard doctor`

pub mod live;
pub mod print;
pub mod report;
pub mod repository;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::report::Report;
use self::repository::options;
use crate::cli::FAILED;
use crate::cli::checks::Severity;
use crate::cli::cluster::connection;
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::terminal::choice::one_of;
use crate::cli::terminal::output::{self, Format, Page};

#[derive(Args)]
#[command(after_help = "Exits with 0 if all is well, 1 if there are findings, and 2 if a file or \
                        the cluster could not be read.")]
pub struct Options {
    /// Check the whole cluster
    #[arg(short = 'A', long, conflicts_with = "filename")]
    all_namespaces: bool,
    /// Check only the autoscalers with these labels, such as team=shop,tier!=batch
    #[arg(short = 'l', long, conflicts_with = "filename")]
    selector: Option<String>,
    /// List what would change if the guard were uninstalled, in every namespace unless -n is given
    #[arg(long, conflicts_with = "filename")]
    before_uninstall: bool,
    #[command(flatten)]
    files: options::Options,
    /// The lowest severity that makes the exit status 1
    #[arg(long, value_parser = one_of::<Severity>(), default_value = "warning")]
    fail_on: Severity,
    #[arg(short, long, default_value = "table")]
    output: FindingsFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum FindingsFormat {
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
    Sarif,
    Github,
}

impl Options {
    pub async fn run(&self, connection: &connection::Options) -> Result<ExitCode> {
        let progress = &output::progress;
        let report = if self.before_uninstall {
            let client = &connection.client().await?;
            let namespace = connection.namespace.as_deref().filter(|_| !self.all_namespaces);
            let reader = ClusterReader { client, namespace, progress };
            live::leaving::before_uninstall(&reader, self.selector.as_deref()).await?
        } else if self.files.is_empty() {
            let client = &connection.client().await?;
            let namespace = (!self.all_namespaces).then(|| client.default_namespace());
            let reader = ClusterReader { client, namespace, progress };
            live::check(&reader, self.selector.as_deref()).await?
        } else {
            self.files.check(connection.namespace.as_deref(), progress).await
        };

        report.errors.iter().for_each(output::report);
        // The status must tell of findings even if nobody reads them all.
        self.print(&report)
            .or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
        let has_failed = report.findings.iter().any(|finding| finding.severity >= self.fail_on);
        Ok(if report.errors.is_empty() { u8::from(has_failed) } else { FAILED }.into())
    }

    fn print(&self, report: &Report) -> Result<()> {
        let format = match self.output {
            FindingsFormat::Table => Format::Table,
            FindingsFormat::Json => Format::Json,
            FindingsFormat::Yaml => Format::Yaml,
            FindingsFormat::Sarif => {
                return Format::Json.print(&print::sarif(report), |_| Ok(()));
            }
            FindingsFormat::Github => return print::github(&mut Page::new(), report),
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
