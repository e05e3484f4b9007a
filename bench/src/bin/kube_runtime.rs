//! The `pod_cache` example on kube-runtime: `bench-kube-runtime streaming|paged`.
//!
//! Its store has no indexes and its events no old object, so this supplies both.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use kube_runtime::{
    reflector::{self, ObjectRef},
    watcher::{self, Event},
};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[derive(Default)]
struct ByNode(HashMap<String, HashSet<ObjectRef<Pod>>>);

impl ByNode {
    fn of(&mut self, pod: &Pod) -> &mut HashSet<ObjectRef<Pod>> {
        self.0.entry(node(pod).to_owned()).or_default()
    }
}

fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let config = match std::env::args().nth(1).as_deref() {
        Some("streaming") => watcher::Config::default().streaming_lists(),
        Some("paged") => watcher::Config::default(),
        _ => anyhow::bail!("usage: bench-kube-runtime streaming|paged"),
    };
    let (pods, mut writer) = reflector::store();
    let mut events = pin!(watcher::watcher(Api::<Pod>::all(Client::try_default().await?), config));
    let mut by_node = ByNode::default();
    let (mut added, mut updated, mut deleted) = (0_u64, 0_u64, 0_u64);

    let mut input = BufReader::new(stdin()).lines();
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event?.modify(|pod| pod.metadata.managed_fields = None),
            line = input.next_line() => {
                let Some(node) = line? else { break };
                println!("{} on {node}", by_node.0.get(&node).map_or(0, HashSet::len));
                continue;
            }
        };
        match &event {
            Event::InitApply(pod) | Event::Apply(pod) => {
                let key = ObjectRef::from_obj(pod);
                let old = pods.get(&key);
                if let Some(old) = &old {
                    updated += u64::from(old.metadata.resource_version != pod.metadata.resource_version);
                } else {
                    added += 1;
                }
                if old.as_deref().map(node) != Some(node(pod)) {
                    if let Some(old) = &old {
                        by_node.of(old).remove(&key);
                    }
                    by_node.of(pod).insert(key);
                }
            }
            Event::Delete(pod) => {
                deleted += 1;
                by_node.of(pod).remove(&ObjectRef::from_obj(pod));
            }
            Event::Init | Event::InitDone => {}
        }
        writer.apply_watcher_event(&event);
        if matches!(event, Event::InitDone) {
            println!("synced {}", pods.len());
        }
    }
    println!("added {added} updated {updated} deleted {deleted}");
    Ok(())
}
