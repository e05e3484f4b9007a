//! Lays out the node's mounts and network, from inside its namespaces and in the run's folder.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};

use super::{cgroups, folders::Folders};
use crate::command::{link, make_folder, output, words, write};

/// The bridge's address, which is also the node's, the API server's and the DNS server's.
pub const ADDRESS: &str = "10.244.0.1";
pub const POD_RANGE: &str = "10.244.0.0/24";
pub const SERVICE_RANGE: &str = "10.96.0.0/16";
/// The first address of that range, which goes to the Service `kubernetes`.
pub const API_SERVICE: &str = "10.96.0.1";
/// A folder that any user can write, for `hostPath` volumes. It goes with the node.
pub const POD_DATA: &str = "/var/lib/pod-data";
const NAME: &str = "node1";

/// With these replaced, the programs' default paths and sockets are the node's own.
const REPLACED: [&str; 3] = ["/run", "/var/lib", "/var/log"];

/// The kubelet sets these for the whole kernel. It is shown plain files that already hold them.
const KUBELET_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

pub fn check_visible(path: &Path) -> Result<()> {
    let hidden = REPLACED.iter().any(|folder| path.starts_with(folder));
    ensure!(!hidden, "the node cannot see {}: it has its own {}", path.display(), REPLACED.join(", "));
    Ok(())
}

pub fn isolate(folders: &Folders) -> Result<()> {
    write("/proc/sys/kernel/hostname", NAME)?;
    replace_folders()?;
    replace_sysfs()?;
    protect_kernel_settings()?;
    // With the search list, a process on the node reaches `SERVICE.NAMESPACE` as a pod does.
    let resolver = format!("search svc.cluster.local cluster.local\nnameserver {ADDRESS}\noptions ndots:5\n");
    cover("/etc/resolv.conf", &resolver)?;
    cover("/etc/hosts", &format!("127.0.0.1 localhost\n{ADDRESS} {NAME}\n"))?;
    // The kubelet needs this. `unshare` made every mount private first, so none is shared with the host.
    mount("--make-rshared /")?;
    make_network(folders)
}

/// `-n` keeps `mount` from writing in the host's `/run`.
fn mount(arguments: &str) -> Result<()> {
    output(&mut words(&format!("mount -n {arguments}"))).map(drop)
}

/// Shows `text` in place of a file.
fn cover(path: &str, text: &str) -> Result<()> {
    let ours = format!("covers/{}", path.replace('/', "-"));
    write(&ours, text)?;
    mount(&format!("--bind {ours} {path}"))
}

fn replace_folders() -> Result<()> {
    make_folder("covers")?;
    make_folder("tmp")?;
    for folder in REPLACED {
        if folder == "/run" {
            mount("-t tmpfs tmpfs /run")?;
        } else {
            make_folder(format!("root{folder}"))?;
            mount(&format!("--bind root{folder} {folder}"))?;
        }
    }
    make_folder(POD_DATA)?;
    Ok(fs::set_permissions(POD_DATA, Permissions::from_mode(0o777))?)
}

/// A new sysfs shows the node's interfaces, and new cgroup mounts have the run's cgroups as their roots.
fn replace_sysfs() -> Result<()> {
    output(&mut words("umount -n --lazy /sys"))?;
    mount("-t sysfs sysfs /sys")?;
    mount("-o remount,bind,ro /sys")?;
    mount(&format!("-t tmpfs tmpfs {}", cgroups::MOUNT))?;
    for hierarchy in cgroups::hierarchies()? {
        let (controllers, point) = (&hierarchy.controllers, hierarchy.mount_point());
        make_folder(&point)?;
        let none = if controllers.starts_with("name=") { "none," } else { "" };
        mount(&format!("-t cgroup -o {none}{controllers} cgroup {}", point.display()))?;
        if controllers.contains(',') {
            controllers.split(',').try_for_each(|name| link(point.with_file_name(name), &point))?;
        }
    }
    Ok(())
}

/// Only `net` belongs to the namespace.
fn protect_kernel_settings() -> Result<()> {
    for entry in Path::new("/proc/sys").read_dir()? {
        let folder = entry?.path();
        if !folder.ends_with("net") {
            mount(&format!("--bind -o ro {0} {0}", folder.display()))?;
        }
    }
    KUBELET_SETTINGS.iter().try_for_each(|(name, value)| cover(&format!("/proc/sys/{name}"), value))
}

/// One bridge, and no default route.
fn make_network(folders: &Folders) -> Result<()> {
    for arguments in [
        "link set lo up",
        "link add cni0 type bridge",
        // Without an address of its own, a bridge takes that of a port, and changes it as pods come and go.
        "link set cni0 address 02:00:00:00:00:01",
        &format!("address add {ADDRESS}/24 dev cni0"),
        "link set cni0 up",
        &format!("route add {SERVICE_RANGE} dev cni0"),
    ] {
        output(Command::new(folders.busybox()).arg("ip").args(arguments.split(' ')))?;
    }
    write("/proc/sys/net/ipv4/ip_forward", "1")?;
    let filter = Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables");
    ensure!(filter.exists(), "Services need the kernel module br_netfilter, which is not loaded");
    write(filter, "1")
}
