//! The `trimtab` binary with all four components, over a cluster whose every pod is a tenant's and in a queue.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Bench, binary::Addresses, interfaces::cluster::tenancy_object, scheduling::objects, shuffled};
use crate::{
    contestant::{Contestant, Entrant},
    population::text::Dice,
    report::verdict,
    server::each,
};

pub const COMPONENTS: &str = "tenancy,scheduler,flink,fleet-hub";
pub const ALL: Entrant = Entrant {
    name: "Trimtab",
    program: "trimtab",
    arguments: &["run", "--tenant-queues", "--log-level=warn"],
    environment: &[],
};
const NODES: usize = 5000;
const CHANGES: usize = 5000;
const ROOT: &str = "company";
const TENANCY: &str = "/apis/hnc.x-k8s.io/v1alpha2/namespaces";
/// Long enough for each quiet watch to be confirmed several times.
const REST: Duration = Duration::from_mins(2);
/// For up to so many pods, the most memory in MiB.
const TARGETS: [(usize, f64); 2] = [(10_000, 64.0), (150_000, 256.0)];

impl Bench<'_> {
    pub async fn platform(&self) -> Result<String> {
        let (count, population) = (self.options.objects, self.population(0));
        let (pods, kubeconfig) = (population.pods(), self.install(COMPONENTS).await?);
        let load = async {
            self.server.create_namespaces(&population.namespaces).await?;
            let names =
                population.nodes.iter().map(|it| it.name.clone()).chain((0..).map(objects::node_name));
            each(names.take(NODES).enumerate(), async |(index, name)| {
                self.server.write(Method::POST, "/api/v1/nodes", &node(index, &name)).await
            })
            .await?;
            each(shuffled(population.pods(), 0), async |pod| {
                self.server.create_pod_for("trimtab", &pod).await
            })
            .await?;
            self.plant(&population.namespaces).await
        };
        self.server.load_once(&format!("{count} pods on {NODES} nodes"), load).await?;

        let mut text = format!(
            "## All components, over {count} pods on {NODES} nodes\n\n\
             | Phase | Time, s | CPU, s | Of one core, % | Peak RSS, MiB | Not from files, MiB |\n\
             | --- | --- | --- | --- | --- | --- |\n"
        );
        let mut row = |phase: &str, trimtab: &mut Contestant, (began, before): (Instant, Duration)| {
            let (time, cpu) =
                (began.elapsed().as_secs_f64(), trimtab.cpu()?.saturating_sub(before).as_secs_f64());
            let (share, peak, heap) =
                (100.0 * cpu / time, trimtab.memory("VmHWM")?, trimtab.memory("RssAnon")?);
            writeln!(text, "| {phase} | {time:.1} | {cpu:.2} | {share:.2} | {peak:.1} | {heap:.1} |")?;
            anyhow::Ok((share, peak))
        };
        let mut trimtab =
            self.run(&ALL, &["--components", COMPONENTS], Addresses::free()?, &kubeconfig).await?;
        let counted = |quota: &Value| {
            quota["status"]["used"]["pods"]
                .as_str()
                .and_then(|it| it.parse().ok())
                .is_some_and(|it: trimtab::Quantity| usize::try_from(it.units()) == Ok(count))
        };
        self.await_object(&format!("{TENANCY}/{ROOT}/hierarchicalresourcequotas/all"), counted).await?;
        self.schedule_one().await?;
        let start = (trimtab.started, Duration::ZERO);
        row("Starting", &mut trimtab, start)?;

        let mark = (Instant::now(), trimtab.cpu()?);
        let chosen = shuffled(pods, 1).into_iter().take(CHANGES);
        each(chosen, async |pod| {
            self.server.put_status(&pod, &pod.status_report(Some(&format!("{:?}", mark.0)))).await
        })
        .await?;
        trimtab.idle().await?;
        row(&format!("{} status changes", CHANGES.min(count)), &mut trimtab, mark)?;

        let mark = (Instant::now(), trimtab.cpu()?);
        sleep(REST).await;
        let (share, peak) = row("At rest", &mut trimtab, mark)?;
        trimtab.kill().await?;
        if let Some((_, most)) = TARGETS.into_iter().find(|(pods, _)| count <= *pods) {
            let [memory, cpu] = [peak <= most, share < 1.0].map(verdict);
            writeln!(text, "\nWithin {most} MiB: {memory}. Under 1% of a core at rest: {cpu}.")?;
        }
        Ok(text)
    }

    /// Puts every namespace under one quota.
    async fn plant(&self, namespaces: &[String]) -> Result<()> {
        let object =
            |kind: &str, name: &str, spec: Value| tenancy_object(kind, &json!({"name": name}), &spec);
        self.server.create_namespaces(&[ROOT.into()]).await?;
        let quota = object("HierarchicalResourceQuota", "all", json!({"hard": {"pods": "1M"}}));
        self.server
            .write(Method::POST, &format!("{TENANCY}/{ROOT}/hierarchicalresourcequotas"), &quota)
            .await?;
        let child = object("HierarchyConfiguration", "hierarchy", json!({"parent": ROOT}));
        each(namespaces, async |name| {
            self.server
                .write(Method::POST, &format!("{TENANCY}/{name}/hierarchyconfigurations"), &child)
                .await
        })
        .await
    }

    /// The scheduler places nothing until it has counted every pod.
    async fn schedule_one(&self) -> Result<()> {
        const PODS: &str = "/api/v1/namespaces/default/pods";
        let mut pod = objects::pod(0, "trimtab", false);
        pod["metadata"] = json!({"name": "probe"});
        self.server.write(Method::POST, PODS, &pod).await?;
        self.await_object(&format!("{PODS}/probe"), |it| it["spec"]["nodeName"].is_string()).await?;
        self.server.write(Method::DELETE, &format!("{PODS}/probe"), &json!({"gracePeriodSeconds": 0})).await
    }
}

/// With what a kubelet reports: most of a real node's size is its list of images.
fn node(index: usize, name: &str) -> Value {
    let (mut node, mut dice) = (objects::node(index), Dice::at(&[4, index]));
    let image = |number| {
        let mut dice = Dice::at(&[5, number]);
        let name = format!("images.example/{}/{}", dice.noun(), dice.name());
        json!({"names": [format!("{name}@sha256:{}", dice.hex(64)), format!("{name}:{}", dice.version())], "sizeBytes": dice.0.u32(..)})
    };
    node["metadata"]["name"] = name.into();
    node["metadata"]["labels"]["kubernetes.io/hostname"] = name.into();
    node["status"]["images"] = (0..40).filter(|_| dice.percent(50)).map(image).collect();
    node["status"]["nodeInfo"] =
        json!({"machineID": dice.hex(32), "systemUUID": dice.uid(), "bootID": dice.uid()});
    node
}
