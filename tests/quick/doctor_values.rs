//! `doctor -f` tries the files of values that lie beside a chart.

use anyhow::Result;

use crate::doctor_descriptions::{CHART, application, with_chart};
use crate::support::assert_has;

#[test]
fn a_file_that_no_description_uses_is_tried_and_named() -> Result<()> {
    let test = application("web", "path: chart, helm: {valueFiles: [values-test.yaml]}", "");
    for name in ["values-prod.yaml", "prod.yml", "envs/prod/values.yaml"] {
        let path = format!("chart/{name}");
        let files = [
            (&*path, "scaled: true"),
            ("chart/values-test.yaml", "scaled: false"),
            ("chart/Chart.yaml", &CHART.replace("shop", "web")),
            ("chart/values.schema.json", "{}"),
            ("chart/lint.yaml", "rules: {}"),
            ("chart/ci/test-values.yaml", "scaled: true"),
            ("test.yaml", &test),
        ];
        let expected = format!("warning replicas-in-manifest…[chart with {name}]");
        // Without the Application, its file is tried too, and the defaults stand in its place.
        for (files, checked) in [(&files[..], "in 2 charts"), (&files[..6], "in 3 charts")] {
            let repository = with_chart(files)?;
            repository.assert_told(&[&expected], name)?;
            assert_has(repository.last_line("")?, &[checked]);
        }
    }
    Ok(())
}

#[test]
fn a_file_that_cannot_be_rendered_alone_is_named_and_fails_nothing() -> Result<()> {
    let needy = "# {{ required \"a host\" .Values.host }}";
    let web = CHART.replace("shop", "web");
    let files = [
        ("chart/Chart.yaml", &*web),
        ("chart/templates/host.yaml", needy),
        ("chart/values-more.yaml", "count: 3"),
        ("chart/values-prod.yaml", "{host: a, scaled: true, count: null}"),
    ];
    let failed = "info not-checked: helm template failed";
    let more = format!("{failed}…[chart with values-more.yaml]");
    with_chart(&files)?.assert_told(&[&format!("{failed}…[chart]"), &more], "")?;
    with_chart(&files[..3])?.assert_told(&["warning not-checked…[chart]"], "none renders")
}

#[test]
fn an_app_of_apps_chart_is_followed_with_each_file_and_counted_among_the_unchecked() -> Result<()> {
    let web = application("web", "path: chart, helm: {values: 'scaled: {{ .Values.big }}'}", "");
    let repository = with_chart(&[
        ("apps/Chart.yaml", CHART),
        ("apps/values.yaml", "big: false"),
        ("apps/values-prod.yaml", "big: true"),
        ("apps/templates/web.yaml", &web),
    ])?;
    // Chart tests often take the real values by a link.
    let tests = repository.folder.path().join("apps/ci");
    std::fs::create_dir(&tests)?;
    std::os::unix::fs::symlink("../values-prod.yaml", tests.join("prod-values.yaml"))?;
    let fault = "warning replicas-in-manifest…[Application web from apps with values-prod.yaml]";
    repository.assert_told(&[fault, "info not-checked: not all the Applications…[apps]"], "")?;
    assert_has(repository.last_line("")?, &["1 app-of-apps chart's other values"]);
    Ok(())
}
