//! The layout that docs/architecture.md draws.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::support::ROOT;

/// Each may use only those before it.
const LAYERS: [&str; 21] = [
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
    "cli/objects",
    "cli/writers",
    "cli/coverage",
    "cli/checks",
    "cli/files",
    "cli/cluster",
    "cli/terminal",
    "cli/policy",
    "cli/commands",
];
/// The parts that decide. They are plain functions of plain types, and use only each other.
const PLAIN: [&str; 16] = [
    "text",
    "model",
    "policy",
    "cli/objects",
    "cli/writers",
    "cli/coverage",
    "cli/checks",
    "cli/commands/audit/filter",
    "cli/commands/audit/ranking",
    "cli/commands/audit/reach",
    "cli/commands/doctor/report",
    "cli/commands/doctor/repository/manifests",
    "cli/commands/explain/arithmetic",
    "cli/commands/explain/explanation",
    "cli/commands/freeze/plan",
    "cli/commands/status/groups",
];

/// A file of `src`, without its tests.
struct Source {
    /// As in `cli/terminal/table`.
    module: String,
    text: String,
    /// The paths of this crate that it names, in the form of `module`.
    uses: BTreeSet<String>,
}

fn is_within(module: &str, folder: &str) -> bool {
    Path::new(module).starts_with(folder)
}

/// What `module` means by each path that starts with `crate`, `super` or `self`.
fn uses(module: &str, text: &str) -> BTreeSet<String> {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let mut found = BTreeSet::new();
    for (start, base) in [("crate::", ""), ("super::", module), ("self::", module)] {
        for (at, _) in text.match_indices(start).filter(|(at, _)| !text[..*at].ends_with("::")) {
            let (path, rest) = text[at..].split_at(text[at..].find(|c| !is_in_path(c)).unwrap());
            let group = rest.strip_prefix('{').map_or("", |it| it.split('}').next().unwrap());
            for item in group.split(',').filter(|item| group.is_empty() || !item.trim().is_empty())
            {
                let mut steps: Vec<_> = base.split_terminator('/').collect();
                for step in path.split("::").chain(item.trim().split("::")) {
                    match step {
                        "super" => drop(steps.pop()),
                        "crate" | "self" | "" => {}
                        _ => steps.push(step),
                    }
                }
                found.insert(steps.join("/"));
            }
        }
    }
    found
}

fn sources() -> Result<Vec<Source>> {
    let (root, mut sources) = (Path::new(ROOT).join("src"), Vec::new());
    for entry in walkdir::WalkDir::new(&root) {
        let path = entry?.into_path();
        let name = path.strip_prefix(&root)?.display().to_string();
        let Some(module) = name.strip_suffix("/mod.rs").or(name.strip_suffix(".rs")) else {
            continue;
        };
        if !["lib", "main", "fuzz", "cli"].contains(&module) && !module.ends_with("/tests") {
            let text = std::fs::read_to_string(&path)?;
            let before = |text: &str, mark| text.split(mark).next().unwrap().to_owned();
            let text = before(&before(&text, "\nmod tests {"), "\n#[test]");
            sources.push(Source { uses: uses(module, &text), module: module.to_owned(), text });
        }
    }
    assert!(sources.len() > 50);
    Ok(sources)
}

/// Each module and what it uses, where `is_wrong` says so of the two.
fn wrong_uses(is_wrong: impl Fn(&str, &str) -> bool) -> Result<Vec<String>> {
    let mut wrong = Vec::new();
    for Source { module, uses, .. } in sources()? {
        let uses = uses.iter().filter(|used| is_wrong(&module, used));
        wrong.extend(uses.map(|used| format!("{module} uses {used}")));
    }
    Ok(wrong)
}

fn is_plain(module: &str) -> bool {
    PLAIN.iter().any(|plain| is_within(module, plain))
}

#[test]
fn every_way_to_name_a_module_is_understood() {
    let text = "use super::{x, y::Z,};\nuse crate::{api, text};\nself::c::f(super::super::g);";
    let found = Vec::from_iter(uses("a/b", text));
    assert_eq!(found, ["a/b/c/f", "a/x", "a/y/Z", "api", "g", "text"]);
}

#[test]
fn imports_go_one_way() -> Result<()> {
    let layer = |module: &str| LAYERS.iter().position(|layer| is_within(module, layer));
    for Source { module, .. } in sources()? {
        assert!(layer(&module).is_some(), "{module} is in no layer");
    }
    assert_eq!(wrong_uses(|module, used| layer(used) > layer(module))?, [""; 0]);
    Ok(())
}

#[test]
fn no_command_uses_another() -> Result<()> {
    fn command(module: &str) -> Option<&str> {
        module.strip_prefix("cli/commands/")?.split('/').next()
    }
    let is_wrong =
        |module: &str, used: &str| command(used).is_some_and(|it| Some(it) != command(module));
    assert_eq!(wrong_uses(is_wrong)?, [""; 0]);
    Ok(())
}

#[test]
fn only_a_commands_first_file_and_its_print_module_print() -> Result<()> {
    let may_print = |module: &str| match module.strip_prefix("cli/commands/") {
        Some(inner) => inner.split('/').nth(1).is_none_or(|part| part == "print"),
        None => is_within(module, "cli/terminal") || module == "cli/policy",
    };
    assert_eq!(
        wrong_uses(|one, used| is_within(used, "cli/terminal") && !may_print(one))?,
        [""; 0]
    );
    Ok(())
}

#[test]
fn no_two_files_of_the_commands_use_each_other() -> Result<()> {
    let sources = sources()?;
    let uses =
        |one: &Source, other: &Source| one.uses.iter().any(|it| is_within(it, &other.module));
    for one in sources.iter().filter(|one| is_within(&one.module, "cli")) {
        // A folder's first file and the files beneath it are one part.
        let is_apart = |other: &&Source| {
            !is_within(&one.module, &other.module) && !is_within(&other.module, &one.module)
        };
        for other in sources.iter().filter(is_apart) {
            assert!(!(uses(one, other) && uses(other, one)), "{} and {}", one.module, other.module);
        }
    }
    Ok(())
}

#[test]
fn what_decides_uses_no_client_runtime_file_or_argument_parser() -> Result<()> {
    let sources = sources()?;
    for plain in PLAIN {
        assert!(sources.iter().any(|one| one.module == plain), "there is no {plain}");
    }
    for Source { module, text, .. } in sources.iter().filter(|one| is_plain(&one.module)) {
        // kube's core is types and arithmetic on them, such as label selectors.
        let text = text.replace("kube::core::", "");
        for banned in
            ["kube::", "tokio::", "clap::", "hyper::", "axum::", "std::fs", "std::process"]
        {
            assert!(!text.contains(banned), "{module} uses {banned}");
        }
    }
    assert_eq!(wrong_uses(|module, used| is_plain(module) && !is_plain(used))?, [""; 0]);
    Ok(())
}
