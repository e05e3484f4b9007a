//! `trimtab fleet`.

mod join;
mod list;
mod rollout;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use trimtab::Cluster;
use trimtab_console::{Registration, check};
use trimtab_fleet::{HubRegistration, api, config};

use crate::{connection::Connection, terminal};

#[derive(Args)]
pub struct Fleet {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// On the hub: print an invitation for one member
    Invite(join::InviteArgs),
    /// On a member: accept an invitation, and install what the agent needs
    Join(join::Join),
    /// On the hub: show each member's liveness, heartbeat, versions and extensions
    List(list::List),
    /// On the hub: show, pause, resume or roll back an extension's rollout
    Rollout(rollout::Rollout),
    /// Print manifests with each ControllerDeployment of v1beta1 rewritten as v1; needs no cluster
    Import {
        /// Manifests in YAML or JSON; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

impl Fleet {
    pub async fn execute(self) -> Result<()> {
        match self.command {
            Command::Invite(invite) => invite.execute(&self.connection).await,
            Command::Join(join) => join.execute(&self.connection).await,
            Command::List(list) => list.execute(&open_hub(&self.connection).await?).await,
            Command::Rollout(rollout) => rollout.execute(&open_hub(&self.connection).await?).await,
            Command::Import { files } => import(&files),
        }
    }
}

async fn open_hub(connection: &Connection) -> Result<Cluster> {
    let hub = HubRegistration::default();
    connection.open(&[(hub.descriptor().name, hub.crds())], |cluster| cluster).await
}

fn import(files: &[PathBuf]) -> Result<()> {
    let (mut items, mut converted) = (Vec::new(), 0);
    for file in files {
        let name = || file.display().to_string();
        for mut object in config::manifests(&check::read(file)?).with_context(name)? {
            ensure!(object["kind"].is_string(), "{}: a document in it is not a manifest", name());
            converted +=
                usize::from(api::import(&mut object).map_err(|cause| anyhow!(cause)).with_context(name)?);
            items.push(object);
        }
    }
    ensure!(!items.is_empty(), "there is no manifest to convert");
    terminal::note(&format!("converted {converted} of {} objects", items.len()));
    terminal::print_json(&json!({ "apiVersion": "v1", "kind": "List", "items": items }))
}
