//! What one pod's exit costs the core while many pods wait on a full cluster.

use std::{fmt::Write, time::Duration};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::Key;
use trimtab_scheduler::rehearsal::{Change, Rehearsal};

use super::gpus::{self, GPU, NAMESPACE};
use crate::{Options, report::percentile};

/// In this many milliseconds as many pods exit as there are nodes. It spans twenty reviews of the waiting pods.
const SPAN: i64 = 100_000;
/// The exits begin once the waiting pods may preempt.
const START: i64 = 31_000;

#[derive(Clone, Copy)]
struct Backlog {
    name: &'static str,
    /// Whether each pod has labels of its own, as those of an indexed Job do.
    is_indexed: bool,
    /// Whether their queue is below its guarantee. The running pods' queue is at its own, so there is no victim.
    may_preempt: bool,
}

const BACKLOGS: [Backlog; 4] = [
    Backlog { name: "Alike", is_indexed: false, may_preempt: false },
    Backlog { name: "Indexed", is_indexed: true, may_preempt: false },
    Backlog { name: "Alike, may preempt", is_indexed: false, may_preempt: true },
    Backlog { name: "Indexed, may preempt", is_indexed: true, may_preempt: true },
];

fn pod(queue: &str, index: usize, is_indexed: bool) -> Value {
    let mut pod = gpus::pod(&format!("{queue}-{index}"), 1, 0);
    pod["metadata"]["labels"] = json!({"queue": queue, "applicationId": queue});
    if is_indexed {
        pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"] = index.to_string().into();
    }
    pod
}

/// The time for all exits, each with the placement that follows and all that the timers do meanwhile.
fn time_exits(nodes: usize, backlog: Backlog) -> Result<Duration> {
    let guarantee = |applies| {
        if applies { format!("resources: {{guaranteed: {{{GPU}: {}}}}}", 8 * nodes) } else { String::new() }
    };
    let queues = format!(
        "{{name: running, {}}}, {{name: waiting, {}}}",
        guarantee(true),
        guarantee(backlog.may_preempt)
    );
    let mut core = gpus::cluster(nodes, &queues)?;
    for index in 0..8 * nodes {
        let mut pod = pod("running", index, true);
        pod["spec"]["nodeName"] = gpus::node_name(index % nodes).into();
        core.apply(Change::read(&pod)?);
    }
    for index in 0..2 * nodes {
        core.apply(Change::read(&pod("waiting", index, backlog.is_indexed))?);
    }
    ensure!(core.decide(0).is_empty() && core.decide(START).is_empty(), "the cluster is not full");
    let mut spent = Duration::ZERO;
    for index in 0..nodes {
        let now = START + SPAN * i64::try_from(index)? / i64::try_from(nodes)?;
        let (exit, started) =
            (Change::pod_gone(Key::new(NAMESPACE, &format!("running-{index}"))), Instant::now());
        core.apply(exit);
        let bindings = core.decide(now);
        spent += started.elapsed();
        ensure!(bindings.len() == 1, "{} pods were placed after one exit", bindings.len());
    }
    check(&mut core)?;
    Ok(spent)
}

fn check(core: &mut Rehearsal) -> Result<()> {
    ensure!(core.take_evicted().is_empty(), "a pod was evicted below its queue's guarantee");
    core.audit().map_err(|problem| anyhow!(problem))
}

pub fn exits(options: &Options) -> Result<String> {
    let sizes = [options.objects / 20, options.objects / 2];
    let mut times = BACKLOGS.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..options.rounds {
        for (backlog, times) in BACKLOGS.into_iter().zip(&mut times) {
            for (nodes, times) in sizes.into_iter().zip(times) {
                times.push(time_exits(nodes, backlog)?.as_secs_f64());
                times.sort_by(f64::total_cmp);
            }
        }
    }
    let [small, large] = sizes;
    let mut text = format!(
        "## An exit, with {} pods waiting on {large} full nodes\n\n\
         | Waiting pods | µs for each exit | Against alike pods | CPU against {small} nodes |\n| --- | --- | --- | --- |\n",
        2 * large
    );
    let medians = times.map(|times| times.map(|it| percentile(&it, 50).unwrap_or_default()));
    for (Backlog { name, .. }, [of_small, of_large]) in BACKLOGS.into_iter().zip(medians) {
        let each = 1e6 * of_large / f64::from(u32::try_from(large)?);
        writeln!(
            text,
            "| {name} | {each:.1} | {:.2}× | {:.1}× |",
            of_large / medians[0][1],
            of_large / of_small
        )?;
    }
    Ok(text)
}
