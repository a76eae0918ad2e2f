//! docs/reference.md, made from the commands' help and the comments in the chart's values.

use std::fmt::Write;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use lab::CHART;
use serde_json::Value;

use crate::support::{ROOT, offline};

const INTRODUCTION: &str = "\
# Reference

Every chart value and every flag. `scripts/regenerate.sh` writes this page from
[`values.yaml`](../charts/hpa-guard/values.yaml) and the commands' help.

## Chart values

| Value | Default | Meaning |
|---|---|---|
";

/// A key of values.yaml with a comment above it. What is beneath it is its default.
struct Described {
    path: Vec<String>,
    comment: String,
}

fn described_values(yaml: &str) -> Vec<Described> {
    let (mut described, mut path, mut comment) = (Vec::new(), Vec::new(), Vec::new());
    for line in yaml.lines() {
        let text = line.trim_start();
        if let Some(words) = text.strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        if let Some((key, _)) = text.split_once(':').filter(|_| !text.starts_with('-')) {
            path.truncate((line.len() - text.len()) / 2);
            path.push(key.to_owned());
            if !comment.is_empty() {
                described.push(Described { path: path.clone(), comment: comment.join(" ") });
            }
        }
        comment.clear();
    }
    described
}

/// The values that the schema allows and that no comment covers.
fn undescribed(schema: &Value, path: &[String], described: &[Described]) -> Vec<String> {
    if schema["$ref"] == "#/definitions/removed" || described.iter().any(|value| value.path == path)
    {
        return Vec::new();
    }
    let Some(properties) = schema["properties"].as_object() else {
        return vec![path.join(".")];
    };
    let beneath = |(key, schema): (&String, _)| {
        undescribed(schema, &[path, std::slice::from_ref(key)].concat(), described)
    };
    properties.iter().flat_map(beneath).collect()
}

fn values_table() -> Result<String> {
    let yaml = fs::read_to_string(format!("{CHART}/values.yaml"))?;
    let defaults: Value = serde_saphyr::from_str(&yaml)?;
    let schema = serde_json::from_slice(&fs::read(format!("{CHART}/values.schema.json"))?)?;
    let described = described_values(&yaml);
    let mut missing = undescribed(&schema, &[], &described);
    // A parent chart sets these on its dependencies.
    missing.retain(|value| !["enabled", "global"].contains(&value.as_str()));
    ensure!(missing.is_empty(), "values.yaml has no comment above {missing:?}");

    let mut table = String::new();
    for Described { path, comment } in described {
        let (name, meaning) = (path.join("."), comment.replace('|', "\\|"));
        let default = path.iter().fold(&defaults, |parent, key| &parent[key]);
        // The spaces let a long default wrap.
        let default = default.to_string().replace(",\"", ", \"").replace("\":", "\": ");
        writeln!(table, "| `{name}` | `{default}` | {meaning} |")?;
    }
    Ok(table)
}

fn help(command: &str) -> Result<String> {
    let help = offline(&format!("{command} --help"), "")?.ok()?.stdout;
    Ok(help.lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
}

fn commands() -> Result<String> {
    let overview = help("")?;
    let mut page = format!("\n## Commands\n\n```text\n{overview}```\n");
    let list = overview.split("\n\n").find_map(|section| section.strip_prefix("Commands:\n"));
    let lines = list.context("the help lists no commands")?.lines();
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|name| !["", "help"].contains(name)) {
        // The flags that every command takes stand once, above.
        let help = help(name)?;
        let own = help.trim_end().split("\n\n").filter(|section| !section.starts_with("Cluster:"));
        write!(page, "\n### {name}\n\n```text\n{}\n```\n", own.collect::<Vec<_>>().join("\n\n"))?;
    }
    Ok(page)
}

#[test]
fn the_generated_reference_is_current() -> Result<()> {
    let path = format!("{ROOT}/docs/reference.md");
    let current = [INTRODUCTION, &values_table()?, &commands()?].concat();
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(&path, &current)?;
    }
    ensure!(fs::read_to_string(&path)? == current, "{path} is stale; run scripts/regenerate.sh");
    Ok(())
}
