//! `trimtab fleet invite` and `join`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use trimtab::names::{is_label_key, is_label_value};
use trimtab_console::check;
use trimtab_fleet::{AgentRegistration, Invitation, Invite, config};

use crate::{connection::Connection, flags::dns_label, install, terminal};

#[derive(Args)]
pub struct InviteArgs {
    /// The member's name, which its Seed will have
    name: String,
    /// How long the invitation can be used
    #[arg(long, env = "TRIMTAB_TTL", default_value = "24h", value_name = "TIME", value_parser = config::period)]
    ttl: Duration,
    /// The hub's API server as the member reaches it [default: as we do]
    #[arg(long, env = "TRIMTAB_HUB_URL", value_name = "URL")]
    hub_url: Option<String>,
    /// Make a service account the member's identity, for a hub that has no bootstrap tokens or signs no certificates
    #[arg(long, env = "TRIMTAB_SERVICE_ACCOUNT")]
    service_account: bool,
    /// Do not let the member set its Seed's labels, which decide what extensions and values it gets
    #[arg(long, env = "TRIMTAB_NO_LABELS")]
    no_labels: bool,
}

impl InviteArgs {
    pub async fn execute(self, connection: &Connection) -> Result<()> {
        let hub = super::open_hub(connection).await?;
        let invite = Invite::new(&self.name, &hub.config()).lifetime(self.ttl);
        let invite = self.hub_url.iter().fold(invite, |invite, url| invite.server(url));
        let invitation =
            invite.service_account(self.service_account).allow_labels(!self.no_labels).issue(&hub).await?;
        terminal::print([invitation.encode()])?;
        let (name, ttl) = (self.name, jiff::SignedDuration::try_from(self.ttl)?);
        terminal::note(&format!(
            "whoever has this can become {name} for {ttl:#}; give it to `trimtab fleet join` there"
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct Join {
    /// What `trimtab fleet invite` printed, or a file with it; - is standard input, which other users cannot see
    #[arg(default_value = "-", value_name = "INVITATION")]
    invitation: String,
    /// A label for the Seed, by which extensions choose it; repeatable
    #[arg(long, env = "TRIMTAB_LABEL", value_delimiter = ',', value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Who runs the cluster, such as aws [default: unknown]
    #[arg(long, env = "TRIMTAB_PROVIDER", value_name = "TYPE")]
    provider: Option<String>,
    /// Where it runs [default: unknown]
    #[arg(long, env = "TRIMTAB_REGION", value_name = "NAME")]
    region: Option<String>,
    /// A GardenletConfiguration to store, overridden by the name and these flags [default: the one stored for this name]
    #[arg(long, env = "TRIMTAB_AGENT_CONFIG", value_name = "FILE")]
    agent_config: Option<PathBuf>,
    /// The namespace of Trimtab's service account
    #[arg(short, long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    namespace: String,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| is_label_key(key) && is_label_value(value));
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE, as for kubectl label")
}

impl Join {
    pub async fn execute(self, connection: &Connection) -> Result<()> {
        let invitation = match self.invitation {
            word if Invitation::is_meant_by(&word) => Invitation::decode(&word)?,
            // No file has such a name, and what is left of an invitation must not be quoted.
            word if word.len() > 255 && !word.contains('/') => Invitation::decode(&word)?,
            file => Invitation::decode(&check::read(file.as_ref())?).context(file)?,
        };
        let place = (self.provider.as_deref(), self.region.as_deref());
        let labels: BTreeMap<_, _> = self.label.into_iter().collect();
        let from_file = |file: &Path| -> Result<String> {
            let base = check::read_yaml(file)?;
            invitation.configure(Some(&base), place, &labels).with_context(|| file.display().to_string())
        };
        let given = self.agent_config.as_deref().map(from_file).transpose()?;

        let member = connection.open(&[], |cluster| cluster).await?;
        let configuration = match given {
            Some(given) => given,
            None => invitation.configure(invitation.earlier(&member).await?.as_deref(), place, &labels)?,
        };
        let agent = AgentRegistration::default();
        let mut manifests = install::manifests(&[&agent], &self.namespace)?;
        install::require_permissions(&member, &manifests).await?;
        if install::helm_release(&member, &[&agent]).await?.is_some() {
            manifests.clear();
        }
        invitation.accept(&member, &configuration).await?;
        install::apply(&member, &manifests, |_| ()).await?;
        terminal::print([format!(
            "this cluster joins as {} as soon as `trimtab run --components fleet-agent` runs on it",
            invitation.name()
        )])
    }
}
