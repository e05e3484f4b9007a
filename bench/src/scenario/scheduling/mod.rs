//! Trimtab and kube-scheduler each bind the same waiting pods, on a new control plane every time.

mod contest;
mod core;
mod devices;
mod exits;
mod gpus;
mod lending;
pub(super) mod objects;
mod packing;
mod week;

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use trimtab::{Cluster, Events};

pub use self::{
    contest::{claims, gangs},
    core::core,
    exits::exits,
    lending::lending,
    packing::packing,
    week::week,
};
use super::free_address;
use crate::{
    Options,
    contestant::{Contestant, Entrant},
    programs::Programs,
    report::{Metric, Table},
    server::{Server, each},
};

pub(super) const TRIMTAB: Entrant = Entrant {
    name: "Trimtab",
    program: "trimtab",
    arguments: &[
        "run",
        "--components=scheduler",
        "--leader-elect=false",
        "--log-level=warn",
        "--namespace=default",
    ],
    environment: &[],
};
const KUBE_SCHEDULER: Entrant = Entrant {
    name: "kube-scheduler",
    program: "",
    arguments: &["--leader-elect=false", "--secure-port=0", "--kube-api-qps=5000", "--kube-api-burst=5000"],
    environment: &[],
};
/// As many bindings at once as Trimtab sends.
const PIPELINE: usize = 64;
/// A scheduler that has bound nothing for this long has failed.
const STUCK: Duration = Duration::from_mins(1);
/// One that has written no Event for this long has written its last.
const QUIET: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Workloads of different sizes, each in a namespace of its own.
    Mixed,
    /// All pods are one workload's, which spares kube-scheduler the most work.
    Alike,
    Constrained,
}

/// One control plane with its nodes and waiting pods.
struct Stage {
    server: Server,
    cluster: Cluster,
    pods: Vec<Value>,
    nodes: usize,
}

pub async fn scheduling(options: &Options, programs: &Programs) -> Result<String> {
    let (count, mut text) = (options.objects / 2, String::new());
    for (shape, kind, targets) in [
        (Shape::Mixed, "", [2.0, 8.0, 3.0]),
        (Shape::Alike, " that are alike, in one namespace,", [2.0, 10.0, 3.0]),
        (Shape::Constrained, " with anti-affinity and topology spread", [1.0; 3]),
    ] {
        let mut table = Table::new(format!("Scheduling {count} pods{kind} on {} nodes", count / 5));
        for round in 0..options.rounds {
            let entrants = [TRIMTAB, KUBE_SCHEDULER];
            let in_turn = entrants.iter().cycle().skip(round).take(2);
            for entrant in in_turn.filter(|it| options.only.iter().all(|part| it.name.contains(part))) {
                let stage = Stage::set(count, entrant.name == TRIMTAB.name, shape).await?;
                stage.measure(entrant, programs, targets, &mut table).await?;
                stage.check(shape == Shape::Constrained).await?;
                stage.server.plane.stop().await;
            }
        }
        writeln!(text, "{table}")?;
    }
    if options.only.is_none() {
        let stage = Stage::set(count, false, Shape::Mixed).await?;
        writeln!(text, "Posting the bindings and nothing else takes {:.2?}.", stage.ceiling().await?)?;
        stage.server.plane.stop().await;
    }
    Ok(text)
}

/// The flags that keep Trimtab's servers on loopback.
fn trimtab_addresses() -> Result<Vec<String>> {
    let webhooks = free_address()?;
    Ok(vec![
        "--probe-address=127.0.0.1:0".into(),
        "--console-address=127.0.0.1:0".into(),
        format!("--webhook-address={webhooks}"),
        format!("--webhook-url=https://{webhooks}"),
    ])
}

/// Lets Trimtab write as often as its peers may.
pub(super) async fn raise_rate_limit(server: &Server) -> Result<()> {
    let limits = json!({"metadata": {"name": "yunikorn-configs"}, "data": {"kubernetes.qps": "5000", "kubernetes.burst": "5000"}});
    server.write(Method::POST, "/api/v1/namespaces/default/configmaps", &limits).await
}

/// When the first and the last of `count` new objects came, and how many did before a silence of `patience`.
async fn follow(
    events: &mut Events<IgnoredAny>,
    count: usize,
    patience: Duration,
) -> (Option<(Instant, Instant)>, usize) {
    let (mut span, mut seen) = (None, 0);
    while seen < count
        && let Ok(Some(event)) = timeout(patience, events.recv()).await
    {
        if matches!(event, trimtab::Event::Added(_)) {
            span = Some((span.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
            seen += 1;
        }
    }
    (span, seen)
}

impl Stage {
    async fn set(count: usize, is_ours: bool, shape: Shape) -> Result<Self> {
        let (server, nodes) = (Server::start_for_scheduling().await?, count / 5);
        let scheduler = if is_ours { "trimtab" } else { "default-scheduler" };
        let pod = |index| {
            let model = if shape == Shape::Alike { 0 } else { index };
            let mut pod = objects::pod(model, scheduler, shape == Shape::Constrained);
            pod["metadata"]["name"] = format!("job-{}-{index}", model / objects::REPLICAS).into();
            pod
        };
        let pods: Vec<_> = (0..count).map(pod).collect();
        raise_rate_limit(&server).await?;
        server
            .create_namespaces(&(0..objects::NAMESPACES).map(objects::namespace).collect::<Vec<_>>())
            .await?;
        each(0..nodes, async |index| {
            server.write(Method::POST, "/api/v1/nodes", &objects::node(index)).await
        })
        .await?;
        each(&pods, async |pod| server.write(Method::POST, &collection(pod), pod).await).await?;
        let cluster = Cluster::builder(server.plane.config()).build()?;
        Ok(Self { server, cluster, pods, nodes })
    }

    /// Each binding, as the harness sees it through a watch.
    async fn bindings(&self) -> Result<Events<IgnoredAny>> {
        let bound =
            self.cluster.select::<Pod>().field_not("spec.nodeName", "").metadata_only().view().informer()?;
        bound.wait_synced(STUCK).await?;
        Ok(bound.subscribe())
    }

    async fn measure(
        &self,
        entrant: &Entrant,
        programs: &Programs,
        targets: [f64; 3],
        table: &mut Table,
    ) -> Result<()> {
        let (kubeconfig, count) = (&self.server.kubeconfig, self.pods.len());
        let scheduled =
            self.cluster.select::<Event>().field("reason", "Scheduled").metadata_only().view().informer()?;
        scheduled.wait_synced(STUCK).await?;
        let (mut bindings, mut events) = (self.bindings().await?, scheduled.subscribe());
        let (program, arguments) = if entrant.program.is_empty() {
            let program = self
                .server
                .plane
                .binaries()
                .scheduler()
                .context("no kube-scheduler lies beside kube-apiserver")?;
            (program, vec![format!("--kubeconfig={}", kubeconfig.display())])
        } else {
            (programs.path(entrant.program), trimtab_addresses()?)
        };
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let mut contestant = Contestant::start(entrant, &program, &arguments, kubeconfig)?;
        let (span, bound) = follow(&mut bindings, count, STUCK).await;
        let (first, last) = span
            .filter(|_| bound == count)
            .with_context(|| format!("{} bound {bound} of {count}", entrant.name))?;
        let (span, recorded) = follow(&mut events, count, QUIET).await;
        let (_, last_event) = span.with_context(|| format!("{} wrote no Event", entrant.name))?;
        let figures = [
            ("First to last binding, s", Some(targets[0]), (last - first).as_secs_f64()),
            ("From the start, s", None, (last - contestant.started).as_secs_f64()),
            ("First binding to last Event, s", None, (last_event - first).as_secs_f64()),
            ("CPU, s", Some(targets[1]), contestant.cpu()?.as_secs_f64()),
            ("Peak RSS, MiB", Some(targets[2]), contestant.memory("VmHWM")?),
        ];
        eprintln!("{} wrote {recorded} Events; {figures:?}", entrant.name);
        // A peer that drops Events only spares itself work.
        ensure!(
            recorded == count || entrant.name != TRIMTAB.name,
            "Trimtab wrote {recorded} of {count} Events"
        );
        for (name, target, value) in figures {
            table.record(entrant.name, Metric { name, target }, value);
        }
        contestant.kill().await
    }

    /// Fails if a node is overfilled or a constraint is broken.
    async fn check(&self, is_constrained: bool) -> Result<()> {
        let (mut workloads, mut millis) = (BTreeMap::<_, Vec<usize>>::new(), vec![0; self.nodes]);
        for pod in self.cluster.select::<Pod>().list().await? {
            let spec = pod.decode()?.spec.unwrap_or_default();
            let node = spec.node_name.unwrap_or_default().trim_start_matches("node-").parse()?;
            workloads.entry(pod.label("app")).or_default().push(node);
            for requests in spec.containers.into_iter().filter_map(|it| it.resources?.requests) {
                millis[node] += trimtab::Quantity::try_from(&requests["cpu"])?.millis();
            }
        }
        ensure!(millis.iter().all(|it| *it <= 32_000), "a node is overfilled");
        ensure!(
            !is_constrained || workloads.values().all(|it| objects::keeps_constraints(it)),
            "a constraint is broken"
        );
        Ok(())
    }

    /// How long the server takes for the bindings alone, over the same sort of connection and under the same watch.
    async fn ceiling(&self) -> Result<Duration> {
        let config = kube::Config::from_custom_kubeconfig(
            Kubeconfig::read_from(&self.server.kubeconfig)?,
            &KubeConfigOptions::default(),
        )
        .await?;
        let writer = Cluster::builder(config).build()?.writer_without_lease();
        let bindings = writer.of::<Pod>().view::<IgnoredAny>().subresource("binding");
        let (_watch, started) = (self.bindings().await?, Instant::now());
        let bind = async |(index, pod): (usize, &Value)| {
            let metadata =
                json!({"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"]});
            let binding = json!({"kind": "Binding", "metadata": metadata, "target": {"name": objects::node_name(index % self.nodes)}});
            bindings.create(&binding).await.map(drop)
        };
        stream::iter(self.pods.iter().enumerate())
            .map(&bind)
            .buffer_unordered(PIPELINE)
            .try_collect::<()>()
            .await?;
        Ok(started.elapsed())
    }
}

fn collection(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods", pod["metadata"]["namespace"].as_str().unwrap_or_default())
}
