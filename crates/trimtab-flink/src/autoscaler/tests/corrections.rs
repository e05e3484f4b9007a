//! Where busy time misleads: sources that under-report it, idle vertices, slow restarts and poor scalability.

use super::{super::advice, *};

/// A source of which one task reads 900 records a second, and reports a fifth of its busy time.
fn misreporting(seed: u64) -> Job {
    let mut job = Job::new(seed, &[]);
    job.spoil =
        |sample, _| *sample.vertex_metrics.get_mut("source").unwrap().get_mut(rates::LOAD).unwrap() /= 5.0;
    job
}

#[test]
fn a_source_that_under_reports_its_busy_time_catches_up_and_stays_up() {
    for seed in 0..10 {
        let load = 1200.0 + 2000.0 * Rng::with_seed(seed).f64();
        let mut job = misreporting(seed);
        job.run(240, |_| load);
        for _ in 0..20 {
            job.run(60, |_| load);
            assert!(job.lag < 1.0, "seed {seed}, minute {}: {:?}", job.minute, job.scalings);
        }

        let mut blind = misreporting(seed);
        blind.has_back_pressure = false;
        blind.run(240, |_| load);
        assert!(blind.lag > load * 600.0, "by its busy time alone it stays behind: {}", blind.lag);
    }
}

#[test]
fn an_idle_vertex_is_scaled_down_and_a_stuck_one_is_not() {
    let parallelism_with = |spoil: fn(&mut Sample, &mut Rng)| {
        let mut job = Job::new(0, &[("scale-down.interval", "0")]);
        job.graph.vertices.iter_mut().for_each(|it| it.parallelism = 10);
        job.spoil = spoil;
        job.run(120, |_| 0.0);
        job.graph.vertices.iter().map(|it| it.parallelism).collect::<Vec<_>>()
    };
    assert_eq!(parallelism_with(|it, _| stall(it, 0.0)), [1; 3]);
    assert_eq!(parallelism_with(|it, _| stall(it, 1000.0)), [10; 3]);
}

/// Nothing is read, and timers keep every vertex a little busy.
fn stall(sample: &mut Sample, lag: f64) {
    for figures in sample.vertex_metrics.values_mut() {
        figures.extend([(rates::LOAD.into(), 0.02), (rates::LAG.into(), lag)]);
    }
}

fn conf(keys: &[(&str, &str)]) -> Conf {
    Job::new(0, keys).conf
}

#[test]
fn the_longest_recorded_restart_replaces_the_configured_time_up_to_the_limit() {
    let mut job = Job::new(0, &[]);
    let tracked = [("restart.time-tracking.enabled", "true"), ("restart.time-tracking.limit", "45 s")];
    assert_eq!(job.state.restart_time(&conf(&tracked)).to_string(), "300");
    job.run(40, |_| 500.0);
    let times = [0, 1, 2].map(|count| job.state.restart_time(&conf(&tracked[..count])).to_string());
    assert_eq!(times, ["300", "60", "45"]);
}

#[test]
fn a_vertex_that_has_gained_less_than_linearly_is_given_more_tasks() {
    let history = [(1, 100.0), (2, 180.0), (4, 280.0)].map(|(tasks, rate)| Scaling {
        current_parallelism: tasks,
        metrics: [(rates::TRUE_RATE.into(), [("average".into(), rate)].into())].into(),
        ..Scaling::default()
    });
    let on = ("observed-scalability.enabled", "true");
    let share = |keys: &[_], count: usize| advice::scalability(&conf(keys), &history.each_ref()[..count]);
    // (100 + 360 + 1120) / 2100, rounded up.
    assert_eq!([share(&[on], 3), share(&[on], 2), share(&[], 3)], [Some(0.76), None, None]);
    assert_eq!(share(&[on, ("observed-scalability.coefficient-min", "0.9")], 3), Some(0.9));

    let vertex = Vertex { parallelism: 8, max_parallelism: 120, ..Vertex::default() };
    let mut rates = Rates::default();
    (rates.true_rate, rates.demand) = (400.0, 560.0);
    let advised = [conf(&[]), conf(&[on])].map(|conf| {
        let situation = Situation { conf: &conf, now: Timestamp::UNIX_EPOCH, is_behind: false, restart: 0.0 };
        situation.advise(&vertex, &rates, &history.each_ref()).parallelism
    });
    assert_eq!(advised, [16, 22]);
}

#[test]
fn the_released_alignment_key_counts_unless_the_newer_one_is_set() {
    let (released, newer) =
        ("scaling.key-group.partitions.adjust.mode", "scaling.parallelism-alignment.mode");
    let cases: [(&[_], _); 4] = [
        (&[], Alignment::Balanced),
        (&[(released, "EVENLY_SPREAD")], Alignment::Even),
        (&[(released, "MAXIMIZE_UTILISATION")], Alignment::Balanced),
        (&[(released, "EVENLY_SPREAD"), (newer, "OFF")], Alignment::Off),
    ];
    for (keys, expected) in cases {
        assert_eq!(advice::alignment(&conf(keys)), expected, "{keys:?}");
    }
}
