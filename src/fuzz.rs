//! Entry points for the targets under `fuzz/`. Compiled only for fuzzing, and not an API.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::admission::Guard;
use crate::cli::commands::doctor::report::Report;
use crate::cli::commands::doctor::repository::manifests::descriptions::{self, ConfigMaps};
use crate::cli::commands::doctor::repository::manifests::{
    self, release_names, repeats, twice, units,
};
use crate::cli::commands::doctor::repository::{plain, signs};
use crate::cli::files::TextFile;
use crate::index::Index;
use crate::model::document::typed;
use crate::model::{HpaObject, Overrides};
use crate::policy::Settings;
use crate::text;

/// Any answer's patch must apply to the object that it answers.
pub fn review(bytes: &[u8]) {
    let hpas =
        TextFile::decode(String::new(), include_bytes!("../examples/hpa.yaml")).parse().unwrap();
    let entries = hpas.iter().map(|hpa| hpa.read(typed::<HpaObject>).unwrap().into_autoscaler().0);
    let guard = Guard::new(Settings::default(), Vec::new(), Index::fixed(entries));
    let Ok(answer) = guard.answer(bytes, Timestamp::UNIX_EPOCH) else {
        return;
    };
    answer.to_wire(None).unwrap();
    if let (Ok(review), false) = (serde_json::from_slice::<Value>(bytes), answer.patch.is_empty()) {
        json_patch::patch(&mut review["request"]["object"].clone(), &answer.patch).unwrap();
    }
}

/// Takes lines of `key=value`. A problem is reported on one inert line.
pub fn annotations(bytes: &[u8]) {
    let lines = String::from_utf8_lossy(bytes);
    let (overrides, problems) =
        Overrides::read(lines.lines().filter_map(|line| line.split_once('=')));
    assert!(overrides.freeze.is_none_or(|freeze| freeze.replicas >= 0));
    for problem in problems.iter().map(ToString::to_string) {
        assert_eq!(text::plain(&problem), problem);
    }
}

/// Takes the bytes for manifests, deploy descriptions, a helmfile and a rendered chart in turn.
pub fn manifest(bytes: &[u8]) {
    let (file, mut report) = (TextFile::decode("fuzz.yaml".to_owned(), bytes), Report::default());
    let mut described = plain::read_helmfile(&file, &mut report).unwrap_or_default();
    signs::workload_names(&file.text).for_each(drop);
    let mut documents = file.parse().unwrap_or_default();

    let maps = ConfigMaps::among(documents.iter());
    described.extend(documents.iter().filter_map(|one| descriptions::read(one, &maps)));
    for source in described.iter().flat_map(|one| &one.sources) {
        source.listing.takes("apps/web/deployment.yaml");
        // Whatever else Helm took for a flag could make it read a file or run a program.
        for setting in &source.release.settings {
            assert!(setting.starts_with("--set=") || setting.starts_with("--set-string="));
        }
    }
    for (name, _) in release_names::that_may_supply(&documents, "web", None) {
        assert!(!name.starts_with('-'));
    }

    let variables =
        Arc::new(described.iter().find_map(|one| one.variables.clone()).unwrap_or_default());
    for document in &mut documents {
        document.parameters.get_or_insert_with(|| Arc::clone(&variables));
    }
    let maps = ConfigMaps::among(documents.iter());
    documents.iter().filter_map(|one| descriptions::read(one, &maps)).for_each(drop);
    let mut units = units::of_plain_files(documents);
    for (unit, description) in units.iter_mut().zip(described.into_iter().rev()) {
        unit.applying = description.applying;
    }
    let repeated = twice::keep_last(&mut units, None);
    report.findings.extend(repeated.into_iter().map(twice::Repeated::finding));
    manifests::check(&units, &HashMap::new(), None, Timestamp::UNIX_EPOCH, &mut report);
    repeats::merge(&mut report.findings);
    for finding in &report.findings {
        assert_eq!(text::plain(&finding.fix), finding.fix);
    }
}
