//! That every kind of usage is counted as Kubernetes counts it, and judged when it rises.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab::Quantity;
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::quotas::OVER;
use crate::user::{HRQS, User, refused};

fn container(name: &str, cpu: &str, memory: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": memory});
    json!({"name": name, "image": "none", "resources": {"requests": amounts, "limits": amounts}})
}

fn pod(cpu: &str) -> Value {
    json!({"spec": {"containers": [container("main", cpu, "64Mi")]}})
}

fn with(mut object: Value, spec: &Value) -> Value {
    object["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    object
}

fn claim(size: &str) -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}})
}

fn service(kind: &str) -> Value {
    json!({"spec": {"type": kind, "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]}})
}

fn scope(name: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"scopeName": name, "operator": operator, "values": values}]})
}

async fn scoped_limit(user: &User, address: &str, hard: Value, scope: Value) {
    user.create(address, json!({"spec": {"hard": hard, "scopeSelector": scope}})).await.unwrap();
    user.sees(address, "/status/hard", hard).await;
}

/// Removes the first namespace's quotas, which cost every later replica a watch, and all Secrets, which other tests count.
pub async fn clear(user: &User, namespaces: &[&str]) {
    user.delete(&format!("{HRQS}/{}/", namespaces[0])).await.unwrap();
    for name in namespaces {
        user.delete(&format!("secrets/{name}/")).await.unwrap();
    }
}

fn amounts(listed: &Value) -> BTreeMap<String, Quantity> {
    serde_json::from_value(listed.clone()).unwrap_or_default()
}

/// Objects of every kind that Kubernetes has a rule for, in the states that change what they count as.
async fn populate(user: &User, namespace: &str) {
    let mut sidecar = container("sidecar", "100m", "10Mi");
    sidecar["restartPolicy"] = json!("Always");
    let mut exotic = pod("1");
    for list in ["requests", "limits"] {
        for (name, amount) in
            [("example.com/gpu", "2"), ("hugepages-2Mi", "4Mi"), ("ephemeral-storage", "1G")]
        {
            exotic["spec"]["containers"][0]["resources"][list][name] = json!(amount);
        }
    }
    let term = json!({"topologyKey": "zone", "namespaceSelector": {}});
    let apart = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}});
    let own = json!({"requests": {"cpu": "3", "memory": "1Gi"}, "limits": {"cpu": "4", "memory": "1Gi"}});
    let devices = json!({"spec": {"devices": {"requests": [
        {"name": "some", "exactly": {"deviceClassName": "gpu", "count": 3}},
        {"name": "all", "exactly": {"deviceClassName": "gpu", "allocationMode": "All"}},
        {"name": "either", "firstAvailable": [
            {"name": "many", "deviceClassName": "gpu", "count": 5}, {"name": "few", "deviceClassName": "gpu"},
        ]},
    ]}}});
    let labels = json!({"app": "x"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("1")["spec"]});
    let objects = [
        ("pods", "exotic", exotic),
        (
            "pods",
            "init",
            with(pod("250m"), &json!({"initContainers": [sidecar, container("init", "2", "1Mi")]})),
        ),
        (
            "pods",
            "own",
            json!({"spec": {"resources": own, "containers": [{"name": "main", "image": "none"}]}}),
        ),
        ("pods", "deadline", with(pod("0.3"), &json!({"activeDeadlineSeconds": 9999, "affinity": apart}))),
        ("pods", "urgent", with(pod("7m"), &json!({"priorityClassName": "zoo-high"}))),
        ("pods", "idle", json!({"spec": {"containers": [container("main", "0", "0")]}})),
        ("pods", "done", pod("5")),
        ("pods", "shrinking", pod("1")),
        ("pods", "infeasible", pod("50")),
        ("persistentvolumeclaims", "plain", claim("1500m")),
        ("persistentvolumeclaims", "gold", with(claim("3Gi"), &json!({"storageClassName": "gold"}))),
        ("persistentvolumeclaims", "fast", with(claim("1Gi"), &json!({"volumeAttributesClassName": "fast"}))),
        ("services", "inner", service("ClusterIP")),
        ("services", "node", service("NodePort")),
        ("services", "outer", service("LoadBalancer")),
        (
            "services",
            "direct",
            with(service("LoadBalancer"), &json!({"allocateLoadBalancerNodePorts": false})),
        ),
        ("resourceclaims", "devices", devices),
        ("secrets", "secret", json!({})),
        (
            "deployments",
            "none",
            json!({"spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}}),
        ),
    ];
    for (resource, name, body) in objects {
        let address = format!("{resource}/{namespace}/{name}");
        eventually(&address, || user.create(&address, body.clone())).await;
    }
    let holds = |cpu| json!([{"name": "main", "resources": container("main", cpu, "64Mi")["resources"]}]);
    let infeasible = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    let statuses = [
        ("done", json!({"phase": "Succeeded"})),
        ("shrinking", json!({"containerStatuses": holds("6")})),
        ("infeasible", json!({"containerStatuses": holds("2"), "conditions": infeasible})),
    ];
    for (name, status) in statuses {
        user.patch(&format!("pods/{namespace}/{name}/status"), json!({"status": status})).await.unwrap();
    }
}

#[tokio::test]
async fn at_rest_our_counts_equal_those_of_kubernetes() {
    let (site, _replica) = Site::running().await;
    let (user, namespaces) = (site.admin(), ["zoo", "zoo-a"]);
    user.grow("zoo zoo/zoo-a").await;
    user.create("priorityclasses//zoo-high", json!({"value": 5})).await.unwrap();
    // One namespace is counted from a list, and the other from events. Kubernetes counts both afresh.
    populate(&user, "zoo").await;
    user.limit("zoo", json!({"pods": "99", "services": "99", "persistentvolumeclaims": "99"})).await;
    populate(&user, "zoo-a").await;
    let all = "pods count/pods cpu memory ephemeral-storage requests.cpu requests.memory requests.ephemeral-storage \
        limits.cpu limits.memory limits.ephemeral-storage hugepages-2Mi requests.hugepages-2Mi requests.example.com/gpu \
        persistentvolumeclaims count/persistentvolumeclaims requests.storage \
        gold.storageclass.storage.k8s.io/requests.storage gold.storageclass.storage.k8s.io/persistentvolumeclaims \
        services count/services services.nodeports services.loadbalancers secrets count/secrets configmaps \
        resourcequotas count/deployments.apps count/resourceclaims.resource.k8s.io gpu.deviceclass.resource.k8s.io/devices";
    let limits = [
        (all, Value::Null),
        ("pods cpu", scope("Terminating", "Exists", &[])),
        ("pods cpu", scope("NotTerminating", "Exists", &[])),
        ("pods", scope("BestEffort", "Exists", &[])),
        ("pods", scope("NotBestEffort", "Exists", &[])),
        ("pods", scope("CrossNamespacePodAffinity", "Exists", &[])),
        ("cpu", scope("PriorityClass", "In", &["zoo-high"])),
        ("cpu", scope("PriorityClass", "NotIn", &["zoo-high"])),
        ("cpu", scope("PriorityClass", "DoesNotExist", &[])),
        ("requests.storage", scope("VolumeAttributesClass", "In", &["fast"])),
    ];
    for (case, (names, scope)) in limits.iter().enumerate() {
        let hard: BTreeMap<_, _> = names.split_whitespace().map(|name| (name, "1P")).collect();
        let spec = json!({"spec": {"hard": hard, "scopeSelector": scope}});
        user.create(&format!("{HRQS}/zoo/case-{case}"), spec).await.unwrap();
    }
    for (case, (names, scope)) in limits.iter().enumerate() {
        let which = if scope.is_null() {
            "!hnc.x-k8s.io/hrq-name".into()
        } else {
            format!("hnc.x-k8s.io/hrq-name=case-{case}")
        };
        eventually(&format!("equal counts of {names} in {scope}"), || async {
            let ours =
                amounts(&user.get(&format!("{HRQS}/zoo/case-{case}")).await.unwrap()["status"]["used"]);
            let mut theirs = BTreeMap::<_, Quantity>::new();
            for namespace in namespaces {
                for quota in user.list(&format!("resourcequotas/{namespace}/?labelSelector={which}")).await {
                    for (name, amount) in amounts(&quota["status"]["used"]) {
                        *theirs.entry(name).or_default() += amount;
                    }
                }
            }
            let is_whole =
                ours.values().filter(|it| !it.is_zero()).count() == names.split_whitespace().count();
            if is_whole && ours == theirs { Ok(()) } else { Err(format!("ours {ours:?}, theirs {theirs:?}")) }
        })
        .await;
    }
    clear(&user, &namespaces).await;
}

#[tokio::test]
async fn an_update_is_judged_if_it_raises_usage_or_enters_a_scope_and_otherwise_needs_no_replica() {
    let (site, replica) = Site::running().await;
    let user = site.admin();
    user.grow("rise rise/rise-a").await;
    let class = json!({"provisioner": "example.com/none", "allowVolumeExpansion": true});
    user.create("storageclasses//rise", class).await.unwrap();
    let hard = json!({"requests.cpu": "3", "requests.storage": "3Gi", "services.nodeports": "2"});
    let short = format!("{HRQS}/rise/short");
    tokio::join!(
        user.limit("rise", hard),
        scoped_limit(&user, &short, json!({"pods": "1"}), scope("Terminating", "Exists", &[]))
    );
    for name in ["rise", "rise-a"] {
        user.create(&format!("pods/{name}/x"), pod("1")).await.unwrap();
        user.create(&format!("services/{name}/x"), service("ClusterIP")).await.unwrap();
        let address = format!("persistentvolumeclaims/{name}/x");
        user.create(&address, with(claim("1Gi"), &json!({"storageClassName": "rise"}))).await.unwrap();
    }
    let rises = [
        ("pods", "x/resize", pod("2")),
        ("pods", "x", json!({"spec": {"activeDeadlineSeconds": 999}})),
        ("services", "x", json!({"spec": {"type": "NodePort"}})),
        ("persistentvolumeclaims", "x", claim("2Gi")),
    ];
    for (resource, name, rise) in rises {
        let update = async |namespace: &str| {
            if resource == "persistentvolumeclaims" {
                let bound = json!({"status": {"phase": "Bound"}});
                user.patch(&format!("{resource}/{namespace}/x/status"), bound).await.unwrap();
            }
            user.patch(&format!("{resource}/{namespace}/{name}"), rise.clone()).await
        };
        update("rise").await.unwrap();
        refused(update("rise-a").await, 403, OVER);
    }
    user.patch("pods/rise/x/resize", pod("1")).await.unwrap();
    eventually("the room that a resize has freed", || user.patch("pods/rise-a/x/resize", pod("2"))).await;

    drop(replica);
    for resource in ["pods", "services", "persistentvolumeclaims"] {
        let metadata = json!({"metadata": {"labels": {"a": "b"}, "finalizers": null}});
        user.patch(&format!("{resource}/rise/x"), metadata).await.unwrap();
    }
    user.patch("persistentvolumeclaims/rise/x", json!({"spec": {"volumeName": "some"}})).await.unwrap();
}

#[tokio::test]
async fn counts_of_objects_fill_exactly_and_one_that_we_may_not_watch_is_refused() {
    let (site, _replica) = Site::running().await;
    let user = &site.admin();
    user.grow("many many/many-a").await;
    user.limit("many", json!({"count/secrets": "7"})).await;
    let create = |name| async move { user.create(&format!("secrets/{name}/x-"), json!({})).await };
    let replies =
        futures::future::join_all(["many", "many-a"].into_iter().cycle().take(30).map(create)).await;
    assert_eq!(replies.iter().flatten().count(), 7);

    let closed = json!({"spec": {"hard": {"count/ingresses.networking.k8s.io": "1"}}});
    refused(
        user.create(&format!("{HRQS}/many/closed"), closed).await,
        422,
        "cannot count ingresses.networking",
    );
    clear(user, &["many", "many-a"]).await;
}
