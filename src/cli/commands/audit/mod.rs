//! `hpa-guard audit`

mod filter;
mod print;
mod ranking;
mod reach;
mod read;
mod saved_logs;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use strum::VariantArray;

use self::filter::{Filter, REJECTED};
use self::print::{cut_notes, runs, summary};
use self::ranking::WriterTotals;
use self::reach::Reach;
use self::read::Scope;
use self::saved_logs::Telling;
use crate::audit::log::Entry;
use crate::cli::cluster::connection;
use crate::cli::cluster::records::Records;
use crate::cli::objects::object_name::ObjectName;
use crate::cli::terminal::rows::RowFormat;
use crate::cli::terminal::{output, table};
use crate::model::{Action, Record, Run};

#[derive(Args)]
pub struct Options {
    /// Only this workload, such as deploy/web, or the workload of an HPA, such as hpa/web
    #[arg(value_name = "KIND/NAME")]
    target: Option<ObjectName>,
    /// Read every namespace; a saved log is read whole unless -n is given
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Read a saved log of the guard's, or the API server's audit log; - is standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Only the workloads that now have these labels, such as team=shop
    #[arg(short = 'l', long, conflicts_with = "filename")]
    selector: Option<String>,
    /// Only this authenticated user, or in the API server's log also this impersonator
    #[arg(long)]
    user: Option<String>,
    /// Only these actions; rejected stands for the held and refused writes that denied someone a
    /// count
    #[arg(long, value_delimiter = ',', value_parser = outcomes())]
    action: Vec<String>,
    /// Only these reasons, such as hpa-owns-count,frozen
    #[arg(long, value_delimiter = ',')]
    reason: Vec<String>,
    /// Only from then on: an age such as 2h or 7d, a date (UTC) or an RFC 3339 time
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    since: Option<Timestamp>,
    /// Only before then
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    until: Option<Timestamp>,
    /// Go on printing records as they come; JSON is then one object a line
    #[arg(short, long, visible_alias = "follow", conflicts_with = "summary")]
    watch: bool,
    /// Rank the writers, and say how to fix each at the source
    #[arg(long)]
    summary: bool,
    #[arg(short, long, default_value = "table")]
    output: RowFormat,
    #[command(flatten)]
    table: table::Options,
}

fn outcomes() -> PossibleValuesParser {
    let actions = Action::VARIANTS.iter().map(|action| action.as_str());
    PossibleValuesParser::new(actions.chain(Record::UNENFORCED_OUTCOMES).chain([REJECTED]))
}

fn moment(text: &str) -> Result<Timestamp> {
    if let Ok(age) = humantime::parse_duration(text) {
        return Ok(Timestamp::now().saturating_sub(age)?);
    }
    let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.map_err(|_| {
        anyhow!(
            "expected an age such as 2h, a date such as 2030-01-31, or a time such as \
             2030-01-31T18:00:00Z"
        )
    })
}

impl Options {
    pub async fn run(&self, connection: &connection::Options) -> Result<()> {
        if !self.filename.is_empty() {
            return self.read_logs(&self.filter(connection.namespace.as_deref()));
        }
        let client = connection.client().await?;
        let filter = self.filter(Some(client.default_namespace()));
        let (namespace, selector) = (filter.namespace.as_deref(), self.selector.as_deref());
        self.read_cluster(Scope { client: &client, namespace, selector }, &filter).await
    }

    fn filter(&self, namespace: Option<&str>) -> Filter {
        Filter {
            namespace: namespace.filter(|_| !self.all_namespaces).map(String::from),
            target: self.target.clone(),
            user: self.user.clone(),
            outcomes: self.action.clone(),
            reasons: self.reason.iter().map(|reason| reason.trim().to_owned()).collect(),
            since: self.since,
            until: self.until,
        }
    }

    fn run_printer(&self, filter: &Filter) -> impl FnMut(Vec<Run>) -> Result<()> {
        let mut rows = runs::rows(self.output, self.table, filter.namespace.is_none());
        move |runs| runs::print(&mut rows, runs, self.watch)
    }

    fn read_logs(&self, filter: &Filter) -> Result<()> {
        let (is_empty, facts) = if self.watch {
            ensure!(self.filename.len() == 1, "--watch takes one file");
            let mut print = self.run_printer(filter);
            print(Vec::new())?;
            return saved_logs::each(&self.filename[0], true, &output::warn, |entry| {
                let (Entry::Logged(record) | Entry::Audited(record)) = entry else { return Ok(()) };
                let run = Arc::new(record).into();
                if filter.wants(&run) { print(vec![run]) } else { Ok(()) }
            });
        } else if self.summary {
            let mut tally = WriterTotals::default();
            let add = |run, telling| match telling {
                Telling::First => filter.add_run_to(&mut tally, &run),
                Telling::Correction => filter.add_correction_to(&mut tally, &run),
            };
            let facts = saved_logs::each_once(&self.filename, &output::warn, add)?;
            (self.print_summary(&tally)? == 0, facts)
        } else {
            let (runs, facts) =
                saved_logs::fold(&self.filename, &output::warn, |run| filter.wants(run))?;
            let is_empty = runs.is_empty();
            self.run_printer(filter)(runs)?;
            (is_empty, facts)
        };
        if is_empty {
            output::note("No records match.");
        }
        let reach = Reach::of_logs(&facts, filter);
        print::aside(&print::reach::notes(&reach, filter, !facts.is_damaged), self.output);
        Ok(())
    }

    async fn read_cluster(&self, scope: Scope<'_>, filter: &Filter) -> Result<()> {
        let (Records { ledgers, damage }, facts) = scope.read().await?;
        let wanted =
            |runs: &[Run]| runs.iter().filter(|run| filter.wants(run)).cloned().collect::<Vec<_>>();
        let mut print = self.run_printer(filter);
        let shown = if self.summary {
            let mut tally = WriterTotals::default();
            for ledger in &ledgers {
                filter.add_ledger_to(&mut tally, ledger);
            }
            self.print_summary(&tally)?
        } else {
            let runs: Vec<_> = ledgers.iter().flat_map(|ledger| wanted(&ledger.history)).collect();
            let shown = runs.len();
            print(runs)?;
            shown
        };

        damage.iter().for_each(output::warn);
        let cuts: Vec<_> = ledgers.iter().filter_map(|ledger| filter.cut_in(ledger)).collect();
        if shown == 0 && cuts.is_empty() {
            match scope.namespace {
                Some(name) if facts.namespaces.as_ref().is_ok_and(BTreeMap::is_empty) => {
                    output::note(format_args!("Namespace {name} does not exist."));
                }
                _ if self.watch => {}
                Some(_) => output::note("No records match in this namespace; -A reads them all."),
                None => output::note("No records match."),
            }
        }
        let reach = Reach::of_cluster(&facts, &ledgers, filter, Timestamp::now());
        let is_whole = cuts.is_empty() && damage.is_empty();
        print::aside(&print::reach::notes(&reach, filter, is_whole), self.output);
        print::aside(&cut_notes(&cuts, self.summary && filter.takes_totals()), self.output);
        if self.watch {
            scope.watch(ledgers, &output::warn, |runs| print(wanted(&runs))).await?;
        }
        Ok(())
    }

    /// Returns the number of writers.
    fn print_summary(&self, tally: &WriterTotals) -> Result<usize> {
        let summaries = tally.rank();
        summary::print(&summaries, self.output, self.table).map(|()| summaries.len())
    }
}
