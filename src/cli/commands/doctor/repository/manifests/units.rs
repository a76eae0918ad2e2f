//! Divides plain files into the sets that could be applied together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::{DeployUnit, is_autoscaler, is_workload};
use crate::model::document::Document;

fn folder_of(document: &Document) -> &Path {
    Path::new(&*document.origin.file).parent().unwrap_or(Path::new(""))
}

fn around_both<'a>(a: &'a Path, b: &Path) -> &'a Path {
    a.ancestors().find(|folder| b.starts_with(folder)).unwrap_or(Path::new(""))
}

/// A folder that defines one name twice is not applied as a whole, so each folder in it is a unit
/// of its own, and so are its own files.
pub fn of_plain_files(documents: Vec<Document>) -> Vec<DeployUnit> {
    let (mut last_seen, mut divided) = (HashMap::new(), HashSet::new());
    for document in documents.iter().filter(|one| is_autoscaler(one) || is_workload(one)) {
        let (name, folder) =
            ((&document.namespace, &document.kind, &document.name), folder_of(document));
        if let Some(other) = last_seen.insert(name, folder) {
            divided.extend(around_both(folder, other).ancestors().map(Path::to_owned));
        }
    }
    let mut by_folder: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for document in documents {
        let folder = folder_of(&document);
        let whole = folder.ancestors().take_while(|folder| !divided.contains(*folder)).last();
        // Without a division, an absolute path and a relative one meet too.
        let unit = if divided.is_empty() { Path::new("") } else { whole.unwrap_or(folder) };
        by_folder.entry(unit.to_owned()).or_default().push(document);
    }
    let unit = |documents: Vec<Document>| {
        let first = &documents[0].origin.file;
        let folder = documents.iter().map(folder_of).reduce(|a, b| around_both(a, b));
        let name = match folder.map(Path::to_string_lossy) {
            _ if documents.iter().all(|one| one.origin.file == *first) => first.to_string(),
            Some(folder) if !folder.is_empty() => folder.into_owned(),
            _ => ".".to_owned(),
        };
        DeployUnit { name, documents, ..DeployUnit::default() }
    };
    by_folder.into_values().map(unit).collect()
}
