use std::sync::Arc;

use super::*;
use crate::cli::writers::repeats::repeats;

const OPERATOR: &str = "system:serviceaccount:memcached:controller-manager";
const KEDA: &str = "system:serviceaccount:keda:keda-operator";

/// An update from 3 to 1 that was held.
fn held(user: &str, manager: &str) -> Record {
    Record { field_manager: manager.into(), ..Record::sample(user, 1, 0) }
}

fn scaled(user: &str, manager: &str, asked: i32) -> Record {
    Record {
        write: Via::Scale,
        asked: Some(asked),
        result: Some(asked),
        action: Action::Passed,
        reason: "scale-write".into(),
        ..held(user, manager)
    }
}

fn because(reason: &str, record: Record) -> Record {
    Record { reason: reason.into(), ..record }
}

fn told_owner(action: Action, reason: &str) -> Record {
    Record { write: Via::Owner, action, ..because(reason, held("guard", "")) }
}

/// A second apart.
fn runs(records: impl IntoIterator<Item = Record>) -> impl Iterator<Item = Run> {
    let at = |second| Timestamp::from_second(second).unwrap();
    records
        .into_iter()
        .zip(0..)
        .map(move |(one, second)| Arc::new(Record { time: at(second), ..one }).into())
}

fn rank(records: impl IntoIterator<Item = Record>) -> Vec<WriterSummary> {
    let mut tally = WriterTotals::default();
    runs(records).for_each(|run| tally.add_run(&run));
    tally.rank()
}

fn advice(records: impl IntoIterator<Item = Record>) -> String {
    let advice = rank(records).into_iter().map(|one| one.notes.concat() + &one.fix);
    advice.collect()
}

#[test]
fn the_fix_suits_the_tool_and_what_it_did() {
    let to_zero =
        Record { write: Via::Workload, ..because("zero", scaled(OPERATOR, "flagger", 0)) };
    let blind = Record { write: Via::Workload, ..because("hpa-blind", scaled("ci", "helm", 5)) };
    let create = Record { write: Via::Create, ..because("create", held("ci", "helm")) };
    for (record, expected) in [
        (held("ci", "argocd-controller"), "ignoreDifferences"),
        (held("ci", "kustomize-controller"), "Flux"),
        (held("ci", "helm"), "Make the chart"),
        (held("ci", "terraform-provider-helm_v3.0.2"), "Make the chart"),
        (held("ci", "Terraform"), "computed_fields"),
        (held("ci", "HashiCorp"), "ignore_changes"),
        (held("wilhelm@takeda.example", "kubectl-client-side-apply"), "Remove spec.replicas"),
        (held("system:serviceaccount:helm-users:memcached", "manager"), "followUp.owners"),
        (Record { mode: Mode::Audit, ..held("ci", "helm") }, "Set mode enforce first"),
        (because("count-dropped", held("ci", "helm")), "None"),
        (Record { asked: None, ..held(OPERATOR, "manager") }, "None"),
        (because("frozen", held("ci", "helm")), "None: it met a freeze"),
        (because("competing-hpas", scaled("aksService", "", 1)), "compete for a workload"),
        (scaled(KEDA, "", 0), "trustedUsers"),
        (scaled(KEDA, "keda", 2), "trustedUsers"),
        (scaled("mallory", "keda", 2), "If this is your platform's HPA controller"),
        (scaled("aksService", "kube-controller-manager", 2), "autoscalerUsers"),
        (scaled("alice", "kubectl", 2), "change the autoscaler's range"),
        (to_zero, "None"),
        (blind, "metrics"),
        (create, "None"),
    ] {
        let fix = rank([record.clone()]).remove(0).fix;
        assert!(fix.contains(expected), "{fix}\n{record:?}");
        assert_eq!(fix.contains("trust"), record.user == KEDA, "{fix}");
    }
}

#[test]
fn keeping_scale_writes_is_offered_only_where_it_works_and_blocks_no_autoscaler() {
    let by_hand = || scaled("alice", "kubectl", 2);
    assert!(advice([by_hand()]).contains("scale-writes=keep"));
    for records in [
        vec![scaled(KEDA, "keda", 2)],
        vec![scaled("eks:pod-autoscaler", "", 2)],
        vec![scaled("system:serviceaccount:platform:hpa", "kube-controller-manager", 2)],
        vec![scaled("alice", "kubectl", 0)],
        vec![Record { hpas: vec!["keda-hpa-web".into()], ..by_hand() }],
        vec![by_hand(), scaled("aksService", "", 5)],
    ] {
        let advice = advice(records);
        assert!(!advice.contains("scale-writes"), "{advice}");
    }
}

#[test]
fn the_advice_knows_whether_the_owner_is_told() {
    let looping = || vec![held(OPERATOR, "manager"); 10];
    let with = |follow_ups: &[Record]| advice(looping().into_iter().chain(follow_ups.to_vec()));
    let (told, refused) =
        (told_owner(Action::Applied, "tell-owner"), told_owner(Action::Refused, "owner-refused"));
    assert!(with(&[]).contains("stuck") && with(&[]).contains("list that resource"));
    assert!(with(&[told.clone(), refused.clone()]).contains("refused the count"));
    let content = with(&[refused, told]);
    assert!(content.contains("None: the guard keeps") && !content.contains("stuck"), "{content}");
}

#[test]
fn held_is_told_from_would_be_held() {
    let unenforced = |action| Record { action, mode: Mode::Audit, ..held("ci", "helm") };
    let records = [
        held("ci", "helm"),
        unenforced(Action::Held),
        unenforced(Action::Held),
        unenforced(Action::Refused),
    ];
    let one = rank(records).remove(0);
    assert_eq!([one.held, one.would_be_held, one.refused, one.would_be_refused], [1, 2, 0, 1]);
}

#[test]
fn a_loop_is_ten_enforced_holds_in_a_row_of_one_count_by_what_may_be_an_operator() {
    let found = |records: Vec<Record>| {
        let mut ledger = Ledger::default();
        runs(records).for_each(|run| ledger.add(run));
        repeats(&ledger).iter().map(|repeat| repeat.count).collect::<Vec<_>>()
    };
    let operator = || held(OPERATOR, "manager");
    let while_scaling = (3..13).map(|live| Record { live: Some(live), ..operator() });
    assert_eq!(found(while_scaling.collect()), [10]);
    for records in [
        vec![operator(); 9],
        vec![held("ci", "argocd-controller"); 20],
        vec![Record { mode: Mode::Audit, ..operator() }; 20],
        vec![because("frozen", operator()); 20],
        (1..20).map(|asked| Record { asked: Some(asked), ..operator() }).collect(),
        [vec![operator(); 20], vec![Record { asked: Some(2), ..operator() }]].concat(),
    ] {
        assert_eq!(found(records), [0_u64; 0]);
    }
}

#[test]
fn each_workloads_largest_gap_counts_once_and_an_autoscaler_is_no_offender() {
    let api = Record { namespace: "data".into(), name: "api".into(), ..held("ci", "helm") };
    let mut records =
        [vec![held("ci", "helm"); 30], vec![Record { asked: Some(2), ..api }]].concat();
    for user in [crate::policy::AUTOSCALER_USERS[0], KEDA, "aksService"] {
        let refused = Record { action: Action::Refused, result: Some(3), ..scaled(user, "", 1) };
        records.extend(vec![because("frozen", refused); 50]);
    }
    let ranked = rank(records);
    let rows: Vec<_> = ranked.iter().map(|one| (one.autoscaler, one.pods_at_stake)).collect();
    assert_eq!(rows, [(false, 3), (true, 0), (true, 0), (true, 0)]);
    assert_eq!(Vec::from_iter(&ranked[0].namespaces), ["data", "shop"]);
}

#[test]
fn a_write_that_drops_the_count_is_the_cure() {
    let (asks, drops) = (held("ci", "kubectl"), because("count-dropped", held("ci", "kubectl")));
    assert!(advice([asks.clone(), drops.clone()]).starts_with("None"));
    assert!(advice([drops, asks]).starts_with("Remove spec.replicas"));
    let (one, two) = (held("ci", "helm"), Record { asked: Some(2), ..held("ci", "helm") });
    assert!(advice([two.clone(), one.clone()]).contains("If it does already"));
    assert!(!advice([one, two]).contains("If it does already"));
    assert!(advice([because("trusted", scaled("eve", "kubectl", 1))]).contains("trusted-users"));
}
