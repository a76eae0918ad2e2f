//! Bad and oversized input, sent straight to one replica.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use lab::flood::{self, LARGEST_REVIEW_BYTES, post, review_of, review_with};
use lab::objects::{deployment, text};
use lab::{Lab, Replica, memory_bytes};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::support::{REVIEW, assert_has, at_rest, content_hpa, guarded};

async fn connector(lab: &Lab) -> Result<TlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&lab.guard().ca_bundle().await?)?)?;
    let builder = rustls::ClientConfig::builder_with_provider(lab::pki::provider())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// A request that promises a megabyte and sends only its start.
async fn begin_request(
    connector: &TlsConnector,
    replica: &Replica,
    path: &str,
) -> Result<TlsStream<TcpStream>> {
    let mut stream = connector
        .connect("hpa-guard.hpa-guard.svc".try_into()?, TcpStream::connect(replica.address).await?)
        .await?;
    let head = format!("POST {path} HTTP/1.1\r\nHost: guard\r\nContent-Length: 1000000\r\n\r\n");
    stream.write_all((head + "{\"request\":").as_bytes()).await?;
    Ok(stream)
}

async fn rest_of(mut stream: impl AsyncReadExt + Unpin) -> Result<String> {
    let mut rest = Vec::new();
    // A reset ends it as well as a close does.
    let _ = tokio::time::timeout(std::time::Duration::from_mins(1), stream.read_to_end(&mut rest))
        .await?;
    Ok(String::from_utf8(rest)?)
}

#[tokio::test]
async fn it_answers_through_floods_and_stays_under_the_charts_memory_limit() -> Result<()> {
    let lab = guarded("--set replicaCount=1").await?;
    let (web, guard) = (deployment("web", 3), lab.guard());
    at_rest(&lab, &web, &content_hpa(&web)).await?;
    let replica = guard.replicas().remove(0);
    let (pid, connector) = (replica.pid()?, connector(&lab).await?);
    let (target, path) = (guard.direct(&replica).await?, guard.path().await?);

    assert!(post(&target, review_of(LARGEST_REVIEW_BYTES)).await?.is_patched());
    let deep = ["[".repeat(1 << 20), "]".repeat(1 << 20)].concat();
    assert!(post(&target, review_with(&deep)).await?.is_patched());
    for (body, cause) in [
        (&REVIEW[..300], "EOF while parsing"),
        ("{}", "missing field `request`"),
        (&"[".repeat(1 << 20), "not an AdmissionReview"),
    ] {
        let answer = post(&target, body.to_owned()).await?;
        assert_eq!(answer.status, 400);
        assert_has(answer.body, &[cause]);
    }
    let (client, url) = &target;
    assert_eq!(
        client.post(url).header("padding", "x".repeat(33 << 10)).send().await?.status(),
        431
    );
    let mut cut = begin_request(&connector, &replica, &path).await?;
    cut.shutdown().await?;
    assert_has(rest_of(cut).await?, &["400 Bad Request", "cut short"]);

    // Senders without the path fill a room of their own, and leave the API server's free.
    let (stranger, mut stalled) =
        ((guard.direct(&replica).await?.0, url.replace(&path, "/mutate")), Vec::new());
    for _ in 0..50 {
        let mut stream = begin_request(&connector, &replica, "/mutate").await?;
        // Most are turned away, and may be reset.
        let _ = stream.write_all(&vec![b' '; 900_000]).await;
        stalled.push(stream);
    }
    assert_eq!(post(&stranger, review_of(5 << 20)).await?.status, 503);
    assert!(post(&target, review_of(LARGEST_REVIEW_BYTES)).await?.is_patched());
    drop(stalled);

    let oversized = review_of(LARGEST_REVIEW_BYTES + 1);
    let refusals = try_join_all((0..200).map(|_| post(&target, oversized.clone())))
        .await
        .context("a flood")?;
    assert!(refusals.iter().all(|answer| answer.status == 413));
    flood::with_largest_reviews(&target).await?;
    assert!(replica.metric("hpa_guard_requests_rejected_total", "overloaded").await? > 0.0);

    let mut idle = Vec::new();
    for _ in 0..1_000 {
        idle.push(TcpStream::connect(replica.address).await?);
    }
    let mut slow: Vec<_> = futures::stream::iter(0..1_000)
        .map(|_| begin_request(&connector, &replica, &path))
        .buffered(16)
        .try_collect()
        .await?;
    idle.push(TcpStream::connect(replica.address).await?);
    assert_eq!(lab.api.ask(&web, "", 2).await?.ok()?.count(), 3);
    assert_has(rest_of(slow.pop().unwrap()).await?, &["408 Request Timeout"]);
    assert_eq!(rest_of(idle.pop().unwrap()).await?, "");

    let pod = lab.api.read(&guard.object("apps/v1", "Deployment", "")).await?;
    let limit: u64 = text(&pod, "/spec/template/spec/containers/0/resources/limits/memory")
        .trim_end_matches("Mi")
        .parse()?;
    let peak = memory_bytes(pid, "VmHWM")? >> 20;
    println!("peak memory {peak} MiB of {limit}");
    assert!(peak < limit && replica.pid()? == pid);
    Ok(())
}
