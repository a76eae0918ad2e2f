//! What `audit` and `kubectl describe` tell a user who asks.

use anyhow::Result;
use jiff::Timestamp;
use lab::objects::{deployment, items};
use lab::{Helm, Lab, OPERATOR_USER, eventually};
use serde_json::{Value, json};

use crate::auditing::{counted, hold_and_rest, ledger, start};
use crate::support::{BINARY, ROOT, annotate, assert_has, at_rest, column, content_hpa, name};

#[tokio::test]
async fn audit_hides_no_writer_and_says_what_it_lacks() -> Result<()> {
    let (lab, web) = start("--set replicaCount=1").await?;
    hold_and_rest(&lab.control_plane.api("operator")?, &web, 1).await?;
    for count in 4..60 {
        hold_and_rest(&lab.api, &web, count).await?;
    }
    counted(&lab, 57).await?;

    let quiet = lab.hpa_guard(&format!("audit -o json --user {OPERATOR_USER}")).await?.ok()?;
    assert_eq!(column(&quiet.json()?, "user"), [OPERATOR_USER]);
    assert_has(quiet.stderr, &["none is known to be missing"]);
    let all = lab.hpa_guard("audit -o json").await?.ok()?;
    assert_has(&all.stderr, &["History was cut for shop/Deployment/web", "missing here"]);
    assert!(!all.stderr.contains("none is known"), "{}", all.stderr);
    let runs = all.json()?;
    assert_eq!(items(&runs, "").len(), 50);
    let after_the_cut = format!("audit --since {}", column(&runs, "time")[10]);
    assert_has(lab.hpa_guard(&after_the_cut).await?.ok()?.stderr, &["none is known to be missing"]);
    let summary = lab.hpa_guard("audit --summary -o json").await?.ok()?;
    assert_eq!(summary.json()?[0]["held"], 56);
    assert_has(summary.stderr, &["still counted here"]);

    let log = lab.processes().path("audit.jsonl");
    let logged = lab.hpa_guard(&format!("audit -o json -f '{}'", log.display())).await?.ok()?;
    assert_eq!(items(&logged.json()?, "").len(), 57, "{}", logged.stderr);

    assert_has(lab.hpa_guard("audit -n shpo").await?.stderr, &["Namespace shpo does not exist"]);
    assert_has(lab.hpa_guard("audit -n default").await?.stderr, &["No records match"]);
    assert_has(lab.kubectl("get raudit").await?.ok()?.stdout, &["deployment-web"]);
    labels_select_workloads_also_in_a_watch(&lab, &web).await?;
    settings_and_unenforced_holds_show_as_what_they_are(&lab, &web).await
}

async fn labels_select_workloads_also_in_a_watch(lab: &Lab, web: &Value) -> Result<()> {
    let api = deployment("api", 3);
    at_rest(lab, &api, &content_hpa(&api)).await?;
    lab.kubectl("label deploy/api team=blue").await?.ok()?;
    let mut watch = lab.processes().command(BINARY.as_ref());
    watch.args(["audit", "--watch", "-o", "wide", "-l", "team=blue", "--kubeconfig"]);
    let _running = lab.processes().spawn("watch", watch.arg(lab.kubeconfig()))?;
    for (count, rows) in [(1, 1), (2, 2)] {
        hold_and_rest(&lab.api, web, count).await?;
        hold_and_rest(&lab.api, &api, count).await?;
        let is_shown = async || Ok(lab.processes().log("watch").matches("/api ").count() == rows);
        eventually("the watch shows the write", is_shown).await?;
    }
    let shown = lab.processes().log("watch");
    let rows = shown.lines().filter(|line| !line.starts_with("You asked for"));
    assert!(shown.starts_with("LAST SEEN") && rows.count() == 3, "{shown}");

    let selected = lab.hpa_guard("audit -A -l team=blue -o json").await?.json()?;
    assert_eq!(column(&selected, "name"), ["api", "api"]);
    assert_eq!(lab.hpa_guard("audit -l team=red -o json").await?.json()?, json!([]));
    for command in ["audit -n default", "doctor", "status", "freeze"] {
        let refusal = lab.hpa_guard(&format!("{command} -l '=!'")).await?.failure()?;
        assert_has(refusal, &["cannot select by label", "found '='"]);
    }
    Ok(())
}

async fn settings_and_unenforced_holds_show_as_what_they_are(lab: &Lab, web: &Value) -> Result<()> {
    let hpa = content_hpa(web);
    // The CRD may be another release's, and so as old as the first.
    let chart = format!("{ROOT}/tests/fixtures/released/chart");
    let template = format!("template hpa-guard '{chart}' -s templates/crd.yaml");
    lab.file("first-crd.yaml", lab.helm(Helm::V4, &template).await?.ok()?.stdout)?;
    lab.kubectl("replace -f first-crd.yaml").await?.ok()?;

    annotate(lab, &hpa, "frozen-replicas", Some("3")).await?;
    eventually("kubectl shows the freeze as one", async || {
        Ok(lab.kubectl("get replicaaudits").await?.ok()?.stdout.contains(" frozen "))
    })
    .await?;
    annotate(lab, &hpa, "frozen-replicas", None).await?;
    annotate(lab, &hpa, "mode", Some("audit")).await?;
    let since = Timestamp::now();
    lab.api.ask(web, "", 2).await?.ok()?;
    let question = "audit deploy/web -o json --action frozen,unfrozen,mode-changed,would-be-held";
    eventually("each is stored", async || {
        let runs = lab.hpa_guard(question).await?.json()?;
        Ok(column(&runs, "action") == ["frozen", "unfrozen", "mode-changed", "held"])
    })
    .await?;

    let stored = lab.api.read(&ledger()).await?;
    assert_eq!(
        column(&stored["history"], "action")[..4],
        ["held", "mode-changed", "unfrozen", "frozen"]
    );
    for (filter, held) in [(String::new(), 58), (format!("--since {since}"), 0)] {
        let question = format!("audit deploy/web --summary -o json {filter}");
        let summary = lab.hpa_guard(&question).await?.json()?;
        assert_eq!([&summary[0]["held"], &summary[0]["wouldBeHeld"]], [held, 1]);
    }
    describes(lab, web, "ReplicasFrozen").await
}

async fn describes(lab: &Lab, workload: &Value, text: &str) -> Result<()> {
    let describe = format!("describe deploy/{}", name(workload));
    let shows_it = async || Ok(lab.kubectl(&describe).await?.ok()?.stdout.contains(text));
    eventually(&format!("kubectl describe shows {text}"), shows_it).await.map(drop)
}

#[tokio::test]
async fn kubectl_describe_shows_the_event_of_a_create() -> Result<()> {
    const RAISED: &str = "set replicas to 3, not 1";
    let (lab, web) = start("--set replicaCount=1").await?;
    let recreate = async |workload: &Value| {
        lab.api.delete(workload).await?;
        assert_eq!(lab.api.create(&deployment(name(workload), 1)).await?.count(), 3);
        anyhow::Ok(())
    };
    recreate(&web).await?;
    describes(&lab, &web, RAISED).await?;

    // The guard may not read workloads now, so it learns the uid from the next record.
    lab.install("--set replicaCount=1 --set followUp.enabled=false").await?;
    let api = deployment("api", 3);
    at_rest(&lab, &api, &content_hpa(&api)).await?;
    recreate(&api).await?;
    let events = "get events --field-selector involvedObject.name=api,source=hpa-guard";
    eventually("its Event exists", async || Ok(lab.kubectl(events).await?.stdout.contains(RAISED)))
        .await?;
    lab.api.ask(&api, "", 2).await?.ok()?;
    describes(&lab, &api, RAISED).await
}
