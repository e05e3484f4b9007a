//! The objects of Dynamic Resource Allocation that the schedulers are given: a class, slices, and generated claims.

use serde_json::{Value, json};

pub const API: &str = "resource.k8s.io/v1";
/// The name of the driver and of its class.
pub const DRIVER: &str = "gpu.example.com";
/// The name of every template, and of a claim's one request.
pub const GPU: &str = "gpu";

pub fn class() -> Value {
    let selector = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    json!({"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {"selectors": [selector]}})
}

/// The one slice of a pool that has its node's name. Its devices are `like` but for their names.
pub fn slice(node: &str, count: usize, like: &Value) -> Value {
    let device = |index| {
        let mut device = like.clone();
        device["name"] = format!("gpu-{index}").into();
        device
    };
    let spec = json!({
        "driver": DRIVER, "nodeName": node, "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": (0..count).map(device).collect::<Vec<_>>(),
    });
    json!({"apiVersion": API, "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec})
}

/// The `spec` of a claim of one request, which has the fields of `exactly` beside the class.
pub fn claim_spec(count: usize, mut exactly: Value) -> Value {
    exactly["deviceClassName"] = DRIVER.into();
    exactly["allocationMode"] = "ExactCount".into();
    exactly["count"] = count.into();
    json!({"devices": {"requests": [{"name": GPU, "exactly": exactly}]}})
}

/// Has the pod ask for a claim from the template.
pub fn use_template(pod: &mut Value) {
    pod["spec"]["resourceClaims"] = json!([{"name": GPU, "resourceClaimTemplateName": GPU}]);
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": GPU}]);
}

/// The claim that the controller manager would make for a pod with this metadata. It has the pod's name.
pub fn generated_claim(pod: &Value, spec: &Value) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"], "controller": true});
    let metadata = json!({
        "namespace": pod["namespace"], "name": pod["name"], "ownerReferences": [owner],
        "annotations": {"resource.kubernetes.io/pod-claim-name": GPU},
    });
    json!({"apiVersion": API, "kind": "ResourceClaim", "metadata": metadata, "spec": spec})
}

/// The pod's `status` that names that claim.
pub fn claim_status(pod: &Value) -> Value {
    json!({"resourceClaimStatuses": [{"name": GPU, "resourceClaimName": pod["name"]}]})
}

/// The `reservedFor` of that claim.
pub fn reserved_for(pod: &Value) -> Value {
    json!([{"resource": "pods", "name": pod["name"], "uid": pod["uid"]}])
}

/// The numbers of an allocation's devices, or `None` if one is not of this node's slice.
pub fn allocated_on(node: &str, allocation: &Value) -> Option<Vec<usize>> {
    let number = |result: &Value| {
        let number = result["device"].as_str()?.strip_prefix("gpu-")?.parse().ok()?;
        (result["driver"] == DRIVER && result["pool"] == node).then_some(number)
    };
    allocation["devices"]["results"].as_array()?.iter().map(number).collect()
}
