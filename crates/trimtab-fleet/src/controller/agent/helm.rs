//! Running the real `helm` within limits of time, memory and size.
//!
//! There is no shell. Names follow `--` or `=`, and values go through standard input. An archive is never unpacked:
//! helm reads it into memory. helm gets a folder of its own as its home, no kubeconfig and no `PATH`.

use std::{env, ffi::OsString, path::PathBuf, process::Stdio, time::Duration};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    fs,
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

const MAX_ARCHIVE: u64 = 16 << 20;
const MAX_OUTPUT: u64 = 16 << 20;
const MAX_COMPLAINT: u64 = 4096;
/// What a pull needs of our environment, to find its way and whom to trust.
const FOR_THE_NETWORK: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Clone, Debug)]
pub(super) struct Helm {
    pub(super) program: PathBuf,
    pub(super) limit: Duration,
}

/// What a registry wants to see, and whom to trust for it.
#[derive(Default)]
pub(super) struct Access {
    pub(super) logins: Option<Value>,
    pub(super) authorities: Option<Vec<u8>>,
}

pub(super) struct Release<'a> {
    pub(super) name: &'a str,
    pub(super) namespace: &'a str,
    pub(super) kubernetes: &'a str,
    pub(super) api_versions: Vec<String>,
    pub(super) values: &'a Value,
}

/// A private folder, which goes when this is dropped.
struct Folder(TempDir);

impl Folder {
    fn new() -> Result<Self, String> {
        use std::os::unix::fs::PermissionsExt;
        let made = tempfile::Builder::new()
            .prefix("trimtab-chart-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir();
        made.map(Self).map_err(|error| format!("cannot make a folder for helm: {error}"))
    }

    async fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<(), String> {
        fs::write(self.0.path().join(name), content)
            .await
            .map_err(|error| format!("cannot write {name} for helm: {error}"))
    }
}

impl Helm {
    pub(super) async fn pull(&self, url: &str, access: Access) -> Result<Vec<u8>, String> {
        let folder = Folder::new()?;
        let mut command = self.command(&folder)?;
        command.args(["pull", "--registry-config=logins.json"]);
        command.envs(FOR_THE_NETWORK.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        // Only the logins: the file's other keys name programs to run.
        folder.write("logins.json", serde_json::json!({ "auths": access.logins }).to_string()).await?;
        if let Some(authorities) = access.authorities {
            folder.write("authorities.crt", authorities).await?;
            command.arg("--ca-file=authorities.crt");
        }
        self.run(command.args(["--", url]), "").await?;
        let archive = async {
            let mut files = fs::read_dir(folder.0.path()).await?;
            while let Some(file) = files.next_entry().await? {
                if file.path().extension().is_some_and(|it| it == "tgz") {
                    return at_most(MAX_ARCHIVE, fs::File::open(file.path()).await?, "the chart").await;
                }
            }
            Err(std::io::Error::other("helm left no archive"))
        };
        archive.await.map_err(|error| error.to_string())
    }

    pub(super) async fn template(&self, archive: &[u8], release: &Release<'_>) -> Result<String, String> {
        let folder = Folder::new()?;
        folder.write("chart.tgz", archive).await?;
        let mut command = self.command(&folder)?;
        command.args(["template", "--include-crds", "--skip-tests", "--values=-"]);
        command.args([
            format!("--namespace={}", release.namespace),
            format!("--kube-version={}", release.kubernetes),
        ]);
        command.args(release.api_versions.iter().map(|version| format!("--api-versions={version}")));
        let output =
            self.run(command.args(["--", release.name, "./chart.tgz"]), &release.values.to_string()).await?;
        String::from_utf8(output).map_err(|_| "its output is not UTF-8".into())
    }

    fn command(&self, folder: &Folder) -> Result<Command, String> {
        let places = match self.program.components().count() {
            1 => env::var_os("PATH").unwrap_or_default(),
            _ => OsString::from("."),
        };
        let program =
            env::split_paths(&places).map(|dir| dir.join(&self.program)).find(|path| path.is_file());
        // A link is not followed, since a launcher such as snap's goes by the name that it is called with.
        let program = program.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
            format!(
                "the agent cannot find the program {}; install helm, or name it with --helm",
                self.program.display()
            )
        })?;
        let mut command = Command::new(program);
        command
            .current_dir(folder.0.path())
            .env_clear()
            .env("HOME", folder.0.path())
            .env("TMPDIR", folder.0.path());
        // One thread leaves a core for the heartbeat. Its own group keeps a terminal's Ctrl-C from failing a chart.
        command.env("GOMAXPROCS", "1").env("PATH", "/nonexistent").process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    async fn run(&self, command: &mut Command, input: &str) -> Result<Vec<u8>, String> {
        let mut child = command.spawn().map_err(|error| format!("cannot run helm: {error}"))?;
        // helm reads its values before any template, so these are in force by then.
        confine(&child, self.limit).map_err(|error| format!("cannot limit helm: {error}"))?;
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("helm has no pipes".into());
        };
        // If helm stops reading, it says why.
        let feed = async move { stdin.write_all(input.as_bytes()).await.or(Ok(())) };
        let complaint = async {
            let mut first = Vec::new();
            (&mut stderr).take(MAX_COMPLAINT).read_to_end(&mut first).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| first)
        };
        let all = async {
            tokio::try_join!(feed, at_most(MAX_OUTPUT, stdout, "its output"), complaint, child.wait())
        };
        let ended = timeout(self.limit, all)
            .await
            .map_err(|_| format!("helm did not finish within {:?}", self.limit))?;
        let ((), output, complaint, status) = ended.map_err(|error| error.to_string())?;
        if status.success() {
            return Ok(output);
        }
        // What follows an empty line is advice on flags, or Go's stack.
        let complaint = String::from_utf8_lossy(&complaint);
        let cause: Vec<_> = complaint.trim().split("\n\n").take(1).flat_map(str::split_whitespace).collect();
        Err(format!("helm failed ({status}): {}", cause.join(" ")))
    }
}

async fn at_most(limit: u64, source: impl AsyncRead + Unpin, what: &str) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit {
        return Err(std::io::Error::other(format!("{what} is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// The limit on CPU time ends a helm that loops even after the agent has been killed.
#[cfg(target_os = "linux")]
fn confine(child: &Child, time: Duration) -> std::io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    const MAX_MEMORY: u64 = 1 << 30;

    let Some(helm) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else { return Ok(()) };
    for (resource, limit) in [
        (Resource::Data, MAX_MEMORY),
        (Resource::Fsize, 4 * MAX_ARCHIVE),
        (Resource::Cpu, time.as_secs() + 2),
        (Resource::Core, 0),
    ] {
        let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        prlimit(Some(helm), resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn confine(_: &Child, _: Duration) -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_to_a_launcher_is_run_under_its_own_name() {
        let folder = Folder::new().unwrap();
        let [launcher, link] = ["launcher", "helm"].map(|name| folder.0.path().join(name));
        std::fs::write(&launcher, "").unwrap();
        std::os::unix::fs::symlink(&launcher, &link).unwrap();
        let helm = Helm { program: link.clone(), limit: Duration::from_secs(1) };
        let command = helm.command(&folder).unwrap();
        assert_eq!(command.as_std().get_program(), link.as_os_str());
    }
}
