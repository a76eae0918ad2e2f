//! Where a custom kind keeps its count, by the definition that the repository has of it.

use std::collections::HashMap;

use serde::Deserialize;

use crate::cli::objects::workload::ScalePaths;
use crate::model::document::Document;

/// Read from the text, since the schema beside these can be too large for a tree.
#[derive(Deserialize)]
struct Definition {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    #[serde(default)]
    versions: Vec<Version>,
    /// For all versions, in `apiextensions.k8s.io/v1beta1`.
    subresources: Option<Subresources>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    subresources: Option<Subresources>,
}

#[derive(Deserialize)]
struct Subresources {
    scale: Option<Scale>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scale {
    spec_replicas_path: String,
}

/// By group and kind, the count's path for each version that has one.
pub struct CustomKinds(HashMap<(String, String), Vec<(String, String)>>);

impl CustomKinds {
    pub fn among<'a>(documents: impl Iterator<Item = &'a Document>) -> Self {
        let mut kinds = HashMap::<_, Vec<_>>::new();
        for document in documents.filter(|one| one.kind == "CustomResourceDefinition") {
            let Ok(Definition { spec }) = serde_json::from_str(&document.json) else { continue };
            let paths = kinds.entry((spec.group, spec.names.kind)).or_default();
            let own = spec.versions.into_iter().map(|one| (one.name, one.subresources));
            for (version, subresources) in own.chain([(String::new(), spec.subresources)]) {
                let scale = subresources.and_then(|all| all.scale);
                paths.extend(scale.map(|scale| (version, scale.spec_replicas_path)));
            }
        }
        Self(kinds)
    }

    /// Returns `None` if the kind is defined here with no scale subresource.
    pub fn scale_paths(&self, object: &Document) -> Option<ScalePaths> {
        let Some(paths) = self.0.get(&(object.group().to_owned(), object.kind().to_owned())) else {
            return Some(ScalePaths::default());
        };
        let version = object.api_version.rsplit('/').next().unwrap_or_default();
        let (_, path) = paths.iter().find(|(one, _)| one == version).or(paths.first())?;
        Some(ScalePaths { replicas: path.clone(), ..ScalePaths::default() })
    }
}
