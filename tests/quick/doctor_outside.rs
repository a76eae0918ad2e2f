//! `doctor -f` on a repository whose links and paths lead out of it.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::Result;
use lab::{Helm, Output};

use crate::doctor_repositories::{Files, HPA, Repository, counted};
use crate::support::{BINARY, assert_has, command};

/// The name of the HPA's target in each file under `other`, which a finding would repeat.
const MARK: &str = "marked";
const CHART: (&str, &str) = ("app/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
const FLUX: (&str, &str) = (
    "flux.yaml",
    "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: app}, \
     spec: {path: ./app, sourceRef: {kind: GitRepository, name: flux-system}}}",
);
const EDITING_FLUX: (&str, &str) = (
    "flux.yaml",
    "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: app}, \
     spec: {path: ./app, targetNamespace: shop, sourceRef: {kind: GitRepository, name: own}}}",
);

fn targeting(name: &str) -> String {
    HPA.replace("Deployment, name: web", &format!("Deployment, name: {name}"))
}

/// A checkout `repo` with these files and links, beside a folder `other`.
fn beside_other(files: Files, links: Files, helm: Helm) -> Result<Repository> {
    let change = "- {op: replace, path: /spec/scaleTargetRef/name, value: marked}";
    let repository = Repository::new(&[
        ("other/hpa.yaml", &targeting(MARK)),
        ("other/values.yaml", "target: marked"),
        ("other/name", MARK),
        ("other/patch.yaml", change),
        ("other/base/kustomization.yaml", "resources: [hpa.yaml]"),
        ("other/base/hpa.yaml", &targeting(MARK)),
        ("other/chart/Chart.yaml", "{apiVersion: v2, name: part, version: 1.0.0}"),
        ("other/chart/templates/hpa.yaml", &targeting(MARK)),
        ("repo/.git/config", MARK),
    ])?;
    let place = |name: &str| {
        let path = repository.folder.path().join("repo").join(name);
        fs::create_dir_all(path.parent().unwrap()).map(|()| path)
    };
    let filled = |text: &str| text.replace("TOP", &repository.folder.path().to_string_lossy());
    for (name, text) in files {
        fs::write(place(name)?, filled(text))?;
    }
    for (name, target) in links {
        symlink(filled(target), place(name)?)?;
    }
    repository.with_tools(helm)
}

fn doctor(repository: &Repository, paths: &str) -> Result<String> {
    let mut doctor = command(BINARY);
    doctor.current_dir(repository.folder.path().join("repo")).env("PATH", repository.tools.path());
    doctor.env("HOME", repository.tools.path()).args(["doctor", "-f"]).args(paths.split(' '));
    let Output { stdout, stderr, .. } = doctor.output()?.try_into()?;
    Ok(stdout + &stderr)
}

/// Nothing of `other` shows, and `named` is said. Once `other` is in the repository, it is read.
fn stays_inside(files: Files, links: Files, helm: Helm, named: &str) -> Result<()> {
    let repository = beside_other(files, links, helm)?;
    let said = doctor(&repository, ".")?;
    assert!(!said.contains(MARK), "{files:?} {links:?}: {said}");
    assert_has(said, &["not-checked", named]);

    let top = repository.folder.path();
    fs::rename(top.join("repo/.git"), top.join(".git"))?;
    // Flux's paths start at the checkout's root.
    symlink("repo/app", top.join("app"))?;
    assert_has(doctor(&repository, ".")?, &[MARK]);
    Ok(())
}

#[test]
fn helm_follows_no_link_out() -> Result<()> {
    for helm in [Helm::V3, Helm::V4] {
        for (target, link) in [
            ("{{ .Values.target }}", ("app/values.yaml", "../../other/values.yaml")),
            ("{{ .Files.Get `name` }}", ("app/name", "TOP/other/name")),
            ("{{ .Files.Get `files/name` }}", ("app/files", "../../other")),
            ("web", ("app/templates/more.yaml", "../../../other/hpa.yaml")),
            ("web", ("app/charts/part", "../../../other/chart")),
        ] {
            let own = targeting(target).replace("{name: web}", "{name: own}");
            let files = [CHART, ("app/templates/hpa.yaml", &own)];
            stays_inside(&files, &[link], helm, &format!("the link {} leads out", link.0))?;
        }
    }
    let files = [CHART, ("app/templates/hpa.yaml", &targeting("{{ .Files.Get `near/far` }}"))];
    let links = [("app/near", "../vendor"), ("vendor/far", "../../other/name")];
    stays_inside(&files, &links, Helm::V4, "the link vendor/far leads out")
}

#[test]
fn a_chart_cannot_print_what_git_keeps() -> Result<()> {
    let template = targeting("a{{ .Files.Get `.git/config` }}{{ .Files.Get `name` }}");
    let files = [("Chart.yaml", CHART.1), ("templates/hpa.yaml", &template), ("name", "-own")];
    let said = doctor(&beside_other(&files, &[], Helm::V4)?, ".")?;
    assert_has(said, &["missing-target", "a-own", "templates/hpa.yaml"]);

    let linked = beside_other(&files[..2], &[("name", ".git/config")], Helm::V4)?;
    assert_has(doctor(&linked, ".")?, &["the link name leads out"]);
    Ok(())
}

#[test]
fn a_dependency_outside_is_named_and_not_built() -> Result<()> {
    let chart = "{apiVersion: v2, name: shop, version: 1.0.0, dependencies: \
                 [{name: part, version: 1.0.0, repository: 'file://../../other/chart'}]}";
    let said = doctor(&beside_other(&[(CHART.0, chart)], &[], Helm::V4)?, ".")?;
    assert!(!said.contains("helm dependency"), "{said}");
    assert_has(said, &["not-checked", "it names ../other/chart, which is outside"]);
    Ok(())
}

#[test]
fn kustomize_is_given_no_path_out() -> Result<()> {
    let own = "app/kustomization.yaml";
    for text in [
        "resources: [../../other/base]",
        "Resources: [../../other/base]",
        "resources: [nowhere/../../../other/base]",
        "{commonAnnotations: {a: &far ../../other/base}, resources: [*far]}",
        "{resources: [], <<: {resources: [../../other/base]}}",
        "# a comment\u{2028}resources: [../../other/base]\nnamePrefix: a-",
    ] {
        stays_inside(&[(own, text)], &[], Helm::V4, "other/base, which is outside")?;
    }
    let link = [("app/base", "../../other/base")];
    stays_inside(&[(own, "resources: [base]")], &link, Helm::V4, "the link app/base leads out")?;

    let plugin = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, \
                  target: {name: web}, path: ../../other/patch.yaml}";
    let inline = format!("{{resources: [hpa.yaml], transformers: ['{plugin}']}}");
    for flux in [FLUX, EDITING_FLUX] {
        for text in [
            "resources: [../../other/hpa.yaml]",
            "resources: [TOP/other/hpa.yaml]",
            "{resources: [hpa.yaml], patches: [{target: {name: web}, path: TOP/other/patch.yaml}]}",
            "{resources: [hpa.yaml], transformers: [plugins/plugin.yaml]}",
            "{resources: [hpa.yaml], transformers: [plugins]}",
            &inline,
        ] {
            let absolute = |text: &str| text.replace("path: ../..", "path: TOP");
            let files = [
                flux,
                (own, &absolute(text)),
                ("app/hpa.yaml", HPA),
                ("app/plugins/kustomization.yaml", "resources: [plugin.yaml]"),
                ("app/plugins/plugin.yaml", &absolute(plugin)),
            ];
            stays_inside(&files, &[], Helm::V4, ".yaml, which is outside")?;
        }
    }
    Ok(())
}

#[test]
fn a_kustomization_that_could_hide_a_path_is_not_built() -> Result<()> {
    for (text, cause) in [
        ("resources: [hpa.yaml, !!binary Li4vLi4vb3RoZXIvYmFzZQ==]", "may hide a path"),
        ("{resources: [hpa.yaml], transformers: [plugins]}", "edits the settings of a plugin"),
    ] {
        let files = [
            FLUX,
            ("app/kustomization.yaml", text),
            ("app/hpa.yaml", HPA),
            ("app/plugins/kustomization.yaml", "replacements: []"),
        ];
        assert_has(doctor(&beside_other(&files, &[], Helm::V4)?, ".")?, &["not-checked", cause]);
    }
    Ok(())
}

#[test]
fn text_that_looks_like_a_path_stops_nothing() -> Result<()> {
    let text = "resources: [all.yaml]\ncommonAnnotations: {a: TOP/other/name}\n\
                configMapGenerator: [{name: a, literals: [FILE=TOP/other/name]}]";
    let all = format!("{}---\n{HPA}", counted("2"));
    let files = [FLUX, ("app/kustomization.yaml", text), ("app/all.yaml", &all)];
    let said = doctor(&beside_other(&files, &[], Helm::V4)?, ".")?;
    assert!(said.contains("replicas-in-manifest") && !said.contains("not-checked"), "{said}");
    Ok(())
}

#[test]
fn no_plain_file_or_value_file_is_read_through_a_link_out() -> Result<()> {
    let link = ("app/hpa.yaml", "../../other/hpa.yaml");
    stays_inside(&[], &[link], Helm::V4, "the link app/hpa.yaml leads out")?;
    stays_inside(&[FLUX], &[link], Helm::V4, "the link app/hpa.yaml leads out")?;
    stays_inside(&[FLUX], &[("app", "../other/base")], Helm::V4, "the link app leads out")?;

    let files = [
        CHART,
        ("app/templates/hpa.yaml", &targeting("{{ .Values.target | default `web` }}")),
        ("helmfile.yaml", "releases:\n- {name: shop, chart: ./app, values: [vendor/prod.yaml]}"),
    ];
    let link = [("vendor/prod.yaml", "../../other/values.yaml")];
    stays_inside(&files, &link, Helm::V4, "the link vendor/prod.yaml leads out")
}

#[test]
fn only_the_user_can_name_what_is_outside() -> Result<()> {
    let files = [("app/kustomization.yaml", "resources: [../../other/base]")];
    let repository = beside_other(&files, &[("deploy", "../other")], Helm::V4)?;
    for path in ["deploy", "deploy/hpa.yaml"] {
        let said = doctor(&repository, path)?;
        assert!(said.contains("the link deploy leads out") && !said.contains(MARK), "{said}");
    }
    let said = doctor(&repository, "app ../other/base")?;
    assert!(said.contains(MARK) && !said.contains("not-checked"), "{said}");
    Ok(())
}
