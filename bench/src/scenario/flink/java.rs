//! Starts the Java Flink operator so that it finds every JobManager at the stand-in.

use std::{
    env,
    fmt::Write,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{DEPLOYMENTS, NAMESPACE, Stage};
use crate::{
    Options,
    contestant::{Contestant, Entrant},
    scenario::binary::wait,
};

/// With the heap of `--java-heap`, which takes the least memory.
pub const SMALL: Entrant =
    Entrant { name: "Java operator, smallest heap", program: "run", arguments: &[], environment: &[] };
/// With room to spare, which takes the least CPU.
pub const ROOMY: Entrant = Entrant { name: "Java operator, 512 MiB heap", arguments: &["-Xmx512m"], ..SMALL };
/// The user of the server's kubeconfig.
pub const ACCOUNT: &str = "system:serviceaccount:default:bench";

pub fn folder(options: &Options) -> Result<&Path> {
    let folder = options.java_operator.as_deref();
    let folder =
        folder.context("pass --java-operator \"$(cargo xtask java-operator)\", or --only Trimtab")?;
    ensure!(folder.join(SMALL.program).is_file(), "--java-operator: {} has no `run`", folder.display());
    Ok(folder)
}

impl Stage<'_> {
    /// Installs its own CRDs, starts it, and waits until it watches them.
    pub(super) async fn start_java(&self, entrant: &Entrant) -> Result<Contestant> {
        let (server, installed) = (self.bench.server, folder(self.bench.options)?);
        let mut kubectl = Command::from(server.plane.kubectl());
        let created = kubectl.args(["create", "-f"]).arg(installed.join("crds")).output().await?;
        ensure!(created.status.success(), "create its CRDs: {}", String::from_utf8_lossy(&created.stderr));
        wait("its CRDs to be served", async || Ok(self.bench.read(DEPLOYMENTS).await.is_ok())).await?;

        // With this file the JVM asks no name server.
        let mut hosts = format!("127.0.0.1 localhost {}", fs::read_to_string("/proc/sys/kernel/hostname")?);
        for name in &self.names {
            writeln!(hosts, "127.0.0.1 {name}-rest.{NAMESPACE}")?;
        }
        let (own, log) = (self.write_configuration()?, File::create(self.java_log())?);
        fs::write(own.join("hosts"), hosts)?;

        let mut command = Command::new(installed.join(entrant.program));
        // The serial collector needs the least memory, and is what the JVM chooses in a small container.
        command.args(["-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError"]);
        // The last of two sizes counts.
        command.arg(format!("-Xmx{}m", self.bench.options.java_heap)).args(entrant.arguments);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.arg(format!("-Djdk.net.hosts.file={}", own.join("hosts").display()));
        // It leaves a file there for each deployment.
        command.arg(format!("-Djava.io.tmpdir={}", own.display()));
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("KUBECONFIG", &server.kubeconfig).env("FLINK_CONF_DIR", own);
        let mut java = Contestant::spawn(entrant.name, &mut command)?;
        wait("the Java operator to start", async || {
            java.check_alive()?;
            Ok(fs::read_to_string(self.java_log())?
                .contains("'flinkdeploymentcontroller' controller started"))
        })
        .await?;
        Ok(java)
    }

    fn java_log(&self) -> PathBuf {
        self.bench.server.plane.dir().join("logs/java-operator.log")
    }

    /// For an error, since the log goes with the control plane.
    pub(super) fn end_of_java_log(&self) -> String {
        let log = fs::read_to_string(self.java_log()).unwrap_or_default();
        let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("\tat ")).collect();
        format!("the Java operator's log ends:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"))
    }
}
