//! Each way to declare a gang, or to have one inferred.

use serde_json::{Value, json};

use super::{
    gpus::{each, gang, gpu_pod, owner, pods, racks, task_gang, world},
    world::{GPU, NAMESPACE, OPEN, Thing, object},
};
use crate::names;

type Member = dyn Fn(&str, usize) -> Thing;

fn opted_in(workload: Thing) -> Thing {
    workload.annotation(names::GANG, "true")
}

fn job_spec(size: usize) -> Value {
    json!({ "parallelism": size, "completions": size })
}

fn native_member(pod: Thing) -> Thing {
    pod.spec("schedulingGroup", json!({ "podGroupName": "g" }))
}

fn in_job_set(role: &str) -> impl Fn(Thing) -> Thing {
    move |pod| pod.label(names::JOBSET_NAME, "g").label(names::JOBSET_JOB, role).owned_by("Job", role)
}

fn in_ray(kind: &str, group: &str, pod: Thing) -> Thing {
    pod.label(names::RAY_CLUSTER, "g").label(names::RAY_NODE_TYPE, kind).label(names::RAY_GROUP, group)
}

/// One gang in each dialect: its objects, and then its pods.
pub fn dialects(name: &str, size: usize, min: usize, gpus: i64) -> Vec<(Vec<Thing>, Vec<Thing>)> {
    let members = |change: &dyn Fn(Thing) -> Thing| each(pods(name, size, gpus), change);
    let group = |kind| vec![owner(kind, name, json!({ "minMember": min }))];
    let groups =
        json!([{ "name": "all", "minMember": min, "minResource": { "cpu": 1, "memory": "1Gi", GPU: gpus } }]);
    let job = owner("Job", name, job_spec(min));
    vec![
        (
            vec![job.clone()],
            each(task_gang(name, size, gpus), |it| it.annotation(names::TASK_GROUPS, &groups.to_string())),
        ),
        (vec![], each(gang(name, size, gpus), |it| it.annotation(names::KUEUE_COUNT, &min.to_string()))),
        (
            vec![owner("NativeGroup", name, json!({ "schedulingPolicy": { "gang": { "minCount": min } } }))],
            members(&|it| it.spec("schedulingGroup", json!({ "podGroupName": name }))),
        ),
        (group("PluginsGroup"), members(&|it| it.label(names::COSCHEDULING_GROUP, name))),
        (group("VolcanoGroup"), members(&|it| it.annotation(names::VOLCANO_GROUP, name))),
        (group("KaiGroup"), members(&|it| it.annotation(names::KAI_GROUP, name))),
        (vec![opted_in(job)], members(&|it| it.owned_by("Job", name))),
        (
            vec![opted_in(owner(
                "JobSet",
                name,
                json!({ "replicatedJobs": [{ "name": "w", "replicas": min }] }),
            ))],
            members(&|it| it.label(names::JOBSET_NAME, name).label(names::JOBSET_JOB, "w")),
        ),
    ]
}

#[test]
fn in_every_dialect_a_gang_waits_whole_and_then_costs_one_write_a_member() {
    for (at, (objects, members)) in dialects("g", 3, 3, 8).into_iter().enumerate() {
        let mut world = world(OPEN, &[2]);
        world.add(objects);
        for member in members {
            world.add([member]);
        }
        world.pass(2000);
        let why = "Unschedulable: its gang needs room for 3 pods, and there is room for 2";
        assert_eq!((&*world.why("g-2"), world.log.len()), (why, 0), "dialect {at}");
        world.add(racks(&[3]));
        assert_eq!((world.running("g"), world.log.len()), (3, 3), "dialect {at}");
    }
}

#[test]
fn a_pod_waits_for_its_pod_group_and_its_gang_for_its_members() {
    let mut world = world(OPEN, &[3]);
    let mut members = each(pods("g", 3, 8), native_member);
    world.add(members.drain(..2));
    assert!(world.why("g-0").ends_with("declared by podgroup.scheduling.k8s.io/g, which does not exist"));
    let group =
        |min: u32| owner("NativeGroup", "g", json!({ "schedulingPolicy": { "gang": { "minCount": min } } }));
    world.add([group(3)]);
    world.pass(2);
    assert_eq!(world.why("g-1"), "SchedulingSkipped: its gang needs 3 pods, and fewer exist");
    world.add([group(2)]);
    assert_eq!(world.running("g"), 2);

    // A minimum that grows evicts nothing, with or without a restart.
    world.add([group(9)]);
    world.restart();
    world.pass(600);
    world.add(members);
    assert_eq!((world.running("g"), world.did("evict").len()), (3, 0));
}

#[test]
fn what_cannot_be_honoured_is_said() {
    let volcano =
        |mode| owner("VolcanoGroup", "g", json!({ "minMember": 1, "networkTopology": { "mode": mode } }));
    let member = || gpu_pod("p", 1).annotation(names::VOLCANO_GROUP, "g");
    let kai = json!({ "minSubGroup": 1, "subGroups": [{ "name": "a" }, { "name": "b" }] });
    let cases = [
        (vec![volcano("hard"), member()], "networkTopology needs HyperNodes"),
        (vec![owner("KaiGroup", "g", kai), gpu_pod("p", 1).annotation(names::KAI_GROUP, "g")], "minSubGroup"),
        (
            vec![
                owner("NativeGroup", "g", json!({ "parentCompositePodGroupName": "x" })),
                native_member(gpu_pod("p", 1)),
            ],
            "CompositePodGroup",
        ),
        (
            vec![gpu_pod("p", 1).label(names::KUEUE_GROUP, "g").annotation(names::KUEUE_COUNT, "many")],
            "not a whole number",
        ),
        (vec![gpu_pod("p", 1).annotation(names::SLICES[0], "rack")], "slices"),
        (vec![gpu_pod("p", 1).spec("workloadRef", json!({ "name": "w" }))], "workloadRef"),
    ];
    for (things, cause) in cases {
        let mut world = world(OPEN, &[1]);
        world.add(things);
        assert!(world.why("p").contains(cause), "{}", world.why("p"));
    }
    let mut world = world(OPEN, &[1]);
    world.add([volcano("soft"), member(), opted_in(gpu_pod("ownerless", 1))]);
    assert_eq!((world.bound().count(), &world.warnings[..]), (2, &["PreferenceIgnored", "NotAGang"][..]));
}

#[test]
fn each_role_has_its_own_minimum() {
    let mut world = world(OPEN, &[4]);
    let member = |task| {
        move |pod: Thing| pod.annotation(names::VOLCANO_GROUP, "g").annotation(names::VOLCANO_TASK, task)
    };
    world.add([owner(
        "VolcanoGroup",
        "g",
        json!({ "minMember": 3, "minTaskMember": { "ps": 1, "worker": 2 } }),
    )]);
    world.add(each(pods("g", 5, 8), member("worker")));
    world.pass(2);
    assert!(
        world.why("g-0").ends_with("needs 1 pods in the role ps, and fewer exist"),
        "{}",
        world.why("g-0")
    );
    world.add(each(pods("ps", 1, 8), member("ps")));
    assert_eq!((world.running("ps"), world.running("g")), (1, 3));
}

#[test]
fn stated_resources_must_be_free_before_a_driver_starts() {
    let mut world = world(OPEN, &[1]);
    let stated = json!({ "minMember": 1, "minResources": { GPU: 16, "requests.cpu": 9000 } });
    world.add([
        owner("PluginsGroup", "g", stated),
        gpu_pod("driver", 0).label(names::COSCHEDULING_GROUP, "g"),
    ]);
    assert!(world.why("driver").contains("needs 16 example.com/gpu in all"));
    world.add(racks(&[2]));
    assert_eq!(world.did("bind"), ["driver"]);
}

#[test]
fn a_gang_is_inferred_only_where_it_is_asked_for() {
    let asking = object("Namespace", "", NAMESPACE).label(names::GANG, "true");
    let job = || owner("Job", "g", job_spec(3));
    let cases = [
        (vec![job()], 2),
        (vec![asking.clone(), job()], 0),
        (vec![asking, job().annotation(names::GANG, "false")], 2),
    ];
    for (objects, running) in cases {
        let mut world = world(OPEN, &[2]);
        // The pods' watch is ahead of the Job's.
        world.add(each(pods("g", 3, 8), |it| it.owned_by("Job", "g")));
        world.add(objects);
        assert_eq!(world.running("g"), running);
    }
    let mut world = world(OPEN, &[2]);
    world.add(each(pods("orphan", 1, 8), |it| it.owned_by("Job", "gone")));
    world.pass(5);
    assert_eq!(world.running("orphan"), 1);
}

#[test]
fn a_jobs_gang_is_the_completions_that_are_left() {
    let mut world = world(OPEN, &[2]);
    let job = opted_in(owner("Job", "g", json!({ "parallelism": 4, "completions": 9 })));
    world.add([job.with(&["status"], json!({ "succeeded": 4, "failedIndexes": "1,5-6" }))]);
    world.add(each(pods("g", 2, 8), |it| it.owned_by("Job", "g")));
    assert_eq!(world.running("g"), 2);
}

#[test]
fn a_job_that_depends_on_another_is_a_gang_of_its_own() {
    let mut world = world(OPEN, &[2]);
    let jobs =
        json!([{ "name": "load" }, { "name": "train", "replicas": 3, "dependsOn": [{ "name": "load" }] }]);
    world.add([opted_in(owner("JobSet", "g", json!({ "replicatedJobs": jobs })))]);
    world.add(each(pods("load", 1, 1), in_job_set("load")));
    world.add([world.pods["load-0"].clone().with(&["status", "phase"], "Succeeded")]);
    world.add(each(pods("train", 3, 8), in_job_set("train")));
    assert_eq!(world.did("bind"), ["load-0"]);
    world.add(racks(&[3]));
    assert_eq!(world.running("train"), 3);
}

#[test]
fn a_ray_cluster_is_its_head_and_its_desired_workers_or_with_autoscaling_the_fewest() {
    for (autoscales, running) in [(false, 0), (true, 3)] {
        let mut world = world(OPEN, &[2]);
        let groups = json!([{ "groupName": "w", "replicas": 3, "minReplicas": 1 }, { "groupName": "spare" }]);
        let spec = json!({ "enableInTreeAutoscaling": autoscales, "workerGroupSpecs": groups });
        world
            .add([opted_in(owner("RayCluster", "g", spec)), in_ray("head", "headgroup", gpu_pod("head", 0))]);
        world.add(each(pods("g", 3, 8), |it| in_ray("worker", "w", it)));
        assert_eq!(world.bound().count(), running);
    }
}

#[test]
fn room_is_held_for_the_workers_of_each_leader_and_for_sparks_executors() {
    let template = json!({ "spec": gpu_pod("", 8).0["spec"] });
    let lws = json!({ "leaderWorkerTemplate": { "size": 3, "workerTemplate": template } });
    let in_lws = |group: &str, at: usize| {
        let pod = gpu_pod(&format!("{group}-{at}"), if at == 0 { 0 } else { 8 })
            .nameless()
            .label(names::LWS_NAME, "g");
        pod.label(names::LWS_GROUP, group).label(names::LWS_INDEX, &at.to_string())
    };
    let spark =
        json!({ "executor": { "instances": 2, "memory": "640m", "gpu": { "name": GPU, "quantity": 8 } } });
    let in_spark = |run: &str, at: usize| {
        let pod = gpu_pod(&format!("{run}-{at}"), if at == 0 { 0 } else { 8 })
            .nameless()
            .label("spark-app-selector", run);
        pod.label(names::SPARK_APPLICATION, "g")
            .label(names::SPARK_ROLE, if at == 0 { "driver" } else { "executor" })
    };
    let cases: [(_, &Member); 2] =
        [(owner("LeaderWorkerSet", "g", lws), &in_lws), (owner("SparkApplication", "g", spark), &in_spark)];
    for (workload, member) in cases {
        let mut world = world(OPEN, &[3]);
        world.add([opted_in(workload), member("one", 0), member("two", 0)]);
        world.pass(2);
        world.restart();
        world.add([gpu_pod("other", 8), gpu_pod("late", 8)]);
        assert_eq!(
            [world.node_of("one-0"), world.node_of("two-0"), world.node_of("late")].map(str::is_empty),
            [false, true, true]
        );
        world.add([member("one", 1), member("one", 2)]);
        assert_eq!(
            (world.used(GPU, |it| it.name().starts_with("one")), world.did("make").len()),
            (16_000, 4)
        );
    }
}

#[test]
fn a_task_group_without_members_leaves_the_others_a_gang() {
    let mut world = world(OPEN, &[2]);
    let groups = json!([
        { "name": "all", "minMember": 3, "minResource": { GPU: 8 } },
        { "name": "spare", "minMember": 0, "minResource": { GPU: 8 } },
    ]);
    world.add([owner("Job", "g", job_spec(3))]);
    world.add(each(task_gang("g", 3, 8), |it| it.annotation(names::TASK_GROUPS, &groups.to_string())));
    assert_eq!((world.running("g"), world.warnings.len()), (0, 0));
}

#[test]
fn members_that_are_larger_than_their_task_group_says_start_together() {
    let groups = json!([
        { "name": "driver", "minMember": 1, "minResource": { "cpu": 1, "memory": "1Gi" } },
        { "name": "executor", "minMember": 3, "minResource": { "cpu": 1, "memory": "1Gi" } },
    ]);
    let member = |pod: Thing, group| {
        let pod = pod.nameless().label("spark-app-selector", "s").annotation(names::TASK_GROUP, group);
        pod.annotation(names::TASK_GROUPS, &groups.to_string())
    };
    let mut world = world(OPEN, &[2]);
    world.add([member(gpu_pod("driver", 0), "driver")]);
    // Spark makes its executors in batches, and waits for each to be scheduled.
    let mut executors = each(pods("g", 3, 8), |it| member(it, "executor"));
    world.add(executors.drain(..2));
    world.pass(120);
    assert_eq!((world.running("g"), world.node_of("driver").is_empty()), (0, false));
    world.add(racks(&[3]));
    world.add([gpu_pod("other", 1)]);
    world.add(executors);
    assert_eq!((world.running("g"), world.node_of("other")), (3, ""));
}

#[test]
fn task_groups_without_an_id_make_a_gang_of_each_job_and_hold_no_other_pod() {
    let mut world = world(OPEN, &[3]);
    world.add(["x", "y"].map(|name| owner("Job", name, job_spec(2))));
    let [x, y] = ["x", "y"].map(|name| task_gang(name, 2, 8));
    world.add([x[0].clone(), y[0].clone(), gpu_pod("unrelated", 1).nameless()]);
    world.pass(10);
    assert_eq!(world.did("bind"), ["unrelated"]);
    world.add([x[1].clone(), y[1].clone()]);
    assert_eq!((world.running("x"), world.running("y")), (2, 0));
}

#[test]
fn a_job_that_is_applied_again_at_once_waits_whole() {
    for is_gone in [true, false] {
        let mut world = world(OPEN, &[2]);
        let members = |name| each(task_gang(name, 2, 8), |it| it.app("same").owned_by("Job", "g"));
        world.add([owner("Job", "g", job_spec(2))]);
        world.add(members("old"));
        world.remove("old-0");
        if is_gone {
            world.remove("old-1");
            world.add([gpu_pod("other", 8)]);
        }
        world.add([owner("Job", "g", job_spec(2)).with(&["metadata", "uid"], "second")]);
        world.add(each(members("new"), |it| it.with(&["metadata", "ownerReferences", "0", "uid"], "second")));
        assert_eq!(world.running("new"), 0);
    }
}
