//! Kubeconfigs as people have them, each given to the real kubectl too.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use lab::objects::Edit;
use lab::{Lab, Options, Output, eventually};
use serde_json::{Value, json};

use crate::support::{BINARY, assert_has, options};

/// What kubectl and hpa-guard each make of this `KUBECONFIG`.
async fn both(lab: &Lab, kubeconfig: &str, flags: &str) -> Result<(Output, Output)> {
    let run = async |program: &std::path::Path, verb| {
        let mut command = lab.processes().command(program);
        command.env("KUBECONFIG", kubeconfig);
        Output::of(command, &format!("{verb} {flags}")).await
    };
    Ok((run(&lab.tools.kubectl, "get hpa").await?, run(BINARY.as_ref(), "status").await?))
}

async fn both_connect(lab: &Lab, kubeconfig: &str, flags: &str) -> Result<()> {
    let (theirs, ours) = both(lab, kubeconfig, flags).await?;
    assert_has(theirs.ok()?.stderr, &["No resources found in shop namespace"]);
    assert_has(ours.ok()?.stderr, &["No autoscaled workloads found in namespace shop"]);
    Ok(())
}

/// Our error, which is no panic.
async fn both_fail(lab: &Lab, kubeconfig: &str, flags: &str) -> Result<String> {
    let (theirs, ours) = both(lab, kubeconfig, flags).await?;
    theirs.failure()?;
    assert_eq!(ours.status, Some(2), "{ours:?}");
    Ok(ours.stderr)
}

/// Writes the admin's kubeconfig with its cluster changed, and with another user if one is given.
fn variant(lab: &Lab, name: &str, cluster: Value, user: Option<Value>) -> Result<String> {
    let mut config: Value = serde_json::from_str(&fs::read_to_string(lab.kubeconfig())?)?;
    config["clusters"][0]["cluster"] = config["clusters"][0]["cluster"].with(cluster);
    if let Some(user) = user {
        config["users"][0]["user"] = user;
    }
    lab.file(name, config.to_string())
}

#[tokio::test]
async fn it_connects_where_kubectl_does_or_names_the_file_and_the_cause() -> Result<()> {
    let api_server_flags = &["--client-ca-file=ca.crt"];
    let lab = Lab::start(Options { controllers: "", api_server_flags, ..options() }).await?;
    lists_of_files(&lab).await?;
    credentials(&lab).await?;
    let through_proxy = addresses(&lab).await?;
    certificates(&lab).await?;
    both_connect(&lab, &through_proxy, "").await
}

async fn lists_of_files(lab: &Lab) -> Result<()> {
    lab.file("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n")?;
    lab.file("empty", "")?;
    for list in
        ["admin.kubeconfig:missing", "missing::admin.kubeconfig", "blank:empty:admin.kubeconfig"]
    {
        both_connect(lab, list, "").await?;
    }

    lab.file("broken", "users:\n- name: me\n  user: {token: s3cret\n  oops: [\n")?;
    let refused = both_fail(lab, "admin.kubeconfig:broken", "").await?;
    assert_has(&refused, &["cannot read kubeconfig broken"]);
    assert!(!refused.contains("s3cret"), "{refused}");

    // Only with no kubeconfig at all is the pod's account looked for; there is none here.
    let run = async |kubeconfig: &str| {
        let mut command = lab.processes().command(BINARY.as_ref());
        command.env("KUBECONFIG", kubeconfig);
        Output::of(command, "status").await?.failure()
    };
    assert_has(run("").await?, &["service account"]);
    lab.file(".kube/config", "clusters: 7")?;
    for (kubeconfig, named) in
        [("", ".kube/config"), ("broken", "broken"), ("blank", "blank"), ("missing", "missing")]
    {
        let refused = run(kubeconfig).await?;
        assert!(refused.contains(named) && !refused.contains("service account"), "{refused}");
    }
    Ok(())
}

async fn credentials(lab: &Lab) -> Result<()> {
    let as_user = |name, user| variant(lab, name, json!({}), Some(user));
    let token = &lab.api.token;
    for saved in [token.clone(), format!("{token}\n"), format!("{token}\r\n")] {
        lab.file("token", saved)?;
        both_connect(lab, &as_user("from-file", json!({"tokenFile": "token"}))?, "").await?;
    }
    let renewed = as_user("renewed", json!({"tokenFile": "token", "token": "expired"}))?;
    both_connect(lab, &renewed, "").await?;
    let split = as_user("split", json!({"token": "first\nsecond"}))?;
    assert_has(both_fail(lab, &split, "").await?, &[&split, "line break"]);

    let plugin = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "no-such-login",
        "interactiveMode": "Never",
        "installHint": "Install it\nfrom the portal",
    }});
    assert_has(
        both_fail(lab, &as_user("plugin", plugin)?, "").await?,
        &["credential plugin no-such-login", "Install it from the portal"],
    );

    let admin = "admin.kubeconfig";
    assert_has(both_fail(lab, admin, "--as ana").await?, &["User \"ana\" cannot list"]);
    both_connect(lab, admin, "--as ana --as-group team --as-group system:masters").await?;
    assert_has(both_fail(lab, admin, "--as-group team").await?, &["--as-group needs --as"]);
    Ok(())
}

#[tokio::test]
async fn a_credential_plugin_runs_only_if_the_kuberc_lets_it() -> Result<()> {
    let lab = Lab::start(Options { controllers: "", ..options() }).await?;
    let version = "client.authentication.k8s.io/v1";
    let status = json!({"token": lab.api.token});
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    let plugin = lab.file("bin/log-in", format!("#!/bin/sh\n: >ran\necho '{answer}'\n"))?;
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755))?;
    let exec = json!({"apiVersion": version, "command": "log-in", "interactiveMode": "Never"});
    let kubeconfig = variant(&lab, "plugin", json!({}), Some(json!({"exec": exec})))?;

    let path = |name| lab.processes().path(name);
    let run = async |program: &std::path::Path, verb, (variable, value): (&str, &str)| {
        let mut command = lab.processes().command(program);
        command.env("KUBECONFIG", &kubeconfig).env("PATH", path("bin")).env(variable, value);
        let output = Output::of(command, verb).await?;
        let has_run = fs::remove_file(path("ran")).is_ok();
        assert_eq!(has_run, output.status == Some(0), "{output:?}");
        anyhow::Ok((has_run, output.stderr))
    };
    let (usual, deny) = (("KUBERC", ""), "credentialPluginPolicy: DenyAll");
    let list = |entry: &str| format!("credentialPluginAllowlist: [{entry}]");
    let only = |entry: &str| format!("credentialPluginPolicy: Allowlist\r\n{}", list(entry));
    let rows = [
        ("", usual, None),
        (deny, usual, Some("is DenyAll")),
        (deny, ("KUBERC", "off"), None),
        (deny, ("KUBECTL_KUBERC", "false"), None),
        ("", ("KUBERC", "missing"), Some("because of missing")),
        (&only("{name: log-in}"), usual, None),
        (&only(&format!("{{name: {plugin}}}")), usual, None),
        (&only("{name: /elsewhere/log-in}"), usual, Some("does not name it")),
        (&only(""), usual, Some("does not name it")),
        (&list("{name: log-in}"), usual, Some("needs credentialPluginPolicy: Allowlist")),
        ("credentialPluginPolicy: denyall", usual, Some("not AllowAll, DenyAll or Allowlist")),
        (&only("{command: log-in}"), usual, None),
    ];
    for (policy, variable, refusal) in rows {
        let head = "\u{feff}apiVersion: kubectl.config.k8s.io/v1beta1\r\nkind: Preference";
        lab.file(".kube/kuberc", format!("{head}\r\n{policy}\r\n"))?;
        let (has_run, said) = run(BINARY.as_ref(), "status", variable).await?;
        assert_eq!(has_run, refusal.is_none(), "{policy}: {said}");
        if let Some(cause) = refusal {
            assert_has(said, &["credential plugin log-in is not run", cause]);
        }
        // Older ones know no policy, or no `command`.
        if lab.tools.minor()? >= 36 {
            let (theirs, said) = run(&lab.tools.kubectl, "get hpa", variable).await?;
            assert_eq!(theirs, has_run, "{policy}: {said}");
        }
    }
    Ok(())
}

/// Returns a kubeconfig that goes through `kubectl proxy`.
async fn addresses(lab: &Lab) -> Result<String> {
    let address = lab.control_plane.address;
    let bare = variant(lab, "bare", json!({"server": address.to_string()}), None)?;
    // kubectl speaks plain HTTP to it, and fails.
    both(lab, &bare, "").await?.1.ok()?;
    let odd = variant(lab, "odd", json!({"server": format!("ftp://{address}")}), None)?;
    assert_has(both_fail(lab, &odd, "").await?, &[&odd, "ftp://"]);

    let (ip, port) = (address.ip(), 28_001);
    let mut proxy = lab.processes().command(&lab.tools.kubectl);
    proxy.args(["proxy", "--kubeconfig=admin.kubeconfig", "--accept-hosts=^127\\."]);
    proxy.args([format!("--address={ip}"), format!("--port={port}")]);
    lab.processes().spawn("kubectl-proxy", &mut proxy)?;
    let listens = async || Ok(tokio::net::TcpStream::connect((ip, port)).await.is_ok());
    eventually("the proxy listens", listens).await?;
    let plain = json!({"server": format!("{ip}:{port}"), "certificate-authority": null});
    // Sent in the clear, this token would be refused.
    let proxied = variant(lab, "proxied", plain, Some(json!({"token": "private"})))?;
    both_connect(lab, &proxied, "").await?;
    Ok(proxied)
}

/// The two that kubectl takes and the TLS library does not.
async fn certificates(lab: &Lab) -> Result<()> {
    let openssl = lab::tools::program(&["openssl=3.6.4"], "openssl")?;
    let request = async |arguments: &str| {
        let arguments = format!("req -config /dev/null -key serving.key {arguments}");
        lab.run(&openssl, &arguments).await?.ok()
    };
    let ip = lab.control_plane.address.ip();
    request(&format!(
        "-x509 -subj /CN=own -addext basicConstraints=critical,CA:TRUE \
         -addext subjectAltName=IP:{ip} -out own.crt"
    ))
    .await?;
    let sign = "-subj /CN=admin/O=system:masters -CA own.crt -CAkey serving.key";
    request(&format!("-x509v1 {sign} -out v1.crt")).await?;
    request(&format!("-x509 {sign} -addext extendedKeyUsage=clientAuth -out v3.crt")).await?;
    let own = fs::read_to_string(lab.processes().path("own.crt"))?;
    lab.file("ca.crt", lab.control_plane.authority.pem() + &own)?;

    let ours_alone = async |kubeconfig: &str| {
        // The API server takes a moment to notice its changed files.
        let connects = async || both(lab, kubeconfig, "").await?.0.ok().map(|_| true);
        eventually("kubectl connects", connects).await?;
        both(lab, kubeconfig, "").await?.1.failure()
    };
    let showing = |file| {
        let user = json!({"client-certificate": file, "client-key": "serving.key"});
        variant(lab, "certified", json!({}), Some(user))
    };
    let first_version = showing("v1.crt")?;
    assert_has(ours_alone(&first_version).await?, &[&first_version, "v1.crt", "X.509 version 1"]);
    both_connect(lab, &showing("v3.crt")?, "").await?;

    lab.file("serving.crt", own)?;
    let pinned = variant(lab, "pinned", json!({"certificate-authority": "own.crt"}), None)?;
    assert_has(ours_alone(&pinned).await?, &[&pinned, "marked as a CA", "kubectl proxy"]);
    Ok(())
}
