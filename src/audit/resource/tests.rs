use serde_json::{Value, json};

use super::*;
use crate::model::{Action, Mode, Record, Via};

const STORED: &str = include_str!("../../../tests/fixtures/replicaaudit-v1.json");

fn stored() -> Value {
    serde_json::from_str(STORED).unwrap()
}

fn open(object: &Value) -> ReplicaAudit {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn cursor(replica: &str, sequence: u64) -> Cursor {
    Cursor { replica: replica.into(), sequence }
}

#[test]
fn a_version_1_resource_opens_whole() {
    assert_eq!(serde_json::to_value(open(&stored())).unwrap(), stored());
}

#[test]
fn a_record_that_was_stored_as_passed_opens_with_its_true_words() {
    let stored = include_str!("../../../tests/fixtures/released-3719287/replicaaudit.json");
    let ReplicaAudit { ledger, skipped, .. } = serde_json::from_str(stored).unwrap();
    assert_eq!((ledger.history.len(), skipped), (13, 0));
    let Record { action, write, reason, .. } = &*ledger.history[12].record;
    assert_eq!((*action, *write, &**reason), (Action::Frozen, Via::Setting, "freeze-set"));
}

#[test]
fn an_unconfirmed_change_outlasts_a_rewrite_by_a_pod_that_does_not_know_the_word() {
    // As release 0.2.0 stores any action that is newer than itself.
    let mut object = stored();
    let words = json!({"action": "passed", "reason": "unconfirmed/setting:freeze-set"});
    json_patch::merge(&mut object["history"][0], &words);
    let ledger = open(&object).ledger;
    let Record { action, write, reason, .. } = ledger.latest().unwrap();
    assert_eq!((*action, *write, &**reason), (Action::Unconfirmed, Via::Setting, "freeze-set"));
}

#[test]
fn a_batch_whose_write_succeeded_unheard_is_not_counted_again() {
    let batch = open(&stored()).ledger;
    let mut audit = ReplicaAudit::default();
    for (replica, sequence) in [("a", 1), ("b", 1), ("a", 1), ("a", 2)] {
        audit.absorb(&batch, cursor(replica, sequence));
    }
    assert_eq!(audit.ledger.total, 3 * batch.total);
}

#[test]
fn names_are_valid_and_distinct_across_groups_and_at_any_length() {
    let name = |group, name: &str| {
        ReplicaAudit::name_for(&WorkloadRef::new("shop", group, "Deployment", name))
    };
    assert_eq!(name("apps", "web"), "deployment-web");
    assert_ne!(name("a.example", "web"), name("b.example", "web"));
    let long = ["a", "b"].map(|end| name("apps", &("x".repeat(252) + end)));
    assert!(long[0] != long[1] && long[0].len() <= 253);
}

#[test]
fn a_new_record_is_stored_in_its_own_words_and_opens_as_it_was() {
    let (action, write) = (Action::Frozen, Via::Setting);
    let record = Record { write, action, reason: "freeze-set".into(), ..Record::sample("a", 1, 0) };
    let mut audit = open(&stored());
    let mut batch = Ledger::default();
    batch.add(Arc::new(record).into());
    assert!(audit.absorb(&batch, cursor("a", 1)));
    assert!(!audit.absorb(&batch, cursor("b", 1)), "another replica's copy was counted");

    let object = serde_json::to_value(&audit).unwrap();
    let words = ["action", "write", "reason"].map(|field| &object["history"][1][field]);
    assert_eq!(words, ["frozen", "setting", "freeze-set"]);
    assert_eq!(open(&object).ledger, audit.ledger);
}

#[test]
fn the_part_in_audit_mode_is_recovered_from_the_history() {
    let mut object = stored();
    object["history"][0]["mode"] = Mode::Audit.as_str().into();
    assert_eq!(open(&object).ledger.writers[0].held_in_audit_mode, 2);
}

#[test]
fn an_entry_that_makes_no_sense_costs_no_other() {
    let whole = open(&stored()).ledger;
    let changed = |list: &str, change| {
        let mut entry = stored()[list][0].take();
        json_patch::merge(&mut entry, &change);
        entry
    };
    for (list, entry) in [
        ("history", json!({})),
        ("history", changed("history", json!({"count": -1}))),
        ("history", changed("history", json!({"live": 1_u64 << 40}))),
        ("history", changed("history", json!({"lastSeen": "9999-12-31T23:59:59Z"}))),
        ("history", changed("history", json!({"patch": [{"op": "shred"}]}))),
        ("history", changed("history", json!({"namespace": "another"}))),
        ("history", changed("history", json!({"message": "x".repeat(1 << 20)}))),
        ("writers", changed("writers", json!({"held": -1}))),
    ] {
        let mut object = stored();
        object[list].as_array_mut().unwrap().insert(0, entry);
        let audit = open(&object);
        assert_eq!((&audit.ledger, audit.skipped), (&whole, 1));
    }
    let odd = open(&json!({"total": -1, "history": null, "writers": {"a": 1}, "cursors": [{}]}));
    assert_eq!(odd.ledger, Ledger::default());
}

#[test]
fn what_is_kept_does_not_grow_with_the_object() {
    let mut object = stored();
    let mut run = object["history"][0].take();
    run["patch"] = json!([{"op": "add", "path": "/spec", "value": vec![json!({"a": 0}); 1_000]}]);
    run["user"] = "x".repeat(10_000).into();
    object["history"] = vec![run; 70].into();
    object["metadata"]["annotations"] = json!({"large": "x".repeat(200_000)});
    object["metadata"]["labels"] = json!({"team": "shop"});

    let audit = open(&object);
    assert_eq!((audit.ledger.history.len(), audit.skipped), (50, 20));
    assert_eq!(audit.metadata.labels.as_ref().unwrap()["team"], "shop");
    assert!(serde_json::to_vec(&audit).unwrap().len() < 64 << 10);
}
