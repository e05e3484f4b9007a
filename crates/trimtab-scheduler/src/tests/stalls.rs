//! No one object stalls the loop: whatever it is, each step stays within a count of work, and others' pods are placed.

use std::{fmt::Write as _, sync::Arc};

use fastrand::Rng;
use serde_json::json;

use super::{
    largest::{self, CONSTRAINTS, OF_PODS, TENANT},
    seeds,
    tenants::{namespace, quota, within},
    world::{NAMESPACE, OPEN, Thing, node, pod},
};
use crate::{
    action::{GangWrite, Outcome, Write},
    config::Config,
    dialects::Core,
    model::queues::PastUse,
    time::Time,
    work::{Meter, STEP},
};

const NODES: usize = 500;
const RUNNING: usize = 500;
/// A step may finish what it has begun once its share is used up, and that may be the trial of a gang.
const MOST_WORK: u64 = 5 * STEP;
/// How many of another tenant's writes a pod's binding may wait behind, while that tenant has one pod.
const MOST_WRITES_AHEAD: usize = 128;

/// A core whose every call is metered. Placeholders are refused, as under a full quota, and other writes land unseen.
struct Bench {
    core: Core,
    now: i64,
    case: String,
    bystanders: usize,
    heaviest: u64,
    most: u64,
}

impl Bench {
    fn new() -> Self {
        let core = Core::new(Arc::new(Config::from_queue_text(OPEN).unwrap()), PastUse::default(), Time(0));
        let mut bench =
            Self { core, now: 0, case: "the cluster".into(), bystanders: 0, heaviest: 0, most: MOST_WORK };
        let zoned = |at: usize| {
            let node = node(&format!("node-{at}"), 64);
            (0..20)
                .fold(node, |node, zone| node.label(&format!("zone{zone}"), &(at % (zone + 2)).to_string()))
        };
        let running =
            |at: usize| pod(&format!("running-{at}"), 100).spec("nodeName", format!("node-{}", at % NODES));
        let things = [NAMESPACE, TENANT, "other"].into_iter().flat_map(namespace).chain([quota(TENANT)]);
        for thing in
            things.chain((0..NODES).map(zoned)).chain((0..RUNNING).map(running)).chain(largest::claims())
        {
            bench.apply(&thing, true);
        }
        bench
    }

    fn step<T>(&mut self, what: &str, step: impl FnOnce(&mut Core) -> T) -> T {
        let meter = Meter::start();
        let result = step(&mut self.core);
        assert!(meter.spent() <= self.most, "{}: {what} took {} units of work", self.case, meter.spent());
        self.heaviest = self.heaviest.max(meter.spent());
        result
    }

    fn apply(&mut self, thing: &Thing, is_there: bool) {
        self.step(&format!("taking in {}", thing.name()), |core| {
            let (key, input) = thing.input(is_there);
            core.apply(key, input);
        });
    }

    /// One pass of the loop. Returns the pods that writes were for, and whether there is more to do.
    fn pass(&mut self) -> (Vec<String>, bool) {
        let has_more = self.step("deciding", |core| core.decide(256));
        self.core.take_notices();
        let mut written = Vec::new();
        while let Some(action) = self.core.take_action() {
            written.push(action.pod.key.name().to_owned());
            let outcome = if matches!(action.write, Write::Gang(GangWrite::CreatePlaceholder(_))) {
                Outcome::Refused("quota".into())
            } else {
                Outcome::Done
            };
            self.step("taking in an outcome", |core| core.done(action, &outcome));
        }
        let has_more = has_more || !written.is_empty();
        (written, has_more)
    }

    fn settle_after(&mut self, seconds: i64) {
        self.now += 1000 * seconds;
        self.core.advance(Time(self.now));
        assert!((0..10_000).any(|_| !self.pass().1), "{}: the scheduler does not come to rest", self.case);
    }

    /// Another tenant's pod, which must be placed within two passes.
    fn assert_others_are_served(&mut self) {
        self.bystanders += 1;
        let name = format!("bystander-{}", self.bystanders);
        // Its labels keep it clear of the large pods' anti-affinity.
        let bystander = within("other", pod(&name, 1).queue("root.other").label("k0", "set"));
        self.apply(&bystander, true);
        let written = [self.pass().0, self.pass().0].concat();
        let ahead = written.iter().position(|it| *it == name);
        assert!(
            ahead.is_some_and(|it| it <= MOST_WRITES_AHEAD),
            "{}: the bystander's turn is {ahead:?}",
            self.case
        );
        self.apply(&bystander, false);
    }

    /// The objects arrive, wait through reservations, preemption and changes to the cluster, and go.
    fn endure(&mut self, case: String, things: &[Thing]) {
        self.case = case;
        for thing in things {
            self.apply(thing, true);
        }
        self.assert_others_are_served();
        self.settle_after(0);
        self.settle_after(2);
        self.apply(&node("passing", 64), true);
        self.settle_after(31);
        self.assert_others_are_served();
        self.apply(&node("passing", 64), false);
        for thing in things.iter().rev() {
            self.apply(thing, false);
        }
        self.assert_others_are_served();
        self.settle_after(31);
        self.core.state().audit().unwrap();
    }

    fn assert_was_loaded(&self) {
        assert!(self.heaviest > STEP / 2, "the objects are too tame: {} units at most", self.heaviest);
    }
}

#[test]
fn no_pod_stalls_a_step() {
    let mut bench = Bench::new();
    for seed in seeds(1) {
        let mut random = Rng::with_seed(seed);
        for part in CONSTRAINTS.iter().chain(&OF_PODS) {
            for is_past_limit in [false, true] {
                let pods = largest::large_pod(part, is_past_limit, &mut random);
                let is_refused = |pod: &Thing| format!("{:?}", pod.input(true).1).contains("Oversized");
                assert!(is_past_limit || !is_refused(&pods[1]), "{} are past a limit", part.name);
                bench.endure(format!("seed {seed}, {}, past the limit: {is_past_limit}", part.name), &pods);
            }
        }
    }
    bench.assert_was_loaded();
}

#[test]
fn no_gang_stalls_a_step() {
    let mut bench = Bench::new();
    for seed in seeds(1) {
        let mut random = Rng::with_seed(seed);
        for part in &CONSTRAINTS {
            for (is_past_limit, members) in [(false, 100), (true, 10_000)] {
                let first = largest::large_gang(part, is_past_limit, members, &mut random);
                let case = format!("seed {seed}, a gang's {}, past the limit: {is_past_limit}", part.name);
                bench.endure(case, &[first]);
            }
        }
    }
    bench.assert_was_loaded();
}

#[test]
fn a_gang_of_the_most_members_is_placed_within_twice_the_usual_work() {
    let mut bench = Bench { most: 2 * MOST_WORK, ..Bench::new() };
    let group =
        |at: usize| json!({ "name": format!("g{at}"), "minMember": 100, "minResource": { "cpu": "1m" } });
    let groups = (0..100).map(group).collect::<serde_json::Value>().to_string();
    let first = pod("gang", 1).annotation(crate::names::TASK_GROUPS, &groups);
    bench.endure("a gang whose placeholders are refused".into(), std::slice::from_ref(&first));
    let before = bench.core.state().history.tally.allocated;
    bench.endure("a gang whose placeholders are held".into(), &[within(TENANT, first)]);
    assert!(bench.core.state().history.tally.allocated - before > 10_000, "the gang was not placed");
}

#[test]
fn no_object_of_another_kind_stalls_a_step() {
    let mut bench = Bench::new();
    for is_past_limit in [false, true] {
        for (name, things) in largest::others(is_past_limit) {
            bench.endure(format!("{name}, past the limit: {is_past_limit}"), &things);
            largest::claims().iter().rev().take(2).for_each(|thing| bench.apply(thing, true));
        }
    }
    bench.assert_was_loaded();
}

#[test]
fn no_queue_file_stalls_a_step() {
    let joined =
        |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let names = joined(20_000, &|at| format!("n{at}"));
    let mut text = String::from("partitions: [{name: default, placementrules: [");
    let missing = joined(998, &|at| format!("{{name: provided, filter: {{type: deny, groups: [n{at}]}}}}"));
    write!(text, "{missing}, {{name: provided, create: true}}], queues: [{{name: root, submitacl: '*', adminacl: '{names} {names}', ").unwrap();
    write!(text, "limits: [{{users: [{names}], groups: [{names}], maxapplications: 1}}], ").unwrap();
    write!(text, "queues: [{}]}}]}}]", joined(19_000, &|at| format!("{{name: q{at}}}"))).unwrap();

    let mut bench = Bench::new();
    for (case, text) in
        [("a large queue file", text.as_str()), ("a small queue file after a large one", OPEN)]
    {
        let config = Arc::new(Config::from_queue_text(text).unwrap());
        bench.case = case.into();
        bench.step("configuring", |core| core.configure(config));
        let identity = OF_PODS.iter().find(|it| it.name == "identity").unwrap();
        let pods = largest::large_pod(identity, false, &mut Rng::with_seed(0));
        bench.endure(case.into(), &pods.into_iter().map(|it| it.queue("root.new")).collect::<Vec<_>>());
    }
    bench.assert_was_loaded();
}
