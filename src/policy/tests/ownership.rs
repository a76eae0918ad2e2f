//! Who owns the count after a write.

use super::*;

#[test]
fn the_guards_own_scale_write_is_trusted_and_leaves_the_count_unowned() {
    let (write, settings) = (Write { user: "guard", ..scale(2, 15) }, following_up());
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

#[test]
fn a_note_counts_the_appliers_that_the_hold_leaves_owning_the_count() {
    use Ownership::{Leave, Release, Restore};
    let before = StoredObject { appliers: 2, ..StoredObject::default() };
    let applied = Write { before: &before, ..by("helm", true, update(5, 1)) };
    assert_eq!([Leave, Release, Restore].map(|it| it.appliers_left(&applied)), [1, 0, 2]);
    assert_eq!(Leave.appliers_left(&Write { manifest: Manifest::NoCount, ..applied }), 0);
}

#[test]
fn a_write_that_keeps_the_count_or_is_refused_changes_no_owner() {
    let helm = [Manager { name: "helm", applies: true }];
    let frozen = [annotated(&[(FROZEN_REPLICAS, "5")])];
    for write in [scale(5, 5), scale(5, 2)].map(|write| Write { owners: &helm, ..write }) {
        assert_eq!(settle(&write, usual(write, &frozen), &Settings::default()), Ownership::Leave);
    }
}

#[test]
fn whoever_moves_the_count_under_a_blind_hpa_owns_it_and_goes_on_owning_it() {
    use Ownership::{Leave, Release, Restore};
    let (blind, helm) =
        ([Autoscaler { blind: true, ..hpa(2, 10) }], [Manager { name: "helm", applies: true }]);
    for (write, expected) in [
        (by("helm", false, update(2, 9)), Leave),
        (by("helm", true, update(2, 15)), Leave),
        (Write { owners: &helm, ..by("helm", true, update(10, 15)) }, Restore),
        (by("helm", true, update(10, 15)), Release),
    ] {
        assert_eq!(
            settle(&write, usual(write, &blind), &Settings::default()),
            expected,
            "{write:?}"
        );
    }
}
