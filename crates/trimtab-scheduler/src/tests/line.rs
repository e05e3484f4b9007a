//! Reservations, backfill, and what the groups in line are told.

use super::{
    gpus::{each, gang, gpu_pod, pods, world},
    world::{GPU, OPEN, Thing, World, queues},
};
use crate::names;

fn lasting(seconds: u64, pod: Thing) -> Thing {
    pod.spec("activeDeadlineSeconds", seconds)
}

#[test]
fn small_pods_that_keep_coming_starve_no_gang_on_the_nodes_or_in_its_queue() {
    let capped = queues(&format!("{{name: default, resources: {{max: {{{GPU}: 16}}}}}}"));
    for (file, nodes) in [(queues("{name: default}"), 2), (capped, 9)] {
        let mut world = world(&file, &[nodes]);
        world.add(pods("small", 16, 1));
        world.add(each(gang("g", 2, 8), |it| it.spec("priority", 1000)));
        for at in 0..16 {
            world.add([gpu_pod(&format!("later-{at}"), 1).nameless()]);
            world.remove(&format!("small-{at}"));
        }
        assert_eq!(world.running("g"), 2, "{file}");
    }
}

/// One node is busy for 1,000 s, and a gang has reserved it and the other.
fn reserved() -> World {
    let mut world = world(OPEN, &[2]);
    world.add([lasting(1000, gpu_pod("busy", 8))]);
    world.add(each(gang("g", 2, 8), |it| lasting(500, it)));
    world
}

#[test]
fn only_a_pod_that_ends_in_time_uses_reserved_room() {
    let mut world = reserved();
    let predicted = gpu_pod("predicted", 1).annotation(names::RUNTIME, "10m");
    let slow_to_stop = lasting(990, gpu_pod("graceful", 1)).spec("terminationGracePeriodSeconds", 30);
    world.add([
        gpu_pod("endless", 1),
        lasting(1001, gpu_pod("long", 1)),
        slow_to_stop,
        lasting(990, gpu_pod("short", 1)),
        predicted,
    ]);
    assert_eq!(world.did("bind"), ["busy", "short", "predicted"]);
    assert!(world.why("endless").contains("1 reserved for a pod that is ahead in line"));
}

#[test]
fn each_gang_is_told_its_place_and_when_it_should_start() {
    let mut world = reserved();
    world.add(gang("h", 2, 8));
    world.add(gang("i", 2, 8));
    world.pass(6);
    let told = |pod| world.why(pod).split_once("; ").unwrap().1.to_owned();
    let assumed = "if pods keep to their stated run times and none goes ahead of it";
    assert_eq!(
        told("g-1"),
        format!("it is number 1 in line, and should start by 1970-01-01T00:16:41Z {assumed}")
    );
    assert_eq!(
        told("h-0"),
        format!("it is number 2 in line, and should start by 1970-01-01T00:25:01Z {assumed}")
    );
    assert_eq!(told("i-0"), "it is number 3 in line");
}

#[test]
fn a_pod_that_overstays_on_reserved_room_is_evicted_once_that_lets_the_gang_start() {
    for restarts in [false, true] {
        let mut world = reserved();
        world.add([gpu_pod("liar", 1).annotation(names::RUNTIME, "100s")]);
        if restarts {
            world.restart();
        }
        world.pass(1000);
        assert_eq!(world.did("evict"), [""; 0]);
        world.remove("busy");
        world.pass(6);
        world.reap();
        assert_eq!((world.did("evict"), world.running("g")), (vec!["liar"], 2));
    }
}

#[test]
fn a_pod_that_passes_its_prediction_on_room_of_its_own_stays() {
    let mut world = world(OPEN, &[2]);
    world.add([gpu_pod("late", 8).annotation(names::RUNTIME, "100s")]);
    world.add(gang("g", 2, 8));
    world.pass(1000);
    assert_eq!(world.did("evict"), [""; 0]);
    assert!(world.why("g-0").ends_with("it is number 1 in line"));
}

#[test]
fn a_gang_that_can_never_start_reserves_nothing() {
    let apart =
        serde_json::json!([{ "topologyKey": "rack", "labelSelector": { "matchLabels": { "job": "g" } } }]);
    for members in [gang("g", 4, 8), each(gang("g", 3, 8), |it| it.requires("podAntiAffinity", &apart))] {
        let mut world = world(OPEN, &[2, 1]);
        world.add(members);
        world.pass(10);
        world.add(pods("other", 3, 8));
        assert_eq!(world.running("other"), 3);
    }
}

#[test]
fn a_higher_priority_takes_reserved_room_and_the_head_of_the_line() {
    let mut world = reserved();
    world.add(each(gang("h", 2, 8), |it| it.spec("priority", 1).spec("preemptionPolicy", "Never")));
    world.add([gpu_pod("urgent", 1).spec("priority", 2)]);
    world.remove("urgent");
    world.remove("busy");
    assert_eq!(world.did("bind"), ["busy", "urgent", "h-0", "h-1"]);
}
