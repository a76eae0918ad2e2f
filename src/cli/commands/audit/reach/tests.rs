use serde_json::json;

use super::*;
use crate::cli::commands::audit::print::reach::notes;
use crate::model::{Action, Via};

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn release(name: &str, namespace: &'static str, spans: &serde_json::Value) -> Release {
    Release {
        name: name.into(),
        selector: [("name", namespace)].into_iter().collect(),
        uptime: serde_json::from_value(json!({"retention": "PT24H", "spans": spans})).unwrap(),
    }
}

fn span(pod: &str, from: i64, until: i64, mode: &str) -> serde_json::Value {
    json!({"pod": pod, "from": at(from), "until": at(until), "ended": until < 60, "mode": mode})
}

fn facts(releases: Vec<Release>, namespaces: &[&str]) -> ClusterFacts {
    let labelled = |name: &&str| ((*name).to_owned(), [("name".into(), (*name).into())].into());
    let namespaces = Ok(namespaces.iter().map(labelled).collect());
    ClusterFacts { releases: Ok(releases), namespaces, of_namespaces: Vec::new() }
}

/// An hour after the epoch, with only the times of day.
fn report(facts: &ClusterFacts, runs: Vec<Run>, filter: &Filter) -> String {
    let ledgers = [Ledger { history: runs, ..Ledger::default() }];
    let reach = Reach::of_cluster(facts, &ledgers, filter, at(60));
    notes(&reach, filter, true).join("\n").replace("1970-01-01T", "").replace(":00Z", "")
}

#[test]
fn a_quiet_hour_reads_otherwise_than_one_without_a_guard() {
    let all = Filter::default();
    let quiet = facts(vec![release("a", "shop", &json!([span("a", 0, 60, "enforce")]))], &["shop"]);
    assert_eq!(
        report(&quiet, Vec::new(), &all),
        "You asked for all times. The records reach back to 00:00, and none is known to be missing."
    );
    let mut last = span("c", 30, 50, "enforce");
    last["ended"] = false.into();
    let dropped = json!({"records": 2, "from": at(31), "until": at(32)});
    last["dropped"] = json!({"shop": dropped, "other": dropped});
    let spans = json!([span("a", 0, 10, "enforce"), span("b", 20, 31, "off"), last]);
    let troubled = facts(vec![release("a", "shop", &spans)], &["shop"]);
    let shop = Filter { namespace: Some("shop".into()), ..Filter::default() };
    assert_eq!(
        report(&troubled, Vec::new(), &shop),
        "You asked for all times. The records reach back to 00:00.\n\
         Missing from 00:10 until 00:20: no guard pod is known to have answered.\n\
         Missing from 00:20 until 00:31: the chart's mode was off.\n\
         Missing from 00:31 until 00:32: the guard dropped 2 records of namespace shop.\n\
         Missing from 00:45 until 00:51: what guard pod c had not stored when it was killed.\n\
         Missing from 00:50 on: no guard pod is known to have answered."
    );
    let between = Filter { since: Some(at(35)), until: Some(at(40)), ..shop };
    assert_eq!(
        report(&troubled, Vec::new(), &between),
        "You asked for the time from 00:35 until 00:40. The records reach back to 00:00, and none \
         is known to be missing."
    );
}

#[test]
fn each_release_speaks_only_for_its_own_namespaces() {
    let releases = || {
        let [up, down] = [60, 10].map(|until| json!([span("a", 0, until, "enforce")]));
        vec![release("one/uptime", "shop", &up), release("two/uptime", "data", &down)]
    };
    let said = |namespaces| report(&facts(releases(), namespaces), Vec::new(), &Filter::default());
    assert!(said(&["shop"]).ends_with("none is known to be missing."));
    assert!(said(&["shop", "data", "kube-system"]).ends_with(
        "from 00:10 on: no guard pod is known to have answered (ConfigMap two/uptime).\n\
         Missing now: namespace kube-system, which is ignored or in mode off."
    ));
}

#[test]
fn what_cannot_be_known_is_never_called_complete() {
    let old = || vec![Run::from(Arc::new(Record::sample("a", 1, 60)))];
    let later = || vec![release("a", "shop", &json!([span("a", 30, 60, "enforce")]))];
    let unread = ClusterFacts { releases: Err("forbidden".into()), ..facts(Vec::new(), &[]) };
    let no_labels = ClusterFacts { namespaces: Err("forbidden".into()), ..facts(later(), &[]) };
    let looping = Run { count: 9, ..Arc::new(Record::sample("a", 1, 3_590)).into() };
    for (facts, runs, words) in [
        (facts(Vec::new(), &["shop"]), old(), "stores no uptime"),
        (unread, old(), "uptime could not be read: forbidden"),
        (no_labels, Vec::new(), "namespaces could not be read: forbidden"),
        (facts(later(), &["shop"]), old(), "before 00:30"),
        (facts(later(), &["shop"]), vec![looping], "last 5 minutes"),
    ] {
        let said = report(&facts, runs, &Filter::default());
        assert!(said.contains(words) && !said.contains("none is known"), "{said}");
    }
}

#[test]
fn a_time_in_mode_off_ends_with_the_next_record_of_another_mode() {
    let switch = |mode, minute: i64| {
        let (action, write, reason) = (Action::ModeChanged, Via::Setting, "mode-set".into());
        Run::from(Arc::new(Record {
            write,
            action,
            reason,
            mode,
            ..Record::sample("a", 1, minute * 60)
        }))
    };
    let runs = [(Mode::Off, 40), (Mode::Audit, 20), (Mode::Off, 10), (Mode::Enforce, 5)];
    let up = facts(vec![release("a", "shop", &json!([span("a", 0, 60, "enforce")]))], &["shop"]);
    let said = report(&up, runs.map(|(mode, at)| switch(mode, at)).into(), &Filter::default());
    assert_eq!(
        said.lines().skip(1).collect::<Vec<_>>(),
        [
            "Missing from 00:10 until 00:20: shop/Deployment/web was in mode off.",
            "Missing from 00:40 on: shop/Deployment/web was in mode off."
        ]
    );
}
