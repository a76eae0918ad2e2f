//! A thin client that shows what kube's hides: statuses and warnings.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_TYPE, USER_AGENT, WARNING};
use reqwest::{Certificate, Method};
use serde_json::Value;

use crate::eventually;
use crate::objects::{collection_of, path_of};

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    server: SocketAddr,
    pub token: String,
    program: &'static str,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub warnings: Vec<String>,
    pub body: Value,
}

impl Reply {
    pub fn ok(self) -> Result<Self> {
        ensure!(self.status < 300, "the API server said {}: {}", self.status, self.body["message"]);
        Ok(self)
    }

    /// A Scale leaves zero out.
    pub fn count(&self) -> i64 {
        self.body["spec"]["replicas"].as_i64().unwrap_or(0)
    }
}

impl Api {
    pub(crate) fn new(server: SocketAddr, authority: &str, token: &str) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_certs_only([Certificate::from_pem(authority.as_bytes())?]);
        let http = http.no_proxy().timeout(Duration::from_mins(1)).build()?;
        Ok(Self { http, server, token: token.to_owned(), program: "lab" })
    }

    /// A client with this user agent, which the API server takes for the field manager of a write
    /// that names none.
    #[must_use]
    pub fn as_program(&self, program: &'static str) -> Self {
        Self { program, ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method, format!("https://{}{path}", self.server));
        request.bearer_auth(&self.token).header(USER_AGENT, self.program)
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Reply> {
        let response = self
            .request(method, path)
            .header(CONTENT_TYPE, content_type)
            .body(body.to_string())
            .send()
            .await?;
        let warnings = response
            .headers()
            .get_all(WARNING)
            .iter()
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()).into_owned());
        let (status, warnings) = (response.status().as_u16(), warnings.collect());
        Ok(Reply { status, warnings, body: serde_json::from_slice(&response.bytes().await?)? })
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        Ok(self.request(Method::GET, path).send().await?.error_for_status()?.text().await?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(path).await?)?)
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    /// The stored state of an object.
    pub async fn read(&self, object: &Value) -> Result<Value> {
        self.get(&path_of(object)).await
    }

    pub async fn count(&self, workload: &Value) -> Result<i64> {
        Ok(self.get(&format!("{}/scale", path_of(workload))).await?["spec"]["replicas"]
            .as_i64()
            .unwrap_or(0))
    }

    pub async fn reaches(&self, workload: &Value, count: i64) -> Result<Duration> {
        let is_reached = async || {
            let now = self.count(workload).await?;
            ensure!(now == count, "it is {now}");
            Ok(true)
        };
        eventually(&format!("{} has {count} replicas", path_of(workload)), is_reached).await
    }

    /// Waits for a condition of an HPA to have this reason.
    pub async fn reports(&self, hpa: &Value, reason: &str) -> Result<Duration> {
        eventually(&format!("{} reports {reason}", path_of(hpa)), async || {
            let status = self.read(hpa).await?["status"].take();
            let mut conditions =
                status["conditions"].as_array().context("it has no conditions")?.iter();
            ensure!(
                conditions.any(|condition| condition["reason"] == reason),
                "its status is {status}"
            );
            Ok(true)
        })
        .await
    }

    pub async fn create(&self, object: &Value) -> Result<Reply> {
        self.send(Method::POST, &collection_of(object), "application/json", object).await?.ok()
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let create = |object| async move { self.create(&object).await.map(drop) };
        futures::stream::iter(objects).map(Ok).try_for_each_concurrent(8, create).await
    }

    pub async fn put(&self, object: &Value) -> Result<Reply> {
        self.send(Method::PUT, &path_of(object), "application/json", object).await
    }

    /// A server-side apply; `query` starts with the field manager.
    pub async fn apply(&self, object: &Value, query: &str) -> Result<Reply> {
        self.send(
            Method::PATCH,
            &format!("{}?fieldManager={query}", path_of(object)),
            "application/apply-patch+yaml",
            object,
        )
        .await
    }

    /// A merge patch; `suffix` is a subresource, a query, or empty.
    pub async fn merge(&self, object: &Value, suffix: &str, change: &Value) -> Result<Reply> {
        self.send(
            Method::PATCH,
            &format!("{}{suffix}", path_of(object)),
            "application/merge-patch+json",
            change,
        )
        .await
    }

    /// Asks for a count by a merge patch.
    pub async fn ask(&self, workload: &Value, suffix: &str, count: i64) -> Result<Reply> {
        self.merge(workload, suffix, &serde_json::json!({"spec": {"replicas": count}})).await
    }

    pub async fn delete(&self, object: &Value) -> Result<Reply> {
        self.send(Method::DELETE, &path_of(object), "application/json", &serde_json::json!({}))
            .await?
            .ok()
    }

    /// Hands over the collection's objects and then every change, with `true` for a deletion.
    /// Ends if the watch is lost.
    pub async fn watch(
        &self,
        collection: &str,
        selector: &str,
        mut take: impl FnMut(Value, bool),
    ) -> Result<()> {
        let mut list = self.get(&format!("{collection}?{selector}")).await?;
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        for object in list["items"].as_array_mut().into_iter().flatten() {
            take(object.take(), false);
        }
        let request = self.request(
            Method::GET,
            &format!("{collection}?{selector}&watch=true&resourceVersion={version}"),
        );
        let mut response =
            request.timeout(Duration::from_hours(24)).send().await?.error_for_status()?;
        let mut pending = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            pending.extend(chunk);
            while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
                let mut event: Value = serde_json::from_slice(pending.drain(..=end).as_slice())?;
                ensure!(event["type"] != "ERROR", "the watch failed: {event}");
                take(event["object"].take(), event["type"] == "DELETED");
            }
        }
        Ok(())
    }
}
