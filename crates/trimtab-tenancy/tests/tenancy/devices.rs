//! That one limit on an extended resource covers pods and the claims of its device class.

use futures::future::join_all;
use serde_json::{Value, json};
use trimtab_testkit::{ControlPlane, eventually};

use crate::harness::Site;
use crate::quotas::OVER;
use crate::user::{HRQS, User, refused};

const FORGED: &str = "only a scheduler";
const FROM_TEMPLATE: &str = "resource.kubernetes.io/pod-claim-name";

fn claim(count: u8, metadata: &Value) -> Value {
    let request = json!({"name": "gpus", "exactly": {"deviceClassName": "gpu", "count": count}});
    json!({"metadata": metadata, "spec": {"devices": {"requests": [request]}}})
}

/// A user who may write pods and claims, and create `more`.
async fn user_with(site: &Site, name: &str, more: &[&str]) -> User {
    let resources = [&["pods", "resourceclaims"], more].concat();
    let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["create", "patch"]});
    let read = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]});
    site.admin().create(&format!("clusterroles//{name}"), json!({"rules": [rule, read]})).await.unwrap();
    let user = site.tenant("lab", name, name).await;
    eventually("the binding to be copied", || user.get("pods/lab-a/")).await;
    user
}

#[tokio::test]
async fn pods_and_claims_fill_one_limit_and_only_a_scheduler_may_claim_for_a_pod() {
    let plane = ControlPlane::builder().apiserver_arg("--feature-gates=DRAExtendedResource=true");
    let mut site = Site::bare_on(plane).await;
    site.install().await;
    let (_replica, admin) = (site.start().await, site.admin());
    admin.grow("lab lab/lab-a").await;
    let (tenant, scheduler) =
        (user_with(&site, "tenant", &[]).await, user_with(&site, "scheduler", &["pods/binding"]).await);
    let (cap, used) = (format!("{HRQS}/lab/cap"), "/status/used/requests.example.com~1gpu");
    let gpus = |count: u8| json!({"limits": {"example.com/gpu": count}});
    admin.limit("lab", json!({"requests.example.com/gpu": "8"})).await;
    let pod = eventually("a first pod", || tenant.pod("lab", gpus(2))).await;
    tenant.create("resourceclaims/lab/early", claim(1, &json!({}))).await.unwrap();
    admin.sees(&cap, used, "2").await;

    let class = json!({"spec": {"extendedResourceName": "example.com/gpu"}});
    admin.create("deviceclasses//gpu", class).await.unwrap();
    admin.sees(&cap, used, "3").await;
    eventually("claims to be judged", || tenant.pod("lab-a", gpus(1))).await;
    let either = async |turn: u8| match turn % 2 {
        0 => tenant.pod("lab", gpus(1)).await,
        _ => tenant.create("resourceclaims/lab-a/x-", claim(1, &json!({}))).await,
    };
    assert_eq!(join_all((0..12).map(either)).await.iter().flatten().count(), 4);
    refused(either(0).await, 403, OVER);
    refused(either(1).await, 403, OVER);

    let (name, uid) = (pod["metadata"]["name"].as_str().unwrap(), &pod["metadata"]["uid"]);
    let marks = json!({
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true}],
    });
    refused(tenant.create("resourceclaims/lab/forged", claim(2, &marks)).await, 403, FORGED);
    refused(tenant.patch("resourceclaims/lab/early", json!({"metadata": marks})).await, 403, FORGED);
    // As a controller manager with every permission would make it from a tenant's template.
    let mut templated = marks.clone();
    templated["annotations"][FROM_TEMPLATE] = json!("gpus");
    refused(admin.create("resourceclaims/lab/templated", claim(2, &templated)).await, 403, OVER);
    tenant.patch("resourceclaims/lab/early", json!({"metadata": templated})).await.unwrap();
    let disguise = json!({"metadata": {"annotations": {FROM_TEMPLATE: null}}});
    refused(tenant.patch("resourceclaims/lab/early", disguise).await, 403, FORGED);
    scheduler.create("resourceclaims/lab/made", claim(2, &marks)).await.unwrap();
    refused(scheduler.create("resourceclaims/lab/again", claim(2, &marks)).await, 403, OVER);
    tenant.patch("resourceclaims/lab/made", json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    admin.delete("resourceclaims/lab/early").await.unwrap();
    admin.sees(&cap, used, "7").await;
}
