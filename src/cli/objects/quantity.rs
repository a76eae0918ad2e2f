//! Kubernetes quantities, in the whole thousandths that the controller computes with.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quantity(pub i64);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

impl Quantity {
    #[expect(clippy::cast_precision_loss, reason = "only for display")]
    pub fn in_units(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        thousandths(text.trim())
            .map(Self)
            .ok_or_else(|| format!("\"{text}\" is not a quantity such as 100m or 128Mi"))
    }
}

/// Rounds up, as the controller does, and saturates.
fn thousandths(text: &str) -> Option<i64> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && !matches!(c, '.' | '+' | '-'))
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 =
        [whole, fraction].concat().parse().ok().filter(|_| !fraction.starts_with(['+', '-']))?;

    let (twos, tens) = if let Some((_, power)) =
        BINARY.iter().zip(1..).find(|(unit, _)| **unit == suffix)
    {
        (10 * power, 0)
    } else if let Some((_, power)) = DECIMAL.iter().zip(-3..).find(|(unit, _)| **unit == suffix) {
        (0, 3 * power)
    } else {
        (0, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?))
    };
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let (size, scale) = (
        digits.unsigned_abs().saturating_mul(1 << twos),
        10_u128.saturating_pow(tens.unsigned_abs()),
    );
    let size = if tens < 0 { size.div_ceil(scale) } else { size.saturating_mul(scale) };
    Some(i64::try_from(size).unwrap_or(i64::MAX) * if digits < 0 { -1 } else { 1 })
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % 1000 == 0 { write!(f, "{}", self.0 / 1000) } else { write!(f, "{}m", self.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_gives_the_controllers_thousandths() {
        for (text, expected) in [
            ("100m", 100),
            ("0.1", 100),
            (".5", 500),
            ("1e3", 1_000_000),
            ("1E", i64::MAX),
            ("200M", 200_000_000_000),
            ("1.5Ki", 1_536_000),
            ("1200001n", 2),
            ("-2", -2000),
            ("1e-999", 1),
        ] {
            assert_eq!(text.parse(), Ok(Quantity(expected)), "{text}");
        }
    }

    #[test]
    fn what_kubernetes_rejects_is_named() {
        for text in ["", "100mb", "1 Gi", "1,5", "1.2.3", ".-1", "1K"] {
            assert!(text.parse::<Quantity>().unwrap_err().contains("is not a quantity"), "{text}");
        }
    }
}
