//! The namespace that the readers' pages of the manual speak of, for their test and for the demo.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use crate::objects::{deployment, named};
use crate::{CHART, Helm, Lab, Load, eventually};

/// Each with its manifest, and the count that its load calls for.
const WORKLOADS: [(&str, &str, u8); 2] =
    [("web", include_str!("../shop/web.yaml"), 3), ("cart", include_str!("../shop/cart.yaml"), 4)];

impl Lab {
    /// Deploys with kubectl, from files that stay in the lab's folder beside the chart.
    pub async fn open_shop(&self) -> Result<()> {
        std::os::unix::fs::symlink(Path::new(CHART).join(".."), self.processes().path("charts"))?;
        for (name, manifest, count) in WORKLOADS {
            self.metrics.set(name, Load::Cpu(usize::from(count) * 50));
            let file = self.file(&format!("{name}.yaml"), manifest)?;
            self.kubectl(&format!("apply -f {file}")).await?.ok()?;
        }
        for (name, _, count) in WORKLOADS {
            let hpa = named("autoscaling/v2", "HorizontalPodAutoscaler", name);
            self.api.reaches(&deployment(name, 0), count.into()).await?;
            let rests =
                async || Ok(self.api.read(&hpa).await?["status"]["currentReplicas"] == count);
            eventually("the HPA rests", rests).await?;
        }
        Ok(())
    }

    /// The folders of `hpa-guard`, kubectl and Helm, as the start of a `PATH`.
    pub fn path(&self) -> Result<OsString> {
        let programs = [&*self.node.binary, &self.tools.kubectl, self.tools.helm(Helm::V4)];
        Ok(std::env::join_paths(programs.into_iter().filter_map(Path::parent))?)
    }

    /// A shell as the cluster's admin has it, in the lab's folder.
    pub fn shell(&self, program: &str) -> Result<tokio::process::Command> {
        let (mut shell, mut path) = (self.processes().command(program.as_ref()), self.path()?);
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        shell.env("PATH", path).env("KUBECONFIG", self.kubeconfig());
        Ok(shell)
    }
}
