//! `doctor -f .` at the root of a repository, with the real kubectl and Helm.

use std::fs;
use std::process::Command;

use anyhow::Result;
use lab::objects::items;
use lab::{Helm, Output, Tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{BINARY, ROOT, assert_has, command};

pub const WORKLOAD: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: app, image: app, resources: {requests: {cpu: 100m}}}
";
pub const HPA: &str = "apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 5
";

/// With the count on line 5.
pub fn counted(count: &str) -> String {
    WORKLOAD.replace("\nspec:\n", &format!("\nspec:\n  replicas: {count}\n"))
}

/// Each with its path and its text.
pub type Files<'a> = &'a [(&'a str, &'a str)];

pub struct Repository {
    pub folder: TempDir,
    pub tools: TempDir,
}

impl Repository {
    pub fn new(files: Files) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, text)?;
        }
        Ok(Self { folder, tools: tempfile::tempdir()? })
    }

    pub fn with_tools(self, helm: Helm) -> Result<Self> {
        let tools = Tools::find()?;
        std::os::unix::fs::symlink(&tools.kubectl, self.tools.path().join("kubectl"))?;
        std::os::unix::fs::symlink(tools.helm(helm), self.tools.path().join("helm"))?;
        Ok(self)
    }

    pub fn command(&self, flags: &str) -> Command {
        let mut doctor = command(BINARY);
        doctor.current_dir(self.folder.path()).env("PATH", self.tools.path());
        doctor.env("HOME", self.tools.path()).args(["doctor", "-f", "."]);
        doctor.args(flags.split_whitespace());
        doctor
    }

    pub fn doctor(&self, flags: &str) -> Result<Output> {
        self.command(flags).output()?.try_into()
    }

    /// Each as its code, unit and source.
    pub fn findings(&self, flags: &str) -> Result<Vec<String>> {
        let output = self.doctor(&format!("-o json {flags}"))?;
        anyhow::ensure!(output.stderr.is_empty(), "{}", output.stderr);
        let line = |one: &Value| {
            ["code", "unit", "source"].map(|key| one[key].as_str().unwrap()).join(" ")
        };
        Ok(items(&output.json()?, "").iter().map(line).collect())
    }

    /// Each as `severity code: message [unit]`.
    pub fn told(&self) -> Result<Vec<String>> {
        let output = self.doctor("-o json")?;
        anyhow::ensure!(output.stderr.is_empty(), "{}", output.stderr);
        let line = |one: &Value| {
            let [severity, code, message, unit] =
                ["severity", "code", "message", "unit"].map(|key| one[key].as_str().unwrap());
            format!("{severity} {code}: {message} [{unit}]")
        };
        Ok(items(&output.json()?, "").iter().map(line).collect())
    }

    /// There must be just these findings, each with the words between its `…`.
    pub fn assert_told(&self, expected: &[&str], case: &str) -> Result<()> {
        let told = self.told()?;
        let fits = |(one, words): (&String, &&str)| words.split('…').all(|it| one.contains(it));
        let is_right = told.len() == expected.len() && told.iter().zip(expected).all(fits);
        assert!(is_right, "{case}\nexpected {expected:#?}\nfound {told:#?}");
        Ok(())
    }

    pub fn last_line(&self, flags: &str) -> Result<String> {
        Ok(self.doctor(flags)?.stdout.lines().last().unwrap_or_default().to_owned())
    }
}

fn overlays() -> Result<Repository> {
    let patch =
        |kind: &str, spec: &str| format!("{kind}\nmetadata: {{name: web}}\nspec:\n  {spec}\n");
    let hpa = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler";
    Repository::new(&[
        ("base/kustomization.yaml", "resources: [web.yaml, hpa.yaml]"),
        ("base/web.yaml", WORKLOAD),
        ("base/hpa.yaml", HPA),
        ("dev/kustomization.yml", "resources: [../base]"),
        (
            "prod/kustomization.yaml",
            "{namePrefix: p-, resources: [../base], patches: [{path: n.yaml}, {path: h.yaml}]}",
        ),
        ("prod/n.yaml", &patch("apiVersion: apps/v1\nkind: Deployment", "replicas: 4")),
        ("prod/h.yaml", &patch(hpa, "minReplicas: 9")),
        ("broken/kustomization.yaml", "resources: [hpa.yaml, absent.yaml]"),
        ("broken/hpa.yaml", HPA),
        ("quiet/kustomization.yaml", "resources: [absent.yaml]"),
    ])
}

#[test]
fn each_overlay_is_built_and_a_finding_leads_to_the_patch() -> Result<()> {
    let repository = overlays()?.with_tools(Helm::V4)?;
    assert_eq!(
        repository.findings("")?,
        [
            "invalid-hpa prod prod/h.yaml:5",
            "not-checked broken broken/kustomization.yaml",
            "replicas-in-manifest prod prod/n.yaml:5",
        ]
    );
    assert_has(
        repository.doctor("")?.stdout,
        &[
            "absent.yaml",
            "fix: kubectl kustomize ./broken | hpa-guard doctor -f -",
            "Checked 2 HPAs in 2 kustomizations: 3 findings. Not checked: 2 kustomizations.\n",
        ],
    );
    Ok(())
}

#[test]
fn a_failure_deep_in_the_bases_keeps_its_cause() -> Result<()> {
    let layer = |depth| {
        let next = format!("resources: [../layer-{}, hpa.yaml]", depth + 1);
        (format!("layer-{depth}/kustomization.yaml"), next)
    };
    let layers: Vec<_> = (0..6).map(layer).collect();
    let mut files: Vec<_> = layers.iter().map(|(path, text)| (&**path, &**text)).collect();
    files.push(("layer-0/hpa.yaml", HPA));
    let output = Repository::new(&files)?.with_tools(Helm::V4)?.doctor("")?;
    assert_has(output.stdout, &["layer-0", "layer-6: no such file or directory"]);
    Ok(())
}

#[test]
fn without_the_tool_or_with_rendering_off_each_unit_is_one_finding() -> Result<()> {
    let expected = [
        "broken broken/kustomization.yaml",
        "dev dev/kustomization.yml",
        "prod prod/kustomization.yaml",
    ]
    .map(|unit| format!("not-checked {unit}"));
    let bare = overlays()?;
    assert_eq!(bare.findings("")?, expected);
    let output = bare.doctor("")?;
    assert_eq!(output.status, Some(1));
    assert_has(output.stdout, &["kustomize or kubectl is not on the PATH"]);

    let equipped = bare.with_tools(Helm::V4)?;
    assert_eq!(equipped.findings("--no-render")?, expected);
    assert_has(equipped.last_line("--no-render")?, &["Not checked: 4 kustomizations."]);
    Ok(())
}

#[test]
fn each_chart_is_rendered_with_its_subcharts() -> Result<()> {
    let chart = |name| format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}");
    let optional = format!("{{{{ if .Values.on_ }}}}\n{HPA}{{{{ end }}}}");
    for helm in [Helm::V3, Helm::V4] {
        let repository = Repository::new(&[
            ("shop/Chart.yaml", &chart("shop")),
            ("shop/values.yaml", "on_: true"),
            ("shop/templates/hpa.yaml", &optional),
            ("shop/charts/web/Chart.yaml", &chart("web")),
            ("shop/charts/web/values.yaml", "count: 6"),
            ("shop/charts/web/templates/web.yaml", &counted("{{ .Values.count }}")),
            ("off/Chart.yaml", &chart("quiet")),
            ("off/templates/hpa.yaml", &optional),
            ("off/templates/web.yaml", &counted("2")),
            ("library/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0, type: library}"),
        ])?
        .with_tools(helm)?;
        assert_eq!(
            repository.findings("")?,
            [
                "replicas-in-manifest shop shop/charts/web/templates/web.yaml",
                "not-checked off off/Chart.yaml",
            ]
        );
    }
    Ok(())
}

#[test]
fn plain_files_meet_across_folders_and_each_definition_is_checked() -> Result<()> {
    let (fixed, bare) =
        (counted("2"), WORKLOAD.replace(", resources: {requests: {cpu: 100m}}", ""));
    let [both_fixed, both_bare] = [&fixed, &bare].map(|workload| format!("{workload}---\n{HPA}"));
    let (second, database) =
        (HPA.replace("{name: web}", "{name: old}"), WORKLOAD.replace("{name: web}", "{name: db}"));
    let table: [(Files, &[&str]); 7] = [
        (
            &[("apps/w.yaml", &fixed), (".scaling/h.yaml", HPA)],
            &["replicas-in-manifest . apps/w.yaml:5"],
        ),
        (
            &[("a/all.yaml", &both_fixed), ("b/all.yaml", &both_bare)],
            &[
                "missing-request b/all.yaml b/all.yaml:10",
                "replicas-in-manifest a/all.yaml a/all.yaml:5",
            ],
        ),
        (
            &[("a/w.yaml", &fixed), ("b/w.yaml", &bare), ("c/h.yaml", HPA)],
            &["missing-request c/h.yaml b/w.yaml:10", "replicas-in-manifest c/h.yaml a/w.yaml:5"],
        ),
        (&[("a/w.yaml", &fixed), ("b/w.yaml", WORKLOAD), ("b/h.yaml", HPA)], &[]),
        (
            &[
                ("a/w.yaml", WORKLOAD),
                ("a/h.yaml", HPA),
                ("b/w.yaml", WORKLOAD),
                ("b/h.yaml", &second),
            ],
            &[],
        ),
        (
            &[("w.yaml", WORKLOAD), ("x/h.yaml", HPA), ("y/h.yaml", &second)],
            &["duplicate-hpa . y/h.yaml:1"],
        ),
        (
            &[("a/w.yaml", WORKLOAD), ("a/h.yaml", HPA), ("b/d.yaml", &database)],
            &["foreign-pods . a/w.yaml:5"],
        ),
    ];
    for (files, expected) in table {
        assert_eq!(Repository::new(files)?.findings("")?, expected, "{files:?}");
    }
    Ok(())
}

#[test]
fn ordinary_files_are_not_refused_and_what_is_left_out_is_said() -> Result<()> {
    let release =
        "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: web}}";
    let flux = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, spec: {path: .}}";
    let repository = Repository::new(&[
        ("tsconfig.json", "{ // a comment\n \"a\": [1,], /* kind */ }}"),
        ("cloudformation.yaml", "Value: !Ref Name\n"),
        ("node_modules/left-pad/test.yaml", "kind: Broken\n\t"),
        ("roles/web.yaml", &counted("{{ count }}")),
        ("roles/hpa.yaml.j2", HPA),
        ("flux/kustomization.yaml", flux),
        ("flux/release.yaml", release),
        ("flux/hpa.yaml", HPA),
        (
            "flux/more.yaml",
            "{kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {maxReplicas: 9}}",
        ),
    ])?;
    std::os::unix::fs::symlink("..", repository.folder.path().join("flux/up"))?;
    assert_eq!(
        repository.findings("")?,
        [
            "not-checked roles/hpa.yaml.j2 roles/hpa.yaml.j2",
            "not-checked flux flux/more.yaml:1",
            "not-checked flux flux/hpa.yaml:5",
        ]
    );
    assert_eq!(
        repository.last_line("")?,
        "Checked 1 HPA in 4 plain files: 3 findings. Not checked: 2 templates for other tools, 1 \
         release that a controller renders, 1 patch, 1 folder of dependencies and 2 files with no \
         Kubernetes object."
    );
    Ok(())
}

#[test]
fn a_missing_target_is_no_failure_where_someone_elses_chart_may_make_it() -> Result<()> {
    for (values, status) in [("db/chart/values.yaml", 0), ("other/chart/values.yaml", 1)] {
        let output = Repository::new(&[("db/hpa/db.yaml", HPA), (values, "a: 1")])?.doctor("")?;
        assert_eq!(output.status, Some(status), "{output:?}");
        assert_has(output.stdout, &["missing-target"]);
    }
    Ok(())
}

#[test]
fn a_pull_request_gets_each_finding_on_its_line_and_no_name_acts_there() -> Result<()> {
    let [workload, hpa] =
        [&counted("2"), HPA].map(|one| one.replace("name: web", "name: \"w\\n::error::[x]\""));
    let item = |object: &str| format!("- {}\n", object.trim_end().replace('\n', "\n  "));
    let list = format!("kind: List\nitems:\n{}{}", item(&hpa), item(&workload));
    let repository = Repository::new(&[("my apps/a,b.yaml", &list)])?;

    let annotated = repository.doctor("-o github")?;
    let lines: Vec<_> = annotated.stdout.lines().collect();
    assert_eq!((annotated.status, lines.len()), (Some(1), 2), "{lines:?}");
    let start = "::warning file=my apps/a%2Cb.yaml,line=13,title=replicas-in-manifest::hpa/w%0A::";
    assert!(lines[0].starts_with(start), "{lines:?}");

    let log = repository.doctor("-o sarif")?.json()?;
    let result = &log["runs"][0]["results"][0];
    let place =
        json!({"artifactLocation": {"uri": "my%20apps/a%2Cb.yaml"}, "region": {"startLine": 13}});
    assert_eq!((&log["version"], &result["level"]), (&json!("2.1.0"), &json!("warning")));
    assert_eq!(result["ruleId"], log["runs"][0]["tool"]["driver"]["rules"][0]["id"]);
    assert_eq!(result["locations"], json!([{"physicalLocation": place}]));
    assert_has(lab::objects::text(&log, "/$schema"), &["sarif-2.1.0"]);

    let bare = WORKLOAD.replace(", resources: {requests: {cpu: 100m}}", "");
    let repository = Repository::new(&[("a.yaml", &format!("{bare}---\n{HPA}"))])?;
    let log = repository.doctor("-o sarif")?.json()?;
    let message = lab::objects::text(&log, "/runs/0/results/0/message/text");
    assert_has(message, &["resources: {{requests: {{cpu: 100m}}}} "]);
    Ok(())
}

#[test]
fn the_pre_commit_hook_checks_the_whole_repository() -> Result<()> {
    let hooks: Value =
        serde_saphyr::from_str(&fs::read_to_string(format!("{ROOT}/.pre-commit-hooks.yaml"))?)?;
    assert_eq!(items(&hooks, "").len(), 2);
    for hook in items(&hooks, "") {
        assert_eq!(
            (&hook["entry"], &hook["pass_filenames"]),
            (&json!("hpa-guard doctor"), &json!(false))
        );
        assert_eq!(hook["args"], json!(["-f", "."]));
    }
    Ok(())
}
