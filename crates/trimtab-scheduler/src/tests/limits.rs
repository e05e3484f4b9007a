//! Objects past a size limit: what is refused, what it is told, and what still counts.

use serde_json::{Map, Value, json};

use super::{
    tenants::quota,
    world::{GPU, NAMESPACE, OPEN, Thing, World, node, object, pod},
};
use crate::names;

/// A map of that many names, each to `1`.
pub fn numbered(count: usize) -> Map<String, Value> {
    (0..count).map(|at| (format!("a.io/r{at}"), json!("1"))).collect()
}

pub fn list(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn requesting(count: usize, pod: Thing) -> Thing {
    numbered(count).keys().fold(pod, |pod, name| pod.request(name, "1"))
}

fn spread(at: usize) -> Value {
    json!({ "topologyKey": at.to_string(), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule" })
}

fn gang_of(groups: &Value) -> Thing {
    pod("p", 1).annotation(names::TASK_GROUPS, &groups.to_string())
}

#[test]
fn a_pod_past_a_limit_waits_in_no_queue_and_names_the_limit() {
    let term = |_| json!({ "topologyKey": "host", "labelSelector": {} });
    let among = |count| json!([{ "key": "host", "operator": "In", "values": list(count, |at| json!(at.to_string())) }]);
    let claim = |at: usize| json!({ "persistentVolumeClaim": { "claimName": at.to_string() } });
    let p = || pod("p", 1);
    let cases = [
        (requesting(31, p()), "32 resource names"),
        (p().requires("podAffinity", list(65, term)), "64 pod affinity terms and topology spreads"),
        (p().spec("nodeSelector", numbered(513)), "512 selector requirements and tolerations"),
        (p().spec("tolerations", list(513, |_| json!({}))), "512 selector requirements and tolerations"),
        (
            p().spec("nodeSelector", numbered(200)).spec("topologySpreadConstraints", list(2, spread)),
            "512 selector requirements and tolerations",
        ),
        (
            p().requires(
                "nodeAffinity",
                json!({ "nodeSelectorTerms": [{ "matchExpressions": among(20_001) }] }),
            ),
            "20000 selector values",
        ),
        (p().spec("volumes", list(129, claim)), "128 volume claims, resource claims and inline disks"),
        (
            p().with(&["spec", "containers", "0", "ports"], list(1025, |at| json!({ "hostPort": at + 1 }))),
            "1024 host ports",
        ),
        (p().user("sue", &vec!["dev"; 1025]), "1024 groups in its identity"),
    ];
    for (pod, limit) in cases {
        let mut world = World::new(OPEN, [node("only", 4)]);
        world.add([pod]);
        assert_eq!(world.why("p"), format!("SchedulingSkipped: it has more than {limit}"));
        assert!(world.state().queues.apps.is_empty() && world.core.next_deadline().is_none(), "{limit}");
    }
}

#[test]
fn a_waiting_pod_that_grows_past_a_limit_leaves_its_queue() {
    let mut world = World::new(OPEN, []);
    world.add([pod("p", 1)]);
    world.add([world.pods["p"].clone().spec("tolerations", list(513, |_| json!({}))), node("only", 4)]);
    assert_eq!((world.state().pods.len(), world.log.len()), (0, 0));
}

#[test]
fn a_gang_past_a_limit_is_rejected() {
    let group = |name: &str, members: usize| json!({ "name": name, "minMember": members, "minResource": {} });
    let with = |mut group: Value, field: &str, value: Value| {
        group[field] = value;
        group
    };
    let spreads = list(3, spread);
    let cases = [
        (
            json!([with(group("g", 2), "minResource", numbered(1000).into())]),
            "task group g has more than 32 resource names",
        ),
        (json!([group("g", 10_001)]), "more than 10000 members"),
        (list(101, |at| group(&at.to_string(), 1)), "more than 100 task groups"),
        (json!([group(&"g".repeat(254), 1)]), "more than 253 bytes in a task group's name"),
        (
            json!([with(group("g", 10_000), "labels", numbered(1000).into())]),
            "more than 64 MiB of placeholders",
        ),
        (
            list(100, |at| with(group(&at.to_string(), 1), "topologySpreadConstraints", spreads.clone())),
            "more than 256 pod affinity terms and topology spreads",
        ),
    ];
    for (groups, limit) in cases {
        let mut world = World::new(OPEN, [node("only", 4)]);
        world.add([gang_of(&groups)]);
        world.pass(2);
        let message = world.pods["p"].text("/status/message");
        assert!(message.contains(limit) && world.log.len() == 1, "{message}\nwanted {limit}");
    }
}

#[test]
fn a_gang_whose_placeholders_are_refused_does_not_fill_the_line_of_writes() {
    let mut world = World::new(OPEN, [node("only", 4)]);
    world.put(gang_of(&json!([{ "name": "g", "minMember": 10_000, "minResource": {} }])));
    world.restart();
    world.core.advance(crate::time::Time(world.now + 2000));
    world.core.decide(256);
    assert!((1..=128).contains(&world.core.backlog()), "{} writes wait", world.core.backlog());
}

#[test]
fn a_bound_pod_past_a_limit_still_takes_the_room_that_its_node_has() {
    let mut world = World::new(OPEN, [node("only", 4).allocatable(GPU, "1")]);
    let bound = requesting(2000, pod("bound", 1000)).request(GPU, "1").spec("nodeName", "only");
    world.add([bound.spec("schedulerName", "other")]);
    world.add([pod("gpu", 1).request(GPU, "1"), pod("large", 3001), pod("fits", 3000)]);
    assert_eq!((world.did("bind"), &world.warnings[..]), (vec!["fits"], &["TooLarge"][..]));
    assert_eq!(world.state().cluster.nodes.values().next().unwrap().used.iter().count(), 4);
}

#[test]
fn a_node_past_a_limit_takes_no_pod_and_the_pod_is_told() {
    let mut resources = numbered(254);
    resources.extend(["cpu", "memory", "pods"].map(|name| (name.into(), json!("1T"))));
    let taint = |at: usize| json!({ "key": at.to_string(), "effect": "NoSchedule" });
    let nodes = [
        node("a", 4).with(&["status", "allocatable"], resources),
        node("b", 4).spec("taints", list(65, taint)),
    ];
    let mut world = World::new(OPEN, nodes);
    world.add([pod("p", 1).spec("tolerations", json!([{ "operator": "Exists" }]))]);
    let why = world.why("p");
    assert!(
        why.contains("1 with more than 256 resource names") && why.contains("1 with more than 64 taints"),
        "{why}"
    );
}

#[test]
fn a_namespace_or_a_quota_past_a_limit_is_reported() {
    let terms = Value::from(numbered(257)).to_string();
    let namespace = object("Namespace", "", NAMESPACE).annotation(names::NAMESPACE_QUOTA, &terms);
    let mut hard: Map<_, _> =
        numbered(256).into_iter().map(|it| (format!("requests.{}", it.0), it.1)).collect();
    hard.insert("requests.cpu".into(), json!("0"));
    let mut world = World::new(OPEN, [node("only", 4), namespace, quota(NAMESPACE).spec("hard", hard)]);
    world.add([pod("p", 1)]);
    assert_eq!(world.warnings, ["InvalidNamespace", "InvalidQuota"]);
    assert!(world.why("p").contains("a maximum of 0 vcore"));
}
