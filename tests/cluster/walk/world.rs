//! The cluster that the episodes share: the guard, and the other admission that a real one has.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use lab::objects::{Edit, cluster_scoped, deployment, namespace};
use lab::{Api, Lab, Metrics, Options, eventually};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::controller::Controller;
use super::witness::Witness;
use crate::support::options;

/// The policy lets no workload write set a count above this, and does not watch `/scale`.
pub const CAP: i64 = 12;
pub const BANNED_IMAGE: &str = "app:banned";
pub const POLICY_WORDS: &str = "against the house rules";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
/// Each has a twin. The first goes without the stamp, so that a write there may store nothing.
const NAMESPACES: u64 = 4;

pub struct World {
    pub api: Api,
    pub metrics: Metrics,
    pub witness: Arc<Witness>,
    pub controller: Controller,
    pub allows_minimum_zero: bool,
    /// After this the API server goes on without the guard's answer.
    pub timeout: Duration,
    /// Few moves are under way at a time, so a busy machine slows the walk and not the guard.
    pub turns: Semaphore,
}

/// A guarded namespace and its twin.
pub fn homes(seed: u64) -> [String; 2] {
    ["walk", "twin"].map(|side| format!("{side}-{}", seed % NAMESPACES))
}

impl World {
    /// A task ends only if it fails.
    pub async fn start(controller: Controller) -> Result<(Lab, Self, JoinSet<Result<()>>)> {
        let lab = Lab::start(Options { controllers: "deployment,replicaset", ..options() }).await?;
        let webhooks = lab.api.read(&lab.install("--set replicaCount=2").await?.webhooks()).await?;
        let timeout = webhooks["webhooks"][0]["timeoutSeconds"].as_u64().context("no timeout")?;
        // From here on no pods are made. The Deployment controller stays, as it writes workloads.
        lab.control_plane.stop_controllers().await?;
        let controllers = match controller {
            Controller::Played => "deployment",
            Controller::Real => "deployment,horizontalpodautoscaling",
        };
        lab.control_plane.start_controllers(&lab.tools, &Options { controllers, ..options() })?;
        for number in 0..NAMESPACES {
            let [guarded, twin] = homes(number).map(|name| {
                let labels = json!({"policed": "true", "stamped": (number > 0).to_string()});
                namespace(&name).with(json!({"metadata": {"labels": labels}}))
            });
            let ignored = json!({"metadata": {"labels": {"hpa-guard.io/ignore": "true"}}});
            lab.api.create_all([guarded, twin.with(ignored)]).await?;
        }

        let (witness, mut tasks) = Witness::start(&lab.api).await?;
        add_webhook(&lab, &witness, &mut tasks).await?;
        add_policy(&lab.api).await?;
        let probe = deployment("probe", 0).in_namespace(&homes(1)[0]);
        lab.api.create(&probe).await?;
        let ask = async |count| lab.api.ask(&probe, "?dryRun=All", count).await;
        eventually("the webhook and the policy are in force", async || {
            let is_stamped = ask(1).await?.body["metadata"]["labels"]["stamp"].is_string();
            Ok(is_stamped && ask(CAP + 1).await?.ok().is_err())
        })
        .await?;

        let world = Self {
            api: lab.api.clone(),
            metrics: lab.metrics.clone(),
            witness,
            controller,
            allows_minimum_zero: lab.tools.minor()? >= 37,
            timeout: Duration::from_secs(timeout),
            turns: Semaphore::new(3),
        };
        Ok((lab, world, tasks))
    }
}

fn updates_of(subresource: &str) -> Value {
    let resources = ["deployments", "statefulsets"].map(|kind| format!("{kind}{subresource}"));
    json!([{
        "operations": ["UPDATE"],
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "resources": resources,
    }])
}

async fn add_policy(api: &Api) -> Result<()> {
    let rules = [
        format!("object.spec.replicas <= {CAP} || object.spec.replicas == oldObject.spec.replicas"),
        format!("object.spec.template.spec.containers[0].image != '{BANNED_IMAGE}'"),
    ];
    let policy = cluster_scoped(ADMISSION, "ValidatingAdmissionPolicy", "house").with_spec(json!({
        "matchConstraints": {
            "resourceRules": updates_of(""),
            "namespaceSelector": {"matchLabels": {"policed": "true"}},
        },
        "validations": rules.map(|rule| json!({"expression": rule, "message": POLICY_WORDS})),
    }));
    let binding = cluster_scoped(ADMISSION, "ValidatingAdmissionPolicyBinding", "house")
        .with_spec(json!({"policyName": "house", "validationActions": ["Deny"]}));
    api.create_all([policy, binding]).await
}

/// It sorts after the guard's, so each new stamp has the guard called again.
async fn add_webhook(
    lab: &Lab,
    witness: &Arc<Witness>,
    tasks: &mut JoinSet<Result<()>>,
) -> Result<()> {
    let (listener, authority) =
        (TcpListener::bind("127.0.0.1:0").await?, &lab.control_plane.authority);
    let url = format!("https://127.0.0.1:{}/", listener.local_addr()?.port());
    let router = Router::new().fallback(answer).with_state(Arc::clone(witness));
    let acceptor = authority.issue("127.0.0.1")?.acceptor()?;
    tasks.spawn(lab::network::serve_https(listener, acceptor, router));
    let webhooks = [("stamped", ""), ("policed", "/scale")].map(|(label, subresource)| {
        json!({
            "name": format!("{label}.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority.pem())},
            "namespaceSelector": {"matchLabels": {label: "true"}},
            "rules": updates_of(subresource),
        })
    });
    let configuration = cluster_scoped(ADMISSION, "MutatingWebhookConfiguration", "zz-stamp");
    lab.api.create(&configuration.with(json!({"webhooks": webhooks}))).await.map(drop)
}

/// Stamps a workload with a label, and tells the witness who sent a scale write.
async fn answer(State(witness): State<Arc<Witness>>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if request["subResource"] == "scale" {
        witness.hear_of_scale_write(request);
    } else {
        let labels = request["object"]["metadata"]["labels"].with(json!({"stamp": request["uid"]}));
        let patch = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]);
        let patch = BASE64_STANDARD.encode(patch.to_string());
        response = response.with(json!({"patchType": "JSONPatch", "patch": patch}));
    }
    Json(review.with(json!({"request": null, "response": response})))
}
