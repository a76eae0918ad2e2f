//! Flux's Kustomization and `HelmRelease`.

use serde_json::Value;

use super::applying::{Applying, Ignored};
use super::fields;
use super::{
    Description, Form, Listing, PathBase, Source, Subject, Tool, Values, edits, first_of, list,
    may_hold_count, patches, spelled, text,
};
use crate::model::annotations::PREFIX;
use crate::model::document::{Document, Parameters};

const GIT_REPOSITORY: &str = "
    .: | url ref interval timeout suspend secretRef proxySecretRef provider serviceAccountName
        verify recurseSubmodules gitImplementation;";
const KUSTOMIZATION: &str = "
    .: path targetNamespace namePrefix nameSuffix components | images buildMetadata decryption
        dependsOn interval retryInterval timeout suspend prune deletionPolicy force wait
        healthChecks healthCheckExprs kubeConfig serviceAccountName validation;
    sourceRef: kind name | apiVersion namespace;
    commonMetadata: | labels annotations;
    patches: | patch target;
    postBuild: substituteStrategy | substitute;
    postBuild.substituteFrom: | kind name optional;
    ignore: paths | target;";
const HELM_RELEASE: &str = "
    .: releaseName targetNamespace | values interval timeout suspend dependsOn kubeConfig
        serviceAccountName storageNamespace maxHistory persistentClient driftDetection test
        uninstall waitStrategy healthCheckExprs postRenderStrategy;
    chart: | metadata;
    chart.spec: chart valuesFiles ignoreMissingValuesFiles
        | version interval reconcileStrategy verify;
    chart.spec.sourceRef: kind name | apiVersion namespace;
    commonMetadata: | labels annotations;
    valuesFrom: kind name valuesKey | optional;
    postRenderers: |;
    postRenderers.kustomize: | images;
    postRenderers.kustomize.patches: | patch target;
    install upgrade rollback: force serverSideApply | timeout strategy remediation crds skipCRDs
        disableTakeOwnership disableWait disableWaitForJobs disableHooks disableOpenAPIValidation
        disableSchemaValidation replace createNamespace cleanupOnFail recreate
        chartNameChangeStrategy;";

/// The address of a `GitRepository`, and the first field that may change what it fetches.
pub fn git_repository(document: &Document) -> Option<(String, Option<String>)> {
    let (group, kind) = (document.group(), document.kind());
    let is_one = (group, kind) == ("source.toolkit.fluxcd.io", "GitRepository");
    let spec = is_one.then(|| document.object().ok())??["spec"].take();
    let gap = fields::gaps(&spec, GIT_REPOSITORY).into_iter().next();
    Some((
        text(&spec["url"]).to_owned(),
        gap.map(|gap| format!("{gap} (in {kind} {})", document.name)),
    ))
}

fn home(reference: &Value) -> Option<PathBase> {
    Some(match reference["kind"].as_str()? {
        "GitRepository" => PathBase::GitRepository(text(&reference["name"]).to_owned()),
        "HelmRepository" => PathBase::Remote,
        _ => PathBase::Artifact,
    })
}

fn gaps(spec: &Value, known: &str) -> Vec<String> {
    // These labels and annotations reach no pod or selector, so only Flux's and ours matter.
    let marks = spec["commonMetadata"].to_string();
    let is_read = ["toolkit.fluxcd.io/", PREFIX].iter().any(|prefix| marks.contains(prefix));
    let marks = is_read.then(|| "its field commonMetadata".to_owned());
    fields::gaps(spec, known).into_iter().chain(marks).collect()
}

pub fn kustomization(subject: &Subject) -> Option<Description> {
    let spec = subject.spec;
    let source = Source {
        tool: Tool::FluxKustomize,
        form: Some(Form::Overlay),
        home: home(&spec["sourceRef"])?,
        path: text(&spec["path"]).to_owned(),
        edits: edits([
            ("namespace", &spec["targetNamespace"]),
            ("namePrefix", &spec["namePrefix"]),
            ("nameSuffix", &spec["nameSuffix"]),
            ("components", &spec["components"]),
            ("patches", &patches(spec).into()),
        ]),
        listing: Listing { recurses: true, exclude: "*.json*".to_owned(), ..Listing::default() },
        ..Source::default()
    };
    let mut gaps = gaps(spec, KUSTOMIZATION);
    let ignored = list(&spec["ignore"]).filter_map(|rule| ignored(rule, &mut gaps)).collect();
    let applying = Applying { tool: Some(source.tool), ignored, replaces: None };
    let variables = Some(variables(subject));
    Some(Description { sources: vec![source], variables, applying, gaps, ..Description::default() })
}

/// A rule is followed if its target is plain names, and not patterns or selectors.
fn ignored(rule: &Value, gaps: &mut Vec<String>) -> Option<Ignored> {
    let target = &rule["target"];
    let pointers: Vec<_> = list(&rule["paths"]).map(spelled).collect();
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let other = target.as_object().into_iter().flatten().find(|(field, value)| {
        !["group", "version", "kind", "namespace", "name"].contains(&field.as_str())
            || !is_name(text(value))
    });
    if let Some((field, _)) = other {
        let is_at_stake = pointers.iter().any(|pointer| may_hold_count(pointer));
        gaps.extend(is_at_stake.then(|| format!("its field ignore.target.{field}")));
        return None;
    }
    Some(Ignored {
        group_version_kind: ["group", "version", "kind"]
            .map(|it| first_of([text(&target[it]), "*"])),
        namespace_and_name: ["namespace", "name"].map(|field| text(&target[field]).to_owned()),
        pointers,
    })
}

fn variables(Subject { spec, namespace, config_maps, .. }: &Subject) -> Parameters {
    let (post_build, mut all) = (&spec["postBuild"], Parameters::default());
    let pair = |(name, value): (String, Value)| (name, spelled(&value).replace('\n', ""));
    for from in list(&post_build["substituteFrom"]) {
        if let Some(data) = config_maps.data(from, namespace) {
            all.values.extend(data.into_iter().map(pair));
        } else {
            // It may replace any value before it.
            let doubt = format!("{} {} may set it", text(&from["kind"]), text(&from["name"]));
            all = Parameters { doubt: Some(doubt), ..Parameters::default() };
        }
    }
    let inline = post_build["substitute"].as_object().cloned().unwrap_or_default();
    all.values.extend(inline.into_iter().map(pair));
    if all.values.is_empty() && post_build["substituteStrategy"] != "Always" {
        all.doubt.get_or_insert("Flux fills in nothing without a postBuild variable".into());
    }
    all
}

pub fn helm_release(subject: &Subject) -> Option<Description> {
    let Subject { spec, namespace, name, config_maps } = *subject;
    let (chart, target) = (&spec["chart"]["spec"], text(&spec["targetNamespace"]));
    let home = home(&chart["sourceRef"])?;
    let mut source = Source {
        tool: Tool::FluxHelm,
        form: Some(Form::Chart),
        home: home.clone(),
        path: chart["chart"].as_str()?.to_owned(),
        namespace: first_of([target, namespace]),
        gaps: gaps(spec, HELM_RELEASE),
        ..Source::default()
    };
    let composed = if target.is_empty() { name.to_owned() } else { format!("{target}-{name}") };
    source.release.name = first_of([text(&spec["releaseName"]), &composed]);

    let is_optional = chart["ignoreMissingValuesFiles"] == true;
    for path in list(&chart["valuesFiles"]).map(spelled) {
        source.release.values.push(Values::File { home: home.clone(), path, is_optional });
    }
    for from in list(&spec["valuesFrom"]).filter(|from| fields::is_unset(&from["targetPath"])) {
        let key = first_of([text(&from["valuesKey"]), "values.yaml"]);
        match config_maps.data(from, namespace).and_then(|mut data| data.remove(&key)) {
            Some(values) => source.add_values(&values),
            None => source.gaps.push(format!("{} {}", text(&from["kind"]), text(&from["name"]))),
        }
    }
    source.add_values(&spec["values"]);
    source.release.patches =
        list(&spec["postRenderers"]).flat_map(|one| patches(&one["kustomize"])).collect();
    let is_forced =
        |it: &&str| spec[it]["force"] == true && spec[it]["serverSideApply"] != "enabled";
    let replaces =
        ["upgrade", "rollback"].into_iter().find(is_forced).map(|it| format!("{it}.force"));
    let applying = Applying { tool: Some(source.tool), replaces, ..Applying::default() };
    Some(Description { sources: vec![source], applying, ..Description::default() })
}
