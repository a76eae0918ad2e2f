//! A table of what a guard pod has lately seen, bounded in time and in size.

use std::collections::HashMap;
use std::hash::Hash;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

#[derive(Debug)]
pub struct Recent<K, V> {
    lifetime: SignedDuration,
    capacity: usize,
    entries: Mutex<HashMap<K, (Timestamp, V)>>,
}

impl<K: Hash + Eq + Clone, V: Clone> Recent<K, V> {
    pub fn new(lifetime: SignedDuration, capacity: usize) -> Self {
        Self { lifetime, capacity, entries: Mutex::default() }
    }

    /// Puts in what `change` makes of the entry that is there, if one is.
    pub fn update(&self, key: K, now: Timestamp, change: impl FnOnce(Option<V>) -> V) {
        let mut entries = self.entries.lock();
        let value = change(entries.remove(&key).map(|(_, value)| value));
        entries.insert(key, (now, value));
        if entries.len() > self.capacity {
            // The older quarter at once, so that a full table is not sorted for each review.
            let mut by_age: Vec<_> =
                entries.iter().map(|(key, (at, _))| (*at, key.clone())).collect();
            by_age.sort_unstable_by_key(|(at, _)| *at);
            for (_, key) in &by_age[..self.capacity / 4] {
                entries.remove(key);
            }
        }
    }

    pub fn get(&self, key: &K, now: Timestamp) -> Option<V> {
        let entries = self.entries.lock();
        let (at, value) = entries.get(key)?;
        (now.duration_since(*at) <= self.lifetime).then(|| value.clone())
    }

    pub fn remove(&self, key: &K) {
        self.entries.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_lasts_its_lifetime_and_the_oldest_make_room() {
        let at = |milliseconds| Timestamp::from_millisecond(milliseconds).unwrap();
        let recent = Recent::new(SignedDuration::from_mins(1), 2_000);
        (0..5_000).for_each(|number| recent.update(number, at(number), |_| ()));
        assert!(recent.entries.lock().len() <= 2_000);
        let has = |number, now| recent.get(&number, at(now)).is_some();
        assert_eq!([has(0, 5_000), has(4_000, 64_000), has(4_000, 64_001)], [false, true, false]);
    }
}
