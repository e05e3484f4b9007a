//! A team's lead divides the team's quota and guarantee, and can lift neither.

use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{HRQS, Reply, User, refused};

const LEAD: &str = "trimtab-tenancy-lead";
const NO_RIGHT: &str = "cannot patch resource";

fn binding(user: &str) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": LEAD});
    json!({"roleRef": role, "subjects": [{"kind": "User", "name": user}]})
}

async fn guarantee(user: &User, namespace: &str, amounts: &str) -> Reply {
    let metadata = json!({"annotations": {"trimtab.dev/queue-guaranteed": amounts}});
    user.put(&format!("{HRQS}/{namespace}/share"), json!({"metadata": metadata, "spec": {}})).await
}

async fn until_allowed(user: &User, namespace: &str) {
    let address = format!("{HRQS}/{namespace}/trial?dryRun=All");
    eventually("the right to write quotas", || user.create(&address, json!({"spec": {}}))).await;
}

#[tokio::test]
async fn a_lead_divides_the_teams_share_and_cannot_lift_it() {
    let (site, _replica) = Site::running().await;
    let admin = site.admin();
    admin.grow("dl dl/dl-a dl/dl-b dl-b/dl-deep dl>dl-full").await;
    guarantee(&admin, "dl", "cpu=4").await.unwrap();
    admin.limit("dl", json!({"pods": "1"})).await;
    let lead = site.tenant("dl", "lea", "admin").await;
    refused(guarantee(&lead, "dl-a", "cpu=1").await, 403, NO_RIGHT);
    refused(lead.create("rolebindings/dl/lead", binding("lea")).await, 403, "not currently held");

    admin.create("rolebindings/dl/lead", binding("lea")).await.unwrap();
    for namespace in ["dl-a", "dl-b", "dl-deep"] {
        until_allowed(&lead, namespace).await;
    }
    refused(guarantee(&lead, "dl", "cpu=9").await, 403, NO_RIGHT);
    refused(lead.delete(&format!("{HRQS}/dl/cap")).await, 403, "cannot delete resource");
    refused(lead.set_parent("dl-full", "").await, 403, "would leave the hierarchical quotas");

    // A larger quota below does not lift the team's.
    lead.limit("dl-a", json!({"pods": "5"})).await;
    eventually("the first pod", || lead.pod("dl-a", json!({}))).await;
    refused(lead.pod("dl-b", json!({})).await, 403, r#"in namespace "dl""#);

    refused(
        guarantee(&admin, "dl-a", "cpu=500").await,
        403,
        r#"cpu=500, but namespace "dl" is guaranteed 4"#,
    );
    guarantee(&lead, "dl-a", "requests.cpu=2500m").await.unwrap();
    refused(guarantee(&lead, "dl-deep", "cpu=2").await, 403, "below it have 2500m");
    guarantee(&lead, "dl-deep", "cpu=1500m").await.unwrap();
    refused(guarantee(&lead, "dl-a", "cpu=3").await, 403, "below it have 1500m");
    guarantee(&lead, "dl-b", "cpu=1500m").await.unwrap();
    refused(guarantee(&lead, "dl-a", "cpu=1,example.com/gpu=8").await, 403, "no namespace above");
    guarantee(&admin, "dl-a", "cpu=2500m,example.com/gpu=8").await.unwrap();

    // The team's share can be cut at any time, and the lead can then correct the parts.
    guarantee(&admin, "dl", "cpu=1").await.unwrap();
    guarantee(&lead, "dl-a", "cpu=2,example.com/gpu=8").await.unwrap();

    lead.create("rolebindings/dl-b/deputy", binding("dee")).await.unwrap();
    let deputy = site.user("dee");
    until_allowed(&deputy, "dl-deep").await;
    refused(guarantee(&deputy, "dl-b", "cpu=1").await, 403, NO_RIGHT);

    admin.delete("rolebindings/dl/lead").await.unwrap();
    admin.sees_gone("rolebindings/dl-a/lead").await;
    admin.set_parent("dl-full", "").await.unwrap();
}
