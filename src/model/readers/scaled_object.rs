//! Reads a KEDA ScaledObject as an autoscaler.

use serde::Deserialize;

use super::bounded::bounded;
use super::metadata::{MAX_ITEMS, Metadata};
use crate::model::annotations::Problem;
use crate::model::{Autoscaler, AutoscalerKind, Condition, Name, ObjectRef};

const PAUSED: &str = "autoscaling.keda.sh/paused";
const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
const PAUSED_SCALE_OUT: &str = "autoscaling.keda.sh/paused-scale-out";
/// What Go reads as false. KEDA takes any other value as a pause.
const NOT_PAUSED: [&str; 6] = ["0", "f", "F", "false", "FALSE", "False"];
const DEFAULT_MAX: i32 = 100;

#[derive(Debug, Deserialize)]
pub struct ScaledObject {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Debug, Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "bounded::<MAX_ITEMS, _, _>")]
    conditions: Vec<Condition>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    scale_target_ref: ScaleTarget,
    idle_replica_count: Option<i32>,
    min_replica_count: Option<i32>,
    max_replica_count: Option<i32>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScaleTarget {
    api_version: Option<Name>,
    kind: Option<Name>,
    name: Name,
}

impl ScaledObject {
    pub fn into_autoscaler(self) -> (Autoscaler, Vec<Problem>) {
        let Self { metadata, spec, status } = self;
        // At zero its HPA is switched off, so only this tells that the triggers fail.
        let mut conditions = status.iter().flat_map(|status| &status.conditions);
        let fails = conditions.any(|it| match (&*it.r#type, &*it.status) {
            ("Ready", "False") | ("Fallback", "True") => true,
            // It has no reason until KEDA has looked, and has one if only some triggers fail.
            ("Ready", "Unknown") => !it.reason.is_empty(),
            _ => false,
        });
        let is_set = |key| metadata.annotation(key).is_some_and(|it| !NOT_PAUSED.contains(&it));
        let blind = fails || is_set(PAUSED_SCALE_OUT);
        let paused_at = metadata.annotation(PAUSED_REPLICAS);
        let is_told_to_pause = paused_at.is_some() || is_set(PAUSED);
        let paused = is_told_to_pause && metadata.deletion_timestamp.is_none();
        let desired = paused_at.and_then(|count| count.parse().ok()).unwrap_or(0);

        let ScaleTarget { api_version, kind, name } = spec.scale_target_ref;
        let or = |given: Option<Name>, default: &str| {
            given.filter(|given| !given.is_empty()).unwrap_or_else(|| default.into())
        };
        let target = ObjectRef {
            api_version: or(api_version, "apps/v1"),
            kind: or(kind, "Deployment"),
            name,
        };
        let (common, problems) = metadata.into_autoscaler(target);
        let min = spec.min_replica_count.unwrap_or(0);
        let autoscaler = Autoscaler {
            kind: AutoscalerKind::ScaledObject,
            min,
            max: spec.max_replica_count.unwrap_or(DEFAULT_MAX),
            desired,
            keda: true,
            paused,
            blind,
            holds_zero: spec.idle_replica_count.unwrap_or(min) == 0,
            ..common
        };
        (autoscaler, problems)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_has_kedas_defaults_and_is_paused_as_keda_reads_it() {
        for (annotations, paused) in [
            (json!({}), false),
            (json!({PAUSED: "false"}), false),
            (json!({PAUSED: "true"}), true),
            (json!({PAUSED: "yes please"}), true),
            (json!({PAUSED_REPLICAS: "0"}), true),
            (json!({"autoscaling.keda.sh/paused-scale-in": "true"}), false),
        ] {
            let object = json!({
                "metadata": {"namespace": "shop", "annotations": annotations},
                "spec": {"scaleTargetRef": {"name": "web"}},
            });
            let read = ScaledObject::deserialize(object).unwrap().into_autoscaler().0;
            assert_eq!((read.paused, read.min, read.max), (paused, 0, 100), "{annotations}");
            assert!(read.target.resolves_to("apps", "Deployment"));
        }
    }

    #[test]
    fn it_is_blind_while_a_trigger_fails_and_holds_zero_only_if_it_goes_there() {
        let read = |change: serde_json::Value| {
            let mut object = json!({"metadata": {}, "spec": {"scaleTargetRef": {"name": "web"}}});
            json_patch::merge(&mut object, &change);
            let read = ScaledObject::deserialize(object).unwrap().into_autoscaler().0;
            (read.blind, read.holds_zero)
        };
        for (kind, status, reason, is_blind) in [
            ("Ready", "True", "ScaledObjectReady", false),
            ("Ready", "Unknown", "", false),
            ("Ready", "Unknown", "PartialTriggerError", true),
            ("Ready", "False", "TriggerError", true),
            ("Fallback", "True", "FallbackExists", true),
            ("Fallback", "False", "NoFallbackFound", false),
        ] {
            let conditions = json!([{"type": kind, "status": status, "reason": reason}]);
            assert_eq!(read(json!({"status": {"conditions": conditions}})), (is_blind, true));
        }
        assert!(read(json!({"metadata": {"annotations": {PAUSED_SCALE_OUT: "true"}}})).0);
        assert!(!read(json!({"spec": {"minReplicaCount": 1}})).1);
        assert!(read(json!({"spec": {"minReplicaCount": 1, "idleReplicaCount": 0}})).1);
    }
}
