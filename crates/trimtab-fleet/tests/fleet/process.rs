//! A hub or an agent in a process that can be killed: this test program, started again to run one.

use std::{
    env,
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use kube::{Config, config::Kubeconfig};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;
use trimtab::{Cluster, Manager};
use trimtab_fleet::{
    Agent, Hub, ImageOverrides,
    config::{AgentConfig, HubConfig},
};
use trimtab_testkit::{eventually, write_kubeconfig};

const ROLE: &str = "TRIMTAB_TEST_ROLE";
const ACCOUNT: &str = "system:serviceaccount:trimtab-system:trimtab";

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// With the text of its configuration.
    Hub(String),
    Agent(Options),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Options {
    pub helm: PathBuf,
    pub config: Option<String>,
    pub chart_timeout: Option<Duration>,
    pub leader_elect: bool,
    /// The texts of the two files.
    pub images: Option<(String, String)>,
}

impl Role {
    async fn run(self) -> Result<(), Box<dyn std::error::Error>> {
        let mut config = Config::try_from(Kubeconfig::read_from("kubeconfig")?)?;
        config.proxy_url = None;
        let cluster = Cluster::builder(config).field_manager("trimtab").build()?;
        let builder = Manager::builder("trimtab", &cluster).namespace("trimtab-system").election(None);
        let manager = builder.probe_address(([127, 0, 0, 1], 0).into()).build()?;
        match self {
            Self::Hub(config) => Hub::new(HubConfig::parse(&config)?).add_to(&manager).await?,
            Self::Agent(Options { helm, config, chart_timeout, leader_elect, images }) => {
                let mut agent = chart_timeout.into_iter().fold(Agent::new().helm(helm), Agent::chart_timeout);
                agent = config
                    .map(|it| AgentConfig::parse(&it))
                    .transpose()?
                    .into_iter()
                    .fold(agent, Agent::config);
                if let Some((images, components)) = images {
                    agent = agent.images(ImageOverrides::default().images(&images)?.components(&components)?);
                }
                agent.leader_elect(leader_elect).add_to(&manager).await?;
            }
        }
        let (ready, probes) = (manager.ready(), manager.probe_address().unwrap());
        tokio::spawn(async move {
            ready.await;
            tracing::info!(%probes, "ready");
        });
        Ok(manager.run_until(trimtab::shutdown_signal()?).await?)
    }
}

/// Started with a role, it runs that. Otherwise it checks that a role which cannot start fails its process.
#[tokio::test]
async fn a_role_runs_in_a_process_of_its_own() {
    if let Ok(role) = env::var(ROLE) {
        tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).init();
        return serde_json::from_str::<Role>(&role)
            .unwrap()
            .run()
            .await
            .map_err(|it| it.to_string())
            .unwrap();
    }
    let nowhere = Config::new("https://127.0.0.1:1".parse().unwrap());
    Process::start(&Role::Hub("kind: Other".into()), &nowhere).failed(&["apiVersion"]).await;
}

/// It is killed on drop.
pub struct Process {
    child: Child,
    dir: TempDir,
}

impl Process {
    pub fn start(role: &Role, cluster: &Config) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "process::a_role_runs_in_a_process_of_its_own", "--nocapture"]);
        Self::of(command.env_clear().env(ROLE, serde_json::to_string(role).unwrap()), cluster)
    }

    /// It finds the file `kubeconfig` in its folder, and has no more rights than its service account.
    pub fn of(command: &mut Command, cluster: &Config) -> Self {
        let (dir, mut config) = (TempDir::new().unwrap(), cluster.clone());
        config.auth_info.impersonate = Some(ACCOUNT.into());
        write_kubeconfig(&config, dir.path().join("kubeconfig")).unwrap();
        command.current_dir(&dir).env("TMPDIR", dir.path()).stdin(Stdio::null()).stdout(Stdio::null());
        Self { child: command.stderr(File::create(dir.path().join("log")).unwrap()).spawn().unwrap(), dir }
    }

    /// Its helms have their folders in this one.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir().join("log")).unwrap()
    }

    pub async fn printed(&self, text: &str) {
        eventually(text, || async { Some(self.log()).filter(|it| !it.contains(text)).map_or(Ok(()), Err) })
            .await;
    }

    /// Where it serves its probes, once it is ready.
    pub async fn probes(&self) -> String {
        eventually("the line `ready`", || async {
            let log = self.log();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find_map(|line| line["probes"].as_str().map(String::from)).ok_or(log.clone())
        })
        .await
    }

    async fn ended(&mut self) -> ExitStatus {
        eventually("the exit", || std::future::ready(self.child.try_wait().unwrap())).await
    }

    pub async fn kill(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::KILL).unwrap();
        self.ended().await;
    }

    /// Gives its log, after an orderly stop.
    pub async fn stop(mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.ended().await.success());
        self.log()
    }

    pub async fn failed(mut self, words: &[&str]) {
        assert!(!self.ended().await.success());
        assert!(words.iter().all(|word| self.log().contains(word)), "{words:?}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("a process had written:\n{}", self.log());
        }
    }
}

/// The status of the reply to a probe such as `/readyz`.
pub fn probe(address: &str, path: &str) -> u16 {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply[9..12].parse().unwrap()
}
