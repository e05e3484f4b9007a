//! Times reads from the cache: `bench-reads PASSES`, with a `namespace/name` on each line of input.
//!
//! For each way to read it prints a name, the nanoseconds of a read, and the bytes of six fields summed over
//! one pass. `go/pods/reads.go` does the same.

use std::{hint::black_box, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use tokio::time::Instant;
use trimtab::{Cluster, Key};

#[derive(Deserialize)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: String,
    service_account_name: String,
}

#[derive(Deserialize)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
}

fn view_bytes(View { metadata, spec, status }: &View) -> usize {
    [
        &metadata.name,
        &metadata.namespace,
        &spec.node_name,
        &spec.service_account_name,
        &status.phase,
        &status.pod_ip,
    ]
    .map(String::len)
    .iter()
    .sum()
}

fn pod_bytes(Pod { metadata, spec, status }: &Pod) -> Option<usize> {
    let (spec, status) = (spec.as_ref()?, status.as_ref()?);
    [
        &metadata.name,
        &metadata.namespace,
        &spec.node_name,
        &spec.service_account_name,
        &status.phase,
        &status.pod_ip,
    ]
    .into_iter()
    .map(|field| field.as_ref().map(String::len))
    .sum()
}

/// The first pass is not timed. It is the one that fills the shared copies.
async fn time(
    name: &str,
    keys: &[Key],
    passes: u32,
    read: impl AsyncFn(&Key) -> trimtab::Result<Option<usize>>,
) -> anyhow::Result<()> {
    let (mut start, mut bytes) = (Instant::now(), 0);
    for pass in 0..=passes {
        if pass == 1 {
            start = Instant::now();
        }
        bytes = 0;
        for key in keys {
            bytes += read(key).await?.with_context(|| format!("{key} is missing"))?;
        }
    }
    let each = start.elapsed().as_secs_f64() / f64::from(passes) / f64::from(u32::try_from(keys.len())?);
    println!("{name} {:.1} {bytes}", each * 1e9);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let passes = std::env::args().nth(1).context("usage: bench-reads PASSES")?.parse()?;
    let mut keys = Vec::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let (namespace, name) = line.split_once('/').with_context(|| format!("{line:?} has no namespace"))?;
        keys.push(Key::new(namespace, name));
    }
    let pods = Cluster::infer().await?.informer::<Pod>()?;
    let views = pods.view::<View>();
    pods.wait_synced(Duration::from_mins(2)).await?;

    time("view", &keys, passes, async |key| Ok(black_box(views.get(key).await?).as_ref().map(view_bytes)))
        .await?;
    time("whole", &keys, passes, async |key| {
        Ok(black_box(pods.get(key).await?).as_ref().and_then(pod_bytes))
    })
    .await?;
    time("shared", &keys, passes, async |key| {
        let shared = views.cached(key).await?.map(|pod| pod.shared()).transpose()?;
        Ok(black_box(shared).as_deref().map(view_bytes))
    })
    .await
}
