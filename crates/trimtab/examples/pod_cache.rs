//! Caches every pod, with an index by node and a handler of updates, until standard input closes.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use trimtab::{Cluster, Event};

#[derive(Deserialize)]
struct Placed {
    spec: Placement,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let pods = Cluster::infer().await?.informer::<Pod>()?;
    let _by_node = pods.view().index(|pod: Placed| pod.spec.node_name);
    let mut events = pods.subscribe();
    pods.wait_synced(Duration::from_mins(2)).await?;
    println!("synced {}", pods.status().objects);

    let mut updates = 0_u64;
    let handler = async {
        while let Some(event) = events.recv().await {
            if let Event::Updated { old, new } = event {
                updates += u64::from(old.resource_version() != new.resource_version());
            }
        }
    };
    let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
    tokio::select! {
        () = handler => {}
        closed = tokio::io::copy(&mut input, &mut nowhere) => drop(closed?),
    }
    println!("updates {updates}");
    Ok(())
}
