//! Asking the scheduler's leader for a report.

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use serde::{Serialize, de::DeserializeOwned};
use trimtab_api::SCHEDULER;
use trimtab_console::{reader::Reader, why::ConsoleClient};

use super::{ConsoleFlags, LeaderClient, LeaseState, client::Refusal, find};
use crate::{components::Components, connection::Connection, flags::dns_label};

/// Where the scheduler is.
#[derive(Args)]
pub struct SchedulerFlags {
    /// The namespace that Trimtab runs in
    #[arg(long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    #[arg(value_name = "NAME")]
    trimtab_namespace: String,
    #[command(flatten)]
    console: ConsoleFlags,
    #[command(flatten)]
    connection: Connection,
}

/// The reports cover every namespace, so they take the same access as the console.
pub struct SchedulerLeader {
    client: LeaderClient,
    /// That of the kubeconfig's context.
    pub default_namespace: String,
}

impl SchedulerFlags {
    pub async fn connect(&self) -> Result<SchedulerLeader> {
        let reader = self.connection.open_reader().await?;
        let client = match self.console.given() {
            Some(client) => client,
            None => self.find(&reader).await?,
        };
        Ok(SchedulerLeader { client, default_namespace: reader.cluster().default_namespace() })
    }

    async fn find(&self, reader: &Reader) -> Result<LeaderClient> {
        let namespace = &self.trimtab_namespace;
        let Some(leaders) = find(reader, namespace, &Components::new().descriptors()).await else {
            if let Some(cause) = reader.take_gaps().unread.first() {
                bail!("cannot find the scheduler's leader: {cause}");
            }
            bail!(
                "permission denied: you cannot list leases in namespace {namespace}; this report covers every team, and `trimtab why` explains your own work"
            );
        };
        let leader = leaders.iter().find(|it| it.component == SCHEDULER).with_context(|| {
            format!(
                "the scheduler has not run in namespace {namespace:?}; start it, or pass --trimtab-namespace"
            )
        })?;
        if leader.state == LeaseState::Released {
            bail!("the scheduler has no leader: the last one has stopped");
        }
        self.console
            .client_for(leader, reader.cluster().config())
            .context("cannot reach the scheduler's leader")
    }
}

fn decode<T: DeserializeOwned>(answer: Result<Vec<u8>>) -> Result<T> {
    let body = answer.map_err(|error| match error.downcast_ref::<Refusal>() {
        Some(Refusal { status_code: 400, message }) => anyhow!("{message}"),
        _ => error.context("the scheduler's leader gave no report"),
    })?;
    serde_json::from_slice(&body).context("the answer is not that of a Trimtab console")
}

impl SchedulerLeader {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        decode(self.client.fetch(path).await)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, question: &impl Serialize) -> Result<T> {
        decode(self.client.post(path, &serde_json::to_string(question)?).await)
    }
}
