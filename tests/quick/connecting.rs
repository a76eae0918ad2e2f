//! What the commands do about a busy API server and a kuberc, with a stand-in for the server.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lab::{Output, Tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{BINARY, assert_has, command};

fn home_with(server: &str, user: &Value) -> Result<TempDir> {
    let home = tempfile::tempdir()?;
    let cluster = json!({"server": server, "insecure-skip-tls-verify": true});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    });
    fs::write(home.path().join("config"), config.to_string())?;
    Ok(home)
}

fn run(program: &str, arguments: &str, home: &TempDir) -> Result<Output> {
    let mut command = command(program);
    command.env("KUBECONFIG", home.path().join("config")).env("KUBERC", home.path().join("kuberc"));
    command.current_dir(home).args(arguments.split(' ')).output()?.try_into()
}

/// Answers each request with `refusal`, the first `times` that it comes, and then with 403.
/// Returns the program's output, and when its first request came each time.
fn refused(
    (program, arguments): (&str, &str),
    refusal: &'static str,
    times: usize,
) -> Result<(Output, Vec<Instant>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let home = home_with(&format!("http://{}", listener.local_addr()?), &json!({}))?;
    fs::write(home.path().join("kuberc"), "")?;
    let (sender, arrivals) = mpsc::channel();
    std::thread::spawn(move || {
        let mut requests = Vec::new();
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let request = head.first().cloned();
            requests.push(request.clone());
            if request == requests[0] {
                let _ = sender.send(Instant::now());
            }
            let is_busy = requests.iter().filter(|one| **one == request).count() <= times;
            let (status, words) = if is_busy { (refusal, "busy") } else { ("403 No", "served") };
            let code: u16 = status[..3].parse().unwrap();
            let body = json!({
                "apiVersion": "v1", "kind": "Status", "status": "Failure",
                "code": code, "message": words,
            });
            let _ = write!(&stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}");
            let _ = stream.shutdown(std::net::Shutdown::Write);
            let _ = (&stream).read_to_end(&mut Vec::new());
        }
    });
    Ok((run(program, arguments, &home)?, arrivals.try_iter().collect()))
}

#[test]
fn every_command_waits_as_long_as_the_api_server_says() -> Result<()> {
    for arguments in
        ["status", "doctor", "audit", "explain deploy/web", "freeze deploy/web", "unfreeze --all"]
    {
        let (output, _) = refused((BINARY, arguments), "429 Busy\r\nRetry-After: 0", 2)?;
        assert!(!output.stderr.contains("busy"), "{arguments}: {}", output.stderr);
        assert_has(output.stderr, &["served"]);
    }
    let (_, arrivals) = refused((BINARY, "audit"), "429 Busy\r\nRetry-After: 1", 1)?;
    assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(1));
    Ok(())
}

#[test]
fn a_request_is_repeated_as_often_as_kubectl_repeats_it() -> Result<()> {
    let kubectl = Tools::find()?.kubectl.display().to_string();
    for (refusal, requests) in [
        ("429 Busy\r\nRetry-After: 0", 11),
        ("503 Busy\r\nRetry-After: 0", 11),
        ("429 Busy", 1),
        ("503 Busy", 1),
        ("429 Busy\r\nRetry-After: soon", 1),
        ("409 Busy\r\nRetry-After: 0", 1),
    ] {
        for program in [(BINARY, "audit"), (&*kubectl, "get --raw /api")] {
            let (output, arrivals) = refused(program, refusal, usize::MAX)?;
            assert_eq!(arrivals.len(), requests, "{program:?} after {refusal}");
            assert_ne!(output.status, Some(0));
        }
    }
    Ok(())
}

#[test]
fn a_kuberc_that_is_not_understood_runs_no_credential_plugin() -> Result<()> {
    let version = "client.authentication.k8s.io/v1";
    let exec = json!({"apiVersion": version, "command": "./log-in", "interactiveMode": "Never"});
    // The plugin fails, so nothing is sent.
    let home = home_with("https://127.0.0.1:0", &json!({"exec": exec}))?;
    let plugin = home.path().join("log-in");
    fs::write(&plugin, "#!/bin/sh\n: >ran\nexit 1\n")?;
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755))?;

    let of = |version: &str, rest: &str| {
        format!("apiVersion: kubectl.config.k8s.io/{version}\nkind: Preference\n{rest}\n")
    };
    let deny = "credentialPluginPolicy: DenyAll";
    let only = |entries: &str| {
        let list = entries.replace("IT", &plugin.display().to_string());
        format!("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{list}]")
    };
    for (kuberc, refusal) in [
        (String::new(), None),
        ("# nothing yet\n".to_owned(), None),
        (format!("---\n{}---\n", of("v1", "aliases: []")), None),
        (of("v1alpha1", "overrides: []"), None),
        (of("v1", &only("{command: IT}")), None),
        (of("v1beta1", &only("{name: IT}")), None),
        (of("v1", deny), Some("is DenyAll")),
        (of("v1beta1", deny), Some("is DenyAll")),
        (of("v1alpha1", deny), Some("is DenyAll")),
        (of("v1", &only("{command: other}")), Some("does not name it")),
        (of("v1", &only("{name: IT}")), Some("has no command")),
        (of("v1", &only("{command: IT}, {}")), Some("has no command")),
        (of("v1beta1", &only("{command: IT, name: other}")), Some("a name that differs")),
        (format!("{}---\n{}", of("v1beta1", ""), of("v1", deny)), Some("is DenyAll")),
        (format!("{}---\n{}", of("v1", deny), of("v1beta1", "")), Some("is DenyAll")),
        (of("v2", "plugins: none"), Some("is not understood")),
        (of("v1", "").replace("Preference", "Preferences"), Some("is not understood")),
        (deny.to_owned(), Some("is not understood")),
        (of("v1", "aliases: ["), Some("because of")),
    ] {
        fs::write(home.path().join("kuberc"), &kuberc)?;
        let said = run(BINARY, "status", &home)?.stderr;
        let has_run = fs::remove_file(home.path().join("ran")).is_ok();
        assert_eq!(has_run, refusal.is_none(), "{kuberc}: {said}");
        assert_has(said, refusal.as_slice());
    }
    Ok(())
}
