use std::sync::Arc;

use super::Manifest::{Count, NoCount};
use super::*;
use crate::model::Record;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// `how` has any of the words `applies`, `scale` and `owns`, and `late` for a write at second 100
/// and not at 1.
fn writer(manager: &str, how: &str) -> SpecWriter {
    SpecWriter {
        manager: manager.into(),
        applies: how.contains("applies"),
        through_scale: how.contains("scale"),
        owns_count: how.contains("owns"),
        time: Some(at(if how.contains("late") { 100 } else { 1 })),
    }
}

#[track_caller]
fn check(seen: &WriterEvidence, writers: &[(&str, &str)], expected: &str) {
    let writers: Vec<_> = writers.iter().map(|(manager, how)| writer(manager, how)).collect();
    let Standings { at_risk, fixed, not_known } =
        WriterEvidence { writers: &writers, ..seen.clone() }.standings(at(0) + RECORD_LIFETIME);
    let asking = at_risk.iter().map(|Risk { writer, replicas, evidence, .. }| {
        format!("{writer} asks {} by {evidence:?}", crate::text::count(*replicas))
    });
    let fixed = fixed.iter().map(|writer| format!("{writer} is fixed"));
    let doubts = not_known
        .iter()
        .map(|UnknownWriter { writer, lack, .. }| format!("{writer} lacks {lack:?}"));
    assert_eq!(asking.chain(fixed).chain(doubts).collect::<Vec<_>>().join(", "), expected);
}

const HPA: (&str, &str) = ("kube-controller-manager", "owns scale");

/// To 3, at second 50.
fn scaled() -> WriterEvidence<'static> {
    WriterEvidence { replicas: Some(3), last_scale: Some(at(50)), ..WriterEvidence::default() }
}

fn guarded(history: &[Run]) -> WriterEvidence<'_> {
    WriterEvidence { history, guard: GuardRole::Recording, ..scaled() }
}

fn held(manager: &str, reason: &str, asked: i32, second: i64) -> Run {
    let (field_manager, reason) = (manager.to_owned(), reason.to_owned());
    Run::from(Arc::new(Record { field_manager, reason, ..Record::sample("ci", asked, second) }))
}

/// The HPA went up to 3 twice, without going down.
fn resets() -> [Vec<Rescale>; 1] {
    [vec![Rescale::read("New size: 3; reason: cpu above target", 2, at(10), at(50)).unwrap()]]
}

#[test]
fn a_write_whose_record_may_still_wait_is_no_cure() {
    let writers = [writer("operator", "applies late"), writer(HPA.0, HPA.1)];
    for (count, now, expected) in
        [(1, 130, State::Fixed), (12, 130, State::StillAsks), (12, 420, State::Fixed)]
    {
        let history =
            [Run { count, first_seen: at(0), ..held("operator", "hpa-owns-count", 1, 60) }];
        let seen = WriterEvidence { writers: &writers, ..guarded(&history) };
        assert_eq!(seen.standings(at(now)).state(), expected, "{count} at {now}");
    }
}

#[test]
fn a_stored_manifest_has_the_last_word_on_its_tool() {
    let history = [held(CLIENT_SIDE_APPLY, "hpa-owns-count", 1, 9), held("helm", "frozen", 2, 9)];
    let applied = |last_applied| WriterEvidence { last_applied, ..guarded(&history[..1]) };
    let kubectl = [(CLIENT_SIDE_APPLY, "owns")];
    check(&applied(Count(2)), &kubectl, "kubectl apply asks 2 by LastApplied");
    check(&applied(NoCount), &kubectl, "kubectl apply is fixed");
    check(&applied(NoCount), &[("kubectl", "applies"), HPA], "kubectl is fixed");
    let argo = [("argocd-controller", ""), HPA];
    check(&applied(Count(0)), &argo, "argocd-controller asks 0 by LastApplied");
    check(
        &WriterEvidence { kapp_original: Count(4), ..scaled() },
        &[("kapp", "")],
        "kapp asks 4 by LastApplied",
    );

    let released = |helm_release| WriterEvidence { helm_release, ..guarded(&history[1..]) };
    let helm = [("helm", "applies"), HPA];
    check(&released(Count(2)), &helm, "helm asks 2 by HelmRelease");
    check(&released(NoCount), &helm, "helm is fixed");
}

#[test]
fn a_release_that_cannot_be_read_is_a_risk_only_on_other_evidence() {
    let (dropped, named) = ([held("helm", "hpa-owns-count", 1, 9)], [held("helm", "frozen", 2, 9)]);
    let rescales = &resets();
    for (seen, helm) in [
        (scaled(), "applies"),
        (scaled(), ""),
        (WriterEvidence { rescales, ..scaled() }, ""),
        (WriterEvidence { replicas: Some(1), ..scaled() }, "owns"),
        (guarded(&dropped), "owns"),
    ] {
        check(&seen, &[("helm", helm), HPA], "helm lacks Release");
    }
    check(&guarded(&named), &[("helm", ""), HPA], "helm asks 2 by Records");
    check(&guarded(&dropped), &[("helm", "applies")], "helm lacks Drop");
}

#[test]
fn an_owner_is_a_risk_unless_it_got_the_count_by_default_or_is_the_autoscaler() {
    let new = |count| WriterEvidence { replicas: Some(count), ..WriterEvidence::default() };
    check(&new(1), &[("operator", "owns")], "");
    check(&new(2), &[("kubectl-create", "owns")], "");
    check(&new(2), &[("operator", "owns")], "operator asks 2 by FieldOwner");
    check(&new(1), &[("flux", "owns applies")], "flux asks 1 by FieldOwner");
    check(&scaled(), &[("kubectl-patch", "owns")], "kubectl-patch asks 3 by FieldOwner");
    check(&scaled(), &[("kubectl", "owns scale")], "kubectl asks 3 by FieldOwner");
    check(&scaled(), &[("operator", ""), ("a-platforms-own-name", "owns scale")], "");
}

#[test]
fn an_applier_is_fixed_if_it_would_own_any_count_that_it_named() {
    let (early, late) = (("flux", "applies"), ("flux", "applies late"));
    check(&scaled(), &[early], "flux is fixed");
    check(&scaled(), &[early, HPA], "flux lacks Deploy");
    check(&scaled(), &[late, HPA], "flux is fixed");
    check(&scaled(), &[late, ("other", "owns scale")], "flux lacks Deploy");
    // The guard leaves the count unowned when the HPA takes it from an applier.
    check(&guarded(&[]), &[early], "flux lacks Deploy");
    check(&guarded(&[]), &[late], "flux is fixed");
}

#[test]
fn a_held_writer_asks_until_it_writes_without_being_held() {
    let history = [
        held("flux", "hpa-owns-count", 2, 9),
        held("mended", "count-dropped", 1, 8),
        held("mended", "hpa-owns-count", 2, 7),
        held("kubectl-edit", "hpa-owns-count", 2, 6),
        held("long-ago", "hpa-owns-count", 2, 0),
    ];
    let expected = "flux asks 2 by Records, mended is fixed, long-ago lacks Deploy";
    check(&guarded(&history), &[("flux", "")], expected);
    check(&guarded(&history[..1]), &[("flux", "late")], "flux is fixed");
    let unwatched = WriterEvidence { guard: GuardRole::NotRecording, ..guarded(&history[..1]) };
    check(&unwatched, &[("flux", "late")], "flux lacks Deploy");
    let same_write = [held("flux", "hpa-owns-count", 2, 100)];
    check(&guarded(&same_write), &[("flux", "late")], "flux asks 2 by Records");
}

#[test]
fn a_held_applier_still_asks_only_while_dropping_the_count_would_have_shown() {
    let (history, flux) = ([held("flux", "hpa-owns-count", 2, 9)], [("flux", "applies")]);
    check(&guarded(&history), &flux, "flux lacks Drop");
    let rescales = &resets();
    check(&WriterEvidence { rescales, ..guarded(&history) }, &flux, "flux lacks Drop");

    let note = Note { asked: 2, manager: "flux".into(), ..Note::default() };
    let current = Note { stored_generation: Some(0), ..note.clone() };
    for (note, expected) in [
        (current.clone(), "flux asks 2 by Records"),
        (Note { time: at(0) + RECORD_LIFETIME, ..note.clone() }, "flux asks 2 by Records"),
        (Note { asked: 3, ..current.clone() }, "flux lacks Drop"),
        (Note { is_contested: true, ..current.clone() }, "flux lacks Drop"),
        (Note { manager: "other".into(), ..current.clone() }, "flux lacks Drop"),
        (note, "flux lacks Drop"),
    ] {
        check(&WriterEvidence { note: Some(&note), ..guarded(&history) }, &flux, expected);
    }
    // The record of its latest hold may not be stored yet.
    let noted = WriterEvidence { note: Some(&current), ..guarded(&history) };
    check(&noted, &[("flux", "applies late")], "flux asks 2 by Records");

    let lately = held("flux", "hpa-owns-count", 2, RECORD_LIFETIME.as_secs() - 600);
    check(&guarded(&[Run { count: 12, ..lately }]), &flux, "flux asks 2 by Records");
    check(&guarded(&[Run { count: 12, ..history[0].clone() }]), &flux, "flux lacks Drop");
}

#[test]
fn a_program_that_parks_and_wakes_a_workload_is_no_risk() {
    let parked = WriterEvidence { replicas: Some(0), is_parked: true, ..scaled() };
    check(&parked, &[("kube-green", "applies owns")], "");
    check(&parked, &[("pykube-ng", "owns")], "");
    check(&scaled(), &[("kube-green", "owns")], "");
    check(&scaled(), &[("flagger", "owns")], "");
    check(&scaled(), &[("pykube-ng", "owns")], "pykube-ng asks 3 by FieldOwner");
}

#[test]
fn events_name_a_writer_only_if_there_is_one_suspect() {
    let rescales = &resets();
    let undone = WriterEvidence { rescales, ..scaled() };
    check(&undone, &[("kubectl-create", ""), ("op", ""), HPA], "op asks none by Events");
    check(&undone, &[("a", ""), ("b", ""), HPA], "a lacks Records, b lacks Records");

    let mended = WriterEvidence { last_applied: NoCount, ..undone };
    check(&mended, &[(CLIENT_SIDE_APPLY, "late"), HPA], "kubectl apply is fixed");
    check(
        &mended,
        &[(CLIENT_SIDE_APPLY, ""), HPA],
        "kubectl apply is fixed, unknown lacks Records",
    );
}

#[test]
fn a_second_scaler_is_named_by_its_user() {
    let record =
        Record { write: Via::Scale, action: Action::Passed, ..Record::sample("cron", 5, 40) };
    let history = [Run { count: 12, ..Arc::new(record).into() }];
    let rescales = &resets();
    check(
        &WriterEvidence { rescales, ..guarded(&history) },
        &[("op", ""), HPA],
        "cron asks 5 by Records",
    );
    check(&guarded(&history), &[("op", ""), HPA], "");
}
