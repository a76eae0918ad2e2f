//! Makes one finding of a mistake in a file that several units deploy.

use std::collections::HashMap;

use crate::cli::checks::Finding;
use crate::cli::checks::fixes::listed;

/// The findings' sources must lead to the files that a person would edit.
pub fn merge(findings: &mut Vec<Finding>) {
    let (mut first_with, mut other_units) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    let mut is_repeat = vec![false; findings.len()];
    for (place, one) in findings.iter().enumerate() {
        let (Some(source), Some(unit)) = (&one.source, &one.unit) else { continue };
        let key = (source.as_written(), one.code as u8, &one.object, &one.message);
        let first = *first_with.entry(key).or_insert(place);
        if findings[first].unit != one.unit {
            is_repeat[place] = true;
            other_units.entry(first).or_default().push(unit.clone());
        }
    }
    for (first, units) in other_units {
        let total = units.len();
        findings[first].message.extend(["; the same holds in ", &listed(units.into_iter(), total)]);
    }
    let mut is_repeat = is_repeat.into_iter();
    findings.retain(|_| is_repeat.next() == Some(false));
}
