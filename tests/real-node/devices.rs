//! Devices that our scheduler allocates, the driver in `driver` prepares, and a real kubelet gives to containers.

use std::{fs::File, process::Command};

use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::{
    rig::{Process, Rig, from_xtask, script},
    scheduler::{Scheduler, has_condition, submitted},
};

const DRIVER: &str = "gpu.example.com";
/// Of the driver's four devices, each half of this matches two, and only `c` matches both.
const SELECTOR: &str = "device.attributes['gpu.example.com'].model == 'large' && \
                        device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('64Gi'))";

async fn start_driver(rig: &Rig) -> Process {
    let log = File::create(from_xtask("TRIMTAB_NODE_LOGS").join("gpu-driver.log")).unwrap();
    let mut driver = Command::new(from_xtask("TRIMTAB_GPU_DRIVER"));
    driver.arg(from_xtask("TRIMTAB_NODE_KUBECONFIG")).arg(rig.node.name_any());
    let driver = Process(driver.stderr(log).spawn().unwrap());
    let slices = Api::<ResourceSlice>::all(rig.client.clone());
    eventually("the driver to publish its devices", || async {
        slices.list(&ListParams::default()).await.unwrap().iter().any(|it| it.spec.driver == DRIVER)
    })
    .await;
    driver
}

async fn create_template(rig: &Rig) {
    let selectors = |expression: &str| json!([{"cel": {"expression": expression}}]);
    let ours = selectors(&format!("device.driver == '{DRIVER}'"));
    let class = json!({"metadata": {"name": DRIVER}, "spec": {"selectors": ours}});
    let classes = Api::<DeviceClass>::all(rig.client.clone());
    classes.create(&PostParams::default(), &serde_json::from_value(class).unwrap()).await.unwrap();

    let request =
        json!({"name": "gpu", "exactly": {"deviceClassName": DRIVER, "selectors": selectors(SELECTOR)}});
    let template =
        json!({"metadata": {"name": "largest"}, "spec": {"spec": {"devices": {"requests": [request]}}}});
    let templates = Api::<ResourceClaimTemplate>::namespaced(rig.client.clone(), &rig.namespace);
    templates.create(&PostParams::default(), &serde_json::from_value(template).unwrap()).await.unwrap();
}

/// A pod that prints the devices that it has, and then waits to be told to end.
fn consumer(name: &str) -> Value {
    let report = "trap 'exit 0' TERM; env | grep ^FAKE_GPU_ || true; echo started; sleep 3600 & wait";
    let mut pod = submitted(script(name, 100, report), name, "batch");
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "largest"}]);
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
    pod
}

/// The devices that are allocated to the pod's claim.
async fn allocated(rig: &Rig, pod: &str) -> Vec<String> {
    let claims = Api::<ResourceClaim>::namespaced(rig.client.clone(), &rig.namespace);
    let pod = rig.pod(pod).await;
    let name = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"].as_str().unwrap();
    let allocation = claims.get(name).await.unwrap().status.and_then(|it| it.allocation);
    let results = allocation.and_then(|it| it.devices?.results).unwrap_or_default();
    results.into_iter().map(|it| it.device).collect()
}

async fn assert_runs_with_the_largest(rig: &Rig, pod: &str) {
    rig.prints(pod, "started").await;
    assert_eq!(allocated(rig, pod).await, ["c"]);
    assert_eq!(rig.log(pod).await, "FAKE_GPU_c=large\nstarted\n");
}

#[tokio::test]
#[ignore = "needs the driver, which `--devices` and `--all` build"]
async fn a_container_gets_its_claims_device_which_then_goes_to_the_pod_that_waited() {
    let rig = Rig::new().await;
    let _driver = start_driver(&rig).await;
    create_template(&rig).await;
    let _scheduler = Scheduler::start(&rig, json!([{"name": "batch"}])).await;

    rig.create(consumer("first")).await;
    assert_runs_with_the_largest(&rig, "first").await;
    rig.create(consumer("second")).await;
    eventually("the second claim", || async {
        rig.pod("second").await["status"]["resourceClaimStatuses"].is_array()
    })
    .await;
    has_condition(&rig, "second", "PodScheduled", "Unschedulable").await;
    assert_eq!(allocated(&rig, "second").await, [""; 0]);

    rig.kubectl("delete pod first --wait=false");
    assert_runs_with_the_largest(&rig, "second").await;

    // The kubelet lets a pod go only once the driver has released its claim, and the next test needs an empty node.
    rig.kubectl("delete pod second --timeout=60s");
}
