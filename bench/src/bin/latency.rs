//! Times delays on a busy watch of ConfigMaps: `bench-latency PROBE`.
//!
//! From the first line of input until input closes, it also keeps writing the ConfigMap `PROBE` and reading it back from
//! the cache. It then prints `change MICROS` for each change that it reconciled, and `read MICROS` for each write and read.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use trimtab::{Action, Cluster, Context, Controller, Failure, Key, Manager, ObjectReconciler};
use trimtab_bench::now_micros;

const PROBE_PAUSE: Duration = Duration::from_millis(40);

struct Timer {
    started: u64,
    delays: Arc<Mutex<Vec<u64>>>,
}

fn number(map: &ConfigMap, key: &str) -> Option<u64> {
    map.data.as_ref()?.get(key)?.parse().ok()
}

impl ObjectReconciler for Timer {
    type Object = ConfigMap;

    async fn reconcile(&self, map: ConfigMap, _: &Context) -> Result<Action, Failure> {
        let changed = number(&map, "changedAt").filter(|it| *it > self.started);
        self.delays.lock().extend(changed.map(|it| now_micros().saturating_sub(it)));
        Ok(Action::Done)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let probe = Key::new("default", &std::env::args().nth(1).context("usage: bench-latency PROBE")?);
    let cluster = Cluster::infer().await?;
    let maps = cluster.select::<ConfigMap>().namespace("default").informer()?;
    let manager = Manager::builder("latency", &cluster)
        .election(None)
        .probe_address(([127, 0, 0, 1], 0).into())
        .build()?;
    let changes = Arc::<Mutex<Vec<u64>>>::default();
    let timer = Timer { started: now_micros(), delays: changes.clone() };
    manager.add(Controller::for_objects("maps", maps.changes(), timer).workers(4))?;

    let (writes, mut reads) = (cluster.writer_without_lease().of::<ConfigMap>(), Vec::new());
    let probing = async {
        maps.wait_synced(Duration::from_mins(1)).await?;
        println!("synced");
        let mut input = BufReader::new(stdin()).lines();
        input.next_line().await?;
        while tokio::time::timeout(PROBE_PAUSE, input.next_line()).await.is_err() {
            let sent = now_micros();
            writes.patch(&probe, &Patch::Merge(json!({"data": {"writtenAt": sent.to_string()}}))).await?;
            let read = maps.get(&probe).await?;
            ensure!(
                read.and_then(|it| number(&it, "writtenAt")) == Some(sent),
                "a read did not show the write"
            );
            reads.push(now_micros().saturating_sub(sent));
        }
        Ok(())
    };
    let mut probed = Ok(());
    manager.run_until(async { probed = probing.await }).await?;
    for (sort, delays) in [("change", &*changes.lock()), ("read", &reads)] {
        for delay in delays {
            println!("{sort} {delay}");
        }
    }
    probed
}
