//! The pods that each workload's selector takes in. The controller goes by labels alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Severity::{Error, Warning};
use super::fixes::{NAMED, listed};
use super::{Code, Finding, Inventory, ScaledWorkload};
use crate::cli::objects::hpa::{Metric, MetricSource, MetricTarget};
use crate::cli::objects::pods::{Pod, PodOwner};
use crate::model::WorkloadRef;
use crate::text;

const RELABEL: &str = "# give each workload a selector with a label that only its own pods carry";

/// What one selector matches, worked out once however many workloads share it.
#[derive(Default)]
struct SelectedPods<'a> {
    pods: Vec<&'a Pod>,
    /// The number of each pod in the inventory.
    numbers: Vec<usize>,
    by_owner: BTreeMap<PodOwner<'a>, Vec<&'a Pod>>,
    /// The owners that have no autoscaler. With one, the selectors overlap instead.
    unscaled: Vec<PodOwner<'a>>,
    /// Places in the inventory of the workloads with this selector.
    users: Vec<usize>,
}

pub struct SelectorIndex<'a> {
    autoscaled: &'a [ScaledWorkload],
    all: Vec<SelectedPods<'a>>,
    /// For each workload, its place in `all`.
    places: Vec<Option<usize>>,
}

impl<'a> SelectorIndex<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let autoscaled = &inventory.autoscaled[..];
        let scaled: HashSet<_> = (autoscaled.iter().filter_map(ScaledWorkload::workload))
            .map(|workload| (workload.reference.namespace.as_str(), workload.as_owner()))
            .collect();
        let (mut all, mut known) = (Vec::<SelectedPods>::new(), HashMap::new());
        let mut place_of = |user, one: &'a ScaledWorkload| {
            let (namespace, selector) =
                (one.first().namespace(), one.workload()?.selector.as_ref()?);
            let key = (namespace, serde_json::to_string(selector).ok()?);
            let place = *known.entry(key).or_insert_with(|| {
                let (numbers, pods): (_, Vec<_>) =
                    inventory.pods.select(namespace, selector).into_iter().unzip();
                let mut by_owner: BTreeMap<_, Vec<_>> = BTreeMap::new();
                for &pod in &pods {
                    by_owner.entry(pod.owner()).or_default().push(pod);
                }
                let owners = by_owner.keys().copied();
                let unscaled =
                    owners.filter(|&owner| !scaled.contains(&(namespace, owner))).collect();
                all.push(SelectedPods { pods, numbers, by_owner, unscaled, users: Vec::new() });
                all.len() - 1
            });
            all[place].users.push(user);
            Some(place)
        };
        let places = autoscaled.iter().enumerate().map(|(user, one)| place_of(user, one)).collect();
        Self { autoscaled, all, places }
    }

    /// All that it selects, if it is not known which of them are its own.
    pub fn own_pods(&self, user: usize) -> &[&'a Pod] {
        let (Some(place), Some(workload)) = (self.places[user], self.autoscaled[user].workload())
        else {
            return &[];
        };
        let selection = &self.all[place];
        match selection.by_owner.get(&workload.as_owner()) {
            Some(own) if workload.has_known_pods() => own,
            _ if workload.has_known_pods()
                && !selection.unscaled.iter().all(|&owner| workload.takes_over(owner)) =>
            {
                &[]
            }
            _ => &selection.pods,
        }
    }

    pub fn foreign_pods(&self, user: usize) -> Option<Finding> {
        let (autoscaled, selection) = (&self.autoscaled[user], &self.all[self.places[user]?]);
        let workload = autoscaled.workload().filter(|workload| workload.has_known_pods())?;
        let hpa =
            autoscaled.scaling().find(|hpa| hpa.spec.metrics.iter().any(Metric::counts_pods))?;
        let owners = || selection.unscaled.iter().filter(|&&owner| !workload.takes_over(owner));
        let named: Vec<_> = owners().take(NAMED + 1).collect();
        let total = if named.len() > NAMED { selection.unscaled.len() } else { named.len() };
        let whose = listed(named.iter().map(ToString::to_string), total);
        let foreign: Vec<_> = named.iter().flat_map(|owner| &selection.by_owner[owner]).collect();
        if foreign.is_empty() {
            return None;
        }

        let lacking = hpa.spec.metrics.iter().find(|metric| {
            let (MetricSource::Resource { container }, MetricTarget::Utilization(_)) =
                (&metric.source, metric.target)
            else {
                return false;
            };
            foreign.iter().any(|pod| pod.spec.request(&metric.name, container.as_deref()).is_err())
        });
        let (severity, effect) = match lacking {
            Some(metric) => {
                (Error, format!("they have no {} request, so the HPA shows <unknown>", metric.name))
            }
            None => (Warning, "the controller counts them as if they were its own".to_owned()),
        };
        let pods = if hpa.origin.is_some() || total > NAMED {
            format!("the pods of {whose}")
        } else {
            let pods = text::counted(foreign.len(), "pod", "pods");
            format!("{pods} of {whose}, such as {}", foreign[0].metadata.name)
        };
        let message = format!("the selector of {} matches {pods}, and {effect}", workload.title());
        let is_named =
            |lender: &&WorkloadRef| named == [&PodOwner { kind: &lender.kind, name: &lender.name }];
        let fix = match workload.template_from.as_ref().filter(is_named) {
            Some(lender) => format!(
                "# once the Rollout's own pods are ready: {} --replicas=0",
                lender.kubectl("scale")
            ),
            None => RELABEL.to_owned(),
        };
        let finding = Finding::on(hpa, Code::ForeignPods, severity, message, fix);
        Some(finding.at(workload.origin.as_ref(), "/spec/selector"))
    }

    /// One finding for each cluster of selectors that are joined by the pods they share.
    pub fn overlaps(&self) -> Vec<Finding> {
        let mut leaders: Vec<_> = (0..self.all.len()).collect();
        let leader = |leaders: &mut [usize], mut place: usize| {
            while leaders[place] != place {
                leaders[place] = leaders[leaders[place]];
                place = leaders[place];
            }
            place
        };
        let (mut first_to_select, mut shared_pods) = (HashMap::new(), HashMap::new());
        for (place, selection) in self.all.iter().enumerate() {
            for (number, &pod) in selection.numbers.iter().zip(&selection.pods) {
                let first = *first_to_select.entry(number).or_insert(place);
                if first != place || selection.users.len() > 1 {
                    shared_pods.entry(place).or_insert(pod);
                    let (from, to) = (leader(&mut leaders, place), leader(&mut leaders, first));
                    leaders[from] = to;
                }
            }
        }
        let mut groups: BTreeMap<_, (Vec<_>, Option<&Pod>)> = BTreeMap::new();
        for (place, selection) in self.all.iter().enumerate() {
            let (users, pod) = groups.entry(leader(&mut leaders, place)).or_default();
            users.extend(selection.users.iter().map(|&user| &self.autoscaled[user]));
            *pod = pod.or(shared_pods.get(&place).copied());
        }
        groups.into_values().filter_map(|(users, pod)| overlap(users, pod?)).collect()
    }
}

fn overlap(mut users: Vec<&ScaledWorkload>, pod: &Pod) -> Option<Finding> {
    // Two definitions of one workload are never deployed together.
    let mut seen = HashSet::new();
    users.retain(|one| seen.insert(one.first().autoscaler.workload()));
    let [first, _, ..] = users[..] else {
        return None;
    };
    let described = users.iter().map(|one| {
        let (hpa, target) = (one.first(), one.first().target());
        format!("{} ({} {})", hpa.title(), target.kind, target.name)
    });
    let message = format!(
        "{} select the same pods, such as {}, so the controller stops scaling on metrics",
        listed(described, users.len()),
        pod.metadata.name
    );
    let finding = Finding::on(first.first(), Code::OverlappingPods, Error, message, RELABEL);
    let others = users[1..].iter().map(|one| one.first().object()).collect();
    Some(Finding { others, ..finding.at(first.workload()?.origin.as_ref(), "/spec/selector") })
}
