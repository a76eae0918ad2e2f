//! When a certificate is replaced, and which CA signs the next.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

/// For every API server to see a changed webhook configuration, or every replica a changed Secret.
pub const TRUST_DELAY: Duration = Duration::from_secs(10);
/// How long a CA that vanished from the Secret stays trusted. A replica that
/// cannot reach the API server for that long has stopped being ready anyway.
const ORPHAN_GRACE: Duration = Duration::from_mins(15);

/// A third of the lifetime is left for the renewal to succeed in.
pub fn is_due(life: &Range<Timestamp>, now: Timestamp) -> bool {
    life.end.duration_since(now) < life.end.duration_since(life.start) / 3
}

/// Whether the newest CA is so new that a replica may still serve under one that it replaced.
pub fn trusts_orphans(newest_start: Timestamp, ca_lifetime: Duration, now: Timestamp) -> bool {
    newest_start.checked_add(ORPHAN_GRACE.min(ca_lifetime / 4)).is_ok_and(|end| now < end)
}

/// Takes the valid CAs, oldest first, each with how long it has been in the `caBundle`.
/// With `None`, the leaf in use stays.
pub fn signer<A: Copy>(
    published: &[(A, Duration)],
    has_good_leaf: bool,
    ca_lifetime: Duration,
) -> Option<A> {
    let trust_delay = TRUST_DELAY.min(ca_lifetime / 12);
    let newest_trusted = published.iter().rfind(|(_, since)| *since >= trust_delay);
    // With none trusted for sure, the oldest is the safest.
    newest_trusted.or(published.first().filter(|_| !has_good_leaf)).map(|(authority, _)| *authority)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);
    const YEAR: Duration = Duration::from_hours(24 * 365);
    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    #[test]
    fn a_certificate_is_due_with_a_third_left() {
        let life = START..START + DAY * 3;
        assert!(!is_due(&life, START + DAY * 2));
        assert!(is_due(&life, START + DAY * 2 + Duration::from_secs(1)));
    }

    #[test]
    fn a_lost_ca_is_trusted_for_a_quarter_of_an_hour() {
        assert!(trusts_orphans(START, YEAR, START + Duration::from_mins(14)));
        assert!(!trusts_orphans(START, YEAR, START + Duration::from_mins(15)));
    }

    #[test]
    fn a_new_ca_signs_once_it_is_trusted_or_nothing_else_can() {
        let [just_now, long_ago] = [1, 60].map(Duration::from_secs);
        for (published, has_good_leaf, expected) in [
            (vec![], false, None),
            (vec![("first", just_now)], false, Some("first")),
            (vec![("replacement", just_now)], true, None),
            (vec![("old", long_ago), ("new", just_now)], true, Some("old")),
            (vec![("old", long_ago), ("new", long_ago)], true, Some("new")),
            (vec![("old", just_now), ("new", just_now)], false, Some("old")),
        ] {
            assert_eq!(signer(&published, has_good_leaf, YEAR), expected, "{published:?}");
        }
    }
}
