//! Reads one unit's autoscalers and workloads, and pairs them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::custom_kinds::CustomKinds;
use super::definitions::{Definition, Definitions, filled};
use super::descriptions::Tool;
use super::variables::{self, is_variable};
use super::{DeployUnit, UnitKind, UnreadInputs, autoscaler, is_autoscaler, is_workload};
use crate::cli::checks::Severity::Warning;
use crate::cli::checks::{Code, Finding, Inventory, MAX_FINDINGS, ScaledWorkload, TargetLookup};
use crate::cli::commands::doctor::report::{Report, Tally};
use crate::cli::objects::hpa::Hpa;
use crate::cli::objects::workload::Workload;
use crate::model::document::{Document, Origin, typed};
use crate::model::{Name, ObjectRef, WorkloadRef};

/// For each Rollout with a `workloadRef`, where the workload that lends it its pod template is.
#[derive(Default)]
pub struct Lenders(HashMap<Origin, Origin>);

impl Lenders {
    pub fn lead_to_template(&self, source: &mut Origin) {
        let Some(start) = source.pointer.find("/spec/template/") else { return };
        let (object, within) = source.pointer.split_at(start);
        if let Some(lender) = self.0.get(&Origin { pointer: object.to_owned(), ..source.clone() }) {
            *source = lender.at(within);
        }
    }
}

pub struct UnitReader<'a> {
    pub place: usize,
    pub unit: &'a DeployUnit,
    pub definitions: &'a Definitions<'a>,
    pub kinds: &'a CustomKinds,
    pub unread: &'a UnreadInputs,
    pub namespace: Option<&'a str>,
}

/// Deployments were once in `extensions`; such a manifest still says what it says of its pods.
fn group_of(document: &Document) -> &str {
    if document.group() == "extensions" { "apps" } else { document.group() }
}

fn unknown_kind(workload: &Document, hpa: &Hpa) -> anyhow::Error {
    let (Document { kind, api_version, .. }, target) = (workload, hpa.target());
    anyhow!(
        "{workload}: Kubernetes has no kind {kind} in apiVersion \"{api_version}\"; \
         {} aims at a {} of this name",
        hpa.title(),
        target.kind
    )
}

fn reset(hpa: &Hpa, workload: &Workload, setting: &str, tool: Option<Tool>) -> Finding {
    let unless =
        if tool == Some(Tool::FluxHelm) { ", unless Helm applies server-side" } else { "" };
    let message = format!(
        "{setting} has {} replaced and not patched{unless}. That asks to undo what {} chose, even \
         with no count in the manifest",
        workload.title(),
        hpa.title()
    );
    let fix = format!("# remove {setting}");
    Finding::on(hpa, Code::ReplaceResetsCount, Warning, message, fix)
        .at(workload.origin.as_ref(), "")
}

impl<'a> UnitReader<'a> {
    /// Each autoscaler, with the definitions of its target or, if there is none, why.
    fn autoscalers(&self, report: &mut Report) -> Vec<(Hpa, TargetLookup, Vec<Definition<'a>>)> {
        let (mut read, mut names) = (Vec::new(), Vec::new());
        let may_be_patch = self.unit.kind == UnitKind::PlainFiles;
        for document in self.unit.documents.iter().filter(|one| is_autoscaler(one)) {
            let hpa = autoscaler::read(document, may_be_patch, report)
                .with_context(|| document.to_string());
            let Some(hpa) = hpa.map_err(|error| report.errors.push(error)).ok().flatten() else {
                continue;
            };
            names.push((document, hpa.clone()));
            let from = Definition { unit: self.place, document };
            let (mut lookup, targets) = self.look_up(from, &hpa);
            if targets.is_empty()
                && let Some(misspelt) = self.definitions.misspelt(from, hpa.target())
            {
                report.errors.push(unknown_kind(misspelt, &hpa));
                lookup = TargetLookup::Unknown;
            }
            // A misspelt reference must not hide what is wrong with the workload that it means.
            if let TargetLookup::Unresolvable(Some((api_version, kind))) = &lookup {
                let mut meant = hpa.clone();
                let target = &mut Arc::make_mut(&mut meant.autoscaler).target;
                (target.api_version, target.kind) = (api_version.into(), kind.into());
                let (lookup, targets) = self.look_up(from, &meant);
                read.extend((!targets.is_empty()).then_some((meant, lookup, targets)));
            }
            read.push((hpa, lookup, targets));
        }
        let others = self.unit.documents.iter().filter(|one| !is_autoscaler(one));
        report.findings.extend(others.filter_map(autoscaler::mistyped).take(MAX_FINDINGS));
        report.findings.extend(autoscaler::clashing_names(&names));
        read
    }

    pub fn inventory(&self, report: &mut Report) -> (Inventory, Lenders) {
        let (mut inventory, mut lenders) = (Inventory::default(), Lenders::default());
        let read = self.autoscalers(report);
        if read.is_empty() {
            return (inventory, lenders);
        }
        let written_in = |one: &Definition| filled(&one.document.namespace, one.document);

        // Objects that name no namespace go to the only one that the others name.
        let named = read.iter().flat_map(|(hpa, _, targets)| {
            let of_targets = targets.iter().map(written_in);
            of_targets.chain([hpa.autoscaler.namespace.clone()])
        });
        let named: BTreeSet<_> = named.filter(|name| !name.is_empty()).collect();
        let only = named.first().filter(|_| named.len() == 1).map(Name::as_str);
        let home = self.namespace.or(only).unwrap_or("default");
        let namespace_of = |own: &str, other: &str| -> Name {
            [own, other].into_iter().find(|name| !name.is_empty()).unwrap_or(home).into()
        };

        let (mut paired, mut unpaired) = (Vec::new(), BTreeMap::<_, (_, Vec<_>)>::new());
        let mut places = HashMap::new();
        for (mut hpa, lookup, targets) in read {
            let of_target = targets.first().map(written_in);
            let namespace = namespace_of(hpa.namespace(), &of_target.unwrap_or_default());
            Arc::make_mut(&mut hpa.autoscaler).namespace.clone_from(&namespace);
            let hpa = Arc::new(hpa);
            if targets.is_empty() {
                let (_, hpas) =
                    unpaired.entry(hpa.autoscaler.workload()).or_insert((lookup, vec![]));
                hpas.push(Arc::clone(&hpa));
            }
            for target in targets {
                let place = *places
                    .entry((&target.document.origin, namespace.clone()))
                    .or_insert_with(|| {
                        paired.push((target, namespace.clone(), Vec::new()));
                        paired.len() - 1
                    });
                paired[place].2.push(Arc::clone(&hpa));
            }
        }

        let targeted: HashSet<_> = places.into_keys().map(|key| key.0).collect();
        for (target, namespace, hpas) in paired {
            let read = self.read_workload(target, &namespace, &mut lenders, &mut report.tally);
            let lookup = match read {
                Ok((workload, replacing)) => {
                    let tool = self.definitions.unit(target.unit).applying.tool;
                    report
                        .findings
                        .extend(replacing.map(|by| reset(&hpas[0], &workload, &by, tool)));
                    workload.template.iter().for_each(|pod| inventory.pods.add(Arc::clone(pod)));
                    TargetLookup::Found(workload.into())
                }
                Err(error) => {
                    report.errors.push(error.context(target.document.to_string()));
                    TargetLookup::Unknown
                }
            };
            inventory.autoscaled.push(ScaledWorkload::new(lookup, hpas));
        }
        let unpaired = unpaired.into_values();
        inventory
            .autoscaled
            .extend(unpaired.map(|(lookup, hpas)| ScaledWorkload::new(lookup, hpas)));

        let others = self.unit.documents.iter().filter(|one| !targeted.contains(&one.origin));
        for document in others.filter(|one| is_workload(one)) {
            let namespace = namespace_of(&filled(&document.namespace, document), "");
            // It is no target, so all that could be missed is a label.
            let other = Definition { unit: self.place, document };
            let other =
                self.read_workload(other, &namespace, &mut lenders, &mut Tally::default()).ok();
            if let Some((Workload { reference, replicas, .. }, _)) = &other {
                inventory.unscaled.add(reference.clone(), *replicas);
            }
            if let Some(pod) =
                other.filter(|(one, _)| one.replicas != Some(0)).and_then(|(one, _)| one.template)
            {
                inventory.pods.add(pod);
            }
        }
        (inventory, lenders)
    }

    fn look_up(&self, from: Definition<'a>, hpa: &Hpa) -> (TargetLookup, Vec<Definition<'a>>) {
        let target = hpa.target();
        if is_variable(&target.kind) || is_variable(&target.api_version) {
            return (TargetLookup::Elsewhere("a variable".to_owned()), Vec::new());
        }
        if let Some(misspelt) = TargetLookup::misspelt(target) {
            return (misspelt, Vec::new());
        }
        let near = self.definitions.nearest(from, target);
        let is_meant =
            |one: &Definition| target.resolves_to(group_of(one.document), &one.document.kind);
        let mut found: Vec<_> = near.iter().copied().filter(is_meant).collect();
        if found.iter().any(|one| self.kinds.scale_paths(one.document).is_none()) {
            return (TargetLookup::Unresolvable(None), Vec::new());
        }
        // What has no selector is a patch to one that has.
        let is_whole = |one: &Definition| one.document.json.contains("\"selector\":");
        if found.len() > 1 && found.iter().any(is_whole) {
            found.retain(is_whole);
        }
        let lookup = match near.first().map(|one| one.document) {
            _ if !found.is_empty() => TargetLookup::Unknown,
            Some(near) => TargetLookup::Unresolvable(Some((
                near.api_version.to_string(),
                near.kind.to_string(),
            ))),
            None => {
                self.elsewhere(from, hpa).map_or(TargetLookup::Missing, TargetLookup::Elsewhere)
            }
        };
        (lookup, found)
    }

    fn elsewhere(&self, from: Definition, hpa: &Hpa) -> Option<String> {
        let unit = self.definitions.elsewhere(from, hpa.target()).map(String::from);
        let variable = || is_variable(&hpa.target().name).then(|| "a variable".to_owned());
        let unread = || self.unread.get(hpa.target().name.as_str()).cloned();
        // What this unit deploys is likelier than a namesake in another.
        self.definitions.release_in(self.place).or(unit).or_else(variable).or_else(unread)
    }

    /// Also returns the setting that has each deploy replace it, and so reset its count.
    fn read_workload(
        &self,
        definition: Definition<'a>,
        namespace: &str,
        lenders: &mut Lenders,
        tally: &mut Tally,
    ) -> Result<(Workload, Option<String>)> {
        let document = definition.document;
        let mut object = document.object()?;
        if let Some(lender) = self.borrow_template(definition, &mut object) {
            lenders.0.insert(document.origin.clone(), lender.origin.clone());
        }
        let paths = self.kinds.scale_paths(document).unwrap_or_default();
        let (parameters, pointer) =
            (document.parameters.as_deref(), paths.replicas.replace('.', "/"));
        let count = variables::resolve_count(object.pointer_mut(&pointer), parameters);
        let unknown = variables::resolve(&mut object, parameters);
        tally.variables += unknown.len() + usize::from(count.is_some());
        let name = filled(&document.name, document);
        let reference = WorkloadRef::new(namespace, group_of(document), &document.kind, &name);
        let mut workload = Workload::read(reference, &object, &paths)?;
        // Helm makes these only for `helm test`.
        let hook = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
        workload.template.take_if(|_| hook.is_some_and(|hook| hook.contains("test")));

        let applying = &self.definitions.unit(definition.unit).applying;
        let is_applied = !applying.keeps_count(&workload, &object);
        let workload = Workload {
            origin: Some(document.origin.clone()),
            replicas: workload.replicas.filter(|_| is_applied),
            replicas_variable: count.filter(|_| is_applied),
            has_variable_amounts: unknown.iter().any(|(pointer, _)| pointer.contains("/resources")),
            ..workload
        };
        Ok((workload, applying.replacing(&object).filter(|_| is_applied)))
    }

    /// Gives a Rollout the pods of its `workloadRef`, as its controller does. Returns that one.
    fn borrow_template(&self, rollout: Definition<'a>, object: &mut Value) -> Option<&'a Document> {
        let spec = object.get_mut("spec")?.as_object_mut()?;
        let mut reference: ObjectRef = typed(spec.get("workloadRef")?).ok()?;
        reference.name = filled(&reference.name, rollout.document);
        let lender = self.definitions.nearest(rollout, &reference).first()?.document;
        let lent = lender.object().ok()?;
        spec.insert("template".to_owned(), lent["spec"].get("template")?.clone());
        spec.entry("selector").or_insert_with(|| lent["spec"]["selector"].clone());
        Some(lender)
    }
}
