//! Which node a pod gets, what it is told when there is none, and the room that is kept for it.

use serde_json::json;

use super::world::{OPEN, Thing, World, node, object, pod};
use crate::model::Timer;

fn numbered(count: usize) -> Vec<Thing> {
    (0..count).map(|at| node(&format!("n{at:03}"), 8).label("zone", ["east", "west"][at % 2])).collect()
}

#[test]
fn fair_takes_the_emptiest_node_and_binpacking_the_fullest() {
    for count in [3, 200] {
        let places = |queues: &str| {
            let mut world = World::new(queues, numbered(count));
            world.add([pod("a", 5000), pod("b", 2000), pod("c", 2000)]);
            ["a", "b", "c"].map(|it| world.node_of(it)).join(" ")
        };
        assert_eq!(places(OPEN), "n000 n001 n002");
        assert_eq!(
            places(&OPEN.replace("placementrules", "nodesortpolicy: {type: binpacking}, placementrules")),
            "n000 n000 n001"
        );
    }
}

#[test]
fn preferences_rank_ahead_of_utilisation() {
    let mut nodes = numbered(600);
    nodes[0] = nodes[0].clone().spec("taints", json!([{ "key": "old", "effect": "PreferNoSchedule" }]));
    let mut world = World::new(OPEN, nodes);
    let preferring =
        |kind: &str, term| json!({ kind: { "preferredDuringSchedulingIgnoredDuringExecution": [term] } });
    let cache = |key| json!({ "weight": 1, "podAffinityTerm": { "topologyKey": key, "labelSelector": { "matchLabels": { "is": "cache" } } } });
    let by_label = json!({ "weight": 1, "preference": { "matchExpressions": [{ "key": "host", "operator": "In", "values": ["n599"] }] } });
    world.add([
        pod("plain", 1000),
        pod("cache", 4000).label("is", "cache").spec("affinity", preferring("nodeAffinity", by_label)),
        pod("near", 1000).spec("affinity", preferring("podAffinity", cache("host"))),
        pod("far-1", 1000).spec("affinity", preferring("podAntiAffinity", cache("zone"))),
        pod("far-2", 1000).spec("affinity", preferring("podAntiAffinity", cache("zone"))),
    ]);
    assert_eq!(
        ["plain", "cache", "near", "far-1", "far-2"].map(|it| world.node_of(it)),
        ["n001", "n599", "n599", "n002", "n004"]
    );

    let spread = json!([{ "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": { "matchLabels": { "is": "cache" } } }]);
    world.add([pod("spread", 1000).spec("topologySpreadConstraints", spread)]);
    assert_eq!(world.node_of("spread"), "n006");
}

#[test]
fn a_pod_that_fits_nowhere_is_told_how_many_nodes_fail_on_what() {
    let tainted = node("d", 8).spec("taints", json!([{ "key": "special", "effect": "NoExecute" }]));
    let mut world =
        World::new(OPEN, [node("a", 1), node("b", 1), node("c", 8).spec("unschedulable", true), tainted]);
    world.add([pod("big", 2000), pod("small", 1000)]);
    let expected = "Unschedulable: 0/4 nodes are available: 2 short of cpu, 1 cordoned, 1 with the untolerated taint special";
    assert_eq!((world.why("big"), world.node_of("small")), (expected.into(), "a"));
    world.add([node("e", 1)]);
    world.pass(6);
    assert!(world.why("big").contains("0/5 nodes are available: 3 short of cpu"), "{}", world.why("big"));
    world.pass(60);
    assert_eq!(world.core.next_deadline(), None, "at rest it does nothing");
}

#[test]
fn edits_of_the_queues_do_not_make_reviews_more_frequent() {
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.add([pod("large", 9000)]);
    for at in 0..5 {
        world.configure(OPEN);
        world.add([pod(&format!("small-{at}"), 100)]);
    }
    assert_eq!(world.state().timers.iter().filter(|it| it.1 == Timer::Review).count(), 1);
}

#[test]
fn small_pods_cannot_starve_a_large_one() {
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.add((0..4).map(|at| pod(&format!("small-{at}"), 1000)));
    world.add([pod("large", 3000)]);
    world.pass(3);
    for at in 0..3 {
        world.add([pod(&format!("later-{at}"), 1000)]);
        world.remove(&format!("small-{at}"));
    }
    assert_eq!(world.did("bind")[4..], ["large"]);
}

#[test]
fn no_room_is_kept_where_the_pod_could_never_fit() {
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.add([pod("foreign", 2000).foreign_on("only"), pod("large", 3000)]);
    world.pass(10);
    world.add([pod("small", 1000)]);
    assert_eq!(world.did("bind"), ["small"]);
}

#[test]
fn a_namespace_that_gains_a_label_is_seen_by_selectors() {
    let namespace = |label| object("Namespace", "", "work").label("tier", label);
    let term = json!([{ "topologyKey": "host", "labelSelector": {}, "namespaceSelector": { "matchLabels": { "tier": "noisy" } } }]);
    let mut world = World::new(OPEN, [node("only", 4), namespace("noisy")]);
    world.add([pod("first", 1000)]);
    world.add([pod("shy", 1000).requires("podAntiAffinity", term)]);
    assert!(world.why("shy").ends_with("1 failing its pod anti-affinity by host"));
    world.add([namespace("quiet")]);
    assert_eq!(world.node_of("shy"), "only");
}

#[test]
fn pods_without_requests_are_spread() {
    // The smaller nodes would be full several times over, if the pods requested what they are scored as.
    for (cpus, memory) in [(8, "64Gi"), (1, "1Gi")] {
        let sized = |name| node(name, cpus).allocatable("memory", memory);
        let mut world = World::new(OPEN, ["a", "b", "c"].map(sized));
        world
            .add((0..90).map(|at| pod(&format!("p{at}"), 0).spec("containers", json!([{ "name": "main" }]))));
        let on = |node| world.bound().filter(|it| it.node() == node).count();
        assert_eq!(["a", "b", "c"].map(on), [30; 3]);
    }
}

/// Another scheduler's pod, for which that scheduler is clearing the node `only`.
fn nominee(millis: i64) -> Thing {
    let pod = pod("nominee", millis).spec("schedulerName", "default-scheduler").spec("priority", 10);
    pod.with(&["status", "nominatedNodeName"], "only")
}

#[test]
fn room_that_another_scheduler_has_nominated_is_held_against_pods_of_no_higher_priority() {
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.add([nominee(3000)]);
    world.add([pod("equal", 2000).spec("priority", 10), pod("beside", 1000)]);
    assert_eq!(world.did("bind"), ["beside"]);
    let why = world.why("equal");
    assert!(why.ends_with("1 nominated for another scheduler's pod"), "{why}");
    world.add([pod("higher", 1000).spec("priority", 11)]);
    world.restart();
    world.settle();
    assert_eq!(world.did("bind"), ["beside", "higher"]);
    world.add([world.pods["nominee"].clone().with(&["status", "nominatedNodeName"], "")]);
    assert_eq!(world.node_of("equal"), "only");
}

#[test]
fn a_nominated_pod_that_is_bound_counts_once() {
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.add([nominee(2000)]);
    world.add([world.pods["nominee"].clone().spec("nodeName", "only"), pod("ours", 2000)]);
    assert_eq!(world.node_of("ours"), "only");
}

#[test]
fn a_nominated_pod_keeps_its_host_ports_and_its_anti_affinity() {
    let port = |pod: Thing| pod.with(&["spec", "containers", "0", "ports"], json!([{ "hostPort": 80 }]));
    let avoiding = |pod: Thing, app: &str| {
        let term =
            json!({ "topologyKey": "host", "labelSelector": { "matchLabels": { "applicationId": app } } });
        pod.requires("podAntiAffinity", [term])
    };
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.add([avoiding(port(nominee(1)), "avoided")]);
    world.add([port(pod("web", 1)), pod("avoided", 1), avoiding(pod("shy", 1), "nominee"), pod("plain", 1)]);
    assert_eq!(world.did("bind"), ["plain"]);
    world.remove("nominee");
    assert_eq!(world.bound().count(), 4);
}
