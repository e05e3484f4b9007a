//! The `trimtab` binary, under its own service account, as the only scheduler of a real kubelet.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use trimtab_scheduler::api::OpportunisticResource;
use trimtab_testkit::eventually;

use crate::rig::{Rig, from_xtask, idler, image, output, script};

/// A running scheduler. Dropping it ends it.
pub struct Scheduler {
    process: Child,
    log: PathBuf,
}

impl Scheduler {
    /// Installs and starts it, with these queues below `root`.
    pub async fn start(rig: &Rig, queues: Value) -> Self {
        let admin = from_xtask("TRIMTAB_NODE_KUBECONFIG");
        let trimtab = |arguments: &str| {
            let mut trimtab = Command::new("trimtab");
            trimtab.args(arguments.split(' ')).args(["--components", "scheduler", "--kubeconfig"]);
            trimtab
        };
        output(trimtab("install --publish-idle-cpus").arg(&admin));

        let root = json!({"name": "root", "submitacl": "*", "queues": queues});
        let data = json!({
            "queues.yaml": json!({"partitions": [{"name": "default", "queues": [root]}]}).to_string(),
            "service.placeholderImage": image("pause"),
        });
        let name = "yunikorn-configs";
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        let maps = Api::<ConfigMap>::namespaced(rig.client.clone(), "trimtab-system");
        maps.patch(name, &PatchParams::apply("test"), &Patch::Apply(map)).await.unwrap();

        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(admin).unwrap()).unwrap();
        let token = rig.kubectl("create token trimtab --namespace trimtab-system");
        kubeconfig["users"][0]["user"] = json!({"token": token});
        let account = std::env::temp_dir().join("trimtab.kubeconfig");
        fs::write(&account, kubeconfig.to_string()).unwrap();

        let log = from_xtask("TRIMTAB_NODE_LOGS").join(format!("trimtab-{}.log", rig.namespace));
        let mut run = trimtab(
            "run --leader-elect=false --webhook-address 127.0.0.1:9443 --webhook-url https://127.0.0.1:9443",
        );
        Self { process: run.arg(account).stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        // The harness shows this only for a test that fails.
        println!("The scheduler's log:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
    }
}

/// Gives a pod to our scheduler, as part of the application `app` in the queue `root.QUEUE`.
pub fn submitted(mut pod: Value, app: &str, queue: &str) -> Value {
    pod["spec"]["schedulerName"] = "trimtab".into();
    pod["metadata"]["labels"] =
        json!({"yunikorn.apache.org/app-id": app, "yunikorn.apache.org/queue": format!("root.{queue}")});
    pod
}

/// Waits for a condition of the pod to have `reason`, and returns the pod.
pub async fn has_condition(rig: &Rig, name: &str, condition: &str, reason: &str) -> Value {
    eventually(&format!("{name} to be {condition}: {reason}"), || async {
        let pod = rig.pod(name).await;
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let found = conditions.any(|it| it["type"] == condition && it["reason"] == reason);
        if found { Ok(pod) } else { Err(pod["status"].clone()) }
    })
    .await
}

#[tokio::test]
async fn a_pod_waits_for_room_and_then_runs() {
    let rig = Rig::new().await;
    let _scheduler = Scheduler::start(&rig, json!([{"name": "batch"}])).await;
    rig.create(submitted(idler("first", rig.millicores()), "first", "batch")).await;
    rig.prints("first", "started").await;
    rig.create(submitted(script("second", 100, "echo $((6 * 7))"), "second", "batch")).await;
    has_condition(&rig, "second", "PodScheduled", "Unschedulable").await;

    rig.kubectl("delete pod first --wait=false");
    rig.reaches("second", "Succeeded").await;
    assert_eq!(rig.log("second").await, "42\n");
}

#[tokio::test]
async fn a_gang_holds_the_whole_node_with_placeholders_and_its_members_take_their_places() {
    let rig = Rig::new().await;
    let _scheduler = Scheduler::start(&rig, json!([{"name": "batch"}])).await;
    let half = rig.millicores() / 2;
    let member = |name| {
        let size = json!({"cpu": format!("{half}m"), "memory": "16Mi"});
        let groups = json!([{"name": "workers", "minMember": 2, "minResource": size}]);
        let mut pod = submitted(idler(name, half), "gang", "batch");
        pod["metadata"]["annotations"] = json!({
            "yunikorn.apache.org/task-groups": groups.to_string(),
            "yunikorn.apache.org/task-group-name": "workers",
            "yunikorn.apache.org/schedulingPolicyParameters": "gangSchedulingStyle=Hard",
        });
        pod
    };
    let placeholders = async || {
        let pods = rig.pods.list(&ListParams::default()).await.unwrap().into_iter();
        let marked =
            pods.filter(|pod| pod.annotations().contains_key("internal.yunikorn.apache.org/placeholder"));
        marked.map(|pod| pod.name_any()).collect::<Vec<_>>()
    };

    rig.create(member("member-0")).await;
    rig.prints("member-0", "started").await;
    let [placeholder]: [String; 1] = placeholders().await.try_into().unwrap();
    rig.reaches(&placeholder, "Running").await;
    rig.create(submitted(idler("outsider", 100), "outsider", "batch")).await;
    has_condition(&rig, "outsider", "PodScheduled", "Unschedulable").await;

    rig.create(member("member-1")).await;
    rig.prints("member-1", "started").await;
    assert_eq!(placeholders().await, [""; 0]);
    assert_eq!(rig.pod("member-0").await["status"]["phase"], "Running");
    assert_eq!(rig.pod("outsider").await["spec"]["nodeName"], Value::Null);
}

#[tokio::test]
async fn a_victim_is_preempted_and_the_preemptor_runs_once_it_has_stopped() {
    let rig = Rig::new().await;
    let all = rig.millicores();
    let urgent = json!({
        "name": "urgent",
        "resources": {"guaranteed": {"vcore": format!("{all}m")}},
        "properties": {"preemption.delay": "1s"},
    });
    let _scheduler = Scheduler::start(&rig, json!([{"name": "batch"}, urgent])).await;
    let slow_to_stop =
        "trap 'echo stopping' TERM; echo started; until [ -e /tmp/done ]; do sleep 0.1; done; sleep 1";
    let mut victim = submitted(script("victim", all, slow_to_stop), "victim", "batch");
    victim["spec"]["terminationGracePeriodSeconds"] = 600.into();
    rig.create(victim).await;
    rig.prints("victim", "started").await;

    rig.create(submitted(idler("preemptor", all / 2), "preemptor", "urgent")).await;
    has_condition(&rig, "victim", "DisruptionTarget", "PreemptionByScheduler").await;
    rig.prints("victim", "stopping").await;
    eventually("a nomination", || async {
        rig.pod("preemptor").await["status"]["nominatedNodeName"] == rig.node.name_any()
    })
    .await;
    assert_eq!(rig.pod("victim").await["metadata"]["deletionGracePeriodSeconds"], 600);
    assert_eq!(rig.pod("preemptor").await["spec"]["nodeName"], Value::Null);

    rig.kubectl("exec victim -- touch /tmp/done");
    rig.prints("preemptor", "started").await;
}

#[tokio::test]
async fn a_gang_runs_and_is_preempted_whole_for_a_pod_that_needs_one_members_room() {
    let rig = Rig::new().await;
    let half = rig.millicores() / 2;
    let urgent = json!({
        "name": "urgent",
        "resources": {"guaranteed": {"vcore": format!("{half}m")}},
        "properties": {"preemption.delay": "1s"},
    });
    let _scheduler = Scheduler::start(&rig, json!([{"name": "batch"}, urgent])).await;
    let members = ["member-0", "member-1"];
    for name in members {
        let mut pod = submitted(idler(name, half), "gang", "batch");
        pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = "gang".into();
        pod["metadata"]["annotations"] = json!({"kueue.x-k8s.io/pod-group-total-count": "2"});
        rig.create(pod).await;
    }
    for name in members {
        rig.prints(name, "started").await;
    }

    rig.create(submitted(idler("preemptor", half), "preemptor", "urgent")).await;
    rig.prints("preemptor", "started").await;
    for name in members {
        assert!(rig.pods.get_opt(name).await.unwrap().is_none(), "{name} is still there");
    }
}

#[tokio::test]
async fn a_borrower_runs_on_a_node_whose_cpu_is_fully_requested() {
    let rig = Rig::new().await;
    let _scheduler = Scheduler::start(&rig, json!([{"name": "batch"}])).await;
    rig.create(submitted(idler("service", rig.millicores()), "service", "batch")).await;
    rig.prints("service", "started").await;
    let mut borrower = submitted(idler("borrower", 1000), "borrower", "batch");
    borrower["metadata"]["annotations"] = json!({"predictions.scheduler.titus.netflix.com/runtime": "60s"});
    borrower["spec"]["containers"][0]["resources"]["limits"] = json!({"cpu": "1"});
    rig.create(borrower).await;
    has_condition(&rig, "borrower", "PodScheduled", "Unschedulable").await;

    let now = Timestamp::now().as_millisecond();
    let labels = json!({"node_name": rig.node.name_any(), "node_uid": rig.node.uid()});
    let window = json!({
        "metadata": {"name": "idle", "labels": labels},
        "spec": {"capacity": {"cpu": 1}, "window": {"start": now, "end": now + 600_000}},
    });
    let windows = Api::<OpportunisticResource>::namespaced(rig.client.clone(), "default");
    let window =
        windows.create(&PostParams::default(), &serde_json::from_value(window).unwrap()).await.unwrap();

    rig.prints("borrower", "started").await;
    let borrower = rig.pod("borrower").await;
    let annotations = &borrower["metadata"]["annotations"];
    assert_eq!(annotations["opportunistic.scheduler.titus.netflix.com/cpu"], "1");
    assert_eq!(annotations["opportunistic.scheduler.titus.netflix.com/id"], window.uid().unwrap());
    let running = &borrower["status"]["containerStatuses"][0];
    assert_eq!(running["allocatedResources"]["cpu"], "0");
    assert_eq!(running["resources"]["limits"]["cpu"], "1");
    assert_eq!(rig.pod("service").await["status"]["phase"], "Running");
}
