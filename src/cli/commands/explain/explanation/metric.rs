//! One metric's figures and arithmetic, for people and for programs.

use serde::Serialize;

use crate::cli::commands::explain::arithmetic::proposal::{Calculation, Reading, WorkloadState};
use crate::cli::objects::Quantity;
use crate::cli::objects::hpa::{Metric, MetricSource, MetricTarget};

const MEBIBYTE: f64 = 1_048_576.0;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricReport {
    pub name: String,
    pub description: String,
    pub current: Option<Figure>,
    pub target: Figure,
    pub proposal: Option<i32>,
    pub scale_down_at: Option<Figure>,
    pub scale_up_at: Option<Figure>,
    pub steps: Vec<String>,
    /// Why there is no proposal.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Figure {
    /// Percents, or thousandths of the metric's unit.
    pub amount: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Notation {
    Percent,
    Bytes,
    Plain,
}

#[expect(clippy::cast_precision_loss, reason = "only for display")]
impl Figure {
    fn in_units(self) -> f64 {
        self.amount as f64 / 1000.0
    }
}

impl std::fmt::Display for Figure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.notation {
            Notation::Percent => write!(f, "{}%", self.amount),
            Notation::Bytes if self.in_units() < MEBIBYTE => write!(f, "{} bytes", self.in_units()),
            Notation::Bytes => {
                write!(f, "{}Mi", (self.in_units() / MEBIBYTE * 10.0).round() / 10.0)
            }
            Notation::Plain => Quantity(self.amount.try_into().unwrap_or(i64::MAX)).fmt(f),
        }
    }
}

impl Serialize for Figure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let whole = if self.notation == Notation::Percent {
            Some(self.amount)
        } else {
            (self.amount % 1000 == 0).then_some(self.amount / 1000)
        };
        match whole.and_then(|whole| i64::try_from(whole).ok()) {
            Some(whole) => serializer.serialize_i64(whole),
            None => serializer.serialize_f64(self.in_units()),
        }
    }
}

pub fn report(
    metric: &Metric,
    reading: &Result<Reading, String>,
    state: WorkloadState,
) -> MetricReport {
    let (notation, target, measure) = match metric.target {
        MetricTarget::Utilization(percent) => {
            (Notation::Percent, percent.into(), "in percent of the requests")
        }
        MetricTarget::Average(amount) => (Notation::Plain, amount.0, "per pod"),
        MetricTarget::Value(amount) => (Notation::Plain, amount.0, "in all"),
    };
    let is_bytes = notation == Notation::Plain && metric.is_resource("memory");
    let notation = if is_bytes { Notation::Bytes } else { notation };
    let origin = match &metric.source {
        MetricSource::Resource { container: Some(name) } => format!("of container {name}"),
        MetricSource::Resource { .. } | MetricSource::Pods => "of the pods".to_owned(),
        MetricSource::Object(object) => format!("of {} {}", object.kind, object.name),
        MetricSource::External => "from outside the cluster".to_owned(),
    };
    let figure = |amount| Figure { amount, notation };
    let mut report = MetricReport {
        name: metric.name.clone(),
        description: format!("{} {origin}, {measure}", metric.name),
        current: None,
        target: figure(target.into()),
        proposal: None,
        scale_down_at: None,
        scale_up_at: None,
        steps: Vec::new(),
        error: None,
    };
    let calculation = reading.as_ref().map_err(String::clone);
    match calculation.and_then(|reading| {
        Calculation::new(metric, reading, state).map_err(|error| error.to_string())
    }) {
        Ok(calculation) => {
            let proposal = calculation.propose(&|amount| figure(amount).to_string());
            report.current = Some(figure(calculation.figure()));
            report.scale_down_at = calculation.scale_down_at().map(figure);
            report.scale_up_at = calculation.scale_up_at().map(figure);
            (report.proposal, report.steps) = (Some(proposal.count), proposal.steps);
        }
        Err(error) => report.error = Some(error),
    }
    report
}
