//! Reads an HPA, of any API version, as an autoscaler.

use jiff::Timestamp;
use serde::Deserialize;

use super::bounded::bounded;
use super::metadata::{MAX_ITEMS, Metadata};
use crate::model::annotations::Problem;
use crate::model::protocol::SCALE_WEBHOOK;
use crate::model::windows::NOTICED_WITHIN;
use crate::model::{Autoscaler, Name, ObjectRef};

/// Only the fields that the rules use, so that nothing else can make an HPA unreadable.
#[derive(Debug, Deserialize)]
pub struct HpaObject {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    scale_target_ref: ObjectRef,
    min_replicas: Option<i32>,
    max_replicas: i32,
    behavior: Option<Behavior>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Behavior {
    scale_up: Option<Direction>,
    scale_down: Option<Direction>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Direction {
    select_policy: Option<Name>,
    #[serde(default, deserialize_with = "bounded::<MAX_ITEMS, _, _>")]
    policies: Vec<Typed>,
}

/// A scaling policy, or a metric's slot in the status.
#[derive(Debug, Deserialize)]
struct Typed {
    #[serde(default)]
    r#type: Name,
}

impl Direction {
    fn is_disabled(&self) -> bool {
        self.select_policy.as_deref() == Some("Disabled")
    }

    /// A percentage of 0 is 0. The default policies are one of each type.
    fn adds_to_zero(&self) -> bool {
        let mut adds = self.policies.iter().map(|policy| policy.r#type == "Pods");
        if self.select_policy.as_deref() == Some("Min") {
            !self.policies.is_empty() && adds.all(|adds| adds)
        } else {
            self.policies.is_empty() || adds.any(|adds| adds)
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    desired_replicas: Option<i32>,
    current_replicas: Option<i32>,
    #[serde(default, deserialize_with = "bounded::<MAX_ITEMS, _, _>")]
    conditions: Vec<Condition>,
    #[serde(default, deserialize_with = "bounded::<MAX_ITEMS, _, _>")]
    current_metrics: Vec<Typed>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    /// The controller cannot read or write the target's count, and not because the guard refused
    /// it or because it lost one race. It gives the API server's error only as text.
    pub fn says_it_cannot_scale(&self) -> bool {
        (self.r#type.as_str(), self.status.as_str()) == ("AbleToScale", "False")
            && !self.message.contains(&format!("\"{SCALE_WEBHOOK}\" denied"))
            && !self.message.contains("the object has been modified")
    }
}

impl HpaObject {
    pub fn into_autoscaler(self) -> (Autoscaler, Vec<Problem>) {
        let Self { metadata, spec, status } = self;
        let status = status.unwrap_or_default();
        let conditions = status.conditions;
        let condition = |name| conditions.iter().find(|condition| condition.r#type == name);
        let inactive = condition("ScalingActive").filter(|active| active.status == "False");
        let disabled = inactive.is_some_and(|inactive| inactive.reason == "ScalingDisabled");
        let (min, desired) = (spec.min_replicas.unwrap_or(1), status.desired_replicas.unwrap_or(0));
        // A server that has the condition disables an HPA at any zero without it. One that has not
        // goes on computing there, and so wants 0 and stays active.
        let rests_at_zero =
            min == 0 && desired == 0 && condition("ScalingActive").is_some() && !disabled;
        let holds_zero = condition("ScaledToZero").map_or(rests_at_zero, |it| it.status == "True");
        let Behavior { scale_up, scale_down } = spec.behavior.unwrap_or_default();
        let [up, down] = [scale_up, scale_down].map(Option::unwrap_or_default);

        let lost_target = condition("AbleToScale").filter(|able| able.reason == "FailedGetScale");
        // With no earlier state to compare: it lost its target about when that was last written.
        let is_retargeted =
            lost_target.zip(metadata.target_written()).is_some_and(|(lost, written)| {
                Some(written) > metadata.creation_timestamp
                    && lost
                        .last_transition_time
                        .is_some_and(|lost| lost.duration_since(written) <= NOTICED_WITHIN)
            });

        let keda = metadata.is_made_by_keda();
        let (mut common, problems) = metadata.into_autoscaler(spec.scale_target_ref);
        // At 0 the condition stands still.
        let switched = condition("ScalingActive").and_then(|it| it.last_transition_time);
        let end = common.overrides.freeze.as_ref().and_then(|freeze| freeze.until);
        common.overrides.has_run_since_freeze = end.is_some() && switched > end;
        let autoscaler = Autoscaler {
            min,
            max: spec.max_replicas,
            desired,
            current: status.current_replicas.unwrap_or(0),
            finds_target: lost_target.is_none(),
            is_retargeted,
            keda,
            blind: (inactive.is_some() && !disabled)
                || conditions.iter().any(Condition::says_it_cannot_scale)
                // The metric that fails may be the one that sees the load.
                || status.current_metrics.iter().any(|slot| slot.r#type.is_empty())
                || up.is_disabled(),
            is_inert: up.is_disabled() && down.is_disabled(),
            holds_zero: holds_zero && up.adds_to_zero(),
            ..common
        };
        (autoscaler, problems)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(metadata: &Value, conditions: &[[&str; 4]]) -> Autoscaler {
        let condition = |[kind, status, reason, message]: &[&str; 4]| {
            json!({
                "type": kind,
                "status": status,
                "reason": reason,
                "message": message,
            })
        };
        let target = json!({"kind": "Deployment", "name": "web"});
        let conditions: Value = conditions.iter().map(condition).collect();
        let hpa = json!({
            "metadata": metadata,
            "spec": {"scaleTargetRef": target, "minReplicas": 0, "maxReplicas": 5},
            "status": {"conditions": conditions, "currentMetrics": [{"type": "Pods"}]},
        });
        HpaObject::deserialize(hpa).unwrap().into_autoscaler().0
    }

    fn with_conditions(conditions: &[[&str; 4]]) -> Autoscaler {
        read(&json!({}), conditions)
    }

    #[test]
    fn an_hpa_is_blind_if_it_cannot_compute_or_write_a_count() {
        let denied_by = |webhook| format!("admission webhook \"{webhook}\" denied the request: no");
        let conflict = "Operation cannot be fulfilled: the object has been modified; please retry";
        for (condition, expected) in [
            (["ScalingActive", "False", "FailedGetResourceMetric", ""], true),
            (["ScalingActive", "False", "ScalingDisabled", ""], false),
            (["AbleToScale", "True", "ReadyForNewScale", ""], false),
            (["AbleToScale", "False", "FailedGetScale", "forbidden"], true),
            (["AbleToScale", "False", "FailedUpdateScale", &denied_by("policy.example")], true),
            (["AbleToScale", "False", "FailedUpdateScale", &denied_by(SCALE_WEBHOOK)], false),
            (["AbleToScale", "False", "FailedUpdateScale", conflict], false),
        ] {
            assert_eq!(with_conditions(&[condition]).blind, expected, "{condition:?}");
        }
        assert!(!with_conditions(&[]).blind);
    }

    fn with(behavior: &Value, metrics: &Value) -> Autoscaler {
        let target = json!({"kind": "Deployment", "name": "web"});
        let conditions = json!([{"type": "ScaledToZero", "status": "True"}]);
        let hpa = json!({
            "metadata": {},
            "spec": {"scaleTargetRef": target, "maxReplicas": 5, "behavior": behavior},
            "status": {"conditions": conditions, "currentMetrics": metrics},
        });
        HpaObject::deserialize(hpa).unwrap().into_autoscaler().0
    }

    #[test]
    fn one_failing_metric_or_a_disabled_way_up_makes_it_blind() {
        let (off, working) = (json!({"selectPolicy": "Disabled"}), json!([{"type": "Resource"}]));
        for (behavior, metrics, expected) in [
            (Value::Null, Value::Null, (false, false)),
            (Value::Null, json!([{"type": "Resource"}, {"type": ""}]), (true, false)),
            (json!({"scaleDown": off}), working.clone(), (false, false)),
            (json!({"scaleUp": off}), working.clone(), (true, false)),
            (json!({"scaleUp": off, "scaleDown": off}), working, (true, true)),
        ] {
            let read = with(&behavior, &metrics);
            assert_eq!((read.blind, read.is_inert), expected, "{behavior} {metrics}");
        }
    }

    #[test]
    fn it_cannot_leave_zero_by_a_percentage() {
        let [pods, percent] = ["Pods", "Percent"].map(|kind| json!({"type": kind}));
        for (up, expected) in [
            (json!({}), true),
            (json!({"policies": [percent]}), false),
            (json!({"policies": [percent, pods]}), true),
            (json!({"policies": [percent, pods], "selectPolicy": "Min"}), false),
            (json!({"policies": [pods], "selectPolicy": "Min"}), true),
            (json!({"selectPolicy": "Min"}), false),
        ] {
            assert_eq!(with(&json!({"scaleUp": up}), &Value::Null).holds_zero, expected, "{up}");
        }
    }

    #[test]
    fn zero_is_the_hpas_by_its_condition_or_else_if_it_stays_active_there() {
        let disabled = ["ScalingActive", "False", "ScalingDisabled", ""];
        assert!(with_conditions(&[disabled, ["ScaledToZero", "True", "", ""]]).holds_zero);
        assert!(!with_conditions(&[["ScaledToZero", "False", "", ""]]).holds_zero);
        assert!(!with_conditions(&[disabled]).holds_zero);
        assert!(with_conditions(&[["ScalingActive", "True", "", ""]]).holds_zero);
        assert!(!with_conditions(&[]).holds_zero);
    }

    #[test]
    fn a_status_belongs_to_the_old_target_until_the_controller_decides_for_the_new() {
        let state = |target: &str, current, desired, finds_target| Autoscaler {
            target: ObjectRef { name: target.into(), ..ObjectRef::default() },
            current,
            desired,
            finds_target,
            ..Autoscaler::default()
        };
        let mut known = state("old", 12, 12, true);
        for (what, next, expected) in [
            ("its workload is deleted", state("old", 12, 12, false), false),
            ("it is aimed elsewhere", state("new", 12, 12, false), true),
            ("nothing new", state("new", 12, 12, false), true),
            ("it finds the target but no metrics", state("new", 1, 12, true), true),
            ("it decides", state("new", 1, 2, true), false),
            ("it is aimed back", state("old", 1, 2, true), true),
            ("it finds the same count right", state("old", 2, 2, true), false),
        ] {
            known = next.succeeding(&known);
            assert_eq!(known.is_retargeted, expected, "{what}");
        }
    }

    #[test]
    fn at_first_sight_a_target_that_was_lost_as_it_was_written_is_a_new_one() {
        let at = |minute: i32| format!("2030-01-01T00:{minute:02}:00Z");
        for (written, lost, expected) in
            [(0, 0, false), (0, 9, false), (5, 9, false), (9, 9, true), (9, 5, true)]
        {
            let entry =
                json!({"time": at(written), "fieldsV1": {"f:spec": {"f:scaleTargetRef": {}}}});
            let lost = json!({
                "type": "AbleToScale",
                "reason": "FailedGetScale",
                "lastTransitionTime": at(lost),
            });
            let hpa = json!({
                "metadata": {"creationTimestamp": at(0), "managedFields": [entry]},
                "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 5},
                "status": {"conditions": [lost]},
            });
            let read = HpaObject::deserialize(&hpa).unwrap().into_autoscaler().0;
            assert_eq!(read.is_retargeted, expected, "{hpa}");
        }
    }

    #[test]
    fn an_hpa_is_kedas_by_its_owner_or_its_label() {
        let owned_by = |api_version| {
            let owner = json!({"apiVersion": api_version, "kind": "ScaledObject", "name": "web"});
            json!({"ownerReferences": [owner]})
        };
        let managed_by = |name| json!({"labels": {"app.kubernetes.io/managed-by": name}});
        for (metadata, expected) in [
            (owned_by("keda.sh/v1alpha1"), true),
            (owned_by("other.example/v1"), false),
            (managed_by("keda-operator"), true),
            (managed_by("Helm"), false),
        ] {
            assert_eq!(read(&metadata, &[]).keda, expected, "{metadata}");
        }
    }
}
