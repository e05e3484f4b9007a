//! The autoscaler's decisions: a job's graph, one more sample and the time in; new parallelisms out.

mod advice;
pub mod capacity;
mod graph;
mod overrides;
pub mod rates;
mod state;
#[cfg(test)]
mod tests;
pub mod tuning;

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use self::{
    advice::Situation,
    rates::Rates,
    state::{Advice, Restart, Scaling, Waiting},
    tuning::Usage,
};
pub use self::{
    graph::{Edge, Exchange, Graph, Vertex},
    overrides::{Overrides, Tuning},
    state::{Figures, Sample, State},
};
use crate::{
    api::{Note, Reason},
    config::{
        Conf,
        effective::Effective,
        memory::Process,
        options,
        values::{Bytes, millis, whole},
    },
};

/// The most samples per metrics window, however often the job is reconciled.
const MAX_SAMPLES: i64 = 60;

pub type Gauges = Vec<(&'static str, f64)>;

#[derive(Debug, Default)]
pub struct Verdict {
    /// The vertices to change. Empty if nothing is to be done.
    pub changes: BTreeMap<String, u32>,
    /// The window was full, and nothing is to be done.
    pub is_balanced: bool,
    pub notes: Vec<Note>,
    /// The TaskManagers' memory after the changes, if it is to be tuned.
    pub tuning: Option<Tuning>,
    /// The memory of a TaskManager after the changes.
    pub memory: Bytes,
    /// For each vertex, if the sample was used.
    pub gauges: BTreeMap<String, Gauges>,
    rates: BTreeMap<String, Rates>,
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

impl State {
    /// Adds a sample, and decides once the window is full. An incomplete sample is ignored. `untuned` is the user's own
    /// configuration, if the job has TaskManagers whose memory could be tuned.
    pub fn advise(
        &mut self,
        conf: &Conf,
        untuned: Option<&Effective>,
        graph: &Graph,
        sample: Sample,
        now: Timestamp,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        if graph.is_settling(conf, now) || !rates::is_complete(graph, &sample) {
            return verdict;
        }
        let Some(is_full) = self.collect(conf, graph, sample, now) else { return verdict };
        let Some(rates) = self.evaluate(conf, graph) else { return verdict };
        let threshold = conf.get(options::LAG_THRESHOLD).as_secs_f64();
        let is_behind = rates.values().any(|it| it.lag > 0.0 && it.lag > it.input * threshold);
        let situation = Situation { conf, now, is_behind, restart: self.restart_time(conf) };
        let (excluded, mut is_outside) = (conf.get(options::EXCLUDED_VERTICES), false);
        self.delayed.delayed_vertices.retain(|id, _| rates.contains_key(id));
        for vertex in &graph.vertices {
            let Some(rates) = rates.get(&vertex.id) else { continue };
            let is_advised = is_full && !excluded.contains(&vertex.id);
            let advice =
                is_advised.then(|| self.advise_vertex(&situation, vertex, rates, &mut verdict.notes));
            let parallelism = advice.map(|it| it.map_or(vertex.parallelism, |it| it.parallelism));
            verdict.gauges.insert(vertex.id.clone(), gauges(&situation, vertex, rates, parallelism));
            if let Some(advice) = advice.flatten() {
                verdict.changes.insert(vertex.id.clone(), advice.parallelism);
                is_outside |= advice.outside_utilization_bound;
            }
        }
        verdict.rates = rates;
        if !is_outside {
            verdict.changes.clear();
            verdict.is_balanced = is_full;
            return verdict;
        }
        let tuning = untuned
            .zip(self.usage())
            .and_then(|(it, usage)| tuning::tune(it, graph, &verdict.changes, usage));
        verdict.tuning = tuning.clone().filter(|_| conf.get(options::MEMORY_TUNING));
        let memory = verdict.tuning.as_ref().and_then(Tuning::total);
        verdict.memory =
            memory.or_else(|| Process::TaskManager.memory(untuned.map_or(conf, |it| it))).unwrap_or_default();
        let veto = self.veto(conf, graph, &verdict, now);
        let recommendation = tuning.map(|it| it.describe(verdict.tuning.is_some() && veto.is_none()));
        verdict
            .notes
            .extend(recommendation.map(|text| Note::normal(Reason::ConfigurationRecommendation, text)));
        if let Some(veto) = veto {
            verdict.notes.push(veto);
            verdict.changes.clear();
        }
        verdict
    }

    /// `None` if the vertex is to stay as it is.
    fn advise_vertex(
        &mut self,
        situation: &Situation<'_>,
        vertex: &Vertex,
        rates: &Rates,
        notes: &mut Vec<Note>,
    ) -> Option<Advice> {
        let conf = situation.conf;
        let history: Vec<_> = self.scalings.get(&vertex.id).into_iter().flat_map(BTreeMap::values).collect();
        let mut advice = Some(situation.advise(vertex, rates, &history));
        if advice.is_some_and(|it| it.parallelism > vertex.parallelism)
            && self.was_ineffective(conf, vertex, rates)
        {
            let message = format!("the last scale-up of {} did not help", vertex.id);
            notes.push(Note::warning(Reason::IneffectiveScaling, message));
            advice = advice.filter(|_| !conf.get(options::DETECT_INEFFECTIVE));
        }
        self.delay_scale_down(conf, vertex, advice).filter(|it| it.parallelism != vertex.parallelism)
    }

    /// In seconds.
    fn restart_time(&self, conf: &Conf) -> f64 {
        let recorded = self.tracking.scaling_records.values().filter_map(|it| it.restart_duration);
        // Zero is recorded for a job that did not restart.
        let longest = recorded.filter(|it| *it > 0.0 && conf.get(options::TRACK_RESTARTS)).reduce(f64::max);
        longest.map_or(conf.get(options::RESTART_TIME).as_secs_f64(), |it| {
            it.min(conf.get(options::TRACKED_RESTART_LIMIT).as_secs_f64())
        })
    }

    fn global(&self, name: &'static str) -> impl DoubleEndedIterator<Item = f64> {
        self.samples.values().filter_map(move |it| it.global_metrics.get(name).copied())
    }

    fn usage(&self) -> Option<Usage> {
        let used = |name| rates::mean(self.global(name)).map(|it| Bytes(whole(it.ceil())));
        Some(Usage {
            heap: used(rates::HEAP_USED)?,
            metaspace: used(rates::METASPACE_USED)?,
            managed: used(rates::MANAGED_USED)?,
        })
    }

    /// Returns whether the samples now span the window, or `None` if this one is too soon after the last.
    fn collect(&mut self, conf: &Conf, graph: &Graph, mut sample: Sample, now: Timestamp) -> Option<bool> {
        let window = millis(conf.get(options::METRICS_WINDOW));
        // Counters begin again with each restart of the job.
        let goes_on = |earlier: &Sample| {
            let count = |sample: &Sample, id: &str| sample.get(id, rates::RECORDS_IN);
            rates::is_complete(graph, earlier)
                && graph.vertices.iter().all(|it| count(earlier, &it.id) <= count(&sample, &it.id))
        };
        let start = now.as_millisecond() - window;
        let oldest = start.saturating_sub(window).max(graph.running_since);
        self.samples.retain(|time, earlier| {
            (oldest..=now.as_millisecond()).contains(&time.as_millisecond()) && goes_on(earlier)
        });
        let last = self.samples.keys().next_back();
        if last.is_some_and(|last| now.as_millisecond() - last.as_millisecond() < window / MAX_SAMPLES) {
            return None;
        }
        for source in graph.vertices.iter().filter(|it| it.inputs.is_empty()) {
            let observed =
                self.observe(conf, source, &sample, now).map(|it| (rates::OBSERVED_RATE.into(), it));
            sample.vertex_metrics.entry(source.id.clone()).or_default().extend(observed);
        }
        self.samples.insert(now, sample);
        while self.samples.keys().nth(1).is_some_and(|second| second.as_millisecond() <= start) {
            self.samples.pop_first();
        }
        if let Some(mut last) = self.tracking.scaling_records.last_entry() {
            let took = Timestamp::from_millisecond(graph.running_since)
                .map_or(0.0, |it| seconds(it) - seconds(*last.key()));
            last.get_mut().restart_duration.get_or_insert(took.max(0.0));
        }
        self.samples.first_key_value().map(|(first, _)| first.as_millisecond() <= start)
    }

    fn was_ineffective(&self, conf: &Conf, vertex: &Vertex, rates: &Rates) -> bool {
        let gain = || {
            let last = self.scalings.get(&vertex.id)?.values().next_back()?;
            let before = last.average(rates::TRUE_RATE)?;
            let expected = last.metrics.get(rates::EXPECTED_RATE)?.get("current")?;
            let scaled_up =
                last.new_parallelism == vertex.parallelism && last.new_parallelism > last.current_parallelism;
            scaled_up.then(|| (rates.true_rate - before) / (expected - before))
        };
        gain().is_some_and(|gain| gain < conf.get(options::EFFECTIVENESS))
    }

    /// Delays a scale-down for the whole interval, and then uses the highest recommendation of that time.
    fn delay_scale_down(&mut self, conf: &Conf, vertex: &Vertex, advice: Option<Advice>) -> Option<Advice> {
        let waiting = &mut self.delayed.delayed_vertices;
        let Some(advice) = advice.filter(|it| it.parallelism < vertex.parallelism) else {
            waiting.remove(&vertex.id);
            return advice;
        };
        let fresh = || Waiting { first_trigger_time: advice.trigger_time, ..Waiting::default() };
        let waiting = waiting.entry(vertex.id.clone()).or_insert_with(fresh);
        let since = advice.trigger_time - conf.get(options::SCALE_DOWN_INTERVAL).as_secs_f64();
        waiting
            .recommended_parallelisms
            .retain(|it| it.trigger_time >= since && it.parallelism > advice.parallelism);
        waiting.recommended_parallelisms.push(advice);
        waiting.recommended_parallelisms.first().copied().filter(|_| waiting.first_trigger_time <= since)
    }

    fn veto(&self, conf: &Conf, graph: &Graph, verdict: &Verdict, now: Timestamp) -> Option<Note> {
        let is_under_pressure =
            self.global(rates::GC_PRESSURE).next_back().is_some_and(|it| it > conf.get(options::GC_PRESSURE))
                || rates::mean(self.global(rates::HEAP_USAGE))
                    .is_some_and(|it| it > conf.get(options::HEAP_USAGE));
        let [before, after] = [&BTreeMap::new(), &verdict.changes].map(|it| graph.task_managers(it, conf));
        let cpu = Process::TaskManager.cpu(conf) * f64::from(after);
        let memory_before = Process::TaskManager.memory(conf).unwrap_or_default().times(before.into());
        let is_over = conf.get(options::CPU_QUOTA).is_some_and(|quota| cpu > quota && after > before)
            || conf
                .get(options::MEMORY_QUOTA)
                .is_some_and(|it| verdict.memory.times(after.into()) > it.max(memory_before));
        if !conf.get(options::SCALING) {
            Some(report(graph, verdict, "scaling is disabled, so this is only a recommendation"))
        } else if conf.get(options::EXCLUDED_PERIODS).contain(now.as_millisecond()) {
            Some(report(graph, verdict, "this period is excluded"))
        } else if is_under_pressure {
            let message = "the TaskManagers are under memory pressure, which scaling would not fix";
            Some(Note::warning(Reason::MemoryPressure, message))
        } else if is_over {
            let message = format!("{after} TaskManagers would exceed the job's quota");
            Some(Note::warning(Reason::ResourceQuotaReached, message))
        } else {
            None
        }
    }

    /// Stores a decision's changes as overrides, and starts a new window.
    pub fn apply(&mut self, conf: &Conf, graph: &Graph, verdict: &Verdict, now: Timestamp) -> Note {
        let most = conf.get(options::SCALINGS_KEPT).max(1) as usize;
        let oldest = now.as_millisecond() - millis(conf.get(options::SCALINGS_AGE));
        self.overrides = self.overrides.untuned();
        for vertex in &graph.vertices {
            let new = verdict.changes.get(&vertex.id).copied();
            self.overrides
                .parallelism
                .insert(vertex.id.clone(), new.unwrap_or(vertex.parallelism).to_string());
            let (Some(new), Some(rates)) = (new, verdict.rates.get(&vertex.id)) else { continue };
            let figures = [
                (rates::TRUE_RATE, rates.true_rate),
                (rates::EXPECTED_RATE, vertex.expected_rate(rates, new)),
                (rates::DEMAND, rates.demand),
            ];
            let both = |value: f64| Figures::from([("current".into(), value), ("average".into(), value)]);
            let metrics = figures
                .into_iter()
                .chain(rates.is_observed.then_some((rates::OBSERVED_RATE, rates.true_rate)))
                .filter(|it| it.1.is_finite())
                .map(|(name, value)| (name.to_owned(), both(value)))
                .collect();
            let scaling = Scaling { current_parallelism: vertex.parallelism, new_parallelism: new, metrics };
            self.scalings.entry(vertex.id.clone()).or_default().insert(now, scaling);
        }
        self.scalings.retain(|id, _| verdict.rates.contains_key(id));
        self.scalings.values_mut().for_each(|history| trim(history, most, oldest));
        self.tracking.scaling_records.insert(now, Restart::default());
        trim(&mut self.tracking.scaling_records, most, oldest);
        self.samples.clear();
        self.delayed.delayed_vertices.clear();
        report(graph, verdict, "the job is being scaled")
    }
}

fn trim<T>(history: &mut BTreeMap<Timestamp, T>, most: usize, oldest: i64) {
    history.retain(|time, _| time.as_millisecond() >= oldest);
    while history.len() > most {
        history.pop_first();
    }
}

pub fn report(graph: &Graph, verdict: &Verdict, outcome: &str) -> Note {
    let changes = graph.vertices.iter().filter_map(|it| {
        Some(format!("{} from {} to {}", it.id, it.parallelism, verdict.changes.get(&it.id)?))
    });
    Note::normal(Reason::ScalingReport, format!("{outcome}: {}", changes.format(", ")))
}

/// The metrics of a vertex, by the Java operator's names.
fn gauges(situation: &Situation<'_>, vertex: &Vertex, rates: &Rates, advised: Option<u32>) -> Gauges {
    let [scale_up, scale_down] = situation.bounds(rates);
    let gauges = [
        ("LOAD_Average", Some(rates.load)),
        ("TRUE_PROCESSING_RATE_Average", Some(rates.true_rate)),
        ("TARGET_DATA_RATE_Average", Some(rates.demand)),
        ("CATCH_UP_DATA_RATE_Current", Some(situation.catch_up_rate(rates.lag))),
        ("LAG_Current", vertex.inputs.is_empty().then_some(rates.lag)),
        ("PARALLELISM_Current", Some(vertex.parallelism.into())),
        ("RECOMMENDED_PARALLELISM_Current", advised.map(f64::from)),
        ("MAX_PARALLELISM_Current", Some(vertex.max_parallelism.into())),
        ("NUM_SOURCE_PARTITIONS_Current", vertex.shares.filter(|_| vertex.inputs.is_empty()).map(f64::from)),
        ("SCALE_UP_RATE_THRESHOLD_Current", Some(scale_up)),
        ("SCALE_DOWN_RATE_THRESHOLD_Current", Some(scale_down)),
        ("EXPECTED_PROCESSING_RATE_Current", advised.map(|tasks| vertex.expected_rate(rates, tasks))),
    ];
    gauges.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| it.is_finite())?))).collect()
}
