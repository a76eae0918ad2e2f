//! A ScaledObject as KEDA's CRD has it.
#![expect(dead_code, reason = "to read a field is to check it")]

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerBehavior;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i32")]
pub struct AtLeast<const LEAST: i32>(pub i32);

impl<const LEAST: i32> TryFrom<i32> for AtLeast<LEAST> {
    type Error = String;

    fn try_from(number: i32) -> Result<Self, String> {
        let refusal = || format!("is {number}, and must be at least {LEAST}");
        (number >= LEAST).then_some(Self(number)).ok_or_else(refusal)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaledObject {
    api_version: ApiVersion,
    kind: String,
    pub metadata: Value,
    pub spec: Spec,
    status: Option<Value>,
}

#[derive(Deserialize)]
enum ApiVersion {
    #[serde(rename = "keda.sh/v1alpha1")]
    V1Alpha1,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub scale_target_ref: Target,
    polling_interval: Option<AtLeast<1>>,
    initial_cooldown_period: Option<AtLeast<0>>,
    cooldown_period: Option<AtLeast<0>>,
    pub idle_replica_count: Option<AtLeast<0>>,
    pub min_replica_count: Option<AtLeast<0>>,
    pub max_replica_count: Option<AtLeast<1>>,
    #[serde(default)]
    pub advanced: Advanced,
    #[serde(default)]
    pub triggers: Vec<Trigger>,
    pub fallback: Option<Fallback>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub name: String,
    api_version: String,
    pub kind: String,
    env_source_container_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Advanced {
    pub horizontal_pod_autoscaler_config: HpaConfig,
    restore_to_original_replica_count: bool,
    pub scaling_modifiers: Modifiers,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HpaConfig {
    pub name: String,
    behavior: HorizontalPodAutoscalerBehavior,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Modifiers {
    pub formula: String,
    pub target: String,
    activation_target: String,
    metric_type: Option<ExternalType>,
}

#[derive(Deserialize, PartialEq)]
enum ExternalType {
    AverageValue,
    Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    pub r#type: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub use_cached_metrics: bool,
    pub metadata: BTreeMap<String, String>,
    authentication_ref: Option<Authentication>,
    #[serde(default)]
    pub metric_type: String,
}

#[derive(Deserialize)]
struct Authentication {
    name: String,
    kind: Option<AuthenticationKind>,
}

#[derive(Deserialize)]
enum AuthenticationKind {
    TriggerAuthentication,
    ClusterTriggerAuthentication,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    failure_threshold: AtLeast<0>,
    replicas: AtLeast<0>,
    pub behavior: Option<FallbackBehavior>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum FallbackBehavior {
    Static,
    CurrentReplicas,
    CurrentReplicasIfHigher,
    CurrentReplicasIfLower,
    ScalingModifiers,
}
