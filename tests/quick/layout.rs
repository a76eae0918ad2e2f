//! The layout that docs/architecture.md draws.

use std::path::Path;

use anyhow::{Context, Result};

use crate::support::ROOT;

/// Each may use only those before it.
const LAYERS: [&str; 13] = [
    "text",
    "model",
    "policy",
    "api",
    "queue",
    "telemetry",
    "index",
    "admission",
    "audit",
    "follow_up",
    "tls",
    "server",
    "cli",
];
/// So many of the first layers are plain functions of plain types.
const PLAIN_LAYERS: usize = 3;

/// Each source file's layer, path and text.
fn sources() -> Result<Vec<(usize, String, String)>> {
    let (root, mut sources) = (Path::new(ROOT).join("src"), Vec::new());
    for entry in walkdir::WalkDir::new(&root) {
        let path = entry?.into_path();
        let name = path.strip_prefix(&root)?.display().to_string();
        let top = name.split(['/', '.']).next().unwrap();
        if path.extension().is_some_and(|end| end == "rs")
            && !["lib", "main", "fuzz"].contains(&top)
        {
            let layer = LAYERS.iter().position(|layer| *layer == top);
            let layer = layer.with_context(|| format!("{name} is in no layer"))?;
            sources.push((layer, name, std::fs::read_to_string(&path)?));
        }
    }
    assert!(sources.len() > 50);
    Ok(sources)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

#[test]
fn imports_go_one_way() -> Result<()> {
    for (layer, name, text) in sources()? {
        for path in text.split("crate::").skip(1) {
            let used: Vec<_> = match path.strip_prefix('{') {
                Some(group) => words(group.split(';').next().unwrap()).collect(),
                None => words(path).take(1).collect(),
            };
            let later = used.iter().find(|used| LAYERS[layer + 1..].contains(used));
            assert_eq!(later, None, "{name} uses a later layer");
        }
    }
    Ok(())
}

#[test]
fn the_plain_layers_use_no_client_runtime_or_argument_parser() -> Result<()> {
    for (_, name, text) in sources()?.iter().filter(|(layer, ..)| *layer < PLAIN_LAYERS) {
        // kube's core is types and arithmetic on them, such as label selectors.
        let text = text.replace("kube::core::", "");
        for banned in
            ["kube::", "tokio::", "clap::", "hyper::", "axum::", "std::fs", "std::process"]
        {
            assert!(!text.contains(banned), "{name} uses {banned}");
        }
    }
    Ok(())
}
