use super::*;

fn ledger(attempts: &[(&str, i32, i64)]) -> Ledger {
    let mut ledger = Ledger::default();
    for &(user, asked, second) in attempts {
        ledger.add(Arc::new(Record::sample(user, asked, second)).into());
        ledger.trim();
    }
    ledger
}

fn runs(ledger: &Ledger) -> Vec<(&str, Option<i32>, u64)> {
    ledger
        .history
        .iter()
        .map(|run| (run.record.user.as_str(), run.record.asked, run.count))
        .collect()
}

#[test]
fn a_run_outlasts_other_writers_but_not_another_number_or_a_long_pause() {
    let ledger =
        ledger(&[("a", 1, 0), ("b", 1, 1), ("a", 1, 2), ("a", 2, 3), ("a", 1, 4), ("a", 1, 9000)]);
    assert_eq!(
        runs(&ledger),
        [
            ("a", Some(1), 1),
            ("a", Some(1), 1),
            ("a", Some(2), 1),
            ("a", Some(1), 2),
            ("b", Some(1), 1)
        ]
    );
}

#[test]
fn two_replicas_runs_join_up() {
    let mut stored = ledger(&[("a", 1, 0), ("a", 1, 2), ("a", 2, 4)]);
    stored.merge(&ledger(&[("a", 1, 1), ("a", 2, 5)]));
    assert_eq!(runs(&stored), [("a", Some(2), 2), ("a", Some(1), 3)]);
    assert_eq!((stored.total, stored.writers[0].held, stored.writers[0].pods_at_stake), (5, 5, 8));
}

#[test]
fn trimming_bounds_the_lists_and_keeps_the_totals() {
    let users: Vec<_> = (0..200).map(|second| (format!("user-{second}"), second)).collect();
    let ledger =
        ledger(&users.iter().map(|(user, second)| (user.as_str(), 1, *second)).collect::<Vec<_>>());
    assert_eq!(
        (ledger.history.len(), ledger.writers.len()),
        (Ledger::MAX_RUNS, Ledger::MAX_WRITERS)
    );
    assert_eq!(ledger.writers.iter().map(|writer| writer.held).sum::<u64>(), 200);
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn of_records(records: impl IntoIterator<Item = Record>) -> Ledger {
    let mut ledger = Ledger::default();
    for record in records {
        ledger.add(Arc::new(record).into());
        ledger.trim();
    }
    ledger
}

/// So many attempts, a second apart, that each ask for another count.
fn busy(user: &str, attempts: i32) -> impl Iterator<Item = Record> {
    (1..=attempts).map(move |number| Record::sample(user, number, number.into()))
}

fn setting(action: Action, user: &str, second: i64) -> Record {
    Record { action, ..Record::sample(user, 0, second) }
}

#[test]
fn a_busy_user_pushes_out_only_its_own_runs_and_names() {
    let renamed =
        busy("busy", 200).map(|one| Record { field_manager: one.time.to_string(), ..one });
    for others in [busy("busy", 56).collect::<Vec<_>>(), renamed.collect()] {
        let ledger = of_records([Record::sample("mallory", 1, 0)].into_iter().chain(others));
        assert_eq!(runs(&ledger).last(), Some(&("mallory", Some(1), 1)));
        assert!(ledger.writers.iter().any(|writer| writer.user == "mallory"));
        assert_eq!(ledger.history.len(), Ledger::MAX_RUNS);
    }
}

#[test]
fn a_busy_writer_spares_the_same_users_other_tool() {
    let helm = Record { field_manager: "helm".into(), ..Record::sample("ci", 1, 0) };
    let ledger = of_records([helm].into_iter().chain(busy("ci", 99)));
    assert_eq!(ledger.history.last().unwrap().record.field_manager, "helm");
}

#[test]
fn the_latest_freeze_outlasts_its_own_user_and_any_number_of_others() {
    let crowd = busy("", 99).map(|one| Record { user: one.time.to_string(), ..one });
    for others in [busy("alice", 99).collect::<Vec<_>>(), crowd.collect()] {
        let ledger = of_records([setting(Action::Frozen, "alice", 0)].into_iter().chain(others));
        assert_eq!(ledger.latest_freeze().unwrap().record.user, "alice");
    }
}

#[test]
fn age_spares_a_freeze_only_while_it_stands() {
    let mut ledger = of_records([setting(Action::Frozen, "a", 0), Record::sample("b", 1, 1)]);
    ledger.forget_before(at(10));
    assert_eq!(runs(&ledger), [("a", Some(0), 1)]);
    ledger.add(Arc::new(setting(Action::Unfrozen, "b", 20)).into());
    ledger.forget_before(at(10));
    assert_eq!(runs(&ledger), [("b", Some(0), 1)]);
}

#[test]
fn gaps_say_whose_history_was_cut_and_when() {
    let gap = |user, from, until| Gap { user: Some(user), from: at(from), until: at(until) };
    assert_eq!(of_records(busy("busy", 50)).gaps(), []);

    let mallory = || [Record::sample("mallory", 1, 0)].into_iter();
    assert_eq!(of_records(mallory().chain(busy("busy", 56))).gaps(), [gap("busy", 1, 8)]);

    // As the first release cuts it.
    let mut oldest_first = Ledger::default();
    mallory().chain(busy("busy", 56)).for_each(|one| oldest_first.add(Arc::new(one).into()));
    oldest_first.history.truncate(50);
    assert_eq!(oldest_first.gaps(), [gap("mallory", 0, 0), gap("busy", 1, 7)]);

    let modes = busy("alice", 60).map(|one| Record { action: Action::ModeChanged, ..one });
    let behind_a_freeze =
        of_records([setting(Action::Frozen, "alice", 0)].into_iter().chain(modes));
    assert_eq!(behind_a_freeze.gaps(), [gap("alice", 0, 12)]);

    let crowd = of_records(busy("", 99).map(|one| Record { user: one.time.to_string(), ..one }));
    assert!(crowd.gaps().iter().any(|gap| gap.user.is_none() && gap.from == at(1)));
}

#[test]
fn totals_stop_at_what_the_api_server_stores() {
    let mut stored = Ledger { total: u64::MAX, ..Ledger::default() };
    stored.merge(&ledger(&[("a", 1, 0)]));
    assert_eq!(i64::try_from(stored.total), Ok(i64::MAX));
}

#[test]
fn whoever_sets_an_exemption_cannot_bury_its_record() {
    let set = |users: &str, second| {
        let record = Record {
            action: Action::ModeChanged,
            write: crate::model::Via::Setting,
            reason: Setting::TrustedUsers.reason(true).into(),
            message: users.into(),
            ..Record::sample("mallory", 0, second)
        };
        Run::from(Arc::new(record))
    };
    let mut ledger = Ledger::default();
    ledger.add(set("mallory", 0));
    ledger.add(set("mallory,eve", 1));
    assert_eq!(ledger.history.len(), 2, "each value has a run of its own");
    for asked in 2..100 {
        ledger.add(Arc::new(Record::sample("mallory", asked, asked.into())).into());
        ledger.trim();
    }
    ledger.forget_before(Timestamp::MAX);
    assert_eq!(ledger.history, [set("mallory,eve", 1)]);
}
