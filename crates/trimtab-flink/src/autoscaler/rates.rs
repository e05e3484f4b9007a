//! From a window of samples to what each vertex can process, and what it must.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Graph, state::Sample};

pub const LOAD: &str = "LOAD";
pub const LAG: &str = "LAG";
pub const RECORDS_IN: &str = "NUM_RECORDS_IN";
pub const RECORDS_OUT: &str = "NUM_RECORDS_OUT";
pub const GC_PRESSURE: &str = "GC_PRESSURE";
pub const HEAP_USAGE: &str = "HEAP_MAX_USAGE_RATIO";

/// In records, and records a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub input: f64,
    output: f64,
    /// What it would process if it were always busy. Infinite while it is never seen to be busy.
    pub true_rate: f64,
    /// Its input rate, including the growth of the sources' backlog.
    pub demand: f64,
    /// Its share of the backlog.
    pub lag: f64,
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// Whether a sample has all that [`evaluate`] reads.
pub fn is_complete(graph: &Graph, sample: &Sample) -> bool {
    graph.vertices.iter().all(|vertex| {
        let has = |name| sample.get(&vertex.id, name).is_some_and(|it| it.is_finite() && it >= 0.0);
        [LOAD, RECORDS_IN, RECORDS_OUT, LAG].into_iter().all(has)
    })
}

pub fn evaluate(graph: &Graph, samples: &BTreeMap<Timestamp, Sample>) -> Option<BTreeMap<String, Rates>> {
    let ((from, first), (to, last)) = (samples.first_key_value()?, samples.last_key_value()?);
    let seconds = Some(to.duration_since(*from).as_secs_f64()).filter(|it| *it > 0.0)?;
    let mut all = BTreeMap::<String, Rates>::new();
    for vertex in &graph.vertices {
        let read = |sample: &Sample, name: &str| sample.get(&vertex.id, name);
        let slope = |name| Some((read(last, name)? - read(first, name)?) / seconds);
        let (input, load) = (slope(RECORDS_IN)?, mean(samples.values().filter_map(|it| read(it, LOAD)))?);
        let true_rate = if load > 0.0 { input / load.min(1.0) } else { f64::INFINITY };
        let mut rates = Rates { input, output: slope(RECORDS_OUT)?, true_rate, ..Rates::default() };
        if vertex.inputs.is_empty() {
            (rates.demand, rates.lag) = ((input + slope(LAG)?).max(0.0), read(last, LAG)?);
        }
        for upstream in vertex.inputs.iter().filter_map(|id| all.get(id)).filter(|it| it.input > 0.0) {
            // A vertex with one input shows by itself how much crosses that edge.
            let ratio = if vertex.inputs.len() == 1 { input } else { upstream.output } / upstream.input;
            rates.demand += upstream.demand * ratio;
            rates.lag += upstream.lag * ratio;
        }
        all.insert(vertex.id.clone(), rates);
    }
    Some(all)
}
