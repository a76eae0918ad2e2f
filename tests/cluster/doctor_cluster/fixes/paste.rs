//! Does with a fix what its reader would.

use anyhow::Result;
use lab::{Lab, Output};

const PROGRAMS: [&str; 2] = ["kubectl ", "hpa-guard "];
const CHART_VALUES: [&str; 2] = ["extraKinds: ", "followUp: "];

/// What stands before the first comment, and what follows a colon in each comment.
pub fn commands_in(fix: &str) -> Vec<&str> {
    let starts = |text: &str, all: &[&str]| all.iter().any(|start| text.starts_with(start));
    let mut commands = Vec::new();
    for (place, part) in fix.split("  # ").enumerate() {
        if place == 0 && !part.starts_with('#') {
            let is_command = starts(part, &PROGRAMS) || starts(part, &CHART_VALUES);
            commands.extend((is_command || part.starts_with("--")).then_some(part));
        } else {
            let mut rests = part.match_indices(": ").map(|(at, _)| &part[at + 2..]);
            commands.extend(rests.find(|rest| starts(rest, &PROGRAMS)));
        }
    }
    commands
}

/// Returns what it printed. `edit` is a sed script for whatever `kubectl edit` opens.
pub async fn run(lab: &Lab, command: &str, edit: &str) -> Result<String> {
    if CHART_VALUES.iter().any(|key| command.starts_with(key)) {
        lab.install(&format!("--reuse-values -f {}", lab.file("values.yaml", command)?)).await?;
        return Ok(String::new());
    }
    let line = match command {
        "--force-conflicts" => format!("kubectl apply --server-side -f conflict.json {command}"),
        flags if flags.starts_with("--") => return lab.install(flags).await.map(|_| String::new()),
        line => line.to_owned(),
    };
    let mut shell = lab.shell("sh")?;
    shell.env("KUBE_EDITOR", format!("sed -i -f {}", lab.file("edit.sed", edit)?));
    Ok(Output::of(shell, &lab.file("fix.sh", line)?).await?.ok()?.stdout)
}
