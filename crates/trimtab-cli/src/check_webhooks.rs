//! `trimtab check-webhooks`, and the flags about the webhooks' address that it shares with `run`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use trimtab::{ErrorKind, webhook::WebhookServer};

use crate::{
    connection::Connection,
    flags::{self, dns_label},
    terminal,
};

#[derive(Args)]
#[expect(clippy::struct_field_names, reason = "each is the name of a flag")]
pub struct WebhookAddress {
    /// Where to serve webhooks
    #[arg(long, env = "TRIMTAB_WEBHOOK_ADDRESS", default_value = ":9443")]
    #[arg(value_name = "ADDRESS", value_parser = flags::address)]
    webhook_address: SocketAddr,
    /// How the API server reaches that address, when we run outside the cluster
    #[arg(long, env = "TRIMTAB_WEBHOOK_URL", value_name = "URL", conflicts_with = "webhook_service")]
    webhook_url: Option<String>,
    /// The Service whose port 443 leads to that address [default for run: trimtab-COMPONENT]
    #[arg(long, env = "TRIMTAB_WEBHOOK_SERVICE", value_name = "NAME")]
    webhook_service: Option<String>,
}

impl WebhookAddress {
    pub fn server(&self) -> Result<WebhookServer> {
        let server = WebhookServer::new(self.webhook_address);
        Ok(match (&self.webhook_url, &self.webhook_service) {
            (Some(url), _) => server.url(url),
            (_, Some(service)) => server.service(service),
            _ if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => server,
            // Webhooks that fail closed, registered where nobody answers, would block the cluster's tenants.
            _ => bail!(
                "outside the cluster, the API server needs a way to our webhooks; pass --webhook-url https://HOST:{}",
                self.webhook_address.port()
            ),
        })
    }
}

#[derive(Args)]
pub struct CheckWebhooks {
    #[command(flatten)]
    address: WebhookAddress,
    /// The namespace of that Service, and of the dry run that makes the API server call
    #[arg(short, long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    namespace: String,
    /// The name of the temporary webhook configuration, and in a pod of the default Service
    #[arg(long, env = "TRIMTAB_NAME", default_value = "trimtab-webhook-check", value_parser = dns_label)]
    name: String,
    /// How long to keep trying
    #[arg(long, env = "TRIMTAB_TIMEOUT", default_value = "60s", value_name = "TIME")]
    #[arg(value_parser = flags::duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

impl CheckWebhooks {
    pub async fn execute(self) -> Result<()> {
        let WebhookAddress { webhook_address, webhook_url, .. } = &self.address;
        let (server, port) = (self.address.server()?, webhook_address.port());
        let cluster = self.connection.open(&[], |cluster| cluster).await?;
        let Err(error) = server.check_reachable(&cluster, &self.namespace, &self.name, self.timeout).await
        else {
            return terminal::print([format!("the API server reaches webhooks on port {port}")]);
        };
        let remedy = match webhook_url {
            Some(_) => "check --webhook-url, --webhook-address and the firewall",
            None => {
                "allow the control plane to reach that port of the pods, or set the chart's ports.webhooks to an \
                 open port (10250 on private GKE), or hostNetwork=true (EKS with another CNI)"
            }
        };
        match error.kind() {
            ErrorKind::Invalid(cause) if cause.contains("failed calling webhook") => {
                bail!("the API server cannot reach webhooks on port {port}: {cause}; {remedy}")
            }
            _ => Err(error.into()),
        }
    }
}
