use std::path::Path;

use anyhow::{Context, Result};
use lab::objects::{Edit, deployment, named, namespace, text};
use lab::pki::Authority;
use lab::{CHART, Helm, Lab, Output, Replica, eventually};
use serde_json::{Value, json};

use crate::secret_path::other_paths_are_allowed_and_change_nothing;
use crate::support::{REVIEW, ROOT, assert_has, at_rest, content_hpa, guarded, options};

/// The certificate that a replica serves, verified against the published `caBundle`.
pub async fn served_leaf(lab: &Lab, replica: &Replica) -> Result<Vec<u8>> {
    let (client, url) = lab.guard().direct(replica).await?;
    let response = client.get(url).send().await?;
    let tls = response.extensions().get::<reqwest::tls::TlsInfo>();
    Ok(tls.and_then(|tls| tls.peer_certificate()).context("no certificate")?.to_vec())
}

async fn all_serve(lab: &Lab, certificate: impl AsRef<[u8]>) -> Result<()> {
    let expected = pem::parse(certificate)?;
    for replica in lab.guard().replicas() {
        eventually("the certificate is served", async || {
            Ok(served_leaf(lab, &replica).await? == expected.contents())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_wiped_bundle_and_a_corrupt_or_deleted_secret_heal() -> Result<()> {
    let lab = guarded("").await?;
    let guard = lab.guard();
    let (secret, bundle) = (guard.object("v1", "Secret", "-ca"), guard.ca_bundle().await?);
    assert_eq!(pem::parse_many(&bundle)?.len(), 1, "the replicas agree on one CA");

    let mut wiped = lab.api.read(&guard.webhooks()).await?;
    let whole = wiped["webhooks"].clone();
    for webhook in wiped["webhooks"].as_array_mut().unwrap() {
        webhook["clientConfig"]["caBundle"].take();
    }
    lab.api.put(&wiped).await?.ok()?;
    eventually("the bundle is back", async || {
        Ok(lab.api.read(&guard.webhooks()).await?["webhooks"] == whole)
    })
    .await?;

    for is_deleted in [false, true] {
        let before = lab.api.read(&secret).await?["data"]["ca.crt"].take();
        let first = served_leaf(&lab, &guard.replicas()[0]).await?;
        if is_deleted {
            lab.api.delete(&secret).await
        } else {
            lab.api.merge(&secret, "", &json!({"stringData": {"ca.key": "garbage"}})).await
        }?
        .ok()?;
        // Throughout, a fresh connection to each replica is trusted.
        let mut lapses = 0;
        eventually("a new CA is in use", async || {
            let leaves = futures::future::try_join_all(
                guard.replicas().iter().map(|replica| served_leaf(&lab, replica)),
            )
            .await;
            Ok(leaves.inspect_err(|_| lapses += 1)?[0] != first)
        })
        .await?;
        assert_eq!(lapses, 0);
        assert_ne!(lab.api.read(&secret).await?["data"]["ca.crt"], before);
        guard.wait_for_answer().await?;
    }
    lab.install("--set commonLabels.team=platform").await?;
    lab.helm(Helm::V4, "uninstall hpa-guard -n hpa-guard").await?.ok()?;
    assert!(lab.api.read(&secret).await.is_err());
    Ok(())
}

#[tokio::test]
async fn at_rest_certificates_are_renewed_with_no_call_to_the_api_server() -> Result<()> {
    let lab = Lab::start(lab::Options { audit_log: true, ..options() }).await?;
    let guard = lab.install("--set replicaCount=1,tls.certificateLifetime=6s").await?;
    let calls_after = async |leaves: usize| {
        let is_renewed = async || Ok(guard.log().matches("issued a serving").count() >= leaves);
        eventually("the certificate is renewed", is_renewed).await?;
        let is_call = |entry: &&Value| {
            entry["user"]["username"] == "system:serviceaccount:hpa-guard:hpa-guard"
                && entry["verb"] != "watch"
                && ["secrets", "mutatingwebhookconfigurations"]
                    .contains(&text(entry, "/objectRef/resource"))
        };
        anyhow::Ok(lab.control_plane.audit_log()?.iter().filter(is_call).count())
    };
    let leaves = guard.log().matches("issued a serving").count();
    let at_start = calls_after(leaves + 1).await?;
    assert!(at_start > 0);
    assert_eq!(calls_after(leaves + 2).await?, at_start);
    Ok(())
}

#[tokio::test]
async fn an_admins_own_secret_reloads_and_is_never_written() -> Result<()> {
    // The pods of mode managed must not put their CA back on their way out.
    let lab = guarded("").await?;
    let openssl = lab::tools::program(&["openssl=3.6.4"], "openssl")?;
    // Runs the script, and then the commands that it prints.
    let issue = async || {
        let mut script =
            lab.processes().command(&Path::new(ROOT).join("certs/make-certificate.sh"));
        script.env("PATH", format!("{}:/usr/bin:/bin", openssl.with_file_name("").display()));
        let advice = Output::of(script, "own").await?.ok()?.stdout;
        let paragraphs: Vec<_> = advice.split("\n\n").collect();
        let script = lab.file(
            "store.sh",
            format!("PATH='{}'\n{}", lab.tools.kubectl.with_file_name("").display(), paragraphs[1]),
        )?;
        lab.run("sh".as_ref(), &script).await?.ok()?;
        anyhow::Ok(paragraphs[3].to_owned())
    };
    let guard = lab.install(&format!("{} --force-conflicts", issue().await?.trim())).await?;
    other_paths_are_allowed_and_change_nothing(&lab).await?;
    issue().await?;
    let secret = guard.object("v1", "Secret", "-tls");
    let stored = lab.api.read(&secret).await?;
    let renewed = std::fs::read(lab.processes().path("own/tls.crt"))?;
    all_serve(&lab, &renewed).await?;
    assert_eq!(lab.api.read(&secret).await?, stored);
    let may_patch = "auth can-i patch secret/hpa-guard-tls -n hpa-guard \
                     --as system:serviceaccount:hpa-guard:hpa-guard";
    assert_eq!(lab.kubectl(may_patch).await?.stdout, "no\n");

    let mismatched = Authority::new()?.issue("other")?.key;
    lab.api.merge(&secret, "", &json!({"stringData": {"tls.key": mismatched}})).await?.ok()?;
    eventually("the bad key is noticed", async || {
        Ok(guard.log().matches("kept the previous certificates").count() == 2)
    })
    .await?;
    all_serve(&lab, &renewed).await
}

/// The test does what cert-manager's issuer and injector would.
#[tokio::test]
async fn the_cert_manager_mode_serves_what_is_issued() -> Result<()> {
    let lab = Lab::start(options()).await?;
    for kind in ["Certificate", "Issuer"] {
        lab.define("cert-manager.io/v1", kind, json!({})).await?;
    }
    let install = format!(
        "install hpa-guard '{CHART}' -n hpa-guard --create-namespace --set statusPort=28080 -f \
         '{ROOT}/certs/cert-manager.yaml'"
    );
    lab.helm(Helm::V4, &install).await?.ok()?;
    let (guard, authority) = (lab.guard(), Authority::new()?);
    let mut webhooks = lab.api.read(&guard.webhooks()).await?;
    assert_eq!(
        webhooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
        "hpa-guard/hpa-guard"
    );
    for webhook in webhooks["webhooks"].as_array_mut().unwrap() {
        webhook["clientConfig"]["caBundle"] =
            json!(k8s_openapi::ByteString(authority.pem().into()));
    }
    lab.api.put(&webhooks).await?.ok()?;

    let wanted =
        lab.api.read(&guard.object("cert-manager.io/v1", "Certificate", "")).await?["spec"].take();
    for _ in 0..2 {
        let issued = authority.issue(wanted["dnsNames"][0].as_str().unwrap())?;
        let secret =
            named("v1", "Secret", wanted["secretName"].as_str().unwrap()).in_namespace("hpa-guard");
        let data = json!({"stringData": {"tls.crt": issued.certificate, "tls.key": issued.key}});
        lab.api.apply(&secret.with(data), "cert-manager").await?.ok()?;
        guard.wait_for_rollout().await?;
        all_serve(&lab, issued.certificate).await?;
        guard.wait_for_answer().await?;
    }
    other_paths_are_allowed_and_change_nothing(&lab).await?;

    let (path, bundle) = (guard.path().await?, guard.ca_bundle().await?);
    lab.api.delete(&guard.object("v1", "Secret", "-path")).await?;
    eventually("the path is replaced", async || Ok(guard.path().await? != path)).await?;
    assert_eq!(guard.ca_bundle().await?, bundle);
    guard.wait_for_answer().await?;

    let other_ca = r#"patch mutatingwebhookconfiguration hpa-guard --type json
        -p '[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "YQ=="}]'
        --as system:serviceaccount:hpa-guard:hpa-guard"#;
    assert_has(lab.kubectl(other_ca).await?.failure()?, &["only its webhooks' path"]);
    Ok(())
}

#[tokio::test]
async fn a_client_certificate_can_be_required() -> Result<()> {
    let lab = Lab::start(options()).await?;
    lab.api.create(&namespace("hpa-guard")).await?;
    let trusted = json!({"data": {"ca.crt": lab.control_plane.authority.pem()}});
    lab.api
        .create(&named("v1", "ConfigMap", "clients").in_namespace("hpa-guard").with(trusted))
        .await?;
    let guard = lab.install("--set tls.clientCAConfigMap=clients,logLevel=debug").await?;
    let web = deployment("web", 3);
    at_rest(&lab, &web, &content_hpa(&web)).await?;

    let (client, url) = guard.direct(&guard.replicas()[0]).await?;
    assert!(client.post(url).body(REVIEW).send().await.is_err());
    eventually("the cause is logged", async || {
        Ok(guard.log().contains("peer sent no certificates"))
    })
    .await?;
    assert_eq!(lab.api.ask(&web, "", 2).await?.ok()?.count(), 3);
    eventually("only the real write is recorded", async || {
        Ok(guard.records().len() == 1 && guard.records()[0]["user"] == "admin")
    })
    .await?;
    Ok(())
}
