//! Borrowing idle CPUs: who may, how many, and that a loan that is not bound is undone.

use fastrand::Rng;
use serde_json::json;

use super::{
    seeds,
    world::{OPEN, Thing, World, node, pod, queues},
};
use crate::names;

fn window(name: &str, cpus: i64, start: i64, end: i64) -> Thing {
    super::world::window(name, "full", cpus, start, end).label("node_uid", "full")
}

fn short(name: &str, millis: i64) -> Thing {
    pod(name, millis).annotation(names::RUNTIME, "60s")
}

/// A node of 16 CPUs, of which all but `free` thousandths are requested.
fn world(queues: &str, free: i64) -> World {
    let service = pod("service", 16_000 - free).foreign_on("full");
    let mut world = World::new(queues, [node("full", 16), service]);
    world.watcher = World::assert_room;
    world
}

/// The pod's CPU request, if it was bound.
fn outcome(free: i64, things: impl IntoIterator<Item = Thing>) -> Option<i64> {
    let mut world = world(OPEN, free);
    world.add(things);
    Some(&world.pods["p"]).filter(|it| !it.is_waiting()).map(|it| it.amount("cpu"))
}

#[test]
fn a_pod_borrows_all_that_it_can_before_it_takes_regular_room() {
    let borrowing = [(8, 9000, Some(500)), (6, 9000, Some(4500)), (2, 9000, Some(6500))];
    for (lendable, free, request) in borrowing.into_iter().chain([(0, 9000, Some(7500)), (6, 4000, None)]) {
        let things = [window("w", lendable, 0, 600), short("p", 7500)];
        assert_eq!(outcome(free, things), request, "{lendable} to lend");
    }
}

#[test]
fn only_a_pod_that_will_end_in_time_and_can_be_resized_borrows() {
    let borrows = |pod| outcome(0, [window("w", 4, 0, 200), pod]) == Some(0);
    assert!(borrows(short("p", 2000)) && borrows(pod("p", 2000).spec("activeDeadlineSeconds", 100)));
    assert!(borrows(short("p", 2000).annotation(names::RUNTIME, "1h").spec("activeDeadlineSeconds", 100)));
    let starter = json!([{ "name": "init", "resources": { "requests": { "cpu": "1500m" } } }]);
    let others = [
        pod("p", 2000),
        short("p", 2000).annotation(names::RUNTIME, "201s"),
        short("p", 2000).annotation(names::RUNTIME, "soon"),
        short("p", 2000).with(&["status", "qosClass"], "Guaranteed"),
        short("p", 2000).spec("resources", json!({ "requests": { "cpu": "2" } })),
        short("p", 2000).spec("initContainers", starter),
        short("p", 2000).annotation(names::TASK_GROUP, "workers"),
        pod("p", 2000).annotation(names::BORROWED_CPUS, "2").annotation(names::BORROWED_FROM, "1"),
    ];
    for pod in others {
        assert_eq!(outcome(0, [window("w", 4, 0, 200), pod.clone()]), None, "{}", pod.0);
    }
}

#[test]
fn of_the_open_windows_of_this_very_node_the_last_to_end_counts() {
    let ignored = [
        window("x", 8, 100, 900),
        window("x", 8, 0, 900).label("node_uid", "earlier"),
        window("x", 8, 0, 100),
        window("x", -1, 0, 900),
    ];
    for other in ignored {
        let things = [window("w", 1, 0, 600), other.clone(), short("p", 2000)];
        assert_eq!(outcome(1000, things), Some(1000), "{}", other.0);
    }
}

#[test]
fn borrowers_count_against_later_windows_and_only_the_rest_against_their_queue() {
    let mut world = world(&queues("{name: default, resources: {max: {vcore: 1}}}"), 1000);
    let windows = [window("early", 3, 0, 100), window("late", 4, 50, 900)];
    world.add(windows.into_iter().chain([short("a", 2500), short("b", 2000), short("c", 2000)]));
    assert_eq!(world.did("bind"), ["a"]);
    world.pass(51);
    world.restart();
    world.settle();
    assert_eq!(world.did("bind"), ["a", "b"]);
    world.core.pause_lending(true);
    world.remove("b");
    assert!(world.pods["c"].is_waiting());
    world.core.pause_lending(false);
    world.remove("late");
    assert_eq!((world.did("bind").len(), world.did("evict").len()), (2, 0));
}

#[test]
fn a_distant_window_opens_on_time_and_leaves_no_timer_once_deleted() {
    let mut world = world(OPEN, 0);
    world.add([window("w", 4, 20_000, 31_536_000), short("p", 2000)]);
    world.pass(19_999);
    assert!(world.pods["p"].is_waiting());
    world.pass(2);
    assert_eq!(world.node_of("p"), "full");
    world.remove("w");
    world.pass(3 * 3600);
    assert_eq!(world.core.next_deadline(), None);
}

#[test]
fn whatever_fails_no_window_is_overdrawn_and_no_waiting_pod_stays_lowered() {
    let mut restored = 0;
    for seed in seeds(60) {
        let (mut random, mut world) = (Rng::with_seed(seed), world(OPEN, 2000));
        world.add([window("w", 6, 0, 100_000)]);
        let asked: Vec<_> = (0..12).map(|_| 500 * random.i64(1..9)).collect();
        for (at, millis) in asked.iter().enumerate() {
            (world.chaos, world.kill_after) =
                (Some(random.fork()), random.bool().then(|| random.usize(1..3)));
            world.add([short(&format!("p{at}"), *millis)]);
            let done = world.did("bind").into_iter().find(|it| world.pods.contains_key(*it));
            if let Some(done) = done.filter(|_| random.bool()) {
                world.remove(&String::from(done));
            }
            world.chaos = None;
            world.pass(70);
            let cut = |(at, millis): (usize, &i64)| {
                world.pods.get(&format!("p{at}")).map(|pod| (pod.is_waiting(), millis - pod.amount("cpu")))
            };
            let cuts: Vec<_> = asked.iter().enumerate().filter_map(cut).collect();
            assert!(cuts.iter().all(|(waits, cut)| !waits || *cut == 0), "seed {seed}: {cuts:?}");
            assert!(cuts.iter().map(|it| it.1).sum::<i64>() <= 6000, "seed {seed}: {cuts:?}");
        }
        restored += world.did("restore").len();
    }
    assert!(restored > 10, "the histories are too tame: {restored} restored");
}
