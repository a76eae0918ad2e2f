//! A table of what a guard pod has lately seen, bounded in time and in size, and fair among
//! namespaces.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::model::{Name, WorkloadRef};

pub trait Key: Hash + Eq + Clone {
    fn namespace(&self) -> &str;
}

impl Key for WorkloadRef {
    fn namespace(&self) -> &str {
        &self.namespace
    }
}

/// A namespace, and something in it.
impl<T: Hash + Eq + Clone> Key for (Name, T) {
    fn namespace(&self) -> &str {
        &self.0
    }
}

#[derive(Debug)]
pub struct Recent<K, V> {
    lifetime: SignedDuration,
    capacity: usize,
    entries: Mutex<HashMap<K, (Timestamp, V)>>,
}

impl<K: Key, V: Clone> Recent<K, V> {
    pub fn new(lifetime: SignedDuration, capacity: usize) -> Self {
        Self { lifetime, capacity, entries: Mutex::default() }
    }

    /// Puts in what `change` makes of the entry that is there, if one is.
    pub fn update(&self, key: K, now: Timestamp, change: impl FnOnce(Option<V>) -> V) {
        let mut entries = self.entries.lock();
        let is_alive = |(at, _): &(Timestamp, V)| now.duration_since(*at) <= self.lifetime;
        let value = change(entries.remove(&key).filter(is_alive).map(|(_, value)| value));
        entries.insert(key, (now, value));
        if entries.len() > self.capacity {
            entries.retain(|_, entry| is_alive(entry));
            // A quarter at once, so that a full table is not sorted for each review.
            for key in most_dispensable_last(&entries).iter().skip(self.capacity / 4 * 3) {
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

/// Every namespace's newest entry comes first, then every second newest, and so on.
fn most_dispensable_last<K: Key, V>(entries: &HashMap<K, (Timestamp, V)>) -> Vec<K> {
    let mut sorted: Vec<_> = entries.iter().collect();
    sorted.sort_unstable_by_key(|(_, (at, _))| Reverse(*at));
    let mut seen = HashMap::<&str, usize>::new();
    sorted.sort_by_cached_key(|&(key, _)| {
        *seen.entry(key.namespace()).and_modify(|times| *times += 1).or_default()
    });
    sorted.into_iter().map(|(key, _)| key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_lasts_its_lifetime_and_a_busy_namespace_pushes_out_only_its_own() {
        let at = |milliseconds| Timestamp::from_millisecond(milliseconds).unwrap();
        let recent = Recent::new(SignedDuration::from_mins(1), 2_000);
        recent.update((Name::from("quiet"), 0), at(0), |_| ());
        (0..5_000).for_each(|number| recent.update(("busy".into(), number), at(number), |_| ()));
        assert!(recent.entries.lock().len() <= 2_000);
        assert!(recent.get(&("quiet".into(), 0), at(5_000)).is_some());
        let has = |number, now| recent.get(&("busy".into(), number), at(now)).is_some();
        assert_eq!([has(0, 5_000), has(4_000, 64_000), has(4_000, 64_001)], [false, true, false]);
    }
}
