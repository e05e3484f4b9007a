//! Trimtab and kube-scheduler each allocate a device to the same waiting pods, and bind them.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use http::{Method, Request, header};
use serde_json::{Value, json};

use super::{
    Contest,
    contender::Contender,
    groups::{GPUS_OF_A_NODE, Policy},
    stage::Stage,
};
use crate::{
    Options,
    programs::Programs,
    report::Table,
    scenario::scheduling::{
        collection,
        devices::{self, API, DRIVER, GPU},
        objects,
    },
    server::{Server, each},
};

pub async fn claims(options: &Options, programs: &Programs) -> Result<String> {
    let contest = Contest::new(options, programs, &[Contender::Trimtab, Contender::KubeScheduler])?;
    let (pods, nodes) = (options.objects / 2, contest.nodes);
    let mut table =
        Table::new(format!("{pods} pods with a claim each, on {nodes} nodes of {GPUS_OF_A_NODE} devices"));
    for contender in contest.turns() {
        let stage = Stage::set(contender, &contest.peers, nodes, Policy::Singly).await?;
        publish_devices(&stage.server, nodes).await?;
        submit(&stage.server, contender, pods).await?;
        contest.bind_backlog(&stage, pods, &mut table).await?.kill().await?;
        check(&stage.server, pods)
            .await
            .with_context(|| format!("check what {} allocated", contender.name()))?;
        stage.server.plane.stop().await;
    }
    Ok(table.to_string())
}

async fn publish_devices(server: &Server, nodes: usize) -> Result<()> {
    server.write(Method::POST, &format!("/apis/{API}/deviceclasses"), &devices::class()).await?;
    let device =
        json!({"attributes": {"model": {"string": "large"}}, "capacity": {"memory": {"value": "80Gi"}}});
    each(0..nodes, async |index| {
        let slice = devices::slice(&objects::node_name(index), GPUS_OF_A_NODE, &device);
        server.write(Method::POST, &format!("/apis/{API}/resourceslices"), &slice).await
    })
    .await
}

/// Creates the pods, and does for each what the controller manager would, so that none need run.
async fn submit(server: &Server, contender: Contender, pods: usize) -> Result<()> {
    let is_large = format!("device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('40Gi'))");
    let spec = devices::claim_spec(1, json!({"selectors": [{"cel": {"expression": is_large}}]}));
    let template = json!({"metadata": {"name": GPU}, "spec": {"spec": spec}});
    each((0..objects::NAMESPACES).map(objects::namespace), async |namespace| {
        let templates = format!("/apis/{API}/namespaces/{namespace}/resourceclaimtemplates");
        server.write(Method::POST, &templates, &template).await
    })
    .await?;
    each(0..pods, async |index| {
        let mut pod = objects::pod(index, contender.scheduler_name(), false);
        devices::use_template(&mut pod);
        let path = collection(&pod);
        let create = Request::post(&path).header(header::CONTENT_TYPE, "application/json");
        let created: Value = server.client.request(create.body(serde_json::to_vec(&pod)?)?).await?;
        let (metadata, (namespace, name)) = (&created["metadata"], key(&created));
        let claims = format!("/apis/{API}/namespaces/{namespace}/resourceclaims");
        server.write(Method::POST, &claims, &devices::generated_claim(metadata, &spec)).await?;
        let status = json!({"status": devices::claim_status(metadata)});
        server.write(Method::PATCH, &format!("{path}/{name}/status"), &status).await
    })
    .await
}

fn key(object: &Value) -> (&str, &str) {
    let text = |field| object["metadata"][field].as_str().unwrap_or_default();
    (text("namespace"), text("name"))
}

async fn list(server: &Server, path: &str) -> Result<Vec<Value>> {
    let mut listed: Value = server.client.request(Request::get(path).body(Vec::new())?).await?;
    Ok(serde_json::from_value(listed["items"].take())?)
}

/// Fails unless each pod's claim is protected, is reserved for it, and has a device of its node that no other has.
async fn check(server: &Server, count: usize) -> Result<()> {
    let pods = list(server, "/api/v1/pods").await?;
    let claims = list(server, &format!("/apis/{API}/resourceclaims")).await?;
    ensure!(pods.len() == count, "there are {} pods of {count}", pods.len());
    let claims: HashMap<_, _> = claims.iter().map(|claim| (key(claim), claim)).collect();
    let mut taken = HashSet::new();
    for pod in &pods {
        let ((_, name), node) = (key(pod), pod["spec"]["nodeName"].as_str().unwrap_or_default());
        let claim = claims.get(&key(pod)).with_context(|| format!("{name} has no claim"))?;
        let status = &claim["status"];
        let Some(&[device @ 0..GPUS_OF_A_NODE]) =
            devices::allocated_on(node, &status["allocation"]).as_deref()
        else {
            bail!("{name} is on {node}, and its claim has the status {status}");
        };
        ensure!(taken.insert((node, device)), "device {device} of {node} is given twice");
        ensure!(
            status["reservedFor"] == devices::reserved_for(&pod["metadata"]),
            "the claim of {name} is not reserved for it"
        );
        ensure!(claim["metadata"]["finalizers"].is_array(), "the claim of {name} has no finalizer");
    }
    Ok(())
}
