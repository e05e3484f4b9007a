//! Running the binaries away from the user's environment, and the one cluster that most tests share.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use kube::Config;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use trimtab_testkit::{ControlPlane, eventually, write_kubeconfig};

pub const TRIMTAB: &str = env!("CARGO_BIN_EXE_trimtab");
pub const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-hns");
/// The addresses of the documented command line, on free ports.
pub const ADDRESSES: &str = "--probe-address 127.0.0.1:0 --console-address 127.0.0.1:0 \
                             --webhook-address 127.0.0.1:0 --webhook-url https://127.0.0.1:0";

/// `program` with the words of `line`, and no kubeconfig in reach.
pub fn command(program: impl AsRef<OsStr>, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(line.split_whitespace()).env_clear().env("HOME", "/nonexistent").stdin(Stdio::null());
    command
}

pub fn trimtab(line: &str, kubeconfig: &Path) -> Command {
    let mut command = command(TRIMTAB, line);
    command.arg("--kubeconfig").arg(kubeconfig);
    command
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ended {
    /// Standard output, after a success.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Standard error, after a failure that names each of `words`.
    #[track_caller]
    pub fn failed(self, words: &[&str]) -> String {
        assert_eq!(self.code, Some(1), "{self:#?}");
        assert!(words.iter().all(|word| self.err.contains(word)), "{words:?} are not all in {self:#?}");
        self.err
    }

    #[track_caller]
    pub fn failed_in_one_line(self, words: &[&str]) {
        assert_eq!((self.err.lines().count(), self.out.as_str()), (1, ""), "{self:#?}");
        self.failed(words);
    }
}

pub async fn finish(command: &mut Command) -> Ended {
    Process::start(command).ended().await
}

/// A running command, whose output goes to files. It is killed on drop.
pub struct Process {
    child: Child,
    dir: TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let dir = TempDir::new().unwrap();
        let file = |name| File::create(dir.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), dir }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn out(&self) -> String {
        fs::read_to_string(self.dir.path().join("out")).unwrap()
    }

    pub fn err(&self) -> String {
        fs::read_to_string(self.dir.path().join("err")).unwrap()
    }

    /// Waits until either stream holds `text`.
    pub async fn printed(&self, text: &str) {
        eventually(text, || async {
            let all = self.out() + &self.err();
            if all.contains(text) { Ok(()) } else { Err(all) }
        })
        .await;
    }

    /// Waits for the line `ready` of a log in JSON.
    pub async fn ready(&self) {
        self.printed(r#""probes":"#).await;
    }

    pub async fn ended(mut self) -> Ended {
        let status = eventually("the exit", || std::future::ready(self.child.try_wait().unwrap())).await;
        Ended { code: status.code(), out: self.out(), err: self.err() }
    }

    pub async fn signal(self, signal: Signal) -> Ended {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.ended().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "a command had written:\n{}",
                fs::read_to_string(self.dir.path().join("err")).unwrap_or_default()
            );
        }
    }
}

/// A kubeconfig that goes with the plane's folder.
pub fn kubeconfig(plane: &ControlPlane, config: &Config) -> PathBuf {
    let path = tempfile::NamedTempFile::new_in(plane.dir()).unwrap().keep().unwrap().1;
    write_kubeconfig(config, &path).unwrap();
    path
}

/// The status and body of the reply to a request such as `GET /readyz`.
pub fn http(address: &str, request: &str, host: &str) -> (u16, String) {
    http_with(address, request, &format!("Host: {host}"))
}

/// The same with any header lines.
pub fn http_with(address: &str, request: &str, headers: &str) -> (u16, String) {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    stream
        .write_all(format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut reply).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

/// The shared plane, on which the documented `install` and `run` have been given.
pub struct Running {
    pub plane: &'static ControlPlane,
    /// An administrator other than the one who started `run`.
    pub admin: PathBuf,
    pub probes: String,
    pub console: String,
    _tether: Child,
}

impl Running {
    pub async fn shared() -> &'static Self {
        static RUNNING: OnceCell<Running> = OnceCell::const_new();
        RUNNING.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let plane = ControlPlane::shared().await;
        finish(&mut trimtab("install --components tenancy", plane.kubeconfig())).await.ok();
        let run = trimtab(
            &format!("run --components tenancy --leader-elect=false {ADDRESSES}"),
            plane.kubeconfig(),
        );
        let log = plane.dir().join("logs/trimtab.log");
        // A static is never dropped, so a shell ends its child when our end of the pipe closes.
        let mut shell = command("/bin/sh", "-c");
        shell.args([r#""$@" & read -r _; kill -s KILL $!"#, "tether", TRIMTAB]).args(run.get_args());
        shell.env("TRIMTAB_LOG_FORMAT", "json").env("TRIMTAB_EXCLUDED_NAMESPACE", "unmanaged,other");
        let tether = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let logged = async |field: &str| {
            eventually(field, || async {
                let text = fs::read_to_string(&log).unwrap();
                let mut lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
                lines.find_map(|line| line[field].as_str().map(str::to_owned)).ok_or(text.clone())
            })
            .await
        };
        let admin = kubeconfig(plane, &plane.config_for("tester", &["system:masters"]));
        let running = Self {
            plane,
            admin,
            probes: logged("probes").await,
            console: logged("console").await,
            _tether: tether,
        };
        let is_guarded = || async {
            running
                .try_kubectl("delete hncconfiguration config --dry-run=server")
                .await
                .err
                .contains("denied")
        };
        eventually("the webhooks", is_guarded).await;
        running
    }

    /// The plug-in, as the administrator.
    pub async fn hns(&self, line: &str) -> Ended {
        finish(command(PLUGIN, line).env("KUBECONFIG", &self.admin)).await
    }

    /// Repeats a command of the plug-in until it prints `expected`.
    pub async fn shows(&self, line: &str, expected: &str) {
        eventually(&format!("`{line}` to print\n{expected}"), || async {
            let ended = self.hns(line).await;
            if ended.code == Some(0) && ended.out == expected { Ok(()) } else { Err(ended.out + &ended.err) }
        })
        .await;
    }

    async fn try_kubectl(&self, line: &str) -> Ended {
        finish(self.plane.kubectl().env("KUBECONFIG", &self.admin).args(line.split_whitespace())).await
    }

    /// Repeats a kubectl command until it succeeds.
    pub async fn kubectl(&self, line: &str) -> String {
        eventually(line, || async {
            let ended = self.try_kubectl(line).await;
            if ended.code == Some(0) { Ok(ended.out) } else { Err(ended.err) }
        })
        .await
    }

    pub async fn apply(&self, object: Value) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, object.to_string()).unwrap();
        self.kubectl(&format!("apply --validate=false -f {}", file.path().display())).await;
    }

    /// Makes `root`, and under it each subnamespace, given with its parent.
    pub async fn tree(&self, root: &str, below: &[(&str, &str)]) {
        self.kubectl(&format!("create namespace {root}")).await;
        for (parent, child) in below {
            let create = format!("create {child} -n {parent}");
            eventually(&create, || async { self.hns(&create).await.code == Some(0) }).await;
            self.kubectl(&format!("wait subns/{child} -n {parent} --for=jsonpath={{.status.status}}=Ok"))
                .await;
        }
    }
}
