//! The metrics of waits, preemption and idle tenants, against figures that are worked out from the pods.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    gangs::{gang, nodes},
    seeds,
    tenants::{namespace, quota, within},
    world::{OPEN, Thing, World, pod, queues},
};
use crate::{
    dialects::yunikorn::rest,
    http::metrics::waits::{Row, Waits},
    model::history::service::WAIT_BOUNDS,
    names::{QUEUE_GUARANTEED, QUEUE_MAX},
};

const QUEUES: [&str; 3] = ["root.a", "root.b", "root.c"];
/// Making a placeholder moves the world's clock by a millisecond, and not the core's.
const SKEW: Duration = Duration::from_millis(10);

fn millis(pod: &Thing, pointer: &str) -> i64 {
    pod.text(pointer).parse::<Timestamp>().unwrap().as_millisecond()
}

fn bound_at(pod: &Thing) -> i64 {
    let conditions = pod.0["status"]["conditions"].as_array().unwrap();
    let at = conditions.iter().position(|it| it["type"] == "PodScheduled").unwrap();
    millis(pod, &format!("/status/conditions/{at}/lastTransitionTime"))
}

fn age(pod: &Thing, at: i64) -> Duration {
    Duration::from_millis((at - millis(pod, "/metadata/creationTimestamp")).try_into().unwrap())
}

/// `seen` has the last version of every pod that there has been, with its queue.
fn assert_row(world: &World, row: &Row, seen: &BTreeMap<String, (&str, Thing)>, queue: Option<&str>) {
    let pods = || seen.values().filter(|it| queue.is_none_or(|queue| it.0 == queue)).map(|it| &it.1);
    let waiting = pods().filter(|it| world.pods.get(it.name()).is_some_and(Thing::is_waiting));
    let ages: Vec<_> = waiting.map(|it| age(it, world.now)).collect();
    assert_eq!(row.waiting as usize, ages.len());
    assert!(row.longest_wait.abs_diff(ages.iter().max().copied().unwrap_or_default()) <= SKEW);
    let bound = pods().filter(|it| !it.node().is_empty());
    let waits: Vec<_> = bound.map(|it| age(it, bound_at(it))).collect();
    assert_eq!(row.served.waits.iter().sum::<u64>(), waits.len() as u64);
    let (waited, skew) = (row.served.waited, SKEW * u32::try_from(waits.len()).unwrap());
    assert!(waited.abs_diff(waits.iter().sum()) <= skew, "{waited:?} is not the sum of {waits:?}");
    for (at, bound) in WAIT_BOUNDS.into_iter().enumerate() {
        let bound = Duration::from_secs(bound.into());
        let least = waits.iter().filter(|it| **it + SKEW <= bound).count() as u64;
        let most = waits.iter().filter(|it| **it <= bound + SKEW).count() as u64;
        assert!((least..=most).contains(&row.served.waits[..=at].iter().sum()), "up to {bound:?}");
    }
    let evicted = world.did("evict");
    assert_eq!(row.served.preempted, pods().filter(|it| evicted.contains(&it.name())).count() as u64);
}

#[test]
fn in_seeded_histories_waits_and_preemptions_are_those_of_the_pods() {
    let (mut preempted, mut waited) = (0, Duration::ZERO);
    for seed in seeds(20) {
        let file = "{name: a}, {name: b, resources: {guaranteed: {vcore: 3}}}, {name: c, resources: {guaranteed: {vcore: 2}}}";
        let (mut world, mut rng, mut seen) =
            (World::new(&queues(file), nodes(2, 4)), Rng::with_seed(seed), BTreeMap::new());
        for step in 0..60 {
            let (name, queue) = (format!("p{step}"), QUEUES[rng.usize(..QUEUES.len())]);
            let new = match rng.u8(..8) {
                0..=2 => vec![pod(&name, 500 * rng.i64(1..=4)).app(&name)],
                // Its second member never comes, so it has a placeholder.
                3 => gang(&name, 2, 500, "").into_iter().take(1).collect(),
                4 => {
                    if let Some(name) = rng.choice(world.pods.keys()).cloned() {
                        world.remove(&name);
                    }
                    Vec::new()
                }
                _ => {
                    world.reap();
                    Vec::new()
                }
            };
            seen.extend(new.iter().map(|it| (it.name().to_owned(), (queue, it.clone()))));
            world.add(new.into_iter().map(|it| it.queue(queue)));
            world.pass(rng.i64(1..40));
            for (name, (_, pod)) in &mut seen {
                world.pods.get(name).inspect(|now| pod.clone_from(now));
            }
            let waits = Waits::of(world.state());
            assert_row(&world, &waits.total, &seen, None);
            for queue in QUEUES {
                assert_row(&world, &waits.by_queue[queue], &seen, Some(queue));
            }
        }
        let total = Waits::of(world.state()).total.served;
        (preempted, waited) = (preempted + total.preempted, waited + total.waited);
    }
    assert!(preempted > 10 && waited > Duration::from_hours(1), "too tame: {preempted}, {waited:?}");
}

#[test]
fn the_counts_of_a_queue_that_a_rule_made_outlast_it_by_an_hour() {
    let mut world = World::new(OPEN, nodes(1, 1));
    world.add([pod("brief", 100).queue("root.made")]);
    world.remove("brief");
    let count = |world: &World| Some(Waits::of(world.state()).by_queue.get("root.made")?.served.waits[0]);
    world.pass(1800);
    assert_eq!((world.state().queues.all.len(), count(&world)), (1, Some(1)));
    world.pass(3600);
    assert_eq!(count(&world), None);
}

#[test]
fn a_tenant_has_the_same_guarantee_and_maximum_whether_it_is_idle_or_not() {
    let template = "childtemplate: {resources: {max: {vcore: 2, memory: 9}}}";
    let named = "queues: [{name: team, resources: {guaranteed: {vcore: 1}, max: {vcore: 9}}}]";
    for below in [template, named] {
        let mut world = World::new(&queues(&format!("{{name: acme, parent: true, {below}}}")), nodes(1, 4));
        let terms = quota("team").annotation(QUEUE_GUARANTEED, "cpu=1500m").annotation(QUEUE_MAX, "cpu=3");
        world.add(namespace("acme").into_iter().chain(namespace("acme/team")).chain([terms]));
        let series = |world: &World| {
            let mut all = rest::figures(&world.core).0.remove("yunikorn_queue_resource").unwrap().series;
            all.retain(|labels, _| {
                &*labels[0].1 == "root.acme.team" && matches!(&*labels[2].1, "max" | "guaranteed")
            });
            all
        };
        let idle = series(&world);
        assert!(idle.values().any(|it| *it == 1500), "{idle:?}");
        world.add([within("team", pod("first", 100))]);
        assert_eq!((world.queue_of("first"), series(&world)), ("root.acme.team", idle));
    }
}
