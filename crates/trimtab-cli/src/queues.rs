//! `trimtab queues`: the tree of queues, and what a changed queue file or quota would do to it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use trimtab_console::check::{self, Finding, Verdict};
use trimtab_scheduler::reports::{
    Effect, Outcome, Proposal, ProposalFile, QUEUES_PATH, QueuesReport, WHAT_IF_PATH, WhatIfReport,
};

use crate::{
    components::Components,
    leader::SchedulerFlags,
    problem::Verbatim,
    terminal::{self, Output, text::table},
};

#[derive(Args)]
pub struct Queues {
    /// Tell what this queue file, ConfigMap or hierarchical quota would do, and change nothing; - is standard input
    #[arg(long, env = "TRIMTAB_WHAT_IF", value_name = "FILE")]
    what_if: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, env = "TRIMTAB_OUTPUT", value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    scheduler: SchedulerFlags,
}

impl Queues {
    pub async fn execute(self) -> Result<()> {
        let leader = self.scheduler.connect().await?;
        let Some(path) = &self.what_if else {
            let report: QueuesReport = leader.get(QUEUES_PATH).await?;
            return self.output.show(&report, || tree(&report));
        };
        let proposal = read(path, &leader.default_namespace).await?;
        let report: WhatIfReport = leader.post(WHAT_IF_PATH, &proposal).await?;
        for warning in &report.warnings {
            terminal::note(&format!("warning: {warning}"));
        }
        self.output.show(&report, || what_if(&report))
    }
}

async fn read(path: &Path, namespace: &str) -> Result<Proposal> {
    let rules = crate::check::rules(&Components::new()).await?;
    let ProposalFile { proposal, findings, ignored } =
        ProposalFile::read(&check::read(path)?, rules, namespace);
    let mistakes = findings.iter().filter(|it| it.verdict == Verdict::Mistake).collect_vec();
    for Finding { line, text, .. } in &mistakes {
        let line = line.map(|it| format!(":{it}")).unwrap_or_default();
        terminal::note(&format!("{}{line}: error: {text}", path.display()));
    }
    if !mistakes.is_empty() {
        bail!(Verbatim(String::new()));
    }
    for title in ignored {
        terminal::note(&format!("warning: {title} is left out of the what-if"));
    }
    ensure!(
        !proposal.is_empty(),
        "{} has no queue file, ConfigMap of the scheduler or HierarchicalResourceQuota",
        path.display()
    );
    Ok(proposal)
}

fn listed(quantities: &BTreeMap<String, String>) -> String {
    quantities.iter().map(|(name, it)| format!("{name}={it}")).join(",")
}

fn tree(report: &QueuesReport) -> Vec<String> {
    // From the last queue up, `continues` tells at which depths a later sibling follows.
    let (mut blocks, mut continues) = (Vec::new(), Vec::new());
    for queue in report.queues.iter().rev() {
        let depth = queue.path.matches('.').count();
        let has_children = continues.get(depth + 1) == Some(&true);
        continues.resize(depth + 1, false);
        let line = |is_drawn: &bool| if *is_drawn { "│   " } else { "    " };
        let above: String = continues.iter().take(depth).skip(1).map(line).collect();
        let (branch, below) = match (depth, continues[depth]) {
            (0, _) => ("", ""),
            (_, true) => ("├── ", "│   "),
            (_, false) => ("└── ", "    "),
        };
        continues[depth] = true;
        let name = queue.path.rsplit('.').next().unwrap_or_default();
        let mut title =
            Some(format!("{above}{branch}{name}{}", if queue.draining { " (draining)" } else { "" }));
        let filler = format!("{above}{below}{}", if has_children { "│" } else { "" });
        let or_dash = |it: &Option<String>| it.clone().unwrap_or_else(|| "-".into());
        let mut rows = Vec::new();
        for (resource, it) in &queue.resources {
            let first = title.take().unwrap_or_else(|| filler.clone());
            let [used, held, waiting] = [&it.used, &it.held, &it.waiting].map(Clone::clone);
            rows.push([
                first,
                resource.clone(),
                or_dash(&it.guaranteed),
                or_dash(&it.max),
                used,
                held,
                waiting,
            ]);
        }
        rows.extend(title.map(|it| [&*it, "-", "-", "-", "0", "0", "0"].map(String::from)));
        blocks.push(rows);
    }
    let titles = ["QUEUE", "RESOURCE", "GUARANTEED", "MAX", "USED", "HELD", "WAITING"];
    let mut lines = table(titles, blocks.into_iter().rev().flatten());
    if !report.unqueued.is_empty() {
        lines.extend([String::new(), format!("Waiting in no queue: {}", listed(&report.unqueued))]);
    }
    lines
}

fn verb(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Preempt => "be preempted",
        Outcome::Reject => "be rejected",
        Outcome::RejectIfResubmitted => "be rejected if resubmitted",
        Outcome::Start => "start",
        Outcome::Wait => "wait",
        Outcome::Spare => "not be preempted",
        Outcome::Move => "move",
        Outcome::MoveIfResubmitted => "move if resubmitted",
    }
}

fn effect_row(effect: &Effect) -> [String; 6] {
    const NAMED: usize = 3;
    let more = effect.count.checked_sub(NAMED).filter(|it| *it > 0).map(|it| format!(" and {it} more"));
    let mut requests = effect.requests.clone();
    requests.remove("pods");
    [
        verb(effect.outcome).into(),
        effect.namespace.clone(),
        effect.pods.iter().take(NAMED).join(",") + &more.unwrap_or_default(),
        effect.from.iter().chain(&effect.queue).join(" -> "),
        listed(&requests),
        effect.cause.clone().unwrap_or_default(),
    ]
}

fn what_if(report: &WhatIfReport) -> Vec<String> {
    let total = |(outcome, count): (&Outcome, &usize)| {
        format!("{count} pod{} would {}", if *count == 1 { "" } else { "s" }, verb(*outcome))
    };
    let totals = report.totals.iter().map(total).join(", ");
    let totals =
        if totals.is_empty() { "no pod would start, move, be rejected or be preempted" } else { &totals };
    let mut lines =
        vec![format!("Within {}s of this change, {totals}. Nothing was changed.", report.horizon_seconds)];
    if !report.effects.is_empty() {
        lines.push(String::new());
        lines.extend(table(
            ["WOULD", "NAMESPACE", "PODS", "QUEUE", "REQUESTS", "CAUSE"],
            report.effects.iter().map(effect_row),
        ));
    }
    lines.extend((report.omitted > 0).then(|| format!("and {} more rows", report.omitted)));
    lines.extend(["", "The queues afterwards:", ""].map(String::from));
    lines.extend(tree(&report.after));
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tree_is_drawn_through_each_queues_resources() {
        let figures = json!({ "max": "4", "used": "500m", "held": "0", "waiting": "2" });
        let both = json!({ "cpu": figures, "nvidia.com/gpu": figures });
        let queue = |path: &str, resources: &serde_json::Value| json!({ "path": path, "draining": path == "root.b", "resources": resources });
        let none = json!({});
        let queues =
            [queue("root", &none), queue("root.a", &both), queue("root.a.x", &both), queue("root.b", &none)];
        let report =
            serde_json::from_value(json!({ "queues": queues, "unqueued": { "pods": "1" } })).unwrap();
        let expected = "\
QUEUE              RESOURCE         GUARANTEED   MAX   USED   HELD   WAITING
root               -                -            -     0      0      0
├── a              cpu              -            4     500m   0      2
│   │              nvidia.com/gpu   -            4     500m   0      2
│   └── x          cpu              -            4     500m   0      2
│                  nvidia.com/gpu   -            4     500m   0      2
└── b (draining)   -                -            -     0      0      0

Waiting in no queue: pods=1";
        assert_eq!(tree(&report).join("\n"), expected);
    }
}
