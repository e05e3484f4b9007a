//! Installing the pinned programs under a prefix, from conda-forge or from their makers' releases.
//!
//! One process installs at a time, under a file lock. A marker written last tells a whole install from an
//! interrupted one, which is removed and done again.

use std::{
    fs::{self, File, Permissions},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use itertools::Itertools;
use ring::digest;

use super::{APISERVER, CONTROLLER_MANAGER, ETCD, HELM, HELM_VERSION, KUBECTL, KUBERNETES_VERSION, which};
use crate::{
    Error, Progress,
    process::{self, Group},
    wait::poll,
};

const CONDA_ETCD_VERSION: &str = "3.4.16";
pub(super) const RELEASE_ETCD_VERSION: &str = "3.5.21";
const MARKER: &str = "trimtab-complete";

/// The longest that one tool may run, or that we wait for another process's install.
const TIME_LIMIT: Duration = Duration::from_mins(30);
/// The largest file that a download or an archive may produce, in blocks of 512 bytes: 512 MiB.
const SIZE_LIMIT_BLOCKS: u64 = 1 << 20;

pub(super) type Report<'a> = dyn Fn(Progress) + Send + Sync + 'a;

pub(super) struct Releases {
    pub(super) kubernetes: String,
    pub(super) etcd: String,
    pub(super) helm: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Package {
    Kubernetes,
    Helm,
}

impl Package {
    pub(super) fn folder(self) -> String {
        match self {
            Self::Kubernetes => format!("kubernetes-{KUBERNETES_VERSION}"),
            Self::Helm => format!("helm-{HELM_VERSION}"),
        }
    }

    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Kubernetes => &[ETCD, APISERVER, CONTROLLER_MANAGER, KUBECTL],
            Self::Helm => &[HELM],
        }
    }

    fn in_conda(self) -> Vec<String> {
        match self {
            Self::Kubernetes => vec![
                format!("kubernetes-server={KUBERNETES_VERSION}"),
                format!("kubernetes-client={KUBERNETES_VERSION}"),
                format!("etcd={CONDA_ETCD_VERSION}"),
            ],
            Self::Helm => vec![format!("kubernetes-helm={HELM_VERSION}")],
        }
    }

    fn missing(self, prefix: &Path) -> Option<&'static str> {
        self.programs().iter().copied().find(|name| which(name, &[prefix.join("bin")]).is_none())
    }

    pub(super) fn is_complete(self, prefix: &Path) -> bool {
        prefix.join(MARKER).exists() && self.missing(prefix).is_none()
    }
}

pub(super) async fn install(
    package: Package,
    prefix: &Path,
    path: &[PathBuf],
    releases: &Releases,
    report: &Report<'_>,
) -> Result<(), Error> {
    let cache = prefix.parent().unwrap_or(prefix);
    fs::create_dir_all(cache).map_err(Error::io("make the folder", cache))?;
    let lock_path = cache.join("install.lock");
    let mut lock = process::lock(&lock_path, Duration::ZERO).await?;
    if lock.is_none() {
        report(Progress::WaitingForInstall);
        lock = process::lock(&lock_path, TIME_LIMIT).await?;
    }
    let lock = lock.ok_or_else(|| Error::Binaries(format!("{} stays locked", lock_path.display())))?;
    if package.is_complete(prefix) {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix).map_err(Error::io("remove", prefix))?;
    }
    let installer =
        Installer { group: Group::new(lock.into())?, log: cache.join("install.log"), prefix, path };
    match ["micromamba", "mamba", "conda"].into_iter().find_map(|tool| Some((tool, which(tool, path)?))) {
        Some((tool, program)) => {
            report(if package == Package::Helm {
                Progress::Downloading(HELM)
            } else {
                Progress::Installing(tool)
            });
            installer.conda(package, tool, &program).await?;
        }
        None => installer.download(package, releases, report).await?,
    }
    if let Some(name) = package.missing(prefix) {
        return Err(Error::Binaries(format!("{name} is missing")));
    }
    fs::write(prefix.join(MARKER), "").map_err(Error::io("write in", prefix))
}

struct Installer<'a> {
    group: Group,
    log: PathBuf,
    prefix: &'a Path,
    path: &'a [PathBuf],
}

impl Installer<'_> {
    async fn conda(&self, package: Package, tool: &'static str, program: &Path) -> Result<(), Error> {
        let mut command = Command::new(program);
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
        command.arg("--prefix").arg(self.prefix).args(package.in_conda());
        self.run(tool, command, "install from conda-forge").await
    }

    async fn download(
        &self,
        package: Package,
        releases: &Releases,
        report: &Report<'_>,
    ) -> Result<(), Error> {
        let arch = release_arch()?;
        let bin = self.prefix.join("bin");
        fs::create_dir_all(&bin).map_err(Error::io("make the folder", &bin))?;

        for &name in package.programs() {
            report(Progress::Downloading(name));
            match name {
                ETCD => {
                    let folder = format!("etcd-v{RELEASE_ETCD_VERSION}-linux-{arch}");
                    let base = format!("{}/v{RELEASE_ETCD_VERSION}", releases.etcd);
                    let url = format!("{base}/{folder}.tar.gz");
                    self.unpack(&url, &format!("{base}/SHA256SUMS"), &folder, name).await?;
                }
                HELM => {
                    let url = format!("{}/helm-v{HELM_VERSION}-linux-{arch}.tar.gz", releases.helm);
                    self.unpack(&url, &format!("{url}.sha256sum"), &format!("linux-{arch}"), name).await?;
                }
                _ => {
                    let url =
                        format!("{}/v{KUBERNETES_VERSION}/bin/linux/{arch}/{name}", releases.kubernetes);
                    self.fetch_checked(&url, &format!("{url}.sha256"), &bin.join(name)).await?;
                }
            }
            let file = bin.join(name);
            if file.metadata().map_err(Error::io("read", &file))?.len() == 0 {
                return Err(Error::Binaries(format!("the release's {name} is empty, or only a link")));
            }
            fs::set_permissions(&file, Permissions::from_mode(0o755)).map_err(Error::io("change", &file))?;
        }
        Ok(())
    }

    /// Takes the program `name` out of a folder of the archive at `url`.
    async fn unpack(&self, url: &str, sums_url: &str, folder: &str, name: &str) -> Result<(), Error> {
        let archive = self.prefix.join("archive.tar.gz");
        self.fetch_checked(url, sums_url, &archive).await?;
        // One member, to standard output: no name or link in the archive decides where anything is written.
        let mut tar = self.writing_to(&self.prefix.join("bin").join(name), "tar")?;
        tar.arg("-xzOf").arg(&archive).arg(format!("{folder}/{name}"));
        self.run("tar", tar, &format!("unpack {name}")).await?;
        fs::remove_file(&archive).map_err(Error::io("remove", &archive))
    }

    async fn fetch_checked(&self, url: &str, sums_url: &str, to: &Path) -> Result<(), Error> {
        let sums_file = self.prefix.join("checksums");
        self.fetch(sums_url, &sums_file).await?;
        let sums = fs::read(&sums_file).map_err(Error::io("read", &sums_file))?;
        let sums = String::from_utf8_lossy(&sums);
        let expected = published_sum(&sums, url.rsplit('/').next().unwrap_or(url))
            .ok_or_else(|| Error::Binaries(format!("{sums_url} has no checksum for {url}")))?;
        self.fetch(url, to).await?;
        let actual = sha256(to).map_err(Error::io("read", to))?;
        if !actual.eq_ignore_ascii_case(expected) {
            let _ = fs::remove_file(to);
            return Err(Error::Binaries(format!("{url} has the checksum {actual}, not {expected}")));
        }
        Ok(())
    }

    /// With curl, which follows the user's proxy and CA settings.
    async fn fetch(&self, url: &str, to: &Path) -> Result<(), Error> {
        let mut curl = self.writing_to(to, "curl")?;
        curl.args(["--disable", "--fail", "--silent", "--show-error"]);
        curl.args(["--location", "--proto-redir", "=https"]);
        curl.args(["--connect-timeout", "30", "--speed-limit", "1", "--speed-time", "60"]);
        curl.args(["--noproxy", "127.0.0.1", url]);
        self.run("curl", curl, &format!("download {url}")).await
    }

    /// A command for `tool` whose standard output goes to `file`, up to the size limit.
    fn writing_to(&self, file: &Path, tool: &str) -> Result<Command, Error> {
        let program = which(tool, self.path).ok_or_else(|| {
            Error::Binaries(format!(
                "install micromamba or {tool}, or name their folder in KUBEBUILDER_ASSETS"
            ))
        })?;
        let mut command = Command::new("/bin/sh");
        let script = format!(r#"ulimit -c 0; ulimit -f {SIZE_LIMIT_BLOCKS}; exec "$@" >"$0""#);
        command.args(["-c", &script]).arg(file).arg(program);
        Ok(command)
    }

    async fn run(&self, tool: &'static str, mut command: Command, purpose: &str) -> Result<(), Error> {
        let mut process = self.group.spawn(tool, &mut command, &self.log)?;
        match poll(TIME_LIMIT, || std::future::ready(process.exit_status())).await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(process.failure(format!("could not {purpose} ({status})"))),
            Err(_) => Err(process.failure(format!("could not {purpose} within {TIME_LIMIT:?}"))),
        }
    }
}

pub(super) fn release_arch() -> Result<&'static str, Error> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        (os, arch) => Err(Error::Binaries(format!(
            "there is no release for {os} on {arch}: install micromamba, or set KUBEBUILDER_ASSETS"
        ))),
    }
}

/// The sum for `name` in a file of `SUM  NAME` lines, or the sum that stands alone.
fn published_sum<'a>(sums: &'a str, name: &str) -> Option<&'a str> {
    sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words.next().filter(|sum| sum.len() == 64)?;
        words.next().is_none_or(|listed| listed.trim_start_matches('*') == name).then_some(sum)
    })
}

pub(super) fn sha256(path: &Path) -> std::io::Result<String> {
    let (mut file, mut context) = (File::open(path)?, digest::Context::new(&digest::SHA256));
    let mut buffer = vec![0; 1 << 16];
    while let read @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..read]);
    }
    Ok(format!("{:02x}", context.finish().as_ref().iter().format("")))
}
