//! Gangs as wholes: in preemption, after a loss, and under a quota.

use serde::Deserialize;
use serde_json::json;

use super::{
    gpus::{each, gang, gpu_pod, owner, pods, racks, task_gang, world},
    tenants::{namespace, quota, within},
    world::{GPU, NAMESPACE, OPEN, Thing, World, object, queues},
};
use crate::{
    facts::{Object, PodFacts},
    names::{self, SchedulerNames},
};

fn teams(hog: i64, due: i64) -> String {
    let team = |name, gpus| format!("{{name: {name}, resources: {{guaranteed: {{{GPU}: {gpus}}}}}}}");
    queues(&format!("{}, {}", team("hog", hog), team("due", due)))
}

fn queued(queue: &str, pods: Vec<Thing>) -> Vec<Thing> {
    each(pods, |it| it.queue(queue))
}

fn with_min(min: usize, pods: Vec<Thing>) -> Vec<Thing> {
    each(pods, |it| it.annotation(names::KUEUE_COUNT, &min.to_string()))
}

#[test]
fn a_gang_goes_whole_and_members_above_its_minimum_first_and_singly() {
    for (min, gpus, left) in [(4, 1, 0), (3, 1, 3), (2, 16, 2), (3, 16, 0)] {
        let mut world = world(&teams(8, 16), &[4]);
        world.add(queued("hog", with_min(min, gang("g", 4, 8))));
        world.add(queued("due", if gpus == 1 { pods("p", 1, 1) } else { gang("p", 2, 8) }));
        world.pass(31);
        world.reap();
        assert_eq!(
            (world.running("g"), world.used(GPU, |it| it.labelled("job") == "p")),
            (left, gpus * 1000),
            "{min} {gpus}"
        );
    }
}

#[test]
fn after_a_restart_each_gang_takes_the_nodes_that_were_cleared_for_it() {
    let mut world = world(&teams(0, 32), &[2, 1]);
    let in_rack = |it: Thing| it.annotation(names::KUEUE_TOPOLOGY[0], "rack");
    let nominated = |pods: Vec<Thing>, nodes: &[&str]| -> Vec<_> {
        let pods = queued("due", pods).into_iter().zip(nodes);
        pods.map(|(pod, node)| pod.with(&["status", "nominatedNodeName"], *node)).collect()
    };
    let (free, racked) = (gang("free", 2, 4), each(gang("racked", 2, 8), in_rack));
    world.add([nominated(free, &["b0", "b0"]), nominated(racked, &["a0", "a1"])].concat());
    assert_eq!((world.nodes_of("free"), world.nodes_of("racked")), (vec!["b0", "b0"], vec!["a0", "a1"]));
}

#[test]
fn a_lone_pod_goes_before_a_gang_and_an_indivisible_gang_spares_nobody() {
    let mut world = world(&teams(0, 16), &[4]);
    let spec = json!({ "schedulingPolicy": { "gang": { "minCount": 2 } }, "disruptionMode": { "all": {} } });
    world.add([gpu_pod("lone", 8).queue("hog"), owner("NativeGroup", "g", spec)]);
    world.add(each(queued("hog", pods("g", 3, 8)), |it| {
        it.spec("schedulingGroup", json!({ "podGroupName": "g" }))
    }));
    world.add([gpu_pod("one", 8).queue("due")]);
    world.pass(31);
    assert_eq!(world.did("evict"), ["lone"]);
    world.add([gpu_pod("two", 8).queue("due")]);
    world.pass(31);
    assert_eq!(world.running("g"), 0);
}

#[test]
fn a_gang_evicts_nothing_unless_all_of_it_then_fits_and_binds_nothing_until_all_have_left() {
    let mut world = world(&teams(8, 32), &[3]);
    world.add(queued("hog", pods("hog", 6, 4)));
    world.add(queued("due", gang("large", 3, 8)));
    world.pass(100);
    assert_eq!(world.did("evict"), [""; 0]);
    world.remove_job("large");
    world.add(queued("due", gang("g", 2, 8)));
    world.pass(31);
    let victims: Vec<_> = world.did("evict").into_iter().map(str::to_owned).collect();
    assert_eq!(victims.len(), 4);
    for victim in victims {
        assert_eq!(world.running("g"), 0);
        world.add([gpu_pod(&format!("after-{victim}"), 4).queue("hog")]);
        world.remove(&victim);
    }
    assert_eq!(world.running("g"), 2);
}

#[test]
fn priority_preempts_within_a_queue_unless_a_file_defines_it_and_does_not_say_so() {
    let cases = [
        (OPEN.to_owned(), 1),
        (queues("{name: default}"), 0),
        (queues("{name: default, properties: {preemption.priority: enabled}}"), 1),
    ];
    for (file, evicted) in cases {
        let mut world = world(&file, &[1]);
        world.add(each(pods("low", 2, 4), |it| it.spec("priority", 10)));
        world.add([
            gpu_pod("equal", 4).nameless().spec("priority", 10),
            gpu_pod("high", 4).nameless().spec("priority", 1000),
        ]);
        world.pass(100);
        assert_eq!((world.reap().len(), world.node_of("high").is_empty()), (evicted, evicted == 0), "{file}");
    }
}

#[test]
fn priority_makes_room_under_the_queues_maximum_on_any_node() {
    let file = queues(&format!(
        "{{name: default, resources: {{max: {{{GPU}: 8}}}}, properties: {{preemption.priority: enabled}}}}"
    ));
    let mut world = world(&file, &[5]);
    world.add(pods("low", 4, 2));
    world.add([gpu_pod("high", 6).spec("priority", 1)]);
    world.pass(31);
    assert_eq!((world.reap().len(), world.used(GPU, |_| true)), (3, 8000));
}

#[test]
fn between_tenants_guarantees_decide_and_priorities_do_not() {
    let mut world = world(OPEN, &[1]);
    world.add(["acme", "acme/shop", "acme/lab"].into_iter().flat_map(namespace));
    world.add([quota("shop").annotation(names::QUEUE_GUARANTEED, &format!("{GPU}=4"))]);
    world.add(each(pods("lab", 2, 4), |it| within("lab", it).spec("priority", 10)));
    world.add([within("shop", gpu_pod("due", 4)), within("acme", gpu_pod("loud", 4)).spec("priority", 1000)]);
    world.pass(100);
    assert_eq!((world.reap().len(), world.node_of("due"), world.node_of("loud")), (1, "a0", ""));
}

#[test]
fn a_lost_members_room_is_kept_for_its_replacement() {
    let mut world = world(OPEN, &[2]);
    world.add(gang("g", 2, 8));
    world.add([gpu_pod("eager", 8).spec("preemptionPolicy", "Never").spec("priority", 9)]);
    world.remove("g-1");
    world.pass(30);
    world.add([gang("g", 2, 8)[1].clone().named("again")]);
    world.pass(600);
    assert_eq!((world.running("g"), world.node_of("eager"), world.did("evict").len()), (2, "", 0));
}

#[test]
fn after_a_drain_a_gang_is_mended_before_anybody_else_or_evicted_after_a_minute() {
    for has_room in [true, false] {
        let mut world = world(OPEN, &[4]);
        world.add([gpu_pod("other", 8)]);
        world.add(gang("g", 3, 8));
        world.add([gpu_pod("older", 8)]);
        world.add([world.nodes[world.node_of("g-2")].clone().spec("unschedulable", true)]);
        world.remove("g-2");
        world.add([gang("g", 3, 8)[2].clone().named("again")]);
        world.pass(59);
        assert_eq!(world.running("g"), 2);
        if has_room {
            world.remove("other");
        }
        world.pass(2);
        assert_eq!(world.running("g"), if has_room { 3 } else { 0 });
    }
}

#[test]
fn members_that_succeed_or_that_a_driver_removes_are_no_loss() {
    let mut world = world(OPEN, &[4]);
    world.add(each(gang("g", 2, 8), |it| it.owned_by("MPIJob", "g")));
    world.add(each(task_gang("s", 2, 8), |it| it.label("spark-app-selector", "s")));
    world.add([world.pods["g-0"].clone().with(&["status", "phase"], "Succeeded")]);
    world.remove("s-1");
    world.pass(200);
    world.restart();
    world.pass(200);
    assert_eq!((world.running("g"), world.running("s"), world.did("evict").len()), (1, 1, 0));

    // The last member is replaced alone.
    world.remove("g-1");
    world.add([gang("g", 2, 8)[1].clone().named("again").owned_by("MPIJob", "g")]);
    assert_eq!(world.running("g"), 1);
}

#[test]
fn a_gang_that_another_scheduler_or_release_started_in_part_is_left_running() {
    let mut world = world(OPEN, &[1]);
    let members = gang("g", 3, 8);
    world.add([members[0].clone().spec("nodeName", "a0"), members[1].clone()]);
    world.pass(600);
    assert_eq!(world.did("evict"), [""; 0]);
}

#[test]
fn killed_among_its_bindings_a_gang_is_completed_before_anybody_else() {
    for writes in 1..4 {
        let mut world = world(OPEN, &[0]);
        world.add(gang("g", 4, 8));
        world.kill_after = Some(writes);
        // It fits nowhere until the gang has been placed, and is first in the order afterwards.
        let near = json!([{ "topologyKey": "rack", "labelSelector": { "matchLabels": { "job": "g" } } }]);
        world.add([gpu_pod("urgent", 8).spec("priority", 9).requires("podAffinity", near)]);
        world.add(racks(&[4]));
        assert_eq!((world.restarts, world.running("g")), (1, 4));
    }
}

/// A ResourceQuota of 48 GPUs, with the status that its controller would give it.
fn count(world: &mut World) {
    let used: i64 = world.pods.values().map(|it| it.amount(GPU) / 1000).sum();
    let key = format!("requests.{GPU}");
    let quota = object("ResourceQuota", NAMESPACE, "gpus").spec("hard", json!({ &key: 48 }));
    world.add([quota.with(&["status", "used"], json!({ key: used }))]);
}

/// Creates those of a Job's missing pods that the quota allows, and the webhook if it is asked.
fn create(world: &mut World, job: &str, most: usize, asks: bool) {
    world.add([owner("Job", job, json!({ "parallelism": 4, "completions": 4 }))]);
    for pod in task_gang(job, 4, 8).into_iter().take(most) {
        let facts = PodFacts::read(Object::deserialize(&pod.0).unwrap(), &SchedulerNames::default()).unwrap();
        if world.pods.len() < 6
            && !world.pods.contains_key(pod.name())
            && !(asks && world.core.quota_refusing(facts).is_some())
        {
            world.add([pod]);
            count(world);
        }
    }
}

#[test]
fn under_a_quota_the_earlier_gang_gets_all_its_pods_first() {
    let mut world = world(OPEN, &[6]);
    for job in ["a", "b"] {
        create(&mut world, job, 4, true);
    }
    world.pass(3600);
    world.remove_job("a");
    count(&mut world);
    create(&mut world, "c", 4, true);
    world.pass(50);
    assert_eq!((world.pods.len(), world.bound().count()), (2, 0));
    for job in ["c", "b", "c"] {
        create(&mut world, job, 4, true);
    }
    assert_eq!((world.running("b"), world.running("c")), (4, 0));
    world.remove_job("b");
    count(&mut world);
    create(&mut world, "c", 4, true);
    assert_eq!((world.running("c"), world.did("evict").len()), (4, 0));
}

#[test]
fn two_gangs_that_each_got_half_of_a_quota_do_not_wait_for_ever() {
    let mut world = world(OPEN, &[6]);
    for job in ["b", "c"] {
        create(&mut world, job, 3, false);
    }
    world.pass(59);
    assert_eq!(world.did("evict"), [""; 0]);
    world.pass(2);
    assert_eq!(world.did("evict").iter().map(|it| &it[..1]).collect::<Vec<_>>(), ["c"]);
    count(&mut world);
    for job in ["c", "b"] {
        create(&mut world, job, 4, true);
    }
    assert_eq!(world.running("b"), 4);
}

#[test]
fn a_gang_whose_pods_never_come_loses_its_precedence() {
    let mut world = world(OPEN, &[6]);
    for job in ["a", "b"] {
        create(&mut world, job, 4, true);
    }
    world.remove_job("a");
    count(&mut world);
    world.pass(181);
    create(&mut world, "c", 4, true);
    assert_eq!(world.running("c"), 4);
}
