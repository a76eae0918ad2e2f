//! Tables that fit the terminal. With `-o wide` or into a pipe, every cell is whole.

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

use super::output::Page;
use crate::text::{plain, without_middle};

/// As in kubectl.
const GAP: usize = 3;
const TIGHT_GAP: usize = 2;
/// An optional column goes before a name is cut to less than this.
const READABLE_NAME: usize = 18;
const SHORTEST_NAME: usize = 7;

#[derive(Args, Clone, Copy, Default)]
#[group(skip)]
pub struct Options {
    /// Leave out the header row
    #[arg(long)]
    pub no_headers: bool,
}

#[derive(Clone, Copy)]
pub struct Column {
    header: &'static str,
    short_header: &'static str,
    is_name: bool,
    /// Absent for a column that is always shown.
    worth: Option<u8>,
}

impl Column {
    pub const fn new(header: &'static str) -> Self {
        Self { header, short_header: header, is_name: false, worth: None }
    }

    /// A column whose cells may lose their middle to fit.
    pub const fn name(header: &'static str) -> Self {
        Self { is_name: true, ..Self::new(header) }
    }

    /// Gives the column another header on a terminal.
    pub const fn or(self, short_header: &'static str) -> Self {
        Self { short_header, ..self }
    }

    /// It is left out where there is no room, the column of least worth first. A terminal never
    /// gets one of worth 0.
    pub const fn optional(self, worth: u8) -> Self {
        Self { worth: Some(worth), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell {
    whole: String,
    short: Option<String>,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(whole: T) -> Self {
        Self { whole: whole.into(), short: None }
    }
}

impl Cell {
    /// A cell with a shorter text for a terminal.
    pub fn either(whole: impl Into<String>, short: impl Into<String>) -> Self {
        Self { whole: whole.into(), short: Some(short.into()) }
    }

    /// A time, which a terminal shows as an age.
    pub fn time(time: Timestamp, now: Timestamp) -> Self {
        Self::either(format!("{time:.0}"), age(time, now))
    }

    pub fn user(user: &str) -> Self {
        Self::either(user, short_user(user))
    }

    /// The whole texts of a row, as CSV has them.
    pub fn whole_row(row: Vec<Self>) -> Vec<String> {
        row.into_iter().map(|cell| cell.whole).collect()
    }

    fn into_text(self, is_short: bool) -> String {
        let text = self.short.filter(|_| is_short).unwrap_or(self.whole);
        if text.is_empty() { "-".to_owned() } else { plain(&text).into_owned() }
    }
}

/// The time from `earlier` to `later` as kubectl gives an age: `90s`, `12m`, `30h`, `4d`.
pub fn age(earlier: Timestamp, later: Timestamp) -> String {
    let seconds = later.duration_since(earlier).as_secs().max(0);
    let units = [(365 * 86_400, 'y'), (86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// Breaks text between words into lines of at most this width, each indented by two.
pub fn paragraph(text: &str, limit: Option<usize>) -> String {
    let (mut lines, mut used) = (String::from(" "), 1);
    for word in plain(text).split(' ') {
        if used > 1 && limit.is_some_and(|limit| used + 1 + word.width() > limit) {
            lines.push_str("\n ");
            used = 1;
        }
        lines.extend([" ", word]);
        used += 1 + word.width();
    }
    lines + "\n"
}

/// `sa:NAMESPACE:NAME` for a service account.
pub fn short_user(user: &str) -> String {
    user.strip_prefix("system:serviceaccount:")
        .map_or_else(|| user.to_owned(), |account| format!("sa:{account}"))
}

/// It may be printed to again, as a watch does: the header and the choice of columns stay.
pub struct Table {
    columns: Vec<Column>,
    has_header: bool,
    /// The widest cell of each column so far.
    widths: Vec<usize>,
    /// The places of the columns that are shown, chosen with the first rows.
    shown: Vec<usize>,
}

impl Table {
    pub fn new(columns: &[Column], options: Options) -> Self {
        Self {
            columns: columns.to_vec(),
            has_header: !options.no_headers,
            widths: vec![0; columns.len()],
            shown: Vec::new(),
        }
    }

    /// Without rows it prints nothing, not even the header.
    pub fn print(
        &mut self,
        page: &mut Page,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Result<()> {
        page.write(&self.render(page.width(), rows))
    }

    /// The lines for a terminal of this width, or for no limit.
    pub fn render(
        &mut self,
        limit: Option<usize>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> String {
        let texts = |row: Vec<Cell>| row.into_iter().map(|cell| cell.into_text(limit.is_some()));
        let mut rows: Vec<Vec<_>> = rows.into_iter().map(|row| texts(row).collect()).collect();
        if rows.is_empty() {
            return String::new();
        }
        if std::mem::take(&mut self.has_header) {
            let header = self.columns.iter().map(|one| Cell::either(one.header, one.short_header));
            rows.insert(0, texts(header.collect()).collect());
        }
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }

        let limit = limit.unwrap_or(usize::MAX);
        if self.shown.is_empty() {
            self.choose_columns(limit);
        }
        let gap = if self.line_width(usize::MAX, GAP) <= limit { GAP } else { TIGHT_GAP };
        let widest = self.widths.iter().copied().max().unwrap_or(0).min(limit);
        let name_width = (SHORTEST_NAME..=widest)
            .rfind(|&name_width| self.line_width(name_width, gap) <= limit)
            .unwrap_or(SHORTEST_NAME);

        let mut lines = String::new();
        for row in &rows {
            let mut padding = 0;
            for &place in &self.shown {
                let width = self.column_width(place, name_width);
                let cell = without_middle(row.get(place).map_or("", String::as_str), width);
                lines.extend(std::iter::repeat_n(' ', padding));
                lines.push_str(&cell);
                padding = width.saturating_sub(cell.width()) + gap;
            }
            lines.push('\n');
        }
        lines
    }

    fn choose_columns(&mut self, limit: usize) {
        let is_shown = |place: &usize| limit == usize::MAX || self.columns[*place].worth != Some(0);
        self.shown = (0..self.columns.len()).filter(is_shown).collect();
        while self.line_width(READABLE_NAME, TIGHT_GAP) > limit {
            let optional =
                self.shown.iter().filter_map(|&place| Some((self.columns[place].worth?, place)));
            let Some((_, least)) = optional.min() else { break };
            self.shown.retain(|&place| place != least);
        }
    }

    fn column_width(&self, place: usize, name_width: usize) -> usize {
        let (column, width) = (self.columns[place], self.widths[place]);
        if column.is_name { width.min(name_width.max(column.short_header.len())) } else { width }
    }

    fn line_width(&self, name_width: usize, gap: usize) -> usize {
        let widths = self.shown.iter().map(|&place| self.column_width(place, name_width) + gap);
        widths.sum::<usize>().saturating_sub(gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLUMNS: [Column; 4] = [
        Column::new("SEEN"),
        Column::name("USER"),
        Column::new("NOTE").optional(1),
        Column::new("N").optional(2),
    ];

    fn row(user: &str, note: &str) -> Vec<Cell> {
        let at = |second| Timestamp::from_second(second).unwrap();
        vec![Cell::time(at(0), at(600)), Cell::user(user), note.into(), "1".into()]
    }

    fn render(limit: Option<usize>) -> String {
        let rows =
            [row("system:serviceaccount:argocd:application-controller", ""), row("日本\n", "late")];
        Table::new(&COLUMNS, Options::default()).render(limit, rows)
    }

    #[test]
    fn without_a_limit_every_cell_is_whole() {
        let expected = "\
SEEN                   USER                                                  NOTE   N
1970-01-01T00:00:00Z   system:serviceaccount:argocd:application-controller   -      1
1970-01-01T00:00:00Z   日本\\n                                                late   1
";
        assert_eq!(render(None), expected);
    }

    #[test]
    fn a_terminal_gets_short_forms_then_cut_names_then_fewer_columns() {
        let second_line = |limit| render(Some(limit)).lines().nth(1).unwrap().to_owned();
        assert_eq!(second_line(80), "10m    sa:argocd:application-controller   -      1");
        assert_eq!(second_line(35), "10m   sa:arg…on-controller  -     1");
        assert_eq!(second_line(30), "10m   sa:arg…ion-controller  1");
        for limit in 13..60 {
            assert!(render(Some(limit)).lines().all(|line| line.width() <= limit), "{limit}");
        }
    }

    #[test]
    fn the_header_comes_once_and_only_with_rows() {
        let mut table = Table::new(&COLUMNS, Options::default());
        assert_eq!(table.render(Some(80), []), "");
        assert_eq!(table.render(Some(80), [row("a", "b")]).lines().count(), 2);
        assert_eq!(table.render(Some(80), [row("c", "d")]), "10m    c      d      1\n");
        let mut bare = Table::new(&COLUMNS, Options { no_headers: true });
        assert_eq!(bare.render(Some(80), [row("c", "d")]), "10m   c   d   1\n");
    }

    #[test]
    fn an_age_is_in_the_largest_unit_that_it_has_two_of() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let ages = [-5, 119, 120, 7_200, 172_799, 172_800].map(|second| age(at(0), at(second)));
        assert_eq!(ages, ["0s", "119s", "2m", "2h", "47h", "2d"]);
    }
}
