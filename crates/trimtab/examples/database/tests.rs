//! The plan without a cluster, and the operator on a real control plane under its own roles.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::{Api, api::PostParams};
use serde_json::json;
use trimtab::{Cluster, Manager, conditions, operator::Observed, webhook::WebhookServer};
use trimtab_testkit::{ControlPlane, Nodes, eventually};

use super::api::{Database, DatabaseSpec};
use super::{in_a_pod, manager::manager, plan::plan};

fn orders() -> Database {
    let init_sql = Some("CREATE TABLE orders ()".into());
    Database::new("orders", DatabaseSpec { version: 17, storage: "1Gi".into(), settings: None, init_sql })
}

#[test]
fn the_job_waits_for_the_server() -> anyhow::Result<()> {
    let mut observed = Observed::new();
    let next = observed.next(&orders(), plan)?;
    assert_eq!(next.applied(), ["Secret/orders", "Service/orders", "StatefulSet/orders"]);

    let mut server: StatefulSet = next.child("orders")?;
    server.status =
        serde_json::from_value(json!({ "replicas": 1, "readyReplicas": 1, "updatedReplicas": 1 }))?;
    observed.insert(&server)?;
    assert_eq!(observed.next(&orders(), plan)?.applied()[3..], ["Job/orders-init"]);
    Ok(())
}

#[tokio::test]
async fn a_database_becomes_ready_although_the_operator_crashes_after_each_write() -> anyhow::Result<()> {
    let plane = ControlPlane::builder().start().await?;
    let _nodes = Nodes::builder(1).place_pods(true).start(plane.config()).await?;
    plane.apply(in_a_pod(&Cluster::offline()?)?.manifests("databases:1")?).await;

    // Here the operator is not in a pod, so the API server calls its webhook on loopback.
    let start = |cluster: &Cluster| {
        let webhooks = WebhookServer::new(([127, 0, 0, 1], 0).into()).url("https://127.0.0.1:0");
        manager(Manager::builder("databases", cluster).namespace("databases").webhook_server(webhooks), 0)
    };
    let databases = Api::default_namespaced(plane.client());
    databases.create(&PostParams::default(), &orders()).await?;
    let is_ready = async || {
        // Simulated pods run until they are told to end.
        let mut kubectl = plane.kubectl();
        kubectl
            .args(["annotate", "pods", "--selector=job-name", &format!("{}=0s", Nodes::RUN_FOR)])
            .output()
            .unwrap();
        let status = databases.get("orders").await.unwrap().status.unwrap_or_default();
        conditions::is_true(&status.conditions, "Ready")
    };
    let account = plane.config_for("system:serviceaccount:databases:databases", &[]);
    let ((), writes) = plane.crash_after_each_write(&account, start, eventually("Ready", is_ready)).await;

    assert_eq!(writes.iter().filter(|it| it.ends_with("/default/secrets")).count(), 1, "{writes:#?}");
    Ok(())
}
