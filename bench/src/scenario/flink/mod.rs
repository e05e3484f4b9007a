//! Trimtab and the Java operator each deploy the same Flink applications and then watch over them, on a new control
//! plane every time. The nodes are simulated, and one stand-in answers for all JobManagers.

mod java;

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use flink_rig::{StandIn, User};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_testkit::{AuditEntry, Nodes};

use super::{
    Bench,
    binary::{ACCOUNT, Addresses, wait},
};
use crate::{
    Options,
    contestant::{Contestant, Entrant},
    programs::Programs,
    report::{Metric, Table, verdict},
    server::{Server, each},
};

const TRIMTAB: Entrant = Entrant {
    name: "Trimtab",
    program: "trimtab",
    arguments: &["run", "--components=flink", "--log-level=warn"],
    environment: &[],
};
const NAMESPACE: &str = "default";
const DEPLOYMENTS: &str = "/apis/flink.apache.org/v1beta1/namespaces/default/flinkdeployments";
/// For both operators. The intervals are those of the Java operator's chart, and its probe would listen beyond loopback.
const CONFIGURATION: &str = "\
kubernetes.operator.reconcile.interval: 15 s
kubernetes.operator.observer.progress-check.interval: 5 s
kubernetes.operator.health.probe.enabled: false
taskmanager.numberOfTaskSlots: 1
parallelism.default: 1
";
/// The rest lasts until every JobManager has been polled this many more times, so an operator that sleeps cannot win.
const POLLS_AT_REST: usize = 4;
const MAX_RSS_MIB: f64 = 40.0;

/// One operator's turn.
struct Stage<'a> {
    bench: Bench<'a>,
    flink: StandIn,
    names: Vec<String>,
}

struct Figures {
    to_stable: Duration,
    cpu_to_deploy: Duration,
    writes_to_deploy: usize,
    peak_rss: f64,
    rss_at_rest: f64,
    writes_at_rest: usize,
    cpu_per_poll: Duration,
}

pub async fn flink(options: &Options, programs: &Programs) -> Result<String> {
    let mut entrants = vec![java::SMALL, java::ROOMY, TRIMTAB];
    entrants.retain(|it| options.only.iter().all(|part| it.name.contains(part)));
    if entrants.iter().any(|it| it.name != TRIMTAB.name) {
        java::folder(options)?;
    }
    let count = options.objects / 20;
    let mut table = Table::new(format!("Running {count} Flink applications"));
    let (mut is_small, mut is_quiet) = (None, None);
    for round in 0..options.rounds {
        for entrant in entrants.iter().cycle().skip(round).take(entrants.len()) {
            let server = Server::start_for_flink().await?;
            let figures = take_turn(Bench { options, programs, server: &server }, entrant, count).await;
            server.plane.stop().await;
            let figures = figures?;
            figures.record(entrant.name, &mut table)?;
            if entrant.name == TRIMTAB.name {
                *is_small.get_or_insert(true) &= figures.peak_rss <= MAX_RSS_MIB;
                *is_quiet.get_or_insert(true) &= figures.writes_at_rest == 0;
            }
        }
    }
    let verdicts = is_small.zip(is_quiet).map(|(is_small, is_quiet)| {
        let (small, quiet) = (verdict(is_small), verdict(is_quiet));
        format!("\nWithin {MAX_RSS_MIB} MiB: {small}. No write at rest but the Lease: {quiet}.\n")
    });
    Ok(format!("{table}{}", verdicts.unwrap_or_default()))
}

async fn take_turn(bench: Bench<'_>, entrant: &Entrant, count: usize) -> Result<Figures> {
    let plane = &bench.server.plane;
    let _nodes = Nodes::builder(count.div_ceil(100)).place_pods(true).start(plane.config()).await?;
    let flink = StandIn::start(plane.config(), NAMESPACE).await;
    let stage = Stage { bench, flink, names: (0..count).map(|index| format!("job-{index}")).collect() };
    if entrant.name == TRIMTAB.name {
        stage.measure(stage.start_trimtab().await?, ACCOUNT).await
    } else {
        let figures = async { stage.measure(stage.start_java(entrant).await?, java::ACCOUNT).await };
        figures.await.with_context(|| stage.end_of_java_log())
    }
}

impl Stage<'_> {
    fn write_configuration(&self) -> Result<PathBuf> {
        let folder = self.bench.server.plane.dir().join("operator");
        fs::create_dir(&folder)?;
        fs::write(folder.join("flink-conf.yaml"), CONFIGURATION)?;
        Ok(folder)
    }

    async fn start_trimtab(&self) -> Result<Contestant> {
        let kubeconfig = self.bench.install("flink").await?;
        let folder = format!("--flink-conf-dir={}", self.write_configuration()?.display());
        let proxy = format!("--flink-rest-proxy={}", self.flink.server.url());
        self.bench.run(&TRIMTAB, &[&folder, &proxy], Addresses::free()?, &kubeconfig).await
    }

    async fn measure(&self, mut operator: Contestant, account: &str) -> Result<Figures> {
        eprintln!("{} deploys {} applications", operator.name, self.names.len());
        let (began, cpu_at_start) = (Instant::now(), operator.coarse_cpu()?);
        self.deploy(&mut operator).await?;
        let to_stable = began.elapsed();
        // The last Events are written after the last status.
        self.await_polls(1, &mut operator).await?;
        let deploying = self.writes(account);
        ensure!(deploying.len() >= self.names.len(), "the audit log lacks the writes of {account}");
        show(&format!("stable in {to_stable:.0?}"), &deploying);

        let (began, cpu_before) = (Instant::now(), operator.coarse_cpu()?);
        let polls = self.await_polls(POLLS_AT_REST, &mut operator).await?;
        let (rest, cpu) = (began.elapsed(), operator.coarse_cpu()?.saturating_sub(cpu_before));
        let resting = self.writes(account).split_off(deploying.len());
        show(&format!("rested for {rest:.0?}, with {polls} polls in {cpu:.2?} of CPU"), &resting);

        let figures = Figures {
            to_stable,
            cpu_to_deploy: cpu_before.saturating_sub(cpu_at_start),
            writes_to_deploy: deploying.len(),
            peak_rss: operator.memory("VmHWM")?,
            rss_at_rest: operator.memory("VmRSS")?,
            writes_at_rest: resting.len(),
            cpu_per_poll: cpu / u32::try_from(polls)?,
        };
        eprintln!("RSS is {:.1} MiB, and was at most {:.1}", figures.rss_at_rest, figures.peak_rss);
        self.check().await?;
        operator.kill().await?;
        Ok(figures)
    }

    /// Creates the applications as fast as the server takes them, and waits until each is stable.
    async fn deploy(&self, operator: &mut Contestant) -> Result<()> {
        let client = self.bench.server.plane.client();
        let user = User { client, namespace: NAMESPACE.into(), patience: Duration::ZERO };
        each(&self.names, async |name| {
            let path = format!("FlinkDeployment/{name}");
            user.try_create(&path, self.application()).await.map(drop).map_err(Error::msg)
        })
        .await?;
        for name in &self.names {
            let path = format!("{DEPLOYMENTS}/{name}");
            wait(&format!("{name} to be stable"), async || {
                operator.check_alive()?;
                Ok(is_stable(&self.bench.read(&path).await?))
            })
            .await?;
        }
        Ok(())
    }

    /// The newest version, and the spelling of `resource`, that both operators know.
    fn application(&self) -> Value {
        let size = json!({"resource": {"cpu": 0.1, "memory": "1024m"}});
        json!({"spec": {
            "image": "flink:1.18",
            "flinkVersion": "v1_18",
            "serviceAccount": "default",
            "jobManager": size,
            "taskManager": size,
            "flinkConfiguration": {
                "rest.port": self.flink.server.address.port().to_string(),
                "execution.checkpointing.interval": "1 min",
                "state.checkpoints.dir": "file:///checkpoints",
                "state.savepoints.dir": "file:///savepoints",
                "high-availability.type": "none",
            },
            "job": {"jarURI": "local:///job.jar", "parallelism": 1, "upgradeMode": "savepoint"},
        }})
    }

    /// Waits until every JobManager has been polled `times` more, and returns how many polls that took in all.
    async fn await_polls(&self, times: usize, operator: &mut Contestant) -> Result<usize> {
        let before = self.flink.polls();
        ensure!(before.len() == self.names.len(), "{} JobManagers are up", before.len());
        wait("every JobManager to be polled", async || {
            operator.check_alive()?;
            Ok(self.flink.polls().iter().zip(&before).all(|(now, before)| *now >= before + times))
        })
        .await?;
        Ok(self.flink.polls().iter().zip(&before).map(|(now, before)| now.saturating_sub(*before)).sum())
    }

    /// All of them so far, failed ones too, but for the Lease and for reviews, which store nothing.
    fn writes(&self, account: &str) -> Vec<AuditEntry> {
        let mut writes = self.bench.server.plane.audit();
        writes
            .retain(|it| it.user == account && it.resource != "leases" && !it.resource.ends_with("reviews"));
        writes
    }

    /// Every job was started once, still runs, and is still called stable.
    async fn check(&self) -> Result<()> {
        for name in &self.names {
            let runs = self.flink.runs(name);
            ensure!(matches!(&runs[..], [run] if !run.has_ended()), "{name} ran as {runs:?}");
            let deployment = self.bench.read(&format!("{DEPLOYMENTS}/{name}")).await?;
            ensure!(is_stable(&deployment), "{name} has the status {}", deployment["status"]);
        }
        Ok(())
    }
}

/// The lifecycle alone is not enough: it can be `STABLE` while the JobManager is yet to be called ready.
fn is_stable(deployment: &Value) -> bool {
    let status = &deployment["status"];
    status["lifecycleState"] == "STABLE"
        && status["jobStatus"]["state"] == "RUNNING"
        && status["jobManagerDeploymentStatus"] == "READY"
        && status["clusterInfo"]["flink-version"].is_string()
}

fn show(phase: &str, writes: &[AuditEntry]) {
    eprintln!("{phase}");
    let mut sorts = BTreeMap::<_, usize>::new();
    for write in writes {
        *sorts.entry((&write.resource, &write.verb, write.code)).or_default() += 1;
    }
    for ((resource, verb, code), count) in sorts {
        eprintln!("{count:>7} {verb} {resource}: {code}");
    }
}

impl Figures {
    fn record(&self, entrant: &'static str, table: &mut Table) -> Result<()> {
        for (name, target, value) in [
            ("Time to all stable, s", None, self.to_stable.as_secs_f64()),
            ("CPU to deploy, s", Some(10.0), self.cpu_to_deploy.as_secs_f64()),
            ("Writes to deploy", None, u32::try_from(self.writes_to_deploy)?.into()),
            ("Peak RSS, MiB", Some(20.0), self.peak_rss),
            ("RSS at rest, MiB", Some(20.0), self.rss_at_rest),
            ("Writes at rest", None, u32::try_from(self.writes_at_rest)?.into()),
            ("CPU at rest, ms for each poll", Some(10.0), self.cpu_per_poll.as_secs_f64() * 1e3),
        ] {
            table.record(entrant, Metric { name, target }, value);
        }
        Ok(())
    }
}
