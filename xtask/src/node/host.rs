//! The host's kernel settings, which every run compares before and after.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

/// kube-proxy would change the second.
const ROOTS: [&str; 2] = ["/proc/sys", "/sys/module/nf_conntrack/parameters"];
/// The kernel changes these by itself, or acts when they are read.
const NOT_SETTINGS: [&str; 5] =
    ["ns_last_pid", "perf_event_max_sample_rate", "stat_refresh", "tainted", "tcp_fastopen_key"];

pub struct Settings(BTreeMap<PathBuf, String>);

impl Settings {
    pub fn read() -> Self {
        let mut settings = Self(BTreeMap::new());
        for root in ROOTS {
            settings.add(Path::new(root));
        }
        settings
    }

    fn add(&mut self, folder: &Path) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let is_setting = metadata.permissions().mode() & 0o600 == 0o600
                && !NOT_SETTINGS.iter().any(|name| entry.file_name() == *name);
            if metadata.is_dir() {
                self.add(&path);
            } else if is_setting && let Ok(value) = fs::read_to_string(&path) {
                self.0.insert(path, value.trim().into());
            }
        }
    }

    /// Settings come and go with the host's network interfaces, so only those in both are compared.
    pub fn check_unchanged(&self, after: &Self) -> Result<()> {
        let change = |(path, old): (&PathBuf, &String)| {
            let new = after.0.get(path).filter(|new| *new != old)?;
            Some(format!("{} from {old:?} to {new:?}", path.display()))
        };
        let changes: Vec<_> = self.0.iter().filter_map(change).collect();
        ensure!(changes.is_empty(), "the host's settings changed while the node ran: {}", changes.join(", "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_changed_is_named() {
        let (before, mut after) = (Settings::read(), Settings::read());
        let path = Path::new("/proc/sys/vm/overcommit_memory");
        *after.0.get_mut(path).unwrap() = "other".into();
        let error = before.check_unchanged(&after).unwrap_err().to_string();
        assert!(error.contains("/proc/sys/vm/overcommit_memory from"), "{error}");
        after.0.remove(path);
        before.check_unchanged(&after).unwrap();
    }
}
