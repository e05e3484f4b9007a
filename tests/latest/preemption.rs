//! Preempting for devices, which are free only once the controller manager has released their claims.

use serde_json::{Value, json};

use crate::{
    claims::{ANY, bound, claiming_spec, devices, plain_devices, site_with},
    members::{INFER, Members},
    site::{Site, name},
};

const HOME: &str = "trimtab-system";

/// One queue for all pods, in which they preempt by priority after a second, and the priority class `urgent`.
async fn configure(site: &Site) {
    let properties = json!({"preemption.priority": "enabled", "preemption.delay": "1s"});
    let root =
        json!({"name": "root", "submitacl": "*", "queues": [{"name": "batch", "properties": properties}]});
    let rules = json!([{"name": "fixed", "value": "root.batch"}]);
    let file = json!({"partitions": [{"name": "default", "placementrules": rules, "queues": [root]}]});
    let data = json!({"queues.yaml": file.to_string()});
    let map = json!({"namespace": HOME, "name": "yunikorn-configs"});
    for object in [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": HOME}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": map, "data": data}),
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100}),
    ] {
        site.create(&object).await;
    }
}

fn spec(priority_class: Option<&str>) -> Value {
    let mut spec = claiming_spec(ANY);
    spec["priorityClassName"] = priority_class.into();
    spec["restartPolicy"] = "Never".into();
    spec
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_gang_takes_the_devices_of_pods_of_lower_priority() {
    let mut site = site_with(&[plain_devices(&["a", "b", "c"])]).await;
    configure(&site).await;
    site.start_scheduler(None).await;
    for (name, class, device) in [("low-0", None, "a"), ("equal", Some("urgent"), "b"), ("low-1", None, "c")]
    {
        let pod = site.create(&site.object("v1", "Pod", name, spec(class))).await;
        assert_eq!(devices(&bound(&site, &pod).await), [device]);
    }

    // The node has CPUs for all five pods, so only devices are short.
    let spec = json!({"parallelism": 2, "completions": 2, "template": {"spec": spec(Some("urgent"))}});
    let mut job = site.object("batch/v1", "Job", "train", spec);
    job["metadata"]["annotations"] = json!({INFER: "true"});
    site.create(&job).await;
    Members::new("job-name=train", 2).all_bound(&site).await;

    let (like, mut taken) = (site.object("v1", "Pod", "", Value::Null), Vec::new());
    for member in site.list(&like, "job-name=train").await {
        taken.push(devices(&bound(&site, &member).await).join(","));
    }
    taken.sort();
    assert_eq!(taken, ["a", "c"]);
    let mut others = site.list(&like, "!job-name").await;
    others.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(others.iter().map(name).collect::<Vec<_>>(), ["equal"]);
}
