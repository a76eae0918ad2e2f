//! Works out under which release name a chart's autoscalers would find their targets.

use std::collections::HashSet;

use super::{is_autoscaler, is_workload};
use crate::model::document::Document;

/// How many autoscalers without a target are looked at. One name nearly always supplies them all.
const MAX_EXAMINED: usize = 4;

/// Goes by Helm's rule, which also keeps a name from being taken for a flag.
pub fn is_release_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    name.len() <= 53 && name.split('.').all(is_label)
}

struct Target<'a> {
    namespace: &'a str,
    kind: String,
    name: String,
}

fn missing(documents: &[Document]) -> Vec<Target<'_>> {
    let mut defined = HashSet::new();
    for one in documents.iter().filter(|one| !is_autoscaler(one)) {
        for namespace in [Some(one.namespace.as_str()), None] {
            defined.insert((namespace, one.kind().to_ascii_lowercase(), one.name.to_string()));
        }
    }
    let targets = documents.iter().filter(|one| is_autoscaler(one)).map(|one| {
        let kind = one.text("/spec/scaleTargetRef/kind").to_ascii_lowercase();
        let kind = if kind.is_empty() { "deployment".to_owned() } else { kind };
        Target { namespace: &one.namespace, kind, name: one.text("/spec/scaleTargetRef/name") }
    });
    let is_missing = |target: &Target| {
        let own = Some(target.namespace).filter(|own| !own.is_empty());
        let key = |namespace| (namespace, target.kind.clone(), target.name.clone());
        !defined.contains(&key(own)) && !defined.contains(&key(Some("")))
    };
    targets.filter(is_missing).collect()
}

pub fn missing_targets(documents: &[Document]) -> usize {
    missing(documents).len()
}

/// Names to try, each with a namespace if that must differ too. `documents` were rendered under
/// the name `used`, in the namespace that was `given` or else in `default`.
pub fn that_may_supply(
    documents: &[Document],
    used: &str,
    given: Option<&str>,
) -> Vec<(String, Option<String>)> {
    let mut tries = Vec::new();
    for target in missing(documents).iter().take(MAX_EXAMINED) {
        let is_of_kind = |one: &&Document| one.kind.eq_ignore_ascii_case(&target.kind);
        for workload in documents.iter().filter(|one| is_workload(one)).filter(is_of_kind) {
            let namespace = match [target.namespace, &workload.namespace] {
                ["default", other] | [other, "default"] if given.is_none() => Some(other),
                _ => None,
            };
            let namespace = namespace.filter(|other| !["", "default"].contains(other));
            // Either of the two may be the one that is made of the release's name.
            let (wanted, found) = (target.name.as_str(), workload.name.as_str());
            for (made, fixed) in [(found, wanted), (wanted, found)] {
                let names = made.match_indices(used).filter_map(|(start, _)| {
                    fixed.strip_prefix(&made[..start])?.strip_suffix(&made[start + used.len()..])
                });
                let names = names.chain((made == fixed).then_some(used));
                for name in names.filter(|name| is_release_name(name)) {
                    tries.push((name.to_owned(), namespace.map(String::from)));
                }
            }
        }
    }
    let mut seen = HashSet::new();
    tries.retain(|one| seen.insert(one.clone()));
    tries
}
