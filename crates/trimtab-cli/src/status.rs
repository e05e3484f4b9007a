//! `trimtab status`: who leads each component, and how each leader's controllers and watches are doing.

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures::future::join_all;
use jiff::Timestamp;
use kube::Config;
use serde::Serialize;
use trimtab::util::causes;
use trimtab_console::{
    diagnostics::{Controller, Watch},
    reader::{Forbidden, Gaps},
    text::span,
    why::ConsoleClient,
};

use crate::{
    components::Components,
    connection::Connection,
    flags::dns_label,
    leader::{self, ConsoleFlags, Leader, LeaderClient, LeaseState},
    terminal::{Output, OutputClosed, text::table},
};

#[derive(Args)]
pub struct Status {
    /// The namespace that Trimtab, or another operator on its library, runs in
    #[arg(short, long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    namespace: String,
    /// How to print the result
    #[arg(short, long, env = "TRIMTAB_OUTPUT", value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    console: ConsoleFlags,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Report {
    leaders: Vec<Leader>,
    processes: Vec<Process>,
    #[serde(flatten)]
    gaps: Gaps,
}

/// One replica, which may lead several components. They share its watches.
#[derive(Serialize)]
struct Process {
    name: String,
    leads: Vec<String>,
    unreachable: Option<String>,
    controllers: Vec<Controller>,
    watches: Vec<Watch>,
}

impl Status {
    pub async fn execute(self) -> Result<()> {
        let reader = self.connection.open_reader().await?;
        let namespace = &self.namespace;
        let found = leader::find(&reader, namespace, &Components::new().descriptors()).await;
        ensure!(
            self.console.given().is_some() || found.as_ref().is_none_or(|leaders| !leaders.is_empty()),
            "no component or operator has run in namespace {namespace:?}; start `trimtab run`, or name its namespace with -n"
        );
        let leaders = found.unwrap_or_default();
        let processes = visit(&self.console, &reader.cluster().config(), &leaders).await;
        let report = Report { leaders, processes, gaps: reader.take_gaps() };
        let shown = self.output.show(&report, || report.lines(Timestamp::now()));
        let problems = report.problems(self.console.given().is_some());
        // A closed standard output must not turn a failure into a success.
        if !problems.is_empty() && shown.as_ref().err().is_none_or(anyhow::Error::is::<OutputClosed>) {
            bail!("{}", problems.join("; "));
        }
        shown
    }
}

/// Asks each replica once, however many components it leads.
async fn visit(console: &ConsoleFlags, config: &Config, leaders: &[Leader]) -> Vec<Process> {
    if let Some(client) = console.given() {
        return vec![Process::read("the process at --console".into(), Vec::new(), Ok(client)).await];
    }
    let visits = leaders.iter().enumerate().filter_map(|(index, leader)| {
        let is_first = leaders[..index].iter().all(|it| it.at != leader.at);
        let at = leader.at.as_ref().filter(|_| is_first)?;
        let leads = leaders.iter().filter(|it| it.at == leader.at).map(|it| it.component.clone()).collect();
        Some(Process::read(at.to_string(), leads, console.client_for(leader, config.clone())))
    });
    join_all(visits).await
}

impl Process {
    async fn read(name: String, leads: Vec<String>, client: Result<LeaderClient>) -> Self {
        let read = async {
            let client: &(dyn ConsoleClient + 'static) = &client?;
            tokio::try_join!(client.get("/diagnostics/controllers"), client.get("/diagnostics/informers"))
        };
        let read: Result<(_, Vec<Watch>)> = read.await;
        let unreachable = read.as_ref().err().map(|error| causes(error.as_ref()));
        let (controllers, mut watches) = read.unwrap_or_default();
        watches.sort_by_cached_key(|it| (it.cluster.clone(), it.resource.clone(), it.selection.clone()));
        Self { name, leads, unreachable, controllers, watches }
    }

    fn lines(&self) -> Vec<String> {
        let leads =
            if self.leads.is_empty() { String::new() } else { format!(" ({})", self.leads.join(", ")) };
        if let Some(cause) = &self.unreachable {
            return vec![String::new(), format!("Cannot reach {}{leads}: {cause}", self.name)];
        }
        let controllers = self.controllers.iter().map(|it| {
            let longest = if it.running > 0 { span(it.longest_run_seconds) } else { "-".into() };
            let (running, [runs, failures]) =
                (format!("{}/{}", it.running, it.workers), [it.runs, it.failures]);
            [it.name.clone(), it.depth.to_string(), running, longest, runs.to_string(), failures.to_string()]
        });
        let watches = self.watches.iter().map(|it| {
            let state = match it.problem() {
                Some(problem) => format!("{problem:.120}"),
                None if it.absent => "not served".into(),
                None if it.undecodable.is_empty() => "ok".into(),
                None => format!("{} cannot be decoded", it.undecodable.len()),
            };
            let cluster = if it.cluster == "local" { String::new() } else { format!("{}:", it.cluster) };
            let age = it.age_seconds.map_or_else(|| "-".into(), span);
            [cluster + &it.resource, it.objects.to_string(), age, state, it.selection.clone()]
        });
        let unhealthy = self.watches.iter().filter(|it| it.problem().is_some()).count();
        let queued = self.controllers.iter().fold(0_usize, |sum, it| sum.saturating_add(it.depth));
        let summary = format!(
            "In {}{leads}: {} of {} watches are current, and {queued} keys are queued.",
            self.name,
            self.watches.len() - unhealthy,
            self.watches.len()
        );
        [
            vec![String::new(), summary, String::new()],
            table(["CONTROLLER", "QUEUED", "RUNNING", "LONGEST", "RUNS", "FAILURES"], controllers),
            vec![String::new()],
            table(["WATCH", "OBJECTS", "AGE", "STATE", "SELECTION"], watches),
        ]
        .concat()
    }
}

impl Report {
    /// Why it cannot be said that all is running. A caller who names a console need not be able to read the Leases.
    fn problems(&self, has_console: bool) -> Vec<String> {
        let leaderless =
            self.leaders.iter().filter(|it| matches!(it.state, LeaseState::Expired | LeaseState::Released));
        let mut problems: Vec<_> = leaderless.map(|it| format!("{} has no leader", it.component)).collect();
        if self.leaders.is_empty() && !has_console {
            problems.push("the leaders cannot be read".into());
        }
        for Process { name, unreachable, watches, .. } in &self.processes {
            problems.extend(unreachable.as_ref().map(|cause| format!("cannot reach {name}: {cause}")));
            if watches.iter().any(|it| it.stale) {
                problems.push(format!("{name} has stale watches"));
            }
        }
        problems
    }

    fn lines(&self, now: Timestamp) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.leaders.is_empty() {
            let leaders = self.leaders.iter().map(|it| [it.component.clone(), it.describe(now)]);
            lines = table(["COMPONENT", "LEADER"], leaders);
        }
        lines.extend(self.processes.iter().flat_map(Process::lines));
        for Forbidden { what, .. } in &self.gaps.forbidden {
            lines.push(format!("Permission denied: you cannot read {what}, which name the leaders."));
        }
        lines.extend(self.gaps.unread.iter().map(|it| format!("Not read: {it}")));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_watch_and_a_backlog_stand_out() {
        let watch = |resource: &str, age, error: Option<&str>| Watch {
            cluster: "local".into(),
            resource: resource.into(),
            objects: 7,
            synced: true,
            age_seconds: Some(age),
            stale: error.is_some(),
            error: error.map(Into::into),
            ..Watch::default()
        };
        let busy = Controller {
            workers: 4,
            running: 4,
            depth: 31,
            longest_run_seconds: 9.5,
            ..Controller::default()
        };
        let process = Process {
            name: "pod ours/a".into(),
            leads: vec!["tenancy".into()],
            unreachable: None,
            controllers: vec![Controller { name: "tenancy-copies".into(), ..busy }],
            watches: vec![watch("namespaces", 1.2, None), watch("secrets", 300.0, Some("refused"))],
        };
        let expected = "
In pod ours/a (tenancy): 1 of 2 watches are current, and 31 keys are queued.

CONTROLLER       QUEUED   RUNNING   LONGEST   RUNS   FAILURES
tenancy-copies   31       4/4       9s        0      0

WATCH        OBJECTS   AGE   STATE            SELECTION
namespaces   7         1s    ok
secrets      7         5m    stale: refused";
        assert_eq!(process.lines().join("\n"), expected);
        let report = Report { leaders: Vec::new(), processes: vec![process], gaps: Gaps::default() };
        assert_eq!(report.problems(true), ["pod ours/a has stale watches"]);
    }
}
