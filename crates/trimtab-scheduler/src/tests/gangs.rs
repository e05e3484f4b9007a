//! Gangs: by example, and by seeded histories with failing writes and a kill after any one.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::{
    seeds,
    world::{GPU, OPEN, Thing, World, node, pod, queues},
};
use crate::{
    action::{Action, Write},
    names,
};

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
    let counts = (running(&world, "spark"), placeholders(&world));
    assert_eq!(counts, (0, 3), "the other pod came before the placeholders");
    world.remove("other");
    assert_eq!((running(&world, "spark"), placeholders(&world)), (1, 2));
    world.add([pod("late", 1000).spec("priority", 9)]);
    world.add(members);
    assert_eq!((running(&world, "spark"), placeholders(&world), world.node_of("late")), (3, 0, ""));
}

#[test]
fn at_the_timeout_a_hard_gang_fails_and_a_soft_one_goes_on_pod_by_pod() {
    for (style, expected) in [("Hard", (0, 3)), ("Soft", (2, 0))] {
        for kill in 1..16 {
            let mut world = World::new(OPEN, nodes(2, 3));
            world.kill_after = Some(kill);
            world.add(timed(style, 2000));
            world.pass(59);
            let why = "SchedulingSkipped: it waits for the placeholders of its gang: 0/2 nodes are available: 2 short of cpu";
            assert_eq!((running(&world, "g"), &*world.why("g-1")), (0, why));
            world.pass(3);
            let has_timed_out = |it: &&Thing| it.text("/status/reason") == "ResourceReservationTimeout";
            let members = (running(&world, "g"), world.pods.values().filter(has_timed_out).count());
            let made = world.did("make").len();
            assert_eq!((members, placeholders(&world), made), (expected, 0, 3), "{style} {kill}");
        }
    }
}

#[test]
fn a_gang_whose_placeholders_are_refused_times_out() {
    for (style, expected) in [("Hard", (0, 3)), ("Soft", (3, 0))] {
        let mut world = World::new(OPEN, nodes(2, 4));
        world.most_pods = 4;
        world.add(timed(style, 1000));
        world.pass(59);
        assert_eq!((running(&world, "g"), placeholders(&world)), (0, 1));
        world.pass(3);
        let members = (running(&world, "g"), world.did("fail").len());
        assert_eq!((members, placeholders(&world)), (expected, 0), "{style}");
    }
}

#[test]
fn a_refusal_that_has_passed_does_not_time_out_a_gang_that_waits_for_room() {
    let mut world = World::new(OPEN, nodes(1, 1));
    world.most_pods = 4;
    world.add(timed("Hard", 1000));
    world.most_pods = usize::MAX;
    world.pass(600);
    world.add(nodes(3, 1));
    assert_eq!(running(&world, "g"), 3);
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
    world.add(gang("g", 1, 1000, "placeholderTimeoutInSeconds=10"));
    world.pass(11);
    let stray = pod("stray", 100).app("g").annotation(names::PLACEHOLDER, "true");
    world.add([stray.annotation(names::TASK_GROUP, "other")]);
    let gang = world.core.dialect().get(world.state().queues.apps.ids()[0]).unwrap();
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
    assert!(world.why("g-0").ends_with(
        "for the whole gang, queue root.default has no room for 3 more vcore within its maximum of 4"
    ));
    world.remove("other");
    assert_eq!(running(&world, "g"), 3);
}

#[test]
fn a_gang_that_its_queue_can_never_hold_is_rejected() {
    let cases = [
        ("resources: {max: {vcore: 2}}", "the gang needs 3 vcore, and queue root.default has a maximum of 2"),
        (
            "properties: {application.sort.policy: fair}",
            "a gang needs a queue whose application.sort.policy is fifo, unlike root.default",
        ),
    ];
    for (settings, cause) in cases {
        let mut world = World::new(&queues(&format!("{{name: default, {settings}}}")), nodes(4, 4));
        world.add(gang("g", 3, 1000, ""));
        world.pass(2);
        assert_eq!((world.pods["g-2"].text("/status/message"), world.did("make").len()), (cause, 0));
    }
}

#[test]
fn odd_members_and_odd_lists_are_scheduled_one_by_one() {
    let mut world = World::new(OPEN, nodes(2, 4));
    let members = gang("g", 2, 1000, "");
    world.add([
        members[0].clone(),
        members[1].clone().request("cpu", "3"),
        members[0].clone().named("extra"),
    ]);
    world
        .add([pod("odd", 100)
            .annotation(names::TASK_GROUPS, r#"[{"name":"a","minMember":0,"minResource":{}}]"#)]);
    assert_eq!((running(&world, "g"), placeholders(&world), running(&world, "odd")), (3, 0, 1));
    assert_eq!(world.warnings, ["PlaceholderTooSmall", "TaskGroupsError"]);
}

#[test]
fn a_task_group_cannot_give_its_placeholders_another_queue_or_user() {
    let groups = json!([{
        "name": "w", "minMember": 1, "minResource": { "cpu": 1 },
        "labels": { names::QUEUE: "root.vip", "kept": "yes" }, "annotations": { names::USER_INFO: r#"{"user":"admin"}"# },
    }]);
    let mut world = World::new(OPEN, nodes(1, 4));
    world.add([pod("driver", 1000).annotation(names::TASK_GROUPS, &groups.to_string())]);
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

/// No member binds before the gang has had all its room at once.
fn check(world: &World, action: &Action) {
    world.assert_room(action);
    let pod = &world.pods[action.pod.key.name()];
    if matches!(action.write, Write::Bind { .. })
        && !pod.is_placeholder()
        && !pod.annotated(names::TASK_GROUP).is_empty()
    {
        let stem = format!("tg-{}-", pod.labelled("applicationId"));
        let groups: serde_json::Value = pod.annotated(names::TASK_GROUPS).parse().unwrap();
        let writes = world.log.iter().filter(|it| it.1.starts_with(&stem));
        let bound = writes.take_while(|it| it.0 != "retire").filter(|it| it.0 == "bind").count();
        assert_eq!(groups[0]["minMember"], bound, "{} binds early", pod.name());
    }
}

#[test]
fn gangs_that_each_need_most_of_the_cluster_run_whole_and_all_finish() {
    // At these two seeds, a fault during a second gang's start leaves two with part of their room.
    for seed in seeds(60).chain([146, 1830]) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        // A node holds one member, with room left over. So sums of free CPU make two gangs seem to fit together.
        let count = random.usize(3..8);
        let mut world = World::new(OPEN, nodes(count, 4));
        world.watcher = check;
        world.add((0..random.usize(..count)).map(|at| pod(&format!("filler-{at}"), 2000)));
        let sizes = ["a", "b", "c"].map(|name| (name, random.usize(count / 2 + 1..=count)));
        let in_own_queue = |(name, size)| {
            gang(name, size, 2100, "placeholderTimeoutInSeconds=100000")
                .into_iter()
                .map(move |it| it.queue(name))
        };
        let mut members: Vec<_> = sizes.into_iter().flat_map(in_own_queue).collect();
        random.shuffle(&mut members);
        let mut unfinished = BTreeSet::from(sizes);
        for round in 0.. {
            assert!(round < 30, "{unfinished:?} never run");
            world.chaos = random.bool().then(|| random.fork());
            world.kill_after = random.bool().then(|| random.usize(1..3 * count));
            world.add(std::mem::take(&mut members));
            world.pass(3);
            world.chaos = None;
            world.pass(140);
            for (name, size) in unfinished.clone() {
                assert!([0, size].contains(&running(&world, name)), "{name} runs in part");
                if running(&world, name) == size {
                    unfinished.remove(&(name, size));
                    (0..size).for_each(|at| world.remove(&format!("{name}-{at}")));
                    assert_eq!(of(&world, name).count(), 0, "a placeholder outlives {name}");
                }
            }
            if let Some(filler) = world.pods.keys().find(|it| it.starts_with("filler")).cloned() {
                world.remove(&filler);
            } else if unfinished.is_empty() {
                break;
            }
        }
        let made = world.did("make");
        assert_eq!(
            (made.len(), made.iter().collect::<BTreeSet<_>>().len()),
            (sizes.map(|it| it.1).iter().sum(), made.len())
        );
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
    world.add([with_gpus("broken", "0"), with_gpus("sound", "1")]);
    world.add(members);
    assert_eq!(world.node_of("g-1"), "sound");
}
