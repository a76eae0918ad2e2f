//! The requests that each kind of writer sends for a deploy.

use anyhow::{Result, ensure};
use fastrand::Rng;
use lab::objects::{Edit, path_of, text};
use lab::{Api, Reply};
use reqwest::Method;
use serde_json::{Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub const REVISION: &str = "deployment.kubernetes.io/revision";
const CONFLICT: u16 = 409;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writer {
    Helm4,
    Helm3,
    KubectlServerSide,
    KubectlClientSide,
    Kapp,
    Operator,
}

impl Writer {
    pub fn any(rng: &mut Rng) -> Self {
        use Writer::{Helm3, Helm4, Kapp, KubectlClientSide, KubectlServerSide, Operator};
        let all = [Helm4, Helm4, Helm3, KubectlServerSide, KubectlClientSide, Kapp, Operator];
        rng.choice(all).unwrap()
    }

    pub fn manager(self) -> &'static str {
        match self {
            Self::Helm4 | Self::Helm3 => "helm",
            Self::KubectlServerSide => "kubectl",
            Self::KubectlClientSide => "kubectl-client-side-apply",
            Self::Kapp => "kapp",
            Self::Operator => "shop-operator",
        }
    }

    /// Whether its request tells a dropped count from a count of 1.
    pub fn shows_a_drop(self) -> bool {
        matches!(self, Self::Helm4 | Self::KubectlServerSide | Self::KubectlClientSide)
    }

    /// The manifest with what the tool adds to every object.
    pub fn mark(self, manifest: &Value, release: &str) -> Value {
        let label =
            |key: &str, value: &str| manifest.with(json!({"metadata": {"labels": {key: value}}}));
        match self {
            Self::Helm4 | Self::Helm3 => label("app.kubernetes.io/managed-by", "Helm")
                .with_annotation("meta.helm.sh/release-name", release)
                .with_annotation(
                    "meta.helm.sh/release-namespace",
                    text(manifest, "/metadata/namespace"),
                ),
            Self::KubectlClientSide => {
                manifest.with_annotation(LAST_APPLIED, &manifest.to_string())
            }
            Self::Kapp => label("kapp.k14s.io/app", release)
                .with_annotation("kapp.k14s.io/identity", &path_of(manifest)),
            Self::KubectlServerSide | Self::Operator => manifest.clone(),
        }
    }

    pub async fn create(self, api: &Api, object: &Value) -> Result<Reply> {
        if matches!(self, Self::Helm4 | Self::KubectlServerSide) {
            return api.apply(object, self.manager()).await?.ok();
        }
        api.as_program(self.manager()).create(object).await
    }

    /// The write that carries the count, or none if the tool finds nothing to change. `previous`
    /// is the manifest that it sent last.
    pub async fn update(
        self,
        api: &Api,
        manifest: &Value,
        previous: Option<&Value>,
    ) -> Result<Option<Reply>> {
        match self {
            Self::Helm4 | Self::KubectlServerSide => self.apply(api, manifest).await.map(Some),
            Self::Helm3 | Self::KubectlClientSide => self.patch(api, manifest, previous).await,
            Self::Kapp => self.replace(api, manifest, as_kapp_rebases).await.map(Some),
            Self::Operator => self.replace(api, manifest, as_an_operator_edits).await.map(Some),
        }
    }

    /// After each write, kapp stores its manifest in a second one.
    pub async fn finish(self, api: &Api, manifest: &Value) -> Result<Option<Reply>> {
        let record = |manifest: &Value, stored: &Value| {
            stored.with_annotation("kapp.k14s.io/original", &manifest.to_string())
        };
        if self == Self::Kapp {
            self.replace(api, manifest, record).await.map(Some)
        } else {
            Ok(None)
        }
    }

    /// On a conflict, the person runs it again with force.
    async fn apply(self, api: &Api, manifest: &Value) -> Result<Reply> {
        let reply = api.apply(manifest, self.manager()).await?;
        if reply.status != CONFLICT {
            return Ok(reply);
        }
        let message = text(&reply.body, "/message");
        ensure!(!message.contains("\"hpa-guard\""), "invariant 1: {message}");
        api.apply(manifest, &format!("{}&force=true", self.manager())).await
    }

    /// A three-way patch: what differs from the stored object, and what the manifest has dropped.
    async fn patch(
        self,
        api: &Api,
        manifest: &Value,
        previous: Option<&Value>,
    ) -> Result<Option<Reply>> {
        let stored = api.read(manifest).await?;
        let applied = stored["metadata"]["annotations"][LAST_APPLIED].as_str();
        let applied: Option<Value> = applied.map(serde_json::from_str).transpose()?;
        let previous = if self == Self::Helm3 { previous } else { applied.as_ref() };

        let mut patch = json!({});
        if stored["metadata"] != stored["metadata"].with(manifest["metadata"].clone()) {
            patch["metadata"] = manifest["metadata"].clone();
        }
        if manifest.pointer(IMAGE) != stored.pointer(IMAGE) {
            patch["spec"]["template"] = manifest["spec"]["template"].clone();
        }
        let (count, had_one) = (
            &manifest["spec"]["replicas"],
            previous.is_some_and(|it| !it["spec"]["replicas"].is_null()),
        );
        if *count != stored["spec"]["replicas"] && (had_one || !count.is_null()) {
            patch["spec"]["replicas"] = count.clone();
        }
        if patch == json!({}) {
            return Ok(None);
        }
        let target = format!("{}?fieldManager={}", path_of(manifest), self.manager());
        let kind = "application/strategic-merge-patch+json";
        api.send(Method::PATCH, &target, kind, &patch).await.map(Some)
    }

    /// Reads, edits and puts, again and again while another write comes between.
    async fn replace(
        self,
        api: &Api,
        manifest: &Value,
        edit: impl Fn(&Value, &Value) -> Value,
    ) -> Result<Reply> {
        let api = api.as_program(self.manager());
        let put = async || api.put(&edit(manifest, &api.read(manifest).await?)).await;
        for _ in 1..20 {
            let reply = put().await?;
            if reply.status != CONFLICT {
                return Ok(reply);
            }
        }
        put().await
    }
}

pub const IMAGE: &str = "/spec/template/spec/containers/0/image";

/// The stored metadata, but of its labels and annotations only the Deployment's revision.
fn as_kapp_rebases(manifest: &Value, stored: &Value) -> Value {
    let revision = &stored["metadata"]["annotations"][REVISION];
    let metadata = stored["metadata"].with(json!({"labels": null, "annotations": null}));
    json!({"metadata": metadata.with(json!({"annotations": {REVISION: revision}}))})
        .with(manifest.clone())
}

fn as_an_operator_edits(manifest: &Value, stored: &Value) -> Value {
    let spec = &manifest["spec"];
    stored.with_spec(json!({"replicas": spec["replicas"], "template": spec["template"]}))
}
