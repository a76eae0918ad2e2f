//! Prints a list as a table, as CSV, as JSON or as YAML.

use std::io::{self, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::output::{Format, Page};
use super::table::{self, Cell, Column, Table};
use crate::text::plain;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    Table,
    Wide,
    Json,
    Yaml,
    Csv,
}

impl RowFormat {
    pub fn page(self) -> Page {
        if self == Self::Wide { Format::Wide.page() } else { Page::new() }
    }

    pub fn is_table(self) -> bool {
        matches!(self, Self::Table | Self::Wide)
    }
}

/// It may be printed to again, as a watch does. The header comes only once.
pub struct Rows {
    pub format: RowFormat,
    pub page: Page,
    table: Table,
    csv_header: Option<Vec<String>>,
}

impl Rows {
    /// `csv_header` is the names of the CSV's columns, with commas between them.
    pub fn new(
        format: RowFormat,
        options: table::Options,
        columns: &[Column],
        csv_header: &str,
    ) -> Self {
        let csv_header =
            (!options.no_headers).then(|| csv_header.split(',').map(String::from).collect());
        Self { format, page: format.page(), table: Table::new(columns, options), csv_header }
    }

    pub fn print<T: Serialize>(
        &mut self,
        items: &[T],
        table_row: impl Fn(&T) -> Vec<Cell>,
        csv_row: impl Fn(&T) -> Vec<String>,
    ) -> Result<()> {
        match self.format {
            RowFormat::Json => Format::Json.print(&items, |_| Ok(())),
            RowFormat::Yaml => Format::Yaml.print(&items, |_| Ok(())),
            RowFormat::Csv => {
                csv(self.csv_header.take().into_iter().chain(items.iter().map(csv_row)))
            }
            RowFormat::Table | RowFormat::Wide => {
                self.table.print(&mut self.page, items.iter().map(table_row))
            }
        }
    }
}

fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    // A spreadsheet would run such a cell as a formula.
    let inert = |cell: &String| {
        let guard = if cell.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("{guard}{}", plain(cell))
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(inert))?;
    }
    Ok(io::stdout().write_all(&writer.into_inner()?)?)
}
