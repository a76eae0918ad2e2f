//! Seeded properties of the patch, over random objects, owners and HPAs.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::model::annotations::Freeze;
use crate::model::note::{HELD, RELEASE_NAME};
use crate::model::{Action, Autoscaler, ObjectRef, Overrides};
use crate::policy::{AUTOSCALER_USERS, FollowUpSettings};

const CASES: u64 = 4_000;
const MANAGERS: [&str; 4] = ["helm", "argocd-controller", "kube-controller-manager", "a/b~c"];

struct Case {
    guard: Guard,
    review: Value,
    path: Vec<&'static str>,
}

fn random_hpa(rng: &mut Rng, name: &str, kind: &Kind) -> Autoscaler {
    let (min, freeze) = (
        rng.i32(0..3),
        (rng.u8(..8) == 0)
            .then(|| Box::new(Freeze { replicas: rng.i32(0..4), ..Freeze::default() })),
    );
    let autoscaler = Autoscaler {
        name: name.into(),
        min,
        max: min + rng.i32(1..4),
        desired: rng.i32(0..6),
        keda: rng.u8(..6) == 0,
        blind: rng.u8(..4) == 0,
        holds_zero: min == 0 && rng.bool(),
        overrides: Overrides { freeze, ..Overrides::default() },
        ..Autoscaler::default()
    };
    let target = ObjectRef {
        api_version: kind.api_version("v1").into(),
        kind: kind.name.as_str().into(),
        name: "web".into(),
    };
    Autoscaler { namespace: "shop".into(), target, ..autoscaler }
}

fn random_owners(rng: &mut Rng, path: &[&str]) -> Value {
    let keys: Vec<_> = path.iter().map(|field| format!("f:{field}")).collect();
    let mut entries = Vec::new();
    for (manager, operation) in
        MANAGERS.into_iter().flat_map(|name| [(name, "Apply"), (name, "Update")])
    {
        let mut fields = json!({});
        for depth in 0..keys.len() {
            for sibling in
                ["f:other", "."].into_iter().filter(|sibling| depth > 0 || *sibling != ".")
            {
                if rng.u8(..4) == 0 {
                    json_patch::merge(&mut fields, &nest(&keys[..depth], json!({sibling: {}})));
                }
            }
        }
        if rng.bool() {
            json_patch::merge(&mut fields, &nest(&keys, json!({})));
        }
        if rng.u8(..3) == 0 && fields != json!({}) {
            entries.push(json!({
                "manager": manager,
                "operation": operation,
                "apiVersion": "v1",
                "fieldsType": "FieldsV1",
                "fieldsV1": fields,
            }));
        }
    }
    rng.shuffle(&mut entries);
    entries.into()
}

fn random_object(rng: &mut Rng, path: &[&str]) -> Value {
    let mut object = json!({"metadata": {"name": "web", "labels": {"a": "b"}}});
    if rng.u8(..8) > 0 {
        object["metadata"]["managedFields"] = random_owners(rng, path);
    }
    let depth = if rng.u8(..5) > 0 { path.len() } else { rng.usize(..path.len()) };
    let leaf = if depth == path.len() { json!(rng.i32(0..7)) } else { json!({"other": 1}) };
    json_patch::merge(&mut object, &nest(&path[..depth], leaf));
    object
}

fn random_case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let custom = "caches.example.com:Cache:.spec.size.shards".parse().unwrap();
    let (kind, mut path) = if rng.bool() {
        (custom, vec!["spec", "size", "shards"])
    } else {
        (Kind::always_guarded()[0].clone(), vec!["spec", "replicas"])
    };
    let (operation, subresource) =
        rng.choice([("UPDATE", ""), ("UPDATE", ""), ("UPDATE", "scale"), ("CREATE", "")]).unwrap();
    if subresource == "scale" {
        path = vec!["spec", "replicas"];
    }
    let hpas: Vec<_> = ["a", "b"][..rng.choice([0, 1, 1, 1, 2]).unwrap()]
        .iter()
        .map(|name| random_hpa(rng, name, &kind))
        .collect();
    let request = json!({
        "uid": "u",
        "resource": {"group": kind.group, "version": "v1", "resource": kind.resource},
        "subResource": subresource,
        "namespace": "shop",
        "name": "web",
        "operation": operation,
        "userInfo": {"username": if rng.u8(..6) == 0 { AUTOSCALER_USERS[0] } else { "operator" }},
        "options": {"fieldManager": rng.bool().then(|| rng.choice(MANAGERS))},
        "object": random_object(rng, &path),
        "oldObject": (operation == "UPDATE").then(|| random_object(rng, &path)),
    });
    let settings = Settings { release_ownership: rng.u8(..5) > 0, ..Settings::default() };
    Case {
        guard: Guard::new(settings, vec![kind], Index::fixed(hpas)),
        review: json!({"request": request}),
        path,
    }
}

impl Case {
    /// The answer, and the object as the API server would have it after the patch.
    fn pass(&self) -> (Answer, Value) {
        let answer =
            self.guard.answer(self.review.to_string().as_bytes(), Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(answer.fault, None, "{}", self.review);
        let mut object = self.review["request"]["object"].clone();
        json_patch::patch(&mut object, &answer.patch)
            .unwrap_or_else(|error| panic!("{error}: {:?} on {}", answer.patch, self.review));
        (answer, object)
    }

    /// Every leaf of the object but the count, and every claim but those on the count.
    fn all_but_the_count(&self, object: &Value) -> BTreeSet<String> {
        let mut object = object.clone();
        let mut found = BTreeSet::new();
        let owners =
            object["metadata"].as_object_mut().unwrap().remove("managedFields").unwrap_or_default();
        for entry in owners.as_array().into_iter().flatten() {
            leaves(
                &entry["fieldsV1"],
                &format!("{} {} ", entry["manager"], entry["operation"]),
                &mut found,
            );
        }
        leaves(&object, "", &mut found);
        let (count, claim) =
            (format!("/{}=", self.path.join("/")), format!("/f:{}=", self.path.join("/f:")));
        found.retain(|leaf| !leaf.starts_with(&count) && !leaf.contains(&claim));
        found
    }
}

/// In a set of managed fields, `{}` and `{".": {}}` claim the same thing.
fn leaves(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => {
            for (key, field) in fields {
                leaves(
                    field,
                    &if key == "." { path.to_owned() } else { format!("{path}/{key}") },
                    found,
                );
            }
        }
        None => drop(found.insert(format!("{path}={value}"))),
    }
}

#[test]
fn every_patch_applies_and_changes_only_the_count_and_its_ownership() {
    let (mut counts, mut owners) = (0, 0);
    for seed in 0..CASES {
        let case = random_case(seed);
        let (answer, patched) = case.pass();
        assert_eq!(
            case.all_but_the_count(&patched),
            case.all_but_the_count(&case.review["request"]["object"]),
            "seed {seed}"
        );
        assert!(
            answer.refusal.is_none() || case.review["request"]["subResource"] == "scale",
            "seed {seed}"
        );
        if let Some(record) = answer.records.iter().find(|record| record.action == Action::Held) {
            assert_eq!(
                patched.pointer(&format!("/{}", case.path.join("/"))),
                Some(&json!(record.result)),
                "seed {seed}"
            );
            counts += 1;
        }
        owners += u64::from(patched["metadata"] != case.review["request"]["object"]["metadata"]);
    }
    assert!(
        counts > CASES / 10 && owners > CASES / 10,
        "too few cases were patched: {counts}, {owners}"
    );
}

#[test]
fn a_held_write_keeps_the_revision_and_gets_a_note_whatever_annotations_it_has() {
    const REVISION: &str = "deployment.kubernetes.io/revision";
    let release = json!({RELEASE_NAME: "web"});
    let (mut holds, mut notes) = (0, 0);
    for seed in 0..CASES {
        let mut case = random_case(seed);
        case.guard.settings.follow_up = Some(FollowUpSettings::default());
        let request = &mut case.review["request"];
        if request["operation"] != "UPDATE" || request["subResource"] != "" {
            continue;
        }
        let annotations = Rng::with_seed(seed).choice([Value::Null, json!({}), release.clone()]);
        request["object"]["metadata"]["annotations"] = annotations.unwrap();
        request["oldObject"]["metadata"]["annotations"] = json!({REVISION: "4"});

        let (answer, patched) = case.pass();
        let hold = answer.records.iter().find(|record| record.action == Action::Held);
        let is_noted =
            hold.is_some_and(|hold| hold.hpas.is_empty() || hold.reason != "count-dropped");
        let annotations = &patched["metadata"]["annotations"];
        assert_eq!(annotations[REVISION] == "4", hold.is_some(), "seed {seed}");
        assert_eq!(annotations[HELD].is_string(), is_noted, "seed {seed}");
        holds += u64::from(hold.is_some());
        notes += u64::from(annotations[HELD].is_string());
    }
    assert!(holds > CASES / 10 && notes > CASES / 10, "too few cases: {holds}, {notes}");
}

#[test]
fn a_misspelt_kind_gets_a_warning_in_each_form_that_doctor_finds() {
    let guard = Guard::new(Settings::default(), Vec::new(), Index::fixed([]));
    for (kind, expected) in
        [("Deployments", 1), ("deployments", 1), ("DEPLOYMENT", 1), ("deployment", 0)]
    {
        let target = json!({"apiVersion": "apps/v1", "kind": kind, "name": "web"});
        let request = json!({
            "uid": "u",
            "resource": {"group": "autoscaling", "resource": "horizontalpodautoscalers"},
            "operation": "CREATE",
            "object": {"metadata": {}, "spec": {"scaleTargetRef": target, "maxReplicas": 2}},
        });
        let answer =
            guard.answer(json!({"request": request}).to_string().as_bytes(), Timestamp::UNIX_EPOCH);
        let warnings = answer.unwrap().warnings.concat();
        assert_eq!(warnings.matches("use kind Deployment in").count(), expected, "{kind}");
    }
}

#[test]
fn a_review_that_makes_no_sense_is_allowed_with_its_uid() {
    let guard = Guard::new(Settings::default(), Vec::new(), Index::fixed([]));
    let review: Value = serde_json::from_str(include_str!("../../examples/review.json")).unwrap();
    for (pointer, nonsense) in [
        ("/request/object/spec/replicas", json!("three")),
        ("/request/object/spec/replicas", json!(-1)),
        ("/request/object/spec/replicas", json!(1_i64 << 40)),
        ("/request/oldObject", Value::Null),
        ("/request/object", json!(7)),
        ("/request/resource", json!("deployments")),
    ] {
        let mut broken = review.clone();
        *broken.pointer_mut(pointer).unwrap() = nonsense;
        let answer = guard.answer(broken.to_string().as_bytes(), Timestamp::UNIX_EPOCH).unwrap();
        let wire: Value = serde_json::from_slice(&answer.to_wire(None).unwrap()).unwrap();
        assert_eq!(
            wire["response"],
            json!({"uid": review["request"]["uid"], "allowed": true}),
            "{pointer}"
        );
        assert_eq!(answer.reason, Reason::Unreadable, "{pointer}");
    }
}
