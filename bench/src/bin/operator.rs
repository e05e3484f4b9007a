//! The Site operator on Trimtab: a ConfigMap, a service account, a Service and a Deployment for each, and its status.
//!
//! It answers each line of input with its count of runs, and ends when input closes.

use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service, ServiceAccount},
};
use kube::ResourceExt;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use trimtab::{Cluster, Manager, Operator, Plan};
use trimtab_bench::Site;

static RUNS: AtomicUsize = AtomicUsize::new(0);

fn plan(site: &Site, plan: &mut Plan<'_>) {
    let name = site.name_any();
    let labels = json!({"app.kubernetes.io/name": "site", "app.kubernetes.io/instance": name});
    let metadata = json!({"labels": labels});
    plan.apply::<ConfigMap>(&name, json!({"metadata": metadata, "data": site.spec.settings}));
    plan.apply::<ServiceAccount>(&name, json!({"metadata": metadata}));
    let service = json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "http", "port": 8080}]});
    plan.apply::<Service>(&name, json!({"metadata": metadata, "spec": service}));
    let container = json!({
        "name": "web",
        "image": site.spec.image,
        "ports": [{"name": "http", "containerPort": 8080}],
        "envFrom": [{"configMapRef": {"name": name}}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    });
    let template =
        json!({"metadata": metadata, "spec": {"serviceAccountName": name, "containers": [container]}});
    let spec =
        json!({"replicas": site.spec.replicas, "selector": {"matchLabels": labels}, "template": template});
    plan.apply::<Deployment>(&name, json!({"metadata": metadata, "spec": spec}));
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    trimtab::init_logs(trimtab::LogFormat::Text, "warn")?;
    let cluster = Cluster::infer().await?;
    let manager = Manager::builder("sites", &cluster)
        .election(None)
        .probe_address(([127, 0, 0, 1], 0).into())
        .build()?;
    let sites = Operator::new("sites", cluster.select::<Site>(), |site, children| {
        RUNS.fetch_add(1, Ordering::Relaxed);
        plan(site, children);
        Ok(())
    });
    let sites = sites.owns::<ConfigMap>().owns::<ServiceAccount>().owns::<Service>().owns::<Deployment>();
    manager.add(sites.reports_ready().build()?)?;
    let answer_input = async {
        let mut input = BufReader::new(stdin()).lines();
        while let Ok(Some(_)) = input.next_line().await {
            println!("{}", RUNS.load(Ordering::Relaxed));
        }
    };
    Ok(manager.run_until(answer_input).await?)
}
