//! Resource claims in queues, gangs, preemption and the line. Which devices fit is left to the differential test.

use serde_json::{Value, json};

use super::{
    claims::{DRIVER, SERVED, claim, claimant, class, cluster, shared, slice},
    gpus::{gang, gpu_pod, racks},
    world::{OPEN, Thing, World, node, object, pod, queues},
};
use crate::{amounts::Resource, work};

fn of_memory(gibibytes: u32) -> Value {
    json!({ "capacity": { "requests": { "memory": format!("{gibibytes}Gi") } } })
}

fn with_index(index: usize) -> Value {
    json!({ "selectors": [{ "cel": { "expression": format!("device.attributes['{DRIVER}'].index == {index}") } }] })
}

fn capped(gpus: usize) -> String {
    queues(&format!("{{name: default, resources: {{max: {{{SERVED}: {gpus}}}}}}}"))
}

fn in_use(world: &World) -> String {
    let gpu = Resource::named(SERVED);
    gpu.show(world.state().queues.all[crate::model::ROOT].usage.used.get(&gpu))
}

fn finish(world: &mut World, pod: &str) {
    world.remove(pod);
    world.collect_claims();
    world.settle();
}

#[test]
fn a_device_is_free_only_once_its_claim_says_so() {
    let mut world = cluster(OPEN, 1, 1, &json!({}));
    world.add([claimant("a", json!({})), claimant("b", json!({}))].concat());
    assert_eq!((world.did("allocate"), world.did("bind")), (vec!["a-claim"], vec!["a"]));
    assert!(world.why("b").contains("1 short of"), "{}", world.why("b"));
    world.remove("a");
    assert_eq!(world.node_of("b"), "");
    world.collect_claims();
    world.settle();
    assert_eq!((world.node_of("b"), world.devices_of("b")), ("n0", vec!["n0/gpu-0".into()]));
}

#[test]
fn pods_with_claims_from_one_template_share_a_class() {
    let mut world = cluster(OPEN, 1, 2, &json!({}));
    world.add((0..50).flat_map(|at| claimant(&format!("p{at}"), json!({}))));
    assert_eq!((world.did("bind").len(), world.state().backlog.classes.len()), (2, 1));
}

#[test]
fn a_pod_is_told_of_a_missing_claim_only_after_a_while_and_of_a_missing_class_or_a_bad_selector_at_once() {
    let mut world = cluster(OPEN, 2, 2, &json!({}));
    let [made, late] = claimant("late", json!({}));
    world.add([late]);
    assert!(world.state().wait_reason(&world.pods["late"].key()).is_none());
    world.pass(6);
    assert!(world.why("late").ends_with("no resource claim has been made for gpu yet"));
    world.add([made]);
    assert_eq!(world.did("bind"), ["late"]);

    let classless = claim("", json!({}))
        .spec("devices", json!({ "requests": [{ "name": "a", "exactly": { "deviceClassName": "tpu" } }] }));
    world.add(pod("classless", 1).with_claim(classless));
    assert!(world.why("classless").ends_with("it asks for devices of class tpu, which does not exist"));
    world.add(claimant("typo", json!({ "selectors": [{ "cel": { "expression": format!("device.attributes['{DRIVER}'].indx == 1") } }] })));
    assert!(
        world.why("typo").contains("2 given up, since a device selector failed: no such key: indx"),
        "{}",
        world.why("typo")
    );
    world.add(claimant("greedy", json!({ "count": i64::MAX })));
    assert!(world.why("greedy").ends_with("it has more than 256 devices in its resource claims"));
}

#[test]
fn one_maximum_covers_plug_ins_claims_and_shares() {
    let mut world = cluster(&capped(3), 1, 8, &shared());
    world.add(racks(&[1]));
    world.add([gpu_pod("plugged", 1).spec("nodeSelector", json!({ "rack": "a" }))]);
    world.add(claimant("whole", json!({})));
    world.add((0..5).flat_map(|at| claimant(&format!("q{at}"), of_memory(20))));
    assert_eq!((world.did("bind").len(), &*in_use(&world)), (6, "3"));
    assert!(
        world.why("q4").ends_with("has no room for 250m more example.com/gpu within its maximum of 3"),
        "{}",
        world.why("q4")
    );
    assert_eq!(world.devices_of("q0"), world.devices_of("q3"));
    world.restart();
    world.settle();
    assert_eq!((world.did("bind").len(), &*in_use(&world)), (6, "3"));
}

#[test]
fn a_queue_is_charged_for_what_all_devices_or_a_later_alternative_or_a_class_s_own_name_come_to() {
    let alternatives = json!([
        { "name": "small", "deviceClassName": "gpu", "selectors": with_index(9)["selectors"] },
        { "name": "large", "deviceClassName": "gpu", "count": 4 },
    ]);
    let either = claim("", json!({}))
        .spec("devices", json!({ "requests": [{ "name": "gpu", "firstAvailable": alternatives }] }));
    let by_class = pod("p", 1).request("deviceclass.resource.kubernetes.io/gpu", "4");
    for things in [
        claimant("p", json!({ "allocationMode": "All" })).into(),
        pod("p", 1).with_claim(either).into(),
        vec![by_class],
    ] {
        let mut world = cluster(&capped(3), 1, 4, &json!({}));
        world.add(things);
        assert!(
            world.why("p").contains("has a maximum of 3 example.com/gpu, which is less than the 4"),
            "{}",
            world.why("p")
        );
        world.configure(&capped(4));
        assert_eq!((world.node_of("p"), &*in_use(&world)), ("n0", "4"));
    }
}

#[test]
fn a_gang_that_shares_a_claim_is_charged_once_for_as_long_as_any_member_runs() {
    let mut world = cluster(&capped(1), 2, 1, &json!({}));
    world.add(gang("g", 3, 0).into_iter().map(|it| it.naming("team")).chain([claim("team", json!({}))]));
    assert_eq!((world.nodes_of("g"), world.claim("team").reserved_for().len()), (vec!["n0"; 3], 3));
    for member in ["g-0", "g-1", "g-2"] {
        assert_eq!(in_use(&world), "1");
        finish(&mut world, member);
    }
    assert_eq!((&*in_use(&world), world.claim("team").results().len()), ("0", 0));
}

#[test]
fn a_gang_allocates_nothing_unless_all_its_members_get_devices() {
    let mut world = cluster(OPEN, 2, 2, &json!({}));
    world.add(gang("g", 3, 0).into_iter().flat_map(|it| it.with_claim(claim("", with_index(1)))));
    assert!(
        world.log.is_empty() && world.why("g-0").contains("needs room for 3 pods, and there is room for 2"),
        "{}",
        world.why("g-0")
    );
    world.add([node("n2", 64), slice("n2", 2, &json!({}))]);
    assert_eq!(world.nodes_of("g"), ["n0", "n1", "n2"]);
}

#[test]
fn a_preemptor_evicts_the_holder_of_its_device_and_keeps_that_from_others_until_the_claim_is_freed() {
    let mut world = cluster(OPEN, 1, 3, &json!({}));
    world.add([claimant("low0", with_index(0)), claimant("low1", with_index(1))].concat());
    world.add(pod("high", 1).spec("priority", 10).with_claim(claim("", with_index(1))));
    world.pass(31);
    assert_eq!(world.did("evict"), ["low1"]);
    world.add(
        pod("rival", 1)
            .spec("priority", 20)
            .spec("preemptionPolicy", "Never")
            .with_claim(claim("", with_index(1))),
    );
    world.reap();
    assert!(world.why("high").ends_with("it waits for other pods to leave node n0"));
    world.collect_claims();
    world.settle();
    assert_eq!(
        (world.devices_of("high"), world.node_of("high"), world.node_of("rival")),
        (vec!["n0/gpu-1".into()], "n0", "")
    );
}

#[test]
fn a_shared_claim_is_preempted_for_only_with_all_its_pods() {
    for (priority, evicted) in [(0, 2), (20, 0)] {
        let mut world = cluster(OPEN, 1, 1, &json!({}));
        world.add([
            claim("team", json!({})),
            pod("a", 1).naming("team"),
            pod("b", 1).naming("team").spec("priority", priority),
        ]);
        world.add(pod("high", 1).spec("priority", 10).with_claim(claim("", json!({}))));
        world.pass(31);
        assert_eq!(world.did("evict").len(), evicted);
    }
}

#[test]
fn a_gang_reserves_devices_and_is_told_when_it_will_start() {
    let mut world = cluster(OPEN, 1, 2, &json!({}));
    world.add(pod("timed", 1).spec("activeDeadlineSeconds", 600).with_claim(claim("", json!({}))));
    world.add(gang("g", 2, 0).into_iter().flat_map(|it| it.with_claim(claim("", json!({})))));
    world.add(claimant("endless", json!({})));
    world.add(pod("short", 1).spec("activeDeadlineSeconds", 60).with_claim(claim("", json!({}))));
    assert_eq!(world.did("bind"), ["timed", "short"]);
    assert!(
        world.why("g-0").contains("number 1 in line, and should start by 1970-01-01T00:10:01Z"),
        "{}",
        world.why("g-0")
    );
}

#[test]
fn a_binding_waits_for_the_driver_and_a_failure_or_a_timeout_clears_the_allocation() {
    for (reported, node, cleared) in [("Attached", "n0", 0), ("Broken", "", 1), ("Other", "", 1)] {
        let fields = json!({ "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"] });
        let mut world = cluster(OPEN, 1, 1, &fields);
        world.add(claimant("p", json!({})));
        world.pass(599);
        assert!(
            world
                .why("p")
                .ends_with("it waits for the devices of its resource claim p-claim to be ready on node n0")
        );
        let report = json!([{ "driver": DRIVER, "pool": "n0", "device": "gpu-0", "conditions": [{ "type": reported, "status": "True" }] }]);
        world.add([world.claim("p-claim").clone().with(&["status", "devices"], report)]);
        world.pass(1);
        assert_eq!((world.node_of("p"), world.did("deallocate").len()), (node, cleared), "{reported}");
    }
}

#[test]
fn an_allocation_that_keeps_a_pod_off_every_node_is_cleared_unless_somebody_else_manages_it() {
    for (finalizers, node) in [(json!([crate::names::CLAIM_FINALIZER]), "n0"), (json!([]), "")] {
        let mut world = cluster(OPEN, 1, 1, &json!({}));
        let term =
            json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["gone"] }] });
        let stuck = claim("stuck", json!({}))
            .with(&["status", "allocation", "nodeSelector", "nodeSelectorTerms"], [term]);
        world.add([stuck.with(&["metadata", "finalizers"], finalizers), pod("p", 1).naming("stuck")]);
        assert_eq!(world.node_of("p"), node);
    }
}

#[test]
fn a_device_that_has_gone_from_under_a_pod_hides_no_other() {
    let mut world = cluster(OPEN, 1, 2, &json!({}));
    world.add(claimant("old", with_index(1)));
    world.add([slice("n0", 1, &json!({}))]);
    world.add(claimant("new", json!({})));
    assert_eq!(world.devices_of("new"), ["n0/gpu-0"]);
}

#[test]
fn devices_that_all_nodes_reach_count_once_in_the_cluster() {
    let mut world = World::new(OPEN, [node("n0", 8), node("n1", 8)]);
    world.add([class(), slice("", 3, &json!({})).spec("allNodes", true)]);
    assert_eq!(world.state().cluster.capacity.get(&Resource::named(SERVED)), 3000);
    world.add((0..4).flat_map(|at| claimant(&format!("p{at}"), json!({}))));
    assert_eq!(world.did("bind").len(), 3);
    finish(&mut world, "p0");
    assert_eq!(world.did("bind").len(), 4);
}

#[test]
fn a_node_that_has_an_earlier_alternative_is_preferred() {
    let mut world = cluster(OPEN, 3, 1, &json!({}));
    world.add([slice("n1", 2, &json!({}))]);
    let alternatives = json!([{ "name": "two", "deviceClassName": "gpu", "count": 2 }, { "name": "one", "deviceClassName": "gpu" }]);
    let either = claim("", json!({}))
        .spec("devices", json!({ "requests": [{ "name": "gpu", "firstAvailable": alternatives }] }));
    world.add(pod("p", 1).with_claim(either));
    assert_eq!(world.devices_of("p"), ["n1/gpu-0", "n1/gpu-1"]);
}

#[test]
fn a_class_serves_an_extended_resource_and_init_containers_borrow_later_devices_after_a_kill_at_any_write() {
    let container = |name: &str, gpus: u32| json!({ "name": name, "resources": { "requests": { "cpu": "1", SERVED: gpus.to_string() } } });
    let wants = pod("p", 1)
        .spec("containers", [container("main", 2)])
        .spec("initContainers", [container("few", 1), container("many", 3)]);
    for writes in 1..5 {
        let mut world = cluster(OPEN, 1, 3, &json!({}));
        world.kill_after = Some(writes);
        world.add([wants.clone()]);
        let record = &world.pods["p"].0["status"]["extendedResourceClaimStatus"];
        let mappings = record["requestMappings"].as_array().unwrap().iter();
        let mappings: Vec<_> = mappings
            .map(|it| format!("{} {}", it["containerName"], it["requestName"]).replace('"', ""))
            .collect();
        let expected = [
            "few container-2-request-1",
            "many container-2-request-1",
            "main container-2-request-1",
            "many container-1-request-1",
        ];
        assert_eq!((world.node_of("p"), mappings), ("n0", expected.map(String::from).into()), "{writes}");
        assert_eq!(
            (world.claim(record["resourceClaimName"].as_str().unwrap()).results().len(), &*in_use(&world)),
            (3, "3")
        );
    }
}

#[test]
fn a_hopeless_claim_is_found_by_counting_and_a_hard_one_is_given_up() {
    // The first request may have any 12 devices, and whichever it has, the other two find no pair with one index.
    let request = |name: &str, count: usize| json!({ "name": name, "exactly": { "deviceClassName": "gpu", "count": count } });
    let rule =
        |kind: &str, requests: &[&str]| json!({ kind: format!("{DRIVER}/index"), "requests": requests });
    let hard = json!({
        "requests": [request("many", 12), request("a", 1), request("b", 1)],
        "constraints": [rule("distinctAttribute", &["many"]), rule("matchAttribute", &["a", "b"])],
    });
    let hopeless = json!({ "requests": [request("many", 12)], "constraints": [rule("matchAttribute", &[])] });
    for (devices, cause) in [(hopeless, "100 without free devices"), (hard, "100 given up, since the search")]
    {
        let mut world = cluster(OPEN, 100, 24, &json!({}));
        let meter = work::Meter::start();
        world.add(pod("p", 1).with_claim(claim("", json!({})).spec("devices", devices)));
        assert!(world.why("p").contains(cause), "{}", world.why("p"));
        assert!(meter.spent() < 12 * work::STEP, "{}", meter.spent());
    }
}

#[test]
fn a_plug_in_needs_no_claim_though_a_class_has_its_name() {
    let mut world = World::new(OPEN, racks(&[1]));
    world.add([class(), gpu_pod("p", 8)]);
    assert_eq!((world.node_of("p"), world.claims().count()), ("a0", 0));
}

#[test]
fn gpu_pods_are_packed_and_others_keep_off_their_nodes_unless_the_queue_file_chooses_an_order() {
    let fair = OPEN.replace("placementrules", "nodesortpolicy: {type: fair}, placementrules");
    for (file, used, cpu_node) in [(OPEN, 1, "z"), (&fair, 4, "a")] {
        let mut world = World::new(file, racks(&[4]));
        world.add((0..4).map(|at| gpu_pod(&format!("p{at}"), 1)));
        let nodes: std::collections::BTreeSet<_> = world.bound().map(Thing::node).collect();
        assert_eq!(nodes.len(), used);
        world.add([node("z", 2), pod("busy", 1500).foreign_on("z"), pod("plain", 100)]);
        assert!(world.node_of("plain").starts_with(cpu_node));
    }
}

#[test]
fn a_node_must_declare_the_features_that_a_pod_uses() {
    let mut world = World::new(OPEN, [node("old", 8)]);
    world.add([pod("p", 1).spec("hostNetwork", true).spec("hostUsers", false)]);
    assert!(world.why("p").ends_with("1 that do not declare the feature UserNamespacesHostNetworkSupport"));
    world
        .add([node("new", 8)
            .with(&["status", "declaredFeatures"], ["Other", "UserNamespacesHostNetworkSupport"])]);
    assert_eq!(world.node_of("p"), "new");
}

#[test]
fn a_csi_driver_may_keep_pods_off_the_nodes_that_lack_it() {
    let mut world = World::new(OPEN, [node("n", 8)]);
    let driver = "ebs.csi.aws.com";
    world.add([object("CSIDriver", "", driver).spec("preventPodSchedulingIfMissing", true)]);
    world
        .add([pod("p", 1)
            .spec("volumes", json!([{ "name": "v", "awsElasticBlockStore": { "volumeID": "v" } }]))]);
    assert!(world.why("p").ends_with("1 without the CSI driver ebs.csi.aws.com"));
    world.add([object("CSINode", "", "n").spec("drivers", json!([{ "name": driver }]))]);
    assert_eq!(world.node_of("p"), "n");
}

#[test]
fn a_reservation_keeps_only_the_devices_that_its_pod_could_use() {
    let mut world = cluster(OPEN, 1, 2, &json!({}));
    world.add(claimant("first", with_index(1)));
    world.add(claimant("second", with_index(1)));
    world.pass(60);
    world.add(claimant("any", json!({})));
    assert_eq!(world.devices_of("any"), ["n0/gpu-0"]);

    let mut world = cluster(OPEN, 1, 3, &json!({}));
    let mut pair = json!({ "selectors": [{ "cel": { "expression": format!("device.attributes['{DRIVER}'].index < 2") } }] });
    pair["count"] = json!(2);
    world.add(claimant("first", with_index(1)));
    world.add(claimant("pair", pair));
    world.pass(60);
    world.add([claimant("any", json!({})), claimant("more", json!({}))].concat());
    assert_eq!((world.devices_of("any"), world.node_of("more")), (vec!["n0/gpu-2".into()], ""));
    finish(&mut world, "first");
    assert_eq!(world.devices_of("pair"), ["n0/gpu-0", "n0/gpu-1"]);
}
