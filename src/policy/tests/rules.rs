//! The rule table.

use super::*;

#[test]
fn a_workload_write_is_held_in_both_directions() {
    assert_eq!(verdict(update(5, 1), &[hpa(2, 10)]), Set(5));
    assert_eq!(verdict(update(5, 8), &[hpa(2, 10)]), Set(5));
    assert_eq!(verdict(Write { asked: None, ..update(0, 1) }, &[hpa(2, 10)]), Set(0));
}

#[test]
fn nothing_is_held_without_an_hpa_a_change_or_a_live_count() {
    assert_eq!(usual(update(5, 1), &[]).reason, Reason::NoHpa);
    assert_eq!([Reason::NoHpa, Reason::HpaOwnsCount].map(Reason::row), [Some(1), Some(8)]);
    assert_eq!(usual(update(5, 1), &[annotated(&[(MODE, "off")])]).reason, Reason::ModeOff);
    assert_eq!(verdict(update(5, 5), &[annotated(&[(FROZEN_REPLICAS, "3")])]), Pass);
    assert_eq!(verdict(Write { live: None, ..update(5, 1) }, &[hpa(2, 10)]), Pass);
}

#[test]
fn a_freeze_binds_even_the_autoscaler_and_denies_only_scale_writes() {
    let frozen = [annotated(&[(FROZEN_REPLICAS, "3")])];
    assert_eq!(verdict(by_hpa(scale(3, 6)), &frozen), Refuse);
    assert_eq!(verdict(scale(6, 3), &frozen), Pass);
    assert_eq!(verdict(update(6, 0), &frozen), Set(3));
    assert_eq!(verdict(create(1), &frozen), Set(3));
}

#[test]
fn a_floor_stops_a_fall_and_leaves_the_rest_to_the_other_rules() {
    for (floor, write, expected) in [
        ("6", by_hpa(scale(6, 9)), Pass),
        ("6", by_hpa(scale(9, 6)), Pass),
        ("6", by_hpa(scale(9, 2)), Set(6)),
        ("6", by_hpa(scale(6, 2)), Refuse),
        ("6", scale(6, 0), Refuse),
        ("6", scale(3, 4), Set(6)),
        ("6", update(9, 7), Set(9)),
        ("6", update(9, 0), Set(6)),
        ("6", update(3, 9), Set(6)),
        ("6", create(1), Set(6)),
        ("20", by_hpa(scale(20, 10)), Refuse),
        ("20", scale(3, 20), Pass),
    ] {
        assert_eq!(verdict(write, &[annotated(&[(FLOOR_REPLICAS, floor)])]), expected, "{write:?}");
    }
    let both = [annotated(&[(FLOOR_REPLICAS, "6"), (FROZEN_REPLICAS, "3")])];
    assert_eq!(verdict(scale(3, 9), &both), Refuse);
}

#[test]
fn a_freeze_that_has_expired_or_cannot_be_read_is_none() {
    for (until, expected) in [
        ("2030-01-01T00:00:00+02:00", Refuse),
        ("2020-01-01T00:00:00Z", Pass),
        ("soon", Pass),
        ("9999-12-31T23:59:59Z", Refuse),
        ("9999-12-31T23:59:59-12:00", Refuse),
        ("9999-12-31", Pass),
    ] {
        let hpas = [annotated(&[(FROZEN_REPLICAS, "3"), (FROZEN_UNTIL, until)])];
        assert_eq!(verdict(scale(3, 6), &hpas), expected, "{until}");
    }
}

#[test]
fn a_smaller_hpa_cannot_pull_the_count_down() {
    assert_eq!(verdict(by_hpa(scale(10, 5)), &[hpa(1, 5), hpa(10, 50)]), Refuse);
    let overlapping = [hpa(1, 5), hpa(3, 50)];
    for (live, asked, expected) in [
        (10, 5, Refuse),
        (4, 2, Refuse),
        (4, 3, Pass),
        (10, 6, Pass),
        (3, 5, Pass),
        (10, 0, Pass),
        (60, 50, Pass),
    ] {
        assert_eq!(
            verdict(by_hpa(scale(live, asked)), &overlapping),
            expected,
            "{live} to {asked}"
        );
    }
}

#[test]
fn trust_comes_from_users_groups_and_every_hpa() {
    let by_group = Settings { trusted_groups: vec!["ops".into()], ..Settings::default() };
    let by_user = Settings { trusted_users: vec!["operator".into()], ..Settings::default() };
    for settings in [by_group, by_user] {
        assert_eq!(
            decision(update(5, 1), &[hpa(2, 10)], Freshness::Fresh, &settings).reason,
            Reason::Trusted
        );
    }
    let hpas = [hpa(2, 10), annotated(&[(TRUSTED_USERS, "someone, operator,")])];
    let by_annotation = usual(update(5, 1), &hpas);
    assert_eq!((by_annotation.reason.as_str(), by_annotation.is_recorded()), ("trusted", true));
}

#[test]
fn a_scale_write_is_clamped_unless_it_is_zero_or_kedas() {
    for (asked, expected) in [(7, Pass), (0, Pass), (1, Set(2)), (11, Set(10))] {
        assert_eq!(verdict(scale(5, asked), &[hpa(2, 10)]), expected, "{asked}");
    }
    assert_eq!(verdict(scale(5, 1), &[Autoscaler { keda: true, ..hpa(2, 10) }]), Pass);
}

#[test]
fn keep_holds_scale_writes_except_through_zero_and_under_keda() {
    let keep = annotated(&[(SCALE_WRITES, "keep")]);
    assert_eq!(verdict(scale(5, 3), &[Autoscaler { keda: true, ..keep.clone() }]), Pass);
    let keep = [keep];
    assert_eq!(verdict(scale(5, 3), &keep), Set(5));
    assert_eq!(verdict(scale(5, 0), &keep), Pass);
    assert_eq!(verdict(scale(0, 3), &keep), Pass);
    assert_eq!(verdict(by_hpa(scale(5, 3)), &keep), Pass);
}

#[test]
fn zero_is_a_switch_unless_the_autoscaler_owns_it() {
    let keda = Autoscaler { keda: true, ..hpa(1, 10) };
    let to_zero = Autoscaler { holds_zero: true, ..hpa(0, 10) };
    for (hpa, down, up) in [
        (hpa(1, 10), Pass, Pass),
        (Autoscaler { blind: true, ..keda.clone() }, Set(5), Pass),
        (keda, Set(5), Set(0)),
        (hpa(0, 10), Set(5), Pass),
        (Autoscaler { blind: true, ..to_zero.clone() }, Set(5), Pass),
        (to_zero, Set(5), Set(0)),
    ] {
        let hpas = [hpa];
        assert_eq!(
            (verdict(update(5, 0), &hpas), verdict(update(0, 1), &hpas)),
            (down, up),
            "{hpas:?}"
        );
    }
}

#[test]
fn a_blind_hpa_lets_the_count_rise_to_its_maximum_but_not_fall() {
    let blind = [Autoscaler { blind: true, ..hpa(2, 10) }];
    for (live, asked, expected) in [
        (5, 7, Pass),
        (5, 20, Set(10)),
        (0, 20, Set(10)),
        (12, 20, Set(12)),
        (5, 3, Set(5)),
        (5, 0, Pass),
    ] {
        assert_eq!(verdict(update(live, asked), &blind), expected, "{live} to {asked}");
    }
}

#[test]
fn under_a_blind_hpa_the_owner_may_take_a_raise_back() {
    let helm = [Manager { name: "helm", applies: false }];
    let owned = |asked| Write { owners: &helm, ..by("helm", false, update(9, asked)) };
    let blind = |desired| [Autoscaler { blind: true, desired, ..hpa(2, 10) }];
    for (desired, asked, expected) in [(0, 2, Pass), (0, 1, Set(2)), (4, 2, Set(4)), (9, 2, Set(9))]
    {
        assert_eq!(verdict(owned(asked), &blind(desired)), expected, "{desired}, {asked}");
    }
    assert_eq!(verdict(owned(2), &[hpa(2, 10)]), Set(9));
    assert_eq!(verdict(Write { manifest: Manifest::NoCount, ..owned(1) }, &blind(0)), Set(9));
    assert_eq!(
        verdict(Write { owners: &helm, ..by("kapp", false, update(9, 2)) }, &blind(0)),
        Set(9)
    );

    let inert = [Autoscaler { is_inert: true, ..blind(9)[0].clone() }];
    for (asked, expected) in [(3, Pass), (1, Set(2)), (10, Pass), (15, Set(10))] {
        assert_eq!(verdict(update(9, asked), &inert), expected, "{asked}");
    }
}

#[test]
fn a_hold_moves_the_count_towards_the_range_but_no_further_than_asked() {
    for (hpa, live, asked, expected) in [
        (hpa(10, 50), 3, [15, 10, 7, 2], [Set(10), Pass, Pass, Set(3)]),
        (hpa(2, 3), 8, [1, 3, 5, 9], [Set(3), Pass, Pass, Set(8)]),
    ] {
        let hpas = [hpa];
        assert_eq!(asked.map(|asked| verdict(update(live, asked), &hpas)), expected);
    }
}

#[test]
fn controllers_that_move_pods_pass_unless_the_workload_is_frozen() {
    let of_a_rollout = |write| Write { kind: &Kind::always_guarded()[3], ..write };
    let kedas = Autoscaler { keda: true, ..hpa(2, 10) };
    for (write, expected) in [
        (by("flagger", false, update(2, 8)), Pass),
        (by("flagger", false, update(8, 0)), Pass),
        (by("flagger", false, update(8, 2)), Set(8)),
        (by("rollouts-controller", false, update(8, 2)), Pass),
        (of_a_rollout(by("rollouts-controller", false, update(8, 2))), Set(8)),
    ] {
        assert_eq!(verdict(write, std::slice::from_ref(&kedas)), expected, "{write:?}");
        assert_eq!(verdict(write, &[annotated(&[(FROZEN_REPLICAS, "3")])]), Set(3));
    }
    assert_eq!(verdict(by("flagger", false, scale(2, 15)), &[hpa(2, 10)]), Set(10));
}

#[test]
fn at_zero_under_keda_only_the_scaled_object_counts() {
    let kedas = Autoscaler { keda: true, blind: true, ..hpa(1, 10) };
    let sleeping = Autoscaler {
        kind: AutoscalerKind::ScaledObject,
        keda: true,
        holds_zero: true,
        ..hpa(0, 10)
    };
    for (all, expected) in [
        (vec![kedas.clone(), sleeping.clone()], Set(0)),
        (vec![kedas.clone(), Autoscaler { blind: true, ..sleeping.clone() }], Pass),
        (vec![kedas.clone(), Autoscaler { holds_zero: false, ..sleeping }], Pass),
        (vec![Autoscaler { blind: false, ..kedas }], Pass),
    ] {
        let autoscalers = all.into_iter().map(Arc::new).collect();
        let facts = Facts { autoscalers, sees_scaled_objects: true, ..Facts::default() };
        let decided = decide(&update(0, 3), &facts, &Settings::default(), NOW).decision;
        assert_eq!(decided.verdict, expected, "{facts:?}");
    }
}

#[test]
fn a_recreated_workload_starts_at_the_last_desired_count() {
    for (desired, asked, expected) in
        [(6, 1, Set(6)), (30, 1, Set(10)), (6, 20, Pass), (6, 0, Pass), (0, 1, Pass)]
    {
        assert_eq!(
            verdict(create(asked), &[Autoscaler { desired, ..hpa(2, 10) }]),
            expected,
            "{desired}, {asked}"
        );
    }
}

#[test]
fn a_stale_index_first_frees_scale_writes_and_then_all() {
    let frozen = [annotated(&[(FROZEN_REPLICAS, "5")])];
    let at = |write, freshness| decision(write, &frozen, freshness, &Settings::default()).verdict;
    assert_eq!(at(scale(5, 50), Freshness::Stale), Pass);
    assert_eq!(at(update(5, 1), Freshness::Stale), Set(5));
    assert_eq!(at(update(5, 1), Freshness::Expired), Pass);
}

#[test]
fn the_gentlest_mode_wins_and_other_clashes_go_to_the_oldest() {
    assert_eq!(
        usual(update(5, 1), &[hpa(2, 10), annotated(&[(MODE, " Audit ")])]).mode,
        Mode::Audit
    );
    let frozen =
        [hpa(2, 10), annotated(&[(FROZEN_REPLICAS, "3")]), annotated(&[(FROZEN_REPLICAS, "4")])];
    assert_eq!(verdict(update(5, 1), &frozen), Set(3));
}

#[test]
fn only_changes_and_untrusted_passes_are_recorded() {
    let recorded = |write| usual(write, &[hpa(2, 10)]).is_recorded();
    assert!(recorded(update(5, 1)) && recorded(scale(5, 3)) && recorded(update(5, 0)));
    assert!(!recorded(by_hpa(scale(5, 3))) && !recorded(update(5, 5)) && !recorded(create(1)));
}

#[test]
fn a_bad_annotation_is_reported_and_the_rest_still_count() {
    let (overrides, problems) = Overrides::read([
        (MODE, "of\nf"),
        (SCALE_WRITES, "keep"),
        ("hpa-guard.io/mod", "off"),
        ("other", "x"),
    ]);
    assert_eq!(
        overrides,
        Overrides { scale_writes: Some(ScaleWrites::Keep), ..Overrides::default() }
    );
    assert_eq!(problems.len(), 2);
    assert_eq!(
        problems[0].to_string(),
        r#"annotation hpa-guard.io/mode is ignored: "of\nf" is not enforce, audit or off"#
    );
    assert_eq!(problems[1].key, "hpa-guard.io/mod");
}

#[test]
fn a_create_by_terraform_or_sent_again_is_left_as_it_is() {
    let (wanting, frozen) =
        ([Autoscaler { desired: 6, ..hpa(2, 10) }], [annotated(&[(FROZEN_REPLICAS, "3")])]);
    for (write, result, is_as_sent) in [
        (by("Terraform", true, create(1)), None, true),
        (create(1), Some(CreateResult::Missing), true),
        (create(1), Some(CreateResult::Unknown), false),
        (create(1), Some(CreateResult::Exists), false),
    ] {
        let verdict = |hpas: &[Autoscaler], settings| {
            let create = result.map(|result| ChangedCreate { time: NOW, result });
            let facts = Facts {
                autoscalers: hpas.iter().cloned().map(Arc::new).collect(),
                memories: Memories { create, ..Memories::default() },
                ..Facts::default()
            };
            decide(&write, &facts, &settings, NOW).decision.verdict
        };
        let unless_as_sent = |count| if is_as_sent { Pass } else { Set(count) };
        assert_eq!(verdict(&wanting, Settings::default()), unless_as_sent(6), "{result:?}");
        assert_eq!(verdict(&frozen, Settings::default()), Set(3));
        assert_eq!(verdict(&frozen, following_up()), unless_as_sent(3));
    }
    assert_eq!(verdict(by("HashiCorp", false, create(1)), &wanting), Set(6));
    assert_eq!(
        verdict(create(1), &[Autoscaler { is_retargeted: true, ..wanting[0].clone() }]),
        Pass
    );
}

#[test]
fn a_scaled_object_counts_with_its_hpa_or_paused_and_its_settings_win() {
    let scaled = |annotations| Autoscaler {
        kind: AutoscalerKind::ScaledObject,
        keda: true,
        ..annotated(annotations)
    };
    let kedas = |annotations| Autoscaler { keda: true, ..annotated(annotations) };
    assert_eq!(usual(update(5, 1), &[scaled(&[])]).reason, Reason::NoHpa);
    assert_eq!(verdict(update(5, 1), &[scaled(&[]), kedas(&[(MODE, "off")])]), Set(5));
    assert_eq!(verdict(update(5, 1), &[kedas(&[(MODE, "off")])]), Pass);
    assert_eq!(verdict(scale(5, 2), &[scaled(&[(FROZEN_REPLICAS, "5")]), kedas(&[])]), Refuse);
    assert_eq!(verdict(scale(5, 1), &[scaled(&[]), kedas(&[])]), Pass);

    let paused = [Autoscaler { paused: true, ..scaled(&[]) }];
    for (write, expected) in [
        (update(6, 2), Set(6)),
        (update(0, 2), Set(0)),
        (update(6, 0), Set(6)),
        (scale(6, 20), Pass),
    ] {
        assert_eq!(verdict(write, &paused), expected, "{write:?}");
    }
}

#[test]
fn the_mode_is_the_autoscalers_or_else_the_namespaces_or_else_the_charts() {
    let mode = |autoscaler, namespace_mode| {
        let autoscalers = [Arc::new(autoscaler)].into_iter().collect();
        Facts { autoscalers, namespace_mode, ..Facts::default() }.mode(&Settings::default())
    };
    assert_eq!(mode(annotated(&[(MODE, "enforce")]), Some(Mode::Off)), Mode::Enforce);
    assert_eq!(mode(hpa(1, 2), Some(Mode::Audit)), Mode::Audit);
    assert_eq!(mode(hpa(1, 2), None), Mode::Enforce);
}
