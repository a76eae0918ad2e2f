//! An object named as kubectl names it: `deploy/web` or `hpa/web`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::model::{Autoscaler, AutoscalerKind, Kind};

const HPA: &str = "horizontalpodautoscaler";
const SCALED_OBJECT: &str = "scaledobject";

#[derive(Clone, Debug)]
pub struct ObjectName {
    typed: String,
    /// In lower case, and perhaps in the plural.
    kind: String,
    group: Option<String>,
    name: String,
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let parts =
            typed.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
        let (kind, name) = parts.ok_or("expected KIND/NAME, such as deploy/web or hpa/web")?;
        let kind = kind.to_ascii_lowercase();
        let (kind, group) = kind
            .split_once('.')
            .map_or((&*kind, None), |(kind, group)| (kind, Some(group.to_owned())));
        let kind = match kind {
            "deploy" => "deployment",
            "sts" => "statefulset",
            "rs" => "replicaset",
            "rc" => "replicationcontroller",
            "dc" => "deploymentconfig",
            "hpa" | "hpas" | "horizontalpodautoscalers" => HPA,
            "so" | "scaledobjects" => SCALED_OBJECT,
            other => other,
        };
        Ok(Self { typed: typed.to_owned(), kind: kind.to_owned(), group, name: name.to_owned() })
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

impl ObjectName {
    pub fn is_workload(&self, group: &str, kind: &str, name: &str) -> bool {
        let kind = kind.to_ascii_lowercase();
        let is_kind =
            self.kind.strip_prefix(&kind).is_some_and(|plural| matches!(plural, "" | "s" | "es"))
                || kind.strip_suffix('y').is_some_and(|stem| self.kind == format!("{stem}ies"));
        // kubectl also takes a version before the group.
        let is_group = self
            .group
            .as_ref()
            .is_none_or(|typed| typed == group || typed.ends_with(&format!(".{group}")));
        is_kind && is_group && self.name == name
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_autoscaler(&self) -> bool {
        [HPA, SCALED_OBJECT].contains(&self.kind.as_str())
    }

    pub fn is_hpa(&self, name: &str) -> bool {
        self.kind == HPA && self.name == name
    }

    fn names(&self, autoscaler: &Autoscaler) -> bool {
        let Autoscaler { kind, name, target, .. } = autoscaler;
        let is_itself = match kind {
            AutoscalerKind::Hpa => self.is_hpa(name),
            AutoscalerKind::ScaledObject => self.kind == SCALED_OBJECT && self.name == *name,
        };
        is_itself || self.is_workload(target.group(), &target.kind, &target.name)
    }

    /// The one that is meant of a namespace's autoscalers. For a workload that is its oldest HPA,
    /// or else its ScaledObject.
    pub fn select<'a>(
        &self,
        autoscalers: impl IntoIterator<Item = &'a Autoscaler>,
        namespace: &str,
    ) -> Result<&'a Autoscaler> {
        let meant = autoscalers.into_iter().filter(|one| self.names(one));
        let is_misspelt = |one: &Autoscaler| Kind::misspelt_by(&one.target).is_some();
        meant.min_by_key(|one| (is_misspelt(one), one.kind, one.created)).with_context(|| {
            if self.is_autoscaler() {
                format!("there is no {self} in namespace {namespace}")
            } else {
                format!("no HPA in namespace {namespace} targets {self}")
            }
        })
    }
}
