//! `hpa-guard doctor`

mod live;
mod print;
pub mod report;
pub mod repository;

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use self::print::FindingsFormat;
use crate::cli::FAILED;
use crate::cli::checks::Severity;
use crate::cli::cluster::connection;
use crate::cli::cluster::inventory::ClusterReader;
use crate::cli::terminal::choice::one_of;
use crate::cli::terminal::output;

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
    files: repository::Options,
    /// The lowest severity that makes the exit status 1
    #[arg(long, value_parser = one_of::<Severity>(), default_value = "warning")]
    fail_on: Severity,
    #[arg(short, long, default_value = "table")]
    output: FindingsFormat,
}

impl Options {
    pub async fn run(&self, connection: &connection::Options) -> Result<ExitCode> {
        let progress = &output::progress;
        let report = if self.files.filename.is_empty() {
            let (client, selector) = (&connection.client().await?, self.selector.as_deref());
            let usual = (!self.before_uninstall).then(|| client.default_namespace());
            let namespace =
                connection.namespace.as_deref().or(usual).filter(|_| !self.all_namespaces);
            let reader = ClusterReader { client, namespace, progress };
            if self.before_uninstall {
                live::leaving::before_uninstall(&reader, selector).await?
            } else {
                live::check(&reader, selector).await?
            }
        } else {
            self.files.check(connection.namespace.as_deref(), progress).await
        };

        report.errors.iter().for_each(output::report);
        // The status must tell of findings even if nobody reads them all.
        self.output
            .print(&report)
            .or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
        let has_failed = report.findings.iter().any(|finding| finding.severity >= self.fail_on);
        Ok(if report.errors.is_empty() { u8::from(has_failed) } else { FAILED }.into())
    }
}
