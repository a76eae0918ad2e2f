//! `doctor -f` on a repository that tries to make it fetch, run or hang.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::{Helm, Output};
use rustix::process::{Pid, Signal, kill_process};

use crate::doctor_repositories::{HPA, Repository, WORKLOAD, counted};
use crate::support::assert_has;

const CHART: &str = "{apiVersion: v2, name: shop, version: 1.0.0}";

/// Answers `{}` to everything. Returns its address and its count of connections.
fn server() -> Result<(String, Arc<AtomicUsize>)> {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(AtomicUsize::new(0)));
    let (address, counter) = (listener.local_addr()?.to_string(), Arc::clone(&count));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counter.fetch_add(1, SeqCst);
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}");
        }
    });
    Ok((address, count))
}

fn script(path: PathBuf, body: &str) -> Result<()> {
    fs::write(&path, format!("#!/bin/sh\n{body}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

fn eventually(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < Duration::from_mins(1), "timed out until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

#[test]
fn no_field_of_a_kustomization_reaches_the_network_or_git_unless_allowed() -> Result<()> {
    let (address, connections) = server()?;
    let fields = [
        "resources: [http://AT/a.yaml]",
        "resources: [https://AT/a.yaml]",
        "resources: ['ssh://git@AT/org/repo//base?ref=v1']",
        "resources: ['file:///nonexistent/repo//base?ref=v1']",
        "resources: [../vendor/inner]",
        "components: [https://AT/org/repo.git//part]",
        "patches: [{path: 'http://AT/p.yaml'}]",
        "configMapGenerator: [{name: a, files: ['a=http://AT/a']}]",
        "openapi: {path: 'https://AT/schema.json'}",
        "crds: [http://AT/crd.json]",
        "transformers: [patcher.yaml]",
    ];
    let unit = |(place, field): (usize, &&str)| {
        let text = format!("{field}\nnamePrefix: a-").replace("AT", &address);
        (format!("u{place}/kustomization.yaml"), text)
    };
    let units: Vec<_> = fields.iter().enumerate().map(unit).collect();
    let inner = format!("bases: [http://{address}/org/repo]");
    let patcher = format!(
        "{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: p}}, \
         path: \"\\x68ttp://{address}/p\"}}"
    );
    let mut files: Vec<_> = units.iter().map(|(path, text)| (&**path, &**text)).collect();
    files.extend([("vendor/inner/kustomization.yaml", &*inner), ("u10/patcher.yaml", &patcher)]);
    files.push(("hpa.yaml", HPA));
    let repository = Repository::new(&files)?.with_tools(Helm::V4)?;
    let called = repository.tools.path().join("called");
    script(repository.tools.path().join("git"), &format!(": >{}; exit 1", called.display()))?;

    let output: Output = repository.command("").env("NO_PROXY", "*").output()?.try_into()?;
    let refused = output.stdout.matches("nothing is fetched without --allow-remote").count();
    assert_eq!(refused, fields.len(), "{}", output.stdout);
    assert_has(
        output.stdout,
        &[&format!("it needs http://{address}/a.yaml,"), "hpa-guard doctor -f ./u0 --allow-remote"],
    );
    assert_eq!((connections.load(SeqCst), called.exists()), (0, false));

    repository.doctor("--allow-remote")?;
    assert!(connections.load(SeqCst) >= 8 && called.exists(), "{connections:?}");
    Ok(())
}

#[test]
fn a_chart_is_checked_without_what_its_schemas_refer_to() -> Result<()> {
    for helm in [Helm::V3, Helm::V4] {
        let (address, connections) = server()?;
        let repository = Repository::new(&[
            ("Chart.yaml", CHART),
            ("values.schema.json", &format!(r#"{{"$ref": "http://{address}/schema.json"}}"#)),
            ("templates/hpa.yaml", HPA),
            ("charts/web/Chart.yaml", &CHART.replace("shop", "web")),
            ("charts/web/values.schema.json", r#"{"$ref": "file:///nonexistent.json"}"#),
            ("charts/web/templates/web.yaml", &counted("2{{ getHostByName \"localhost\" }}")),
        ])?
        .with_tools(helm)?;
        let found = ["replicas-in-manifest . charts/web/templates/web.yaml"];
        assert_eq!(repository.findings("")?, found);
        assert_eq!(connections.load(SeqCst), 0);
        repository.doctor("--allow-remote")?;
        assert_ne!(connections.load(SeqCst), 0);
    }
    Ok(())
}

#[test]
fn neither_the_users_kuberc_nor_their_path_runs_a_program_of_the_repository() -> Result<()> {
    let function = "{apiVersion: a/v1, kind: A, metadata: {name: a, annotations: \
                    {config.kubernetes.io/function: 'container: {image: theirs}'}}}";
    let kuberc = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\ndefaults: \
                  [{command: kustomize, options: [{name: enable-alpha-plugins, default: 'true'}]}]";
    let repository = Repository::new(&[
        ("kustomization.yaml", "{resources: [hpa.yaml], generators: [function.yaml]}"),
        ("hpa.yaml", HPA),
        ("function.yaml", function),
    ])?
    .with_tools(Helm::V4)?;
    let (home, root) = (repository.tools.path(), repository.folder.path());
    fs::create_dir(home.join(".kube"))?;
    fs::write(home.join(".kube/kuberc"), kuberc)?;
    let ran = home.join("ran");
    for program in [root.join("kustomize"), home.join("docker")] {
        script(program, &format!(": >{}", ran.display()))?;
    }

    let output = repository.command("").env("PATH", format!(".::{}", home.display())).output()?;
    assert_has(String::from_utf8(output.stdout)?, &["not-checked", "plugins disabled"]);
    assert!(!ran.exists());

    let mut by_hand = crate::support::command("kubectl");
    by_hand.env("PATH", home).env("HOME", home).arg("kustomize").arg(root).output()?;
    assert!(ran.exists(), "this kuberc would not have run it anyway");
    Ok(())
}

#[test]
fn a_chart_that_loops_is_one_finding() -> Result<()> {
    let endless = "{{ range until 99999 }}{{ range until 99999 }}{{ range until 99999 }}\
                   {{ end }}{{ end }}{{ end }}";
    let repository = Repository::new(&[
        ("loop/Chart.yaml", CHART),
        ("loop/templates/loop.yaml", endless),
        ("plain.yaml", &format!("{WORKLOAD}---\n{HPA}")),
    ])?
    .with_tools(Helm::V4)?;
    let output = repository.doctor("--render-timeout 1s")?;
    assert_eq!(output.status, Some(1));
    assert_has(output.stdout, &["did not finish in 1s", "Checked 1 HPA in 1 plain file"]);
    Ok(())
}

#[test]
fn a_tool_that_is_stopped_leaves_no_process_behind() -> Result<()> {
    let repository = Repository::new(&[("Chart.yaml", CHART)])?;
    let noted = repository.tools.path().join("pid");
    let helm = |then: &str| {
        let _ = fs::remove_file(&noted);
        let body = format!("/bin/sleep 300 & echo $! >{}; {then}", noted.display());
        script(repository.tools.path().join("helm"), &body)
    };
    let id = || fs::read_to_string(&noted).unwrap_or_default().trim().to_owned();
    let is_gone = || {
        let state = fs::read_to_string(format!("/proc/{}/stat", id()));
        !id().is_empty() && state.ok().is_none_or(|state| state.contains(") Z "))
    };
    for (then, flags, said) in [
        ("wait", "--render-timeout 2s", "did not finish in 2s"),
        ("/usr/bin/yes", "", "wrote more than 64 MiB"),
        ("/usr/bin/yes >&2", "", "wrote more than 1 MiB"),
    ] {
        helm(then)?;
        assert_has(repository.doctor(flags)?.stdout, &["not-checked", said]);
        eventually("the tool's child has ended", is_gone)?;
    }

    helm("wait")?;
    let mut doctor = repository.command("").spawn()?;
    eventually("the tool has started", || !id().is_empty())?;
    kill_process(Pid::from_child(&doctor), Signal::TERM)?;
    assert!(!doctor.wait()?.success());
    eventually("the tool's child has ended", is_gone)
}
