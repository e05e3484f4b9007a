//! Trimtab, kube-scheduler and Volcano each bind the same gangs.

use std::fmt::Write;

use anyhow::Result;
use tokio::time::Instant;

use super::{
    Contest, MEMBER_WRITES, OTHER_WRITES,
    contender::Contender,
    float,
    groups::{self, Group, Policy},
    stage::{Outcome, Stage},
};
use crate::{
    Options,
    programs::Programs,
    report::{Metric, Table, verdict},
};

const SLOWDOWN: Metric = Metric { name: "Gang ÷ plain", target: None };
/// The most that each of our own figures should be.
const LIMITS: [(Metric, f64); 2] = [(SLOWDOWN, 1.25), (MEMBER_WRITES, 2.0)];

pub async fn gangs(options: &Options, programs: &Programs) -> Result<String> {
    let contest = Contest::new(options, programs, &Contender::ALL)?;
    // Each part is printed when it is done, since a later one may take long or fail.
    println!("{}", contest.one_gang(options.objects / 10).await?);
    println!("{}", contest.many_gangs(options.objects / 2, Policy::Gang).await?);
    contest.many_gangs(options.objects / 2, Policy::GangInOneDomain).await
}

impl Contest<'_> {
    async fn one_gang(&self, size: usize) -> Result<String> {
        let mut table =
            Table::new(format!("One gang of {size} beside {size} plain pods, on {} nodes", self.nodes));
        for contender in self.turns() {
            let (plain_time, _) = self.arrive(contender, Group::new(0, size, Policy::Singly)).await?;
            let (gang_time, outcome) = self.arrive(contender, Group::new(0, size, Policy::Gang)).await?;
            let mut record = |metric, value| table.record(contender.name(), metric, value);
            record(Metric { name: "Plain pods, s", target: None }, plain_time);
            record(Metric { name: "Gang, s", target: None }, gang_time);
            record(SLOWDOWN, gang_time / plain_time);
            record(MEMBER_WRITES, float(outcome.member_writes) / float(size));
            record(OTHER_WRITES, float(outcome.other_writes));
        }
        let mut text = table.to_string();
        for (metric, limit) in LIMITS {
            if let Some(ours) = table.ours(metric) {
                writeln!(
                    text,
                    "\n{}: {ours:.3} (target at most {limit}: {})",
                    metric.name,
                    verdict(ours <= limit)
                )?;
            }
        }
        Ok(text)
    }

    /// Submits a group to a scheduler that is running. Gives the seconds from the first create to the last binding.
    async fn arrive(&self, contender: Contender, group: Group) -> Result<(f64, Outcome)> {
        let stage = Stage::set(contender, &self.peers, self.nodes, group.policy).await?;
        let mut watch = stage.watch().await?;
        let mut scheduler = contender.start(&stage.server, self.programs, &self.peers)?;
        stage.warm_up(&mut watch, &mut scheduler).await?;
        let (size, groups, start) = (group.size, [group], Instant::now());
        let ((), outcome) =
            tokio::try_join!(stage.submit(&groups), stage.follow(&mut watch, size, &mut scheduler))?;
        stage.check(&groups).await?;
        scheduler.kill().await?;
        stage.server.plane.stop().await;
        Ok(((outcome.last_binding - start).as_secs_f64(), outcome))
    }

    /// Starts each scheduler where the gangs already wait.
    async fn many_gangs(&self, pods: usize, policy: Policy) -> Result<String> {
        let groups = groups::seeded(pods, policy);
        let place = if policy == Policy::GangInOneDomain { ", each in one zone" } else { "" };
        let mut table =
            Table::new(format!("{pods} pods on {} nodes, in {} gangs{place}", self.nodes, groups.len()));
        for contender in self.turns() {
            let stage = Stage::set(contender, &self.peers, self.nodes, policy).await?;
            stage.submit(&groups).await?;
            let scheduler = self.bind_backlog(&stage, pods, &mut table).await?;
            stage.check(&groups).await?;
            stage.check_all_or_none().await?;
            scheduler.kill().await?;
            stage.server.plane.stop().await;
        }
        Ok(table.to_string())
    }
}
