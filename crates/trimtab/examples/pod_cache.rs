//! Caches every pod, with an index by node and a handler of events, until standard input closes.
//! Type a node's name to count its pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use trimtab::{Cluster, Event};

/// A view: the index decodes this one field of each pod.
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
    let by_node = pods.view().index(|pod: Placed| pod.spec.node_name);
    let mut events = pods.subscribe();

    let (mut added, mut updated, mut deleted) = (0_u64, 0_u64, 0_u64);
    let mut handle = |event| match event {
        Event::Added(_) => added += 1,
        Event::Updated { old, new } => updated += u64::from(old.resource_version() != new.resource_version()),
        _ => deleted += 1,
    };

    pods.wait_synced(Duration::from_mins(2)).await?;
    std::iter::from_fn(|| events.try_recv()).for_each(&mut handle);
    println!("synced {}", pods.status().objects);

    let mut input = BufReader::new(stdin()).lines();
    loop {
        tokio::select! {
            Some(event) = events.recv() => handle(event),
            line = input.next_line() => match line? {
                Some(node) => println!("{} on {node}", by_node.get(&node).await?.len()),
                None => break,
            },
        }
    }
    println!("added {added} updated {updated} deleted {deleted}");
    Ok(())
}
