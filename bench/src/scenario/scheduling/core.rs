//! The scheduler's core with no server: how many decisions it makes in a second, in an empty and in a busy cluster.

use std::{collections::HashMap, fmt::Write, time::Duration};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_scheduler::rehearsal::{Change, Rehearsal};

use super::objects::{self, REPLICAS};
use crate::{Options, report::percentile};

/// Each namespace gets a queue.
const QUEUES: &str = "partitions: [{name: default, placementrules: [{name: tag, value: namespace, create: true}], queues: [{name: root, submitacl: '*'}]}]";

pub(super) fn empty_cluster(nodes: usize) -> Result<Rehearsal> {
    let mut core = Rehearsal::new(QUEUES).map_err(|error| anyhow!(error))?;
    let namespaces = (0..objects::NAMESPACES)
        .map(|at| json!({"kind": "Namespace", "metadata": {"name": objects::namespace(at)}}));
    for object in namespaces.chain((0..nodes).map(objects::node)) {
        core.apply(Change::read(&object)?);
    }
    Ok(core)
}

fn read<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Result<Vec<Change>> {
    Ok(objects.into_iter().map(Change::read).collect::<Result<_, _>>()?)
}

/// The time for each pod to arrive, be decided and be seen bound. Reading its object is the cache's work.
fn time_per_pod(nodes: usize, running: usize, pods: usize, is_constrained: bool) -> Result<Duration> {
    let mut core = empty_cluster(nodes)?;
    for index in 0..running {
        let mut pod = objects::pod(index, "trimtab", is_constrained);
        pod["spec"]["nodeName"] = objects::node_name(index % nodes).into();
        core.apply(Change::read(&pod)?);
    }
    let mut spent = Duration::ZERO;
    for first in (running..running + pods).step_by(REPLICAS) {
        let workload = (first..first + REPLICAS).map(|index| objects::pod(index, "trimtab", is_constrained));
        let mut workload: HashMap<_, _> =
            workload.map(|pod| (pod["metadata"]["name"].as_str().map(String::from), pod)).collect();
        let (arrivals, started) = (read(workload.values())?, Instant::now());
        for change in arrivals {
            core.apply(change);
        }
        let bindings = core.decide(0);
        spent += started.elapsed();
        ensure!(bindings.len() == REPLICAS, "only {} of {REPLICAS} pods were placed", bindings.len());
        for binding in bindings {
            workload
                .entry(Some(binding.pod.name().into()))
                .and_modify(|pod| pod["spec"]["nodeName"] = json!(binding.node));
        }
        let (confirmations, started) = (read(workload.values())?, Instant::now());
        for change in confirmations {
            core.apply(change);
        }
        spent += started.elapsed();
    }
    core.audit().map_err(|problem| anyhow!(problem))?;
    Ok(spent / u32::try_from(pods)?)
}

pub fn core(options: &Options) -> Result<String> {
    let (nodes, pods, busy) = (options.objects / 2, 2 * options.objects, 10 * options.objects);
    let mut text = format!(
        "## The core alone: {pods} pods on {nodes} nodes\n\n\
         | Decisions a second | Empty cluster | With {busy} pods running | Slower by |\n| --- | --- | --- | --- |\n"
    );
    for (name, is_constrained) in [("Plain pods", false), ("With anti-affinity and spread", true)] {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..options.rounds {
            for (rates, running) in rates.iter_mut().zip([0, busy]) {
                rates.push(1.0 / time_per_pod(nodes, running, pods, is_constrained)?.as_secs_f64());
                rates.sort_by(f64::total_cmp);
            }
        }
        let [empty, full] = rates.map(|rates| percentile(&rates, 50).unwrap_or_default());
        writeln!(text, "| {name} | {empty:.0} | {full:.0} | {:.0}% |", 100.0 * (empty / full - 1.0))?;
    }
    Ok(text)
}
