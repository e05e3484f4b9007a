//! Who goes first: among queues, among applications, and within one.

use super::world::{Thing, World, node, pod, queues};

/// The order in which pods that all wait together are placed.
fn order(children: &str, pods: impl IntoIterator<Item = Thing>) -> String {
    let mut world = World::new(&queues(children), []);
    world.add(pods);
    world.add([node("big", 100)]);
    world.did("bind").join(" ")
}

fn many(stem: &str, count: usize, change: impl Fn(Thing) -> Thing) -> Vec<Thing> {
    (1..=count).map(|at| change(pod(&format!("{stem}{at}"), 1000).app(stem))).collect()
}

#[test]
fn queues_take_turns_in_proportion_to_their_guarantees() {
    let children =
        "{name: a, resources: {guaranteed: {vcore: 2}}}, {name: b, resources: {guaranteed: {vcore: 4}}}";
    let pods = [many("a", 3, |it| it.queue("root.a")), many("b", 6, |it| it.queue("root.b"))];
    assert_eq!(order(children, pods.concat()), "b1 a1 b2 b3 a2 b4 b5 a3 b6");
}

#[test]
fn applications_go_oldest_first_or_by_least_share() {
    let pods = || [many("z", 3, |it| it), many("a", 2, |it| it)].concat();
    assert_eq!(order("{name: default}", pods()), "z1 z2 z3 a1 a2");
    assert_eq!(
        order("{name: default, properties: {application.sort.policy: fair}}", pods()),
        "z1 a1 z2 a2 z3"
    );
}

#[test]
fn priority_goes_before_age_unless_that_is_disabled() {
    let pods = || [many("old", 1, |it| it), many("urgent", 1, |it| it.spec("priority", 5))].concat();
    assert_eq!(order("{name: default}", pods()), "urgent1 old1");
    assert_eq!(
        order("{name: default, properties: {application.sort.priority: disabled}}", pods()),
        "old1 urgent1"
    );
}

#[test]
fn pods_of_one_application_go_by_priority_and_then_age() {
    let pods = [pod("c", 1000), pod("b", 2000), pod("a", 1000), pod("d", 500).spec("priority", 1)];
    assert_eq!(order("{name: default}", pods.map(|it| it.app("one"))), "d c b a");
}

#[test]
fn an_offset_shifts_a_queue_and_a_fence_hides_what_is_in_it() {
    let pods = || {
        [
            pod("a", 1000).queue("root.a").spec("priority", 100),
            pod("b", 1000).queue("root.b").spec("priority", 1),
        ]
    };
    assert_eq!(order("{name: a}, {name: b}", pods()), "a b");
    assert_eq!(order("{name: a}, {name: b, properties: {priority.offset: '100'}}", pods()), "b a");
    assert_eq!(order("{name: a, properties: {priority.policy: fence}}, {name: b}", pods()), "b a");
}
