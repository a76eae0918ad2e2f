//! Reads and writes the `/scale` subresource of any kind.

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::kinds;
use crate::model::{Autoscaler, protocol};

/// Kubernetes' own kinds answer with `autoscaling/v1`, and an OpenShift DeploymentConfig with
/// `extensions/v1beta1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scale {
    pub replicas: i32,
    pub status_replicas: i32,
    /// In the form that a list takes.
    pub selector: Option<String>,
}

impl Scale {
    fn read(object: &Value) -> Self {
        // Zero is left out.
        let count = |part: &str| {
            object[part]["replicas"].as_i64().and_then(|count| count.try_into().ok()).unwrap_or(0)
        };
        let status = &object["status"];
        let mut texts = ["targetSelector", "selector"].into_iter().map(|key| status[key].as_str());
        let selector = texts.find_map(|text| text.filter(|text| !text.is_empty()));
        let of_labels = || {
            let labels = status["selector"].as_object()?.iter();
            let terms = labels.filter_map(|(key, value)| Some([key, value.as_str()?].join("=")));
            Some(terms.collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
        };
        Self {
            replicas: count("spec"),
            status_replicas: count("status"),
            selector: selector.map(String::from).or_else(of_labels),
        }
    }
}

/// How the API server answered a write.
pub enum Written {
    /// The guard may have changed the count.
    Stored(Scale),
    RefusedByFreeze(kube::Error),
    /// It was refused by RBAC, a policy or another of the guard's rules.
    Refused(kube::Error),
}

impl Written {
    pub fn is_refused_by_freeze(&self) -> bool {
        matches!(self, Self::RefusedByFreeze(_))
    }

    pub fn stored(self) -> kube::Result<Scale> {
        match self {
            Self::Stored(scale) => Ok(scale),
            Self::RefusedByFreeze(error) | Self::Refused(error) => Err(error),
        }
    }
}

/// The `/scale` of one workload.
pub struct Scaler {
    api: Api<DynamicObject>,
    name: String,
}

impl Scaler {
    /// Looks up the kind of an autoscaler's target.
    pub async fn find(client: &Client, autoscaler: &Autoscaler) -> Result<Self> {
        let resource = kinds::scalable(client, &autoscaler.target).await?;
        Self::new(client, autoscaler, resource.as_ref())
    }

    /// `resource` is what [`kinds::scalable`] made of the target's kind.
    pub fn new(
        client: &Client,
        autoscaler: &Autoscaler,
        resource: Option<&ApiResource>,
    ) -> Result<Self> {
        let Autoscaler { kind, namespace, name, target, .. } = autoscaler;
        let resource = resource.with_context(|| {
            format!(
                "{} {name} targets kind {} in \"{}\", which cannot be scaled",
                kind.noun(),
                target.kind,
                target.api_version
            )
        })?;
        let api = Api::namespaced_with(client.clone(), namespace, resource);
        Ok(Self { api, name: target.name.to_string() })
    }

    pub async fn read(&self) -> kube::Result<Scale> {
        Ok(Scale::read(&self.api.get_subresource("scale", &self.name).await?.data))
    }

    /// With no count it changes nothing, and so shows whether the user may write.
    pub async fn write(&self, count: Option<i32>, params: &PatchParams) -> kube::Result<Written> {
        let change = count.map_or_else(|| json!({}), |count| json!({"spec": {"replicas": count}}));
        match self.api.patch_subresource("scale", &self.name, params, &Patch::Merge(change)).await {
            Ok(stored) => Ok(Written::Stored(Scale::read(&stored.data))),
            Err(kube::Error::Api(status)) if status.code < 500 => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let causes = causes.map(|cause| (&*cause.field, &*cause.reason));
                Ok(if protocol::is_refused_by_freeze(causes) {
                    Written::RefusedByFreeze(kube::Error::Api(status))
                } else {
                    Written::Refused(kube::Error::Api(status))
                })
            }
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_a_scale_read_alike() {
        let labels = json!({"app": "web", "tier": "front"});
        for status in [
            json!({"replicas": 2, "selector": "app=web,tier=front"}),
            json!({"replicas": 2, "selector": labels, "targetSelector": "app=web,tier=front"}),
            json!({"replicas": 2, "selector": labels}),
        ] {
            let selector = Some("app=web,tier=front".to_owned());
            assert_eq!(
                Scale::read(&json!({"spec": {}, "status": status})),
                Scale { replicas: 0, status_replicas: 2, selector }
            );
        }
        let bare = json!({"spec": {"replicas": 3}, "status": {"selector": ""}});
        assert_eq!(Scale::read(&bare), Scale { replicas: 3, status_replicas: 0, selector: None });
    }
}
