//! The cgroups of a run: one below ours in each hierarchy, so that limits on the caller hold for the node too.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use crate::command::{read, write};

pub const MOUNT: &str = "/sys/fs/cgroup";
const NAME: &str = "trimtab-node-";
/// Those that the kubelet and runc use.
const CONTROLLERS: [&str; 8] = ["cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids"];
const SYSTEMD: &str = "name=systemd";
/// How long killed processes may take to leave their cgroups.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq, Eq)]
pub struct Hierarchy {
    /// As the kernel lists them, such as `cpu,cpuacct` or `name=systemd`.
    pub controllers: String,
    /// This process's cgroup, from the hierarchy's root.
    current: PathBuf,
}

impl Hierarchy {
    pub fn mount_point(&self) -> PathBuf {
        Path::new(MOUNT).join(self.controllers.trim_start_matches("name="))
    }
}

pub fn hierarchies() -> Result<Vec<Hierarchy>> {
    parse(&read("/proc/self/cgroup")?)
}

fn parse(membership: &str) -> Result<Vec<Hierarchy>> {
    let hierarchy = |line: &str| {
        let (controllers, current) = line.split_once(':')?.1.split_once(':')?;
        let used = controllers.split(',').any(|name| CONTROLLERS.contains(&name) || name == SYSTEMD);
        let current = current.trim_start_matches('/').into();
        used.then(|| Hierarchy { controllers: controllers.into(), current })
    };
    let found: Vec<_> = membership.lines().filter_map(hierarchy).collect();
    let is_found = |name: &&str| found.iter().any(|it| it.controllers.split(',').any(|its| its == *name));
    let missing: Vec<_> = CONTROLLERS.into_iter().filter(|name| !is_found(name)).collect();
    ensure!(
        missing.is_empty(),
        "the real node runs only on cgroup v1, and this machine has no v1 hierarchy for {}; a virtual machine \
         booted with systemd.unified_cgroup_hierarchy=0 has them",
        missing.join(", ")
    );
    Ok(found)
}

/// Makes the cgroups, having first named them in `list`: the next run may start in another cgroup than ours.
pub fn make(hierarchies: &[Hierarchy], list: &Path) -> Result<()> {
    let name = format!("{NAME}{}", std::process::id());
    let groups: Vec<_> =
        hierarchies.iter().map(|it| it.mount_point().join(&it.current).join(&name)).collect();
    write(list, groups.iter().map(|group| group.to_string_lossy() + "\n").collect::<String>())?;
    for group in groups {
        fs::create_dir(&group).with_context(|| format!("cannot make the cgroup {}", group.display()))?;
        // A cpuset starts with no CPU and no memory, and so takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| group.join(file).exists()) {
            write(group.join(file), read(group.with_file_name(file))?)?;
        }
        // By default the whole node weighs as much as one busy process of the host.
        if group.join("cpu.shares").exists() {
            write(group.join("cpu.shares"), "8192")?;
        }
    }
    Ok(())
}

/// Moves this process into the cgroups in `list`.
pub fn join(list: &Path) -> Result<()> {
    let id = std::process::id().to_string();
    listed(list)?.iter().try_for_each(|group| write(group.join("cgroup.procs"), &id))
}

/// Removes the cgroups in `list`, if that exists, and all below them, once their processes have gone.
pub fn remove(list: &Path) -> Result<()> {
    let groups = if list.exists() { listed(list)? } else { Vec::new() };
    let deadline = Instant::now() + PATIENCE;
    loop {
        // Each round tries them all, since one that is frozen holds up the others.
        let failures = groups.iter().filter_map(|group| Some((group, remove_tree(group).err()?)));
        match failures.collect::<Vec<_>>().pop() {
            None => return Ok(()),
            Some((group, error)) if Instant::now() > deadline => {
                return Err(error).with_context(|| format!("cannot remove the cgroup {}", group.display()));
            }
            Some(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// A line that was cut short, or is otherwise not one of ours, names nothing.
fn listed(list: &Path) -> Result<Vec<PathBuf>> {
    let is_ours = |group: &PathBuf| {
        group.starts_with(MOUNT) && group.file_name().is_some_and(|it| it.to_string_lossy().starts_with(NAME))
    };
    Ok(read(list)?.lines().map(PathBuf::from).filter(is_ours).collect())
}

fn remove_tree(group: &Path) -> io::Result<()> {
    if !group.exists() {
        return Ok(());
    }
    // runc freezes a container while it changes it, and a frozen process does not die.
    let freezer = group.join("freezer.state");
    if freezer.exists() {
        fs::write(freezer, "THAWED")?;
    }
    let children = group.read_dir()?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    children.map(|child| remove_tree(&child)).collect::<Vec<_>>().into_iter().collect::<io::Result<()>>()?;
    fs::remove_dir(group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_with_only_cgroup_v2_is_refused() {
        let error = parse("0::/user.slice/session-1.scope\n").unwrap_err().to_string();
        assert!(error.contains("only on cgroup v1") && error.contains("cpu, cpuacct"), "{error}");
    }

    #[test]
    fn controllers_that_share_a_hierarchy_share_a_cgroup() {
        let membership = "9:name=systemd:/a:b\n8:pids:/\n7:blkio:/\n6:freezer:/\n5:devices:/\n4:memory:/\n\
                          3:cpuset:/\n2:rdma:/\n1:cpu,cpuacct:/ci\n0::/\n";
        let groups: Vec<_> =
            parse(membership).unwrap().iter().map(|it| it.mount_point().join(&it.current)).collect();
        assert_eq!(groups.len(), 8);
        assert_eq!(groups[0], Path::new("/sys/fs/cgroup/systemd/a:b"));
        assert_eq!(groups[7], Path::new("/sys/fs/cgroup/cpu,cpuacct/ci"));
    }
}
