//! `trimtab fleet list`: three requests, whatever the size of the fleet.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;
use trimtab::Cluster;
use trimtab_console::text::age;
use trimtab_fleet::api::{ControllerInstallation, Seed, names};
use trimtab_fleet::liveness;

use crate::terminal::{
    self,
    text::{or_none, table},
};

#[derive(Args)]
pub struct List {
    /// Only members with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    selector: String,
    /// Print JSON
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    name: String,
    status: String,
    last_heartbeat: Option<Timestamp>,
    kubernetes_version: Option<String>,
    agent_version: Option<String>,
    provider: String,
    region: String,
    /// Whether each is ready, by the name of its registration.
    extensions: BTreeMap<String, bool>,
}

impl List {
    pub async fn execute(self, hub: &Cluster) -> Result<()> {
        let seeds = hub.select::<Seed>().labels(&self.selector).list().await?.decode()?;
        let leases =
            hub.select::<Lease>().namespace(names::LEASE_NAMESPACE).with_managed_fields().list().await?;
        let heartbeats: BTreeMap<_, _> =
            leases.decode()?.into_iter().map(|it| (it.name_any(), last_write(it))).collect();
        let mut extensions = BTreeMap::<_, BTreeMap<_, _>>::new();
        for installation in hub.select::<ControllerInstallation>().list().await?.decode()? {
            let (is_ready, spec) = (installation.is_ready(), installation.spec);
            extensions.entry(spec.seed_ref.name).or_default().insert(spec.registration_ref.name, is_ready);
        }
        let member = |seed: Seed| {
            let (name, status) = (seed.name_any(), status_of(&seed));
            let found = seed.status.unwrap_or_default();
            Member {
                status,
                last_heartbeat: heartbeats.get(&name).copied().flatten(),
                kubernetes_version: found.kubernetes_version,
                agent_version: found.gardener.map(|agent| agent.version),
                provider: seed.spec.provider.type_,
                region: seed.spec.provider.region,
                extensions: extensions.remove(&name).unwrap_or_default(),
                name,
            }
        };
        let members: Vec<_> = seeds.into_iter().map(member).collect();
        if self.output.is_some() {
            return terminal::print_json(&members);
        } else if members.is_empty() {
            terminal::note("no member was found; `trimtab fleet invite NAME` invites one");
            return Ok(());
        }
        let titles =
            ["NAME", "STATUS", "HEARTBEAT", "KUBERNETES", "AGENT", "PROVIDER", "REGION", "EXTENSIONS"];
        terminal::print(table(titles, members.into_iter().map(row)))
    }
}

/// By the hub's clock where it has noted the time, since the member's may be hours off.
fn last_write(lease: Lease) -> Option<Timestamp> {
    let noted = lease.managed_fields().iter().filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
    noted.or_else(|| Some(lease.spec?.renew_time?.0))
}

/// The status of a member's agent in one word.
fn status_of(seed: &Seed) -> String {
    let status = liveness(seed.condition(names::AGENT_READY).map(|it| it.status));
    format!("{status}{}", if seed.metadata.deletion_timestamp.is_some() { ",Leaving" } else { "" })
}

fn row(member: Member) -> [String; 8] {
    let extension = |(name, is_ready): (String, bool)| if is_ready { name } else { name + " (not ready)" };
    [
        member.name,
        member.status,
        or_none(member.last_heartbeat.map(|time| age(Some(time), Timestamp::now())).as_deref()),
        or_none(member.kubernetes_version.as_deref()),
        or_none(member.agent_version.as_deref()),
        member.provider,
        member.region,
        or_none(Some(&member.extensions.into_iter().map(extension).join(", "))),
    ]
}
