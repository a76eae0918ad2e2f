//! What `doctor -f` does not follow in a description, it names, and then warns of nothing.

use anyhow::Result;

use crate::doctor_descriptions::{
    NO_COUNT, application, flux, object, release, repository, with_chart,
};
use crate::doctor_repositories::{Files, HPA, Repository, WORKLOAD, counted};
use crate::support::{BINARY, assert_has, command};

const WARNING: &str = "warning replicas-in-manifest";
const SCALED: &str = "values: {scaled: true}";

/// A chart, a kustomization and a folder. Only the one that a description names has a fault.
fn with_folders(description: &str, more: Files) -> Result<Repository> {
    let faulty = format!("{}---\n{HPA}", counted("2"));
    let mut files = vec![("deploy.yaml", description)];
    if description.contains("path: base") {
        files
            .extend([("base/kustomization.yaml", "resources: [a.yaml]"), ("base/a.yaml", &faulty)]);
    } else if description.contains("path: plain") {
        files.push(("plain/a.yaml", &faulty));
    } else {
        return with_chart(&[&files, more].concat());
    }
    repository(&[&files, more].concat())
}

fn assert_unchecked(description: &str, more: Files, name: &str) -> Result<()> {
    let uncertain = format!("info replicas-in-manifest…unless that is changed by…{name}");
    let mut told = with_folders(description, more)?.told()?;
    told.sort();
    let fits = |one: &str, words: &str| words.split('…').all(|word| one.contains(word));
    let is_right = matches!(&told[..], [unit, finding]
        if fits(unit, &format!("info not-checked…{name}")) && fits(finding, &uncertain));
    assert!(is_right, "{description}\n{name}: {told:#?}");
    Ok(())
}

fn helm(more: &str) -> String {
    application(
        "web",
        &format!("path: chart, helm: {{valuesObject: {{scaled: true}}, {more}}}"),
        "",
    )
}

fn helmfile(top: &str, more: &str) -> String {
    format!(
        "{top}\nreleases:\n- {{name: web, chart: ./chart, values: [{{scaled: true}}], {more}}}\n"
    )
}

#[test]
fn an_invented_field_in_any_description_is_named() -> Result<()> {
    let patch = "{target: {kind: Service}, patch: '[]', HERE}";
    for description in [
        application("web", "path: plain", "HERE"),
        application("web", "path: plain, HERE", ""),
        application("web", "path: plain, directory: {recurse: true, HERE}", ""),
        application("web", "path: plain", "syncPolicy: {HERE}"),
        application("web", "", "sources: [{repoURL: a, path: plain, HERE}]"),
        application("web", &format!("path: base, kustomize: {{patches: [{patch}]}}"), ""),
        helm("HERE"),
        helm("parameters: [{name: a, value: b, HERE}]"),
        flux("web", "path: plain, HERE"),
        flux("web", "path: base, postBuild: {HERE}"),
        flux("web", "path: plain")
            + &object("source.toolkit.fluxcd.io/v1", "GitRepository", "repo", "url: a, HERE"),
        release("web", "", &format!("{SCALED}, HERE")),
        release("web", "HERE", SCALED),
        release("web", "", &format!("{SCALED}, upgrade: {{timeout: 1m, HERE}}")),
        release("web", "", &format!("{SCALED}, postRenderers: [{{HERE}}]")),
        helmfile("", "HERE"),
        helmfile("helmDefaults: {wait: true, HERE}", ""),
    ] {
        with_folders(&description.replace("HERE", ""), &[])?
            .assert_told(&[WARNING], &description)?;
        assert_unchecked(&description.replace("HERE", "invented: 1"), &[], "invented")?;
    }
    assert_unchecked(&helmfile("invented: 1\n---", ""), &[], "invented")
}

#[test]
fn a_real_field_that_is_not_followed_is_named_and_so_is_a_template_or_a_reference() -> Result<()> {
    let optional = "ignoreMissingValueFiles: true, valueFiles:";
    let respecting = "syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}";
    let by_query = |query| {
        let rule = format!("{{group: apps, kind: '*', jqPathExpressions: ['{query}']}}");
        application("web", "path: plain", &format!("{respecting}, ignoreDifferences: [{rule}]"))
    };
    for (description, name) in [
        (helm("kubeVersion: 1.20.0"), "helm.kubeVersion"),
        (helm("namespace: other"), "helm.namespace"),
        (helm("parameters: [{name: env, value: $ARGOCD_APP_NAME}]"), "helm.parameters.value"),
        (helm(&format!("{optional} [$ARGOCD_APP_NAME.yaml]")), "$ARGOCD_APP_NAME.yaml"),
        (helm(&format!("{optional} ['../envs/*.yaml']")), "envs/*.yaml"),
        (application("web", "path: plain, plugin: {}", ""), "plugin"),
        (
            application("web", "path: base, kustomize: {patches: [{path: p.yaml}]}", ""),
            "patches.path",
        ),
        (application("web", "path: plain", "syncPolicy: {syncOptions: [New=true]}"), "New=true"),
        (by_query(".spec[]"), ".spec[]"),
        (by_query("select(.a) | .spec.replicas"), "select(.a)"),
        (by_query(".a // .spec.replicas"), ".a //"),
        (
            flux("web", "path: plain, ignore: [{paths: [/spec], target: {name: w.*}}]"),
            "target.name",
        ),
        (flux("web", "path: plain, targetNamespace: '${TEAM}'"), "targetNamespace"),
        (release("web", "", "values: {scaled: '${ON}'}"), "${ON}"),
        (
            release("web", "", &format!("{SCALED}, upgrade: {{preserveValues: true}}")),
            "preserveValues",
        ),
        (helmfile("", "condition: web.enabled"), "condition"),
        (helmfile("bases: [common.yaml]", ""), "bases"),
        (helmfile("", "installed: {{ .Values.on }} "), "installed"),
        (helmfile("", "").replace("true", "{{ .Values.on }} "), "the value of a template"),
        (helmfile("", "set: [{name: a, value: 'ref+vault://a'}]"), "ref+vault://a"),
        (
            helmfile("", "").replace("\n- ", "\n{{ if .on }}\n- ") + "{{ end }}",
            "template on line 3",
        ),
    ] {
        assert_unchecked(&description, &[], name)?;
    }
    Ok(())
}

#[test]
fn a_file_beside_a_description_that_changes_the_render_is_named() -> Result<()> {
    for (description, file) in [
        (helm(""), "chart/.argocd-source.yaml"),
        (helm(""), "chart/.argocd-source-web.yaml"),
        (application("web", "path: plain", ""), "plain/more.jsonnet"),
        (flux("web", "path: plain"), ".sourceignore"),
        (flux("web", "path: base"), "base/.sourceignore"),
        (release("web", "", SCALED), "chart/templates/.sourceignore"),
    ] {
        assert_unchecked(&description, &[(file, "a.yaml\nhpa.*")], file)?;
    }
    for (description, file) in [
        (helm(""), "chart/.argocd-source-other.yaml"),
        (helm(""), ".sourceignore"),
        (flux("web", "path: plain"), "docs/.sourceignore"),
    ] {
        with_folders(&description, &[(file, "a.yaml")])?.assert_told(&[WARNING], file)?;
    }
    // These hide none of its files.
    for rules in ["docs/\r\n*.md\r\n", "# all but one\n/*\n!/plain/\n"] {
        with_folders(&flux("web", "path: plain"), &[(".sourceignore", rules)])?
            .assert_told(&[WARNING], rules)?;
    }
    assert_unchecked(
        &flux("web", "path: plain"),
        &[(".sourceignore", "/*\n!/docs/")],
        ".sourceignore",
    )
}

#[test]
fn an_override_that_may_switch_an_autoscaler_on_is_named() -> Result<()> {
    let on =
        ("chart/.argocd-source-web.yaml", "helm: {parameters: [{name: scaled, value: 'true'}]}");
    with_folders(&application("web", "path: chart", ""), &[on])?
        .assert_told(&["info not-checked…chart/.argocd-source-web.yaml"], "")
}

#[test]
fn doubt_passes_to_what_a_unit_describes_and_one_with_no_autoscaler_is_only_counted() -> Result<()>
{
    let root = flux("root", "path: apps, invented: 1");
    let web = release("web", "", SCALED);
    assert_unchecked(&root, &[("apps/web.yaml", &web)], "invented (in Kustomization root)")?;

    let quiet = repository(&[("deploy.yaml", &root), ("apps/web.yaml", &counted("2"))])?;
    assert_has(quiet.last_line("")?, &["0 findings. Not checked: 1 unit's unknown settings."]);
    Ok(())
}

#[test]
fn a_variable_is_known_only_if_nothing_unread_may_set_it() -> Result<()> {
    let hpa = HPA.replace("maxReplicas: 5", "minReplicas: 12\n  maxReplicas: ${MAX:=10}");
    let map = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {MAX: '11'}}";
    let (secret, stored) = ("{kind: Secret, name: s}", "{kind: ConfigMap, name: m}");
    let unknown = "info not-checked: spec.maxReplicas is ${MAX:=10}, and Secret s may set it";
    for (post_build, expected) in [
        (format!("substituteFrom: [{secret}]"), &[unknown][..]),
        (format!("substituteFrom: [{stored}, {secret}]"), &[unknown]),
        (format!("substituteFrom: [{secret}, {stored}]"), &["error invalid-hpa…maximum of 11"]),
        // The printed fix.
        (format!("substituteFrom: [{secret}], substitute: {{MAX: '20'}}"), &[]),
        ("substitute: {MAX: ''}".into(), &["error invalid-hpa…maximum of 10"]),
        ("substitute: {OTHER: a}".into(), &["error invalid-hpa…maximum of 10"]),
        ("substitute: {}".into(), &["info not-checked…Flux fills in nothing"]),
    ] {
        let web = flux("web", &format!("path: app, postBuild: {{{post_build}}}")) + map;
        Repository::new(&[("flux.yaml", &web), ("app/a.yaml", WORKLOAD), ("app/b.yaml", &hpa)])?
            .assert_told(expected, &post_build)?;
    }
    let web = flux("web", "path: app, postBuild: {substitute: {COUNT: ''}}");
    Repository::new(&[
        ("flux.yaml", &web),
        ("app/a.yaml", &counted("${COUNT}")),
        ("app/b.yaml", HPA),
    ])?
    .assert_told(&[], "an empty count is no count")
}

#[test]
fn an_application_set_is_counted_and_named_where_it_may_deploy_an_autoscaler() -> Result<()> {
    let set = |more: &str| {
        let spec = format!("template: {{spec: {{source: {{path: '{{{{path}}}}'}}, {more}}}}}");
        object("argoproj.io/v1alpha1", "ApplicationSet", "all", &spec)
    };
    let named = "info not-checked: not all the Applications…[ApplicationSet all]";
    let quiet = repository(&[("set.yaml", &set("")), ("web.yaml", WORKLOAD)])?;
    assert_has(quiet.last_line("")?, &["0 findings. Not checked: 1 ApplicationSet."]);

    let faulty = format!("{}---\n{HPA}", counted("2"));
    repository(&[("set.yaml", &set("")), ("web.yaml", &faulty)])?
        .assert_told(&[WARNING, named], "")?;
    let ignoring = set("syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}");
    repository(&[("set.yaml", &ignoring), ("web.yaml", &faulty)])?
        .assert_told(&["info replicas-in-manifest…unless ApplicationSet all", named], "")
}

#[test]
fn settings_of_kustomize_are_not_taken_for_an_autoscaler() -> Result<()> {
    for text in [
        "nameReference:\n- kind: Rollout\n  fieldSpecs:\n  - path: spec/scaleTargetRef/name\n    \
         kind: HorizontalPodAutoscaler\n",
        "- source: {kind: Job}\n  targets:\n  - select: {kind: HorizontalPodAutoscaler}\n    \
         fieldPaths: [spec.scaleTargetRef.name]\n",
    ] {
        for path in [".", "a.yaml"] {
            let repository = Repository::new(&[("a.yaml", text)])?;
            let mut doctor = command(BINARY);
            doctor.current_dir(&repository.folder).args(["doctor", "-f", path]);
            let output: lab::Output = doctor.output()?.try_into()?;
            assert_eq!(output.status, Some(0), "{output:?}");
            assert_has(
                output.stdout,
                &["0 findings. Not checked: 1 file that configures kustomize."],
            );
        }
    }
    Ok(())
}

#[test]
fn what_was_not_checked_fits_a_screen_unless_all_of_it_is_asked_for() -> Result<()> {
    let spec = |n| flux(&format!("u{n}"), &format!("path: app, invented: [{NO_COUNT}]"));
    let all: String = (0..40).map(spec).collect();
    let repository = Repository::new(&[
        ("flux.yaml", &all),
        ("app/a.yaml", &counted("2")),
        ("app/b.yaml", HPA),
    ])?;
    let table = repository.doctor("")?.stdout;
    assert!(table.lines().count() <= 24, "{table}");
    assert_has(table, &["38 more are uncertain", "41 findings", "40 units' unknown settings"]);
    assert_eq!(repository.doctor("-o wide")?.stdout.matches("  fix: ").count(), 41);
    Ok(())
}
