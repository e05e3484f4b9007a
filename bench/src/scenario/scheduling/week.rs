//! A seeded week of GPU jobs through the core, against the same jobs in strict first-come order.
#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    reason = "times and counts are far below 2^52"
)]

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    fmt::Write,
};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use trimtab::Key;
use trimtab_scheduler::rehearsal::Change;

use super::gpus::{self, NAMESPACE};
use crate::Options;

const NODES: usize = 128;
const LOAD: f64 = 0.9;
const MINUTE: f64 = 60_000.0;
const WEEK: f64 = 7.0 * 24.0 * 60.0 * MINUTE;
/// GPUs, and how many jobs in a thousand ask for them.
const SIZES: [(usize, u32); 9] =
    [(1, 500), (2, 120), (4, 120), (8, 140), (16, 60), (32, 30), (64, 20), (128, 7), (256, 3)];
/// The groups of sizes that are reported: the least and the most GPUs.
const REPORTED: [(usize, usize); 5] = [(1, 4), (8, 8), (16, 64), (128, 128), (256, 256)];

/// Times are in milliseconds.
struct Job {
    arrival: i64,
    gpus: usize,
    runtime: i64,
    /// What its owner would state, and a draw that decides whether they do.
    stated: i64,
    draw: f64,
}

impl Job {
    fn members(&self) -> usize {
        self.gpus.div_ceil(8)
    }

    fn pod(&self, index: usize, member: usize, stating: f64) -> Value {
        let mut pod = gpus::pod(&format!("{index}-{member}"), self.gpus.min(8), self.arrival);
        pod["metadata"]["labels"] = json!({"applicationId": index.to_string()});
        if self.members() > 1 {
            pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = index.to_string().into();
            pod["metadata"]["annotations"] =
                json!({"kueue.x-k8s.io/pod-group-total-count": self.members().to_string()});
        }
        if self.draw < stating {
            pod["spec"]["activeDeadlineSeconds"] = (self.stated / 1000 + 1).into();
        }
        pod
    }
}

/// Run times are log-normal, with a median of 30 minutes and at most a day. Owners state up to twice the true one.
fn jobs(seed: u64) -> Vec<Job> {
    let (mut random, mut jobs, mut work) = (Rng::with_seed(seed), Vec::new(), 0.0);
    while work < LOAD * WEEK * (8 * NODES) as f64 {
        let mut draw = random.u32(..1000);
        let is_drawn = |(_, share): &(usize, u32)| draw.checked_sub(*share).map(|rest| draw = rest).is_none();
        let gpus = SIZES.into_iter().find(is_drawn).map_or(1, |(gpus, _)| gpus);
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let runtime = (30.0 * (1.5 * normal).exp()).clamp(1.0, 24.0 * 60.0) * MINUTE;
        work += runtime * gpus as f64;
        let (arrival, stated) = ((random.f64() * WEEK) as i64, (runtime * (1.0 + random.f64())) as i64);
        jobs.push(Job { arrival, gpus, runtime: runtime as i64, stated, draw: random.f64() });
    }
    jobs.sort_by_key(|it| it.arrival);
    jobs
}

/// Each job's start, when none may pass another. Each member takes the fullest node that holds it.
fn first_come(jobs: &[Job]) -> Result<Vec<i64>> {
    let (mut free, mut ends, mut now) =
        (vec![8_usize; NODES], BinaryHeap::<Reverse<(i64, usize, usize)>>::new(), 0);
    let mut starts = Vec::new();
    for job in jobs {
        let each = job.gpus.min(8);
        now = job.arrival.max(now);
        while ends.peek().is_some_and(|Reverse((end, ..))| *end <= now)
            || free.iter().map(|it| it / each).sum::<usize>() < job.members()
        {
            let Reverse((end, node, gpus)): Reverse<(i64, usize, usize)> =
                ends.pop().context("a job fits no cluster")?;
            (now, free[node]) = (now.max(end), free[node] + gpus);
        }
        for _ in 0..job.members() {
            let node =
                (0..NODES).filter(|it| free[*it] >= each).min_by_key(|it| free[*it]).context("no room")?;
            free[node] -= each;
            ends.push(Reverse((now + job.runtime, node, each)));
        }
        starts.push(now);
    }
    Ok(starts)
}

/// How many jobs were told an expected start, and how many started by the first that they were told: anywhere in line,
/// and at its head.
#[derive(Clone, Copy, Default)]
struct Promises([(usize, usize); 2]);

/// Each job's start, if that share of them states a run time.
fn through_core(jobs: &[Job], stating: f64, promises: &mut Promises) -> Result<Vec<i64>> {
    let mut core = gpus::cluster(NODES, "{name: default}")?;
    let (mut starts, mut ends, mut next) =
        (vec![0; jobs.len()], BinaryHeap::<Reverse<(i64, usize)>>::new(), 0);
    let mut waiting = BTreeMap::<usize, [Option<i64>; 2]>::new();
    let key = |index: usize, member: usize| Key::new(NAMESPACE, &format!("{index}-{member}"));
    while next < jobs.len() || !waiting.is_empty() {
        let times = [
            jobs.get(next).map(|it| it.arrival),
            ends.peek().map(|Reverse((end, _))| *end),
            core.next_deadline(),
        ];
        let now = times.into_iter().flatten().min().context("jobs wait for ever")?;
        core.advance(now);
        while let Some(&Reverse((_, index))) = ends.peek().filter(|Reverse((end, _))| *end <= now) {
            let job = &jobs[index];
            ends.pop();
            (0..job.members()).for_each(|member| core.apply(Change::pod_gone(key(index, member))));
        }
        while let Some(job) = jobs.get(next).filter(|it| it.arrival <= now) {
            for member in 0..job.members() {
                core.apply(Change::read(&job.pod(next, member, stating))?);
            }
            waiting.insert(next, [None; 2]);
            next += 1;
        }
        let mut bound = BTreeMap::<usize, usize>::new();
        for binding in core.decide(now) {
            let (index, member) = binding.pod.name().split_once('-').context("a pod of no job")?;
            let index: usize = index.parse()?;
            let mut pod = jobs[index].pod(index, member.parse()?, stating);
            pod["spec"]["nodeName"] = json!(binding.node);
            core.apply(Change::read(&pod)?);
            *bound.entry(index).or_default() += 1;
        }
        for (index, members) in bound {
            ensure!(members == jobs[index].members(), "job {index} started in part");
            let told = waiting.remove(&index).context("a job started twice")?;
            for (told, (made, kept)) in told.into_iter().zip(&mut promises.0) {
                *made += usize::from(told.is_some());
                *kept += usize::from(told.is_some_and(|it| now <= it));
            }
            starts[index] = now;
            ends.push(Reverse((now + jobs[index].runtime, index)));
        }
        for (index, [first, at_head]) in &mut waiting {
            if let Some((place, start)) = core.expected_start(&key(*index, 0)) {
                (*first, *at_head) = (first.or(Some(start)), at_head.or((place == 1).then_some(start)));
            }
        }
        ensure!(core.take_evicted().is_empty(), "a job was evicted, though none overstays");
    }
    core.audit().map_err(|problem| anyhow!(problem))?;
    Ok(starts)
}

#[derive(Default)]
struct Row {
    /// Each job's GPUs and wait in minutes.
    waits: Vec<(usize, f64)>,
    /// For each week, the part of the GPUs' time that was allocated.
    allocated: Vec<f64>,
    promises: Promises,
}

impl Row {
    fn add(&mut self, jobs: &[Job], starts: &[i64]) {
        let started = || jobs.iter().zip(starts.iter().map(|it| *it as f64));
        self.waits.extend(started().map(|(job, start)| (job.gpus, (start - job.arrival as f64) / MINUTE)));
        let used = started()
            .map(|(job, start)| ((start + job.runtime as f64).min(WEEK) - start).max(0.0) * job.gpus as f64);
        self.allocated.push(used.sum::<f64>() / WEEK / (8 * NODES) as f64);
    }

    fn mean_wait(&self, (least, most): (usize, usize)) -> f64 {
        mean(self.waits.iter().filter(|(gpus, _)| (least..=most).contains(gpus)).map(|(_, wait)| *wait))
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    sum / count
}

pub fn week(options: &Options) -> Result<String> {
    let orders =
        [("First come", None), ("Trimtab, all state a run time", Some(1.0)), ("Trimtab, half do", Some(0.5))];
    let mut rows = orders.map(|_| Row::default());
    for seed in 0..options.rounds {
        let jobs = jobs(seed as u64);
        for ((_, stating), row) in orders.into_iter().zip(&mut rows) {
            let starts =
                stating.map_or_else(|| first_come(&jobs), |it| through_core(&jobs, it, &mut row.promises))?;
            row.add(&jobs, &starts);
        }
    }
    let sizes =
        REPORTED.map(
            |(least, most)| if least == most { format!("{most} GPUs") } else { format!("{least} to {most}") },
        );
    let mut text = format!(
        "## {} weeks of GPU jobs at 90% load: {} jobs on {} GPUs\n\nWaits are means in minutes.\n\n\
         | Order | Allocated | Wait | {} | First expected start met | That at the head of the line |\n|{}\n",
        options.rounds,
        rows[0].waits.len(),
        8 * NODES,
        sizes.join(" | "),
        " --- |".repeat(5 + REPORTED.len()),
    );
    for ((name, _), row) in orders.into_iter().zip(&rows) {
        let waits = REPORTED.map(|sizes| format!("{:.0}", row.mean_wait(sizes))).join(" | ");
        let met = row.promises.0.map(|(made, kept)| match made {
            0 => "-".into(),
            _ => format!("{:.1}% of {made}", 100.0 * kept as f64 / made as f64),
        });
        let (allocated, wait) = (100.0 * mean(row.allocated.iter().copied()), row.mean_wait((0, usize::MAX)));
        writeln!(text, "| {name} | {allocated:.1}% | {wait:.0} | {waits} | {} |", met.join(" | "))?;
    }
    Ok(text)
}
