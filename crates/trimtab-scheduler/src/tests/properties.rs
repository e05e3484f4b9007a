//! Seeded histories of pods and nodes coming and going, with failing writes and restarts. Each binding and each
//! moment of rest is judged by a plain account of the rules that shares nothing with the core.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::{
    seeds,
    world::{GPU, NAMESPACE, Thing, World, node, pod},
};
use crate::{
    action::{Action, Write},
    model::State,
    names,
};

const QUEUES: &str = "
partitions:
- name: default
  nodesortpolicy: {type: POLICY}
  queues:
  - name: root
    submitacl: '*'
    queues:
    - name: a
      resources: {max: {vcore: 14, example.com/gpu: 2}}
      limits:
      - {limit: sue, users: [sue], maxresources: {vcore: 5}}
      - {limit: others, users: ['*'], maxresources: {vcore: 9}}
      queues:
      - {name: x, resources: {max: {vcore: 8}}, properties: {application.sort.policy: fair}}
      - {name: y, maxapplications: 2}
    - name: b
      limits:
      - {limit: dev, groups: [dev], maxresources: {vcore: 6}, maxapplications: 2}
";
const LEAVES: [&str; 3] = ["root.a.x", "root.a.y", "root.b"];
const USERS: [(&str, &str); 3] = [("sue", "dev"), ("bob", "dev"), ("kim", "ops")];

/// The limits above as a table: a queue, what `user.info` must hold, a resource and its maximum.
const MAXIMA: [(&str, &str, &str, i64); 7] = [
    ("root.a", "", "cpu", 14),
    ("root.a", "", GPU, 2),
    ("root.a", "sue", "cpu", 5),
    ("root.a", "bob", "cpu", 9),
    ("root.a", "kim", "cpu", 9),
    ("root.a.x", "", "cpu", 8),
    ("root.b", "dev", "cpu", 6),
];
const MOST_APPLICATIONS: [(&str, &str, usize); 2] = [("root.a.y", "", 2), ("root.b", "dev", 2)];

fn is_under(pod: &Thing, queue: &str, who: &str) -> bool {
    pod.text("/spec/schedulerName") == "trimtab"
        && pod.labelled("queue").starts_with(queue)
        && pod.annotated(names::USER_INFO).contains(who)
}

/// `also_running` are applications that count though none of their pods is bound.
fn quota_allows(world: &World, pod: &Thing, also_running: &BTreeSet<&str>) -> bool {
    let mut maxima = MAXIMA.iter().filter(|it| is_under(pod, it.0, it.1) && pod.amount(it.2) > 0);
    let within_maxima = maxima.all(|(queue, who, resource, max)| {
        world.used(resource, |it| is_under(it, queue, who)) + pod.amount(resource) <= max * 1000
    });
    within_maxima
        && MOST_APPLICATIONS.iter().filter(|it| is_under(pod, it.0, it.1)).all(|(queue, who, most)| {
            let runs = |it: &&Thing| {
                !it.is_waiting()
                    || it.name() == pod.name()
                    || also_running.contains(it.labelled("applicationId"))
            };
            let running = world.pods.values().filter(|it| is_under(it, queue, who)).filter(runs);
            running.map(|it| it.labelled("applicationId")).collect::<BTreeSet<_>>().len() <= *most
        })
}

/// The rules that depend on the node alone, and those that no order of bindings can break.
fn may_share(world: &World, pod: &Thing, node: &Thing) -> bool {
    let mut neighbours = world.bound().filter(|it| it.node() == node.name());
    let (zone, has) =
        (pod.text("/spec/nodeSelector/zone"), |pod: &Thing, rule: &str| pod.labelled("rule") == rule);
    (zone.is_empty() || zone == node.labelled("zone"))
        && (node.0["spec"]["taints"].is_null() || has(pod, "tolerant"))
        && !neighbours.any(|it| {
            (has(pod, "port") && has(it, "port"))
                || (has(pod, "loner") || has(it, "loner")) && pod.labelled("team") == it.labelled("team")
        })
}

fn fits(world: &World, pod: &Thing, node: &Thing) -> bool {
    let used = |resource| world.used(resource, |it| it.node() == node.name());
    let teammates_in = |zone: &str| {
        let is_there =
            |it: &&Thing| world.nodes.get(it.node()).is_some_and(|node| node.labelled("zone") == zone);
        world.bound().filter(|it| it.labelled("team") == pod.labelled("team")).filter(is_there).count()
    };
    let by_zone = || world.nodes.values().map(|it| teammates_in(it.labelled("zone")));
    let here = || teammates_in(node.labelled("zone"));
    may_share(world, pod, node)
        && ["cpu", "memory", "pods", GPU]
            .into_iter()
            .all(|it| pod.amount(it) == 0 || used(it) + pod.amount(it) <= node.amount(it))
        && match pod.labelled("rule") {
            "spread" => by_zone().min() == Some(here()),
            "near" => here() > 0 || by_zone().sum::<usize>() == 0,
            _ => true,
        }
}

fn check_binding(world: &World, action: &Action) {
    world.assert_room(action);
    let Write::Bind { node, .. } = &action.write else { return };
    let pod = &world.pods[action.pod.key.name()];
    assert!(may_share(world, pod, &world.nodes[&**node]), "{} must not be on {node}", pod.name());
    assert!(quota_allows(world, pod, &BTreeSet::new()), "{} passes a limit", pod.name());
}

fn check_rest(world: &World) {
    let State { queues, cluster, constraints, .. } = world.state();
    for leaf in LEAVES {
        let used = world.used("cpu", |it| is_under(it, leaf, ""));
        assert_eq!(queues.all[queues.find(leaf).unwrap()].usage.used.cpu, used.into(), "{leaf}");
    }
    let counted = queues.apps.values().filter(|it| it.counted).map(|it| &*it.id).collect();
    let is_free = |node: &&Thing| constraints.reservations.on(cluster.by_name[node.name()]).next().is_none();
    for pod in world.pods.values().filter(|it| it.is_waiting()) {
        let why = world.why(pod.name());
        let room = world.nodes.values().filter(is_free).find(|node| fits(world, pod, node));
        let room = room.filter(|_| quota_allows(world, pod, &counted)).map(Thing::name);
        assert_eq!(room, None, "{} fits, but: {why}", pod.name());
    }
}

fn random_node(random: &mut Rng, name: &str) -> Thing {
    let node = node(name, random.i64(2..9)).label("zone", ["east", "west", "north"][random.usize(..3)]);
    match random.u8(..6) {
        0 => node.spec("taints", json!([{ "key": "special", "effect": "NoSchedule" }])),
        1 => node.allocatable(GPU, "2"),
        2 => node.allocatable("pods", "2"),
        _ => node,
    }
}

fn random_pods(random: &mut Rng, name: &str) -> Vec<Thing> {
    let (app, team) = (random.usize(..18), ["red", "blue"][random.usize(..2)]);
    let (user, group) = USERS[app / 3 % 3];
    let pod = pod(name, 500 * random.i64(0..8))
        .app(&format!("app-{app}"))
        .queue(LEAVES[app % 3])
        .user(user, &[group]);
    let pod = pod.label("team", team).spec("priority", random.i32(0..3));
    let siblings =
        |key| json!([{ "topologyKey": key, "labelSelector": { "matchLabels": { "team": team } } }]);
    let pod = match random.u8(..12) {
        0 => pod.spec("nodeSelector", json!({ "zone": "east" })),
        1 => pod.label("rule", "tolerant").spec("tolerations", json!([{ "operator": "Exists" }])),
        2 => {
            pod.label("rule", "port").with(&["spec", "containers", "0", "ports"], json!([{ "hostPort": 80 }]))
        }
        3 => pod.label("rule", "loner").requires("podAntiAffinity", siblings("host")),
        4 => pod.label("rule", "near").requires("podAffinity", siblings("zone")),
        5 => {
            let pod = pod.label("rule", "spread").spec("topologySpreadConstraints", siblings("zone"));
            let path = |field| ["spec", "topologySpreadConstraints", "0", field];
            pod.with(&path("maxSkew"), 1).with(&path("whenUnsatisfiable"), "DoNotSchedule")
        }
        6 => pod.request(GPU, "1"),
        7 => pod.request("memory", "40Gi"),
        _ => pod,
    };
    (0..random.usize(1..4)).map(|copy| pod.clone().named(format!("{name}-{copy}"))).collect()
}

/// Plays one history, checking it throughout.
fn play(seed: u64, has_faults: bool) -> World {
    let mut random = Rng::with_seed(seed);
    let queues = QUEUES.replace("POLICY", if random.bool() { "fair" } else { "binpacking" });
    // Every tenth has enough nodes for the search to go through the ranking.
    let count = if seed % 10 == 9 { 80 } else { 5 };
    let nodes = (0..count).map(|at| random_node(&mut random, &format!("node-{at}")));
    let mut world = World::new(&queues, nodes);
    world.watcher = check_binding;
    for step in 0..80 {
        world.chaos = (has_faults && random.bool()).then(|| random.fork());
        world.kill_after = (has_faults && random.u8(..8) == 0).then(|| random.usize(1..4));
        let (some_pod, some_node) =
            (random.choice(world.pods.keys()).cloned(), format!("node-{}", random.usize(..6)));
        match (random.u8(..20), some_pod) {
            (0..=6, Some(name)) => world.remove(&name),
            (7, _) => world.add([random_node(&mut random, &some_node)]),
            (8, _) if world.nodes.contains_key(&some_node) => world.remove(&some_node),
            (9, _) => world.add([pod(&format!("foreign-{step}"), 1000).foreign_on(some_node)]),
            (10, _) => world.pass(random.i64(1..8)),
            (11, _) => world.configure(&queues),
            _ => world.add(random_pods(&mut random, &format!("pod-{step}"))),
        }
        if world.chaos.take().is_some() {
            // What failed is tried again after a pause.
            world.pass(70);
        }
        check_rest(&world);
    }
    world
}

#[test]
fn no_limit_is_passed_and_no_pod_that_fits_is_left_waiting() {
    let (mut bound, mut waiting) = (0, 0);
    for seed in seeds(40) {
        println!("seed {seed}");
        let world = play(seed, seed % 2 == 0);
        bound += world.did("bind").len();
        waiting += world.pods.values().filter(|it| it.is_waiting()).count();
    }
    assert!(bound > 100 && waiting > 100, "the histories are too tame: {bound} bound, {waiting} waiting");
}

#[test]
fn the_same_input_gives_the_same_placements() {
    for seed in seeds(10) {
        let [first, second] = [(); 2].map(|()| {
            let world = play(seed, true);
            let places: Vec<_> =
                world.pods.values().map(|it| (it.name().to_owned(), it.node().to_owned())).collect();
            (world.log, places)
        });
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn no_table_keeps_an_entry_once_all_has_gone() {
    for seed in seeds(10) {
        let mut world = play(seed, true);
        // Its namespace is never seen, so it stays outside.
        world.add([pod("stray", 100).with(&["metadata", "namespace"], "unseen")]);
        for name in world.nodes.keys().chain(world.pods.keys()).cloned().collect::<Vec<_>>() {
            world.remove(&name);
        }
        world.remove(NAMESPACE);
        world.pass(700);
        let left = world.leftovers();
        assert!(left.is_empty(), "seed {seed}: {left:?}");
    }
}
