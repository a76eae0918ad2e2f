//! What is owed after a hold. It follows from stored objects alone, never from a review.

use jiff::{SignedDuration, Timestamp};

use crate::model::note::{Note, Release};
use crate::model::{AutoscalerSet, Name, ObjectRef};

/// More pods than wanted cost money, so the autoscaler may go this long after the note.
const RAISE_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// Fewer may cost an outage, so it must have gone as part of the same upgrade.
const LOWER_WITHIN: SignedDuration = SignedDuration::from_secs(10);
/// How long an upgrade that may be turning autoscaling on has to create its autoscaler.
pub const AUTOSCALER_WAIT: SignedDuration = SignedDuration::from_secs(15);
/// A repeat within this time keeps the note, so that no loop feeds on a changing one.
const KEEP_NOTE_FOR: SignedDuration = SignedDuration::from_secs(30);
/// Another replica's clock wrote the note.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);

/// A workload or an owner, as the API server stores it.
#[derive(Clone, Debug, Default)]
pub struct StoredObject {
    pub uid: Name,
    pub resource_version: String,
    pub generation: i64,
    pub is_being_deleted: bool,
    pub count: Option<i32>,
    pub note: Option<Note>,
    pub release: Option<Release>,
    /// With its uid.
    pub controller: Option<(ObjectRef, Name)>,
}

/// An autoscaler that the guard saw leave a workload.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub time: Timestamp,
    pub release: Option<Release>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandBack {
    Never,
    NotBefore(Timestamp),
    Now(i32),
}

impl StoredObject {
    /// The note, unless it is a replay, an undo, a restore, or someone has scaled since.
    fn current_note(&self, now: Timestamp) -> Option<&Note> {
        self.note.as_ref().filter(|note| {
            note.uid == self.uid
                && self.count == Some(note.live)
                && matches!(self.generation.checked_sub(note.generation), Some(0 | 1))
                && note.time.duration_since(now) <= CLOCK_SKEW
        })
    }

    /// Whether a write that changes nothing else, and would leave this note, keeps the stored one.
    pub fn keeps_note_over(&self, new: &Note) -> bool {
        let subject = |note: &Note| (note.asked, note.live, note.awaits_autoscaler);
        self.current_note(new.time).is_some_and(|old| {
            subject(old) == subject(new) && new.time.duration_since(old.time) < KEEP_NOTE_FOR
        })
    }
}

/// `departure` is the latest, and is absent if this replica was not there to see it.
pub fn hand_back(
    workload: &StoredObject,
    autoscalers: &AutoscalerSet,
    departure: Option<Departure>,
    now: Timestamp,
) -> HandBack {
    // A ScaledObject counts even before KEDA has made its HPA.
    let is_on_its_own = autoscalers.all().is_empty() && !workload.is_being_deleted;
    let note = workload.current_note(now).filter(|note| note.asked >= 0 && note.asked != note.live);
    let Some(note) = note.filter(|_| is_on_its_own) else {
        return HandBack::Never;
    };
    let is_owed = if note.awaits_autoscaler {
        let age = now.duration_since(note.time);
        if age < AUTOSCALER_WAIT {
            return HandBack::NotBefore(note.time + AUTOSCALER_WAIT);
        }
        let one_has_come = departure.is_some_and(|departure| departure.time >= note.time);
        !one_has_come && age <= AUTOSCALER_WAIT + RAISE_WITHIN
    } else if let Some(departure) = departure {
        is_owed_after(note, workload.release, departure)
    } else {
        is_owed_after(note, None, Departure { time: now, release: None })
    };
    if is_owed { HandBack::Now(note.asked) } else { HandBack::Never }
}

/// Whether this departure, if it is the last autoscaler's, calls for the noted count.
pub fn is_owed_after(note: &Note, release: Option<Release>, departure: Departure) -> bool {
    // The replica that wrote the note may have heard of the departure late.
    let apart = departure.time.duration_since(note.time).abs();
    if note.asked > note.live {
        return apart <= RAISE_WITHIN;
    }
    apart <= LOWER_WITHIN && release.is_some() && release == departure.release
}

/// The count to write into the workload's owner. Zero is how people switch an operator off.
pub fn tell_owner(
    workload: &StoredObject,
    owner: &StoredObject,
    autoscalers: &AutoscalerSet,
    now: Timestamp,
) -> Option<i32> {
    let live = workload.count.filter(|&live| live > 0)?;
    let is_its_controller = workload.controller.as_ref().is_some_and(|(_, uid)| *uid == owner.uid);
    // The rules let the operator add this capacity.
    let is_a_rescue =
        autoscalers.is_blind() && owner.count > Some(live) && live < autoscalers.range().max;
    let is_owed = is_its_controller
        && !autoscalers.is_empty()
        && autoscalers.freeze(now).is_none()
        && !(workload.is_being_deleted || owner.is_being_deleted || is_a_rescue)
        && !owner.count.is_some_and(|count| count == 0 || count == live);
    is_owed.then_some(live)
}

/// The count to bring a frozen workload to.
pub fn freeze(workload: &StoredObject, autoscalers: &AutoscalerSet, now: Timestamp) -> Option<i32> {
    let frozen = autoscalers.freeze(now)?.fit(workload.count.unwrap_or(0));
    (!workload.is_being_deleted && workload.count != Some(frozen)).then_some(frozen)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::HandBack::{Never, NotBefore, Now};
    use super::*;
    use crate::model::annotations::FROZEN_REPLICAS;
    use crate::model::{Autoscaler, AutoscalerKind, Overrides};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn release(name: &str) -> Option<Release> {
        Release::new(Some("shop"), Some(name))
    }

    fn note(asked: i32) -> Note {
        Note {
            asked,
            live: 5,
            time: at(0),
            uid: "a".into(),
            generation: 7,
            awaits_autoscaler: false,
        }
    }

    fn held(asked: i32) -> StoredObject {
        StoredObject {
            uid: "a".into(),
            generation: 8,
            count: Some(5),
            note: Some(note(asked)),
            release: release("web"),
            ..StoredObject::default()
        }
    }

    fn set(autoscaler: Autoscaler) -> AutoscalerSet {
        [Arc::new(autoscaler)].into_iter().collect()
    }

    fn frozen_at(count: &str) -> AutoscalerSet {
        let overrides = Overrides::read([(FROZEN_REPLICAS, count)]).0;
        set(Autoscaler { overrides, ..Autoscaler::default() })
    }

    fn after(workload: &StoredObject, gone: Option<(i64, &str)>, now: i64) -> HandBack {
        let departure =
            gone.map(|(time, name)| Departure { time: at(time), release: release(name) });
        hand_back(workload, &AutoscalerSet::default(), departure, at(now))
    }

    #[test]
    fn a_note_counts_only_on_the_very_object_and_state_that_it_was_written_on() {
        assert_eq!(after(&held(9), Some((1, "web")), 4), Now(9));
        assert_eq!(after(&StoredObject { generation: 7, ..held(9) }, Some((1, "web")), 4), Now(9));
        for (what, workload) in [
            ("no note", StoredObject { note: None, ..held(9) }),
            ("restored from a backup", StoredObject { uid: "b".into(), ..held(9) }),
            ("scaled since", StoredObject { count: Some(4), ..held(9) }),
            ("changed since", StoredObject { generation: 9, ..held(9) }),
            ("of a later generation", StoredObject { generation: 6, ..held(9) }),
            ("being deleted", StoredObject { is_being_deleted: true, ..held(9) }),
            (
                "from the future",
                StoredObject { note: Some(Note { time: at(9), ..note(9) }), ..held(9) },
            ),
            ("negative", held(-1)),
        ] {
            assert_eq!(after(&workload, Some((1, "web")), 4), Never, "{what}");
        }
    }

    #[test]
    fn any_autoscaler_that_is_left_stops_a_hand_back() {
        for kind in [AutoscalerKind::Hpa, AutoscalerKind::ScaledObject] {
            let left = set(Autoscaler { kind, ..Autoscaler::default() });
            assert_eq!(hand_back(&held(9), &left, None, at(4)), Never);
        }
    }

    #[test]
    fn raising_needs_a_minute_and_lowering_ten_seconds_and_the_same_release() {
        for (asked, gone, now, expected) in [
            (9, Some((60, "other")), 63, Now(9)),
            (9, Some((61, "web")), 64, Never),
            (9, None, 60, Now(9)),
            (9, None, 61, Never),
            (2, Some((10, "web")), 13, Now(2)),
            (2, Some((11, "web")), 14, Never),
            (2, Some((-30, "web")), 4, Never),
            (2, Some((1, "other")), 4, Never),
            (2, None, 4, Never),
        ] {
            assert_eq!(after(&held(asked), gone, now), expected, "{asked} {gone:?} {now}");
        }
        let unreleased = Departure { time: at(1), release: None };
        assert!(!is_owed_after(&note(2), None, unreleased));
    }

    #[test]
    fn a_fall_to_one_waits_for_an_autoscaler_that_never_comes() {
        let waiting =
            StoredObject { note: Some(Note { awaits_autoscaler: true, ..note(1) }), ..held(1) };
        for (gone, now, expected) in [
            (None, 14, NotBefore(at(15))),
            (None, 15, Now(1)),
            (Some((-60, "web")), 15, Now(1)),
            (Some((5, "web")), 15, Never),
            (None, 76, Never),
        ] {
            assert_eq!(after(&waiting, gone, now), expected, "{gone:?} {now}");
        }
    }

    #[test]
    fn a_repeat_keeps_a_current_note_for_half_a_minute() {
        let keeps = |old: &StoredObject, asked, time| {
            old.keeps_note_over(&Note { time: at(time), ..note(asked) })
        };
        assert!(keeps(&held(9), 9, 29));
        assert!(!keeps(&held(9), 9, 30) && !keeps(&held(9), 8, 1));
        assert!(!keeps(&StoredObject { generation: 9, ..held(9) }, 9, 1));
    }

    #[test]
    fn an_owner_is_told_the_live_count_but_never_zero_over_zero_or_in_a_freeze() {
        let controller = Some((ObjectRef::default(), "owner".into()));
        let workload =
            |count| StoredObject { count: Some(count), controller: controller.clone(), ..held(1) };
        let owner = |count| StoredObject { uid: "owner".into(), count, ..StoredObject::default() };
        let hpa = Autoscaler { max: 10, ..Autoscaler::default() };
        let (blind, hpa) = (set(Autoscaler { blind: true, ..hpa.clone() }), set(hpa));
        for (live, field, autoscalers, expected) in [
            (3, Some(1), &hpa, Some(3)),
            (3, Some(7), &hpa, Some(3)),
            (3, None, &hpa, Some(3)),
            (3, Some(3), &hpa, None),
            (0, Some(1), &hpa, None),
            (3, Some(0), &hpa, None),
            (3, Some(1), &frozen_at("3"), None),
            (3, Some(1), &AutoscalerSet::default(), None),
            (3, Some(7), &blind, None),
            (10, Some(12), &blind, Some(10)),
        ] {
            let told = tell_owner(&workload(live), &owner(field), autoscalers, at(0));
            assert_eq!(told, expected, "{live} {field:?}");
        }
        for other in [
            StoredObject { uid: "namesake".into(), ..owner(Some(1)) },
            StoredObject { is_being_deleted: true, ..owner(Some(1)) },
        ] {
            assert_eq!(tell_owner(&workload(3), &other, &hpa, at(0)), None);
        }
    }

    #[test]
    fn a_freeze_is_owed_only_while_the_count_is_another() {
        assert_eq!(freeze(&held(1), &frozen_at("0"), at(0)), Some(0));
        assert_eq!(freeze(&held(1), &frozen_at("5"), at(0)), None);
        assert_eq!(freeze(&held(1), &set(Autoscaler::default()), at(0)), None);
    }
}
