//! Task groups and their placeholders: by example, and by seeded histories with failing writes and a kill after any one.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::{
    seeds,
    world::{GPU, OPEN, Thing, World, node, pod, queues},
};
use crate::names;

pub fn gang(name: &str, members: usize, millis: i64, parameters: &str) -> Vec<Thing> {
    let groups = json!([{ "name": "workers", "minMember": members, "minResource": { "cpu": format!("{millis}m"), "memory": "1Gi" } }]);
    let member = |at| pod(&format!("{name}-{at}"), millis).app(name).annotation(names::TASK_GROUP, "workers");
    let described = |pod: Thing| {
        pod.annotation(names::TASK_GROUPS, &groups.to_string()).annotation(names::GANG_PARAMETERS, parameters)
    };
    (0..members).map(member).map(described).collect()
}

fn of<'w>(world: &'w World, app: &'w str) -> impl Iterator<Item = &'w Thing> {
    world.pods.values().filter(move |it| it.labelled("applicationId") == app)
}

fn running(world: &World, app: &str) -> usize {
    of(world, app).filter(|it| !it.is_placeholder() && !it.node().is_empty()).count()
}

/// A gang of three that times out after a minute.
fn timed(style: &str, millis: i64) -> Vec<Thing> {
    gang("g", 3, millis, &format!("placeholderTimeoutInSeconds=60 gangSchedulingStyle={style}"))
}

fn placeholders(world: &World) -> usize {
    world.pods.values().filter(|it| it.is_placeholder()).count()
}

pub fn nodes(count: usize, cpus: i64) -> Vec<Thing> {
    (0..count).map(|at| node(&format!("node-{at}"), cpus)).collect()
}

#[test]
fn room_is_held_for_members_that_do_not_exist_yet() {
    let mut world = World::new(OPEN, nodes(3, 2));
    world.watcher = World::assert_room;
    let mut members = gang("spark", 3, 2000, "");
    world.add([members.remove(0), pod("other", 1000)]);
    world.pass(2);
    assert_eq!(
        (running(&world, "spark"), placeholders(&world)),
        (0, 2),
        "the other pod came before the placeholders"
    );
    world.remove("other");
    assert_eq!((running(&world, "spark"), placeholders(&world)), (1, 2));
    world.add([pod("late", 1000).spec("priority", 9)]);
    world.add(members);
    assert_eq!((running(&world, "spark"), placeholders(&world), world.node_of("late")), (3, 0, ""));
}

#[test]
fn at_the_timeout_a_hard_gang_fails_and_a_soft_one_goes_on_pod_by_pod() {
    for (style, expected) in [("Hard", (0, 3)), ("Soft", (2, 0))] {
        for kill in 1..6 {
            let mut world = World::new(OPEN, nodes(2, 3));
            world.kill_after = Some(kill);
            world.add(timed(style, 2000));
            world.pass(59);
            let why = "Unschedulable: its gang needs room for 3 pods, and there is room for 2";
            assert_eq!((running(&world, "g"), &*world.why("g-1")), (0, why));
            world.pass(3);
            let has_timed_out = |it: &&Thing| it.text("/status/reason") == "ResourceReservationTimeout";
            let members = (running(&world, "g"), world.pods.values().filter(has_timed_out).count());
            let made = world.did("make").len();
            assert_eq!((members, placeholders(&world), made), (expected, 0, 0), "{style} {kill}");
        }
    }
}

#[test]
fn a_hard_gang_that_is_larger_than_the_cluster_fails_at_its_timeout() {
    let mut world = World::new(OPEN, nodes(2, 4));
    world.add([gang("g", 20, 4000, "placeholderTimeoutInSeconds=4 gangSchedulingStyle=Hard").remove(0)]);
    world.pass(4);
    assert_eq!((world.did("fail").len(), placeholders(&world)), (0, 19));
    world.pass(2);
    assert_eq!(
        (world.pods["g-0"].text("/status/reason"), placeholders(&world)),
        ("ResourceReservationTimeout", 0)
    );
}

#[test]
fn a_gang_whose_placeholders_are_refused_times_out() {
    for (style, expected) in [("Hard", (0, 1)), ("Soft", (1, 0))] {
        let mut world = World::new(OPEN, nodes(2, 4));
        world.most_pods = 2;
        world.add([timed(style, 1000).remove(0)]);
        world.pass(59);
        assert_eq!((running(&world, "g"), placeholders(&world)), (0, 1));
        assert!(world.why("g-0").ends_with("its gang: one cannot be made: exceeded quota"));
        world.pass(3);
        let members = (running(&world, "g"), world.did("fail").len());
        assert_eq!((members, placeholders(&world)), (expected, 0), "{style}");
    }
}

#[test]
fn a_refusal_that_has_passed_does_not_time_out_a_gang_that_waits_for_room() {
    let mut world = World::new(OPEN, nodes(1, 1));
    world.most_pods = 2;
    world.add([gang("g", 3, 1000, "").remove(0)]);
    world.pass(2);
    world.most_pods = usize::MAX;
    world.pass(2000);
    assert_eq!(running(&world, "g"), 0);
    world.add(nodes(3, 1));
    assert_eq!((running(&world, "g"), placeholders(&world)), (1, 2));
}

#[test]
fn a_gang_leaves_no_timer_behind() {
    let mut world = World::new(OPEN, nodes(1, 4));
    world.add(gang("g", 1, 1000, "placeholderTimeoutInSeconds=31536000"));
    assert_eq!(running(&world, "g"), 1);
    world.remove("g-0");
    world.pass(700);
    assert_eq!(world.core.next_deadline(), None);
}

#[test]
fn a_gang_keeps_no_name_of_a_task_group_that_it_does_not_have() {
    let mut world = World::new(OPEN, nodes(1, 4));
    world.add([gang("g", 2, 1000, "placeholderTimeoutInSeconds=10").remove(0)]);
    world.pass(12);
    let stray = pod("stray", 100).app("g").annotation(names::PLACEHOLDER, "true");
    world.add([stray.annotation(names::TASK_GROUP, "other")]);
    let gang = world.core.dialect().placeholders.of_application(world.state().queues.apps.ids()[0]).unwrap();
    let counted: Vec<_> = gang.endings.keys().map(|it| &**it).collect();
    assert_eq!((placeholders(&world), gang.spare.len()), (0, 0));
    assert_eq!(counted, ["workers"]);
}

#[test]
fn unused_placeholders_go_at_the_timeout_or_with_their_application() {
    let mut world = World::new(OPEN, nodes(4, 4));
    world.add([
        gang("short", 3, 1000, "placeholderTimeoutInSeconds=10").remove(0),
        gang("long", 4, 1000, "").remove(0),
    ]);
    world.pass(2);
    assert_eq!(placeholders(&world), 5);
    world.pass(11);
    assert_eq!((placeholders(&world), running(&world, "short")), (3, 1));
    world.remove("long-0");
    assert_eq!(placeholders(&world), 0);
}

#[test]
fn a_gang_takes_no_room_until_all_of_it_fits_the_free_quota() {
    let mut world = World::new(&queues("{name: default, resources: {max: {vcore: 4}}}"), nodes(4, 4));
    world.add([pod("other", 2000)]);
    world.add(gang("g", 3, 1000, ""));
    assert_eq!(world.did("bind"), ["other"]);
    assert!(world.why("g-0").contains(
        "for the whole gang, queue root.default has no room for 3 more vcore within its maximum of 4"
    ));
    world.remove("other");
    assert_eq!(running(&world, "g"), 3);
}

#[test]
fn a_gang_that_its_queue_can_never_hold_is_rejected() {
    let mut world = World::new(&queues("{name: default, resources: {max: {vcore: 2}}}"), nodes(4, 4));
    world.add(gang("g", 3, 1000, ""));
    world.pass(2);
    let cause = "the gang needs 3 vcore, and queue root.default has a maximum of 2";
    assert_eq!((world.pods["g-2"].text("/status/message"), world.did("make").len()), (cause, 0));
}

#[test]
fn odd_members_run_and_an_odd_list_is_scheduled_one_by_one() {
    let mut world = World::new(OPEN, nodes(2, 4));
    let members = gang("g", 2, 1000, "");
    world.add([
        members[0].clone(),
        members[1].clone().request("cpu", "3"),
        members[0].clone().named("extra"),
    ]);
    world
        .add([pod("odd", 100)
            .annotation(names::TASK_GROUPS, r#"[{"name":"a","minMember":-1,"minResource":{}}]"#)]);
    assert_eq!((running(&world, "g"), placeholders(&world), running(&world, "odd")), (3, 0, 1));
    assert_eq!(world.warnings, ["TaskGroupsError"]);
}

#[test]
fn a_task_group_cannot_give_its_placeholders_another_queue_or_user() {
    let groups = json!([{
        "name": "w", "minMember": 1, "minResource": { "cpu": 1 },
        "labels": { names::QUEUE: "root.vip", "kept": "yes" }, "annotations": { names::USER_INFO: r#"{"user":"admin"}"# },
    }]);
    let mut world = World::new(OPEN, nodes(1, 4));
    world.add([pod("driver", 1000).annotation(names::TASK_GROUPS, &groups.to_string())]);
    world.pass(2);
    let made = &world.pods[world.did("make")[0]];
    let seen = [
        made.labelled(names::QUEUE),
        made.annotated(names::QUEUE),
        made.annotated(names::USER_INFO),
        made.labelled("kept"),
    ];
    assert_eq!(seen, ["", "root.default", "", "yes"]);
}

#[test]
fn a_gang_preempts_for_what_is_guaranteed_to_it() {
    let mut world =
        World::new(&queues("{name: hog}, {name: default, resources: {guaranteed: {vcore: 3}}}"), nodes(2, 2));
    world.watcher = World::assert_room;
    world.add((0..4).map(|at| pod(&format!("hog-{at}"), 1000).queue("root.hog")));
    world.add(gang("g", 3, 1000, ""));
    world.pass(31);
    assert_eq!((world.reap().len(), running(&world, "g")), (3, 3));
}

#[test]
fn drivers_that_each_need_most_of_the_cluster_start_only_with_all_their_room_and_all_finish() {
    for seed in seeds(60) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        // A node holds one member, with room left over. So sums of free CPU make two gangs seem to fit together.
        let count = random.usize(3..8);
        let mut world = World::new(OPEN, nodes(count, 4));
        world.watcher = World::assert_room;
        world.add((0..random.usize(..count)).map(|at| pod(&format!("filler-{at}"), 2000)));
        let mut unfinished =
            BTreeSet::from(["a", "b", "c"].map(|name| (name, random.usize(count / 2 + 1..=count))));
        let members = |name, size| gang(name, size, 2100, "").into_iter().map(move |it| it.queue(name));
        for &(name, size) in &unfinished {
            world.put(members(name, size).next().unwrap());
        }
        let faults = |world: &mut World, random: &mut Rng, pods: Vec<Thing>| {
            world.chaos = random.bool().then(|| random.fork());
            world.kill_after = random.bool().then(|| random.usize(1..3 * count));
            world.add(pods);
            world.pass(3);
            world.chaos = None;
            world.pass(40);
        };
        for round in 0.. {
            assert!(round < 30, "{unfinished:?} never run");
            faults(&mut world, &mut random, Vec::new());
            for (name, size) in unfinished.clone() {
                let held = of(&world, name).filter(|it| !it.node().is_empty()).count();
                assert!([0, size].contains(&held), "{name} holds {held} of {size}");
                if held == size {
                    faults(&mut world, &mut random, members(name, size).skip(1).collect());
                    assert_eq!((running(&world, name), of(&world, name).count()), (size, size), "{name}");
                    unfinished.remove(&(name, size));
                    (0..size).for_each(|at| world.forget(&format!("{name}-{at}")));
                    break;
                }
            }
            if let Some(filler) = world.pods.keys().find(|it| it.starts_with("filler")).cloned() {
                world.forget(&filler);
            } else if unfinished.is_empty() {
                break;
            }
        }
    }
}

#[test]
fn a_node_that_has_less_than_its_pods_use_hides_no_other_node_s_room() {
    let with_gpus = |name, count| node(name, 8).allocatable(GPU, count);
    let mut world = World::new(OPEN, [with_gpus("broken", "8")]);
    world.add([pod("running", 8000).request(GPU, "8")]);
    world.add([with_gpus("broken", "0").allocatable("cpu", "1"), with_gpus("sound", "8")]);
    let groups = json!([{ "name": "workers", "minMember": 2, "minResource": { "cpu": "4", "memory": "1Gi", GPU: "4" } }]);
    let member = |pod: Thing| pod.request(GPU, "4").annotation(names::TASK_GROUPS, &groups.to_string());
    world.add(gang("g", 2, 4000, "").into_iter().map(member));
    assert_eq!(running(&world, "g"), 2);
}

#[test]
fn a_member_goes_elsewhere_at_once_if_its_placeholder_s_node_has_lost_its_devices() {
    let with_gpus = |name, count| node(name, 8).allocatable(GPU, count);
    let mut world = World::new(OPEN, [with_gpus("broken", "2")]);
    let groups = json!([{ "name": "workers", "minMember": 2, "minResource": { "cpu": "1", "memory": "1Gi", GPU: "1" } }]);
    let member = |pod: Thing| pod.request(GPU, "1").annotation(names::TASK_GROUPS, &groups.to_string());
    let mut members = gang("g", 2, 1000, "").into_iter().map(member);
    world.add(members.next());
    world.pass(2);
    world.add([with_gpus("broken", "0"), with_gpus("sound", "1")]);
    world.add(members);
    assert_eq!(world.node_of("g-1"), "sound");
}
