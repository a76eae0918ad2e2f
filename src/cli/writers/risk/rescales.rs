//! Tells from an HPA's `SuccessfulRescale` Events that someone undid a count that it set.

use jiff::Timestamp;

/// One Event, into which the controller folds rescales that it words alike.
#[derive(Clone, Copy, Debug)]
pub struct Rescale {
    size: i32,
    /// 1 for up, and -1 for down.
    direction: i32,
    is_repeated: bool,
    pub first: Timestamp,
    last: Timestamp,
}

impl Rescale {
    /// The controller gives the size and the direction only in the Event's message.
    pub fn read(message: &str, count: i32, first: Timestamp, last: Timestamp) -> Option<Self> {
        let (size, reason) = message.strip_prefix("New size: ")?.split_once("; reason: ")?;
        let direction = match reason {
            "All metrics below target" | "Current number of replicas above Spec.MaxReplicas" => -1,
            "Current number of replicas below Spec.MinReplicas" => 1,
            _ if reason.ends_with("above target") => 1,
            _ => return None,
        };
        Some(Self { size: size.parse().ok()?, direction, is_repeated: count > 1, first, last })
    }
}

/// Whether the HPA went up to a count that it had reached before without going down in between,
/// or the other way round.
pub fn was_undone(rescales: &[Rescale]) -> bool {
    rescales.iter().any(|later| {
        let own_start = later.is_repeated.then_some(later.first);
        let as_far = rescales
            .iter()
            .filter(|earlier| earlier.size.cmp(&later.size) as i32 * later.direction >= 0);
        let times = as_far.flat_map(|earlier| [earlier.first, earlier.last]);
        let start = times.filter(|&time| time < later.last).chain(own_start).max();
        start.is_some_and(|start| {
            let mut back = rescales.iter().filter(|other| other.direction != later.direction);
            // One that merely led to the count that was then undone is no way back.
            !back.any(|other| {
                let is_on_the_way = other.size.cmp(&later.size) as i32 * later.direction < 0;
                is_on_the_way && other.last >= start && other.first <= later.last
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_was_undone_if_the_hpa_returns_to_it_without_having_left() {
        const UP: &str = "cpu resource utilization (percentage of request) above target";
        const DOWN: &str = "All metrics below target";
        for (events, expected) in [
            (vec![(4, UP, 1, 0, 0), (8, UP, 1, 15, 15), (2, DOWN, 1, 400, 400)], false),
            (vec![(3, UP, 2, 0, 60)], true),
            (vec![(3, UP, 2, 0, 0)], true),
            (vec![(3, UP, 2, 0, 600), (1, DOWN, 1, 300, 300)], false),
            (vec![(3, UP, 3, 0, 900), (1, DOWN, 3, 300, 1200)], false),
            (vec![(4, UP, 2, 0, 60), (8, UP, 2, 15, 75)], true),
            (vec![(8, UP, 1, 0, 0), (4, UP, 1, 60, 60)], true),
            (vec![(8, UP, 1, 0, 0), (2, DOWN, 1, 30, 30), (4, UP, 1, 60, 60)], false),
            (vec![(5, DOWN, 1, 0, 0), (4, UP, 1, 60, 60)], true),
            (vec![(2, DOWN, 2, 0, 600)], true),
        ] {
            let at = |second| Timestamp::from_second(second).unwrap();
            let read = |&(size, reason, count, first, last): &(i32, &str, i32, i64, i64)| {
                let message = format!("New size: {size}; reason: {reason}");
                Rescale::read(&message, count, at(first), at(last)).unwrap()
            };
            let rescales: Vec<_> = events.iter().map(read).collect();
            assert_eq!(was_undone(&rescales), expected, "{events:?}");
        }
    }
}
