//! The requests that each kind of writer sends for a deploy.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use fastrand::Rng;
use lab::objects::{Edit, path_of, text};
use lab::{Api, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use super::promises::Ask;
use super::witness::Version;
use crate::support::name;

const IMAGE: &str = "/spec/template/spec/containers/0/image";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub const REVISION: &str = "deployment.kubernetes.io/revision";
const CONFLICT: u16 = 409;

/// A workload, as its writers know it.
pub struct Release {
    /// With no count.
    pub workload: Value,
    /// The last that was accepted from each field manager, as a Helm release keeps it.
    manifests: HashMap<String, Value>,
}

impl Release {
    pub async fn install(api: &Api, by: Writer, workload: &Value) -> Result<(Self, Reply)> {
        let manifest = by.mark(workload, name(workload));
        let created = by.create(api, &manifest).await?;
        let workload = workload.with_spec(json!({"replicas": null}));
        let release = Self { workload, manifests: [(by.manager(), manifest)].into() };
        let created = release.finish(api, by).await?.unwrap_or(created);
        Ok((release, created))
    }

    /// There is no reply if the tool finds nothing to change.
    pub async fn deploy(
        &mut self,
        api: &Api,
        by: Writer,
        count: Option<i64>,
        image: &str,
    ) -> Result<(Ask, Option<Reply>)> {
        let mut bare = self.workload.with_spec(json!({"replicas": count}));
        *bare.pointer_mut(IMAGE).unwrap() = image.into();
        let (manifest, mut drops) = (by.mark(&bare, name(&bare)), true);
        let reply = match by {
            Writer::Helm3 | Writer::KubectlClientSide | Writer::UnknownPatcher => {
                let previous = self.manifests.get(&by.manager());
                let patch = by.three_way(&manifest, previous, &api.read(&manifest).await?)?;
                drops = patch.pointer("/spec/replicas").is_some();
                by.patch(api, &manifest, &patch).await?
            }
            Writer::Kapp => Some(by.replace(api, &manifest, as_kapp_rebases).await?),
            Writer::Operator => Some(by.replace(api, &manifest, as_an_operator_edits).await?),
            _ => Some(by.apply(api, &manifest).await?),
        };
        if reply.as_ref().is_none_or(|reply| reply.status < 300) {
            self.manifests.insert(by.manager(), manifest);
        }
        Ok((count.map_or(if drops { Ask::Dropped } else { Ask::Nothing }, Ask::Count), reply))
    }

    /// After each write, kapp stores its manifest in a second one.
    pub async fn finish(&self, api: &Api, by: Writer) -> Result<Option<Reply>> {
        let record = |manifest: &Value, stored: &Value| {
            stored.with_annotation("kapp.k14s.io/original", &manifest.to_string())
        };
        if by == Writer::Kapp {
            by.replace(api, &self.manifests[&by.manager()], record).await?.ok().map(Some)
        } else {
            Ok(None)
        }
    }
}

/// None of them writes again unless the script says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writer {
    Helm4,
    Helm3,
    KubectlServerSide,
    KubectlClientSide,
    Kapp,
    Operator,
    /// It applies with force.
    ApplyingOperator,
    /// Its field manager ends in this random suffix, as Pulumi's does.
    UnknownApplier(u32),
    UnknownPatcher,
}

impl Writer {
    pub fn any(rng: &mut Rng) -> Self {
        let all = [
            Self::Helm4,
            Self::Helm3,
            Self::KubectlServerSide,
            Self::KubectlClientSide,
            Self::Kapp,
            Self::Operator,
            Self::ApplyingOperator,
            Self::UnknownApplier(rng.u32(..)),
            Self::UnknownPatcher,
        ];
        rng.choice(all).unwrap()
    }

    fn program(self) -> &'static str {
        match self {
            Self::Helm4 | Self::Helm3 => "helm",
            Self::KubectlServerSide => "kubectl",
            Self::KubectlClientSide => "kubectl-client-side-apply",
            Self::Kapp => "kapp",
            Self::Operator => "shop-operator",
            Self::ApplyingOperator => "till-operator",
            Self::UnknownApplier(_) => "stacker",
            Self::UnknownPatcher => "shipwright",
        }
    }

    pub fn manager(self) -> String {
        match self {
            Self::UnknownApplier(suffix) => format!("{}-{suffix:08x}", self.program()),
            _ => self.program().to_owned(),
        }
    }

    fn applies(self) -> bool {
        use Writer::{ApplyingOperator, Helm4, KubectlServerSide, UnknownApplier};
        matches!(self, Helm4 | KubectlServerSide | ApplyingOperator | UnknownApplier(_))
    }

    /// An apply removes a field only if nobody else owns it.
    pub fn can_drop(self, stored: &Version) -> bool {
        !self.applies() || stored.owners == [format!("{}/Apply", self.manager())]
    }

    /// Whether its request tells a dropped count from a count of 1.
    pub fn shows_a_drop(self) -> bool {
        self.applies() || self == Self::KubectlClientSide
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
            _ => manifest.clone(),
        }
    }

    pub async fn create(self, api: &Api, object: &Value) -> Result<Reply> {
        if self.applies() {
            return self.apply(api, object).await?.ok();
        }
        api.as_program(self.program()).create(object).await
    }

    /// On a conflict, the person runs it again with force.
    async fn apply(self, api: &Api, manifest: &Value) -> Result<Reply> {
        let apply =
            async |force| api.apply(manifest, &format!("{}&force={force}", self.manager())).await;
        let reply = apply(self == Self::ApplyingOperator).await?;
        if reply.status != CONFLICT {
            return Ok(reply);
        }
        let message = text(&reply.body, "/message");
        ensure!(!message.contains("\"hpa-guard\""), "invariant 1: {message}");
        apply(true).await
    }

    /// What differs from the stored object, and what the manifest has dropped since the previous.
    fn three_way(
        self,
        manifest: &Value,
        previous: Option<&Value>,
        stored: &Value,
    ) -> Result<Value> {
        let applied = stored["metadata"]["annotations"][LAST_APPLIED].as_str();
        let applied: Option<Value> = applied.map(serde_json::from_str).transpose()?;
        let previous = if self == Self::KubectlClientSide { applied.as_ref() } else { previous };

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
        Ok(patch)
    }

    async fn patch(self, api: &Api, manifest: &Value, patch: &Value) -> Result<Option<Reply>> {
        if *patch == json!({}) {
            return Ok(None);
        }
        let target = format!("{}?fieldManager={}", path_of(manifest), self.manager());
        let kind = "application/strategic-merge-patch+json";
        api.send(Method::PATCH, &target, kind, patch).await.map(Some)
    }

    /// Reads, edits and puts, again and again while another write comes between.
    async fn replace(
        self,
        api: &Api,
        manifest: &Value,
        edit: impl Fn(&Value, &Value) -> Value,
    ) -> Result<Reply> {
        let api = api.as_program(self.program());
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
