//! Caches the ConfigMaps of the namespace `default`, until standard input closes.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::io::{copy, sink, stdin};
use trimtab::Cluster;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let maps = Cluster::infer().await?.select::<ConfigMap>().namespace("default").informer()?;
    maps.wait_synced(Duration::from_mins(2)).await?;
    println!("synced {}", maps.status().objects);
    copy(&mut stdin(), &mut sink()).await?;
    Ok(())
}
