//! Runs the Database operator. With `manifests IMAGE`, it prints all that installs it.

pub(crate) mod api;
pub(crate) mod manager;
mod plan;
#[cfg(test)]
mod tests;

use std::time::Duration;

use trimtab::{Cluster, LogFormat, Manager, webhook::WebhookServer};

pub(crate) fn in_a_pod(cluster: &Cluster) -> anyhow::Result<Manager> {
    let builder = Manager::builder("databases", cluster)
        .namespace("databases")
        .probe_address(([0, 0, 0, 0], 8081).into())
        .webhook_server(WebhookServer::new(([0, 0, 0, 0], 9443).into()))
        .shutdown_delay(Duration::from_secs(3));
    manager::manager(builder, 9080)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            trimtab::init_logs(LogFormat::Text, "info")?;
            in_a_pod(&Cluster::infer().await?)?.run().await?;
        }
        [command, image] if command == "manifests" => {
            print!("{}", in_a_pod(&Cluster::offline()?)?.manifests(image)?);
        }
        _ => anyhow::bail!("usage: databases [manifests IMAGE]"),
    }
    Ok(())
}
