//! The flags of `doctor -f`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{Rendering, Repository};
use crate::cli::cluster::autoscalers::Progress;
use crate::cli::commands::doctor::report::Report;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Check manifests instead: a file, a folder, a whole repository, or - for standard input
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Run neither kustomize nor Helm
    #[arg(long, requires = "filename")]
    no_render: bool,
    /// Let kustomize and Helm use the network and git. Only for a repository that you trust
    #[arg(long, requires = "filename", conflicts_with = "no_render")]
    allow_remote: bool,
    /// How long kustomize or Helm may take for one unit
    #[arg(long, requires = "filename", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = humantime::parse_duration)]
    render_timeout: Duration,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        self.filename.is_empty()
    }

    pub async fn check(&self, namespace: Option<&str>, progress: Progress<'_>) -> Report {
        let rendering = Rendering { allow_remote: self.allow_remote, timeout: self.render_timeout };
        let rendering = (!self.no_render).then_some(rendering);
        Repository { paths: &self.filename, namespace, rendering, progress }.check().await
    }
}
