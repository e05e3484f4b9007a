//! How much of a cluster's GPUs the core allocates, when pods of a published trace arrive and none leaves.

mod account;
mod replay;
mod trace;

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result, ensure};

use self::{
    replay::Replay,
    trace::{Node, Pod},
};
use crate::Options;

const NODES: &str = "openb_node_list_gpu_node.csv";
/// The name of a list of pods is between these.
const PODS: (&str, &str) = ("openb_pod_list_", ".csv");
const SEEDS: u32 = 10;
/// The percentage that fragmentation gradient descent allocates, from Weng and others, USENIX ATC 2023.
const PUBLISHED: [(&str, f64); 3] = [("default", 95.39), ("gpushare100", 86.90), ("multigpu50", 97.18)];

pub fn packing(options: &Options) -> Result<String> {
    let folder = options.trace.as_ref().context("pass --trace DIR, the folder with the trace's files")?;
    let nodes: Vec<Node> = trace::read(&folder.join(NODES))?;
    ensure!(trace::capacity(&nodes) > 0, "{} has no GPU", folder.join(NODES).display());
    let mut text = format!(
        "## Packing the GPUs of {} nodes, with {SEEDS} seeds\n\n\
         | Pods | Allocated, % | Standard deviation | FGD, as published | µs for each pod |\n| --- | --- | --- | --- | --- |\n",
        nodes.len()
    );
    for list in pod_lists(folder)? {
        let path = folder.join([PODS.0, &list, PODS.1].concat());
        let pods: Vec<Pod> = trace::read(&path)?;
        let (mut percents, mut micros) = (Vec::new(), Vec::new());
        for seed in 0..SEEDS {
            let figures = measure(&nodes, &pods, seed)
                .with_context(|| format!("replay {} with seed {seed}", path.display()))?;
            eprintln!("{list}, seed {seed}: {:.2}%", figures.percent);
            percents.push(figures.percent);
            micros.push(figures.micros);
        }
        let percent = mean(&percents);
        let squares: f64 = percents.iter().map(|it| (it - percent).powi(2)).sum();
        let deviation = (squares / f64::from(SEEDS - 1)).sqrt();
        let published = PUBLISHED.iter().find(|(name, _)| *name == list);
        let published = published.map(|(_, percent)| format!("{percent:.2}")).unwrap_or_default();
        writeln!(text, "| {list} | {percent:.2} | {deviation:.2} | {published} | {:.0} |", mean(&micros))?;
    }
    Ok(text)
}

/// The names of the folder's lists of pods, sorted.
fn pod_lists(folder: &Path) -> Result<Vec<String>> {
    let mut lists = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let file = entry?.file_name();
        lists.extend(
            file.to_str().and_then(|it| it.strip_prefix(PODS.0)?.strip_suffix(PODS.1)).map(String::from),
        );
    }
    ensure!(!lists.is_empty(), "{} has no {}*{}", folder.display(), PODS.0, PODS.1);
    lists.sort();
    Ok(lists)
}

struct Figures {
    /// Of the GPUs' capacity.
    percent: f64,
    /// For each pod.
    micros: f64,
}

#[expect(clippy::cast_precision_loss, reason = "the counts are far below 2^52")]
fn measure(nodes: &[Node], pods: &[Pod], seed: u32) -> Result<Figures> {
    let capacity = trace::capacity(nodes);
    let (arrivals, mut replay) = (trace::arrivals(pods, capacity, seed.into())?, Replay::new(nodes)?);
    for (index, pod) in arrivals.iter().enumerate() {
        replay.arrive(index, pod).with_context(|| format!("arrival {index}, {pod:?}"))?;
    }
    replay.audit()?;
    Ok(Figures {
        percent: 100.0 * replay.allocated as f64 / capacity as f64,
        micros: 1e6 * replay.spent.as_secs_f64() / arrivals.len().max(1) as f64,
    })
}

fn mean(of_each_seed: &[f64]) -> f64 {
    of_each_seed.iter().sum::<f64>() / f64::from(SEEDS)
}
