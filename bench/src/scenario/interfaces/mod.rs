//! How long each command, console page, HTTP route and webhook takes to answer, on a small and a large cluster.

pub(super) mod cluster;

use std::{fmt::Write, fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::Value;
use tokio::time::Instant;

use self::cluster::{Cluster, GPU, ROOT, collection};
use super::{
    Bench,
    binary::{Addresses, wait},
    http_get,
    platform::{ALL, COMPONENTS},
};
use crate::{
    Options,
    contestant::Entrant,
    programs::Programs,
    report::{percentile, spread, verdict},
    server::Server,
};

const SMALL: usize = 100;
const TARGET_MILLIS: f64 = 1000.0;
const PAGES: [&str; 11] = [
    "overview",
    "tenants",
    "queues",
    "applications",
    "applications?q=short+gpu",
    "nodes",
    "racks",
    "line",
    "flink",
    "fleet",
    "health",
];

/// One question, and a text that its answer must contain.
enum Ask {
    Command(String, &'static str),
    Get(SocketAddr, String, &'static str),
    /// A dry run, which passes through the webhooks.
    Write(Method, String, Value),
}

pub async fn interfaces(options: &Options, programs: &Programs) -> Result<String> {
    let (large, mut columns) = (5 * options.objects, Vec::new());
    for pods in [SMALL, large] {
        let folder = options.keep.as_ref().map(|it| it.join(format!("interfaces-{pods}")));
        let server = Server::start_for_platform(folder).await?;
        let column = Bench { options, programs, server: &server }.time_answers(pods).await;
        server.plane.stop().await;
        columns.push(column?);
    }
    let mut text = format!(
        "## Time to answer, ms\n\n| | {SMALL} pods | {large} pods | Within a second |\n| --- | --- | --- | --- |\n"
    );
    for ((name, small), (_, large)) in columns[0].iter().zip(&columns[1]) {
        let is_met = percentile(large, 100).is_some_and(|it| it <= TARGET_MILLIS);
        let [small, large] = [small, large].map(|it| spread(it).unwrap_or_default());
        writeln!(text, "| {name} | {small} | {large} | {} |", verdict(is_met))?;
    }
    Ok(text)
}

impl Bench<'_> {
    /// The sorted times of each question.
    async fn time_answers(&self, pods: usize) -> Result<Vec<(String, Vec<f64>)>> {
        let (cluster, kubeconfig) = (Cluster::new(pods), self.install(COMPONENTS).await?);
        self.server
            .load_once(&format!("{pods} pods of {} jobs", cluster.jobs.len()), cluster.load(self.server))
            .await?;
        let addresses = Addresses::free()?;
        // The scheduler reads the tree from the namespaces' labels, and would place pods that should wait before they are set.
        let tenancy = Entrant { arguments: &["run", "--log-level=warn"], ..ALL };
        let tenancy = self.run(&tenancy, &["--components=tenancy"], addresses, &kubeconfig).await?;
        let unlabelled = format!("/api/v1/namespaces?labelSelector=!{ROOT}.tree.hnc.x-k8s.io/depth");
        let is_team = |it: &Value| it["metadata"]["name"].as_str().is_some_and(|it| it.starts_with("team-"));
        self.await_object(&unlabelled, |it| !it["items"].as_array().into_iter().flatten().any(is_team))
            .await?;
        tenancy.kill().await?;
        let trimtab = self.run(&ALL, &["--components", COMPONENTS], addresses, &kubeconfig).await?;
        self.await_rest(&cluster).await?;
        let mut times = Vec::new();
        for (name, ask) in self.questions(&cluster, addresses)? {
            let mut samples = Vec::new();
            for _ in 0..self.options.rounds {
                let start = Instant::now();
                self.ask(&ask).await.with_context(|| name.clone())?;
                samples.push(start.elapsed().as_secs_f64() * 1e3);
            }
            samples.sort_by(f64::total_cmp);
            times.push((name, samples));
        }
        trimtab.kill().await?;
        Ok(times)
    }

    /// Waits until `trimtab queues` has the GPUs that were loaded, and each waiting pod has its reason.
    async fn await_rest(&self, cluster: &Cluster) -> Result<()> {
        let wanted = [true, false].map(|runs| cluster.gpus(|it| it.first_node.is_some() == runs));
        let is_counted = async || {
            let Ok(text) = self.command(&["queues", "-o", "json"], self.server.plane.config()).await else {
                return Ok(false);
            };
            let gpus = serde_json::from_str::<Value>(&text)?["queues"][0]["resources"][GPU].take();
            let count = |field: &str| {
                usize::try_from(gpus[field].as_str()?.parse::<trimtab::Quantity>().ok()?.units()).ok()
            };
            Ok(["used", "waiting"].map(count) == wanted.map(Some))
        };
        wait("the queues to count every GPU", is_counted).await?;
        for job in cluster.jobs.iter().filter(|it| it.first_node.is_none()) {
            let last = job.pod(job.size - 1);
            let path = format!("{}/{}-{}", collection(&last), job.name, job.size - 1);
            self.await_object(&path, |it| it["status"]["conditions"].is_array()).await?;
        }
        // The Events of those pods are written last.
        let mut before = Value::Null;
        let is_quiet = async || {
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            let now = self.read("/api/v1/events?limit=1").await?["metadata"]["remainingItemCount"].take();
            Ok(std::mem::replace(&mut before, now.clone()) == now)
        };
        wait("the last Event", is_quiet).await
    }

    fn questions(
        &self,
        cluster: &Cluster,
        Addresses { probes, console, .. }: Addresses,
    ) -> Result<Vec<(String, Ask)>> {
        let file = |name: &str, objects: Vec<Value>| {
            let path = self.server.plane.dir().join(name);
            let documents = objects.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
            fs::write(&path, documents.join("---\n"))?;
            anyhow::Ok(path.display().to_string())
        };
        let lifted = file("lifted.yaml", cluster.quotas(true).collect())?;
        let jobs = file("jobs.yaml", cluster.jobs.iter().map(cluster::Job::manifest).collect())?;
        let [capped, large] = [true, false].map(|it| cluster.largest_waiting(it).context("no job waits"));
        let (capped, large) = (capped?, large?);
        let why = |object: String, namespace: &str| format!("why {object} -n {namespace}");
        let commands = [
            ("`queues`", "queues".to_owned(), GPU),
            ("`queues --what-if`", format!("queues --what-if {lifted}"), "would start"),
            ("`usage`", "usage".to_owned(), "GPU-HOURS"),
            ("`usage -o csv`", "usage -o csv".to_owned(), "team-0"),
            ("`why` a pod", why(format!("pod/{}-0", large.name), &large.namespace), "Place in line"),
            (
                "`why` a Job that waits for nodes",
                why(format!("job/{}", large.name), &large.namespace),
                "is blocked",
            ),
            (
                "`why` a Job that waits for its queue",
                why(format!("job/{}", capped.name), &capped.namespace),
                "maximum",
            ),
            ("`why` a quota", why("hrq/share".into(), "team-0"), "share"),
            ("`status`", "status".to_owned(), "scheduler"),
            ("`hns tree`", format!("hns tree {ROOT}"), "team-1-4"),
            ("`check` every Job", format!("check {jobs}"), "ok"),
        ];
        let commands = commands.map(|(name, line, part)| (name.to_owned(), Ask::Command(line, part)));
        let pages = PAGES.map(|it| {
            (format!("Page `{it}`"), Ask::Get(console, format!("/api/console/{it}"), r#""data":"#))
        });
        let routes = [
            (probes, "/metrics", "trimtab_quota_"),
            (console, "/ws/v1/partition/default/queues", "team-0"),
            (console, "/ws/v1/partition/default/nodes", "node-0"),
            (console, "/ws/v1/partition/default/applications/active", "team-0"),
        ];
        let routes =
            routes.map(|(address, path, part)| (format!("`{path}`"), Ask::Get(address, path.into(), part)));
        let (pod, quota) =
            (capped.pod(capped.size), cluster.quotas(false).next().context("there is no team")?);
        let writes = [
            ("Admitting a pod".to_owned(), Ask::Write(Method::POST, collection(&pod), pod)),
            (
                "Admitting a quota's change".to_owned(),
                Ask::Write(
                    Method::PATCH,
                    format!("{}/share", collection(&quota)),
                    serde_json::json!({"spec": {"hard": {"pods": "2M"}}}),
                ),
            ),
        ];
        Ok(commands.into_iter().chain(pages).chain(routes).chain(writes).collect())
    }

    async fn ask(&self, ask: &Ask) -> Result<()> {
        let (answer, part) = match ask {
            Ask::Command(line, part) => {
                (self.command(&line.split(' ').collect::<Vec<_>>(), self.server.plane.config()).await?, part)
            }
            Ask::Get(address, path, part) => (http_get(*address, path).await?, part),
            Ask::Write(method, path, body) => {
                return self.server.write(method.clone(), &format!("{path}?dryRun=All"), body).await;
            }
        };
        ensure!(answer.contains(part), "the answer lacks {part:?}: {}", trimtab::util::cut(&answer, 1000));
        Ok(())
    }
}
