//! The routes' answers, the journal and the `Application` resource, on a core that is fed by hand.

use std::io;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::Key;

use super::world::{NAMESPACE, OPEN, World, node, object, pod, queues, window};
use crate::{
    dialects::yunikorn::rest::{self, Answer, Follower, HttpError, Parameters, config_json},
    facts::Object,
    model::{Input, queues::AppState},
    names,
};

const GI: i64 = 1 << 30;
const DAY: i64 = 24 * 60 * 60;

/// A path that does not start with `/` is within the partition.
fn begin(world: &World, route: &str) -> Result<Answer, HttpError> {
    let route =
        route.strip_prefix('/').map_or_else(|| format!("ws/v1/partition/default/{route}"), String::from);
    let (path, query) = route.split_once('?').unwrap_or((&route, ""));
    let parameters = Parameters(form_urlencoded::parse(query.as_bytes()).into_owned().collect());
    rest::answer(&world.core, &path.split('/').collect::<Vec<_>>(), &parameters)
}

fn get(world: &World, route: &str) -> Value {
    let mut text = Vec::new();
    let read_page = |mut list: Answer| {
        list.read_page(&world.core);
        Some(list)
    };
    begin(world, route).unwrap().write(&mut text, read_page).unwrap();
    serde_json::from_slice(&text).unwrap()
}

fn refusal(world: &World, route: &str) -> HttpError {
    begin(world, route).err().unwrap()
}

/// One field of each item.
fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

/// Only these fields of an object.
fn pick(object: &Value, fields: &str) -> Value {
    fields.split(' ').map(|it| (it, object[it].clone())).collect()
}

fn figure(world: &World, name: &str, labels: &[&str]) -> i64 {
    let figures = rest::figures(&world.core);
    let mut series = figures.0[name].series.iter();
    *series.find(|it| it.0.iter().map(|it| &*it.1).eq(labels.iter().copied())).unwrap().1
}

/// An application with one pod running and one held by its queue, beside another scheduler's pod.
fn busy() -> World {
    let batch = "{name: batch, maxapplications: 5, resources: {max: {vcore: 3}, guaranteed: {vcore: 1500m}}, \
        properties: {preemption.delay: 90s}, limits: [{users: [sue], maxapplications: 2}, {groups: [dev], maxresources: {vcore: 3}}]}";
    let mut world = World::new(&queues(batch), [node("n1", 8)]);
    let ours = |name| pod(name, 2000).app("etl").queue("root.batch").user("sue", &["dev"]);
    world.add([ours("first"), ours("second"), pod("theirs", 1000).foreign_on("n1")]);
    world
}

#[test]
fn an_application_shows_its_pods_and_why_one_waits() {
    let (world, one_pod) = (busy(), json!({ "vcore": 2000, "memory": GI, "pods": 1 }));
    let tags = |name| {
        json!({
            "kubernetes.io/label/applicationId": "etl", "kubernetes.io/label/queue": "root.batch",
            "kubernetes.io/meta/namespace": NAMESPACE, "kubernetes.io/meta/podName": name,
        })
    };
    let (now, why) = (4_000_000, "queue root.batch has no room for 2 more vcore within its maximum of 3");
    let expected = json!({
        "applicationID": "etl", "namespace": NAMESPACE, "partition": "default", "queueName": "root.batch",
        "applicationState": "Running", "user": "sue", "groups": ["dev"], "submissionTime": 2_000_000, "startTime": 4,
        "usedResource": one_pod, "maxUsedResource": one_pod, "pendingResource": one_pod,
        "hasReserved": false, "maxRequestPriority": 0,
        "stateLog": (["New", "Accepted", "Running"].map(|state| json!({ "time": now, "applicationState": state }))),
        "requests": [{
            "allocationKey": "3", "allocationTags": tags("second"), "applicationId": "etl", "resource": one_pod,
            "requestTime": 3_000_000, "priority": "0", "placeholder": false, "originator": false,
            "schedulingAttempted": true, "triggeredScaleUp": false,
            "allocationLog": [{ "message": why, "lastOccurrence": now, "count": 1 }],
        }],
        "allocations": [{
            "allocationKey": "2", "allocationTags": tags("first"), "applicationId": "etl", "resource": one_pod,
            "requestTime": 2_000_000, "priority": "0", "placeholder": false, "originator": true, "nodeId": "n1",
            "allocationTime": now, "allocationDelay": 2_000_000, "preempted": false,
        }],
    });
    for route in ["application/etl", "queue/root.batch/application/etl"] {
        assert_eq!(get(&world, route), expected);
    }
    for route in [
        "applications/active",
        "applications/Active?status=running",
        "queue/root.batch/applications",
        "queue/root.batch/applications/active",
    ] {
        assert_eq!(get(&world, route), json!([expected]), "{route}");
    }
    for route in [
        "applications/active?status=accepted",
        "applications/active?namespace=other",
        "queue/root/applications",
        "applications/completed",
    ] {
        assert_eq!(get(&world, route), json!([]), "{route}");
    }
}

#[test]
fn queues_and_usage_show_what_is_used_against_each_limit() {
    let (world, one_pod) = (busy(), json!({ "vcore": 2000, "memory": GI, "pods": 1 }));
    let batch = json!({
        "queuename": "root.batch", "status": "Active", "partition": "default", "parent": "root", "isLeaf": true, "isManaged": true,
        "maxResource": { "vcore": 3000 }, "guaranteedResource": { "vcore": 1500 }, "allocatedResource": one_pod,
        "pendingResource": one_pod, "headroom": { "vcore": 1000, "memory": 63 * GI, "pods": 109 },
        "absUsedCapacity": { "vcore": 66 }, "properties": { "preemption.delay": "90s" }, "maxRunningApps": 5, "runningApps": 1,
        "currentPriority": 0, "sortingPolicy": "fifo", "prioritySorting": true, "preemptionEnabled": true, "isPreemptionFence": false,
        "preemptionDelay": "1m30s", "quotaPreemptionDelay": "0s", "isPriorityFence": false, "priorityOffset": 0,
    });
    assert_eq!(get(&world, "queue/root.BATCH"), batch);
    let root = get(&world, "queues");
    assert_eq!((&root["children"], &root["maxResource"]["vcore"]), (&json!([batch]), &json!(8000)));
    assert_eq!(get(&world, "queue/root?subtree"), root);
    assert_eq!(
        pick(&get(&world, "queue/root"), "childNames children"),
        json!({ "childNames": ["root.batch"], "children": null })
    );

    let tree = |limit: &str, value: Value| {
        let leaf = json!({ "queuePath": "root.batch", "resourceUsage": one_pod, "runningApplications": ["etl"], limit: value });
        json!({ "queuePath": "root", "resourceUsage": one_pod, "runningApplications": ["etl"], "children": [leaf] })
    };
    let sue =
        json!({ "userName": "sue", "groups": { "etl": "dev" }, "queues": tree("maxApplications", json!(2)) });
    let dev = json!({ "groupName": "dev", "applications": ["etl"], "queues": tree("maxResources", json!({ "vcore": 3000 })) });
    let answers = ["users", "user/sue", "groups", "group/dev"].map(|it| get(&world, &format!("usage/{it}")));
    assert_eq!(answers, [json!([sue]), sue, json!([dev]), dev]);
    assert_eq!(figure(&world, "yunikorn_queue_resource", &["root.batch", "vcore", "pending"]), 2000);
    assert_eq!(figure(&world, "yunikorn_queue_app", &["root.batch", "running"]), 1);
    assert_eq!(figure(&world, "yunikorn_root_batch_queue_container", &["allocated"]), 1);
}

#[test]
fn metrics_give_devices_in_whole_units() {
    let bounds = "{name: default, resources: {guaranteed: {a.io/gpu: 2}, max: {a.io/gpu: 32}}}";
    let world = World::new(&queues(bounds), [node("n1", 8)]);
    let gpus = |state| figure(&world, "yunikorn_queue_resource", &["root.default", "a.io/gpu", state]);
    assert_eq!([gpus("guaranteed"), gpus("max")], [2, 32]);
}

#[test]
fn a_node_tells_our_pods_from_those_of_others() {
    let mut world = busy();
    let shown = get(&world, "node/n1");
    let amounts =
        ["capacity", "allocated", "occupied", "available", "utilized"].map(|it| shown[it]["vcore"].clone());
    assert_eq!(json!(amounts), json!([8000, 2000, 1000, 5000, 25]));
    assert_eq!(
        ["allocations", "foreignAllocations"].map(|it| column(&shown[it], "allocationKey")),
        [json!(["2"]), json!(["4"])]
    );
    assert_eq!(
        pick(&shown, "nodeID schedulable isReserved"),
        json!({ "nodeID": "n1", "schedulable": true, "isReserved": false })
    );
    assert_eq!(get(&world, "nodes"), json!([shown]));
    let cpu = &get(&world, "/ws/v1/scheduler/node-utilizations")[0]["utilizations"][0];
    assert_eq!(
        (&cpu["type"], &cpu["utilization"][2]),
        (&json!("vcore"), &json!({ "bucketName": "20-30%", "numOfNodes": 1, "nodeNames": ["n1"] }))
    );
    assert_eq!(figure(&world, "yunikorn_scheduler_vcore_node_usage_total", &["(30%,40%]"]), 1);
    let partition = &get(&world, "/ws/v1/partitions")[0];
    let expected =
        json!({ "totalNodes": 1, "totalContainers": 1, "applications": { "Running": 1, "total": 1 } });
    assert_eq!(pick(partition, "totalNodes totalContainers applications"), expected);
    let dump = get(&world, "/debug/fullstatedump");
    assert_eq!(
        [&dump["nodes"][0]["nodesInfo"][0], &dump["queues"][0], &dump["partitions"][0]],
        [&shown, &get(&world, "queues"), partition]
    );
    assert_eq!(dump["applications"], get(&world, "applications/active"));

    world.configure(OPEN);
    world.add([pod("large", 7000)]);
    world.pass(3);
    assert_eq!(get(&world, "application/large")["reservations"], json!(["n1"]));
    assert_eq!(get(&world, "node/n1")["reservations"], json!(["5"]));
    assert_eq!(get(&world, "queue/root.batch")["status"], "Draining");
}

#[test]
fn sums_beyond_64_bits_are_cut_to_fit() {
    let huge = |name| node(name, 1).allocatable("memory", "7Ei");
    let world = World::new(OPEN, [huge("a"), huge("b")]);
    assert_eq!(get(&world, "/debug/fullstatedump")["queues"][0]["maxResource"]["memory"], i64::MAX);
}

#[test]
fn what_is_missing_or_malformed_is_refused() {
    let world = busy();
    for route in [
        "node/x",
        "queue/root.x",
        "application/x",
        "queue/root/application/etl",
        "usage/user/x",
        "usage/group/x",
        "x",
        "/ws/v1/partition/x/nodes",
    ] {
        assert_eq!(refusal(&world, route).0, 404, "{route}");
    }
    for route in [
        "applications/x",
        "applications/active?status=failed",
        "queue/root/applications/x",
        "/ws/v1/events/batch?count=0",
        "/ws/v1/events/batch?start=-1",
    ] {
        assert_eq!(refusal(&world, route).0, 400, "{route}");
    }
}

#[test]
fn an_id_that_two_namespaces_share_needs_the_namespace() {
    let mut world = World::new(OPEN, [node("n1", 8), object("Namespace", "", "play")]);
    world
        .add([pod("a", 100).app("same"), pod("b", 100).app("same").with(&["metadata", "namespace"], "play")]);
    let message = r#"2 namespaces have an application "same" (play, work); add ?namespace=NAME"#;
    assert_eq!(refusal(&world, "application/same"), HttpError(409, message.into()));
    assert_eq!(get(&world, "application/same?namespace=play")["namespace"], "play");
}

#[test]
fn the_rules_and_the_configuration_are_shown_as_they_hold() {
    let text = "partitions: [{name: default, queues: [{name: a, submitacl: ' dev', resources: {max: {memory: 2Gi, vcore: 500m}}}], \
        placementrules: [{name: tag, value: namespace, create: true, parent: {name: fixed, value: b, create: true}, filter: {type: deny, users: ['^x']}}]}]";
    let world = World::new(text, []);
    let parent =
        json!({ "name": "fixed", "parameters": { "create": "true", "queue": "b", "qualified": "false" } });
    let rule = json!({
        "name": "tag", "parameters": { "create": "true", "tagName": "namespace" },
        "filter": { "type": "deny", "userExp": "^x" }, "parentRule": parent,
    });
    assert_eq!(get(&world, "placementrules"), json!([rule]));
    let leaf = json!({ "Name": "a", "Parent": false, "SubmitACL": " dev", "Resources": { "Max": { "memory": "2Gi", "vcore": "500m" } } });
    assert_eq!(
        config_json(&world.state().config)["Partitions"][0]["Queues"],
        json!([{ "Name": "root", "Parent": true, "Queues": [leaf] }])
    );
}

#[test]
fn finished_applications_are_kept_then_expire_and_are_then_forgotten() {
    let mut world = World::new(&queues("{name: default}"), [node("n1", 8)]);
    world.add([pod("done", 1000)]);
    world.pass(120);
    world.remove("done");
    world.configure(&queues("{name: other}"));
    world.pass(31);
    world.add([pod("lost", 1000), pod("lost-too", 1000).app("lost")]);
    world.pass(60);
    let states = |world: &World| {
        ["active", "completed", "rejected"]
            .map(|it| column(&get(world, &format!("applications/{it}")), "applicationState"))
    };
    assert_eq!(states(&world), [json!([]), json!(["Completed"]), json!(["Rejected"])]);
    let done = &get(&world, "applications/completed")[0];
    assert_eq!(
        column(&done["stateLog"], "applicationState"),
        json!(["New", "Accepted", "Running", "Completing", "Completed"])
    );
    assert_eq!(
        (&done["queueName"], &done["maxUsedResource"]["vcore"]),
        (&json!("root.default"), &json!(1000))
    );
    let rejected = &get(&world, "applications/rejected")[0];
    assert!(rejected["rejectedMessage"].as_str().unwrap().contains("no queue takes"));
    for (id, state) in [("done", "completed"), ("lost", "rejected")] {
        let all = get(&world, &format!("applications/{state}"));
        assert_eq!(get(&world, &format!("application/{id}")), all[0]);
        assert_eq!(get(&world, &format!("queue/root.default/applications/{state}")), all);
        assert_eq!(get(&world, &format!("queue/root.other/applications/{state}")), json!([]));
    }
    assert_eq!(column(&get(&world, "/ws/v1/history/apps"), "totalApplications"), json!(["1", "1", "0"]));
    assert_eq!(column(&get(&world, "/ws/v1/history/containers"), "totalContainers"), json!(["1", "1", "0"]));
    world.pass(3 * DAY);
    assert_eq!(states(&world), [json!([]), json!(["Expired"]), json!(["Expired"])]);
    assert_eq!(get(&world, "/ws/v1/history/apps").as_array().unwrap().len(), 1440);
    world.pass(DAY);
    assert_eq!(states(&world), [json!([]), json!([]), json!([])]);
}

#[test]
fn long_ids_are_cut_and_stay_apart() {
    let mut world = World::new(OPEN, [node("n1", 8)]);
    let named = |name: &str, id: &str| pod(name, 100).annotation(names::APP_ID, id);
    let [one, two] = ["1", "2"].map(|end| "é".repeat(5000) + end);
    world.add([named("a", &one), named("b", &one), named("c", &two)]);
    let ids = column(&get(&world, "applications/active"), "applicationID");
    let [first, second] = [0, 1].map(|at| ids[at].as_str().unwrap());
    assert!(first != second && first.len() <= 320 && second.len() <= 320, "{ids}");
    // As a placeholder does.
    world.add([named("d", first)]);
    assert_eq!(column(&get(&world, "applications/active"), "applicationID"), json!([first, second]));
}

#[test]
fn a_record_stays_small_whatever_its_pod_said() {
    let mut world = World::new(OPEN, [node("n1", 8)]);
    let long = "x".repeat(20_000);
    let wordy = |name: &str| pod(name, 100).user(&long, &[&long[..1000]; 40]);
    world.add([wordy("done")]);
    world.remove("done");
    world.pass(31);
    world.add([wordy("lost").queue(&long)]);
    world.pass(2);
    for state in ["completed", "rejected"] {
        let record = get(&world, &format!("applications/{state}"))[0].clone();
        assert_eq!(record["groups"].as_array().unwrap().len(), 16, "{state}");
        assert!(record.to_string().len() < 8 << 10, "{state}");
    }
}

/// Each event as its type, change, detail and object.
fn codes(events: &Value) -> Vec<String> {
    let code = |it: &Value| {
        let object = it["objectID"].as_str().unwrap();
        format!("{} {} {} {object}", it["type"], it["eventChangeType"], it["eventChangeDetail"])
    };
    events.as_array().unwrap().iter().map(code).collect()
}

#[test]
fn the_journal_tells_an_application_from_start_to_end() {
    let mut world = World::new(OPEN, [node("n1", 8)]);
    let (_, mut follower) = Follower::start(&world.core, 1);
    world.add([pod("job", 1000)]);
    // A change to a running pod is no new allocation.
    world.add([world.pods["job"].clone().label("changed", "yes")]);
    world.remove("job");
    world.pass(30);
    let batch = get(&world, "/ws/v1/events/batch");
    let expected = "3 2 0 n1, 4 2 401 root.default, 2 2 203 job, 4 2 405 root.default, 2 2 201 job, 2 1 204 job, \
        3 2 303 n1, 2 2 200 job, 2 1 206 job, 3 3 303 n1, 2 3 500 job, 2 1 207 job, 2 1 208 job, \
        4 3 405 root.default, 2 3 0 job, 4 3 401 root.default";
    assert_eq!(codes(&batch["EventRecords"]).join(", "), expected);
    assert_eq!(pick(&batch, "LowestID HighestID"), json!({ "LowestID": 0, "HighestID": 15 }));
    let allocation = json!({
        "type": 2, "objectID": "job", "eventChangeType": 2, "eventChangeDetail": 200, "referenceID": "2", "timestampNano": 2_000_000,
        "resource": { "resources": { "vcore": { "value": 1000 }, "memory": { "value": GI }, "pods": { "value": 1 } } },
    });
    assert_eq!(get(&world, "/ws/v1/events/batch?start=7&count=1")["EventRecords"], json!([allocation]));
    let live: Value =
        follower.lines(&world.core).unwrap().lines().map(|it| it.parse::<Value>().unwrap()).collect();
    assert_eq!(live, batch["EventRecords"]);
    assert_eq!(follower.lines(&world.core).unwrap(), "");
}

#[test]
fn the_journal_keeps_the_latest_and_a_follower_that_fell_behind_is_told() {
    let mut world = World::new(OPEN, []);
    let (_, mut follower) = Follower::start(&world.core, 0);
    for at in 0..100_005 {
        world.core.apply(Key::cluster_scoped("n"), Input::Node((at % 2 == 0).then(Box::default)));
    }
    let batch = get(&world, "/ws/v1/events/batch?count=99999");
    assert_eq!(pick(&batch, "LowestID HighestID"), json!({ "LowestID": 5, "HighestID": 100_004 }));
    assert_eq!(batch["EventRecords"].as_array().unwrap().len(), 10_000);
    assert_eq!(get(&world, "/ws/v1/events/batch?start=4")["EventRecords"], json!([]));
    assert_eq!(follower.lines(&world.core), None);
}

struct Shared<'a>(&'a Mutex<Vec<u8>>);

impl io::Write for Shared<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_long_answer_comes_in_small_pages_and_stays_whole_while_the_core_changes() {
    let mut world = World::new(OPEN, (0..10).map(|at| node(&format!("n{at}"), 100)));
    world.add((0..1000).map(|at| pod(&format!("p{at}"), 100).app("big").request("memory", "1Mi")));
    assert_eq!(get(&world, "application/big")["allocations"].as_array().unwrap().len(), 1000);
    let (answer, mut pages) = (begin(&world, "/debug/fullstatedump").unwrap(), 0);
    let (text, mut written) = (Mutex::new(Vec::new()), 0);
    let read_page = |mut list: Answer| {
        let length = text.lock().len();
        assert!(length - written < 128 << 10, "{}", length - written);
        (pages, written) = (pages + 1, length);
        if pages == 4 {
            // Another application takes the id of the one that is half written.
            (0..1000).for_each(|at| world.remove(&format!("p{at}")));
            world.pass(30);
            world.add((0..600).map(|at| pod(&format!("q{at}"), 100).app("next").request("memory", "1Mi")));
        }
        list.read_page(&world.core);
        Some(list)
    };
    answer.write(Shared(&text), read_page).unwrap();
    let text = text.into_inner();
    let dump: Value = serde_json::from_slice(&text).unwrap();
    let owners = column(&dump["applications"][0]["allocations"], "applicationId");
    assert!(pages > 4 && owners.as_array().unwrap().iter().all(|it| it == "big"), "{pages} {owners}");
    assert_eq!(dump["nodes"][0]["nodesInfo"].as_array().unwrap().len(), 10);
}

#[test]
fn windows_and_loans_are_shown() {
    let mut world = World::new(OPEN, [node("n1", 8), node("n2", 8)]);
    let window = window("w", "n1", 6, 0, 600).with(&["metadata", "uid"], "w");
    world.add([window, pod("short", 2500).annotation(names::RUNTIME, "60s")]);
    let shown = json!({ "node": "n1", "window": { "id": "w", "cpus": 6, "start": 0, "end": 600_000 }, "borrowed": 2, "available": 4 });
    assert_eq!(get(&world, "/api/diagnostic/opportunistic/cpus"), json!([shown]));
    assert_eq!(get(&world, "application/short")["allocations"][0]["borrowedCpus"], 2);
    let gauges = |world: &World| {
        ["lendable", "borrowed"].map(|it| figure(world, &format!("trimtab_scheduler_{it}_cpus"), &[]))
    };
    assert_eq!(gauges(&world), [6, 2]);
    world.pass(600);
    assert_eq!(gauges(&world), [0, 2]);
}

/// Gives the core an `Application` named `job`, whose application is `work-job`.
fn declare(world: &mut World, spec: &Value) {
    let object = Object::deserialize(json!({ "metadata": { "uid": "u" }, "spec": spec })).unwrap();
    world.core.apply(Key::new(NAMESPACE, "job"), Input::Declaration(Some(Box::new(object.into()))));
}

/// Also asserts that the core has asked for the status to be looked at.
fn progress(world: &mut World) -> (Option<AppState>, String) {
    let key = Key::new(NAMESPACE, "job");
    assert_eq!(world.core.take_changed_applications(), [key.clone()].into());
    world.state().app_status(&key, "u").map(|it| (it.state, it.message)).unwrap()
}

#[test]
fn an_application_resource_supplies_the_queue_and_the_gang() {
    for (cpus, state, ends) in [(8, AppState::Running, [0, 2]), (2, AppState::Failed, [0, 2])] {
        let mut world = World::new(OPEN, [node("n1", cpus), node("n2", 2), node("n3", 1), node("n4", 1)]);
        let policy =
            json!({ "parameters": { "placeholderTimeoutInSeconds": "10", "gangSchedulingStyle": "Hard" } });
        let groups =
            json!([{ "name": "workers", "minMember": 3, "minResource": { "cpu": 2, "memory": "1Gi" } }]);
        declare(
            &mut world,
            &json!({ "queue": "root.declared", "schedulingPolicy": policy, "taskGroups": groups }),
        );
        assert_eq!(progress(&mut world), (None, String::new()));
        world.add([pod("member", 2000).app("work-job").annotation(names::TASK_GROUP, "workers")]);
        world.pass(12);
        let shown = get(&world, "queue/root.declared/application/work-job");
        let expected = json!({
            "taskGroupName": "workers", "count": 3, "minResource": { "vcore": 2000, "memory": GI, "pods": 1 },
            "replaced": ends[0], "timedout": ends[1],
        });
        assert_eq!(shown["placeholderData"], json!([expected]));
        world.pass(30);
        assert_eq!(progress(&mut world).0, Some(state));
    }
}

#[test]
fn an_application_resource_says_when_it_came_late_or_is_wrong() {
    let mut world = World::new(OPEN, [node("n1", 8)]);
    world.add([pod("early", 1000).app("work-job")]);
    declare(&mut world, &json!({ "queue": "root.declared", "taskGroups": [{ "name": "workers" }] }));
    let (state, message) = progress(&mut world);
    assert_eq!(state, Some(AppState::Running));
    for words in ["in queue root.default", "its pods came before", "missing field `minMember`"] {
        assert!(message.contains(words), "{message}");
    }
}
