use std::collections::HashSet;

use super::*;
use crate::Key;

const MS: Duration = Duration::from_millis(1);

/// A queue with a clock that the test moves.
struct Bench {
    queue: QueueState<Key>,
    start: Instant,
    now: Instant,
}

fn key(name: &str) -> Key {
    name.split_once('/')
        .map_or_else(|| Key::cluster_scoped(name), |(namespace, name)| Key::new(namespace, name))
}

fn failed() -> Ending {
    Ending::Failed { wrote: vec![7], at_least: Duration::ZERO, terminal: false }
}

impl Bench {
    fn new(policy: Policy) -> Self {
        let now = Instant::now();
        Self { queue: QueueState::new(policy), start: now, now }
    }

    fn push(&mut self, name: &str, change: impl FnOnce(&mut Add)) {
        let mut add = Add::because(Cause::Added);
        change(&mut add);
        self.queue.add(key(name), add, self.now);
    }

    fn add(&mut self, name: &str) {
        self.push(name, |_| ());
    }

    fn pop(&mut self) -> Option<String> {
        self.queue.pop(self.now, |_| Verdict::Run).map(|started| started.key.to_string())
    }

    fn finish(&mut self, name: &str, ending: Ending) -> bool {
        self.queue.finish(key(name), ending, self.now)
    }

    /// Moves the clock until a key starts, and returns the time since the last call.
    fn next_start(&mut self) -> Option<Duration> {
        while self.pop().is_none() {
            self.now = self.queue.next_wake()?;
        }
        Some(self.now - std::mem::replace(&mut self.start, self.now))
    }
}

#[test]
fn many_adds_give_one_run_and_adds_while_running_exactly_one_more() {
    let mut bench = Bench::new(Policy::default());
    (0..5).for_each(|_| bench.add("a"));
    assert_eq!([bench.pop(), bench.pop()], [Some("a".into()), None]);
    (0..5).for_each(|_| bench.add("a"));
    assert_eq!(bench.pop(), None);
    bench.finish("a", Ending::Done);
    assert_eq!([bench.pop(), bench.pop()], [Some("a".into()), None]);
    bench.finish("a", Ending::Done);
    assert!(bench.queue.items.is_empty());
}

#[test]
fn the_earlier_of_two_due_times_wins_and_any_delay_is_clamped() {
    let mut bench = Bench::new(Policy::default());
    for delay in [MS * 50, MS * 10, Duration::MAX] {
        bench.push("a", |add| add.delay = Some(delay));
    }
    assert_eq!(bench.next_start(), Some(MS * 10));
    bench.finish("a", Ending::Again(Duration::MAX));
    assert_eq!(bench.next_start(), Some(Duration::from_hours(365 * 24)));
}

#[test]
fn backoff_doubles_from_5_ms_to_1000_s_without_overflow_and_success_resets_it() {
    let mut bench = Bench::new(Policy::default());
    bench.add("a");
    bench.next_start();
    for failures in 0..200 {
        bench.finish("a", failed());
        assert_eq!(bench.next_start(), Some((MS * (5 << failures.min(20))).min(MS * 1_000_000)));
    }
    bench.finish("a", Ending::Again(Duration::ZERO));
    bench.next_start();
    bench.finish("a", failed());
    assert_eq!(bench.next_start(), Some(MS * 5));
    bench.finish("a", Ending::Failed { wrote: vec![], at_least: MS * 3000, terminal: false });
    assert_eq!(bench.next_start(), Some(MS * 3000), "the server's Retry-After is kept to");
}

#[test]
fn a_failed_runs_own_event_waits_for_the_backoff_whether_it_comes_early_or_late() {
    for (version, early, wait) in [(7, true, 5), (7, false, 5), (8, true, 0), (8, false, 0)] {
        let mut bench = Bench::new(Policy::default());
        let event = |bench: &mut Bench| bench.push("a", |add| add.version = Some(version));
        bench.add("a");
        bench.next_start();
        early.then(|| event(&mut bench));
        bench.finish("a", failed());
        (!early).then(|| event(&mut bench));
        assert_eq!(bench.next_start(), Some(MS * wait), "{version} {early}");
    }
}

#[test]
fn a_failed_runs_own_event_that_comes_during_the_retry_does_not_defeat_the_backoff() {
    let mut bench = Bench::new(Policy::default());
    bench.add("a");
    bench.next_start();
    bench.finish("a", failed());
    bench.next_start();
    bench.push("a", |add| add.version = Some(7));
    bench.finish("a", Ending::Failed { wrote: vec![8], at_least: Duration::ZERO, terminal: false });
    assert_eq!(bench.next_start(), Some(MS * 10));
}

#[test]
fn runs_that_events_bring_forward_use_up_no_attempts() {
    let mut bench = Bench::new(Policy { max_attempts: 3, ..Policy::default() });
    for _ in 0..10 {
        bench.add("a");
        bench.next_start();
        assert!(!bench.finish("a", failed()));
    }
    let gave_up = [(); 2].map(|()| bench.next_start().map(|wait| (wait, bench.finish("a", failed()))));
    assert_eq!(gave_up, [Some((MS * 5, false)), Some((MS * 10, true))]);
    assert!(bench.next_start().is_none() && bench.queue.items.is_empty());
}

#[test]
fn a_fresh_change_goes_before_the_first_listing_which_still_advances() {
    let mut bench = Bench::new(Policy::default());
    (0..10_000).for_each(|n| bench.push(&format!("old-{n}"), |add| add.priority = Priority::Low));
    bench.add("old-9999");
    assert_eq!(bench.pop().unwrap(), "old-9999");
    let mut backlog = 0;
    for n in 0..800 {
        bench.add(&format!("fresh-{n}"));
        bench.push(&format!("urgent-{n}"), |add| add.priority = Priority::High);
        backlog += usize::from(bench.pop().unwrap().starts_with("old"));
    }
    assert_eq!(backlog, 100);
    assert!((700..=720).contains(&bench.queue.depths()[1]), "the middle level advances too");
}

#[test]
fn keys_run_as_they_came_and_a_held_namespace_blocks_no_other() {
    let mut bench = Bench::new(Policy::default());
    for name in ["noisy/1", "noisy/2", "noisy/3", "held/1", "gone/1", "calm/1", "calm/2"] {
        bench.add(name);
    }
    let judge = |key: &Key| match key.namespace() {
        Some("held") => Verdict::Hold,
        Some("gone") => Verdict::Drop,
        _ => Verdict::Run,
    };
    let order: Vec<_> =
        std::iter::from_fn(|| bench.queue.pop(bench.now, judge)).map(|it| it.key.to_string()).collect();
    assert_eq!(order, ["noisy/1", "noisy/2", "noisy/3", "calm/1", "calm/2"]);
    assert_eq!([bench.pop(), bench.pop()], [Some("held/1".into()), None]);
}

#[test]
fn a_flood_in_one_namespace_delays_another_by_eight_runs() {
    let mut bench = Bench::new(Policy::default());
    for (namespace, count) in [("flood", 1000), ("other", 20)] {
        (0..count).for_each(|at| bench.add(&format!("{namespace}/{at}")));
    }
    let order: Vec<_> = std::iter::from_fn(|| bench.pop()).map(|key| key.starts_with("other")).collect();
    let runs: Vec<_> = order.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    assert_eq!(runs, [8, 8, 8, 8, 8, 4, 976]);
}

#[test]
fn a_debounced_key_runs_after_a_pause_or_by_the_longest_wait() {
    let mut bench = Bench::new(Policy { debounce: (MS * 10, MS * 100), ..Policy::default() });
    bench.add("a");
    assert_eq!(bench.next_start(), Some(MS * 10));
    bench.finish("a", Ending::Done);
    while bench.pop().is_none() {
        bench.add("a");
        bench.now += MS * 5;
    }
    assert_eq!(bench.now - bench.start, MS * 100);
}

#[test]
fn a_rate_limit_puts_runs_off_after_the_burst_and_is_then_forgotten() {
    let mut bench =
        Bench::new(Policy { rate: Some(Rate { burst: 3, interval: MS * 100 }), ..Policy::default() });
    let waits = [(); 5].map(|()| {
        bench.add("a");
        let wait = bench.next_start().unwrap().as_millis();
        bench.finish("a", Ending::Done);
        wait
    });
    assert_eq!(waits, [0, 0, 0, 100, 100]);
    assert!(bench.next_start().is_none() && bench.queue.items.is_empty());
}

#[test]
fn in_any_order_of_operations_no_add_is_lost_and_no_key_runs_twice_at_once() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rate = random.bool().then_some(Rate { burst: 2, interval: MS * 7 });
        let debounce = if random.bool() { (MS * 2, MS * 9) } else { Policy::default().debounce };
        let mut bench =
            Bench::new(Policy { rate, debounce, max_attempts: random.u32(1..4), ..Policy::default() });
        let (mut owed, mut running) = (HashSet::new(), HashSet::<String>::new());
        for _ in 0..200 {
            let name = format!("{}/{}", random.u8(0..2), random.u8(0..3));
            match random.u8(0..6) {
                0 | 1 => {
                    let (delay, version) =
                        (random.bool().then(|| MS * random.u32(0..9)), random.choice([7, 8]));
                    let priority = random.choice([Priority::Low, Priority::Normal, Priority::High]).unwrap();
                    bench.push(&name, |add| {
                        (add.delay, add.version, add.priority) = (delay, version, priority);
                    });
                    owed.insert(name);
                }
                2 if running.remove(&name) => {
                    bench.finish(&name, random.choice([Ending::Done, Ending::Again(MS), failed()]).unwrap());
                }
                3 => bench.now += MS * random.u32(0..6),
                _ => {
                    if let Some(name) = bench.pop() {
                        owed.remove(&name);
                        assert!(running.insert(name), "seed {seed}");
                    }
                }
            }
        }
        for name in running {
            bench.finish(&name, Ending::Done);
        }
        loop {
            if let Some(name) = bench.pop() {
                owed.remove(&name);
                bench.finish(&name, Ending::Done);
            } else if let Some(wake) = bench.queue.next_wake() {
                bench.now = wake;
            } else {
                break;
            }
        }
        assert!(
            owed.is_empty() && bench.queue.items.is_empty() && bench.queue.depths() == [0; 3],
            "seed {seed}"
        );
    }
}
