//! Reads Kubernetes objects from files, folders and standard input.

pub mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use walkdir::WalkDir;

use crate::model::Name;
use crate::model::document::{Document, Origin, Parameters};
use crate::text;

// With the limit on values, these keep the work on any file within 512 MiB.
pub const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_FILE_OBJECTS: usize = 100_000;
const MAX_PARAMETERS: usize = 1_000;
/// More than any valid name, kind or `apiVersion`.
const MAX_NAME_BYTES: usize = 254;

/// 0 is for an origin that is in no parsed text.
static NEXT_TEXT_NUMBER: AtomicU64 = AtomicU64::new(1);

pub const STANDARD_INPUT: &str = "-";

pub fn has_extension(path: &Path, known: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    known.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub fn may_be_manifest(path: &Path) -> bool {
    has_extension(path, &["yaml", "yml", "json"])
}

/// The objects in a file, or in the manifests of a folder.
pub fn read(path: &Path) -> Result<Vec<Document>> {
    if !path.is_dir() {
        return TextFile::read(path)?.parse();
    }
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    }) {
        let file = entry?.into_path();
        files.extend((file.is_file() && may_be_manifest(&file)).then(|| read(&file)).transpose()?);
    }
    ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
    Ok(files.into_iter().flatten().collect())
}

/// A file, or standard input for `-`, with the name to report it by.
pub fn open(path: &Path) -> Result<(String, Box<dyn Read>)> {
    if path == Path::new(STANDARD_INPUT) {
        return Ok(("standard input".to_owned(), Box::new(io::stdin())));
    }
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok((name, Box::new(file)))
}

pub struct TextFile {
    pub name: String,
    pub text: String,
    pub is_cut_short: bool,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, reader) = open(path)?;
        let mut bytes = Vec::new();
        reader
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        Ok(Self::decode(name, &bytes))
    }

    pub fn decode(name: String, bytes: &[u8]) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0.into_owned();
        Self { name, text, is_cut_short: bytes.len() > MAX_FILE_BYTES }
    }

    pub fn parse(&self) -> Result<Vec<Document>> {
        let Self { name, text, is_cut_short } = self;
        ensure!(
            !is_cut_short && text.len() <= MAX_FILE_BYTES,
            "{name} is larger than 64 MiB; split it"
        );
        let text_number = NEXT_TEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let start = Origin { file: name.as_str().into(), text_number, ..Origin::default() };
        let mut documents = Vec::new();
        for (line, json) in yaml::to_json(name, text)? {
            let origin = Origin { line: Some(line), ..start.clone() };
            unpack(serde_json::from_slice(&json)?, origin, &Inherited::default(), &mut documents)
                .with_context(|| name.clone())?;
        }
        Ok(documents)
    }
}

/// What a list or a Template gives to the objects in it.
#[derive(Default)]
struct Inherited {
    api_version: Name,
    kind: Name,
    parameters: Option<Arc<Parameters>>,
}

fn unpack(
    json: &RawValue,
    origin: Origin,
    inherited: &Inherited,
    documents: &mut Vec<Document>,
) -> Result<()> {
    let mut unpack_each = |array, at: &str, inherited: &Inherited| {
        elements(array).into_iter().enumerate().try_for_each(|(index, item)| {
            // No list is in a list, and each level would read its text again.
            ensure!(origin.pointer.len() < 60, "its lists are nested too deeply");
            unpack(item, origin.at(&format!("{at}/{index}")), inherited, documents)
        })
    };
    if json.get().starts_with('[') {
        return unpack_each(Some(json), "", inherited);
    }
    let [api_version, kind, metadata, items, objects, parameters] =
        fields(Some(json), ["apiVersion", "kind", "metadata", "items", "objects", "parameters"]);
    let api_version = name_in(api_version).unwrap_or_else(|| inherited.api_version.clone());
    let kind = name_in(kind).unwrap_or_else(|| inherited.kind.clone());

    if let (Some(item_kind), Some(_)) = (kind.strip_suffix("List"), items) {
        let parameters = inherited.parameters.clone();
        let inherited = Inherited { api_version, kind: item_kind.into(), parameters };
        return unpack_each(items, "/items", &inherited);
    }
    if kind == "Template" && objects.is_some() {
        let values = elements(parameters).into_iter().filter_map(|parameter| {
            let [name, value] = fields(Some(parameter), ["name", "value"]);
            let value = name_in(value).unwrap_or(text::clip(value?.get(), MAX_NAME_BYTES).into());
            // An empty one is left for whoever processes the Template.
            (!value.is_empty()).then_some((name_in(name)?.into(), value.into()))
        });
        let values = values.take(MAX_PARAMETERS).collect();
        let parameters = Some(Arc::new(Parameters { values, doubt: None }));
        return unpack_each(objects, "/objects", &Inherited { parameters, ..Inherited::default() });
    }
    if !kind.is_empty() && json.get().starts_with('{') {
        ensure!(
            documents.len() < MAX_FILE_OBJECTS,
            "it holds more than {MAX_FILE_OBJECTS} objects; split it"
        );
        let [namespace, name] =
            fields(metadata, ["namespace", "name"]).map(|name| name_in(name).unwrap_or_default());
        let (json, parameters) = (json.get().into(), inherited.parameters.clone());
        documents.push(Document { origin, api_version, kind, namespace, name, json, parameters });
    }
    Ok(())
}

fn name_in(json: Option<&RawValue>) -> Option<Name> {
    let name: String = serde_json::from_str(json?.get()).ok()?;
    Some(text::clip(&name, MAX_NAME_BYTES).into())
}

fn elements(array: Option<&RawValue>) -> Vec<&RawValue> {
    array.and_then(|array| serde_json::from_str(array.get()).ok()).unwrap_or_default()
}

/// Some fields of an object. A derived reader would refuse a repeated key, which kubectl takes.
fn fields<'a, const N: usize>(
    object: Option<&'a RawValue>,
    keys: [&str; N],
) -> [Option<&'a RawValue>; N] {
    struct Picker<'k, const N: usize>([&'k str; N]);

    impl<'a, const N: usize> Visitor<'a> for Picker<'_, N> {
        type Value = [Option<&'a RawValue>; N];

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let mut picked = [None; N];
            while let Some((key, value)) = map.next_entry::<Name, &RawValue>()? {
                if let Some(place) = self.0.iter().position(|wanted| *wanted == key) {
                    picked[place] = (value.get() != "null").then_some(value);
                }
            }
            Ok(picked)
        }
    }

    object.and_then(|object| object.deserialize_map(Picker(keys)).ok()).unwrap_or([None; N])
}
