//! From a window of samples to what each vertex can process, and what it must.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Graph, State, Vertex, state::Sample};
use crate::config::{Conf, options, values::millis};

pub const LOAD: &str = "LOAD";
pub const LAG: &str = "LAG";
pub const RECORDS_IN: &str = "NUM_RECORDS_IN";
pub const RECORDS_OUT: &str = "NUM_RECORDS_OUT";
pub const TRUE_RATE: &str = "TRUE_PROCESSING_RATE";
pub const OBSERVED_RATE: &str = "OBSERVED_TPR";
pub const EXPECTED_RATE: &str = "EXPECTED_PROCESSING_RATE";
pub const DEMAND: &str = "TARGET_DATA_RATE";
pub const HEAP_USED: &str = "HEAP_MEMORY_USED";
pub const METASPACE_USED: &str = "METASPACE_MEMORY_USED";
pub const MANAGED_USED: &str = "MANAGED_MEMORY_USED";
pub const GC_PRESSURE: &str = "GC_PRESSURE";
pub const HEAP_USAGE: &str = "HEAP_MAX_USAGE_RATIO";

/// In records, and records a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub input: f64,
    output: f64,
    /// The share of the time that it is busy.
    pub load: f64,
    /// What it would process if it were always busy. Infinite while it is idle, or never seen to be busy.
    pub true_rate: f64,
    /// Whether that is what a source was seen to read while behind, since its busy time promised too much.
    pub is_observed: bool,
    /// Its input rate, including the growth of the sources' backlog.
    pub demand: f64,
    /// Its share of the backlog.
    pub lag: f64,
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// Whether a sample has all that [`State::evaluate`] reads.
pub fn is_complete(graph: &Graph, sample: &Sample) -> bool {
    graph.vertices.iter().all(|vertex| {
        let has = |name| sample.get(&vertex.id, name).is_some_and(|it| it.is_finite() && it >= 0.0);
        [LOAD, RECORDS_IN, RECORDS_OUT, LAG].into_iter().all(has)
    })
}

impl State {
    /// What a source could read without back pressure, to be stored in `sample`. Only a source that is behind shows
    /// that, so otherwise the window's average is carried on.
    pub(super) fn observe(
        &self,
        conf: &Conf,
        source: &Vertex,
        sample: &Sample,
        now: Timestamp,
    ) -> Option<f64> {
        let measured = || {
            let (then, last) = self.samples.last_key_value()?;
            let read = sample.get(&source.id, RECORDS_IN)? - last.get(&source.id, RECORDS_IN)?;
            let input = read / now.duration_since(*then).as_secs_f64();
            // It must have been behind all the while, or it has spent some of that time waiting for input.
            let lag = sample.get(&source.id, LAG)?.min(last.get(&source.id, LAG)?);
            let is_behind = lag > 0.0 && lag >= input * conf.get(options::OBSERVED_LAG).as_secs_f64();
            Some(input / (1.0 - source.back_pressure?)).filter(|it| is_behind && it.is_finite() && *it > 0.0)
        };
        measured().or_else(|| self.observed_rate(conf, source))
    }

    fn observed_rate(&self, conf: &Conf, source: &Vertex) -> Option<f64> {
        let readings = || self.samples.values().filter_map(|it| it.get(&source.id, OBSERVED_RATE));
        mean(readings()).filter(|_| readings().count() >= conf.get(options::OBSERVED_COUNT) as usize)
    }

    /// The observed rate of the last scaling, at the present parallelism. Without it, a source that has caught up
    /// would be scaled down by its busy time, and fall behind again.
    fn remembered_rate(&self, conf: &Conf, source: &Vertex, now: Timestamp) -> Option<f64> {
        let (then, last) = self.scalings.get(&source.id)?.last_key_value()?;
        let is_recent =
            now.as_millisecond() - then.as_millisecond() <= millis(conf.get(options::SCALINGS_AGE));
        let rate = last.average(OBSERVED_RATE).filter(|_| is_recent)?;
        Some(rate * f64::from(source.parallelism) / f64::from(last.current_parallelism.max(1)))
    }

    pub(super) fn evaluate(&self, conf: &Conf, graph: &Graph) -> Option<BTreeMap<String, Rates>> {
        let ((from, first), (to, last)) = (self.samples.first_key_value()?, self.samples.last_key_value()?);
        let seconds = Some(to.duration_since(*from).as_secs_f64()).filter(|it| *it > 0.0)?;
        let mut all = BTreeMap::<String, Rates>::new();
        for vertex in &graph.vertices {
            let read = |sample: &Sample, name: &str| sample.get(&vertex.id, name);
            let slope = |name| Some((read(last, name)? - read(first, name)?) / seconds);
            let (input, load) =
                (slope(RECORDS_IN)?, mean(self.samples.values().filter_map(|it| read(it, LOAD)))?);
            let mut rates = Rates { input, load, output: slope(RECORDS_OUT)?, ..Rates::default() };
            if vertex.inputs.is_empty() {
                (rates.demand, rates.lag) = ((input + slope(LAG)?).max(0.0), read(last, LAG)?);
            }
            for upstream in vertex.inputs.iter().filter_map(|id| all.get(id)).filter(|it| it.input > 0.0) {
                // A vertex with one input shows by itself how much crosses that edge.
                let ratio = if vertex.inputs.len() == 1 { input } else { upstream.output } / upstream.input;
                rates.demand += upstream.demand * ratio;
                rates.lag += upstream.lag * ratio;
            }
            let is_idle = input <= 0.0 && rates.demand <= 0.0 && rates.lag <= 0.0;
            rates.true_rate = if load > 0.0 && !is_idle { input / load.min(1.0) } else { f64::INFINITY };
            let observed =
                self.observed_rate(conf, vertex).or_else(|| self.remembered_rate(conf, vertex, *to));
            let tolerance = 1.0 + conf.get(options::OBSERVED_SWITCH);
            if let Some(observed) = observed.filter(|it| !is_idle && rates.true_rate > it * tolerance) {
                (rates.true_rate, rates.is_observed) = (observed, true);
            }
            all.insert(vertex.id.clone(), rates);
        }
        Some(all)
    }
}
