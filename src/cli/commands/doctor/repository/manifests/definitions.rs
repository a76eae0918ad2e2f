//! Finds the definition of an autoscaler's target that lies nearest to it.

use std::collections::HashMap;
use std::path::Path;

use super::variables::{is_variable, substitute};
use super::{DeployUnit, UnitKind, is_autoscaler, is_release};
use crate::model::document::Document;
use crate::model::{Kind, Name, ObjectRef, may_be_custom};

/// On either side of an autoscaler, in the order of their paths. The nearest are among these.
const NEIGHBOURS: usize = 4;

/// No custom kind can join the group `apps`, so any other kind in it is a misspelling.
const APPS_KINDS: [&str; 5] =
    ["ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"];
/// What such an object is filed under.
const NO_KIND: &str = "";

/// An object, with the place of its unit.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub unit: usize,
    pub document: &'a Document,
}

/// Where an object may be looked for: in one unit, or in all plain files and described units.
type Area = Option<usize>;
/// Area, namespace (absent for any), kind in lower case, and name.
type DefinitionKey = (Area, Option<Name>, Name, Name);

pub struct Definitions<'a> {
    units: &'a [DeployUnit],
    /// In the order of their paths and lines.
    by_name: HashMap<DefinitionKey, Vec<Definition<'a>>>,
    /// A unit that has each kind and name.
    anywhere: HashMap<(Name, Name), usize>,
    /// For each unit, an object that has a controller deploy more.
    releases: Vec<Option<&'a Document>>,
    /// The namespace of an object that names none; if absent, such an object fits any.
    default_namespace: Option<&'a str>,
}

/// A name or a namespace, with its variables filled in.
pub fn filled(text: &str, document: &Document) -> Name {
    substitute(text, document.parameters.as_deref()).into()
}

fn filed_kind(document: &Document) -> Name {
    let is_known = || APPS_KINDS.iter().any(|kind| kind.eq_ignore_ascii_case(&document.kind));
    if document.group() == "apps" && !is_variable(&document.kind) && !is_known() {
        return NO_KIND.into();
    }
    document.kind.to_ascii_lowercase()
}

fn position(document: &Document) -> (&Path, Option<u64>) {
    (Path::new(&*document.origin.file), document.origin.line)
}

impl<'a> Definitions<'a> {
    pub fn new(units: &'a [DeployUnit], default_namespace: Option<&'a str>) -> Self {
        let (mut by_name, mut anywhere) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (unit, DeployUnit { documents, kind: unit_kind, parent, .. }) in
            units.iter().enumerate()
        {
            let areas: Vec<Area> = match unit_kind {
                UnitKind::PlainFiles => vec![None],
                UnitKind::ByItself => vec![Some(unit)],
                UnitKind::Described => {
                    [None, Some(unit)].into_iter().chain(parent.map(Some)).collect()
                }
            };
            for document in documents.iter().filter(|document| !is_autoscaler(document)) {
                let kind = filed_kind(document);
                let name = filled(&document.name, document);
                let namespace = match filled(&document.namespace, document) {
                    named if named.is_empty() => default_namespace.unwrap_or_default().into(),
                    named => named,
                };
                for &area in &areas {
                    for namespace in [Some(namespace.clone()), None] {
                        let key = (area, namespace, kind.clone(), name.clone());
                        let same = by_name.entry(key).or_insert_with(|| Vec::with_capacity(1));
                        same.push(Definition { unit, document });
                    }
                }
                anywhere.entry((kind, name)).or_insert(unit);
            }
        }
        for same in by_name.values_mut() {
            same.sort_by_key(|one| position(one.document));
        }
        let releases = units.iter().map(|unit| unit.documents.iter().find(|one| is_release(one)));
        Self { units, by_name, anywhere, releases: releases.collect(), default_namespace }
    }

    /// Those of that kind and name, in any API group, that are equally near.
    pub fn nearest(&self, from: Definition, target: &ObjectRef) -> Vec<Definition<'a>> {
        let kind = self.units[from.unit].kind;
        let area = (kind != UnitKind::PlainFiles).then_some(from.unit);
        let own = self.nearest_in(area, from, target);
        if own.is_empty() && kind == UnitKind::Described && self.release_in(from.unit).is_none() {
            // Of several, each may be for a cluster of its own.
            let others = self.nearest_in(None, from, target);
            return if others.len() == 1 { others } else { own };
        }
        own
    }

    /// For a sound reference that finds nothing: the object that was meant to be its target.
    pub fn misspelt(&self, from: Definition, target: &ObjectRef) -> Option<&'a Document> {
        Kind::built_in_named_by(target)?;
        let of_no_kind = ObjectRef { kind: NO_KIND.into(), ..target.clone() };
        let near = [target, &of_no_kind].into_iter().flat_map(|one| self.nearest(from, one));
        near.map(|one| one.document)
            .find(|one| !may_be_custom(one.group()) && !is_variable(&one.api_version))
    }

    fn nearest_in(&self, area: Area, from: Definition, target: &ObjectRef) -> Vec<Definition<'a>> {
        let own = filled(&from.document.namespace, from.document);
        let namespaces = match (own.is_empty(), self.default_namespace) {
            (true, None) => vec![Some(own), None],
            (true, Some(default)) => vec![Some(default.into())],
            (false, None) => vec![Some(own), Some(Name::default())],
            (false, Some(_)) => vec![Some(own)],
        };
        let here = position(from.document);
        let mut candidates = Vec::new();
        for (place, namespace) in namespaces.into_iter().enumerate() {
            let key = (area, namespace, target.kind.to_ascii_lowercase(), target.name.clone());
            let all = self.by_name.get(&key).map_or(&[][..], Vec::as_slice);
            let middle = all.partition_point(|one| position(one.document) < here);
            let around = middle.saturating_sub(NEIGHBOURS)..all.len().min(middle + NEIGHBOURS);
            candidates.extend(all[around].iter().map(|&one| {
                let there = position(one.document).0;
                let shared = here.0.components().zip(there.components());
                let shared = shared.take_while(|(ours, theirs)| ours == theirs).count();
                let is_beside = there.parent() == here.0.parent();
                ((one.unit == from.unit, shared, is_beside, place == 0), one)
            }));
        }
        let best = candidates.iter().map(|(nearness, _)| *nearness).max();
        let nearest = candidates.into_iter().filter(|(nearness, _)| Some(*nearness) == best);
        nearest.map(|(_, one)| one).collect()
    }

    pub fn unit(&self, place: usize) -> &'a DeployUnit {
        &self.units[place]
    }

    pub fn release_in(&self, unit: usize) -> Option<String> {
        let release = self.releases[unit].map(|one| format!("{} {}", one.kind, one.name));
        self.units[unit].absent_part.clone().or(release)
    }

    /// Another unit that defines it.
    pub fn elsewhere(&self, from: Definition, target: &ObjectRef) -> Option<&'a str> {
        let unit = *self.anywhere.get(&(target.kind.to_ascii_lowercase(), target.name.clone()))?;
        let is_out_of_reach =
            [unit, from.unit].iter().any(|&one| self.units[one].kind != UnitKind::PlainFiles);
        (unit != from.unit && is_out_of_reach).then_some(&self.units[unit].name)
    }
}
