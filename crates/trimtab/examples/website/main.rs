//! Runs the Website controller, or with the argument `crd` prints its CRD.

mod api;
mod controller;
#[cfg(test)]
mod tests;

use kube::CustomResourceExt;
use trimtab::{Cluster, LogFormat};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", serde_json::to_string_pretty(&api::Website::crd())?);
        return Ok(());
    }
    trimtab::init_logs(LogFormat::Text, "info")?;
    Ok(controller::manager(&Cluster::infer().await?)?.run().await?)
}
