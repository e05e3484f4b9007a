//! The console's figures, against those that a reader would add up from the pods and nodes.

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use trimtab_console::page::Query;

use super::{
    gangs, gpus, seeds,
    tenants::{namespace, within},
    world::{GPU, OPEN, Thing, World, node, object, pod, queues},
};
use crate::{
    board::Board,
    dialects::yunikorn::rest,
    names,
    pages::{history::History, rows::Snapshot},
};

const RESOURCES: [&str; 4] = ["cpu", "memory", "pods", GPU];

fn page(world: &World, name: &str, query: &str) -> Value {
    let query = Query::parse(query).unwrap();
    let snapshot = Snapshot::take(Board::of(&world.core), name, &query);
    snapshot.render(name, &query, &History::default(), world.now).ok().unwrap()
}

/// Those of all pages of the table.
fn rows(world: &World, name: &str, query: &str) -> Vec<Value> {
    let table = |at| page(world, name, &format!("{query}&page={at}"))["table"].take();
    (1..=table(1)["pages"].as_u64().unwrap())
        .flat_map(|at| table(at)["rows"].as_array().unwrap().clone())
        .collect()
}

fn ids(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|it| it["id"].as_str().unwrap()).collect()
}

fn shown(resources: &Value) -> [i64; 4] {
    RESOURCES.map(|it| resources[it].as_i64().unwrap_or(0))
}

fn sum<'t>(things: impl Iterator<Item = &'t Thing>) -> [i64; 4] {
    let things: Vec<_> = things.collect();
    RESOURCES.map(|name| {
        things.iter().map(|it| it.amount(name)).sum::<i64>() / if name == "cpu" { 1 } else { 1000 }
    })
}

fn oldest<'t>(pods: impl Iterator<Item = &'t Thing>) -> Value {
    json!(
        pods.map(|it| it.text("/metadata/creationTimestamp").parse::<Timestamp>().unwrap().as_millisecond())
            .min()
    )
}

fn gated(pod: Thing) -> Thing {
    pod.spec("schedulingGates", json!([{ "name": "example.com/later" }]))
}

fn with_readiness(node: Thing, status: &str) -> Thing {
    node.with(&["status", "conditions"], json!([{ "type": "Ready", "status": status }]))
}

fn is_ready(node: &Thing) -> bool {
    node.text("/status/conditions/0/status") != "Unknown"
}

fn check(world: &World) {
    let (bound, waiting): (Vec<_>, Vec<_>) =
        (world.bound().collect(), world.pods.values().filter(|it| it.is_waiting()).collect());
    let ours: Vec<_> = bound.iter().copied().filter(|it| it.text("/spec/schedulerName") != "other").collect();
    let (bound, waiting, ours) = (bound.iter().copied(), waiting.iter().copied(), ours.iter().copied());
    let (applications, figures) = (rows(world, "applications", ""), rest::figures(&world.core));

    for queue in rows(world, "queues", "") {
        let path = queue["path"].as_str().unwrap();
        // A gated pod has a queue only through the other pods of its application.
        let has_queue = |pod: &Thing| {
            applications.iter().any(|it| {
                it["id"] == pod.labelled("applicationId") && it["queue"] == path && it["ended"].is_null()
            })
        };
        let is_in = |pod: &&Thing| path == "root" || has_queue(pod);
        let pending = sum(waiting.clone().filter(is_in));
        assert_eq!(
            (shown(&queue["used"]), shown(&queue["pending"])),
            (sum(ours.clone().filter(is_in)), pending),
            "{queue}"
        );
        assert_eq!(queue["waitingSince"], oldest(waiting.clone().filter(is_in)));
        let metric = ["vcore", "memory", "pods", GPU].map(|resource| {
            let mut series = figures.0["yunikorn_queue_resource"].series.iter();
            series
                .find(|it| it.0.iter().map(|it| &*it.1).eq([path, resource, "pending"]))
                .map_or(0, |it| *it.1)
        });
        assert_eq!(metric, pending, "{path}");
        if path == "root" {
            assert_eq!(shown(&queue["max"]), sum(world.nodes.values().filter(|it| is_ready(it))));
        }
    }

    let active: Vec<_> = applications.iter().filter(|it| it["ended"].is_null()).collect();
    for app in &active {
        let is_in = |pod: &&Thing| app["id"] == pod.labelled("applicationId");
        let (ours, waiting) = (ours.clone().filter(is_in), waiting.clone().filter(is_in));
        assert_eq!(
            json!([app["bound"], app["waiting"], app["waitingSince"], shown(&app["used"])]),
            json!([
                ours.clone().count(),
                waiting.clone().count(),
                oldest(waiting.clone()),
                sum(ours.clone())
            ]),
            "{app}"
        );
        let pods = &page(
            world,
            "applications",
            &format!("namespace=work&name={}", app["id"].as_str().unwrap()),
        )["pods"];
        assert_eq!(pods["total"], ours.count() + waiting.count(), "{pods}");
    }
    assert_eq!(
        active.iter().map(|it| it["waiting"].as_u64().unwrap()).sum::<u64>(),
        waiting.clone().count() as u64
    );

    let line = rows(world, "line", "");
    let asked = RESOURCES.map(|name| line.iter().filter_map(|it| it["request"][name].as_i64()).sum::<i64>());
    assert_eq!(asked, sum(waiting));
    assert!(line.iter().map(|it| it["place"].as_u64().unwrap_or(u64::MAX)).is_sorted());

    for node in rows(world, "nodes", "") {
        assert_eq!(shown(&node["used"]), sum(bound.clone().filter(|it| node["name"] == it.node())), "{node}");
    }
    for rack in rows(world, "racks", "") {
        let nodes = world.nodes.values().filter(|it| rack["name"] == it.labelled("rack"));
        let pods = bound.clone().filter(|it| rack["name"] == world.nodes[it.node()].labelled("rack"));
        assert_eq!(
            json!([rack["gpus"]["ready"], rack["gpus"]["used"]]),
            json!([sum(nodes.filter(|it| is_ready(it)))[3], sum(pods.clone())[3]])
        );
        for gang in rack["gangs"].as_array().unwrap() {
            let [.., count, gpus] =
                sum(pods.clone().filter(|it| gang["application"] == it.labelled("applicationId")));
            assert_eq!(json!([gang["pods"], gang["gpus"]]), json!([count, gpus]), "{gang}");
        }
    }
}

#[test]
fn every_figure_equals_the_sum_over_the_pods_in_seeded_histories() {
    for seed in seeds(12) {
        let mut random = Rng::with_seed(seed);
        let mut world = gpus::world(&queues("{name: a}, {name: b, resources: {max: {vcore: 6}}}"), &[2, 2]);
        for step in 0..30 {
            let (name, queue) = (format!("job-{step}"), ["root.a", "root.b"][random.usize(..2)]);
            let (size, any_node) = (random.usize(2..5), random.choice(world.nodes.values()).unwrap().clone());
            let any_pod = random.choice(world.pods.values()).cloned();
            let new = match (random.u8(..10), any_pod) {
                (0, _) => gpus::gang(&name, size, 4),
                (1, _) => gangs::gang(&name, size, 2000, "").split_off(random.usize(..2)),
                (2, _) => vec![gated(gpus::gpu_pod(&name, 2))],
                (3, _) => {
                    world.add([pod(&name, 500).queue("root.absent").owned_by("ReplicaSet", &name)]);
                    Vec::new()
                }
                (4, _) => {
                    world.add([with_readiness(any_node, ["True", "Unknown"][random.usize(..2)])]);
                    Vec::new()
                }
                (5, Some(it)) => {
                    world.remove(it.name());
                    Vec::new()
                }
                (6, Some(it)) => {
                    world.add([it.spec("schedulingGates", json!([]))]);
                    Vec::new()
                }
                (7, _) => vec![pod(&name, 100).foreign_on(any_node.name())],
                _ => vec![gpus::gpu_pod(&name, random.i64(1..9))],
            };
            world.add(gpus::each(new, |it| it.app(&name).queue(queue)));
            world.pass(random.i64(0..20));
            check(&world);
        }
    }
}

#[test]
fn applications_rank_by_their_wait_and_are_found_by_what_is_shown() {
    let mut world = World::new(&queues("{name: default, resources: {max: {vcore: 1}}}"), [node("n", 8)]);
    world.add([pod("old-0", 1000).app("old")]);
    for waiter in [pod("young", 1000), gated(pod("shut", 1000)), pod("old-1", 1000).app("old")] {
        world.pass(60);
        world.add([waiter]);
    }
    let longest = page(&world, "overview", "")["waiting"]["rows"].take();
    assert_eq!(ids(longest.as_array().unwrap()), ["young", "shut", "old"]);
    assert_eq!(longest[0]["why"]["queue"], "root.default");
    for (words, found) in
        [("waiting", &["young", "shut", "old"][..]), ("gated", &["shut"]), ("no+room", &["young", "old"])]
    {
        assert_eq!(ids(&rows(&world, "applications", &format!("q={words}"))), found);
    }
}

#[test]
fn a_namespace_shows_the_work_of_its_subtree() {
    let mut world = World::new(OPEN, []);
    world.add(namespace("acme"));
    world.add([object("Namespace", "", "shop").label("acme.tree.hnc.x-k8s.io/depth", "1")]);
    world.add([within("shop", pod("till", 1000)), pod("stranger", 1000)]);
    for name in ["applications", "line"] {
        assert_eq!(ids(&rows(&world, name, "namespace=acme")), ["till"]);
    }
}

#[test]
fn the_line_shows_the_start_that_the_scheduler_expects() {
    let mut world = gpus::world(OPEN, &[2]);
    world.add(gpus::each(gpus::gang("first", 2, 8), |it| it.app("first").annotation(names::RUNTIME, "600s")));
    world.add(gpus::each(gpus::gang("second", 2, 8), |it| it.app("second")));
    world.pass(60);
    let [row] = &rows(&world, "line", "")[..] else { panic!("not one row") };
    assert_eq!(json!([row["id"], row["place"], row["request"][GPU]]), json!(["second", 1, 16]));
    let start = Timestamp::from_millisecond(row["expectedStart"].as_i64().unwrap()).unwrap();
    assert!(start.as_second() >= 600 && world.why("second-0").contains(&format!("{start:.0}")), "{row}");
}
