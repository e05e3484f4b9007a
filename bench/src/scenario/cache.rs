//! Caching every pod: each entrant syncs alone, and then all follow the same status changes.

use anyhow::{Result, ensure};
use trimtab_bench::now_micros;

use super::{Bench, ONE_THREAD, POD_CACHE, check_index, shuffled};
use crate::{
    contestant::{Contestant, Entrant},
    population::Replica,
    report::{Metric, Table},
    server::each,
};

pub const PEAK: Metric = Metric { name: "Peak RSS at sync, MiB", target: Some(10.0) };
pub const SYNC_CPU: Metric = Metric { name: "CPU to sync, ms", target: Some(4.0) };
pub const SYNC_TIME: Metric = Metric { name: "Time to sync, ms", target: Some(1.0) };
const EVENT_CPU: Metric = Metric { name: "CPU per event, µs", target: Some(4.0) };
const LATER_PEAK: Metric = Metric { name: "Peak RSS after events, MiB", target: Some(10.0) };

const fn peer(name: &'static str, program: &'static str, arguments: &'static [&'static str]) -> Entrant {
    Entrant { name, program, arguments, environment: &[] }
}

const ENTRANTS: [Entrant; 8] = [
    POD_CACHE,
    peer("kube-runtime, streaming", "bench-kube-runtime", &["streaming"]),
    peer("client-go, streaming", "go/pods", &["streaming"]),
    Entrant {
        environment: ONE_THREAD,
        ..peer("client-go, streaming, one thread", "go/pods", &["streaming"])
    },
    peer("client-go, paged", "go/pods", &["paged"]),
    Entrant { environment: ONE_THREAD, ..peer("client-go, paged, one thread", "go/pods", &["paged"]) },
    peer("client-go, one list", "go/pods", &["whole"]),
    peer("kube-runtime, paged", "bench-kube-runtime", &["paged"]),
];
/// The others differ from these only in how they list.
const WATCHERS: usize = 4;
/// With more pods, three peers and the server do not fit in 24 GiB. Only the one with the least CPU per event follows.
const MAX_PODS_FOR_ALL: usize = 50_000;

impl Bench<'_> {
    pub async fn cache(&self) -> Result<Table> {
        ensure!(
            self.server.plane.supports_streaming_lists(),
            "this etcd is too old for streaming lists; docs/testing.md says where to get a newer one"
        );
        let population = self.load_pods().await?;
        let pods = population.pods();
        let changes = pods.len() / 2;
        let mut table = Table::new(format!("Caching {} pods, then {changes} status changes", pods.len()));

        // The first list also fills the server's own cache.
        self.sync(&POD_CACHE).await?.finish().await?;
        for entrant in self.options.turns(&ENTRANTS) {
            eprintln!("syncing {}", entrant.name);
            let mut contestant = self.sync(entrant).await?;
            table.record(entrant.name, SYNC_TIME, contestant.started.elapsed().as_secs_f64() * 1e3);
            table.record(entrant.name, SYNC_CPU, contestant.cpu()?.as_secs_f64() * 1e3);
            table.record(entrant.name, PEAK, contestant.memory("VmHWM")?);
            check(contestant, &pods, 0).await?;
        }

        let followers = if pods.len() > MAX_PODS_FOR_ALL { 2 } else { WATCHERS };
        for round in 0..self.options.rounds {
            eprintln!("changing {changes} pods");
            let mut watchers = Vec::new();
            for entrant in self.options.chosen(&ENTRANTS[..followers]) {
                let mut contestant = self.sync(entrant).await?;
                contestant.idle().await?;
                watchers.push((contestant.cpu()?, contestant));
            }
            // No pod changes twice, so no entrant can merge two events into one.
            let chosen = shuffled(population.pods(), round).into_iter().take(changes);
            each(chosen, async |pod| {
                let trouble = format!("the readiness probe failed at {}", now_micros());
                self.server.put_status(&pod, &pod.status_report(Some(&trouble))).await
            })
            .await?;
            for (before, mut contestant) in watchers {
                contestant.idle().await?;
                let each = contestant.cpu()?.saturating_sub(before) / u32::try_from(changes)?;
                table.record(contestant.name, EVENT_CPU, each.as_secs_f64() * 1e6);
                table.record(contestant.name, LATER_PEAK, contestant.memory("VmHWM")?);
                check(contestant, &pods, changes).await?;
            }
        }
        Ok(table)
    }
}

async fn check(mut contestant: Contestant, pods: &[Replica<'_>], changes: usize) -> Result<()> {
    check_index(&mut contestant, pods).await?;
    let (name, wanted) = (contestant.name, format!("added {} updated {changes} deleted 0", pods.len()));
    let said = contestant.finish().await?.concat();
    ensure!(said == wanted, "{name} said {said:?}, not {wanted:?}");
    Ok(())
}
