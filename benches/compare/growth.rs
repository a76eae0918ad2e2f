//! How the commands that read files grow with them, and their memory on the worst ones.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::objects::{Edit, deployment, hpa, named, template};
use serde_json::{Value, json};

use crate::report::{Report, Target, mebibytes, median};

const MIB: usize = 1 << 20;
const DOCTOR: &[&str] = &["doctor", "-o", "json", "-f"];
const SUMMARY: &[&str] = &["audit", "--summary", "-f"];

fn documents(objects: impl Iterator<Item = Value>) -> String {
    objects.fold(String::new(), |all, object| all + "---\n" + &object.to_string() + "\n")
}

fn sharing_a_selector(workloads: usize) -> String {
    documents((0..workloads).flat_map(|number| {
        let name = format!("app-{number}");
        let workload = deployment("app", 2).with(json!({"metadata": {"name": name}}));
        // Every other one has no HPA, and so is foreign to all the rest.
        let scaler = (number % 2 == 0).then(|| hpa(&name, &workload, 1, 5));
        scaler.into_iter().chain([workload])
    }))
}

fn frozen(hpas: usize) -> String {
    documents((0..hpas).flat_map(|number| {
        let workload = deployment(&format!("app-{number}"), 2);
        let scaler = hpa(&format!("app-{number}"), &workload, 1, 5);
        [scaler.with_annotation("hpa-guard.io/frozen-replicas", "2"), workload]
    }))
}

/// Each app has a finding, and a Flux Kustomization or an Argo CD Application that deploys it.
fn write_descriptions(root: &Path, apps: usize) -> Result<()> {
    let mut descriptions = Vec::new();
    for name in (0..apps).map(|number| format!("app-{number}")) {
        let (path, workload) = (format!("apps/{name}"), deployment("web", 2));
        std::fs::create_dir_all(root.join(&path))?;
        let objects = [hpa("web", &workload, 1, 5), workload];
        std::fs::write(root.join(&path).join("all.yaml"), documents(objects.into_iter()))?;
        descriptions.push(if descriptions.len() % 2 == 0 {
            let source = json!({"kind": "GitRepository", "name": "flux-system"});
            named("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &name)
                .with_spec(json!({"path": path, "sourceRef": source, "targetNamespace": name}))
        } else {
            named("argoproj.io/v1alpha1", "Application", &name)
                .with_spec(json!({"source": {"path": path}, "destination": {"namespace": name}}))
        });
    }
    Ok(std::fs::write(root.join("descriptions.yaml"), documents(descriptions.into_iter()))?)
}

/// The folders are plain, so that no run of kustomize or Helm hides this program's own time.
fn deploy_descriptions(binary: &Path, report: &mut Report) -> Result<()> {
    let seconds = |apps| {
        let root = tempfile::tempdir()?;
        write_descriptions(root.path(), apps)?;
        let output = Command::new(binary).args(DOCTOR).arg(root.path()).output()?;
        let findings: Vec<Value> = serde_json::from_slice(&output.stdout)?;
        let is_described =
            |one: &&Value| one["unit"].as_str().is_some_and(|unit| unit.contains("/app-"));
        ensure!(findings.iter().filter(is_described).count() == apps, "some were not followed");
        let runs = (0..5).map(|_| Ok(measure(binary, DOCTOR, root.path())?.0));
        anyhow::Ok(median(&runs.collect::<Result<Vec<_>>>()?))
    };
    let (small, large) = (seconds(500)?, seconds(5_000)?);
    let basis = format!("{small:.3} s for 500, {large:.3} s for 5000");
    let measure = "Time at ten times the input: `doctor -f`, deploy descriptions";
    report.add(measure, large / small, Target::AtMost(12.0), &basis);
    Ok(())
}

fn changing_count(records: usize) -> String {
    let sample = include_str!("../../tests/fixtures/audit-v1.log").lines().next();
    let sample: Value = serde_json::from_str(sample.unwrap_or_default()).unwrap_or_default();
    (0..records).fold(String::new(), |log, number| {
        let time = jiff::Timestamp::UNIX_EPOCH + Duration::from_millis(number as u64 * 10);
        let change = json!({"asked": number + 4, "time": time, "requestUid": number.to_string()});
        log + &sample.with(change).to_string() + "\n"
    })
}

/// As many pieces as fit in so many bytes.
fn filled(start: &str, piece: impl Fn(usize) -> String, end: &str, bytes: usize) -> String {
    let mut text = start.to_owned();
    for piece in (0..).map(piece) {
        if text.len() + piece.len() + end.len() > bytes {
            break;
        }
        text += &piece;
    }
    text + end
}

/// Makes an input of so many things.
type Generator = fn(usize) -> String;
/// Its name, and what makes it.
type WorstFile = (&'static str, fn() -> String);

/// Each is aimed at one stage, and most stay just within the limit on values so as to be read.
fn worst_files() -> [WorstFile; 7] {
    [
        ("a List with a long apiVersion and empty items", || {
            let start = format!("{{kind: List, apiVersion: {}, items: [", "a".repeat(100_000));
            filled(&start, |_| "{},".into(), "]}", 11 * MIB)
        }),
        ("small maps", || filled("{kind: A, a: [", |_| "{a: 1},".into(), "]}", 64 * MIB)),
        ("one map of many keys", || {
            let key = |number| format!("k{number:022}: 1\n");
            filled("kind: A\n", key, "", 51 * MIB)
        }),
        ("escapes", || filled("{kind: A, a: \"", |_| "\\0".repeat(512), "\"}", 64 * MIB)),
        ("workloads of many containers", || {
            let container = "{resources: {requests: {a: 1}, limits: {a: 1}}},".repeat(1000);
            let piece = |number| {
                format!(
                    "---\n{{kind: Pod, metadata: {{name: p{number}}}, \
                     spec: {{containers: [{container}]}}}}\n"
                )
            };
            let web = deployment("web", 1);
            filled(&documents([hpa("web", &web, 1, 5)].into_iter()), piece, "", 16 * MIB)
        }),
        ("workloads of many labels", || {
            let web = deployment("web", 1);
            let piece = |number| {
                let labels = (0..1000).fold(String::new(), |mut all, label| {
                    let _ = write!(all, "\"l{label:04}\": \"{number:015}\",");
                    all
                });
                let pod = template("web").with(json!({"kind": "Pod", "metadata": {"name": "p"}}));
                let pod = pod.to_string().replacen("\"app\":", &(labels + "\"app\":"), 1);
                format!("---\n{pod}\n")
            };
            filled(&documents([hpa("web", &web, 1, 5), web].into_iter()), piece, "", 50 * MIB)
        }),
        ("HPAs with findings", || {
            let faulty = |number| {
                format!(
                    "---\n{{apiVersion: autoscaling/v2beta2, kind: HorizontalPodAutoscaler, \
                     metadata: {{name: h{number:0200}}}, spec: {{minReplicas: 2, maxReplicas: 1, \
                     scaleTargetRef: {{kind: Deployment, name: w{number:0200}}}}}}}\n"
                )
            };
            filled("", faulty, "", 54 * MIB)
        }),
    ]
}

/// The seconds that it takes, its peak memory in MiB, and its exit status.
fn measure(binary: &Path, arguments: &[&str], file: &Path) -> Result<(f64, f64, i32)> {
    let mut command = Command::new(binary);
    command.args(arguments).arg(file).stdout(Stdio::null()).stderr(Stdio::null());
    let (started, mut child, mut peak) = (Instant::now(), command.spawn()?, 0.0);
    loop {
        // The kernel keeps the high-water mark, so only the last millisecond could be missed.
        peak = mebibytes(child.id(), "VmHWM").unwrap_or(peak);
        if let Some(status) = child.try_wait()? {
            ensure!(matches!(status.code(), Some(0..=2)), "{arguments:?} ended with {status}");
            return Ok((started.elapsed().as_secs_f64(), peak, status.code().unwrap_or_default()));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn run(binary: &Path, report: &mut Report) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("input.yaml");
    let series: [(_, _, Generator, _); 3] = [
        ("`doctor -f`, workloads that share a selector", DOCTOR, sharing_a_selector, 1_000),
        ("`doctor -f`, frozen HPAs", DOCTOR, frozen, 1_000),
        ("`audit -f --summary`, a count that keeps changing", SUMMARY, changing_count, 10_000),
    ];
    for (name, arguments, input, size) in series {
        let seconds = |size| {
            std::fs::write(&file, input(size))?;
            let runs = (0..3).map(|_| {
                let (seconds, _, status) = measure(binary, arguments, &file)?;
                ensure!(status < 2, "{name}: the input was refused");
                Ok(seconds)
            });
            anyhow::Ok(median(&runs.collect::<Result<Vec<_>>>()?))
        };
        let (small, large) = (seconds(size)?, seconds(10 * size)?);
        let basis = format!("{small:.3} s for {size}, {large:.3} s for {}", 10 * size);
        let measure = format!("Time at ten times the input: {name}");
        report.add(&measure, large / small, Target::AtMost(15.0), &basis);
    }
    deploy_descriptions(binary, report)?;
    for (name, input) in worst_files() {
        std::fs::write(&file, input())?;
        let (seconds, peak, status) = measure(binary, DOCTOR, &file)?;
        let size = file.metadata()?.len() as f64 / MIB as f64;
        let basis = format!("{size:.0} MiB, {seconds:.1} s, exit status {status}");
        let measure = format!("Peak MiB of `doctor -f`: {name}");
        report.add(&measure, peak, Target::AtMost(512.0), &basis);
    }
    Ok(())
}
