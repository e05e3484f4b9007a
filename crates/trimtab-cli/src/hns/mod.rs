//! `kubectl hns`: its flags, and the step from each command to the code that reads and the code that draws.
//!
//! Scripts match on HNC's output, so its lines are kept to the letter, a misspelling included.

mod config;
mod describe;
mod edit;
mod forest;
mod get;
mod mine;
mod quotas;
mod read;
mod usage;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::json;
use trimtab::Cluster;
use trimtab_api::hnc::{
    HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor,
};

use crate::{connection::Connection, flags::dns_label, terminal::Output};

#[derive(Args)]
pub struct Hns {
    #[command(subcommand)]
    command: Command,
    /// The namespace to act in [default: the context's]
    #[arg(short, long, global = true, value_parser = dns_label)]
    namespace: Option<String>,
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Create a subnamespace of the namespace given with -n
    Create {
        #[arg(value_parser = dns_label)]
        child: String,
    },
    /// Delete a subnamespace of the namespace given with -n
    Delete {
        #[arg(value_parser = dns_label)]
        child: String,
        /// First allow its own subnamespaces to be deleted with it
        #[arg(short = 'a', long = "allowCascadingDeletion")]
        cascade: bool,
    },
    /// Move a namespace, or allow or forbid cascading deletion in it
    Set(edit::Set),
    /// Draw trees of namespaces
    Tree {
        /// The namespaces to draw from
        #[arg(value_name = "NAMESPACE", value_parser = dns_label)]
        roots: Vec<String>,
        /// Draw every tree
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        /// Draw the subtrees that you may read. If you may not list namespaces, that is the one around -n
        #[arg(long, conflicts_with_all = ["roots", "all_namespaces"])]
        mine: bool,
    },
    /// Show a namespace's parent, children, conditions and recent events
    Describe {
        #[arg(value_name = "NAMESPACE", value_parser = dns_label)]
        name: String,
    },
    /// Show or change which resources are copied down trees
    #[command(subcommand)]
    Config(config::Command),
    /// Show hierarchical resource quotas
    Hrq(quotas::Hrq),
    /// List or watch a resource in a namespace and all below it
    Get(get::Get),
    /// Print the version
    Version,
}

impl Command {
    /// Finds the flags that do not go together, without touching a cluster.
    fn check(&self) -> Result<()> {
        match self {
            Self::Set(set) => set.check(),
            Self::Hrq(hrq) => hrq.check(),
            Self::Tree { roots, all_namespaces: false, mine: false } if roots.is_empty() => {
                bail!("give a NAMESPACE, --mine or --all-namespaces")
            }
            _ => Ok(()),
        }
    }
}

struct Session {
    cluster: Cluster,
    namespace: String,
    output: Output,
}

impl Hns {
    pub async fn execute(self) -> Result<()> {
        self.command.check()?;
        let open = self.open();
        match &self.command {
            Command::Create { child } => edit::create(&open.await?, child).await,
            Command::Delete { child, cascade } => edit::delete(&open.await?, child, *cascade).await,
            Command::Set(set) => set.execute(&open.await?).await,
            Command::Tree { roots, all_namespaces, mine } => {
                let Session { cluster, namespace, .. } = open.await?;
                let roots = if *mine { mine::tops(&cluster, &namespace).await? } else { roots.clone() };
                let rows = read::trees(&cluster, (!all_namespaces).then_some(&roots[..])).await?;
                self.output.show(&json!({ "namespaces": rows }), || forest::draw(&rows))
            }
            Command::Describe { name } => describe::execute(&open.await?, name).await,
            Command::Config(command) => command.execute(&open.await?).await,
            Command::Hrq(hrq) => hrq.execute(&open.await?).await,
            Command::Get(get) => get.execute(&open.await?).await,
            Command::Version => {
                let version = env!("CARGO_PKG_VERSION");
                self.output
                    .show(&json!({ "version": version }), || vec![format!("kubectl-hns version {version}")])
            }
        }
    }

    async fn open(&self) -> Result<Session> {
        // HNC installs the quota CRD only where quotas are on.
        let mut crds =
            vec![HierarchyConfiguration::crd(), SubnamespaceAnchor::crd(), HncConfiguration::crd()];
        if matches!(self.command, Command::Hrq(_)) {
            crds.push(HierarchicalResourceQuota::crd());
        }
        // One page for each list keeps the number of requests fixed. It is parsed as it arrives.
        let tune =
            |cluster: trimtab::ClusterBuilder| cluster.page_size(1_000_000).field_manager("kubectl-hns");
        let cluster = self.connection.open(&[("tenancy", crds)], tune).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| cluster.default_namespace());
        Ok(Session { cluster, namespace, output: self.output })
    }
}
