//! Installs the node's programs into the cache folder, from conda-forge and Debian, leaving the system alone.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};

use super::folders::Folders;
use crate::command::{make_folder, output, read, remove_folder, words, write};

const CONDA: &[&str] =
    &["kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3", "coredns=1.8.4"];

/// Each with its release. In Debian 12, etcd cannot serve streaming lists and containerd lacks CDI. Those of 13 run on 12.
const DEBIAN: &[&str] = &[
    "containerd/trixie",
    "etcd-server/trixie",
    "busybox-static/bookworm",
    "catatonit/bookworm",
    "conntrack/bookworm",
    "containernetworking-plugins/bookworm",
    "iptables/bookworm",
    "libip4tc2/bookworm",
    "libip6tc2/bookworm",
    "libmnl0/bookworm",
    "libnetfilter-conntrack3/bookworm",
    "libnfnetlink0/bookworm",
    "libnftnl11/bookworm",
    "libseccomp2/bookworm",
    "libxtables12/bookworm",
    "runc/bookworm",
];

/// What only the long tests need comes with `all`.
pub fn install(folders: &Folders, all: bool) -> Result<()> {
    from_conda(&folders.conda(), CONDA)?;
    from_conda(&folders.helm(), &["kubernetes-helm=4.2.0"])?;
    if all {
        from_conda(&folders.object_store(), &["seaweedfs"])?;
    }
    once(&folders.debian(), DEBIAN, unpack_debian)
}

fn from_conda(folder: &Path, packages: &[&str]) -> Result<()> {
    once(folder, packages, |prefix| {
        let mut micromamba =
            words("micromamba create --yes --quiet --override-channels --channel conda-forge");
        output(micromamba.arg("--prefix").arg(prefix).args(packages)).map(drop)
    })
}

/// Has `fill` make `folder`, unless it was already made from `inputs`. They are noted last, so an install that
/// was interrupted is done again.
pub fn once(folder: &Path, inputs: &[&str], fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (marker, list) = (folder.join("trimtab-packages"), inputs.join("\n"));
    if read(&marker).is_ok_and(|installed| installed == list) {
        return Ok(());
    }
    eprintln!("real node: installing into {}", folder.display());
    remove_folder(folder)?;
    fill(folder)?;
    write(marker, list)
}

/// Unpacking runs no script of a package's, and starts no service.
fn unpack_debian(folder: &Path) -> Result<()> {
    let work = folder.join("apt");
    for room in ["lists/partial", "cache/archives/partial", "parts", "packages"] {
        make_folder(work.join(room))?;
    }
    let (mirror, keyring) = (mirror()?, "/usr/share/keyrings/debian-archive-keyring.gpg");
    let source = |release| format!("deb [signed-by={keyring}] {mirror} {release} main\n");
    write(work.join("sources.list"), ["bookworm", "trixie"].map(source).concat())?;
    write(work.join("status"), "")?;
    write(work.join("apt.conf"), include_str!("config/apt.conf").replace("@WORK@", &work.to_string_lossy()))?;
    let apt = |arguments: &[&str]| {
        let mut apt = words("apt-get -qq -c");
        output(apt.arg(work.join("apt.conf")).args(arguments).current_dir(work.join("packages")))
    };
    apt(&["update", "--error-on=any"])?;
    apt(&[&["download"], DEBIAN].concat())?;
    for package in work.join("packages").read_dir()? {
        output(Command::new("dpkg").arg("-x").arg(package?.path()).arg(folder))?;
    }
    remove_folder(&work)
}

/// The mirror that the system takes its own release from.
fn mirror() -> Result<String> {
    let system = read("/etc/os-release")?;
    let release = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME=")).unwrap_or_default();
    let mut apt = words("apt-get indextargets --no-release-info --format $(REPO_URI)");
    let mirrors = output(apt.args([&format!("Release: {release}"), "Component: main"]))?;
    let debian = system.lines().any(|line| line == "ID=debian");
    let mirror = mirrors.lines().next().filter(|_| debian);
    Ok(mirror.context("the real node needs Debian, with a mirror in apt's configuration")?.into())
}
