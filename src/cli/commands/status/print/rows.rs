//! One row for each workload, in each format.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::commands::status::Options;
use crate::cli::coverage::GuardState;
use crate::cli::coverage::status::exemptions::Exemption;
use crate::cli::coverage::status::{FreezeStatus, WorkloadStatus};
use crate::cli::terminal::output::{self, Format};
use crate::cli::terminal::rows::{RowFormat, Rows};
use crate::cli::terminal::table::{self, Cell, Column};
use crate::cli::writers::risk::{Risk, State};
use crate::model::Mode;
use crate::model::annotations::{PREFIX, TRUSTED_USERS};

const COLUMNS: [Column; 13] = [
    Column::name("NAMESPACE"),
    Column::name("WORKLOAD"),
    Column::new("COUNT"),
    Column::new("RANGE"),
    Column::new("MODE"),
    Column::new("GUARDED"),
    Column::name("AT RISK FROM"),
    Column::new("STATE").optional(3),
    Column::new("FROZEN").optional(2),
    Column::name("AUTOSCALERS").optional(1),
    Column::new("FROZEN BY"),
    Column::new("REASON"),
    Column::new("EXEMPTIONS"),
];
const CSV_HEADER: &str = "namespace,workload,replicas,range,mode,guarded,atRisk,state,frozen,\
                          autoscalers,frozenBy,reason,exemptions";
/// On a terminal, lines below the table take the place of the last columns.
const TERMINAL_COLUMNS: usize = 10;

pub struct Printer {
    rows: Rows,
    columns: std::ops::Range<usize>,
}

impl Printer {
    pub fn new(options: &Options) -> Self {
        let is_terminal = options.output.page().width().is_some();
        let end = if is_terminal { TERMINAL_COLUMNS } else { COLUMNS.len() };
        let columns = usize::from(!options.all_namespaces)..end;
        let rows = Rows::new(options.output, options.table, &COLUMNS[columns.clone()], CSV_HEADER);
        Self { rows, columns }
    }

    pub fn all(&mut self, rows: &[WorkloadStatus]) -> Result<()> {
        let now = Timestamp::now();
        let shown = |row: &_| cells(row, now).drain(self.columns.clone()).collect();
        self.rows.print(rows, shown, |row| Cell::whole_row(cells(row, now)))?;
        if self.rows.format.is_table() && self.columns.end == TERMINAL_COLUMNS {
            for line in lines_below(rows, self.columns.start == 0) {
                self.rows.page.line(line)?;
            }
        }
        Ok(())
    }

    /// As in kubectl, JSON and YAML come as one document for each change.
    pub fn updates(&mut self, rows: &[WorkloadStatus]) -> Result<()> {
        match self.rows.format {
            RowFormat::Json => rows.iter().try_for_each(|row| Format::Json.print(row, |_| Ok(()))),
            RowFormat::Yaml => rows
                .iter()
                .try_for_each(|row| self.rows.page.write(&format!("---\n{}", output::yaml(row)?))),
            _ => self.all(rows),
        }
    }
}

fn cells(row: &WorkloadStatus, now: Timestamp) -> Vec<Cell> {
    let state = match row.state {
        State::StillAsks => Cell::either("still asks", "asks"),
        State::Fixed => "fixed".into(),
        State::NotKnown => "not known".into(),
    };
    let (guarded, frozen) = (guarded(row), row.frozen.as_ref());
    let not_frozen = if row.left_at_zero { "ended, left at 0" } else { "" };
    let exemptions = row.exemptions.iter().map(|Exemption { setting, value, by, .. }| {
        let by = by.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
        format!("{}={value}{by}", setting.trim_start_matches(PREFIX))
    });
    let risks = row.writers.at_risk.iter().map(describe_risk);
    let earlier = (row.writers.not_known.iter())
        .filter_map(|doubt| Some(format!("{} ({})?", doubt.writer, doubt.last_asked?)));
    vec![
        row.namespace.as_str().into(),
        Cell::either(row.workload().to_string(), row.short_name()),
        row.replicas.map(|count| count.to_string()).unwrap_or_default().into(),
        if row.is_paused { "paused".into() } else { format!("{}..{}", row.min, row.max).into() },
        row.mode.map(Mode::as_str).unwrap_or_default().into(),
        // The mode, and the notes below the table, give the cause too.
        Cell::either(guarded, guarded.split(' ').next().unwrap_or_default()),
        risks.chain(earlier).collect::<Vec<_>>().join(", ").into(),
        state,
        frozen.map_or(not_frozen.into(), |freeze| freeze_cell(freeze, now)),
        row.autoscalers.join(",").into(),
        frozen.and_then(|freeze| freeze.by.as_deref()).unwrap_or_default().into(),
        frozen.and_then(|freeze| freeze.reason.as_deref()).unwrap_or_default().into(),
        exemptions.collect::<Vec<_>>().join("; ").into(),
    ]
}

/// Whether the count is kept, and if not, why.
fn guarded(row: &WorkloadStatus) -> &'static str {
    match (row.guard_state, row.mode) {
        (GuardState::NotInstalled, _) => "no",
        (GuardState::NamespaceSkipped, _) => "no (skipped)",
        (GuardState::KindNotGuarded, _) => "no (kind)",
        (GuardState::NotAnswering, _) => "no (down)",
        (GuardState::Stale, _) => "no (stale)",
        (GuardState::NoHpa, _) => "no (no HPA)",
        (_, Some(Mode::Audit)) => "no (audit)",
        (_, Some(Mode::Off)) => "no (off)",
        (GuardState::Unknown, _) | (_, None) => "unknown",
        _ if row.exemptions.iter().any(|one| one.setting == TRUSTED_USERS) => "partly",
        (GuardState::Covered, Some(Mode::Enforce)) => "yes",
    }
}

fn describe_risk(Risk { writer, replicas, .. }: &Risk) -> String {
    replicas.map_or_else(|| writer.clone(), |count| format!("{writer} ({count})"))
}

/// What the last columns would say. A namespace's label is said once.
fn lines_below(rows: &[WorkloadStatus], with_namespace: bool) -> Vec<String> {
    let (mut lines, mut said) = (Vec::new(), HashSet::new());
    for row in rows {
        lines.extend(freeze_line(row, with_namespace));
        for Exemption { setting, value, on, by, is_namespaces } in &row.exemptions {
            let place =
                (with_namespace && !is_namespaces).then(|| format!(" in {}", row.namespace));
            let by = by.as_ref().map(|user| format!(", set by {}", table::short_user(user)));
            let [place, by] = [place, by].map(Option::unwrap_or_default);
            lines.push(format!("{on}{place} has {setting}={value}{by}"));
        }
    }
    lines.retain(|line| said.insert(line.clone()));
    lines
}

fn freeze_cell(freeze: &FreezeStatus, now: Timestamp) -> Cell {
    let at = freeze.extent();
    match (&freeze.obstacle, freeze.until) {
        (Some(_), _) => Cell::either(format!("not held {at}"), "not held"),
        (None, Some(until)) => Cell::either(
            format!("{at} until {until:.0}"),
            format!("{at}, {}", table::age(now, until)),
        ),
        (None, None) => at.into(),
    }
}

fn freeze_line(row: &WorkloadStatus, with_namespace: bool) -> Option<String> {
    let freeze @ FreezeStatus { until, by, reason, obstacle, .. } = row.frozen.as_ref()?;
    let parts = [
        Some(row.short_name()),
        with_namespace.then(|| format!(" in {}", row.namespace)),
        Some(format!(" {}", freeze.predicate())),
        by.as_ref().map(|user| format!(" by {}", table::short_user(user))),
        until.map(|until| format!(" until {until:.0}")),
        reason.as_ref().map(|reason| format!(": {reason}")),
        obstacle.as_ref().map(|obstacle| format!(" (not held: {obstacle})")),
    ];
    Some(parts.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::terminal::table::Table;
    use crate::cli::writers::risk::{Evidence, Standings};

    fn rows() -> [WorkloadStatus; 2] {
        let web = WorkloadStatus {
            namespace: "shop".into(),
            group: "apps".into(),
            kind: "Deployment".into(),
            name: "web".into(),
            autoscalers: vec!["web".into()],
            replicas: Some(3),
            min: 1,
            max: 10,
            is_paused: false,
            mode: Some(Mode::Enforce),
            guard_state: GuardState::Covered,
            enforced: Some(true),
            exemptions: vec![Exemption {
                setting: TRUSTED_USERS,
                value: "eve".into(),
                on: "HPA web".into(),
                by: Some("eve".into()),
                is_namespaces: false,
            }],
            state: State::Fixed,
            writers: Standings::default(),
            latest_hold: None,
            left_at_zero: false,
            label_value: None,
            frozen: Some(FreezeStatus {
                replicas: 3,
                is_floor: false,
                until: Timestamp::from_second(7_200).ok(),
                by: Some("system:serviceaccount:ops:runbook".into()),
                reason: Some("database move".into()),
                obstacle: None,
            }),
        };
        let risk = |writer: &str, replicas, evidence| Risk {
            writer: writer.into(),
            replicas,
            evidence,
            deploys: true,
        };
        let crowded = WorkloadStatus {
            namespace: "payments-production-europe".into(),
            name: "checkout-settlement-reconciler".into(),
            replicas: Some(120),
            max: 500,
            mode: None,
            guard_state: GuardState::NamespaceSkipped,
            exemptions: Vec::new(),
            state: State::StillAsks,
            writers: Standings {
                at_risk: vec![
                    risk("helm", Some(2), Evidence::HelmRelease),
                    risk("kustomize-controller", None, Evidence::Events),
                ],
                ..Standings::default()
            },
            frozen: None,
            ..web.clone()
        };
        [crowded, web]
    }

    fn render(limit: Option<usize>, columns: usize) -> String {
        let rows = rows().map(|row| cells(&row, Timestamp::UNIX_EPOCH));
        Table::new(&COLUMNS[..columns], table::Options::default()).render(limit, rows)
    }

    #[test]
    fn the_whole_clusters_table_fits_eighty_columns() {
        let expected = "\
NAMESPACE       WORKLOAD        COUNT  RANGE   MODE     GUARDED  AT RISK FROM
paym…on-europe  depl…econciler  120    1..500  -        no       helm…ontroller
shop            deploy/web      3      1..10   enforce  partly   -
";
        assert_eq!(render(Some(80), TERMINAL_COLUMNS), expected);
        assert_eq!(
            lines_below(&rows(), true),
            [
                "deploy/web in shop is frozen at 3 by sa:ops:runbook until 1970-01-01T02:00:00Z: \
             database move",
                "HPA web in shop has hpa-guard.io/trusted-users=eve, set by eve"
            ]
        );
    }

    #[test]
    fn a_pipe_gets_every_cell_whole() {
        let shown = render(None, COLUMNS.len());
        let cells = |line: &str| {
            let cells = line.split("   ").map(str::trim).filter(|cell| !cell.is_empty());
            cells.collect::<Vec<_>>().join("|")
        };
        let expected = [
            "NAMESPACE|WORKLOAD|COUNT|RANGE|MODE|GUARDED|AT RISK FROM|STATE|FROZEN|AUTOSCALERS|\
             FROZEN BY|REASON|EXEMPTIONS",
            "payments-production-europe|Deployment/checkout-settlement-reconciler|120|1..500|-|\
             no (skipped)|helm (2), kustomize-controller|still asks|-|web|-|-|-",
            "shop|Deployment/web|3|1..10|enforce|partly|-|fixed|at 3 until 1970-01-01T02:00:00Z|\
             web|system:serviceaccount:ops:runbook|database move|trusted-users=eve by eve",
        ];
        assert_eq!(shown.lines().map(cells).collect::<Vec<_>>(), expected);
    }
}
