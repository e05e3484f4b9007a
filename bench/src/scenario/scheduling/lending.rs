//! One seeded mix of idle services and short jobs, replayed through the core with lending off and on.

use std::{collections::BTreeMap, fmt::Write};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use trimtab_scheduler::rehearsal::Change;

use super::{core::empty_cluster, objects};
use crate::report::percentile;

const NODES: usize = 50;
/// Four services of this many CPUs run on each node of 32.
const SERVICE_CPUS: i64 = 6;
/// All times are in seconds.
const LENGTH: i64 = 7200;
const WINDOW: i64 = 600;
/// A job's prediction is this many hundredths of its real time.
const PREDICTION: i64 = 125;

struct Job {
    arrives: i64,
    runs_for: i64,
    pod: Value,
}

fn pod(index: usize, name: &str, cpus: i64) -> Value {
    let mut pod = objects::pod(index * objects::REPLICAS, "trimtab", false);
    pod["metadata"]["name"] = name.into();
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpus.to_string().into();
    pod
}

/// They ask for about a fifth more than the CPUs that the services leave.
fn jobs() -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(1);
    let job = |index| {
        let (runs_for, mut pod) = (random.i64(30..=240), pod(index, &index.to_string(), random.i64(1..=4)));
        let predicted = format!("{}s", runs_for * PREDICTION / 100);
        pod["metadata"]["annotations"] =
            json!({"predictions.scheduler.titus.netflix.com/runtime": predicted});
        Job { arrives: random.i64(0..LENGTH), runs_for, pod }
    };
    (0..10_000).map(job).collect()
}

/// Each node has from none to three idle services, and offers three quarters of their CPUs.
fn window(node: usize, now: i64) -> Value {
    let idle = SERVICE_CPUS * i64::try_from(node % 4).unwrap_or_default();
    json!({
        "kind": "OpportunisticResource",
        "metadata": {"namespace": "default", "name": objects::node_name(node), "labels": {"node_name": objects::node_name(node)}},
        "spec": {"capacity": {"cpu": idle * 3 / 4}, "window": {"start": 1000 * now, "end": 1000 * (now + WINDOW)}},
    })
}

fn replay(lends: bool) -> Result<String> {
    let (mut core, mut jobs) = (empty_cluster(NODES)?, jobs());
    for index in 0..4 * NODES {
        let mut service = pod(index, &format!("service-{index}"), SERVICE_CPUS);
        service["spec"]["nodeName"] = objects::node_name(index % NODES).into();
        core.apply(Change::read(&service)?);
    }
    // What each second brings: jobs that arrive, and jobs that end.
    let mut agenda = BTreeMap::<i64, Vec<usize>>::new();
    for (index, job) in jobs.iter().enumerate() {
        agenda.entry(job.arrives).or_default().push(index);
    }
    let (mut waits, mut finished, mut borrowers) = (Vec::new(), 0, 0);
    for now in 0..LENGTH {
        for node in (0..NODES).filter(|_| lends && now % (WINDOW / 2) == 0) {
            core.apply(Change::read(&window(node, now))?);
        }
        for index in agenda.remove(&now).unwrap_or_default() {
            finished += usize::from(jobs[index].arrives < now);
            core.apply(Change::read(&jobs[index].pod)?);
        }
        for binding in core.decide(1000 * now) {
            let index: usize = binding.pod.name().parse()?;
            let job = &mut jobs[index];
            waits.push(f64::from(i32::try_from(now - job.arrives)?));
            borrowers += usize::from(binding.loan.is_some());
            // The core counts a placed pod as it would a bound one, so it need only hear of its end.
            job.pod["status"] = json!({"phase": "Succeeded"});
            agenda.entry(now + job.runs_for).or_default().push(index);
        }
    }
    core.audit().map_err(|problem| anyhow!(problem))?;
    waits.sort_by(f64::total_cmp);
    let [median, tail] = [50, 99].map(|percent| percentile(&waits, percent).unwrap_or_default());
    let mean = waits.iter().sum::<f64>() / f64::from(u32::try_from(waits.len())?);
    Ok(format!(
        "{finished} | {} | {borrowers} | {mean:.1} | {median:.0} | {tail:.0}",
        jobs.len() - waits.len()
    ))
}

pub fn lending() -> Result<String> {
    let mut text = format!(
        "## 10,000 short jobs in two hours, beside services on {NODES} nodes\n\n\
         | Lending | Finished | Never started | Borrowed | Mean wait, s | Median wait, s | p99 wait, s |\n\
         | --- | --- | --- | --- | --- | --- | --- |\n"
    );
    for (name, lends) in [("Off", false), ("On", true)] {
        writeln!(text, "| {name} | {} |", replay(lends)?)?;
    }
    Ok(text)
}
