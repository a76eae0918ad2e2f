//! Reads what a namespace's labels tell the guard.

use serde::Deserialize;

use crate::model::annotations::Problem;
use crate::model::{Mode, Name};

pub fn is_namespace_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

#[derive(Debug, Default, Deserialize)]
pub struct NamespaceObject {
    metadata: Metadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Name,
    uid: Name,
    labels: Labels,
}

#[derive(Debug, Default, Deserialize)]
struct Labels {
    #[serde(rename = "hpa-guard.io/mode")]
    mode: Option<Name>,
    #[serde(rename = "hpa-guard.io/ignore")]
    ignore: Option<Name>,
}

impl NamespaceObject {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    pub fn mode(&self) -> Result<Option<Mode>, Problem> {
        self.metadata.labels.mode.as_deref().map(Mode::of_namespace).transpose()
    }

    /// The webhooks are not called there.
    pub fn is_ignored(&self) -> bool {
        self.metadata.labels.ignore.as_deref() == Some("true")
    }
}
