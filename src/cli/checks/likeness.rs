//! The workload that an autoscaler whose target is missing was most likely meant for.

use std::collections::HashMap;

use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::workload::has_known_pods;
use crate::model::{Name, WorkloadRef};

/// Among more workloads a similar name is no longer obvious, and each would be compared.
const MAX_COMPARED: usize = 300;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub reference: WorkloadRef,
    pub replicas: Option<i32>,
}

impl Candidate {
    pub fn api_version(&self) -> String {
        let version = if self.reference.kind == "Rollout" { "v1alpha1" } else { "v1" };
        [&self.reference.group, version].join("/").trim_start_matches('/').to_owned()
    }
}

/// The workloads that could have an autoscaler and have none, by namespace and name.
#[derive(Default)]
pub struct Unscaled(HashMap<Name, HashMap<Name, Vec<Candidate>>>);

impl Unscaled {
    pub fn add(&mut self, reference: WorkloadRef, replicas: Option<i32>) {
        if has_known_pods(&reference) {
            let namespace = self.0.entry(reference.namespace.clone()).or_default();
            let namesakes = namespace.entry(reference.name.clone()).or_default();
            if !namesakes.iter().any(|known| known.reference == reference) {
                namesakes.push(Candidate { reference, replicas });
            }
        }
    }

    /// The only one with the target's name, and so of another kind.
    pub fn namesake(&self, hpa: &Hpa) -> Option<&Candidate> {
        only(self.0.get(hpa.namespace())?.get(&hpa.target().name)?.iter())
    }

    /// The only one that is named as the autoscaler is, or else nearly as its target is.
    pub fn lookalike(&self, hpa: &Hpa) -> Option<&Candidate> {
        let all = self.0.get(hpa.namespace())?;
        let compared = all.iter().filter(|(name, _)| are_alike(name, &hpa.target().name));
        let similar = || (all.len() <= MAX_COMPARED).then(|| only(compared.flat_map(|one| one.1)));
        all.get(hpa.name()).and_then(|named| only(named.iter())).or_else(|| similar().flatten())
    }
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}

/// They differ by their case, by one letter, by two that are swapped, or by words at one end, such
/// as a release's name.
fn are_alike(one: &str, other: &str) -> bool {
    let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
    let pairs = short.bytes().zip(long.bytes());
    let start = pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
    let pairs = short.bytes().skip(start).rev().zip(long.bytes().rev());
    let shared = start + pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
    let is_slip = match (&short.as_bytes()[start..], &long.as_bytes()[start..]) {
        _ if long.len() - shared <= 1 => true,
        ([a, b, rest @ ..], [c, d, others @ ..]) => (a, b, rest) == (d, c, others),
        _ => false,
    };
    (is_slip && shared > 1)
        || long.strip_prefix(short).is_some_and(|rest| rest.starts_with('-'))
        || long.strip_suffix(short).is_some_and(|rest| rest.ends_with('-'))
}

#[test]
fn a_slip_or_an_added_word_is_a_likeness_and_another_name_is_not() {
    for other in ["Store", "stroe", "stor", "stores", "shop-store", "store-v2"] {
        assert!(are_alike("store", other) && are_alike(other, "store"), "{other}");
    }
    for (one, other) in [("store", "bookstore"), ("store", "stage"), ("db", "ui"), ("a", "é")] {
        assert!(!are_alike(one, other), "{one} {other}");
    }
}
