//! The cases in which a job waits for a claim, for its gang or for the API server.

use serde_json::json;
use trimtab_api::{outlook::Wait, remedy::Remedy, wait_reason::WaitReason};

use super::{Case, Step, case, resubmit};
use crate::{
    action::{GangWrite, Write},
    names,
    tests::{
        claims::{DRIVER, claim, class, cluster},
        gpus::{each, gang, owner, pods, task_gang, world},
        world::{GPU, NAMESPACE, OPEN, Thing, World, node, object, pod, window},
    },
};

const ALLOW_WRITE: Step = (Remedy::AllowWrite, |it| it.refuses = |_| false);
const REDECLARE: Step = (Remedy::Redeclare, |it| resubmit(it, pods("g", 1, 1)));

fn lone() -> Thing {
    pod("g-0", 1000).label("job", "g")
}

fn after(mut world: World, things: impl IntoIterator<Item = Thing>) -> World {
    world.add(things);
    world.pass(6);
    world
}

fn on_nodes(things: impl IntoIterator<Item = Thing>) -> World {
    after(world(OPEN, &[3]), things)
}

fn on_devices(things: impl IntoIterator<Item = Thing>) -> World {
    after(cluster(OPEN, 1, 1, &json!({})), things)
}

fn refusing(refuses: fn(&Write) -> bool, things: impl IntoIterator<Item = Thing>) -> World {
    let mut world = world(OPEN, &[3]);
    world.refuses = refuses;
    after(world, things)
}

fn mounting(claim: &str, pod: Thing) -> Thing {
    pod.spec("volumes", json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]))
}

fn volume_claim_named(name: &str) -> Thing {
    object("PersistentVolumeClaim", NAMESPACE, name).with(&["metadata", "uid"], name)
}

/// A claim and its volume.
fn bound(name: &str) -> [Thing; 2] {
    let claim = volume_claim_named(name).spec("volumeName", name).with(&["status", "phase"], "Bound");
    let volume = object("PersistentVolume", "", name)
        .spec("claimRef", json!({ "namespace": NAMESPACE, "name": name }));
    [volume, claim.annotation("pv.kubernetes.io/bind-completed", "yes")]
}

pub fn volume_claim() -> Vec<Case> {
    let object = || String::from("pvc/data");
    let taken = || {
        let [volume, claim] = bound("data");
        let user = mounting("data", pod("user", 1000)).spec("nodeName", "a0");
        on_nodes([volume, claim.spec("accessModes", ["ReadWriteOncePod"]), user, mounting("data", lone())])
    };
    let lost = || on_nodes([bound("data")[1].clone(), mounting("data", lone())]);
    let replace = |it: &mut World| resubmit(it, [&bound("other")[..], &[mounting("other", lone())]].concat());
    vec![
        case(
            || on_nodes([mounting("data", lone())]),
            [(Remedy::Create { object: object() }, |it| it.add(bound("data")))],
        ),
        case(
            || on_nodes([volume_claim_named("data"), mounting("data", lone())]),
            [(Remedy::Bind { object: object() }, |it| it.add(bound("data")))],
        ),
        case(taken, [(Remedy::AwaitRelease { object: object() }, |it| it.remove("user"))]),
        case(lost, [(Remedy::ReplaceClaim { object: object() }, replace)]),
    ]
}

pub fn volume_binding() -> Vec<Case> {
    let build = || {
        let class = object("StorageClass", "", "late").with(&["volumeBindingMode"], "WaitForFirstConsumer");
        let claim = volume_claim_named("data").spec("storageClassName", "late");
        on_nodes([class.with(&["provisioner"], "disk.example.com"), claim, mounting("data", lone())])
    };
    vec![case(build, [(Remedy::AwaitDriver { object: "pvc/data".into() }, |it| it.add(bound("data")))])]
}

pub fn resource_claim() -> Vec<Case> {
    let create: Step =
        (Remedy::Create { object: "resourceclaim/shared".into() }, |it| it.add([claim("shared", json!({}))]));
    vec![case(|| on_devices([lone().naming("shared")]), [create])]
}

pub fn resource_claim_missing() -> Vec<Case> {
    let build = || {
        on_devices([lone()
            .spec("resourceClaims", json!([{ "name": "gpu" }]))
            .with(&["metadata", "uid"], "g-0")])
    };
    // With the template, the controller manager makes the claim and names it in the pod.
    let provide = |it: &mut World| it.add(it.pods["g-0"].clone().with_claim(claim("", json!({}))));
    vec![case(build, [(Remedy::ProvideTemplate { entry: "gpu".into() }, provide)])]
}

pub fn device_class_missing() -> Vec<Case> {
    let build = || {
        let mut world = on_devices([]);
        world.delete(&class());
        after(world, lone().with_claim(claim("", json!({}))))
    };
    vec![case(build, [(Remedy::InstallDriver { class: "gpu".into() }, |it| it.add([class()]))])]
}

pub fn device_binding() -> Vec<Case> {
    let build = || {
        let fields = json!({ "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"] });
        after(cluster(OPEN, 1, 1, &fields), lone().with_claim(claim("", json!({}))))
    };
    let attach = |it: &mut World| {
        let conditions = json!([{ "type": "Attached", "status": "True" }]);
        let report = json!([{ "driver": DRIVER, "pool": "n0", "device": "gpu-0", "conditions": conditions }]);
        it.add([it.claim("g-0-claim").clone().with(&["status", "devices"], report)]);
    };
    vec![case(build, [(Remedy::AwaitDriver { object: "resourceclaim/g-0-claim".into() }, attach)])]
}

pub fn too_large() -> Vec<Case> {
    vec![case(|| on_nodes([lone().spec("tolerations", vec![json!({}); 513])]), [REDECLARE])]
}

pub fn gang_too_large() -> Vec<Case> {
    /// Each has a host port of its own, which is checked against all those placed before it.
    fn members(count: usize) -> Vec<Thing> {
        let with_port = |(at, pod): (usize, Thing)| {
            let container = json!([{ "name": "main", "ports": [{ "hostPort": at + 1 }] }]);
            pod.spec("containers", container)
        };
        gang("g", count, 0).into_iter().enumerate().map(with_port).collect()
    }
    let build = || {
        let mut world = World::new(OPEN, [node("only", 1).allocatable("pods", "10000")]);
        world.add(members(6500));
        world
    };
    vec![case(build, [(Remedy::Simplify, |it| resubmit(it, members(10)))])]
}

pub fn gang_incomplete() -> Vec<Case> {
    vec![case(
        || on_nodes(gang("g", 3, 8).drain(..2)),
        [(Remedy::CreateMembers, |it| it.add(gang("g", 3, 8).pop()))],
    )]
}

pub fn gang_exceeds_quota() -> Vec<Case> {
    fn quota(gpus: usize) -> Thing {
        let key = format!("requests.{GPU}");
        let quota = object("ResourceQuota", NAMESPACE, "gpus").spec("hard", json!({ &key: gpus }));
        quota.with(&["status", "used"], json!({ key: 8 }))
    }
    let raise: Step = (Remedy::RaiseQuota { quota: "work/gpus".into() }, |it| it.add([quota(24)]));
    vec![case(|| on_nodes([quota(16), task_gang("g", 3, 8).remove(0)]), [raise])]
}

pub fn gang_restarting() -> Vec<Case> {
    // No binding gets through for a minute, while one member is replaced.
    let build = || {
        let mut world = refusing(|it| matches!(it, Write::Bind { .. }), gang("g", 2, 8));
        world.remove("g-1");
        world.add([
            world.nodes["a1"].clone().spec("unschedulable", true),
            world.nodes["a2"].clone().spec("unschedulable", true),
        ]);
        world.add(gang("g", 2, 8).pop());
        world.pass(55);
        world.add(["a1", "a2"].map(|it| world.nodes[it].clone().spec("unschedulable", false)));
        world.refuses = |_| false;
        world
    };
    // The job's controller replaces any member that is evicted.
    let wait = |it: &mut World| {
        it.pass(10);
        let evicted = it.reap();
        it.add(gang("g", 2, 8).into_iter().filter(|pod| evicted.iter().any(|old| old.name() == pod.name())));
    };
    vec![case(build, [(Remedy::Wait, wait)])]
}

pub fn gang_not_found() -> Vec<Case> {
    let build = || on_nodes(each(pods("g", 2, 8), |it| it.label(names::COSCHEDULING_GROUP, "g")));
    let object = "podgroup.scheduling.x-k8s.io/g".into();
    vec![case(
        build,
        [(Remedy::Create { object }, |it| it.add([owner("PluginsGroup", "g", json!({ "minMember": 2 }))]))],
    )]
}

pub fn gang_unsupported() -> Vec<Case> {
    vec![case(|| on_nodes(each(gang("g", 2, 8), |it| it.annotation(names::SLICES[0], "rack"))), [REDECLARE])]
}

pub fn placeholders() -> Vec<Case> {
    let build = || {
        refusing(
            |it| matches!(it, Write::Gang(GangWrite::CreatePlaceholder(_))),
            task_gang("g", 3, 8).drain(..1),
        )
    };
    vec![case(build, [ALLOW_WRITE])]
}

/// This reason occurs only as the cause within that one.
pub fn placeholder_refused() -> Vec<Case> {
    placeholders()
}

#[test]
fn placeholders_that_are_no_longer_needed_go_by_themselves() {
    let wait = Wait { reason: WaitReason::PlaceholderUnneeded, line: None, outlook: None };
    assert_eq!(wait.remedies(), [Remedy::Wait]);
    let soft = "placeholderTimeoutInSeconds=60 gangSchedulingStyle=Soft";
    let mut world = on_nodes([task_gang("g", 4, 8).remove(0).annotation(names::GANG_PARAMETERS, soft)]);
    assert_eq!((world.pods.len(), world.running("g")), (4, 0));
    world.pass(60);
    assert_eq!((world.pods.len(), world.running("g")), (1, 1));
}

pub fn backoff() -> Vec<Case> {
    vec![case(|| refusing(|it| matches!(it, Write::Bind { .. }), [lone()]), [ALLOW_WRITE])]
}

pub fn restore_refused() -> Vec<Case> {
    // A leader lowered the pod's requests for a loan, and stopped before it bound the pod.
    let build = || {
        let offer = window("w", "full", 4, 0, 600).label("node_uid", "full");
        let mut lending =
            World::new(OPEN, [node("full", 16), pod("service", 16_000).foreign_on("full"), offer]);
        lending.add([lone().annotation(names::RUNTIME, "60s")]);
        let lowered = lending.pods["g-0"].clone().spec("nodeName", "").condition("PodScheduled", "", "", "");
        refusing(|it| matches!(it, Write::Restore), [lowered])
    };
    vec![case(build, [ALLOW_WRITE])]
}
