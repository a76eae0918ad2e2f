//! The flags that choose a cluster, a user and a namespace, as kubectl's do.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kube::{Client, Config};

use super::connect::Choice;
use crate::model::is_namespace_name;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
pub struct Options {
    /// The namespace; by default the context's
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The kubeconfig file; by default $KUBECONFIG, ~/.kube/config or the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// Act as this user or service account
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// Act as a member of this group; it needs --as, and can be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
}

pub fn namespace(name: &str) -> Result<String, &'static str> {
    let name = name.trim();
    is_namespace_name(name)
        .then(|| name.to_owned())
        .ok_or("a namespace has up to 63 lower-case letters, digits and dashes")
}

impl Options {
    fn choice(&self) -> Choice<'_> {
        Choice {
            kubeconfig: self.kubeconfig.as_deref(),
            context: self.context.as_deref(),
            namespace: self.namespace.as_deref(),
            as_user: self.as_user.as_deref(),
            as_groups: &self.as_group,
        }
    }

    pub async fn config(&self) -> Result<Config> {
        self.choice().config().await
    }

    /// A client whose default namespace is the one that the user chose.
    pub async fn client(&self) -> Result<Client> {
        self.choice().client().await
    }
}
