//! Background work by key, in bounded memory.
//!
//! Each namespace has a lane with a share of the turns and of the room, so that one tenant's flood
//! or failure costs the others neither time nor work.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::model::Name;

/// What waits under one key.
pub trait Work: Default {
    /// In the unit of `Room`.
    fn size(&self) -> usize;
}

#[derive(Clone, Copy)]
pub struct Room {
    /// Any namespace may fill this.
    pub open: usize,
    /// Beyond that, a namespace may hold as much as is left of this, so some is always left.
    pub reserved: usize,
}

#[derive(Clone, Copy)]
pub struct Turns {
    pub in_all: usize,
    pub in_a_namespace: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// The caller must start a task that tends this key until it removes it.
    New,
    Joined,
    Full,
}

/// The right to call the API server.
pub struct Turn<'a> {
    _own: Option<OwnedSemaphorePermit>,
    shared: Option<SemaphorePermit<'a>>,
}

impl Turn<'_> {
    /// Lets other namespaces go on, while this one still waits.
    pub fn make_way(&mut self) {
        self.shared = None;
    }
}

pub struct Queue<K, W> {
    state: Mutex<State<K, W>>,
    /// It serves in order of arrival and each lane has few in line, so the lanes take turns.
    turns: Semaphore,
    turns_in_a_namespace: usize,
}

struct State<K, W> {
    /// A lane is present exactly as long as it has a key.
    lanes: HashMap<Name, Lane<K, W>>,
    size: usize,
}

struct Lane<K, W> {
    work: HashMap<K, W>,
    size: usize,
    turns: Arc<Semaphore>,
}

impl<K: Clone + Eq + Hash, W: Work> State<K, W> {
    fn change<R>(&mut self, namespace: &str, key: &K, edit: impl FnOnce(&mut W) -> R) -> Option<R> {
        let lane = self.lanes.get_mut(namespace)?;
        let work = lane.work.get_mut(key)?;
        let before = work.size();
        let result = edit(work);
        for size in [&mut lane.size, &mut self.size] {
            *size = *size + work.size() - before;
        }
        Some(result)
    }
}

impl<K: Clone + Eq + Hash, W: Work> Queue<K, W> {
    pub fn new(turns: Turns) -> Self {
        Self {
            state: Mutex::new(State { lanes: HashMap::new(), size: 0 }),
            turns: Semaphore::new(turns.in_all),
            turns_in_a_namespace: turns.in_a_namespace,
        }
    }

    /// A full queue still takes what `folds` into the work that waits.
    pub fn put(
        &self,
        (namespace, key): (&str, &K),
        room: Room,
        folds: impl FnOnce(&W) -> bool,
        add: impl FnOnce(&mut W),
    ) -> Put {
        let state = &mut *self.state.lock();
        let lane = state.lanes.get(namespace);
        let (own, waiting) = lane.map_or((0, None), |lane| (lane.size, lane.work.get(key)));
        let has_room = state.size < room.open || state.size + own < room.open + room.reserved;
        if !has_room && !waiting.is_some_and(folds) {
            return Put::Full;
        }
        let is_new = waiting.is_none();
        if is_new {
            let lane = state.lanes.entry(namespace.into()).or_insert_with(|| Lane {
                work: HashMap::new(),
                size: 0,
                turns: Arc::new(Semaphore::new(self.turns_in_a_namespace)),
            });
            let size = lane.work.entry(key.clone()).or_default().size();
            lane.size += size;
            state.size += size;
        }
        state.change(namespace, key, add);
        if is_new { Put::New } else { Put::Joined }
    }

    pub fn change<R>(&self, place: (&str, &K), edit: impl FnOnce(&mut W) -> R) -> Option<R> {
        self.state.lock().change(place.0, place.1, edit)
    }

    /// Returns whether the key is gone.
    pub fn remove_if(
        &self,
        (namespace, key): (&str, &K),
        is_over: impl FnOnce(&W) -> bool,
    ) -> bool {
        let state = &mut *self.state.lock();
        let Some(lane) = state.lanes.get_mut(namespace) else {
            return true;
        };
        if lane.work.get(key).is_some_and(|work| !is_over(work)) {
            return false;
        }
        let size = lane.work.remove(key).map_or(0, |work| work.size());
        lane.size -= size;
        state.size -= size;
        if lane.work.is_empty() {
            state.lanes.remove(namespace);
        }
        true
    }

    pub async fn turn(&self, namespace: &str) -> Turn<'_> {
        let lane = self.state.lock().lanes.get(namespace).map(|lane| Arc::clone(&lane.turns));
        let own = match lane {
            Some(turns) => turns.acquire_owned().await.ok(),
            None => None,
        };
        Turn { _own: own, shared: self.turns.acquire().await.ok() }
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str, &W)) {
        for (namespace, lane) in &self.state.lock().lanes {
            lane.work.values().for_each(|work| visit(namespace, work));
        }
    }

    /// How many lanes there are, and the size of all their work.
    #[cfg(test)]
    pub fn extent(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.lanes.len(), state.size)
    }
}
