use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use super::Verdict::{Pass, Refuse, Set};
use super::asks::{ChangedCreate, Fate};
use super::ownership::{Manager, Ownership, settle};
use super::*;
use crate::model::annotations::{
    FLOOR_REPLICAS, FROZEN_REPLICAS, FROZEN_UNTIL, MODE, SCALE_WRITES, TRUSTED_USERS,
};
use crate::model::note::Origin;
use crate::model::{Autoscaler, AutoscalerKind, Overrides, Via};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const HPA_USER: &str = AUTOSCALER_USERS[0];

fn hpa(min: i32, max: i32) -> Autoscaler {
    Autoscaler { min, max, ..Autoscaler::default() }
}

fn annotated(annotations: &[(&str, &str)]) -> Autoscaler {
    Autoscaler { overrides: Overrides::read(annotations.iter().copied()).0, ..hpa(2, 10) }
}

pub(super) fn update(live: i32, asked: i32) -> Write<'static> {
    static NOTHING: LazyLock<StoredObject> = LazyLock::new(StoredObject::default);
    Write {
        is_dry_run: false,
        name: "web",
        via: Via::Workload,
        live: Some(live),
        asked: Some(asked),
        user: "operator",
        groups: &["ops"],
        manager: None,
        tool: Tool::Other,
        manifest: Manifest::Unseen,
        release: None,
        changes_spec: false,
        changes_annotations: false,
        before: &NOTHING,
        owners: &[],
    }
}

fn scale(live: i32, asked: i32) -> Write<'static> {
    Write { via: Via::Scale, ..update(live, asked) }
}

fn create(asked: i32) -> Write<'static> {
    Write { via: Via::Create, live: None, ..update(0, asked) }
}

fn by_hpa(write: Write<'static>) -> Write<'static> {
    Write { user: HPA_USER, ..write }
}

fn decision(
    write: Write,
    hpas: &[Autoscaler],
    freshness: Freshness,
    settings: &Settings,
) -> Decision {
    let autoscalers = hpas.iter().cloned().map(Arc::new).collect();
    decide(&write, &Facts { autoscalers, freshness, ..Facts::default() }, settings, NOW).decision
}

fn usual(write: Write, hpas: &[Autoscaler]) -> Decision {
    decision(write, hpas, Freshness::Fresh, &Settings::default())
}

fn verdict(write: Write, hpas: &[Autoscaler]) -> Verdict {
    usual(write, hpas).verdict
}

#[test]
fn a_workload_write_is_held_in_both_directions() {
    assert_eq!(verdict(update(5, 1), &[hpa(2, 10)]), Set(5));
    assert_eq!(verdict(update(5, 8), &[hpa(2, 10)]), Set(5));
    assert_eq!(verdict(Write { asked: None, ..update(0, 1) }, &[hpa(2, 10)]), Set(0));
}

#[test]
fn nothing_is_held_without_an_hpa_a_change_or_a_live_count() {
    assert_eq!(usual(update(5, 1), &[]).reason, Reason::NoHpa);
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
fn a_blind_hpa_lets_the_count_rise_to_its_maximum_but_never_fall() {
    let blind = [Autoscaler { blind: true, ..hpa(2, 10) }];
    for (live, asked, expected) in
        [(5, 7, Pass), (5, 20, Set(10)), (12, 20, Set(12)), (5, 3, Set(5))]
    {
        assert_eq!(verdict(update(live, asked), &blind), expected, "{live} to {asked}");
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

pub(super) fn by(name: &'static str, applies: bool, write: Write<'static>) -> Write<'static> {
    let release = Origin::release(Some("shop"), Some("web"));
    Write { manager: Some(Manager { name, applies }), tool: Tool::of(name), release, ..write }
}

pub(super) fn following_up(helm_client_side: bool) -> Settings {
    let follow_up =
        FollowUpSettings { user: "guard".into(), helm_client_side, ..FollowUpSettings::default() };
    Settings { follow_up: Some(follow_up), ..Settings::default() }
}

#[test]
fn a_count_that_a_deploy_tool_drops_is_kept_with_no_autoscaler() {
    let dropped = |write| Write { manifest: Manifest::NoCount, ..write };
    for (write, expected) in [
        (dropped(by("helm", true, update(6, 1))), Set(6)),
        (dropped(by("kubectl-client-side-apply", false, update(6, 1))), Set(6)),
        (dropped(by("some-operator", true, update(6, 1))), Pass),
        (by("helm", true, update(6, 1)), Pass),
        (dropped(by("helm", true, update(0, 1))), Pass),
        (dropped(by_hpa(by("helm", true, update(6, 1)))), Pass),
    ] {
        assert_eq!(verdict(write, &[]), expected, "{write:?}");
    }
    let off = Settings { mode: Mode::Off, ..Settings::default() };
    assert_eq!(
        decision(dropped(by("helm", true, update(6, 1))), &[], Freshness::Fresh, &off).verdict,
        Pass
    );
}

#[test]
fn helms_client_side_fall_to_one_waits_only_where_that_is_asked_for() {
    for (write, is_on, expected) in [
        (by("helm", false, update(6, 1)), true, Set(6)),
        (by("helm", false, update(6, 1)), false, Pass),
        (by("helm", false, update(6, 2)), true, Pass),
        (by("helm", true, update(6, 1)), true, Pass),
        (by("kubectl-edit", false, update(6, 1)), true, Pass),
    ] {
        assert_eq!(
            decision(write, &[], Freshness::Fresh, &following_up(is_on)).verdict,
            expected,
            "{write:?}"
        );
    }
}

#[test]
fn a_create_by_terraform_or_sent_again_is_left_as_it_is() {
    let (wanting, frozen) =
        ([Autoscaler { desired: 6, ..hpa(2, 10) }], [annotated(&[(FROZEN_REPLICAS, "3")])]);
    for (write, fate, is_as_sent) in [
        (by("Terraform", true, create(1)), None, true),
        (create(1), Some(Fate::Missing), true),
        (create(1), Some(Fate::Unknown), false),
        (create(1), Some(Fate::Exists), false),
    ] {
        let verdict = |hpas: &[Autoscaler], settings| {
            let create = fate.map(|fate| ChangedCreate { time: NOW, fate });
            let facts = Facts {
                autoscalers: hpas.iter().cloned().map(Arc::new).collect(),
                memories: Memories { word: None, create },
                ..Facts::default()
            };
            decide(&write, &facts, &settings, NOW).decision.verdict
        };
        let unless_as_sent = |count| if is_as_sent { Pass } else { Set(count) };
        assert_eq!(verdict(&wanting, Settings::default()), unless_as_sent(6), "{fate:?}");
        assert_eq!(verdict(&frozen, Settings::default()), Set(3));
        assert_eq!(verdict(&frozen, following_up(false)), unless_as_sent(3));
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

#[test]
fn the_guards_own_scale_write_is_trusted_and_leaves_the_count_unowned() {
    let (write, settings) = (Write { user: "guard", ..scale(2, 15) }, following_up(false));
    for hpas in [&[hpa(2, 10)][..], &[]] {
        let decided = decision(write, hpas, Freshness::Fresh, &settings);
        assert_eq!(
            (decided.verdict, settle(&write, decided, &settings)),
            (Pass, Ownership::Release)
        );
    }
}

#[test]
fn ownership_follows_the_writer_and_the_previous_owner() {
    use Ownership::{Leave, Release, Restore};
    let helm = Some(Manager { name: "helm", applies: true });
    let argo = Some(Manager { name: "argocd-controller", applies: true });
    let kubectl = Some(Manager { name: "kubectl", applies: false });
    let (guarded, audited) = ([hpa(2, 10)], [annotated(&[(MODE, "audit")])]);

    // The write, its HPAs, the writer, the previous owner; the outcome with the release on and off.
    let cases: [(_, &[_], _, _, _); 12] = [
        (by_hpa(scale(2, 5)), &guarded, kubectl, helm, (Release, Leave)),
        (by_hpa(scale(2, 5)), &[], kubectl, helm, (Release, Leave)),
        (scale(2, 5), &[], kubectl, helm, (Leave, Leave)),
        (by_hpa(scale(2, 5)), &guarded, kubectl, argo, (Leave, Leave)),
        (by_hpa(scale(2, 5)), &audited, kubectl, helm, (Leave, Leave)),
        (scale(10, 50), &guarded, kubectl, helm, (Restore, Restore)),
        (update(5, 1), &guarded, helm, kubectl, (Release, Restore)),
        (update(5, 1), &guarded, argo, kubectl, (Restore, Restore)),
        (update(5, 1), &guarded, kubectl, helm, (Restore, Restore)),
        (update(0, 1), &guarded, kubectl, None, (Release, Leave)),
        (update(0, 1), &guarded, helm, None, (Leave, Leave)),
        (update(0, 1), &[], kubectl, None, (Leave, Leave)),
    ];
    for (write, hpas, writer, owner, expected) in cases {
        let with_release = |release_ownership| {
            let settings = Settings { release_ownership, ..Settings::default() };
            settle(
                &Write { manager: writer, owners: owner.as_slice(), ..write },
                usual(write, hpas),
                &settings,
            )
        };
        assert_eq!(
            (with_release(true), with_release(false)),
            expected,
            "{write:?} by {writer:?} from {owner:?}"
        );
    }
}
