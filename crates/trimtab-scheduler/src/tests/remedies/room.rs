//! The cases in which a job lacks room, on the nodes or in a queue.

use serde_json::json;
use trimtab_api::remedy::Remedy;

use super::{Case, Step, case, resubmit};
use crate::{
    names,
    tests::{
        gpus::{each, gang, gpu_pod, owner, pods, task_gang, world},
        world::{GPU, OPEN, Thing, World, node, queues},
    },
};

const FREE_ROOM: Step = (Remedy::FreeRoom, |it| it.remove_job("hog"));
const FREE_LIMIT: Step = (Remedy::FreeLimit, |it| it.remove_job("hog"));
const ADD_NODES: Step =
    (Remedy::AddNodes, |it| it.add([node("new", 64).allocatable(GPU, "64").label("rack", "z")]));
const ASK_FOR_LESS: Step = (Remedy::AskForLess, |it| resubmit(it, pods("g", 1, 1)));
const RAISE_LIMIT: Step = (Remedy::RaiseLimit, |it| it.configure(&capped(64)));
const AWAIT_TURN: Step = (Remedy::AwaitTurn, |it| {
    it.remove_job("hog");
    assert_eq!(it.running("ahead"), 2);
    it.remove_job("ahead");
});
const RELAX: Step = (Remedy::RelaxConstraint, |it| resubmit(it, pods("g", 1, 1)));
const AWAIT_PREEMPTION: Step = (Remedy::AwaitPreemption, |it| {
    it.pass(31);
    it.reap();
});

fn capped(gpus: usize) -> String {
    queues(&format!("{{name: default, resources: {{max: {{{GPU}: {gpus}}}}}}}"))
}

/// Each list arrives once the scheduler has dealt with the one before.
fn after<const N: usize>(file: &str, racks: &[usize], arrivals: [Vec<Thing>; N]) -> World {
    let mut world = world(file, racks);
    for things in arrivals {
        world.add(things);
    }
    world
}

fn hogs_on(nodes: &[&str]) -> Vec<Thing> {
    pods("hog", nodes.len(), 1).into_iter().zip(nodes).map(|(pod, node)| pod.spec("nodeName", node)).collect()
}

fn outranking() -> World {
    after(OPEN, &[1], [pods("hog", 1, 8), each(pods("g", 1, 8), |it| it.spec("priority", 1))])
}

fn with_port(pods: Vec<Thing>) -> Vec<Thing> {
    each(pods, |it| it.with(&["spec", "containers", "0", "ports"], json!([{ "hostPort": 80 }])))
}

pub fn no_node_fits() -> Vec<Case> {
    let elsewhere =
        || after(OPEN, &[1], [each(pods("g", 1, 1), |it| it.spec("nodeSelector", json!({ "rack": "z" })))]);
    let smaller: Step = (Remedy::SmallerPods, |it| resubmit(it, pods("g", 2, 4)));
    vec![
        case(|| after(OPEN, &[1], [pods("hog", 1, 8), pods("g", 1, 8)]), [FREE_ROOM, ADD_NODES]),
        case(|| after(OPEN, &[2], [hogs_on(&["a0", "a1"]), pods("g", 1, 8)]), [FREE_ROOM, smaller]),
        case(|| after(OPEN, &[2], [pods("g", 1, 9)]), [ASK_FOR_LESS, ADD_NODES]),
        case(|| after(OPEN, &[2], [pods("hog", 1, 8), gang("ahead", 2, 8), pods("g", 1, 1)]), [AWAIT_TURN]),
        case(elsewhere, [RELAX, ADD_NODES]),
        case(
            || after(OPEN, &[1], [with_port(pods("hog", 1, 1)), with_port(pods("g", 1, 1))]),
            [RELAX, ADD_NODES],
        ),
        case(outranking, [AWAIT_PREEMPTION, FREE_ROOM, ADD_NODES]),
    ]
}

pub fn gang_exceeds_cluster() -> Vec<Case> {
    fn stating(gpus: usize) -> Vec<Thing> {
        let group = owner("PluginsGroup", "g", json!({ "minMember": 2, "minResources": { GPU: gpus } }));
        [vec![group], each(pods("g", 2, 1), |it| it.label(names::COSCHEDULING_GROUP, "g"))].concat()
    }
    vec![
        case(|| after(OPEN, &[1], [hogs_on(&["a0"]), stating(8)]), [FREE_ROOM, ADD_NODES]),
        case(|| after(OPEN, &[1], [stating(9)]), [ASK_FOR_LESS, ADD_NODES]),
    ]
}

pub fn gang_does_not_fit() -> Vec<Case> {
    fn in_one_rack() -> Vec<Thing> {
        each(gang("g", 2, 8), |it| it.annotation(names::KUEUE_TOPOLOGY[0], "rack"))
    }
    let anywhere =
        || -> Step { (Remedy::RelaxTopology { level: "rack".into() }, |it| resubmit(it, gang("g", 2, 8))) };
    vec![
        case(|| after(OPEN, &[2], [pods("hog", 1, 8), gang("g", 2, 8)]), [FREE_ROOM, ADD_NODES]),
        case(|| after(OPEN, &[2], [gang("g", 3, 8)]), [ASK_FOR_LESS, ADD_NODES]),
        case(|| after(OPEN, &[1, 1], [in_one_rack()]), [anywhere(), ASK_FOR_LESS]),
        case(|| after(OPEN, &[2, 2], [hogs_on(&["a0", "b0"]), in_one_rack()]), [FREE_ROOM, anywhere()]),
    ]
}

pub fn queue_limit() -> Vec<Case> {
    let one_at_a_time = || {
        let file = queues("{name: default, maxapplications: 1}");
        after(&file, &[2], [each(pods("hog", 1, 1), |it| it.app("hog")), pods("g", 1, 1)])
    };
    let end_application: Step = (Remedy::FreeLimit, |it| {
        it.remove_job("hog");
        it.pass(31);
    });
    vec![
        case(|| after(&capped(8), &[2], [pods("hog", 1, 8), pods("g", 1, 8)]), [FREE_LIMIT, RAISE_LIMIT]),
        case(|| after(&capped(4), &[2], [pods("g", 1, 8)]), [ASK_FOR_LESS, RAISE_LIMIT]),
        case(one_at_a_time, [end_application, RAISE_LIMIT]),
    ]
}

pub fn queue_reserved() -> Vec<Case> {
    let build = || after(&capped(16), &[6], [pods("hog", 1, 8), gang("ahead", 2, 8), pods("g", 1, 1)]);
    vec![case(build, [AWAIT_TURN, RAISE_LIMIT])]
}

pub fn node_clearing() -> Vec<Case> {
    let build = || {
        let mut world = outranking();
        world.pass(31);
        world
    };
    vec![case(build, [(Remedy::Wait, |it| drop(it.reap()))])]
}

pub fn rejected() -> Vec<Case> {
    /// The pods of a ReplicaSet wait, where others would fail.
    fn rejecting(file: &str, pods: Vec<Thing>) -> World {
        let mut world = after(file, &[2], [each(pods, |it| it.owned_by("ReplicaSet", "g"))]);
        world.pass(2);
        world
    }
    let choose: Step =
        (Remedy::ChooseQueue, |it| resubmit(it, each(pods("g", 1, 1), |it| it.queue("root.other"))));
    let provide: Step = (Remedy::ProvideQueue, |it| it.configure(&capped(8)));
    let redeclare: Step = (Remedy::Redeclare, |it| resubmit(it, task_gang("g", 2, 1)));
    let oversized = || {
        let groups = json!([{ "name": "all", "minMember": 20_000, "minResource": { "cpu": 1 } }]).to_string();
        rejecting(OPEN, each(task_gang("g", 1, 1), |it| it.annotation(names::TASK_GROUPS, &groups)))
    };
    vec![
        case(|| rejecting(&queues("{name: other}"), pods("g", 1, 1)), [choose, provide]),
        case(|| rejecting(&capped(8), task_gang("g", 2, 8)), [ASK_FOR_LESS, RAISE_LIMIT]),
        case(oversized, [redeclare]),
    ]
}

pub fn no_queue() -> Vec<Case> {
    let build = || {
        let running = gpu_pod("first", 1).app("g").spec("nodeName", "a0");
        after(&queues("{name: other}"), &[1], [vec![running], each(pods("g", 1, 1), |it| it.app("g"))])
    };
    vec![case(build, [(Remedy::ProvideQueue, |it| it.configure(&capped(8)))])]
}
