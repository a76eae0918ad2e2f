use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::cli::checks::{Code, Severity};
use crate::model::{Autoscaler, ObjectRef, Overrides};

fn current(mode: Mode) -> Probe {
    Probe::Answered(GuardStatus::sample(mode))
}

/// The guard lacks the right to read namespaces and ScaledObjects.
fn confined() -> Probe {
    let usual = GuardStatus::sample(Mode::Enforce);
    Probe::Answered(GuardStatus {
        reads_namespace_modes: false,
        reads_scaled_objects: false,
        ..usual
    })
}

fn installed(probe: Probe, labels: &[(&str, &str)]) -> Installation {
    let skip = json!({"key": IGNORE_LABEL, "operator": "NotIn", "values": ["true"]});
    let webhook = json!({
        "namespaceSelector": {"matchExpressions": [skip]},
        "rules": [{"apiGroups": ["apps"], "resources": ["deployments"]}],
    });
    let labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let facts = NamespaceFacts { labels: Some(labels), probe, ..NamespaceFacts::default() };
    let resource = |kind: &Kind| {
        ((kind.group.as_str().into(), kind.name.as_str().into()), kind.qualified_resource())
    };
    Installation {
        webhooks: Some(vec![serde_json::from_value(webhook).unwrap()]),
        namespaces: [("shop".to_owned(), facts)].into(),
        resources: Kind::built_in().iter().map(resource).collect(),
    }
}

fn hpa(kind: &str, mode: Option<Mode>) -> Autoscaler {
    Autoscaler {
        namespace: "shop".into(),
        target: ObjectRef { api_version: "apps/v1".into(), kind: kind.into(), name: "web".into() },
        overrides: Overrides { mode, ..Overrides::default() },
        ..Autoscaler::default()
    }
}

fn cover(guard: &Installation, autoscalers: &[Autoscaler]) -> (GuardState, Option<Mode>) {
    let coverage = guard.coverage(&autoscalers.iter().cloned().map(Arc::new).collect());
    (coverage.guard_state, coverage.mode)
}

fn codes(guard: &Installation) -> Vec<(Code, Severity)> {
    guard.findings().iter().map(|finding| (finding.code, finding.severity)).collect()
}

#[test]
fn each_state_of_the_guard_gives_its_reach_its_mode_and_its_finding() {
    use Code::*;
    use Mode::{Audit, Enforce};
    use Severity::{Error, Info, Warning};

    let label = |value| [(annotations::MODE, value)];
    let unread = |guard| Installation { webhooks: None, ..guard };
    let absent = Installation { webhooks: Some(Vec::new()), ..installed(Probe::NotSent, &[]) };
    let ignored = || installed(Probe::NotSent, &[(IGNORE_LABEL, "true")]);
    let stale = Probe::Answered(GuardStatus { is_stale: true, ..GuardStatus::sample(Enforce) });
    let viewer = |labels| unread(installed(Probe::Forbidden("no".into()), labels));
    let (covered, audit) = (GuardState::Covered, label("audit"));
    for (guard, guard_state, mode, finding) in [
        (installed(current(Enforce), &[]), covered, Some(Enforce), None),
        (installed(current(Audit), &[]), covered, Some(Audit), Some((GuardNotEnforcing, Info))),
        (installed(current(Audit), &label("enforce")), covered, Some(Enforce), None),
        (
            installed(current(Enforce), &audit),
            covered,
            Some(Audit),
            Some((GuardNotEnforcing, Info)),
        ),
        (
            installed(current(Enforce), &label("strict")),
            covered,
            Some(Enforce),
            Some((BadAnnotation, Warning)),
        ),
        (installed(confined(), &audit), covered, Some(Enforce), Some((BadAnnotation, Warning))),
        (installed(stale, &[]), GuardState::Stale, Some(Enforce), Some((GuardStale, Warning))),
        (
            installed(Probe::Unanswered, &[]),
            GuardState::NotAnswering,
            None,
            Some((GuardNotCalled, Error)),
        ),
        (
            unread(installed(Probe::Unanswered, &[])),
            GuardState::NotAnswering,
            None,
            Some((GuardNotCalled, Warning)),
        ),
        (absent, GuardState::NotInstalled, None, Some((GuardNotInstalled, Info))),
        (ignored(), GuardState::NamespaceSkipped, None, Some((GuardSkipsNamespace, Info))),
        (unread(ignored()), GuardState::NamespaceSkipped, None, Some((GuardSkipsNamespace, Info))),
        (viewer(&[]), GuardState::Unknown, None, Some((NotChecked, Info))),
        (viewer(&audit), GuardState::Unknown, Some(Audit), Some((NotChecked, Info))),
        (Installation::default(), GuardState::Unknown, None, None),
    ] {
        assert_eq!(cover(&guard, &[hpa("Deployment", None)]), (guard_state, mode), "{guard:?}");
        assert_eq!(codes(&guard), finding.as_slice(), "{guard:?}");
    }
}

#[test]
fn a_mode_is_reported_on_each_namespace_that_has_it_and_changed_only_there() {
    let mut guard = installed(current(Mode::Audit), &[(annotations::MODE, "enforce")]);
    for (name, has_freeze) in [("tea", false), ("tools", true)] {
        let (labels, probe) = (Some(BTreeMap::new()), current(Mode::Audit));
        let facts = NamespaceFacts { labels, probe, shares_probe: true, has_freeze };
        guard.namespaces.insert(name.to_owned(), facts);
    }
    let [tea, tools] = &guard.findings()[..] else { panic!("{:?}", guard.findings()) };
    assert_eq!(tea.fix, "kubectl label namespace tea --overwrite hpa-guard.io/mode=enforce");
    assert!(tools.namespace == "tools" && tools.fix.starts_with('#'), "{tools:?}");
}

#[test]
fn a_kind_is_known_to_be_unguarded_from_the_guards_answer_or_its_webhook() {
    let unread = |probe| Installation { webhooks: None, ..installed(probe, &[]) };
    for (guard, expected) in [
        (unread(current(Mode::Enforce)), GuardState::KindNotGuarded),
        (installed(Probe::NotSent, &[]), GuardState::KindNotGuarded),
        (unread(Probe::NotSent), GuardState::Unknown),
    ] {
        assert_eq!(cover(&guard, &[hpa("ReplicaSet", None)]).0, expected);
    }
}

#[test]
fn a_scaled_object_counts_only_where_the_guard_reads_it() {
    let kedas = Autoscaler { keda: true, ..hpa("Deployment", Some(Mode::Off)) };
    let scaled = Autoscaler {
        kind: AutoscalerKind::ScaledObject,
        paused: true,
        ..hpa("Deployment", Some(Mode::Audit))
    };
    let both = [scaled, kedas];
    let (new, old) = (installed(current(Mode::Enforce), &[]), installed(confined(), &[]));
    assert_eq!(cover(&new, &both), (GuardState::Covered, Some(Mode::Audit)));
    assert_eq!(cover(&old, &both), (GuardState::Covered, Some(Mode::Off)));
    assert_eq!(cover(&new, &both[..1]), (GuardState::Covered, Some(Mode::Audit)));
    assert_eq!(cover(&old, &both[..1]), (GuardState::NoHpa, None));
}
