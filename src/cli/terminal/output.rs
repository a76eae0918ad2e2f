//! Prints for people and for programs. Whatever a user wrote stays text in each form.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

use crate::api;
use crate::cli::checks::{Finding, Severity};
use crate::text::{self, plain};

pub const BOLD: Style = Style::new().bold();

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    pub fn page(self) -> Page {
        let terminal = terminal_size::terminal_size_of(io::stdout()).filter(|_| self != Self::Wide);
        Page { out: anstream::stdout(), width: terminal.map(|(width, _)| width.0.into()) }
    }

    pub fn print<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&mut Page) -> Result<()>,
    ) -> Result<()> {
        let text = match self {
            Self::Json => text::inert_json(serde_json::to_string_pretty(value)?) + "\n",
            Self::Yaml => yaml(value)?,
            Self::Table | Self::Wide => return for_people(&mut self.page()),
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(text::inert_json(serde_saphyr::to_string(&Escapable(&serde_json::to_value(value)?))?))
}

/// Puts text with active characters in double quotes, where JSON's escapes are YAML's too.
struct Escapable<'a>(&'a Value);

impl Serialize for Escapable<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if plain(text) != *text => {
                serde_saphyr::DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Escapable)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(key, value)| (key, Escapable(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

/// Standard output, in colour only on a terminal and without `NO_COLOR`.
pub struct Page {
    out: anstream::Stdout,
    width: Option<usize>,
}

impl Page {
    pub fn new() -> Self {
        Format::Table.page()
    }

    /// The terminal's, unless the output is wide or goes into a pipe.
    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// Writes lines that hold no active characters.
    pub fn write(&mut self, lines: &str) -> Result<()> {
        Ok(self.out.write_all(lines.as_bytes())?)
    }

    pub fn line(&mut self, line: impl Display) -> Result<()> {
        self.styled(Style::new(), "", line)
    }

    pub fn styled(&mut self, style: Style, lead: impl Display, rest: impl Display) -> Result<()> {
        Ok(writeln!(
            self.out,
            "{style}{}{style:#}{}",
            plain(&lead.to_string()),
            plain(&rest.to_string())
        )?)
    }

    pub fn finding(&mut self, finding: &Finding) -> Result<()> {
        let colour = match finding.severity {
            Severity::Error => AnsiColor::Red,
            Severity::Warning => AnsiColor::Yellow,
            Severity::Info => AnsiColor::Cyan,
        };
        let namespace = if finding.namespace.is_empty() {
            String::new()
        } else {
            format!(" in {}", finding.namespace)
        };
        let source = match (&finding.source, &finding.unit) {
            (Some(source), Some(unit)) if *unit != *source.file && *unit != finding.object => {
                format!(" ({source}, unit {unit})")
            }
            (Some(source), _) => format!(" ({source})"),
            (None, _) => String::new(),
        };
        let lead = format!("{} {}", finding.severity, finding.code);
        self.styled(
            colour.on_default().bold(),
            lead,
            format_args!(": {}{namespace}{source}", finding.object),
        )?;
        self.line(format_args!("  {}", finding.message))?;
        // Each alternative has a line of its own.
        self.write(&format!("  fix: {}\n", plain(&finding.fix).replace("  # or", "\n       # or")))
    }
}

/// A line on standard error, which a pipe does not see.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(&line.to_string()));
}

pub fn warn(line: impl Display) {
    note(format_args!("warning: {line}"));
}

pub fn report(error: &anyhow::Error) {
    note(format_args!("error: {}", api::describe(error)));
}

pub fn progress(things: &str, count: usize) {
    // One page is read before anyone wonders.
    if count >= api::PAGE_SIZE as usize {
        let end = if io::stderr().is_terminal() { "          \r" } else { "\n" };
        let _ = write!(io::stderr(), "read {count} {}{end}", plain(things));
    }
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
