use std::process::Stdio;

use anyhow::Result;
use lab::{Output, Tools, eventually, tools};

use crate::support::assert_has;

/// This test program, running one cluster test.
fn another_run() -> Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.arg("fight::the_count_follows").stdout(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

/// `.ci/run` also runs this early, to have the newest version built in the background.
#[tokio::test]
async fn the_programs_are_of_the_version_asked_for() -> Result<()> {
    let Tools { api_server, controller_manager, kubectl, .. } = Tools::find()?;
    for (program, arguments) in [
        (api_server, "--version"),
        (controller_manager, "--version"),
        (kubectl, "version --client"),
    ] {
        let output = Output::of(tokio::process::Command::new(program), arguments).await?.ok()?;
        assert_has(output.stdout, &[&format!(" v{}", tools::kubernetes_version())]);
    }
    Ok(())
}

#[tokio::test]
async fn a_killed_run_leaves_no_process_and_no_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut run = another_run()?.env("TMPDIR", folder.path()).spawn()?;
    let working_there = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        processes
            .filter(|process| {
                std::fs::read_link(process.path().join("cwd"))
                    .is_ok_and(|cwd| cwd.starts_with(folder.path()))
            })
            .count()
    };
    eventually("etcd and the API server run", async || Ok(working_there() >= 2)).await?;
    run.kill().await?;
    eventually("nothing is left", async || {
        Ok(working_there() == 0 && folder.path().read_dir()?.count() == 0)
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn without_its_tools_a_test_fails_and_says_what_to_install() -> Result<()> {
    let empty = tempfile::tempdir()?;
    for variable in ["LAB_TOOLS", "XDG_CACHE_HOME"] {
        let mut run = another_run()?;
        run.env_clear().env("PATH", empty.path()).env(variable, empty.path());
        let output = Output::of(run, "--nocapture").await?;
        assert_has(output.failure()?, &["install micromamba, mamba or conda, or set LAB_TOOLS"]);
    }
    Ok(())
}
