//! One node's hand-made devices, the pods that claim them, and waiting until a pod has its devices or is refused.

use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::{
    members::pod_spec,
    site::{Site, condition, name},
};

pub const API: &str = "resource.k8s.io/v1";
/// The name of the driver and of its class.
pub const DRIVER: &str = "gpu.example.com";
/// The name of the node and of its pool.
pub const NODE: &str = "gpu-0";
/// The extended resource that the class serves. No node has it in `allocatable`.
pub const EXTENDED: &str = "example.com/gpu";
/// The template of a claim for any one device.
pub const ANY: &str = "any";

pub fn cluster_object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

/// What a slice of devices that have only names adds to its `spec`.
pub fn plain_devices(names: &[&str]) -> Value {
    json!({"devices": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()})
}

/// A cluster that has no scheduler yet. The node's pool has the slices `slice-0` and so on, with these in their `spec`.
pub async fn site_with(slices: &[Value]) -> Site {
    let mut site = Site::new().await;
    site.add_nodes("gpu", 1, 16).await;
    let ours = selectors(&format!("device.driver == '{DRIVER}'"));
    let class = json!({"selectors": ours, "extendedResourceName": EXTENDED});
    site.create(&cluster_object("DeviceClass", DRIVER, &class)).await;
    for (index, mut spec) in slices.iter().cloned().enumerate() {
        spec["driver"] = DRIVER.into();
        spec["nodeName"] = NODE.into();
        spec["pool"] = json!({"name": NODE, "generation": 1, "resourceSliceCount": slices.len()});
        site.create(&cluster_object("ResourceSlice", &format!("slice-{index}"), &spec)).await;
    }
    create_template(&site, ANY, json!({})).await;
    site
}

/// A template of one request, which has the fields of `exactly` beside the class.
pub async fn create_template(site: &Site, name: &str, mut exactly: Value) {
    exactly["deviceClassName"] = DRIVER.into();
    let spec = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}});
    site.create(&site.object(API, "ResourceClaimTemplate", name, spec)).await;
}

pub fn claiming_spec(template: &str) -> Value {
    let mut spec = pod_spec();
    spec["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": template}]);
    spec["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
    spec
}

pub async fn create_pod(site: &Site, name: &str, template: &str) -> Value {
    site.create(&site.object("v1", "Pod", name, claiming_spec(template))).await
}

/// Waits until the pod's status names the claim that was made for it, and returns that claim.
pub async fn claim_of(site: &Site, pod: &Value) -> Value {
    let claim = eventually(&format!("a claim for {}", name(pod)), || async {
        let status = site.get(pod).await["status"].take();
        let named = [&status["resourceClaimStatuses"][0], &status["extendedResourceClaimStatus"]];
        named.iter().find_map(|it| it["resourceClaimName"].as_str()).map(String::from)
    })
    .await;
    site.get(&site.object(API, "ResourceClaim", &claim, Value::Null)).await
}

pub fn results(claim: &Value) -> &[Value] {
    claim["status"]["allocation"]["devices"]["results"].as_array().map_or(&[], Vec::as_slice)
}

pub fn devices(claim: &Value) -> Vec<&str> {
    results(claim).iter().map(|it| it["device"].as_str().unwrap()).collect()
}

/// Waits until the pod is bound to the node, and returns its claim.
pub async fn bound(site: &Site, pod: &Value) -> Value {
    eventually(&format!("{} to be bound", name(pod)), || async {
        let mut pod = site.get(pod).await;
        if pod["spec"]["nodeName"] == NODE { Ok(()) } else { Err(pod["status"].take()) }
    })
    .await;
    claim_of(site, pod).await
}

/// Fails if the pod is bound once the scheduler has caught up.
pub async fn assert_unbound(site: &Site, pod: &Value) {
    site.scheduler_catches_up().await;
    assert_eq!(site.get(pod).await["spec"]["nodeName"], Value::Null, "{} is bound", name(pod));
}

/// Fails unless the scheduler says why the pod waits, and gives it neither a node nor a device.
pub async fn assert_refused(site: &Site, pod: &Value) {
    claim_of(site, pod).await;
    let is_judged = || async { condition(&site.get(pod).await, "PodScheduled").is_some() };
    eventually(&format!("the scheduler to judge {}", name(pod)), is_judged).await;
    assert_unbound(site, pod).await;
    assert_eq!(claim_of(site, pod).await["status"]["allocation"], Value::Null);
}
