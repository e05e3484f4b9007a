//! Delays on a busy watch: from a change to its reconcile, and of a write that is followed by a read.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use trimtab_bench::now_micros;

use super::{Bench, ONE_THREAD};
use crate::{
    contestant::Entrant,
    report::{Metric, Table, percentile},
    server::each,
};

const GO: Entrant =
    Entrant { name: "controller-runtime", program: "go/latency", arguments: &[], environment: &[] };
const ENTRANTS: [Entrant; 3] = [
    Entrant { name: "Trimtab", program: "bench-latency", arguments: &[], environment: &[] },
    GO,
    Entrant { name: "controller-runtime, one thread", environment: ONE_THREAD, ..GO },
];
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
/// A map changes every two seconds, so that two changes never merge into one reconcile.
const COUNT: usize = 2000;
const PACE: Duration = Duration::from_millis(1);
/// The most writes under way. A server that needs more is not keeping the pace.
const WRITERS: usize = 64;

const FIGURES: [(&str, usize, Metric); 4] = [
    ("change", 50, Metric { name: "Change to reconcile, p50 ms", target: None }),
    ("change", 99, Metric { name: "Change to reconcile, p99 ms", target: Some(1.0) }),
    ("read", 50, Metric { name: "Write and read, p50 ms", target: None }),
    ("read", 99, Metric { name: "Write and read, p99 ms", target: Some(1.0) }),
];
const RATE: Metric = Metric { name: "Changes a second", target: None };
const CPU: Metric = Metric { name: "CPU, µs for each change", target: None };

impl Bench<'_> {
    /// All entrants time the same changes, so that a stall of the server counts against each alike.
    pub async fn latency(&self) -> Result<Table> {
        let (entrants, changes) = (self.options.chosen(&ENTRANTS), u32::try_from(self.options.objects)?);
        let probes: Vec<_> = (0..entrants.len()).map(|at| format!("probe-{at}")).collect();
        each((0..COUNT).map(|at| format!("map-{at}")).chain(probes.clone()), async |name| {
            self.server
                .write(Method::POST, MAPS, &json!({"metadata": {"name": name, "managedFields": [{}]}}))
                .await
        })
        .await?;
        let mut table = Table::new(format!("Delays while {changes} changes come at 1,000 a second"));
        for round in 0..self.options.rounds {
            let mut contestants = Vec::new();
            // The server sends each event to its watches in turn, so each entrant gets to be the first.
            for (entrant, probe) in entrants.iter().cycle().skip(round).zip(&probes) {
                let mut contestant = self.start(entrant, &[probe])?;
                contestant.expect("synced").await?;
                contestant.idle().await?;
                contestants.push((contestant.cpu()?, contestant));
            }
            for (_, contestant) in &mut contestants {
                contestant.tell("start").await?;
            }
            let rate = f64::from(changes) / self.change_maps(changes).await?.as_secs_f64();
            // The last events are still on their way.
            tokio::time::sleep(Duration::from_millis(200)).await;
            for (before, mut contestant) in contestants {
                let (name, cpu) = (contestant.name, contestant.cpu()?.saturating_sub(before));
                let lines = contestant.finish().await?;
                for (sort, percent, metric) in FIGURES {
                    let delays =
                        lines.iter().filter_map(|line| line.strip_prefix(sort)).map(|it| it.trim().parse());
                    let mut delays = delays.collect::<Result<Vec<f64>, _>>()?;
                    ensure!(
                        sort != "change" || delays.len() == self.options.objects,
                        "{name} timed {} changes",
                        delays.len()
                    );
                    delays.sort_by(f64::total_cmp);
                    table.record(
                        name,
                        metric,
                        percentile(&delays, percent).context("nothing was timed")? / 1e3,
                    );
                }
                table.record(name, CPU, (cpu / changes).as_secs_f64() * 1e6);
                table.record(name, RATE, rate);
            }
        }
        Ok(table)
    }

    async fn change_maps(&self, changes: u32) -> Result<Duration> {
        let start = Instant::now();
        let write = async |(step, at): (u32, usize)| {
            sleep_until(start + PACE * step).await;
            let name = format!("map-{at}");
            let map = json!({"metadata": {"name": name}, "data": {"changedAt": now_micros().to_string()}});
            self.server.write(Method::PUT, &format!("{MAPS}/{name}"), &map).await
        };
        let steps = stream::iter((0..changes).zip((0..COUNT).cycle()));
        steps.map(&write).buffer_unordered(WRITERS).try_collect::<()>().await?;
        Ok(start.elapsed())
    }
}
