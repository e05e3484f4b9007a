//! Preemption: whom it takes and spares, and by seeded histories that it is never in vain and always ends.

use fastrand::Rng;
use serde_json::json;

use super::{
    seeds,
    world::{Thing, World, node, object, pod, queues},
};
use crate::{
    action::{Action, Write},
    model::Timer,
    names,
    wait_reason::WaitReason,
};

const DUE: &str = "{name: due, resources: {guaranteed: {vcore: 2}}}";

/// One full node of `root.hog`'s pods, and then `claimant` for as long as it takes. Returns the victims.
fn victims(children: &str, hogs: [Thing; 3], claimant: Thing) -> Vec<String> {
    let mut world = World::new(&queues(children), [node("only", 3)]);
    world.watcher = World::assert_room;
    world.add(hogs.map(|it| it.queue("root.hog")));
    world.add([claimant]);
    world.pass(29);
    assert!(world.did("evict").is_empty());
    world.pass(60);
    let victims: Vec<_> = world.reap().iter().map(|it| it.name().to_owned()).collect();
    assert_eq!(world.pods["claimant"].is_waiting(), victims.is_empty());
    victims
}

/// One node that `root.hog`'s pods fill, beside this other queue.
fn full(other: &str) -> World {
    let mut world = World::new(&queues(&format!("{{name: hog}}, {other}")), [node("only", 3)]);
    world.add(hogs().map(|it| it.queue("root.hog")));
    world
}

fn hogs() -> [Thing; 3] {
    ["first", "older", "newer"].map(|name| pod(name, 1000).app("hogs"))
}

fn claimant(millis: i64) -> Thing {
    pod("claimant", millis).queue("root.due")
}

#[test]
fn the_newest_go_first_and_those_that_ask_to_be_spared_last() {
    let children = format!("{{name: hog}}, {DUE}");
    assert_eq!(victims(&children, hogs(), claimant(1000)), ["newer"]);
    assert_eq!(victims(&children, hogs(), claimant(2000)), ["newer", "older"]);
    let [first, older, newer] = hogs();
    let spared = newer.annotation(names::ALLOW_PREEMPTION, "false");
    assert_eq!(victims(&children, [first, older, spared], claimant(2000)), ["first", "older"]);
}

#[test]
fn the_least_important_victim_is_evicted_first() {
    let mut world = full(DUE);
    world.add([claimant(2000)]);
    world.pass(31);
    assert_eq!(world.did("evict"), ["newer", "older"]);
}

#[test]
fn nothing_is_taken_without_a_claim_or_against_a_rule() {
    let hog = |settings| format!("{{name: hog, {settings}}}, {DUE}");
    let cases = [
        ("{name: hog}, {name: due}".into(), claimant(1000)),
        (hog("parent: false"), claimant(1000).spec("preemptionPolicy", "Never")),
        (hog("parent: false"), claimant(1000).spec("priority", -1)),
        (hog("parent: false"), claimant(1000).spec("nodeSelector", json!({ "host": "other" }))),
        (hog("resources: {guaranteed: {vcore: 2}}"), claimant(2000)),
        (hog("properties: {preemption.policy: disabled}"), claimant(1000)),
        (hog("properties: {priority.offset: '1'}"), claimant(1000)),
        ("{name: hog}, {name: due, resources: {guaranteed: {vcore: 2}}, properties: {preemption.policy: fence}}".into(), claimant(1000)),
    ];
    for (children, claimant) in cases {
        assert_eq!(victims(&children, hogs(), claimant), [""; 0], "{children}");
    }
}

#[test]
fn nothing_is_taken_while_the_partition_has_preemption_off() {
    let config = queues(&format!("{{name: hog}}, {DUE}"));
    let config = config.replacen("queues", "preemption: {enabled: false}, queues", 1);
    let mut world = World::new(&config, [node("only", 3)]);
    world.add(hogs().map(|it| it.queue("root.hog")));
    world.add([claimant(1000)]);
    world.pass(90);
    assert_eq!((world.did("evict").len(), world.pods["claimant"].is_waiting()), (0, true));
}

#[test]
fn outsiders_reach_into_a_fence_and_compare_only_its_offset() {
    let children =
        format!("{{name: hog, properties: {{preemption.policy: fence, priority.policy: fence}}}}, {DUE}");
    assert_eq!(victims(&children, hogs().map(|it| it.spec("priority", 100)), claimant(1000)), ["newer"]);
}

const GUARDED: &str = "{name: hog, resources: {guaranteed: {vcore: 3}}}";

fn naming(node: &str, pod: Thing) -> Thing {
    let term = json!({ "nodeSelectorTerms": [{ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] }] });
    pod.requires("nodeAffinity", term)
}

fn naming_its_node(pod: Thing) -> Thing {
    naming("only", pod)
}

fn pinned(pod: Thing) -> Thing {
    pinned_to("only", pod)
}

pub fn pinned_to(node: &str, pod: Thing) -> Thing {
    let owner = json!({ "kind": "DaemonSet", "uid": "set", "controller": true });
    naming(node, pod).with(&["metadata", "ownerReferences"], [owner])
}

#[test]
fn a_pinned_pod_evicts_only_lower_priorities_unless_its_queue_is_below_its_guarantee() {
    let daemon = |priority: i32| pinned(claimant(1000)).spec("priority", priority);
    assert_eq!(victims("{name: hog}, {name: due}", hogs(), daemon(0)), [""; 0]);
    assert_eq!(victims("{name: hog}, {name: due}", hogs(), daemon(0).queue("root.hog")), [""; 0]);
    assert_eq!(victims("{name: hog}, {name: due}", hogs(), daemon(1)), ["newer"]);
    assert_eq!(victims(&format!("{{name: hog}}, {DUE}"), hogs(), daemon(0)), ["newer"]);
    assert_eq!(victims(&format!("{GUARDED}, {DUE}"), hogs(), daemon(0)), [""; 0]);
}

#[test]
fn a_pinned_pod_of_higher_priority_clears_its_node_whatever_is_guaranteed_and_is_never_a_victim() {
    let daemon = pinned(claimant(1000)).spec("priority", 1);
    assert_eq!(victims(&format!("{GUARDED}, {{name: due}}"), hogs(), daemon), ["newer"]);
    assert_eq!(victims(&format!("{{name: hog}}, {DUE}"), hogs().map(pinned), claimant(1000)), [""; 0]);
}

#[test]
fn naming_a_node_does_not_pin_a_pod_that_no_daemon_set_owns() {
    assert_eq!(victims(&format!("{GUARDED}, {DUE}"), hogs(), naming_its_node(claimant(1000))), [""; 0]);
    assert_eq!(
        victims(&format!("{{name: hog}}, {DUE}"), hogs().map(naming_its_node), claimant(1000)),
        ["newer"]
    );
}

#[test]
fn a_pinned_pod_takes_no_victim_outside_its_fence() {
    let children = "{name: hog}, {name: due, properties: {preemption.policy: fence}}";
    assert_eq!(victims(children, hogs(), pinned(claimant(1000)).spec("priority", 1)), [""; 0]);
}

#[test]
fn a_disruption_budget_is_broken_only_if_it_must_be() {
    let mut world = World::new(&queues(&format!("{{name: hog}}, {DUE}")), [node("a", 1), node("b", 1)]);
    let selector = json!({ "matchLabels": { "applicationId": "guarded" } });
    world.add([object("PodDisruptionBudget", "work", "budget").spec("selector", selector)]);
    world.add(["guarded", "free"].map(|name| pod(name, 1000).queue("root.hog")));
    world.add(["one", "two"].map(|name| pod(name, 1000).queue("root.due")));
    world.pass(31);
    assert_eq!(world.did("evict"), ["free", "guarded"]);
}

#[test]
fn cleared_room_is_held_for_the_preemptor_across_a_restart() {
    let mut world = full(DUE);
    world.add([claimant(2000), pod("sneak", 1000).queue("root.hog").spec("priority", 9)]);
    world.pass(31);
    assert_eq!(world.why("claimant"), "SchedulingSkipped: it waits for other pods to leave node only");
    world.add([world.pods["claimant"].clone().with(&["status", "nominatedNodeName"], "only")]);
    world.restart();
    world.settle();
    world.remove("newer");
    world.remove("older");
    assert_eq!((world.did("evict").len(), &world.did("bind")[3..]), (2, &["claimant"][..]));
}

#[test]
fn a_long_delay_is_kept_and_a_pod_that_goes_before_it_leaves_no_timer() {
    let due = "{name: due, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 10h}}";
    let mut world = full(due);
    world.add([claimant(1000)]);
    world.remove("claimant");
    world.pass(3 * 3600);
    assert_eq!(world.core.next_deadline(), None);
    world.add([claimant(1000)]);
    world.pass(10 * 3600 - 1);
    assert_eq!(world.did("evict"), [""; 0]);
    world.pass(2);
    assert_eq!(world.did("evict"), ["newer"]);
}

#[test]
fn a_victim_that_never_goes_is_given_up_on() {
    let mut world = full(DUE);
    world.add([claimant(1000)]);
    world.pass(700);
    world.remove("older");
    assert_eq!((world.did("evict"), world.node_of("claimant")), (vec!["newer", "older"], "only"));
}

#[test]
fn a_lowered_maximum_evicts_only_if_that_is_asked_for_and_keeps_guarantees() {
    let config = |max, is_on| {
        let leaves = "{name: kept, resources: {guaranteed: {vcore: 2}}}, {name: free}";
        let parent = format!(
            "{{name: p, resources: {{max: {{vcore: {max}}}}}, properties: {{quota.preemption.delay: 1m}}, queues: [{leaves}]}}"
        );
        let switch = format!("preemption: {{quotapreemptionenabled: {is_on}}}, queues");
        queues(&parent).replacen("queues", &switch, 1)
    };
    let mut world = World::new(&config(8, false), [node("only", 8)]);
    world.add(["free-1", "free-2"].map(|name| pod(name, 1000).queue("root.p.free")));
    world.add(["kept-1", "kept-2", "kept-3"].map(|name| pod(name, 1000).queue("root.p.kept")));
    world.configure(&config(3, false));
    world.pass(100);
    world.configure(&config(3, true));
    world.pass(59);
    assert_eq!(world.did("evict"), [""; 0]);
    world.pass(200);
    assert_eq!(world.did("evict"), ["kept-3", "free-2"]);
}

#[test]
fn queues_that_cannot_be_brought_down_keep_one_timer_each() {
    let shielded = |name: &str, seconds: u32| {
        let properties = format!("{{preemption.policy: disabled, quota.preemption.delay: {seconds}s}}");
        format!("{{name: {name}, resources: {{max: {{vcore: 1}}}}, properties: {properties}}}")
    };
    let config = queues(&format!("{}, {}", shielded("a", 61), shielded("b", 67)));
    let config = config.replacen("queues", "preemption: {quotapreemptionenabled: true}, queues", 1);
    let mut world = World::new(&config, [node("only", 4)]);
    world.add(["a", "b"].map(|name| pod(name, 2000).queue(name).spec("nodeName", "only")));
    world.configure(&config);
    world.pass(1000);
    assert_eq!(world.state().timers.iter().filter(|it| it.1 == Timer::Quotas).count(), 2);
}

/// Each queue with its guarantee in CPUs. `root.p` also has a maximum.
const GUARANTEES: [(&str, i64); 5] =
    [("root.p", 8), ("root.p.a", 4), ("root.p.b", 3), ("root.c", 6), ("root.d", 0)];
const MAX_OF_P: i64 = 10;

/// A preemptor counts from when room is held for it.
fn staying(world: &World, queue: &str) -> i64 {
    let has_room = |pod: &&Thing| {
        let reason = world.state().wait_reason(&pod.key());
        !pod.is_waiting() || matches!(reason.as_deref(), Some(WaitReason::NodeClearing { .. }))
    };
    let stays = |pod: &&Thing| !pod.is_terminating() && pod.labelled("queue").starts_with(queue);
    world.pods.values().filter(has_room).filter(stays).map(|it| it.amount("cpu")).sum()
}

fn check(world: &World, action: &Action) {
    world.assert_room(action);
    let pod = &world.pods[action.pod.key.name()];
    let is_in = |queue: &str| pod.labelled("queue").starts_with(queue);
    match &action.write {
        Write::Preempt { message } => {
            // Within a queue that the two share, one pod only takes another's place.
            for (queue, due) in GUARANTEES.into_iter().filter(|it| is_in(it.0) && !message.contains(it.0)) {
                let left = staying(world, queue) - pod.amount("cpu");
                assert!(left >= due * 1000, "{} takes {queue} below its guarantee", pod.name());
            }
        }
        Write::Bind { .. } if is_in("root.p") => {
            let used = world.used("cpu", |it| it.labelled("queue").starts_with("root.p"));
            assert!(used + pod.amount("cpu") <= MAX_OF_P * 1000, "{} passes the maximum", pod.name());
        }
        _ => {}
    }
}

#[test]
fn it_evicts_only_for_a_pod_that_then_fits_keeps_guarantees_and_settles() {
    let [p, a, b, c, _] = GUARANTEES.map(|it| format!("guaranteed: {{vcore: {}}}", it.1));
    let within = format!("{{name: a, resources: {{{a}}}}}, {{name: b, resources: {{{b}}}}}");
    let config = queues(&format!(
        "{{name: p, resources: {{{p}, max: {{vcore: {MAX_OF_P}}}}}, queues: [{within}]}}, {{name: c, resources: {{{c}}}}}, {{name: d}}"
    ));
    let mut evictions = 0;
    for seed in seeds(40) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let nodes = (0..4).map(|at| node(&format!("node-{at}"), random.i64(3..7)));
        let mut world = World::new(&config, nodes);
        world.watcher = check;
        let mut leaves = ["root.p.a", "root.p.b", "root.c", "root.d"];
        random.shuffle(&mut leaves);
        for leaf in leaves {
            let mut one = |at| {
                pod(&format!("{leaf}-{at}"), 500 * random.i64(1..6))
                    .queue(leaf)
                    .spec("priority", random.i32(0..2))
            };
            world.add((0..10).map(&mut one).collect::<Vec<_>>());
        }
        let mut quiet_rounds = 0;
        for round in 0.. {
            assert!(round < 40, "it does not settle");
            world.pass(45);
            let nominated =
                |pod: &&Thing| pod.is_waiting() && world.why(pod.name()).contains("to leave node");
            let described = |pod: &Thing| (pod.name().to_owned(), world.why(pod.name()));
            let preemptors: Vec<_> = world.pods.values().filter(nominated).map(described).collect();
            // They go one at a time, in any order, and their owners make them again.
            let mut victims: Vec<_> = world.pods.values().filter(|it| it.is_terminating()).cloned().collect();
            random.shuffle(&mut victims);
            for victim in &victims {
                let shares_maximum =
                    |name: &str| name.starts_with("root.p") && victim.name().starts_with("root.p");
                let is_needed =
                    preemptors.iter().any(|it| it.1.ends_with(victim.node()) || shares_maximum(&it.0));
                assert!(is_needed, "{} is evicted for nobody", victim.name());
                world.remove(victim.name());
                let again =
                    pod(&format!("{}+", victim.name()), victim.amount("cpu")).queue(victim.labelled("queue"));
                world.add([again.spec("priority", &victim.0["spec"]["priority"])]);
            }
            for (name, why) in preemptors {
                let node = world.node_of(&name);
                assert!(!node.is_empty() && why.ends_with(node), "{name} preempted in vain");
            }
            evictions += victims.len();
            quiet_rounds = if victims.is_empty() { quiet_rounds + 1 } else { 0 };
            if quiet_rounds == 3 {
                break;
            }
        }
    }
    assert!(evictions > 40, "the histories are too tame: {evictions} evictions");
}
