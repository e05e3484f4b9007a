//! Resizes: the limits that they are held to, and the room that is theirs until the watch shows them.

use super::world::{Thing, World, node, pod, queues};
use crate::facts::Resize;

fn at_version(version: u32, pod: Thing) -> Thing {
    pod.with(&["metadata", "resourceVersion"], version.to_string())
}

/// `a` and `b` run with one CPU each, in a queue of four where each user may have three.
fn world() -> World {
    let limited =
        "{name: default, resources: {max: {vcore: 4}}, limits: [{users: ['*'], maxresources: {vcore: 3}}]}";
    let mut world = World::new(&queues(limited), [node("only", 64)]);
    world.add(["a", "b"].map(|name| at_version(1, pod(name, 1000).user(name, &[]))));
    world
}

fn resize_of(old: &Thing, cpu: &str) -> Option<Resize> {
    let [old, new] =
        [old.clone(), old.clone().request("cpu", cpu)].map(|it| serde_json::from_value(it.0).unwrap());
    Resize::between(&old, &new, false)
}

fn ask(world: &mut World, name: &str, cpu: &str) -> Result<(), String> {
    let verdict = world.core.judge_resize(resize_of(&world.pods[name], cpu).unwrap());
    world.settle();
    verdict.map_err(|limit| limit.to_string())
}

#[test]
fn an_allowed_resize_counts_before_the_watch_shows_it_and_once_afterwards() {
    let mut world = world();
    assert_eq!(ask(&mut world, "a", "3"), Ok(()));
    assert!(
        ask(&mut world, "b", "2").unwrap_err().starts_with("queue root.default has no room for 1 more vcore")
    );
    // The watch is still catching up with what came before.
    world.add([world.pods["a"].clone(), pod("next", 1000)]);
    assert_eq!(world.node_of("next"), "");
    world.add([at_version(2, world.pods["a"].clone().request("cpu", "3"))]);
    world.pass(60);
    assert_eq!(world.node_of("next"), "");
    world.add([at_version(3, world.pods["a"].clone().request("cpu", "2"))]);
    assert_eq!(world.node_of("next"), "only");
}

#[test]
fn a_resize_that_never_lands_gives_its_room_back() {
    let mut world = world();
    ask(&mut world, "a", "2").unwrap();
    ask(&mut world, "a", "3").unwrap();
    world.add([pod("next", 2000)]);
    world.pass(39);
    assert_eq!(world.node_of("next"), "");
    world.pass(2);
    assert_eq!(world.node_of("next"), "only");
    assert_eq!(world.core.sizes().into_iter().find(|(table, _)| *table == "resizes"), Some(("resizes", 0)));
}

#[test]
fn a_user_s_limit_holds_a_resize_too() {
    let mut world = world();
    world.remove("b");
    assert!(ask(&mut world, "a", "4").unwrap_err().starts_with("user a in queue root.default has no room"));
}

#[test]
fn a_waiting_pod_may_grow_and_is_not_placed_at_its_old_size() {
    let mut world = world();
    world.add([at_version(1, pod("waits", 2500))]);
    assert_eq!(ask(&mut world, "waits", "9"), Ok(()));
    world.remove("a");
    assert_eq!(world.node_of("waits"), "");
}

#[test]
fn an_infeasible_resize_is_no_way_to_a_large_one() {
    let status = serde_json::json!({
        "conditions": [{ "type": "PodResizePending", "reason": "Infeasible", "observedGeneration": 2 }],
        "containerStatuses": [{ "name": "main", "resources": { "requests": { "cpu": "1", "memory": "1Gi" } } }],
    });
    let stuck = pod("a", 100_000).with(&["status"], status).with(&["metadata", "generation"], 2);
    assert_eq!(["50", "1"].map(|cpu| resize_of(&stuck, cpu).map(|it| it.cpu)), [Some(50_000), None]);

    // The next resize is stored, and counts, before the node has replaced its verdict.
    let mut world = world();
    let grown = stuck.request("cpu", "3").with(&["metadata", "generation"], 3);
    world.add([at_version(3, grown.with(&["spec", "nodeName"], "only")), pod("next", 1000)]);
    assert_eq!(world.node_of("next"), "");
}
