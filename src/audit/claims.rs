//! The changes to settings that wait for the watch to show them.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::admission::Claim;
use crate::model::Record;

/// For a later webhook that takes its default ten seconds, and for a dead watch to be noticed.
const SHOWN_WITHIN: SignedDuration = SignedDuration::from_secs(20);
/// A watch that has failed shows what it missed once it is back.
const WAIT_FOR_WATCH: SignedDuration = SignedDuration::from_mins(10);
/// Of about a kilobyte each. A stored write leaves at once, so only denials and outages fill it.
const MAX_CLAIMS: usize = 2_000;

/// Oldest first.
#[derive(Default)]
pub struct Claims(Mutex<VecDeque<Waiting>>);

struct Waiting {
    claim: Claim,
    /// Its user has since made this change. The API server reviews a write again if the object
    /// changes meanwhile, so it is not worth a record of its own.
    was_repeated: bool,
}

impl Waiting {
    fn give_up(self) -> Option<Record> {
        (!self.was_repeated).then(|| self.claim.record.unconfirmed())
    }
}

impl Claims {
    /// Returns the record of the one that has to make room.
    pub fn add(&self, claim: Claim) -> Option<Record> {
        let mut waiting = self.0.lock();
        waiting.push_back(Waiting { claim, was_repeated: false });
        if waiting.len() > MAX_CLAIMS { waiting.pop_front()?.give_up() } else { None }
    }

    /// The records of the changes that the watch has just shown. Of several claims to one change
    /// the last made it, since that review still saw the old value.
    pub fn confirm(&self, is_shown: impl Fn(&Claim) -> bool) -> Vec<Record> {
        let (mut waiting, mut made) = (self.0.lock(), Vec::<Claim>::new());
        for place in (0..waiting.len()).rev() {
            let Waiting { claim, was_repeated } = &mut waiting[place];
            if let Some(later) = made.iter().find(|later| later.effect == claim.effect) {
                *was_repeated |= later.record.user == claim.record.user;
            } else if is_shown(claim) {
                made.extend(waiting.remove(place).map(|one| one.claim));
            }
        }
        made.into_iter().rev().map(|claim| claim.record).collect()
    }

    /// The records of those that the watch would have shown by now.
    pub fn expire(&self, now: Timestamp, is_watched: impl Fn(&str) -> bool) -> Vec<Record> {
        let mut waiting = self.0.lock();
        let is_over = |Waiting { claim: Claim { record, .. }, .. }: &Waiting| {
            let age = now.duration_since(record.time);
            age >= WAIT_FOR_WATCH || (age >= SHOWN_WITHIN && is_watched(&record.namespace))
        };
        let (over, rest): (VecDeque<_>, _) = waiting.drain(..).partition(is_over);
        *waiting = rest;
        over.into_iter().filter_map(Waiting::give_up).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::{Effect, NewValue};
    use crate::model::annotations::Freeze;
    use crate::model::ledger::{NamespaceSettings, Setting};
    use crate::model::{Action, Autoscaler, Mode};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn hpa(name: &str, frozen: Option<i32>) -> Autoscaler {
        let mut hpa = Autoscaler { name: name.into(), ..Autoscaler::default() };
        hpa.overrides.freeze =
            frozen.map(|replicas| Freeze { replicas, ..Freeze::default() }.into());
        hpa
    }

    fn freeze(user: &str, count: Option<i32>) -> Claim {
        let web = hpa("web", count);
        let value = NewValue::Freeze(web.overrides.freeze.as_deref().cloned());
        let record = Record { action: Action::Frozen, ..Record::sample(user, 1, 0) };
        Claim { record, effect: Effect::on(&web, value), mark: None }
    }

    fn told(records: &[Record]) -> Vec<String> {
        records.iter().map(|one| format!("{} {}", one.user, one.action.as_str())).collect()
    }

    #[test]
    fn only_the_change_that_was_asked_for_confirms_it() {
        let (free, frozen) = (hpa("web", None), hpa("web", Some(4)));
        let mut aimed_away = frozen.clone();
        aimed_away.target.name = "api".into();
        let kedas = Autoscaler { keda: true, ..frozen.clone() };
        for (asked, old, new, is_shown) in [
            (Some(4), Some(&free), Some(&frozen), true),
            (Some(4), None, Some(&frozen), true),
            (Some(4), Some(&kedas), Some(&frozen), true),
            (Some(4), Some(&frozen), Some(&frozen), false),
            (Some(5), Some(&free), Some(&frozen), false),
            (Some(4), None, Some(&hpa("api", Some(4))), false),
            (Some(4), Some(&free), Some(&aimed_away), false),
            (None, Some(&frozen), Some(&free), true),
            (None, Some(&frozen), None, true),
            (None, Some(&frozen), Some(&aimed_away), true),
            (None, Some(&frozen), Some(&hpa("web", Some(5))), false),
        ] {
            let claim = freeze("eve", asked);
            assert_eq!(
                claim.is_shown_by_autoscaler(old, new),
                is_shown,
                "{asked:?} {old:?} {new:?}"
            );
        }

        let (setting, value) = (Setting::Mode, Some("off"));
        let effect = Effect::OnNamespace { name: "shop".into(), setting, value };
        let claim = Claim { effect, ..freeze("eve", None) };
        let [off, audit] = [Mode::Off, Mode::Audit]
            .map(|mode| NamespaceSettings { mode: Some(mode), is_ignored: false });
        let ignored = NamespaceSettings { is_ignored: true, ..off };
        let changes = [("shop", [audit, off]), ("other", [audit, off]), ("shop", [off, ignored])];
        let shown = changes.map(|(name, change)| claim.is_shown_by_namespace(name, change));
        assert_eq!(shown, [true, false, false]);
    }

    #[test]
    fn a_denied_user_gets_no_credit_for_the_next_and_a_second_review_no_record() {
        let claims = Claims::default();
        for user in ["eve", "admin", "admin"] {
            claims.add(freeze(user, Some(4)));
        }
        let frozen = hpa("web", Some(4));
        let made = claims.confirm(|claim| claim.is_shown_by_autoscaler(None, Some(&frozen)));
        assert_eq!(told(&made), ["admin frozen"]);
        assert_eq!(told(&claims.expire(at(19), |_| true)), [""; 0]);
        assert_eq!(told(&claims.expire(at(20), |_| true)), ["eve unconfirmed"]);
        assert!(claims.is_empty());
    }

    #[test]
    fn a_lost_watch_is_waited_for_and_a_flood_is_recorded_early() {
        let claims = Claims::default();
        let pushed_out = (0..MAX_CLAIMS + 2).filter_map(|_| claims.add(freeze("eve", Some(4))));
        assert_eq!(told(&pushed_out.collect::<Vec<_>>()), ["eve unconfirmed"; 2]);
        assert_eq!(claims.expire(at(599), |_| false).len(), 0);
        assert_eq!(claims.expire(at(600), |_| false).len(), MAX_CLAIMS);
    }
}
