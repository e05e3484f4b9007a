//! Publishes windows for the CPUs of long-lived pods that stay idle, as `metrics.k8s.io` reports them.
//!
//! This file reads and writes, once in each period, and [`plan`] decides. Whatever cannot be read counts as
//! busy. The record of who has been idle is in the leader's memory, so a new leader starts by offering nothing.

mod options;
mod plan;
#[cfg(test)]
mod plan_tests;
#[cfg(test)]
mod tests;
mod views;

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    api::{ApiResource, Patch},
    core::GroupVersionKind,
};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, timeout};
use trimtab::{Cached, Component, Context, Failure, Informer, Key, Listing, ResourceType};

pub use self::options::Publisher;
use self::{
    plan::{Lender, Planner, Published, Writes},
    views::Usage,
};
use crate::{
    api::{OpportunisticResource as Offer, OpportunisticResourceSpec},
    facts::PodView,
};

/// The label that tells our windows from those of other publishers, which we do not even watch.
const OURS: (&str, &str) = ("app.kubernetes.io/managed-by", "trimtab-scheduler");
/// A metrics server that hangs holds up the withdrawal of windows for no longer than this.
const METRICS_TIMEOUT: Duration = Duration::from_secs(30);
const WRITES_AT_ONCE: usize = 8;

pub(crate) fn add(component: &Component, options: Publisher) -> Result<(), crate::Error> {
    if let Some(problem) = options.problem() {
        return Err(crate::Error::Publisher(problem));
    }
    let cluster = component.writer().cluster();
    let ours =
        cluster.select::<Offer>().namespace(Offer::NAMESPACE).labels(&format!("{}={}", OURS.0, OURS.1));
    let watches = Arc::new(Watches {
        pods: cluster.select::<Pod>().view().informer()?,
        nodes: cluster.informer()?,
        windows: ours.informer()?,
    });
    component.spawn("publisher", move |context| watches.clone().publish(options, context));
    Ok(())
}

struct Watches {
    pods: Informer<PodView>,
    nodes: Informer<Node>,
    windows: Informer<Offer>,
}

impl Watches {
    async fn publish(self: Arc<Self>, options: Publisher, context: Context) -> Result<(), Failure> {
        let (mut planner, mut ticks) = (Planner::new(options), interval(options.period));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_usage_unknown = false;
        loop {
            ticks.tick().await;
            let (lenders, nodes) = match self.read(&context).await {
                Ok(seen) => {
                    if std::mem::take(&mut is_usage_unknown) {
                        tracing::info!("the usage of pods is known again");
                    }
                    seen
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_usage_unknown, true) {
                        tracing::warn!(%error, "the usage of pods is unknown, so no CPUs are offered");
                    }
                    Default::default()
                }
            };
            let windows = self.windows.list().await?;
            let published: Vec<_> = windows.iter().map(published).collect();
            let writes = planner.plan(Timestamp::now().as_millisecond(), lenders, &nodes, &published);
            send(writes, &windows, &context).await;
        }
    }

    async fn read(&self, context: &Context) -> Result<(Vec<Lender>, Vec<plan::Node>), Failure> {
        let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
        let resource = ResourceType::new(ApiResource::from_gvk_with_plural(&kind, "pods"), true);
        let metrics = context.cluster().select_dynamic(resource).view::<Usage>();
        let metrics = timeout(METRICS_TIMEOUT, metrics.list()).await;
        let metrics =
            metrics.map_err(|_| format!("metrics.k8s.io gave no answer in {METRICS_TIMEOUT:?}"))??;
        let (pods, nodes) = (self.pods.list().await?, self.nodes.list().await?);
        if !(self.pods.is_fresh() && self.nodes.is_fresh()) {
            return Err("the watch on pods or on nodes is stale".into());
        }
        let staying = nodes.iter().filter(|node| !node.is_deleting());
        let nodes = staying.map(|node| plan::Node { name: node.key().name().into(), uid: node.uid().into() });
        let nodes = nodes.collect();
        // This decodes every pod, which must not hold up the scheduler's tasks.
        let lenders = tokio::task::spawn_blocking(move || {
            let usage: HashMap<_, _> = metrics.iter().map(|usage| (usage.key(), usage)).collect();
            let lender = |pod: &Cached<PodView>| {
                let usage = usage.get(pod.key()).and_then(|usage| usage.decode().ok());
                views::lender(&pod.decode().ok()?, usage.as_ref())
            };
            pods.iter().filter_map(lender).collect()
        });
        Ok((lenders.await?, nodes))
    }
}

fn published(window: &Cached<Offer>) -> Published {
    let offer = || {
        let node = plan::Node { name: window.label(Offer::NODE_NAME)?, uid: window.label(Offer::NODE_UID)? };
        Some((node, window.decode().ok()?.spec))
    };
    Published { name: window.key().name().into(), offer: offer() }
}

/// A write that fails holds up no other. The next pass plans it again.
async fn send(writes: Writes, windows: &Listing<Offer>, context: &Context) {
    let api = &context.write::<Offer>();
    let by_name: HashMap<_, _> = windows.iter().map(|window| (window.key().name(), window)).collect();
    let withdrawn = writes.delete.iter().filter_map(|name| by_name.get(name.as_str()).copied());
    let deletes = withdrawn.map(|window| api.delete(window)).collect();
    send_all("withdraw", deletes).await;

    let change = |(node, spec): (plan::Node, _)| async move {
        let key = Key::new(Offer::NAMESPACE, &node.window_name());
        api.patch(&key, &Patch::Merge(json!({"spec": spec}))).await.map(drop)
    };
    send_all("change", writes.change.into_iter().map(change).collect()).await;

    let create = |(node, spec)| async move { api.create(&window(&node, spec)).await.map(drop) };
    send_all("publish", writes.create.into_iter().map(create).collect()).await;
}

async fn send_all(verb: &str, writes: Vec<impl Future<Output = trimtab::Result<()>>>) {
    let results: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    if let Some(error) = errors.first() {
        tracing::warn!(%error, windows = errors.len(), "cannot {verb} windows");
    }
}

fn window(node: &plan::Node, spec: OpportunisticResourceSpec) -> Value {
    json!({
        "metadata": {
            "namespace": Offer::NAMESPACE,
            "name": node.window_name(),
            "labels": {OURS.0: OURS.1, Offer::NODE_NAME: node.name, Offer::NODE_UID: node.uid},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}],
        },
        "spec": spec,
    })
}
