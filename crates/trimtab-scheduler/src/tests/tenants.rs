//! Queues that follow the namespace tree: by example, and by seeded histories of moves and edits.

use fastrand::Rng;
use serde_json::json;

use super::{
    gangs::{gang, nodes},
    seeds,
    world::{OPEN, Thing, World, object, pod, queues},
};
use crate::{
    action::Outcome,
    names::{QUEUE_GUARANTEED, QUEUE_MAX, QUEUE_WEIGHT, TASK_GROUPS},
    time::Time,
};

/// The last namespace of a path such as `acme/shop`.
pub fn namespace(path: &str) -> [Thing; 2] {
    let mut ancestors: Vec<_> = path.split('/').collect();
    let name = ancestors.pop().unwrap();
    [object("Namespace", "", name), object("Ancestors", "-", name).with(&["spec"], ancestors)]
}

pub fn quota(namespace: &str) -> Thing {
    object("Quota", namespace, "cap")
}

pub fn within(namespace: &str, pod: Thing) -> Thing {
    pod.with(&["metadata", "namespace"], namespace)
}

fn pods(namespace: &str, count: usize) -> Vec<Thing> {
    (0..count).map(|at| within(namespace, pod(&format!("{namespace}-{at}"), 1000))).collect()
}

fn running(world: &World, namespace: &str) -> usize {
    world.bound().filter(|it| it.text("/metadata/namespace") == namespace).count()
}

fn company(cpus: i64) -> World {
    let mut world = World::new(OPEN, nodes(1, cpus));
    world.watcher = World::assert_room;
    world.add(["acme", "acme/shop", "acme/lab"].into_iter().flat_map(namespace));
    world
}

#[test]
fn a_subtree_shares_its_maximum_whatever_queue_its_pods_ask_for() {
    let mut world = company(16);
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=3")]);
    world.add([pods("acme", 1), pods("shop", 2)].concat());
    world.add(pods("lab", 1));
    assert_eq!([world.queue_of("acme-0"), world.queue_of("shop-0")], ["root.acme._self", "root.acme.shop"]);
    assert_eq!(
        world.why("lab-0"),
        "SchedulingSkipped: queue root.acme has no room for 1 more vcore within its maximum of 3"
    );
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=9").spec("hard", json!({ "requests.cpu": 4 }))]);
    world.add(pods("lab", 2).split_off(1));
    assert!(running(&world, "lab") == 1 && world.why("lab-1").ends_with("maximum of 4"));

    world.add([pod("outsider", 1000).queue("root.acme.guest"), pod("lone", 1000).queue("root.other")]);
    world.pass(2);
    assert!(world.pods["outsider"].text("/status/message").contains("root.acme.guest is a tenant's"));
    assert_eq!(world.queue_of("lone"), "root.other");
}

#[test]
fn guarantees_come_first_and_the_rest_is_shared_by_weight() {
    let mut world = company(0);
    world.add([
        quota("shop").annotation(QUEUE_GUARANTEED, "cpu=4"),
        quota("lab").annotation(QUEUE_WEIGHT, "3"),
    ]);
    world.add([pods("shop", 20), pods("lab", 20)].concat());
    world.add(nodes(1, 4));
    assert_eq!((running(&world, "shop"), running(&world, "lab")), (4, 0));
    world.add(nodes(1, 16));
    assert_eq!((running(&world, "shop"), running(&world, "lab")), (4 + 3, 9));
}

#[test]
fn what_a_sibling_has_borrowed_is_taken_back_down_to_the_guarantee() {
    let mut world = company(4);
    world.add([quota("shop").annotation(QUEUE_GUARANTEED, "cpu=3")]);
    world.add(pods("lab", 4));
    world.add(pods("shop", 4));
    world.pass(60);
    world.reap();
    assert_eq!((running(&world, "shop"), running(&world, "lab")), (3, 1));
}

#[test]
fn parts_that_exceed_their_teams_guarantee_take_no_more_than_it_from_others() {
    let mut world = company(8);
    world.add(["rival", "rival/busy"].into_iter().flat_map(namespace));
    world.add(pods("busy", 8));
    let guarantee = |(name, amount)| quota(name).annotation(QUEUE_GUARANTEED, amount);
    world.add([("acme", "cpu=8"), ("shop", "cpu=6"), ("lab", "cpu=2")].map(guarantee));
    world.add([pods("shop", 6), pods("lab", 6)].concat());
    world.add([guarantee(("acme", "cpu=4"))]);
    for _ in 0..3 {
        world.pass(60);
        world.reap();
    }
    assert_eq!(["shop", "lab", "busy"].map(|it| running(&world, it)), [3, 1, 4]);

    world.add(namespace("rival/lab"));
    let queues = &world.state().queues.all;
    let shop = queues.values().find(|it| &*it.path == "root.acme.shop").unwrap();
    assert_eq!(shop.terms.guaranteed.0.values().collect::<Vec<_>>(), [&4000]);
}

#[test]
fn running_pods_follow_their_namespace_as_it_moves_and_gets_children() {
    let mut world = company(16);
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=2")]);
    world.add(pods("shop", 2));
    world.add(pods("lab", 1));
    world.add([namespace("other"), namespace("other/shop")].concat());
    assert_eq!((world.queue_of("shop-0"), running(&world, "lab")), ("root.other.shop", 1));
    world.add(namespace("other/shop/till"));
    assert_eq!(world.queue_of("shop-0"), "root.other.shop._self");
}

#[test]
fn the_file_and_the_quota_both_bound_a_queue_that_each_names() {
    let mut world = company(16);
    world.configure(&queues("{name: acme, resources: {max: {vcore: 2}}}"));
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=3")]);
    world.add(pods("shop", 5));
    assert_eq!(running(&world, "shop"), 2);
    world.configure(OPEN);
    assert_eq!(running(&world, "shop"), 3);
}

#[test]
fn a_bad_annotation_is_reported_and_the_others_hold() {
    let mut world = company(16);
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=1").annotation(QUEUE_WEIGHT, "much")]);
    world.add(pods("shop", 2));
    assert_eq!((running(&world, "shop"), &world.warnings[..]), (1, &["InvalidQuota"; 2][..]));
}

#[test]
fn a_gang_under_a_quota_waits_for_its_maximum_and_holds_its_room_without_pods() {
    let mut world = company(4);
    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=2")]);
    let mut members: Vec<_> = gang("job", 3, 1000, "").into_iter().map(|it| within("shop", it)).collect();
    world.add([members.remove(0)]);
    world.pass(3600);
    let why = world.why("job-0");
    assert!(
        why.ends_with("queue root.acme has a maximum of 2 vcore, which is less than the 3 requested"),
        "{why}"
    );

    world.add([quota("acme").annotation(QUEUE_MAX, "cpu=3")]);
    world.add([pod("late", 2000)]);
    assert_eq!((running(&world, "shop"), world.node_of("late")), (1, ""));
    world.add(members);
    assert_eq!((running(&world, "shop"), world.did("make").len()), (3, 0));
}

#[test]
fn the_gangs_that_wait_in_one_namespace_are_bounded() {
    let mut world = company(4);
    world.add([quota("acme")]);
    let groups = json!([{ "name": "g", "minMember": 10_000, "minResource": { "cpu": "1" } }]).to_string();
    let first =
        |namespace: &str, name: &str| within(namespace, pod(name, 100).annotation(TASK_GROUPS, &groups));
    world.put(first("shop", "runs").spec("nodeName", "node-0"));
    for (namespace, name) in [("shop", "a"), ("shop", "b"), ("shop", "c"), ("lab", "d")] {
        world.put(first(namespace, name));
    }
    // This takes the pods in and decides nothing, which spares the test 30,000 placeholders.
    world.restart();
    let kept_out: Vec<_> = world.state().excluded.keys().map(trimtab::Key::name).collect();
    assert_eq!(kept_out, ["c"]);
}

#[test]
fn held_room_is_given_up_at_the_timeout_and_never_overfills_a_node() {
    let mut world = company(4);
    world.add([quota("acme")]);
    let mut members: Vec<_> = gang("job", 4, 1000, "").into_iter().map(|it| within("shop", it)).collect();
    world.add([members.remove(0)]);
    world.pass(2);
    world.add([pod("foreign", 2000).foreign_on("node-0")]);
    world.add([members.remove(0), pod("late", 1000)]);
    world.pass(1000);
    assert_eq!(world.used("cpu", |_| true), 4000);
    world.remove("foreign");
    assert_eq!((running(&world, "shop"), world.node_of("late")), (2, "node-0"));
}

#[test]
fn a_gang_that_is_submitted_again_as_it_fails_leaves_no_room_held() {
    let mut world = company(3);
    world.add(nodes(30, 3).into_iter().chain([quota("acme")]));
    let mut members = gang("job", 40, 2000, "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard");
    // They leave gaps in the tables, so that the successor and its placeholders come before the old ones there.
    let earlier: Vec<_> = (0..60).map(|at| pod(&format!("earlier-{at}"), 0).app("earlier")).collect();
    world.add(earlier.clone());
    world.add([within("shop", members.remove(0))]);
    for pod in &earlier {
        world.remove(pod.name());
    }
    world.pass(40);

    // No decision is made between the failure and the next pod, as when many writes wait.
    world.now += 30_000;
    world.core.advance(Time(world.now));
    world.core.decide(1000);
    let record = world.core.take_action().unwrap();
    world.core.done(record, &Outcome::Done);
    world.add([within("shop", members.remove(0))]);
    world.pass(2);
    assert_eq!((world.did("fail"), world.state().pods.len()), (vec!["job-0"], 40));
    world.remove("job-1");
    assert_eq!((world.state().pods.len(), &world.state().cluster.free), (0, &world.state().cluster.capacity));
}

#[test]
fn through_moves_edits_and_kills_every_pod_ends_in_its_tenants_queue() {
    const NAMES: [&str; 4] = ["a", "b", "c", "d"];
    for seed in seeds(40) {
        let (mut random, mut world) = (Rng::with_seed(seed), World::new(OPEN, nodes(3, 4)));
        (world.watcher, world.chaos) = (World::assert_room, Some(random.fork()));
        let mut parents: [Option<usize>; 4] = [None, Some(0), Some(0), Some(1)];
        let path = |parents: &[Option<usize>], at: usize| {
            let mut names: Vec<_> =
                std::iter::successors(Some(at), |it| parents[*it]).map(|it| NAMES[it]).collect();
            names.reverse();
            names.join("/")
        };
        world.add((0..4).flat_map(|at| namespace(&path(&parents, at))));
        world.add([quota("a")]);
        for step in 0..40 {
            let (at, name) = (random.usize(..4), format!("p{step}"));
            match random.usize(..7) {
                0 if at > 0 => {
                    parents[at] = Some(random.usize(..at));
                    world.add((0..4).flat_map(|at| namespace(&path(&parents, at))));
                }
                1 => world.add([quota(NAMES[at]).annotation(QUEUE_MAX, &format!("cpu={}", random.u8(..8)))]),
                2 => world.add([quota(NAMES[at]).annotation(QUEUE_GUARANTEED, "cpu=2")]),
                3 => world.add(gang(&name, 3, 1000, "").into_iter().map(|it| within(NAMES[at], it))),
                4 => world.kill_after = Some(random.usize(1..6)),
                5 => drop(random.choice(world.pods.keys().cloned()).map(|it| world.remove(&it))),
                _ => world.add([within(NAMES[at], pod(&name, 1000))]),
            }
            world.pass(random.i64(0..40));
            world.reap();
        }
        for (name, pod) in &world.pods {
            let at = NAMES.iter().position(|it| *it == pod.text("/metadata/namespace")).unwrap();
            let wanted = format!("root.{}", path(&parents, at).replace('/', "."));
            assert_eq!(world.queue_of(name).trim_end_matches("._self"), wanted, "seed {seed}");
        }
        world.add(NAMES.map(quota));
        world.add(nodes(3, 64));
        world.pass(1000);
        assert!(world.pods.values().all(|it| !it.is_waiting()), "seed {seed}");
        while let Some(name) = world.pods.keys().next().cloned() {
            world.remove(&name);
        }
        world.pass(100);
        assert_eq!((world.state().pods.len(), world.state().queues.all.len()), (0, 1), "seed {seed}");
    }
}
