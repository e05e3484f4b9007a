//! Dynamic Resource Allocation, with the real controller manager making and releasing the claims.

use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::{
    claims::{
        ANY, DRIVER, EXTENDED, NODE, assert_refused, assert_unbound, bound, claim_of, cluster_object,
        create_pod, create_template, devices, plain_devices, results, selectors, site_with,
    },
    members::pod_spec,
    site::{Site, name},
};

const ATTACHED: &str = "example.com/Attached";
const BROKEN: &str = "example.com/Broken";

async fn running_with(slices: &[Value]) -> Site {
    let mut site = site_with(slices).await;
    site.start_scheduler(None).await;
    site
}

fn assert_held_for(claim: &Value, pod: &Value) {
    assert_eq!(claim["metadata"]["finalizers"], json!(["resource.kubernetes.io/delete-protection"]));
    let consumer = json!({"resource": "pods", "name": name(pod), "uid": pod["metadata"]["uid"]});
    assert_eq!(claim["status"]["reservedFor"], json!([consumer]));
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": [NODE]});
    let selector = json!({"nodeSelectorTerms": [{"matchFields": [by_name]}]});
    assert_eq!(claim["status"]["allocation"]["nodeSelector"], selector);
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_templates_claim_is_allocated_and_its_device_is_freed_for_the_next_pod() {
    let site = running_with(&[plain_devices(&["a"])]).await;
    let first = create_pod(&site, "first", ANY).await;
    let claim = bound(&site, &first).await;
    assert_eq!(results(&claim), [json!({"request": "gpu", "driver": DRIVER, "pool": NODE, "device": "a"})]);
    assert_held_for(&claim, &first);

    let second = create_pod(&site, "second", ANY).await;
    assert_refused(&site, &second).await;
    site.delete(&first).await;
    let next = bound(&site, &second).await;
    assert_eq!(devices(&next), ["a"]);
    assert_held_for(&next, &second);
    let is_gone = || async { site.api(&claim).get_opt(name(&claim)).await.unwrap().is_none() };
    eventually("the first claim to go", is_gone).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn two_halves_share_a_device_and_a_third_waits() {
    let device =
        json!({"name": "a", "allowMultipleAllocations": true, "capacity": {"memory": {"value": "80Gi"}}});
    let site = running_with(&[json!({"devices": [device]})]).await;
    create_template(&site, "half", json!({"capacity": {"requests": {"memory": "40Gi"}}})).await;
    let pods = [create_pod(&site, "first", "half").await, create_pod(&site, "second", "half").await];
    let mut shares = Vec::new();
    for pod in &pods {
        let claim = bound(&site, pod).await;
        assert_eq!(devices(&claim), ["a"]);
        assert_eq!(results(&claim)[0]["consumedCapacity"], json!({"memory": "40Gi"}));
        shares.push(results(&claim)[0]["shareID"].as_str().unwrap().to_owned());
    }
    assert_ne!(shares[0], shares[1]);

    let third = create_pod(&site, "third", "half").await;
    assert_refused(&site, &third).await;
    site.delete(&pods[0]).await;
    assert_eq!(devices(&bound(&site, &third).await), ["a"]);
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn partitions_that_need_the_same_counters_exclude_each_other() {
    let memory = |amount| json!({"memory": {"value": amount}});
    let parts = [("all", "whole", "80Gi"), ("left", "half", "40Gi"), ("right", "half", "40Gi")];
    let parts = parts.map(|(name, size, amount)| {
        let consumed = json!([{"counterSet": "card", "counters": memory(amount)}]);
        json!({"name": name, "attributes": {"size": {"string": size}}, "consumesCounters": consumed})
    });
    let counters = json!({"sharedCounters": [{"name": "card", "counters": memory("80Gi")}]});
    let site = running_with(&[counters, json!({"devices": parts})]).await;
    for size in ["whole", "half"] {
        let of_size = selectors(&format!("device.attributes['{DRIVER}'].size == '{size}'"));
        create_template(&site, size, json!({"selectors": of_size})).await;
    }

    let mut halves = Vec::new();
    for device in ["left", "right"] {
        let pod = create_pod(&site, device, "half").await;
        assert_eq!(devices(&bound(&site, &pod).await), [device]);
        halves.push(pod);
    }
    let whole = create_pod(&site, "whole", "whole").await;
    assert_refused(&site, &whole).await;
    for pod in &halves {
        site.delete(pod).await;
    }
    assert_eq!(devices(&bound(&site, &whole).await), ["all"]);
    assert_refused(&site, &create_pod(&site, "late", "half").await).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_taint_rule_bars_a_device_until_it_is_deleted() {
    let mut site = site_with(&[plain_devices(&["a", "b"])]).await;
    let rule = json!({
        "deviceSelector": {"driver": DRIVER, "pool": NODE, "device": "a"},
        "taint": {"key": "example.com/repair", "effect": "NoSchedule"},
    });
    let rule = site.create(&cluster_object("DeviceTaintRule", "repair", &rule)).await;
    site.start_scheduler(None).await;

    let first = create_pod(&site, "first", ANY).await;
    assert_eq!(devices(&bound(&site, &first).await), ["b"]);
    let second = create_pod(&site, "second", ANY).await;
    assert_refused(&site, &second).await;
    site.delete(&rule).await;
    assert_eq!(devices(&bound(&site, &second).await), ["a"]);
}

/// A cluster, a pod and its claim, which is allocated the device `a` that has yet to be attached.
async fn waiting_for_attachment() -> (Site, Value, Value) {
    let device = json!({"name": "a", "bindingConditions": [ATTACHED], "bindingFailureConditions": [BROKEN]});
    let site = running_with(&[json!({"devices": [device]})]).await;
    let pod = create_pod(&site, "pod", ANY).await;
    let claim = eventually("an allocation", || async {
        Some(claim_of(&site, &pod).await).filter(|claim| devices(claim) == ["a"])
    })
    .await;
    assert_eq!(results(&claim)[0]["bindingConditions"], json!([ATTACHED]));
    assert_unbound(&site, &pod).await;
    (site, pod, claim)
}

/// Writes a condition of the device `a`, as its driver would.
async fn report(site: &Site, claim: &Value, kind: &str, status: &str) {
    let condition = json!({
        "type": kind, "status": status, "reason": "Reported", "message": "",
        "lastTransitionTime": claim["metadata"]["creationTimestamp"],
    });
    let device = json!({"driver": DRIVER, "pool": NODE, "device": "a", "conditions": [condition]});
    site.merge_status(claim, json!({"devices": [device]})).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_pod_is_bound_only_once_its_binding_condition_is_true() {
    let (site, pod, claim) = waiting_for_attachment().await;
    report(&site, &claim, ATTACHED, "False").await;
    assert_unbound(&site, &pod).await;
    report(&site, &claim, ATTACHED, "True").await;
    assert_eq!(bound(&site, &pod).await["status"]["allocation"], claim["status"]["allocation"]);
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_failure_condition_clears_the_allocation() {
    let (site, pod, claim) = waiting_for_attachment().await;
    // The server lets no allocation be edited, so the claim can get the new device only after it was cleared.
    let replaced = json!({"spec": {"pool": {"generation": 2}, "devices": [{"name": "b"}]}});
    site.merge(&cluster_object("ResourceSlice", "slice-0", &Value::Null), replaced).await;
    assert_unbound(&site, &pod).await;
    report(&site, &claim, BROKEN, "True").await;

    let again = bound(&site, &pod).await;
    assert_eq!(again["metadata"]["uid"], claim["metadata"]["uid"]);
    assert_eq!(devices(&again), ["b"]);
    assert_eq!(again["status"]["devices"], Value::Null);
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn an_extended_resource_gets_a_claim_whose_devices_the_init_container_reuses() {
    let site = running_with(&[plain_devices(&["a", "b", "c"])]).await;
    let container =
        |name, gpus| json!([{"name": name, "image": "none", "resources": {"limits": {EXTENDED: gpus}}}]);
    let mut spec = pod_spec();
    spec["initContainers"] = container("prepare", "2");
    spec["containers"] = container("main", "1");
    let pod = site.create(&site.object("v1", "Pod", "pod", spec)).await;

    let claim = bound(&site, &pod).await;
    assert_held_for(&claim, &pod);
    assert_eq!(claim["metadata"]["annotations"]["resource.kubernetes.io/extended-resource-claim"], "true");
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    assert_eq!(devices(&claim).len(), 2, "{claim:#}");

    let status = site.get(&pod).await["status"]["extendedResourceClaimStatus"].take();
    let given_to = |container: &str| {
        let is_given = |result: &&Value| {
            let mapping = json!({"containerName": container, "resourceName": EXTENDED, "requestName": result["request"]});
            status["requestMappings"].as_array().unwrap().contains(&mapping)
        };
        results(&claim).iter().filter(is_given).count()
    };
    assert_eq!(["prepare", "main"].map(given_to), [2, 1], "{status:#}\n{claim:#}");
}
