//! The publisher's decisions, with no server.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Publisher,
    plan::{Lender, Node, Planner, Published, Sample},
    views::{Usage, lender},
};
use crate::api::OpportunisticResourceSpec;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;

/// A planner with the default options, and the windows that it has written.
struct World {
    planner: Planner,
    now: i64,
    nodes: Vec<Node>,
    windows: BTreeMap<String, (Node, OpportunisticResourceSpec)>,
}

impl World {
    fn new(nodes: usize) -> Self {
        let nodes = (0..nodes).map(|n| Node { name: format!("n{n}"), uid: format!("uid-{n}") }).collect();
        let planner = Planner::new(Publisher::new());
        Self { planner, now: 1_700_000_000_000, nodes, windows: BTreeMap::new() }
    }

    /// Runs one pass, and counts its writes.
    fn pass(&mut self, lenders: &[Lender]) -> usize {
        let published = |(name, offer): (&String, &(Node, _))| Published {
            name: name.clone(),
            offer: Some(offer.clone()),
        };
        let published: Vec<_> = self.windows.iter().map(published).collect();
        let writes = self.planner.plan(self.now, lenders.to_vec(), &self.nodes, &published);
        for name in &writes.delete {
            assert!(self.windows.remove(name).is_some());
        }
        for (offers, exists) in [(&writes.change, true), (&writes.create, false)] {
            for offer in offers {
                assert_eq!(self.windows.insert(offer.0.window_name(), offer.clone()).is_some(), exists);
            }
        }
        writes.delete.len() + writes.change.len() + writes.create.len()
    }

    /// Runs passes 30 s apart, for one pod that requests 10 CPUs, and counts their writes.
    fn passes(&mut self, passes: usize, used: impl Fn(usize) -> i64) -> usize {
        let pass = |n| {
            self.now += 30 * SECOND;
            let sample = Some(Sample { at: self.now, used: used(n) });
            let node = self.nodes[0].name.clone();
            self.pass(&[Lender { uid: "pod".into(), node, request: 10_000, sample }])
        };
        (0..passes).map(pass).sum()
    }

    fn offered(&self, node: usize) -> i64 {
        self.windows.get(&self.nodes[node].window_name()).map_or(0, |(_, spec)| spec.capacity.cpu)
    }
}

#[test]
fn a_pod_lends_after_ten_idle_minutes_and_one_busy_sample_starts_them_again() {
    let mut world = World::new(1);
    for _ in 0..2 {
        assert_eq!(world.passes(20, |_| 500), 0);
        world.passes(1, |_| 500);
        assert_eq!(world.offered(0), 8);
        world.passes(1, |_| 501);
        assert!(world.windows.is_empty());
    }
}

#[test]
fn at_rest_a_node_costs_one_write_in_half_a_window_however_noisy_the_usage() {
    let mut world = World::new(1);
    world.passes(21, |_| 0);
    assert_eq!(world.passes(110, |n| [0, 499, 3][n % 3]), 10);
}

#[test]
fn a_node_whose_name_does_not_fit_in_a_label_gets_no_window() {
    for (length, cpus) in [(63, 8), (64, 0)] {
        let mut world = World::new(1);
        world.nodes[0].name = "n".repeat(length);
        world.passes(21, |_| 0);
        assert_eq!(world.offered(0), cpus);
    }
}

#[test]
fn a_window_of_ours_that_cannot_be_read_is_deleted() {
    let damaged = [Published { name: "damaged".into(), offer: None }];
    assert_eq!(Planner::new(Publisher::new()).plan(0, Vec::new(), &[], &damaged).delete, ["damaged"]);
}

#[test]
fn windows_follow_what_pods_did_through_bursts_gaps_restarts_and_new_nodes() {
    let mut offers = 0;
    for seed in 0..100 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new(3));
        let pod = |n| {
            let (node, request) = (format!("n{}", random.usize(..4)), random.i64(1..6000));
            Lender { uid: format!("pod-{n}"), node, request, sample: None }
        };
        let mut pods: Vec<_> = (0..12).map(pod).collect();
        // The time of each pass that the planner can vouch for, and which pods were idle in it.
        let mut history: Vec<(i64, Vec<bool>)> = Vec::new();
        for step in 0..200 {
            world.now += random.i64(25 * SECOND..35 * SECOND);
            match random.usize(..150) {
                0 => (world.now, history) = (world.now + random.i64(2 * MINUTE..30 * MINUTE), Vec::new()),
                1 => (world.planner, history) = (Planner::new(Publisher::new()), Vec::new()),
                2..5 => world.nodes[random.usize(..3)].uid = format!("uid-at-{step}"),
                5..10 => drop(world.windows.pop_first()),
                _ => {}
            }
            let now = world.now;
            let measure = |pod: &mut Lender| {
                let low =
                    Sample { at: now - random.i64(0..=2 * MINUTE), used: random.i64(0..=pod.request / 20) };
                pod.sample = match random.usize(..150) {
                    0 => None,
                    1 => Some(Sample { at: now - 2 * MINUTE - 1, ..low }),
                    2 => Some(Sample { at: now + 2 * MINUTE + 1, ..low }),
                    3 => Some(Sample { used: pod.request / 20 + 1, ..low }),
                    _ => Some(low),
                };
                pod.sample == Some(low)
            };
            history.push((now, pods.iter_mut().map(measure).collect()));
            world.pass(&pods);

            let lends = |pod: usize| {
                history.iter().rev().take_while(|(_, idle)| idle[pod]).any(|(at, _)| now - at >= 10 * MINUTE)
            };
            for (n, node) in world.nodes.iter().enumerate() {
                let lenders = pods.iter().enumerate().filter(|(at, pod)| pod.node == node.name && lends(*at));
                let idle: i64 = lenders.map(|(_, pod)| pod.request).sum();
                assert_eq!(world.offered(n), idle * 4 / 5 / 1000, "seed {seed}, step {step}, {}", node.name);
            }
            for (node, OpportunisticResourceSpec { capacity, window }) in world.windows.values() {
                assert!(world.nodes.contains(node) && capacity.cpu > 0, "seed {seed}, step {step}");
                let left = window.end - now;
                assert!(window.start <= now && (5 * MINUTE..=10 * MINUTE).contains(&left), "seed {seed}");
                offers += 1;
            }
            assert_eq!(world.pass(&pods), 0, "seed {seed}, step {step}: the same pass again wrote");
        }
    }
    assert!(offers > 10_000, "only {offers} windows were checked");
}

/// The request and the usage that are read from a service and its metrics, once `edit` has changed them.
fn read(edit: impl FnOnce(&mut Value, &mut Value)) -> Option<(i64, Option<i64>)> {
    let container = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
    let mut sidecar = container("proxy", "500m");
    sidecar["restartPolicy"] = "Always".into();
    let mut pod = json!({
        "spec": {
            "restartPolicy": "Always",
            "initContainers": [container("migrate", "16"), sidecar],
            "containers": [container("main", "4")],
        },
        "status": {"phase": "Running", "startTime": Timestamp::constant(100, 0)},
    });
    let used = |name, cpu| json!({"name": name, "usage": {"cpu": cpu, "memory": "1Mi"}});
    let containers = [used("main", "12000001n"), used("proxy", "2m")];
    let mut usage = json!({"timestamp": Timestamp::constant(200, 0), "containers": containers});
    edit(&mut pod, &mut usage);
    let usage: Usage = serde_json::from_value(usage).unwrap();
    let lender = lender(&serde_json::from_value(pod).unwrap(), Some(&usage))?;
    Some((lender.request, lender.sample.map(|sample| sample.used)))
}

#[test]
fn a_pod_lends_what_its_running_containers_hold() {
    assert_eq!(read(|_, _| {}), Some((4500, Some(15))));
    let resizing = |cpu| json!([{"name": "main", "allocatedResources": {"cpu": cpu}}]);
    assert_eq!(read(|pod, _| pod["status"]["containerStatuses"] = resizing("1")).unwrap().0, 1500);
    assert_eq!(read(|pod, _| pod["status"]["containerStatuses"] = resizing("8")).unwrap().0, 4500);
    assert_eq!(
        read(|pod, _| pod["spec"]["resources"] = json!({"requests": {"cpu": "20"}})).unwrap().0,
        20_000
    );
}

#[test]
fn borrowers_and_pods_that_will_end_lend_nothing() {
    for (part, field, value) in [
        ("status", "conditions", json!([{"type": "trimtab.dev/Borrowing", "status": "True"}])),
        ("metadata", "annotations", json!({"predictions.scheduler.titus.netflix.com/runtime": "60s"})),
        ("metadata", "deletionTimestamp", json!(Timestamp::constant(300, 0))),
        ("spec", "activeDeadlineSeconds", json!(60)),
        ("spec", "restartPolicy", json!("OnFailure")),
        ("status", "phase", json!("Pending")),
    ] {
        assert_eq!(read(|pod, _| pod[part][field] = value.clone()), None, "{field}: {value}");
    }
}

#[test]
fn metrics_that_are_partial_negative_or_of_an_earlier_pod_count_as_missing() {
    let missing = Some((4500, None));
    assert_eq!(read(|_, usage| usage["containers"][1]["name"] = "other".into()), missing);
    assert_eq!(read(|_, usage| usage["containers"][1]["usage"] = json!({})), missing);
    assert_eq!(read(|_, usage| usage["containers"][1]["usage"]["cpu"] = "-1".into()), missing);
    assert_eq!(read(|_, usage| usage["timestamp"] = json!(Timestamp::constant(99, 0))), missing);
}

#[test]
fn options_that_cannot_work_are_refused() {
    let usual = Publisher::new();
    assert_eq!(usual.problem(), None);
    for (options, cause) in [
        (usual.margin_percent(100), "below 100%"),
        (usual.idle_percent(21), "must cover"),
        (usual.window(Duration::MAX), "24 hours"),
        (usual.period(Duration::ZERO), "at least 10 ms"),
        (usual.window(Duration::from_mins(1)), "half of a window"),
        (usual.metrics_age(Duration::from_secs(30)), "metrics are old"),
    ] {
        assert!(options.problem().is_some_and(|problem| problem.contains(cause)), "{options:?}");
    }
}
