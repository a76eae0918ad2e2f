//! Autoscalers, found by the workload that they target.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;

use super::{Autoscaler, AutoscalerKind, AutoscalerSet, WorkloadRef};

/// Both tables hash the autoscalers' own fields, so no name is kept twice.
#[derive(Debug, Default)]
pub struct Catalog {
    by_name: HashTable<Arc<Autoscaler>>,
    /// Hashed without group and kind, which an HPA may spell in several ways.
    by_target: HashTable<Arc<Autoscaler>>,
    hasher: RandomState,
}

fn hash(hasher: &RandomState, namespace: &str, name: &str) -> u64 {
    hasher.hash_one((namespace, name))
}

fn is(one: &Autoscaler, kind: AutoscalerKind, namespace: &str, name: &str) -> bool {
    one.kind == kind && one.namespace == namespace && one.name == name
}

impl Catalog {
    /// Returns the one that it replaces.
    pub fn insert(&mut self, new: Arc<Autoscaler>) -> Option<Arc<Autoscaler>> {
        let replaced = self.remove(new.kind, &new.namespace, &new.name);
        let by_name = |one: &Arc<Autoscaler>| hash(&self.hasher, &one.namespace, &one.name);
        let by_target =
            |one: &Arc<Autoscaler>| hash(&self.hasher, &one.namespace, &one.target.name);
        self.by_name.insert_unique(by_name(&new), Arc::clone(&new), by_name);
        self.by_target.insert_unique(by_target(&new), new, by_target);
        replaced
    }

    pub fn remove(
        &mut self,
        kind: AutoscalerKind,
        namespace: &str,
        name: &str,
    ) -> Option<Arc<Autoscaler>> {
        let named = hash(&self.hasher, namespace, name);
        let (old, _) =
            self.by_name.find_entry(named, |one| is(one, kind, namespace, name)).ok()?.remove();
        let target = hash(&self.hasher, namespace, &old.target.name);
        self.by_target.find_entry(target, |one| is(one, kind, namespace, name)).ok()?.remove();
        Some(old)
    }

    pub fn get(
        &self,
        kind: AutoscalerKind,
        namespace: &str,
        name: &str,
    ) -> Option<&Arc<Autoscaler>> {
        self.by_name.find(hash(&self.hasher, namespace, name), |one| is(one, kind, namespace, name))
    }

    pub fn targeting(&self, workload: &WorkloadRef) -> impl Iterator<Item = &Arc<Autoscaler>> {
        let candidates =
            self.by_target.iter_hash(hash(&self.hasher, &workload.namespace, &workload.name));
        candidates.filter(|one| one.targets(workload))
    }

    pub fn on(&self, workload: &WorkloadRef) -> AutoscalerSet {
        self.targeting(workload).cloned().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Autoscaler>> {
        self.by_name.iter()
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }
}

impl FromIterator<Arc<Autoscaler>> for Catalog {
    fn from_iter<I: IntoIterator<Item = Arc<Autoscaler>>>(autoscalers: I) -> Self {
        let mut catalog = Self::default();
        for autoscaler in autoscalers {
            catalog.insert(autoscaler);
        }
        catalog
    }
}

#[cfg(test)]
mod tests {
    use super::super::ObjectRef;
    use super::*;

    fn hpa(name: &str, target: &str, created: i64) -> Arc<Autoscaler> {
        Arc::new(Autoscaler {
            namespace: "shop".into(),
            name: name.into(),
            target: ObjectRef {
                api_version: "apps/v1".into(),
                kind: "Deployment".into(),
                name: target.into(),
            },
            created: jiff::Timestamp::from_second(created).unwrap(),
            ..Autoscaler::default()
        })
    }

    fn names(catalog: &Catalog, kind: &str, name: &str) -> Vec<String> {
        catalog.on(&WorkloadRef::new("shop", "apps", kind, name)).names()
    }

    #[test]
    fn hpas_are_found_oldest_first_and_follow_a_changed_target() {
        let mut catalog = Catalog::from_iter([hpa("new", "web", 2), hpa("old", "web", 1)]);
        assert_eq!(names(&catalog, "Deployment", "web"), ["old", "new"]);
        assert!(names(&catalog, "StatefulSet", "web").is_empty());

        catalog.insert(hpa("old", "api", 1));
        catalog.remove(AutoscalerKind::Hpa, "shop", "new");
        assert_eq!(names(&catalog, "Deployment", "api"), ["old"]);
        assert_eq!((catalog.len(), catalog.by_target.len()), (1, 1));
    }
}
