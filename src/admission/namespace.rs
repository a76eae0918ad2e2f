//! Answers a change to a namespace's labels, with warnings and records. None is denied.

use anyhow::{Context, Result};
use jiff::Timestamp;
use strum::VariantArray;

use super::claim::{Claim, Effect};
use super::review::{Objects, Request, Review};
use super::{Answer, Guard};
use crate::model::ledger::{NamespaceSettings, Setting};
use crate::model::{Action, Mode, NamespaceObject, Record};
use crate::policy::Reason;

impl Guard {
    pub(super) fn note_labels(
        &self,
        request: &Request,
        body: &str,
        now: Timestamp,
    ) -> Result<Answer> {
        let objects = serde_json::from_str::<Review<Objects<NamespaceObject>>>(body)?.request;
        let new = objects.object.context("the request has no object")?;
        let mut answer = self.allow(&request.uid, Reason::NamespaceAdvice);
        let is_read = self.index.watches.namespaces;
        match new.mode() {
            Err(problem) => answer.warnings.push(problem.to_string()),
            Ok(Some(_)) if !is_read => answer.warnings.push(
                "label hpa-guard.io/mode is ignored: this install may not read namespaces; set \
                 watch.namespaces=true in its chart"
                    .to_owned(),
            ),
            Ok(_) => {}
        }
        let settings_of = |namespace: &NamespaceObject| {
            let settings = NamespaceSettings::of(namespace);
            NamespaceSettings { mode: settings.mode.filter(|_| is_read), ..settings }
        };
        let (before, after) =
            (settings_of(&objects.old_object.unwrap_or_default()), settings_of(&new));
        let (name, mode) = (new.name(), after.mode);
        let subject = format!("namespace {name}");
        for &setting in Setting::VARIANTS.iter().filter(|&&it| before.value(it) != after.value(it))
        {
            let value = after.value(setting);
            let (reason, message) =
                (setting.reason(value.is_some()), setting.describe(&subject, value));
            let record = Record {
                namespace: name.to_owned(),
                api_version: "v1".to_owned(),
                kind: "Namespace".to_owned(),
                name: name.to_owned(),
                uid: new.uid().to_owned(),
                mode: if new.is_ignored() { Mode::Off } else { mode.unwrap_or(self.settings.mode) },
                ..Record::bare(Action::ModeChanged, reason, &message, now)
            };
            let effect = Effect::OnNamespace { name: name.into(), setting, value };
            answer.claims.push(Claim::new(request, record, effect));
        }
        Ok(answer)
    }
}
