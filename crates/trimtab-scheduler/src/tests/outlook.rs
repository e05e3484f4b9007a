//! What `why` is told about a pod that lacks room: the kind of lack, its holders, and whether it will preempt.

use serde_json::{Value, json};
use trimtab_api::outlook::Preemption;

use super::{
    gpus::{each, gang, gpu_pod, pods, task_gang, world},
    tenants::{namespace, within},
    world::{GPU, OPEN, Thing, World, queues},
};
use crate::why::leader::{Draft, Holdings, Report};

fn ask(world: &mut World, pod: &str) -> Report {
    let (pod, before) = (world.pods[pod].clone(), world.log.len());
    let report = Draft::take(&mut world.core, &pod.key(), pod.text("/metadata/uid")).finish();
    world.settle();
    assert_eq!(world.log.len(), before, "asking changed something");
    report
}

fn stored(world: &World, pod: &str) -> Value {
    json!(world.wait(&world.pods[pod]).unwrap().outlook.unwrap())
}

fn rival(pods: Vec<Thing>) -> Vec<Thing> {
    [namespace("rival").into(), each(pods, |it| within("rival", it.queue("root.hog")))].concat()
}

fn teams(hog: i64, due: i64) -> String {
    let team = |name, gpus| format!("{{name: {name}, resources: {{guaranteed: {{{GPU}: {gpus}}}}}}}");
    queues(&format!("{}, {}", team("hog", hog), team("default", due)))
}

#[test]
fn scattered_room_is_counted_and_only_the_console_names_its_users() {
    let mut world = world(OPEN, &[4]);
    let on = |at: usize| gpu_pod(&format!("r{at}"), 1).app("web").spec("nodeName", format!("a{at}"));
    world.add(rival((0..4).map(on).collect()));
    world.add([gpu_pod("p", 8)]);
    let preemption = json!({ "kind": "NoGrounds", "hasGuarantee": false, "byPriority": true });
    assert_eq!(
        stored(&world, "p"),
        json!({ "lack": { "kind": "Scattered", "resource": GPU }, "preemption": preemption })
    );
    world.pass(3);
    let report = ask(&mut world, "p");
    let users = json!([{ "namespace": "rival", "amount": "4", "workloads": [{ "name": "application web", "amount": "4" }] }]);
    let room = json!({
        "resource": GPU, "needed": "8", "nodes": 4, "capacity": "32", "free": "28", "mostFreeOnANode": "7",
        "users": users, "keptFor": [],
    });
    assert_eq!((json!(report.room), report.line.unwrap().place), (room, 1));
    assert_eq!(json!(Holdings::in_queue(world.state(), "root", GPU).unwrap().sum()), users);
}

#[test]
fn room_that_a_gang_has_reserved_or_holds_in_placeholders_is_kept_for_it() {
    let reserving = [pods("busy", 1, 8), gang("train", 4, 8)].concat();
    for (rivals, lack) in [(reserving, "Reserved"), (task_gang("train", 4, 8)[..1].into(), "InUse")] {
        let mut world = world(OPEN, &[4]);
        world.add(rival(rivals));
        world.pass(2);
        world.add([gpu_pod("p", 1)]);
        assert_eq!(stored(&world, "p")["lack"]["kind"], lack);
        let room = ask(&mut world, "p").room.unwrap();
        let amounts =
            [room.users, room.kept_for].map(|it| format!("{} in {}", it[0].amount, it[0].namespace));
        assert_eq!(amounts, ["8 in rival", "24 in rival"], "{lack}");
    }
}

#[test]
fn a_preemption_is_foretold_with_its_time_and_victims_and_so_is_one_that_finds_none() {
    for (guaranteed, victims) in [(0, 4), (16, 0)] {
        let mut world = world(&teams(guaranteed, 16), &[2]);
        world.add(rival(pods("hog", 4, 4)));
        world.add(gang("g", 2, 8));
        let Some(Preemption::May { at, ground }) =
            world.wait(&world.pods["g-1"]).unwrap().preemption().cloned()
        else {
            panic!("{}", stored(&world, "g-1"))
        };
        let none = Preemption::NoVictims { ground: ground.clone() };
        let expected = if victims > 0 { Preemption::Will { at, ground, victims } } else { none.clone() };
        assert_eq!(ask(&mut world, "g-1").outlook.unwrap().preemption, expected);
        world.now = at.as_millisecond() - 1;
        world.settle();
        assert_eq!(world.did("evict").len(), 0);
        world.pass(1);
        assert_eq!(world.did("evict").len(), victims);
        if victims == 0 {
            assert_eq!(stored(&world, "g-1")["preemption"], json!(none));
        }
    }
}

#[test]
fn a_pod_is_told_why_it_does_not_preempt() {
    let off = teams(0, 8).replacen("queues", "preemption: {enabled: false}, queues", 1);
    let cases = [
        (off, gang("g", 1, 8), "the queue file turns preemption off"),
        (teams(0, 8), each(gang("g", 1, 8), |it| it.spec("preemptionPolicy", "Never")), "is Never"),
        (teams(0, 8), gang("g", 2, 8), "would be above its guarantee, and does not preempt by priority"),
        (
            OPEN.into(),
            pods("g", 1, 8),
            "has no guarantee of what it asks for, and runs no pod of lower priority",
        ),
        (teams(0, 16), pods("g", 1, 9), "would not fit even if every other pod left"),
    ];
    for (file, waiting, words) in cases {
        let mut world = world(&file, &[2]);
        world.add(rival(pods("hog", 2, 8)));
        world.add(waiting);
        let told = world.wait(&world.pods["g-0"]).unwrap().preemption().unwrap().to_string();
        world.pass(100);
        assert!(told.ends_with(words) && world.did("evict").is_empty(), "{told}");
    }
}
