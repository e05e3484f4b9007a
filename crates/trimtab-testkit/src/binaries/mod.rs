//! Finding etcd, the Kubernetes programs and helm, and installing them into a cache folder when they are absent.

mod install;
#[cfg(test)]
mod tests;

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use self::install::Package;
use crate::{Error, Progress};

pub(crate) const ETCD: &str = "etcd";
pub(crate) const APISERVER: &str = "kube-apiserver";
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
const KUBECTL: &str = "kubectl";
const HELM: &str = "helm";

pub(crate) const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";

/// Where the programs of a control plane are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binaries {
    /// `etcd`.
    pub etcd: PathBuf,
    /// `kube-apiserver`.
    pub apiserver: PathBuf,
    /// `kube-controller-manager`.
    pub controller_manager: PathBuf,
    /// `kubectl`.
    pub kubectl: PathBuf,
}

impl Binaries {
    /// Looks for each program in `KUBEBUILDER_ASSETS`, the kit's cache folder and `PATH`, in that order.
    ///
    /// If one is missing, installs pinned versions into the cache folder: from conda-forge if micromamba,
    /// mamba or conda is on `PATH`, else from the projects' own releases. Several processes may do so at
    /// once. The folder is `TRIMTAB_CACHE_DIR`, else `trimtab` in `XDG_CACHE_HOME` or `~/.cache`.
    pub async fn locate(on_progress: impl Fn(Progress) + Send + Sync) -> Result<Self, Error> {
        Search::from_env().locate(&on_progress).await
    }

    /// helm, from `KUBEBUILDER_ASSETS` or else the cache folder, into which it is installed as
    /// [`locate`](Self::locate) installs the others. `PATH` is not searched, since a helm there is often too old.
    pub async fn helm(on_progress: impl Fn(Progress) + Send + Sync) -> Result<PathBuf, Error> {
        Search::from_env().helm(&on_progress).await
    }

    /// `kube-scheduler`, if it lies beside `kube-apiserver` or what that links to, and so is of the same release.
    /// An installation from conda-forge has it; a download does not.
    pub fn scheduler(&self) -> Option<PathBuf> {
        let places = [Some(self.apiserver.clone()), self.apiserver.canonicalize().ok()];
        let dirs: Vec<_> = places.iter().flatten().filter_map(|it| Some(it.parent()?.into())).collect();
        which(SCHEDULER, &dirs)
    }

    /// Takes each program from the first of `dirs` that has it.
    fn within(dirs: &[PathBuf]) -> Result<Self, Error> {
        let find = |name| which(name, dirs).ok_or_else(|| Error::Binaries(format!("{name} is missing")));
        Ok(Self {
            etcd: find(ETCD)?,
            apiserver: find(APISERVER)?,
            controller_manager: find(CONTROLLER_MANAGER)?,
            kubectl: find(KUBECTL)?,
        })
    }
}

/// The places to look, apart from the environment that names them.
struct Search {
    assets: Option<PathBuf>,
    cache: Option<PathBuf>,
    path: Vec<PathBuf>,
    releases: install::Releases,
}

impl Search {
    fn from_env() -> Self {
        let var = |name| env::var_os(name).and_then(|value| path::absolute(value).ok());
        let user_cache = || var("XDG_CACHE_HOME").or_else(|| Some(var("HOME")?.join(".cache")));
        Self {
            assets: var("KUBEBUILDER_ASSETS"),
            cache: var("TRIMTAB_CACHE_DIR").or_else(|| Some(user_cache()?.join("trimtab"))),
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            releases: install::Releases {
                kubernetes: "https://dl.k8s.io/release".into(),
                etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
                helm: "https://get.helm.sh".into(),
            },
        }
    }

    fn prefix(&self, package: Package) -> Result<PathBuf, Error> {
        let missing =
            || Error::Binaries("there is no folder to install them in: set TRIMTAB_CACHE_DIR".into());
        Ok(self.cache.as_ref().ok_or_else(missing)?.join(package.folder()))
    }

    fn find(&self) -> Result<Binaries, Error> {
        let installed =
            self.prefix(Package::Kubernetes).ok().filter(|it| Package::Kubernetes.is_complete(it));
        let first = self.assets.clone().into_iter().chain(installed.map(|prefix| prefix.join("bin")));
        Binaries::within(&first.chain(self.path.iter().cloned()).collect::<Vec<_>>())
    }

    async fn locate(&self, report: &install::Report<'_>) -> Result<Binaries, Error> {
        if let Some(assets) = self.assets.as_ref().filter(|assets| !assets.is_dir()) {
            return Err(Error::Binaries(format!("KUBEBUILDER_ASSETS is {}, not a folder", assets.display())));
        }
        if let Ok(binaries) = self.find() {
            return Ok(binaries);
        }
        let prefix = self.prefix(Package::Kubernetes)?;
        install::install(Package::Kubernetes, &prefix, &self.path, &self.releases, report).await?;
        self.find()
    }

    async fn helm(&self, report: &install::Report<'_>) -> Result<PathBuf, Error> {
        if let Some(helm) = which(HELM, self.assets.as_slice()) {
            return Ok(helm);
        }
        let prefix = self.prefix(Package::Helm)?;
        if !Package::Helm.is_complete(&prefix) {
            install::install(Package::Helm, &prefix, &self.path, &self.releases, report).await?;
        }
        Ok(prefix.join("bin").join(HELM))
    }
}

fn which(name: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    let runnable = |file: &Path| {
        file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    dirs.iter().filter_map(|dir| path::absolute(dir.join(name)).ok()).find(|file| runnable(file))
}
