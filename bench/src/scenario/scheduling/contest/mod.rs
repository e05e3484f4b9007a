//! The scenarios in which schedulers take turns, each on a new Kubernetes 1.37 control plane every time.

mod claims;
mod contender;
mod gangs;
mod groups;
mod stage;

use std::path::{self, PathBuf};

use anyhow::{Context, Result};

pub use self::{claims::claims, gangs::gangs};
use self::{contender::Contender, stage::Stage};
use crate::{
    Options,
    contestant::Contestant,
    programs::Programs,
    report::{Metric, Table},
};

const MEMBER_WRITES: Metric = Metric { name: "Writes for each pod", target: None };
const OTHER_WRITES: Metric = Metric { name: "Other writes", target: None };

struct Contest<'a> {
    options: &'a Options,
    programs: &'a Programs,
    contenders: &'a [Contender],
    peers: PathBuf,
    nodes: usize,
}

impl<'a> Contest<'a> {
    fn new(options: &'a Options, programs: &'a Programs, contenders: &'a [Contender]) -> Result<Self> {
        let peers = options.peers.as_ref().context("pass --peers \"$(cargo xtask peers)\"")?;
        Ok(Self { options, programs, contenders, peers: path::absolute(peers)?, nodes: options.objects / 10 })
    }

    /// Every contender once in each round, with another going first each time.
    fn turns(&self) -> impl Iterator<Item = Contender> {
        let all = self.contenders;
        let rounds =
            (0..self.options.rounds).flat_map(move |round| all.iter().cycle().skip(round).take(all.len()));
        rounds.copied().filter(|it| self.options.only.iter().all(|part| it.name().contains(part)))
    }

    /// Starts the stage's scheduler where `pods` wait, and records what binding them takes. It is still running afterwards.
    async fn bind_backlog(&self, stage: &Stage, pods: usize, table: &mut Table) -> Result<Contestant> {
        let mut watch = stage.watch().await?;
        let mut scheduler = stage.contender.start(&stage.server, self.programs, &self.peers)?;
        let outcome = stage.follow(&mut watch, pods, &mut scheduler).await?;
        let figures = [
            (
                "First to last binding, s",
                Some(2.0),
                (outcome.last_binding - outcome.first_binding).as_secs_f64(),
            ),
            ("From the start, s", None, (outcome.last_binding - scheduler.started).as_secs_f64()),
            ("CPU, s", Some(8.0), outcome.cpu.as_secs_f64()),
            ("Peak RSS, MiB", None, scheduler.memory("VmHWM")?),
            (MEMBER_WRITES.name, None, float(outcome.member_writes) / float(pods)),
            (OTHER_WRITES.name, None, float(outcome.other_writes)),
        ];
        eprintln!("{}: {figures:?}", scheduler.name);
        for (name, target, value) in figures {
            table.record(scheduler.name, Metric { name, target }, value);
        }
        Ok(scheduler)
    }
}

fn float(count: usize) -> f64 {
    u32::try_from(count).map_or(f64::INFINITY, f64::from)
}
