//! Which objects a deploy tool applies, and what that does to a workload's count.

use anyhow::Result;
use lab::objects::{items, text};

use crate::doctor_descriptions::{
    CHART, application, flux, object, release, repository, with_chart,
};
use crate::doctor_repositories::{HPA, Repository, WORKLOAD, counted};
use crate::support::assert_has;

const COUNT: &str = "warning replicas-in-manifest";

fn with_folder(description: &str, workload: &str) -> Result<Repository> {
    Repository::new(&[("deploy.yaml", description), ("app/h.yaml", HPA), ("app/w.yaml", workload)])
}

fn marked(workload: &str, marks: &str) -> String {
    workload.replace("{name: web}", &format!("{{name: web, {marks}}}"))
}

#[test]
fn argo_cd_ignores_a_count_by_its_own_rules_of_matching() -> Result<()> {
    let (apps, count) = ("group: apps, kind: Deployment", "jsonPointers: [/spec/replicas]");
    for (rule, is_ignored) in [
        (format!("{apps}, {count}"), true),
        (format!("kind: Deployment, {count}"), false),
        (format!("group: '*', kind: 'Deploy*', {count}"), true),
        (format!("group: apps, kind: '{{Deployment,StatefulSet}}', {count}"), true),
        (format!("{apps}, name: web, namespace: shop, {count}"), true),
        (format!("{apps}, name: '*', {count}"), false),
        (format!("{apps}, namespace: other, {count}"), false),
        (format!("{apps}, jsonPointers: [/spec]"), true),
        (format!("{apps}, jsonPointers: [/spec/replica]"), false),
        (format!("{apps}, jqPathExpressions: [.spec.replicas]"), true),
        (format!("{apps}, jqPathExpressions: ['.spec.template.spec.containers[].image']"), false),
        (format!("{apps}, managedFieldsManagers: [kube-controller-manager]"), true),
    ] {
        let spec = format!(
            "destination: {{namespace: shop}}, ignoreDifferences: [{{{rule}}}], \
             syncPolicy: {{syncOptions: [RespectIgnoreDifferences=true]}}"
        );
        with_folder(&application("web", "path: app", &spec), &counted("2"))?
            .assert_told(&[COUNT][..usize::from(!is_ignored)], &rule)?;
    }
    Ok(())
}

#[test]
fn flux_leaves_a_count_alone_by_a_rule_or_a_mark() -> Result<()> {
    let rule = |target: &str| format!("ignore: [{{paths: [/spec/replicas], {target}}}]");
    let mark = |place, mark| format!("{place}: {{kustomize.toolkit.fluxcd.io/{mark}}}");
    for (spec, marks, is_kept) in [
        (rule(""), String::new(), true),
        (rule("target: {group: apps, version: v1, kind: Deployment}"), String::new(), true),
        (rule("target: {name: api}"), String::new(), false),
        ("ignore: [{paths: [/data], target: {labelSelector: a=b}}]".into(), String::new(), false),
        (String::new(), mark("annotations", "ssa: IfNotPresent"), true),
        (String::new(), mark("labels", "ssa: ignore"), true),
        (String::new(), mark("annotations", "reconcile: disabled"), true),
        (String::new(), mark("annotations", "ssa: Merge"), false),
    ] {
        with_folder(&flux("web", &format!("path: app, {spec}")), &marked(&counted("2"), &marks))?
            .assert_told(&[COUNT][..usize::from(!is_kept)], &format!("{spec} {marks}"))?;
    }
    let workload = marked(&counted("2"), &mark("annotations", "ssa: Ignore"));
    with_folder(&application("web", "path: app", ""), &workload)?.assert_told(&[COUNT], "Argo CD")
}

#[test]
fn a_replace_resets_a_count_that_the_manifest_lacks_until_its_setting_is_removed() -> Result<()> {
    let values = "values: {scaled: true, count: null}";
    let helmfile = |top: &str, more: &str| {
        let values = "values: [{scaled: true, count: null}]";
        format!("{top}\nreleases:\n- {{name: web, chart: ./chart, {values}, {more}}}")
    };
    let argo = application("web", "path: app", "syncPolicy: {syncOptions: [Replace=true]}");
    let annotation = "annotations: {argocd.argoproj.io/sync-options: 'Force=true, Replace=true'}";
    let annotated = marked(WORKLOAD, annotation);
    for (description, workload, fix, removed) in [
        (argo, WORKLOAD, "Replace=true in syncOptions", "Replace=true"),
        (
            application("web", "path: app", ""),
            &annotated,
            "Replace=true in the annot",
            "Replace=true",
        ),
        (String::new(), &annotated, "Replace=true in the annotation", "Replace=true"),
        (
            release("web", "", &format!("{values}, upgrade: {{force: true}}")),
            "",
            "upgrade.force",
            "force: true",
        ),
        (helmfile("", "force: true"), "", "force", "force: true"),
        (helmfile("helmDefaults: {force: true}", ""), "", "helmDefaults.force", "force: true"),
    ] {
        let make = |description: &str, workload: &str| match workload {
            "" => with_chart(&[("deploy.yaml", description)]),
            _ => with_folder(description, workload),
        };
        let before = make(&description, workload)?;
        before.assert_told(&["warning replace-resets-count…Deployment web"], &description)?;
        assert_has(
            text(&before.doctor("-o json")?.json()?, "/0/fix"),
            &[&format!("# remove {fix}")],
        );
        make(&description.replace(removed, ""), &workload.replace(removed, ""))?
            .assert_told(&[], fix)?;
    }

    let kept = "syncPolicy: {syncOptions: [Replace=true, RespectIgnoreDifferences=true]}, \
                ignoreDifferences: [{group: apps, kind: '*', jsonPointers: [/spec/replicas]}]";
    with_folder(&application("web", "path: app", kept), WORKLOAD)?.assert_told(&[], kept)?;
    with_folder(&flux("web", "path: app, force: true"), &annotated)?.assert_told(&[], "Flux")?;
    for description in [
        release(
            "web",
            "",
            &format!("{values}, upgrade: {{force: true, serverSideApply: enabled}}"),
        ),
        helmfile("helmDefaults: {force: true}", "force: false"),
    ] {
        with_chart(&[("deploy.yaml", &description)])?.assert_told(&[], &description)?;
    }
    Ok(())
}

#[test]
fn an_object_that_is_defined_twice_is_judged_by_its_last_copy() -> Result<()> {
    let bare = WORKLOAD.replace(", resources: {requests: {cpu: 100m}}", "");
    let (first, last) = (format!("{bare}---\n{HPA}"), counted("3"));
    let twice =
        |severity, more| format!("{severity} defined-twice…in app/a.yaml:1 and again in {more}");
    let sources = "sources: [{repoURL: a, path: app}, {repoURL: a, path: a}]";
    let three = "warning replicas-in-manifest…replicas: 3";
    for (description, second, expected) in [
        (application("web", "path: app", ""), "app/b.yaml", twice("warning", "app/b.yaml:1")),
        (application("web", "", sources), "a/b.yaml", twice("warning", "a/b.yaml:1")),
        (flux("web", "path: app"), "app/b.yaml", twice("warning", "app/b.yaml:1, so Flux cannot")),
    ] {
        Repository::new(&[("deploy.yaml", &description), ("app/a.yaml", &first), (second, &last)])?
            .assert_told(&[&expected, three], &description)?;
    }
    Repository::new(&[("app/a.yaml", &first), ("app/b.yaml", &last)])?
        .assert_told(&[three, &twice("info", "app/b.yaml:1")], "plain files")?;
    Repository::new(&[("app/a.yaml", &format!("{first}---\n{last}"))])?
        .assert_told(&[&twice("warning", "app/a.yaml:19"), three], "one file")?;
    repository(&[
        ("Chart.yaml", CHART),
        ("templates/a.yaml", &first),
        ("templates/b.yaml", &last),
    ])?
    .assert_told(&["defined-twice…in templates/a.yaml and again in templates/b.yaml", three], "")?;

    // The printed fix, and an object that no autoscaler scales.
    let web = application("web", "path: app", "");
    with_folder(&web, &last)?.assert_told(&[three], "one copy")?;
    Repository::new(&[("deploy.yaml", &web), ("app/a.yaml", &bare), ("app/b.yaml", &last)])?
        .assert_told(&[], "no autoscaler")
}

#[test]
fn a_folder_is_read_in_the_form_that_argo_cd_takes_it_for() -> Result<()> {
    let all = |count| format!("{}---\n{HPA}", counted(count));
    for (source, count) in [
        ("", 2),
        ("directory: {recurse: false}", 2),
        ("kustomize: {images: [a=b]}", 2),
        ("helm: {releaseName: web}", 3),
        ("directory: {include: 'plain*'}", 4),
    ] {
        let told = repository(&[
            ("deploy.yaml", &application("web", &format!("path: app, {source}"), "")),
            ("app/kustomization.yaml", "resources: [listed.yaml]"),
            ("app/listed.yaml", &all("2")),
            ("app/Chart.yaml", CHART),
            ("app/templates/all.yaml", &all("3")),
            ("app/plain.yaml", &all("4")),
            ("app/plain2.yaml", &format!("# +argocd:skip-file-rendering\n{}", all("5"))),
        ])?
        .told()?;
        let own: Vec<_> = told.iter().filter(|one| one.contains("Application web")).collect();
        assert!(
            matches!(own[..], [one] if one.contains(&format!("replicas: {count}"))),
            "{told:#?}"
        );
    }
    Ok(())
}

#[test]
fn a_release_gets_the_namespace_and_the_defaults_that_its_tool_gives_it() -> Result<()> {
    let namespace = |description: &str| {
        let findings = with_chart(&[("deploy.yaml", description)])?.doctor("-o json")?.json()?;
        anyhow::ensure!(items(&findings, "").len() == 1, "{findings}");
        Ok(text(&findings, "/0/namespace").to_owned())
    };
    let own = "- {name: web, namespace: own, chart: ./chart, values: [{scaled: true}]}";
    assert_eq!(namespace(&format!("namespace: all\n---\nreleases:\n{own}"))?, "all");

    // The count is only in the chart's own values, which these take the place of.
    let web = release("web", "valuesFiles: [envs/scaled.yaml]", "");
    assert_has(with_chart(&[("deploy.yaml", &web)])?.last_line("")?, &["1 HPA", "0 findings"]);
    Ok(())
}

#[test]
fn a_custom_kinds_count_is_named_as_its_definition_has_it() -> Result<()> {
    let scale = "subresources: {scale: {specReplicasPath: .spec.shards}}";
    let spec =
        format!("group: example.com, names: {{kind: Scraper}}, versions: [{{name: v1, {scale}}}]");
    let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "s", &spec);
    let hpa = HPA.replace("apps/v1, kind: Deployment", "example.com/v1, kind: Scraper");
    let with = |spec| {
        let scraper = object("example.com/v1", "Scraper", "web", spec);
        Repository::new(&[("a.yaml", &[&*hpa, &definition, &scraper].concat())])
    };
    let output = with("replicas: 2, shards: 1")?.doctor("")?.stdout;
    assert_has(output, &["sets shards: 1", "# remove spec.shards from Scraper web"]);
    with("replicas: 2")?.assert_told(&[], "the printed fix")
}
