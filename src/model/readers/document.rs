//! An object as a file gives it, with the place where it stands.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::model::{Name, group_of};

/// A tree takes up to 600 bytes for each value. A large Deployment has a few thousand.
const MAX_VALUES: usize = 200_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub file: Arc<str>,
    /// Tells apart the texts of one name, as when a chart is rendered for each of its releases.
    pub text_number: u64,
    pub line: Option<u64>,
    /// A JSON pointer from the YAML document that starts at that line.
    pub pointer: String,
}

impl Origin {
    pub fn of_file(file: &Path) -> Self {
        Self { file: file.to_string_lossy().into(), ..Self::default() }
    }

    /// The place that a person would edit, whichever text of the file this came from.
    pub fn as_written(&self) -> Self {
        Self { text_number: 0, ..self.clone() }
    }

    pub fn at(&self, pointer: &str) -> Self {
        Self { pointer: [&self.pointer, pointer].concat(), ..self.clone() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug)]
pub struct Document {
    pub origin: Origin,
    pub api_version: Name,
    pub kind: Name,
    pub namespace: Name,
    pub name: Name,
    /// As text, since a tree takes up to a hundred times the room.
    pub json: Box<str>,
    pub parameters: Option<Arc<Parameters>>,
}

/// Those of the OpenShift Template that holds an object, or what Flux substitutes in it.
#[derive(Clone, Debug, Default, Hash)]
pub struct Parameters {
    pub values: BTreeMap<String, String>,
    /// Why any other variable is unknown, even one with a default.
    pub doubt: Option<String>,
}

impl Document {
    pub fn text(&self, pointer: &str) -> String {
        let object = self.object().unwrap_or_default();
        object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub fn is_hpa(&self) -> bool {
        self.kind == "HorizontalPodAutoscaler"
    }

    pub fn is_scaled_object(&self) -> bool {
        (self.group(), self.kind()) == ("keda.sh", "ScaledObject")
    }

    pub fn object(&self) -> Result<Value> {
        let mut object = tree(&self.json)?;
        drop_nulls(&mut object);
        // The API server leaves these out of a typed list's items.
        if let Value::Object(fields) = &mut object {
            fields.entry("kind").or_insert_with(|| self.kind().into());
            fields.entry("apiVersion").or_insert_with(|| self.api_version.as_str().into());
        }
        // A deploy tool may have given it its namespace.
        if let Some(Value::Object(metadata)) = object.get_mut("metadata")
            && !self.namespace.is_empty()
        {
            metadata.insert("namespace".to_owned(), self.namespace.as_str().into());
        }
        Ok(object)
    }

    /// Says where the object is when `read` fails.
    pub fn read<T>(&self, read: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
        self.object().and_then(|object| read(&object)).with_context(|| self.to_string())
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", self.origin, self.kind, self.name)
    }
}

pub fn tree(json: &str) -> Result<Value> {
    let values = json.bytes().filter(|byte| matches!(byte, b'{' | b'[' | b',')).count();
    ensure!(values <= MAX_VALUES, "it has more than {MAX_VALUES} values");
    Ok(serde_json::from_str(json)?)
}

/// Deserializes with the path of the offending field in the error.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| anyhow!(crate::text::clip(&error.to_string(), 500)))
}

/// A key with nothing after it, which templates often leave, means the same as no key.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// A key as one step of a JSON pointer.
pub fn pointer_step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}
