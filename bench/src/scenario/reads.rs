//! Reading pods from a synced cache, in the same random order. The entrants time themselves.

use anyhow::{Result, bail, ensure};

use super::{Bench, shuffled};
use crate::{
    contestant::Entrant,
    population::Replica,
    report::{Metric, Table},
};

const ENTRANTS: [Entrant; 2] = [
    Entrant { name: "Trimtab", program: "bench-reads", arguments: &[], environment: &[] },
    Entrant { name: "client-go", program: "go/pods", arguments: &["reads"], environment: &[] },
];
/// Enough for several of Go's garbage collections.
const PASSES: &str = "20";

const VIEW: Metric = Metric { name: "Own copy of six fields, µs", target: Some(5.0) };
const WHOLE: Metric = Metric { name: "Own copy of a whole pod, µs", target: None };
const SHARED: Metric = Metric { name: "Shared pointer, ns", target: None };

impl Bench<'_> {
    pub async fn reads(&self) -> Result<Table> {
        let population = self.load_pods().await?;
        let pods = shuffled(population.pods(), 1);
        let keys: Vec<_> = pods.iter().map(|pod| format!("{}/{}", pod.namespace(), pod.name)).collect();
        let wanted = pods.iter().map(Replica::view_bytes).sum::<usize>().to_string();
        let mut table = Table::new(format!("Reading one of {} pods", pods.len()));

        for entrant in self.options.turns(&ENTRANTS) {
            eprintln!("reading with {}", entrant.name);
            let mut contestant = self.start(entrant, &[PASSES])?;
            contestant.tell(&keys.join("\n")).await?;
            for line in contestant.finish().await? {
                let [way, nanos, bytes] = line.split(' ').collect::<Vec<_>>()[..] else {
                    bail!("{} said {line:?}", entrant.name);
                };
                ensure!(bytes == wanted, "{} read {bytes} bytes as {way}, not {wanted}", entrant.name);
                let (metrics, unit) = match way {
                    "view" => (&[VIEW][..], 1e3),
                    "whole" => (&[WHOLE][..], 1e3),
                    // Go has no views: its one way to a copy is the peer of both.
                    "copy" => (&[VIEW, WHOLE][..], 1e3),
                    "shared" => (&[SHARED][..], 1.0),
                    _ => bail!("{} said {line:?}", entrant.name),
                };
                for metric in metrics {
                    table.record(entrant.name, *metric, nanos.parse::<f64>()? / unit);
                }
            }
        }
        Ok(table)
    }
}
