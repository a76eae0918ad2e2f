//! Finds the autoscalers and targets that a unit defines twice, and keeps the copy that counts.

use std::collections::{HashMap, HashSet};

use super::definitions::filled;
use super::descriptions::Tool;
use super::{DeployUnit, UnitKind, is_autoscaler};
use crate::cli::checks::Severity::{Info, Warning};
use crate::cli::checks::{Code, Finding, MAX_FINDINGS};
use crate::cli::objects::kubectl_name;
use crate::model::document::{Document, Origin};

/// A plain file's object with neither is a patch, and no second copy.
const WHOLE: [&str; 2] = ["\"selector\":", "\"scaleTargetRef\":"];

pub struct Repeated {
    /// The earlier copy, and the later.
    pub places: [Origin; 2],
    /// Its message lacks their places, which are yet to be led to the files that people edit.
    finding: Finding,
}

impl Repeated {
    pub fn finding(self) -> Finding {
        let Self { places: [earlier, later], finding } = self;
        let message = format!("it is defined in {earlier} and again in {later}{}", finding.message);
        Finding { message, fix: "# remove one of the two".to_owned(), ..finding }
    }
}

fn target_of(autoscaler: &Document) -> (String, String) {
    let [kind, name] =
        ["kind", "name"].map(|it| autoscaler.text(&format!("/spec/scaleTargetRef/{it}")));
    (if kind.is_empty() { "Deployment".to_owned() } else { kind }, filled(&name, autoscaler).into())
}

/// `namespace` is for the objects that name none.
pub fn keep_last(units: &mut [DeployUnit], namespace: Option<&str>) -> Vec<Repeated> {
    let (mut targets, mut repeated) = (None::<HashSet<_>>, Vec::new());
    let mut replaced = HashSet::new();
    for unit in &*units {
        let is_plain = unit.kind == UnitKind::PlainFiles;
        let autoscalers = unit.documents.iter().filter(|one| is_autoscaler(one));
        let scaled: HashSet<_> = autoscalers.map(|one| &one.origin.file).collect();
        let is_patch = |it: &Document| is_plain && !WHOLE.iter().any(|key| it.json.contains(key));
        let mut seen = HashMap::new();
        for later in unit.documents.iter().filter(|one| !one.name.is_empty() && !is_patch(one)) {
            let (name, own) = (filled(&later.name, later), filled(&later.namespace, later));
            let own = if own.is_empty() { namespace.unwrap_or_default().into() } else { own };
            let key = (later.group(), later.kind(), own.clone(), name.clone());
            let Some(earlier) = seen.insert(key, later) else { continue };
            let all =
                units.iter().flat_map(|unit| &unit.documents).filter(|one| is_autoscaler(one));
            let targets = targets.get_or_insert_with(|| all.map(target_of).collect());
            if !is_autoscaler(later) && !targets.contains(&(later.kind().into(), name.to_string()))
            {
                continue;
            }
            // Nothing says that plain files are applied together. Two that each have an
            // autoscaler are likelier to be a choice, and both are checked.
            let is_apart = is_plain && earlier.origin.file != later.origin.file;
            let is_choice =
                is_apart && [earlier, later].iter().all(|it| scaled.contains(&it.origin.file));
            replaced.extend((!is_choice).then(|| earlier.origin.clone()));
            let outcome = match unit.applying.tool {
                Some(Tool::FluxKustomize) => ", so Flux cannot build it. Only the last is checked",
                _ if is_choice => ". If both are applied, the last wins",
                it if is_plain || it == Some(Tool::Argo) => {
                    ". Only the last is deployed and checked"
                }
                _ => ", which can fail an install. Only the last is checked",
            };
            let object = kubectl_name(if later.is_hpa() { "hpa" } else { later.kind() }, &name);
            let severity = if is_apart { Info } else { Warning };
            let finding = Finding::new(Code::DefinedTwice, severity, &own, &object, outcome, "");
            let finding =
                Finding { unit: Some(unit.name.clone()), ..finding.at(Some(&later.origin), "") };
            let places = [earlier.origin.clone(), later.origin.clone()];
            let has_room = repeated.len() < MAX_FINDINGS / 2;
            repeated.extend(has_room.then_some(Repeated { places, finding }));
        }
    }
    for unit in units {
        unit.documents.retain(|one| !replaced.contains(&one.origin));
    }
    repeated
}
