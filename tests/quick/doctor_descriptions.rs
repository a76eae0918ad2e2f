//! `doctor -f` renders a folder with the settings that it follows in Flux, Argo CD and helmfile.

use anyhow::Result;
use lab::Helm;

use crate::doctor_repositories::{Files, HPA, Repository, WORKLOAD, counted};
use crate::support::assert_has;

pub const OWN: &str = "sourceRef: {kind: GitRepository, name: repo}";
pub const CHART: &str = "{apiVersion: v2, name: shop, version: 1.0.0}";
pub const NO_COUNT: &str =
    r#"{target: {kind: Deployment}, patch: '[{"op": "remove", "path": "/spec/replicas"}]'}"#;

pub fn object(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    let start = format!("---\napiVersion: {api_version}\nkind: {kind}\n");
    format!("{start}metadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

pub fn flux(name: &str, spec: &str) -> String {
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, &format!("{OWN}, {spec}"))
}

pub fn release(name: &str, chart: &str, spec: &str) -> String {
    let spec = format!("chart: {{spec: {{chart: ./chart, {OWN}, {chart}}}}}, {spec}");
    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, &spec)
}

pub fn application(name: &str, source: &str, spec: &str) -> String {
    let spec = format!("source: {{repoURL: 'https://example.com/org/repo', {source}}}, {spec}");
    object("argoproj.io/v1alpha1", "Application", name, &spec)
}

pub fn repository(files: Files) -> Result<Repository> {
    Repository::new(files)?.with_tools(Helm::V4)
}

/// Beside a chart whose HPA, if `scaled`, aims at the release `web`, and whose `count` is 2.
pub fn with_chart(files: Files) -> Result<Repository> {
    let workload =
        counted("{{ .Values.count }}").replace("{name: web}", "{name: {{ .Release.Name }} }");
    let hpa = format!("{{{{ if .Values.scaled }}}}\n{HPA}{{{{ end }}}}");
    let chart = [
        ("chart/Chart.yaml", CHART),
        ("chart/values.yaml", "{count: 2, scaled: false}"),
        ("chart/templates/web.yaml", &workload),
        ("chart/templates/hpa.yaml", &hpa),
        ("envs/scaled.yaml", "scaled: true"),
    ];
    repository(&[&chart, files].concat())
}

#[test]
fn flux_edits_the_kustomization_and_fills_in_its_variables() -> Result<()> {
    let parts = "path: ./app, components: [../scaler], postBuild: {substitute: {APP: web, N: '7'}}";
    let descriptions = [
        flux("prod", &format!("{parts}, targetNamespace: prod")),
        flux("dev", &format!("{parts}, patches: [{NO_COUNT}]")),
    ];
    let settings = "{namespace: own, resources: [web.yaml], commonLabels: {env: app}, \
                    configMapGenerator: [{name: a, files: [key=app]}]}";
    let repository = repository(&[
        ("flux.yaml", &descriptions.concat()),
        ("app/kustomization.yaml", settings),
        ("app/app", "a file with a label's name"),
        ("app/web.yaml", &counted("${N}")),
        ("scaler/kustomization.yaml", "{kind: Component, resources: [hpa.yaml]}"),
        ("scaler/hpa.yaml", &HPA.replace("web}", "'${APP}'}")),
    ])?;
    assert_eq!(
        repository.findings("")?,
        ["replicas-in-manifest Kustomization prod app/web.yaml:5"]
    );
    assert_has(
        repository.doctor("")?.stdout,
        &["hpa/web in prod", "replicas: 7", "Checked 2 HPAs in 2 kustomizations and 1 plain file"],
    );
    Ok(())
}

#[test]
fn a_description_counts_as_the_one_above_it_leaves_it() -> Result<()> {
    let patch = "{target: {kind: HelmRelease}, patch: '[{\"op\": \"add\", \
                 \"path\": \"/spec/values/scaled\", \"value\": \"${SCALED}\"}]'}";
    let apps = |name, is_scaled| {
        let variables = format!("postBuild: {{substitute: {{SCALED: '{is_scaled}'}}}}");
        flux(name, &format!("path: ./apps, patches: [{patch}], {variables}"))
    };
    let repository = with_chart(&[
        ("clusters/a/system/kustomization.yaml", "resources: [sync.yaml]"),
        ("clusters/a/system/sync.yaml", &flux("flux-system", "path: ./clusters/a")),
        ("clusters/a/apps.yaml", &apps("a", true)),
        ("clusters/b/apps.yaml", &apps("b", false)),
        ("apps/web.yaml", &release("web", "", "values: {count: 4}")),
    ])?;
    assert_eq!(
        repository.findings("")?,
        ["replicas-in-manifest HelmRelease web from Kustomization a chart/templates/web.yaml"]
    );
    assert_has(repository.last_line("")?, &["Checked 1 HPA in 3 kustomizations, 2 charts"]);
    Ok(())
}

#[test]
fn a_helm_release_has_its_name_and_its_values_in_their_order() -> Result<()> {
    let map = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: more}, \
               data: {values.yaml: 'count: 5', number: '6'}}\n";
    let from = |more: &str| format!("valuesFrom: [{{kind: ConfigMap, name: more, {more}}}]");
    let patched = format!("postRenderers: [{{kustomize: {{patches: [{NO_COUNT}]}}}}]");
    for (name, spec, expected) in [
        ("web", "", "sets replicas: 2"),
        ("other", "releaseName: web", "sets replicas: 2"),
        ("web", "targetNamespace: shop", "warning missing-target: hpa/web in shop"),
        ("web", &from(""), "sets replicas: 5"),
        ("web", &format!("{}, values: {{count: 3}}", from("")), "sets replicas: 3"),
        (
            "web",
            &from("valuesKey: number, targetPath: count"),
            "without its field valuesFrom.targetPath",
        ),
        ("web", "values: {count: null}", "1 chart and 1 plain file: 0 findings"),
        ("web", &patched, "1 chart and 1 plain file: 0 findings"),
        ("web", "valuesFrom: [{kind: Secret, name: s}]", "info replicas-in-manifest"),
    ] {
        let text =
            release(name, "valuesFiles: [chart/values.yaml, ./envs/scaled.yaml]", spec) + map;
        assert_has(with_chart(&[("flux/web.yaml", &text)])?.doctor("")?.stdout, &[expected]);
    }
    Ok(())
}

#[test]
fn an_autoscaler_beside_a_release_is_checked_with_its_chart() -> Result<()> {
    let files = [("apps/hpa.yaml", HPA), ("apps/web.yaml", &release("web", "", ""))];
    let expected = |unit| [format!("replicas-in-manifest {unit} chart/templates/web.yaml")];
    assert_eq!(with_chart(&files)?.findings("")?, expected("apps"));
    let apps = flux("apps", "path: apps");
    let repository = with_chart(&[&files[..], &[("flux.yaml", &apps)]].concat())?;
    assert_eq!(repository.findings("")?, expected("Kustomization apps"));
    Ok(())
}

#[test]
fn an_application_renders_a_chart_a_kustomization_or_a_folder() -> Result<()> {
    let helm =
        |more: &str| format!("path: chart, helm: {{valueFiles: [../envs/scaled.yaml], {more}}}");
    let ignoring = "ignoreDifferences: [{group: apps, kind: '*', jsonPointers: [/spec/replicas]}]";
    let respecting =
        format!("{ignoring}, syncPolicy: {{syncOptions: [RespectIgnoreDifferences=true]}}");
    let two = "sources: [{repoURL: a, ref: v}, \
               {repoURL: a, path: chart, helm: {valueFiles: [$v/envs/scaled.yaml]}}]";
    for (source, spec, expected) in [
        (&*helm(""), "destination: {namespace: shop}", "hpa/web in shop (chart/templates/web.yaml"),
        (&helm("releaseName: other"), "", "the pods of Deployment other"),
        (&helm("values: 'count: 3'"), "", "sets replicas: 3"),
        (
            &helm("valuesObject: {count: 3}, parameters: [{name: count, value: '4'}]"),
            "",
            "replicas: 4",
        ),
        (&helm(""), ignoring, "sets replicas: 2"),
        (&helm(""), &respecting, ""),
        ("", two, "sets replicas: 2"),
        ("path: base, kustomize: {replicas: [{name: web, count: '9'}]}", "", "replicas: 9"),
        ("path: plain/deep", "", ""),
        (
            "path: plain, directory: {recurse: true, include: '{hpa,*b}.yaml'}",
            "",
            "deep/web.yaml:5",
        ),
        ("path: plain, directory: {recurse: true, exclude: 'h*'}", "", ""),
        ("path: chart, helm: {valueFiles: [absent.yaml]}", "", "without chart/absent.yaml"),
        ("path: absent", "", "it deploys absent, which is not wholly in this repository"),
    ] {
        let repository = with_chart(&[
            ("argo/web.yaml", &application("web", source, spec)),
            ("base/kustomization.yaml", "resources: [all.yaml]"),
            ("base/all.yaml", &format!("{WORKLOAD}---\n{HPA}")),
            ("plain/hpa.yaml", HPA),
            ("plain/deep/web.yaml", &counted("8")),
        ])?;
        let findings = repository.doctor("-o json")?.json()?;
        let own =
            findings.as_array().unwrap().iter().filter(|one| one["unit"] == "Application web");
        let line = |one: &serde_json::Value| {
            let [severity, code, object, namespace, source, message] =
                ["severity", "code", "object", "namespace", "source", "message"]
                    .map(|key| one[key].as_str().unwrap());
            format!("{severity} {code}: {object} in {namespace} ({source}) {message}")
        };
        let lines: Vec<_> = own.map(line).collect();
        assert_eq!(lines.len(), usize::from(!expected.is_empty()), "{source} {spec}: {findings}");
        assert_has(lines.concat(), &[expected]);
    }
    Ok(())
}

#[test]
fn another_repositorys_folder_and_what_lies_outside_are_not_followed() -> Result<()> {
    let web = application("web", "path: chart, helm: {valueFiles: [../envs/scaled.yaml]}", "");
    for (remote, is_own) in [("git@example.com:fork/repo.git", true), ("/other", false)] {
        let settings = format!("[remote \"origin\"]\n\turl = {remote}\n");
        let repository = with_chart(&[("web.yaml", &web), (".git/config", &settings)])?;
        let output = repository.doctor("")?.stdout;
        assert_eq!(output.contains("unit Application web"), is_own, "{output}");
        assert_eq!(output.contains("1 release that a controller renders"), !is_own, "{output}");
    }

    let outside = with_chart(&[])?;
    let name = outside.folder.path().file_name().unwrap().to_string_lossy();
    let values = format!("path: chart, helm: {{valueFiles: [../../{name}/envs/scaled.yaml]}}");
    let both =
        application("a", &values, "") + &application("b", &format!("path: ../{name}/chart"), "");
    let output = with_chart(&[("web.yaml", &both)])?.doctor("")?;
    assert_has(
        output.stdout,
        &["it is rendered without ../", "not wholly in this", "Checked 0 HPAs"],
    );
    Ok(())
}

#[test]
fn a_misspelt_kind_hides_no_description() -> Result<()> {
    let clean = application("web", "path: chart, helm: {valueFiles: [../envs/scaled.yaml]}", "");
    let repository = with_chart(&[("web.yaml", &clean.replace("Application", "APPLICATION"))])?;
    let expected = ["replicas-in-manifest Application web chart/templates/web.yaml"];
    assert_eq!(repository.findings("")?, expected);
    Ok(())
}

#[test]
fn a_chart_that_fails_for_want_of_templated_values_is_not_called_broken() -> Result<()> {
    let repository = with_chart(&[
        ("helmfile.yaml", "releases: [{name: web, chart: ./chart, values: [more.yaml.gotmpl]}]"),
        ("more.yaml.gotmpl", "site: {host: {{ .Values.host }} }"),
        ("chart/templates/site.yaml", "# {{ .Values.site.host }}"),
    ])?;
    assert_has(repository.doctor("")?.stdout, &["tried without more.yaml.gotmpl", "its own tool"]);
    Ok(())
}

#[test]
fn a_helmfile_is_read_as_far_as_it_is_plain() -> Result<()> {
    let helmfile = "repositories: [{name: far, url: {{ env \"URL\" }} }]
---
releases:
  - {name: web, namespace: a, chart: ../chart, values: [../envs/scaled.yaml, {count: 3}]}
  - {name: web, namespace: b, chart: ../chart, values: [{scaled: true}],
     set: [{name: count, value: 4}]}
  - {name: web, namespace: c, chart: ../chart, values: [../envs/scaled.yaml, more.yaml.gotmpl]}
  - {name: web, namespace: d, chart: ../chart, values: [../envs/scaled.yaml], installed: false}
  - {name: web, namespace: e, chart: far/web}
";
    for text in [helmfile.to_owned(), format!("\u{feff}{}", helmfile.replace('\n', "\r\n"))] {
        let repository = with_chart(&[
            ("deploy/helmfile.yaml", &text),
            ("deploy/more.yaml.gotmpl", "count: {{ .Values.count }}"),
        ])?;
        assert_eq!(
            repository.findings("")?,
            [
                "replicas-in-manifest release a/web chart/templates/web.yaml",
                "replicas-in-manifest release b/web chart/templates/web.yaml",
                "not-checked release c/web deploy/helmfile.yaml:7",
                "replicas-in-manifest release c/web chart/templates/web.yaml",
            ]
        );
        assert_has(
            repository.doctor("")?.stdout,
            &[
                "replicas: 3",
                "replicas: 4",
                "unless that is changed by more.yaml.gotmpl",
                "1 release that",
            ],
        );
    }
    Ok(())
}

#[test]
fn a_chart_that_describes_itself_ends() -> Result<()> {
    let again = application("'{{ .Release.Name }}x'", "path: chart", "");
    let repository =
        repository(&[("chart/Chart.yaml", CHART), ("chart/templates/a.yaml", &again)])?;
    assert_has(repository.doctor("")?.stdout, &["the limit is 8 descriptions deep"]);
    Ok(())
}

#[test]
fn a_chart_with_no_description_reports_no_target_that_a_name_would_supply() -> Result<()> {
    let release = "{name: {{ .Release.Name }} }";
    for (chart, workload, hpa, expected) in [
        ("web", release, "", &["replicas-in-manifest", "(under the release name web)"][..]),
        ("shop", release, "", &["replicas-in-manifest", "not under the chart's own"]),
        ("shop", "{name: {{ .Release.Name }}eb}", "", &["(under the release name w)"]),
        ("web", "{name: web, namespace: {{ .Release.Namespace }} }", "a", &["web in namespace a)"]),
        ("shop", "{name: {{ .Release.Name }}-api}", "", &["missing-target", "release name shop)"]),
    ] {
        let hpa = HPA.replace("{name: web}", &format!("{{name: web, namespace: '{hpa}'}}"));
        let repository = repository(&[
            ("Chart.yaml", &CHART.replace("shop", chart)),
            (
                "templates/all.yaml",
                &format!("{}---\n{hpa}", counted("2").replace("{name: web}", workload)),
            ),
        ])?;
        let output = repository.doctor("")?.stdout;
        assert_eq!(output.contains("missing-target"), expected[0] == "missing-target", "{output}");
        assert_has(output, expected);
    }
    Ok(())
}

#[test]
fn a_chart_is_rendered_for_a_kubernetes_that_it_takes() -> Result<()> {
    for (helm, range) in [
        (Helm::V3, ">=1.36.0-0"),
        (Helm::V4, ">1.35"),
        (Helm::V4, "~1.37.2"),
        (Helm::V4, "<1.30.0"),
    ] {
        let repository = Repository::new(&[
            ("Chart.yaml", &CHART.replace('}', &format!(", kubeVersion: '{range}'}}"))),
            ("templates/all.yaml", &format!("{}---\n{HPA}", counted("2"))),
        ])?;
        let findings = repository.with_tools(helm)?.findings("")?;
        assert_eq!(findings, ["replicas-in-manifest . templates/all.yaml"], "{range}");
    }
    Ok(())
}

#[test]
fn a_missing_dependency_is_quiet_without_an_autoscaler_and_else_has_a_fix_that_works() -> Result<()>
{
    let needs = ", dependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]}";
    let library = format!("{{{{ define \"all\" }}}}\n{WORKLOAD}---\n{HPA}{{{{ end }}}}");
    let with_library = |library: &str| {
        repository(&[
            ("app/Chart.yaml", &CHART.replace('}', needs)),
            ("app/templates/all.yaml", "{{ include \"all\" . }}"),
            ("lib/Chart.yaml", &CHART.replace("shop", "lib, type: library")),
            ("lib/templates/_all.tpl", library),
        ])
    };
    let quiet = with_library("")?.doctor("")?;
    assert_eq!(quiet.status, Some(0), "{quiet:?}");
    assert_has(quiet.stdout, &["0 findings. Not checked: 1 chart"]);

    let repository = with_library(&library)?;
    let findings = repository.doctor("-o json")?.json()?;
    let tools = repository.tools.path();
    std::os::unix::fs::symlink(crate::support::BINARY, tools.join("hpa-guard"))?;
    let mut fix = crate::support::command("/bin/sh");
    fix.current_dir(&repository.folder).env("PATH", tools).env("HOME", tools);
    let fixed: lab::Output =
        fix.args(["-c", findings[0]["fix"].as_str().unwrap()]).output()?.try_into()?;
    assert_has(fixed.stdout, &["Checked 1 HPA in 1 chart: 0 findings."]);
    Ok(())
}

#[test]
fn a_mistake_that_several_units_share_is_one_finding() -> Result<()> {
    let repository = repository(&[
        ("base/kustomization.yaml", "resources: [all.yaml]"),
        ("base/all.yaml", &format!("{}---\n{HPA}", counted("2"))),
        ("dev/kustomization.yaml", "{namespace: dev, resources: [../base]}"),
        ("prod/kustomization.yaml", "{namespace: prod, resources: [../base]}"),
    ])?;
    assert_eq!(repository.findings("")?, ["replicas-in-manifest dev base/all.yaml:5"]);
    assert_has(repository.doctor("")?.stdout, &["; the same holds in prod\n"]);
    Ok(())
}

#[test]
fn settings_that_name_a_kind_are_no_manifests_and_a_broken_target_is_not_missing() -> Result<()> {
    let repository = Repository::new(&[
        ("lint.yaml", "ignore:\n  - kind: HorizontalPodAutoscaler\n    name: web\n"),
        ("rules.yaml", "- kind: HorizontalPodAutoscaler\n  metadata: [name]\n"),
        ("tool.json", "{ /* a comment */ \"a\": 1,\n\"kind\": \"Deployment\" ]"),
        ("alerts.jsonnet", "{ query: 'kind=HorizontalPodAutoscaler' }"),
        ("web.yaml", &format!("{WORKLOAD}\tbroken")),
        ("hpa.yaml", HPA),
    ])?;
    let output = repository.doctor("")?;
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert_has(output.stdout, &["may come from web.yaml", "1 HPA in 1 plain file: 1 finding."]);
    Ok(())
}
