//! The autoscaler's decisions: a job's graph, one more sample and the time in; new parallelisms out.

pub mod capacity;
pub mod rates;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

pub use self::state::{Figures, Overrides, Sample, State};
use self::{
    rates::Rates,
    state::{Advice, Restart, Scaling, Waiting},
};
use crate::{
    api::{Note, Reason},
    config::{
        Conf,
        memory::Process,
        options,
        values::{Alignment, millis, whole},
    },
};

/// The most samples per metrics window, however often the job is reconciled.
const MAX_SAMPLES: i64 = 60;

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Each after its inputs, without those that have finished.
    pub vertices: Vec<Vertex>,
    /// When the job last began to run, in milliseconds.
    pub running_since: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Vertex {
    pub id: String,
    pub inputs: Vec<String>,
    pub slot_group: String,
    pub parallelism: u32,
    pub max_parallelism: u32,
    /// The key groups or partitions that its tasks divide among themselves.
    pub shares: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The vertices to change. Empty if nothing is to be done.
    pub changes: BTreeMap<String, u32>,
    /// The window was full, and nothing is to be done.
    pub is_balanced: bool,
    pub notes: Vec<Note>,
    rates: BTreeMap<String, Rates>,
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

impl Graph {
    pub fn is_settling(&self, conf: &Conf, now: Timestamp) -> bool {
        now.as_millisecond() < self.running_since.saturating_add(millis(conf.get(options::STABILIZATION)))
    }

    /// How many more TaskManagers it needs with these changes than now.
    pub fn added_task_managers(&self, changes: &BTreeMap<String, u32>, conf: &Conf) -> u32 {
        self.task_managers(changes, conf).saturating_sub(self.task_managers(&BTreeMap::new(), conf))
    }

    /// The TaskManagers that it needs with these changes.
    fn task_managers(&self, changes: &BTreeMap<String, u32>, conf: &Conf) -> u32 {
        let mut groups = BTreeMap::<&str, u32>::new();
        for vertex in &self.vertices {
            let widest = groups.entry(&vertex.slot_group).or_default();
            *widest = changes.get(&vertex.id).copied().unwrap_or(vertex.parallelism).max(*widest);
        }
        groups.into_values().fold(0, u32::saturating_add).div_ceil(conf.get(options::SLOTS).max(1))
    }
}

impl State {
    /// Adds a sample, and decides once the window is full. An incomplete sample is ignored.
    pub fn advise(&mut self, conf: &Conf, graph: &Graph, sample: Sample, now: Timestamp) -> Verdict {
        let mut verdict = Verdict::default();
        if graph.is_settling(conf, now)
            || !rates::is_complete(graph, &sample)
            || !self.collect(conf, graph, sample, now)
        {
            return verdict;
        }
        let Some(rates) = rates::evaluate(graph, &self.samples) else { return verdict };
        let threshold = conf.get(options::LAG_THRESHOLD).as_secs_f64();
        let is_behind = rates.values().any(|it| it.lag > 0.0 && it.lag > it.input * threshold);
        let (excluded, mut is_outside) = (conf.get(options::EXCLUDED_VERTICES), false);
        self.delayed.delayed_vertices.retain(|id, _| rates.contains_key(id));
        for vertex in graph.vertices.iter().filter(|it| !excluded.contains(&it.id)) {
            let Some(rates) = rates.get(&vertex.id) else { continue };
            let mut advice = Some(advise(conf, vertex, rates, is_behind, now));
            if advice.is_some_and(|it| it.parallelism > vertex.parallelism)
                && self.was_ineffective(conf, vertex, rates)
            {
                let message = format!("the last scale-up of {} did not help", vertex.id);
                verdict.notes.push(Note::warning(Reason::IneffectiveScaling, message));
                advice = advice.filter(|_| !conf.get(options::DETECT_INEFFECTIVE));
            }
            if let Some(advice) =
                self.delay_scale_down(conf, vertex, advice).filter(|it| it.parallelism != vertex.parallelism)
            {
                verdict.changes.insert(vertex.id.clone(), advice.parallelism);
                is_outside |= advice.outside_utilization_bound;
            }
        }
        verdict.rates = rates;
        if !is_outside {
            verdict.changes.clear();
            verdict.is_balanced = true;
        } else if let Some(veto) = self.veto(conf, graph, &verdict, now) {
            verdict.notes.push(veto);
            verdict.changes.clear();
        }
        verdict
    }

    /// Returns whether the samples now span the window.
    fn collect(&mut self, conf: &Conf, graph: &Graph, sample: Sample, now: Timestamp) -> bool {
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
            return false;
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
        self.samples.first_key_value().is_some_and(|(first, _)| first.as_millisecond() <= start)
    }

    fn was_ineffective(&self, conf: &Conf, vertex: &Vertex, rates: &Rates) -> bool {
        let gain = || {
            let last = self.scalings.get(&vertex.id)?.values().next_back()?;
            let before = last.metrics.get("TRUE_PROCESSING_RATE")?.get("average")?;
            let expected = last.metrics.get("EXPECTED_PROCESSING_RATE")?.get("current")?;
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
        let global = |name| self.samples.values().filter_map(move |it| it.global_metrics.get(name).copied());
        let is_under_pressure = global(rates::GC_PRESSURE)
            .next_back()
            .is_some_and(|it| it > conf.get(options::GC_PRESSURE))
            || rates::mean(global(rates::HEAP_USAGE)).is_some_and(|it| it > conf.get(options::HEAP_USAGE));
        let after = graph.task_managers(&verdict.changes, conf);
        let (cpu, memory) =
            (Process::TaskManager.cpu(conf), Process::TaskManager.memory(conf).unwrap_or_default());
        let is_over = conf.get(options::CPU_QUOTA).is_some_and(|quota| cpu * f64::from(after) > quota)
            || conf.get(options::MEMORY_QUOTA).is_some_and(|quota| memory.times(after.into()) > quota);
        if !conf.get(options::SCALING) {
            Some(report(graph, verdict, "scaling is disabled, so this is only a recommendation"))
        } else if conf.get(options::EXCLUDED_PERIODS).contain(now.as_millisecond()) {
            Some(report(graph, verdict, "this period is excluded"))
        } else if is_under_pressure {
            let message = "the TaskManagers are under memory pressure, which scaling would not fix";
            Some(Note::warning(Reason::MemoryPressure, message))
        } else if is_over && graph.added_task_managers(&verdict.changes, conf) > 0 {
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
            let expected = rates.true_rate * f64::from(new) / f64::from(vertex.parallelism);
            let figures = [
                ("TRUE_PROCESSING_RATE", rates.true_rate),
                ("EXPECTED_PROCESSING_RATE", expected),
                ("TARGET_DATA_RATE", rates.demand),
            ];
            let both = |value: f64| Figures::from([("current".into(), value), ("average".into(), value)]);
            let metrics = figures
                .into_iter()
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

/// The parallelism that would put a vertex at its target, and whether it is outside its bounds now.
fn advise(conf: &Conf, vertex: &Vertex, rates: &Rates, is_behind: bool, now: Timestamp) -> Advice {
    let (target, boundary) = (conf.get(options::TARGET_UTILIZATION), conf.get(options::UTILIZATION_BOUNDARY));
    let low = conf.get(options::MIN_UTILIZATION).unwrap_or(target - boundary).max(f64::MIN_POSITIVE);
    // While it works off a backlog, a vertex is meant to be fully busy.
    let high = if is_behind {
        1.0
    } else {
        conf.get(options::MAX_UTILIZATION).unwrap_or(target + boundary).min(1.0)
    };
    let (catch_up, restart) =
        (conf.get(options::CATCH_UP).as_secs_f64(), conf.get(options::RESTART_TIME).as_secs_f64());
    let capacity = |utilization: f64, restart: f64| {
        rates.demand / utilization
            + if catch_up > 0.0 { (rates.lag + rates.demand * restart) / catch_up } else { 0.0 }
    };
    let factor = match capacity(target, restart) / rates.true_rate {
        // A busy vertex that processes nothing is stuck, so its rates cannot predict the effect of scaling.
        factor if !factor.is_finite() => 1.0,
        factor => factor
            .min(1.0 + conf.get(options::SCALE_UP_FACTOR))
            .max(1.0 - conf.get(options::SCALE_DOWN_FACTOR)),
    };
    let most = conf
        .get(options::MAX_PARALLELISM)
        .min(vertex.max_parallelism)
        .min(vertex.shares.unwrap_or(u32::MAX))
        .max(1);
    // Without the margin, rounding errors would turn an exact fit into one task more.
    let exact =
        u32::try_from(whole((f64::from(vertex.parallelism) * factor - 1e-9).ceil())).unwrap_or(u32::MAX);
    let bounded = exact.max(conf.get(options::MIN_PARALLELISM)).clamp(1, most);
    let aligned =
        vertex.shares.map_or(bounded, |shares| align(conf.get(options::ALIGNMENT), bounded, shares, most));
    let parallelism = match bounded.cmp(&vertex.parallelism) {
        std::cmp::Ordering::Greater => aligned,
        std::cmp::Ordering::Less if !is_behind => aligned.min(vertex.parallelism),
        _ => vertex.parallelism,
    };
    let is_outside = rates.true_rate < capacity(high, 0.0) || rates.true_rate > capacity(low, restart);
    Advice { trigger_time: seconds(now), parallelism, outside_utilization_bound: is_outside }
}

/// The lowest parallelism from `wanted` that spreads the key groups or partitions without overloading a task.
fn align(mode: Alignment, wanted: u32, shares: u32, most: u32) -> u32 {
    let fits = |tasks: &u32| match mode {
        Alignment::Off => true,
        Alignment::Even => shares.is_multiple_of(*tasks),
        Alignment::Balanced => shares.div_ceil(*tasks) <= shares / wanted,
    };
    (wanted..=most).find(fits).unwrap_or(wanted)
}
