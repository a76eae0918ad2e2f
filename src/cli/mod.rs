//! The command line: the commands, and what they share.

mod checks;
mod cluster;
pub(crate) mod commands;
mod coverage;
pub(crate) mod files;
mod objects;
mod policy;
mod terminal;
mod writers;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::cluster::connection;
use self::commands::{audit, doctor, explain, freeze, review, serve, status};
use self::terminal::output;

const PLUGIN: &str = "kubectl-hpa_guard";
/// As for a usage error. 1 is kept for findings.
const FAILED: u8 = 2;

/// Keeps the replica count that a HorizontalPodAutoscaler chose
#[derive(Parser)]
#[command(name = "hpa-guard", version)]
struct Cli {
    #[command(flatten)]
    connection: connection::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the autoscaled workloads, whether the guard covers each, and who would reset it
    Status(status::Options),
    /// Run the admission webhook
    Serve(Box<serve::Options>),
    /// Answer an AdmissionReview offline, as the server would
    Review(review::Options),
    /// Show who asked for which count, and what became of it
    Audit(audit::Options),
    /// Say why a workload has as many replicas as it has
    Explain(explain::Options),
    /// Find what is wrong with HPAs, in a cluster or in manifests
    Doctor(doctor::Options),
    /// Hold workloads at one count, against their autoscalers and everyone else
    Freeze(freeze::FreezeOptions),
    /// End freezes, and wake the workloads that a freeze stopped
    Unfreeze(freeze::UnfreezeOptions),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the program with the process's arguments.
#[must_use]
pub fn run() -> ExitCode {
    let mut command = Cli::command();
    if std::env::args_os().next().is_some_and(|program| is_plugin(Path::new(&program))) {
        command = command.bin_name("kubectl hpa-guard");
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    match dispatch(cli) {
        Ok(status) => status,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(&error);
            FAILED.into()
        }
    }
}

/// On Windows the name ends in `.exe`, and may be in any case.
fn is_plugin(program: &Path) -> bool {
    program.file_stem().is_some_and(|name| name.eq_ignore_ascii_case(PLUGIN))
}

fn dispatch(Cli { connection, command }: Cli) -> Result<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Doctor(options) => return runtime()?.block_on(options.run(&connection)),
        Command::Freeze(options) => return runtime()?.block_on(options.run(&connection)),
        Command::Unfreeze(options) => return runtime()?.block_on(options.run(&connection)),
        Command::Serve(options) => options.run(&connection),
        Command::Review(options) => options.run(),
        Command::Audit(options) => runtime()?.block_on(options.run(&connection)),
        Command::Explain(options) => runtime()?.block_on(options.run(&connection)),
        Command::Status(options) => runtime()?.block_on(options.run(&connection)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hpa-guard", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
