//! An episode's moves on its HPA and on the twin's, and the controller that runs the two.

use std::time::Instant;

use anyhow::{Context, Result};
use lab::objects::{Edit, path_of};
use lab::{Load, Reply, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use super::autoscaler::{Eyes, Hpa, says_it_went_to_zero};
use super::episode::Episode;
use super::promises::{Ask, Source};
use super::writers::Writer;
use crate::support::name;

const MANAGER: &str = "kube-controller-manager";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    /// By the episode, so that the seed decides when it acts.
    Played,
    /// It acts on every HPA once a second.
    Real,
}

impl Controller {
    /// Most episodes are waiting at any time, but the real controller is busy with each.
    pub fn side_by_side(self) -> usize {
        match self {
            Self::Played => 120,
            Self::Real => 30,
        }
    }
}

impl Episode<'_> {
    fn hpa(&self) -> Result<Hpa> {
        self.judge.hpa.clone().context("the script has no HPA here")
    }

    async fn on_both(&self, send: impl AsyncFn(&Value) -> Result<Reply>) -> Result<()> {
        send(&self.twin.workload).await?.ok()?;
        send(&self.guarded.workload).await?.ok().map(drop)
    }

    /// Any HPA that there was goes afterwards.
    pub async fn create_hpa(&mut self, by: Writer, minimum: Option<i64>) -> Result<()> {
        let (api, release) = (&self.world.api, name(&self.guarded.workload));
        let minimum = minimum.map_or_else(|| self.hpa().map(|old| old.minimum), Ok)?;
        let mut hpa = Hpa::new(format!("{release}-{}", self.story.len()), by, minimum);
        self.load = self.judge.stored.count;
        self.serve_load(&hpa);
        self.on_both(async |it| by.create(api, &by.mark(&hpa.manifest(it), release)).await).await?;
        // The next move may come before the real controller's first pass.
        if self.world.controller == Controller::Played {
            self.report(&mut hpa, self.judge.stored.count, None).await?;
        }
        if let Some(old) = &self.judge.hpa {
            self.on_both(async |it| api.delete(&old.manifest(it)).await).await?;
        }
        self.twin_went_to_zero = false;
        self.judge.hpa_changed(Some(hpa));
        Ok(())
    }

    pub async fn delete_hpa(&mut self) -> Result<()> {
        let hpa = self.hpa()?;
        self.on_both(async |it| self.world.api.delete(&hpa.manifest(it)).await).await?;
        self.judge.hpa_changed(None);
        Ok(())
    }

    pub async fn aim_hpa_elsewhere(&mut self) -> Result<()> {
        let hpa = self.hpa()?;
        let target = json!({"spec": {"scaleTargetRef": {"name": hpa.name}}});
        let by = format!("?fieldManager={}", hpa.by.manager());
        self.on_both(async |it| self.world.api.merge(&hpa.manifest(it), &by, &target).await)
            .await?;
        self.judge.hpa_aimed_elsewhere();
        Ok(())
    }

    pub async fn edit_hpa(&mut self, edit: impl FnOnce(&mut Hpa)) -> Result<()> {
        let (api, mut hpa) = (&self.world.api, self.hpa()?);
        edit(&mut hpa);
        self.serve_load(&hpa);
        let by = "?fieldManager=kubectl-edit";
        self.on_both(async |it| api.merge(&hpa.manifest(it), by, &hpa.settings(it)).await).await?;
        match self.world.controller {
            Controller::Played => self.report(&mut hpa, self.judge.stored.count, None).await?,
            Controller::Real => self.wait_for_report(&mut hpa).await?,
        }
        self.judge.hpa_changed(Some(hpa));
        Ok(())
    }

    /// The load now calls for this many pods.
    pub async fn autoscale(&mut self, load: i64) -> Result<()> {
        let (mut hpa, live) = (self.hpa()?, self.judge.stored.count);
        self.load = load;
        if self.world.controller == Controller::Real {
            self.serve_load(&hpa);
            return Ok(());
        }
        let twin = self.world.api.count(&self.twin.workload).await?;
        let desired =
            Hpa { went_to_zero: self.twin_went_to_zero, ..hpa.clone() }.desires(twin, load);
        if desired != twin {
            self.rescale(&self.twin.workload, desired).await?.ok()?;
            self.twin_went_to_zero = desired == 0;
        }

        let (desired, sent, mut refusal) = (hpa.desires(live, load), Instant::now(), None);
        if desired != live {
            let reply = self.rescale(&self.guarded.workload, desired).await?;
            refusal =
                self.account(Source::Autoscaler, Ask::Count(desired), sent, Some(reply)).await?;
            if refusal.is_none() {
                (hpa.wanted, hpa.went_to_zero) = (Some(desired), desired == 0);
            }
        } else if hpa.eyes != Eyes::MetricBroken {
            hpa.wanted = Some(desired);
        }
        self.report(&mut hpa, live, refusal.as_deref()).await?;
        self.judge.hpa_changed(Some(hpa));
        Ok(())
    }

    fn serve_load(&self, hpa: &Hpa) {
        let is_broken = hpa.eyes == Eyes::MetricBroken;
        let load = if is_broken { Load::Broken } else { Load::Total(self.load) };
        self.world.metrics.set(name(&self.guarded.workload), load);
    }

    async fn rescale(&self, workload: &Value, count: i64) -> Result<Reply> {
        let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale"})
            .with(json!({"metadata": workload["metadata"], "spec": {"replicas": count}}));
        let path = format!("{}/scale", path_of(workload));
        self.world
            .api
            .as_program(MANAGER)
            .send(Method::PUT, &path, "application/json", &scale)
            .await
    }

    /// Nothing reads the status of the twin's HPA, so only the guarded one gets it.
    async fn report(&self, hpa: &mut Hpa, live: i64, refusal: Option<&str>) -> Result<()> {
        hpa.wanted = if hpa.is_on_at(live) { hpa.wanted.or(Some(live)) } else { Some(0) };
        hpa.is_status_stale = false;
        let workload = &self.guarded.workload;
        let status = json!({"status": hpa.status(name(workload), live, refusal)});
        let path = format!("/status?fieldManager={MANAGER}");
        self.world.api.merge(&hpa.manifest(workload), &path, &status).await?.ok().map(drop)
    }

    async fn wait_for_report(&mut self, hpa: &mut Hpa) -> Result<()> {
        self.turn = None;
        let (api, workload) = (&self.world.api, &self.guarded.workload);
        let mut stored = Value::Null;
        eventually("the HPA controller has reported", async || {
            tokio::time::sleep(super::episode::POLL).await;
            stored = api.read(&hpa.manifest(workload)).await?;
            Ok(hpa.is_shown_by(&stored, api.count(workload).await?))
        })
        .await?;
        // It stays as it is only while the controller has no metric at all.
        let wanted = stored["status"]["desiredReplicas"].as_i64();
        hpa.wanted = wanted.filter(|_| hpa.eyes == Eyes::MetricBroken);
        (hpa.went_to_zero, hpa.is_status_stale) = (says_it_went_to_zero(&stored), false);
        Ok(())
    }
}
