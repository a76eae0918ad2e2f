//! Argo CD's Application.

use serde_json::{Value, json};

use super::applying::{Applying, Ignored};
use super::fields::{self, is_unset};
use super::{
    Description, Form, Listing, PathBase, Source, Subject, Tool, Values, edits, first_of, list,
    may_hold_count, patches, spelled, text,
};

const APPLICATION: &str = "
    .: | source sources project info revisionHistoryLimit;
    destination: namespace | server name;
    syncPolicy: | syncOptions automated retry managedNamespaceMetadata;
    ignoreDifferences: group kind namespace name jsonPointers managedFieldsManagers
        | jqPathExpressions;";
const SOURCE: &str = "
    .: path chart ref | repoURL targetRevision tagPrefix name;
    helm: releaseName ignoreMissingValueFiles | valueFiles values valuesObject version
        passCredentials skipCrds skipTests skipSchemaValidation;
    helm.parameters: name value forceString |;
    kustomize: namespace namePrefix nameSuffix commonLabels commonAnnotations components replicas
        | images version forceCommonLabels forceCommonAnnotations commonAnnotationsEnvsubst;
    kustomize.patches: | patch target;
    directory: recurse include exclude | jsonnet;";
const SYNC_OPTIONS: &str = "Replace RespectIgnoreDifferences ApplyOutOfSyncOnly CreateNamespace \
    ClientSideApplyMigration Delete FailOnSharedResource Force Prune PruneLast Validate \
    PrunePropagationPolicy ServerSideApply ServerSideDiff SkipDryRunOnMissingResource";

pub fn application(subject: &Subject) -> Option<Description> {
    let spec = subject.spec;
    let all: Vec<_> = list(&spec["sources"]).collect();
    // One with neither only lends its files to the others.
    let deployed = all.iter().filter(|one| !is_unset(&one["path"]) || !is_unset(&one["chart"]));
    let sources = if all.is_empty() {
        let only = spec.pointer("/sourceHydrator/drySource").or(spec.get("source"))?;
        vec![source(subject, only, &all)]
    } else {
        deployed.map(|one| source(subject, one, &all)).collect()
    };
    let mut gaps = fields::gaps(spec, APPLICATION);
    let applying = applying(spec, &mut gaps);
    (!sources.is_empty()).then(|| Description { sources, applying, gaps, ..Description::default() })
}

fn repository(source: &Value) -> PathBase {
    PathBase::Git(text(&source["repoURL"]).to_owned())
}

fn source(Subject { spec, namespace, name, .. }: &Subject, from: &Value, all: &[&Value]) -> Source {
    let (helm, kustomize, directory) = (&from["helm"], &from["kustomize"], &from["directory"]);
    // Argo CD takes a count as a string too, and kustomize does not.
    let counts = list(&kustomize["replicas"]).filter_map(|one| {
        Some(json!({"name": one["name"], "count": spelled(&one["count"]).parse::<i64>().ok()?}))
    });
    // It drops a section that says nothing, and refuses two that say something.
    let is_said = |value: &Value| !is_unset(value) && *value != false && *value != json!({});
    let sections = [(helm, Form::Chart), (kustomize, Form::Overlay), (directory, Form::Files)];
    let mut forms = sections
        .into_iter()
        .filter_map(|(section, form)| section.as_object()?.values().any(is_said).then_some(form));
    let mut source = Source {
        tool: Tool::Argo,
        form: forms.next(),
        home: if is_unset(&from["chart"]) { repository(from) } else { PathBase::Remote },
        path: text(&from["path"]).to_owned(),
        namespace: text(&spec["destination"]["namespace"]).to_owned(),
        edits: edits([
            ("namespace", &kustomize["namespace"]),
            ("namePrefix", &kustomize["namePrefix"]),
            ("nameSuffix", &kustomize["nameSuffix"]),
            ("commonLabels", &kustomize["commonLabels"]),
            ("commonAnnotations", &kustomize["commonAnnotations"]),
            ("components", &kustomize["components"]),
            ("replicas", &counts.collect()),
            ("patches", &patches(kustomize).into()),
        ]),
        listing: Listing {
            recurses: directory["recurse"] == true,
            include: text(&directory["include"]).to_owned(),
            exclude: text(&directory["exclude"]).to_owned(),
        },
        // The last is for an Application outside Argo CD's own namespace.
        overrides: [String::new(), format!("-{name}"), format!("-{namespace}_{name}")]
            .map(|own| format!(".argocd-source{own}.yaml"))
            .into(),
        gaps: fields::gaps(from, SOURCE),
        ..Source::default()
    };
    source.gaps.extend(forms.next().map(|_| "its second type of source".to_owned()));

    source.release.name = first_of([text(&helm["releaseName"]), name]);
    let is_optional = helm["ignoreMissingValueFiles"] == true;
    for file in list(&helm["valueFiles"]).map(text) {
        let lent = file.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let lent =
            lent.and_then(|(name, path)| Some((all.iter().find(|s| s["ref"] == name)?, path)));
        let (home, path) = match lent {
            Some((lender, path)) => (repository(lender), path.to_owned()),
            None if file.contains("://") => (PathBase::Remote, file.to_owned()),
            None if file.starts_with('/') => (repository(from), file.to_owned()),
            None => (repository(from), format!("{}/{file}", source.path)),
        };
        source.release.values.push(Values::File { home, path, is_optional });
    }
    // The object takes the text's place; the two are not merged.
    let field = if helm["valuesObject"].is_object() { "valuesObject" } else { "values" };
    source.add_values(&helm[field]);
    for parameter in list(&helm["parameters"]) {
        let flag = if parameter["forceString"] == true { "--set-string" } else { "--set" };
        let value = parameter.get("value").map(spelled).unwrap_or_default();
        source.add_setting(flag, text(&parameter["name"]), &value);
    }
    source
}

fn applying(spec: &Value, gaps: &mut Vec<String>) -> Applying {
    let options: Vec<_> = list(&spec["syncPolicy"]["syncOptions"]).map(text).collect();
    let is_known = |one: &str| SYNC_OPTIONS.split(' ').any(|it| one.split('=').next() == Some(it));
    let unknown = options.iter().filter(|one| !is_known(one) || one.contains(['$', '{']));
    gaps.extend(unknown.map(|one| format!("its sync option {one}")));

    // Without the option, a difference is only hidden, and each sync still applies the count.
    let is_respected = options.contains(&"RespectIgnoreDifferences=true");
    let ignored = list(&spec["ignoreDifferences"]).filter(|_| is_respected).map(|rule| {
        let mut pointers: Vec<_> = list(&rule["jsonPointers"]).map(spelled).collect();
        pointers.retain(|pointer| !pointer.is_empty());
        for query in list(&rule["jqPathExpressions"]).map(|query| text(query).trim()) {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
            let (path, rest) = query.split_at(query.find(|c| !is_plain(c)).unwrap_or(query.len()));
            let pointer = path.trim_end_matches('.').replace('.', "/");
            // Only a query that starts down another path, and has no second, misses the count.
            let has_second = [",", "//"].iter().any(|operator| rest.contains(operator));
            let misses_count = path.starts_with('.') && !may_hold_count(&pointer) && !has_second;
            if rest.is_empty() && path.starts_with('.') {
                pointers.push(pointer);
            } else if !misses_count {
                gaps.push(format!("its jqPathExpressions entry {query}"));
            }
        }
        // The HPA controller writes nothing but the count.
        let mut managers = list(&rule["managedFieldsManagers"]);
        pointers.extend(managers.any(|one| one == "kube-controller-manager").then(String::new));
        Ignored {
            group_version_kind: [text(&rule["group"]), "*", text(&rule["kind"])].map(String::from),
            namespace_and_name: ["namespace", "name"].map(|field| text(&rule[field]).to_owned()),
            pointers,
        }
    });
    let replaces = options.contains(&"Replace=true").then(|| "Replace=true in syncOptions".into());
    Applying { tool: Some(Tool::Argo), ignored: ignored.collect(), replaces }
}
