//! Placement rules, access, limits, and what a new configuration does to running applications.

use serde_json::json;

use super::world::{OPEN, Thing, World, node, object, pod, queues};
use crate::{facts::PodFacts, names};

/// The queue that these rules give a pod, or why it is rejected.
fn placed(rules: &str, pod: Thing) -> String {
    let text = format!(
        "partitions: [{{name: default, placementrules: [{rules}], queues: [{{name: root, queues: [
           {{name: open, parent: true, submitacl: '*'}}, {{name: team, submitacl: ' dev'}}, {{name: admin, adminacl: sue}}]}}]}}]"
    );
    let namespace = object("Namespace", "", "work").annotation(names::PARENT_QUEUE, "root.open");
    let mut world = World::new(&text, [node("a", 4), namespace]);
    world.add([pod]);
    world.pass(2);
    let pod = &world.pods["p"];
    if pod.is_failed() {
        format!("{}: {}", pod.text("/status/reason"), pod.text("/status/message"))
    } else {
        world.queue_of("p").into()
    }
}

#[test]
fn the_first_rule_that_yields_a_usable_queue_wins() {
    let by = |user, queue| pod("p", 1).user(user, &["dev"]).queue(queue);
    let in_open = "create: true, parent: {name: fixed, value: root.open}";
    let cases = [
        ("{name: provided}".into(), by("bob", "Team"), "root.team"),
        ("{name: provided}".into(), by("sue", "root.admin"), "root.admin"),
        ("{name: provided}, {name: fixed, value: team}".into(), by("bob", "root.admin"), "root.team"),
        (format!("{{name: user, {in_open}}}"), by("Ann.Lee", ""), "root.open.ann_dot_lee"),
        (format!("{{name: provided, {in_open}}}"), by("bob", "a.b"), "root.open.a_dot_b"),
        (format!("{{name: provided, {in_open}}}"), by("bob", "root.open.a.b"), "root.open.a.b"),
        (
            "{name: tag, value: namespace, create: true, parent: {name: tag, value: namespace.parentqueue}}"
                .into(),
            by("bob", ""),
            "root.open.work",
        ),
        (
            format!("{{name: user, {in_open}, filter: {{type: deny, users: ['b.*']}}}}, {{name: provided}}"),
            by("bob", "team"),
            "root.team",
        ),
    ];
    for (rules, pod, queue) in cases {
        assert_eq!(placed(&rules, pod), queue, "{rules}");
    }
}

#[test]
fn the_first_source_of_an_id_that_is_not_empty_wins() {
    let id = |pod: &Thing| {
        let facts =
            PodFacts::read(serde_json::from_value(pod.0.clone()).unwrap(), &names::SchedulerNames::default())
                .unwrap();
        facts.submission.unwrap().application("work", "uid", false).to_string()
    };
    let none = pod("p", 1).app("").label(names::APP_ID, "");
    let spark = none.clone().label(trimtab_api::pod::SPARK_APP_ID, "spark");
    let legacy = spark.clone().app("legacy");
    let annotated = legacy.clone().annotation(names::APP_ID, "annotated");
    let labelled = annotated.clone().label(names::APP_ID, "labelled");
    assert_eq!(
        [&none, &spark, &legacy, &annotated, &labelled].map(id),
        ["yunikorn-work-autogen", "spark", "legacy", "annotated", "labelled"]
    );
}

#[test]
fn a_rejection_says_what_was_wrong_with_each_queue() {
    let cases = [
        ("root.admin", "the user may not submit to root.admin"),
        ("root.open", "queue root.open is not a leaf"),
        ("root.team.x", "queue root.team.x cannot be made below the leaf root.team"),
        ("root.open.a b", "\"root.open.a b\" is not a valid queue name"),
        ("root.@recovery@", "\"root.@recovery@\" is not a valid queue name"),
        ("", "no placement rule applies to it"),
    ];
    for (queue, cause) in cases {
        let expected = format!("ApplicationRejected: no queue takes the application of user nobody: {cause}");
        assert_eq!(placed("{name: provided, create: true}", pod("p", 1).queue(queue)), expected);
    }
}

#[test]
fn a_queue_that_is_configured_just_after_its_pod_still_takes_it() {
    let mut world = World::new(&queues("{name: other}"), [node("a", 4)]);
    world.add([pod("p", 1000).queue("root.new")]);
    world.configure(&queues("{name: new}"));
    world.pass(5);
    assert_eq!(world.log, [("bind", "p".into())]);
}

#[test]
fn a_pod_is_told_which_limit_holds_it() {
    let limits = "limits: [{limit: l, groups: [dev], maxapplications: 1}, {limit: m, groups: ['*'], maxresources: {vcore: 1}}]";
    let mut world = World::new(
        &queues(&format!("{{name: default, resources: {{max: {{vcore: 4}}}}, {limits}}}")),
        [node("a", 64)],
    );
    let by = |name, millis, group| pod(name, millis).user(name, &[group]);
    world.add([
        by("dev-1", 2000, "dev"),
        by("dev-2", 500, "dev"),
        by("ops", 1000, "ops"),
        by("qa", 500, "qa"),
        pod("huge", 5000),
    ]);
    world.add([by("dev-1b", 1500, "dev").app("dev-1")]);
    assert_eq!(
        ["dev-2", "qa", "huge", "dev-1b"].map(|it| world.why(it)),
        [
            "SchedulingSkipped: group dev in queue root.default is at its limit of 1 running applications",
            "SchedulingSkipped: group * in queue root.default has no room for 500m more vcore within its maximum of 1",
            "SchedulingSkipped: queue root.default has a maximum of 4 vcore, which is less than the 5 requested",
            "SchedulingSkipped: queue root.default has no room for 1500m more vcore within its maximum of 4",
        ]
    );
}

#[test]
fn a_dropped_queue_drains_and_a_dynamic_one_goes_when_empty() {
    let mut world = World::new(&queues("{name: old}"), [node("a", 4)]);
    world.add([pod("first", 1000).queue("root.old").app("running")]);
    world.configure(OPEN);
    world.add([
        pod("second", 1000).app("running"),
        pod("late", 1000).queue("root.old"),
        pod("dynamic", 1000).queue("root.x.y"),
    ]);
    world.pass(2);
    assert_eq!(world.queue_of("second"), "root.old");
    assert!(world.pods["late"].text("/status/message").ends_with("queue root.old is being removed"));
    for name in ["first", "second", "dynamic"] {
        world.remove(name);
    }
    world.pass(31);
    assert_eq!(world.state().queues.all.len(), 1);
}

#[test]
fn a_dynamic_queue_takes_its_terms_from_the_template_and_the_namespace() {
    let mut world = World::new(
        &OPEN.replace("submitacl", "childtemplate: {resources: {max: {vcore: 1}}}, submitacl"),
        [node("a", 8)],
    );
    world.add([pod("a", 1000), pod("b", 1000)]);
    assert!(world.why("b").ends_with("within its maximum of 1"));
    let quota = |text| object("Namespace", "", "work").annotation(names::NAMESPACE_QUOTA, text);
    world.add([quota(r#"{"cpu":"2500m"}"#), pod("c", 1000)]);
    assert_eq!(world.did("bind"), ["a", "b"]);
    world.add([quota("cpu: 9"), pod("d", 1000)]);
    assert_eq!((world.did("bind").len(), &world.warnings[..]), (2, &["InvalidNamespace"][..]));
}

#[test]
fn a_running_pod_that_no_rule_places_is_counted_and_opens_no_way_round_the_quotas() {
    let mut world = World::new(&queues("{name: other}"), [node("a", 4)]);
    world.add([
        pod("running", 3000).queue("root.gone").spec("nodeName", "a"),
        pod("next", 500).app("running"),
    ]);
    world.add([pod("other", 2000).queue("root.other")]);
    assert_eq!((world.queue_of("running"), world.log.len()), ("root.@recovery@", 0));
    assert!(world.why("next").contains("no placement rule takes its application"));
    world.configure(&queues("{name: other}, {name: gone}"));
    assert_eq!((world.queue_of("running"), world.did("bind")), ("root.gone", vec!["next"]));
}

fn controlled_by(kind: &str, pod: Thing) -> Thing {
    pod.with(&["metadata", "ownerReferences"], json!([{ "kind": kind, "uid": "owner", "controller": true }]))
}

#[test]
fn a_rejected_pod_that_its_controller_would_replace_waits_until_a_queue_takes_it() {
    let mut world = World::new(&queues("{name: other}"), [node("a", 8)]);
    let kinds = ["ReplicaSet", "StatefulSet", "DaemonSet", "RayCluster", "Job"];
    world.add(kinds.map(|kind| controlled_by(kind, pod(kind, 1000).queue("root.new"))));
    world.pass(600);
    assert_eq!(world.log, [("fail", "Job".into())]);
    assert_eq!(
        world.why("ReplicaSet"),
        "SchedulingSkipped: its application is rejected: no queue takes the application of user nobody: \
         queue root.new does not exist"
    );
    assert_eq!(world.state().history.rejected_pods, 5);
    world.configure(&queues("{name: new}"));
    assert_eq!(world.bound().count(), 4);
}

#[test]
fn a_rejected_pod_that_waits_gets_its_queue_once_that_has_drained() {
    let mut world = World::new(&queues("{name: old}"), [node("a", 4)]);
    world.add([pod("first", 1000).queue("root.old")]);
    world.configure(OPEN);
    world.add([controlled_by("ReplicaSet", pod("late", 1000).queue("root.old"))]);
    world.pass(2);
    world.remove("first");
    world.pass(120);
    assert_eq!(world.node_of("late"), "a");
}
