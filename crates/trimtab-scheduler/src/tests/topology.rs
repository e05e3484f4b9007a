//! Which domain a gang gets.

use serde_json::json;

use super::{
    gpus::{each, gang, gpu_pod, owner, pods, racks, world},
    world::{GPU, OPEN, Thing, World, object},
};
use crate::names::{KAI_TOPOLOGY, KUEUE_TOPOLOGY};

fn requiring(level: &str, pods: Vec<Thing>) -> Vec<Thing> {
    each(pods, |it| it.annotation(KUEUE_TOPOLOGY[0], level))
}

fn preferring(level: &str, pods: Vec<Thing>) -> Vec<Thing> {
    each(pods, |it| it.annotation(KUEUE_TOPOLOGY[1], level))
}

fn racks_of(world: &World, job: &str) -> String {
    world.nodes_of(job).iter().map(|it| &it[..1]).collect()
}

#[test]
fn a_gang_gets_the_tightest_domain_that_holds_it_in_every_dialect() {
    let native = json!({ "schedulingPolicy": { "gang": { "minCount": 2 } }, "schedulingConstraints": { "topology": [{ "key": "rack" }] } });
    let kai = json!({ "minMember": 2, "topologyConstraint": { "requiredTopologyLevel": "rack" } });
    let job = owner("Job", "g", json!({ "parallelism": 2 })).annotation(KAI_TOPOLOGY[0], "rack");
    let near = json!([{ "topologyKey": "rack", "labelSelector": { "matchLabels": { "job": "g" } } }]);
    let with = |object: Thing, change: &dyn Fn(Thing) -> Thing| {
        [vec![object], each(pods("g", 2, 8), change)].concat()
    };
    let cases = [
        requiring("rack", gang("g", 2, 8)),
        preferring("rack", gang("g", 2, 8)),
        each(gang("g", 2, 8), |it| it.requires("podAffinity", &near)),
        with(owner("NativeGroup", "g", native), &|it| {
            it.spec("schedulingGroup", json!({ "podGroupName": "g" }))
        }),
        with(owner("KaiGroup", "g", kai), &|it| it.annotation("pod-group-name", "g")),
        with(job, &|it| it.owned_by("Job", "g")),
    ];
    for (at, things) in cases.into_iter().enumerate() {
        let mut world = world(OPEN, &[2, 4, 2, 1]);
        world.add([gpu_pod("one", 1).spec("nodeName", "a1")]);
        world.add(things);
        assert_eq!(racks_of(&world, "g"), "cc", "case {at}");
    }
}

#[test]
fn a_requirement_waits_where_a_preference_spreads_over_the_fewest_domains() {
    let mut world = world(OPEN, &[2, 3, 1, 3]);
    world.add(requiring("rack", gang("strict", 4, 8)));
    assert!(
        world
            .why("strict-0")
            .ends_with("needs room for 4 pods with the same node label rack, and there is room for 3")
    );
    world.add(preferring("rack", gang("g", 7, 8)));
    assert_eq!(racks_of(&world, "g"), "bbbcddd");
}

#[test]
fn a_preference_climbs_the_levels_of_a_topology_object() {
    // Racks of the same name in two blocks are two racks.
    let in_block = |block: &str, sizes| {
        each(racks(sizes), |it| it.clone().named(format!("{block}-{}", it.name())).label("block", block))
    };
    let mut world = World::new(
        OPEN,
        [in_block("x", &[2, 1]), in_block("y", &[2, 2, 2]), in_block("z", &[2, 2])].concat(),
    );
    let levels = json!([{ "nodeLabel": "block" }, { "nodeLabel": "rack" }, { "nodeLabel": "host" }]);
    world.add([object("Topology", "", "default").spec("levels", levels)]);
    world.add(preferring("rack", gang("g", 4, 8)));
    assert_eq!(world.nodes_of("g"), ["z-a0", "z-a1", "z-b0", "z-b1"]);
    world.add(requiring("rack", gang("h", 3, 8)));
    assert_eq!(world.running("h"), 0);
}

#[test]
fn small_members_fill_the_fewest_nodes() {
    let mut world = world(OPEN, &[4]);
    world.add(
        [(2, "a0"), (2, "a1"), (4, "a2"), (6, "a3")]
            .map(|(gpus, node)| gpu_pod(node, gpus).spec("nodeName", node)),
    );
    world.add(requiring("rack", gang("g", 7, 2)));
    assert_eq!(world.nodes_of("g"), ["a0", "a0", "a0", "a1", "a1", "a1", "a3"]);
}

#[test]
fn unlike_members_and_their_anti_affinity_count() {
    let mut world = world(OPEN, &[2, 3]);
    let apart = json!([{ "topologyKey": "host", "labelSelector": { "matchLabels": { "job": "g" } } }]);
    world.add(requiring("rack", each(gang("g", 3, 1), |it| it.requires("podAntiAffinity", &apart))));
    assert_eq!(racks_of(&world, "g"), "bbb");
    let mut members = gang("h", 3, 8);
    members[0] = members[0].clone().request(GPU, "1");
    world.add(requiring("rack", members));
    assert_eq!(world.running("h"), 0);
}

#[test]
fn victims_are_sought_in_the_domain_where_they_cost_least() {
    let mut world = world(OPEN, &[2, 2]);
    let full = [("a0", 5), ("a1", 1), ("b0", 2), ("b1", 3)];
    world.add(full.map(|(node, priority)| {
        gpu_pod(&format!("on-{node}"), 8).spec("nodeName", node).spec("priority", priority)
    }));
    world.add(requiring("rack", each(gang("g", 2, 8), |it| it.spec("priority", 9))));
    world.pass(31);
    world.reap();
    assert_eq!((world.did("evict"), &*racks_of(&world, "g")), (vec!["on-b0", "on-b1"], "bb"));
}

#[test]
fn a_replacement_and_a_member_above_the_minimum_return_to_their_gangs_domain() {
    let mut world = world(OPEN, &[3, 4]);
    world.add([gpu_pod("other", 8).spec("nodeName", "a2")]);
    let member = |name: &str| requiring("rack", gang("g", 2, 8))[0].clone().named(name);
    world.add(["g-0", "g-1"].map(member));
    world.add([world.nodes[world.node_of("g-1")].clone().spec("unschedulable", true)]);
    world.remove("g-1");
    world.restart();
    world.add(["again", "extra"].map(member));
    assert_eq!(racks_of(&world, "g"), "a");
    world.remove("other");
    assert_eq!((&*racks_of(&world, "g"), world.node_of("extra")), ("aa", ""));
}
