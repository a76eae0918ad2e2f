//! Makes one finding of a mistake in a file that several units deploy.

use std::collections::HashMap;

use crate::cli::checks::Finding;

const NAMED_UNITS: usize = 4;

/// The findings' sources must lead to the files that a person would edit.
pub fn merge(findings: &mut Vec<Finding>) {
    let (mut first_with, mut other_units) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    let mut is_repeat = vec![false; findings.len()];
    for (place, one) in findings.iter().enumerate() {
        let (Some(source), Some(unit)) = (&one.source, &one.unit) else { continue };
        let key = (source, one.code as u8, &one.object, &one.message);
        let first = *first_with.entry(key).or_insert(place);
        if findings[first].unit != one.unit {
            is_repeat[place] = true;
            other_units.entry(first).or_default().push(unit.clone());
        }
    }
    for (first, mut units) in other_units {
        let more = units.len().saturating_sub(NAMED_UNITS);
        units.truncate(NAMED_UNITS);
        units.extend((more > 0).then(|| format!("{more} more")));
        findings[first].message.extend(["; the same holds in ", &units.join(" and ")]);
    }
    let mut is_repeat = is_repeat.into_iter();
    findings.retain(|_| is_repeat.next() == Some(false));
}
