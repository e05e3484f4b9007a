//! The autoscaler against a simulated job: a source, a keyed worker and a sink, with seeded noise.

mod corrections;
mod tuning;

use std::f64::consts::TAU;

use fastrand::Rng;

use super::{
    advice::align,
    capacity::{Capacity, addable_nodes},
    *,
};
use crate::{
    api::{Mode, Strings, Version},
    config::values::Alignment,
};

const MINUTE: i64 = 60_000;
/// For each vertex: the records a second of one task, and its output for each record of input.
const STAGES: [(&str, f64, f64); 3] = [("source", 900.0, 1.0), ("worker", 100.0, 0.5), ("sink", 400.0, 0.0)];

struct Job {
    conf: Conf,
    graph: Graph,
    state: State,
    random: Rng,
    minute: i32,
    lag: f64,
    read: f64,
    utilization: f64,
    /// The minute of each scaling, and the worker's parallelism after it.
    scalings: Vec<(i32, u32)>,
    notes: Vec<String>,
    /// Whether the source reports its back pressure.
    has_back_pressure: bool,
    is_tunable: bool,
    spoil: fn(&mut Sample, &mut Rng),
}

fn on(version: Version, conf: Conf) -> Effective {
    Effective { conf, version, mode: Mode::Native, cluster: "a".into(), namespace: "n".into() }
}

impl Job {
    fn new(seed: u64, keys: &[(&str, &str)]) -> Self {
        let vertex = |at: usize| Vertex {
            id: STAGES[at].0.into(),
            inputs: STAGES[..at].last().map(|it| it.0.into()).into_iter().collect(),
            parallelism: 1,
            max_parallelism: 120,
            shares: (at == 1).then_some(120),
            ..Vertex::default()
        };
        Self {
            conf: keys.iter().map(|(key, value)| (format!("job.autoscaler.{key}"), *value)).collect(),
            graph: Graph { vertices: (0..3).map(vertex).collect(), ..Graph::default() },
            state: State::default(),
            random: Rng::with_seed(seed),
            minute: 0,
            lag: 0.0,
            read: 0.0,
            utilization: 0.0,
            scalings: Vec::new(),
            notes: Vec::new(),
            has_back_pressure: true,
            is_tunable: false,
            spoil: |_, _| (),
        }
    }

    fn noisy(&mut self, value: f64) -> f64 {
        value * (0.95 + 0.1 * self.random.f64())
    }

    /// Runs for some minutes. Now and then the state goes through its stored form.
    fn run(&mut self, minutes: i32, load: impl Fn(f64) -> f64) {
        for _ in 0..minutes {
            self.minute += 1;
            let (now, arriving) = (i64::from(self.minute) * MINUTE, self.noisy(load(self.minute.into())));
            let shares = [1.0, STAGES[0].2, STAGES[0].2 * STAGES[1].2];
            let limits: Vec<_> = (0..3)
                .map(|at| STAGES[at].1 * f64::from(self.graph.vertices[at].parallelism) / shares[at])
                .collect();
            let is_restarting = now <= self.graph.running_since;
            let rate = if is_restarting {
                0.0
            } else {
                limits.iter().copied().fold(arriving + self.lag / 60.0, f64::min)
            };
            (self.lag, self.read) = ((self.lag + (arriving - rate) * 60.0).max(0.0), self.read + rate * 60.0);
            self.utilization = rate / limits[1];
            // With a backlog, the source reads whenever it can send.
            let waiting = if self.lag > 0.0 { 1.0 - rate / limits[0] } else { 0.0 };
            self.graph.vertices[0].back_pressure = Some(waiting).filter(|_| self.has_back_pressure);

            let mut sample = Sample::default();
            for (at, (id, _, output)) in STAGES.into_iter().enumerate() {
                let (records, load) = (self.read * shares[at], self.noisy(rate / limits[at]).min(1.0));
                let figures = [
                    (rates::LOAD, load),
                    (rates::RECORDS_IN, records),
                    (rates::RECORDS_OUT, records * output),
                    (rates::LAG, self.lag),
                ];
                sample
                    .vertex_metrics
                    .insert(id.into(), figures.map(|(name, value)| (name.to_owned(), value)).into());
            }
            (self.spoil)(&mut sample, &mut self.random);
            let (state, time) = (&mut self.state, Timestamp::from_millisecond(now).unwrap());
            let untuned = self.is_tunable.then(|| on(Version(1, 20), self.conf.clone()));
            let verdict = state.advise(&self.conf, untuned.as_ref(), &self.graph, sample, time);
            self.notes.extend(verdict.notes.iter().map(|it| it.reason.to_string()));
            if !verdict.changes.is_empty() {
                state.apply(&self.conf, &self.graph, &verdict, time);
                for vertex in &mut self.graph.vertices {
                    vertex.parallelism = state.overrides.parallelism[&vertex.id].parse().unwrap();
                }
                (self.graph.running_since, self.read) = (now + MINUTE, 0.0);
                self.scalings.push((self.minute, self.graph.vertices[1].parallelism));
            }
            if self.minute % 137 == 0 {
                let mut stored = Strings::new();
                state.write(&mut stored);
                *state = State::read(&stored).unwrap();
            }
        }
    }

    /// How often the worker went up after going down, or down after going up.
    fn turns(&self, from: i32) -> usize {
        let steps: Vec<_> = self
            .scalings
            .windows(2)
            .filter(|it| it[1].0 >= from && it[0].1 != it[1].1)
            .map(|it| it[1].1 > it[0].1)
            .collect();
        steps.windows(2).filter(|it| it[0] != it[1]).count()
    }

    #[track_caller]
    fn assert_settled(&self, since: i32) {
        let is_still = self.scalings.last().is_none_or(|it| it.0 < since);
        assert!(
            is_still && self.lag < 1.0 && (0.3..1.0).contains(&self.utilization),
            "{:?}: lag {}, {} busy",
            self.scalings,
            self.lag,
            self.utilization
        );
    }
}

#[test]
fn under_a_steady_load_it_scales_up_once_and_each_vertex_down_at_most_once() {
    for seed in 0..20 {
        let (mut job, load) = (Job::new(seed, &[]), 150.0 + 2000.0 * Rng::with_seed(seed).f64());
        job.run(2 * 1440, |_| load);
        // Near its lower bound, noise may take hours to tip a vertex over it. The second day has no scaling.
        job.assert_settled(1440);
        let never_rises = job.scalings.windows(2).all(|it| it[1].1 <= it[0].1);
        assert!(never_rises && (1..=4).contains(&job.scalings.len()), "{:?}", job.scalings);
    }
}

#[test]
fn it_follows_each_step_of_the_load_and_then_keeps_still() {
    for seed in 0..3 {
        let mut job = Job::new(seed, &[]);
        for load in [500.0, 3000.0, 600.0] {
            let began = job.minute;
            job.run(360, |_| load);
            job.assert_settled(began + 260);
            assert!(job.turns(began + 60) <= 1, "{:?}", job.scalings);
        }
    }
}

#[test]
fn under_a_daily_load_it_turns_twice_a_day_and_keeps_up() {
    let mut job = Job::new(7, &[]);
    let load = |minute: f64| 1500.0 - 1200.0 * (TAU * minute / 1440.0).cos();
    job.run(240, load);
    for _ in 0..2 * 24 {
        job.run(60, load);
        assert!(job.lag < load(job.minute.into()) * 300.0, "five minutes behind: {:?}", job.scalings);
    }
    assert!((3..=4).contains(&job.turns(240)) && job.scalings.len() <= 2 * 12, "{:?}", job.scalings);
}

#[test]
fn missing_and_nan_metrics_change_nothing() {
    for seed in 0..3 {
        let mut job = Job::new(seed, &[]);
        job.run(14, |_| 1000.0);
        let before = job.state.clone();
        job.spoil = |sample, random| {
            let figures = sample.vertex_metrics.get_mut(STAGES[random.usize(..3)].0).unwrap();
            let name = figures.keys().nth(random.usize(..4)).unwrap().clone();
            match random.choice([None, Some(f64::NAN), Some(f64::INFINITY), Some(-1.0)]).unwrap() {
                None => figures.remove(&name),
                Some(value) => figures.insert(name, value),
            };
        };
        job.run(120, |_| 1000.0);
        assert_eq!((&job.state, job.scalings.len()), (&before, 0));
        job.spoil = |_, _| ();
        job.run(20, |_| 1000.0);
        assert_eq!(job.scalings.len(), 1);
    }
}

#[test]
fn each_veto_stops_a_scaling_and_says_why() {
    let cases = [
        ("scaling.enabled", "false", "ScalingReport"),
        ("excluded.periods", "0:00:00-6:00:00 && * * * ? * THU", "ScalingReport"),
        ("quota.cpu", "3", "ResourceQuotaReached"),
        ("memory.gc-pressure.threshold", "0.3", "MemoryPressure"),
    ];
    for (key, value, reason) in cases {
        let mut job = Job::new(0, &[(key, value)]);
        job.spoil = |sample, _| sample.global_metrics.extend([(rates::GC_PRESSURE.into(), 0.4)]);
        job.run(25, |_| 500.0);
        assert_eq!((job.scalings.len(), job.notes.last().map(String::as_str)), (0, Some(reason)), "{key}");
    }
    for (key, value, expected) in [
        ("vertex.exclude.ids", "worker", 1),
        ("vertex.max-parallelism", "4", 4),
        ("scale-up.max-factor", "1", 2),
    ] {
        let mut job = Job::new(0, &[(key, value)]);
        job.run(25, |_| 500.0);
        assert_eq!(job.graph.vertices[1].parallelism, expected, "{key}");
    }
}

#[test]
fn a_scale_up_that_did_not_help_is_not_repeated() {
    let mut job = Job::new(0, &[("scaling.effectiveness.detection.enabled", "true")]);
    job.run(21, |_| 500.0);
    // All the work falls to one task, which is always busy and as quick as before.
    job.spoil = |sample, _| {
        for (id, figures) in &mut sample.vertex_metrics {
            *figures.get_mut(rates::RECORDS_IN).unwrap() /= 15.0;
            figures.insert(rates::LOAD.into(), if id == "worker" { 1.0 } else { 0.01 });
        }
    };
    job.run(40, |_| 5000.0);
    assert!(
        job.notes.iter().any(|it| it == "IneffectiveScaling")
            && job.scalings.iter().all(|it| it.1 == job.scalings[0].1),
        "{:?}",
        job.scalings
    );
}

#[test]
fn parallelism_is_nudged_up_to_spread_the_shares() {
    let aligned = |mode, shares| [5, 7, 17, 70].map(|wanted| align(mode, wanted, shares, 100));
    assert_eq!(aligned(Alignment::Even, 120), [5, 8, 20, 70]);
    assert_eq!(aligned(Alignment::Balanced, 128), [6, 8, 19, 70]);
    assert_eq!(aligned(Alignment::Off, 128), [5, 7, 17, 70]);
}

#[test]
fn state_in_the_java_operators_yaml_is_read() {
    let data = [
        ("parallelismOverrides", "a:2,b:4"),
        ("configOverrides", "---\noverrides:\n  a.b: \"1\"\nremovals:\n- \"c\"\n"),
        (
            "collectedMetrics",
            "---\n\"2026-01-01T00:00:00.123456Z\":\n  vertexMetrics:\n    a:\n      LOAD: 0.5\n      LAG: .NaN\n  globalMetrics: {}\n",
        ),
        (
            "delayedScaleDown",
            "---\ndelayedVertices:\n  a:\n    firstTriggerTime: 1767225600.5\n    recommendedParallelisms:\n    - triggerTime: 1767225600.5\n      parallelism: 1\n      outsideUtilizationBound: true\n",
        ),
        ("scalingHistory", "not a history"),
    ];
    let mut data: Strings = data.map(|(key, value)| (key.into(), value.into())).into();
    let state = State::read(&data).unwrap();
    assert_eq!(
        state.samples.values().next().unwrap().vertex_metrics["a"],
        Figures::from([("LOAD".into(), 0.5)])
    );
    assert_eq!(state.delayed.delayed_vertices["a"].recommended_parallelisms[0].parallelism, 1);
    state.write(&mut data);
    assert_eq!(State::read(&data).unwrap(), state);
    data.insert("parallelismOverrides".into(), "a".into());
    assert!(State::read(&data).unwrap_err().starts_with("parallelismOverrides must be pairs"));
}

#[test]
fn new_task_managers_must_each_fit_a_node_that_exists_or_can_be_added() {
    let mut room = Capacity { nodes: vec![([4.0, 8.0], [2.5, 1.0]), ([8.0, 8.0], [1.0, 5.0])], addable: 0 };
    assert_eq!([2, 3].map(|count| room.fits(count, [1.0, 2.0])), [true, false]);
    let prose = "Health: Healthy (cloudProviderTarget=2 (minSize=1, maxSize=3))\nScaleUp: NoActivity (cloudProviderTarget=2)";
    room.addable = addable_nodes(prose);
    assert_eq!([6, 7].map(|count| room.fits(count, [1.0, 2.0])), [true, false]);
    assert_eq!(
        addable_nodes(
            "- health:\n    cloudProviderTarget: 1\n    maxSize: 5\n- health:\n    cloudProviderTarget: 9\n    maxSize: 2\n"
        ),
        4
    );
}
